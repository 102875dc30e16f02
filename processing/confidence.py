"""How usual a model finds the wording of each part of its text. That is not how likely the text is to be true."""

import bisect
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch

from .directives import remove_directives
from .prose import split_sentences


@torch.no_grad()
def token_surprises(model: Any, encoding: Any, sequences: torch.Tensor) -> torch.Tensor:
    """Minus the log-probability of each token after the start token. A study may have several sequences."""
    rows = torch.arange(len(sequences), device=sequences.device) // (len(sequences) // len(encoding.last_hidden_state))
    memory = type(encoding)(encoding.last_hidden_state[rows], None if encoding.mask is None else encoding.mask[rows])
    logits = model(encoder_outputs=memory, decoder_input_ids=sequences[:, :-1]).logits.float()
    return torch.nn.functional.cross_entropy(logits.mT, sequences[:, 1:], reduction="none")


class AlignedText:
    """A text beside its tokens. A token belongs to the characters that it adds to the decoded text."""

    def __init__(self, processor: Any, tokens: Sequence[int], surprises: np.ndarray) -> None:
        self.text, self.surprises = processor.decode(tokens), surprises
        lengths = [len(processor.decode(tokens[: count + 1])) for count in range(len(tokens))]
        self.ends = np.maximum.accumulate(lengths).tolist()

    def tokens_of(self, start: int, end: int) -> slice:
        first = min(bisect.bisect_right(self.ends, start), len(self.ends) - 1)
        return slice(first, max(bisect.bisect_left(self.ends, end), first) + 1)

    def confidence(self, start: int, end: int) -> float:
        """The geometric mean of the probabilities of these characters' tokens."""
        return math.exp(-self.surprises[self.tokens_of(start, end)].mean())

    def sentences(self, safety: bool = True) -> Iterator[tuple[str, int]]:
        """Each sentence and where it starts. With `safety`, without its directives."""
        start = 0
        for sentence in split_sentences(self.text):
            start = self.text.index(sentence, start)
            if kept := remove_directives(sentence)[0] if safety else sentence:
                yield kept, start
            start += len(sentence)
