"""The parts from which both models are built: pooling, attention, Transformer blocks and the vision tower."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, distributed, nn
from torch.nn import functional as F
from transformers import AutoModel, Cache, EncoderDecoderCache, GradientCheckpointingLayer

from .configuration_radscribe import RadscribeConfig


def sent(values: Any, like: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    """Numbers from the host, on the device of `like`. `new_tensor` would wait until a GPU has done all its work."""
    on_host = torch.as_tensor(values, dtype=dtype or like.dtype, device="cpu")
    return on_host.to(like.device, non_blocking=like.is_cuda)


# Sets of regions or tokens, and their means and softmaxes.


class Tokens(NamedTuple):
    """`states` are (batch, tokens, width). `mask` is (batch, tokens), and false for those that nothing may read."""

    states: Tensor
    mask: Tensor

    @classmethod
    def joined(cls, parts: Sequence["Tokens"]) -> "Tokens":
        return cls(torch.cat([part.states for part in parts], dim=1), torch.cat([part.mask for part in parts], dim=1))


def masked_mean(states: Tensor, present: Tensor) -> Tensor:
    """Mean over axis 1 of (batch, items, width), counting the items that `present` marks."""
    return states.masked_fill(~present[..., None], 0).sum(1) / present.sum(1, keepdim=True)


def masked_softmax(scores: Tensor, present: Tensor, dim: int) -> Tensor:
    return scores.masked_fill(~present, -torch.inf).softmax(dim)


def pool_to(states: Tensor, size: int, dim: int) -> Tensor:
    """Adaptive average pooling along one axis, as a matrix product: Apple's GPUs lack uneven pooling windows."""
    if states.shape[dim] == size:
        return states
    windows = F.adaptive_avg_pool1d(torch.eye(states.shape[dim], device="cpu"), size)  # (length, size)
    return (states.movedim(dim, -1) @ sent(windows, states)).movedim(-1, dim)


def pool_grid(regions: Tensor, side: int) -> Tensor:
    """Average a square grid of regions (..., regions, width), listed row by row, to `side` regions a side."""
    grid = regions.unflatten(-2, (math.isqrt(regions.shape[-2]), -1))
    return pool_to(pool_to(grid, side, -3), side, -2).flatten(-3, -2)


# Everything that crosses processes, so that a loss means the same on one device and on many.
#
# Data parallelism averages gradients over processes; the functions are scaled to suit that. Pass
# `across_processes=False` outside training, where processes need not run in step.


def _world_size(across_processes: bool) -> int:
    running = across_processes and distributed.is_available() and distributed.is_initialized()
    return distributed.get_world_size() if running else 1


class _SumOverProcesses(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tensor: Tensor) -> Tensor:
        total = tensor.clone(memory_format=torch.contiguous_format)
        distributed.all_reduce(total)
        return total

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return _SumOverProcesses.apply(gradient)


@dataclass(frozen=True)
class BatchLayout:
    """What the host knows of a batch. A model that is told it need ask neither its device nor the other processes.

    Args:
        studies: How many each process has.
        length: The longest row of `labels` in any process.
        views: This process's `view_mask`.
    """

    studies: Sequence[int]
    length: int
    views: Sequence[Sequence[bool]] | None = None

    @classmethod
    def of(cls, labels: Tensor, across_processes: bool) -> "BatchLayout":
        """Ask the other processes, which makes this one wait for its device."""
        world = _world_size(across_processes)
        if world == 1:
            return cls([labels.shape[0]], labels.shape[1])
        shapes = [labels.shape if rank == distributed.get_rank() else (0, 0) for rank in range(world)]
        studies, lengths = _SumOverProcesses.apply(sent(shapes, labels)).T.tolist()
        return cls(studies, max(lengths))

    def study_mean(self, losses: Tensor) -> Tensor:
        """This process's part of the mean over the global batch's studies."""
        return losses.sum() * len(self.studies) / sum(self.studies)

    def gather(self, *tensors: Tensor) -> list[Tensor]:
        """Every process's rows of each tensor in rank order, with gradients. It takes one collective each way."""
        if len(self.studies) == 1:
            return list(tensors)
        flat = [tensor.flatten(1).float() for tensor in tensors]
        parts = _SumOverProcesses.apply(self._placed(torch.cat(flat, dim=1))).split([row.shape[1] for row in flat], 1)
        return [part.unflatten(1, own.shape[1:]).to(own.dtype) for part, own in zip(parts, tensors, strict=True)]

    def gather_for_loss(self, rows: Tensor) -> Tensor:
        """`gather` for a matrix from which every process computes the same loss, so that each has its gradient."""
        if len(self.studies) == 1:
            return rows
        own = self._placed(rows)
        return _SumOverProcesses.apply(own.detach()) + len(self.studies) * (own - own.detach())

    def _placed(self, rows: Tensor) -> Tensor:
        """With zeros for the other processes' rows."""
        rank = distributed.get_rank()
        return F.pad(rows, (0, 0, sum(self.studies[:rank]), sum(self.studies[rank + 1 :])))


