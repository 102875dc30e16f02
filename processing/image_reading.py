"""The one image reader, for training and for inference."""

import io
import os
from pathlib import Path
from typing import BinaryIO

import numpy as np
import torch
from PIL import Image, ImageOps, UnidentifiedImageError

from .dicom_reading import is_dicom, read_dicom

ImageSource = str | os.PathLike[str] | bytes | Image.Image | np.ndarray | torch.Tensor


class ImageError(ValueError):
    """An image cannot be used. The message names it and the cause."""


def read_image(source: ImageSource) -> Image.Image:
    """Read an image as an 8-bit PIL image (mode L or RGB), upright, bone bright.

    Args:
        source: A path or the bytes of a PNG, JPEG or DICOM file; a PIL image; or a NumPy array or torch tensor
            of unsigned integers or of floats from 0 to 1, shaped (H, W), (H, W, C) or (C, H, W).

    Raises:
        ImageError: If it is missing, damaged, not an image, or blank.
    """
    try:
        image = _decode(source)
        if all(band.getextrema()[0] == band.getextrema()[1] for band in image.split()):
            raise ValueError("the image is blank: every pixel has the same value")
    except Exception as error:  # decoders raise many types on damaged files
        raise ImageError(f"{_name(source)}: {_cause(error)}") from error
    return image


def _name(source: ImageSource) -> str:
    if isinstance(source, str | os.PathLike):
        return os.fspath(source)
    return getattr(source, "filename", None) or f"<{type(source).__name__}>"


def _cause(error: Exception) -> str:
    if isinstance(error, UnidentifiedImageError):
        return "not a PNG, JPEG or DICOM image"
    text = getattr(error, "strerror", None) or str(error).strip() or type(error).__name__
    return text.splitlines()[0]


def _decode(source: ImageSource) -> Image.Image:
    if isinstance(source, Image.Image):
        return _from_pil(source)
    if isinstance(source, torch.Tensor):
        return _from_array((source.float() if source.is_floating_point() else source).numpy(force=True))
    if isinstance(source, np.ndarray):
        return _from_array(source)
    if isinstance(source, bytes):
        return _from_file(io.BytesIO(source))
    if not isinstance(source, str | os.PathLike):
        raise TypeError("expected a path, bytes, a PIL image, an array or a tensor")
    if "://" in os.fspath(source):
        raise ValueError("URLs are not fetched: download the file and pass its path")
    with Path(source).open("rb") as file:
        return _from_file(file)


def _from_file(file: BinaryIO) -> Image.Image:
    header = file.read(132)
    if not header:
        raise ValueError("the file is empty")
    file.seek(0)
    return _from_array(read_dicom(file)) if is_dicom(header) else _from_pil(Image.open(file))


def _from_pil(image: Image.Image) -> Image.Image:
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith(("I", "F")):  # `convert` would clip these to white
        return _from_array(np.asarray(image))
    mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "black"), image.convert("RGBA"))
    return image.convert(mode)


def _from_array(pixels: np.ndarray) -> Image.Image:
    if pixels.ndim == 3 and pixels.shape[0] in (1, 3, 4) and pixels.shape[2] > 4:
        pixels = np.moveaxis(pixels, 0, 2)
    if pixels.ndim == 3 and pixels.shape[2] == 1:
        pixels = pixels[..., 0]
    if not pixels.size or not (pixels.ndim == 2 or (pixels.ndim == 3 and pixels.shape[2] in (3, 4))):
        raise ValueError(f"shape {pixels.shape} is not one image; pass several images as a list")
    if pixels.dtype != np.uint8:
        low, high = pixels.min(), pixels.max()
        is_integer = np.issubdtype(pixels.dtype, np.integer)
        if not (low >= 0 and (is_integer or high <= 1)):
            raise ValueError(f"pixels run from {low} to {high}; expected unsigned integers, or floats from 0 to 1")
        # 10 to 14 bits are often stored in 16, so the brightest pixel tells the depth.
        white = 2 ** max(8, int(high).bit_length()) - 1 if is_integer else 1
        pixels = np.rint(pixels.astype(np.float32) * (255 / white)).astype(np.uint8)
    return _from_pil(Image.fromarray(pixels))
