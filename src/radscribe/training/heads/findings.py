"""Fitting and calibrating the head that reads a study's findings."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from radscribe.evaluation.clinical import auroc, has_enough_cases
from radscribe.modeling import ADCNetConfig
from radscribe.modeling.adcnet_claims import calibrated, label_targets
from radscribe.training.recipe import TrainingSection

from .calibration import ErrorLimits, HeadFit, fit_weights
from .probe import (
    Probe,
    Ridge,
    Rows,
    folds_of,
    has_features,
    linear_scores,
    pooled_rows,
    shuffled_studies,
    source_numbers,
    source_weights,
    unit_spread,
)
from .regions import CachedViews, fit_regions
from .thresholds import HeldOut, choose_rule_outs, choose_thresholds, inherited_findings

CROSS_VALIDATION, VALIDATION = "cross-validation within train", "the validation split"

_PENALTIES = (2.0, 6.0, 18.0, 54.0)
_SCALE_PULL, _OFFSET_PULL = 2.0, 0.25
_VIEW_GAIN = 8.0  # from a regression's -1 and 1 to the logits of near certainty
_LEAST_SCALE = 0.01  # calibration keeps the order of a head's scores

logger = logging.getLogger(__name__)


class _Prior(NamedTuple):
    """For the head's logit so far, the new probe's score and 1: where their weights start, and how firmly they stay."""

    start: tuple[float, float, float]
    pull: tuple[float, float, float]


_KEEP_PROBE = _Prior((1.0, 0.0, 0.0), (2.0, 2.0, 0.01))
_KEEP_REGIONS = _Prior((1.0, 0.0, 0.0), (2.0, 2.0, 0.25))
_AVERAGE = _Prior((0.45, 0.45, -1.5), (20.0, 20.0, 0.01))


@dataclass(frozen=True)
class _Samples:
    """What a head's linear `layer` learns from. Each tensor has a row for each of `studies`, which are indices.

    Args:
        inputs, spread: As `Ridge` takes them.
        logits: What the head gives so far, where it has not learned the study.
    """

    layer: nn.Linear
    studies: list[int]
    inputs: Rows
    spread: Callable[[Tensor], Tensor]
    logits: Tensor
    prior: _Prior


class FindingFit(HeadFit):
    config: ADCNetConfig

    def logits(self, encoding: Any) -> Tensor:
        return encoding.finding_logits.float()

    def freeze(self) -> None:
        """The indication's evidence stays zero, since the loop's balanced loss would make it raise every finding."""
        self.model.encoder.label_head.requires_grad_(False)
        if self.config.reads_context and not self._has_evidence():
            self.model.encoder.context.to_findings.requires_grad_(False)

    def _has_evidence(self) -> bool:
        """Whether the head has learned from the indication, which the fit does not see."""
        return self.config.reads_context and any(map(torch.any, self.model.encoder.context.to_findings.parameters()))

    @torch.no_grad()
    def release(self) -> None:
        """The loop's balanced loss expects logits for which every finding is as likely as not."""
        head, calibration = self.model.encoder.label_head, _uncalibrated(self.config, is_balanced=True)
        layer = head.probe if self.config.region_scorers else head
        layer.bias.sub_(calibration[1].to(layer.bias))
        self.config.finding_scales, self.config.finding_offsets = calibration.tolist()
        if self.config.region_scorers:
            for parameter in head.lateral.parameters():
                parameter.mul_(_VIEW_GAIN)

    def check_labels(self, name: str) -> None:
        findings = self.config.finding_names
        unlabelled = [
            finding for finding in findings if not any(finding in study.labels for study in self.data.studies)
        ]
        if unlabelled == findings:
            raise ValueError(f"this {name} data labels none of the model's findings: {', '.join(findings)}")
        if unlabelled:
            logger.warning("the data has no labels for %s, which stay as they are", ", ".join(unlabelled))

    def forget_bounds(self) -> None:
        self.config.rule_outs = {name: bound for name, bound in self.config.rule_outs.items() if "inherited" in bound}

    def calibrate(self, logits: Tensor, limits: ErrorLimits, measured_on: str) -> None:
        self._fit_calibration(logits, _calibration_start(self.config))
        choose_thresholds(self.config, self._held_out(logits, measured_on), limits, self._groups())

    def needs_validation(self, settings: TrainingSection) -> bool:
        """Only a fitted head does not: it never changes, and cross-validation has given it more cases."""
        own = [bound for bound in self.config.rule_outs.values() if "inherited" not in bound]
        return self._may_change(settings) or not any(bound["measured_on"] == CROSS_VALIDATION for bound in own)

    def _may_change(self, settings: TrainingSection) -> bool:
        """Whether the run can give a study other probabilities than the fit did."""
        return settings.calibrate or settings.fit_thresholds or self._has_evidence() or not _is_fixed(settings)

    def calibrate_on_validation(self, logits: Tensor, settings: TrainingSection) -> None:
        """The same findings stay present, unless operating points are asked for or the fit's do not hold."""
        config, limits = self.config, ErrorLimits.of(settings)
        wants_points = settings.calibrate or settings.fit_thresholds or (_is_fixed(settings) and self._has_evidence())
        self.forget_bounds()  # they were another epoch's
        if self._may_change(settings) or not config.operating_points:
            config.rule_outs = {}
        if wants_points:
            config.operating_points = {}
        if not config.operating_points:
            self._fit_calibration(logits, _uncalibrated(config, is_balanced=not _is_fixed(settings)))
        held_out = replace(self._held_out(logits, VALIDATION), inherited=list(config.rule_outs))
        if wants_points:
            choose_thresholds(config, held_out, limits, self._groups())
        else:
            choose_rule_outs(config, held_out, limits.miss_rate, self._groups())

    def _fit_calibration(self, logits: Tensor, start: Tensor) -> None:
        present, counted = label_targets(self.data.labels(), self.config)
        fitted = _mix([logits], present, counted, start, torch.tensor([_SCALE_PULL, _OFFSET_PULL]))
        fitted[0].clamp_(min=_LEAST_SCALE)
        _set_calibration(self.config, torch.where(counted.any(0), fitted, _calibration(self.config)))

    def _held_out(self, logits: Tensor, measured_on: str) -> HeldOut:
        present, counted = label_targets(self.data.labels(), self.config)
        sources, is_main = source_numbers(self.data.studies), torch.ones(len(logits), dtype=torch.bool)
        return HeldOut(calibrated(logits, self.config), present, counted, sources, is_main, measured_on)

    def _groups(self) -> dict[str, frozenset[str]]:
        return self.data.processor.get_vocabulary().groups

    @torch.no_grad()
    def fit(self, limits: ErrorLimits, is_new: bool) -> None:
        """Gradient descent beside the decoder overfits so few findings, and ridge regression does not."""
        config = self.config
        if not config.label_grid:
            raise ValueError("the model has no label_grid, so set fit_label_head to false")
        samples = self._region_samples(is_new) if config.region_scorers else self._pooled_samples()
        studies = [self.data.studies[index] for index in samples.studies]
        present, counted = label_targets(self.data.labels(samples.studies), config)

        # A source's own frequencies are no evidence about a patient, so the main source alone sets the probabilities.
        sources = source_numbers(studies)
        is_main = (sources == 0)[:, None]
        calibrating = counted & (is_main | ~(counted & is_main).any(0))
        frequencies = (present & calibrating).sum(0) / calibrating.sum(0).clamp(min=1)
        levels = F.one_hot(sources).float()
        levels[:, 0] = 0.1**0.5  # each further source has a level of its own, and all share a small one
        ridge = Ridge(samples.inputs, folds_of(studies), samples.spread, source_weights(sources), intercept=False)
        probe = ridge.fit(
            present.float() - frequencies,
            counted,
            _PENALTIES,
            merit=lambda scores: _mean_auroc(scores, present, calibrating),
            nuisance=levels if sources.any() else None,
        )
        whole = torch.tensor(_first_places(samples.studies))  # a study is one case, however many samples it gave
        cases = F.one_hot(sources[whole]).T @ (present & counted)[whole].long()
        inherited = [] if is_new else inherited_findings(config, cases.amax(0), limits.miss_rate)
        learned = calibrating & torch.tensor([name not in inherited for name in config.finding_names])
        probabilities = self._add_probe(samples, _standardised(probe, sources == 0), present, learned)
        area = _mean_auroc(probabilities, present, calibrating)
        logger.info("label head: cross-validated AUROC %.3f", area)

        held_out = HeldOut(
            probabilities, present, counted, sources, sources == 0, CROSS_VALIDATION, inherited, not is_new
        )
        choose_thresholds(config, held_out.only(whole), limits, self._groups())

    def _add_probe(self, samples: _Samples, probe: Probe, present: Tensor, counted: Tensor) -> Tensor:
        """Mix the probe into the head, whose logits are then calibrated. Returns the held-out probabilities.

        A finding of which nothing is `counted` keeps its probabilities.
        """
        scales, offsets = _calibration(self.config)
        old = samples.logits * scales + offsets
        start = torch.tensor(samples.prior.start)[:, None]
        pull = torch.tensor(samples.prior.pull)
        of_old, of_probe, constant = _mix([old, probe.held_out], present, counted, start, pull)

        layer, kept = samples.layer, of_old * scales
        layer.weight.copy_(kept[:, None] * layer.weight.float().cpu() + of_probe[:, None] * probe.weight)
        layer.bias.copy_(kept * layer.bias.float().cpu() + of_old * offsets + of_probe * probe.bias + constant)
        if self.config.region_scorers:
            scorer_weights = self.model.encoder.label_head.scorer_weights
            scorer_weights.mul_(kept.to(scorer_weights))
        self.config.finding_scales = self.config.finding_offsets = None
        return (of_old * old + of_probe * probe.held_out + constant).sigmoid()

    def _region_samples(self, is_new: bool) -> _Samples:
        """A trained head keeps its scorers."""
        head, data = self.model.encoder.label_head.eval(), self.data
        used = [index for index in shuffled_studies(data) if all(has_features(data, data.studies[index].images))]
        views = CachedViews(head, data, [data.studies[index] for index in used])
        if is_new:
            logits = fit_regions(views, data.labels(used), data.sides(used), self.config)
        else:
            logits = torch.cat([head(*batch).logits.cpu() for batch in views.stacked(views.chunks)])
        prior = _AVERAGE if is_new else _KEEP_REGIONS
        return _Samples(head.probe, used, views.probe_inputs, _frontal_length, logits, prior)

    def _pooled_samples(self) -> _Samples:
        """Each study whole, and then its first view alone, so that a study with one view gets as good an answer."""
        layer, used, samples = self.model.encoder.label_head, [], []
        for index in shuffled_studies(self.data):
            images = tuple(self.data.studies[index].images)
            for views in dict.fromkeys([images, images[:1]]):
                if any(has_features(self.data, views)):
                    used.append(index)
                    samples.append(views)
        inputs = pooled_rows(self.data, samples, self.config.label_grid or 1, self.model.device)
        logits = linear_scores(inputs, len(used), layer.weight, layer.bias)
        return _Samples(layer, used, inputs, unit_spread, logits, _KEEP_PROBE)


