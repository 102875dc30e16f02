"""Fine-grained regional feature alignment (FRFA): filters regions and words, and matches images with reports."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .attention import Attention, key_mask
from .configuration_adcnet import ADCNetConfig
from .global_batch import gather_rows
from .pooling import masked_mean, masked_softmax


class AdaptiveFilter(nn.Module):
    """Scales each row by its importance (Eq. 11, 12). The weights average 1, so equal ones change nothing."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.hidden = nn.Linear(width, width)
        self.score = nn.Linear(width, 1, bias=False)  # a bias here would cancel in the softmax

    def forward(self, states: Tensor, present: Tensor) -> Tensor:
        scores = self.score(self.hidden(states).relu()).squeeze(-1)
        weights = masked_softmax(scores, present, dim=1) * present.sum(1, keepdim=True)
        return states * weights[..., None]


class RegionTokenAlignment(nn.Module):
    """The part of FRFA that reads the report. It feeds the contrastive loss and never the decoder."""

    def __init__(self, config: ADCNetConfig) -> None:
        super().__init__()
        self.config = config
        self.text_attention = Attention(config)
        self.text_filter = AdaptiveFilter(config.hidden_size)

    def forward(
        self,
        regions: Tensor,
        filtered_regions: Tensor,
        region_mask: Tensor,
        embedded_tokens: Tensor,
        labels: Tensor,
    ) -> Tensor:
        """The contrastive loss over the global batch. `labels` are the reports' token ids, -100 where padded."""
        # A study without a report gets one token, so that every softmax has a term. It is in no pair.
        token_mask = (labels >= 0) | (torch.arange(labels.shape[1], device=labels.device) == 0)
        tokens = embedded_tokens + self.text_attention(embedded_tokens, mask=key_mask(token_mask))[0]  # E_t
        filtered_tokens = self.text_filter(tokens, token_mask)

        # Each process matches its own images with every report. Ids are shifted so that all padding is 0.
        reports = gather_rows((labels + 1).clamp(min=0), self.training)
        cosines = pair_cosines(
            masked_mean(regions, region_mask),
            filtered_regions,
            region_mask,
            gather_rows(masked_mean(tokens, token_mask), self.training),
            gather_rows(filtered_tokens, self.training),
            (reports > 0) | (torch.arange(reports.shape[1], device=labels.device) == 0),
            self.config.image_mix,
            self.config.text_mix,
        )
        same_report = (reports[:, None] == reports[None]).all(-1)
        cosines = gather_rows(cosines, self.training)
        return info_nce(cosines, same_report, self.config.contrastive_temperature, reports[:, 0] > 0)


def pair_cosines(
    mean_region: Tensor,
    filtered_regions: Tensor,
    region_mask: Tensor,
    mean_token: Tensor,
    filtered_tokens: Tensor,
    token_mask: Tensor,
    image_mix: float,
    text_mix: float,
) -> Tensor:
    """Eq. 13 to 17 for every image and report: (images, reports).

    Aligning an image with its own report alone would tell the pair apart even in noise. Each side is averaged
    to one vector before it is normalised, since normalising row by row would undo all the weights.
    """
    # i: image, r: region, j: report, t: token
    width = filtered_regions.shape[-1]
    similarity = torch.einsum("ird,jtd->ijrt", filtered_regions, filtered_tokens) * width**-0.5
    has_region, has_token = region_mask[:, None, :, None], token_mask[None, :, None, :]

    region_weights = (masked_softmax(similarity, has_region, 2) * has_token).sum(3) / has_token.sum(3)  # S_v
    token_weights = (masked_softmax(similarity, has_token, 3) * has_region).sum(2) / has_region.sum(2)  # S_t

    aligned_image = torch.einsum("ijr,ird->ijd", region_weights, filtered_regions)
    aligned_text = torch.einsum("ijt,jtd->ijd", token_weights, filtered_tokens)
    image = image_mix * aligned_image + (1 - image_mix) * mean_region[:, None]
    text = text_mix * aligned_text + (1 - text_mix) * mean_token[None]
    return F.cosine_similarity(image.float(), text.float(), dim=-1)


def info_nce(cosines: Tensor, same_report: Tensor, temperature: float, has_report: Tensor | None = None) -> Tensor:
    """Symmetric InfoNCE with the pairs on the diagonal. Studies with equal reports are not each other's negatives."""
    pairs = torch.arange(len(cosines), device=cosines.device)
    counted = torch.ones_like(pairs, dtype=torch.bool) if has_report is None else has_report
    no_negative = same_report | ~(counted[:, None] & counted)
    logits = (cosines / temperature).masked_fill(no_negative & (pairs[:, None] != pairs), -torch.inf)
    both_ways = F.cross_entropy(logits, pairs, reduction="sum") + F.cross_entropy(logits.T, pairs, reduction="sum")
    return both_ways / (2 * counted.sum().clamp(min=1))
