"""The sheets of an Excel workbook, as rows of text."""

import datetime
import io
import re
import warnings
import zipfile
from pathlib import Path
from typing import Any

Records = list[tuple[str, list[str]]]  # each row that is not empty, with its place


def read_sheets(path: Path, data: bytes) -> list[Records]:
    """The visible sheets. A formula gives the value that was saved with it."""
    try:
        import openpyxl
    except ModuleNotFoundError:
        raise OSError(f"{path}: a workbook needs radscribe's `excel` extra: pip install openpyxl") from None
    try:
        with warnings.catch_warnings(action="ignore"):  # of the styles and extensions that it leaves out
            book = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True)
            return [_records(path, sheet) for sheet in book.worksheets if sheet.sheet_state == "visible"]
    except (zipfile.BadZipFile, KeyError, OSError, SyntaxError, ValueError) as error:
        raise ValueError(f"{path}: not an .xlsx workbook that can be read; save the table as CSV") from error


def _records(path: Path, sheet: Any) -> Records:
    sheet.reset_dimensions()  # the stated size is often wrong
    rows = ((number, list(map(_text, row))) for number, row in enumerate(sheet.iter_rows(), start=1))
    return [(f"{path}, sheet {sheet.title}, row {number}", cells) for number, cells in rows if any(cells)]


def _text(cell: Any) -> str:
    """As the spreadsheet shows it, so that the id 007 stays 007."""
    value = cell.value
    if isinstance(value, int | float) and not isinstance(value, bool) and value == int(value):
        return str(int(value)).zfill(len(cell.number_format) if re.fullmatch("0+", cell.number_format) else 0)
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    return "" if value is None else re.sub(r"(?:_x000D_|\r)\n?", "\n", str(value)).strip()
