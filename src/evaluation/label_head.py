"""Judging and tuning a head that gives one probability per finding."""

import numpy as np

from radscribe.processing.finding_labeller import FINDINGS

from .clinical import LABEL_SETS, share

MIN_CASES = 5


def has_enough_cases(present: np.ndarray) -> bool:
    return min(present.sum(), (~present).sum()) >= MIN_CASES


def auroc(scores: np.ndarray, present: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """The chance that a study with the finding scores above one without, for each row of study `weights`."""
    weights = np.ones(len(scores)) if weights is None else weights
    order = np.argsort(scores[~present])
    negatives, ranked = weights[..., ~present][..., order], scores[~present][order]
    below = np.concatenate([np.zeros((*weights.shape[:-1], 1)), negatives.cumsum(-1)], axis=-1)
    first, last = ranked.searchsorted(scores[present], "left"), ranked.searchsorted(scores[present], "right")
    beaten = (below[..., first] + below[..., last]) / 2  # a tie counts half
    positives = weights[..., present]
    return share((positives * beaten).sum(-1), positives.sum(-1) * below[..., -1])


def head_scores(source: str, rows: np.ndarray, weights: np.ndarray) -> dict[str, np.ndarray]:
    """AUROC from rows of probabilities and truth over `FINDINGS`. Means are over the findings with enough cases."""
    probabilities, truth = np.split(rows, 2, axis=1)
    areas = {
        name: auroc(probabilities[:, index], truth[:, index] > 0, weights)
        for index, name in enumerate(FINDINGS)
        if name in LABEL_SETS[source][0]
        and has_enough_cases(truth[:, index] > 0)
        and not np.isnan(probabilities[:, index]).any()
    }
    scores = {f"{source}/{name}/auroc": area for name, area in areas.items()}
    for names in LABEL_SETS[source]:
        if scored := [areas[name] for name in names if name in areas]:
            scores[f"{source}_auroc_{len(names)}"] = np.mean(scored, axis=0)
    return scores


def break_even_threshold(scores: np.ndarray, present: np.ndarray) -> float:
    """The threshold that flags as many studies as have the finding, so that precision equals recall.

    The threshold with the best F1 is no safe choice: for a finding that the head barely sees, it flags nearly everyone.
    """
    ranked = [1.0, *sorted(scores.tolist(), reverse=True), 0.0]
    cases = int(present.sum())
    return (ranked[cases] + ranked[cases + 1]) / 2
