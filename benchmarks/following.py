"""How often a report follows a finding that is set or cleared: python benchmarks/following.py MODEL IU_XRAY_DIR

Each of the first 64 validation studies is written with each finding set, and cleared. In three of four studies a
finding that can have a side is set with one. The label head decides the other findings, and radscribe's labeller reads
the decoder's own text.
"""

import argparse
import json
from pathlib import Path
from statistics import fmean
from typing import Any

import torch

import radscribe
from radscribe.dataset_scripts import DataOptions
from radscribe.dataset_scripts.loading import load_studies
from radscribe.inference.feature_cache import cached_features, study_features

GIVEN = (True, "left", "right", "bilateral")
STUDIES = 64


@torch.no_grad()
def measure(model_name: str, folder: Path) -> dict[str, dict[str, float]]:
    pipeline = radscribe.load_pipeline(model_name, device="cpu")
    model, processor, images = pipeline.model, pipeline.processor, pipeline.processor.image_processor
    views = [study.images[:2] for study in load_studies("iu_xray", folder, DataOptions(), ["validation"])[0][:STUDIES]]
    paths = [path for study in views for path in study]
    features = cached_features(paths, model.encoder.tower, images, "no", None)
    inputs = processor.stack_studies(
        [study_features(features, study, images).float() for study in views], "region_features"
    )
    names = [name for name in processor.get_vocabulary().tracked if name in model.config.finding_names]

    def claims(findings: Any) -> list[dict[str, tuple[str, str | None]]]:
        read = map(processor.read_report, processor.batch_decode(model.generate(**inputs, findings=findings)))
        return [{name: text.findings[name][:2] for name in names if name in text.stated} for text in read]

    def others_stay(name: str, written: list[dict[str, Any]]) -> float:
        return fmean(
            after | {name: None} == before | {name: None} for after, before in zip(written, unchanged, strict=True)
        )

    unchanged, shares = claims(None), {}
    for name in names:
        given = [GIVEN[number % 4] if name in model.config.sided_findings else True for number in range(len(views))]
        with_it, without = claims([{name: value} for value in given]), claims({name: False})
        pairs = zip((text.get(name, (None, None)) for text in with_it), given, strict=True)
        shares[name] = {
            "set": fmean(state == "present" and wanted in (True, side) for (state, side), wanted in pairs),
            "set_others_stay": others_stay(name, with_it),
            "cleared": fmean(name not in text for text in without),
            "cleared_others_stay": others_stay(name, without),
        }
    return {name: {key: round(share, 4) for key, share in row.items()} for name, row in shares.items()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model_name", metavar="MODEL")
    parser.add_argument("folder", type=Path)
    print(json.dumps(measure(**vars(parser.parse_args()))))
