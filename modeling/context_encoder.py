"""Reads what was known before the images were: the indication."""

import torch
from torch import Tensor, nn

from .configuration_adcnet import ADCNetConfig
from .pooling import masked_mean
from .transformer import EncoderLayer, SinusoidalEmbeddings


class ContextEncoder(nn.Module):
    def __init__(self, config: ADCNetConfig) -> None:
        super().__init__()
        self.config = config
        self.embeddings = SinusoidalEmbeddings(config)
        self.layer = EncoderLayer(config)
        self.norm = nn.LayerNorm(config.hidden_size)
        self.to_findings = nn.Linear(config.hidden_size, len(config.finding_names))

    def forward(self, context_ids: Tensor | None, like: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Tokens for the decoder, their mask, and what they add to each finding's logit.

        Args:
            context_ids: (batch, tokens), padded with -100. A study without context has the start token alone.
            like: Any tensor with a row for each study.
        """
        ids = torch.full((like.shape[0], 1), self.config.bos_token_id, device=like.device)
        if context_ids is not None:
            ids = torch.cat([ids, context_ids], dim=1)
        mask = ids >= 0
        tokens = self.norm(self.layer(self.embeddings(ids.clamp(min=0)), mask))
        return tokens, mask, self.to_findings(masked_mean(tokens, mask))
