"""A scored run, study by study."""

import csv
import io
from collections.abc import Sequence
from dataclasses import astuple, dataclass
from pathlib import Path

import numpy as np

from radscribe.evaluation.rereading import reread
from radscribe.evaluation.run_files import Run, load_run, read_run_cases
from radscribe.processing.finding_labeller import FINDINGS, PATHOLOGIES
from radscribe.processing.safety import NOTICE

COLUMNS = ("id", "ROUGE-L", "missed", "invented", "prediction", "reference")
ORDERS = ("Lowest ROUGE-L first", "Highest ROUGE-L first", "As in the split")
FILTERS = ("All studies", "Missed findings", "Invented findings")

_FINDING = "claim/finding/"


@dataclass(frozen=True)
class Reviewed:
    id: str
    score: float
    missed: str
    invented: str
    prediction: str
    reference: str
    images: tuple[str, ...]

    @property
    def cells(self) -> list[object]:
        return list(astuple(self)[: len(COLUMNS)])


def read_run(folder: Path) -> list[Reviewed]:
    """In the order of the predictions' file. Missed and invented findings are those that the run's scores counted."""
    run = load_run(folder)
    cases, findings = read_run_cases(run), _findings(run)
    studies = {}
    for row, (case, (score,)) in enumerate(zip(cases, run.statistics["rougeL"].tolist(), strict=True)):
        said, true = ({name for name, counts in findings.items() if counts[row, column]} for column in (1, 2))
        missed, invented = (", ".join(sorted(names)) for names in (true - said, said - true))
        texts = case.result.text, case.text
        studies[case.details["place"]] = Reviewed(
            case.id, round(score, 3), missed, invented, *texts, tuple(case.images)
        )
    return [studies[place] for place in sorted(studies)]


def _findings(run: Run) -> dict[str, np.ndarray]:
    """For each finding, a row per study: hit, said and true. Label files in the first format have only CheXpert's."""
    statistics = reread(run).statistics
    if own := {f.removeprefix(_FINDING): rows for f, rows in statistics.items() if f.startswith(_FINDING)}:
        return own
    counts = statistics.get("clinical", np.zeros((len(run.groups), 3 * len(FINDINGS))))
    return {name: counts[:, FINDINGS.index(name) :: len(FINDINGS)] for name in PATHOLOGIES}


def choose(studies: Sequence[Reviewed], order: str, only: str) -> list[Reviewed]:
    kept = [study for study in studies if (True, study.missed, study.invented)[FILTERS.index(only)]]
    return kept if order == ORDERS[2] else sorted(kept, key=lambda study: study.score, reverse=order == ORDERS[1])


def as_csv(studies: Sequence[Reviewed]) -> str:
    writer = csv.writer(table := io.StringIO())
    writer.writerow([*COLUMNS, "notice"])
    writer.writerows([*map(_as_text, study.cells), NOTICE] for study in studies)
    return table.getvalue()


def _as_text(cell: object) -> object:
    """A spreadsheet would run a cell that starts like a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell
