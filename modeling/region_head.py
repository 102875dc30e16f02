"""A label head that says where: it gives each finding a logit, a side and a map."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import initialization as init

from .configuration_adcnet import ADCNetConfig
from .pooling import pool_grid

_HIDDEN = 64
_CHANNEL_DROPOUT = 0.5
_SCORE_GAIN, _PRIOR_GAIN = 3.0, 5.0  # these start at zero, and must move further than the other weights
_LATERAL_WEIGHT = 0.7


class RegionScorer(nn.Module):
    """Scores each region of a frontal view. The two lungs share their weights, so each teaches the other."""

    def __init__(self, width: int, grid: int, findings: int) -> None:
        super().__init__()
        self.project = nn.Linear(width, _HIDDEN)
        self.places = nn.Parameter(torch.zeros(grid, grid // 2, _HIDDEN))
        self.neighbours = nn.Conv2d(_HIDDEN, _HIDDEN, 3, padding=1, groups=_HIDDEN)
        self.score = nn.Linear(_HIDDEN, findings)
        self.prior = nn.Parameter(torch.zeros(findings, grid, grid))

    def forward(self, regions: Tensor) -> Tensor:
        """(batch, regions, width) to (batch, findings, grid, grid). A finding's logit is the log-sum-exp of its own."""
        grid = len(self.places)
        regions = regions * F.dropout(torch.ones_like(regions[:, :1]), _CHANNEL_DROPOUT, self.training)
        hidden = self.project(regions).unflatten(1, (grid, grid)) + torch.cat([self.places, self.places.flip(1)], 1)
        hidden = hidden.permute(0, 3, 1, 2)
        hidden = (hidden + self.neighbours(hidden)).relu().permute(0, 2, 3, 1)
        scores = self.score(hidden).permute(0, 3, 1, 2).float()
        return _SCORE_GAIN * scores + _PRIOR_GAIN * self.prior.float() - 2 * math.log(grid)

    def start_from(self, frequencies: Tensor) -> None:
        """Make it give every study each finding's frequency."""
        self.score.weight.data.zero_()
        self.score.bias.data.copy_(frequencies.logit(1e-3) / _SCORE_GAIN)


def lung_logits(scores: Tensor) -> Tensor:
    """Region scores to (..., 2): the patient's left, which is the picture's right half, and then the right."""
    return scores.unflatten(-1, (2, -1)).logsumexp((-3, -1)).flip(-1)


def side_logits(lungs: Tensor, weights: Tensor, offsets: Tensor) -> Tensor:
    """(..., 3): left, right and both. Both sides are likelier the more even the weaker lung shows."""
    lead = weights[0] * (lungs[..., 0] - lungs[..., 1])
    both = weights[1] * lungs.amin(-1) + weights[2] * lungs.amax(-1)
    return torch.stack([lead, -lead, both], dim=-1) + offsets


class HeadOutput(NamedTuple):
    """`maps` are (batch, findings, views, regions). They and `sides` are zero without a frontal view."""

    logits: Tensor
    side_logits: Tensor
    sides: Tensor
    maps: Tensor
    lateral_logits: Tensor


class RegionHead(nn.Module):
    """A linear probe of the frontal and the lateral view, plus `RegionScorer`s of the frontal one.

    It tells the two kinds of view apart itself, so their order does not matter.
    """

    centre: Tensor
    spread: Tensor

    def __init__(self, config: ADCNetConfig, width: int) -> None:
        super().__init__()
        findings, grid = len(config.finding_names), config.region_grid
        self.probe_grid = config.label_grid or 1
        self.lateral = nn.Linear(width, 1)
        self.register_buffer("centre", torch.zeros(2, grid**2, width))
        self.register_buffer("spread", torch.ones(2, 1, width))
        self.probe = nn.Linear(2 * self.probe_grid**2 * width, findings)
        self.scorers = nn.ModuleList(RegionScorer(width, grid, findings) for _ in range(config.region_scorers))
        self.scorer_weights = nn.Parameter(torch.ones(findings))
        self.side_weights = nn.Parameter(torch.tensor([1.0, 0.0, 0.0]))
        self.side_offsets = nn.Parameter(torch.zeros(findings, 3))

    def reset(self) -> None:
        for layer in (self.lateral, self.probe, *(scorer.get_submodule("score") for scorer in self.scorers)):
            for parameter in layer.parameters():
                init.zeros_(parameter)

    def forward(self, features: Tensor, view_mask: Tensor) -> HeadOutput:
        """`features` are (batch, views, regions, width)."""
        views, is_frontal, lateral_logits = self.standard_views(features, view_mask)
        has_frontal = is_frontal.any(1)[:, None, None]
        scores = torch.stack([scorer(views[:, 0]) for scorer in self.scorers])
        lungs = lung_logits(scores).mean(0)
        logits = self.probe(self.probe_input(views)).float() + self.scorer_weights.float() * lungs.logsumexp(-1)
        sides = side_logits(lungs, self.side_weights.float(), self.side_offsets.float())
        maps = scores.mean(0).flatten(2).softmax(-1)[:, :, None] * is_frontal[:, None, :, None]
        return HeadOutput(logits, sides, sides.softmax(-1) * has_frontal, maps, lateral_logits)

    def standard_views(self, features: Tensor, view_mask: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """How the mean frontal and the mean lateral view differ from the usual ones: (batch, 2, regions, width).

        A kind of view that is missing counts as the usual one. Also gives which views are frontal, and the logits.
        """
        lateral_logits = self.lateral(features.mean(2)).squeeze(-1)
        kinds = torch.stack([lateral_logits <= 0, lateral_logits > 0], dim=1) & view_mask[:, None]
        counts = kinds.sum(2, keepdim=True)
        means = torch.einsum("bkv,bvrw->bkrw", (kinds / counts.clamp(min=1)).to(features.dtype), features)
        return (means - self.centre) / self.spread * (counts > 0)[..., None], kinds[:, 0], lateral_logits

    def probe_input(self, views: Tensor) -> Tensor:
        frontal, lateral = pool_grid(views, self.probe_grid).flatten(2).unbind(1)
        return torch.cat([frontal, _LATERAL_WEIGHT * lateral], dim=1)
