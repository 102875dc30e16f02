"""Finding a collection's files, wherever the download put them, and reading those inside archives."""

import hashlib
import logging
import os
import re
import tarfile
import tempfile
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
from filelock import FileLock

from radscribe.folders import default_cache_dir, user_path, writing
from radscribe.processing.images import IMAGE_SUFFIXES

_DEPTH = 5  # physionet.org/files/mimic-cxr-jpg/2.1.0/
_NOT_ENTERED = re.compile(r"images|ecgen-radiology|p\d\d|patient\d+|\d+")  # thousands of entries, and no table

logger = logging.getLogger(__name__)


class Download:
    """The names near the top of a folder."""

    def __init__(self, *folders: Path) -> None:
        self.folder = folders[0]
        self._paths: defaultdict[str, list[tuple[int, Path]]] = defaultdict(list)
        level = list(folders)
        for depth in range(_DEPTH):
            entries = [entry for folder in level for entry in _entries(folder) if not is_image_name(entry.name)]
            for entry in entries:
                self._paths[entry.name].append((depth, Path(entry.path)))
            level = [Path(entry.path) for entry in entries if entry.is_dir() and not _NOT_ENTERED.fullmatch(entry.name)]

    def all(self, *names: str) -> list[Path]:
        """Everything with one of these names, nearest the top first."""
        return [path for _, path in sorted(pair for name in names for pair in self._paths.get(name, []))]

    def matching(self, pattern: str) -> list[Path]:
        return self.all(*(name for name in self._paths if re.fullmatch(pattern, name)))

    def find(self, *names: str) -> Path | None:
        """The file nearest the top with the first of these names that any file has."""
        for name in names:
            if found := self._paths.get(name):
                (depth, path), *others = found
                if others and others[0][0] == depth and not _same_content(path, others[0][1]):
                    raise ValueError(f"{path} and {others[0][1]} both fit; pass the folder of one of them")
                return path
        return None

    def table(self, name: str) -> Path | None:
        return self.find(f"{name}.csv", f"{name}.csv.gz")


def _same_content(first: Path, second: Path) -> bool:
    return first.samefile(second) or (first.is_file() and first.read_bytes() == second.read_bytes())


def _entries(folder: Path | str) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            visible = [entry for entry in entries if not entry.name.startswith((".", "__MACOSX"))]
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return []
    return sorted(visible, key=lambda entry: entry.name)


def beside(data_dir: object, path: Path) -> Path:
    """A relative path may start from the working folder or, if the data lies on the disk, from the data's."""
    path = user_path(path)
    if path.exists() or not isinstance(data_dir, str | os.PathLike):
        return path
    data = user_path(data_dir)
    inside = (data if data.is_dir() else data.parent) / path
    return inside if inside.exists() else path


def file_stamp(name: str) -> str:
    """It changes when the file is edited. An image inside another file has that file's."""
    container = name.rpartition("::")[0]
    if container.endswith(".dataset"):  # its name is a fingerprint
        return "in memory"
    status = os.stat(container if container.endswith((".parquet", ".arrow")) else name)  # noqa: PTH116  twice as quick
    return f"{status.st_size} {status.st_mtime_ns}"


def tree_stamp(roots: Iterable[Path], ignored: Iterable[Path] = (), unread: tuple[str, ...] = ()) -> str:
    """It changes when any file of the `roots` or below them is added, removed or edited. No file is opened.

    Args:
        unread: The endings of files that count by their names alone.
    """
    digest, waiting = hashlib.sha256(), [os.path.realpath(root) for root in roots]
    digest.update(repr([(root, os.path.isfile(root) and _status(os.stat(root))) for root in waiting]).encode())  # noqa: PTH113, PTH116
    passed = {*waiting, *map(os.path.realpath, ignored)}
    while waiting:
        listing: list[object] = [folder := waiting.pop()]
        for entry in _entries(folder):
            if not entry.is_dir():
                listing += entry.name, entry.is_file() and (entry.name.endswith(unread) or _status(entry.stat()))
            elif entry.is_symlink():  # it may lead in a circle
                listing += entry.name, (target := os.path.realpath(entry))
                if target not in passed:
                    passed.add(target)
                    waiting.append(target)
            elif entry.path not in passed:
                waiting.append(entry.path)
        digest.update(repr(listing).encode())
    return digest.hexdigest()


