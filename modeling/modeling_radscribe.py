"""What both models share: their outputs, the decoding step, and the hooks into `generate` and `from_pretrained`."""

import os
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import DynamicCache, EncoderDecoderCache, GenerationConfig, GenerationMixin, PreTrainedModel
from transformers.utils import ModelOutput, cached_file

from .beam_search import beam_search, is_plain_search
from .configuration_radscribe import RadscribeConfig
from .familiarity import FAMILIARITY_FILE, Familiarity
from .fast_decoding import FastDecoding
from .global_batch import global_mean
from .packed_layers import is_unaltered
from .token_bans import with_bans_in_place
from .transformer import Decoder

_HUB_OPTIONS = ("cache_dir", "force_download", "local_files_only", "revision", "subfolder", "token")
_DYNAMIC_CACHE_ONLY = "radscribe's models decode with the default dynamic cache only"


@dataclass
class ImageEncoding(ModelOutput):
    """What the decoder reads. It depends on the images and never on the text.

    Args:
        last_hidden_state: (batch, image tokens, width).
        mask: (batch, image tokens), false for the tokens of absent views.
        finding_probabilities: ADCNet's label head, (batch, findings).
        regional_weights: The captioner's weights, (batch, heads, regions).
        region_features: The tower's output, as `forward` takes it.
    """

    last_hidden_state: Tensor
    mask: Tensor | None = None
    region_features: Tensor | None = None
    finding_probabilities: Tensor | None = None
    regional_weights: Tensor | None = None


@dataclass
class RadscribeOutput(ModelOutput):
    """The result of a forward pass.

    Args:
        loss: The total to minimise, when `labels` are given.
        logits: (batch, tokens, vocabulary).
        losses: The terms of `loss` by name, unweighted.
        finding_probabilities, regional_weights: As in `ImageEncoding`.
    """

    loss: Tensor | None = None
    logits: Tensor | None = None
    losses: dict[str, Tensor] | None = None
    finding_probabilities: Tensor | None = None
    regional_weights: Tensor | None = None
    cache: EncoderDecoderCache | None = None
    decoder_hidden_states: tuple[Tensor, ...] | None = None
    decoder_attentions: tuple[Tensor, ...] | None = None
    cross_attentions: tuple[Tensor, ...] | None = None


