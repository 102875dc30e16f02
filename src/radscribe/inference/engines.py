"""How a command runs a stored model: in torch, or from a float32 ONNX folder in the cache, with the same results."""

import logging
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from radscribe.dataset_scripts.study import Study
from radscribe.processing.results import StudyPipeline
from radscribe.runtime.onnx.cache import OnnxCache, files_key

from .launched import divided
from .pipelines import is_onnx_folder, load_pipeline, refuse_onnx_folder, source_files

if TYPE_CHECKING:
    from radscribe.processing import RadiologyReportPipeline

LONG_JOB = 150  # images. Whoever runs so many gets the time of an export back within a few runs.
_FEWEST_WEIGHTS = 5_000_000  # torch runs a smaller model in no time, and its export takes hardly less
_GPU_DRIVERS = ("/dev/nvidiactl", "/dev/kfd", "/dev/dxg", "/dev/accel", "/dev/nvmap")

logger = logging.getLogger(__name__)


@dataclass
class Engine:
    """A model by the name that the user gave it, and a command's options for running it.

    `auto` takes a cached folder if there is one, and builds one for a job of so many `images` that this pays.
    """

    model: str | os.PathLike[str]
    backend: Literal["auto", "torch", "onnx"] = "auto"
    device: str | None = None
    dtype: str = "auto"
    cache_dir: Path | None = None
    vocabulary: Path | None = None
    uses_onnx: bool = field(default=False, init=False)
    _opened: StudyPipeline | None = field(default=None, init=False)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"uses_onnx": False, "_opened": None}  # another process loads its own

    def pipeline(self, images: int = 0) -> StudyPipeline:
        """It is opened once, unless a long job moves it from torch to ONNX. ONNX needs no import of torch."""
        if self._opened is not None and (self.uses_onnx or images < LONG_JOB):
            return self._opened
        if is_onnx_folder(self.model):
            if self.backend == "torch":
                raise ValueError(f"{self.model}: an ONNX folder cannot run in torch; use the original model")
            self._opened = load_pipeline(self.model, device=self.device, dtype=self.dtype, vocabulary=self.vocabulary)
            self.uses_onnx = True
        elif folder := self._folder(images):
            self._opened, self.uses_onnx = load_pipeline(folder, vocabulary=self.vocabulary), True
        elif self._opened is None:
            self._opened = self._in_torch()
        return self._opened

    def torch_pipeline(self, images: int = 0) -> "RadiologyReportPipeline":
        """For maps, which need the heads in torch. The tower and the decoder run the cached folder's graphs."""
        from radscribe.runtime.optimizing import optimize

        refuse_onnx_folder(self.model)
        self.uses_onnx = self._folder(images) is not None
        pipeline = self._in_torch()
        if self.uses_onnx:
            optimize(pipeline.model, "onnx", cache_dir=self.cache_dir)
        return pipeline

    def run(
        self, work: Callable[..., Iterator[Study]], studies: Iterable[Study], images: int, size: int, **keywords: Any
    ) -> Iterator[Study]:
        """`describe_studies` or `check_studies`, in batches of `size`, in all of a launcher's processes."""
        self.pipeline(images)
        return divided(partial(self._run_here, work, size, keywords), studies, size)

    def _run_here(
        self, work: Callable[..., Iterator[Study]], size: int, keywords: dict[str, Any], studies: Iterable[Study]
    ) -> Iterator[Study]:
        return work(self.pipeline(), studies, size, **keywords)

    def _in_torch(self) -> "RadiologyReportPipeline":
        from .precision import choose_device, choose_dtype

        device = choose_device(self.device or ("cpu" if self.backend == "onnx" else None))
        # Where ONNX can take over, torch computes as that does, so that a result never depends on the cache.
        is_float32 = self.dtype == "auto" and device.type == "cpu" and _has_the_extra()
        dtype = choose_dtype("float32" if is_float32 else self.dtype, device)
        return load_pipeline(self.model, device=device, dtype=dtype, vocabulary=self.vocabulary)

    def _folder(self, images: int) -> Path | None:
        """The cached folder, if this job is to run from one."""
        if self.backend == "torch":
            return None
        if obstacle := self._obstacle():
            if self.backend == "onnx":
                raise ValueError(f"--backend onnx {obstacle}")
            return None
        if self.backend == "onnx":
            return self._find() or self._build()
        if (folder := self._find()) or images < LONG_JOB:
            return folder
        return self._build()

    def _obstacle(self) -> str | None:
        if not _has_the_extra():
            return "needs radscribe's `onnx` extra: pip install onnx onnxruntime onnxscript"
        if self.dtype not in ("auto", "float32"):
            return f"computes in float32, not in {self.dtype}"
        device = self.device or ("cpu" if self.backend == "onnx" else _default_device())
        return None if device in ("cpu", "cpu:0") else f"runs on the CPU, not on {device}"

    def _find(self) -> Path | None:
        if (cache := OnnxCache(self.cache_dir)).is_empty():
            return None
        try:
            return cache.of_files(files_key(source_files(self.model)))
        except (OSError, ValueError):  # loading the model names the cause
            return None

    def _build(self) -> Path | None:
        import torch

        from radscribe.runtime.onnx.writing import write_twin

        from .loading import load_model

        weights = load_model(self.model)[0].num_parameters()  # this also fetches the files that the key is made of
        if self.backend == "auto" and weights < _FEWEST_WEIGHTS:
            return None
        try:
            key = files_key(source_files(self.model))
            model, processor = load_model(self.model, torch.float32)
            if key != files_key(source_files(self.model)):  # a training run may have replaced them
                raise ValueError("its files changed while they were read")
            return OnnxCache(self.cache_dir).add(key, model.eval(), partial(write_twin, model, processor))
        except Exception as error:  # torch's exporter and ONNX Runtime raise types of their own
            cause = str(error).strip().partition("\n")[0]
            if self.backend == "onnx":
                raise ValueError(f"{self.model}: --backend onnx cannot run it: {cause}") from error
            logger.warning("%s runs in torch, since it cannot be kept as an ONNX folder: %s", self.model, cause)
            return None


def count_images(studies: Iterable[Study]) -> int:
    return sum(len(study.images) for study in studies)


def _has_the_extra() -> bool:
    return all(map(find_spec, ("onnx", "onnxruntime", "onnxscript")))


def _default_device() -> str:
    """torch takes seconds to import, so it is not asked on a machine that has no GPU's driver."""
    if sys.platform == "linux" and not (any(map(os.path.exists, _GPU_DRIVERS)) or "xpu" in version("torch")):
        return "cpu"
    from .precision import default_device

    return default_device().type
