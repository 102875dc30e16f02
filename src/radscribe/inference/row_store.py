"""A row of bytes for each image file, computed once by all the processes that ask, and mapped from the disk.

A store is a folder of Arrow files with the columns `file`, `stamp` and `row`. They are written whole and never edited,
so processes need only file locks to share the work, and one that is killed loses no more than its last seconds.
"""

import os
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from filelock import FileLock, Timeout
from tqdm import tqdm

from radscribe.dataset_scripts.files import file_stamp
from radscribe.folders import flush, writing

READER_VERSION = 5  # raise it when the same files and settings would give other pixels or features

_SCHEMA = pa.schema([("file", pa.string()), ("stamp", pa.string()), ("row", pa.large_binary())])
_SMALLEST_JOB, _LARGEST_JOB, _LOCKS = 64, 1024, 256
_SHARD_BYTES = 2**27

Compute = Callable[[Sequence[str]], Iterable[tuple[str, bytes]]]


class RowStore(Mapping[str, np.ndarray]):
    """By path, the rows of those of `paths` that are stored and have not changed since."""

    def __init__(self, folder: Path, paths: Iterable[str]) -> None:
        self.folder = folder
        self._files = {path: path if os.path.isabs(path) else str(Path(path).absolute()) for path in paths}  # noqa: PTH117
        self._stamps = {file: _stamp(file) for file in self._files.values()}
        self._read_all()

    def __getitem__(self, path: str) -> np.ndarray:
        shard, number = self._places[self._files[path]]
        offsets, content = self._shards[shard]
        return content[offsets[number] : offsets[number + 1]]

    def __iter__(self) -> Iterator[str]:
        return (path for path, file in self._files.items() if file in self._places)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __getstate__(self) -> dict[str, Any]:
        """A worker that is not forked maps the files itself, and is not sent their content."""
        return {"folder": self.folder, "_files": self._files, "_stamps": self._stamps}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._read_all()

    def missing(self, files: Iterable[str] | None = None) -> list[str]:
        return [file for file in (self._stamps if files is None else files) if file not in self._places]

    def complete(self, compute: Compute, title: str) -> None:
        """Compute what is missing. Each process takes the jobs that no other holds, and then waits for the rest.

        Args:
            compute: Gives each of some files with its row, and passes over those that it cannot read.
        """
        if not (missing := self.missing()):
            return
        files = list(self._stamps)  # all of them, so that a process that comes later cuts the same jobs
        size = min(max(len(files) // _LOCKS, _SMALLEST_JOB), _LARGEST_JOB)
        waiting = {start // size: files[start : start + size] for start in range(0, len(files), size)}
        waiting = {number: job for number, part in waiting.items() if (job := self.missing(part))}
        with writing(self.folder):
            (self.folder / "locks").mkdir(parents=True, exist_ok=True)
            self._drop_outdated()
        started = time.monotonic()
        with tqdm(total=len(missing), desc=title, unit="image", delay=1) as progress:
            for timeout in (0, -1):
                for number, job in list(waiting.items()):
                    lock = self.folder / "locks" / str(number % _LOCKS)
                    with suppress(Timeout), FileLock(lock, timeout):
                        self._read_new()
                        if left := self.missing(job):
                            self._store(compute(left), lock.with_suffix(".partial"), started)
                        progress.update(len(waiting.pop(number)))
        self._read_new()

    def _store(self, rows: Iterable[tuple[str, bytes]], scratch: Path, started: float) -> None:
        """A shard is due after a second and a hundredth of the time so far, so that a long build makes few."""
        held: list[dict[str, Any]] = []
        saved = time.monotonic()
        try:
            for file, row in rows:
                held.append({"file": file, "stamp": self._stamps[file], "row": row})
                now = time.monotonic()
                if now - saved > 1 + (now - started) / 100 or len(held) * len(row) > _SHARD_BYTES:
                    shard, held, saved = held, [], now
                    self._write(pa.RecordBatch.from_pylist(shard, _SCHEMA), scratch)
        finally:
            self._write(pa.RecordBatch.from_pylist(held, _SCHEMA), scratch)

    def _write(self, shard: pa.RecordBatch, scratch: Path) -> None:
        if not shard.num_rows:
            return
        with writing(self.folder):
            try:
                with scratch.open("wb") as file, pa.ipc.new_file(file, _SCHEMA) as writer:
                    writer.write_batch(shard)
                flush(scratch)
                scratch.replace(self.folder / f"{uuid.uuid4().hex}.arrow")
            finally:
                scratch.unlink(missing_ok=True)  # a full disk gets its room back

    def _drop_outdated(self) -> None:
        """The rows of changed files give their room back. No process leaves this while another is replacing a shard."""
        with FileLock(self.folder / "locks" / "outdated"):
            if {file.name for file in self.folder.glob("*.arrow")} != self._shards.keys():
                self._read_all()
            for name, is_current in self._outdated.items():
                if any(is_current) and (shard := _read_shard(self.folder / name)) is not None:
                    self._write(shard.filter(is_current), self.folder / "locks" / "outdated.partial")
                with suppress(PermissionError):  # Windows keeps a file that is mapped
                    (self.folder / name).unlink(missing_ok=True)
            if self._outdated:
                self._read_all()

    def _read_all(self) -> None:
        self._shards: dict[str, tuple[np.ndarray, np.ndarray]] = {}
        self._places: dict[str, tuple[str, int]] = {}
        self._outdated: dict[str, list[bool]] = {}  # the shards to replace, and which of their rows stay
        self._read_new()

    def _read_new(self) -> None:
        for name in {file.name for file in self.folder.glob("*.arrow")} - self._shards.keys():
            if (shard := _read_shard(self.folder / name)) is None:
                self._outdated[name] = []
                continue
            _, offsets, content = shard["row"].buffers()
            self._shards[name] = np.frombuffer(offsets, np.int64), np.frombuffer(content, np.uint8)
            is_current = []
            for number, (file, stamp) in enumerate(zip(shard["file"].tolist(), shard["stamp"].tolist(), strict=True)):
                is_current.append(self._stamps.get(file, stamp) == stamp)
                if self._stamps.get(file) == stamp:
                    self._places[file] = name, number
            if not all(is_current):
                self._outdated[name] = is_current


def _stamp(file: str) -> str:
    try:
        return file_stamp(file)
    except OSError:  # reading it will tell the cause
        return "absent"


def _read_shard(path: Path) -> pa.RecordBatch | None:
    """`None` if it is damaged, so that its rows are computed again. The mapping outlives the open file."""
    try:
        with pa.memory_map(str(path)) as file:
            shard = pa.ipc.open_file(file).get_batch(0)
        shard.validate(full=True)
    except (OSError, ValueError, pa.ArrowException):
        return None
    return shard if shard.schema == _SCHEMA else None
