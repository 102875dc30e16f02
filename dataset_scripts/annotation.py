"""R2Gen's `annotation.json`, which has one form for IU X-Ray and MIMIC-CXR."""

import json
from pathlib import Path
from typing import Any

from .text_files import parse_nested, read_text

_KEYS = {"train": "train", "validation": "val", "test": "test"}


def read_annotation(annotation: Path) -> dict[str, list[dict[str, Any]]]:
    """Each split's entries. They have `id` and `report` as text, and usually `image_path`."""
    try:
        lists = parse_nested(json.loads, read_text(annotation), annotation)
        splits = {split: lists[key] for split, key in _KEYS.items()}
        for entries in splits.values():
            for entry in entries:
                entry["id"], entry["report"] = str(entry["id"]), "" + (entry["report"] or "")
                if isinstance(entry.get("image_path"), str):
                    entry["image_path"] = [entry["image_path"]]
    except (json.JSONDecodeError, KeyError, TypeError) as error:
        raise ValueError(
            f"{annotation}: expected JSON with lists of id and report under train, val and test"
        ) from error
    return splits
