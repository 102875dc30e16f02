"""Writes the tables of docs/results.md and the README from the files in results/: python benchmarks/tables.py

A table stands between `<!-- table: NAME -->` and `<!-- /table -->`. If no function here makes it, NAME.json has its
`columns` and `rows`. To add a scored run first: --add RUN_DIR NAME
"""

import argparse
import json
import re
import statistics
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from radscribe.evaluation.rendering import format_number, format_table, score_rows
from radscribe.evaluation.titles import score_title
from radscribe.hub.cards import summary_of
from radscribe.training.sweeps import read_sweep

RESULTS = Path(__file__).parent / "results"
PAGES = [Path(__file__).parent.parent / name for name in ("docs/results.md", "README.md")]
PAPER_ADCNET = "paper-recipes/adcnet-iu-test"
CHEST = ("bleu4", "rougeL", "meteor", "cider", "mesh_micro_f1_4", "mesh_auroc_4", "mesh_abnormal_as_normal")
CHEST_CLAIMS = ("finding_f1", "finding_precision", "finding_recall", "abnormal_called_normal", "normal_called_abnormal")
CHEST_CLAIMS += ("side_right", "unsupported")
PAPER_CLAIMS = (*CHEST_CLAIMS[:5], "false_denials", "head_auroc")
CAPTION_CLAIMS = ("invented", *(f"{a}_{b}" for a in ("modality", "plane", "region") for b in ("stated", "right")))
SEEDS = ("finding_f1", "micro_f1_4", "abnormal_called_normal", "normal_called_abnormal", "plain_precision")
SEEDS += ("plain_claims", "hedged_precision", "side_right", "one_side_stated", "one_side_right", "zone_stated")
SEEDS += ("zone_right", "head_auroc")
CHANGED = {"sentences_changed": "sentences that the checker changed"}
POINTS = {"sensitive": "sensitive", "balanced": "iu_xray", "specific": "specific"}
POINTS["frontal view alone"] = "frontal view alone"
NIH = {
    "table_auroc_6": "the head's AUROC, six findings",
    "PA_table_auroc_6": "the same in PA views",
    "AP_table_auroc_6": "the same in AP views",
    "table_micro_f1_6": "the text's F1, six findings",
    "shuffled_table_micro_f1_6": "the same with the texts shuffled",
    "table_normal_called_abnormal": "normal called abnormal",
    "table_side_stated": "side stated",
    "table_side_right": "side agrees with the box",
    "pointing_game": "the map peaks in the box",
    "chance": "the same by chance",
    "box_overlap": "a claim's box overlaps the radiologist's (IoU)",
    "fixed_box_overlap": "the same for one fixed box for each finding",
}

Rows = list[list[str]]


def read(name: str) -> Any:
    return json.loads((RESULTS / f"{name}.json").read_text(encoding="utf-8"))


def over_seeds(columns: dict[str, tuple[str, str]], scores: dict[str, str]) -> Rows:
    """`columns` name a split and a way of `chest_claims.py`. A cell is the mean and deviation over seeds."""

    def cell(split: str, way: str, score: str) -> str:
        values = [run[score] for run in read(f"chest-claims-{split}")[way] if score in run]
        return f"{statistics.mean(values):.3f} \u00b1 {statistics.stdev(values):.3f}" if len(values) > 1 else "-"

    rows = ([title, *(cell(*entry, score) for entry in columns.values())] for score, title in scores.items())
    return [["score", *columns], *rows]


def titled(prefix: str, *names: str) -> dict[str, str]:
    return {prefix + name: score_title(prefix + name) for name in names}


def by_split(way: str) -> dict[str, tuple[str, str]]:
    return {split: (split, way) for split in ("validation", "test")}


def operating_points() -> Rows:
    runs, scores = read("chest-claims-validation"), titled("mesh_", *CHEST_CLAIMS[:5])
    rows = ([title, *(f"{runs[way][0][score]:.3f}" for way in POINTS.values())] for score, title in scores.items())
    return [["score", *POINTS], *rows]


def context() -> Rows:
    scores = ("bleu4", "rougeL", "mesh_finding_f1", "mesh_finding_precision", "mesh_normal_called_abnormal")
    systems = read("context")["systems"]
    rows = (
        [name, *(format_number(entry["metrics"].get(score)) for score in scores)] for name, entry in systems.items()
    )
    return [["input", *map(score_title, scores)], *rows]


def sections() -> Rows:
    shares = read("context")["sections_disagree"]
    faults = {
        "contradiction": "one section denies what the other states",
        "impression_only": "the impression has a finding that the findings section lacks",
        "findings_only": "the findings section has findings, and the impression has none",
    }
    rows = ([title, *(f"{entry[fault]:.1%}" for entry in shares.values())] for fault, title in faults.items())
    return [["reports in which", *shares], *rows]


def details() -> Rows:
    runs = [read(name)["metrics"] for name in ("caption-imageclef", "caption-full")]
    scores = ("caption_invented", "caption_disease_precision", "rouge1", "cider", "bertscore")
    rows = ([score_title(s), *(format_number(entry[s]) for entry in runs)] for s in scores)
    return [["score", "`verified`", "`full`"], *rows]


