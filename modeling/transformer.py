"""The Transformer encoder over image regions, and the text decoder of both models."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from transformers import EncoderDecoderCache, GradientCheckpointingLayer

from .attention import Attention, key_mask
from .configuration_radscribe import RadscribeConfig


class FeedForward(nn.Module):
    def __init__(self, config: RadscribeConfig, activation: nn.Module) -> None:
        super().__init__()
        self.fc1 = nn.Linear(config.hidden_size, config.intermediate_size)
        self.activation = activation
        self.dropout = nn.Dropout(config.dropout)
        self.fc2 = nn.Linear(config.intermediate_size, config.hidden_size)

    def forward(self, states: Tensor) -> Tensor:
        return self.fc2(self.dropout(self.activation(self.fc1(states))))


class EncoderLayer(GradientCheckpointingLayer):
    """A pre-norm encoder block."""

    def __init__(self, config: RadscribeConfig) -> None:
        super().__init__()
        self.attention_norm = nn.LayerNorm(config.hidden_size)
        self.attention = Attention(config)
        self.feed_forward_norm = nn.LayerNorm(config.hidden_size)
        self.feed_forward = FeedForward(config, nn.ReLU())
        self.dropout = nn.Dropout(config.dropout)

    def forward(self, states: Tensor, present: Tensor) -> Tensor:
        states = states + self.dropout(self.attention(self.attention_norm(states), mask=key_mask(present))[0])
        return states + self.dropout(self.feed_forward(self.feed_forward_norm(states)))


class DecoderLayer(GradientCheckpointingLayer):
    """A decoder block: pre-norm with ReLU, or in BART's style post-norm with GELU."""

    def __init__(self, config: RadscribeConfig, index: int, bart_style: bool) -> None:
        super().__init__()
        width = config.hidden_size
        self.norm_last = bart_style
        self.self_attention = Attention(config, index)
        self.self_attention_norm = nn.LayerNorm(width)
        self.cross_attention = Attention(config, index)
        self.cross_attention_norm = nn.LayerNorm(width)
        self.feed_forward = FeedForward(config, nn.GELU() if bart_style else nn.ReLU())
        self.feed_forward_norm = nn.LayerNorm(width)
        self.dropout = nn.Dropout(config.dropout)

    def forward(
        self,
        states: Tensor,
        causal_mask: Tensor | None,
        memory: Tensor,
        memory_mask: Tensor | None,
        cache: EncoderDecoderCache | None,
        need_weights: bool,
    ) -> tuple[Tensor, Tensor | None, Tensor | None]:
        own, cross = (None, None) if cache is None else (cache.self_attention_cache, cache.cross_attention_cache)

        norm = self.self_attention_norm
        update, self_weights = self.self_attention(self.enter(states, norm), None, causal_mask, own, need_weights)
        states = self.leave(states, update, norm)

        norm = self.cross_attention_norm
        update, weights = self.cross_attention(self.enter(states, norm), memory, memory_mask, cross, need_weights)
        states = self.leave(states, update, norm)

        norm = self.feed_forward_norm
        return self.leave(states, self.feed_forward(self.enter(states, norm)), norm), self_weights, weights

    def enter(self, states: Tensor, norm: nn.LayerNorm) -> Tensor:
        return states if self.norm_last else norm(states)

    def leave(self, states: Tensor, update: Tensor, norm: nn.LayerNorm) -> Tensor:
        states = states + self.dropout(update)
        return norm(states) if self.norm_last else states


class SinusoidalEmbeddings(nn.Module):
    """Words times the root of the width, plus sine and cosine positions."""

    def __init__(self, config: RadscribeConfig) -> None:
        super().__init__()
        self.words = nn.Embedding(config.vocab_size, config.hidden_size)

    def forward(self, token_ids: Tensor, start: int | Tensor = 0) -> Tensor:
        words = self.words(token_ids)
        length, width = words.shape[1:]
        positions = start + torch.arange(length, device=words.device)
        angles = positions[:, None] * 10_000 ** (-torch.arange(0, width, 2, device=words.device) / width)
        waves = torch.stack([angles.sin(), angles.cos()], dim=-1).flatten(1)[:, :width]
        return words * width**0.5 + waves.to(words.dtype)


class LearnedEmbeddings(nn.Module):
    """BART's input: words plus learned positions, normalised."""

    def __init__(self, config: RadscribeConfig) -> None:
        super().__init__()
        self.words = nn.Embedding(config.vocab_size, config.hidden_size)
        self.positions = nn.Embedding(config.max_position_embeddings, config.hidden_size)
        self.norm = nn.LayerNorm(config.hidden_size)

    def forward(self, token_ids: Tensor, start: int | Tensor = 0) -> Tensor:
        length, most = token_ids.shape[1], self.positions.num_embeddings
        if isinstance(start, int) and start + length > most:
            raise ValueError(f"the text has {start + length} tokens, and this decoder holds {most}")
        return self.norm(self.words(token_ids) + self.positions(start + torch.arange(length, device=token_ids.device)))


@dataclass
class DecoderOutput:
    states: Tensor
    hidden_states: tuple[Tensor, ...]
    self_weights: tuple[Tensor, ...]
    cross_weights: tuple[Tensor, ...]


class Decoder(nn.Module):
    """Predicts each token from the image's memory and the tokens before it. Padding goes on the right.

    With `repeats_start` it reads the first token twice. The copy has a key and a value, but no row in the output.
    """

    def __init__(self, config: RadscribeConfig, bart_style: bool, repeats_start: bool = False) -> None:
        super().__init__()
        self.repeats_start = repeats_start
        self.embeddings = LearnedEmbeddings(config) if bart_style else SinusoidalEmbeddings(config)
        self.dropout = nn.Dropout(config.dropout)
        self.layers = nn.ModuleList(DecoderLayer(config, index, bart_style) for index in range(config.decoder_layers))
        self.norm = nn.Identity() if bart_style else nn.LayerNorm(config.hidden_size)

    def forward(
        self,
        input_ids: Tensor,
        memory: Tensor,
        memory_mask: Tensor | None = None,
        cache: EncoderDecoderCache | None = None,
        need_weights: bool = False,
    ) -> DecoderOutput:
        seen, first = 0 if cache is None else cache.get_seq_length(), 0
        if self.repeats_start and seen == 0:
            input_ids, first = torch.cat([input_ids[:, :1], input_ids], dim=1), 1
        length = input_ids.shape[1]
        causal_mask = None  # a single new token may see everything
        if length > 1:
            causal_mask = torch.ones(length, seen + length, dtype=torch.bool, device=input_ids.device).tril(seen)

        states = self.dropout(self.embeddings(input_ids, seen))
        hidden_states, self_weights, cross_weights = [], [], []
        for layer in self.layers:
            hidden_states.append(states[:, first:])
            states, own, cross = layer(
                states, causal_mask, memory, key_mask(memory_mask), cache=cache, need_weights=need_weights
            )
            if need_weights:
                self_weights.append(own[:, :, first:])
                cross_weights.append(cross[:, :, first:])
        states = self.norm(states[:, first:])
        return DecoderOutput(states, (*hidden_states, states), tuple(self_weights), tuple(cross_weights))
