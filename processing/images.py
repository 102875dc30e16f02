"""The one image reader, for training and for inference. It needs no tensor library."""

import io
import itertools
import logging
import math
import os
import re
import sys
import warnings
from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, TypeVar, Union

import numpy as np
from PIL import Image, ImageFile, ImageOps, UnidentifiedImageError

from .dicom import (
    FACETS_KEY,
    HEADER_KEY,
    MAX_PIXELS,
    NOTES_KEY,
    TAGS_KEY,
    Header,
    Picture,
    check_size,
    from_unsigned,
    is_dicom,
    read_dicom,
    read_header,
    stretch,
)

if TYPE_CHECKING:
    from torch import Tensor

ImageSource = Union[str, os.PathLike[str], bytes, Image.Image, np.ndarray, "Tensor"]

EXACT_SIZE_KEY = "exact_size"  # in `info`: a reduced JPEG's last row and column are only partly image

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".dcm", ".dicom", ".tif", ".tiff", ".bmp", ".webp")

# An image inside another file is named `CONTAINER::MEMBER`. By the container's ending, what reads a member's bytes.
CONTAINER_READERS: dict[str, Callable[[Path, str], bytes]] = {}

_FORMATS = ("PNG", "JPEG", "TIFF", "BMP", "WEBP")
_TIFF_PHOTOMETRIC = 262
_PNG_SIGNATURE, _PNG_REMARKS = b"\x89PNG\r\n\x1a\n", (b"iCCP", b"zTXt", b"iTXt", b"tEXt")
_LEAST_STRETCH = 1.01

logger = logging.getLogger(__name__)


class ImageError(ValueError):
    """An image cannot be used. The message names it and the cause."""


def read_image(source: ImageSource) -> Image.Image:
    """Read an image as an 8-bit PIL image (mode L or RGB), upright, bone bright.

    Args:
        source: A path or the bytes of a DICOM, PNG, JPEG, TIFF, BMP or WebP file; a PIL image; or a NumPy array or
            torch tensor of unsigned integers or of floats from 0 to 1, shaped (H, W), (H, W, C) or (C, H, W).

    Raises:
        ImageError: If it is missing, damaged, not an image, blank, or past a limit on its size or proportions.
    """
    image = read_reduced(source, None)
    if not isinstance(source, Image.Image):  # that one was warned of when it was read
        for note in image.info.get(NOTES_KEY, ()):
            logger.warning("%s: %s", _name(source), note)
    return image


def read_reduced(source: ImageSource, least_side: int | None) -> Image.Image:
    """`read_image`, but a JPEG file is decoded at up to an eighth of its size while both sides keep `least_side`."""
    try:
        image = _decode(source, least_side)
        if all(band.getextrema()[0] == band.getextrema()[1] for band in image.split()):
            raise ValueError("the image is blank: every pixel has the same value")
    except Exception as error:  # decoders raise many types on damaged files
        raise ImageError(f"{_name(source)}: {_cause(error)}") from error
    return image


def header_of(source: ImageSource) -> Header | None:
    """The DICOM header of a file, of its bytes, or of the image that `read_image` made of them. Else `None`."""
    if isinstance(source, Image.Image):
        return source.info.get(HEADER_KEY)
    if isinstance(source, bytes):
        return read_header(source)
    if not isinstance(source, str | os.PathLike):
        return None
    try:
        with open_image(source) as file:
            return read_header(file.getvalue() if isinstance(file, io.BytesIO) else Path(source))
    except (OSError, ValueError):  # `read_image` says what is wrong
        return None


def open_image(name: str | os.PathLike[str]) -> BinaryIO:
    """The image's file, which may lie inside another."""
    container, _, member = os.fspath(name).rpartition("::")
    if read := CONTAINER_READERS.get(Path(container).suffix):
        return io.BytesIO(read(Path(container), member))
    return Path(name).open("rb")


