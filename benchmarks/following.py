"""How often a report follows a finding that is set or cleared: python benchmarks/following.py MODEL IU_XRAY_DIR

Every validation study is written with each of the four common findings set, and cleared. The label head decides the
others, and radscribe's labeller reads the text. "Flagged" is the studies in which the head had raised that finding.
"""

import argparse
import json
from pathlib import Path

import numpy as np
import torch

import radscribe
from radscribe.training.extras.finding_edits import stated_in
from radscribe.training.extras.rewards import finding_faults

FINDINGS = ("Cardiomegaly", "Atelectasis", "Pleural Effusion", "Lung Opacity")


@torch.no_grad()
def measure(model_name: str, folder: Path) -> dict[str, dict[str, float]]:
    pipeline = radscribe.load_pipeline(model_name, device="cpu")
    model, processor = pipeline.model, pipeline.processor
    texts: dict[tuple[str, bool], list[str]] = {(name, state): [] for name in FINDINGS for state in (True, False)}
    flagged = []
    for batch in radscribe.load_dataset("iu_xray", folder)["validation"].iter(32):
        inputs = processor(images=[views[:2] for views in batch["images"]])
        encoding = model.get_encoder()(**inputs)
        flagged += encoding.finding_states.tolist()
        features = {"region_features": encoding.region_features, "view_mask": inputs["view_mask"]}
        for name, state in texts:
            texts[name, state] += processor.batch_decode(model.generate(**features, findings={name: state}))

    shares = {}
    for name in FINDINGS:
        said, kept = (np.array([name in stated_in(text) for text in texts[name, state]]) for state in (True, False))
        was_flagged = np.array(flagged)[:, model.config.finding_names.index(name)]
        shares[name] = {
            "set": said.mean(),
            "cleared": 1 - kept.mean(),
            "cleared_where_flagged": 1 - kept[was_flagged].mean(),
            "set_and_contradicted": np.mean([finding_faults(text, {}) >= 1 for text in texts[name, True]]),
        }
    return shares


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model_name", metavar="MODEL")
    parser.add_argument("folder", type=Path)
    print(json.dumps(measure(**vars(parser.parse_args())), indent=1))