class RadscribeModel(PreTrainedModel, GenerationMixin):
    """An image encoder and a text decoder."""

    config: RadscribeConfig
    main_input_name = "pixel_values"
    input_modalities = ("image",)
    _auto_class = "AutoModel"  # makes `save_pretrained` copy the code beside the weights
    _supports_sdpa = True
    supports_gradient_checkpointing = True
    _no_split_modules = ["ADCNetEncoder", "SwinBartEncoder", "Decoder"]
    _tied_weights_keys = {"lm_head.weight": "decoder.embeddings.words.weight"}

    def __init__(self, config: RadscribeConfig, encoder: nn.Module, decoder: Decoder) -> None:
        super().__init__(config)
        self.familiarity: Familiarity | None = None
        self.encoder = encoder
        self.decoder = decoder
        self.lm_head = nn.Linear(config.hidden_size, config.vocab_size, bias=False)

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: Any, *args: Any, **kwargs: Any) -> Any:
        """As in transformers, but weights missing from the checkpoint are an error, not a random start.

        Pass `ignore_mismatched_sizes=True` to change the architecture on purpose.
        """
        wants_info = kwargs.pop("output_loading_info", False)
        model, info = super().from_pretrained(pretrained_model_name_or_path, *args, output_loading_info=True, **kwargs)
        if (missing := sorted(info["missing_keys"])) and not kwargs.get("ignore_mismatched_sizes"):
            raise OSError(f"{pretrained_model_name_or_path}: {len(missing)} weights are missing, such as {missing[0]}")
        model.encoder.tower.freeze_idle_parameters()  # loading has made every parameter trainable
        if pretrained_model_name_or_path is not None and model.config.has_familiarity:
            where = {name: kwargs[name] for name in _HUB_OPTIONS if name in kwargs}
            model.familiarity = Familiarity.load(cached_file(pretrained_model_name_or_path, FAMILIARITY_FILE, **where))
        return (model, info) if wants_info else model

    def save_pretrained(
        self, save_directory: str | os.PathLike[str], is_main_process: bool = True, **kwargs: Any
    ) -> None:
        """As in transformers, and with the statistics of the training images, where it has them."""
        self.config.has_familiarity = self.familiarity is not None
        if self.familiarity is not None and is_main_process:
            Path(save_directory).mkdir(parents=True, exist_ok=True)
            self.familiarity.save(Path(save_directory) / FAMILIARITY_FILE)
        pushes = kwargs.pop("push_to_hub", False)  # the stock upload would pass over a file that was there before it
        super().save_pretrained(save_directory, is_main_process, **kwargs)
        if pushes:
            options = {name: kwargs[name] for name in ("token", "private", "commit_message") if name in kwargs}
            self.push_to_hub(kwargs.get("repo_id", Path(save_directory).name), **options)

    def get_encoder(self, modality: str | None = None) -> nn.Module:
        return self.encoder

    def get_input_embeddings(self) -> nn.Embedding:
        return self.decoder.embeddings.words

    def set_input_embeddings(self, embeddings: nn.Embedding) -> None:
        self.decoder.embeddings.words = embeddings

    def total_loss(self, losses: dict[str, Tensor]) -> Tensor:
        """`loss` from `losses`. The text's is a mean over tokens, and every other one a mean over studies."""
        return losses["text"]

    def _set_gradient_checkpointing(self, enable: bool = True, *args: Any, **kwargs: Any) -> None:
        super()._set_gradient_checkpointing(enable, *args, **kwargs)
        tower: Any = self.encoder.tower
        if tower.is_timm and tower.backbone.supports_gradient_checkpointing:
            tower.backbone.timm_model.set_grad_checkpointing(enable)

    def _decode(
        self,
        encoding: ImageEncoding,
        decoder_input_ids: Tensor | None,
        labels: Tensor | None,
        cache: EncoderDecoderCache | None,
        use_cache: bool | None,
        output_attentions: bool | None,
        output_hidden_states: bool | None,
    ) -> dict[str, Any]:
        """Run the decoder, and return the fields of `RadscribeOutput` with the text loss as the only loss."""
        memory = encoding.last_hidden_state
        if isinstance(cache, FastDecoding) and decoder_input_ids is not None:
            return {"logits": cache.next_logits(decoder_input_ids, memory, encoding.mask), "cache": cache}
        if decoder_input_ids is None:
            decoder_input_ids = torch.full((len(memory), 1), self.config.bos_token_id, device=memory.device)
            if labels is not None:
                earlier = labels[:, :-1].masked_fill(labels[:, :-1] < 0, self.config.pad_token_id)
                decoder_input_ids = torch.cat([decoder_input_ids, earlier], dim=1)
        if cache is None and use_cache:
            cache = EncoderDecoderCache(DynamicCache(), DynamicCache())
        if cache is not None and not isinstance(getattr(cache, "self_attention_cache", None), DynamicCache):
            raise ValueError(_DYNAMIC_CACHE_ONLY)

        decoded = self.decoder(decoder_input_ids, memory, encoding.mask, cache, bool(output_attentions))
        logits = self.lm_head(decoded.states)
        loss = None
        if labels is not None:
            total = F.cross_entropy(logits.flatten(0, 1).float(), labels.flatten(), reduction="sum")
            loss = global_mean(total, (labels >= 0).sum(), self.training)
        return {
            "loss": loss,
            "logits": logits,
            "losses": None if loss is None else {"text": loss},
            "finding_probabilities": encoding.finding_probabilities,
            "regional_weights": encoding.regional_weights,
            "cache": cache,
            "decoder_hidden_states": decoded.hidden_states if output_hidden_states else None,
            "decoder_attentions": decoded.self_weights if output_attentions else None,
            "cross_attentions": decoded.cross_weights if output_attentions else None,
        }

    def _expand_inputs_for_generation(
        self, input_ids: Tensor, expand_size: int = 1, is_encoder_decoder: bool = True, **model_kwargs: Any
    ) -> tuple[Tensor, dict[str, Any]]:
        """Copy only the tokens for each beam: `Attention` lets the beams of a study share its image."""
        return input_ids.repeat_interleave(expand_size, dim=0), model_kwargs

    def _prepare_cache_for_generation(
        self, generation_config: GenerationConfig, model_kwargs: dict[str, Any], mode: Any, *args: Any, **kwargs: Any
    ) -> Any:
        """The fast step serves where only the tokens are wanted. Anything else gets the plain one."""
        wants_more = generation_config.return_dict_in_generate or generation_config.cache_implementation
        is_usual = mode in ("greedy_search", "sample", "beam_search", "beam_sample") and generation_config.use_cache
        can_be_fast = not self.decoder.training and is_unaltered([*self.decoder.modules(), self.lm_head])
        if wants_more or not (is_usual and can_be_fast) or model_kwargs.get("cache") is not None:
            return super()._prepare_cache_for_generation(generation_config, model_kwargs, mode, *args, **kwargs)
        model_kwargs["cache"] = FastDecoding(self.decoder, self.lm_head, generation_config.num_beams)
        return None

    def _get_logits_processor(self, *args: Any, **kwargs: Any) -> Any:
        processors = super()._get_logits_processor(*args, **kwargs)
        is_fast = isinstance((kwargs.get("model_kwargs") or {}).get("cache"), FastDecoding)
        return with_bans_in_place(processors, self.lm_head.out_features) if is_fast else processors

    @wraps(GenerationMixin.prepare_inputs_for_generation)  # `generate` reads the signature
    def prepare_inputs_for_generation(self, input_ids: Tensor, *args: Any, **kwargs: Any) -> dict[str, Any]:
        # After the first, a fast step needs three inputs and none of the stock method's work.
        if isinstance(cache := kwargs.get("cache"), FastDecoding) and cache.seen:
            new = input_ids[:, cache.seen :].to(cache.ancestry.device)
            return {"decoder_input_ids": new, "encoder_outputs": kwargs["encoder_outputs"], "cache": cache}
        return super().prepare_inputs_for_generation(input_ids, *args, **kwargs)

    def _beam_search(
        self, input_ids: Tensor, logits_processor: Any, stopping_criteria: Any, generation_config: Any, **kwargs: Any
    ) -> Any:
        cache, encoding = kwargs.get("cache"), kwargs["encoder_outputs"]
        is_plain = is_plain_search(generation_config, stopping_criteria) and not kwargs.get("synced_gpus")
        if not (isinstance(cache, FastDecoding) and is_plain and is_unaltered([self])):
            return super()._beam_search(input_ids, logits_processor, stopping_criteria, generation_config, **kwargs)

        def step(tokens: Tensor) -> Tensor:
            return cache.next_logits(tokens.to(self.lm_head.weight.device), encoding.last_hidden_state, encoding.mask)

        return beam_search(step, cache.reorder_cache, input_ids, logits_processor, generation_config)

    def _prepare_static_cache(self, *args: Any, **kwargs: Any) -> None:
        raise ValueError(_DYNAMIC_CACHE_ONLY)

    def _reorder_cache(self, cache: EncoderDecoderCache, beam_indices: Tensor) -> EncoderDecoderCache:
        (cache if isinstance(cache, FastDecoding) else cache.self_attention_cache).reorder_cache(beam_indices)
        return cache
