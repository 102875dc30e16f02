"""Finding a collection's files, wherever below the given folder the download put them."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from radscribe.folders import user_path
from radscribe.processing.image_reading import IMAGE_SUFFIXES

_DEPTH = 5  # physionet.org/files/mimic-cxr-jpg/2.1.0/
_NOT_ENTERED = re.compile(r"images|ecgen-radiology|p\d\d|patient\d+|\d+")  # thousands of entries, and no table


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


def beside(data_dir: Path, path: Path) -> Path:
    """A relative path may start from the working folder or from the data's."""
    path = user_path(path)
    inside = (data_dir if data_dir.is_dir() else data_dir.parent) / path
    return inside if not path.exists() and inside.exists() else path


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
