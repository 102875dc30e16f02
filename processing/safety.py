"""The notice and the warnings that go with a model's text."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from .claims import read_report
from .vocabulary import Vocabulary

NOTICE = "For research only: a qualified person must check every output against the image."
REFUSAL = "No text was written, because this is not the kind of image that the model was trained on."
DISAGREEMENT = "The text and the findings disagree."
NO_FRONTAL = "The study has no frontal view, and most findings cannot be judged without one."
UNVERIFIED = "This full caption is unverified: it may name a disease or a side that the image does not show."

_SAYS_NOTHING = ("", "OT", "SC")  # "other" and "secondary capture"
_TAG_NAMES = {"Modality": "modality", "BodyPartExamined": "body part"}


def image_warnings(
    unlike: Sequence[bool],
    inverted: Sequence[bool],
    tags: Sequence[Mapping[str, str]],
    meant_for: Mapping[str, Sequence[str]],
    notes: Sequence[Sequence[str]] = (),
) -> Iterator[str]:
    """All but `meant_for` have an entry per view."""
    for number, (is_unlike, is_inverted, own) in enumerate(zip(unlike, inverted, tags, strict=True), start=1):
        image = f"View {number}" if len(tags) > 1 else "The image"
        if is_unlike:
            cause = " It may be inverted: the model expects bone to be bright." * bool(is_inverted)
            yield f"{image} is unlike those that the model was trained on, so the text may mean nothing.{cause}"
        elif is_inverted:
            yield f"{image} looks inverted: the model expects bone to be bright."
        for keyword, value in foreign_tags(own, meant_for).items():
            yield f"{image} has the {tag_in_words(keyword, value)}, which the model was not trained on."
        for note in notes[number - 1] if notes else ():
            yield f"{image} has a fault in its header: {note}."


def tag_in_words(keyword: str, value: str) -> str:
    stated = value if re.fullmatch(r"[A-Z_ ]{1,16}", value) else "another"  # free text could name anyone
    return f"DICOM {_TAG_NAMES[keyword]} {stated}"


def foreign_tags(tags: Mapping[str, str], meant_for: Mapping[str, Sequence[str]]) -> dict[str, str]:
    """The tags of an image that say it is of a kind that the model is not meant for."""
    stated = {keyword: tags[keyword] for keyword in meant_for if tags.get(keyword, "") not in _SAYS_NOTHING}
    return {
        keyword: value for keyword, value in stated.items() if not any(name in value for name in meant_for[keyword])
    }


def facet_warnings(claims: Mapping[str, Mapping[str, Any]]) -> Iterator[str]:
    """Where a caption follows the caller or a DICOM header, and the model is sure of something else."""
    for facet, claim in claims.items():
        if claim["seen"] and claim["value"] and claim["seen"] != claim["value"]:
            yield f"The {facet} is given as {claim['value']}, but the image looks like {claim['seen']}."


def finding_warnings(
    text: str, states: Mapping[str, bool], vocabulary: Vocabulary, sides: Mapping[str, str | None] | None = None
) -> Iterator[str]:
    """`states` are the findings that the decoder was told of, and `sides` where it was told that they are."""
    if not states:
        return
    if not (claims := read_report(text, vocabulary)).readable:
        yield "The text was not checked against the findings, since the model's vocabulary cannot read it."
        return
    stated = {name: name in claims.stated for name in states if name in vocabulary.tracked}
    if missed := [name for name, is_stated in stated.items() if states[name] and not is_stated]:
        yield f"{DISAGREEMENT} Flagged, but not in the text: {', '.join(missed)}."
    if unbacked := [name for name, is_stated in stated.items() if is_stated and not states[name]]:
        yield f"{DISAGREEMENT} In the text, but not flagged: {', '.join(unbacked)}."
    for name, side in (sides or {}).items():
        if states.get(name) and stated.get(name) and (written := claims.findings[name].side) not in (None, side):
            yield f"{DISAGREEMENT} {name} is {written} in the text, but flagged as {side or 'of no known side'}."
