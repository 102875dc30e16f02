"""Resizing and normalising, with settings that are saved beside the model."""

import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import torch
from PIL import Image, ImageOps
from transformers import BaseImageProcessor, BatchFeature

from .image_reading import EXACT_SIZE_KEY, ImageSource, read_reduced


class RadscribeImageProcessor(BaseImageProcessor):
    """Turns images into `pixel_values` of shape (images, 3, crop_size, crop_size).

    Args:
        resize_mode: `"shortest_side"` keeps the proportions; `"squash"` makes the whole image square.
        resize_to: Length of the short side, or of both, after resizing.
        crop_size: Side of the square that is then cut from the centre.
        image_mean, image_std: Per channel, for pixels from 0 to 1.
        equalize: Equalise the histogram first. A model whose training images were equalised needs this.
    """

    _auto_class = "AutoImageProcessor"

    def __init__(
        self,
        resize_mode: Literal["shortest_side", "squash"] = "shortest_side",
        resize_to: int = 256,
        crop_size: int = 224,
        image_mean: Sequence[float] = (0.5, 0.5, 0.5),
        image_std: Sequence[float] = (0.5, 0.5, 0.5),
        equalize: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if resize_mode not in ("shortest_side", "squash"):
            raise ValueError(f"resize_mode must be 'shortest_side' or 'squash', not {resize_mode!r}")
        if not 0 < crop_size <= resize_to:
            raise ValueError(f"crop_size ({crop_size}) must lie between 1 and resize_to ({resize_to})")
        self.resize_mode = resize_mode
        self.resize_to = resize_to
        self.crop_size = crop_size
        self.image_mean = list(image_mean)
        self.image_std = list(image_std)
        self.equalize = equalize

    def preprocess(
        self, images: ImageSource | Sequence[ImageSource], return_tensors: str | None = "pt"
    ) -> BatchFeature:
        sources: Any = images if isinstance(images, list | tuple) else [images]
        pixels = torch.stack([self.standardize(self.load(source)) for source in sources])
        return BatchFeature({"pixel_values": pixels}, tensor_type=return_tensors)

    def load(self, source: ImageSource) -> torch.Tensor:
        """Read, resize and crop one image: (3, crop_size, crop_size), from 0 to 1."""
        return self.fit(self.read(source))

    def read(self, source: ImageSource) -> Image.Image:
        return read_reduced(source, self.resize_to)

    def fit(self, image: Image.Image) -> torch.Tensor:
        exact = image.info.get(EXACT_SIZE_KEY, image.size)
        exact = exact if tuple(map(math.ceil, exact)) == image.size else image.size  # it may have been turned since
        size, crop = self._geometry(exact)
        image = ImageOps.equalize(image) if self.equalize else image
        image = image.resize(size, Image.Resampling.BICUBIC, (0, 0, exact[0], exact[1]), reducing_gap=3)
        image = image.crop(crop).convert("RGB")
        return torch.from_numpy(np.array(image)).permute(2, 0, 1) / 255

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

    def standardize(self, pixels: torch.Tensor) -> torch.Tensor:
        return (pixels - torch.tensor(self.image_mean)[:, None, None]) / torch.tensor(self.image_std)[:, None, None]
