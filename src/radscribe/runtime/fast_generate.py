"""`generate` with the fast decoding step, which enters transformers through `custom_generate`."""

import copy
import functools
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import (
    EosTokenCriteria,
    GenerationConfig,
    LogitsProcessor,
    LogitsProcessorList,
    MaxLengthCriteria,
    MinLengthLogitsProcessor,
    MinNewTokensLengthLogitsProcessor,
    NoRepeatNGramLogitsProcessor,
    StoppingCriteriaList,
    SuppressTokensLogitsProcessor,
)

from radscribe.modeling import Decoder, ImageEncoding, RadscribeModel

from .decoder_step import FastDecoding
from .guard import Guard, evaluating, is_unaltered, require_close
from .search import Candidates, SearchSettings, TokenBans, search

NextLogits = Callable[[np.ndarray], Tensor]
Processor = Callable[[Tensor, Tensor], Tensor]


def torch_candidates(next_logits: NextLogits, process: Processor) -> Candidates:
    """For `search`. As in transformers, beams process log-probabilities, and greedy search the logits themselves."""

    def candidates(tokens: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        logits = next_logits(tokens).float()
        texts = torch.from_numpy(tokens).to(logits.device)
        if count == 1:
            return np.zeros((len(tokens), 1), np.float32), process(texts, logits).argmax(1, True).cpu().numpy()
        scores, words = process(texts, logits.log_softmax(1)).topk(min(count, logits.shape[1]))
        return scores.float().cpu().numpy(), words.cpu().numpy()

    return candidates


def sample(
    next_logits: NextLogits, tokens: Tensor, process: Processor, criteria: StoppingCriteriaList, config: Any
) -> Tensor:
    """Sampling, or greedy search under a caller's criteria. With one seed, it draws what the stock loop draws."""
    pads = any(hasattr(criterion, "eos_token_id") for criterion in criteria)
    is_done = torch.zeros_like(tokens[:, 0], dtype=torch.bool)
    while not is_done.all():
        scores = process(tokens, next_logits(tokens.cpu().numpy()).to(tokens.device, torch.float32))
        new = torch.multinomial(scores.softmax(-1), 1)[:, 0] if config.do_sample else scores.argmax(-1)
        tokens = torch.column_stack([tokens, torch.where(is_done, config._pad_token_tensor, new) if pads else new])
        is_done |= criteria(tokens, None)
    return tokens


def split_bans(processors: LogitsProcessorList, vocab_size: int) -> tuple[TokenBans, list[LogitsProcessor]]:
    """The first ones as bans, and the others. The first alone are sure to get scores that nothing else holds."""
    bans = TokenBans(vocab_size)
    for place, stock in enumerate(processors):
        if type(stock) is NoRepeatNGramLogitsProcessor:
            bans.ngram_sizes.append(stock.ngram_size)
        elif type(stock) is MinLengthLogitsProcessor:
            bans.ban(stock.eos_token_id.tolist(), stock.min_length)
        elif type(stock) is MinNewTokensLengthLogitsProcessor:
            bans.ban(stock.eos_token_id.tolist(), stock.prompt_length_to_skip + stock.min_new_tokens)
        elif type(stock) is SuppressTokensLogitsProcessor:
            bans.ban(stock.suppress_tokens.tolist())
        else:
            return bans, list(processors)[place:]
    return bans, []


def write_bans(bans: TokenBans, tokens: Tensor, scores: Tensor) -> Tensor:
    rows, words = bans.places(tokens.cpu().numpy())
    scores[torch.from_numpy(rows), torch.from_numpy(words)] = -torch.inf
    return scores


# Beside these, the fast loops take the settings of a `GenerationConfig`. A streamer or a cache needs the stock loop.
_COVERED = {
    "decoder_input_ids",
    "generation_config",
    "labels",
    "logits_processor",
    "prefix_allowed_tokens_fn",
    "stopping_criteria",
}


class _NotCoveredError(Exception):
    """The options ask for more than the fast loops do."""


class FastGenerate:
    """It stands in for one model's `generate`. It serves where only the tokens are wanted, and passes on the rest.

    Args:
        compiles: The step in torch is the compiled one.
        onnx: An `OnnxDecoderCopy`, which serves greedy and beam search with no processors but bans.
    """

    def __init__(self, model: RadscribeModel, guard: Guard, compiles: bool, onnx: Any) -> None:
        self.model, self.guard, self.compiles, self.onnx = model, guard, compiles, onnx

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"onnx": None}  # a session cannot be copied or pickled

    @classmethod
    def take_over(cls, model: Any, guard: Guard, compiles: bool, onnx: Any) -> None:
        model.generate = fast = cls(model, guard, compiles, onnx)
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
            is_onnx = self.onnx is not None and self.onnx.may_run()
            return _generate_fast(self.model, encoding, options, self.compiles, self.onnx.graphs if is_onnx else None)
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
        model.__dict__.pop("forward", None)  # Accelerate's, which would give one side another precision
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
            memory = draw(2, 3, config.hidden_size).to(model.lm_head.weight)
            encoding = ImageEncoding(memory, (torch.arange(3) < 2).expand(len(memory), 3).to(memory.device))
            options = {"num_beams": beams, "logits_processor": LogitsProcessorList([scripted])}
            tokens, scores = _generate_fast(model, encoding, options), torch.cat(seen)
            seen.clear()
            if not torch.equal(tokens, type(model).generate(model, encoder_outputs=encoding, **options)):
                raise ValueError("its tokens differ from the plain ones")
            require_close(scores, torch.cat(seen), tolerance)
            seen.clear()


