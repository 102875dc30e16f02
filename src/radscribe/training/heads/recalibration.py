"""Fitting a trained model to a user's own labelled studies, without changing a weight."""

import functools
import json
import logging
import math
import os
import shutil
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from accelerate.utils import send_to_device
from torch import Tensor

from radscribe.dataset_scripts.collection import DataOptions
from radscribe.dataset_scripts.loading import load_studies
from radscribe.dataset_scripts.sources import DataSource, source_name
from radscribe.dataset_scripts.study import Study
from radscribe.dataset_scripts.tables import read_record
from radscribe.evaluation.runs import with_trained_options
from radscribe.folders import CARD_FILE, RECIPE_FILE, RUN_FILE, require_unused, staged
from radscribe.hub.cards import after_calibration, calibration_facts, render_card
from radscribe.hub.model_files import add_endpoint_files, save_model
from radscribe.inference.feature_cache import cached_features
from radscribe.inference.loading import has_frozen_tower, load_torch_pipeline, model_file, stored_recipe
from radscribe.inference.precision import choose_device, has_bfloat16
from radscribe.modeling.claim_codes import MISS_RATE
from radscribe.processing import ImageError, RadiologyReportPipeline
from radscribe.training.batches import Batcher, image_inputs
from radscribe.training.recipe import FALSE_ALARMS, FAMILIARITY_MARGIN
from radscribe.training.run_folder import RUN_FORMAT_VERSION
from radscribe.training.targets.labels import with_labels

from .calibration import ErrorLimits, HeadFit
from .familiarity import fit_familiarity, sampled_paths
from .fitting import head_of

Location = str | os.PathLike[str]

_LEAST_STUDIES, _BATCH_SIZE = 40, 32

logger = logging.getLogger(__name__)


@torch.no_grad()
def calibrate(
    model: Location,
    data_dir: DataSource,
    output_dir: Location,
    *,
    dataset: str = "manifest",
    data: DataOptions = DataOptions(),
    false_alarms: Mapping[str, float | str] | None = None,
    miss_rate: float | None = None,
    device: str | None = None,
    cache_dir: Location | None = None,
) -> dict[str, Any]:
    """Refit a model's probabilities, thresholds and statistics of familiar images, into a new folder.

    It uses the training and validation splits, and leaves the test split for `evaluate`. Of data that the model has
    learned, the probabilities and thresholds come from the validation split alone.

    Args:
        false_alarms: By operating point, the share of normal studies that it may call abnormal. The points that it
            does not name keep the shares of the model's recipe.
        miss_rate: The share of a finding's true cases in which it may be denied. By default the model's, or 0.1.

    Returns:
        What the new folder's `training.json` says of the calibration.
    """
    require_unused(folder := Path(output_dir))
    given_alarms = _checked_false_alarms(false_alarms)
    if miss_rate is not None and not 0 <= _number(miss_rate) < 1:
        raise ValueError(f"miss_rate is a share from 0 up to below 1, such as 0.05, and not {miss_rate!r}")
    pipeline = load_torch_pipeline(model, device=choose_device(device), dtype=torch.float32)
    loaded, processor, config = pipeline.model, pipeline.processor, pipeline.model.config
    if head_of(loaded, Batcher([], processor)) is None:
        raise ValueError(f"{model}: it has no heads to calibrate")
    if not config.capabilities.findings and (given_alarms or miss_rate is not None):
        raise ValueError(f"{model}: it writes captions, and false_alarms and miss_rate apply to findings")
    recipe = stored_recipe(model)
    settings = recipe.get("training", {})
    limits = ErrorLimits(
        FALSE_ALARMS | settings.get("false_alarms", {}) | given_alarms,
        getattr(config, "miss_rate", MISS_RATE) if miss_rate is None else _number(miss_rate),
    )

    train, validation = _read_splits(pipeline, recipe, dataset, data_dir, data)
    studies = _unlearned(model, config.trained_on, dataset, train, validation)
    paths = [*(path for study in studies for path in study.images), *sampled_paths(train, validation)]
    is_bfloat16, cache = has_bfloat16(loaded.device), Path(cache_dir) if cache_dir else None
    precision = "bf16" if is_bfloat16 else "no"
    features = cached_features(paths, loaded.encoder.tower, processor.image_processor, precision, cache)
    if unreadable := [path for path in paths if path not in features]:
        raise ImageError(f"{unreadable[0]} cannot be read; --check-images leaves such studies out")

    findings, vocabulary = list(config.thresholds), processor.get_vocabulary()
    studies = [with_labels(study, findings, vocabulary, leave_unknown=True) for study in studies]
    context_dropout = 0.0 if config.reads_context else None
    head = head_of(loaded, Batcher(studies, processor, findings, features, context_dropout=context_dropout))
    assert head is not None
    head.check_labels(dataset)
    head.calibrate(_logits(head), limits, f"those of {dataset} that it was calibrated on")

    loaded.familiarity = fit_familiarity(
        loaded,
        Batcher(train, processor, features=features),
        Batcher(validation, processor, features=features),
        workers=0,
        autocast=functools.partial(torch.autocast, loaded.device.type, torch.bfloat16, enabled=is_bfloat16),
        margin=settings.get("familiarity_margin", FAMILIARITY_MARGIN),
        base=model,
    )
    config.trained_on = list(dict.fromkeys([*config.trained_on, dataset]))
    config.freeze_tower = has_frozen_tower(model)

    facts = {"calibrated_on": {"dataset": dataset, "studies": len(studies), "model": Path(model).name}}
    facts |= calibration_facts(config)
    _save(model, pipeline, folder, facts)
    return facts


