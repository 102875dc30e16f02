"""What is scored: each study's prediction and reference, checked once at the door."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Case:
    """One study.

    Args:
        group: The patient or article. Intervals resample these.
        mesh: The indexers' MeSH entries, where there are any.
        findings: The label head's probabilities.
    """

    id: str
    prediction: str
    reference: str
    group: str
    mesh: Sequence[str] | None = None
    findings: dict[str, float] | None = None


def check_cases(cases: Sequence[Case]) -> None:
    if not cases:
        raise ValueError("there is nothing to score")
    refuse("repeated ids", [name for name, count in Counter(case.id for case in cases).items() if count > 1])
    refuse("predictions that are not text", [case.id for case in cases if not isinstance(case.prediction, str)])
    refuse("empty references", [c.id for c in cases if not isinstance(c.reference, str) or not c.reference.strip()])


def refuse(problem: str, ids: Sequence[str]) -> None:
    """Raise an error that names the first few `ids`, if there are any."""
    if ids:
        more = f" and {len(ids) - 5} more" if len(ids) > 5 else ""
        raise ValueError(f"{problem}: {', '.join(ids[:5])}{more}")


def fingerprint(rows: Iterable[Sequence[str]]) -> str:
    """A short hash of rows of text, whatever their order."""
    return hashlib.sha256(json.dumps(sorted(map(list, rows))).encode()).hexdigest()[:16]
