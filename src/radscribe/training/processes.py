"""Keeping several processes in step, so that a failure or a signal in one never leaves the others waiting."""

import atexit
import math
import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, NamedTuple

import numpy as np
import torch
from accelerate import Accelerator, DistributedDataParallelKwargs, InitProcessGroupKwargs
from accelerate.state import AcceleratorState, PartialState
from accelerate.utils import gather_object, parse_flag_from_env, reduce

from radscribe.inference.precision import choose_precision, default_device
from radscribe.modeling.layers import sent

from .recipe import TrainingSection

_LONGEST_WAIT = timedelta(hours=2)  # one machine may take that much longer to build its caches


class StoppedError(Exception):
    """SIGTERM or Ctrl-C arrived in one of the processes."""


def start_processes(settings: TrainingSection, some_idle: bool) -> Accelerator:
    """With `some_idle`, a step may leave parameters without a gradient."""
    # FRFA's filter scales some regions to almost nothing, and a CPU multiplies such numbers many times more slowly.
    torch.set_flush_denormal(True)
    several = int(os.environ.get("WORLD_SIZE", 1)) > 1
    handlers = [DistributedDataParallelKwargs(broadcast_buffers=False, find_unused_parameters=some_idle)]
    if several:
        handlers.append(InitProcessGroupKwargs(backend=None, timeout=_LONGEST_WAIT))
    else:
        AcceleratorState._reset_state()  # or an earlier run in this program would fix the precision
    accelerator = Accelerator(mixed_precision=precision_of(settings), kwargs_handlers=handlers)
    if accelerator.distributed_type in ("FSDP", "DEEPSPEED", "MEGATRON_LM", "XLA"):
        raise ValueError(f"training supports plain data parallelism, not {accelerator.distributed_type.value}")
    atexit.unregister(_close_group)  # an earlier run of this program may have ended well
    return accelerator


def precision_of(settings: TrainingSection) -> str | None:
    """`auto` gives way to the launcher's half precision. The launcher also says "no" when it was told nothing."""
    if settings.mixed_precision == "auto" and os.environ.get("ACCELERATE_MIXED_PRECISION", "no") != "no":
        return None
    device = torch.device("cpu") if parse_flag_from_env("ACCELERATE_USE_CPU") else default_device()
    return settings.mixed_precision and choose_precision(settings.mixed_precision, device)


def leave_together() -> None:
    """For an end that every process has reached. After a crash in one, closing NCCL's group would wait for the rest."""
    atexit.register(_close_group)


def _close_group() -> None:
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()


class _Outcome(NamedTuple):
    error: str | None
    has_stopped: bool


@contextmanager
def together(counts: np.ndarray | None = None) -> Iterator[None]:
    """Every process enters this, and all leave with the error of any one. Nothing inside may wait for the others.

    Args:
        counts: Integers that each process may set inside. It leaves with their sums over the processes.
    """
    failure, has_stopped = None, False
    try:
        yield
    except StoppedError:
        has_stopped = True
    except (OSError, ValueError) as error:
        failure = error
    counts = np.zeros(0, int) if counts is None else counts
    troubled, *sums = _summed([failure is not None or has_stopped, *counts.flatten().tolist()])
    counts.flat[:] = sums
    if not troubled:
        return
    outcomes = gather_object([_Outcome(None if failure is None else str(failure), has_stopped)])
    if failure is not None:
        raise failure
    for rank, outcome in enumerate(outcomes):
        if outcome.error is not None:
            raise OSError(f"process {rank}: {outcome.error}")
    if any(outcome.has_stopped for outcome in outcomes):
        raise StoppedError


def _summed(numbers: list[int]) -> list[int]:
    state = PartialState()
    if state.num_processes == 1:
        return numbers
    return reduce(sent(numbers, torch.empty(0, dtype=torch.long, device=state.device)), "sum").tolist()


class StopSignal:
    """While entered, SIGTERM and Ctrl-C only leave a note, so that the run can stop between two steps.

    A second Ctrl-C stops it at once. One that comes within a second is only the launcher passing on the first.
    """

    def __init__(self) -> None:
        self.received = self.was_interrupt = False
        self._first = math.inf
        self._earlier: dict[signal.Signals, Any] = {}

    def __enter__(self) -> "StopSignal":
        if threading.current_thread() is threading.main_thread():
            self._earlier = {kind: signal.signal(kind, self._note) for kind in (signal.SIGTERM, signal.SIGINT)}
        return self

    def __exit__(self, *problem: object) -> None:
        for kind, handler in self._earlier.items():
            signal.signal(kind, handler)

    def _note(self, kind: int, _: object) -> None:
        self.received = True
        if kind == signal.SIGINT:
            self.was_interrupt = True
            self._first = min(self._first, time.monotonic())
            if time.monotonic() > self._first + 1:
                raise KeyboardInterrupt

    def check(self) -> None:
        if self.received:
            raise StoppedError
