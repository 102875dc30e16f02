"""Any timm or transformers vision model, seen as a grid of region features."""

import math
import re
from typing import Any, Self

import torch
from torch import Tensor, nn
from transformers import AutoModel

from .configuration_radscribe import RadscribeConfig
from .folded_resnet import FoldedResNet, can_fold
from .pooling import pool_to

# Parameters that never reach the feature map, or that cancel in a softmax.
IDLE_PARAMETERS = re.compile(
    r"^(timm_model\.)?(pooler|head|conv_head|fc_norm|attn_pool)\.|mask_token$|\.(key|k_proj)\.bias$"
)


class VisionTower(nn.Module):
    def __init__(self, config: RadscribeConfig) -> None:
        super().__init__()
        self.grid = config.region_grid
        self.backbone = AutoModel.from_config(config.vision_config)
        self.is_timm = hasattr(self.backbone, "timm_model")
        if self.is_timm:
            self.width: int = self.backbone.timm_model.num_features
        else:
            self.width = getattr(self.backbone.config, "hidden_size", None) or self.backbone.config.hidden_sizes[-1]
        self._folded: FoldedResNet | None = None
        self.freeze_idle_parameters()

    def freeze_idle_parameters(self) -> None:
        """Data parallelism would wait in vain for their gradients."""
        for name, parameter in self.backbone.named_parameters():
            if IDLE_PARAMETERS.search(name):
                parameter.requires_grad_(False)

    def train(self, mode: bool = True) -> Self:
        """A frozen tower stays in evaluation mode, so that its batch norm statistics are frozen too."""
        return super().train(mode and any(parameter.requires_grad for parameter in self.parameters()))

    def freeze_batch_norm(self) -> None:
        """Until the next `train()`, its statistics stay as they are, while its scales still learn."""
        for part in self.modules():
            if isinstance(part, nn.modules.batchnorm._BatchNorm):
                part.eval()

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_folded": None}  # packed weights cannot be copied or pickled

    def _apply(self, *args: Any, **kwargs: Any) -> Self:
        self._folded = None  # or it would keep the weights on the device that they are leaving
        return super()._apply(*args, **kwargs)

    def _feature_map(self, pixel_values: Tensor) -> Tensor:
        if not (self.is_timm and can_fold(network := self.backbone.timm_model)):
            options = {"do_pooling": False} if self.is_timm else {}
            return self.backbone(pixel_values.to(self.backbone.dtype), **options).last_hidden_state
        if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in (pixel_values, *network.parameters())):
            self._folded = None
            return FoldedResNet(network, pack=False)(pixel_values)
        folded = self._folded
        if folded is None or not folded.is_current():
            folded = self._folded = FoldedResNet(network, pack=True)
        return folded(pixel_values)

    def forward(self, pixel_values: Tensor) -> Tensor:
        """(images, 3, H, W) to (images, regions, width), the regions row by row."""
        features = self._feature_map(pixel_values)
        if features.ndim == 3:  # class and register tokens come before the patches
            if pixel_values.shape[-1] != pixel_values.shape[-2]:
                raise ValueError(f"this tower needs square images, not {tuple(pixel_values.shape[-2:])}")
            side = math.isqrt(features.shape[1])
            features = features[:, -side * side :].unflatten(1, (side, side))
        elif not (self.is_timm and getattr(self.backbone.timm_model, "output_fmt", None) == "NHWC"):
            features = features.permute(0, 2, 3, 1)
        return pool_to(pool_to(features, self.grid, 1), self.grid, 2).flatten(1, 2)
