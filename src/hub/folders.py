"""Writing model folders so that a failure never leaves half of one."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

CARD_FILE = "README.md"
RECIPE_FILE = "recipe.yaml"
RUN_FILE = "training.json"


def require_unused(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise FileExistsError(f"{folder}: already in use; choose a new or empty folder")


@contextmanager
def staged(folder: Path) -> Iterator[Path]:
    """Give a scratch folder, whose files replace those in `folder` once all of them are written."""
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".staging-", dir=folder) as scratch:
        yield Path(scratch)
        for file in sorted(Path(scratch).iterdir()):
            file.replace(folder / file.name)
