"""Fitting the parts of a `RegionHead` other than its probe, on a frozen tower's cached features."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from tqdm import tqdm

from radscribe.dataset_scripts.study import Study
from radscribe.modeling import ADCNetConfig
from radscribe.modeling.adcnet_claims import RegionHead, RegionScorer, label_targets, lung_logits, side_logits
from radscribe.modeling.claim_codes import SIDES
from radscribe.processing.images import read_ahead, reading_threads
from radscribe.training.batches import Batcher, lateral_row

from .calibration import fit_weights
from .probe import CHUNK, FOLDS, Ridge, draw_rows, folds_of, rows_of, source_numbers, source_weights

_MOST_VIEWS, _VIEW_PENALTY = 2000, 0.2
# Chosen by cross-validation on IU X-Ray with NIH. Each scorer leaves a fifth of a batch out.
_EPOCHS, _LEAST_STEPS, _BATCH_SIZE, _RATE, _DECAY = 12, 60, 40, 3e-3, 2.0
# The decay forgets a batch within some hundred steps, so more studies make the batches larger, and the steps no more.
_MOST_STEPS, _ENOUGH_DRAWS, _LEAST_EPOCHS = 2000, 200_000, 3
_SOURCE_GAIN = 5.0
_SIDE_PULL, _MOST_SIDED = 0.5, 20_000  # studies enough for three numbers a finding


@dataclass(frozen=True)
class CachedViews:
    """Studies' features, which stay on disk, and reach the head's device a chunk at a time.

    Each method takes chunks of row numbers, which are places in `studies`.
    """

    head: RegionHead
    data: Batcher
    studies: Sequence[Study]

    @property
    def chunks(self) -> Sequence[Tensor]:
        return torch.arange(len(self.studies)).split(CHUNK)

    def stacked(self, chunks: Iterable[Tensor]) -> Iterator[tuple[Tensor, Tensor]]:
        """The features and their mask of views, as the head takes them."""
        features, device = self.data.features or {}, self.head.centre.device

        def read(rows: Tensor) -> dict[str, Tensor]:
            studies = (self.studies[row] for row in rows.tolist())
            views = [torch.from_numpy(np.stack([features[path] for path in study.images])) for study in studies]
            return self.data.processor.stack_studies(views, "features")

        for batch in read_ahead(read, chunks, reading_threads(device)):
            yield batch["features"].to(device).to(self.head.centre.dtype), batch["view_mask"].to(device)

    def probe_inputs(self, chunks: Iterable[Tensor]) -> Iterator[Tensor]:
        return (self.head.probe_input(self.head.standard_views(*batch)[0]).float() for batch in self.stacked(chunks))


@dataclass(frozen=True)
class _FrontalViews:
    """The frontal half of the head's `standard_views`. The scorers read it many times, so no lateral view is loaded.

    Args:
        features: Those of each study's frontal views.
    """

    head: RegionHead
    features: Sequence[Sequence[np.ndarray]]

    def standard(self, chunks: Iterable[Tensor]) -> Iterator[Tensor]:
        """(studies, regions, width)"""
        centre, spread = self.head.centre[0], self.head.spread[0]
        usual = centre.half().cpu().numpy()

        def read(rows: Tensor) -> Tensor:
            studies = (self.features[row] or [usual] for row in rows.tolist())
            return torch.from_numpy(np.stack([np.mean(views, 0) if views[1:] else views[0] for views in studies]))

        for chunk in read_ahead(read, chunks, reading_threads(centre.device)):
            yield chunk.to(centre.device).to(centre.dtype).sub_(centre).div_(spread)


def fit_regions(views: CachedViews, labels: Tensor, sides: Tensor, config: ADCNetConfig) -> Tensor:
    """Fit a new head on these studies. Each scorer leaves out one fold, and gives that fold's logits."""
    head, studies = views.head, views.studies
    if len(head.scorers) != FOLDS:
        raise ValueError(f"fit_label_head trains a scorer for each fold, so set region_scorers to {FOLDS}")
    sources = source_numbers(studies)
    examples = _Examples(*label_targets(labels, config), sides, sources, source_weights(sources), folds_of(studies))
    _fit_view_classifier(views, examples.weights)
    frontal = _fit_usual_views(views, examples.weights)
    scorers = [scorer for scorer in head.scorers if isinstance(scorer, RegionScorer)]
    _train(scorers, frontal, examples)

    lungs = torch.empty(len(studies), len(config.finding_names), 2)
    for rows, scores in _held_out_scores(scorers, frontal, examples.folds):
        lungs[rows] = lung_logits(scores).cpu()
    _fit_sides(head, lungs, sides, sources == 0)
    return lungs.logsumexp(-1)


