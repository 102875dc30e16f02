"""From a collection's name, its folder and the options to its studies."""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from datasets import DatasetDict, IterableDatasetDict

from .chexpert import read_chexpert, read_chexpert_plus
from .collection import Collection, DataOptions, parse_options
from .exported import RadiologyImage, features_of, is_export, read_export, to_dataset
from .files import beside, local_file, tree_stamp
from .iu_xray import read_iu_xray
from .manifest import read_own_data
from .manifest_rows import read_finding_labels
from .mimic_cxr import read_mimic_cxr
from .nih import read_nih
from .roco import read_roco
from .sources import DataSource, locate, source_name
from .study import SPLITS, Study, split_named

LOADERS: dict[str, Callable[[Collection], None]] = {
    "iu_xray": read_iu_xray,
    "mimic_cxr": read_mimic_cxr,
    "roco": read_roco,
    "nih": read_nih,
    "chexpert": read_chexpert,
    "chexpert_plus": read_chexpert_plus,
    "manifest": read_own_data,
}

# These read nothing but their folder, and the files that `reports` and `labels` name.
_SELF_CONTAINED = (read_iu_xray, read_mimic_cxr, read_roco, read_nih, read_chexpert, read_chexpert_plus)
_STREAM_SHARDS = 64


def register_dataset(name: str, read: Callable[[Path], Iterable[tuple[str, Study]]]) -> None:
    """Make a collection known by `name` to `load_dataset`, recipes and commands.

    Args:
        read: Takes the collection's folder, and gives each study with its split: `train`, `validation` or `test`.
    """

    def load(collection: Collection) -> None:
        collection.layout, seen = name, set()
        for split, study in read(collection.folder):
            if study.id in seen:
                raise ValueError(f"{collection.folder}: the id {study.id!r} appears twice")
            seen.add(study.id)
            views = (view if Path(view.file or "").is_file() else view._replace(file=None) for view in study.views)
            collection.add(split_named(split, f"{collection.folder}, {study.id}"), replace(study, views=tuple(views)))

    LOADERS[name] = load


def collect(name: str, data_dir: DataSource, options: DataOptions, splits: Sequence[str] = SPLITS) -> Collection:
    """Read the `splits` of a collection. `disjoint` needs the groups of all three."""
    if name not in LOADERS:
        raise ValueError(f"there is no loader for {name!r}; choose from: {', '.join(LOADERS)}")
    options.check_for(name)
    wanted = SPLITS if options.disjoint else splits
    if isinstance(data_dir, str | os.PathLike):
        collection = Collection(locate(data_dir), options, wanted)
    else:
        collection = Collection(Path(source_name(data_dir)), options, wanted, in_memory=data_dir)
    if name != "manifest" and not collection.folder.is_dir():
        raise FileNotFoundError(f"{source_name(data_dir)}: no such folder; a table of studies is read as `manifest`")
    if is_export(collection.folder):
        read_export(collection, name)
    else:
        LOADERS[name](collection)
    if table := (beside(collection.folder, options.labels) if options.labels else collection.label_table):
        collection.attach_labels(read_finding_labels(table, options.columns.get("id")), table)
    collection.finish()
    return collection


def collection_stamp(name: str, data_dir: DataSource, options: DataOptions, ignored: Iterable[Path] = ()) -> str | None:
    """It changes with any file that `collect` may read. `None` where those may lie anywhere, as a manifest's do."""
    if LOADERS.get(name) not in _SELF_CONTAINED or not isinstance(data_dir, str | os.PathLike):
        return None
    folder = locate(data_dir)
    named = [beside(folder, path) for path in (options.reports, options.labels) if path]
    return tree_stamp([folder, *named], ignored, unread=() if options.check_images else (".jpg", ".png"))


def load_studies(name: str, data_dir: DataSource, options: DataOptions, splits: Sequence[str]) -> list[list[Study]]:
    """The studies of each of `splits`, with their images under names that `read_image` takes."""
    collection = collect(name, data_dir, options, splits)
    collection.report()
    return [list(map(_with_local_files, collection.splits[split])) for split in splits]


def _with_local_files(study: Study) -> Study:
    return replace(study, views=tuple(view._replace(file=view.file and local_file(view.file)) for view in study.views))


def load_dataset(
    name: str, data_dir: DataSource, *, streaming: bool = False, **options: Any
) -> DatasetDict | IterableDatasetDict:
    """Load a collection from the folder that it was downloaded to, or from the Hub.

    Args:
        name: `iu_xray`, `mimic_cxr`, `roco`, `nih`, `chexpert`, `chexpert_plus`, `manifest`, or a name given to
            `register_dataset`.
        data_dir: The folder, in any of the collection's layouts, or its id on the Hub. For `manifest` it may be the
            table itself, a zip file, or a `Dataset` or `DatasetDict`.
        streaming: Give iterable splits.
        options: `target`, `labels`, `views`, `per_image`, `disjoint`, `split_seed`, `check_images`, `strict`,
            `reports`, `licences` and `columns`, as docs/data.md describes them.

    Returns:
        The splits `train`, `validation` and `test`, with one row per study: `id`, `images`, `views`, `text`,
        `group`, and where known `labels`, `modality` and the report's sections. Images are read when a row is.
        Its attribute `dropped` lists, by reason, the ids that could not be used.
    """
    collection = collect(name, data_dir, parse_options(options))
    collection.report()
    features = features_of(collection.studies, RadiologyImage())
    dataset = DatasetDict({split: to_dataset(rows, features, split) for split, rows in collection.splits.items()})
    if streaming:
        dataset = IterableDatasetDict(
            {split: rows.to_iterable_dataset(max(min(len(rows), _STREAM_SHARDS), 1)) for split, rows in dataset.items()}
        )
    dataset.dropped = dict(collection.dropped)
    return dataset
