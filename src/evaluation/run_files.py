"""A scored run on disk: `predictions.jsonl`, `results.json`, and for paired tests the per-study `statistics.npz`."""

import json
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from radscribe.dataset_scripts.study import Study

from .results import RESULT_FORMAT_VERSION
from .scoring import Scored
from .statistics import Statistics

PREDICTIONS_FILE = "predictions.jsonl"
RESULTS_FILE = "results.json"
_STATISTICS_FILE = "statistics.npz"


@dataclass(frozen=True)
class Run:
    folder: Path
    result: dict[str, Any]
    groups: list[str]
    statistics: Statistics


def save_predictions(folder: Path, cases: Sequence[Study]) -> None:
    """In the form that `radscribe score` reads, with the paths of the images for the app."""
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / PREDICTIONS_FILE).open("w", encoding="utf-8") as file:
        for case in cases:
            row = {"id": case.id, "prediction": case.result.text, "reference": case.text, "group": case.group}
            known = {"findings": case.result.findings, "images": case.images}
            file.write(json.dumps(row | {name: value for name, value in known.items() if value}) + "\n")


def save_results(folder: Path, scored: Scored, result: dict[str, Any]) -> None:
    arrays: dict[str, Any] = {"groups": np.array([case.group for case in scored.cases]), **scored.systems["model"]}
    np.savez_compressed(folder / _STATISTICS_FILE, **arrays)
    (folder / RESULTS_FILE).write_text(json.dumps(result, indent=1, allow_nan=False) + "\n", encoding="utf-8")


def load_run(folder: Path) -> Run:
    try:
        result = json.loads((folder / RESULTS_FILE).read_text(encoding="utf-8"))
        if result["format_version"] > RESULT_FORMAT_VERSION:
            raise ValueError(f"its format is {result['format_version']}: upgrade radscribe")
        with np.load(folder / _STATISTICS_FILE, allow_pickle=False) as stored:
            statistics = dict(stored)
        return Run(folder, result, statistics.pop("groups").tolist(), statistics)
    except (OSError, ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile) as error:
        raise ValueError(f"{folder}: cannot read this run: {error}") from error
