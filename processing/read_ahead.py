"""Reading the next images while the model works. Decoding releases Python's lock, so threads are enough."""

import itertools
import os
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Job = TypeVar("Job")
Done = TypeVar("Done")


def reading_threads(device: object) -> int:
    """A model on the CPU needs the cores itself, and one thread is enough to hide the wait for a disk."""
    return 1 if str(device).startswith("cpu") else min(os.cpu_count() or 1, 8)


def read_ahead(
    read: Callable[[Job], Done], jobs: Iterable[Job], threads: int, ahead: int = 0
) -> Generator[Done, None, None]:
    """`map`, with up to `ahead` results (by default one per thread) made early. With no threads, plain `map`."""
    if not threads:
        yield from map(read, jobs)
        return
    pool, remaining = ThreadPoolExecutor(threads), iter(jobs)
    try:
        waiting = deque(pool.submit(read, job) for job in itertools.islice(remaining, ahead or threads))
        while waiting:
            done = waiting.popleft().result()
            waiting.extend(pool.submit(read, job) for job in itertools.islice(remaining, 1))
            yield done
    finally:
        pool.shutdown(cancel_futures=True)
