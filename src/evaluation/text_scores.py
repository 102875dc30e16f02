"""BLEU, ROUGE and CIDEr-D with one reference per study, equal to pycocoevalcap's.

They are computed here because resampling needs each study's counts, which that library does not give.
"""

import functools
import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

Words = Sequence[str]
Ngrams = Counter[tuple[str, ...]]
Occurrence = tuple[tuple[str, ...], int]

ORDERS = range(1, 5)
_ROUGE_BETA = 1.2
_CIDER_SIGMA = 6.0


def ngrams(words: Words, n: int) -> Ngrams:
    return Counter(zip(*(words[start:] for start in range(n)), strict=False))


def occurrences(counts: Ngrams) -> list[Occurrence]:
    """Each n-gram, numbered once for each time that it occurs. Those that two texts share are their clipped matches."""
    return [(gram, repeat) for gram, count in counts.items() for repeat in range(count)]


@dataclass(frozen=True)
class _Text:
    words: Words
    counts: list[Ngrams]
    norms: list[float]  # of the TF-IDF vectors


class TextScorer:
    """Scores any number of systems against one set of references."""

    def __init__(self, references: Sequence[Words]) -> None:
        counts = [[ngrams(words, n) for n in ORDERS] for words in references]
        holders = Counter(gram for orders in counts for grams in orders for gram in grams)
        self._unseen_weight = math.log(len(references)) ** 2
        self._weights = {gram: math.log(len(references) / count) ** 2 for gram, count in holders.items()}  # IDF squared
        self._references = list(map(self._text, references, counts))
        self._predictions: dict[tuple[str, ...], _Text] = {}

    def statistics(self, predictions: Sequence[Words]) -> dict[str, np.ndarray]:
        """A row per study: BLEU's counts (matches, totals, reference length), and the value of each other metric."""
        rows = np.array([self._row(self._read(p), r) for p, r in zip(predictions, self._references, strict=True)])
        return _by_metric(rows)

    def against(self, words: Words, references: Sequence[int]) -> dict[str, np.ndarray]:
        """The same rows for one text against each of these references."""
        text = self._text(words, [ngrams(words, n) for n in ORDERS])
        return _by_metric(np.array([self._row(text, self._references[index]) for index in references]))

    def against_all(self, words: Words) -> dict[str, np.ndarray]:
        """One text's ROUGE-1 and CIDEr-D against every reference, through an index of their n-grams."""
        text, (index, lengths) = self._text(words, [ngrams(words, n) for n in ORDERS]), self._index
        matches, cosines = np.zeros((2, len(lengths)))
        for counts, norm in zip(text.counts, text.norms, strict=True):
            for key in filter(index.__contains__, occurrences(counts)):
                holders, shares = index[key]
                cosines[holders] += shares / (norm or 1)
                if len(key[0]) == 1:
                    matches[holders] += 1
        closeness = np.exp(-((len(words) - lengths) ** 2) / (2 * _CIDER_SIGMA**2))
        return {
            "rouge1": 2 * matches / np.maximum(len(words) + lengths, 1),
            "cider": 10 * cosines / len(ORDERS) * closeness,
        }

    @functools.cached_property
    def _index(self) -> tuple[dict[Occurrence, tuple[np.ndarray, np.ndarray]], np.ndarray]:
        """For each occurrence, the references that have it and its part in their cosines. Then their lengths."""
        found: defaultdict[Occurrence, dict[int, float]] = defaultdict(dict)
        for number, reference in enumerate(self._references):
            for counts, norm in zip(reference.counts, reference.norms, strict=True):
                for gram, repeat in occurrences(counts):
                    found[gram, repeat][number] = counts[gram] * self._weights[gram] / (norm or 1)
        index = {key: (np.array(list(own)), np.array(list(own.values()))) for key, own in found.items()}
        return index, np.array([len(reference.words) for reference in self._references])

    def _read(self, words: Words) -> _Text:
        key = tuple(words)
        if key not in self._predictions:
            self._predictions[key] = self._text(key, [ngrams(key, n) for n in ORDERS])
        return self._predictions[key]

    def _text(self, words: Words, counts: list[Ngrams]) -> _Text:
        squares = (sum(n * n * self._weights.get(gram, self._unseen_weight) for gram, n in c.items()) for c in counts)
        return _Text(words, counts, list(map(math.sqrt, squares)))

    def _row(self, prediction: _Text, reference: _Text) -> list[float]:
        matches, cosines = [], 0.0
        for order, (ours, theirs) in enumerate(zip(prediction.counts, reference.counts, strict=True)):
            shared = {gram: min(ours[gram], theirs[gram]) for gram in ours.keys() & theirs.keys()}
            matches.append(sum(shared.values()))
            if norms := prediction.norms[order] * reference.norms[order]:
                cosines += math.fsum(n * theirs[gram] * self._weights[gram] for gram, n in shared.items()) / norms

        length, wanted = len(prediction.words), len(reference.words)
        common = _longest_common_subsequence(prediction.words, reference.words)
        return [
            *matches,
            *(max(length - n + 1, 0) for n in ORDERS),
            wanted,
            2 * matches[0] / (length + wanted or 1),
            (1 + _ROUGE_BETA**2) * common / (length + _ROUGE_BETA**2 * wanted or 1),
            10 * cosines / len(ORDERS) * math.exp(-((length - wanted) ** 2) / (2 * _CIDER_SIGMA**2)),
        ]


def _by_metric(rows: np.ndarray) -> dict[str, np.ndarray]:
    return {"bleu": rows[:, :9], "rouge1": rows[:, 9:10], "rougeL": rows[:, 10:11], "cider": rows[:, 11:]}


def _longest_common_subsequence(first: Words, second: Words) -> int:
    """One row of the usual table is kept as the bits of an integer: a 0 where the row steps up."""
    places: dict[str, int] = {}
    for index, word in enumerate(first):
        places[word] = places.get(word, 0) | 1 << index
    row = everything = (1 << len(first)) - 1
    for word in second:
        matched = row & places.get(word, 0)
        row = ((row + matched) | (row - matched)) & everything
    return len(first) - row.bit_count()


def bleu_scores(sums: np.ndarray) -> dict[str, np.ndarray]:
    """Corpus BLEU-1 to 4 from summed counts (..., 9). The tiny constants are pycocoevalcap's."""
    matches, totals = sums[..., :4] + 1e-15, sums[..., 4:8] + 1e-9
    brevity = np.exp(np.minimum(0, 1 - (sums[..., 8] + 1e-9) / (sums[..., 4] + 1e-15)))
    precisions = np.cumprod(matches / totals, axis=-1)
    return {f"bleu{n}": precisions[..., n - 1] ** (1 / n) * brevity for n in ORDERS}
