"""Drawn collections whose findings have a side: one with reports, and NIH's layout with labels alone."""

import json

import numpy as np
from helpers import DINO, SIZES, write_csv
from PIL import Image, ImageDraw

# A large heart, and the side of an effusion.
SIDED_CASES = [(False, None), (True, None), (False, "left"), (False, None), (False, "right"), (True, "left")]


def draw_sided(heart, side, seed=0, lateral=False):
    """The patient's left is the picture's right half. A lateral view is brighter, and shows nothing."""
    rng = np.random.default_rng(seed)
    image = Image.fromarray(rng.integers(20, 90, (32, 32), dtype=np.uint8) + np.uint8(120 * lateral))
    if heart and not lateral:
        ImageDraw.Draw(image).ellipse((9, 1, 23, 14), fill=230)
    if side and not lateral:
        ImageDraw.Draw(image).rectangle((20, 20, 32, 32) if side == "left" else (0, 20, 11, 32), fill=170)
    return image


def present(heart, side):
    return [name for name, is_there in (("Cardiomegaly", heart), ("Effusion", side)) if is_there]


def sided_report(heart, side):
    findings = "The heart is mildly enlarged." if heart else "The heart is normal in size."
    findings += f" There is a stable 3 cm {side} pleural effusion." if side else " No pleural effusion."
    named = [f"{name}." for name in present(heart, side)]
    return f"{findings} No pneumothorax.", " ".join(named) or "No acute disease."


def write_sided_manifest(folder, sizes=(96, 24, 6)):
    folder.mkdir(parents=True, exist_ok=True)
    splits = [split for split, size in zip(("train", "validation", "test"), sizes, strict=True) for _ in range(size)]
    rows = []
    for number, split in enumerate(splits):
        case, views = SIDED_CASES[number % 6], ["lateral", "pa"] if number % 5 else ["pa"]
        for view in views:
            draw_sided(*case, number, view == "lateral").save(folder / f"{number}-{view}.png")
        findings, impression = sided_report(*case)
        row = {"id": str(number), "images": [f"{number}-{view}.png" for view in views], "views": views, "split": split}
        rows.append(row | {"findings": findings, "impression": impression, "indication": "Dyspnea" if case[1] else ""})
    (folder / "manifest.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return folder


def write_nih(folder, patients=40):
    """Two images for each patient, in two archives' folders. The last quarter of the patients is the test list."""
    table = [["Image Index", "Finding Labels", "Follow-up #", "Patient ID", "View Position", "OriginalImage[Width"]]
    boxes, test_list = [["Image Index", "Finding Label", "Bbox [x", "y", "w", "h]", "", "", ""]], []
    for number in range(2 * patients):
        (heart, side), patient = SIDED_CASES[number % 6], number // 2 + 1
        name, images = f"{patient:08}_{number % 2:03}.png", folder / f"images_00{1 + number % 2}/images"
        images.mkdir(parents=True, exist_ok=True)
        draw_sided(heart, side, 1000 + number).save(images / name)
        position = "AP" if number % 4 else "PA"
        table.append([name, "|".join(present(heart, side)) or "No Finding", number % 2, patient, position, 32])
        if side:
            boxes.append([name, "Effusion", 640 if side == "left" else 0, 640, 384, 384])
        if patient > 0.75 * patients:
            test_list.append(name)
    write_csv(folder / "Data_Entry_2017.csv", table)
    write_csv(folder / "BBox_List_2017.csv", boxes)
    (folder / "test_list.txt").write_text("\n".join(test_list))
    return folder


def claims_recipe():
    """As `adcnet-claims-cpu`, but tiny."""
    config = SIZES | {"vision_config": DINO, "feature_layers": [1], "region_grid": 4, "label_grid": 2}
    config |= {"region_scorers": 5, "claims": True, "encoder_layers": 1}
    config |= {"anomaly_weight": 0.05, "contrastive_weight": 0.01}
    config |= {"finding_names": ["Cardiomegaly", "Pleural Effusion", "Pneumothorax", "No Finding"]}
    config |= {"loss_weighting": "fixed", "text_weight": 1.0, "refuse_unfamiliar": True}
    training = {"epochs": 3, "batch_size": 16, "learning_rate": 1e-2, "schedule": "cosine", "warmup_steps": 20}
    training |= {"max_grad_norm": 1.0, "best_by": "text_loss", "cache_features": True, "fit_label_head": True}
    return {
        "model": {"type": "adcnet", "tower": None, "freeze_tower": True, "config": config},
        "data": {"dataset": "manifest", "target": "both", "max_views": 2, "least_examples": 3200, "finding_edits": 0.7}
        | {"use_labeller": True, "sources": {"nih": {"data_dir": "../nih"}}},
        "images": {"resize_mode": "squash", "resize_to": 32, "crop_size": 32},
        "text": {"max_tokens": 64, "sections": True, "remove_unseen": True},
        "training": training,
        "generation": {"num_beams": 1},
    }
