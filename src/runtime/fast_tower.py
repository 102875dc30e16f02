"""A vision tower that runs timm's plain ResNets in their folded form."""

from typing import Any

import torch
from torch import Tensor

from radscribe.modeling import VisionTower

from .folded_resnet import FoldedResNet, can_fold
from .guard import Guard, evaluating, require_close


class FastTower(VisionTower):
    guard: Guard
    packed: FoldedResNet | None

    @classmethod
    def take_over(cls, tower: Any, guard: Guard) -> None:
        """The tower changes its class and stays the same object, so its copies and replicas use their own weights."""
        if type(tower) is VisionTower and tower.is_timm:
            tower.__class__ = cls
            vars(tower).update(guard=guard, packed=None)
            with evaluating(tower):
                cls.may_fold(tower)  # type: ignore[arg-type]

    def may_fold(self) -> bool:
        return self.guard.allows(self, lambda: can_fold(self.backbone.timm_model), self._check)

    def feature_map(self, pixel_values: Tensor) -> Tensor:
        return self._folded_map(pixel_values) if self.may_fold() else super().feature_map(pixel_values)

    def _folded_map(self, pixel_values: Tensor) -> Tensor:
        network = self.backbone.timm_model
        needs_gradients = torch.is_grad_enabled() and (pixel_values.requires_grad or self.is_trainable)
        if needs_gradients or not pixel_values.is_cpu:
            self.packed = None
            return FoldedResNet(network, pack=False)(pixel_values)
        packed = self.packed
        if packed is None or not packed.is_current(network):
            packed = self.packed = FoldedResNet(network, pack=True)
        return packed(pixel_values)

    def _check(self, tolerance: float) -> None:
        pixels = torch.randn(1, 3, 64, 64, generator=torch.Generator().manual_seed(0)).to(self.backbone.device)
        require_close(self._folded_map(pixels), super().feature_map(pixels), tolerance)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"packed": None}  # packed weights cannot be copied or pickled
