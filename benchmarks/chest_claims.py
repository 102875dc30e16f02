"""What chest models claim: python benchmarks/chest_claims.py DATA_DIR SPLIT MODEL [MODEL ...]

DATA_DIR holds iu_xray/ and nih/. Each model, usually one seed of a recipe, is scored on that split of both. On the
validation split the first is also scored at its other operating points, and with the frontal view alone. The
tower's features come from the cache that training has left.
"""

import argparse
import json
import statistics
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import torch

from radscribe import load_pipeline
from radscribe.dataset_scripts import DataOptions
from radscribe.dataset_scripts.loading import load_studies
from radscribe.dataset_scripts.study import Study
from radscribe.evaluation import RunningOptions, ScoringOptions, evaluate_model
from radscribe.evaluation.clinical import SHARED_FINDINGS
from radscribe.inference.feature_cache import describe_cached_studies
from radscribe.processing.text import split_sentences

SCORING = ScoringOptions(protocol="r2gen", meteor=False, retrieval=False)
WAYS: dict[str, dict[str, Any]] = {
    "sensitive": {"operating_point": "sensitive"},
    "specific": {"operating_point": "specific"},
    "frontal view alone": {"max_views": 1},
}
EDGES = ("x", "y", "width", "height")


def scores(model: str, dataset: str, data_dir: Path, split: str, **running: Any) -> dict[str, Any]:
    options = RunningOptions(cache_features=True, batch_size=64, dtype="float32", **running)
    result = evaluate_model(model, dataset, data_dir / dataset, split=split, running=options, scoring=SCORING)
    found = result["metrics"] | {"distinct": result["outputs"]["distinct"]} | result.get("maps", {})
    found |= {f"shuffled_{name}": score for name, score in result["controls"]["shuffled"]["metrics"].items()}
    for view, part in result.get("by_view", {}).items():
        found |= {f"{view}_{name}": score for name, score in part["metrics"].items()}
    if coded := result["by_finding"].get("mesh"):
        areas = [area for name in SHARED_FINDINGS if (area := coded[name].get("auroc")) is not None]
        found |= {
            "mesh_auroc_6": statistics.mean(areas),
            "findings_claimed": sum(row["claims"] > 0 for row in coded.values()),
        }
    return {name: round(score, 4) for name, score in found.items() if score is not None}


def results_of(model: str, studies: list[Study]) -> list[Study]:
    pipeline = load_pipeline(model, device="cpu", dtype=torch.float32)
    return list(describe_cached_studies(pipeline, [s.with_first_views(2) for s in studies], 64, torch.float32, None))


def checker_changes(model: str, folder: Path, split: str) -> dict[str, float]:
    """Each sentence that the checker removed, replaced or added, as a share of those that the decoder wrote."""
    changed = written = 0
    for study in results_of(model, load_studies("iu_xray", folder, DataOptions(), [split])[0]):
        changes = study.result.details["changes"]
        added = sum(len(split_sentences(change["added"])) for change in changes)
        written += len(study.result.details["sentences"]) - added + sum(bool(change["removed"]) for change in changes)
        changed += len(changes)
    return {"sentences_changed": round(changed / written, 4)}


def overlap(one: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Intersection over union, of boxes given by their `EDGES`."""
    ends = np.minimum(one[:2] + one[2:], others[:, :2] + others[:, 2:])
    shared = (ends - np.maximum(one[:2], others[:, :2])).clip(0).prod(1)
    return shared / (one[2:].prod() + others[:, 2:].prod(1) - shared)


def drawn_boxes(studies: list[Study]) -> dict[str, np.ndarray]:
    boxes = defaultdict(list)
    for box in (box for study in studies for box in study.details["boxes"]):
        boxes[box["finding"]].append([box[edge] for edge in EDGES])
    return {name: np.array(rows) for name, rows in boxes.items()}


def box_overlaps(model: str, folder: Path, split: str) -> dict[str, float]:
    """Over the claims that have both the model's box and a radiologist's.

    A finding's fixed box is the one, of its training boxes and their mean and median, that overlaps those most.
    """
    train, studies = load_studies("nih", folder, DataOptions(), ["train", split])
    fixed = {}
    for name, boxes in drawn_boxes(train).items():
        fixed[name] = max([*boxes, boxes.mean(0), np.median(boxes, axis=0)], key=lambda box: overlap(box, boxes).mean())
    pairs = []
    for study in results_of(model, [study for study in studies if study.details["boxes"]]):
        for name, boxes in drawn_boxes([study]).items():
            if box := study.result.details["claims"].get(name, {}).get("box"):
                pairs.append([overlap(each, boxes).max() for each in (np.array([box[e] for e in EDGES]), fixed[name])])
    ours, theirs = np.mean(pairs, axis=0).round(4).tolist()
    return {"box_overlap": ours, "fixed_box_overlap": theirs, "claims_with_boxes": len(pairs)}


def measure(data_dir: Path, split: str, models: list[str]) -> dict[str, list[dict[str, Any]]]:
    found = {
        name: [scores(model, name, data_dir, split) | more(model, data_dir / name, split) for model in models]
        for name, more in (("iu_xray", checker_changes), ("nih", box_overlaps))
    }
    if split == "test":
        found["full text"] = [scores(model, "iu_xray", data_dir, split, detail="full") for model in models]
    for way, running in WAYS.items() if split == "validation" else ():
        found[way] = [scores(models[0], "iu_xray", data_dir, split, **running)]
    return found


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_dir", type=Path)
    parser.add_argument("split", choices=["validation", "test"])
    parser.add_argument("models", nargs="+", metavar="MODEL")
    print(json.dumps(measure(**vars(parser.parse_args()))))