def _fit_view_classifier(views: CachedViews, weights: Tensor) -> None:
    """Unless the data names views of both kinds, every view counts as frontal."""
    head, features = views.head, views.data.features or {}
    paths, owners, is_lateral, counts = list[str](), list[Study](), list[int](), [0, 0]
    for study in (views.studies[row] for row in draw_rows(weights, len(weights)).tolist()):
        for path, kind in zip(study.images, lateral_row(study), strict=True):
            if kind >= 0 and counts[kind] < _MOST_VIEWS // 2:
                paths.append(path)
                owners.append(study)
                is_lateral.append(kind)
                counts[kind] += 1
    if not all(counts) or len({(study.source, study.group) for study in owners}) < FOLDS:
        return
    means = torch.from_numpy(np.stack([features[path].mean(0, dtype=np.float32) for path in paths]))
    targets = 2 * torch.tensor(is_lateral, dtype=torch.float32)[:, None] - 1
    ridge = Ridge(rows_of(means.to(head.centre.device)), folds_of(owners))
    probe = ridge.fit(targets, torch.ones_like(targets, dtype=torch.bool), [_VIEW_PENALTY])
    head.lateral.weight.copy_(probe.weight)
    head.lateral.bias.copy_(probe.bias)


def _fit_usual_views(views: CachedViews, weights: Tensor) -> _FrontalViews:
    """The mean and the spread of the frontal and of the lateral views. On the way it learns which are frontal."""
    head, features, frontal = views.head, views.data.features or {}, list[list[np.ndarray]]()
    sums, squares, counts = (torch.zeros_like(head.centre) for _ in range(3))
    for rows, batch in zip(views.chunks, views.stacked(views.chunks), strict=True):
        chunk, is_frontal, _ = head.standard_views(*batch)
        for row, mask in zip(rows.tolist(), is_frontal.tolist(), strict=True):
            frontal.append([features[path] for path in itertools.compress(views.studies[row].images, mask)])
        shares = weights[rows].to(chunk)
        sums += torch.tensordot(shares, chunk, 1)
        squares += torch.tensordot(shares, chunk.square(), 1)
        counts += (shares @ chunk.flatten(2).any(2).to(chunk))[:, None, None]
    divisors = torch.where(counts > 0, counts, 1.0)
    head.centre.copy_(sums / divisors)
    variance = (squares / divisors - head.centre.square()).mean(1, keepdim=True)
    head.spread.copy_(torch.where(counts[:, :1] > 1, variance.clamp(min=1e-6).sqrt(), 1.0))
    return _FrontalViews(head, frontal)


@dataclass(frozen=True)
class _Examples:
    """Each has a row for each study."""

    present: Tensor
    counted: Tensor
    sides: Tensor
    sources: Tensor
    weights: Tensor
    folds: Tensor

    def frequencies(self, without_fold: int) -> Tensor:
        weights = self.weights * (self.folds != without_fold)
        return weights @ self.present.float() / (weights @ self.counted.float()).clamp(min=1)

    def loss(self, scores: Tensor, source_offsets: Tensor, rows: Tensor) -> Tensor:
        """A report says only that a finding is somewhere, or in which lung. The scorer must find out where.

        Args:
            scores: (scorers, rows, findings, grid, grid). What a scorer makes of its own fold does not count.
            source_offsets: (scorers, sources, findings). The main source's are not used.
        """
        present, counted, sides, sources, weights, folds = (
            part[rows].to(scores.device) for part in vars(self).values()
        )
        weights = (weights * (folds != torch.arange(FOLDS, device=scores.device)[:, None]))[..., None]
        lungs = lung_logits(scores)
        logits = lungs.logsumexp(-1) + _SOURCE_GAIN * source_offsets[:, sources] * (sources > 0)[:, None]
        somewhere = F.binary_cross_entropy_with_logits(
            logits, present.float().expand_as(logits), weights * counted, reduction="sum"
        )
        on_the_left = (sides == SIDES.index("left")) + 0.5 * (sides == SIDES.index("bilateral"))
        which_lung = F.binary_cross_entropy_with_logits(
            lungs[..., 0] - lungs[..., 1], on_the_left.expand_as(logits), weights * (sides > 0), reduction="sum"
        )
        return somewhere + which_lung


