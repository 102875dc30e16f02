"""Judging and tuning a head that gives one probability per finding."""

from torch import Tensor

MIN_CASES = 5


def auroc(scores: Tensor, present: Tensor) -> float | None:
    """The chance that a study with the finding scores above one without. `None` with too few of either."""
    positives, negatives = scores[present], scores[~present].sort().values
    if min(len(positives), len(negatives)) < MIN_CASES:
        return None
    below = negatives.numpy().searchsorted(positives.numpy(), "left")
    not_above = negatives.numpy().searchsorted(positives.numpy(), "right")
    return float((below + not_above).mean() / (2 * len(negatives)))


def break_even_threshold(scores: Tensor, present: Tensor) -> float:
    """The threshold that flags as many studies as have the finding, so that precision equals recall.

    The threshold with the best F1 is no safe choice: for a finding that the head barely sees, it flags nearly everyone.
    """
    ranked = [1.0, *scores.sort(descending=True).values.tolist(), 0.0]
    cases = int(present.sum())
    return (ranked[cases] + ranked[cases + 1]) / 2
