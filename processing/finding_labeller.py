"""A rule-based labeller for CheXpert's 14 observations. It is neither CheXpert's labeller nor CheXbert.

A report is cut into clauses. Each mention of a finding takes its state from the cues around it, and over the whole
report present wins over uncertain, and uncertain over absent. The phrases are in `finding_rules`.
"""

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from .finding_rules import (
    BACKGROUND_HEADER,
    BLOCKS_CUE_AFTER,
    BORDERLINE,
    CLAUSE_BREAK,
    CUES_AFTER,
    CUES_BEFORE,
    MENTIONS,
    NEAR_MISSES,
    NEW_STATEMENT,
    NORMAL_SIZE,
    OTHER_SUBJECT,
    REPORT_HEADER,
    RULES_VERSION,
    SCOPE_END,
    SIZE_LINK,
    STRUCTURES,
    TOO_LARGE,
)

State = Literal["present", "uncertain", "absent"]

LABELLER_NAME = f"radscribe's rules, version {RULES_VERSION}"
STATE_CODES: dict[str, int] = {"present": 1, "absent": 0, "uncertain": -1}  # as in label tables
FINDINGS = tuple(sorted([*MENTIONS, "No Finding"]))
PATHOLOGIES = tuple(name for name in FINDINGS if name not in ("No Finding", "Support Devices"))


class Label(NamedTuple):
    """A finding's state, `None` if the report does not mention it, and the words that decided it."""

    state: State | None
    evidence: str = ""

    @property
    def is_stated(self) -> bool:
        """Present or uncertain."""
        return self.state in ("present", "uncertain")


def _words(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"\b(?:{pattern})(?!\w)")


def _named(patterns: dict[str, str]) -> re.Pattern[str]:
    return _words("|".join(f"(?P<{name}>{pattern})" for name, pattern in patterns.items()))


_MENTIONS = {name: _words(pattern) for name, pattern in MENTIONS.items()}
_NEAR_MISSES = {name: _words(pattern) for name, pattern in NEAR_MISSES.items()}
_STRUCTURES = {name: _words(pattern) for name, pattern in STRUCTURES.items()}
_SIZE = _named({"present": TOO_LARGE, "uncertain": BORDERLINE, "absent": NORMAL_SIZE})
_SIZE_LINK = re.compile(SIZE_LINK)
_OTHER_SUBJECT = _words(OTHER_SUBJECT)
_BEFORE = _named(CUES_BEFORE | {"end": SCOPE_END})
_AFTER = _named(CUES_AFTER)
_BLOCKS_AFTER = _words(BLOCKS_CUE_AFTER)
# A comma also ends a list that has had its "or".
_NEW_STATEMENT = re.compile(rf"(?:(?:,| and) {NEW_STATEMENT}\b| or [\w -]+,)(?!.*\b(?:or|nor)\b)")
_ALTERNATIVE_BEFORE = re.compile(r"\bor (?:\w+ ){0,2}$")
_ALTERNATIVE_AFTER = re.compile(r" (?:and/)?or\b")
_BACKGROUND = re.compile(rf"\b{BACKGROUND_HEADER}:.*?(?=\b{REPORT_HEADER}:|\n\s*\n|\Z)", re.IGNORECASE | re.DOTALL)
_NEW_LINE = re.compile(r"\n\s*(?=\n|[-*\u2022] |[A-Z][a-z])")  # other line breaks only wrap a sentence
_CLAUSE_END = re.compile(rf"\.(?!\d)|(?<!\d)\.|[;!?]|\b{CLAUSE_BREAK}\b")
_ABBREVIATION = re.compile(r"\b(?:vs|e\.g|i\.e)\.")
_STRENGTH: dict[State | None, int] = {None: 0, "absent": 1, "uncertain": 2, "present": 3}
_STATES: dict[str | None, State] = {"present": "present", "uncertain": "uncertain", "absent": "absent"}
_STATES["removed"] = "absent"
_REACH = 400  # characters; bounds the work on a long text without full stops