def _name(source: ImageSource) -> str:
    if isinstance(source, str | os.PathLike):
        return os.fspath(source)
    return getattr(source, "filename", None) or f"<{type(source).__name__}>"


def _cause(error: Exception) -> str:
    if isinstance(error, UnidentifiedImageError):
        return "not a DICOM, PNG, JPEG, TIFF, BMP or WebP image"
    if isinstance(error, Image.DecompressionBombError):
        return f"over the limit of {MAX_PIXELS // 10**6} megapixels"
    text = getattr(error, "strerror", None) or str(error).strip() or type(error).__name__
    return text.splitlines()[0]


def _decode(source: ImageSource, least_side: int | None) -> Image.Image:
    if isinstance(source, Image.Image):
        return _from_pil(source)
    if (torch := sys.modules.get("torch")) and isinstance(source, torch.Tensor):  # no tensor exists before its import
        return _from_array((source.float() if source.is_floating_point() else source).numpy(force=True))
    if isinstance(source, np.ndarray):
        return _from_array(source)
    if isinstance(source, bytes):
        return _from_file(io.BytesIO(source), least_side)
    if not isinstance(source, str | os.PathLike):
        raise TypeError("expected a path, bytes, a PIL image, an array or a tensor")
    if "://" in os.fspath(source):
        raise ValueError("URLs are not fetched: download the file and pass its path")
    with open_image(source) as file:
        return _from_file(file, least_side)


def _from_file(file: BinaryIO, least_side: int | None) -> Image.Image:
    header = file.read(132)
    if not header:
        raise ValueError("the file is empty")
    if is_dicom(header):
        return _from_dicom(read_dicom(file))
    try:
        return _from_picture(file, least_side)
    except ValueError as error:  # Pillow refuses a PNG file whose colour profile or remarks are large
        if not (header.startswith(_PNG_SIGNATURE) and "too " in str(error).lower()):
            raise
        return _from_picture(_without_remarks(file), least_side)


def _without_remarks(file: BinaryIO) -> BinaryIO:
    kept = [_PNG_SIGNATURE]
    file.seek(len(_PNG_SIGNATURE))
    while start := file.read(8):  # a chunk's length and type; its content and checksum follow
        rest = file.read(int.from_bytes(start[:4]) + 4)
        if start[4:] not in _PNG_REMARKS:
            kept += [start, rest]
    return io.BytesIO(b"".join(kept))


def _from_picture(file: BinaryIO, least_side: int | None) -> Image.Image:
    image = _open(file)
    check_size(*image.size)
    if least_side and (reduced := image.draft(None, (least_side, least_side))):
        image.info[EXACT_SIZE_KEY] = reduced[1][2:]
    if image.tile and re.search(r"\bRGB[AX]?;16[BLN]", str(image.tile[0].args)):
        return _from_deep_colour(image, _open(file))
    return _from_pil(image)


def _open(file: BinaryIO) -> ImageFile.ImageFile:
    file.seek(0)
    with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):  # it starts below our limit
        return Image.open(file, formats=_FORMATS)


def _from_deep_colour(upper: ImageFile.ImageFile, lower: ImageFile.ImageFile) -> Image.Image:
    """Pillow keeps only the upper byte of 16-bit colour. Told the wrong byte order, it gives the lower one."""

    def swapped(args: Any) -> Any:
        if isinstance(args, str):
            return args[:-1] + ("L" if args.endswith("B") else "B")
        return (swapped(args[0]), *args[1:])

    lower.tile = [tile._replace(args=swapped(tile.args)) for tile in lower.tile]
    high, low = (np.asarray(ImageOps.exif_transpose(part), dtype=np.uint16) for part in (upper, lower))
    pixels = from_unsigned((high << 8 | low)[..., :3])
    return _from_array(pixels * (high[..., 3:] / 255) if upper.mode == "RGBA" else pixels)


