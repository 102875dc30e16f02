"""Finds what a clause mentions, and whether it states, hedges or denies each."""

import re
from collections.abc import Iterator, Mapping
from typing import Literal, NamedTuple

from .english_cues import Cues
from .finding_rules import BORDERLINE, NORMAL_SIZE, OTHER_SUBJECT, SIZE_LINK, TOO_LARGE
from .phrase_patterns import NEVER, Term, either, named, whole_words

State = Literal["present", "uncertain", "absent"]

_STATES: dict[str | None, State] = {"present": "present", "uncertain": "uncertain", "absent": "absent"}
_STATES["removed"] = "absent"
_SIZE = named(present=TOO_LARGE, uncertain=BORDERLINE, absent=NORMAL_SIZE)
_SIZE_LINK = re.compile(SIZE_LINK)
_OTHER_SUBJECT = whole_words(OTHER_SUBJECT)
_COLON = re.compile(r"(?<!\bof)(?<!\bfor)(?<!following): ")
_REACH = 400  # characters; bounds the work on a long text without full stops


class Mention(NamedTuple):
    """`state` is `None` for what is only asked about or remembered. `evidence` is the words that decided it."""

    name: str
    start: int
    end: int
    state: State | None
    evidence: str


class MentionFinder:
    def __init__(self, terms: Mapping[str, Term], cues: Cues) -> None:
        def compiled(field: str) -> dict[str, re.Pattern[str]]:
            patterns = {name: getattr(term, field) for name, term in terms.items()}
            return {name: whole_words(pattern) for name, pattern in patterns.items() if pattern != NEVER}

        self._phrases, self._near_misses = compiled("phrases"), compiled("near_misses")
        self._denials, self._structures = compiled("denials"), compiled("structure")
        self._devices = {name for name, term in terms.items() if term.device}
        self._before = named(
            affirm=cues.unchanged,
            uncertain=cues.hedge,
            aside=cues.history,
            absent=cues.denial,
            removed=cues.removal,
            end=cues.scope_end,
        )
        self._after = named(
            uncertain=cues.hedge_after,
            aside=cues.history_after,
            absent=either(cues.denial_after, rf"(?<=: )(?!{cues.unchanged}|no \w* ?change)(?:{cues.denial})"),
            removed=cues.removal_after,
        )
        self._date = re.compile(rf" (?:{cues.date})\b")
        self._blocks_after = whole_words(cues.blocks_after)
        self._joining = whole_words(either(cues.and_words, cues.or_words))
        any_or = either(cues.or_words)
        opening = rf"(?:,| {either(cues.and_words)}) {cues.new_statement}\b" if cues.new_statement else ", "
        # A comma also ends a list that has had its "or".
        self._new_statement = re.compile(rf"(?:{opening}| {any_or} [\w -]+,)(?!.*\b{any_or}\b)")
        self._alternative_before = re.compile(rf"\b{any_or} (?:\w+ ){{0,2}}$")
        self._alternative_after = re.compile(rf" {any_or}\b|\?")

    def __call__(self, clause: str) -> list[Mention]:
        """In the order of the text."""
        return sorted([*self._named(clause), *self._sized(clause)], key=lambda mention: mention.start)

    def _named(self, clause: str) -> Iterator[Mention]:
        for name, pattern in self._denials.items():
            for denial in pattern.finditer(clause):
                yield Mention(name, *denial.span(), "absent", denial[0])
        for name, pattern in self._phrases.items():
            for found in pattern.finditer(clause):
                start, end = found.span()
                others = (table[name] for table in (self._near_misses, self._denials) if name in table)
                nearby = (miss for other in others for miss in other.finditer(clause, max(start - 80, 0), end + 80))
                if not any(miss.start() <= start and end <= miss.end() for miss in nearby):
                    # A cue may stand inside a phrase, as in "the aorta is not calcified".
                    last_word = max(clause.rfind(" ", start, end) + 1, start)
                    inner = self._before.search(clause, start + 1, last_word)
                    yield self._judge(name, clause, start, last_word if inner else start, end)

    def _sized(self, clause: str) -> Iterator[Mention]:
        for name, pattern in self._structures.items():
            for structure in pattern.finditer(clause):
                if (size := _size_word(clause, structure)) is None:
                    continue
                start, end = min(size.start(), structure.start()), max(size.end(), structure.end())
                mention = Mention(name, start, end, _STATES[size.lastgroup], clause[start:end])
                if mention.state != "absent":  # "is not enlarged", "may be enlarged"
                    judged = self._judge(name, clause, start, size.start(), end)
                    mention = mention if judged.state == "present" else judged
                yield mention

    def _judge(self, name: str, clause: str, start: int, head: int, end: int) -> Mention:
        """The mention at `start:end`, under the cues that reach the word at `head`."""

        def mention(state: State | None, *span: int) -> Mention:
            return Mention(name, start, end, state, clause[min(start, *span) : max(end, *span)])

        before, after = (
            None if cue is None or (cue.lastgroup == "removed" and name not in self._devices) else cue
            for cue in (self._cue_before(clause, head), self._cue_after(clause, end))
        )
        if before is not None and (before.lastgroup != "uncertain" or after is None):
            return mention(_STATES.get(before.lastgroup), before.start())
        if after is not None:
            return mention(_STATES.get(after.lastgroup), after.end())
        if date := self._date.match(clause, end):
            return mention(None, date.end())
        alternative = self._alternative_after.match(clause, end)
        if alternative := alternative or self._alternative_before.search(clause, max(head - 40, 0), head):
            return mention("uncertain", *alternative.span())
        return mention("present", start)

    def _cue_before(self, clause: str, start: int) -> re.Match[str] | None:
        """The cue whose scope holds `start`. A denial outlasts a later hedge: "no opacity to suggest pneumonia"."""
        active = None
        for cue in self._before.finditer(clause, max(start - _REACH, 0), start + 40):
            if cue.start() >= start:
                break
            if active is not None and self._starts_anew(clause, active.end(), cue.start()):
                active = None
            if cue.lastgroup in ("affirm", "end"):
                active = None
            elif cue.lastgroup != "uncertain" or active is None or re.search("exclude|out$", cue[0]):
                active = cue
        return None if active is None or self._starts_anew(clause, active.end(), start) else active

    def _starts_anew(self, clause: str, start: int, end: int) -> bool:
        if _COLON.search(clause, start + 1, end):
            return True
        found = self._new_statement.search(clause, start, end + _REACH)
        return found is not None and (found.end() if found[0].endswith(",") else found.start()) < end

    def _cue_after(self, clause: str, end: int) -> re.Match[str] | None:
        cue = self._after.search(clause, end, end + _REACH)
        if cue is None:
            return None
        between = re.sub(r"\b(?:is|are) $", "", clause[end : cue.start()])
        in_one_list = "," not in between.rstrip(", ") or self._joining.search(between.rpartition(",")[2])
        is_of_another_heading = ":" in between and between.count(" ") > 1 and not self._joining.search(between)
        return cue if in_one_list and not is_of_another_heading and not self._blocks_after.search(between) else None


def _size_word(clause: str, structure: re.Match[str]) -> re.Match[str] | None:
    """The size word just before a structure, or else the first one after it."""
    for size in _SIZE.finditer(clause, max(structure.start() - 60, 0), structure.end() + _REACH):
        if size.start() < structure.start():
            if _SIZE_LINK.fullmatch(clause, size.end(), structure.start()):
                return size
        elif size.lastgroup == "absent" or not _OTHER_SUBJECT.search(clause, structure.end(), size.start()):
            return size
        else:
            break
    return None
