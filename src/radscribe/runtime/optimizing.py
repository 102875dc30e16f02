"""`optimize`: a faster tower and faster decoding for a loaded model."""

import logging
from pathlib import Path
from typing import Any, Literal, TypeVar

from radscribe.modeling import RadscribeModel
from radscribe.registration import FAMILIES

from .guard import Guard

Model = TypeVar("Model")

_BACKENDS = ("auto", "torch", "compile", "onnx")

logger = logging.getLogger(__name__)


def optimize(
    model: Model,
    backend: Literal["auto", "torch", "compile", "onnx"] = "auto",
    quantize: Literal["int8"] | None = None,
    calibration: Any = None,
    processor: Any = None,
    cache_dir: Path | None = None,
) -> Model:
    """Give a model a faster tower and decoding, in place, and return it. Its weights stay the same.

    Its text does too, unless it is quantised. The tuned code is first compared with the plain code. If the two differ,
    as they may after a change in torch or transformers, there is one warning and the model runs the plain code.

    Args:
        backend: `"torch"`, which `"auto"` stands for, is ready at once and works on any device. `"compile"` adds
            `torch.compile` for the decoder's step. `"onnx"` runs the tower and the decoder in ONNX Runtime, on the CPU.
        quantize: `"int8"`, with `backend="onnx"`. A part that this would change too much stays in float32.
        calibration: For `quantize`: some dozens of your images, as paths or as a tensor of pixel values.
        processor: Reads those paths. By default it is the one in the folder that the model came from.
        cache_dir: Where `"onnx"` looks for graphs that a command has exported already. By default radscribe's cache.
    """
    if backend not in _BACKENDS:
        raise ValueError(f"backend is one of {', '.join(_BACKENDS)}, not {backend!r}")
    if (quantize is not None or calibration is not None) and (
        (quantize, backend) != ("int8", "onnx") or calibration is None
    ):
        raise ValueError('to quantise, pass all of backend="onnx", quantize="int8" and calibration=image_paths')
    if not isinstance(model, RadscribeModel):
        if getattr(getattr(model, "config", None), "model_type", None) not in FAMILIES:
            raise TypeError(f"optimize takes a radscribe model, not a {type(model).__name__}")
        if backend != "auto":
            raise TypeError(f"backend={backend!r} needs a model that is not wrapped or loaded with trust_remote_code")
        logger.warning("this model is not optimised: it is wrapped, or was loaded with trust_remote_code")
    elif backend != "auto" or "generate" not in vars(model):
        tower = decoder = None
        if backend == "onnx":
            from radscribe.runtime.onnx.backend import onnx_parts

            tower, decoder = onnx_parts(model, calibration, processor, cache_dir)
        guard = Guard()
        with guard.stepping_aside_on_failure():
            # Imported here, since a library that has changed may fail the import itself.
            from .fast_generate import FastGenerate
            from .fast_tower import FastTower

            FastTower.take_over(model.encoder.tower, guard, tower)
            FastGenerate.take_over(model, guard, backend == "compile", decoder)
    return model
