"""Writes the manual's tables from the files in results/: python benchmarks/tables.py

A table stands between `<!-- table: NAME -->` and `<!-- /table -->`. To add a scored run first: --add RUN_DIR NAME
"""

import argparse
import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from radscribe.evaluation.names import score_title
from radscribe.evaluation.rendering import format_table, score_rows
from radscribe.hub.evaluations import summary_of

RESULTS = Path(__file__).parent / "results"
DOCS = Path(__file__).parent.parent / "docs"
CHEST = ("bleu4", "rougeL", "meteor", "cider", "mesh_micro_f1_4", "mesh_auroc_4", "mesh_abnormal_as_normal")
CAPTION = ("rouge1", "cider", "bleu4", "meteor", "modality_accuracy")

Rows = list[list[str]]


def read(name: str) -> Any:
    return json.loads((RESULTS / f"{name}.json").read_text(encoding="utf-8"))


def chest_settings() -> Rows:
    settings = {"`r2gen`": "r2gen", "`r2gen`, first view only": "single-view", "`plain`": "plain"}
    runs = [read(f"chest-{name}") for name in settings.values()]
    rows = [[score_title(name), *(f"{run['metrics'][name]:.3f}" for run in runs)] for name in CHEST]
    return [["score", *settings], *rows, ["distinct reports", *(str(run["outputs"]["distinct"]) for run in runs)]]


def with_controls(name: str, scores: tuple[str, ...]) -> Rows:
    tests = (run := read(name))["controls"]["shuffled"]["p_model_no_better"]
    last = ["p against shuffled", *(f"{tests[score]:.3f}" if score in tests else "-" for score in scores)]
    return [[*row, cell] for row, cell in zip(score_rows(run, scores), last, strict=True)]


def following() -> Rows:
    shares = read("chest-following")
    header = ["finding", "set: stated", "set: also contradicted", "cleared: gone", "cleared where it was flagged: gone"]
    keys = ("set", "set_and_contradicted", "cleared", "cleared_where_flagged")
    return [header, *([name, *(f"{own[key]:.1%}" for key in keys)] for name, own in shares.items())]


def image_warnings() -> Rows:
    counts = read("chest-warnings")
    return [
        ["images", "number", "with a warning"],
        *([kind, str(n), str(warned)] for kind, (n, warned) in counts.items()),
    ]


TABLES: dict[str, Callable[[], Any]] = {
    "chest-controls": lambda: with_controls("chest-r2gen", CHEST),
    "chest-settings": chest_settings,
    "chest-following": following,
    "chest-warnings": image_warnings,
    "caption-controls": lambda: with_controls("caption-imageclef", CAPTION),
}


def filled(page: str) -> str:
    def table(marks: re.Match[str]) -> str:
        return f"<!-- table: {marks[1]} -->\n{format_table(TABLES[marks[1]](), 'markdown')}\n<!-- /table -->"

    return re.sub(r"<!-- table: (\S+) -->.*?<!-- /table -->", table, page, flags=re.DOTALL)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--add", nargs=2, action="append", default=[], metavar=("RUN_DIR", "NAME"))
    for folder, name in parser.parse_args().add:
        summary = summary_of(json.loads(Path(folder, "results.json").read_text(encoding="utf-8")))
        (RESULTS / f"{name}.json").write_text(json.dumps(summary) + "\n", encoding="utf-8")
    for file in DOCS.glob("*.md"):
        file.write_text(filled(file.read_text(encoding="utf-8")), encoding="utf-8")
