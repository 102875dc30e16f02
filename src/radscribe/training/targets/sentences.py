"""One sentence of a real report: what it means, and the other things that it can be made to say.

The edits are rules for English, and can go wrong. So each result is read again, and counts only for what it then means.
"""

import functools
import re
from collections.abc import Iterator
from typing import NamedTuple

from radscribe.processing.checker import UNMEASURED, has_grade
from radscribe.processing.reader import read_report
from radscribe.processing.text import REDACTED
from radscribe.processing.vocabulary import ENGLISH, Vocabulary

_MOST_WORDS = 16

# No head measures how much of a finding there is, what shape it has or how old it is.
_DEGREE = "|".join([*ENGLISH.grades.values(), "very|somewhat|relatively|rather|quite|fairly|significant(?:ly)?"])
_KIND = (
    r"patchy|streaky|linear|curvilinear|(?:sub)?segmental|discoid|band-?like|plate-?like|hazy|vague|subtle|faint|dense"
    r"|focal|diffuse|scattered|multifocal|multi-?level|multiple|several|a few|few|some|chronic|old|healed|remote|early"
    r"|benign|residual|ill-defined|age-related|s-shaped"
)
_DETAIL = re.compile(rf"\b(?:{_DEGREE}|{_KIND})(?:[ -](?:to|and)[ -](?:{_DEGREE}|{_KIND}))?(?:[ -]sized)?,? ", re.I)
_ZONE = (
    r"(?:(?:upper|mid(?:dle)?|lower) ?(?:lobes?|zones?|lung(?: zones?| fields?)?s?)|(?:lung )?(?:bases?|apex|apices))"
)
_SIDE = r"(?:left|right|bilateral|both)"
_PLACE_AFTER = re.compile(
    rf" (?:(?:with)?in|at|on) (?:the )?(?:{_SIDE}(?: (?:{_ZONE}|lungs?|sides?))?|{_ZONE})(?=\.| and\b)| bilaterally",
    re.I,
)
_ZONE_BEFORE = re.compile(rf"\b(?:{_ZONE}|bas(?:al|ilar)|apical) (?=\w)", re.I)
_SIDE_BEFORE = re.compile(r"\b(?:left|right|bilateral|bibas(?:al|ilar))(?:[ -]sided)? ", re.I)
_ONE_SIDE = re.compile(r"\b(?:left|right)\b", re.I)

# These lean on another sentence or a second study, or name a cause or a part that no head tells.
_SAYS_MORE = re.compile(
    r"\b(?:otherwise|specifically|other|additional|also|this|these|it|which|remain\w*|frontal|lateral|views?|age"
    r"|borderline|upper limits?|top normal|emphysema\w*|copd|obstructive|failure|chf|mass(?:es)?|secondary|due"
    r"|consistent|compatible|suggest\w*|represent\w*|reflect\w*|likely|probabl[ey]|versus|crowding|osteophytes?"
    r"|end-?plates?|lumbar|thoracolumbar|arch|ribs?|eventration|dextro\w*|levo\w*|flatten\w*|lingula\w*|patient'?s?"
    r"|[ad]e?scending|prior|previous|sequelae?)\b",
    re.I,
)
_BAD_GRAMMAR = re.compile(
    r"\bis no [\w ]*(?:ies|ions|ces)\b|\bare no [\w ]*(?:ity|ion|ax)\b|\b(?:is|are|an?|the|of)\.$"
    r"|\b[Tt]here (?!is|are|may)|(?<!left )(?<!right )(?<!Left )(?<!Right )hemidiaphragm\b"
)
_SEVERAL = re.compile(r"\b(?:effusions|opacities|granulomas|nodules|lesions|fractures)\b", re.I)

_OPENING = re.compile(r"^(?:There (?:is|are|may be)|Possible) ")
_VERB = re.compile(r"\b(?:is|are|appears?|ha(?:s|ve)|may|shows?|demonstrates?)\b", re.I)
_IS_SEEN = re.compile(r" (?:(?:is|are) )?(?:also )?(?:noted|seen|present|identified|demonstrated|visualized|evident)\b")


class Stated(NamedTuple):
    """A finding that a text states, or is to state."""

    name: str
    is_hedged: bool = False
    side: str | None = None
    zone: str | None = None


class Meaning(NamedTuple):
    """`denied` holds the findings that it denies by name, and its broad statements."""

    stated: frozenset[Stated] = frozenset()
    denied: frozenset[str] = frozenset()

    @property
    def names(self) -> frozenset[str]:
        return self.denied.union(each.name for each in self.stated)


class Sentence(NamedTuple):
    """`heading` is the one that it stands under, such as "LUNGS:", if any."""

    text: str
    heading: str = ""


