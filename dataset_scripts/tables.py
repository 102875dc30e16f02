"""The one reader for tables: CSV, TSV or JSON Lines, as spreadsheets and editors save them."""

import codecs
import csv
import functools
import gzip
import itertools
import json
import re
import zlib
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Required = Sequence[str | tuple[str, ...]]  # a tuple holds names for one column, of which any will do

_HEADER_SEARCH_ROWS = 20
_MARKDOWN_FENCE = re.compile(r"\A```\w*$|^```\s*\Z", re.MULTILINE)


class MissingColumnError(ValueError):
    """A table lacks a column that is needed."""


@dataclass(slots=True)
class Row:
    """One record. `cells` are keyed by `column_key`; those of a CSV file are trimmed text, never numbers."""

    place: str
    cells: dict[str, Any]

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


def read_text(path: Path) -> str:
    """A text file in UTF-8, UTF-16 or Windows-1252, gzipped or not, with its line ends as `\\n`."""
    try:
        data = path.read_bytes()
        if data.startswith(b"\x1f\x8b"):
            data = gzip.decompress(data)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ValueError(f"{path}: damaged or incomplete ({error})") from error
    except OSError as error:
        raise OSError(f"{path}: {error.strerror}") from error
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise ValueError(f"{path}: a workbook or an archive, not a text file; save the table as CSV")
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


def read_table(path: Path, required: Required) -> Table:
    """Read a table that has the `required` columns. Title rows above the header and empty rows are passed over."""
    columns, rows = open_table(path, required)
    return Table(columns, list(rows))


def iterate_table(path: Path, required: Required) -> Iterator[Row]:
    """The same rows one by one, for a large table."""
    return open_table(path, required)[1]


def open_table(path: Path, required: Required) -> tuple[list[str], Iterator[Row]]:
    """The names of the columns, and the rows."""
    text = read_text(path)
    if text.startswith("```"):
        text = _MARKDOWN_FENCE.sub("", text)
    if not text.strip():
        raise ValueError(f"{path}: the file is empty")
    choices = [(names,) if isinstance(names, str) else names for names in required]
    if re.match(r"\s*(\[\s*)?\{", text):
        return _read_json(path, text, choices)

    for delimiter in ",;\t|":
        opening = itertools.islice(_records(path, text, delimiter, strict=False), _HEADER_SEARCH_ROWS)
        for index, (place, header) in enumerate(opening):
            if not _missing(choices, set(map(column_key, header))):
                records = _records(path, text, delimiter, strict=True)  # or an open quote would swallow later rows
                wanted = {column_key(name) for names in choices for name in names}
                rows = _read_records(place, header, itertools.islice(records, index + 1, None), wanted)
                return [name for name in header if name], rows
    raise MissingColumnError(f"{path}: no header row with the columns {', '.join(names[0] for names in choices)}")


def _missing(choices: Sequence[tuple[str, ...]], keys: Container[str]) -> list[str]:
    return [names[0] for names in choices if not any(column_key(name) in keys for name in names)]


def _records(path: Path, text: str, delimiter: str, strict: bool) -> Iterator[tuple[str, list[str]]]:
    lines = (line[0] for line in re.finditer(r".*\n|.+", text))
    reader, name = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict), str(path)
    try:
        for record in reader:
            if any(cells := [cell.strip() for cell in record]):
                yield f"{name}, line {reader.line_num}", cells
    except csv.Error as error:
        raise ValueError(f"{path}, line {reader.line_num}: {error}; check the quote marks up to here") from error


def _read_records(
    header_place: str, header: list[str], records: Iterator[tuple[str, list[str]]], wanted: set[str]
) -> Iterator[Row]:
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
            yield Row(place, {key: cell for key, cell in zip(keys, cells, strict=False) if key})


def _read_json(path: Path, text: str, choices: Sequence[tuple[str, ...]]) -> tuple[list[str], Iterator[Row]]:
    """JSON Lines, or one list of records."""
    if text.lstrip().startswith("["):
        entries = enumerate(_parse_json(str(path), text), start=1)
        records = [(f"{path}, entry {number}", record) for number, record in entries]
    else:
        lines = [(f"{path}, line {number}", line) for number, line in enumerate(text.split("\n"), start=1)]
        records = [(place, _parse_json(place, line)) for place, line in lines if line.strip()]
    columns: dict[str, str] = {}
    rows = []
    for place, record in records:
        cells = {column_key(name): value for name, value in record.items()} if isinstance(record, dict) else {}
        if missing := _missing(choices, cells):
            raise MissingColumnError(f"{place}: no {missing[0]!r}")
        columns |= {column_key(name): name for name in record}
        rows.append(Row(place, cells))
    return list(columns.values()), iter(rows)


def _parse_json(place: str, text: str) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise ValueError(f"{place}: not JSON Lines ({error.msg})") from error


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
