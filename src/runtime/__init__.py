"""Whatever only makes a model faster. It leans on private parts of torch and transformers, so it never travels."""

import logging
from typing import TypeVar

from radscribe.modeling import RadscribeModel
from radscribe.registration import FAMILIES

from .guard import Guard

__all__ = ["optimize"]

Model = TypeVar("Model")

logger = logging.getLogger(__name__)


def optimize(model: Model) -> Model:
    """Give a model the tuned tower and decoding, in place, and return it. Its weights and its text stay the same.

    The tuned code is first compared with the plain code. If the two differ, as they may after a change in torch or
    transformers, there is one warning and the model runs the plain code.
    """
    if not isinstance(model, RadscribeModel):
        if getattr(getattr(model, "config", None), "model_type", None) not in FAMILIES:
            raise TypeError(f"optimize takes a radscribe model, not a {type(model).__name__}")
        logger.warning("this model is not optimised: it is wrapped, or was loaded with trust_remote_code")
    elif "generate" not in vars(model):
        guard = Guard()
        with guard.stepping_aside_on_failure():
            # Imported here, since a library that has changed may fail the import itself.
            from .fast_generate import FastGenerate
            from .fast_tower import FastTower

            FastTower.take_over(model.encoder.tower, guard)
            FastGenerate.take_over(model, guard)
    return model
