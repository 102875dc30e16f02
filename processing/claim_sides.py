"""Gives each side that a clause names to the finding that it is said of."""

import bisect
import re
from collections.abc import Iterable, Sequence
from typing import Literal

from .claim_states import Mention
from .english_cues import Cues
from .phrase_patterns import either, named, whole_words

Side = Literal["left", "right", "bilateral"]

_SIDES: dict[str | None, Side] = {"left": "left", "right": "right", "bilateral": "bilateral"}
_REACH = 120  # characters


def one_side(sides: Iterable[Side | None]) -> Side | None:
    """Left and right together are bilateral."""
    named_sides = {side for side in sides if side}
    return "bilateral" if len(named_sides) > 1 else next(iter(named_sides), None)


class SideFinder:
    def __init__(self, cues: Cues) -> None:
        self._side = named(none=cues.no_side, left=cues.left, right=cues.right, bilateral=cues.both)
        self._organ_side = whole_words(cues.organ_side)
        self._another_thing = whole_words(cues.another_thing)
        self._explanation = whole_words(cues.explanation)
        self._and = whole_words(cues.and_words)
        self._pause = re.compile(
            rf",|\b{either(cues.and_words, cues.or_words, cues.another_thing, cues.explanation)}\b"
        )
        self._pairing = re.compile(rf"/| ?,? {either(cues.and_words, cues.or_words)} (?:\w+ )?")

    def named_in(self, clause: str) -> list[tuple[Side, int, int]]:
        found = self._side.finditer(clause)
        return [(_SIDES[word.lastgroup], *word.span()) for word in found if word.lastgroup in _SIDES]

    def __call__(self, clause: str, mentions: Sequence[Mention]) -> list[Side | None]:
        """A side for each mention. Mentions that overlap, as "interstitial opacity" has two, share theirs."""
        spans: list[list[int]] = []
        for mention in mentions:
            if spans and mention.start <= spans[-1][1] + 1:
                spans[-1][1] = max(spans[-1][1], mention.end)
            else:
                spans.append([mention.start, mention.end])
        sides: list[list[Side]] = [[] for _ in spans]
        starts, follows = [start for start, _ in spans], set()
        for side, start, end in self.named_in(clause):
            if self._organ_side.match(clause, start):
                continue
            if (owner := self._owner(clause, spans, bisect.bisect_right(starts, start) - 1, start, end)) is not None:
                sides[owner].append(side)
                if start >= spans[owner][1]:
                    follows.add(owner)

        links = [clause[spans[place][1] : spans[place + 1][0]] for place in range(len(spans) - 1)]
        for place, link in reversed(list(enumerate(links))):  # "scarring or atelectasis on the left"
            if not sides[place] and place + 1 in follows and self._shares(link):
                sides[place] = sides[place + 1]
                follows.add(place)
        for place, link in enumerate(links):  # "left opacity, which may be atelectasis"
            if not sides[place + 1] and self._shares(link):
                sides[place + 1] = sides[place]
        return [one_side(sides[bisect.bisect_right(starts, mention.start) - 1]) for mention in mentions]

    def _owner(self, clause: str, spans: Sequence[Sequence[int]], last: int, start: int, end: int) -> int | None:
        """`last` is the last mention that starts before the side does."""
        if last >= 0 and start < spans[last][1]:
            return last
        behind = clause[spans[last][1] : start] if last >= 0 and start - spans[last][1] < _REACH else None
        ahead = (
            clause[end : spans[last + 1][0]] if last + 1 < len(spans) and spans[last + 1][0] - end < _REACH else None
        )
        if ahead is not None and not self._pause.search(ahead) and (behind is None or self._pause.search(behind)):
            return last + 1
        if (
            behind is not None
            and self._is_same_thing(behind)
            and (not self._and.search(behind) or self._side.search(behind))
        ):
            return last
        return last + 1 if ahead is not None and self._is_same_thing(ahead) else None

    def _is_same_thing(self, between: str) -> bool:
        return not self._another_thing.search(self._explanation.sub("", between))

    def _shares(self, link: str) -> bool:
        return len(link) < _REACH and bool(self._pairing.fullmatch(link) or self._explanation.search(link))
