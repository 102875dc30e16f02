"""From a starter's name, a folder or a Hub id to a model and its processor."""

import json
import os
from pathlib import Path
from typing import Any

import torch
from huggingface_hub.errors import StrictDataclassError
from safetensors import SafetensorError
from safetensors.torch import load_file
from transformers import AutoConfig, AutoModel, AutoProcessor, GenerationConfig, PreTrainedConfig, PreTrainedModel
from transformers.utils import cached_file

from radscribe.modeling.familiarity import FAMILIARITY_FILE, Familiarity
from radscribe.modeling.pretrained_parts import fetch_model
from radscribe.processing import RadiologyReportPipeline
from radscribe.registration import FAMILIES, TASK
from radscribe.starters import STARTERS, TOWER_FILE, TOWER_PREFIX


def locate(model: str | os.PathLike[str]) -> str:
    """The folder or Hub id that `model` stands for. Write `./chest-small` for a folder with a starter's name."""
    if isinstance(model, str) and model in STARTERS:
        return str(STARTERS[model])
    path = Path(model).expanduser()
    if path.is_dir():
        if not (path / "config.json").exists():
            raise FileNotFoundError(f"{model}: not a model folder, since it has no config.json")
        return str(path)
    if not isinstance(model, str) or model.count("/") != 1 or model.startswith((".", "/", "~")) or path.exists():
        raise FileNotFoundError(
            f"{model}: not a model folder, a Hub id (org/name) or a starter ({', '.join(STARTERS)})"
        )
    return model


def read_config(model: str | os.PathLike[str]) -> dict[str, Any]:
    source = locate(model)
    try:
        return PreTrainedConfig.get_config_dict(source)[0]
    except (OSError, ValueError) as error:
        if not Path(source).is_dir() and Path(source).parent.is_dir():  # more likely a mistyped folder than a Hub id
            raise FileNotFoundError(f"{model}: no such folder, and the Hub gives no model of that name") from error
        raise OSError(f"{model}: cannot read its config: {str(error).splitlines()[0]}") from error


def model_type_of(model: str | os.PathLike[str]) -> str:
    return read_config(model).get("model_type", "")


def model_file(model: str | os.PathLike[str], name: str) -> Path | None:
    """One of a model's files, fetched if need be; `None` if it has no such file."""
    found = cached_file(locate(model), name, _raise_exceptions_for_missing_entries=False)
    return Path(found) if found else None


def load_pipeline(
    model: str | os.PathLike[str], *, device: Any = None, dtype: torch.dtype | None = None
) -> RadiologyReportPipeline:
    """The `radiology-report` pipeline for a starter (`chest-small`, `caption-small`), a folder or a Hub id.

    It runs the installed code, never code from the folder. Without a `device` it takes a GPU if there is one.
    Without a `dtype` it computes in the one that the model was saved in, and a starter in float32.
    """
    source, model_type = locate(model), model_type_of(model)
    try:
        if model_type not in FAMILIES:
            raise ValueError(f"not a radscribe model: its type is {model_type!r}")
        is_starter = (Path(source) / TOWER_FILE).exists()
        loaded = (
            _load_starter(Path(source), dtype)
            if is_starter
            else AutoModel.from_pretrained(source, dtype=dtype or "auto")
        )
        processor = AutoProcessor.from_pretrained(source, trust_remote_code=False)
    except (OSError, ValueError, SafetensorError, StrictDataclassError) as error:
        cause = " ".join(str(error).split()).removeprefix(f"{source}: ")
        raise OSError(f"{model}: cannot load the model: {cause}") from error
    if not isinstance(processor, FAMILIES[model_type][2]):
        raise OSError(f"{model}: cannot load the model: it has no processor_config.json")
    return RadiologyReportPipeline(model=loaded, processor=processor, task=TASK, device=device)


def _load_starter(folder: Path, dtype: torch.dtype | None) -> PreTrainedModel:
    tower = json.loads((folder / TOWER_FILE).read_text(encoding="utf-8"))
    weights = {name: tensor.float() for name, tensor in load_file(folder / "model.safetensors").items()}
    for name, tensor in fetch_model(tower["name"], tower["revision"], tower.get("layers")).state_dict().items():
        weights[TOWER_PREFIX + name] = tensor
    config = AutoConfig.from_pretrained(folder)
    model = FAMILIES[config.model_type][1].from_pretrained(
        None,
        config=config,
        state_dict=weights,
        dtype=dtype or torch.float32,
        generation_config=GenerationConfig.from_pretrained(folder),
    )
    if config.has_familiarity:
        model.familiarity = Familiarity.load(folder / FAMILIARITY_FILE)
    return model