def experiment(name: str) -> Rows:
    """A row for each setting, and then the fixed text, which is the same for all."""
    systems = read(f"experiments/{name}")["systems"]
    scores = list(systems[0]["scores"])

    def cell(entry: dict[str, Any]) -> str:
        mean = f"{entry['mean']:.3f}" + ("" if entry["deviation"] is None else f" \u00b1 {entry['deviation']:.3f}")
        tests = " / ".join(f"{entry[key]:.3f}" for key in ("p", "p_seeds") if entry.get(key) is not None)
        return "<br>".join(filter(None, [mean, "[{:.3f}, {:.3f}]".format(*entry["interval"]), tests and f"p {tests}"]))

    rows = [["setting", *map(score_title, scores), "validation loss", "distinct texts"]]
    for system in systems:
        loss = statistics.mean(run["validation_loss"] for run in system["runs"])
        distinct = ", ".join(str(run["distinct"]) for run in system["runs"])
        rows.append([f"`{system['name']}`", *map(cell, system["scores"].values()), f"{loss:.3f}", distinct])
    fixed = systems[0]["runs"][0]["controls"]["fixed"]
    return [*rows, ["one fixed text", *(format_number(fixed[n]) for n in scores), "-", "1"]]


def by_modality() -> Rows:
    systems = read("experiments/caption-attention")["systems"][:2]
    scores = ("rouge1", "cider", "bertscore", "modality_accuracy")

    def mean(system: dict[str, Any], modality: str, score: str) -> str:
        values = [run["by_modality"][modality]["metrics"][score] for run in system["runs"]]
        return "-" if None in values else f"{statistics.mean(values):.3f}"

    rows = [["the reference's modality", "figures", *map(score_title, scores)]]
    for modality, block in systems[0]["runs"][0]["by_modality"].items():
        cells = (" / ".join(mean(system, modality, score) for system in systems) for score in scores)
        rows.append([modality, str(block["studies"]), *cells])
    return rows


def with_controls(name: str, scores: tuple[str, ...]) -> Rows:
    tests = (run := read(name))["controls"]["shuffled"]["p_model_no_better"]
    last = ["p against shuffled", *(format_number(tests.get(score)) for score in scores)]
    return [[*row, cell] for row, cell in zip(score_rows(run, scores), last, strict=True)]


def following() -> Rows:
    shares = read("chest-following").values()
    checks = {
        "set": "a finding that is set is stated, with its side",
        "set_others_stay": "the other claims stay as they were",
        "cleared": "a finding that is cleared is gone",
        "cleared_others_stay": "the other claims stay as they were then",
    }
    rows = ([title, f"{min(entry[check] for entry in shares):.1%}"] for check, title in checks.items())
    return [["studies in which", f"the worst of {len(shares)} findings"], *rows]


def denials(part: str, heading: str) -> Rows:
    """A part of `denials.py`'s figures, each of which is a count and the number that it is of."""

    def share(count: int, total: int) -> str:
        return f"{count} of {total} ({count / total:.0%})"

    rows = read("chest-denials")[part]
    first = next(iter(rows.values()))
    if isinstance(first, list):
        return [[heading, "count"], *([name.replace("_", " "), share(*counts)] for name, counts in rows.items())]
    return [[heading, *first], *([name, *(share(*counts) for counts in row.values())] for name, row in rows.items())]


def image_warnings() -> Rows:
    rows = ([kind, *map(str, counts)] for kind, counts in read("chest-warnings").items())
    return [["images", "number", "with a warning", "refused"], *rows]


def paper_adcnet_row(headline: bool) -> Rows:
    """Our row of the paper's Table 1. The headline leaves out the intervals and the shuffled texts."""
    paper, run = read_sweep("adcnet-table-1").paper, read(PAPER_ADCNET)
    assert paper is not None
    distinct, studies = run["outputs"]["distinct"], run["data"]["studies"]
    ours = (format_number(run["metrics"][name], None if headline else run["intervals"][name]) for name in paper.scores)

    def control(name: str) -> list[str]:
        return [format_number(run["controls"][name]["metrics"][score]) for score in paper.scores]

    rows = [
        ["IU X-Ray's test split", *map(score_title, paper.scores), "distinct reports"],
        ["ADCNet, as the paper prints it", *map(format_number, paper.figures["iu_xray"]["both"]), "-"],
        ["ADCNet, our run", *ours, f"{distinct} in {studies}"],
        ["one fixed report for every study", *control("fixed"), "1"],
    ]
    return rows if headline else [*rows, ["our reports, shuffled across studies", *control("shuffled"), str(distinct)]]


def paper_adcnet_curve(run: str) -> Rows:
    """From a copy of the run's `metrics.jsonl`."""
    shown = {"text_loss": "validation loss", "bleu4": "BLEU-4", "bleu4_shuffled": "BLEU-4, shuffled"}
    shown |= {"finding_f1": "the text's finding F1", "head_auroc": "the head's AUROC"}
    rows = [["epoch", "training loss", *shown.values(), "distinct texts"]]
    for line in (RESULTS / f"paper-recipes/{run}.jsonl").read_text(encoding="utf-8").splitlines():
        scores = (epoch := json.loads(line))["validation"]
        cells = map(format_number, [epoch["train_losses"]["text"], *(scores[name] for name in shown)])
        rows.append([str(epoch["epoch"]), *cells, str(scores["distinct_texts"])])
    return rows


