"""Scoring a system and its controls: from texts to each study's statistics."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from radscribe.dataset_scripts.modality import modality_of
from radscribe.dataset_scripts.study import Study
from radscribe.processing.finding_labeller import FINDINGS

from .bertscore import BertScorer
from .cases import check_cases, refuse
from .clinical import clinical_statistics, mesh_findings, presence, true_findings
from .controls import best_fixed_text, shuffles
from .labellers import Labeller, from_function
from .meteor import meteor_statistics
from .modality import modality_statistics
from .protocols import Protocol
from .statistics import Statistics
from .text_scores import TextScorer
from .unavailable import UnavailableError


@dataclass(frozen=True)
class Settings:
    """How to score. docs/evaluation.md describes each setting."""

    protocol: str = "plain"
    variant: str = "iu_xray"
    task: str = "report"
    uncertain: str = "present"
    labeller: Labeller = field(default_factory=from_function)
    meteor: bool = True
    bertscore: str | None = None
    bertscore_layer: int | None = None

    def __post_init__(self) -> None:
        if self.task not in ("report", "caption") or self.uncertain not in ("present", "absent"):
            raise ValueError("task is 'report' or 'caption', and uncertain is 'present' or 'absent'")


@dataclass
class Scored:
    """Each system's statistics, for the cases in the order of their ids. The system under test is `model`.

    Args:
        skipped: The reason for each score or control that is missing.
    """

    cases: list[Study]
    settings: Settings
    protocol: Protocol
    train_texts: Sequence[str]
    systems: dict[str, Statistics] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)
    fixed_text: str | None = None
    bertscore: dict[str, Any] | None = None


def score_cases(
    cases: Sequence[Study],
    settings: Settings,
    train_texts: Sequence[str] = (),
    retrieve: Callable[[], dict[str, str]] | None = None,
) -> Scored:
    """Score the predictions and every control that can run. `retrieve` gives the retrieved text for each id."""
    check_cases(cases)
    protocol = Protocol(settings.protocol, settings.variant, train_texts)
    scored = Scored(sorted(cases, key=lambda case: case.id), settings, protocol, train_texts)
    references = [protocol.reference_words(case.text) for case in scored.cases]
    refuse("references without a word", [c.id for c, words in zip(scored.cases, references, strict=True) if not words])

    systems = _systems(scored, retrieve)
    runs = [texts for own in systems.values() for texts in own]
    words = functools.cache(protocol.words)
    scorer = TextScorer(references)
    statistics = [scorer.statistics(list(map(words, texts))) for texts in runs]

    wanted = list(map(" ".join, references))
    joined = functools.cache(lambda text: " ".join(words(text)))
    pairs = [pair for texts in runs for pair in zip(map(joined, texts), wanted, strict=True)]
    for family, compute in (("meteor", _meteor), ("bertscore", _bertscore)):
        try:
            for own, rows in zip(statistics, np.split(compute(scored, pairs), len(runs)), strict=True):
                own[family] = rows
        except UnavailableError as error:
            scored.skipped[family] = str(error)

    judge = _finding_judge(scored) if settings.task == "report" else _modality_judge(scored)
    done = iter(own | judge(texts) for own, texts in zip(statistics, runs, strict=True))
    for name, own_runs in systems.items():
        parts = [next(done) for _ in own_runs]
        scored.systems[name] = {family: np.mean([part[family] for part in parts], axis=0) for family in parts[0]}
        if settings.task == "report" and "clinical" not in parts[0]:
            scored.skipped[f"clinical scores of {name}"] = "the label files do not hold its text"
    scored.systems["model"] |= _head_statistics(scored)
    return scored


def _systems(scored: Scored, retrieve: Callable[[], dict[str, str]] | None) -> dict[str, list[list[str]]]:
    """For the model and each control, its texts. The shuffled control has several runs, which are averaged."""
    predictions = [case.result.text for case in scored.cases]
    systems = {"model": [predictions]}
    if scored.train_texts:
        scored.fixed_text = best_fixed_text(scored.train_texts, scored.protocol, scored.settings.task == "caption")
        systems["fixed"] = [[scored.fixed_text] * len(predictions)]
    else:
        for name in ("fixed", "copied_from_training"):
            scored.skipped[name] = "it needs the training text: pass --train, or --dataset and --data-dir"
    try:
        if retrieve is None:
            raise UnavailableError("it needs the images: pass --dataset and --data-dir, without --no-retrieval")
        retrieved = retrieve()
        systems["retrieval"] = [[retrieved[case.id] for case in scored.cases]]
    except UnavailableError as error:
        scored.skipped["retrieval"] = str(error)
    if len(predictions) > 1:
        systems["shuffled"] = [[predictions[index] for index in order] for order in shuffles(len(predictions))]
    else:
        scored.skipped["shuffled"] = "it needs at least two studies"
    return systems


def _meteor(scored: Scored, pairs: Sequence[tuple[str, str]]) -> np.ndarray:
    if not scored.settings.meteor:
        raise UnavailableError("it was switched off")
    return meteor_statistics(pairs)


def _bertscore(scored: Scored, pairs: Sequence[tuple[str, str]]) -> np.ndarray:
    if scored.settings.bertscore is None:
        raise UnavailableError("no model was named: pass --bertscore MODEL")
    scorer = BertScorer(scored.settings.bertscore, scored.settings.bertscore_layer)
    scored.bertscore = scorer.description
    return scorer(pairs)


def _modality_judge(scored: Scored) -> Callable[[Sequence[str]], Statistics]:
    wanted = [modality_of(case.text) for case in scored.cases]
    return lambda texts: {"modality": modality_statistics(texts, wanted)}


def _finding_judge(scored: Scored) -> Callable[[Sequence[str]], Statistics]:
    label = functools.cache(scored.settings.labeller.label)

    def findings(texts: Sequence[str]) -> np.ndarray | None:
        labels = [row for row in map(label, texts) if row is not None]
        return presence(labels, scored.settings.uncertain) if len(labels) == len(texts) else None

    truths = {"clinical": findings([case.text for case in scored.cases])}
    if all(case.details.get("mesh") is not None for case in scored.cases):
        truths["mesh"] = np.stack([mesh_findings(case.details["mesh"]) for case in scored.cases])

    def judge(texts: Sequence[str]) -> Statistics:
        if (said := findings(texts)) is None:
            return {}
        return {source: clinical_statistics(source, said, true) for source, true in truths.items() if true is not None}

    return judge


def _head_statistics(scored: Scored) -> Statistics:
    """The head's probabilities beside each source's truth, which the model's clinical rows already hold."""
    if not all(case.result.findings for case in scored.cases):
        return {}
    probabilities = np.array([[case.result.findings.get(name, np.nan) for name in FINDINGS] for case in scored.cases])
    model = scored.systems["model"]
    return {
        f"{source}_head": np.hstack([probabilities, true_findings(model[source])])
        for source in ("clinical", "mesh")
        if source in model
    }
