"""Fetching a published model that serves as a part, such as a vision tower."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
from transformers import AutoConfig, AutoImageProcessor, AutoModel, PreTrainedConfig, PreTrainedModel, TimmWrapperConfig
from transformers.utils import logging

from radscribe.modeling.layers import IDLE_PARAMETERS

_BY_LAYER = ("stage_names", "out_features", "out_indices")
_CONVNEXT_UNCROPPED = 384  # from this size on, ConvNeXt's processor ignores its `crop_pct`


@contextmanager
def quiet_loading() -> Iterator[None]:
    """For loading a model without its task head, which transformers would report at length."""
    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)


def timm_tower(config: TimmWrapperConfig) -> dict[str, Any]:
    """The entries that rebuild a timm model without its classifier, whose size timm saves among its arguments."""
    arguments = {name: value for name, value in (config.model_args or {}).items() if name != "num_classes"}
    return {"architecture": config.architecture, "model_args": arguments or None}


@contextmanager
def _fetching(name: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        raise OSError(f"{name}: cannot load these pretrained weights ({str(error).strip().splitlines()[0]})") from error


def fetch_config(name: str, revision: str | None = None) -> PreTrainedConfig:
    with _fetching(name):
        config = AutoConfig.from_pretrained(name, revision=revision, trust_remote_code=False)
    if isinstance(config, TimmWrapperConfig):  # leave out the names of ImageNet's 1,000 classes
        config = TimmWrapperConfig(**timm_tower(config))
    return getattr(config, "vision_config", config)  # the image half of a model such as CLIP


def plain_layers(config: PreTrainedConfig) -> int:
    """How many layers a plain Transformer such as DINOv2 has. Any other tower has none."""
    return 0 if hasattr(config, "depths") else vars(config).get("num_hidden_layers", 0)


def fetch_model(name: str, revision: str | None = None, layers: int | None = None) -> PreTrainedModel:
    """A published model without its task head. Anything that is missing is an error, never a random start.

    Args:
        layers: Keep only the first layers of a Transformer such as DINOv2.
    """
    config = fetch_config(name, revision)
    with _fetching(name):
        if layers is not None:
            if layers > plain_layers(config):
                raise ValueError(f"it is not a Transformer with {layers} layers or more")
            kept = {key: value for key, value in config.to_dict().items() if key not in _BY_LAYER}
            config = type(config).from_dict(kept | {"num_hidden_layers": layers})
        with quiet_loading():
            model, info = AutoModel.from_pretrained(
                name, config=config, revision=revision, dtype=torch.float32, output_loading_info=True
            )
    if missing := sorted(key for key in info["missing_keys"] if not IDLE_PARAMETERS.search(key)):
        raise OSError(f"{name}: {len(missing)} weights are missing, such as {missing[0]}")
    return model


class TowerImages(NamedTuple):
    """How a tower's own processor prepares an image."""

    resize_to: int
    crop_size: int
    image_mean: list[float]
    image_std: list[float]


def fetch_image_settings(name: str) -> TowerImages:
    """Raises `OSError` or `ValueError` if the tower has no processor, or one that names no size."""
    with quiet_loading():
        processor = AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
    if timm := getattr(processor, "data_config", None):
        side = timm["input_size"][-1]
        return TowerImages(int(side / timm["crop_pct"]), side, list(timm["mean"]), list(timm["std"]))

    resize_to = crop_size = _side(processor.size)
    if processor.do_center_crop:
        crop_size = _side(processor.crop_size)
    elif getattr(processor, "crop_pct", None) and crop_size < _CONVNEXT_UNCROPPED:
        resize_to = int(crop_size / processor.crop_pct)
    mean, std = (processor.image_mean, processor.image_std) if processor.do_normalize else (0.0, 1.0)
    return TowerImages(
        max(resize_to, crop_size), crop_size, *(np.broadcast_to(each, 3).tolist() for each in (mean, std))
    )


def _side(size: Any) -> int:
    if not (side := size and (size.get("shortest_edge") or size.get("height"))):
        raise ValueError("its processor names no size")
    return int(side)
