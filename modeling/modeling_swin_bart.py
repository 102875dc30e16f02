"""Swin-BART with regional attention: a caption for one image of any modality."""

from typing import Any

from torch import Tensor, nn
from transformers import EncoderDecoderCache
from transformers.utils import can_return_tuple

from .configuration_swin_bart import SwinBartConfig
from .modeling_radscribe import ImageEncoding, RadscribeModel, RadscribeOutput
from .pooling import pool_to
from .regional_attention import RegionalAttention
from .transformer import Decoder
from .vision_tower import VisionTower


class SwinBartEncoder(nn.Module):
    """Tower, regional attention, projection, and pooling to a fixed number of tokens."""

    main_input_name = "pixel_values"

    def __init__(self, config: SwinBartConfig) -> None:
        super().__init__()
        self.num_tokens = config.num_image_tokens
        self.tower = VisionTower(config)
        self.regional_attention = (
            None if config.regional_attention == "off" else RegionalAttention(config, self.tower.width)
        )
        self.projection = nn.Linear(self.tower.width, config.hidden_size)
        self.dropout = nn.Dropout(config.projection_dropout)

    def forward(
        self, pixel_values: Tensor | None = None, region_features: Tensor | None = None, **generate_options: Any
    ) -> ImageEncoding:
        if region_features is None:
            if pixel_values is not None and pixel_values.ndim == 5:
                pixel_values = pixel_values.squeeze(1)
            if pixel_values is None or pixel_values.ndim != 4:
                raise ValueError("the captioner needs pixel_values of shape (batch, 3, height, width)")
            region_features = self.tower(pixel_values)
        regions, weights = region_features.to(self.projection.weight.dtype), None
        if self.regional_attention is not None:
            regions, weights = self.regional_attention(regions)
        tokens = pool_to(self.dropout(self.projection(regions)), self.num_tokens, dim=1)
        return ImageEncoding(last_hidden_state=tokens, region_features=region_features, regional_weights=weights)


class SwinBartForConditionalGeneration(RadscribeModel):
    """Writes a caption for a radiology image. For research, with a person checking every output."""

    config: SwinBartConfig

    def __init__(self, config: SwinBartConfig) -> None:
        super().__init__(config, SwinBartEncoder(config), Decoder(config, bart_style=True))
        self.post_init()

    @can_return_tuple
    def forward(
        self,
        pixel_values: Tensor | None = None,
        labels: Tensor | None = None,
        region_features: Tensor | None = None,
        decoder_input_ids: Tensor | None = None,
        encoder_outputs: ImageEncoding | None = None,
        cache: EncoderDecoderCache | None = None,
        use_cache: bool | None = None,
        output_attentions: bool | None = None,
        output_hidden_states: bool | None = None,
    ) -> RadscribeOutput:
        """Score a caption.

        Args:
            pixel_values: (batch, 3, height, width).
            labels: The caption's token ids and the end token, padded on the right with -100.
            region_features: The tower's output, (batch, regions, width), in place of `pixel_values`.
        """
        encoding = encoder_outputs or self.encoder(pixel_values, region_features)
        return RadscribeOutput(
            **self._decode(
                encoding, decoder_input_ids, labels, cache, use_cache, output_attentions, output_hidden_states
            )
        )
