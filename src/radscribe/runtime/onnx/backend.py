"""What `optimize(backend="onnx")` puts in the place of a model's tower and decoder."""

import copy
import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers import AutoProcessor

from radscribe.modeling import RadscribeModel, VisionTower
from radscribe.runtime.fast_tower import FastTower
from radscribe.runtime.guard import is_unaltered
from radscribe.starters import base_source

from .cache import OnnxCache
from .graphs import check_exportable, decoder_graphs, tower_graph
from .quantising import as_decoder, check_calibration, quantise
from .sessions import Graph, OnnxDecoder, needing_the_extra, region_features

with needing_the_extra():
    import onnx

_SAMPLED_VALUES = 16

logger = logging.getLogger(__name__)


class _Copy:
    """Graphs hold a copy of some modules' weights, which must not be used once the originals have changed."""

    def __init__(self, name: str, *parts: nn.Module) -> None:
        self.name, self.parts, self.is_stale = name, nn.ModuleList(parts), False
        self.marks = self._marks()

    def _marks(self) -> tuple[list[object], bytes]:
        """Edits count up a version. A fused optimiser's do not, but they change some of the sampled values."""
        tensors = (*self.parts.parameters(), *self.parts.buffers())
        values = [tensor.detach().flatten()[:: 1 + tensor.numel() // _SAMPLED_VALUES].float() for tensor in tensors]
        versions: list[object] = [(each.device, each.dtype, each.is_inference() or each._version) for each in tensors]
        return versions, torch.cat(values).cpu().numpy().tobytes()

    def may_run(self) -> bool:
        if self.is_stale or any(part.training for part in self.parts) or torch.compiler.is_compiling():
            return False
        self.is_stale = self._marks() != self.marks
        if self.is_stale:
            logger.warning("the %s has changed or moved, so it runs in torch until you call optimize again", self.name)
        return not self.is_stale


class OnnxTowerCopy(_Copy):
    """A graph is for one size of image, and is made when that size first comes."""

    def __init__(self, tower: VisionTower) -> None:
        super().__init__("tower", tower)
        self.graphs: dict[tuple[int, ...], Graph] = {}

    def __call__(self, tower: VisionTower, pixel_values: Tensor) -> Tensor | None:
        parts = (part for part in tower.modules() if part is not tower)
        if not (self.may_run() and is_unaltered(parts, caller=tower)):
            return None
        if (size := tuple(pixel_values.shape[2:])) not in self.graphs:
            self.graphs[size] = _session(tower_graph(_plain(tower), size))
        return torch.from_numpy(region_features(self.graphs[size], pixel_values.detach().float().numpy()))


class OnnxDecoderCopy(_Copy):
    def __init__(self, model: RadscribeModel, graphs: OnnxDecoder) -> None:
        super().__init__("decoder", model.decoder, model.lm_head)
        self.graphs = graphs


def onnx_parts(
    model: RadscribeModel, calibration: Any, processor: Any, cache_dir: Path | None
) -> tuple[OnnxTowerCopy, OnnxDecoderCopy]:
    """The graphs are those of the cached folder of a model with these weights. Without one, they are exported."""
    check_exportable(model)
    if type(model.encoder.tower) not in (VisionTower, FastTower):
        raise TypeError('backend="onnx" needs the tower to be a plain VisionTower')
    pixels = None if calibration is None else _pixel_values(model, calibration, processor)
    if folder := OnnxCache(cache_dir).of_model(model):
        graphs = {name: onnx.load(folder / f"{name}.onnx") for name in ("tower", "memory", "step")}
    else:
        graphs = decoder_graphs(model)
    if pixels is not None:
        if "tower" not in graphs or _image_size(graphs["tower"]) != pixels.shape[2:]:
            graphs["tower"] = tower_graph(_plain(model.encoder.tower), pixels.shape[2:])
        graphs |= quantise(model, graphs, pixels)
    tower = OnnxTowerCopy(model.encoder.tower)
    if "tower" in graphs:
        tower.graphs[_image_size(graphs["tower"])] = _session(graphs["tower"])
    return tower, OnnxDecoderCopy(model, as_decoder(model, _session(graphs["memory"]), _session(graphs["step"])))


def _image_size(tower: onnx.ModelProto) -> tuple[int, ...]:
    return tuple(axis.dim_value for axis in tower.graph.input[0].type.tensor_type.shape.dim[2:])


def _session(graph: onnx.ModelProto) -> Graph:
    return Graph(graph.SerializeToString(), torch.get_num_threads())


def _plain(tower: VisionTower) -> VisionTower:
    """The same weights, without the tuned code."""
    plain = copy.copy(tower)
    plain.__class__ = VisionTower
    return plain


def _pixel_values(model: RadscribeModel, images: Tensor | Sequence[Any], processor: Any) -> np.ndarray:
    if isinstance(images, str | os.PathLike):
        raise ValueError("calibration is a list of image files, or a tensor of pixel values")
    if isinstance(images, Tensor):
        return check_calibration(images.detach().flatten(0, -4).float().cpu().numpy())
    chosen = check_calibration(list(images))
    if processor is None:
        if not (source := model.name_or_path):
            raise ValueError("this model came from no folder, so pass the processor that reads its images")
        source = source if Path(source).is_dir() else base_source(source)
        processor = AutoProcessor.from_pretrained(source, trust_remote_code=False)
    return processor.image_processor(chosen)["pixel_values"].numpy()
