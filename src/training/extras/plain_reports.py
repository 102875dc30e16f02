"""Training reports that say their claims and nothing else.

A real report gives sites, sizes and grades that no head has measured, and a decoder that learns those invents them.
So each finding is put in plain words. The report's own normal sentences stay, unless one denies what is suspected.
"""

import random
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from radscribe.modeling.finding_claims import LIKELY, POSSIBLE, UNSURE
from radscribe.processing.claims import read_report
from radscribe.processing.prose import split_sentences
from radscribe.processing.sections import join_sections, part_sections
from radscribe.processing.vocabulary import Vocabulary
from radscribe.training.finding_wording import sentences_for
from radscribe.training.text_claims import Told

from .normal_sentences import ruled_out, says_all_is_well

NOTHING_DEFINITE = "No definite abnormality."

_LEAST_USES = 3  # a rarer sentence is more often a slip than a style
_USUAL_SHARE = 0.35
_STATED, _UNSURE = (1, 1, 1, 2, 2, 3, 3, 4, 5, 6, 7, 9, 12), (0, 0, 0, 1, 1, 2, 3)
_SIDES = (None, None, None, "left", "right", "bilateral")


class PlainReports:
    """`texts` are the training reports, whose normal sentences it uses."""

    def __init__(self, texts: Iterable[str], findings: Sequence[str], vocabulary: Vocabulary, sections: bool) -> None:
        self.vocabulary, self.sections = vocabulary, sections
        self.findings = [name for name in findings if sentences_for(name, False, None, vocabulary)]
        reports = [part_sections(text) for text in texts if text]
        sentences = [split_sentences(report["findings"]) for report in reports]
        uses = Counter(sentence for own in sentences for sentence in set(own))
        self.normal = {s: n for s, n in sorted(uses.items()) if n >= _LEAST_USES and ruled_out(s, vocabulary)}
        self.named = {sentence: read_report(sentence, vocabulary).denied for sentence in self.normal}
        endings = Counter(report["impression"] for report in reports if says_all_is_well(report["impression"]))
        self.all_well = {ending: count for ending, count in sorted(endings.items()) if count >= _LEAST_USES}
        denials = Counter(name for own in sentences for name in self._denied(s for s in own if s in self.normal))
        self.usual = [name for name in self.findings if denials[name] >= _USUAL_SHARE * len(reports)]
        self.cases = Counter(n for own in reports for n in read_report(" ".join(own.values()), vocabulary).stated)

    def _denied(self, sentences: Iterable[str]) -> frozenset[str]:
        return frozenset().union(*(ruled_out(sentence, self.vocabulary) for sentence in sentences))

    def draw(self, rng: random.Random) -> Told:
        told: Told = {}
        for name in self._some(rng, _STATED, 0.25):
            side = rng.choice(_SIDES) if self.vocabulary.terms[name].sided else None
            told[name] = rng.choice((POSSIBLE, POSSIBLE, LIKELY)), side
        return told

    def with_doubts(self, told: Told, rng: random.Random) -> Told:
        return dict.fromkeys(self._some(rng, _UNSURE, 0.5), (UNSURE, None)) | told

    def _some(self, rng: random.Random, counts: Sequence[int], power: float) -> list[str]:
        weights = [(self.cases[name] + 10) ** power for name in self.findings]
        return rng.choices(self.findings, weights, k=rng.choice(counts))

    def write(self, text: str, told: Mapping[str, tuple[int, str | None]], rng: random.Random) -> str:
        """The report for these claims, with what is left of `text`'s normal sentences."""
        stated = [name for name in self.findings if name in told and told[name][0] >= POSSIBLE]
        pairs = [self._pair(name, *told[name]) for name in stated]
        # A catch-all, such as CheXpert's for devices, is left out where another sentence covers it.
        covered = read_report(
            " ".join(p[0] for n, p in zip(stated, pairs, strict=True) if n in self.vocabulary.tracked), self.vocabulary
        )
        pairs = [
            p for n, p in zip(stated, pairs, strict=True) if n in self.vocabulary.tracked or n not in covered.stated
        ]

        given, normal = part_sections(text), list[str]()
        for sentence in split_sentences(given["findings"]):
            if sentence in self.normal and self._adds(sentence, normal, told):
                normal.append(sentence)
        for name in self.usual:  # what most reports speak of is not left out because its sentence had to go
            if name not in told and name not in self._denied(normal):
                fitting = [
                    s for s in self.normal if name in ruled_out(s, self.vocabulary) and self._adds(s, normal, told)
                ]
                normal += rng.choices(fitting, [self.normal[own] for own in fitting]) if fitting else []

        findings = " ".join([*(long for long, _ in pairs), *normal]) or NOTHING_DEFINITE
        impression = " ".join(short for _, short in pairs) or NOTHING_DEFINITE
        if not told and self.all_well:
            is_own = given["impression"] in self.all_well
            impression = (
                given["impression"] if is_own else rng.choices(list(self.all_well), list(self.all_well.values()))[0]
            )
        return join_sections({"findings": findings, "impression": impression}) if self.sections else findings

    def _pair(self, name: str, certainty: int, side: str | None) -> tuple[str, str]:
        choices = (sentences_for(name, certainty == POSSIBLE, own, self.vocabulary) for own in (side, None))
        return next(filter(None, choices), ("", ""))

    def _adds(self, sentence: str, before: Sequence[str], told: Mapping[str, object]) -> bool:
        """Whether it denies something new, nothing by name a second time, and nothing that is suspected."""
        denied = ruled_out(sentence, self.vocabulary)
        is_new = not denied <= self._denied(before) and all(
            self.named[sentence].isdisjoint(self.named[s]) for s in before
        )
        return denied.isdisjoint(told) and is_new
