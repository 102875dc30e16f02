"""Resizing and normalising, with settings that are saved beside the model."""

from collections.abc import Sequence
from typing import Any, Literal

import torch
from PIL import Image
from transformers import BaseImageProcessor, BatchFeature

from .image_fitting import ImageFitting
from .image_reading import ImageSource


class RadscribeImageProcessor(ImageFitting, BaseImageProcessor):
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

    def fit(self, image: Image.Image) -> torch.Tensor:
        return torch.from_numpy(self.fit_array(image))

    def standardize(self, pixels: torch.Tensor) -> torch.Tensor:
        return (pixels - torch.tensor(self.image_mean)[:, None, None]) / torch.tensor(self.image_std)[:, None, None]