def _number(given: object) -> float:
    """NaN, which lies in no range, if it is no number."""
    if isinstance(given, bool):
        return math.nan
    try:
        return float(given)  # type: ignore[arg-type]
    except (TypeError, ValueError):
        return math.nan


def _checked_false_alarms(given: Mapping[str, float | str] | None) -> dict[str, float]:
    if given is None:
        return {}
    if not isinstance(given, Mapping) or not all(0 <= _number(share) <= 1 for share in given.values()):
        raise ValueError("false_alarms takes shares from 0 to 1 by operating point, as in balanced=0.15")
    return {name: _number(share) for name, share in given.items()}


def _read_splits(
    pipeline: RadiologyReportPipeline, recipe: Mapping[str, Any], dataset: str, data_dir: DataSource, data: DataOptions
) -> tuple[list[Study], list[Study]]:
    """The training and validation studies, split as `evaluate` will split them, with the views that the model takes."""
    views = recipe.get("data", {}).get("max_views") if pipeline.model.config.capabilities.several_views else 1
    splits = load_studies(dataset, data_dir, with_trained_options(data, dataset, recipe), ["train", "validation"])
    train, validation = ([study.with_first_views(views) for study in split] for split in splits)
    if len(train) + len(validation) < _LEAST_STUDIES or not (train and validation):
        name = source_name(data_dir)
        raise ValueError(f"{name}: calibration needs {_LEAST_STUDIES} studies in its train and validation splits")
    return train, validation


def _unlearned(
    model: Location, trained_on: list[str], dataset: str, train: list[Study], validation: list[Study]
) -> list[Study]:
    """The studies that the model has not learned, as far as that can be told: it keeps no list of its studies."""
    if dataset not in trained_on:
        return [*train, *validation]
    run_file = model_file(model, RUN_FILE)
    if dataset != "manifest" or (run_file and read_record(run_file).get("train_studies") == len(train)):
        logger.info("%s has learned this training split, so it is calibrated on the validation split alone", model)
        return validation
    logger.warning("%s was trained on a manifest; studies that it has learned would make it too sure", model)
    # As a source of its own, the validation split caps each rule-out threshold that it has enough cases for.
    return [*train, *(replace(study, source="validation") for study in validation)]


def _logits(head: HeadFit) -> Tensor:
    rows = []
    for indices in torch.arange(len(head.data.studies)).split(_BATCH_SIZE):
        inputs = send_to_device(image_inputs(head.data.batch(indices.tolist())), head.model.device)
        rows.append(head.logits(head.model.encoder(**inputs)).cpu())
    return torch.cat(rows)


def _save(source: Location, pipeline: RadiologyReportPipeline, folder: Path, facts: Mapping[str, Any]) -> None:
    """The card keeps its text and loses its scores, which were measured with other thresholds."""
    run, name = {"format_version": RUN_FORMAT_VERSION, **facts}, folder.resolve().name
    card = model_file(source, CARD_FILE)
    text = card.read_text(encoding="utf-8") if card else render_card(name, pipeline.model.config)
    with staged(folder) as scratch:
        save_model(pipeline.model, pipeline.processor, scratch)
        add_endpoint_files(scratch)
        if recipe := model_file(source, RECIPE_FILE):
            shutil.copyfile(recipe, scratch / RECIPE_FILE)
        (scratch / CARD_FILE).write_text(after_calibration(text, name, run), encoding="utf-8")
        (scratch / RUN_FILE).write_text(json.dumps(run, indent=2) + "\n", encoding="utf-8")