def _status(status: os.stat_result) -> tuple[int, int, int]:
    """A copy can keep a file's size and its time of modification, but not its time of change."""
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def is_image_name(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def stem(name: str) -> str:
    """A file's name without its folders and its image endings: resized copies often change those."""
    name = name.replace("\\", "/").rpartition("::")[2].rpartition("/")[2]
    while is_image_name(name):
        name = name.rpartition(".")[0]
    return name


def images_below(folder: Path | str, depth: int = _DEPTH + 1) -> list[str]:
    """The image files in a folder and its folders, those nearest the top first."""
    entries = _entries(folder)
    files = [entry.path for entry in entries if is_image_name(entry.name)]
    for entry in entries:
        if depth > 1 and not is_image_name(entry.name) and entry.is_dir():
            files += images_below(entry.path, depth - 1)
    return files


def by_stem(images: Iterable[str]) -> dict[str, str]:
    """Of several images with one stem, the first."""
    index: dict[str, str] = {}
    for image in images:
        index.setdefault(stem(image), image)
    return index


# Archives. An image in a zip file is named `ARCHIVE::MEMBER`, and the first one that is read unpacks them all into the
# cache, because training needs images in random order. The cache's name depends on the archive's size and time.


def private_folder(folder: Path) -> Path:
    """A folder of the cache for patients' data, which only its owner can read."""
    with writing(folder):
        folder.mkdir(0o700, parents=True, exist_ok=True)
    return folder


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
        return sorted(map(str, _unpacked(archive, _write_images).iterdir()))
    with reading(archive), zipfile.ZipFile(archive) as members:
        return [f"{archive}::{name}" for member in members.namelist() if (name := _image_name(member))]


def first_image(archive: Path) -> str:
    """Its name, or nothing. The rest of the archive is not read."""
    return next(filter(None, (_image_name(member) for member, _ in _members(archive))), "")


def local_file(image: str) -> str:
    """The name under which `read_image` reads the image."""
    archive, _, member = image.rpartition("::")
    return str(_unpacked(Path(archive), _write_images) / member) if archive.endswith(".zip") else image


def unpacked_folders(images: Iterable[str]) -> list[str]:
    """The folders of the cache that hold any of these `local_file`s."""
    shelf = str(default_cache_dir() / "unpacked")
    return sorted({str(Path(image).parent) for image in images if image.startswith(shelf)})


def unpacked_folder(archive: Path) -> Path:
    """All of a zip file, in the cache, where only its owner can read it."""
    folder = _unpacked(archive, _write_everything, "manifests")
    inside = _entries(folder)
    return Path(inside[0].path) if len(inside) == 1 and inside[0].is_dir() else folder


def tar_members(archive: Path) -> Iterator[tuple[str, bytes]]:
    with reading(archive), tarfile.open(archive) as members:
        for member in members:
            if member.isfile() and (file := members.extractfile(member)):
                yield member.name, file.read()


def _unpacked(archive: Path, write: Callable[[Path, Path], None], shelf: str = "unpacked") -> Path:
    status = archive.stat()
    stamp = hashlib.sha256(repr((str(archive), status.st_size, status.st_mtime_ns)).encode()).hexdigest()[:16]
    folder = default_cache_dir() / shelf / f"{archive.name}-{stamp}"
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{folder}.lock"):
            if not folder.exists():
                logger.info("unpacking %s into %s", archive, folder)
                with tempfile.TemporaryDirectory(dir=folder.parent) as scratch, reading(archive):
                    partial = Path(scratch) / "files"
                    partial.mkdir()
                    write(archive, partial)
                    partial.rename(folder)
    return folder


def _write_everything(archive: Path, folder: Path) -> None:
    folder.chmod(0o700)
    with zipfile.ZipFile(archive) as members:
        members.extractall(folder)


def _write_images(archive: Path, folder: Path) -> None:
    for member, content in _members(archive):
        if name := _image_name(member):
            (folder / name).write_bytes(content)


def _members(archive: Path) -> Iterator[tuple[str, bytes]]:
    if archive.suffix != ".zip":
        yield from tar_members(archive)
        return
    with reading(archive), zipfile.ZipFile(archive) as members:
        for name in members.namelist():
            yield name, members.read(name)


def _image_name(member: str) -> str | None:
    """Folders are left out, so that no member can be written outside the cache."""
    name = member.replace("\\", "/").rpartition("/")[2]
    return name if is_image_name(name) and not name.startswith(".") and ":" not in name else None
