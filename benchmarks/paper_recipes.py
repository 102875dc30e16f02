"""Short runs of Swin-BART's recipe, at full size: python benchmarks/paper_recipes.py RUN DATA_DIR OUTPUT_DIR

Each run trains (or resumes), is scored on the validation split, and is stored with its curves in
results/paper-recipes/. The texts that it wrote stay in OUTPUT_DIR, beside their references.
"""

import argparse
import json
import math
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from radscribe import load_pipeline
from radscribe.dataset_scripts.loading import load_studies
from radscribe.dataset_scripts.study import Study
from radscribe.inference.precision import choose_dtype, default_device
from radscribe.processing.reader import named_modality
from radscribe.training.heads import familiarity as familiar_images
from radscribe.training.monitoring import stutters
from radscribe.training.recipe_files import load_recipe
from radscribe.training.run_folder import METRICS_FILE
from radscribe.training.running import train

STORED = Path(__file__).parent / "results" / "paper-recipes"
RECIPE = "swin-bart-roco"
_CAPTION = {"tower": "microsoft/swin-base-patch4-window7-224", "embeddings": "google-bert/bert-base-uncased"}
_CAPTION |= {"learning_rate": "5e-5", "encoder_learning_rate": "2e-4", "max_validation_studies": "8"}
_COSINE = _CAPTION | {"epochs": "1", "tower_learning_rate": "1e-4"}  # an epoch of the 3,699 figures is 462 steps
_CONSTANT = _CAPTION | {"max_steps": "462", "schedule": "exponential", "warmup_steps": "0", "max_grad_norm": "null"}
_OWN, _MAPPED = {"embeddings": "null", "domain_tokens": "0"}, {"transplant": "mapped"}
RUNS = {
    "swin-bart-roco": _COSINE,
    "swin-bart-own-embeddings": _COSINE | _OWN,
    "swin-bart-constant": _CONSTANT,
    "swin-bart-constant-mapped": _CONSTANT | _MAPPED,
}
_WATCHING = {"trackers": "tensorboard", "log_steps": "1", "keep_checkpoints": "1", "num_workers": "0"}
_BATCH_SIZE, _STEPS_PER_POINT, _RESAMPLES = 8, 10, 2000


def curves(folder: Path) -> dict[str, Any]:
    """The training loss, as means over ten steps, and each validation's scores."""
    events = EventAccumulator(str(folder / "logs/radscribe"), {"scalars": 0}).Reload()
    values = list({event.step: event.value for event in events.Scalars("train/text")}.values())  # resuming repeats some
    starts = range(0, len(values), _STEPS_PER_POINT)
    losses = {"text": [round(fmean(values[at : at + _STEPS_PER_POINT]), 3) for at in starts]}
    epochs = map(json.loads, (folder / METRICS_FILE).read_text(encoding="utf-8").splitlines())
    return {"training": losses, "validation": [{"step": each["step"], **each["validation"]} for each in epochs]}


@torch.no_grad()
def measure(folder: Path, studies: list[Study]) -> dict[str, Any]:
    """The loss is over whole texts, so that tokenizers can be compared. Its control has the next study's images."""
    pipeline = load_pipeline(folder, dtype=choose_dtype("auto", default_device()))
    model, processor = pipeline.model, pipeline.processor
    processor.max_text_length = 1024
    texts, nats, tokens = [], [], 0
    for start in range(0, len(studies), _BATCH_SIZE):
        batch = studies[start : start + _BATCH_SIZE]
        encoding = model.get_encoder()(**processor(images=[list(study.images) for study in batch]).to(model.device))
        texts += processor.batch_decode(model.generate(encoder_outputs=encoding))
        pair = []
        for shift in (0, 1):
            targets = [studies[start + row - shift].text for row in range(len(batch))]
            labels = processor(text_target=targets)["labels"].to(model.device)
            logits = model(encoder_outputs=encoding, labels=labels).logits.float()
            pair.append(torch.nn.functional.cross_entropy(logits.mT, labels, reduction="none").sum(1))
            tokens += 0 if shift else int((labels >= 0).sum())
        nats += torch.stack(pair, 1).tolist()
    references = [processor.clean_text(study.text) for study in studies]
    pairs = list(zip(texts, references, strict=True))
    lines = (json.dumps({"prediction": text, "reference": reference}) for text, reference in pairs)
    (folder / "validation-texts.jsonl").write_text("\n".join(lines), encoding="utf-8")

    right, shuffled = np.array(nats)[:, 0], np.roll(np.array(nats)[:, 1], -1)
    gains = np.random.default_rng(0).choice(shuffled - right, (_RESAMPLES, len(right))).sum(1) / tokens
    named = [(named_modality(text), named_modality(reference)) for text, reference in pairs]
    return {
        "studies": len(studies),
        "text_loss": right.sum() / tokens,
        "text_loss_shuffled": shuffled.sum() / tokens,
        "gain_interval": np.quantile(gains, [0.025, 0.975]).tolist(),
        "bits_per_character": right.sum() / math.log(2) / sum(map(len, references)),
        "distinct_texts": len(set(texts)),
        "stuttering": fmean(map(stutters, texts)),
        "stuttering_references": fmean(map(stutters, references)),
        "modality_accuracy": fmean(said == true for said, true in named if true),
    }


def main(run: str, data_dir: Path, output_dir: Path) -> None:
    recipe = load_recipe(RECIPE, RUNS[run] | _WATCHING)
    # The statistics for the unfamiliar-image warning play no part in learning, and on a CPU take as long as the run.
    familiar_images._IMAGES = {"train": 16, "validation": 8}
    best = train(recipe, data_dir, output_dir, resume=True)
    assert best is not None
    (studies,) = load_studies(recipe.data.dataset, data_dir, recipe.data, ["validation"])
    scores = measure(output_dir, [study.with_first_views(recipe.data.max_views) for study in studies])
    facts = json.loads((output_dir / "training.json").read_text(encoding="utf-8"))
    stored = {"recipe": RECIPE, "changes": RUNS[run], "best_step": best["step"], "scores": scores}
    stored |= {key: facts[key] for key in ("train_studies", "device", "mixed_precision", "versions")}
    STORED.mkdir(exist_ok=True)
    (STORED / f"{run}.json").write_text(json.dumps(stored | {"curves": curves(output_dir)}) + "\n", encoding="utf-8")
    print(json.dumps(scores, indent=1))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", choices=RUNS)
    parser.add_argument("data_dir", type=Path)
    parser.add_argument("output_dir", type=Path)
    main(**vars(parser.parse_args()))
