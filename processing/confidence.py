"""How usual a model finds the wording of each part of its text. That is not how likely the text is to be true."""

import bisect
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from .directives import remove_directives
from .prose import split_sentences


class AlignedText:
    """A text beside its tokens. A token belongs to the characters that it adds to the decoded text."""

    def __init__(self, processor: Any, tokens: Sequence[int], surprises: np.ndarray) -> None:
        self.text, self.surprises = processor.prose(tokens), surprises
        lengths = [len(processor.prose(tokens[: count + 1])) for count in range(len(tokens))]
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
