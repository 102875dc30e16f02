"""Where finding labels come from: the built-in rules, a user's function, or another tool's label files."""

import importlib
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from radscribe.dataset_scripts.finding_labels import TEXT_COLUMNS, read_finding_labels, row_labels
from radscribe.dataset_scripts.study import Labels, Study
from radscribe.dataset_scripts.tables import read_table
from radscribe.processing.finding_labeller import FINDINGS, LABELLER_NAME, STATE_CODES, label_report

from .cases import fingerprint, refuse

LabelFunction = Callable[[str], Mapping[str, Any]]


@dataclass(frozen=True)
class Labeller:
    """`label` gives `None` for a text that it has no labels for."""

    name: str
    label: Callable[[str], Labels | None]


def from_function(function: LabelFunction = label_report) -> Labeller:
    """`function` maps a text to a state for each finding: a word such as "present", or 1, 0, -1, or `None`."""
    own = function is label_report
    name = LABELLER_NAME if own else f"{function.__module__}:{getattr(function, '__name__', type(function).__name__)}"

    def label(text: str) -> Labels:
        states = function(text)
        if not isinstance(states, Mapping) or states.keys() - set(FINDINGS):
            raise ValueError(f"{name}: a labeller returns a dict whose keys are among {', '.join(FINDINGS)}")
        return {finding: _code(states.get(finding), name) for finding in FINDINGS}

    return Labeller(name, label)


def _code(state: Any, source: str) -> int | None:
    state = getattr(state, "state", state)
    if state is None or state != state:  # NaN
        return None
    code = STATE_CODES.get(state, state)
    if code not in STATE_CODES.values():
        raise ValueError(f"{source}: {state!r} is not a state; use {', '.join(STATE_CODES)}, 1, 0, -1 or None")
    return int(code)


def from_reference(reference: str) -> Labeller:
    """The function that `module:function` names. The module may lie in the working folder."""
    module, _, name = reference.partition(":")
    sys.path.append(str(Path.cwd()))
    try:
        return from_function(getattr(importlib.import_module(module), name))
    except (ImportError, AttributeError, TypeError) as error:
        raise ValueError(f"--labeller {reference}: expected module:function ({error})") from None
    finally:
        sys.path.pop()


def from_files(cases: Sequence[Study], prediction_file: Path, reference_file: Path) -> Labeller:
    known = _labels_by_text(reference_file, {case.id: case.text for case in cases})
    # Named after the references' labels, so that systems labelled by one tool can be compared.
    mark = fingerprint((case.id, *(str(known[_key(case.text)][name]) for name in FINDINGS)) for case in cases)
    known |= _labels_by_text(prediction_file, {case.id: case.result.text for case in cases})
    return Labeller(f"label files ({mark})", lambda text: known.get(_key(text)))


def _labels_by_text(path: Path, texts: Mapping[str, str]) -> dict[str, Labels]:
    """Rows are matched by `id` or, as CheXpert and CheXbert write no id, by the report's text."""
    table = read_table(path, FINDINGS)
    if table.has("id"):
        by_id = read_finding_labels(path)
        refuse(f"{path}: studies without labels", [study for study in texts if study not in by_id])
        found: dict[str, Labels] = {}
        clashes = [study for study, text in texts.items() if found.setdefault(_key(text), by_id[study]) != by_id[study]]
        refuse(f"{path}: equal texts have different labels", clashes)
        return found
    column = next(filter(table.has, TEXT_COLUMNS), None)
    if column is None:
        raise ValueError(f"{path}: it needs a column id, or the text under one of: {', '.join(TEXT_COLUMNS)}")
    found = {"": dict.fromkeys(FINDINGS)} | {_key(str(row[column])): row_labels(row, FINDINGS) for row in table.rows}
    refuse(f"{path}: studies without labels", [study for study, text in texts.items() if _key(text) not in found])
    return found


def _key(text: str) -> str:
    return " ".join(text.split()).strip('"')