def _is_fixed(settings: TrainingSection) -> bool:
    return settings.fit_label_head and not settings.head_learning_rate


def _frontal_length(inputs: Tensor) -> Tensor:
    """The floors are for data with hardly a frontal view, and for copies of one image."""
    frontal, whole = inputs[:, : inputs.shape[1] // 2].norm(dim=1).mean(), inputs.norm(dim=1).mean()
    return frontal.maximum(whole / 4).clamp(min=1e-2)


def _mix(inputs: Sequence[Tensor], present: Tensor, counted: Tensor, start: Tensor, pull: Tensor) -> Tensor:
    """A logistic regression for each finding. The `inputs` are (studies, findings), and an intercept follows them.

    Its weights are (inputs + 1, findings).
    """

    def fit(finding: int, first: Tensor) -> Tensor:
        rows = counted[:, finding]
        columns, truth = torch.stack([each[rows, finding] for each in inputs], dim=1), present[rows, finding].float()

        def misfit(weights: Tensor) -> Tensor:
            return F.binary_cross_entropy_with_logits(columns @ weights[:-1] + weights[-1], truth, reduction="sum")

        return fit_weights(misfit, first, pull)

    starts = start.expand(len(inputs) + 1, present.shape[1]).T.contiguous()
    return torch.stack([fit(finding, first) for finding, first in enumerate(starts)], dim=1)


def _calibration(config: ADCNetConfig) -> Tensor:
    """(2, findings): the scales and the offsets."""
    findings = len(config.finding_names)
    return torch.tensor([config.finding_scales or [1.0] * findings, config.finding_offsets or [0.0] * findings])


def _uncalibrated(config: ADCNetConfig, is_balanced: bool) -> Tensor:
    """The best guess at a calibration. The balanced loss has taught a head that every finding is as likely as not."""
    start = torch.stack([torch.ones(len(config.finding_names)), torch.zeros(len(config.finding_names))])
    if is_balanced and config.finding_frequencies:
        start[1] = torch.tensor(config.finding_frequencies).clamp(0.01, 0.99).logit()
    return start


def _calibration_start(config: ADCNetConfig) -> Tensor:
    if config.finding_offsets is None:  # a head that has operating points and no offsets was fitted
        return _uncalibrated(config, is_balanced=not config.operating_points)
    return _calibration(config)


def _set_calibration(config: ADCNetConfig, new: Tensor) -> None:
    """The thresholds move with the probabilities, so each still parts the same logits."""
    old = _calibration(config)
    (old_scales, old_offsets), (scales, offsets) = old.double(), new.double()

    def moved(thresholds: list[float]) -> list[float]:
        before = torch.tensor(thresholds, dtype=torch.float64)
        after = ((before.logit() - old_offsets) / old_scales * scales + offsets).sigmoid()
        return torch.where((old == new).all(0), before, after).tolist()

    config.finding_thresholds = moved(list(config.thresholds.values()))
    for point in config.operating_points.values():
        if "thresholds" in point:
            point["thresholds"] = moved(point["thresholds"])
    config.finding_scales, config.finding_offsets = new.tolist()


def _standardised(probe: Probe, is_main: Tensor) -> Probe:
    """The same probe, whose scores have a spread of 1, and a mean of 0 in the main source."""
    scale, level = probe.held_out.std(0) + 1e-9, probe.held_out[is_main].mean(0)
    scores = (probe.held_out - level) / scale
    return Probe(probe.weight / scale[:, None], (probe.bias - level) / scale, scores)


def _first_places(values: list[int]) -> list[int]:
    return [place for place, value in enumerate(values) if not place or value != values[place - 1]]


def _mean_auroc(scores: Tensor, present: Tensor, counted: Tensor) -> float:
    """Weighted by each finding's cases."""
    weighted, cases = 0.0, 0
    for column, is_present, is_known in zip(scores.T, present.T, counted.T, strict=True):
        truth = is_present[is_known].numpy()
        if has_enough_cases(truth):
            weighted += float(auroc(column[is_known].numpy(), truth)) * int(truth.sum())
            cases += int(truth.sum())
    return weighted / max(cases, 1)
