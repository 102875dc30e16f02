"""ONNX Runtime's sessions, and the tower and decoder on them that an ONNX folder and `optimize` share.

Much of a graph is small operations that use one core. So a large batch has two callers, which run side by side.
"""

import functools
import os
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from radscribe.runtime.search import Decoding, SearchSettings, TokenBans, candidates_from, padded, search


@contextmanager
def needing_the_extra() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError:
        raise OSError("ONNX needs radscribe's `onnx` extra: pip install onnx onnxruntime onnxscript") from None


with needing_the_extra():
    import onnxruntime


def _usual_threads() -> int:
    """`OMP_NUM_THREADS`, or else one for each physical core that this process may use."""
    if (limit := os.environ.get("OMP_NUM_THREADS", "").partition(",")[0]).isdecimal() and int(limit):
        return int(limit)
    cores = psutil.cpu_count(logical=False) or 1
    return min(cores, len(os.sched_getaffinity(0))) if hasattr(os, "sched_getaffinity") else cores


class Graph:
    """One graph, from a file or from its bytes, on the CPU."""

    def __init__(self, source: Path | bytes, threads: int | None = None) -> None:
        self.source, self.threads = source, threads or _usual_threads()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = self.threads
        options.log_severity_level = 4  # every error is raised too
        options.add_session_config_entry("session.force_spinning_stop", "1")  # the next graph needs the cores
        self.session = onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"])
        self.inputs = [port.name for port in self.session.get_inputs()]
        self.outputs = [port.name for port in self.session.get_outputs()]

    @functools.cached_property
    def shared(self) -> "Graph":
        """The same graph for two callers at once. Each caller computes too, so it has one thread fewer."""
        is_gone = isinstance(self.source, Path) and not self.source.exists()  # the cache may have dropped it since
        return self if is_gone else Graph(self.source, self.threads - 1)

    def __call__(self, inputs: Mapping[str, Any]) -> dict[str, np.ndarray]:
        """Inputs that the graph does not take are passed over."""
        results = self.session.run(None, {name: inputs[name] for name in self.inputs})
        return dict(zip(self.outputs, results, strict=True))


_PIXELS_AT_ONCE = 2 * 224 * 224  # so that the features stay in the processor's cache
_LEAST_PARTS_TO_SHARE = 8  # with fewer, one caller would wait too long for the other's last part
_LEAST_ROWS_IN_A_HALF = 16  # with fewer, reading the weights twice costs more than it saves
_GROWTH = 6  # a graph reads its whole table, so that grows by so many positions at a time


def region_features(tower: Graph, pixel_values: np.ndarray) -> np.ndarray:
    """(images, 3, H, W) to (images, regions, width)."""
    at_once = max(_PIXELS_AT_ONCE // pixel_values[0, 0].size, 1)
    parts = [{"pixel_values": pixel_values[at : at + at_once]} for at in range(0, len(pixel_values), at_once)]
    with ThreadPoolExecutor(2) as pool:
        is_shared = len(parts) >= _LEAST_PARTS_TO_SHARE and tower.threads > 1
        results = pool.map(tower.shared, parts) if is_shared else map(tower, parts)
        return np.concatenate([result["region_features"] for result in results])


@dataclass(frozen=True)
class OnnxDecoder:
    """`memory` gives each layer's keys and values of the images, and `step` reads one token."""

    memory: Graph
    step: Graph
    repeats_start: bool
    most_positions: int | None

    def write(
        self,
        memory: np.ndarray,
        mask: np.ndarray | None,
        prompts: np.ndarray,
        settings: SearchSettings,
        bans: TokenBans,
    ) -> np.ndarray:
        """`search`, from the encoder's `memory` and `mask`."""
        beams, half = settings.num_beams, len(memory) // 2

        def texts(decoder: OnnxDecoder, start: int, end: int) -> np.ndarray:
            decoding = OnnxDecoding(decoder, memory[start:end], None if mask is None else mask[start:end], beams)
            candidates = candidates_from(decoding.next_logits, bans)
            return search(candidates, decoding.reorder, prompts[start * beams : end * beams], settings, decoding.keep)

        if half * beams < _LEAST_ROWS_IN_A_HALF or self.step.threads == 1:
            return texts(self, 0, len(memory))
        shared = replace(self, memory=self.memory.shared, step=self.step.shared)
        with ThreadPoolExecutor(1) as pool:
            second = pool.submit(texts, shared, half, len(memory))
            return padded(texts(shared, 0, half).tolist() + second.result().tolist(), settings)


class OnnxDecoding(Decoding[np.ndarray]):
    """`memory` and its `mask` are the encoder's, with a row for each study."""

    def __init__(self, decoder: OnnxDecoder, memory: np.ndarray, mask: np.ndarray | None, beams: int) -> None:
        super().__init__(len(memory) * beams, beams, decoder.repeats_start, decoder.most_positions)
        mask = np.ones(memory.shape[:2], bool) if mask is None else mask
        read = mask.any(0)  # a token that no study has costs nothing
        self.graph, self.image = decoder.step, decoder.memory({"memory": memory[:, read]})
        self.image_mask = np.where(mask[:, None, None, read], 0, -np.inf).astype(np.float32)
        self.tables = {
            name.removeprefix("image_"): np.zeros_like(table[:, :, :1]) for name, table in self.image.items()
        }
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

    def keep(self, groups: np.ndarray) -> None:
        super().keep(groups)
        self.image, self.tables = (
            {name: each[groups] for name, each in own.items()} for own in (self.image, self.tables)
        )
        self.image_mask = self.image_mask[groups]

    def _make_room(self) -> None:
        """The free entries are copies of the first, which are masked until they are written."""
        kept = np.pad(self.drop_dead_entries(), ((0, 0), (0, _GROWTH * self.beams)))
        groups, heads, before, width = next(iter(self.tables.values())).shape
        rows = np.arange(groups * heads).reshape(groups, heads, 1) * before + kept[:, None]
        self.tables = {name: table.reshape(-1, width).take(rows, axis=0) for name, table in self.tables.items()}
        self.held = kept.shape[1]
