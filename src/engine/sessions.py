"""ONNX Runtime's sessions."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np


@contextmanager
def needing_the_extra() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError:
        raise OSError("ONNX needs radscribe's `onnx` extra: pip install onnx onnxruntime onnxscript") from None


with needing_the_extra():
    import onnxruntime


class Graph:
    """One graph, from a file or from its bytes, on the CPU. It takes as many threads as torch would."""

    def __init__(self, source: Path | bytes, threads: int | None = None) -> None:
        options, limit = onnxruntime.SessionOptions(), os.environ.get("OMP_NUM_THREADS", "").partition(",")[0]
        options.intra_op_num_threads = threads or (int(limit) if limit.isdecimal() else 0)
        options.log_severity_level = 4  # every error is raised too
        options.add_session_config_entry("session.force_spinning_stop", "1")  # the next graph needs the cores
        self.session = onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"])
        self.inputs = [own.name for own in self.session.get_inputs()]
        self.outputs = [own.name for own in self.session.get_outputs()]

    def __call__(self, inputs: Mapping[str, Any]) -> dict[str, np.ndarray]:
        """Inputs that the graph does not take are passed over."""
        results = self.session.run(None, {name: inputs[name] for name in self.inputs})
        return dict(zip(self.outputs, results, strict=True))
