"""The one reader for tables: CSV, TSV or JSON Lines, as spreadsheets and editors save them."""

import codecs
import csv
import io
import itertools
import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

_HEADER_SEARCH_ROWS = 20
_MARKDOWN_FENCE = re.compile(r"\A```\w*$|^```\s*\Z", re.MULTILINE)


@dataclass(frozen=True)
class Row:
    """One record. `cells` are keyed by `column_key`; those of a CSV file are trimmed text, never numbers."""

    place: str
    cells: dict[str, Any]

    def __getitem__(self, column: str) -> Any:
        return self.cells[column_key(column)]


@dataclass(frozen=True)
class Table:
    columns: list[str]
    rows: list[Row]

    def has(self, column: str) -> bool:
        return column_key(column) in map(column_key, self.columns)


def column_key(name: str) -> str:
    """Column names match whatever their case and spacing."""
    return re.sub(r"[\s_-]+", " ", name).strip().casefold()


def read_text(path: Path) -> str:
    """A text file in UTF-8, UTF-16 or Windows-1252, with its line ends as `\\n`."""
    try:
        data = path.read_bytes()
    except OSError as error:
        raise OSError(f"{path}: {error.strerror}") from error
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encodings = ["utf-16"]
    elif b"\0" in data[:2]:
        encodings = ["utf-16-be" if data[0] == 0 else "utf-16-le"]
    else:
        encodings = ["utf-8-sig", "cp1252"]
    for encoding in encodings:
        try:
            return re.sub(r"\r\n?", "\n", data.decode(encoding)).rstrip("\x1a")
        except UnicodeDecodeError:
            continue
    raise ValueError(f"{path}: not a text file in UTF-8, UTF-16 or Windows-1252")


def read_table(path: Path, required: Sequence[str]) -> Table:
    """Read a table that has the `required` columns. Title rows above the header and empty rows are passed over."""
    text = _MARKDOWN_FENCE.sub("", read_text(path))
    if not text.strip():
        raise ValueError(f"{path}: the file is empty")
    if text.lstrip().startswith("{"):
        return _read_json_lines(path, text, required)

    wanted = set(map(column_key, required))
    for delimiter in ",;\t|":
        opening = itertools.islice(_records(path, text, delimiter, strict=False), _HEADER_SEARCH_ROWS)
        for index, (place, header) in enumerate(opening):
            if wanted <= set(map(column_key, header)):
                records = _records(path, text, delimiter, strict=True)  # or an open quote would swallow later rows
                return _read_records(place, header, itertools.islice(records, index + 1, None), wanted)
    raise ValueError(f"{path}: no header row with the columns {', '.join(required)}")


def _records(path: Path, text: str, delimiter: str, strict: bool) -> Iterator[tuple[str, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=strict)
    try:
        for record in reader:
            if any(cells := [cell.strip() for cell in record]):
                yield f"{path}, line {reader.line_num}", cells
    except csv.Error as error:
        raise ValueError(f"{path}, line {reader.line_num}: {error}; check the quote marks up to here") from error


def _read_records(
    header_place: str, header: list[str], records: Iterator[tuple[str, list[str]]], wanted: set[str]
) -> Table:
    keys = list(map(column_key, header))
    if repeated := [name for name, key in zip(header, keys, strict=True) if key and keys.count(key) > 1]:
        raise ValueError(f"{header_place}: the column {repeated[0]!r} appears twice")
    rows = []
    for place, cells in records:
        if any(cells[len(keys) :]):
            raise ValueError(
                f"{place}: {len(cells)} cells under {len(keys)} columns; quote cells that hold a separator"
            )
        if cut_off := sorted(wanted.intersection(keys[len(cells) :])):
            raise ValueError(f"{place}: the row ends before the column {cut_off[0]!r}")
        if cells != header:  # joined files repeat it
            cells += [""] * (len(keys) - len(cells))
            rows.append(Row(place, {key: cell for key, cell in zip(keys, cells, strict=False) if key}))
    return Table([name for name in header if name], rows)


def _read_json_lines(path: Path, text: str, required: Sequence[str]) -> Table:
    columns: dict[str, str] = {}
    rows = []
    for number, line in enumerate(text.split("\n"), start=1):
        if not line.strip():
            continue
        place = f"{path}, line {number}"
        try:
            record = json.loads(line)
        except json.JSONDecodeError as error:
            raise ValueError(f"{place}: not JSON Lines ({error.msg})") from error
        cells = {column_key(name): value for name, value in record.items()} if isinstance(record, dict) else {}
        if missing := [name for name in required if column_key(name) not in cells]:
            raise ValueError(f"{place}: no {missing[0]!r}")
        columns |= {column_key(name): name for name in record}
        rows.append(Row(place, cells))
    return Table(list(columns.values()), rows)


def rows_by_id(table: Table, column: str = "id") -> dict[str, Row]:
    """The rows by their id. An empty or repeated id is an error."""
    rows: dict[str, Row] = {}
    for row in table.rows:
        row_id = "" if row[column] is None else str(row[column]).strip()
        if not row_id:
            raise ValueError(f"{row.place}: the {column} is empty")
        if row_id in rows:
            raise ValueError(f"{row.place}: the {column} {row_id!r} appears twice")
        rows[row_id] = row
    return rows
