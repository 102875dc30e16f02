"""What a sampled text earns in self-critical training."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from radscribe.dataset_scripts.modality import modality_of
from radscribe.evaluation.protocols import Protocol
from radscribe.evaluation.text_scores import TextScorer, bleu_scores, ngrams
from radscribe.processing.prose import split_sentences
from radscribe.processing.tokenization_radscribe import split_words

from .finding_edits import claims, rules_out
from .recipe import SelfCriticalSection

_BACKGROUND_TEXTS = 20
_SHORTEST_CONTENT_WORD = 4


class Rewards:
    """`references` lists, for each training text, the texts that its samples are scored against."""

    def __init__(
        self, texts: Sequence[str], references: Sequence[Sequence[int]], settings: SelfCriticalSection
    ) -> None:
        self.weights, self.references = settings.rewards, references
        self.protocol = Protocol(settings.protocol, train_texts=texts)
        words = list(map(self.protocol.reference_words, texts))
        self.scorer = TextScorer(words)
        # BLEU of one short text is mostly 0, so a text earns what it adds to a small corpus of unrelated pairs.
        unrelated = [self.scorer.against(words[index - 1], [index])["bleu"] for index in range(min(len(words), 500))]
        self.background = _BACKGROUND_TEXTS * np.concatenate(unrelated).mean(0)
        self.modalities = list(map(modality_of, texts))
        self.known_phrases = {phrase for text in texts for phrase in _phrases(text)}

    def __call__(self, study: int, text: str, findings: Mapping[str, bool]) -> float:
        """`findings` are the pathologies that the decoder was told of, as present or not."""
        scores = {
            name: rows.mean(0)
            for name, rows in self.scorer.against(self.protocol.words(text), self.references[study]).items()
        }
        gain = bleu_scores(self.background + scores.pop("bleu"))["bleu4"] - bleu_scores(self.background)["bleu4"]
        earned = {name: float(score[0]) for name, score in scores.items()} | {
            "bleu4": (_BACKGROUND_TEXTS + 1) * float(gain)
        }
        if "findings" in self.weights:
            earned["findings"] = -finding_faults(text, findings)
        earned["modality"] = float(self.modalities[study] is not None and modality_of(text) == self.modalities[study])
        earned["fluency"] = -len(_phrases(text) - self.known_phrases)
        earned["repetition"] = -repeated_words(text)
        return sum(weight * earned[name] for name, weight in self.weights.items())


def finding_faults(text: str, findings: Mapping[str, bool]) -> float:
    """One for each finding missed, invented, or both stated and ruled out. A quarter for saying one thing twice."""
    parts = split_sentences(text)
    stated = Counter(name for part in parts for name in claims(part)[0])
    denied = Counter(name for part in parts for name in claims(part)[1])
    contradicted = stated.keys() & {name for part in parts for name in rules_out(part)}
    wrong = sum((name in stated) != present for name, present in findings.items())
    twice = stated.total() - len(stated) + denied.total() - len(denied) + len(parts) - len(set(parts))
    return wrong + len(contradicted) + twice / 4


def repeated_words(text: str) -> int:
    words = [word for word in split_words(text) if len(word) >= _SHORTEST_CONTENT_WORD]
    return len(words) - len(set(words))


def _phrases(text: str) -> set[tuple[str, ...]]:
    """Runs of three words within a sentence, its start and end included."""
    return {phrase for part in split_sentences(text) for phrase in ngrams(["^", *split_words(part), "$"], 3)}
