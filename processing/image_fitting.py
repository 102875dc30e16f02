"""Reading an image at the size that a model sees, with NumPy alone."""

import math
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageOps

from .image_reading import EXACT_SIZE_KEY, ImageSource, read_reduced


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

    def fit_array(self, image: Image.Image) -> np.ndarray:
        """Resized and cropped: (3, crop_size, crop_size), from 0 to 1."""
        exact = image.info.get(EXACT_SIZE_KEY, image.size)
        exact = exact if tuple(map(math.ceil, exact)) == image.size else image.size  # it may have been turned since
        size, crop = self._geometry(exact)
        image = ImageOps.equalize(image) if self.equalize else image
        image = image.resize(size, Image.Resampling.BICUBIC, (0, 0, exact[0], exact[1]), reducing_gap=3)
        return np.asarray(image.crop(crop).convert("RGB"), np.float32).transpose(2, 0, 1) / 255

    def pixel_array(self, images: Sequence[Image.Image]) -> np.ndarray:
        """As the model takes them: (images, 3, crop_size, crop_size)."""
        mean, spread = (np.array(own, np.float32)[:, None, None] for own in (self.image_mean, self.image_std))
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
