"""The time and memory that `radscribe score` takes, start-up included: python benchmarks/scoring.py IU_XRAY_DIR

Every text is a different mix of five real sentences. BERTScore is off, and so is METEOR without --meteor.
"""

import argparse
import json
import random
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def main(folder: Path, pairs: int, meteor: bool) -> None:
    annotation = folder / "annotation.json"
    reports = [entry["report"] for entry in json.loads(annotation.read_text(encoding="utf-8"))["train"]]
    sentences = [sentence for report in reports for sentence in report.split(". ")]
    rng = random.Random(0)
    with tempfile.TemporaryDirectory() as scratch:
        table = Path(scratch) / "pairs.jsonl"
        with table.open("w", encoding="utf-8") as file:
            for index in range(pairs):
                prediction, reference = (". ".join(rng.sample(sentences, 5)) for _ in range(2))
                file.write(json.dumps({"id": index, "prediction": prediction, "reference": reference}) + "\n")
        command = [sys.executable, "-m", "radscribe", "score", str(table), "--train", str(annotation)]
        command += ["--output-dir", str(Path(scratch) / "run"), *([] if meteor else ["--no-meteor"])]
        start = time.perf_counter()
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(f"{pairs} pairs: {time.perf_counter() - start:.0f} seconds, and {peak / 1e6:.0f} MB in the largest process")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--pairs", type=int, default=20_000)
    parser.add_argument("--meteor", action="store_true")
    main(**vars(parser.parse_args()))
