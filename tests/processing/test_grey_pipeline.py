"""One picture, in the ways that equipment stores it."""

import random

import numpy as np
import pydicom
import pytest
from helpers import dicom, encoded
from PIL import Image

from radscribe.processing import read_image

_ROWS, _COLUMNS = np.mgrid[:64, :64]
PICTURE = np.rint(127.5 + 127.5 * np.sin(_ROWS / 11) * np.cos(_COLUMNS / 7)).astype(np.uint8)
PICTURE[:2] = 0
TWELVE = np.rint(PICTURE * (4095 / 255)).astype("u2")
RAMP = np.arange(4096)


def table(entries, bits, data, first=0):
    item = pydicom.Dataset()
    item.add_new("LUTDescriptor", "US", [entries % 2**16, first % 2**16, bits])
    item.add_new("LUTData", "OW", data)
    return [item]


def gap(image):
    assert image.size == (64, 64)
    return np.abs(np.asarray(image).astype(int) - PICTURE).mean()


def encode(rng):
    """A valid file, with a random choice at each step of the pipeline."""
    bits, signed, inverse = rng.choice([8, 10, 12, 14, 16]), rng.random() < 0.4, rng.random() < 0.4
    is_padded = bits > 8 and rng.random() < 0.4
    low = -(2 ** (bits - 1)) * signed + 40 * is_padded
    span, shown = 2**bits - 1 - 40 * is_padded, (255 - PICTURE if inverse else PICTURE) / 255
    stored, tags = np.rint(low + shown * span).astype(int), {}
    if is_padded:
        stored[0], stored[1] = low - 40, low - 35
        tags["padding"] = (low - 40, low - 35)

    start, width = low, span
    if (step := rng.choice(["none", "rescale", "table"])) == "rescale":
        slope, intercept = rng.choice([1, 2, 3]), rng.choice([0, -1024, 100])
        start, width, tags = (
            low * slope + intercept,
            span * slope,
            tags | {"RescaleSlope": slope, "RescaleIntercept": intercept},
        )
    elif step == "table":
        tags["ModalityLUTSequence"] = table(span + 1, 16, np.linspace(0, 4095, span + 1).astype("<u2").tobytes(), low)
        start, width = 0, 4095
    fits_a_table = width < 2**16 and -(2**15) <= start < 2**15
    # Beside padding the picture does not fill the stored range, so only a window or table can say where black is.
    if (step := rng.choice(["none", "window", "table"][is_padded : 2 + fits_a_table])) == "window":
        tags |= {"WindowCenter": [start + (width + 1) / 2, 7], "WindowWidth": [width + 1, 3]}
    elif step == "table":
        depth = rng.choice([8, 12, 16])
        entries = np.linspace(0, 2**depth - 1, width + 1).astype("u1" if depth == 8 and rng.random() < 0.5 else "<u2")
        tags["VOILUTSequence"] = table(
            width + 1, depth, entries.tobytes().ljust(entries.nbytes + entries.nbytes % 2), start
        )

    if (shape := rng.choice(["square", "tall", "wide"])) != "square":
        pairs = stored.reshape(32, 2, 64).mean(1) if shape == "tall" else stored.reshape(64, 32, 2).mean(2)
        stored, sides = pairs.astype(int), [2, 1] if shape == "tall" else [1, 2]
        tags[rng.choice(["PixelSpacing", "ImagerPixelSpacing", "PixelAspectRatio"])] = sides
    shift = rng.randint(0, 16 - bits) if rng.random() < 0.4 else 0
    cells = (stored % 2**bits) << shift
    if bits + shift < 16 and rng.random() < 0.4:  # an overlay in a spare bit
        cells[10:14, 5:20] |= 2**15
    padding = tags.pop("padding", None)
    tags |= {"BitsStored": bits, "HighBit": bits - 1 + shift}
    if padding:
        tags |= {"PixelPaddingValue": padding[0], "PixelPaddingRangeLimit": padding[1]}
    return dicom(cells.astype("u2").view("i2" if signed else "u2"), "MONOCHROME1" if inverse else "MONOCHROME2", **tags)


def test_every_valid_encoding_reads_back_without_a_warning():
    for seed in range(400):
        image = read_image(encode(random.Random(seed)))
        assert gap(image) < 4 and not image.info["notes"], seed


WINDOW = {"WindowCenter": 2048, "WindowWidth": 4096}
DEFECTS = {
    "a table says 16 bits and holds 12": (
        dicom(TWELVE, bits=12, VOILUTSequence=table(4096, 16, RAMP.astype("<u2").tobytes())),
        None,
    ),
    "a table says 8 bits and holds 12": (
        dicom(TWELVE, bits=12, VOILUTSequence=table(4096, 8, RAMP.astype("<u2").tobytes())),
        None,
    ),
    "an empty table": (dicom(TWELVE, bits=12, VOILUTSequence=table(4096, 12, b""), **WINDOW), "VOI table is damaged"),
    "a short table": (dicom(TWELVE, bits=12, VOILUTSequence=table(4096, 12, bytes(100))), "VOI table is damaged"),
    "a table beside the pixels": (dicom(TWELVE, bits=12, VOILUTSequence=table(2, 8, b"\0\xff", 9000)), "shows nothing"),
    "a broken modality table": (dicom(TWELVE, bits=12, ModalityLUTSequence=table(4096, 16, b"")), "modality table"),
    "a slope of 0": (dicom(TWELVE, bits=12, RescaleSlope=0, **WINDOW), "rescale slope"),
    "a decimal comma": (
        dicom(TWELVE, bits=12, WindowCenter="2047.5", WindowWidth=4096).replace(b"2047.5", b"2047,5"),
        None,
    ),
    "a word for a width": (dicom(TWELVE, bits=12, **WINDOW).replace(b"4096.0", b"normal"), "window is damaged"),
    "a width of 0": (dicom(TWELVE, bits=12, WindowCenter=[0, 2048], WindowWidth=[0, 4096]), "window is damaged"),
    "a window beside the pixels": (dicom(TWELVE, bits=12, WindowCenter=32768, WindowWidth=400), "window shows nothing"),
    "a wrong high bit": (dicom(TWELVE, BitsStored=12, HighBit=15), "High Bit"),
    "too few stored bits": (dicom(TWELVE, BitsStored=10, HighBit=9), "more bits"),
    "a spacing of 0": (
        dicom(TWELVE[::2].copy(), bits=12, PixelSpacing=[0, 0.2], PixelAspectRatio=[2, 1]),
        "PixelSpacing",
    ),
    "a large colour profile": (encoded(Image.fromarray(PICTURE), icc_profile=bytes(2_000_000)), None),
}


@pytest.mark.parametrize("defect", DEFECTS)
def test_an_unusable_hint_gives_way_to_the_next(defect, caplog):
    content, warning = DEFECTS[defect]
    assert gap(read_image(content)) < 4
    assert [warning in record.message for record in caplog.records] == [True] * bool(warning)


def test_signed_padding_leaves_a_dim_image_as_dim_as_without_it():
    stored = (TWELVE * 0.8).astype("i2")
    plain = np.asarray(read_image(dicom(stored.astype("u2"))))
    stored[:2] = -30000
    assert np.array_equal(read_image(dicom(stored, PixelPaddingValue=-30000)), plain)
