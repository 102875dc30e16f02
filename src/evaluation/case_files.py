"""Reading predictions, references and training text from users' files."""

import json
from collections.abc import Mapping
from pathlib import Path

from radscribe.dataset_scripts.annotation import read_annotation
from radscribe.dataset_scripts.study import Study
from radscribe.dataset_scripts.tables import Row, column_key, read_table, rows_by_id

from .cases import has_labels_only, refuse
from .rexrank import predictions_of, references_of, rexrank_entries


def text_cell(row: Row, column: str) -> str:
    """A null is no empty text: it more often marks a study that failed."""
    if not isinstance(row[column], str):
        raise ValueError(f"{row.place}: {column} is {json.dumps(row[column])}, not text")
    return row[column]


def read_texts(path: Path, split: str, target: str | None = None) -> list[Study]:
    """Studies with a text alone, from a table of `id` and `text`, a ReXrank file, or a split of `annotation.json`."""
    if entries := rexrank_entries(path):
        return references_of(entries, target)
    if path.suffix == ".json":
        return [Study(entry["id"], text=entry["report"]) for entry in read_annotation(path)[split]]
    return _studies(rows_by_id(read_table(path, ["id", "text"])), "text")


def read_cases(
    path: Path,
    studies: list[Study] | None,
    id_column: str = "id",
    prediction_column: str = "prediction",
    target: str | None = None,
) -> tuple[list[Study], list[str]]:
    """`studies` with a file's predictions as their results, and the ids in the file's order.

    Without `studies`, the file has the references too. `target` chooses the sections of a ReXrank submission.
    """
    results: dict[str, tuple[str, dict[str, float] | None]]
    if entries := rexrank_entries(path):
        studies = references_of(entries, target) if studies is None else studies
        results = {key: (text, None) for key, text in predictions_of(entries, path).items()}
    else:
        table = read_table(path, [id_column, prediction_column, *(["reference"] if studies is None else [])])
        rows = rows_by_id(table, id_column)
        studies = _studies(rows, "reference") if studies is None else studies
        results = {key: (text_cell(row, prediction_column), _probabilities(row)) for key, row in rows.items()}
    known = {study.id for study in studies}
    refuse(f"{path}: ids without a reference", [key for key in results if key not in known])
    refuse(f"{path}: studies without a prediction", [study.id for study in studies if study.id not in results])
    if not has_labels_only(studies):
        refuse(f"{path}: empty references", [study.id for study in studies if not study.text.strip()])
    return [study.with_result(*results[study.id]) for study in studies], list(results)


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
