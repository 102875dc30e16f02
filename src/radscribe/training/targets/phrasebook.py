"""The reports that a decoder with claims learns: exactly what it is told, in a collection's own sentences.

A real report also gives sizes, grades and denials that no head has measured, and a decoder that learns those invents
them. So a report keeps those of its sentences that the checker can accept. For the rest it borrows what the
collection's other reports say, and where they say nothing, a plain sentence. All follow the collection's usual order
and headings.
"""

import functools
import itertools
import random
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from radscribe.processing.checker import (
    MOST_IN_AN_IMPRESSION,
    NOTHING_RULED_OUT,
    denial_for,
    nearest_sentences,
    part_heading,
    place_words,
)
from radscribe.processing.reader import read_statements
from radscribe.processing.text import SECTIONS, join_sections, part_sections
from radscribe.processing.vocabulary import Vocabulary

from .privacy import LEAST_PATIENTS
from .sentences import Meaning, Sentence, Stated, forms_of, joined, meaning_of, place_in, placed

# The findings of one group share a sentence where they can.
RELATED = (
    ("Cardiomegaly", "Vascular Congestion", "Edema"),
    ("Tortuous Aorta", "Aortic Calcification"),
    ("Lung Opacity", "Atelectasis", "Consolidation", "Scarring"),
    ("Pleural Effusion", "Blunted Costophrenic Angle"),
    ("Spine Degeneration", "Scoliosis"),
)
# Beside one finding of these broad statements, the denial of another would read as a contradiction.
_LOOK_ALIKE = ("Clear Lungs", "Sharp Costophrenic Angles")

_USUAL_SHARE = 0.25  # of the reports: a denial or a section that so many have is in every one
_CHIEF_SHARE = 1 / 3  # of the reports with a finding: if so many impressions repeat it, it matters
_RARE_SHARE = 0.1  # of the patients who have the commonest sentence with the same meaning

Report = dict[str, list[Sentence]]  # by section


@functools.lru_cache(maxsize=20_000)
def _read(text: str, vocabulary: Vocabulary) -> Report:
    report: Report = {name: [] for name in SECTIONS}
    for part, written in part_sections(text).items():
        heading = ""
        for statement in read_statements(written, vocabulary):
            new_heading, rest = part_heading(statement.text, vocabulary)
            heading = new_heading or heading
            if statement.is_read and rest:
                section = "impression" if "impression" in (part, statement.section) else "findings"
                report[section].append(Sentence(rest, heading))
    return report


@dataclass(frozen=True)
class _Section:
    """How a collection writes one section.

    Args:
        sentences: For each meaning its sentences, the commonest first, with how many patients' reports have them.
        usual: What it denies whenever it may.
        places: Where it speaks of each finding and broad statement, and of each heading, from 0 to 1.
        headings: Under which heading it does so.
        place_words: How it says that a finding is on a side and in a zone.
    """

    sentences: dict[Meaning, dict[Sentence, int]]
    usual: frozenset[str]
    places: dict[str, float]
    headings: dict[str, str]
    place_words: dict[tuple[str | None, str | None], str]

    @functools.cached_property
    def denials(self) -> list[Meaning]:
        """Those that say most in the most usual words come first."""
        merit = {each: sum(counts.values()) * len(each.denied) for each, counts in self.sentences.items()}
        return sorted((each for each in merit if each.denied), key=merit.__getitem__, reverse=True)

    def text(self, sentences: Mapping[Sentence, Meaning]) -> str:
        def rank(sentence: Sentence) -> tuple[float, str, float, list[str]]:
            names = sorted(sentences[sentence].names)
            place = min(self.places.get(name, 1.0) for name in names)
            return self.places.get(sentence.heading, -1.0), sentence.heading, place, names

        parts = []
        for heading, group in itertools.groupby(sorted(sentences, key=rank), key=lambda each: each.heading):
            parts += [heading, *(sentence.text for sentence in group)]
        return " ".join(filter(None, parts))


