"""What scores and controls are called in tables, and which of them are shown."""

import re

CONTROL_NAMES = {
    "fixed": "one fixed training text",
    "retrieval": "copying the nearest training image's text",
    "shuffled": "its own outputs shuffled across studies",
}
# Higher is better for each of these. The model is tested against its controls on them.
HEADLINE_SCORES = ("bleu4", "rougeL", "cider", "clinical_micro_f1_5", "mesh_micro_f1_4", "modality_accuracy")

_TITLES = {
    "bleu1": "BLEU-1",
    "bleu2": "BLEU-2",
    "bleu3": "BLEU-3",
    "bleu4": "BLEU-4",
    "meteor": "METEOR",
    "rouge1": "ROUGE-1",
    "rougeL": "ROUGE-L",
    "cider": "CIDEr-D",
    "bertscore": "BERTScore",
    "modality_accuracy": "modality accuracy",
    "clinical_abnormal_as_normal": "abnormal reported as normal",
    "mesh_abnormal_as_normal": "MeSH abnormal reported as normal",
}
_AVERAGE = re.compile(r"(clinical|mesh)_(?:(micro|macro|example)_(\w+)|auroc)_(\d+)")


def score_title(name: str) -> str:
    if match := _AVERAGE.fullmatch(name):
        source, average, measure, size = match.groups()
        what = f"{average} {'F1' if measure == 'f1' else measure}" if average else "label head AUROC"
        return f"{'MeSH ' if source == 'mesh' else ''}{what} ({size} findings)"
    return _TITLES[name]


def in_table_order(names: list[str]) -> list[str]:
    """Text scores, then the labeller's, then those against MeSH."""
    text = [name for name in _TITLES if name in names and not name.startswith(("clinical", "mesh"))]
    return text + [name for source in ("clinical", "mesh") for name in names if name.startswith(source)]
