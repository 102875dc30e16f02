"""From each study's statistics to scores, intervals and paired tests.

Every score is a function of per-study rows and of how often each study is counted. So one matrix of weights gives
the score itself (its first row, all ones) and every bootstrap replicate, and two systems that share it are paired.
"""

from collections.abc import Sequence

import numpy as np

from .clinical import LABEL_SETS, clinical_scores, share
from .label_head import head_scores
from .meteor import meteor_scores
from .text_scores import bleu_scores

Statistics = dict[str, np.ndarray]  # by family of scores: (studies, columns)
Replicates = dict[str, np.ndarray]  # by score: the value, then its bootstrap replicates

RESAMPLES = 1000
SEED = 0
MIN_GROUPS = 5  # resampling fewer would make any difference look certain


def bootstrap_weights(groups: Sequence[str]) -> np.ndarray:
    """(1 + resamples, studies). A patient's or an article's studies are drawn together. Too few get no resamples."""
    names, group_of = np.unique(groups, return_inverse=True)
    if len(names) < MIN_GROUPS:
        return np.ones((1, len(groups)))
    draws = np.random.default_rng(SEED).multinomial(len(names), np.full(len(names), 1 / len(names)), RESAMPLES)
    return np.vstack([np.ones(len(groups)), draws[:, group_of]])


def replicate(statistics: Statistics, weights: np.ndarray) -> Replicates:
    scores: Replicates = {}
    for family, rows in statistics.items():
        if family.endswith("_head"):
            scores |= head_scores(family.removesuffix("_head"), rows, weights)
            continue
        sums = weights @ rows
        if family in LABEL_SETS:
            scores |= clinical_scores(family, sums)
        elif family == "bleu":
            scores |= bleu_scores(sums)
        elif family == "meteor":
            scores |= meteor_scores(sums)
        elif family == "modality":
            scores["modality_accuracy"] = share(sums[:, 0], sums[:, 1])
        else:
            scores[family] = share(sums[:, 0], weights.sum(1))
    counted = weights.any(1)  # a resample can miss a small subset altogether
    return {name: np.where(counted, values, np.nan) for name, values in scores.items()}


def point_scores(statistics: Statistics) -> dict[str, float]:
    studies = len(next(iter(statistics.values())))
    return {name: float(values[0]) for name, values in replicate(statistics, np.ones((1, studies))).items()}


def value(replicates: np.ndarray) -> float | None:
    return None if np.isnan(replicates[0]) else float(replicates[0])


def interval(replicates: np.ndarray) -> list[float] | None:
    """The percentile 95% interval."""
    defined = replicates[1:][~np.isnan(replicates[1:])]
    return np.percentile(defined, [2.5, 97.5]).tolist() if len(defined) else None


def p_not_above(first: np.ndarray, second: np.ndarray) -> float:
    """One-sided paired bootstrap test: how often `first` fails to beat `second`."""
    lead = (first - second)[1:]
    lead = lead[~np.isnan(lead)]
    return float((np.sum(lead <= 1e-12) + 1) / (len(lead) + 1))


def p_different(first: np.ndarray, second: np.ndarray) -> float:
    return min(1.0, 2 * min(p_not_above(first, second), p_not_above(second, first)))
