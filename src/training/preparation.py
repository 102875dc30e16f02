"""Everything before the first step: the data, the model, and the feature cache."""

import logging
from collections.abc import Sequence
from pathlib import Path

from accelerate import Accelerator
from transformers import PreTrainedModel

from radscribe.dataset_scripts.loading import load_studies
from radscribe.dataset_scripts.splits import SPLITS
from radscribe.inference.feature_cache import cached_features
from radscribe.processing import read_image
from radscribe.processing.augmentation import Augmentation
from radscribe.processing.finding_labeller import LABELLER_NAME

from .assembly import assemble, finding_names
from .batches import Batcher, Study, read_studies
from .recipe import Recipe

logger = logging.getLogger(__name__)


def prepare_run(
    recipe: Recipe, data_dir: Path, cache_dir: Path | None, accelerator: Accelerator
) -> tuple[PreTrainedModel, Batcher, Batcher, str | None]:
    """The model, the training and validation data, and the labeller's name if it made their labels.

    The test split is never used.
    """
    data, findings = recipe.data, finding_names(recipe)
    splits, unlabelled = [], 0
    loaded = load_studies(data.dataset, data_dir, data, ["train", "validation"])
    for split, rows, limit in zip(SPLITS, loaded, (data.max_train_studies, data.max_validation_studies), strict=False):
        if not rows:
            raise ValueError(f"{data_dir}: the {split} split is empty")
        splits.append(read_studies(rows[:limit], data.max_views, findings))
        unlabelled += sum(row.get("labels") is None for row in rows[:limit])
    labeller = None
    if findings and unlabelled:
        labeller = LABELLER_NAME
        if unlabelled < sum(map(len, splits)):
            labeller = f"a label table and, for {unlabelled} studies that it lacks, {labeller}"
        logger.warning("the finding labels come from %s", labeller)
    if recipe.images.resize_mode == "shortest_side":
        _warn_if_squashed(splits[0])

    with accelerator.local_main_process_first():  # one download per machine
        model, processor = assemble(recipe, splits[0])
    training = Batcher(splits[0], processor, None, Augmentation(**recipe.augmentation.model_dump()), data.view_dropout)
    validation = Batcher(splits[1], processor)
    if recipe.training.cache_features:
        tower, precision = model.encoder.tower.to(accelerator.device), accelerator.mixed_precision
        with accelerator.local_main_process_first():
            for batcher in (training, validation):
                paths = [path for study in batcher.studies for path in study.images]
                batcher.features = cached_features(paths, tower, processor.image_processor, precision, cache_dir)
    return model, training, validation, labeller


def _warn_if_squashed(studies: Sequence[Study]) -> None:
    sizes = (read_image(study.images[0]).size for study in studies[:20])
    if all(width == height for width, height in sizes):
        logger.warning(
            "the training images are square. If they were squashed to that shape, pass --resize_mode squash, "
            "so that the model squashes its users' images too"
        )
