"""Adapter folders: PEFT's two files, and in those that radscribe trains, what else has changed from the base model."""

import hashlib
import json
from pathlib import Path
from typing import Any

from safetensors.torch import save_file
from transformers import GenerationConfig
from transformers.utils import cached_file

from radscribe.folders import ADAPTED_CONFIG_FILE, ADAPTER_FILES
from radscribe.modeling.familiarity import FAMILIARITY_FILE, Familiarity
from radscribe.starters import base_source


def import_peft() -> Any:
    try:
        import peft
    except ModuleNotFoundError:
        raise OSError("adapters need radscribe's `lora` extra: pip install peft") from None
    return peft


def find_file(source: str, name: str) -> Path | None:
    """One file of a folder or a Hub repository, fetched if need be; `None` if it has no such file."""
    found = cached_file(source, name, _raise_exceptions_for_missing_entries=False)
    return Path(found) if found else None


def base_of(source: str) -> str | None:
    """The model that `source` adapts, or `None` if it is a whole model."""
    if find_file(source, "config.json") or not (file := find_file(source, ADAPTER_FILES[0])):
        return None
    try:
        base = json.loads(file.read_bytes())["base_model_name_or_path"]
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError(f"{file}: not an adapter's config") from error
    if not base or Path(base).resolve() == Path(source).resolve():
        raise ValueError(f"{file}: set base_model_name_or_path to the model that it adapts")
    return base_source(str(base))


def weights_digest(source: str) -> str | None:
    if not (file := find_file(source, "model.safetensors") or find_file(source, ADAPTER_FILES[1])):
        return None
    with file.open("rb") as opened:
        return hashlib.file_digest(opened, "sha256").hexdigest()


def save_adapter(model: Any, processor: Any, folder: Path) -> None:
    weights = import_peft().get_peft_model_state_dict(model, save_embedding_layers=False)
    save_file(
        {f"base_model.model.{name}": weight.contiguous() for name, weight in weights.items()}, folder / ADAPTER_FILES[1]
    )
    model.peft_config["default"].save_pretrained(folder)
    model.config.has_familiarity = model.familiarity is not None
    model.config.to_json_file(folder / ADAPTED_CONFIG_FILE)
    model.generation_config.save_pretrained(folder)
    processor.save_pretrained(folder)
    if model.familiarity is not None:
        model.familiarity.save(folder / FAMILIARITY_FILE)


def apply_adapter(model: Any, source: str, base: str, merge: bool) -> Any:
    """The base `model` with the adapter merged into its weights, or left apart so that it can go on learning."""
    if file := find_file(source, ADAPTED_CONFIG_FILE):
        adapted = type(model.config).from_json_file(file)
        if getattr(adapted, "base_digest", None) not in (None, weights_digest(base)):
            raise ValueError(f"its base, {base}, has other weights than it was trained on")
        # Every module holds the one config, so that is changed in place.
        vars(model.config).update(
            {key: value for key, value in vars(adapted).items() if key not in ("vision_config", "dtype")}
        )
        model.generation_config = GenerationConfig.from_pretrained(source)
    wrapped = import_peft().PeftModel.from_pretrained(model, source, is_trainable=not merge)
    if merge:
        model = wrapped.merge_and_unload().requires_grad_()
        model.encoder.tower.set_trainable(not model.config.freeze_tower)
        vars(model).pop("peft_config", None)
        vars(model.config).pop("base_digest", None)
    if file:
        statistics = find_file(source, FAMILIARITY_FILE)
        model.familiarity = Familiarity.load(statistics) if statistics else None
    return model
