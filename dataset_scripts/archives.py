"""Images inside zip, tar and Parquet files.

Such an image is named `CONTAINER::MEMBER`. The first one that is read unpacks its container into the cache, because
training needs images in random order. The cache's name depends on the container's size and time, so it is never stale.
"""

import hashlib
import logging
import os
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
from filelock import FileLock
from pyarrow import parquet

from .folders import is_image_name

_CONTAINERS = (".zip", ".tgz", ".tar.gz", ".tar", ".parquet")

logger = logging.getLogger(__name__)


def default_cache_dir() -> Path:
    base = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("RADSCRIBE_CACHE") or base / "radscribe")


@contextmanager
def reading(container: Path) -> Iterator[None]:
    try:
        yield
    except (tarfile.TarError, zipfile.BadZipFile, zlib.error, EOFError, pa.ArrowException) as error:
        cause = str(error).splitlines()[0].rstrip(":")
        raise ValueError(f"{container}: damaged or incomplete ({cause})") from error


def archived_images(archive: Path) -> list[str]:
    """A zip file has a list of its members. A tar file has none, and is unpacked now."""
    if archive.suffix != ".zip":
        return sorted(map(str, _unpacked(archive).iterdir()))
    with reading(archive), zipfile.ZipFile(archive) as members:
        return [f"{archive}::{name}" for member in members.namelist() if (name := _image_name(member))]


def parquet_image(file: Path, row: int, view: int = 0) -> str:
    return f"{file}::row-{row}-view-{view}"


def local_file(image: str) -> str:
    """The path of an ordinary file that holds the image."""
    container, _, member = image.rpartition("::")
    return str(_unpacked(Path(container)) / member) if container.endswith(_CONTAINERS) else image


def tar_members(archive: Path) -> Iterator[tuple[str, bytes]]:
    with reading(archive), tarfile.open(archive) as members:
        for member in members:
            if member.isfile() and (file := members.extractfile(member)):
                yield member.name, file.read()


def _unpacked(container: Path) -> Path:
    status = container.stat()
    stamp = hashlib.sha256(repr((str(container), status.st_size, status.st_mtime_ns)).encode()).hexdigest()[:16]
    folder = default_cache_dir() / "unpacked" / f"{container.name}-{stamp}"
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{folder}.lock"):
            if not folder.exists():
                logger.info("unpacking %s into %s", container, folder)
                with tempfile.TemporaryDirectory(dir=folder.parent) as scratch, reading(container):
                    (partial := Path(scratch) / "images").mkdir()
                    for name, content in _contents(container):
                        (partial / name).write_bytes(content)
                    partial.rename(folder)
    return folder


def _image_name(member: str) -> str | None:
    """Folders are left out, so that no member can be written outside the cache."""
    name = member.replace("\\", "/").rpartition("/")[2]
    return name if is_image_name(name) and not name.startswith(".") and ":" not in name else None


def _contents(container: Path) -> Iterator[tuple[str, bytes]]:
    if container.suffix == ".parquet":
        yield from _parquet_contents(container)
    elif container.suffix == ".zip":
        with zipfile.ZipFile(container) as members:
            yield from ((name, members.read(member)) for member in members.namelist() if (name := _image_name(member)))
    else:
        yield from ((name, content) for member, content in tar_members(container) if (name := _image_name(member)))


def _parquet_contents(file: Path) -> Iterator[tuple[str, bytes]]:
    with parquet.ParquetFile(file) as table:
        column = "images" if "images" in table.schema_arrow.names else "image"
        cells = (cell for batch in table.iter_batches(32, columns=[column]) for cell in batch[column].to_pylist())
        for row, cell in enumerate(cells):
            for view, image in enumerate(cell if isinstance(cell, list) else [cell]):
                content = image.get("bytes") if isinstance(image, dict) else image
                yield parquet_image(file, row, view).rpartition("::")[2], content or b""