def _from_pil(image: Image.Image) -> Image.Image:
    check_size(*image.size)
    white_is_zero = getattr(image, "tag_v2", {}).get(_TIFF_PHOTOMETRIC) == 0
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith(("I", "F")):  # `convert` would clip these to white
        pixels = np.asarray(image)
        if pixels.min() < 0 or (image.mode == "F" and pixels.max() > 1):  # measurements, such as Hounsfield units
            pixels = stretch(pixels)
        return ImageOps.invert(_from_array(pixels)) if white_is_zero else _from_array(pixels)
    mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "black"), image.convert("RGBA"))
    return image if image.mode == mode else image.convert(mode)


def _from_array(pixels: np.ndarray) -> Image.Image:
    if pixels.ndim == 3 and pixels.shape[0] in (1, 3, 4) and pixels.shape[2] > 4:
        pixels = np.moveaxis(pixels, 0, 2)
    if pixels.ndim == 3 and pixels.shape[2] == 1:
        pixels = pixels[..., 0]
    if not pixels.size or not (pixels.ndim == 2 or (pixels.ndim == 3 and pixels.shape[2] in (3, 4))):
        raise ValueError(f"shape {pixels.shape} is not one image; pass several images as a list")
    check_size(pixels.shape[1], pixels.shape[0])
    if pixels.dtype != np.uint8:
        low, high = pixels.min(), pixels.max()
        is_integer = np.issubdtype(pixels.dtype, np.integer)
        if not (low >= 0 and (is_integer or high <= 1)):
            raise ValueError(f"pixels run from {low} to {high}; expected unsigned integers, or floats from 0 to 1")
        pixels = np.rint((from_unsigned(pixels) if is_integer else pixels.astype(np.float32)) * 255).astype(np.uint8)
    return _from_pil(Image.fromarray(pixels))


# A DICOM file's picture as radiologists hang it.

# Where rows and columns run to in each plane: the head is up, the patient's left is on the right, and in a slice the
# front is up or on the left.
_CORONAL, _SAGITTAL, _AXIAL = "LF", "PF", "LP"
_USUAL_END = str.maketrans("RAH", "LPF")


def _from_dicom(picture: Picture) -> Image.Image:
    image, header = _from_array(_within_shutter(picture.pixels, picture.visible)), picture.header
    if max(picture.shape, 1 / picture.shape) >= _LEAST_STRETCH:
        size = (round(image.width * max(1 / picture.shape, 1)), round(image.height * max(picture.shape, 1)))
        check_size(*size)
        image = image.resize(size, Image.Resampling.BICUBIC)
    image = _upright(image, picture.directions, header.facets)
    image.info.update({HEADER_KEY: header, NOTES_KEY: picture.notes, FACETS_KEY: header.facets})
    image.info[TAGS_KEY] = {keyword: term for keyword, term in header.tags.items() if term}
    return image


def _within_shutter(pixels: np.ndarray, visible: np.ndarray) -> np.ndarray:
    """Cropped to the opening, and black in the corners that are left."""
    if visible.all():
        return pixels
    rows, columns = np.flatnonzero(visible.any(axis=1)), np.flatnonzero(visible.any(axis=0))
    masked = pixels * (visible[..., None] if pixels.ndim == 3 else visible)
    return masked[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]


def _upright(image: Image.Image, directions: str, facets: dict[str, str]) -> Image.Image:
    is_slice = facets.get("modality") in ("CT", "MRI", "nuclear medicine")
    is_breast = facets.get("modality") == "mammography" or facets.get("chest part") == "breast"
    if not is_slice and (is_breast or facets.get("bone part") == "limb"):
        return image  # a pair of breasts hangs back to back, and a hand points up
    planes = (_CORONAL, _SAGITTAL, _AXIAL) if is_slice else (_CORONAL, _SAGITTAL)
    axes = directions.translate(_USUAL_END)
    if not (usual := next((plane for plane in planes if set(plane) == set(axes)), None)):
        return image
    is_transposed = axes != usual
    across, down = tuple(directions[::-1] if is_transposed else directions)
    flips_across, flips_down = across != usual[0], down != usual[1]
    if usual == _SAGITTAL and not is_slice:  # a lateral view may face either way, so it is only turned
        flips_across = flips_down != is_transposed
    if is_transposed:
        image = image.transpose(Image.Transpose.TRANSPOSE)
    if flips_down:
        image = ImageOps.flip(image)
    return ImageOps.mirror(image) if flips_across else image


