"""A DICOM file's pixels as a viewer would show them."""

from typing import Any, BinaryIO

import numpy as np

try:
    import pydicom
    from pydicom import pixels as dicom_pixels

    _HAS_PYDICOM = True
except ImportError:  # a published model reads PNG and JPEG without it
    _HAS_PYDICOM = False


def is_dicom(header: bytes) -> bool:
    """Whether a file that starts with these 132 bytes is DICOM."""
    return header[128:132] == b"DICM"


def read_dicom(file: BinaryIO) -> np.ndarray:
    """Values from 0 to 1, (H, W) or (H, W, 3), bone bright. Of several frames, the middle one."""
    if not _HAS_PYDICOM:
        raise ValueError("reading DICOM needs pydicom: pip install pydicom")
    dataset = pydicom.dcmread(file)
    if not any(tag in dataset for tag in ("PixelData", "FloatPixelData", "DoubleFloatPixelData")):
        raise ValueError("this DICOM file holds no image")
    try:
        stored = dicom_pixels.pixel_array(dataset, index=int(dataset.get("NumberOfFrames") or 1) // 2)
    except RuntimeError as error:
        raise ValueError(
            f"cannot decode {dataset.file_meta.TransferSyntaxUID.name}: the file is damaged, or needs the "
            "decoders of radscribe's `dicom` extra (pip install 'pylibjpeg[all]')"
        ) from error

    if dataset.PhotometricInterpretation == "PALETTE COLOR":
        colours = dicom_pixels.apply_color_lut(stored, dataset)[..., :3]
        return colours / (255 if colours.max() <= 255 else 65535)
    if stored.ndim == 3:  # pydicom has turned YBR into RGB
        return stored / (2**dataset.BitsStored - 1)
    shown = _grey_levels(stored, dataset)
    return 1 - shown if dataset.PhotometricInterpretation == "MONOCHROME1" else shown


def _grey_levels(stored: np.ndarray, dataset: Any) -> np.ndarray:
    """Rescale, then the first VOI table or window. A file with neither is stretched over its own range."""
    values = dicom_pixels.apply_modality_lut(stored, dataset)
    if dataset.get("VOILUTSequence"):
        bits = dataset.VOILUTSequence[0].LUTDescriptor[2]
        return dicom_pixels.apply_voi(np.rint(values).astype(np.int64), dataset) / (2**bits - 1)

    values = values.astype(np.float32)
    centre, width = _first(dataset.get("WindowCenter")), _first(dataset.get("WindowWidth"))
    if centre is not None and width is not None and width > 0:
        function = dataset.get("VOILUTFunction")
        if function == "SIGMOID":
            return 0.5 + 0.5 * np.tanh(2 * (values - centre) / width)
        if function != "LINEAR_EXACT" and width > 1:
            centre, width = centre - 0.5, width - 1
        return np.clip((values - centre) / width + 0.5, 0, 1)
    if stored.dtype == np.uint8 and np.array_equal(values, stored):
        return values / (2**dataset.BitsStored - 1)
    return (values - values.min()) / (np.ptp(values) or 1)


def _first(value: Any) -> float | None:
    if isinstance(value, pydicom.multival.MultiValue):
        value = value[0] if value else None
    return None if value in (None, "") else float(value)