def global_mean(total: Tensor, count: Tensor | int, across_processes: bool) -> Tensor:
    """This process's part of `total / count`, with both summed over the global batch."""
    count = count.float() if isinstance(count, Tensor) else total.new_full((), count, dtype=torch.float32)
    world = _world_size(across_processes)
    if world > 1:
        count = _SumOverProcesses.apply(count)
    return total * world / count.clamp(min=1)


# Multi-head attention with a key-value cache, for every Transformer block of every model.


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


# The Transformer encoder over image regions, and the text decoder of both models.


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
        text_cache = None if cache is None else cache.self_attention_cache
        memory_cache = None if cache is None else cache.cross_attention_cache

        norm = self.self_attention_norm
        update, self_weights = self.self_attention(
            self.enter(states, norm), None, causal_mask, text_cache, need_weights
        )
        states = self.leave(states, update, norm)

        norm = self.cross_attention_norm
        update, weights = self.cross_attention(
            self.enter(states, norm), memory, memory_mask, memory_cache, need_weights
        )
        states = self.leave(states, update, norm)

        norm = self.feed_forward_norm
        return self.leave(states, self.feed_forward(self.enter(states, norm)), norm), self_weights, weights

    def enter(self, states: Tensor, norm: nn.LayerNorm) -> Tensor:
        return states if self.norm_last else norm(states)

    def leave(self, states: Tensor, update: Tensor, norm: nn.LayerNorm) -> Tensor:
        states = states + self.dropout(update)
        return norm(states) if self.norm_last else states


class SinusoidalEmbeddings(nn.Module):
    """Words times the root of the width, plus sine and cosine positions: Eq. 1 to 4 of ADCNet."""

    def __init__(self, config: RadscribeConfig) -> None:
        super().__init__()
        self.words = nn.Embedding(config.vocab_size, config.hidden_size)

    def forward(self, token_ids: Tensor, start: int | Tensor = 0) -> Tensor:
        words = self.words(token_ids)
        length, width = words.shape[1:]
        positions = start + torch.arange(length, device=words.device)
        angles = positions[:, None] * torch.pow(10_000, -torch.arange(0, width, 2, device=words.device) / width)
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
        seen = 0 if cache is None else cache.get_seq_length()
        first = 0  # the first position that has a row in the output
        if self.repeats_start and seen == 0:
            input_ids = torch.cat([input_ids[:, :1], input_ids], dim=1)
            first = 1
        length = input_ids.shape[1]
        causal_mask = None  # a single new token may see everything
        if length > 1:
            causal_mask = torch.ones(length, seen + length, dtype=torch.bool, device=input_ids.device).tril(seen)

        states = self.dropout(self.embeddings(input_ids, seen))
        hidden_states, self_weights, cross_weights = [], [], []
        for layer in self.layers:
            hidden_states.append(states[:, first:])
            states, on_text, on_memory = layer(
                states, causal_mask, memory, key_mask(memory_mask), cache=cache, need_weights=need_weights
            )
            if need_weights:
                self_weights.append(on_text[:, :, first:])
                cross_weights.append(on_memory[:, :, first:])
        states = self.norm(states[:, first:])
        return DecoderOutput(states, (*hidden_states, states), tuple(self_weights), tuple(cross_weights))


# Any timm or transformers vision model, seen as a grid of region features.

# By their names alone, these never reach the feature map, or cancel in a softmax. `freeze_idle` finds the others.
IDLE_PARAMETERS = re.compile(r"^(timm_model\.)?(pooler|head|fc_norm|attn_pool)\.|mask_token$|\.(key|k_proj)\.bias$")
_SAMPLED_VALUES = 64


def input_dtype(layer: nn.Module) -> torch.dtype:
    """The dtype that a layer takes: float32 if it lists no parameter, being quantised or a `DataParallel` replica."""
    return next((weight.dtype for weight in layer.parameters() if weight.is_floating_point()), torch.float32)


