"""The parts from which phrases are built. A pattern is a regular expression over lower-case text."""

import re
from dataclasses import dataclass

NEVER = "(?!)"


@dataclass(frozen=True)
class Term:
    """How a finding or a disease is named.

    Args:
        phrases: What names it.
        near_misses: Phrases that hold one of those and mean something else.
        denials: Phrases that deny it with no denial word, such as "normal lung volumes".
        structure: An organ that has this finding when it is said to be too large.
        sided: It can lie on the left or on the right.
        device: It is no disease, so it leaves "No Finding" standing.
    """

    phrases: str
    near_misses: str = NEVER
    denials: str = NEVER
    structure: str = NEVER
    sided: bool = True
    device: bool = False


def either(*patterns: str) -> str:
    return "(?:" + "|".join(kept) + ")" if (kept := [each for each in patterns if each != NEVER]) else NEVER


def gap(words: int) -> str:
    """Up to so many words, each with its space."""
    return rf"(?:[\w/-]+ ){{0,{words}}}?"


def whole_words(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"\b(?:{pattern})(?!\w)")


def named(**patterns: str) -> re.Pattern[str]:
    """A match's `lastgroup` says which pattern it is of. At one place in the text, the first that matches wins."""
    return whole_words("|".join(f"(?P<{name}>{pattern})" for name, pattern in patterns.items()))
