"""A user's own studies: a table of images with text or labels, or an `imagefolder`."""

import ast
import json
import logging
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from radscribe.processing.dicom_views import position_named

from .collection import Collection
from .finding_labels import ALL_SPELLINGS, label_columns, row_labels
from .finding_labels import SPELLINGS as FINDING_SPELLINGS
from .splits import SPELLINGS, seeded_split, split_named
from .study import Study, View
from .tables import MissingColumnError, Required, Row, Table, column_key, read_table, rows_by_id

_USUAL_NAMES: dict[Any, tuple[str, ...]] = {
    "id": ("id", "study_id"),
    "images": ("images", "image", "file_name", "file_names", "image_path"),
    "text": ("text", "report", "caption"),
    "group": ("group", "patient_id", "patient", "subject_id"),
    "split": ("split",),
    "views": ("views", "view"),
    "findings": ("findings",),
    "impression": ("impression",),
    "modality": ("modality",),
    "indication": ("indication",),
}
_FILE_NAMES = [f"{name}.{ending}" for name in ("manifest", "metadata") for ending in ("csv", "tsv", "jsonl", "json")]

logger = logging.getLogger(__name__)


def read_manifest(path: Path) -> list[Study]:
    """The studies of a table of ids and images. Relative paths start from the manifest's folder."""
    table = read_table(path, [_USUAL_NAMES["id"], _USUAL_NAMES["images"]])
    if not table.rows:
        raise ValueError(f"{path}: it lists no study")
    ids, images = (table.first_of(*_USUAL_NAMES[role]) or role for role in ("id", "images"))
    rows = rows_by_id(table, ids)
    return [
        Study.of_files(
            key,
            (locate_image(path.parent, name) for name in _list_cell(row, images)),
            context={"indication": _text_cell(row, "indication")},
        )
        for key, row in rows.items()
    ]


def read_own_data(collection: Collection) -> None:
    """Rows with one id are the views of one study."""
    studies: dict[str, dict[str, Any]] = {}
    for table, split in _find_tables(collection.folder):
        collection.layout = "imagefolder" if table.stem == "metadata" else "table"
        for place, study_id, views, columns in _read_rows(collection, table, split):
            study = studies.setdefault(study_id, columns | {"views": []})
            if differing := [name for name, cell in columns.items() if study.get(name) != cell]:
                raise ValueError(f"{place}: the id {study_id!r} appears twice, with another {differing[0]}")
            if repeated := [view.name for view in views if view in study["views"]]:
                raise ValueError(f"{place}: the id {study_id!r} appears twice, with the same image {repeated[0]}")
            study["views"] += views

    collection.knows_groups = any(study["group"] for study in studies.values())
    for study_id, study in studies.items():
        study["group"] = study["group"] or study_id
    _complete_splits(collection, list(studies.values()))
    for study_id, columns in studies.items():
        collection.add(columns.pop("split"), Study.of_columns(study_id, **columns))


def _find_tables(source: Path) -> list[tuple[Path, str | None]]:
    """The tables, each with the split that its folder or its own name gives."""
    if source.is_file():
        return [(source, None)]
    if whole := next((source / name for name in _FILE_NAMES if (source / name).exists()), None):
        return [(whole, None)]
    names = [*(f"{{}}/{name}" for name in _FILE_NAMES), "{}.csv", "{}.tsv", "{}.jsonl"]
    found = [(source / name.format(word), split) for word, split in SPELLINGS.items() for name in names]
    if tables := [(table, split) for table, split in found if table.exists()]:
        return [*tables]
    raise FileNotFoundError(f"{source}: found no manifest.csv, metadata.csv or train.csv; pass the table's own path")


