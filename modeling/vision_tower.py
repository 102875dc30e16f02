"""Any timm or transformers vision model, seen as a grid of region features."""

import math
import re
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import AutoModel

from .configuration_radscribe import RadscribeConfig
from .pooling import pool_to

# By their names alone, these never reach the feature map, or cancel in a softmax. `freeze_idle` finds the others.
IDLE_PARAMETERS = re.compile(r"^(timm_model\.)?(pooler|head|fc_norm|attn_pool)\.|mask_token$|\.(key|k_proj)\.bias$")
_SAMPLED_VALUES = 64


class VisionTower(nn.Module):
    """`width` is the number of features of each region."""

    def __init__(self, config: RadscribeConfig) -> None:
        super().__init__()
        self.grid, self.feature_layers = config.region_grid, config.feature_layers
        # Like the other layers, it is built in the default dtype and not in the one that its config was saved with.
        self.backbone = AutoModel.from_config(config.vision_config, dtype=torch.get_default_dtype())
        self.is_timm = hasattr(self.backbone, "timm_model")
        if self.is_timm:
            self.width: int = self.backbone.timm_model.num_features
        else:
            self.width = getattr(self.backbone.config, "hidden_size", None) or self.backbone.config.hidden_sizes[-1]
        if self.feature_layers:
            depth = (
                0 if hasattr(self.backbone.config, "depths") else vars(self.backbone.config).get("num_hidden_layers", 0)
            )
            if not all(0 < layer <= depth for layer in self.feature_layers):
                raise ValueError(
                    f"feature_layers needs a plain Transformer tower with the layers {self.feature_layers}"
                )
            self.width *= len(self.feature_layers)
        self.set_trainable(not config.freeze_tower)

    def forward(self, pixel_values: Tensor) -> Tensor:
        """(images, 3, H, W) to (images, regions, width), the regions row by row."""
        features = self.feature_map(pixel_values)
        if features.ndim == 3:  # class and register tokens come before the patches
            if pixel_values.shape[-1] != pixel_values.shape[-2]:
                raise ValueError(f"this tower needs square images, not {tuple(pixel_values.shape[-2:])}")
            side = math.isqrt(features.shape[1])
            features = features[:, -side * side :].unflatten(1, (side, side))
        elif not (self.is_timm and getattr(self.backbone.timm_model, "output_fmt", None) == "NHWC"):
            features = features.permute(0, 2, 3, 1)
        return pool_to(pool_to(features, self.grid, 1), self.grid, 2).flatten(1, 2)

    def feature_map(self, pixel_values: Tensor) -> Tensor:
        if self.feature_layers:
            states = self.backbone(pixel_values.to(self.backbone.dtype), output_hidden_states=True).hidden_states
            return torch.cat([F.layer_norm(states[n], states[n].shape[-1:]) for n in self.feature_layers], dim=-1)
        options = {"do_pooling": False} if self.is_timm else {}
        return self.backbone(pixel_values.to(self.backbone.dtype), **options).last_hidden_state

    def set_trainable(self, trainable: bool) -> None:
        for name, parameter in self.backbone.named_parameters():
            if parameter.is_floating_point():
                parameter.requires_grad_(trainable and not IDLE_PARAMETERS.search(name))

    @torch.enable_grad()
    def freeze_idle(self, pixel_values: Tensor) -> None:
        """Run the tower, and freeze what gets no gradient, for which data parallelism would wait in vain.

        Such parameters serve only a classifier or a pooled output, and each family of towers has its own.
        """
        if parameters := [parameter for parameter in self.parameters() if parameter.requires_grad]:
            was_training = self.training
            gradients = torch.autograd.grad(self.eval()(pixel_values).sum(), parameters, allow_unused=True)
            for parameter, gradient in zip(parameters, gradients, strict=True):
                parameter.requires_grad_(gradient is not None)
            self.train(was_training)

    @property
    def is_trainable(self) -> bool:
        return any(parameter.requires_grad for parameter in self.parameters())

    def train(self, mode: bool = True) -> Self:
        """A frozen tower stays in evaluation mode, so that its batch norm statistics are frozen too."""
        return super().train(mode and self.is_trainable)

    @property
    def gradient_checkpointing(self) -> bool:
        """transformers sets this on every module that has it, and here it passes on to timm's own switch."""
        return any(getattr(part, "grad_checkpointing", False) for part in self.modules())

    @gradient_checkpointing.setter
    def gradient_checkpointing(self, enable: bool) -> None:
        if self.is_timm and self.backbone.supports_gradient_checkpointing:
            self.backbone.timm_model.set_grad_checkpointing(enable)

    def sample_weights(self) -> dict[str, Tensor]:
        """A few values from each weight and statistic, which is enough to tell later whether it has been trained."""
        tensors = (*self.named_parameters(), *self.named_buffers())
        return {
            name: tensor.detach().flatten()[:: 1 + tensor.numel() // _SAMPLED_VALUES].to("cpu", copy=True).float()
            for name, tensor in tensors
            if tensor.is_floating_point() and not tensor.is_meta
        }

    def still_has(self, sample: dict[str, Tensor]) -> bool:
        """Whether the weights are those of `sample_weights` then, apart from rounding to half precision."""
        now, dtypes = self.sample_weights(), (torch.float32, torch.bfloat16, torch.float16)
        return all(
            any(torch.equal(now[name], sample[name].to(dtype).float()) for dtype in dtypes)
            for name in now.keys() & sample.keys()
        )
