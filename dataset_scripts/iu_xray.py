"""IU X-Ray (Demner-Fushman et al., 2016) in the Kaggle layout."""

import json
import logging
import random
import re
from collections import defaultdict
from pathlib import Path

from .studies import Collection, index_images
from .tables import read_table, read_text, rows_by_id

_SECTIONS = ("indication", "comparison", "findings", "impression")
_SPLIT_SEED = 0

logger = logging.getLogger(__name__)


def load_iu_xray(folder: Path) -> Collection:
    """The target text is the findings section. Each study is its own group: the collection has one per patient."""
    reports = rows_by_id(read_table(folder / "indiana_reports.csv", ["uid", "MeSH", *_SECTIONS]), "uid")
    files = index_images(folder / "images")
    views: defaultdict[str, list[tuple[str, Path]]] = defaultdict(list)
    ids = {}

    labels = folder / "chexbert_labels.csv"
    collection = Collection(folder, label_table=labels if labels.exists() else None, study_key=_uid)
    for row in read_table(folder / "indiana_projections.csv", ["uid", "filename", "projection"]).rows:
        ids[row["uid"]] = "CXR" + "-".join(row["filename"].split("-")[:2])  # 1_IM-0001-4001.dcm.png: CXR1_IM-0001
        if path := files.get(Path(row["filename"]).stem):
            views[row["uid"]].append((row["projection"].lower(), path))

    annotation = folder / "annotation.json"
    if annotation.exists():
        splits = {split: [study_id for study_id, _ in rows] for split, rows in read_annotation(annotation).items()}
    else:
        logger.warning("%s is missing, so the split is a seeded 7:1:2 and not the standard one", annotation)
        splits = _seeded_split([ids.get(uid, f"CXR{uid}") for uid, row in reports.items() if row["findings"]])

    for split, study_ids in splits.items():
        for study_id in study_ids:
            uid = _uid(study_id)
            if uid not in reports:
                collection.dropped["no report"].append(study_id)
                continue
            ordered = _frontal_first(views[uid])
            sections = {name: reports[uid][name] for name in _SECTIONS}
            images, names = [path for _, path in ordered], [view for view, _ in ordered]
            mesh = [entry.strip() for entry in reports[uid]["MeSH"].split(";") if entry.strip()]
            collection.add(split, study_id, images, names, sections["findings"], uid, mesh=mesh, **sections)
    return collection


def _uid(study_id: str) -> str:
    match = re.fullmatch(r"(?:CXR)?(\d+)(?:_.*)?", study_id, re.IGNORECASE)
    return str(int(match[1])) if match else study_id


def read_annotation(annotation: Path) -> dict[str, list[tuple[str, str]]]:
    """R2Gen's `annotation.json`: for each split, its ids and reports."""
    try:
        entries = json.loads(read_text(annotation))
        keys = {"train": "train", "validation": "val", "test": "test"}
        return {split: [(str(entry["id"]), entry["report"]) for entry in entries[key]] for split, key in keys.items()}
    except (json.JSONDecodeError, KeyError, TypeError) as error:
        raise ValueError(
            f"{annotation}: expected JSON with lists of id and report under train, val and test"
        ) from error


def _seeded_split(study_ids: list[str]) -> dict[str, list[str]]:
    shuffled = random.Random(_SPLIT_SEED).sample(sorted(study_ids), len(study_ids))
    first, second = round(0.7 * len(shuffled)), round(0.8 * len(shuffled))
    return {"train": shuffled[:first], "validation": shuffled[first:second], "test": shuffled[second:]}


def _frontal_first(views: list[tuple[str, Path]]) -> list[tuple[str, Path]]:
    """A frontal view, a lateral one, then the repeats, so that the first two views show both."""
    frontal = [view for view in views if view[0] == "frontal"]
    others = [view for view in views if view[0] != "frontal"]
    return [*frontal[:1], *others[:1], *frontal[1:], *others[1:]]
