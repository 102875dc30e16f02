"""Means and softmaxes over sets of regions or tokens."""

import torch
from torch import Tensor
from torch.nn import functional as F


def masked_mean(states: Tensor, present: Tensor) -> Tensor:
    """Mean over axis 1 of (batch, items, width), counting the items that `present` marks."""
    return states.masked_fill(~present[..., None], 0).sum(1) / present.sum(1, keepdim=True)


def masked_softmax(scores: Tensor, present: Tensor, dim: int) -> Tensor:
    return scores.masked_fill(~present, -torch.inf).softmax(dim)


def pool_to(states: Tensor, size: int, dim: int) -> Tensor:
    """Adaptive average pooling along one axis, as a matrix product: Apple's GPUs lack uneven pooling windows."""
    if states.shape[dim] == size:
        return states
    windows = F.adaptive_avg_pool1d(torch.eye(states.shape[dim], device="cpu"), size)  # (length, size)
    return (states.movedim(dim, -1) @ windows.to(states)).movedim(-1, dim)