def label_report(text: str) -> dict[str, Label]:
    """Label an English chest X-ray report.

    "No Finding" is present when no pathology is present or uncertain; support devices do not count.
    An empty text mentions nothing, not even that.
    """
    labels = dict.fromkeys(FINDINGS, Label(None))
    text = " ".join(_NEW_LINE.sub(". ", _BACKGROUND.sub(". ", text)).lower().replace("\u2019", "'").split())
    text = _ABBREVIATION.sub(lambda match: match[0].replace(".", ""), text)
    for clause in _CLAUSE_END.split(text):
        for name, label in (*_named_findings(clause), *_size_statements(clause)):
            if _STRENGTH[label.state] > _STRENGTH[labels[name].state]:
                labels[name] = label
    if re.search(r"\w", text) and all(labels[name].state in (None, "absent") for name in PATHOLOGIES):
        labels["No Finding"] = Label("present")
    return labels


def _named_findings(clause: str) -> Iterator[tuple[str, Label]]:
    for name, pattern in _MENTIONS.items():
        for mention in pattern.finditer(clause):
            start, end = mention.span()
            nearby = _NEAR_MISSES[name].finditer(clause, max(start - 80, 0), end + 80) if name in _NEAR_MISSES else ()
            if not any(miss.start() <= start and end <= miss.end() for miss in nearby):
                yield name, _judge(clause, start, end, is_device=name == "Support Devices")


def _size_statements(clause: str) -> Iterator[tuple[str, Label]]:
    for name, pattern in _STRUCTURES.items():
        for structure in pattern.finditer(clause):
            if (size := _size_word(clause, structure)) is None:
                continue
            start, end = min(size.start(), structure.start()), max(size.end(), structure.end())
            label = Label(_STATES[size.lastgroup], clause[start:end])
            if label.state != "absent":  # "is not enlarged", "may be enlarged"
                judged = _judge(clause, size.start(), end, quote_from=start)
                label = label if judged.state == "present" else judged
            yield name, label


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


def _judge(clause: str, start: int, end: int, quote_from: int | None = None, is_device: bool = False) -> Label:
    """The state of the mention at `start:end`."""
    first = start if quote_from is None else quote_from
    before, after = (
        None if cue is None or (cue.lastgroup == "removed" and not is_device) else cue
        for cue in (_cue_before(clause, start), _cue_after(clause, end))
    )
    if before is not None and (before.lastgroup != "uncertain" or after is None):
        return Label(_STATES.get(before.lastgroup), clause[min(before.start(), first) : end])
    if after is not None:
        return Label(_STATES.get(after.lastgroup), clause[first : after.end()])
    if alternative := _ALTERNATIVE_AFTER.match(clause, end) or _ALTERNATIVE_BEFORE.search(
        clause, max(start - 40, 0), start
    ):
        return Label("uncertain", clause[min(alternative.start(), first) : max(alternative.end(), end)])
    return Label("present", clause[first:end])


def _cue_before(clause: str, start: int) -> re.Match[str] | None:
    """The cue whose scope holds `start`. A negation outlasts a later hedge: "no opacity to suggest pneumonia"."""
    active = None
    for cue in _BEFORE.finditer(clause, max(start - _REACH, 0), start + 40):
        if cue.start() >= start:
            break
        if active is not None and _starts_anew(clause, active.end(), cue.start()):
            active = None
        if cue.lastgroup in ("affirm", "end"):
            active = None
        elif cue.lastgroup != "uncertain" or active is None or re.search("exclude|out$", cue[0]):
            active = cue
    return None if active is None or _starts_anew(clause, active.end(), start) else active


def _starts_anew(clause: str, start: int, end: int) -> bool:
    found = _NEW_STATEMENT.search(clause, start, end + _REACH)
    return found is not None and (found.end() if found[0].endswith(",") else found.start()) < end


def _cue_after(clause: str, end: int) -> re.Match[str] | None:
    cue = _AFTER.search(clause, end, end + _REACH)
    if cue is None:
        return None
    between = re.sub(r"\b(?:is|are) $", "", clause[end : cue.start()])
    in_one_list = "," not in between.rstrip(", ") or re.search(r"\b(?:and|or)\b", between.rpartition(",")[2])
    return cue if in_one_list and not _BLOCKS_AFTER.search(between) else None
