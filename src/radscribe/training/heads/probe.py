"""Linear probes of a frozen tower's features, with a score for each study from a fit that has not seen its patient."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from radscribe.dataset_scripts.study import Study
from radscribe.modeling.layers import pool_grid
from radscribe.training.batches import Batcher

Rows = Callable[[Iterable[Tensor]], Iterator[Tensor]]  # from chunks of row numbers to those rows of a large matrix

FOLDS = 5
CHUNK = 128  # studies whose features are in memory at once
_MOST_STUDIES = 4000  # a kernel's memory grows with the square of this, and the time to solve it with the cube
_JITTER = 1e-3  # above the rounding errors of such a kernel, and far below any penalty
_PATTERNS_AT_ONCE = 3


def shuffled_studies(data: Batcher) -> list[int]:
    """The order is the same for every seed."""
    return torch.randperm(len(data.studies), generator=torch.Generator().manual_seed(0)).tolist()


def sample_studies(data: Batcher) -> list[int]:
    """As many studies as a kernel holds."""
    return shuffled_studies(data)[:_MOST_STUDIES]


def source_numbers(studies: Sequence[Study]) -> Tensor:
    """Each study's source. The main one is 0."""
    names = sorted({"", *(study.source for study in studies)})
    return torch.tensor([names.index(study.source) for study in studies])


def source_weights(sources: Tensor) -> Tensor:
    """What each study counts for. However large a further source is, it counts no more than the main one."""
    sizes = sources.bincount()
    return (sizes[0].clamp(min=1) / sizes).clamp(max=1)[sources]


def draw_rows(weights: Tensor, count: int) -> Tensor:
    """Up to `count` different rows, the weightier ones more likely. They are the same for every seed."""
    return weights.multinomial(min(count, len(weights)), generator=torch.Generator().manual_seed(0))


def rows_of(matrix: Tensor) -> Rows:
    return lambda chunks: (matrix[rows] for rows in chunks)


def pooled_rows(data: Batcher, views: Sequence[Sequence[str]], grid: int, device: torch.device) -> Rows:
    """The `pooled_features` of each of these sets of views, all of which are readable."""

    def read(rows: Tensor) -> Tensor:
        pooled = (pooled_features(data, views[row], grid) for row in rows.tolist())
        return torch.stack([each for each in pooled if each is not None]).to(device)

    return partial(map, read)


def linear_scores(inputs: Rows, count: int, weight: Tensor, bias: Tensor) -> Tensor:
    """What a linear layer makes of all `count` rows."""
    chunks = inputs(torch.arange(count).split(CHUNK))
    return torch.cat([F.linear(chunk, weight.to(chunk), bias.to(chunk)).cpu() for chunk in chunks])


def has_features(data: Batcher, views: Sequence[str]) -> list[bool]:
    """Which of these views could be read."""
    return [data.features is not None and path in data.features for path in views]


def pooled_features(data: Batcher, views: Sequence[str], grid: int) -> Tensor | None:
    """The mean over the readable views of their features on a coarse grid. `None` if no view is readable."""
    rows = [data.features[path] for path in views if data.features and path in data.features]
    if not rows:
        return None
    return pool_grid(torch.from_numpy(np.stack(rows)).float().mean(0), grid).flatten()


def folds_of(studies: Sequence[Study]) -> Tensor:
    """Each study's fold. A patient's or an article's studies share theirs."""
    groups = dict.fromkeys((study.source, study.group) for study in studies)
    if len(groups) < FOLDS:
        raise ValueError(f"fit_label_head needs at least {FOLDS} training studies")
    places = {group: place for place, group in enumerate(groups)}
    return torch.tensor([places[study.source, study.group] % FOLDS for study in studies])


def unit_spread(centred: Tensor, regions: int = 1) -> Tensor:
    """What to divide (rows, regions x width) by, so that a row's length is about 1.

    A channel has one divisor for all regions, so a region that hardly varies is not blown up.
    """
    by_region = centred.unflatten(1, (regions, -1)).flatten(0, 1)
    return (by_region.std(0) + 1e-6).repeat(regions) * centred.shape[1] ** 0.5


@dataclass(frozen=True)
class Probe:
    """It scores new inputs as `inputs @ weight.T + bias`.

    Args:
        held_out: (rows, targets): each row's scores from a fit without its fold.
    """

    weight: Tensor
    bias: Tensor
    held_out: Tensor


