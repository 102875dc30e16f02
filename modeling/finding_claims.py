"""What ADCNet's decoder is told of each finding: how certain it is, and on which side."""

import torch
from torch import Tensor, nn

from .claim_codes import CERTAINTIES, NO_FINDING, SIDES
from .configuration_adcnet import ADCNetConfig

UNLIKELY, UNSURE, POSSIBLE, LIKELY = range(len(CERTAINTIES))


def grade(
    probabilities: Tensor,
    sides: Tensor | None,
    flagged: Tensor,
    states: Tensor,
    supplied: tuple[Tensor, Tensor],
    config: ADCNetConfig,
) -> Tensor:
    """(batch, findings, 2): each finding's place in `CERTAINTIES` and in `SIDES`.

    Args:
        sides: The head's probabilities of left, right and both.
        flagged, states: What the head alone counts as present, and what does after the caller's word.
        supplied: As `read_supplied` gives it.
    """
    given, given_sides = supplied
    stated = torch.where((probabilities >= config.plain_threshold) | (given == 1), LIKELY, POSSIBLE)
    unstated = torch.where((probabilities >= config.doubt_threshold) & given.isnan(), UNSURE, UNLIKELY)
    side = torch.zeros_like(given_sides)
    if sides is not None:
        chance, best = sides.max(-1)
        learned = set(config.sided_findings) - set(config.unlearned_sides)
        is_sided = flagged.new_tensor([name in learned for name in config.finding_names])
        is_sure = chance >= torch.where(best == 2, config.side_thresholds[1], config.side_thresholds[0])
        side = (best + 1) * (is_sure & is_sided & flagged & (chance > 0))
    side = torch.where(given_sides != 0, given_sides.clamp(min=0), side) * states
    return torch.stack([torch.where(states, stated, unstated), side], dim=-1)


class ClaimTokens(nn.Module):
    """A token for each finding that is not unlikely, after one that is always there."""

    def __init__(self, config: ADCNetConfig) -> None:
        super().__init__()
        self.is_finding = [name != NO_FINDING for name in config.finding_names]
        self.findings = nn.Embedding(len(config.finding_names), config.hidden_size)
        self.certainties = nn.Embedding(len(CERTAINTIES), config.hidden_size)
        self.sides = nn.Embedding(len(SIDES), config.hidden_size)
        self.norm = nn.LayerNorm(config.hidden_size)

    def forward(self, claims: Tensor) -> tuple[Tensor, Tensor]:
        """The tokens (batch, 1 + findings, width), and their mask."""
        certainty, side = claims.unbind(-1)
        names = self.findings(torch.arange(claims.shape[1], device=claims.device))
        tokens = names + self.certainties(certainty) + self.sides(side)
        mask = (certainty != UNLIKELY) & torch.tensor(self.is_finding, device=claims.device)
        first = self.certainties(torch.full_like(certainty[:, :1], UNLIKELY))
        return self.norm(torch.cat([first, tokens], dim=1)), torch.cat([torch.ones_like(mask[:, :1]), mask], dim=1)
