"""Studies as a `datasets` table whose images are read when a row is, and back."""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
from datasets import Dataset, DatasetInfo, Features, Image, List, Value
from datasets.table import InMemoryTable

from radscribe.processing import read_image

from .archives import local_file
from .studies import Study

_FIRST_COLUMNS = ("id", "images", "views", "text", "group")
_LISTS = ("views", "mesh", "concepts")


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
    names = dict.fromkeys([*_FIRST_COLUMNS, *studies[0]])
    features = Features({name: List(text) if name in _LISTS else text for name in names})
    features["images"] = List(image)
    if "labels" in features:
        findings = next((study["labels"] for study in studies if study["labels"]), None)
        features["labels"] = {name: Value("int8") for name in findings} if findings else Value("null")
    return features


def to_dataset(studies: Sequence[Study], features: Features, split: str) -> Dataset:
    """The rows stay in memory under a fingerprint of their own, so no cache can outlive an edit to the files."""
    columns = {name: [study[name] for study in studies] for name in features}
    columns["images"] = [[{"path": file} for file in files] for files in columns["images"]]
    table = InMemoryTable(pa.table(columns, schema=features.arrow_schema))
    return Dataset(table, DatasetInfo(features=features), split, fingerprint=uuid.uuid4().hex[:16])


def with_local_files(studies: Sequence[Study]) -> list[Study]:
    """The rows with each image as the path of an ordinary file."""
    return [study | {"images": list(map(local_file, study["images"]))} for study in studies]
