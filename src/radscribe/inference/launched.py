"""Dividing a command's studies among the processes that `accelerate launch` starts.

The main process runs the command. It alone reads the tables and writes the results, and the others follow its orders.
Each process gets whole batches of those that one process would make, so the results are the same.
"""

import itertools
import pickle
from collections.abc import Callable, Iterable, Iterator
from datetime import timedelta
from typing import Any, NamedTuple

from radscribe.dataset_scripts.study import Study

Work = Callable[[Any], Iterator[Study]]  # from studies to the same with their results

_LONGEST_WAIT = timedelta(hours=6)  # the main process may list a large collection first, and hash its files

_group: Any = None  # in the main process, Accelerate's state for as long as the others wait for orders


class _Order(NamedTuple):
    """To do one batch of `size`. The first order brings the `job`, which is the pickled work and all the studies."""

    size: int
    job: bytes = b""


def launch(command: Callable[[str], int], device: str | None) -> int:
    """Run `command` in the main process, with the device that each process is to use. Returns the exit status."""
    global _group
    from accelerate import PartialState
    from accelerate.utils import parse_flag_from_env

    on_cpu = device.startswith("cpu") if device else parse_flag_from_env("ACCELERATE_USE_CPU")
    state = PartialState(cpu=on_cpu, timeout=_LONGEST_WAIT)
    if not state.is_main_process:
        _follow(state)
        return 0
    _group = state if state.num_processes > 1 else None
    try:
        status = command(device or state.device.type)
    except (OSError, ValueError):  # after any other end, the others may not answer, and the launcher stops them
        _dismiss()
        raise
    _dismiss()
    return status


def is_divided() -> bool:
    return _group is not None


def divided(work: Work, studies: Iterable[Study], size: int) -> Iterator[Study]:
    """`work(studies)`. Under `launch`, the other processes get a pickled copy of `work`, and end when it is done."""
    return _lead(work, list(studies), size) if is_divided() else work(studies)


def _lead(work: Work, studies: list[Study], size: int) -> Iterator[Study]:
    own = iter(work(_share(studies, size, _group)))
    for start in range(0, len(studies), size * _group.num_processes):
        _broadcast(_Order(size, b"" if start else pickle.dumps((work, studies))))
        for rank, batch in enumerate(_gather(own, size)):
            if isinstance(batch, str):
                raise OSError(f"process {rank}: {batch}" if rank else batch)
            yield from batch
    _dismiss()


def _follow(state: Any) -> None:
    def results(first: _Order) -> Iterator[Study]:
        work, studies = pickle.loads(first.job)
        yield from work(_share(studies, first.size, state))

    own: Iterator[Study] = iter(())
    while order := _broadcast(None):
        own = results(order) if order.job else own
        _gather(own, order.size)
    state.destroy_process_group()


def _dismiss() -> None:
    global _group
    if _group is not None:
        _broadcast(None)
        _group.destroy_process_group()
        _group = None


def _share(studies: list[Study], size: int, state: Any) -> list[Study]:
    return [study for n, study in enumerate(studies) if n // size % state.num_processes == state.process_index]


def _broadcast(order: _Order | None) -> _Order | None:
    from accelerate.utils import broadcast_object_list

    return broadcast_object_list([order])[0]


def _gather(own: Iterator[Study], size: int) -> list[list[Study] | str]:
    """Each process's next batch, or the cause of its failure."""
    from accelerate.utils import gather_object

    try:
        batch: list[Study] | str = list(itertools.islice(own, size))
    except (OSError, ValueError) as error:
        batch = str(error)
    return gather_object([batch])
