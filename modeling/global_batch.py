"""Everything that crosses processes, so that a loss means the same on one device and on many.

Data parallelism averages gradients over processes; both functions are scaled to suit that. Pass
`across_processes=False` outside training, where processes need not run in step.
"""

from typing import Any

import torch
from torch import Tensor, distributed


def _world_size(across_processes: bool) -> int:
    running = across_processes and distributed.is_available() and distributed.is_initialized()
    return distributed.get_world_size() if running else 1


class _SumOverProcesses(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tensor: Tensor) -> Tensor:
        total = tensor.clone(memory_format=torch.contiguous_format)
        distributed.all_reduce(total)
        return total

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return _SumOverProcesses.apply(gradient)


def global_mean(total: Tensor, count: Tensor | int, across_processes: bool) -> Tensor:
    """This process's part of `total / count`, with both summed over the global batch."""
    count = torch.as_tensor(count, dtype=torch.float32, device=total.device)
    world = _world_size(across_processes)
    if world > 1:
        count = _SumOverProcesses.apply(count)
    return total * world / count.clamp(min=1)


def gather_rows(tensor: Tensor, across_processes: bool) -> Tensor:
    """Every process's rows in rank order, with gradients. Other axes are padded with zeros to the longest."""
    world = _world_size(across_processes)
    if world == 1:
        return tensor
    rank = distributed.get_rank()
    shapes = torch.zeros(world, tensor.ndim, dtype=torch.long, device=tensor.device)
    shapes[rank] = torch.tensor(tensor.shape)
    distributed.all_reduce(shapes)

    dtype = torch.float32 if tensor.is_floating_point() else torch.long
    rows = tensor.new_zeros(int(shapes[:, 0].sum()), *shapes[:, 1:].amax(0).tolist(), dtype=dtype)
    first = int(shapes[:rank, 0].sum())
    rows[slice(first, first + len(tensor)), *map(slice, tensor.shape[1:])] = tensor
    return _SumOverProcesses.apply(rows).to(tensor.dtype)
