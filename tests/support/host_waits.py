"""Counts, on a CPU, the calls that would make a GPU's host wait, and those that cross processes."""

import traceback
from contextlib import contextmanager

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

READS = {"_local_scalar_dense", "nonzero", "masked_select", "equal", "is_nonzero", "_unique2", "bincount"}
INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}


def caller():
    frame = [frame for frame in traceback.extract_stack() if "radscribe" in frame.filename][-1]
    return f"{frame.name}: {frame.line}"


class Calls(TorchFunctionMode):
    def __init__(self, waits):
        super().__init__()
        self.waits = waits

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = function.__name__, kwargs or {}
        is_made_on_device = name in ("tensor", "as_tensor") and isinstance(kwargs.get("device"), torch.device)
        keys = (args[1] if isinstance(args[1], tuple) else args[1:2]) if name in ("__getitem__", "__setitem__") else ()
        if name in ("tolist", "cpu", "new_tensor") or is_made_on_device or any(isinstance(key, list) for key in keys):
            self.waits.append(caller())
        return function(*args, **kwargs)


class Operators(TorchDispatchMode):
    def __init__(self, waits, collectives):
        super().__init__()
        self.waits, self.collectives = waits, collectives

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        name = operator.overloadpacket.__name__
        is_by_mask = name in INDEXING and any(key is not None and key.dtype == torch.bool for key in args[1])
        if name in READS or is_by_mask or operator == torch.ops.aten.repeat_interleave.Tensor:
            self.waits.append(caller())
        if operator.namespace == "c10d":
            self.collectives.append(caller())
        return operator(*args, **kwargs or {})


@contextmanager
def counting():
    """Gives two lists, which gain the line of each wait and of each collective."""
    waits, collectives = [], []
    with Calls(waits), Operators(waits, collectives):
        yield waits, collectives
