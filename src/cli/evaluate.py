"""`radscribe evaluate`."""

import argparse
import itertools
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import yaml
from tqdm import tqdm

from radscribe.evaluation.case_files import Reference, make_case
from radscribe.evaluation.run_files import save_predictions
from radscribe.hub.evaluations import record_evaluation
from radscribe.hub.folders import CARD_FILE, RECIPE_FILE, RUN_FILE, require_unused
from radscribe.inference.loading import locate, model_file, model_type_of
from radscribe.inference.precision import choose_dtype
from radscribe.inference.stock_models import caption_with_stock_model
from radscribe.inference.studies import describe_studies
from radscribe.registration import FAMILIES
from radscribe.starters import TOWER_FILE

from .data import ROW_OPTIONS, data_options
from .generate import check_device, load_for_running
from .score import choose_labeller, load_splits, report

logger = logging.getLogger(__name__)


def run(arguments: argparse.Namespace) -> int:
    folder = arguments.output_dir or _new_folder(arguments)
    require_unused(folder)
    labeller = choose_labeller(arguments)
    trained_on = _training_data(arguments.model)
    options = data_options(arguments, trained_on if trained_on.get("dataset") == arguments.dataset else {})
    studies, training = load_splits(arguments, options)
    records, views = _describe(arguments, studies, trained_on.get("max_views"))

    cases, errors = [], []
    for study, record in zip(studies, tqdm(records, "writing", len(studies), unit="study"), strict=True):
        if "error" in record:
            errors.append(record["error"])
        else:
            cases.append(make_case(study, record["text"], record["findings"]))
    if errors:  # scores on part of a split would look like scores on all of it
        save_predictions(folder, cases, studies)
        raise ValueError(f"{len(errors)} studies failed, so nothing is scored; the rest are in {folder}. {errors[0]}")
    facts = {"model": {"name": arguments.model, "max_views": views, "prompt": arguments.prompt}}
    if model_type_of(arguments.model) in FAMILIES:
        facts["model"]["dtype"] = str(choose_dtype(arguments.dtype, check_device(arguments.device)))[len("torch.") :]
    facts["data_options"] = options.model_dump(mode="json", include=ROW_OPTIONS)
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
) -> tuple[Iterator[dict[str, Any]], int | None]:
    """The model's records, and how many views of a study it gets."""
    source, device, model_type = locate(arguments.model), check_device(arguments.device), model_type_of(arguments.model)
    views = (arguments.max_views or trained_views) if model_type == "adcnet" else 1
    files = [(study["id"], [Path(image) for image in study["images"][:views]]) for study in studies]
    if model_type not in FAMILIES:
        return caption_with_stock_model(source, files, arguments.prompt, device), views
    if arguments.prompt:
        raise ValueError("--prompt applies to stock captioning models only")
    return describe_studies(load_for_running(arguments), files, arguments.batch_size, safety=False), views


def _training_data(model: str) -> dict[str, Any]:
    recipe = model_file(model, RECIPE_FILE)
    return yaml.safe_load(recipe.read_text(encoding="utf-8")).get("data", {}) if recipe else {}


def _new_folder(arguments: argparse.Namespace) -> Path:
    name = f"{Path(arguments.model).resolve().name}-{arguments.dataset}-{arguments.split}"
    folders = (Path("runs") / (name if number == 1 else f"{name}-{number}") for number in itertools.count(1))
    return next(folder for folder in folders if not folder.exists())
