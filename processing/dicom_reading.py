"""A DICOM file's pixels as a viewer would show them."""

from typing import Any, BinaryIO

import numpy as np

from .dicom_facets import FACETS_KEY, stated_facets
from .pixel_ranges import check_size, from_unsigned, stretch

try:
    import pydicom
    from pydicom import pixels as dicom_pixels

    _HAS_PYDICOM = True
except ImportError:  # a published model reads PNG and JPEG without it
    _HAS_PYDICOM = False

TAGS_KEY = "dicom"  # in a read image's `info`

_KEPT_TAGS = ("Modality", "BodyPartExamined")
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


def read_dicom(file: BinaryIO) -> tuple[np.ndarray, dict[str, dict[str, str]]]:
    """The pixels, and for the image's `info` what the header says of its kind."""
    header = open_dicom(file, stop_before_pixels=True)
    tags = {keyword: str(header.get(keyword)).upper() for keyword in _KEPT_TAGS if header.get(keyword)}
    return _pixels(file, header), {TAGS_KEY: tags, FACETS_KEY: stated_facets(header)}


def _pixels(file: BinaryIO, header: Any) -> np.ndarray:
    """Values from 0 to 1, (H, W) or (H, W, 3), bone bright. Of several frames, the middle one."""
    check_size(header.get("Columns") or 0, header.get("Rows") or 0)
    dataset = open_dicom(file)
    if not any(dataset.get(tag) for tag in _PIXEL_TAGS):
        raise ValueError("the file ends before its pixels" if "Rows" in header else "this DICOM file holds no image")
    if not isinstance(frames := dataset.get("NumberOfFrames") or 1, int):
        raise ValueError("its Number of Frames is not a number")
    frame = frames // 2
    stored = _decode(dataset, frame)

    if dataset.PhotometricInterpretation == "PALETTE COLOR":
        colours = dicom_pixels.apply_color_lut(stored, dataset)[..., :3]
        return colours / (255 if colours.max() <= 255 else 65535)
    if stored.ndim == 3:  # pydicom has turned YBR into RGB
        return from_unsigned(stored)
    shown = _grey_levels(stored, dataset, frame)
    is_inverse = dataset.PhotometricInterpretation == "MONOCHROME1" or dataset.get("PresentationLUTShape") == "INVERSE"
    return 1 - shown if is_inverse else shown


def _decode(dataset: Any, frame: int) -> np.ndarray:
    syntax = dataset.file_meta.TransferSyntaxUID
    try:
        return dicom_pixels.pixel_array(dataset, index=frame)
    except NotImplementedError as error:
        raise ValueError(f"there is no decoder for {syntax.name}") from error
    except RuntimeError as error:
        cause = "the pixel data is damaged or irregular"
        if any(plugin.startswith("pylibjpeg") for plugin in dicom_pixels.get_decoder(syntax).missing_dependencies):
            cause = "it needs the decoders of radscribe's `dicom` extra (pip install 'pylibjpeg[all]'), or is damaged"
        raise ValueError(f"cannot decode {syntax.name}: {cause}") from error


def _frame_settings(dataset: Any, frame: int, group: str) -> Any:
    """Files of the enhanced kinds keep their rescale and window per frame, or in a group that all frames share."""
    own = list(dataset.get("PerFrameFunctionalGroupsSequence") or [])[frame : frame + 1]
    for groups in (*own, *(dataset.get("SharedFunctionalGroupsSequence") or [])):
        if groups.get(group):
            return groups.get(group)[0]
    return dataset


def _grey_levels(stored: np.ndarray, dataset: Any, frame: int) -> np.ndarray:
    """Rescale, then the first VOI table or window."""
    rescale = _frame_settings(dataset, frame, "PixelValueTransformationSequence")
    if rescale.get("ModalityLUTSequence"):
        values = dicom_pixels.apply_modality_lut(stored, rescale).astype(np.float32)
    else:
        slope, intercept = _first(rescale.get("RescaleSlope")) or 1, _first(rescale.get("RescaleIntercept")) or 0
        values = stored.astype(np.float32) * slope + intercept
    if dataset.get("VOILUTSequence"):
        shown = dicom_pixels.apply_voi(np.rint(values).astype(np.int64), dataset)
        return shown / max(2 ** dataset.VOILUTSequence[0].LUTDescriptor[2] - 1, shown.max())

    window = _frame_settings(dataset, frame, "FrameVOILUTSequence")
    centre, width = _first(window.get("WindowCenter")), _first(window.get("WindowWidth"))
    if centre is not None and width is not None and width > 0:
        function = window.get("VOILUTFunction")
        if function == "SIGMOID":
            return 0.5 + 0.5 * np.tanh(2 * (values - centre) / width)
        if function != "LINEAR_EXACT" and width > 1:
            centre, width = centre - 0.5, width - 1
        return np.clip((values - centre) / width + 0.5, 0, 1)

    padding = dataset.get("PixelPaddingValue")
    if stored.dtype.kind == "u" and not padding and np.array_equal(values, stored):
        if stored.dtype == np.uint8:
            return values / (2**dataset.BitsStored - 1)
        if stored.max() > 127:
            return from_unsigned(stored)  # as in a PNG file with the same values
    return stretch(values, stored != padding if isinstance(padding, int) else None)


def _first(value: Any) -> float | None:
    if isinstance(value, pydicom.multival.MultiValue):
        value = value[0] if value else None
    return None if value in (None, "") else float(value)
