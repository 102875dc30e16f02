"""How an ADCNet's reports depend on the search: python benchmarks/searches.py MODEL IU_XRAY_DIR

Each search writes IU X-Ray's validation split, and is scored under the `r2gen` protocol. The log-probability is the
model's for its own text, so it shows which search finds the text that the model thinks likeliest. The last search is
told the reference's findings in place of the head's, which shows whether a better head would help. The figures go to
results/paper-recipes/adcnet-iu-searches.json.
"""

import argparse
import json
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from torch.nn import functional as F

import radscribe
from radscribe.dataset_scripts import DataOptions
from radscribe.dataset_scripts.loading import load_studies
from radscribe.evaluation import score
from radscribe.evaluation.text_scores import r2gen_words
from radscribe.processing.reader import labels_of, read_report
from radscribe.processing.vocabulary import vocabulary_of

STORED = Path(__file__).parent / "results/paper-recipes/adcnet-iu-searches.json"
TOLD = "as the first, told the true findings"
SEARCHES: dict[str, dict[str, Any]] = {
    "3 beams, no length penalty": {"num_beams": 3, "length_penalty": 0.0},
    "3 beams, length penalty 1": {"num_beams": 3, "length_penalty": 1.0},
    "3 beams, length penalty 2": {"num_beams": 3, "length_penalty": 2.0},
    "greedy": {"num_beams": 1, "length_penalty": 1.0},
    TOLD: {"num_beams": 3, "length_penalty": 0.0},
}
_BATCH_SIZE = 16


def true_findings(report: str, names: list[str]) -> dict[str, bool]:
    """As training labels a report: an uncertain finding counts as present."""
    vocabulary = vocabulary_of()
    labels = labels_of(report, read_report(report, vocabulary), vocabulary, names)
    return {name: label.state in ("present", "uncertain") for name, label in labels.items()}


@torch.no_grad()
def measure(model_name: str, folder: Path) -> dict[str, Any]:
    pipeline = radscribe.load_pipeline(model_name, device="cpu")
    model, processor = pipeline.model, pipeline.processor
    studies, training = load_studies("iu_xray", folder, DataOptions(), ["validation", "train"])
    texts: dict[str, list[str]] = {name: [] for name in SEARCHES}
    nats, reference_nats = dict.fromkeys(SEARCHES, 0.0), {"head's findings": 0.0, "true findings": 0.0}

    def surprise(encoding: Any, labels: torch.Tensor) -> float:
        logits = model(encoder_outputs=encoding, labels=labels).logits
        return float(F.cross_entropy(logits.mT, labels, reduction="sum")) / len(studies)

    for start in range(0, len(studies), _BATCH_SIZE):
        batch = studies[start : start + _BATCH_SIZE]
        seen = model.get_encoder()(**processor(images=[list(study.images[:2]) for study in batch]))
        findings = [true_findings(study.text, model.config.finding_names) for study in batch]
        told = model.get_encoder()(region_features=seen.region_features, view_mask=seen.view_mask, findings=findings)
        for name, options in SEARCHES.items():
            encoding = told if name == TOLD else seen
            tokens = model.generate(encoder_outputs=encoding, **options)
            texts[name] += processor.batch_decode(tokens)
            ended = (tokens[:, :-1] == model.config.eos_token_id).cumsum(1) > 0  # beam search pads with end tokens
            nats[name] += surprise(encoding, tokens[:, 1:].masked_fill(ended, -100))
        labels = processor(text_target=[study.text for study in batch])["labels"]
        for name, encoding in zip(reference_nats, (seen, told), strict=True):
            reference_nats[name] += surprise(encoding, labels)

    references, train_texts = [study.text for study in studies], [study.text for study in training]
    rows = {}
    for name, written in texts.items():
        result = score(written, references, train_texts=train_texts, protocol="r2gen", meteor=False)
        rows[name] = {
            "log_probability": -nats[name],
            "words": fmean(len(r2gen_words(text)) for text in written),
            "distinct": result["outputs"]["distinct"],
            "bleu4": result["metrics"]["bleu4"],
            "shuffled_bleu4": result["controls"]["shuffled"]["metrics"]["bleu4"],
            "finding_f1": result["metrics"]["clinical_finding_f1"],
        }
    return {
        "searches": rows,
        "fixed_bleu4": result["controls"]["fixed"]["metrics"]["bleu4"],
        "reference_log_probability": {name: -value for name, value in reference_nats.items()},
        "reference_words": fmean(len(r2gen_words(text)) for text in references),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model_name", metavar="MODEL")
    parser.add_argument("folder", type=Path)
    STORED.write_text(json.dumps(measure(**vars(parser.parse_args()))) + "\n", encoding="utf-8")
