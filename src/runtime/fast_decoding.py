"""The decoder's step for one new token. `modeling/transformer.py` has the same arithmetic in plain form.

Nothing is copied when beams change places. A study's beams write their keys and values into one preallocated
table, and each beam has a mask of the entries that its ancestors wrote: only the masks are reordered.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from radscribe.modeling import ImageEncoding
from radscribe.modeling.attention import key_mask

from .packed_layers import PackedLinear

_FIRST_CAPACITY = 64


class _Layer:
    """One decoder layer's packed weights, and its keys and values."""

    def __init__(self, layer: Any, memory: Tensor, rows: int) -> None:
        own, cross, forward = layer.self_attention, layer.cross_attention, layer.feed_forward
        self.layer, self.heads = layer, own.heads
        self.own_in, self.own_out = (
            PackedLinear(rows, own.q_proj, own.k_proj, own.v_proj),
            PackedLinear(rows, own.out_proj),
        )
        self.cross_in, self.cross_out = PackedLinear(rows, cross.q_proj), PackedLinear(rows, cross.out_proj)
        self.widen, self.narrow = PackedLinear(rows, forward.fc1), PackedLinear(rows, forward.fc2)
        self.image = [cross.split_heads(projection(memory)).contiguous() for projection in (cross.k_proj, cross.v_proj)]
        self.table = memory.new_empty(0)  # (keys and values, groups, heads, entries, head width)

    def step(
        self, states: Tensor, start: int, ancestry: Tensor | None, image_mask: Tensor | None, beams: int
    ) -> Tensor:
        """`states` is (rows, width), and its keys and values go into the entries from `start`."""
        layer, end = self.layer, start + beams
        norm = layer.self_attention_norm
        projected = self.own_in(layer.enter(states, norm)).view(len(states) // beams, beams, 3, self.heads, -1)
        projected = projected.permute(2, 0, 3, 1, 4)
        if not start or end > self.table.shape[3]:
            self._grow(projected[1:], start)
        self.table[:, :, :, start:end] = projected[1:]
        keys, values = self.table[:, :, :, :end]
        states = self._leave(states, self.own_out(_attend(projected[0], keys, values, ancestry)), norm)

        norm = layer.cross_attention_norm
        keys, values = self.image
        queries = self.cross_in(layer.enter(states, norm)).view(len(keys), -1, self.heads, keys.shape[-1])
        states = self._leave(states, self.cross_out(_attend(queries.transpose(1, 2), keys, values, image_mask)), norm)

        norm = layer.feed_forward_norm
        return self._leave(
            states, self.narrow(layer.feed_forward.activation(self.widen(layer.enter(states, norm)))), norm
        )

    def _leave(self, states: Tensor, update: Tensor, norm: nn.Module) -> Tensor:
        return norm(states + update) if self.layer.norm_last else states + update

    def _grow(self, like: Tensor, used: int) -> None:
        table = like.new_empty(*like.shape[:3], max(2 * used, _FIRST_CAPACITY * like.shape[3]), like.shape[4])
        if used:
            table[:, :, :, :used] = self.table[:, :, :, :used]
        self.table = table


def _attend(queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None) -> Tensor:
    """`mask` is added to the scores."""
    if keys.is_cpu and keys.dtype == torch.float32:  # for so few queries, two products beat the fused kernel
        scores = (queries @ keys.mT).mul_(keys.shape[-1] ** -0.5)
        mixed = (scores if mask is None else scores.add_(mask)).softmax(-1) @ values
    else:
        mixed = F.scaled_dot_product_attention(queries, keys, values, attn_mask=mask)
    return mixed.transpose(1, 2).reshape(-1, keys.shape[1] * keys.shape[3])


class FastDecoding:
    """It serves one `generate` call and ends with it, so it never holds stale weights."""

    def __init__(self, decoder: Any, output_layer: nn.Linear, encoding: ImageEncoding, rows: int, beams: int) -> None:
        memory, present = encoding.last_hidden_state, key_mask(encoding.mask)
        self.decoder, self.beams, self.seen = decoder, beams, 0
        self.steps = [_Layer(layer, memory, rows) for layer in decoder.layers]
        self.words = PackedLinear(rows, output_layer)
        zero = memory.new_zeros((), dtype=self.words.bias.dtype)
        self.image_mask = None if present is None or present.all() else torch.where(present, zero, -torch.inf)
        self.own_entry = torch.where(torch.eye(beams, device=memory.device).bool(), zero, -torch.inf)
        self.own_entry = self.own_entry.repeat(rows // beams, 1)
        self.ancestry = self.own_entry[:, :0]  # (rows, entries): 0 for a beam's own history

    def next_logits(self, token_ids: Tensor) -> Tensor:
        """(rows, 1, vocabulary), after reading the tokens (rows, new)."""
        if self.decoder.repeats_start and not self.seen:
            token_ids = torch.cat([token_ids[:, :1], token_ids], dim=1)
        for token in token_ids.to(self.ancestry.device).split(1, dim=1):
            states = self._read(token)
        return self.words(states)[:, None]

    @torch.inference_mode()  # spares the many small operations their bookkeeping; the logits stay ordinary tensors
    def _read(self, token: Tensor) -> Tensor:
        states, mask = self.decoder.embeddings(token, self.seen)[:, 0], None
        if self.beams > 1:
            self.ancestry = torch.cat([self.ancestry, self.own_entry], dim=1)
            mask = self.ancestry.view(len(token) // self.beams, 1, self.beams, -1)
        for layer in self.steps:
            states = layer.step(states, self.seen * self.beams, mask, self.image_mask, self.beams)
        self.seen += 1
        return self.decoder.norm(states)

    def reorder(self, beam_idx: Tensor) -> None:
        self.ancestry = self.ancestry[beam_idx]
