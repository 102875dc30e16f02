"""What the captioner knows of an image, such as its modality and plane, and what it claims of that."""

import itertools

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .claim_codes import NOT_CLAIMED, NamedFacets, facet_codes, facet_threshold
from .configuration_swin_bart import SwinBartConfig
from .layers import pool_grid, sent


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
        return {facet: (row * scales.get(facet, 1.0)).softmax(-1) for facet, row in self.by_facet(logits).items()}

    def loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        """For each study. `targets` are as claims are, so 0 stands for a facet that its caption does not name."""
        pairs = zip(self.by_facet(logits).values(), (targets - 1).unbind(1), strict=True)
        return torch.stack([F.cross_entropy(*pair, ignore_index=-1, reduction="none") for pair in pairs]).mean(0)

    def claim(self, logits: Tensor, known: NamedFacets | Tensor | None = None) -> Tensor:
        """(batch, facets). What is `known` wins, and what is unsure is left out."""
        config, claims = self.config, dict[str, Tensor]()
        if known is None:
            known = torch.zeros_like(logits[:, : len(config.facets)], dtype=torch.long)
        elif not isinstance(known, Tensor):
            known = torch.tensor(facet_codes(known, config, len(logits)), device=logits.device)
        for (facet, probabilities), given in zip(self.probabilities(logits).items(), known.unbind(1), strict=True):
            chance, best = probabilities.max(-1)
            is_named = sent([value != NOT_CLAIMED for value in config.facets[facet]], best, torch.bool)
            is_sure = (chance >= facet_threshold(facet, config)) & is_named[best]
            for other, values in config.facet_needs.get(facet, {}).items():
                suits = sent([value in values for value in (None, *config.facets[other])], is_sure)
                is_sure = is_sure & suits[claims[other]]
            claims[facet] = torch.where(given > 0, given, (best + 1) * is_sure)
        return torch.stack(list(claims.values()), dim=1)

    def tokens(self, claims: Tensor) -> Tensor:
        """One for each facet, also if it is not claimed."""
        starts = list(itertools.accumulate((size + 1 for size in self.sizes[:-1]), initial=0))
        return self.norm(self.embeddings(claims + sent(starts, claims)))
