"""The labeller's agreement with IU X-Ray's indexers, and its speed: python benchmarks/labeller.py IU_XRAY_DIR

The rules were written from the training studies of the standard split. "Held out" is every other report in
Open-i's NLMCXR_reports.tgz that has findings or an impression.
"""

import argparse
import time
from pathlib import Path

import numpy as np

from radscribe.dataset_scripts.annotation import read_annotation
from radscribe.dataset_scripts.iu_xray import read_open_i
from radscribe.evaluation.clinical import CODED_FINDINGS, clinical_statistics, mesh_findings, presence
from radscribe.evaluation.labellers import from_function
from radscribe.evaluation.rendering import format_table
from radscribe.evaluation.statistics import bootstrap_weights, interval, replicate


def read_reports(archive: Path) -> dict[str, tuple[str, list[str]]]:
    """Each report's findings and impression, and its MeSH coding."""
    columns = {f"CXR{number}": report.columns for number, report in read_open_i(archive).items()}
    return {
        name: (f"{report['findings']}\n\n{report['impression']}", report["mesh"])
        for name, report in columns.items()
        if report["findings"] or report["impression"]
    }


def main(folder: Path) -> None:
    reports = read_reports(folder / "NLMCXR_reports.tgz")
    start, labeller = time.perf_counter(), from_function()
    labels = {name: labeller.label(text) or {} for name, (text, _) in reports.items()}
    print(f"{len(reports) / (time.perf_counter() - start):.0f} reports a second\n")

    splits = {
        split: {entry["id"].partition("_")[0] for entry in rows}
        for split, rows in read_annotation(folder / "annotation.json").items()
    }
    parts = {
        "training": reports.keys() & splits["train"],
        "held out": reports.keys() - splits["train"],
        "held out: validation and test": reports.keys() & (splits["validation"] | splits["test"]),
    }
    overall, by_finding = [["reports", "number", "uncertain counts as", "precision", "recall", "micro-F1"]], {}
    for part, members in parts.items():
        names = sorted(members)
        truth = np.stack([mesh_findings(reports[name][1]) for name in names])
        for policy in ("present", "absent"):
            rows = clinical_statistics("mesh", presence([labels[name] for name in names], policy), truth)
            scores = by_finding[part, policy] = replicate({"mesh": rows}, bootstrap_weights(names))
            cells = [f"{scores[f'mesh_micro_{measure}_10'][0]:.3f}" for measure in ("precision", "recall", "f1")]
            cells[-1] += " [{:.3f}, {:.3f}]".format(*interval(scores["mesh_micro_f1_10"]) or ())
            overall.append([part, str(len(names)), policy, *cells])
    print(format_table(overall, "markdown"), end="\n\n")

    table = [["finding", "held-out cases", "F1, uncertain as present", "as absent"]]
    for name in CODED_FINDINGS:
        cells = [f"{by_finding['held out', policy][f'mesh/{name}/f1'][0]:.2f}" for policy in ("present", "absent")]
        table.append([name, f"{by_finding['held out', 'present'][f'mesh/{name}/cases'][0]:.0f}", *cells])
    print(format_table(table, "markdown"))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    main(parser.parse_args().folder)
