"""Time and memory to index an invented tree of MIMIC-CXR's size: python benchmarks/mimic_index.py

The tree has 377,110 empty image files and 227,835 invented reports, and takes about 2.5 GB of a temporary folder.
Each measurement is a new process that calls `radscribe.load_dataset`. Imports count in memory, not in time.
"""

import argparse
import csv
import gzip
import random
import subprocess
import sys
import tempfile
import zipfile
from contextlib import ExitStack
from pathlib import Path

from radscribe.modeling.configuration_adcnet import CHEXPERT_FINDINGS

IMAGES, STUDIES, PATIENTS = 377_110, 227_835, 65_379
WORDS = "the lungs heart are is clear normal no small left right effusion opacity stable mild silhouette".split()  # noqa: SIM905
DESCRIPTIONS = "PerformedProcedureStepDescription Rows Columns StudyDate StudyTime ProcedureCodeSequence_CodeMeaning"
MEASURE = """
import resource, sys, time
from radscribe import load_dataset
start = time.perf_counter()
dataset = load_dataset("mimic_cxr", sys.argv[1], reports=sys.argv[2], strict=True)
seconds, peak = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
print(sum(map(len, dataset.values())), seconds, peak * (1 if sys.platform == "darwin" else 1024) / 1e9)
"""


def invent_report(rng: random.Random) -> str:
    def lines(count: int) -> str:
        return "\n ".join(" ".join(rng.choices(WORDS, k=11)) + "." for _ in range(count))

    sections = {"EXAMINATION": 1, "INDICATION": 1, "COMPARISON": 1, "FINDINGS": 5, "IMPRESSION": 2}
    return "    FINAL REPORT\n" + "".join(f" {name}:  {lines(count)}\n \n" for name, count in sections.items())


def write_tree(root: Path, share: float, image: bytes = b"") -> None:
    rng = random.Random(0)
    images, studies, patients = (round(count * share) for count in (IMAGES, STUDIES, PATIENTS))
    (root / "jpg").mkdir()
    with ExitStack() as stack:
        split, metadata, labels = (
            csv.writer(stack.enter_context(gzip.open(root / f"jpg/mimic-cxr-2.0.0-{name}.csv.gz", "wt", 1, newline="")))
            for name in ("split", "metadata", "chexpert")
        )
        archive = stack.enter_context(zipfile.ZipFile(root / "reports.zip", "w", zipfile.ZIP_DEFLATED))
        split.writerow(["dicom_id", "study_id", "subject_id", "split"])
        metadata.writerow(["dicom_id", "subject_id", "study_id", "ViewPosition", *DESCRIPTIONS.split()])
        labels.writerow(["subject_id", "study_id", *CHEXPERT_FINDINGS])
        for number in range(studies):
            patient = number * patients // studies
            subject, study = 10_000_000 + patient * (9_999_999 // patients), 50_000_000 + number
            place = f"files/p{subject // 10**6}/p{subject}/s{study}"
            (root / "jpg" / place).mkdir(parents=True)
            (root / "reports" / place).parent.mkdir(parents=True, exist_ok=True)
            (root / "reports" / f"{place}.txt").write_text(report := invent_report(rng))
            archive.writestr(f"{place}.txt", report)
            labels.writerow([subject, study, *rng.choices(["", "1.0", "0.0", "-1.0"], [30, 5, 2, 1], k=14)])
            for position in ["LATERAL", "PA"] if number < images - studies else ["AP"]:
                name = "-".join(f"{rng.getrandbits(32):08x}" for _ in range(5))
                (root / "jpg" / place / f"{name}.jpg").write_bytes(image)
                split.writerow([name, study, subject, {0: "validate", 1: "test"}.get(patient % 100, "train")])
                details = ["CHEST (PA AND LAT)", 3056, 2544, 21800506, rng.random() * 1e5, "CHEST (PA AND LAT)"]
                metadata.writerow([name, subject, study, position, *details])


def main(shares: list[float]) -> None:
    print("| size | studies | reports from | seconds | peak GB |\n|---|---|---|---|---|")
    for share in shares:
        with tempfile.TemporaryDirectory() as scratch:
            write_tree(root := Path(scratch), share)
            for kind, reports in (("a folder", "reports"), ("the zip", "reports.zip")):
                printed = subprocess.check_output([sys.executable, "-c", MEASURE, root / "jpg", root / reports])
                rows, seconds, peak = map(float, printed.split())
                print(f"| {share:g} | {rows:,.0f} | {kind} | {seconds:.1f} | {peak:.2f} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shares", nargs="*", type=float, default=[0.1, 1], help="sizes, as shares of the real one")
    main(parser.parse_args().shares)