class VisionTower(nn.Module):
    """`width` is the number of features of each region."""

    def __init__(self, config: RadscribeConfig) -> None:
        super().__init__()
        self.grid, self.feature_layers = config.region_grid, config.feature_layers
        # Like the other layers, it is built in the default dtype and not in the one that its config was saved with.
        self.backbone = AutoModel.from_config(config.vision_config, dtype=torch.get_default_dtype())
        self.is_timm = hasattr(self.backbone, "timm_model")
        if self.is_timm:
            self.width: int = self.backbone.timm_model.num_features
        else:
            self.width = getattr(self.backbone.config, "hidden_size", None) or self.backbone.config.hidden_sizes[-1]
        if self.feature_layers:
            has_stages = hasattr(self.backbone.config, "depths")
            depth = 0 if has_stages else vars(self.backbone.config).get("num_hidden_layers", 0)
            if not all(0 < layer <= depth for layer in self.feature_layers):
                raise ValueError(
                    f"feature_layers needs a plain Transformer tower with the layers {self.feature_layers}"
                )
            self.width *= len(self.feature_layers)
            self.prepare_hidden_states()
        self.set_trainable(not config.freeze_tower)

    def prepare_hidden_states(self) -> None:
        """transformers adds its hooks at the first call. Each `DataParallel` replica would, and read wrong layers."""
        try:
            from transformers.utils.output_capturing import maybe_install_capturing_hooks
        except ImportError:  # a published copy of this file must outlast that helper
            return
        for part in self.backbone.modules():
            if getattr(part, "can_record_outputs", None):
                maybe_install_capturing_hooks(part)

    def forward(self, pixel_values: Tensor) -> Tensor:
        """(images, 3, H, W) to (images, regions, width), the regions row by row."""
        features = self.feature_map(pixel_values)
        if features.ndim == 3:  # class and register tokens come before the patches
            if pixel_values.shape[-1] != pixel_values.shape[-2]:
                raise ValueError(f"this tower needs square images, not {tuple(pixel_values.shape[-2:])}")
            side = math.isqrt(features.shape[1])
            features = features[:, -side * side :].unflatten(1, (side, side))
        elif not (self.is_timm and getattr(self.backbone.timm_model, "output_fmt", None) == "NHWC"):
            features = features.permute(0, 2, 3, 1)
        return pool_to(pool_to(features, self.grid, 1), self.grid, 2).flatten(1, 2)

    def feature_map(self, pixel_values: Tensor) -> Tensor:
        pixel_values = pixel_values.to(input_dtype(self.backbone))
        if self.feature_layers:
            states = self.backbone(pixel_values, output_hidden_states=True).hidden_states
            return torch.cat([F.layer_norm(states[n], states[n].shape[-1:]) for n in self.feature_layers], dim=-1)
        if self.is_timm:  # its wrapper asks for a device, which a `DataParallel` replica cannot tell
            return self.backbone.timm_model.forward_features(pixel_values)
        return self.backbone(pixel_values).last_hidden_state

    def set_trainable(self, trainable: bool) -> None:
        for name, parameter in self.backbone.named_parameters():
            if parameter.is_floating_point():
                parameter.requires_grad_(trainable and not IDLE_PARAMETERS.search(name))

    @torch.enable_grad()
    def freeze_idle(self, pixel_values: Tensor) -> None:
        """Run the tower, and freeze what gets no gradient, for which data parallelism would wait in vain.

        Such parameters serve only a classifier or a pooled output, and each family of towers has its own.
        """
        if parameters := [parameter for parameter in self.parameters() if parameter.requires_grad]:
            was_training = self.training
            gradients = torch.autograd.grad(self.eval()(pixel_values).sum(), parameters, allow_unused=True)
            for parameter, gradient in zip(parameters, gradients, strict=True):
                parameter.requires_grad_(gradient is not None)
            self.train(was_training)

    @property
    def is_trainable(self) -> bool:
        return any(parameter.requires_grad for parameter in self.parameters())

    def train(self, mode: bool = True) -> Self:
        """A frozen tower stays in evaluation mode, so that its batch norm statistics are frozen too."""
        return super().train(mode and self.is_trainable)

    @property
    def gradient_checkpointing(self) -> bool:
        """transformers sets this on every module that has it, and here it passes on to timm's own switch."""
        return any(getattr(part, "grad_checkpointing", False) for part in self.modules())

    @gradient_checkpointing.setter
    def gradient_checkpointing(self, enable: bool) -> None:
        if self.is_timm and self.backbone.supports_gradient_checkpointing:
            self.backbone.timm_model.set_grad_checkpointing(enable)

    def sample_weights(self) -> dict[str, Tensor]:
        """A few values from each weight and statistic, which is enough to tell later whether it has been trained."""
        tensors = (*self.named_parameters(), *self.named_buffers())
        return {
            name: tensor.detach().flatten()[:: 1 + tensor.numel() // _SAMPLED_VALUES].to("cpu", copy=True).float()
            for name, tensor in tensors
            if tensor.is_floating_point() and not tensor.is_meta
        }

    def still_has(self, sample: dict[str, Tensor]) -> bool:
        """Whether the weights are those of `sample_weights` then, apart from rounding to half precision."""
        now, dtypes = self.sample_weights(), (torch.float32, torch.bfloat16, torch.float16)
        return all(
            any(torch.equal(now[name], sample[name].to(dtype).float()) for dtype in dtypes)
            for name in now.keys() & sample.keys()
        )
