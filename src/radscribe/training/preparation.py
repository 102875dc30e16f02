"""Everything before the first step: the data, the model, and the caches."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from accelerate import Accelerator
from accelerate.utils import set_seed

from radscribe.dataset_scripts.sources import DataSource, source_name
from radscribe.dataset_scripts.study import Study
from radscribe.evaluation.results import package_versions
from radscribe.hub.cards import describe_base
from radscribe.hub.privacy import without_local_paths
from radscribe.inference.feature_cache import cached_features
from radscribe.inference.loading import load_model
from radscribe.modeling import RadscribeModel
from radscribe.processing import ImageError, read_image
from radscribe.processing.images import read_ahead
from radscribe.processing.processing_radscribe import RadscribeProcessor
from radscribe.runtime.optimizing import optimize

from .adaptation import adapt, add_lora
from .add_ons import AddOn, SideParameter, Stage
from .assembly import assemble, freeze_lower_layers
from .batches import Batcher
from .checkpoints import Checkpoint
from .fingerprints import check_same_data
from .image_store import stored_images
from .plan import Plan
from .recipe import TrainingSection
from .sources import Splits
from .study_cache import cached_studies
from .targets.augmentation import Augmentation
from .targets.examples import Examples, VariedExamples
from .targets.labels import unlearned_sides
from .targets.privacy import least_patients
from .targets.wording import Wording

_PACKAGES = ("radscribe", "torch", "transformers", "accelerate", "timm", "datasets", "tokenizers", "pillow")
_PUBLISHED_DATASETS = {"iu_xray", "roco", "nih"}  # anyone can download their texts
_IMAGES_CHECKED = 20

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Prepared:
    """What the loop needs.

    Args:
        best_by: The validation scores whose sum chooses the epoch.
        start_competes: The model is a trained one, and is kept unless an epoch does better.
        facts: They describe the run as a whole, and go into `training.json`.
    """

    model: RadscribeModel
    training: Batcher
    validation: Batcher
    later_stages: Sequence[Stage]
    side_parameters: Mapping[str, SideParameter]
    best_by: Sequence[str]
    start_competes: bool
    data_fingerprint: str
    facts: dict[str, Any]


def prepare_run(
    plan: Plan,
    data_dir: DataSource,
    output_dir: Path,
    cache_dir: Path | None,
    accelerator: Accelerator,
    add_ons: Sequence[AddOn],
    checkpoint: Checkpoint | None,
) -> Prepared:
    """Processes that share a disk share its caches, and the work of building them."""
    recipe, is_resumed = plan.recipe, checkpoint is not None
    studies = cached_studies(plan, data_dir, cache_dir, output_dir, is_resumed)
    if recipe.images.resize_mode == "shortest_side":
        _warn_if_squashed(studies.taught.training)

    set_seed(recipe.training.seed)
    model, processor = _model_to_train(plan, studies.taught.training, checkpoint, accelerator.device)
    fingerprint = studies.context_fingerprint if model.config.reads_context else studies.fingerprint
    if checkpoint:
        check_same_data(checkpoint, fingerprint, plan, data_dir, processor)
    model.config.wording = _wording(plan, model, studies.taught.training, is_resumed).model_dump()

    training, validation = _batchers(plan, studies.taught, model, processor)
    if training.locates and not is_resumed:
        model.config.unlearned_sides = unlearned_sides(plan, model.config.sided_findings, training.studies)
    for batcher in (training, validation):
        _fill_caches(batcher, model, recipe.training, accelerator.mixed_precision, cache_dir)
    for add_on in add_ons:
        add_on.prepare(model, training, is_resumed)
    if recipe.model.lora and not is_resumed:
        add_lora(model, recipe.model.lora, str(recipe.model.start_from))
    validation.studies = _readable(validation, recipe.data.strict, recipe.training.num_workers)
    if not validation.studies:
        raise ValueError(f"{source_name(data_dir)}: no validation study can be read")

    best_by = recipe.training.best_by if any(study.text for study in validation.studies) else ["head_auroc"]
    facts = {
        "dataset": recipe.data.dataset,
        "data_fingerprint": fingerprint,
        "train_studies": sum(not study.source for study in training.studies),
        "sources": dict(Counter(study.source for study in training.studies if study.source)),
        "language": studies.language,
        "validation_studies": len(validation.studies),
        "no_report": studies.no_report,
        "labeller": studies.labeller,
        "base": describe_base(recipe.model.start_from) if recipe.model.start_from else None,
        "best_by": " + ".join(best_by),
        "world_size": accelerator.num_processes,
        "device": accelerator.device.type,
        "mixed_precision": accelerator.mixed_precision,
        "versions": package_versions(_PACKAGES),
    }
    stages = [stage for add_on in add_ons for stage in add_on.stages(model, training)]
    side_parameters: dict[str, SideParameter] = {}
    for add_on in add_ons:
        side_parameters |= add_on.side_parameters(model, training)
    # A new finding whose head only the loop trains is still random at the start, which a text's loss does not show.
    start_competes = bool(plan.base) and (recipe.training.fit_label_head or not plan.new_findings)
    return Prepared(model, training, validation, stages, side_parameters, best_by, start_competes, fingerprint, facts)


def _model_to_train(
    plan: Plan, studies: Sequence[Study], checkpoint: Checkpoint | None, device: torch.device
) -> tuple[RadscribeModel, RadscribeProcessor]:
    parts, side = plan.recipe.model, plan.recipe.images.crop_size
    if checkpoint:
        model, processor = load_model(checkpoint.folder, merge=False)
        for parameter in model.parameters():
            parameter.data = parameter.data.clone()  # they may be mapped from a file that will be deleted
    else:
        model, processor = adapt(plan, studies) if plan.base else assemble(plan, studies)
        model.config.trained_on = plan.lineage
    tower: Any = model.config.vision_config
    tower.name_or_path = without_local_paths(tower.name_or_path)
    model.config.freeze_tower = parts.freeze_tower
    if not (checkpoint and parts.lora):
        model.encoder.tower.set_trainable(not parts.freeze_tower)
    model.to(device)
    model.encoder.tower.freeze_idle(torch.ones(1, 3, side, side, device=device))
    if not parts.lora:
        freeze_lower_layers(model.encoder.tower, parts.unfrozen_layers)
        optimize(model)
    return model, processor


def _wording(plan: Plan, model: RadscribeModel, studies: Sequence[Study], is_resumed: bool) -> Wording:
    config, text, earlier = model.config, plan.recipe.text, Wording.of(model.config)
    if text.plain_wording and not config.claims:
        raise ValueError("text.plain_wording needs a model with claims")
    if config.capabilities.facets and config.detail == "verified" and not text.plain_wording:
        raise ValueError("a verified caption is learned with text.plain_wording; set that, or --detail full")

    least: int | None = least_patients(len({study.group for study in studies if study.text}))
    if is_resumed:
        least = earlier.least_patients
    elif plan.base and not set(plan.base.get("trained_on") or ["unknown"]) <= _PUBLISHED_DATASETS:
        least = min(least or 0, earlier.least_patients or 0) or None
    return Wording(plain=text.plain_wording, remove_unseen=text.remove_unseen, least_patients=least)


def _batchers(
    plan: Plan, splits: Splits, model: RadscribeModel, processor: RadscribeProcessor
) -> tuple[Batcher, Batcher]:
    recipe, data, config = plan.recipe, plan.recipe.data, model.config
    if data.finding_edits and not config.follows_findings:
        logger.warning("no report is edited: without use_acff or claims, nothing tells the decoder of finding_edits")
    examples = VariedExamples(processor, config, splits.training, data.finding_edits, recipe.training.epochs)
    main_studies = sum(not study.source for study in splits.training)
    training = Batcher(
        splits.training,
        processor,
        plan.findings,
        examples=examples,
        seed=recipe.training.seed,
        augmentation=Augmentation(**recipe.augmentation.model_dump()),
        view_dropout=data.view_dropout,
        stand_in=not data.strict,
        weights=data.weights | {"": max(data.weight, data.least_examples / max(main_studies, 1))},
    )
    unvaried = Examples(processor, config, examples.phrasebook)
    validation = Batcher(splits.validation, processor, plan.findings, examples=unvaried)
    if config.reads_context:
        if not any(study.indication for study in splits.training):
            logger.warning("no training study has an indication, so the model learns nothing about them")
        training.context_dropout, validation.context_dropout = data.context_dropout, 0.0
    if getattr(config, "region_scorers", 0):
        if recipe.augmentation.flip:
            raise ValueError("a region head learns which side is which, so set augmentation.flip to 0")
        training.locates = True
    return training, validation


def _fill_caches(
    data: Batcher, model: RadscribeModel, settings: TrainingSection, precision: str, cache_dir: Path | None
) -> None:
    paths, images = [path for study in data.studies for path in study.images], data.processor.image_processor
    if settings.cache_features:
        data.features = cached_features(paths, model.encoder.tower, images, precision, cache_dir)
    elif settings.cache_images:
        # A trial that stops within its first epoch should not wait for images that it will never see.
        sees_all = settings.max_steps is None or (settings.max_steps + 1) * settings.batch_size > len(data.studies)
        data.pixels = stored_images(paths, images, cache_dir, may_build=sees_all)


def _readable(data: Batcher, strict: bool, workers: int) -> list[Study]:
    """Found before the first step, so that every epoch is scored on the same studies."""

    def check(index: int) -> bool:
        try:
            data.prepare(index)
        except ImageError as error:
            if strict:
                raise
            logger.warning("%s. The study %s is left out of validation", error, data.studies[index].id)
            return False
        return True

    checks = read_ahead(check, range(len(data.studies)), workers)
    return [study for study, is_readable in zip(data.studies, checks, strict=True) if is_readable]


def _warn_if_squashed(studies: Sequence[Study]) -> None:
    with suppress(ImageError):  # training reports it
        images = (read_image(study.images[0]) for study in studies[:_IMAGES_CHECKED])
        if all(image.width == image.height for image in images):
            logger.warning(
                "the training images are square. If they were squashed to that shape, pass --resize_mode squash, "
                "so that the model squashes its users' images too"
            )
