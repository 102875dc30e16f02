"""Reading predictions, references and training text from users' files."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from radscribe.dataset_scripts.annotation import read_annotation
from radscribe.dataset_scripts.tables import Row, column_key, read_table, rows_by_id

from .cases import Case, refuse

Reference = Mapping[str, Any]  # a loader's row, or as little as `id` and `text`


def text_cell(row: Row, column: str) -> str:
    """A null is no empty text: it more often marks a study that failed."""
    if not isinstance(row[column], str):
        raise ValueError(f"{row.place}: {column} is {json.dumps(row[column])}, not text")
    return row[column]


def read_texts(path: Path, split: str) -> list[Reference]:
    """Rows of `id` and `text` from a table, or from one split of R2Gen's `annotation.json`."""
    if path.suffix == ".json":
        return [{"id": entry["id"], "text": entry["report"]} for entry in read_annotation(path)[split]]
    rows = rows_by_id(read_table(path, ["id", "text"]))
    return [{"id": key, "text": text_cell(row, "text"), "group": row.cells.get("group")} for key, row in rows.items()]


def read_cases(
    path: Path, references: list[Reference] | None, id_column: str = "id", prediction_column: str = "prediction"
) -> list[Case]:
    """The cases of a predictions file. Its references are `references`, or else its own `reference` column."""
    table = read_table(path, [id_column, prediction_column, *(["reference"] if references is None else [])])
    rows = rows_by_id(table, id_column)
    if references is None:
        references = [
            {"id": key, "text": text_cell(row, "reference"), "group": row.cells.get("group")}
            for key, row in rows.items()
        ]
    known = {reference["id"] for reference in references}
    refuse(f"{path}: ids without a reference", [key for key in rows if key not in known])
    refuse(f"{path}: studies without a prediction", [r["id"] for r in references if r["id"] not in rows])
    refuse(f"{path}: empty references", [r["id"] for r in references if not r["text"].strip()])
    return [
        make_case(reference, text_cell(row := rows[reference["id"]], prediction_column), _probabilities(row))
        for reference in references
    ]


def make_case(reference: Reference, prediction: str, findings: dict[str, float] | None) -> Case:
    group = reference.get("group")
    group = reference["id"] if group in (None, "") else str(group)
    return Case(reference["id"], prediction, reference["text"], group, reference.get("mesh"), findings or None)


def _probabilities(row: Row) -> dict[str, float] | None:
    findings = row.cells.get(column_key("findings"))
    if not isinstance(findings, dict):  # in a CSV file, a column of that name is a section of the report
        return None
    if not all(isinstance(score, int | float) and 0 <= score <= 1 for score in findings.values()):
        raise ValueError(f"{row.place}: findings must map names to probabilities")
    return findings
