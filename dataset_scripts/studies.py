"""What every loader builds: studies by split, and an account of the rows that could not be used."""

import logging
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from datasets import Dataset, DatasetDict, Features, Image, List, Value

from .finding_labels import Labels

SPLITS = ("train", "validation", "test")
IMAGE_SUFFIXES = {".png", ".jpg", ".jpeg", ".dcm", ".dicom", ".tif", ".tiff", ".bmp", ".webp"}

logger = logging.getLogger(__name__)


@dataclass
class Collection:
    """Studies on their way to a `DatasetDict`.

    Args:
        label_table: A label table that came with the collection.
        study_key: Maps the ways that tables write a study's id to one key.
    """

    folder: Path
    label_table: Path | None = None
    study_key: Callable[[str], str] = str
    splits: dict[str, list[dict[str, Any]]] = field(default_factory=lambda: {split: [] for split in SPLITS})
    dropped: defaultdict[str, list[str]] = field(default_factory=lambda: defaultdict(list))

    def add(
        self, split: str, study_id: str, images: list[Path], views: list[str], text: str, group: str, **extra: Any
    ) -> None:
        if not text:
            self.dropped["no text"].append(study_id)
        elif not images:
            self.dropped["no image file"].append(study_id)
        else:
            paths = [str(image) for image in images]
            self.splits[split].append(
                {"id": study_id, "images": paths, "views": views, "text": text, "group": group, **extra}
            )

    def attach_labels(self, labels: dict[str, Labels], table: Path) -> None:
        """Give each study its row of `labels`, or `None` where the table has none."""
        by_key = {self.study_key(study_id): row for study_id, row in labels.items()}
        if len(by_key) < len(labels):
            raise ValueError(f"{table}: it names a study twice, under different forms of its id")
        studies = self._studies()
        for study in studies:
            study["labels"] = by_key.get(self.study_key(study["id"]))
        if studies and all(study["labels"] is None for study in studies):
            raise ValueError(f"{table}: none of its ids is a study here; ids look like {studies[0]['id']!r}")

    def to_dataset_dict(self) -> DatasetDict:
        """The rows stay in memory and are never cached, so edits to the source files always show."""
        account = "; ".join(f"{len(ids)} with {reason} (such as {ids[0]})" for reason, ids in self.dropped.items())
        studies = self._studies()
        if not studies:
            raise ValueError(f"{self.folder}: no usable study" + (f": {account}" if account else ""))
        if account:
            logger.warning("%s: left out %s", self.folder, account)

        text = Value("string")
        features = Features({name: List(text) if isinstance(cell, list) else text for name, cell in studies[0].items()})
        features["images"] = List(Image())
        if "labels" in features:
            names = next(study["labels"] for study in studies if study["labels"])
            features["labels"] = {name: Value("int8") for name in names}
        return DatasetDict(
            {
                split: Dataset.from_dict({column: [row[column] for row in rows] for column in features}, features)
                for split, rows in self.splits.items()
            }
        )

    def _studies(self) -> list[dict[str, Any]]:
        return [study for rows in self.splits.values() for study in rows]


def rows_with_paths(split: Dataset) -> list[dict[str, Any]]:
    """A split's rows with each image as its path, so that `read_image` can open it."""
    rows = split.with_format("arrow")[:].to_pylist()
    return [row | {"images": [image["path"] for image in row["images"]]} for row in rows]


def index_images(folder: Path) -> dict[str, Path]:
    """The image files below `folder`, by name without the ending: resized copies often change it."""
    files = sorted(path for path in folder.glob("*/*") if path.suffix.lower() in IMAGE_SUFFIXES)
    files += sorted(path for path in folder.glob("*") if path.suffix.lower() in IMAGE_SUFFIXES)
    return {path.stem: path for path in files}
