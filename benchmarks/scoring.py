"""The time that `radscribe score` takes on 5,000 pairs, start-up included: python benchmarks/scoring.py IU_XRAY_DIR

Every text is a different mix of real sentences, so no cache helps. METEOR and BERTScore are off.
"""

import argparse
import json
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

PAIRS = 5000


def main(folder: Path) -> None:
    annotation = folder / "annotation.json"
    reports = [entry["report"] for entry in json.loads(annotation.read_text(encoding="utf-8"))["train"]]
    sentences = [sentence for report in reports for sentence in report.split(". ")]
    rng = random.Random(0)
    with tempfile.TemporaryDirectory() as scratch:
        pairs = Path(scratch) / "pairs.jsonl"
        with pairs.open("w", encoding="utf-8") as file:
            for index in range(PAIRS):
                prediction, reference = (". ".join(rng.sample(sentences, 5)) for _ in range(2))
                file.write(json.dumps({"id": index, "prediction": prediction, "reference": reference}) + "\n")
        seconds = []
        for _ in range(3):
            start = time.perf_counter()
            command = [
                sys.executable,
                "-m",
                "radscribe",
                "score",
                str(pairs),
                "--train",
                str(annotation),
                "--no-meteor",
            ]
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
            seconds.append(time.perf_counter() - start)
    print(f"{statistics.median(seconds):.1f} seconds for {PAIRS} pairs, the median of three runs")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    main(parser.parse_args().folder)
