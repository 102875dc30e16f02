"""One recipe's seeds on IU X-Ray's test split, run in each way: python benchmarks/seeds.py IU_XRAY_DIR MODEL MODEL ...

A score is the mean over the models. The test against the shuffled control is a paired bootstrap of that mean.
"""

import argparse
import json
from pathlib import Path
from typing import Any

import numpy as np
import torch
from transformers import AutoModel, AutoProcessor, pipeline

from radscribe.dataset_scripts.loading import load_studies
from radscribe.dataset_scripts.options import DataOptions
from radscribe.evaluation.scoring import Scored, Settings, score_cases
from radscribe.evaluation.statistics import bootstrap_weights, interval, p_not_above, replicate, value

SCORES = ("bleu4", "rougeL", "meteor", "cider", "mesh_micro_f1_4", "mesh_auroc_4", "mesh_abnormal_as_normal")
WAYS = {
    "pipeline": ("pipeline", "r2gen"),
    "first view only": ("first view", "r2gen"),
    "bare generate": ("generate", "r2gen"),
    "plain protocol": ("pipeline", "plain"),
}
_BATCH_SIZE = 16

Written = list[tuple[str, dict[str, float] | None]]


@torch.no_grad()
def write(folder: str, studies: list[list[str]]) -> dict[str, Written]:
    pipe = pipeline("radiology-report", model=folder, device="cpu")
    written: dict[str, Written] = {}
    for name, views in (("pipeline", 2), ("first view", 1)):
        results = pipe([images[:views] for images in studies], batch_size=_BATCH_SIZE)
        written[name] = [(best["generated_text"], best["findings"]) for best, *_ in results]
    model, processor = AutoModel.from_pretrained(folder), AutoProcessor.from_pretrained(folder)
    written["generate"] = []
    for start in range(0, len(studies), _BATCH_SIZE):
        inputs = processor(images=[images[:2] for images in studies[start : start + _BATCH_SIZE]], return_tensors="pt")
        texts = processor.batch_decode(model.generate(**inputs), skip_special_tokens=True)
        written["generate"] += [(text, None) for text in texts]
    return written


def over_seeds(runs: list[Scored]) -> dict[str, Any]:
    weights = bootstrap_weights([case.group for case in runs[0].cases])
    own, control = ([replicate(run.systems[system], weights) for run in runs] for system in ("model", "shuffled"))
    scores = {}
    for name in (name for name in SCORES if name in own[0]):
        mean = np.mean([seed[name] for seed in own], axis=0)
        scores[name] = {"seeds": [value(seed[name]) for seed in own], "interval": interval(mean)}
        if name in control[0]:
            shuffled = np.mean([seed[name] for seed in control], axis=0)
            lead = (shuffled, mean) if name == "mesh_abnormal_as_normal" else (mean, shuffled)
            scores[name] |= {"shuffled": value(shuffled), "p_model_no_better": p_not_above(*lead)}
    return {"scores": scores, "distinct": [len({case.result.text for case in run.cases}) for run in runs]}


def measure(folder: Path, models: list[str]) -> dict[str, Any]:
    studies, training = load_studies("iu_xray", folder, DataOptions(), ["test", "train"])
    written = [write(model, [study.images for study in studies]) for model in models]

    def score(outputs: Written, protocol: str) -> Scored:
        cases = [study.with_result(*output) for study, output in zip(studies, outputs, strict=True)]
        return score_cases(cases, Settings(protocol), [study.text for study in training])

    return {way: over_seeds([score(own[how], protocol) for own in written]) for way, (how, protocol) in WAYS.items()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="IU_XRAY_DIR")
    parser.add_argument("models", nargs="+", metavar="MODEL", help="a model folder")
    print(json.dumps(measure(**vars(parser.parse_args())), indent=1))
