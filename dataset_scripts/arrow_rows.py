"""Studies as a `datasets` table whose images are read when a row is, and back."""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa
from datasets import Dataset, DatasetInfo, Features, Image, List, Value
from datasets.table import InMemoryTable

from radscribe.processing import read_image

from .archives import local_file
from .study import Study

_LISTS = ("views", "mesh", "concepts", "unknown_labels")


@dataclass
class RadiologyImage(Image):
    """The stock feature, read by `read_image`: Pillow alone cannot open DICOM, and clips 16-bit files."""

    def decode_example(self, value: Any, token_per_repo_id: Any = None) -> Any:
        if not isinstance(value, dict):
            return value
        image = read_image(value["bytes"] or local_file(value["path"]))
        return image.convert(self.mode) if self.mode else image

    def embed_storage(self, storage: pa.StructArray, *args: Any, **kwargs: Any) -> pa.StructArray:
        images = [image | {"path": image["path"] and local_file(image["path"])} for image in storage.to_pylist()]
        return super().embed_storage(pa.array(images, self.pa_type), *args, **kwargs)


def features_of(studies: Sequence[Study], image: Image) -> Features:
    text = Value("string")
    names = dict.fromkeys(name for study in studies for name in study.columns())
    features = Features({name: List(text) if name in _LISTS else text for name in names})
    features["images"] = List(image)
    if "boxes" in features:
        features["boxes"] = List({"finding": text} | dict.fromkeys(("x", "y", "width", "height"), Value("float64")))
    if "labels" in features:
        features["labels"] = {name: Value("int8") for study in studies for name in study.labels}
    return features


def to_dataset(studies: Sequence[Study], features: Features, split: str) -> Dataset:
    """The rows stay in memory under a fingerprint of their own, so no cache can outlive an edit to the files."""
    rows = [study.columns() for study in studies]
    columns: dict[str, Any] = {name: [row.get(name) for row in rows] for name in features}
    columns["images"] = [[{"path": file} for file in files] for files in columns["images"]]
    table = InMemoryTable(pa.table(columns, schema=features.arrow_schema))
    return Dataset(table, DatasetInfo(features=features), split, fingerprint=uuid.uuid4().hex[:16])


def with_local_files(studies: Sequence[Study]) -> list[Study]:
    """The studies with each image as the path of an ordinary file."""
    return [
        replace(study, views=tuple(view._replace(file=view.file and local_file(view.file)) for view in study.views))
        for study in studies
    ]
