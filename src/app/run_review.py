"""A scored run, study by study."""

import csv
import io
from collections.abc import Sequence
from dataclasses import astuple, dataclass
from pathlib import Path

from radscribe.dataset_scripts.tables import read_table
from radscribe.evaluation.run_files import PREDICTIONS_FILE, load_run
from radscribe.processing.finding_labeller import PATHOLOGIES, label_report
from radscribe.processing.safety import NOTICE

COLUMNS = ("id", "ROUGE-L", "missed", "invented", "prediction", "reference")
ORDERS = ("Lowest ROUGE-L first", "Highest ROUGE-L first", "As in the split")
FILTERS = ("All studies", "Missed findings", "Invented findings")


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
    """Findings are read by radscribe's labeller, with uncertain as present. Captions have none."""
    run, studies = load_run(folder), []
    rows = read_table(folder / PREDICTIONS_FILE, ["id", "prediction", "reference"]).rows
    if len(rows) != len(run.groups):
        raise ValueError(f"{folder / PREDICTIONS_FILE}: it has {len(rows)} rows, and {len(run.groups)} were scored")
    for row, (score,) in zip(rows, run.statistics["rougeL"].tolist(), strict=True):
        texts = row["prediction"], row["reference"]
        said, true = (_findings(text) if run.result["task"] == "report" else set() for text in texts)
        missed, invented = (", ".join(sorted(names)) for names in (true - said, said - true))
        studies.append(Reviewed(row["id"], round(score, 3), missed, invented, *texts, tuple(row.get("images") or ())))
    return studies


def _findings(text: str) -> set[str]:
    return {name for name, label in label_report(text).items() if name in PATHOLOGIES and label.is_stated}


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