def _read_rows(
    collection: Collection, path: Path, split: str | None
) -> Iterator[tuple[str, str, list[View], dict[str, Any]]]:
    named, target = collection.options.columns, collection.options.target
    choices = _USUAL_NAMES | {role: (name,) for role, name in named.items()}
    sections = {None: ["findings"], "both": ["findings", "impression"]}.get(target, [str(target)])
    text = [choices[name] for name in sections] if target else [choices["text"] + choices["findings"]]
    needed: Required = [choices["images"], *named.values()]
    try:
        table = read_table(path, [needed[0], *text, *needed[1:]])
        has_labels = any(column_key(name) in FINDING_SPELLINGS for name in table.columns)
        findings = [name for name in table.columns if has_labels and column_key(name) in ALL_SPELLINGS]
    except MissingColumnError as error:
        table, findings = _labels_alone(path, needed, choices, collection.options.labels is not None, error)
        collection.needs_text = False
    column = {role: table.first_of(*names) for role, names in choices.items()}

    for row in table.rows:
        cells = {
            role: _text_cell(row, name) for role, name in column.items() if name and role not in ("images", "views")
        }
        names = _list_cell(row, column["images"])
        files = [locate_image(path.parent, name) for name in names]
        positions = _list_cell(row, column["views"]) or [""] * len(names)
        if names and len(positions) != len(names):
            raise ValueError(f"{row.place}: {len(positions)} views for {len(names)} images")
        # Folders of splits may use one file name twice.
        prefix = f"{path.parent.name}/" if split and path.parent != collection.folder else ""
        views = [
            View(prefix + name.replace("\\", "/"), str(file) if file.is_file() else None, position_named(position))
            for name, file, position in zip(names, files, positions, strict=False)
        ]
        study_id = cells.pop("id", views[0].name if views else row.place)
        if not study_id:
            raise ValueError(f"{row.place}: the {column['id']} is empty")
        columns: dict[str, Any] = cells | {"group": cells.get("group"), "split": split}
        columns["text"] = cells["text"] if "text" in cells and not target else collection.target_text(cells)
        if "split" in cells:
            columns["split"] = split_named(cells["split"], row.place)
        elif path.stem == "metadata" and views and not split:  # an imagefolder with one table for its split folders
            columns["split"] = SPELLINGS.get(views[0].name.partition("/")[0])
        if findings:
            columns["labels"] = row_labels(row, findings)
        if findings and not collection.needs_text:  # with no report behind it, a blank says nothing
            columns["unknown_labels"] = [name for name, code in columns["labels"].items() if code is None]
        yield row.place, study_id, views, columns


def _labels_alone(
    path: Path, needed: Required, choices: dict[Any, tuple[str, ...]], has_label_table: bool, lack: MissingColumnError
) -> tuple[Table, list[str]]:
    """A table without text, and its columns of labels. If it has no labels either, `lack` is the error."""
    with suppress(MissingColumnError):
        table = read_table(path, needed)
        findings = label_columns(table, {column_key(name) for names in choices.values() for name in names})
        if has_label_table or any(column_key(name) in ALL_SPELLINGS for name in findings):
            for name in findings:
                if not any(0 in row_labels(row, [name]).values() for row in table.rows):
                    logger.warning("%s: %s is never 0. Without text a blank is unknown, and not absent", path, name)
            return table, findings
    raise ValueError(f"{lack}; give other names through `columns`") from None


def _complete_splits(collection: Collection, studies: list[dict[str, Any]]) -> None:
    """Split the studies if the user has not, or take validation studies from train if there are none."""
    given, seed = {study["split"] for study in studies}, collection.options.split_seed
    if None in given and len(given) > 1:
        raise ValueError(f"{collection.folder}: some images lie in a split's folder and others do not")
    if None in given:
        splits = seeded_split((study["group"] for study in studies), seed)
    elif "train" in given and "validation" not in given:
        studies = [study for study in studies if study["split"] == "train"]
        splits = seeded_split((study["group"] for study in studies), seed, ("train", "validation"))
        logger.warning("%s has no validation split, so an eighth of train is set aside as one", collection.folder)
    else:
        return
    if not collection.knows_groups:
        logger.warning("%s has no group or patient_id column, so a patient may fall in two splits", collection.folder)
    for study in studies:
        study["split"] = splits[study["group"]]


def _text_cell(row: Row, column: str) -> str:
    cell = row.get(column)
    if isinstance(cell, list | dict):
        raise ValueError(f"{row.place}: {column} must be text")
    return "" if cell is None or cell != cell else str(cell).strip()  # pandas writes NaN into JSON


def _list_cell(row: Row, column: str | None) -> list[str]:
    """A list; or in one cell a list as JSON or Python writes it, or names between semicolons or bars."""
    names = row.get(column) or []
    if isinstance(names, str):
        names = _parse_list(names) if re.match(r"""\[\s*["'\]]""", names) else re.split(r"[;|]", names)
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise ValueError(f"{row.place}: {column} must be text or a list of text")
    return [name.strip() for name in names if name.strip()]


def _parse_list(text: str) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError:
        pass
    try:
        return ast.literal_eval(re.sub(r"\\+", "/", text))
    except (SyntaxError, ValueError):
        return None


def locate_image(folder: Path, name: str) -> Path:
    return folder / Path(name.replace("\\", "/")).expanduser()