@functools.lru_cache(maxsize=200_000)
def meaning_of(sentence: Sentence, vocabulary: Vocabulary) -> Meaning:
    claims = read_report(f"{sentence.heading} {sentence.text}".strip(), vocabulary)
    names = claims.stated.intersection(vocabulary.tracked) or claims.stated  # a tube is also a support device
    stated = (
        Stated(name, claim.state == "uncertain", claim.side, claim.zone)
        for name, claim in claims.findings.items()
        if name in names
    )
    return Meaning(frozenset(stated), claims.denied.union(claims.broad))


@functools.lru_cache(maxsize=200_000)
def is_checkable(sentence: Sentence, vocabulary: Vocabulary) -> bool:
    """Whether it only states or only denies findings, and says nothing that a head could not back.

    A head tells that a device is there and not which it is, so a report's own words for one always say too much.
    """
    text, meaning = sentence.text, meaning_of(sentence, vocabulary)
    claims = read_report(text, vocabulary)
    if bool(meaning.stated) == bool(meaning.denied) or claims.comparison or claims.measurement:
        return False
    if len(text.split()) > _MOST_WORDS or any(each.search(text) for each in (REDACTED, _SAYS_MORE, _BAD_GRAMMAR)):
        return False
    if UNMEASURED.search(text) or (meaning.denied and (_ONE_SIDE.search(text) or has_grade(text, vocabulary))):
        return False
    if meaning.stated and _SEVERAL.search(text) and all(each.side != "bilateral" for each in meaning.stated):
        return False
    is_graded = any(claim.grade for claim in claims.findings.values())
    return not (is_graded or any(each.name in vocabulary.devices for each in meaning.stated))


@functools.lru_cache(maxsize=100_000)
def forms_of(sentence: Sentence, vocabulary: Vocabulary) -> tuple[Sentence, ...]:
    """The checkable sentences that it gives about the same findings: with or without a place, and plain or hedged."""
    meaning = meaning_of(sentence, vocabulary)
    texts = _edited(sentence.text) if meaning.stated else [sentence.text]
    forms = (sentence._replace(text=text) for text in dict.fromkeys(texts))
    return tuple(
        form for form in forms if meaning_of(form, vocabulary).names == meaning.names and is_checkable(form, vocabulary)
    )


def _edited(text: str) -> Iterator[str]:
    plain = _tidied(re.sub(r"^An? ", "", _IS_SEEN.sub("", _DETAIL.sub("", text))))
    without_zone = re.sub(rf"\b(left|right) {_ZONE_BEFORE.pattern}", r"\1-sided ", plain, flags=re.I)
    without_place = _SIDE_BEFORE.sub("", _ZONE_BEFORE.sub("", _PLACE_AFTER.sub("", plain)))
    for placed in map(_tidied, (plain, without_zone, without_place)):
        for sided in (placed, _tidied(_ONE_SIDE.sub(_other_side, placed))):
            yield sided
            if hedge := hedged(sided):
                yield hedge


def _other_side(found: re.Match[str]) -> str:
    return "right" if found[0].lower() == "left" else "left"


def _tidied(text: str) -> str:
    text = re.sub(r"\b([Aa])n? (?=(\w))", lambda found: found[1] + ("n " if found[2] in "aeiou" else " "), text)
    return text[:1].upper() + text[1:]


def _lowered(text: str) -> str:
    return text if text[1:2].isupper() else text[:1].lower() + text[1:]


def hedged(text: str) -> str | None:
    """`None` if the rules know no way to hedge it."""
    if re.search(r"\b(?:may|possibl[ey]|questionable)\b", text, re.I):
        return None
    if _VERB.search(text):
        hedge, count = re.subn(r"\b(?:is|are|appears?)\b(?: to be)?", "may be", text)
        return hedge if count == 1 else None
    return None if re.search(r"(?:ed|ous|ic|low|ent)\.$", text) else f"Possible {_lowered(text)}"


def place_in(text: str) -> str | None:
    """Its last words, if they give a place, as "in the left lower zone" does."""
    found = _PLACE_AFTER.search(text)
    return found[0].strip() if found and text[found.end() :] == "." else None


def placed(sentence: Sentence, place: str) -> Sentence | None:
    """A sentence that only names a finding, with a place after it."""
    return sentence._replace(text=f"{sentence.text.removesuffix('.')} {place}.") if noun_phrase(sentence.text) else None


def joined(first: Sentence, second: Sentence) -> Sentence | None:
    """One sentence of two that only name a finding each, under the opening of the first."""
    thing = noun_phrase(second.text)
    if thing is None or noun_phrase(first.text) is None or first.heading != second.heading:
        return None
    if " and " in f"{first.text} {thing}" or (re.match("an? ", thing) and not first.text.startswith("There")):
        return None
    return first._replace(text=f"{first.text.removesuffix('.')} and {thing}.")


def noun_phrase(text: str) -> str | None:
    """What "There is ..." or "Possible ..." says is there. `None` for a sentence with a verb of its own."""
    thing = _lowered(_OPENING.sub("", text)).removesuffix(".")
    return None if _VERB.search(thing) or thing.endswith("ed") else thing
