"""How many pixels an image may have, and which stored value is white when its file does not say."""

import numpy as np

MAX_PIXELS = 125_000_000
MAX_PROPORTION = 100


def check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise ValueError(f"{width} x {height} pixels is over the limit of {MAX_PIXELS // 10**6} megapixels")
    if max(width, height) > MAX_PROPORTION * min(width, height) > 0:
        raise ValueError(f"{width} x {height} pixels is over the limit of {MAX_PROPORTION} to 1 in its proportions")


def stretch(values: np.ndarray, counted: np.ndarray | None = None) -> np.ndarray:
    """From 0 to 1 over the range of the values, or of the `counted` ones."""
    sample = values if counted is None or not counted.any() else values[counted]
    low, high = float(sample.min()), float(sample.max())
    if not np.isfinite(high - low):
        raise ValueError(f"pixels run from {low} to {high}")
    return np.clip((values.astype(np.float32) - low) / (high - low or 1), 0, 1)


def from_unsigned(values: np.ndarray) -> np.ndarray:
    """From 0 to 1. 10 to 15 bits are often stored in 16, so the brightest pixel tells the depth.

    Labels burned in at 65,535 do not count. Values that cover less than half of their depth are stretched.
    """
    high = int(values.max())
    if high <= 255:
        return values / np.float32(255)
    if high <= 65535 and not (values[:1] % 257).any() and not (values % 257).any():  # 8 bits, widened
        return values / np.float32(65535)
    counted = None
    if high == 65535 and 255 < (below := int(values.max(where=values < high, initial=0))) < 2**14:
        high, counted = below, values < 65535
    white = 2 ** high.bit_length() - 1
    if high - int(values.min()) < white / 2:
        return stretch(values, counted)
    return np.minimum(values / np.float32(white), 1)
