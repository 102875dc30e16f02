"""The one reader for tables: CSV, TSV, JSON Lines or a workbook, as spreadsheets and editors save them."""

import csv
import functools
import itertools
import logging
import re
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .text_files import MOST_CHARACTERS, decode, parse_json, read_bytes
from .workbooks import read_sheets

Required = Sequence[str | tuple[str, ...]]  # a tuple holds names for one column, of which any will do

Records = Iterator[tuple[str, list[str]]]

_HEADER_SEARCH_ROWS = 20
_SHOWN_COLUMNS, _SHOWN_CHARACTERS = 30, 40
_MARKDOWN_FENCE = re.compile(r"\A```\w*$|^```\s*\Z", re.MULTILINE)

logger = logging.getLogger(__name__)


class MissingColumnError(ValueError):
    """A table lacks a column that is needed."""


@dataclass(slots=True)
class Row:
    """One record. `cells` are keyed by `column_key`; those of a CSV file are trimmed text, never numbers."""

    place: str
    cells: dict[str, Any]
    problem: str | None = None

    def __getitem__(self, column: str) -> Any:
        return self.cells[column_key(column)]

    def get(self, column: str | None) -> Any:
        return None if column is None else self.cells.get(column_key(column))


@dataclass(frozen=True)
class Table:
    columns: list[str]
    rows: list[Row]

    def has(self, column: str) -> bool:
        return self.first_of(column) is not None

    def first_of(self, *names: str) -> str | None:
        """The first of these columns that the table has."""
        keys = set(map(column_key, self.columns))
        return next((name for name in names if column_key(name) in keys), None)


@functools.lru_cache(maxsize=1024)
def column_key(name: str) -> str:
    """Column names match whatever their case and spacing."""
    return re.sub(r"[\s_-]+", " ", name).strip().casefold()


def read_table(path: Path, required: Required, keep_bad_rows: bool = False) -> Table:
    """Read a table that has the `required` columns. Title rows above the header and empty rows are passed over.

    A row that is past a limit is an error. With `keep_bad_rows` it has its `problem`, so that the others can go on.
    """
    columns, rows = _open(path, required)
    return Table(columns, list(rows if keep_bad_rows else _checked(rows)))


def iterate_table(path: Path, required: Required) -> Iterator[Row]:
    """The same rows one by one, for a large table."""
    return open_table(path, required)[1]


def open_table(path: Path, required: Required) -> tuple[list[str], Iterator[Row]]:
    """The names of the columns, and the rows."""
    columns, rows = _open(path, required)
    return columns, _checked(rows)


def _checked(rows: Iterable[Row]) -> Iterator[Row]:
    for row in rows:
        if row.problem:
            raise ValueError(row.problem)
        yield row


def _open(path: Path, required: Required) -> tuple[list[str], Iterator[Row]]:
    choices, data = [(names,) if isinstance(names, str) else names for names in required], read_bytes(path)
    if data.startswith(b"\xd0\xcf\x11\xe0"):
        raise ValueError(f"{path}: an .xls workbook, or one with a password; save the table as CSV or .xlsx")
    if data.startswith(b"PK\x03\x04"):
        sheets = read_sheets(path, data)
        for place in [place for sheet in sheets if (place := _header_place(sheet, choices))][1:]:
            logger.warning("%s: this sheet is not read, since an earlier one has these columns too", place)
        return _under_header(path, [functools.partial(_sheet, own) for own in sheets], choices)
    if (text := decode(data, path)).startswith("```"):
        text = _MARKDOWN_FENCE.sub("", text)
    if not text.strip():
        raise ValueError(f"{path}: the file is empty")
    if re.match(r"\s*(\[\s*)*\{|\s*\[\s*\[", text):
        return _read_json(path, text, choices)
    csv.field_size_limit(max(csv.field_size_limit(), min(len(text), 2**31 - 1)))  # our own limit spares the other rows
    return _under_header(path, [functools.partial(_records, path, text, delimiter) for delimiter in ",;\t|"], choices)


def _under_header(
    path: Path, readings: Sequence[Callable[[bool], Records]], choices: Sequence[tuple[str, ...]]
) -> tuple[list[str], Iterator[Row]]:
    """The rows of the first reading that has the header. A reading is a sheet, or the text with one separator."""
    tried = [list[str]()]
    for read in readings:
        for index, (place, header) in enumerate(itertools.islice(read(False), _HEADER_SEARCH_ROWS)):
            if not _missing(choices, set(map(column_key, header))):
                records = itertools.islice(read(True), index + 1, None)  # or an open quote would swallow later rows
                wanted = {column_key(name) for names in choices for name in names}
                return [name for name in header if name], _read_records(place, header, records, wanted)
            tried.append([name for name in header if name])
    likeliest = max(tried, key=lambda names: (-len(_missing(choices, set(map(column_key, names)))), min(len(names), 2)))
    wanted_names = ", ".join(names[0] for names in choices)
    raise MissingColumnError(f"{path}: no header row with the columns {wanted_names}; {_found(likeliest)}")


