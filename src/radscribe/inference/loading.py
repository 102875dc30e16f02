"""From a starter's name, a folder or a Hub id to a model and its processor."""

import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
from huggingface_hub.errors import StrictDataclassError
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file
from transformers import AutoConfig, AutoModel, AutoProcessor, GenerationConfig, PreTrainedConfig

from radscribe.dataset_scripts.tables import read_record
from radscribe.folders import ADAPTED_CONFIG_FILE, ONNX_FILE, RECIPE_FILE, SETTINGS_FILES, user_path
from radscribe.migrations import tower_is_frozen
from radscribe.modeling import Capabilities, RadscribeModel
from radscribe.modeling.familiarity import FAMILIARITY_FILE, Familiarity
from radscribe.processing import RadiologyReportPipeline
from radscribe.processing.processing_radscribe import RadscribeProcessor
from radscribe.registration import FAMILIES, TASK
from radscribe.runtime.optimizing import optimize
from radscribe.starters import TOWER_FILE, TOWER_PREFIX, base_name

from .adapters import apply_adapter, base_of, find_file
from .pipelines import is_onnx_folder, locate, read_stored_recipe, refuse_onnx_folder
from .precision import default_device
from .pretrained import fetch_model, quiet_loading


def read_config(model: str | os.PathLike[str]) -> dict[str, Any]:
    if is_onnx_folder(model):
        return read_record(user_path(model) / ONNX_FILE).get("config", {})
    source = locate(model)
    if (config := Path(source) / "config.json").is_file():
        _check_files(model, [config])
    try:
        if base := base_of(source):
            adapted = find_file(source, ADAPTED_CONFIG_FILE)
            return read_record(adapted) if adapted else read_config(base)
        return PreTrainedConfig.get_config_dict(source)[0]
    except (OSError, ValueError) as error:
        if not Path(source).is_dir() and Path(source).parent.is_dir():  # more likely a mistyped folder than a Hub id
            raise FileNotFoundError(f"{model}: no such folder, and the Hub gives no model of that name") from error
        raise OSError(f"{model}: cannot read its config: {str(error).splitlines()[0]}") from error


def _check_files(model: str | os.PathLike[str], files: Iterable[Path]) -> None:
    """transformers passes over some damaged files, and for others does not say which one it is."""
    for file in files:
        try:
            if file.suffix == ".json":
                read_record(file)
            else:
                with safe_open(file, "pt"):
                    pass
        except (ValueError, SafetensorError) as error:
            cause = str(error).removeprefix(f"{file}: ")
            raise OSError(f"{model}: cannot load the model: its {file.name} is damaged: {cause}") from error


def capabilities_of(model: str | os.PathLike[str]) -> Capabilities | None:
    """What a stored model can do, or `None` if it is not one of radscribe's."""
    family = FAMILIES.get(read_config(model).get("model_type", ""))
    return family.config.capabilities if family else None


def model_file(model: str | os.PathLike[str], name: str) -> Path | None:
    """One of a model's files, fetched if need be; `None` if it has no such file. An adapter has its base's settings."""
    found = find_file(source := locate(model), name)
    is_inherited = found is None and name in (RECIPE_FILE, "processor_config.json")
    return model_file(base, name) if is_inherited and (base := base_of(source)) else found


def stored_recipe(model: str | os.PathLike[str]) -> dict[str, Any]:
    """The resolved recipe that a model was trained with. Empty if it has none."""
    return read_stored_recipe(model_file(model, RECIPE_FILE))


def has_frozen_tower(model: str | os.PathLike[str]) -> bool:
    return tower_is_frozen(read_config(model), stored_recipe(model))


def load_torch_pipeline(
    model: str | os.PathLike[str], *, device: Any = None, dtype: torch.dtype | None = None
) -> RadiologyReportPipeline:
    """`load_pipeline`, for work that an ONNX folder cannot do."""
    loaded, processor = load_model(model, dtype)
    if torch.distributed.is_available() and torch.distributed.is_initialized():  # a pipeline then ignores its device
        loaded.to({None: default_device(), -1: "cpu"}.get(device, device))
    pipeline = RadiologyReportPipeline(model=loaded, processor=processor, task=TASK, device=device)
    optimize(pipeline.model)
    return pipeline


def load_model(
    model: str | os.PathLike[str], dtype: torch.dtype | None = None, merge: bool = True
) -> tuple[RadscribeModel, RadscribeProcessor]:
    """The plain model on the CPU, and its processor. With `merge`, an adapter becomes part of its base's weights."""
    refuse_onnx_folder(model)
    source, model_type = locate(model), read_config(model).get("model_type", "")
    _check_files(model, filter(None, (find_file(source, name) for name in SETTINGS_FILES)))
    _check_files(model, Path(source).glob("*.safetensors"))
    try:
        if not isinstance(model_type, str) or model_type not in FAMILIES:
            raise ValueError(f"not a radscribe model: its type is {model_type!r}")
        if base := base_of(source):
            loaded, processor = load_model(base, torch.float32)
            loaded = apply_adapter(loaded, source, locate(base), merge).to(dtype or torch.float32)
            if find_file(source, "processor_config.json"):
                processor = FAMILIES[model_type].processor.from_pretrained(source, trust_remote_code=False)
        else:
            is_starter = (Path(source) / TOWER_FILE).exists()
            loaded = _load_starter(Path(source), dtype) if is_starter else _load_whole(source, dtype)
            processor = AutoProcessor.from_pretrained(source, trust_remote_code=False)
    except (OSError, ValueError, SafetensorError, StrictDataclassError) as error:
        cause = " ".join(str(error).split()).removeprefix(f"{source}: ")
        raise OSError(f"{model}: cannot load the model: {cause}") from error
    if not isinstance(processor, FAMILIES[model_type].processor):
        raise OSError(f"{model}: cannot load the model: it has no processor_config.json")
    return loaded, processor


def _load_whole(source: str, dtype: torch.dtype | None) -> RadscribeModel:
    if not find_file(source, "generation_config.json"):
        raise ValueError("it has no generation_config.json, without which every text would be cut short")
    with quiet_loading():
        model, info = AutoModel.from_pretrained(
            source, dtype=dtype or "auto", output_loading_info=True, ignore_mismatched_sizes=True
        )
    faults = {
        "are missing": info["missing_keys"],
        "have another size": [name for name, *_ in info["mismatched_keys"]],
        "have no place in it": [
            name for name in info["unexpected_keys"] if not name.startswith(TOWER_PREFIX) or ".layer" in name
        ],
    }
    for fault, names in faults.items():
        if names:
            raise ValueError(
                f"its config.json disagrees with its weights: {len(names)} weights {fault}, such as {min(names)}"
            )
    return model


def _load_starter(folder: Path, dtype: torch.dtype | None) -> RadscribeModel:
    tower = json.loads((folder / TOWER_FILE).read_text(encoding="utf-8"))
    weights = {name: tensor.float() for name, tensor in load_file(folder / "model.safetensors").items()}
    for name, tensor in fetch_model(tower["name"], tower["revision"], tower.get("layers")).state_dict().items():
        weights[TOWER_PREFIX + name] = tensor
    config = AutoConfig.from_pretrained(folder, freeze_tower=True)
    model = FAMILIES[config.model_type].model.from_pretrained(
        None,
        config=config,
        state_dict=weights,
        dtype=dtype or torch.float32,
        generation_config=GenerationConfig.from_pretrained(folder),
    )
    model.name_or_path = base_name(folder)  # PEFT notes it as the base
    if config.has_familiarity:
        model.familiarity = Familiarity.load(folder / FAMILIARITY_FILE)
    return model
