"""Swin-BART with regional attention: a caption for one image of any modality."""

import torch
from torch import Tensor, nn

from .configuration_swin_bart import SwinBartConfig
from .modeling_radscribe import ImageEncoding, RadscribeModel, input_dtype
from .pooling import pool_to
from .regional_attention import RegionalAttention
from .transformer import Decoder
from .vision_tower import VisionTower


class SwinBartEncoder(nn.Module):
    """Tower, regional attention, projection, and pooling to a fixed number of tokens."""

    def __init__(self, config: SwinBartConfig) -> None:
        super().__init__()
        self.num_tokens = config.num_image_tokens
        self.tower = VisionTower(config)
        self.regional_attention = (
            None if config.regional_attention == "off" else RegionalAttention(config, self.tower.width)
        )
        self.projection = nn.Linear(self.tower.width, config.hidden_size)
        self.dropout = nn.Dropout(config.projection_dropout)

    def forward(self, pixel_values: Tensor | None = None, region_features: Tensor | None = None) -> ImageEncoding:
        if region_features is None:
            if pixel_values is not None and pixel_values.ndim == 5:
                pixel_values = pixel_values.squeeze(1)
            if pixel_values is None or pixel_values.ndim != 4:
                raise ValueError("the captioner needs pixel_values of shape (batch, 3, height, width)")
            region_features = self.tower(pixel_values)
        regions, weights = region_features.to(input_dtype(self.projection)), None
        if self.regional_attention is not None:
            regions, weights = self.regional_attention(regions)
        tokens = pool_to(self.dropout(self.projection(regions)), self.num_tokens, dim=1)
        return ImageEncoding(last_hidden_state=tokens, region_features=region_features, regional_weights=weights)


class SwinBartForConditionalGeneration(RadscribeModel):
    """Writes a caption for a radiology image. For research, with a person checking every output."""

    config: SwinBartConfig

    def __init__(self, config: SwinBartConfig) -> None:
        encoder = SwinBartEncoder(config)
        super().__init__(config, encoder, Decoder(config, bart_style=True, repeats_start=config.repeat_start_token))
        self.post_init()

    def attention_by_region(self, weights: Tensor, encoding: ImageEncoding) -> Tensor:
        """Each image token is a mean of regions, which were weighted first."""
        regions = torch.eye(self.config.region_grid**2, device=weights.device)
        shares = pool_to(regions, weights.shape[-1], dim=0)  # (tokens, regions)
        weights = weights @ (torch.ones_like(shares) if self.config.regional_attention == "sum" else shares)
        if encoding.regional_weights is None:
            return weights
        return weights * encoding.regional_weights.float().mean(1, keepdim=True)
