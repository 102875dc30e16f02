"""Fitting the label head directly on a frozen tower's cached features."""

import logging
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from radscribe.evaluation.label_head import auroc, has_enough_cases
from radscribe.modeling import RadscribeModel
from radscribe.modeling.findings import NO_FINDING, label_targets
from radscribe.training.add_ons import AddOn
from radscribe.training.batches import Batcher

from .like_studies import describe, sample_studies

_FOLDS = 5
_PENALTIES = (2.0, 6.0, 18.0, 54.0)

logger = logging.getLogger(__name__)


@dataclass
class LabelHeadFit(AddOn):
    """Fits the head before the first step, and keeps it as it is from then on."""

    start_from: str | None

    def prepare(self, model: RadscribeModel, data: Batcher, is_resumed: bool) -> None:
        if not getattr(model.config, "label_grid", None):
            raise ValueError(f"{self.start_from}: it has no label_grid, so set fit_label_head to false")
        if not is_resumed:
            fit_label_head(model, data)
        model.encoder.label_head.requires_grad_(False)


@torch.no_grad()
def fit_label_head(model: RadscribeModel, data: Batcher) -> None:
    """Ridge regression, with its penalty, its calibration and the threshold chosen by cross-validation.

    Gradient descent beside the decoder overfits so few findings. What the head knew before stays in as one more input.
    """
    config, head = model.config, model.encoder.label_head
    samples = [
        (index, row)
        for index in sample_studies(data)
        # Also the first view alone, so that a study with one view gets the same kind of answer.
        for views in dict.fromkeys([tuple(data.studies[index].images), tuple(data.studies[index].images[:1])])
        if (row := describe(data, views, config.label_grid)) is not None
    ]
    owners, features = torch.tensor([index for index, _ in samples]), torch.stack([row for _, row in samples])
    present, counted = label_targets(data.labels(owners.tolist()), config)
    folds = torch.unique_consecutive(owners, return_inverse=True)[1] % _FOLDS
    if folds.max() < _FOLDS - 1:
        raise ValueError(f"fit_label_head needs at least {_FOLDS} training studies")

    centre, spread = features.mean(0), (features.std(0) + 1e-6) * features.shape[1] ** 0.5
    standard, targets = (features - centre) / spread, (present.float() - present.float().mean(0)) * counted
    kernel = standard @ standard.T
    held_out = {penalty: _cross_validated(kernel, targets, folds, penalty) for penalty in _PENALTIES}
    penalty = max(held_out, key=lambda each: _mean_auroc(held_out[each], present))

    scale = held_out[penalty].std(0) + 1e-9
    weights = (standard.T @ _solve(kernel, targets, penalty) / spread[:, None] / scale).T
    old_weights, old_bias = head.weight.float().cpu(), head.bias.float().cpu()
    inputs = torch.stack(
        [F.linear(features, old_weights, old_bias), held_out[penalty] / scale, torch.ones_like(targets)]
    )
    mix = _calibrate(inputs, present, counted)
    head.weight.copy_(mix[0, :, None] * old_weights + mix[1, :, None] * weights)
    head.bias.copy_(mix[0] * old_bias - mix[1] * (weights @ centre) + mix[2])

    probabilities = (inputs * mix[:, None]).sum(0).sigmoid()
    findings = counted & torch.tensor([name != NO_FINDING for name in config.finding_names])
    threshold, score = _best_threshold(probabilities[findings], present[findings])
    config.finding_thresholds = [0.5 if name == NO_FINDING else threshold for name in config.finding_names]
    logger.info(
        "label head: cross-validated micro-F1 %.3f from a probability of %.2f (penalty %g)", score, threshold, penalty
    )


def _solve(kernel: Tensor, targets: Tensor, penalty: float) -> Tensor:
    return torch.cholesky_solve(targets, torch.linalg.cholesky(kernel + penalty * torch.eye(len(kernel))))


def _cross_validated(kernel: Tensor, targets: Tensor, folds: Tensor, penalty: float) -> Tensor:
    scores = torch.empty_like(targets)
    for held in (folds == fold for fold in range(_FOLDS)):
        scores[held] = kernel[held][:, ~held] @ _solve(kernel[~held][:, ~held], targets[~held], penalty)
    return scores


def _mean_auroc(scores: Tensor, present: Tensor) -> float:
    """Weighted by each finding's cases."""
    pairs = zip(scores.T.numpy(), present.T.numpy(), strict=True)
    return sum(float(auroc(own, true)) * true.sum() for own, true in pairs if has_enough_cases(true)) / max(
        int(present.sum()), 1
    )


def _calibrate(inputs: Tensor, present: Tensor, counted: Tensor) -> Tensor:
    """Logistic regression on three inputs per finding, pulled toward keeping the first as it is."""
    start = torch.tensor([[1.0], [0.0], [0.0]]).expand(3, inputs.shape[2])
    mix, pull = start.clone().requires_grad_(), torch.tensor([[2.0], [2.0], [0.01]])
    optimizer = torch.optim.LBFGS([mix], max_iter=200, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimizer.zero_grad()
        logits = (inputs * mix[:, None]).sum(0)
        misfit = F.binary_cross_entropy_with_logits(logits, present.float(), counted.float(), reduction="sum")
        (total := misfit + (pull * (mix - start) ** 2).sum()).backward()
        return total

    optimizer.step(loss)
    return mix.detach()


def _best_threshold(probabilities: Tensor, present: Tensor) -> tuple[float, float]:
    """One threshold serves every finding, since the probabilities are calibrated. Returns it and its micro-F1."""
    thresholds = torch.arange(50, 4, -1) / 100
    flagged = probabilities >= thresholds[:, None]
    scores = 2 * (flagged & present).sum(1) / (flagged.sum(1) + present.sum()).clamp(min=1)
    return round(float(thresholds[scores.argmax()]), 2), float(scores.max())
