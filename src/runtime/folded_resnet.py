"""timm's plain ResNets with their batch norm folded into the convolutions. The model's own weights stay as they are."""

from typing import Any

import torch
import xxhash
from torch import Tensor, nn

from .guard import computing_dtype
from .packed_layers import FoldedConvolution, is_unaltered
from .winograd import is_matmul_exact

_PLAIN = {"ResNet", "Bottleneck", "BasicBlock", "Sequential", "Conv2d", "BatchNorm2d", "ReLU", "MaxPool2d", "Identity"}
_HEAD = {"SelectAdaptivePool2d", "AdaptiveAvgPool2d", "Flatten", "Linear"}
_PIXELS_AT_ONCE = 4 * 224 * 224  # on a CPU, so that the features stay in its cache


def can_fold(network: Any) -> bool:
    if type(network).__name__ != "ResNet" or not isinstance(network.conv1, nn.Conv2d):
        return False
    parts = list(network.modules())
    is_plain = {type(part).__name__ for part in parts} <= _PLAIN | _HEAD and not network.grad_checkpointing
    has_frozen_norms = not any(part.training for part in parts if isinstance(part, nn.BatchNorm2d))
    return is_plain and has_frozen_norms and is_unaltered(parts)


def _fingerprint(network: Any) -> tuple[object, ...]:
    """Every value is read, since a change through `.data`, NumPy or a fused optimiser leaves no other trace."""
    digest = xxhash.xxh3_64()
    for tensor in (*network.parameters(), *network.buffers()):
        digest.update(tensor.detach().flatten().view(torch.uint8).numpy().data)
    return digest.digest(), computing_dtype(network.conv1.weight), is_matmul_exact()


class FoldedResNet:
    """With `pack` it is for inference on a CPU, and holds a copy of the weights for as long as `is_current`."""

    def __init__(self, network: Any, pack: bool) -> None:
        self.network, self.pack = network, pack
        self.stem = FoldedConvolution(network.conv1, network.bn1, pack)
        self.blocks = []
        for block in (*network.layer1, *network.layer2, *network.layer3, *network.layer4):
            numbers = (1, 2, 3) if hasattr(block, "conv3") else (1, 2)
            main = [FoldedConvolution(getattr(block, f"conv{n}"), getattr(block, f"bn{n}"), pack) for n in numbers]
            side = block.downsample and FoldedConvolution(block.downsample[-2], block.downsample[-1], pack)
            self.blocks.append((main, side))
        self.fingerprint = _fingerprint(network) if pack else None

    def is_current(self, network: Any) -> bool:
        return network is self.network and self.fingerprint == _fingerprint(network)

    def __call__(self, pixels: Tensor) -> Tensor:
        at_once = max(_PIXELS_AT_ONCE // pixels[0, 0].numel(), 1) if self.pack else len(pixels)
        return torch.cat([self._features(part) for part in pixels.split(at_once)])

    def _features(self, pixels: Tensor) -> Tensor:
        features = self.network.maxpool(self.stem(pixels.to(self.stem.bias.dtype, memory_format=torch.channels_last)))
        for (*first, last), side in self.blocks:
            shortcut = side(features, relu=False) if side else features
            for convolution in first:
                features = convolution(features)
            features = last(features, shortcut=shortcut)
        return features
