"""Label tables as CheXpert and CheXbert write them."""

from collections.abc import Sequence
from pathlib import Path

from radscribe.modeling.configuration_adcnet import CHEXPERT_FINDINGS

from .tables import Row, column_key, read_table, rows_by_id

Labels = dict[str, int | None]

_SPELLINGS = {column_key(name): name for name in CHEXPERT_FINDINGS}
_BLANKS = {"", "nan", "na", "n/a", "null"}
TEXT_COLUMNS = ("Reports", "Report Impression", "text")
_NOT_FINDINGS = {"id", "unnamed: 0", *map(column_key, TEXT_COLUMNS)}


def read_finding_labels(path: Path) -> dict[str, Labels]:
    """Each study's labels by id: 1 present, 0 absent, -1 uncertain, `None` not mentioned.

    A column with another name than CheXpert's is a finding if it holds a label anywhere.
    """
    table = read_table(path, ["id"])
    names = [_SPELLINGS.get(column_key(name), name) for name in table.columns if column_key(name) not in _NOT_FINDINGS]
    names = [
        name for name in names if name in CHEXPERT_FINDINGS or any(_code(row, name) is not None for row in table.rows)
    ]
    if not names:
        raise ValueError(f"{path}: no finding columns beside the id")
    return {study_id: row_labels(row, names) for study_id, row in rows_by_id(table).items()}


def row_labels(row: Row, names: Sequence[str]) -> Labels:
    return {name: _label(row, name) for name in names}


def _code(row: Row, name: str) -> int | None:
    try:
        number = float(str(row.cells.get(column_key(name))).replace(",", ".").replace("\u2212", "-"))
    except ValueError:
        return None
    return int(number) if number in (1, 0, -1) else None


def _label(row: Row, name: str) -> int | None:
    code, cell = _code(row, name), row.cells.get(column_key(name))
    if code is None and cell is not None and str(cell).lower() not in _BLANKS:
        raise ValueError(f"{row.place}: {name} is {cell!r}; a label is 1, 0, -1 or blank")
    return code
