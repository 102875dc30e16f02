"""A DICOM file's pixels as a viewer would show them."""

from typing import Any, BinaryIO

import numpy as np

from .dicom_facets import FACETS_KEY, stated_facets
from .dicom_grey import grey_levels, stored_values
from .dicom_values import frame_settings, numbers_of, text_of
from .dicom_views import position_of
from .pixel_ranges import check_size, from_unsigned

try:
    import pydicom
    from pydicom import pixels as dicom_pixels

    _HAS_PYDICOM = True
except ImportError:  # a published model reads PNG and JPEG without it
    _HAS_PYDICOM = False

TAGS_KEY, POSITION_KEY, NOTES_KEY = "dicom", "position", "notes"  # in a read image's `info`

_KEPT_TAGS = ("Modality", "BodyPartExamined")
_SHAPE_TAGS = ("ImagerPixelSpacing", "NominalScannedPixelSpacing", "PixelAspectRatio")
_MOST_STRETCH = 10
_PIXEL_TAGS = ("PixelData", "FloatPixelData", "DoubleFloatPixelData")


def is_dicom(header: bytes) -> bool:
    """Whether a file that starts with these 132 bytes is DICOM. Old files have no preamble, and start with a tag."""
    starts_with_tag = (header[:2] in (b"\2\0", b"\10\0") and header[3:4] == b"\0") or header[:3] == b"\0\10\0"
    return header[128:132] == b"DICM" or starts_with_tag


def open_dicom(file: BinaryIO, stop_before_pixels: bool = False) -> Any:
    if not _HAS_PYDICOM:
        raise ValueError("reading DICOM needs pydicom: pip install pydicom")
    file.seek(0)
    dataset = pydicom.dcmread(file, stop_before_pixels=stop_before_pixels, force=True)
    if not dataset.file_meta.get("TransferSyntaxUID"):
        is_implicit, is_little_endian = dataset.original_encoding
        explicit = pydicom.uid.ExplicitVRLittleEndian if is_little_endian else pydicom.uid.ExplicitVRBigEndian
        dataset.file_meta.TransferSyntaxUID = pydicom.uid.ImplicitVRLittleEndian if is_implicit else explicit
    return dataset


def read_dicom(file: BinaryIO) -> tuple[np.ndarray, float, dict[str, Any]]:
    """The pixels, a pixel's height over its width, and for the image's `info` what the header says of it."""
    header, notes = open_dicom(file, stop_before_pixels=True), list[str]()
    tags = {keyword: text.upper() for keyword in _KEPT_TAGS if (text := text_of(header, keyword))}
    pixels, frame = _pixels(file, header, notes)
    facts = {TAGS_KEY: tags, FACETS_KEY: stated_facets(header), POSITION_KEY: position_of(header), NOTES_KEY: notes}
    return pixels, _pixel_shape(header, frame, notes), facts


def _pixels(file: BinaryIO, header: Any, notes: list[str]) -> tuple[np.ndarray, int]:
    """Values from 0 to 1, (H, W) or (H, W, 3), bone bright, and their frame. Of several, that is the middle one."""
    check_size(header.get("Columns") or 0, header.get("Rows") or 0)
    dataset = open_dicom(file)
    if not any(dataset.get(tag) for tag in _PIXEL_TAGS):
        raise ValueError("the file ends before its pixels" if "Rows" in header else "this DICOM file holds no image")
    if not isinstance(frames := dataset.get("NumberOfFrames") or 1, int):
        raise ValueError("its Number of Frames is not a number")
    frame = frames // 2
    is_grey = str(dataset.get("PhotometricInterpretation")).startswith("MONOCHROME")
    syntax = dataset.file_meta.TransferSyntaxUID
    # Any other compression stores just the bits that count.
    has_spare_bits = (
        is_grey
        and "PixelData" in dataset
        and (syntax in pydicom.uid.UncompressedTransferSyntaxes or syntax == pydicom.uid.RLELossless)
    )
    stored = _decode(dataset, frame, **({"correct_unused_bits": False} if has_spare_bits else {}))

    if dataset.PhotometricInterpretation == "PALETTE COLOR":
        colours = dicom_pixels.apply_color_lut(stored, dataset)[..., :3]
        return colours / (255 if colours.max() <= 255 else 65535), frame
    if stored.ndim == 3:  # pydicom has turned YBR into RGB
        return from_unsigned(stored), frame
    stored = stored_values(stored, dataset, notes) if has_spare_bits else stored
    return grey_levels(stored, dataset, frame, notes), frame


def _decode(dataset: Any, frame: int, **options: Any) -> np.ndarray:
    syntax = dataset.file_meta.TransferSyntaxUID
    try:
        return dicom_pixels.pixel_array(dataset, index=frame, **options)
    except NotImplementedError as error:
        raise ValueError(f"there is no decoder for {syntax.name}") from error
    except RuntimeError as error:
        cause = "the pixel data is damaged or irregular"
        if any(plugin.startswith("pylibjpeg") for plugin in dicom_pixels.get_decoder(syntax).missing_dependencies):
            cause = "it needs the decoders of radscribe's `dicom` extra (pip install 'pylibjpeg[all]'), or is damaged"
        raise ValueError(f"cannot decode {syntax.name}: {cause}") from error


def _pixel_shape(dataset: Any, frame: int, notes: list[str]) -> float:
    """A pixel's height over its width, from the first tag that gives a believable one."""
    measures = frame_settings(dataset, frame, "PixelMeasuresSequence")
    for source, keyword in ((measures, "PixelSpacing"), *((dataset, keyword) for keyword in _SHAPE_TAGS)):
        if len(sides := numbers_of(source, keyword)) == 2 and any(sides):  # equipment writes zeros for "unknown"
            if all(side > 0 for side in sides) and 1 / _MOST_STRETCH <= sides[0] / sides[1] <= _MOST_STRETCH:
                return sides[0] / sides[1]
            notes.append(f"its {keyword} cannot be right, so it was ignored")
    return 1.0
