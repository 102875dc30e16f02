"""The captioner's regional attention."""

from torch import Tensor, nn

from .configuration_swin_bart import SwinBartConfig


class RegionalAttention(nn.Module):
    """Weighs an image's regions by a softmax over learned scores (alpha).

    - `scale`: each region times its weight and the number of regions, so that equal weights change nothing.
    - `sum`: the paper's equation to the letter. One vector is left, so all image tokens are copies of it.
    - `multi_head`: like `scale`, with separate weights for each slice of the channels.
    - `gated`: like `scale`, with scores from a tanh layer under a sigmoid gate.
    """

    def __init__(self, config: SwinBartConfig, width: int) -> None:
        super().__init__()
        self.mode, self.temperature = config.regional_attention, config.regional_temperature
        heads = config.regional_attention_heads if self.mode == "multi_head" else 1
        if width % heads:
            raise ValueError(f"regional_attention_heads ({heads}) must divide the tower's width ({width})")
        score_width = width
        if self.mode == "gated":
            score_width = max(width // 4, 1)
            self.content = nn.Linear(width, score_width)
            self.gate = nn.Linear(width, score_width)
        self.score = nn.Linear(score_width, heads, bias=False)  # a bias here would cancel in the softmax

    def forward(self, regions: Tensor) -> tuple[Tensor, Tensor]:
        """(batch, regions, width) to the weighted regions and the weights (batch, heads, regions)."""
        scored = self.content(regions).tanh() * self.gate(regions).sigmoid() if self.mode == "gated" else regions
        weights = (self.score(scored) / self.temperature).softmax(1)  # (batch, regions, heads)
        weighted = (regions.unflatten(2, (weights.shape[2], -1)) * weights[..., None]).flatten(2)
        return weighted.sum(1, keepdim=True) if self.mode == "sum" else weighted * regions.shape[1], weights.mT
