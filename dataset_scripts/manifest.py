"""A user's list of studies: rows of `id` and `images`."""

import json
import re
from pathlib import Path

from .tables import Row, read_table, rows_by_id


def read_manifest(path: Path) -> dict[str, list[Path]]:
    """Each study's image files by id. Relative paths start from the manifest's folder."""
    rows = rows_by_id(read_table(path, ["id", "images"]))
    if not rows:
        raise ValueError(f"{path}: it lists no study")
    return {study_id: [_locate(path.parent, name) for name in _image_names(row)] for study_id, row in rows.items()}


def _image_names(row: Row) -> list[str]:
    """A list, or in one cell a JSON list or names between semicolons or bars."""
    names = row["images"] or []
    if isinstance(names, str):
        try:
            names = json.loads(names) if re.match(r'\[\s*["\]]', names) else re.split(r"[;|]", names)
        except json.JSONDecodeError as error:
            raise ValueError(f"{row.place}: images is not a JSON list ({error.msg})") from error
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise ValueError(f"{row.place}: images must be a path or a list of paths")
    return [name.strip() for name in names if name.strip()]


def _locate(folder: Path, name: str) -> Path:
    return folder / Path(name.replace("\\", "/")).expanduser()
