"""The command line with its default options, beside `--backend torch`: python benchmarks/first_result.py

Each figure is the median of interleaved new processes, on small chest radiographs or one row of text. The cache is a
new one, and the first run on many images builds its ONNX folder.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from pydicom.data import get_testdata_file

from radscribe.evaluation.rendering import format_table
from radscribe.processing import read_image

MANY = 200


def measure(arguments: list[str], results: int) -> tuple[float, float]:
    """The seconds until the command has ended, and its peak gigabytes."""
    start, command = time.perf_counter(), [sys.executable, "-m", "radscribe", *arguments]
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    lines = len(list(process.stdout or ()))
    _, status, usage = os.wait4(process.pid, 0)
    if status or lines != results:
        sys.exit(f"radscribe {' '.join(arguments)} failed")
    return time.perf_counter() - start, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9


def medians(commands: list[list[str]], results: int, runs: int) -> list[list[float]]:
    rounds = [[measure(command, results) for command in commands] for _ in range(runs)]
    return [list(map(statistics.median, zip(*measured, strict=True))) for measured in zip(*rounds, strict=True)]


def write_images(folder: Path) -> None:
    """No two are equal, since a second copy would be passed over."""
    folder.mkdir()
    chest = read_image(get_testdata_file("RG1_UNCR.dcm")).resize((440, 522))
    for number in range(MANY):
        top, left = divmod(number, 20)
        chest.crop((left, top, left + 420, top + 512)).save(folder / f"{number}.png", compress_level=1)


def main(model: str, runs: int, long_runs: int) -> None:
    rows = [["work", "side", "seconds", "speed-up", "peak GB"]]
    with tempfile.TemporaryDirectory() as folder:
        os.environ["RADSCRIBE_CACHE"] = str(Path(folder, "cache"))
        write_images(images := Path(folder, "images"))
        many, one = (["generate", model, str(path), "--json"] for path in (images, images / "0.png"))
        seconds, peak = measure(many, MANY)
        rows.append([f"`generate`, {MANY} images", "default, first run", f"{seconds:.2f}", "-", f"{peak:.2f}"])

        for work, command, results, count in ((f"{MANY} images", many, MANY, long_runs), ("1 image", one, 1, runs)):
            measured = medians([[*command, "--backend", "torch"], command], results, count)
            for side, (seconds, peak) in zip(("`--backend torch`", "default"), measured, strict=True):
                ratio = measured[0][0] / seconds
                rows.append([f"`generate`, {work}", side, f"{seconds:.2f}", f"{ratio:.2f} x", f"{peak:.2f}"])

        (table := Path(folder, "reports.csv")).write_text("id,text\n1,Mild cardiomegaly. No pleural effusion.\n")
        ((seconds, peak),) = medians([["label", str(table), "--json"]], 1, runs)
        rows.append(["`label`, one row", "default", f"{seconds:.2f}", "-", f"{peak:.2f}"])
    print(format_table(rows, "markdown"))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="chest-small")
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--long-runs", type=int, default=2, help=f"those on {MANY} images")
    main(**vars(parser.parse_args()))
