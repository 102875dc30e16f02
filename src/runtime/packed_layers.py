"""Linear and convolution layers for inference, with their weights laid out once as the CPU's kernels want them.

The stock layers do that again at every call, which is most of the work when there are few rows. On other devices,
and with a PyTorch that lacks these kernels, they are the stock operations.
"""

from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.modules import module as modules

from .guard import computing_dtype
from .winograd import WinogradConvolution, suits_winograd

_FEW_ROWS = 3  # up to here the stock float32 product reads the weights as they lie, and is the faster one
_NARROW = 16  # with fewer channels, the backward pass of a strided 1 x 1 convolution crashes oneDNN on several threads


def is_unaltered(parts: Iterable[nn.Module], caller: nn.Module | None = None) -> bool:
    """Whether reading the weights is the same as calling the modules: no hook, adapter, offloading or quantising.

    Args:
        caller: A module whose `forward` is passed over too, whatever its class.
    """
    if modules._global_forward_hooks or modules._global_forward_pre_hooks or (caller and _is_hooked(caller)):
        return False
    return all(
        type(part).__module__.startswith(("torch.nn.modules.", "timm.", "radscribe.modeling."))
        and not _is_hooked(part)
        and all(type(weight) is nn.Parameter for weight in part._parameters.values() if weight is not None)
        for part in parts
    )


def _is_hooked(part: nn.Module) -> bool:
    return bool(part._forward_hooks or part._forward_pre_hooks or part._backward_hooks or "forward" in vars(part))


def _has_kernels(weight: Tensor) -> bool:
    if weight.device.type != "cpu" or not (torch.backends.mkldnn.is_available() and torch.backends.mkldnn.enabled):
        return False
    if not torch.cpu._is_avx2_supported() or not hasattr(torch.ops.mkldnn, "_reorder_linear_weight"):
        return False
    return weight.dtype == torch.float32 or (
        weight.dtype == torch.bfloat16 and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    )


class PackedLinear:
    """One or several layers with the same input, as one product for `rows` rows. Their outputs stand side by side."""

    def __init__(self, rows: int, *layers: nn.Linear) -> None:
        weights: list[Tensor] = [layer.weight for layer in layers]
        dtype = computing_dtype(weights[0])
        self.weight = (weights[0] if len(weights) == 1 else torch.cat(weights)).to(dtype)
        biases: list[Tensor] = [
            layer.weight.new_zeros(layer.out_features) if layer.bias is None else layer.bias for layer in layers
        ]
        self.bias = torch.cat(biases).to(dtype)
        self.is_packed = _has_kernels(self.weight) and (rows > _FEW_ROWS or dtype != torch.float32)
        if self.is_packed:
            self.weight = torch.ops.mkldnn._reorder_linear_weight(self.weight.detach(), rows)

    def __call__(self, states: Tensor) -> Tensor:
        states = states.to(self.bias.dtype)
        if self.is_packed:
            return torch.ops.mkldnn._linear_pointwise.default(states, self.weight, self.bias, "none", [], "")
        return F.linear(states, self.weight, self.bias)


class FoldedConvolution:
    """A convolution with the frozen batch norm after it folded in. Gradients reach both, unless packed."""

    def __init__(self, convolution: nn.Conv2d, norm: nn.BatchNorm2d, pack: bool) -> None:
        assert norm.running_var is not None and norm.running_mean is not None
        dtype = computing_dtype(convolution.weight)
        scale = norm.weight.float() * (norm.running_var.float() + norm.eps).rsqrt()
        self.bias = (norm.bias.float() - norm.running_mean.float() * scale).to(dtype)
        self.weight = (convolution.weight * scale[:, None, None, None]).to(dtype, memory_format=torch.channels_last)
        self.geometry = (convolution.padding, convolution.stride, convolution.dilation, convolution.groups)
        self.is_packed = pack and _has_kernels(self.weight)
        self.layouts: dict[tuple[int, ...], Tensor] = {}
        self.winograd = None
        if self.is_packed and dtype == torch.float32 and suits_winograd(convolution):
            self.winograd = WinogradConvolution(self.weight, self.bias)
            del self.weight

    def __call__(self, features: Tensor, relu: bool = True, shortcut: Tensor | None = None) -> Tensor:
        """With a `shortcut`, that is added before the ReLU, and may be overwritten."""
        if self.winograd is not None:
            features = self.winograd(features)
        elif self.is_packed:
            return self._fused(features, relu, shortcut)
        else:
            features = self._stock(features)
        features = features if shortcut is None else features.add_(shortcut)
        return features.relu_() if relu else features

    def _stock(self, features: Tensor) -> Tensor:
        padding, stride, dilation, groups = self.geometry
        if self.weight.shape[2:] == (1, 1) and padding == (0, 0) and self.weight.shape[1] < _NARROW:
            features, stride = features[:, :, :: stride[0], :: stride[1]], (1, 1)
        return F.conv2d(features, self.weight, self.bias, stride, padding, dilation, groups)

    def _fused(self, features: Tensor, relu: bool, shortcut: Tensor | None) -> Tensor:
        kernels = torch.ops.mkldnn
        common = (features, self._weight_for(features.shape), self.bias, *self.geometry)
        if shortcut is None:
            return kernels._convolution_pointwise.default(*common, "relu" if relu else "none", [], None)
        return kernels._convolution_pointwise_.binary(shortcut, *common, "add", 1.0, "relu", [], None)

    def _weight_for(self, shape: torch.Size) -> Tensor:
        """A few layers want another layout for one image than for several, and would convert it at every call."""
        kernels, case = torch.ops.mkldnn, (*shape, torch.get_num_threads())
        if case not in self.layouts:
            packed = kernels._reorder_convolution_weight(self.weight.to_dense(), *self.geometry, shape)
            describe = kernels._get_mkldnn_serialized_md
            alike = (known for known in list(self.layouts.values()) if torch.equal(describe(known), describe(packed)))
            self.weight = self.layouts[case] = next(alike, packed)
        return self.layouts[case]