class Phrasebook:
    """Learns how a collection's reports are written, and writes such reports.

    Args:
        texts, patients: The training reports, and whose each is.
        is_plain: Each finding gets its plain sentence, and only the denials are the collection's.
        can_write: Whether the model's tokenizer has all the words of a sentence.
        least: A sentence of fewer patients is more often a slip than a style, and may be private.
    """

    def __init__(
        self,
        texts: Sequence[str],
        patients: Sequence[str],
        vocabulary: Vocabulary,
        is_plain: bool = False,
        can_write: Callable[[str], bool] = bool,
        least: int = LEAST_PATIENTS,
    ) -> None:
        self.vocabulary, self.is_plain, self.can_write, self.least = vocabulary, is_plain, can_write, least
        reports = [_read(text, vocabulary) for text in texts]
        written = {name: [report[name] for report in reports] for name in SECTIONS}
        self.sections = {name: self._learn(written[name], patients) for name in SECTIONS}
        self.has_impression = sum(map(bool, written["impression"])) > _USUAL_SHARE * len(reports)

        # A finding matters as much as the reports that state it have it in their impression.
        in_impression = [self._stated_in(report["impression"]) for report in reports]
        anywhere = [self._stated_in([*report["findings"], *report["impression"]]) for report in reports]
        repeated, self.cases = Counter(itertools.chain(*in_impression)), Counter(itertools.chain(*anywhere))
        self.weight = {name: (repeated[name] + 1) / (self.cases[name] + 2) for name in vocabulary.terms}

    def _meaning(self, sentence: Sentence) -> Meaning:
        return meaning_of(sentence, self.vocabulary)

    def _stated_in(self, sentences: Iterable[Sentence]) -> set[str]:
        return {each.name for sentence in sentences for each in self._meaning(sentence).stated}

    def _is_plain(self, sentence: Sentence) -> bool:
        """Such a sentence may stand for one that compared with an earlier study, and is then not the collection's."""
        pairs = (nearest_sentences(*each, self.vocabulary) for each in self._meaning(sentence).stated)
        return any(pair and pair[0] == sentence.text for pair in pairs)

    def _learn(self, reports: Sequence[Sequence[Sentence]], patients: Sequence[str]) -> _Section:
        users: defaultdict[Sentence, set[str]] = defaultdict(set)
        places: defaultdict[str, list[float]] = defaultdict(list)
        headings: defaultdict[str, Counter[str]] = defaultdict(Counter)
        denials = Counter[str]()
        for report, patient in zip(reports, patients, strict=True):
            denials.update({name for sentence in report for name in self._meaning(sentence).denied})
            for place, sentence in enumerate(report):
                for name in (*self._meaning(sentence).names, sentence.heading):
                    places[name].append(place / len(report))
                    headings[name][sentence.heading] += 1
                for form in () if self._is_plain(sentence) else forms_of(sentence, self.vocabulary):
                    users[form].add(patient)
        places.pop("", None)

        written = sum(map(bool, reports))
        is_headed = 2 * sum(any(each.heading for each in report) for report in reports) > written
        sentences: defaultdict[Meaning, dict[Sentence, int]] = defaultdict(dict)
        for sentence in sorted(users, key=lambda each: (-len(users[each]), each)):
            meaning, count = self._meaning(sentence), len(users[sentence])
            is_common = count >= max(self.least, _RARE_SHARE * max(sentences.get(meaning, {}).values(), default=0))
            is_wanted = bool(sentence.heading) == is_headed and not (self.is_plain and meaning.stated)
            if is_common and is_wanted and self.can_write(" ".join(sentence)):
                sentences[meaning][sentence] = count
        known = {each.heading for counts in sentences.values() for each in counts}
        usual_headings = {name: counts.most_common(1)[0][0] for name, counts in headings.items()}
        return _Section(
            sentences=dict(sentences),
            usual=frozenset(name for name, count in denials.items() if count > _USUAL_SHARE * written),
            places={name: fmean(found) for name, found in places.items()},
            headings=self._with_neighbours({name: each for name, each in usual_headings.items() if each in known}),
            place_words=self._place_words(users),
        )

    def _place_words(self, users: Mapping[Sentence, set[str]]) -> dict[tuple[str | None, str | None], str]:
        """Few reports have one finding in one place, but the words for a place serve every finding."""
        found: defaultdict[tuple[str, str | None, str | None], set[str]] = defaultdict(set)
        for sentence, patients in users.items():
            stated = self._meaning(sentence).stated
            if len(stated) == 1 and (words := place_in(sentence.text)) and self.can_write(words):
                (finding,) = stated
                found[words, finding.side, finding.zone] |= patients
        common = sorted((each for each in found if len(found[each]) >= self.least), key=lambda each: len(found[each]))
        return {(side, zone): words for words, side, zone in common if "lung" in words or zone}

    def _with_neighbours(self, headings: dict[str, str]) -> dict[str, str]:
        """A finding that the reports never name goes under the heading of its kin, if they all have the same."""
        groups = {name: group | {name} for name, group in self.vocabulary.groups.items()}
        guessed: dict[str, str] = {}
        for group in sorted([*groups.values(), *map(frozenset, RELATED)], key=len, reverse=True):
            if len(known := {headings[name] for name in group if name in headings}) == 1:
                guessed |= dict.fromkeys(group, known.pop())
        return guessed | headings

    def report(
        self, source: str, stated: Collection[Stated], deniable: Collection[str], has_sections: bool, rng: random.Random
    ) -> str:
        """A report that states exactly these findings, and denies only what is `deniable`.

        Args:
            source: A real report, whose own sentences are kept where they fit.
        """
        own, findings, impression = _read(source, self.vocabulary), *(self.sections[name] for name in SECTIONS)
        if any(each.name in self.vocabulary.devices and each.name in self.vocabulary.tracked for each in stated):
            stated = [each for each in stated if each.name in self.vocabulary.tracked]  # no catch-all beside a device
        for group in (self.vocabulary.groups.get(name, frozenset()) for name in _LOOK_ALIKE):
            if any(each.name in group for each in stated):
                deniable = set(deniable) - group
        sentences = self._statements(findings, own["findings"], stated, rng)
        sentences |= self._denials(findings, own["findings"], deniable, rng)
        texts = {"findings": findings.text(sentences) or NOTHING_RULED_OUT}
        if not self.has_impression:
            return texts["findings"]

        ranked = sorted(stated, key=lambda each: (-self.weight[each.name], each.name))
        chief = [each for each in ranked if self.weight[each.name] >= _CHIEF_SHARE][:MOST_IN_AN_IMPRESSION]
        sentences = {} if chief else self._denials(impression, own["impression"], deniable, rng)
        if not sentences:
            sentences = self._statements(impression, own["impression"], chief or ranked[:1], rng)
        texts["impression"] = impression.text(sentences) or NOTHING_RULED_OUT
        return join_sections(texts) if has_sections else " ".join(dict.fromkeys(texts.values()))

    def _own(self, section: _Section, sentences: Iterable[Sentence]) -> Iterator[tuple[Sentence, Meaning]]:
        for sentence in sentences:
            for form in forms_of(sentence, self.vocabulary):
                if form in section.sentences.get(meaning := self._meaning(form), ()):
                    yield form, meaning

    def _denials(
        self, section: _Section, own: Sequence[Sentence], deniable: Collection[str], rng: random.Random
    ) -> dict[Sentence, Meaning]:
        chosen: dict[Sentence, Meaning] = {}
        groups, said = self.vocabulary.groups, set[str]()

        def add(sentence: Sentence, meaning: Meaning) -> None:
            chosen[sentence] = meaning
            said.update(meaning.denied, *(groups.get(name, ()) for name in meaning.denied))
            said.update(name for name, group in groups.items() if group <= said)

        def is_new(meaning: Meaning) -> bool:
            return bool(meaning.denied) and all(name in deniable and name not in said for name in meaning.denied)

        for sentence, meaning in self._own(section, own):
            if is_new(meaning):
                add(sentence, meaning)
        for meaning in section.denials:
            if meaning.denied <= section.usual and is_new(meaning):
                add(_drawn(section.sentences[meaning], rng), meaning)
        for name in sorted(section.usual):
            meaning = Meaning(denied=frozenset([name]))
            if is_new(meaning) and (text := denial_for(name, self.vocabulary)) and self.can_write(text):
                sentence = Sentence(text, section.headings.get(name, ""))
                if is_new(meaning := self._meaning(sentence)):
                    add(sentence, meaning)
        return chosen

    def _statements(
        self, section: _Section, own: Sequence[Sentence], stated: Collection[Stated], rng: random.Random
    ) -> dict[Sentence, Meaning]:
        chosen: dict[Sentence, Meaning] = {}
        left = {each.name: each for each in sorted(stated, key=lambda each: each.name)}

        def add(sentence: Sentence, *findings: Stated) -> None:
            chosen[sentence] = Meaning(frozenset(findings))
            for each in findings:
                del left[each.name]

        for group in RELATED:
            for names in itertools.combinations(group, 2):
                pair = [left[name] for name in names if name in left]
                if len(pair) == 2 and (sentence := self._shared(section, pair[0], pair[1], rng)):
                    add(sentence, *pair)
        for sentence, meaning in self._own(section, own):
            if meaning.stated and meaning.stated <= set(left.values()):
                add(sentence, *meaning.stated)
        for finding in list(left.values()):
            if choices := self._choices(section, finding):
                add(_drawn(choices, rng), finding)
        return chosen

    def _choices(self, section: _Section, finding: Stated) -> dict[Sentence, int]:
        """The collection's sentences for it, or else theirs with a place added, or else the plain one."""
        meaning, anywhere = Meaning(frozenset([finding])), finding._replace(side=None, zone=None)
        if meaning in section.sentences:
            return section.sentences[meaning]
        if not section.headings.get(finding.name) and meaning in self.sections["impression"].sentences:
            return self.sections["impression"].sentences[meaning]
        for sentence in section.sentences.get(Meaning(frozenset([anywhere])), ()):
            place = finding.side, finding.zone
            is_in_a_lung = finding.name in self.vocabulary.groups.get("Clear Lungs", ()) or finding.zone
            longer = placed(sentence, (is_in_a_lung and section.place_words.get(place)) or place_words(*place))
            if longer and self._meaning(longer) == meaning and self.can_write(longer.text):
                return {longer: 1}
        pair = nearest_sentences(*finding, self.vocabulary)
        is_brief = section is self.sections["impression"]
        return {Sentence(pair[is_brief], section.headings.get(finding.name, "")): 1} if pair else {}

    def _shared(self, section: _Section, first: Stated, second: Stated, rng: random.Random) -> Sentence | None:
        meaning = Meaning(frozenset([first, second]))
        if meaning in section.sentences:
            return _drawn(section.sentences[meaning], rng)
        if self.is_plain or first.is_hedged != second.is_hedged:
            return None
        anywhere = self._choices(section, first._replace(side=None, zone=None))  # it may share the second's place
        for one, other in itertools.product(anywhere, self._choices(section, second)):
            both = joined(one, other)
            if both and self._meaning(both) == meaning:
                return both
        return None


def _drawn(sentences: Mapping[Sentence, int], rng: random.Random) -> Sentence:
    """Mostly the commonest, which is what a decoder will write."""
    return rng.choices(list(sentences), [count**2 for count in sentences.values()])[0]
