"""Cuts a text into clauses, which no denial or hedge reaches across.

A line break may wrap a sentence or end a statement. The words on its two sides decide, and their case never does.
"""

import itertools
import re
from collections.abc import Collection

from .phrase_patterns import Term, either, whole_words
from .plain_text import plain_text
from .vocabulary import Vocabulary

_SHORT_FORMS = [
    (re.compile(r"\bcan'?t\b"), "cannot"),
    (re.compile(r"\b(is|are|was|were|has|have|had|does|do|did|could|would|should) ?n'?t\b"), r"\1 not"),
    (re.compile(r"\b(there|it|that)'s\b"), r"\1 is"),
    (re.compile(r"\bw/o\b"), "without"),
    (re.compile(r"(?<!\w)-ve\b|\(-\)"), "negative"),
    (re.compile(r"(?:^|(?<=[.,;(] )|(?<=\())\? ?(?=[a-z])|(?<= )\?(?=[a-z])"), "possible "),
]
_ABBREVIATION = re.compile(r"\b(?:vs|e\.g|i\.e|hx|[lr]t|z\. ?b|z\. ?n|v\. ?a)\.")
_SPACE_BEFORE_MARK = re.compile(r"\s(?=[,;:)]|\?(?![a-z])|\.(?!\d))|(?<=\()\s")
_BULLET = re.compile(r"(?:[-*\u2022>]+|\d{1,2}[.)](?!\d)) ?")
_HEADING = re.compile(r"(?:[\w/]+ ){0,3}[\w/]+ ?:")
_LIST_OPENING = re.compile(r"\b(?:of|for|following):$")
_SENTENCE_END = re.compile(r"\.(?!\d)|(?<!\d)\.|[;!\n\u2022]|(?<=\?)")
_FULL_STOP = re.compile(r"\.(?!\d)")
_FEW_WORDS = re.compile(r"(?:[\w-]+ ){0,4}")
_NEAR, _FAR = 60, 200  # characters; they bound the work at each place


