"""Corpus BLEU with one reference per text."""

import math
from collections import Counter
from collections.abc import Sequence


def corpus_bleu(predictions: Sequence[Sequence[str]], references: Sequence[Sequence[str]], order: int = 4) -> float:
    """BLEU from 0 to 1 over lists of words, unsmoothed."""
    log_precision = 0.0
    for n in range(1, order + 1):
        matches = total = 0
        for prediction, reference in zip(predictions, references, strict=True):
            predicted = _ngrams(prediction, n)
            matches += (predicted & _ngrams(reference, n)).total()
            total += predicted.total()
        if not matches:
            return 0.0
        log_precision += math.log(matches / total) / order
    brevity = min(0.0, 1 - sum(map(len, references)) / sum(map(len, predictions)))
    return math.exp(log_precision + brevity)


def _ngrams(words: Sequence[str], n: int) -> Counter[tuple[str, ...]]:
    return Counter(tuple(words[start : start + n]) for start in range(len(words) - n + 1))
