"""Everything before the first step: the data, the model, and the feature cache."""

import logging
from collections.abc import Sequence
from pathlib import Path

from accelerate import Accelerator
from transformers import PreTrainedModel

from radscribe.dataset_scripts import load_dataset
from radscribe.processing import read_image
from radscribe.processing.augmentation import Augmentation

from .assembly import assemble, finding_names
from .batches import Batcher, Study, read_studies
from .feature_cache import cached_features, default_cache_dir
from .recipe import Recipe

logger = logging.getLogger(__name__)


def prepare_run(
    recipe: Recipe, data_dir: Path, cache_dir: Path | None, accelerator: Accelerator
) -> tuple[PreTrainedModel, Batcher, Batcher]:
    """The model, and the training and validation data. The test split is never used."""
    data, findings = recipe.data, finding_names(recipe)
    dataset = load_dataset(data.dataset, data_dir, labels=data.labels)
    splits = []
    for split, limit in (("train", data.max_train_studies), ("validation", data.max_validation_studies)):
        if not len(dataset[split]):
            raise ValueError(f"{data_dir}: the {split} split is empty")
        splits.append(read_studies(dataset[split], data.max_views, limit, findings))
    if recipe.images.resize_mode == "shortest_side":
        _warn_if_squashed(splits[0])

    with accelerator.local_main_process_first():  # one download per machine
        model, processor = assemble(recipe, splits[0])
    training = Batcher(splits[0], processor, None, Augmentation(**recipe.augmentation.model_dump()), data.view_dropout)
    validation = Batcher(splits[1], processor)
    if recipe.training.cache_features:
        for batcher in (training, validation):
            paths = [path for study in batcher.studies for path in study.images]
            batcher.features = cached_features(
                paths, model.encoder.tower, processor.image_processor, accelerator, cache_dir or default_cache_dir()
            )
    return model, training, validation


def _warn_if_squashed(studies: Sequence[Study]) -> None:
    sizes = (read_image(study.images[0]).size for study in studies[:20])
    if all(width == height for width, height in sizes):
        logger.warning(
            "the training images are square. If they were squashed to that shape, pass --resize_mode squash, "
            "so that the model squashes its users' images too"
        )