class ClauseCutter:
    """`terms` are all that a text of this kind can name."""

    def __init__(self, vocabulary: Vocabulary, terms: Collection[Term]) -> None:
        mentions = either(*(term.phrases for term in terms))
        self._phrase = whole_words(either(*(either(term.near_misses, term.denials) for term in terms), mentions))
        cues, self._is_english = vocabulary.cues, vocabulary.language == "en"
        joining = either(cues.and_words, cues.or_words)
        self._mention = whole_words(mentions)
        self._after_mention = re.compile(rf"\b(?:{mentions})$")
        self._closing = re.compile(rf"\b(?:{cues.closing})$")
        dangling = either(cues.dangling, joining, cues.denial, cues.hedge, cues.history)
        self._dangling = re.compile(rf"(?:\b{dangling}|[,:(/-])$")
        self._side = whole_words(either(cues.left, cues.right, cues.both))
        self._continuation = whole_words(either(cues.continuation, joining, cues.denial_after, cues.hedge_after))
        self._opening = whole_words(cues.opening)
        self._list_goes_on = re.compile(rf"[^.;:\n]*?\b{either(cues.or_words)}\b")
        self._clause_break = whole_words(cues.clause_break)
        self._background = re.compile(rf"\b(?:{cues.background_headings}):")
        self._section = re.compile(rf"\b(?:{cues.report_headings}):|\n")
        answers = either(cues.denial, cues.denial_after, "yes|present|none|negative")
        self._answer = re.compile(rf"(?:\s?[?:=,(-]\s?|\s)({answers})\)?(?=$|[.,;\n]|\s{_HEADING.pattern})")
        self._no_answer = re.compile(r"\s(?:evidence|signs?|significant|definite|interval|change|longer|for|of|on)\b")

    def __call__(self, text: str) -> list[str]:
        lines = (" ".join(line.split()) for line in plain_text(text).split("\n"))
        text = _ABBREVIATION.sub(lambda match: match[0].replace(".", ""), "\n".join(lines).strip())
        text = self._answer.sub(self._as_answer, _SPACE_BEFORE_MARK.sub("", text))
        text = self._unwrap(text)
        for pattern, long_form in _SHORT_FORMS if self._is_english else ():
            text = pattern.sub(long_form, text)
        sentences = _SENTENCE_END.split(self._without_background(self._part_run_ons(text)))
        return [kept for each in sentences for clause in self._clause_break.split(each) if (kept := clause.strip())]

    def _as_answer(self, answer: re.Match[str]) -> str:
        """ "Pneumothorax - no" and "Pneumothorax? No" both become "pneumothorax: no."."""
        text, start, end = answer.string, answer.start(), answer.end()
        is_asked = self._after_mention.search(text[max(start - _NEAR, 0) : start].replace("\n", " ").rstrip())
        goes_on = text.startswith("\n", end) and (
            self._no_answer.match(text, end) or answer[0].strip()[0] not in "?:=-("
        )
        return f": {answer[1]}." if is_asked and not goes_on else answer[0]

    def _unwrap(self, text: str) -> str:
        """One line for each paragraph, with a full stop wherever a line ended a statement."""
        lines = re.split(r"(\n+)", text)
        parts, in_list = [_BULLET.sub("", lines[0], 1) if _BULLET.match(lines[0]) else lines[0]], False
        flat, before, place = text.replace("\n", " "), parts[0][-_NEAR:], len(lines[0])
        for breaks, line in zip(lines[1::2], lines[2::2], strict=True):
            place += len(breaks)
            after, place = flat[place : place + _FAR], place + len(line)
            if (bullet := _BULLET.match(line)) and not (line[0].isdigit() and self._dangling.search(before)):
                in_list = bool(_LIST_OPENING.search(before)) or (in_list and len(breaks) == 1)
                joint, line = " or " if in_list else "\n" if len(breaks) > 1 else ". ", line[bullet.end() :]
            elif re.search(r"\w-$", before):
                parts[-1], joint = parts[-1][: -1 if self._is_broken_word(before, line) else None], ""
            elif len(breaks) > 1:
                joint = " " if self._must_join(before, after) else "\n"
            else:
                joint = ". " if self._ends_statement(before, after, line) else " "
            in_list = in_list and bullet is not None
            parts += [joint, line]
            before = (before + joint + line)[-_NEAR:]
        return "".join(parts)

    def _is_broken_word(self, before: str, line: str) -> bool:
        """As in "pneumo-thorax", and not in "left-sided"."""
        cut = len(before) - 1
        return any(m.start() < cut < m.end() for m in self._mention.finditer(before[:-1] + line[:_NEAR]))

    def _must_join(self, before: str, after: str) -> bool:
        if before.endswith((".", "!", "?")):
            return False
        if (self._dangling.search(before) and not self._closing.search(before)) or self._continuation.match(after):
            return True
        return any(m.start() < len(before) < m.end() for m in self._phrase.finditer(f"{before} {after[:_NEAR]}"))

    def _ends_statement(self, before: str, after: str, line: str) -> bool:
        if before.endswith((".", "!", "?")) or self._must_join(before, after):
            return False
        if _HEADING.match(line):
            return True
        closes = self._after_mention.search(before) or self._closing.search(before)
        if not _FULL_STOP.search(after):  # a list of statements seldom has one, and wrapped prose does
            return bool(closes or self._opening.match(after) or self._side.match(after))
        if self._list_goes_on.match(after):  # a list of denials that has lost its commas
            return False
        following = self._mention.search(after, 0, _NEAR)
        lead = after[: following.start()] if following else ""
        names_another = following and _FEW_WORDS.fullmatch(lead) and not self._continuation.search(lead)
        return bool(self._opening.match(after) or (names_another and (closes or lead.startswith("large "))))

    def _part_run_ons(self, text: str) -> str:
        """Statements whose line breaks were lost, as in "no pneumothorax large left effusion"."""
        starts = [0]
        for opening in self._opening.finditer(text):
            start = opening.start()
            before, after = text[max(start - _NEAR, 0) : start].rstrip(), text[start : start + _FAR]
            if not before or not before[-1].isalpha() or self._list_goes_on.match(after):
                continue
            closes = self._closing.search(before) or self._after_mention.search(before)
            if closes and not self._must_join(before, after):
                starts.append(start)
        return ". ".join(text[start:end] for start, end in itertools.pairwise([*starts, len(text)]))

    def _without_background(self, text: str) -> str:
        """Such a section runs to the next heading or paragraph. If there is none, it is one sentence long."""
        parts, start, has_sections = [], 0, True
        while heading := self._background.search(text, start):
            section = self._section.search(text, heading.end()) if has_sections else None
            has_sections = section is not None
            end = section or _SENTENCE_END.search(text, heading.end())
            parts.append(text[start : heading.start()])
            start = end.start() if end else len(text)
        return ". ".join([*parts, text[start:]])
