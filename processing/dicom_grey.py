"""The standard's way from stored values to grey levels. An unusable hint gives way to the next, with a note."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from .dicom_values import frame_settings, numbers_of
from .pixel_ranges import from_unsigned, stretch

_MOST_SATURATED = 0.99  # a window that makes more of the pixels black, or more of them white, has missed the image
_SMOOTHER = 0.9


def stored_values(raw: np.ndarray, dataset: Any, notes: list[str]) -> np.ndarray:
    """The Bits Stored of each cell, which end at the High Bit. The other bits may hold an overlay, or anything."""
    size, bits, high = 8 * raw.itemsize, dataset.BitsStored, dataset.get("HighBit")
    if not 1 < bits < size:
        return raw
    lowest = (raw << (size - bits)) >> (size - bits)
    if isinstance(high, int) and bits <= high < size:
        if not np.array_equal(lowest, raw) or not (raw & (2 ** (high + 1 - bits) - 1)).any():
            return (raw << (size - 1 - high)) >> (size - bits)
        notes.append("its High Bit does not fit its pixels, so it was ignored")
    elif not np.array_equal(lowest, raw) and _roughness(raw) < _SMOOTHER * _roughness(lowest):
        # Cutting off an overlay makes an image smoother. Cutting off part of its values makes them wrap around.
        notes.append("its pixels use more bits than its Bits Stored, so that was ignored")
        return raw
    return lowest


def _roughness(values: np.ndarray) -> float:
    rows = values[:: 1 + len(values) // 256].astype(np.float32)
    return float(np.abs(np.diff(rows, axis=1)).sum() + np.abs(np.diff(rows, axis=0)).sum())


def grey_levels(stored: np.ndarray, dataset: Any, frame: int, notes: list[str]) -> np.ndarray:
    """From 0 to 1, bone bright."""
    counted = _not_padding(stored, dataset)
    values = _modality_values(
        stored, frame_settings(dataset, frame, "PixelValueTransformationSequence"), dataset, notes
    )
    for name, shown in _voi_choices(values, frame_settings(dataset, frame, "FrameVOILUTSequence"), dataset):
        if shown is not None and _shows_something(shown if counted is None else shown[counted]):
            break
        notes.append(
            f"its {name} {'is damaged' if shown is None else 'shows nothing of the image'}, so it was not used"
        )
    else:
        shown = _without_hints(stored, values, counted, dataset)
    if dataset.PhotometricInterpretation == "MONOCHROME1" or dataset.get("PresentationLUTShape") == "INVERSE":
        shown = 1 - shown
    if counted is not None:  # padding at the end of the image's own range may as well be part of the image
        inside, outside = stored[counted], stored[~counted]
        if int(outside.min()) > int(inside.max()) + 1 or int(outside.max()) < int(inside.min()) - 1:
            shown = shown * counted
    return shown


def _shows_something(shown: np.ndarray) -> bool:
    low, high = shown.min(), shown.max()
    return bool(
        high - low > 1 / 255 and max((shown <= 1 / 512).mean(), (shown >= 1 - 1 / 512).mean()) <= _MOST_SATURATED
    )


def _not_padding(stored: np.ndarray, dataset: Any) -> np.ndarray | None:
    """`None` if no pixel is padding, or all are."""
    ends = [dataset.get(keyword) for keyword in ("PixelPaddingValue", "PixelPaddingRangeLimit")]
    if not isinstance(ends[0], int):
        return None
    # They are often written unsigned for signed pixels, or the other way round.
    limits = np.array([end for end in ends if isinstance(end, int)])
    limits = limits.astype(f"{stored.dtype.kind}2") if stored.dtype.kind in "iu" else limits
    counted = (stored < limits.min()) | (stored > limits.max())
    return counted if counted.any() and not counted.all() else None


def _modality_values(stored: np.ndarray, settings: Any, dataset: Any, notes: list[str]) -> np.ndarray:
    for item in (settings.get("ModalityLUTSequence") or [])[:1]:
        if (looked_up := _look_up(stored, item, dataset)) is not None and np.ptp(looked_up[0]):
            return looked_up[0]
        notes.append("its modality table is damaged or misses its pixels, so it was not used")
    slope, intercept = (
        (numbers_of(settings, "RescaleSlope") or [1])[0],
        (numbers_of(settings, "RescaleIntercept") or [0])[0],
    )
    if not slope or math.isnan(slope + intercept):
        notes.append("its rescale slope or intercept cannot be used, so it was ignored")
        slope, intercept = slope if slope and not math.isnan(slope) else 1, 0 if math.isnan(intercept) else intercept
    return stored.astype(np.float32) * slope + intercept


def _look_up(values: np.ndarray, item: Any, dataset: Any) -> tuple[np.ndarray, int] | None:
    """The table's entry for each value, and the entry that stands for white. `None` if the table is damaged."""
    try:
        (entries, first, bits), data = item.LUTDescriptor, item.LUTData
        entries = entries % 2**16 or 2**16
        if not isinstance(data, bytes):
            data = np.array(data, np.int64, ndmin=1).astype("<u2").tobytes()
        elif dataset.original_encoding[1] is False:
            data = np.frombuffer(data, ">u2").astype("<u2").tobytes()
        is_packed = bits <= 8 and len(data) in (entries, entries + 1)  # two entries in each word
        table = np.frombuffer(data, "u1" if is_packed else "<u2")[:entries].astype(np.float32)
    except (AttributeError, TypeError, ValueError):
        return None
    if len(table) < max(entries - 1, 2):
        return None
    first -= 2**16 * (first >= 2**15 and values.max() < first)  # a signed number that was written unsigned
    top = int(table.max())  # the stated depth is often wrong, in either direction
    depth = bits if bits - 1 <= top.bit_length() <= bits else top.bit_length()
    return table[np.clip(np.rint(values.astype(np.float32)) - first, 0, len(table) - 1).astype(np.intp)], 2**depth - 1


