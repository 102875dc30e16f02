"""Reading predictions, references and training text from users' files."""

import json
from collections.abc import Mapping
from pathlib import Path

from radscribe.dataset_scripts.annotation import read_annotation
from radscribe.dataset_scripts.study import Study
from radscribe.dataset_scripts.tables import Row, column_key, read_table, rows_by_id

from .cases import refuse


def text_cell(row: Row, column: str) -> str:
    """A null is no empty text: it more often marks a study that failed."""
    if not isinstance(row[column], str):
        raise ValueError(f"{row.place}: {column} is {json.dumps(row[column])}, not text")
    return row[column]


def read_texts(path: Path, split: str) -> list[Study]:
    """Studies with a text alone, from a table of `id` and `text` or from one split of R2Gen's `annotation.json`."""
    if path.suffix == ".json":
        return [Study(entry["id"], text=entry["report"]) for entry in read_annotation(path)[split]]
    return _studies(rows_by_id(read_table(path, ["id", "text"])), "text")


def read_cases(
    path: Path, studies: list[Study] | None, id_column: str = "id", prediction_column: str = "prediction"
) -> list[Study]:
    """`studies` with a file's predictions as their results. Without them, its `reference` column has their texts."""
    table = read_table(path, [id_column, prediction_column, *(["reference"] if studies is None else [])])
    rows = rows_by_id(table, id_column)
    if studies is None:
        studies = _studies(rows, "reference")
    known = {study.id for study in studies}
    refuse(f"{path}: ids without a reference", [key for key in rows if key not in known])
    refuse(f"{path}: studies without a prediction", [study.id for study in studies if study.id not in rows])
    refuse(f"{path}: empty references", [study.id for study in studies if not study.text.strip()])
    return [
        study.with_result(text_cell(row := rows[study.id], prediction_column), _probabilities(row)) for study in studies
    ]


def _studies(rows: Mapping[str, Row], text_column: str) -> list[Study]:
    groups = {key: str(group) for key, row in rows.items() if (group := row.cells.get("group")) is not None}
    return [Study(key, text=text_cell(row, text_column), group=groups.get(key, "")) for key, row in rows.items()]


def _probabilities(row: Row) -> dict[str, float] | None:
    findings = row.cells.get(column_key("findings"))
    if not isinstance(findings, dict):  # in a CSV file, a column of that name is a section of the report
        return None
    if not all(isinstance(score, int | float) and 0 <= score <= 1 for score in findings.values()):
        raise ValueError(f"{row.place}: findings must map names to probabilities")
    return findings
