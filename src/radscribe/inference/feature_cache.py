"""A frozen tower's features: computed once, kept on disk, and given to a model in place of its images."""

import hashlib
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from radscribe.dataset_scripts.files import default_cache_dir, private_folder
from radscribe.dataset_scripts.study import Study
from radscribe.modeling.layers import VisionTower
from radscribe.processing import ImageError, RadiologyReportPipeline, RadscribeImageProcessor
from radscribe.processing.images import read_ahead, reading_threads
from radscribe.processing.results import StudyInput, StudyPipeline

from .precision import DTYPES
from .row_store import READER_VERSION, RowStore
from .studies import describe_studies, read_study

_BATCH_SIZE = 16


def cached_features(
    paths: Sequence[str], tower: VisionTower, images: RadscribeImageProcessor, precision: str, cache_dir: Path | None
) -> dict[str, np.ndarray]:
    """Each readable file's features (regions, width) in half precision, mapped from disk.

    Those of new and changed files are computed where `tower` is, and the processes that ask at once share that work.
    """
    folder = (cache_dir or default_cache_dir()) / "features" / _fingerprint(tower, images, precision)
    store = RowStore(private_folder(folder), paths)
    store.complete(lambda files: _compute(files, tower, images, precision), "tower features")
    return {path: row.view("<f2").reshape(tower.grid**2, tower.width) for path, row in store.items()}


def study_features(features: Mapping[str, np.ndarray], paths: Sequence[str], images: RadscribeImageProcessor) -> Tensor:
    """One study's rows of the cache, as (views, regions, width)."""
    for path in paths:
        if path not in features:
            images.load(path)  # for its cause
            raise ImageError(f"{path}: it could not be read when the features were cached")
    return torch.from_numpy(np.stack([features[path] for path in paths]))


def describe_cached_studies(
    pipeline: RadiologyReportPipeline,
    studies: Sequence[Study],
    batch_size: int,
    dtype: torch.dtype,
    cache_dir: Path | None,
    **keywords: Any,
) -> Iterator[Study]:
    """`describe_studies` with the tower's work from the cache. Each file is still read, for its header and its checks.

    `pipeline` arrives in float32, so that its tower shares training's cache, and is left in `dtype`.
    """
    model, images = pipeline.model, pipeline.processor.image_processor
    precision = next(name for name, each in DTYPES.items() if each == dtype)
    paths = [path for study in studies for path in study.images]
    features = cached_features(paths, model.encoder.tower, images, precision, cache_dir)
    model.to(dtype)

    def read(pipeline: StudyPipeline, study: Study) -> StudyInput:
        return replace(read_study(pipeline, study), features=study_features(features, study.images, images))

    return describe_studies(pipeline, studies, batch_size, read=read, **keywords)


def describe_without_images(
    pipeline: RadiologyReportPipeline, studies: Sequence[Study], batch_size: int, **keywords: Any
) -> Iterator[Study]:
    """What the model writes from each study's context, when every study has the mean of its training images."""
    usual = pipeline.model.familiarity.tensors["usual_regions"][None]

    def read(_: StudyPipeline, study: Study) -> StudyInput:
        return StudyInput(pixels=None, indication=study.indication, features=usual)

    return describe_studies(pipeline, studies, batch_size, read=read, **keywords | {"safety": False})


def _fingerprint(tower: VisionTower, images: RadscribeImageProcessor, precision: str) -> str:
    """Changes with anything but the files that the features depend on, so that a cache is never stale."""
    geometry = images.resize_mode, images.resize_to, images.crop_size
    settings = (*geometry, images.image_mean, images.image_std, images.equalize, *(tower.feature_layers or ()))
    digest = hashlib.sha256(repr((READER_VERSION, precision, tower.grid, settings, tower.backbone)).encode())
    for tensor in tower.state_dict().values():
        digest.update(tensor.cpu().numpy().tobytes())
    return digest.hexdigest()[:32]


@torch.no_grad()
def _compute(
    files: Sequence[str], tower: VisionTower, images: RadscribeImageProcessor, precision: str
) -> Iterator[tuple[str, bytes]]:
    """Each readable file with its features."""
    device, dtype = tower.eval().backbone.device, DTYPES.get(precision, torch.float32)

    def read(file: str) -> Tensor | None:
        try:
            return images.standardize(images.load(file))
        except ImageError:  # `study_features` reports it
            return None

    pictures = zip(files, read_ahead(read, files, reading_threads(device), ahead=2 * _BATCH_SIZE), strict=True)
    readable = ((file, pixels) for file, pixels in pictures if pixels is not None)
    while batch := dict(itertools.islice(readable, _BATCH_SIZE)):
        with torch.autocast(device.type, dtype, enabled=dtype != torch.float32):
            features = tower(torch.stack(list(batch.values())).to(device))
        yield from zip(batch, (row.tobytes() for row in features.half().cpu().numpy()), strict=True)
