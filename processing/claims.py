"""Reads a report or a caption into claims. Labels, rewards, warnings and scores all come from here."""

import functools
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from .claim_sides import Side, SideFinder, one_side
from .claim_states import MentionFinder, State
from .clauses import ClauseCutter
from .phrase_patterns import named, whole_words
from .vocabulary import Vocabulary, vocabulary_of

_MEASUREMENT = re.compile(r"(?<![\w.])\d+(?:[.,]\d+)?[ -]?(?:[cm]m[23]?|(?:[cz]ent|mill)imet(?:er|re)s?|ml|cc|hu)\b")
_STRENGTH: dict[State | None, int] = {None: 0, "absent": 1, "uncertain": 2, "present": 3}


class Claim(NamedTuple):
    """What a text says of one finding or disease, on which side, and the words that decided its state."""

    state: State
    side: Side | None = None
    evidence: str = ""

    @property
    def is_stated(self) -> bool:
        """Present or uncertain."""
        return self.state != "absent"


@dataclass(frozen=True, slots=True)
class Claims:
    """All that one text claims.

    Args:
        findings: What it mentions: a report's findings, or a caption's kinds of disease.
        sides: The sides that it names, in a report for its findings and in a caption for anything.
        modality, plane, region: A caption's, if it names exactly one.
        comparison, measurement: The first words that compare with an earlier study, and the first size.
        readable: The vocabulary can read the text. If it cannot, nothing else is filled in.
    """

    findings: Mapping[str, Claim] = field(default_factory=dict)
    sides: tuple[Side, ...] = ()
    modality: str | None = None
    plane: str | None = None
    region: str | None = None
    comparison: str | None = None
    measurement: str | None = None
    readable: bool = True

    @property
    def stated(self) -> frozenset[str]:
        return frozenset(name for name, claim in self.findings.items() if claim.is_stated)

    @property
    def denied(self) -> frozenset[str]:
        return frozenset(self.findings) - self.stated

    @property
    def side(self) -> Side | None:
        return one_side(self.sides)


def read_report(text: str, vocabulary: Vocabulary | None = None) -> Claims:
    """The claims of a chest X-ray report. Over the whole text present wins over uncertain, and that over absent."""
    return _reader(vocabulary or vocabulary_of(), is_caption=False).read(text)


def read_caption(text: str, vocabulary: Vocabulary | None = None) -> Claims:
    """The claims of a figure's caption."""
    return _reader(vocabulary or vocabulary_of(), is_caption=True).read(text)


def named_modality(text: str, vocabulary: Vocabulary | None = None) -> str | None:
    """A caption's modality alone. Its abbreviations are the same in many languages, so any text is read."""
    return _reader(vocabulary or vocabulary_of(), is_caption=True).facet("modality", text.casefold())


class _Reader:
    def __init__(self, vocabulary: Vocabulary, is_caption: bool) -> None:
        self._language, self._is_caption, cues = vocabulary.words, is_caption, vocabulary.cues
        self._terms = vocabulary.diseases if is_caption else vocabulary.terms
        self._cut = ClauseCutter(vocabulary, self._terms.values())
        self._mentions, self._sides = MentionFinder(self._terms, cues), SideFinder(cues)
        self._comparison = named(none=cues.no_comparison, some=cues.comparison)
        facets = vocabulary.facets if is_caption else {}
        self._facets = {facet: {k: whole_words(own) for k, own in values.items()} for facet, values in facets.items()}
        self._read_clause = functools.lru_cache(maxsize=20_000)(self._claims_of)  # reports repeat their sentences

    def read(self, text: str) -> Claims:
        clauses = self._cut(text)
        whole, findings = ". ".join(clauses), dict[str, Claim]()
        if self._language.is_foreign(whole):
            return Claims(readable=False)
        for clause in clauses:
            claims = self._read_clause(clause)
            if claims and self._language.is_foreign(clause):
                return Claims(readable=False)
            for name, claim in claims:
                findings[name] = _merged(findings[name], claim) if name in findings else claim
        facets = {facet: self.facet(facet, whole) for facet in self._facets}
        if self._language.is_unknown(whole, len(findings) + sum(map(bool, facets.values()))):
            return Claims(readable=False)

        sides: Iterable[Side | None] = (claim.side for claim in findings.values())
        if self._is_caption:
            sides = (side for side, _, _ in self._sides.named_in(whole))
        compared = (found[0] for each in clauses for found in self._comparison.finditer(each) if found["some"])
        measured = _MEASUREMENT.search(whole)
        return Claims(
            findings,
            tuple(sorted({side for side in sides if side})),
            comparison=next(compared, None),
            measurement=measured[0] if measured else None,
            **facets,  # type: ignore[arg-type]
        )

    def facet(self, facet: str, text: str) -> str | None:
        values = [value for value, pattern in self._facets[facet].items() if pattern.search(text)]
        return values[0] if len(values) == 1 else None

    def _claims_of(self, clause: str) -> tuple[tuple[str, Claim], ...]:
        mentions = self._mentions(clause)
        return tuple(
            (name, Claim(state, side if state != "absent" and self._terms[name].sided else None, evidence))
            for (name, _, _, state, evidence), side in zip(mentions, self._sides(clause, mentions), strict=True)
            if state is not None
        )


@functools.lru_cache(maxsize=16)
def _reader(vocabulary: Vocabulary, is_caption: bool) -> _Reader:
    return _Reader(vocabulary, is_caption)


def _merged(first: Claim, second: Claim) -> Claim:
    stronger = second if _STRENGTH[second.state] > _STRENGTH[first.state] else first
    return Claim(stronger.state, one_side([first.side, second.side]), stronger.evidence)