def _search_settings(config: Any, criteria: StoppingCriteriaList) -> SearchSettings | None:
    """If the one best text is wanted, and stops at the configuration's end tokens and length alone."""
    wants_the_best = config.num_return_sequences == 1 and not (config.do_sample or config.low_memory)
    if not wants_the_best or [type(each) for each in criteria] != [MaxLengthCriteria, EosTokenCriteria]:
        return None
    if criteria[0].max_length != config.max_length or criteria[1].eos_token_id is not config._eos_token_tensor:
        return None
    ends, pad = config._eos_token_tensor.tolist(), int(config._pad_token_tensor)
    return SearchSettings(config.max_length, ends, pad, config.num_beams, config.length_penalty, config.early_stopping)


def _generate_fast(
    model: RadscribeModel, encoding: ImageEncoding, options: dict[str, Any], compiles: bool = False, graphs: Any = None
) -> Tensor:
    def loop(
        _: RadscribeModel,
        input_ids: Tensor,
        logits_processor: LogitsProcessorList,
        stopping_criteria: StoppingCriteriaList,
        generation_config: GenerationConfig,
        **model_kwargs: Any,
    ) -> Tensor:
        config, mode = generation_config, generation_config.get_generation_mode()
        settings = _search_settings(config, stopping_criteria) if mode in ("greedy_search", "beam_search") else None
        wants_more = config.return_dict_in_generate or config.cache_implementation or not config.use_cache
        if wants_more or not (settings or mode in ("greedy_search", "sample")):
            raise _NotCoveredError
        bans, others = split_bans(logits_processor, model.lm_head.out_features)
        if settings and graphs and not others:
            memory = encoding.last_hidden_state.detach().float().numpy()
            mask = None if encoding.mask is None else encoding.mask.numpy()
            return torch.from_numpy(graphs.write(memory, mask, input_ids.numpy(), settings, bans))

        length = (stopping_criteria.max_length or 0) if compiles else 0
        decoding = FastDecoding(model, encoding, len(input_ids), config.num_beams, length)
        process = LogitsProcessorList([lambda tokens, scores: write_bans(bans, tokens, scores), *others])
        if settings is None:
            return sample(decoding.next_logits, input_ids, process, stopping_criteria, config)
        candidates = torch_candidates(decoding.next_logits, process)
        # Inference mode spares small operations their bookkeeping, but autocast would cast the weights at each step.
        with nullcontext() if others or torch.is_autocast_enabled(input_ids.device.type) else torch.inference_mode():
            found = search(candidates, decoding.reorder, input_ids.cpu().numpy(), settings)
        return input_ids.new_tensor(found)

    if any(options[name] is not None for name in options.keys() - _COVERED - vars(model.generation_config).keys()):
        raise _NotCoveredError
    return type(model).generate(model, None, encoder_outputs=encoding, **options | {"custom_generate": loop})
