"""`radscribe evaluate`."""

import argparse
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
import yaml
from tqdm import tqdm
from transformers.utils import cached_file

from radscribe.evaluation.case_files import Reference, make_case
from radscribe.evaluation.run_files import save_predictions
from radscribe.hub.folders import RECIPE_FILE, require_unused
from radscribe.inference.loading import load_pipeline, locate, model_type_of
from radscribe.inference.stock_models import caption_with_stock_model
from radscribe.inference.studies import describe_studies
from radscribe.registration import FAMILIES

from .data import ROW_OPTIONS, data_options
from .generate import check_device
from .score import choose_labeller, load_splits, report


def run(arguments: argparse.Namespace) -> int:
    folder = arguments.output_dir or _new_folder(arguments)
    require_unused(folder)
    labeller = choose_labeller(arguments)
    trained_on = _training_data(locate(arguments.model))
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
        save_predictions(folder, cases)
        raise ValueError(f"{len(errors)} studies failed, so nothing is scored; the rest are in {folder}. {errors[0]}")
    facts = {"model": {"name": arguments.model, "max_views": views, "prompt": arguments.prompt}}
    facts["data_options"] = options.model_dump(mode="json", include=ROW_OPTIONS)
    return report(arguments, cases, studies, training, labeller, folder, facts)


def _describe(
    arguments: argparse.Namespace, studies: Sequence[Reference], trained_views: int | None
) -> tuple[Iterator[dict[str, Any]], int | None]:
    """The model's records, and how many views of a study it gets."""
    source, device, model_type = locate(arguments.model), check_device(arguments.device), model_type_of(arguments.model)
    views = (arguments.max_views or trained_views) if model_type == "adcnet" else 1
    files = [(study["id"], [Path(image) for image in study["images"][:views]]) for study in studies]
    if model_type not in FAMILIES:
        device = device or torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
        return caption_with_stock_model(source, files, arguments.prompt, device), views
    if arguments.prompt:
        raise ValueError("--prompt applies to stock captioning models only")
    return describe_studies(load_pipeline(arguments.model, device=device), files, arguments.batch_size), views


def _training_data(source: str) -> dict[str, Any]:
    recipe = cached_file(source, RECIPE_FILE, _raise_exceptions_for_missing_entries=False)
    return yaml.safe_load(Path(recipe).read_text(encoding="utf-8"))["data"] if recipe else {}


def _new_folder(arguments: argparse.Namespace) -> Path:
    name = f"{Path(arguments.model).resolve().name}-{arguments.dataset}-{arguments.split}"
    folders = (Path("runs") / (name if number == 1 else f"{name}-{number}") for number in itertools.count(1))
    return next(folder for folder in folders if not folder.exists())
