"""Memory and time of fitting the region head on 10,000 and on 100,000 studies: python benchmarks/head_memory.py

The features are invented, and narrow so that the fit is short. Half of the studies are the main source's. Each size
runs in a process of its own, whose memory before the fit holds the libraries, the studies and all their features.
"""

import argparse
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import torch

from radscribe.dataset_scripts.study import Study, View
from radscribe.modeling import ADCNetConfig, ADCNetForConditionalGeneration
from radscribe.processing import RadscribeImageProcessor
from radscribe.registration import FAMILIES
from radscribe.training.batches import Batcher
from radscribe.training.heads.calibration import ErrorLimits
from radscribe.training.heads.findings import FindingFit
from radscribe.training.recipe import TrainingSection
from radscribe.training.targets.tokenizers import build_word_tokenizer

_GRID = 2


def invented_data(count: int, width: int, findings: list[str]) -> Batcher:
    """Each finding shows faintly in a channel of its own. A patient has two studies."""
    rng, studies, features = np.random.default_rng(0), [], {}
    for number in range(count):
        name, present = str(number), rng.random(len(findings)) < 0.1
        features[name] = rng.normal(size=(_GRID**2, width)).astype(np.float16)
        features[name][:, : len(findings)] += 0.6 * present
        labels, source = dict(zip(findings, map(float, present), strict=True)), "" if number < count // 2 else "further"
        studies.append(Study(name, (View(name, name),), labels=labels, group=str(number // 2), source=source))
    processor = FAMILIES["adcnet"].processor(RadscribeImageProcessor(), build_word_tokenizer(["normal"], 1))
    return Batcher(studies, processor, findings, features)


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6


def measure(count: int, width: int, device: str) -> str:
    torch.manual_seed(0)
    tower = {"model_type": "convnext", "num_stages": 1, "hidden_sizes": [width], "depths": [1]}
    sizes = {"hidden_size": 8, "intermediate_size": 8, "region_grid": _GRID, "label_grid": _GRID, "region_scorers": 5}
    model = ADCNetForConditionalGeneration(ADCNetConfig(vision_config=tower, **sizes)).to(device)
    data = invented_data(count, width, model.config.finding_names)

    before, start = peak_megabytes(), time.perf_counter()
    FindingFit(model, data).fit(ErrorLimits.of(TrainingSection()), is_new=True)
    seconds, peak = time.perf_counter() - start, peak_megabytes()
    area = np.mean([bound["auroc"] for bound in model.config.rule_outs.values()])
    return f"| {count:,} | {before:,.0f} | {peak:,.0f} | {peak - before:,.0f} | {seconds:.0f} | {area:.3f} |"


def main(counts: list[int], width: int, device: str) -> None:
    print("| studies | before the fit, MB | peak, MB | the fit's own, MB | seconds | held-out AUROC |")
    print("|---|---|---|---|---|---|")
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        for count in counts:
            print(pool.submit(measure, count, width, device).result(), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("counts", nargs="*", type=int, default=[10_000, 100_000])
    parser.add_argument("--width", type=int, default=32, help="channels of each region; from 125 the basis is whole")
    parser.add_argument("--device", default="cpu")
    main(**vars(parser.parse_args()))
