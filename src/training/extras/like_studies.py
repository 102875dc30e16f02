"""Which training studies look alike to a frozen tower, and so whose texts a sample is scored against."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from radscribe.modeling.pooling import pool_grid
from radscribe.training.batches import Batcher

_MOST_STUDIES = 4000  # a ridge regression's time grows with the cube of this
_NEIGHBOUR_GRID = 4
_POOL_GRID, _POOL_SHARPNESS, _POOL_PENALTY = 2, 2.0, 3.0  # chosen by cross-validation on ROCO


def describe(data: Batcher, views: Sequence[str], grid: int) -> Tensor | None:
    """The mean over the readable views of their features on a coarse grid."""
    rows = [data.features[path] for path in views if data.features and path in data.features]
    return pool_grid(torch.from_numpy(np.stack(rows)).float().mean(0), grid).flatten() if rows else None


def sample_studies(data: Batcher) -> list[int]:
    return torch.randperm(len(data.studies), generator=torch.Generator().manual_seed(0))[:_MOST_STUDIES].tolist()


def _directions(data: Batcher, grid: int) -> Tensor:
    described = [describe(data, study.images, grid) for study in data.studies]
    blank = torch.zeros_like(next(row for row in described if row is not None))
    rows = torch.stack([blank if row is None else row for row in described])
    return F.normalize((rows - rows.mean(0)) / (rows.std(0) + 1e-6))


def nearest_studies(data: Batcher, count: int) -> list[list[int]]:
    """For each study, itself and then the `count` studies that look most like it."""
    if not count:
        return [[index] for index in range(len(data.studies))]
    rows = _directions(data, _NEIGHBOUR_GRID)
    nearest = torch.cat([(part @ rows.T).topk(min(count + 1, len(rows))).indices for part in rows.split(1024)])
    return [[own, *(index for index in row if index != own)][: count + 1] for own, row in enumerate(nearest.tolist())]


class ReferencePool:
    """Kernel ridge regression from images to anything measured on their texts, as a weight for each text.

    A study's own caption is mostly what no image could tell. A weighted mean over the others keeps what it can.
    """

    @torch.autocast("cpu", enabled=False)
    def __init__(self, data: Batcher) -> None:
        if len(data.studies) < 2:
            raise ValueError("pooled_references needs at least 2 training studies")
        self.members, self.rows = sample_studies(data), _directions(data, _POOL_GRID)
        self.places = {study: place for place, study in enumerate(self.members)}
        kernel = self._likeness(self.rows[self.members]) + _POOL_PENALTY * torch.eye(len(self.members))
        self.inverse = torch.cholesky_inverse(torch.linalg.cholesky(kernel))

    def _likeness(self, rows: Tensor) -> Tensor:
        return (_POOL_SHARPNESS * (rows @ self.rows[self.members].T - 1)).exp()

    @torch.autocast("cpu", enabled=False)
    def weights(self, study: int) -> np.ndarray:
        """One for each of `members`. They sum to 1, and the study's own is 0."""
        others = torch.ones(len(self.members))
        if (place := self.places.get(study)) is None:
            weights = self.inverse @ self._likeness(self.rows[study])
        else:  # the regression without this study
            others[place] = 0
            weights = -self.inverse[place] / self.inverse[place, place] * others
        return (weights + (1 - weights.sum()) * others / others.sum()).numpy()
