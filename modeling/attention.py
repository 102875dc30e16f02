"""Multi-head attention with a key-value cache, for every Transformer block of every model."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import Cache

from .configuration_radscribe import RadscribeConfig


class Attention(nn.Module):
    """Scaled dot-product attention of `queries` over `context`."""

    def __init__(self, config: RadscribeConfig, layer_index: int = 0) -> None:
        super().__init__()
        width = config.hidden_size
        self.heads = config.num_attention_heads
        self.dropout = config.attention_dropout
        self.layer_index = layer_index
        self.q_proj = nn.Linear(width, width)
        self.k_proj = nn.Linear(width, width, bias=False)  # a bias here would cancel in the softmax
        self.v_proj = nn.Linear(width, width)
        self.out_proj = nn.Linear(width, width)

    def forward(
        self,
        queries: Tensor,
        context: Tensor | None = None,
        mask: Tensor | None = None,
        cache: Cache | None = None,
        need_weights: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        """Attend over `context`, or over `queries` themselves.

        Args:
            queries: (rows, length, width). `rows` may be a multiple of the context's batch: consecutive rows,
                such as several texts for one study, then share one set of keys and values.
            context: (batch, keys, width).
            mask: True where attention is allowed; broadcasts to (batch, heads, length, keys).
            cache: Grows at every call in self-attention. With a context it is filled once.

        Returns:
            The result, shaped like `queries`, and on request the weights (rows, heads, length, keys).
        """
        keys, values = self._keys_and_values(queries, context, cache)
        rows, length, width = queries.shape
        folded = self.split_heads(self.q_proj(queries).reshape(keys.shape[0], -1, width))
        dropout = self.dropout if self.training else 0.0

        weights = None
        if need_weights:
            scores = folded @ keys.mT * folded.shape[-1] ** -0.5
            weights = (scores if mask is None else scores.masked_fill(~mask, -torch.inf)).softmax(-1)
            mixed = F.dropout(weights, dropout) @ values
            weights = weights.unflatten(2, (-1, length)).transpose(1, 2).flatten(0, 1)
        elif folded.is_cpu and folded.requires_grad and folded.dtype == torch.bfloat16:
            with torch.autocast("cpu", enabled=False):  # a CPU's backward pass is over twice as fast in float32
                whole = folded.float(), keys.float(), values.float()
                mixed = F.scaled_dot_product_attention(*whole, attn_mask=mask, dropout_p=dropout).to(folded.dtype)
        else:
            mixed = F.scaled_dot_product_attention(folded, keys, values, attn_mask=mask, dropout_p=dropout)
        return self.out_proj(mixed.transpose(1, 2).reshape(rows, length, width)), weights

    def _keys_and_values(self, queries: Tensor, context: Tensor | None, cache: Cache | None) -> tuple[Tensor, Tensor]:
        if context is not None and cache is not None and cache.get_seq_length(self.layer_index):
            stored = cache.layers[self.layer_index]
            return stored.keys, stored.values
        source = queries if context is None else context
        keys, values = self.split_heads(self.k_proj(source)), self.split_heads(self.v_proj(source))
        return (keys, values) if cache is None else cache.update(keys, values, self.layer_index)

    def split_heads(self, states: Tensor) -> Tensor:
        return states.unflatten(-1, (self.heads, -1)).transpose(1, 2)  # (batch, heads, length, head width)


def key_mask(present: Tensor | None) -> Tensor | None:
    """Turn a (batch, keys) mask into one that `Attention` takes."""
    return None if present is None else present[:, None, None, :]