class Ridge:
    """Ridge regression on any number of rows, in bounded memory. Probes of the same inputs share the costly part.

    A probe's weights are a combination of a sample of the rows, the basis (Nyström's method). Every row then counts
    through its coordinates in that basis, a chunk at a time. Where the basis holds all rows, the result is exact.

    Args:
        inputs: It gives (rows, width), on the device that does the work. All else comes and goes on the CPU.
        folds: Each row's fold.
        spread: From a sample of centred rows to what they are divided by, so that their length is about 1.
        weights: What each row counts for. The default is 1.
        intercept: Whether each target may have an intercept. Without one, the caller centres the targets.
    """

    def __init__(
        self,
        inputs: Rows,
        folds: Tensor,
        spread: Callable[[Tensor], Tensor] = unit_spread,
        weights: Tensor | None = None,
        intercept: bool = True,
    ) -> None:
        self.inputs, self.folds, self.constant = inputs, folds, float(intercept)
        self.weights = torch.ones(len(folds)) if weights is None else weights
        drawn = draw_rows(self.weights, _MOST_STUDIES)
        sample = _joined(inputs(drawn.split(CHUNK)), len(drawn))
        self.centre = sample.mean(0)
        self.spread = spread(sample.sub_(self.centre))

        size = 4 * sample.shape[1]  # so many rows span narrow inputs whole
        self.members, self.basis = drawn[:size], sample[:size].div_(self.spread)
        self.factor = _factorised(self.basis @ self.basis.T, _JITTER)

    def fit(
        self,
        targets: Tensor,
        counted: Tensor,
        penalties: Sequence[float],
        merit: Callable[[Tensor], float] | None = None,
        nuisance: Tensor | None = None,
    ) -> Probe:
        """The probe with the penalty whose held-out scores have the most `merit`: by default, the least squared error.

        Args:
            targets, counted: (rows, targets): the values, and which of them are known.
            nuisance: (rows, any): what may explain the targets in the fit, and has no part in a score.
        """
        size, constant = len(self.basis), torch.full((len(targets), 1), self.constant)
        extras = constant if nuisance is None else torch.cat([constant, nuisance], dim=1)
        solutions = self._solve(targets, counted, penalties, extras)
        slopes, intercepts = solutions[:, :, :size], self.constant * solutions[:, :, size]

        scores = torch.empty(len(penalties), *targets.shape)
        for fold, rows, coordinates in self._coordinates():
            scores[:, rows] = (coordinates @ slopes[fold] + intercepts[fold, :, None]).cpu()

        def closeness(held_out: Tensor) -> float:
            return -float((held_out - targets)[counted].norm())

        best = max(range(len(penalties)), key=lambda place: (merit or closeness)(scores[place]))
        shares = torch.linalg.solve_triangular(self.factor.T, slopes[FOLDS, best], upper=True)
        weight = shares.T @ self.basis / self.spread
        return Probe(weight.cpu(), (intercepts[FOLDS, best] - weight @ self.centre).cpu(), scores[best].clone())

    def _coordinates(self) -> Iterator[tuple[int, Tensor, Tensor]]:
        """Chunks that hold every row once: their fold, their row numbers and their coordinates (rows, basis)."""
        is_other = torch.ones_like(self.folds, dtype=torch.bool).index_fill(0, self.members, False)
        for fold in range(FOLDS):
            places = (self.folds[self.members] == fold).nonzero()[:, 0]
            yield fold, self.members[places], self.factor[places]
            chunks = [rows for rows in (is_other & (self.folds == fold)).nonzero()[:, 0].split(CHUNK) if len(rows)]
            for rows, inputs in zip(chunks, self.inputs(chunks), strict=True):
                products = ((inputs - self.centre) / self.spread) @ self.basis.T
                yield fold, rows, torch.linalg.solve_triangular(self.factor.T, products, upper=True, left=False)

    def _solve(self, targets: Tensor, counted: Tensor, penalties: Sequence[float], extras: Tensor) -> Tensor:
        """(folds + 1, penalties, basis + extras, targets): the weights without each fold, and then with all rows."""
        width, device = len(self.basis) + extras.shape[1], self.basis.device
        solutions = self.basis.new_zeros(FOLDS + 1, len(penalties), width, targets.shape[1])
        patterns = _alike_columns(counted)  # targets that are known in the same rows share their normal equations
        for start in range(0, len(patterns), _PATTERNS_AT_ONCE):
            some = patterns[start : start + _PATTERNS_AT_ONCE]
            grams = self.basis.new_zeros(len(some), FOLDS, width, width)
            moments = self.basis.new_zeros(FOLDS, width, targets.shape[1])
            for fold, rows, coordinates in self._coordinates():
                design = torch.cat([coordinates, extras[rows].to(device)], dim=1)
                weights = (self.weights[rows, None] * counted[rows]).to(device)
                moments[fold].addmm_(design.T, weights * targets[rows].to(device))
                for gram, columns in zip(grams, some, strict=True):
                    gram[fold].addmm_(design.T, weights[:, columns[0], None] * design)

            for left_out in range(FOLDS + 1):
                kept = (torch.arange(FOLDS, device=device) != left_out).float()
                for gram, columns in zip(grams, some, strict=True):
                    whole, wanted = torch.tensordot(kept, gram, 1), torch.tensordot(kept, moments[..., columns], 1)
                    for place, penalty in enumerate(penalties):
                        factor = _factorised(whole.clone(), penalty)
                        halfway = torch.linalg.solve_triangular(factor, wanted, upper=False)
                        solution = torch.linalg.solve_triangular(factor.T, halfway, upper=True)
                        solutions[left_out, place, :, columns] = solution
        return solutions


def _joined(chunks: Iterator[Tensor], count: int) -> Tensor:
    """`torch.cat` of `count` rows in all, which would hold each of them twice."""
    first = next(chunks)
    whole = first.new_empty(count, first.shape[1])
    for part, chunk in zip(whole.split(len(first)), itertools.chain([first], chunks), strict=True):
        part.copy_(chunk)
    return whole


def _factorised(matrix: Tensor, added: float) -> Tensor:
    """The Cholesky factor, after `added` has gone into the matrix's own diagonal."""
    matrix.diagonal().add_(added)
    return torch.linalg.cholesky(matrix)


def _alike_columns(mask: Tensor) -> list[list[int]]:
    groups: dict[bytes, list[int]] = {}
    for place, column in enumerate(mask.T):
        groups.setdefault(column.numpy().tobytes(), []).append(place)
    return list(groups.values())
