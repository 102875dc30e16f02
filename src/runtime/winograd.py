"""3 x 3 convolutions with a quarter of the multiplications, for float32 inference on a CPU.

This is Winograd's F(4 x 4, 3 x 3), after Lavin and Gray (2016). A tile of 4 x 4 outputs follows from the values of
its 6 x 6 inputs and of the filter at 6 x 6 points, so the channels are mixed 36 times and not 144 times. The way to
the points and back is a weighted sum of a few pixels, which `embedding_bag` does in one pass.
"""

from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

_TILE, _SPAN = 4, 6
_CHANNELS = range(128, 257)  # with fewer the sums cost what the products save; with more the weights leave the cache


def _powers(count: int) -> np.ndarray:
    """What evaluates a polynomial of `count` coefficients at 0, 1, -1, 2, -2 and infinity."""
    return np.vstack([np.vander([0.0, 1, -1, 2, -2], count, increasing=True), np.eye(count)[-1]])


_FILTER, _OUTPUT = _powers(3), _powers(_TILE)
_INPUT = np.linalg.inv(_powers(_SPAN)).T.round(12)


def is_matmul_exact() -> bool:
    """The sums would magnify the rounding that `set_float32_matmul_precision` permits."""
    backend: Any = torch.backends.mkldnn
    return backend.matmul.fp32_precision in ("none", "ieee")


def suits_winograd(convolution: nn.Conv2d) -> bool:
    geometry = (convolution.kernel_size, convolution.stride, convolution.padding, convolution.dilation)
    is_usual = geometry == ((3, 3), (1, 1), (1, 1), (1, 1)) and convolution.groups == 1
    return is_usual and convolution.in_channels in _CHANNELS and is_matmul_exact()


def _terms_along(size: int, matrix: np.ndarray, padding: int) -> np.ndarray:
    """Along one side of the image, the weight between each (point, tile, pixel)."""
    tiles = -(-size // _TILE)
    weights = np.zeros((_SPAN, tiles, tiles * _TILE + 2))
    for tile in range(tiles):
        weights[:, tile, tile * _TILE : tile * _TILE + matrix.shape[1]] = matrix
    return weights[:, :, padding : padding + size]


class _Sums:
    """From the rows (image, y, x) to the rows (point, image, tile), or back."""

    def __init__(self, images: int, height: int, width: int, to_points: bool) -> None:
        matrix, padding = (_INPUT, 1) if to_points else (_OUTPUT, 0)
        down, across = _terms_along(height, matrix, padding), _terms_along(width, matrix, padding)
        point_y, tile_y, y = (index[:, None] for index in down.nonzero())
        point_x, tile_x, x = across.nonzero()
        image = np.arange(images)[:, None, None]
        grids = (_SPAN, _SPAN, images, down.shape[1], across.shape[1]), (images, height, width)
        points = np.ravel_multi_index((point_y, point_x, image, tile_y, tile_x), grids[0]).ravel()
        pixels = np.ravel_multi_index((image, y, x), grids[1]).ravel()
        weights = np.tile((down[point_y, tile_y, y] * across[point_x, tile_x, x]).ravel(), images)

        sources, targets, grid = (pixels, points, grids[0]) if to_points else (points, pixels, grids[1])
        order = targets.argsort(kind="stable")
        self.sources = torch.from_numpy(sources[order].astype(np.int32))
        self.weights = torch.from_numpy(weights[order].astype(np.float32))
        self.starts = torch.from_numpy(targets[order].searchsorted(np.arange(np.prod(grid) + 1)).astype(np.int32))

    def __call__(self, rows: Tensor) -> Tensor:
        return F.embedding_bag(
            self.sources, rows, self.starts, mode="sum", per_sample_weights=self.weights, include_last_offset=True
        )


_sums = lru_cache(maxsize=32)(_Sums)


class WinogradConvolution:
    """Stride 1 and padding 1. It holds four times the filters' size, and is fastest with the channels last."""

    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        to_points = torch.from_numpy(np.kron(_FILTER, _FILTER)).to(weight)
        self.weight = (to_points @ weight.permute(2, 3, 1, 0).reshape(9, -1)).view(_SPAN**2, weight.shape[1], -1)
        self.bias = bias

    def __call__(self, features: Tensor) -> Tensor:
        images, channels, height, width = features.shape
        pixels = features.permute(0, 2, 3, 1).reshape(-1, channels)
        points = _sums(images, height, width, True)(pixels).view(_SPAN**2, -1, channels) @ self.weight
        pixels = _sums(images, height, width, False)(points.flatten(0, 1)).add_(self.bias)
        return pixels.view(images, height, width, -1).permute(0, 3, 1, 2)
