"""Fitting and calibrating a captioner's heads, which tell an image's modality, plane and region."""

import logging
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from radscribe.dataset_scripts.study import Study
from radscribe.modeling import SwinBartConfig
from radscribe.processing.reader import named_facets
from radscribe.training.recipe import TrainingSection
from radscribe.training.targets.labels import facet_row

from .calibration import ErrorLimits, HeadFit, fit_weights
from .probe import (
    Ridge,
    folds_of,
    has_features,
    linear_scores,
    pooled_rows,
    shuffled_studies,
    source_numbers,
    source_weights,
    unit_spread,
)

_PENALTIES = (0.3, 1.0, 3.0)
_LEAST_CAPTIONS = 5
_KEEP_PULL, _PROBE_PULL = 2.0, 0.05

logger = logging.getLogger(__name__)


class FacetFit(HeadFit):
    """A facet is claimed from a fixed probability and is never denied, so the limits on errors play no part."""

    config: SwinBartConfig

    def logits(self, encoding: Any) -> Tensor:
        return encoding.facet_logits.float()

    def freeze(self) -> None:
        self.model.encoder.facet_head.probe.requires_grad_(False)

    def calibrate(self, logits: Tensor, limits: ErrorLimits, measured_on: str) -> None:
        scales, targets = dict(self.config.facet_scales), self._targets(self.data.studies)
        for facet, scores in self.model.encoder.facet_head.by_facet(logits).items():
            named = targets[facet] >= 0
            if named.sum() >= _LEAST_CAPTIONS:
                scales[facet] = _fit_scale(scores[named], targets[facet][named])
        self.config.facet_scales = scales

    def needs_validation(self, settings: TrainingSection) -> bool:
        return settings.calibrate

    def calibrate_on_validation(self, logits: Tensor, settings: TrainingSection) -> None:
        self.calibrate(logits, ErrorLimits.of(settings), "the validation split")

    @torch.no_grad()
    def fit(self, limits: ErrorLimits, is_new: bool) -> None:
        config, head = self.config, self.model.encoder.facet_head
        shuffled = (self.data.studies[index] for index in shuffled_studies(self.data))
        studies = [study for study in shuffled if any(has_features(self.data, study.images))]
        inputs = pooled_rows(self.data, [study.images for study in studies], config.facet_grid, self.model.device)
        targets = self._targets(studies)

        # The layer becomes what the head knows so far, calibrated.
        scales = [config.facet_scales.get(facet, 1.0) for facet, values in config.facets.items() for _ in values]
        kept = torch.zeros(len(scales)) if is_new else torch.tensor(scales)
        weight, bias = kept[:, None] * head.probe.weight.float().cpu(), kept * head.probe.bias.float().cpu()
        old_logits = head.by_facet(linear_scores(inputs, len(studies), weight, bias))

        spread = partial(unit_spread, regions=config.facet_grid**2)
        ridge = Ridge(inputs, folds_of(studies), spread, source_weights(source_numbers(studies)))
        for facet, rows_of_weight, rows_of_bias in zip(
            config.facets, weight.split(head.sizes), bias.split(head.sizes), strict=True
        ):
            named = targets[facet] >= 0
            wanted = targets[facet][named]
            if len(wanted.unique()) < 2:  # it has learned nothing about the other values, so it stays as unsure
                continue
            ones = F.one_hot(targets[facet].clamp(min=0), len(config.facets[facet])).float()
            probe = ridge.fit(ones, named[:, None].expand_as(ones), _PENALTIES)
            scores = torch.stack([old_logits[facet][named], probe.held_out[named]], dim=-1)
            of_old, of_probe = mix = _mix(scores, wanted)
            rows_of_weight.mul_(of_old).add_(of_probe * probe.weight)
            rows_of_bias.mul_(of_old).add_(of_probe * probe.bias)
            accuracy = ((scores @ mix).argmax(1) == wanted).float().mean()
            logger.info("%s: cross-validated accuracy %.3f on %d captions", facet, accuracy, len(wanted))
        head.probe.weight.copy_(weight)
        head.probe.bias.copy_(bias)
        config.facet_scales = {}

    def _targets(self, studies: Sequence[Study]) -> dict[str, Tensor]:
        """For each facet, the place of the value that each caption names, or -1."""
        facets, vocabulary = self.config.facets, self.data.processor.get_vocabulary()
        rows = torch.tensor([facet_row(named_facets(study.text, vocabulary), facets) for study in studies])
        return dict(zip(facets, (rows - 1).unbind(1), strict=True))


def _mix(scores: Tensor, targets: Tensor) -> Tensor:
    """The weights of the old logits and of the new probe's scores, which are the last axis of `scores`."""

    def misfit(weights: Tensor) -> Tensor:
        return F.cross_entropy(scores @ weights, targets, reduction="sum")

    return fit_weights(misfit, torch.tensor([1.0, 0.0]), torch.tensor([_KEEP_PULL, _PROBE_PULL]))


def _fit_scale(logits: Tensor, targets: Tensor) -> float:
    """The labels are smoothed by one imagined error, or a head that makes none here would become certain."""

    def misfit(logarithm: Tensor) -> Tensor:
        smoothing = 1 / (len(targets) + 1)
        return F.cross_entropy(logits * logarithm.exp(), targets, label_smoothing=smoothing, reduction="sum")

    return float(fit_weights(misfit, torch.zeros(()), 0.0).exp())