def _found(names: Sequence[str]) -> str:
    shown = [" ".join(name.split())[:_SHOWN_CHARACTERS] for name in names[:_SHOWN_COLUMNS]]
    return f"it has {', '.join(shown) or 'no columns'}{', ...' * (len(names) > len(shown))}"


def _missing(choices: Sequence[tuple[str, ...]], keys: Container[str]) -> list[str]:
    return [names[0] for names in choices if not any(column_key(name) in keys for name in names)]


def _header_place(sheet: list[tuple[str, list[str]]], choices: Sequence[tuple[str, ...]]) -> str | None:
    first = sheet[:_HEADER_SEARCH_ROWS]
    return next((place for place, cells in first if not _missing(choices, set(map(column_key, cells)))), None)


def _sheet(records: list[tuple[str, list[str]]], strict: bool) -> Records:
    width = max((len(cells) for _, cells in records), default=0)  # a sheet does not store a row's last empty cells
    return ((place, cells + [""] * (width - len(cells))) for place, cells in records)


def _records(path: Path, text: str, delimiter: str, strict: bool) -> Records:
    lines = (line[0] for line in re.finditer(r".*\n|.+", text))
    reader, name = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict), str(path)
    try:
        for record in reader:
            if any(cells := [cell.strip() for cell in record]):
                yield f"{name}, line {reader.line_num}", cells
    except csv.Error as error:
        raise ValueError(f"{path}, line {reader.line_num}: {error}; check the quote marks up to here") from error


def _read_records(header_place: str, header: list[str], records: Records, wanted: set[str]) -> Iterator[Row]:
    keys = list(map(column_key, header))
    if repeated := [name for name, key in zip(header, keys, strict=True) if key and keys.count(key) > 1]:
        raise ValueError(f"{header_place}: the column {repeated[0]!r} appears twice")
    for place, cells in records:
        if any(cells[len(keys) :]):
            raise ValueError(
                f"{place}: {len(cells)} cells under {len(keys)} columns; quote cells that hold a separator"
            )
        if cut_off := wanted.intersection(keys[len(cells) :]):
            raise ValueError(f"{place}: the row ends before the column {min(cut_off)!r}")
        if cells != header:  # joined files repeat it
            cells += [""] * (len(keys) - len(cells))
            yield _row(place, {key: cell for key, cell in zip(keys, cells, strict=False) if key})


def _row(place: str, cells: dict[str, Any]) -> Row:
    if long := [key for key, cell in cells.items() if isinstance(cell, str) and len(cell) > MOST_CHARACTERS]:
        problem = f"{place}: its {long[0]} has {len(cells[long[0]]):,} characters, and the limit is {MOST_CHARACTERS:,}"
        return Row(place, cells | dict.fromkeys(long, ""), problem)
    return Row(place, cells)


def _read_json(path: Path, text: str, choices: Sequence[tuple[str, ...]]) -> tuple[list[str], Iterator[Row]]:
    """JSON Lines, or one list of records."""
    if text.lstrip().startswith("["):
        records = [(f"{path}, entry {number}", own) for number, own in enumerate(parse_json(text, path), start=1)]
    else:
        lines = [(f"{path}, line {number}", line) for number, line in enumerate(text.split("\n"), start=1)]
        records = [(place, _parse_line(place, line)) for place, line in lines if line.strip()]
    columns: dict[str, str] = {}
    rows = []
    for place, record in records:
        if isinstance(record, Row):
            rows.append(record)
            continue
        names = list(record) if isinstance(record, dict) else []
        if missing := _missing(choices, set(map(column_key, names))):
            raise MissingColumnError(f"{place}: no {missing[0]!r}; {_found(names)}")
        columns |= {column_key(name): name for name in names}
        rows.append(_row(place, {column_key(name): record[name] for name in names}))
    return list(columns.values()), iter(rows)


def _parse_line(place: str, line: str) -> Any:
    """A line that is past the limit on nesting becomes a row with that problem."""
    try:
        return parse_json(line, place)
    except ValueError as error:
        if error.__cause__ is None:
            return Row(place, {}, str(error))
        raise ValueError(str(error).replace("not valid JSON", "not JSON Lines")) from error


def rows_by_id(table: Table, column: str = "id") -> dict[str, Row]:
    return dict(with_ids(table.rows, column))


def with_ids(rows: Iterable[Row], column: str) -> Iterator[tuple[str, Row]]:
    """Each row with its id. An empty or repeated id is an error."""
    seen = set()
    for row in rows:
        row_id = "" if row.get(column) is None else str(row[column]).strip()
        if not row_id:
            raise ValueError(f"{row.place}: the {column} is empty")
        if row_id in seen:
            raise ValueError(f"{row.place}: the {column} {row_id!r} appears twice")
        seen.add(row_id)
        yield row_id, row