def _batches(weights: Tensor) -> Sequence[Tensor]:
    """The rows of each step. Every study is in as many of them, and a step's weights add up to a batch or more."""
    total = float(weights.sum())
    epochs = min(max(round(_ENOUGH_DRAWS / total), _LEAST_EPOCHS), _EPOCHS)
    epochs = max(epochs, math.ceil(_LEAST_STEPS * _BATCH_SIZE / total))
    steps = min(math.ceil(epochs * total / _BATCH_SIZE), _MOST_STEPS)
    return torch.cat([torch.randperm(len(weights)) for _ in range(epochs)]).tensor_split(steps)


def _train(scorers: Sequence[RegionScorer], views: _FrontalViews, examples: _Examples) -> None:
    """They learn side by side, so that each batch is read once."""
    for fold, scorer in enumerate(scorers):
        scorer.train().start_from(examples.frequencies(without_fold=fold))
    # These take up each further source's own frequencies, and are then thrown away.
    shape = FOLDS, int(examples.sources.max()) + 1, examples.present.shape[1]
    source_offsets = views.head.centre.new_zeros(shape, requires_grad=True)
    decayed = [layer.weight for scorer in scorers for layer in (scorer.project, scorer.score)]
    others = [weight for weight in views.head.scorers.parameters() if all(weight is not each for each in decayed)]
    groups = [{"params": decayed, "weight_decay": _DECAY}, {"params": [source_offsets, *others], "weight_decay": 0.0}]
    optimizer = torch.optim.AdamW(groups, _RATE, fused=True)

    steps = [batch.split(CHUNK) for batch in _batches(examples.weights)]
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, _RATE, len(steps), pct_start=0.1, cycle_momentum=False)
    chunks = views.standard(rows for step in steps for rows in step)
    for step in tqdm(steps, "region scorers", leave=False, disable=None):
        for rows in step:
            frontal = next(chunks)
            with torch.enable_grad():
                scores = torch.stack([scorer(frontal) for scorer in scorers])
                examples.loss(scores, source_offsets, rows).backward()
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
    views.head.scorers.eval()


def _held_out_scores(
    scorers: Sequence[RegionScorer], views: _FrontalViews, folds: Tensor
) -> Iterator[tuple[Tensor, Tensor]]:
    """Chunks of rows, with their (rows, findings, grid, grid) from the scorer that has not learned their patients."""
    for fold, scorer in enumerate(scorers):
        chunks = (folds == fold).nonzero()[:, 0].split(CHUNK)
        for rows, chunk in zip(chunks, views.standard(chunks), strict=True):
            yield rows, scorer(chunk)


def _fit_sides(head: RegionHead, lungs: Tensor, sides: Tensor, is_main: Tensor) -> None:
    """Calibrated on the main source, if it has sides: boxes seldom mark both lungs, and reports often name both."""
    has_side = (sides > 0).any(1)
    rows = (has_side & is_main if has_side[is_main].any() else has_side).nonzero()[:_MOST_SIDED, 0]
    lungs, sides = lungs[rows], sides[rows]
    level = lungs.logsumexp(-1).mul(sides > 0).sum(0) / (sides > 0).sum(0).clamp(min=1)  # so that the pull is to 1 in 3

    def misfit(rows: Tensor) -> Tensor:
        logits = side_logits(lungs - level[:, None], rows[0], rows[1:])
        return F.cross_entropy(logits.mT, sides - 1, ignore_index=-1, reduction="sum")

    fitted = fit_weights(misfit, torch.zeros(1 + sides.shape[1], 3), _SIDE_PULL)
    weights, offsets = fitted[0], fitted[1:]
    offsets[:, 2] -= (weights[1] + weights[2]) * level
    head.side_weights.copy_(weights)
    head.side_offsets.copy_(offsets)
