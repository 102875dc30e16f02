"""`radscribe score`, and the scoring that `radscribe evaluate` ends with."""

import argparse
import json
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from radscribe.dataset_scripts.loading import load_studies
from radscribe.dataset_scripts.options import DataOptions
from radscribe.evaluation import labellers
from radscribe.evaluation.case_files import Reference, read_cases, read_texts
from radscribe.evaluation.cases import Case
from radscribe.evaluation.rendering import format_result
from radscribe.evaluation.results import summarize
from radscribe.evaluation.retrieval import retrieve
from radscribe.evaluation.run_files import save_predictions, save_results
from radscribe.evaluation.scoring import Settings, score_cases
from radscribe.hub.folders import require_unused

from .data import data_options

logger = logging.getLogger(__name__)


def run(arguments: argparse.Namespace) -> int:
    if arguments.output_dir:
        require_unused(arguments.output_dir)
    if arguments.dataset:
        studies, training = load_splits(arguments, data_options(arguments))
    else:
        studies = read_texts(arguments.references, arguments.split) if arguments.references else []
        training = read_texts(arguments.train, "train") if arguments.train else []
    references = studies if arguments.dataset or arguments.references else None
    cases = read_cases(arguments.pairs, references, arguments.id_column, arguments.prediction_column)
    if arguments.prediction_labels:
        labeller = labellers.from_files(cases, arguments.prediction_labels, arguments.reference_labels)
    else:
        labeller = choose_labeller(arguments)
    report(arguments, cases, studies, training, labeller, arguments.output_dir, {})
    return 0


def load_splits(arguments: argparse.Namespace, options: DataOptions) -> tuple[list[Reference], list[Reference]]:
    """The studies to score, and the training studies."""
    studies, training = load_studies(arguments.dataset, arguments.data_dir, options, [arguments.split, "train"])
    if not studies:
        raise ValueError(f"{arguments.data_dir}: the {arguments.split} split is empty")
    return [*studies], [*training]


def choose_labeller(arguments: argparse.Namespace) -> labellers.Labeller:
    return labellers.from_reference(arguments.labeller) if arguments.labeller else labellers.from_function()


def report(
    arguments: argparse.Namespace,
    cases: Sequence[Case],
    studies: Sequence[Reference],
    training: Sequence[Reference],
    labeller: labellers.Labeller,
    folder: Path | None,
    facts: dict[str, Any],
) -> dict[str, Any]:
    """Score, save and print. The predictions are saved first, so that a failure in scoring loses nothing."""
    if folder:
        save_predictions(folder, cases, studies)
    are_figures = bool(studies) and studies[0].get("views") == ["figure"]
    settings = Settings(
        protocol=arguments.protocol,
        variant=arguments.variant or ("mimic_cxr" if arguments.dataset == "mimic_cxr" else "iu_xray"),
        task=arguments.task or ("caption" if are_figures or arguments.protocol == "imageclef" else "report"),
        uncertain=arguments.uncertain,
        labeller=labeller,
        meteor=not arguments.no_meteor,
        bertscore=arguments.bertscore,
        bertscore_layer=arguments.bertscore_layer,
    )

    def retrieved() -> dict[str, str]:
        texts = retrieve(studies, training, arguments.retrieval_model, arguments.cache_dir)
        return {study["id"]: text for study, text in zip(studies, texts, strict=True)}

    can_retrieve = arguments.dataset and training and not arguments.no_retrieval
    scored = score_cases(cases, settings, [study["text"] for study in training], retrieved if can_retrieve else None)
    result = summarize(scored) | facts
    if "retrieval" in result["controls"]:
        result["controls"]["retrieval"]["model"] = arguments.retrieval_model
    if arguments.dataset:
        result["data"] |= {"dataset": arguments.dataset, "split": arguments.split}
    if folder:
        save_results(folder, scored, result)
        logger.info("saved the predictions and results in %s", folder)
    print(json.dumps(result, allow_nan=False) if arguments.json else format_result(result))
    return result
