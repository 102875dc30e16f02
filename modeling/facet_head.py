"""What the captioner knows of an image, such as its modality and plane, and what it claims of that."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .configuration_swin_bart import SwinBartConfig
from .pooling import pool_grid

Known = Mapping[str, str] | Sequence[Mapping[str, str]]

NOT_CLAIMED = "other"  # a head's value for an image that is none of the rest


class FacetHead(nn.Module):
    """A linear probe with a softmax for each facet. A claim is a value's place plus 1, and 0 is no claim."""

    def __init__(self, config: SwinBartConfig, width: int) -> None:
        super().__init__()
        if not config.facets:
            raise ValueError("a captioner with claims needs facets")
        self.config, self.sizes = config, [len(values) for values in config.facets.values()]
        self.probe = nn.Linear(config.facet_grid**2 * width, sum(self.sizes))
        self.embeddings = nn.Embedding(sum(self.sizes) + len(self.sizes), config.hidden_size)
        self.norm = nn.LayerNorm(config.hidden_size)

    def forward(self, regions: Tensor) -> Tensor:
        """The logits of all facets, side by side."""
        return self.probe(self.probe_input(regions)).float()

    def probe_input(self, regions: Tensor) -> Tensor:
        return pool_grid(regions, self.config.facet_grid).flatten(1)

    def by_facet(self, logits: Tensor) -> dict[str, Tensor]:
        return dict(zip(self.config.facets, logits.split(self.sizes, dim=-1), strict=True))

    def probabilities(self, logits: Tensor) -> dict[str, Tensor]:
        scales = self.config.facet_scales
        return {facet: (own * scales.get(facet, 1.0)).softmax(-1) for facet, own in self.by_facet(logits).items()}

    def loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        """For each study. `targets` are as claims are, so 0 stands for a facet that its caption does not name."""
        pairs = zip(self.by_facet(logits).values(), (targets - 1).unbind(1), strict=True)
        return torch.stack([F.cross_entropy(*pair, ignore_index=-1, reduction="none") for pair in pairs]).mean(0)

    def claim(self, logits: Tensor, given: Tensor) -> Tensor:
        """(batch, facets). What is `given` wins, and what is unsure is left out."""
        config, claims = self.config, dict[str, Tensor]()
        for (facet, probabilities), own in zip(self.probabilities(logits).items(), given.unbind(1), strict=True):
            chance, best = probabilities.max(-1)
            is_named = torch.tensor([value != NOT_CLAIMED for value in config.facets[facet]], device=best.device)
            is_sure = (chance >= config.facet_threshold(facet)) & is_named[best]
            for other, values in config.facet_needs.get(facet, {}).items():
                suits = torch.tensor([value in values for value in (None, *config.facets[other])], device=best.device)
                is_sure = is_sure & suits[claims[other]]
            claims[facet] = torch.where(own > 0, own, (best + 1) * is_sure)
        return torch.stack(list(claims.values()), dim=1)

    def tokens(self, claims: Tensor) -> Tensor:
        """One for each facet, also if it is not claimed."""
        starts = list(itertools.accumulate((size + 1 for size in self.sizes[:-1]), initial=0))
        return self.norm(self.embeddings(claims + claims.new_tensor(starts)))

    def describe(self, logits: Tensor, claims: Tensor) -> dict[str, dict[str, Any]]:
        """One study's facets, for a result. `value` is the claim, and `seen` what the head alone is sure of."""
        described, seen = {}, self.claim(logits[None], torch.zeros_like(claims[None]))[0]
        rows = zip(self.probabilities(logits).items(), claims.tolist(), seen.tolist(), strict=True)
        for (facet, probabilities), claim, own in rows:
            values = self.config.facets[facet]
            described[facet] = {
                "value": (None, *values)[claim],
                "seen": (None, *values)[own],
                "probabilities": dict(zip(values, probabilities.tolist(), strict=True)),
                "threshold": self.config.facet_threshold(facet),
            }
        return described


def read_known(known: Known | None, config: SwinBartConfig, like: Tensor) -> Tensor:
    """What the caller knows, as claims. A value also settles a facet of which it needs a single value."""
    if known is None:
        return torch.zeros_like(like[:, : len(config.facets)], dtype=torch.long)
    rows = [known] * len(like) if isinstance(known, Mapping) else known
    if len(rows) != len(like) or not all(isinstance(row, Mapping) for row in rows):
        raise ValueError("known must map facets to values, as in {'modality': 'CT'}, once or for each image")
    claims = []
    for row in rows:
        needs = (need for facet in row for need in config.facet_needs.get(facet, {}).items())
        places = dict.fromkeys(config.facets, 0)
        for facet, value in ({other: own[0] for other, own in needs if len(own) == 1} | dict(row)).items():
            if facet not in config.facets:
                raise ValueError(f"unknown facet {facet!r}; this model has: {', '.join(config.facets)}")
            values = {own.casefold(): own for own in config.facets[facet] if own != NOT_CLAIMED}
            if str(value).casefold() not in values:
                raise ValueError(f"unknown {facet} {value!r}; this model has: {', '.join(values.values())}")
            places[facet] = config.facets[facet].index(values[value.casefold()]) + 1
        claims.append(list(places.values()))
    return torch.tensor(claims, device=like.device)