def _voi_choices(values: np.ndarray, settings: Any, dataset: Any) -> Iterator[tuple[str, np.ndarray | None]]:
    """The image through each VOI table and then each window, or `None` for one that is damaged."""
    for item in settings.get("VOILUTSequence") or dataset.get("VOILUTSequence") or []:
        looked_up = _look_up(values, item, dataset)
        yield "VOI table", looked_up and looked_up[0] / max(looked_up[1], 1)
    function = settings.get("VOILUTFunction")
    for centre, width in zip(numbers_of(settings, "WindowCenter"), numbers_of(settings, "WindowWidth"), strict=False):
        if math.isnan(centre) or not width > 0:
            yield "window", None
        elif function == "SIGMOID":
            yield "window", 0.5 + 0.5 * np.tanh(2 * (values - centre) / width)
        else:
            if function != "LINEAR_EXACT" and width > 1:
                centre, width = centre - 0.5, width - 1
            yield "window", np.clip((values - centre) / width + 0.5, 0, 1)


def _without_hints(stored: np.ndarray, values: np.ndarray, counted: np.ndarray | None, dataset: Any) -> np.ndarray:
    if stored.dtype.kind == "u" and not dataset.get("PixelPaddingValue") and np.array_equal(values, stored):
        if stored.dtype == np.uint8:
            return values / (2 ** max(dataset.BitsStored, int(stored.max()).bit_length()) - 1)
        if stored.max() > 127:
            return from_unsigned(stored)  # as in a PNG file with the same values
    elif counted is not None and stored.dtype.kind in "iu" and np.array_equal(values, stored):
        inside = stored[counted]
        if (
            inside.min() >= 0 and inside.max() > 127
        ):  # the sign, or the top of the range, is there for the padding alone
            return from_unsigned(np.where(counted, stored, inside.min()))
    return stretch(values, counted)
