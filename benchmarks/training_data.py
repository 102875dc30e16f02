"""How fast training gets its batches, and how soon a resumed run takes its first step: make bench

Batches are of full-size JPEG files, after the first epoch, with one worker. The resumed run is a tiny ADCNet on an
invented MIMIC-CXR tree. `--share 1` gives that its real size, and takes 4 GB of a temporary folder.
"""

import argparse
import io
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import torch
from mimic_index import write_tree
from PIL import Image
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2
from workloads import jpeg

from radscribe.evaluation.rendering import format_table
from radscribe.training import preparation, sources
from radscribe.training.batches import load_batches
from radscribe.training.processes import StopSignal
from radscribe.training.recipe import Recipe
from radscribe.training.running import train
from radscribe.training.stepping import Stepper

BATCH = 16
FILES, STOCK_BATCHES, OUR_BATCHES = 32, 3, 64
TOWER = {"model_type": "dinov2", "hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "patch_size": 16}
SIZES = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2, "encoder_layers": 1, "decoder_layers": 1}
MODEL = {"type": "adcnet", "tower": None, "config": SIZES | {"vision_config": TOWER, "region_grid": 2}}


class ReachedError(Exception):
    """The run has come to the step that was asked for."""


def run_until(step: int, recipe: dict[str, Any], data: Path, folder: Path) -> Stepper:
    take = Stepper.take

    def take_earlier(self: Stepper, number: int, parts: Any) -> dict[str, float]:
        if number == step:
            raise ReachedError(self)
        return take(self, number, parts)

    Stepper.take = take_earlier
    try:
        train(Recipe.model_validate(recipe), data, folder / "run", folder / "cache", resume=True)
    except ReachedError as reached:
        return reached.args[0]
    finally:
        Stepper.take = take
    raise RuntimeError(f"the run ended before step {step}")


def seconds_per_image(batches: Iterable[Any]) -> float:
    """From the first batch on, since a real epoch is so long that its worker's start does not count."""
    times = [time.perf_counter() for _ in batches]
    return (times[-1] - times[0]) / (len(times) - 1) / BATCH


def interleaved(sides: dict[str, Callable[[], float]], runs: int) -> dict[str, float]:
    rounds = [[measure() for measure in sides.values()] for _ in range(runs)]
    return dict(zip(sides, map(statistics.median, zip(*rounds, strict=True)), strict=True))


def measure_batches(folder: Path, runs: int) -> dict[str, float]:
    """Ours are those of a real run, and so also hold the texts and labels."""
    (folder / "data/images").mkdir(parents=True)
    content, rows = jpeg(), ["image,text,split"]
    for number in range(FILES):
        (folder / f"data/images/{number}.jpg").write_bytes(content)
        text = "The heart is normal in size. The lungs are clear. There is no pleural effusion or pneumothorax."
        rows.append(f"images/{number}.jpg,{text},{'train' if number > 1 else 'validation'}")
    (folder / "data/manifest.csv").write_text("\n".join(rows))
    recipe = {"model": MODEL, "data": {"dataset": "manifest", "use_labeller": True}}
    data = run_until(0, recipe, folder / "data", folder).data
    order = [torch.randperm(len(data.studies))[:BATCH].tolist() for _ in range(OUR_BATCHES)]

    to_tensor = v2.ToImage(), v2.ToDtype(torch.float32, scale=True), v2.Normalize([0.5] * 3, [0.5] * 3)
    pictures = ImageFolder(folder / "data", v2.Compose([v2.Resize(256), v2.CenterCrop(224), *to_tensor]))
    stock = DataLoader(pictures, batch_sampler=order[:STOCK_BATCHES], num_workers=1)
    sides = {
        "stock": lambda: seconds_per_image(stock),
        "radscribe": lambda: seconds_per_image(load_batches(data, order, 1, StopSignal(), epoch=1)),
    }
    return interleaved(sides, runs)


def start(folder: Path, side: str) -> None:
    """Prints the seconds from the call of `train` to the second step. Imports do not count."""
    data = {"dataset": "mimic_cxr", "reports": folder / "reports", "max_views": 2}
    recipe = {"model": MODEL, "data": data, "images": {"resize_to": 32, "crop_size": 32}, "training": {"save_steps": 1}}
    if side == "no caches":
        recipe["training"]["cache_images"] = False
        preparation.cached_studies = lambda plan, data_dir, _, __, is_resumed: sources.run_studies(
            plan, data_dir, sources.read_splits(plan.recipe.data, data_dir), is_resumed
        )
    started = time.perf_counter()
    run_until(1, recipe, folder / "jpg", folder)
    print(time.perf_counter() - started)


def measure_start(folder: Path, runs: int, share: float) -> dict[str, float]:
    """Each start is a new process, which remembers nothing that an earlier one has read."""

    def started(side: str) -> float:
        return float(subprocess.check_output([sys.executable, __file__, "--start", str(folder), side]))

    Image.linear_gradient("L").resize((32, 32)).save(image := io.BytesIO(), "JPEG")
    folder.mkdir()
    write_tree(folder, share, image.getvalue())
    started("radscribe")  # it fills the caches, and leaves a checkpoint
    return interleaved({"no caches": lambda: started("no caches"), "radscribe": lambda: started("radscribe")}, runs)


def main(names: list[str], share: float, json_file: Path | None) -> None:
    works = {
        "batches": ("a batch's image from a full-size JPEG file", lambda folder: measure_batches(folder, 3)),
        "start": (f"a resumed start, {share:g} of MIMIC-CXR's size", lambda folder: measure_start(folder, 1, share)),
    }
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        for name in names or works:
            title, measure = works[name]
            times = measure(Path(scratch, name))
            first = next(iter(times.values()))
            rows += [[title, side, f"{seconds:#.3g}", f"{first / seconds:.1f} x"] for side, seconds in times.items()]
    columns = ["work", "side", "seconds", "speed-up"]
    print(format_table([columns, *rows], "markdown"))
    if json_file:
        json_file.write_text(json.dumps({"columns": columns, "rows": rows}) + "\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="batches or start (default: both)")
    parser.add_argument("--share", type=float, default=0.02, help="the tree's size, as a share of the real one")
    parser.add_argument("--json", type=Path, dest="json_file", metavar="FILE", help="write the table here")
    parser.add_argument("--start", nargs=2, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.start:
        start(Path(given.start[0]), given.start[1])
    else:
        main(given.names, given.share, given.json_file)
