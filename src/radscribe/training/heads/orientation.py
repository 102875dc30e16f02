"""Probes that tell a turned, inverted, mirrored, lateral or partial chest image from an ordinary one.

They learn from the tower's features of ordinary training images, and of some of the same images after such a change.
"""

import logging
import random
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional as F

from radscribe.dataset_scripts.study import Study
from radscribe.modeling.familiarity import PROBES
from radscribe.modeling.layers import pool_grid
from radscribe.processing import RadscribeImageProcessor

from .probe import FOLDS, Ridge, folds_of, rows_of, unit_spread

_LEAST_IMAGES, _MOST_CHANGED = 100, 240  # of each kind of change
_GRID = 4
_PENALTIES = (0.1, 0.5)
_FALSE_ALARMS = 0.005  # of each probe, in ordinary images
_LEAST_CAUGHT, _LEAST_CASES = 0.8, 20
_KEPT_SHARE = (0.4, 0.7)  # of a partial image's height or width
_KEPT_PARTS = ("upper", "lower", "upper", "left", "upper", "right")

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrainingImage:
    """`kind` is as `lateral_row` gives it: 1 lateral, 0 frontal, -1 unknown."""

    path: str
    study: Study
    kind: int

    @property
    def is_frontal(self) -> bool:
        """Where no view is named, the first is the frontal one."""
        return self.kind == 0 or (self.kind < 0 and self.path == self.study.images[0])


@dataclass(frozen=True)
class Change:
    """What happened to an image. `turns` are the anticlockwise quarter turns that undo it."""

    inverted: bool = False
    turns: int = 0
    mirrored: bool = False
    kept_part: str | None = None
    kept_share: float = 1.0

    def apply(self, pixels: Tensor) -> Tensor:
        """To (3, height, width), from 0 to 1."""
        if self.kept_part:
            pixels = self._cropped(pixels)
        if self.mirrored:
            pixels = pixels.flip(-1)
        pixels = pixels.rot90(-self.turns, (-2, -1))
        return 1 - pixels if self.inverted else pixels

    def _cropped(self, pixels: Tensor) -> Tensor:
        axis = -2 if self.kept_part in ("upper", "lower") else -1
        length = round(self.kept_share * pixels.shape[axis])
        start = 0 if self.kept_part in ("upper", "left") else pixels.shape[axis] - length
        part = pixels.narrow(axis, start, length)
        return F.interpolate(part[None], pixels.shape[-2:], mode="bicubic")[0].clamp(0, 1)

    def targets(self, image: TrainingImage) -> dict[str, bool]:
        """What each probe is to say of the changed image. A probe that is left out need not judge it."""
        targets = {"inverted": self.inverted} | {f"turn {turns}": self.turns == turns for turns in (1, 2, 3)}
        if self.inverted or self.turns:  # it is set right before the other probes count
            return targets
        targets["partial"] = bool(self.kept_part)
        if not self.kept_part:
            targets["mirrored"] = self.mirrored
        if image.kind >= 0:
            targets["lateral"] = image.kind == 1
        return targets


def _changes(images: Sequence[TrainingImage]) -> Iterator[tuple[TrainingImage, Change]]:
    """Only a frontal view has sides, and a whole chest to lose a part of."""
    rng, frontal = random.Random(0), [image for image in images if image.is_frontal]
    for image in frontal[:_MOST_CHANGED]:
        yield image, Change(mirrored=True)
    for place, image in enumerate(frontal[-_MOST_CHANGED:]):
        yield image, Change(kept_part=_KEPT_PARTS[place % len(_KEPT_PARTS)], kept_share=rng.uniform(*_KEPT_SHARE))
    wrong_ways = [(inverted, turns) for inverted in (False, True) for turns in range(4) if inverted or turns]
    for place, image in enumerate(rng.sample(list(images), min(_MOST_CHANGED, len(images)))):
        inverted, turns = wrong_ways[place % len(wrong_ways)]
        yield image, Change(inverted, turns, mirrored=rng.random() < 0.5)


def fit_orientation(
    images: Sequence[TrainingImage],
    features: Tensor,
    processor: RadscribeImageProcessor,
    run_tower: Callable[[Iterable[Tensor]], Tensor],
    earlier: Mapping[str, Tensor],
) -> dict[str, Tensor]:
    """The probes, as `Familiarity` stores them. One that cannot do its job in cross-validation never fires.

    Args:
        features: Those of the `images`, (images, regions, width).
        run_tower: From images as `Change.apply` gives them to their features.
        earlier: The tensors of a `Familiarity` of the same tower. A probe that cannot be fitted here stays as it is.
    """
    probes = {name: tensor.clone() for name, tensor in earlier.items() if name.startswith("probes.")}
    patients = {(image.study.source, image.study.group) for image in images}
    if sum(image.is_frontal for image in images) < _LEAST_IMAGES or len(patients) < FOLDS:
        return probes

    changed = list(_changes(images))
    changed_features = run_tower(change.apply(processor.load(image.path)) for image, change in changed)
    examples = [*((image, Change()) for image in images), *changed]
    grid = min(_GRID, round(features.shape[1] ** 0.5))
    inputs = torch.cat([pool_grid(part.float(), grid) for part in (features, changed_features)]).flatten(1)
    wanted = [change.targets(image) for image, change in examples]
    targets = torch.tensor([[row.get(name, False) for name in PROBES] for row in wanted])
    counted = torch.tensor([[name in row for name in PROBES] for row in wanted])
    folds = folds_of([image.study for image, _ in examples])
    ridge = Ridge(rows_of(inputs), folds, partial(unit_spread, regions=grid**2))
    probe = ridge.fit(targets.float(), counted, _PENALTIES)

    weight = probe.weight.unflatten(1, (grid**2, -1))
    probes = probes or {"probes.weight": torch.zeros(weight.shape), "probes.bias": -torch.ones(len(PROBES))}
    for place, name in enumerate(PROBES):
        scores, is_case, is_known = probe.held_out[:, place], targets[:, place], counted[:, place]
        if (limit := _limit(name, scores[is_case], scores[is_known & ~is_case])) is not None:
            probes["probes.weight"][place] = weight[place]
            probes["probes.bias"][place] = probe.bias[place] - limit
    return probes


def _limit(name: str, cases: Tensor, others: Tensor) -> float | None:
    """The score from which a probe fires, from held-out scores. `None` if it would then miss too many cases."""
    if min(len(cases), len(others)) < _LEAST_CASES:
        return None
    halfway = float(cases.mean() + others.mean()) / 2
    limit = max(halfway, float(others.quantile(1 - _FALSE_ALARMS)))
    caught, false_alarms = float((cases > limit).float().mean()), float((others > limit).float().mean())
    logger.debug("%s images: %.1f%% caught, with %.1f%% false alarms", name, 100 * caught, 100 * false_alarms)
    return limit if caught >= _LEAST_CAUGHT else None