# Reading an image at the size that a model sees, with NumPy alone.


class ImageFitting:
    """The part of `RadscribeImageProcessor` that needs no torch. That class describes the settings."""

    resize_mode: str
    resize_to: int
    crop_size: int
    image_mean: list[float]
    image_std: list[float]
    equalize: bool

    def read(self, source: ImageSource) -> Image.Image:
        return read_reduced(source, self.resize_to)

    def fit_image(self, image: Image.Image) -> Image.Image:
        """Resized and cropped."""
        exact = image.info.get(EXACT_SIZE_KEY, image.size)
        exact = exact if tuple(map(math.ceil, exact)) == image.size else image.size  # it may have been turned since
        size, crop = self._geometry(exact)
        image = ImageOps.equalize(image) if self.equalize else image
        image = image.resize(size, Image.Resampling.BICUBIC, (0, 0, exact[0], exact[1]), reducing_gap=3)
        return image.crop(crop)

    def fit_array(self, image: Image.Image) -> np.ndarray:
        """`fit_image` as (3, crop_size, crop_size), from 0 to 1."""
        return np.asarray(self.fit_image(image).convert("RGB"), np.float32).transpose(2, 0, 1) / 255

    def pixel_array(self, images: Sequence[Image.Image]) -> np.ndarray:
        """As the model takes them: (images, 3, crop_size, crop_size)."""
        mean, spread = (np.array(values, np.float32)[:, None, None] for values in (self.image_mean, self.image_std))
        return np.ascontiguousarray((np.stack(list(map(self.fit_array, images))) - mean) / spread)

    def seen_part(self, size: tuple[int, int]) -> tuple[float, float, float, float]:
        """The part of an image of this size that the model sees, in its own pixels: left, top, right, bottom."""
        (width, height), (left, top, right, bottom) = self._geometry(size)
        return left * size[0] / width, top * size[1] / height, right * size[0] / width, bottom * size[1] / height

    def _geometry(self, size: tuple[float, float]) -> tuple[tuple[int, int], tuple[int, int, int, int]]:
        width = height = self.resize_to
        if self.resize_mode == "shortest_side":
            width, height = (round(side * self.resize_to / min(size)) for side in size)
        left, top = (width - self.crop_size) // 2, (height - self.crop_size) // 2
        return (width, height), (left, top, left + self.crop_size, top + self.crop_size)


# Reading the next images while the model works. Decoding releases Python's lock, so threads are enough.

Job = TypeVar("Job")
Done = TypeVar("Done")


def reading_threads(device: object) -> int:
    """A model on the CPU needs the cores itself, and one thread is enough to hide the wait for a disk."""
    return 1 if str(device).startswith("cpu") else min(os.cpu_count() or 1, 8)


def read_ahead(
    read: Callable[[Job], Done], jobs: Iterable[Job], threads: int, ahead: int = 0
) -> Generator[Done, None, None]:
    """`map`, with up to `ahead` results (by default one per thread) made early. With no threads, plain `map`."""
    if not threads:
        yield from map(read, jobs)
        return
    pool, remaining = ThreadPoolExecutor(threads), iter(jobs)
    try:
        waiting = deque(pool.submit(read, job) for job in itertools.islice(remaining, ahead or threads))
        while waiting:
            done = waiting.popleft().result()
            waiting.extend(pool.submit(read, job) for job in itertools.islice(remaining, 1))
            yield done
    finally:
        pool.shutdown(cancel_futures=True)
