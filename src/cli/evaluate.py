"""`radscribe evaluate`."""

import argparse
import itertools
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
import yaml
from tqdm import tqdm

from radscribe.evaluation.case_files import Reference, make_case
from radscribe.evaluation.run_files import save_predictions
from radscribe.hub.evaluations import record_evaluation
from radscribe.hub.folders import CARD_FILE, RECIPE_FILE, RUN_FILE, require_unused
from radscribe.inference.loading import load_pipeline, locate, model_file, model_type_of
from radscribe.inference.precision import choose_dtype
from radscribe.inference.stock_models import caption_with_stock_model
from radscribe.inference.studies import describe_cached_studies, describe_studies
from radscribe.registration import FAMILIES
from radscribe.starters import TOWER_FILE

from .data import ROW_OPTIONS, data_options
from .generate import check_device
from .score import choose_labeller, load_splits, report

logger = logging.getLogger(__name__)


def run(arguments: argparse.Namespace) -> int:
    folder = arguments.output_dir or _new_folder(arguments)
    require_unused(folder)
    labeller = choose_labeller(arguments)
    trained_on = _training_data(arguments.model)
    options = data_options(arguments, trained_on if trained_on.get("dataset") == arguments.dataset else {})
    studies, training = load_splits(arguments, options)
    records, how = _describe(arguments, studies, trained_on.get("max_views"))

    cases, errors = [], []
    for study, record in zip(studies, tqdm(records, "writing", len(studies), unit="study"), strict=True):
        if "error" in record:
            errors.append(record["error"])
        else:
            cases.append(make_case(study, record["text"], record["findings"]))
    if errors:  # scores on part of a split would look like scores on all of it
        save_predictions(folder, cases, studies)
        raise ValueError(f"{len(errors)} studies failed, so nothing is scored; the rest are in {folder}. {errors[0]}")
    facts = {
        "model": {"name": arguments.model, **how},
        "data_options": options.model_dump(mode="json", include=ROW_OPTIONS),
    }
    _add_to_card(arguments, report(arguments, cases, studies, training, labeller, folder, facts))
    return 0


def _add_to_card(arguments: argparse.Namespace, result: dict[str, Any]) -> None:
    """Only for a model folder of the user's own, scored as it would be used."""
    model = Path(locate(arguments.model))
    is_own = all((model / name).exists() for name in (RUN_FILE, CARD_FILE)) and not (model / TOWER_FILE).exists()
    if is_own and arguments.split != "train" and not arguments.max_views:
        try:
            record_evaluation(model, result)
            logger.info("added the scores to %s", model / CARD_FILE)
        except (OSError, ValueError) as error:
            logger.warning("the scores are not in the model's card: %s", error)


def _describe(
    arguments: argparse.Namespace, studies: Sequence[Reference], trained_views: int | None
) -> tuple[Iterator[dict[str, Any]], dict[str, Any]]:
    """The model's records, and how it is run."""
    source, device, model_type = locate(arguments.model), check_device(arguments.device), model_type_of(arguments.model)
    views = (arguments.max_views or trained_views) if model_type == "adcnet" else 1
    files = [(study["id"], [Path(image) for image in study["images"][:views]]) for study in studies]
    how = {"max_views": views, "prompt": arguments.prompt}
    if model_type not in FAMILIES:
        if arguments.cache_features:
            raise ValueError("--cache-features applies to radscribe's models only")
        return caption_with_stock_model(source, files, arguments.prompt, device), how
    if arguments.prompt:
        raise ValueError("--prompt applies to stock captioning models only")
    dtype = choose_dtype(arguments.dtype, device)
    how |= {"dtype": str(dtype).removeprefix("torch."), "cache_features": arguments.cache_features}
    if arguments.cache_features:
        pipeline = load_pipeline(arguments.model, device=device, dtype=torch.float32)
        return describe_cached_studies(pipeline, files, arguments.batch_size, dtype, arguments.cache_dir), how
    pipeline = load_pipeline(arguments.model, device=device, dtype=dtype)
    return describe_studies(pipeline, files, arguments.batch_size, safety=False), how


def _training_data(model: str) -> dict[str, Any]:
    recipe = model_file(model, RECIPE_FILE)
    return yaml.safe_load(recipe.read_text(encoding="utf-8")).get("data", {}) if recipe else {}


def _new_folder(arguments: argparse.Namespace) -> Path:
    name = f"{Path(arguments.model).resolve().name}-{arguments.dataset}-{arguments.split}"
    folders = (Path("runs") / (name if number == 1 else f"{name}-{number}") for number in itertools.count(1))
    return next(folder for folder in folders if not folder.exists())
