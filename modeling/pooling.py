"""Means and softmaxes over sets of regions or tokens."""

import math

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


def pool_grid(regions: Tensor, side: int) -> Tensor:
    """Average a square grid of regions (..., regions, width), listed row by row, to `side` regions a side."""
    grid = regions.unflatten(-2, (math.isqrt(regions.shape[-2]), -1))
    return pool_to(pool_to(grid, side, -3), side, -2).flatten(-3, -2)
