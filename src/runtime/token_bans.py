"""The bans on suppressed tokens, an early end and repeated n-grams, written into the scores.

The stock processors copy the scores of the whole vocabulary up to twice each, to change a few of them.
"""

from typing import Any

import torch
from torch import Tensor
from transformers import (
    LogitsProcessor,
    LogitsProcessorList,
    MinLengthLogitsProcessor,
    MinNewTokensLengthLogitsProcessor,
    NoRepeatNGramLogitsProcessor,
    SuppressTokensLogitsProcessor,
)


class _TokenBans(LogitsProcessor):
    def __init__(self, vocab_size: int) -> None:
        self.vocab_size = vocab_size
        self.banned: list[tuple[float, Tensor]] = []  # up to which length, and which tokens
        self.ngram_sizes: list[int] = []

    def take_over(self, stock: Any) -> bool:
        """Whether it can do that processor's work, as it then will."""
        if type(stock) is NoRepeatNGramLogitsProcessor:
            self.ngram_sizes.append(stock.ngram_size)
            return True
        if type(stock) is MinLengthLogitsProcessor:
            length, tokens = stock.min_length, stock.eos_token_id
        elif type(stock) is MinNewTokensLengthLogitsProcessor:
            length, tokens = stock.prompt_length_to_skip + stock.min_new_tokens, stock.eos_token_id
        elif type(stock) is SuppressTokensLogitsProcessor:
            length, tokens = torch.inf, stock.suppress_tokens
        else:
            return False
        self.banned.append((length, tokens[(tokens >= 0) & (tokens < self.vocab_size)].long()))
        return True

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        written = input_ids.shape[1]
        for length, tokens in self.banned:
            if written < length:
                scores.index_fill_(1, tokens.to(scores.device), -torch.inf)
        for size in self.ngram_sizes:
            if written >= size:
                ngrams = input_ids.unfold(1, size, 1)
                would_repeat = (ngrams[:, :, :-1] == input_ids[:, None, written - size + 1 :]).all(2)
                ceilings = torch.where(would_repeat, -torch.inf, torch.inf).to(scores.dtype)
                scores.scatter_reduce_(1, ngrams[:, :, -1], ceilings, "amin")
        return scores


def with_bans_in_place(processors: LogitsProcessorList, vocab_size: int) -> LogitsProcessorList:
    """Only the first ones are replaced: they alone are sure to get scores that nothing else holds."""
    bans, others = _TokenBans(vocab_size), list(processors)
    while others and bans.take_over(others[0]):
        del others[0]
    return processors if len(others) == len(processors) else LogitsProcessorList([bans, *others])
