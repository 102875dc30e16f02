"""Everything before the first step: the data, the model, and the feature cache."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from accelerate import Accelerator
from accelerate.utils import set_seed
from transformers import PreTrainedModel

from radscribe.dataset_scripts.loading import load_studies
from radscribe.evaluation.cases import fingerprint
from radscribe.evaluation.results import package_versions
from radscribe.hub.cards import describe_base
from radscribe.inference.feature_cache import cached_features
from radscribe.inference.loading import load_pipeline, read_config
from radscribe.processing import ImageError, read_image
from radscribe.processing.augmentation import Augmentation
from radscribe.processing.finding_labeller import LABELLER_NAME
from radscribe.processing.read_ahead import read_ahead

from .adaptation import adapt
from .assembly import assemble, finding_names
from .batches import Batcher, Study, read_studies
from .finding_edits import FindingEditor
from .label_head_fit import fit_label_head
from .recipe import Recipe

_PACKAGES = ("radscribe", "torch", "transformers", "accelerate", "timm", "datasets", "tokenizers", "pillow")

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Prepared:
    """`facts` describe the run as a whole, and go into `training.json`."""

    model: PreTrainedModel
    training: Batcher
    validation: Batcher
    facts: dict[str, Any]


def lineage(recipe: Recipe) -> list[str]:
    """Every data set that the recipe's model will have seen."""
    earlier = read_config(recipe.model.start_from).get("trained_on", []) if recipe.model.start_from else []
    return list(dict.fromkeys([*earlier, recipe.data.dataset]))


def prepare_run(
    recipe: Recipe, data_dir: Path, cache_dir: Path | None, accelerator: Accelerator, checkpoint: Path | None = None
) -> Prepared:
    """The test split is never read. Processes that share a disk share its caches: one builds, and the others wait."""
    data = recipe.data
    splits, labeller = _read_splits(recipe, data_dir)
    if recipe.images.resize_mode == "shortest_side":
        _warn_if_squashed(splits[0])

    set_seed(recipe.training.seed)
    if checkpoint:
        loaded = load_pipeline(checkpoint, device="cpu")
        model, processor = loaded.model, loaded.processor
        for parameter in model.parameters():
            parameter.data = parameter.data.clone()  # they may be mapped from a file that will be deleted
    else:
        model, processor = (adapt if recipe.model.start_from else assemble)(recipe, splits[0])
        model.config.trained_on = lineage(recipe)
    if recipe.model.freeze_tower:
        model.encoder.tower.requires_grad_(False)

    augmentation = Augmentation(**recipe.augmentation.model_dump())
    training = Batcher(splits[0], processor, None, augmentation, data.view_dropout, stand_in=not data.strict)
    validation = Batcher(splits[1], processor)
    if recipe.training.cache_features:
        tower, precision = model.encoder.tower.to(accelerator.device), accelerator.mixed_precision
        for batcher in (training, validation):
            paths = [path for study in batcher.studies for path in study.images]
            batcher.features = cached_features(paths, tower, processor.image_processor, precision, cache_dir)
    if data.finding_edits and model.config.use_acff:  # without ACFF, nothing could tell the decoder of an edit
        texts = (processor.clean_text(study.text) for study in training.studies)
        training.edits = FindingEditor(texts, model.config.finding_names, data.finding_edits)
    if recipe.training.fit_label_head:
        if not model.config.label_grid:
            raise ValueError(f"{recipe.model.start_from}: it has no label_grid, so set fit_label_head to false")
        if not checkpoint:
            fit_label_head(model, training)
        model.encoder.label_head.requires_grad_(False)
    if not (readable := _readable(validation, recipe)):
        raise ValueError(f"{data_dir}: no validation study can be read")
    validation.studies = readable

    rows = ([str(number), s.id, s.text, str(s.labels)] for number, s in enumerate([*splits[0], *splits[1]]))
    facts = {
        "dataset": data.dataset,
        "data_fingerprint": fingerprint(rows),
        "train_studies": len(training.studies),
        "validation_studies": len(validation.studies),
        "labeller": labeller,
        "base": describe_base(recipe.model.start_from) if recipe.model.start_from else None,
        "best_by": " + ".join(recipe.training.best_by),
        "world_size": accelerator.num_processes,
        "device": accelerator.device.type,
        "mixed_precision": accelerator.mixed_precision,
        "versions": package_versions(_PACKAGES),
    }
    return Prepared(model, training, validation, facts)


def _read_splits(recipe: Recipe, data_dir: Path) -> tuple[list[list[Study]], str | None]:
    """The training and validation studies, and the labeller's name if it made any of their labels."""
    data, findings = recipe.data, finding_names(recipe)
    limits = {"train": data.max_train_studies, "validation": data.max_validation_studies}
    splits, unlabelled = [], 0
    for split, rows in zip(limits, load_studies(data.dataset, data_dir, data, list(limits)), strict=True):
        if not (rows := rows[: limits[split]]):
            raise ValueError(f"{data_dir}: the {split} split is empty")
        if data.use_labeller:
            rows = [row | {"labels": None} for row in rows]
        splits.append(read_studies(rows, data.max_views, findings))
        unlabelled += sum(row.get("labels") is None for row in rows)
    if not (findings and unlabelled):
        return splits, None
    labeller = LABELLER_NAME
    if unlabelled < sum(map(len, splits)):
        labeller = f"a label table and, for {unlabelled} studies that it lacks, {labeller}"
    logger.log(logging.INFO if data.use_labeller else logging.WARNING, "the finding labels come from %s", labeller)
    return splits, labeller


def _readable(data: Batcher, recipe: Recipe) -> list[Study]:
    """Found before the first step, so that every epoch is scored on the same studies."""

    def check(index: int) -> bool:
        try:
            data.prepare(index)
        except ImageError as error:
            if recipe.data.strict:
                raise
            logger.warning("%s. The study %s is left out of validation", error, data.studies[index].id)
            return False
        return True

    checks = read_ahead(check, range(len(data.studies)), recipe.training.num_workers)
    return [study for study, is_readable in zip(data.studies, checks, strict=True) if is_readable]


def _warn_if_squashed(studies: Sequence[Study]) -> None:
    with suppress(ImageError):  # training reports it
        if all(len(set(read_image(study.images[0]).size)) == 1 for study in studies[:20]):
            logger.warning(
                "the training images are square. If they were squashed to that shape, pass --resize_mode squash, "
                "so that the model squashes its users' images too"
            )
