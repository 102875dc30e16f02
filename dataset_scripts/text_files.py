"""From a file's bytes to text, and from text to data, with errors that name the place."""

import gzip
import json
import re
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import charset_normalizer

MOST_CHARACTERS = 100_000  # in one text or cell
MOST_NESTING = 50

_UTF16_MARKS = (b"\xff\xfe", b"\xfe\xff")


def read_bytes(path: Path) -> bytes:
    try:
        data = path.read_bytes()
        return gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ValueError(f"{path}: damaged or incomplete ({error})") from error
    except OSError as error:
        raise OSError(f"{path}: {error.strerror}") from error


def read_text(path: Path) -> str:
    """A text file in UTF-8, UTF-16 or Windows-1252, gzipped or not, with its line ends as `\\n`."""
    return decode(read_bytes(path), path)


def decode(data: bytes, path: Path) -> str:
    # Left to itself, the library takes some short Windows-1252 tables for UTF-16, and some in UTF-8 for Windows-1252.
    offered = (
        ["utf_16", "utf_16_le", "utf_16_be"] if b"\0" in data[:4] or data[:2] in _UTF16_MARKS else ["utf_8", "cp1252"]
    )
    matches = charset_normalizer.from_bytes(data, cp_isolation=offered, threshold=100, preemptive_behaviour=False)
    if (match := min(matches, key=lambda own: own.encoding != "utf_8", default=None)) is None:
        raise ValueError(f"{path}: not a text file in UTF-8, UTF-16 or Windows-1252")
    # Files that were joined have a byte order mark at the start of each.
    return re.sub("(?m)^\ufeff", "", re.sub(r"\r\n?", "\n", str(match))).rstrip("\x1a")


def parse_json(text: str | bytes, place: object) -> Any:
    try:
        return parse_nested(json.loads, text, place)
    except (json.JSONDecodeError, UnicodeDecodeError) as error:
        raise ValueError(f"{place}: not valid JSON ({getattr(error, 'msg', None) or error})") from error


def read_record(path: Path) -> dict[str, Any]:
    """A JSON file that holds one object, as radscribe's own files do."""
    if not isinstance(record := parse_json(read_bytes(path), path), dict):
        raise ValueError(f"{path}: expected a JSON object")
    return record


def parse_nested(parse: Callable[[Any], Any], text: str | bytes, place: object) -> Any:
    """What `parse` gives, unless its lists and mappings go deeper than the limit."""
    too_deep = ValueError(f"{place}: nested deeper than the limit of {MOST_NESTING} levels")
    try:
        level = [value := parse(text)]
    except RecursionError:
        raise too_deep from None
    for _ in range(MOST_NESTING + 1):
        holders = {id(own): own for own in level if isinstance(own, dict | list)}.values()  # YAML can repeat one
        if not holders:
            return value
        level = [part for own in holders for part in (own.values() if isinstance(own, dict) else own)]
    raise too_deep
