"""`generate` with the fast decoding step, which enters transformers through `custom_generate`."""

import copy
import functools
from typing import Any

import torch
from torch import Tensor
from transformers import GenerationConfig, LogitsProcessorList, StoppingCriteriaList

from radscribe.modeling import Decoder, ImageEncoding, RadscribeModel

from .beam_search import beam_search, is_plain_search
from .fast_decoding import FastDecoding
from .guard import Guard, evaluating, require_close
from .packed_layers import is_unaltered
from .sampling import sample
from .token_bans import with_bans_in_place

# Beside these, the fast loops take the settings of a `GenerationConfig`. A streamer or a cache needs the stock loop.
_COVERED = {
    "decoder_input_ids",
    "generation_config",
    "labels",
    "logits_processor",
    "prefix_allowed_tokens_fn",
    "stopping_criteria",
}
_CHECKED_ROWS = 4  # from here up the weights are packed


class _NotCoveredError(Exception):
    """The options ask for more than the fast loops do."""


class FastGenerate:
    """It stands in for one model's `generate`. It serves where only the tokens are wanted, and passes on the rest."""

    def __init__(self, model: RadscribeModel, guard: Guard) -> None:
        self.model, self.guard = model, guard

    @classmethod
    def take_over(cls, model: Any, guard: Guard) -> None:
        model.generate = fast = cls(model, guard)
        with evaluating(model):
            fast.may_run()

    @property
    def __wrapped__(self) -> Any:
        """The plain method, whose signature `inspect` then shows."""
        return functools.partial(type(self.model).generate, self.model)

    @torch.no_grad()
    def __call__(self, inputs: Tensor | None = None, *args: Any, **kwargs: Any) -> Any:
        if args or not self.may_run():
            return self.__wrapped__(inputs, *args, **kwargs)
        encoding, options = self.model.encode_for_generation(inputs, **kwargs)
        try:
            return _generate_fast(self.model, encoding, options)
        except _NotCoveredError:
            return self.__wrapped__(encoder_outputs=encoding, **options)

    def may_run(self) -> bool:
        return self.guard.allows(self.model.decoder, self._applies, self._check)

    def _applies(self) -> bool:
        model, decoder = self.model, self.model.decoder
        is_ours = type(decoder) is Decoder and type(model).decode is RadscribeModel.decode
        return is_ours and not decoder.training and is_unaltered([*decoder.modules(), model.lm_head], caller=model)

    def _check(self, tolerance: float) -> None:
        """Both ways must give the same scores at every step, and make the same of scripted ones."""
        model, config = copy.copy(self.model), self.model.config  # the same weights, without the user's settings
        model.generation_config = GenerationConfig(
            bos_token_id=0, pad_token_id=1, eos_token_id=2, max_length=4, min_length=3, no_repeat_ngram_size=1
        )
        draw = functools.partial(torch.randn, generator=torch.Generator().manual_seed(0))
        # Each step has scores of its own. Shared ones would let two beams tie, and either order is then right.
        script = draw(3, 7, config.vocab_size).log_softmax(-1)
        seen: list[Tensor] = []

        def scripted(tokens: Tensor, scores: Tensor) -> Tensor:
            seen.append(scores.clone())
            return script.to(scores)[tokens.shape[1] - 1, tokens.sum(1) % script.shape[1]]

        for beams in (1, 2):
            memory = draw(_CHECKED_ROWS // beams, 3, config.hidden_size).to(model.lm_head.weight)
            encoding = ImageEncoding(memory, (torch.arange(3) < 2).expand(len(memory), 3).to(memory.device))
            options = {"num_beams": beams, "logits_processor": LogitsProcessorList([scripted])}
            tokens, scores = _generate_fast(model, encoding, options), torch.cat(seen)
            seen.clear()
            if not torch.equal(tokens, type(model).generate(model, encoder_outputs=encoding, **options)):
                raise ValueError("its tokens differ from the plain ones")
            require_close(scores, torch.cat(seen), tolerance)
            seen.clear()


def _generate_fast(model: RadscribeModel, encoding: ImageEncoding, options: dict[str, Any]) -> Tensor:
    def loop(
        _: RadscribeModel,
        input_ids: Tensor,
        logits_processor: LogitsProcessorList,
        stopping_criteria: StoppingCriteriaList,
        generation_config: GenerationConfig,
        **model_kwargs: Any,
    ) -> Tensor:
        config, mode = generation_config, generation_config.get_generation_mode()
        is_beam_search = mode == "beam_search" and is_plain_search(config, stopping_criteria)
        wants_more = config.return_dict_in_generate or config.cache_implementation or not config.use_cache
        if wants_more or not (is_beam_search or mode in ("greedy_search", "sample")):
            raise _NotCoveredError
        decoding = FastDecoding(model.decoder, model.lm_head, encoding, len(input_ids), config.num_beams)
        processors = with_bans_in_place(logits_processor, model.lm_head.out_features)
        if is_beam_search:
            return beam_search(decoding.next_logits, decoding.reorder, input_ids, processors, config)
        return sample(decoding.next_logits, input_ids, processors, stopping_criteria, config)

    if any(options[name] is not None for name in options.keys() - _COVERED - vars(model.generation_config).keys()):
        raise _NotCoveredError
    return type(model).generate(model, None, encoder_outputs=encoding, **options | {"custom_generate": loop})
