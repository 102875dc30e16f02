"""The names of a model folder's files, and writing a folder so that a failure never leaves half of it."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

CARD_FILE = "README.md"
RECIPE_FILE = "recipe.yaml"
# A run's recipe is published, and so has no absolute path. This copy within its folder has them, and is not.
LOCAL_RECIPE = Path("logs", RECIPE_FILE)
RUN_FILE = "training.json"
CHECKPOINT_FILE = "checkpoint.json"
EVALUATIONS_FILE = "evaluations.json"
ONNX_FILE = "onnx.json"
ADAPTER_FILES = ("adapter_config.json", "adapter_model.safetensors")
# Under the usual name, transformers would take the folder for a whole model.
ADAPTED_CONFIG_FILE = "adapted_config.json"
SETTINGS_FILES = (
    "config.json",
    "generation_config.json",
    "processor_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
)

_STAGING, _LOCK = ".staging", ".lock"


def user_path(name: str | os.PathLike[str]) -> Path:
    """With `~` for the home folder. A name that only starts with that sign stays as it is."""
    return Path(os.path.expanduser(name))  # noqa: PTH111


def default_cache_dir() -> Path:
    base = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("RADSCRIBE_CACHE") or base / "radscribe")


def is_unused(folder: Path, *ignored: str) -> bool:
    if not folder.is_dir():
        return not folder.exists()
    return {entry.name for entry in folder.iterdir()} <= {_STAGING, _LOCK, *ignored}


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keep every other command out of a folder. It is made if need be, and removed again if it stays empty."""
    made = [level for level in (folder, *folder.parents) if not level.exists()]
    if folder.is_file():
        raise FileExistsError(f"{folder}: already in use; choose a new or empty folder")
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
    try:
        with _holding(folder / _LOCK, f"{folder}: another command is writing to it; choose another folder"):
            yield
    finally:
        with suppress(OSError):
            for level in made:
                level.rmdir()


@contextmanager
def locked_file(path: Path) -> Iterator[None]:
    """Keep every other command from writing to a path, under any of its names. It need not be there yet."""
    target = path.resolve()
    lock = target.with_name(f".{target.name}{_LOCK}")
    with _holding(lock, f"{path}: another command is writing to it; choose another output"):
        yield


@contextmanager
def _holding(file: Path, refusal: str) -> Iterator[None]:
    lock = FileLock(file)
    try:
        lock.acquire(timeout=1)
    except Timeout:
        raise FileExistsError(refusal) from None
    except OSError as error:
        raise OSError(f"{file.parent}: cannot write: {error.strerror or error}") from error
    try:
        yield
    finally:
        with suppress(OSError):  # Windows removes it on release
            file.unlink()
        lock.release()


def require_unused(folder: Path) -> None:
    if not is_unused(folder):
        raise FileExistsError(f"{folder}: already in use; choose a new or empty folder")


@contextmanager
def writing(place: Path) -> Iterator[None]:
    """Name the place when a write fails. On a full disk, safetensors and tokenizers raise types of their own."""
    try:
        yield
    except Exception as error:
        if isinstance(error, OSError) or "os error" in str(error):
            raise OSError(f"{place}: cannot write: {getattr(error, 'strerror', None) or error}") from error
        raise


def flush(*files: Path) -> None:
    """Wait until the files are on the disk, so that a power cut cannot leave a name without its content."""
    for file in files:
        with file.open("rb+") as opened:
            os.fsync(opened.fileno())


@contextmanager
def staged(folder: Path) -> Iterator[Path]:
    """Give a scratch folder, whose files replace those in `folder` once all of them are written."""
    scratch = folder / _STAGING
    shutil.rmtree(scratch, ignore_errors=True)
    try:
        with writing(folder):
            scratch.mkdir(parents=True)
            yield scratch
            flush(*scratch.iterdir())
        # `training.json` says which model the folder holds, so it goes last.
        for file in sorted(scratch.iterdir(), key=lambda file: file.name == RUN_FILE):
            file.replace(folder / file.name)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
