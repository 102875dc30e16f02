"""Label tables as CheXpert and CheXbert write them."""

import functools
from collections.abc import Container, Sequence
from pathlib import Path

from radscribe.processing.finding_rules import CHEXPERT_LABELS, FINDING_TERMS

from .study import Labels
from .tables import Row, Table, column_key, open_table, with_ids

TEXT_COLUMNS = ("Reports", "Report Impression", "text")
SPELLINGS = {column_key(name): name for name in CHEXPERT_LABELS} | {"airspace opacity": "Lung Opacity"}
ALL_SPELLINGS = {column_key(name): name for name in FINDING_TERMS} | SPELLINGS
_BLANKS = {"", "nan", "na", "n/a", "null"}
_NOT_FINDINGS = {"id", "study id", "subject id", "patient id", "patient", "group", "unnamed: 0"}
_NOT_FINDINGS |= set(map(column_key, TEXT_COLUMNS))


def read_finding_labels(path: Path, id_column: str | None = None) -> dict[str, Labels]:
    """Each study's labels by id: 1 present, 0 absent, -1 uncertain, `None` not mentioned.

    A column with another name than CheXpert's is a finding if it holds a label anywhere.
    """
    id_columns = ("id", "study_id", *([id_column] if id_column else []))
    columns, rows = open_table(path, [id_columns])
    id_column = Table(columns, []).first_of(*id_columns) or "id"
    names = [name for name in columns if column_key(name) not in {*_NOT_FINDINGS, column_key(id_column)}]
    if not all(column_key(name) in SPELLINGS for name in names):
        listed = list(rows)
        names = [
            n for n in names if column_key(n) in SPELLINGS or any(_code(str(r.get(n))) is not None for r in listed)
        ]
        rows = iter(listed)
    if not names:
        raise ValueError(f"{path}: no finding columns beside the id")

    labels, distinct = {}, dict[tuple[str, ...], Labels]()  # a large table has few different rows
    keys = list(map(column_key, names))
    for study_id, row in with_ids(rows, id_column):
        if (cells := tuple(str(row.cells.get(key)) for key in keys)) not in distinct:
            distinct[cells] = row_labels(row, names)
        labels[study_id] = distinct[cells]
    return labels


def label_columns(table: Table, others: Container[str]) -> list[str]:
    """The columns that hold nothing but labels, or have a finding's name. `others` are the keys of columns in use."""

    def holds_labels(name: str) -> bool:
        cells = {str(row.get(name)).lower() for row in table.rows} - {"none", *_BLANKS}
        return bool(cells) and all(_code(cell) is not None for cell in cells)

    free = (name for name in table.columns if column_key(name) not in others and column_key(name) not in _NOT_FINDINGS)
    return [name for name in free if column_key(name) in ALL_SPELLINGS or holds_labels(name)]


def row_labels(row: Row, names: Sequence[str]) -> Labels:
    return {ALL_SPELLINGS.get(column_key(name), name): _label(row, name) for name in names}


@functools.lru_cache(maxsize=64)
def _code(cell: str) -> int | None:
    try:
        number = float(cell.replace(",", ".").replace("\u2212", "-"))
    except ValueError:
        return {"true": 1, "false": 0}.get(cell.lower())
    return int(number) if number in (1, 0, -1) else None


def _label(row: Row, name: str) -> int | None:
    cell = row.get(name)
    code = _code(str(cell))
    if code is None and cell is not None and str(cell).lower() not in _BLANKS:
        raise ValueError(f"{row.place}: {name} is {cell!r}; a label is 1, 0, -1 or blank")
    return code
