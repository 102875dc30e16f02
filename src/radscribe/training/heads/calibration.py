"""What the heads of all models share: how their scores become true probabilities, and what a run asks of them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from radscribe.modeling import RadscribeModel
from radscribe.training.batches import Batcher
from radscribe.training.recipe import TrainingSection


@dataclass(frozen=True)
class ErrorLimits:
    """The errors that a head's thresholds may make.

    Args:
        false_alarms: By operating point, the share of normal studies that it may call abnormal.
        miss_rate: The share of a finding's true cases in which it may be denied.
    """

    false_alarms: Mapping[str, float]
    miss_rate: float

    @classmethod
    def of(cls, settings: TrainingSection) -> "ErrorLimits":
        return cls(settings.false_alarms, settings.miss_rate)


@torch.enable_grad()
def fit_weights(misfit: Callable[[Tensor], Tensor], start: Tensor, pull: Tensor | float) -> Tensor:
    """The few weights that turn held-out scores into the truest probabilities.

    Args:
        misfit: From the weights to the cross-entropy, summed over the studies.
        pull: How firmly each weight stays at its `start`, so that a few cases hardly move it.
    """
    weights = start.clone().requires_grad_()
    optimizer = torch.optim.LBFGS([weights], max_iter=200, line_search_fn="strong_wolfe")

    def step() -> Tensor:
        optimizer.zero_grad()
        total = misfit(weights) + (pull * (weights - start) ** 2).sum()
        total.backward()
        return total

    optimizer.step(step)
    return weights.detach()


class HeadFit(ABC):
    """A model's head, with the labelled studies that it is fitted or calibrated on.

    Training and `radscribe calibrate` both work through this, and do not know whether it reads findings or facets.
    """

    def __init__(self, model: RadscribeModel, data: Batcher) -> None:
        self.model, self.data = model, data
        self.config: Any = model.config

    @abstractmethod
    def logits(self, encoding: Any) -> Tensor:
        """The head's scores in the encoder's output, a row for each study."""

    @abstractmethod
    def fit(self, limits: ErrorLimits, is_new: bool) -> None:
        """Fit the head's probe on the cached features, and calibrate it by cross-validation.

        Args:
            is_new: It has learned nothing yet. Otherwise what it knows stays in, beside the new probe.
        """

    @abstractmethod
    def freeze(self) -> None:
        """Keep gradients away from what `fit` sets."""

    @abstractmethod
    def calibrate(self, logits: Tensor, limits: ErrorLimits, measured_on: str) -> None:
        """Set the config's calibration and thresholds. What the studies have no labels for stays as it is.

        Args:
            logits: For each of the data's studies, which the head has not learned.
            measured_on: What those studies are, for the card.
        """

    @abstractmethod
    def needs_validation(self, settings: TrainingSection) -> bool:
        """Whether a run with these settings must call `calibrate_on_validation` before it scores an epoch."""

    @abstractmethod
    def calibrate_on_validation(self, logits: Tensor, settings: TrainingSection) -> None:
        """`calibrate` for a head that is still learning. The data is the validation split."""

    def release(self) -> None:  # noqa: B027
        """In place of `freeze`: make the fitted head a good start for the loop's own losses. No probability changes."""

    def check_labels(self, name: str) -> None:  # noqa: B027
        """Tell the user what the data set with this name has no labels for."""

    def forget_bounds(self) -> None:  # noqa: B027
        """Drop what holds only if the head had not learned the studies that it was measured on."""
