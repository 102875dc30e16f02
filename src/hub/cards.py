"""A model's card: the template, the recipe's own text, and what the run measured."""

from importlib.resources import files
from typing import Any

from huggingface_hub import ModelCard, ModelCardData
from jinja2 import StrictUndefined, Template

_CARDS = files("radscribe.model_cards")


def render_card(name: str, model_type: str, card: str | None = None, run: dict[str, Any] | None = None) -> str:
    """The text of a model folder's README.md.

    Args:
        card: The file in `model_cards/` that describes the data, licence and limits. It is used only if the run
            trained on the data set that it describes.
        run: The contents of `training.json`.
    """
    own = ModelCard("---\n{}\n---\n")
    if card is not None and run is not None:
        candidate = ModelCard(_CARDS.joinpath(f"{card}.md").read_text(encoding="utf-8"))
        if candidate.data.pop("trained_on") == run["dataset"]:
            own = candidate
    metadata = ModelCardData(
        library_name="transformers",
        pipeline_tag="image-to-text",
        language="en",
        tags=["radiology", "radscribe", model_type],
        **own.data.to_dict(),
    )
    template = Template(
        _CARDS.joinpath("template.md").read_text(encoding="utf-8"),
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    return template.render(
        metadata=metadata.to_yaml(), name=name, model_type=model_type, description=own.text.strip(), run=run
    )


def card_names() -> list[str]:
    return sorted(
        file.name[:-3] for file in _CARDS.iterdir() if file.name.endswith(".md") and file.name != "template.md"
    )
