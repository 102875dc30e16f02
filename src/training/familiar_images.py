"""Measuring what a run's images look like, so that its model can warn of others."""

import random
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import torch
from torch import Tensor
from transformers import PreTrainedModel

from radscribe.modeling.familiarity import Familiarity
from radscribe.processing import ImageError
from radscribe.processing.dicom_reading import TAGS_KEY
from radscribe.processing.read_ahead import read_ahead

from .batches import Batcher

_IMAGES = {"train": 1500, "validation": 600}
_BATCH_SIZE = 16
_CHEST_TAGS = {"Modality": {"CR", "DX", "DR", "RG"}, "BodyPartExamined": {"CHEST", "THORAX", "LUNG", "RIB", "HEART"}}


@torch.no_grad()
def fit_familiarity(model: PreTrainedModel, training: Batcher, validation: Batcher, workers: int) -> Familiarity:
    tags = {keyword: set(values) for keyword, values in _CHEST_TAGS.items() if model.config.model_type == "adcnet"}
    pairs = (
        _measure(model, data, _IMAGES[split], tags, workers)
        for split, data in zip(_IMAGES, (training, validation), strict=True)
    )
    train, held_out = pairs
    return Familiarity.fit(train, held_out, {keyword: sorted(values) for keyword, values in tags.items()})


def _measure(
    model: PreTrainedModel, data: Batcher, count: int, tags: dict[str, set[str]], workers: int
) -> tuple[Tensor, Tensor]:
    """The features and thumbnails of a sample of images. Their DICOM tags are added to `tags`."""
    images = data.processor.image_processor
    paths = [path for study in data.studies for path in study.images if data.features is None or path in data.features]
    paths = random.Random(0).sample(paths, min(count, len(paths)))

    def read(batch: Sequence[str]) -> dict[str, Tensor]:
        pixels = {}
        for path in batch:
            with suppress(ImageError):  # training reports it
                pixels[path] = images.standardize(images.fit(image := images.read(path)))
                for keyword, value in image.info.get(TAGS_KEY, {}).items():
                    tags.setdefault(keyword, set()).add(value)
        return pixels

    features, small = [], []
    batches = (paths[start : start + _BATCH_SIZE] for start in range(0, len(paths), _BATCH_SIZE))
    for pixels in filter(None, read_ahead(read, batches, workers)):
        small.append(Familiarity.thumbnails(stacked := torch.stack(list(pixels.values()))))
        if data.features is None:
            features.append(model.encoder.tower.eval()(stacked.to(model.device)).half().cpu())
        else:
            features.append(torch.from_numpy(np.stack([data.features[path] for path in pixels])))
    if not features:
        raise ImageError(f"{paths[0]}: none of {len(paths)} images can be read")
    return torch.cat(features), torch.cat(small)
