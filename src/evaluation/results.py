"""The result of scoring, as the data that is printed with `--json` and saved as `results.json`."""

import contextlib
from collections.abc import Sequence
from importlib import metadata
from typing import Any

import numpy as np

from radscribe.dataset_scripts.modality import modality_of

from .cases import fingerprint
from .names import CONTROL_NAMES, HEADLINE_SCORES, score_title
from .protocols import plain_words
from .scoring import Scored
from .statistics import (
    MIN_GROUPS,
    RESAMPLES,
    SEED,
    Replicates,
    bootstrap_weights,
    interval,
    p_not_above,
    replicate,
    value,
)

RESULT_FORMAT_VERSION = 1

_SIGNIFICANCE = 0.05
_PACKAGES = ("radscribe", "numpy", "torch", "transformers", "pycocoevalcap", "bert-score")


def summarize(scored: Scored) -> dict[str, Any]:
    cases, settings = scored.cases, scored.settings
    weights = bootstrap_weights([case.group for case in cases])
    systems = {name: replicate(statistics, weights) for name, statistics in scored.systems.items()}
    model = systems.pop("model")

    skipped, tested = dict(scored.skipped), HEADLINE_SCORES if len(weights) > 1 else ()
    if not tested:
        skipped["intervals and tests"] = f"they need at least {MIN_GROUPS} patients or articles"

    controls = {}
    for name, scores in systems.items():
        tests = {key: p_not_above(model[key], scores[key]) for key in tested if _defined(key, model, scores)}
        controls[name] = _block(scores) | {"p_model_no_better": tests}
    if scored.fixed_text is not None:
        controls["fixed"]["text"] = scored.fixed_text

    result = {"format_version": RESULT_FORMAT_VERSION, **_block(model)}
    result["metrics"] |= {name: None for name in ("meteor", "bertscore") if name in scored.skipped}
    if settings.task == "caption":
        result["by_modality"] = _by_modality(scored, weights)
    return result | {
        "outputs": _outputs([case.result.text for case in cases], scored.train_texts),
        "controls": controls,
        "verdict": _verdict(controls) if tested else None,
        "skipped": skipped,
        "task": settings.task,
        "protocol": scored.protocol.describe(),
        "labeller": {"name": settings.labeller.name, "uncertain": settings.uncertain}
        if "clinical" in scored.systems["model"]
        else None,
        "bertscore": scored.bertscore,
        "bootstrap": {"resamples": RESAMPLES, "seed": SEED},
        "data": {
            "studies": len(cases),
            "groups": len({case.group for case in cases}),
            "fingerprint": fingerprint((case.id, " ".join(case.text.split())) for case in cases),
            "train_fingerprint": fingerprint([text] for text in scored.train_texts) if scored.train_texts else None,
        },
        "versions": package_versions(_PACKAGES),
    }


def _defined(name: str, *systems: Replicates) -> bool:
    return all(name in scores and value(scores[name]) is not None for scores in systems)


def _block(scores: Replicates) -> dict[str, Any]:
    """One system's values and intervals. Scores named `source/finding/measure` are nested under `by_finding`."""
    overall = {name: values for name, values in scores.items() if "/" not in name}
    block: dict[str, Any] = {
        "metrics": {name: value(values) for name, values in overall.items()},
        "intervals": {name: interval(values) for name, values in overall.items()},
    }
    for name, values in scores.items():
        if name not in overall:
            source, finding, measure = name.split("/")
            entry = block.setdefault("by_finding", {}).setdefault(source, {}).setdefault(finding, {})
            entry[measure] = round(values[0]) if measure == "cases" else value(values)
            if measure in ("f1", "auroc"):
                entry[f"{measure}_interval"] = interval(values)
    return block


def _by_modality(scored: Scored, weights: np.ndarray) -> dict[str, Any]:
    modalities = np.array([modality_of(case.text) or "unnamed" for case in scored.cases])
    blocks = {}
    for name in sorted(set(modalities.tolist())):
        own = weights * (modalities == name)
        systems = {system: _block(replicate(statistics, own)) for system, statistics in scored.systems.items()}
        blocks[name] = {"studies": int(own[0].sum()), **systems.pop("model"), "controls": systems}
    return blocks


def _outputs(predictions: Sequence[str], train_texts: Sequence[str]) -> dict[str, Any]:
    """Texts count as equal when their words are, whatever their case and punctuation."""
    words = [tuple(plain_words(text)) for text in predictions]
    known = {tuple(plain_words(text)) for text in train_texts}
    return {
        "distinct": len(set(words)),
        "empty": words.count(()),
        "copied_from_training": sum(text in known for text in words) / len(words) if known else None,
    }


def _verdict(controls: dict[str, Any]) -> str | None:
    """One sentence on the controls that the model does not clearly beat."""
    failures = []
    for name, control in controls.items():
        tied = [score_title(score) for score, p in control["p_model_no_better"].items() if p >= _SIGNIFICANCE]
        if tied:
            failures.append(f"{CONTROL_NAMES[name]} on {', '.join(tied)}")
    if failures:
        return f"The model does no better than {'; or than '.join(failures)}."
    return "The model beats each control that ran, on every headline score." if controls else None


def package_versions(packages: Sequence[str]) -> dict[str, str]:
    versions = {}
    for package in packages:
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return versions
