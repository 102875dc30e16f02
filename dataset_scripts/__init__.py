"""One `datasets` loader per collection, all with the same kind of row."""

import os
from collections.abc import Callable
from pathlib import Path

from datasets import DatasetDict

from .finding_labels import read_finding_labels
from .iu_xray import load_iu_xray
from .roco import load_roco
from .studies import Collection

_LOADERS: dict[str, Callable[[Path], Collection]] = {"iu_xray": load_iu_xray, "roco": load_roco}

__all__ = ["load_dataset"]


def load_dataset(
    name: str, data_dir: str | os.PathLike[str], *, labels: str | os.PathLike[str] | None = None
) -> DatasetDict:
    """Load a collection from the folder that it was downloaded to.

    Args:
        name: `iu_xray` or `roco`.
        labels: A table of finding labels with an `id` column. A relative path may also start from `data_dir`.

    Returns:
        The splits `train`, `validation` and `test`, with one row per study: `id`, `images`, `views`, `text`,
        `group`, and where known `labels` and the report's sections. Images are read when a row is.
    """
    if name not in _LOADERS:
        raise ValueError(f"there is no loader for {name!r}; choose from: {', '.join(_LOADERS)}")
    folder = Path(data_dir).expanduser().absolute()
    if not folder.is_dir():
        raise FileNotFoundError(f"{data_dir}: no such folder")
    collection = _LOADERS[name](folder)
    table = collection.label_table
    if labels is not None:
        table = folder / labels if not Path(labels).exists() and (folder / labels).exists() else Path(labels)
    if table is not None:
        collection.attach_labels(read_finding_labels(table), table)
    return collection.to_dataset_dict()
