"""Values from a DICOM header, as equipment writes them and not only as the standard allows."""

import math
from typing import Any


def text_of(dataset: Any, keyword: str) -> str:
    """A plain tag's text. It is read raw, since pydicom would refuse an irregular value, or print it in a warning."""
    value = getattr(dataset.get_item(keyword), "value", None)
    if isinstance(value, bytes):
        return value.decode("latin-1").strip("\0 ")
    return "" if value is None else str(value) if isinstance(value, str | int | float) else "\\".join(map(str, value))


def numbers_of(dataset: Any, keyword: str) -> list[float]:
    """A decimal or integer string's values. A decimal comma is accepted, and what is no number becomes NaN."""
    text = text_of(dataset, keyword)
    return [_number(part) for part in text.split("\\")] if text.strip("\\ ") else []


def _number(text: str) -> float:
    try:
        number = float(text.replace(",", "."))
    except ValueError:
        return math.nan
    return number if math.isfinite(number) else math.nan


def frame_settings(dataset: Any, frame: int, group: str) -> Any:
    """Files of the enhanced kinds keep a group of settings per frame, or in a group that all frames share."""
    own = list(dataset.get("PerFrameFunctionalGroupsSequence") or [])[frame : frame + 1]
    for groups in (*own, *(dataset.get("SharedFunctionalGroupsSequence") or [])):
        if groups.get(group):
            return groups.get(group)[0]
    return dataset
