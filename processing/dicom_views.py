"""Which view an image shows, and what a DICOM header says about that."""

import re
from collections.abc import Sequence
from typing import Any

_POSITIONS = {
    "lateral": r"l[lr]?|rl|.*\blat(eral)?\b.*|swimmers",
    "pa": r"pa\b.*|postero-?anterior",
    "ap": r"ap\b.*|antero-?posterior",
    "frontal": r"frontal",
    "figure": r"figure",
}
_FRONTAL = ("pa", "frontal", "ap")


def position_named(name: str) -> str:
    """`pa`, `ap`, `frontal`, `lateral`, `figure` or `unknown`, for a DICOM View Position or a table's word."""
    name = name.strip().lower()
    return next((position for position, pattern in _POSITIONS.items() if re.fullmatch(pattern, name)), "unknown")


def view_of(position: str) -> str:
    return "frontal" if position in _FRONTAL else position


def frontal_first(positions: Sequence[str]) -> list[int]:
    """An order in which the first two show the most: a frontal (PA before AP), a lateral, then the rest."""
    ranks = {position: rank for rank, position in enumerate((*_FRONTAL, "unknown"))}
    order = sorted(range(len(positions)), key=lambda index: ranks.get(positions[index], len(ranks)))
    laterals = [index for index in order[1:] if positions[index] == "lateral"][:1]
    return [*order[:1], *laterals, *(index for index in order[1:] if index not in laterals)]


def position_of(dataset: Any) -> str:
    coded = [code.get("CodeMeaning") for code in dataset.get("ViewCodeSequence") or []]
    for name in (dataset.get("ViewPosition"), *coded):
        if (position := position_named(str(name or ""))) != "unknown":
            return position
    # The direction in which the rows run: across the body in a frontal view, through it in a lateral one.
    direction = str((dataset.get("PatientOrientation") or [""])[0])[:1]
    return {"L": "frontal", "R": "frontal", "A": "lateral", "P": "lateral"}.get(direction, "unknown")