def paper_adcnet_searches() -> Rows:
    stored = read("paper-recipes/adcnet-iu-searches")
    shown = {
        "log_probability": ("log-probability", "{:.1f}"),
        "words": ("words", "{:.0f}"),
        "distinct": ("distinct texts", "{}"),
        "bleu4": ("BLEU-4", "{:.3f}"),
        "shuffled_bleu4": ("BLEU-4, shuffled", "{:.3f}"),
        "finding_f1": ("finding F1", "{:.3f}"),
    }
    texts = stored["searches"] | {"one fixed report": {"distinct": 1, "bleu4": stored["fixed_bleu4"]}}
    for given, value in stored["reference_log_probability"].items():
        texts[f"the references, given the {given}"] = {"log_probability": value, "words": stored["reference_words"]}
    rows = [["texts", *(title for title, _ in shown.values())]]
    for name, row in texts.items():
        rows.append([name, *(form.format(row[key]) if key in row else "-" for key, (_, form) in shown.items())])
    return rows


def paper_swin_bart() -> Rows:
    shown = {"bits_per_character": "{:.3f}", "modality_accuracy": "{:.0%}", "stuttering": "{:.1%}"}
    shown |= {"distinct_texts": "{}"}
    rows = [["run", "steps", *(key.replace("_", " ") for key in shown)]]
    for name in (f"swin-bart-{entry}" for entry in ("roco", "own-embeddings", "constant", "constant-mapped")):
        run = read(f"paper-recipes/{name}")
        rows.append([f"`{name}`", str(run["best_step"]), *(form.format(run["scores"][k]) for k, form in shown.items())])
    return rows


TABLES: dict[str, Callable[[], Any]] = {
    "chest-controls": lambda: with_controls("chest-r2gen", CHEST),
    "chest-claims": lambda: score_rows(read("chest-r2gen"), [f"mesh_{name}" for name in CHEST_CLAIMS]),
    "chest-seeds": lambda: over_seeds(by_split("iu_xray"), titled("mesh_", *SEEDS) | CHANGED),
    "chest-full": lambda: over_seeds({"test": ("test", "full text")}, titled("", "bleu4", "rougeL", "mesh_micro_f1_4")),
    "chest-points": operating_points,
    "chest-nih": lambda: over_seeds(by_split("nih"), NIH),
    "denials-verified": partial(denials, "default text", "verified text"),
    "denials-changed": partial(denials, "false denials from changed images", "false denials, by image"),
    "orientation": partial(denials, "orientation", "images"),
    "check-planted": partial(denials, "check on planted denials", "planted denial"),
    "check-published": partial(denials, "check on CvT2DistilGPT2", "what `check` finds"),
    "caption-details": details,
    "context": context,
    "sections": sections,
    "chest-following": following,
    "chest-warnings": image_warnings,
    "caption-claims": lambda: score_rows(read("caption-imageclef"), [f"caption_{name}" for name in CAPTION_CLAIMS]),
    "caption-modalities": by_modality,
    "paper-adcnet-headline": partial(paper_adcnet_row, headline=True),
    "paper-adcnet-row": partial(paper_adcnet_row, headline=False),
    "paper-adcnet-claims": lambda: score_rows(read(PAPER_ADCNET), [f"mesh_{name}" for name in PAPER_CLAIMS]),
    "paper-adcnet-curve": partial(paper_adcnet_curve, "adcnet-iu"),
    "paper-adcnet-literal": partial(paper_adcnet_curve, "adcnet-iu-literal"),
    "paper-adcnet-searches": paper_adcnet_searches,
    "paper-swin-bart": paper_swin_bart,
    **{file.stem: partial(experiment, file.stem) for file in RESULTS.glob("experiments/*.json")},
}


def as_stored(name: str) -> Rows:
    stored = read(name)
    return [stored["columns"], *([str(cell) for cell in row] for row in stored["rows"])]


def filled(page: str) -> str:
    def table(marks: re.Match[str]) -> str:
        name = marks[1]
        rows = TABLES[name]() if name in TABLES else as_stored(name)
        return f"<!-- table: {name} -->\n{format_table(rows, 'markdown')}\n<!-- /table -->"

    return re.sub(r"<!-- table: (\S+) -->.*?<!-- /table -->", table, page, flags=re.DOTALL)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--add", nargs=2, action="append", default=[], metavar=("RUN_DIR", "NAME"))
    for folder, name in parser.parse_args().add:
        summary = summary_of(json.loads(Path(folder, "results.json").read_text(encoding="utf-8")))
        (RESULTS / f"{name}.json").write_text(json.dumps(summary) + "\n", encoding="utf-8")
    for page in PAGES:
        page.write_text(filled(page.read_text(encoding="utf-8")), encoding="utf-8")
