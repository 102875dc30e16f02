"""The tower and the decoder on ONNX Runtime, which an ONNX folder and `optimize` share."""

from dataclasses import dataclass

import numpy as np

from .decoding import Decoding
from .sessions import Graph

_PIXELS_AT_ONCE = 2 * 224 * 224  # so that the features stay in the processor's cache
_GROWTH = 6  # a graph reads its whole table, so that grows by so many positions at a time


def region_features(tower: Graph, pixel_values: np.ndarray) -> np.ndarray:
    """(images, 3, H, W) to (images, regions, width)."""
    at_once = max(_PIXELS_AT_ONCE // pixel_values[0, 0].size, 1)
    parts = (pixel_values[start : start + at_once] for start in range(0, len(pixel_values), at_once))
    return np.concatenate([tower({"pixel_values": part})["region_features"] for part in parts])


@dataclass(frozen=True)
class OnnxDecoder:
    """`memory` gives each layer's keys and values of the images, and `step` reads one token."""

    memory: Graph
    step: Graph
    repeats_start: bool
    most_positions: int | None


class OnnxDecoding(Decoding[np.ndarray]):
    """`memory` and its `mask` are the encoder's, with a row for each study."""

    def __init__(self, decoder: OnnxDecoder, memory: np.ndarray, mask: np.ndarray | None, beams: int) -> None:
        super().__init__(len(memory) * beams, beams, decoder.repeats_start, decoder.most_positions)
        mask = np.ones(memory.shape[:2], bool) if mask is None else mask
        read = mask.any(0)  # a token that no study has costs nothing
        self.graph, self.image = decoder.step, decoder.memory({"memory": memory[:, read]})
        self.image_mask = np.where(mask[:, None, None, read], 0, -np.inf).astype(np.float32)
        self.tables = {name.removeprefix("image_"): np.zeros_like(own[:, :, :1]) for name, own in self.image.items()}
        self.held = 0

    def step(self, tokens: np.ndarray) -> np.ndarray:
        if self.entries > self.held:
            self._make_room()
        start = self.entries - self.beams
        inputs = {
            "tokens": tokens,
            "position": np.array([self.seen], np.int64),
            "visible": self.visible(start, self.held),
            "image_mask": self.image_mask,
        }
        outputs = self.graph(inputs | self.image | self.tables)
        for name, table in self.tables.items():
            table[:, :, start : self.entries] = outputs[f"new_{name}"]
        return outputs["logits"]

    def _make_room(self) -> None:
        """The free entries are copies of the first, which are masked until they are written."""
        kept = np.pad(self.drop_dead_entries(), ((0, 0), (0, _GROWTH * self.beams)))
        groups, heads, before, width = next(iter(self.tables.values())).shape
        rows = np.arange(groups * heads).reshape(groups, heads, 1) * before + kept[:, None]
        self.tables = {name: table.reshape(-1, width).take(rows, axis=0) for name, table in self.tables.items()}
        self.held = kept.shape[1]
