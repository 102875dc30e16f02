"""The float32 ONNX folders that radscribe keeps for itself. Finding one needs neither torch nor transformers.

A folder's name has three digests: of the model's files, of the loaded model, and of the folder's own content. The first
two cover the code and the libraries that made it, so no folder is stale, and the third shows one that is damaged.
"""

import functools
import hashlib
import logging
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

from filelock import FileLock

import radscribe
from radscribe import modeling, processing
from radscribe.folders import default_cache_dir, flush, writing

_LIBRARIES = ("onnx", "onnxruntime", "onnxscript", "timm", "torch", "transformers")
_OWN_CODE = ("inference/*.py", "migrations.py", "runtime/**/*.py")  # beside modeling and processing
_MOST_FOLDERS = 6  # each is as large as its model, and every checkpoint is another model

logger = logging.getLogger(__name__)


class OnnxCache:
    def __init__(self, cache_dir: Path | None = None) -> None:
        self.root = (cache_dir or default_cache_dir()) / "onnx"

    def is_empty(self) -> bool:
        return not self._named("*-*-*")

    def of_files(self, key: str) -> Path | None:
        """The folder of the model whose files have this `files_key`."""
        return self._first_whole(f"{key}-*-*")

    def of_model(self, model: Any) -> Path | None:
        """The folder of a model with the same weights and settings as this loaded one."""
        return None if self.is_empty() else self._first_whole(f"*-{model_key(model)}-*")

    def add(self, key: str, model: Any, write: Callable[[Path], object]) -> Path:
        """`write` fills a folder, which gets its name once it is whole. Other processes wait, and take the same one."""
        scratch = self.root / ".partial"
        with writing(self.root):
            self.root.mkdir(parents=True, exist_ok=True)
            with FileLock(self.root / ".lock"):
                if folder := self.of_files(key):
                    return folder
                shutil.rmtree(scratch, ignore_errors=True)  # a killed process leaves one
                try:
                    scratch.mkdir(0o700)  # the model may be private
                    write(scratch)
                    flush(*scratch.iterdir())
                    self._make_room()
                    return scratch.rename(self.root / f"{key}-{model_key(model)}-{_content_key(scratch)}")
                finally:
                    shutil.rmtree(scratch, ignore_errors=True)

    def _named(self, pattern: str) -> list[Path]:
        try:
            return list(self.root.glob(pattern))
        except OSError:  # a cache that may not be read
            return []

    def _first_whole(self, pattern: str) -> Path | None:
        for folder in self._named(pattern):
            try:
                content = _content_key(folder)
            except OSError:  # another user's, or one that another process is removing
                continue
            if folder.name.endswith(content):
                with suppress(OSError):  # a cache may be read-only
                    os.utime(folder)
                return folder
            logger.warning("%s is damaged, so it is removed from the cache", folder)
            shutil.rmtree(folder, ignore_errors=True)
        return None

    def _make_room(self) -> None:
        """Those that were used last stay."""
        folders = sorted(self._named("*-*-*"), key=lambda folder: -folder.stat().st_mtime_ns)
        for folder in folders[_MOST_FOLDERS - 1 :]:
            shutil.rmtree(folder, ignore_errors=True)


def files_key(files: Iterable[Path]) -> str:
    """It follows the files' names and content, and not their place."""
    return _digest([_code_key().encode(), *_contents(files)])


def model_key(model: Any) -> str:
    """Of all that a loaded float32 model's tower and decoder compute with."""
    tower = model.encoder.tower
    parts = (tower.backbone, model.decoder, model.lm_head)
    settings = (_code_key(), model.config.to_json_string(), tower.grid, tower.feature_layers, *parts)
    tensors = (tensor for part in parts for tensor in (*part.parameters(), *part.buffers()))
    return _digest([repr(settings).encode(), *(tensor.detach().contiguous().numpy() for tensor in tensors)])


@functools.cache
def _code_key() -> str:
    files = [file for pattern in _OWN_CODE for file in Path(radscribe.__path__[0]).glob(pattern)]
    files += [file for package in (modeling, processing) for file in Path(package.__path__[0]).glob("*.py")]
    return _digest([repr(list(map(version, _LIBRARIES))).encode(), *sorted(_contents(files))])


def _content_key(folder: Path) -> str:
    return _digest(_contents(sorted(folder.iterdir())))


def _contents(files: Iterable[Path]) -> Iterator[bytes]:
    for file in files:
        with file.open("rb") as opened:
            yield os.fsencode(file.name) + hashlib.file_digest(opened, "sha256").digest()


def _digest(parts: Iterable[Any]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part)
    return digest.hexdigest()[:20]
