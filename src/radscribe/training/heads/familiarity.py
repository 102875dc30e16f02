"""Measuring what a run's images look like, so that its model can tell others from them."""

import itertools
import os
import random
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from radscribe.dataset_scripts.study import Study
from radscribe.hub.privacy import defined_terms
from radscribe.inference.loading import model_file
from radscribe.modeling import RadscribeModel
from radscribe.modeling.familiarity import FAMILIARITY_FILE, Familiarity
from radscribe.processing import ImageError
from radscribe.processing.images import header_of, read_ahead
from radscribe.training.batches import Batcher, lateral_row
from radscribe.training.recipe import FAMILIARITY_MARGIN

from .orientation import TrainingImage, fit_orientation

Autocast = Callable[[], AbstractContextManager[None]]

_IMAGES = {"train": 1500, "validation": 600}
_BATCH_SIZE = 16
_DIRECTIONS = 96
_FLOOR = 1e-6
_QUANTILE = 0.99


@dataclass(frozen=True)
class _Sample:
    """Some of a split's images, with the tower's features (images, regions, width), thumbnails and DICOM tags."""

    images: list[TrainingImage]
    features: Tensor
    thumbnails: Tensor
    tags: list[Mapping[str, str]]


@torch.no_grad()
def fit_familiarity(
    model: RadscribeModel,
    training: Batcher,
    validation: Batcher,
    workers: int,
    autocast: Autocast = nullcontext,
    margin: float = FAMILIARITY_MARGIN,
    base: str | os.PathLike[str] | None = None,
) -> Familiarity:
    """The tower runs inside `autocast`.

    Args:
        margin: An image is unfamiliar from this many times the usual greatest distance.
        base: A model with the same tower. Its probes of orientation stay where these images give none.
    """
    processor = training.processor.image_processor

    def run_tower(images: Iterable[Tensor]) -> Tensor:
        features, remaining = [], iter(images)
        while batch := list(itertools.islice(remaining, _BATCH_SIZE)):
            with autocast():
                pixel_values = processor.standardize(torch.stack(batch)).to(model.device)
                features.append(model.encoder.tower.eval()(pixel_values).half().cpu())
        return torch.cat(features)

    train = _sample(training, _IMAGES["train"], workers, run_tower)
    held_out = _sample(validation, _IMAGES["validation"], workers, run_tower)
    tags = defined_terms([*train.tags, *held_out.tags], model.config.capabilities.meant_for)
    tensors = {"usual_regions": train.features.float().mean(0).half()}
    tensors |= _gaussian("features", train.features.float().mean(1)) | _gaussian("thumbnails", train.thumbnails)
    distances, inversions = Familiarity(tensors, tags).measure(held_out.features, held_out.thumbnails)
    tensors["features.limit"] = margin * distances.quantile(_QUANTILE)
    tensors["thumbnails.limit"] = inversions.quantile(_QUANTILE).clamp(min=1.0)

    if model.config.capabilities.findings:  # a journal's figure has no one right way up
        file = model_file(base, FAMILIARITY_FILE) if base else None
        earlier = Familiarity.load(file).tensors if file else {}
        tensors |= fit_orientation(train.images, train.features, processor, run_tower, earlier)
    return Familiarity(tensors, tags)


def sampled_paths(training: Sequence[Study], validation: Sequence[Study]) -> list[str]:
    """The only files whose features `fit_familiarity` looks up."""
    return [image.path for image in (*_chosen(training, _IMAGES["train"]), *_chosen(validation, _IMAGES["validation"]))]


def _chosen(studies: Sequence[Study], count: int) -> list[TrainingImage]:
    candidates = [
        TrainingImage(path, study, kind)
        for study in studies
        for path, kind in zip(study.images, lateral_row(study), strict=True)
    ]
    return random.Random(0).sample(candidates, min(count, len(candidates)))


def _sample(data: Batcher, count: int, workers: int, run_tower: Callable[[Iterable[Tensor]], Tensor]) -> _Sample:
    processor = data.processor.image_processor
    chosen = [image for image in _chosen(data.studies, count) if data.features is None or image.path in data.features]

    def read(batch: Sequence[TrainingImage]) -> list[tuple[TrainingImage, Tensor, Mapping[str, str]]]:
        readable: list[tuple[TrainingImage, Tensor, Mapping[str, str]]] = []
        for image in batch:
            with suppress(ImageError):  # training reports it
                picture = processor.read(image.path)
                header = header_of(picture)
                readable.append((image, processor.fit(picture), header.tags if header else {}))
        return readable

    images, tags = list[TrainingImage](), list[Mapping[str, str]]()
    features, thumbnails = [], []
    batches = (chosen[start : start + _BATCH_SIZE] for start in range(0, len(chosen), _BATCH_SIZE))
    for batch in filter(None, read_ahead(read, batches, workers)):
        batch_images, pixels, batch_tags = zip(*batch, strict=True)
        images += batch_images
        tags += batch_tags
        thumbnails.append(Familiarity.thumbnails(processor.standardize(torch.stack(pixels))))
        if data.features is None:
            features.append(run_tower(pixels))
        else:
            features.append(torch.from_numpy(np.stack([data.features[image.path] for image in batch_images])))
    if not images:
        raise ImageError(f"{data.studies[0].images[0]}: none of {len(chosen)} images can be read")
    return _Sample(images, torch.cat(features), torch.cat(thumbnails), tags)


def _gaussian(name: str, rows: Tensor) -> dict[str, Tensor]:
    """Its main directions have their own variances, and all other directions share one."""
    _, sizes, directions = torch.linalg.svd(rows - rows.mean(0), full_matrices=False)
    kept, variances = min(_DIRECTIONS, len(rows) // 4, rows.shape[1] // 2), sizes**2 / len(rows)
    rest = variances[kept:].sum() / (rows.shape[1] - kept)
    return {
        f"{name}.centre": rows.mean(0),
        f"{name}.directions": directions[:kept].contiguous(),
        f"{name}.variances": torch.cat([variances[:kept], rest[None]]) + _FLOOR,
    }
