"""Writing text for many studies, where one bad file must not stop the others."""

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch

from radscribe.dataset_scripts.study import Study
from radscribe.processing import ImageError, RadiologyReportPipeline
from radscribe.processing.pipeline_radscribe import StudyPixels
from radscribe.processing.read_ahead import read_ahead, reading_threads

from .feature_cache import cached_features, study_features
from .precision import DTYPES


def describe_studies(
    pipeline: RadiologyReportPipeline, studies: Iterable[Study], batch_size: int, safety: bool = True, **options: Any
) -> Iterator[Study]:
    """Each study with its result, in order. That of a study that cannot be read holds the error.

    Args:
        options: The pipeline's keywords, for every study.
    """

    def read(study: Study) -> tuple[Study, StudyPixels | ValueError]:
        row = {"images": study.images, "views": [view.position for view in study.views], "indication": study.indication}
        try:
            return study, ValueError(study.result.error) if study.result.error else pipeline.read_study(row)
        except ValueError as error:
            return study, error

    loaded = read_ahead(read, studies, reading_threads(pipeline.device), ahead=2 * batch_size)
    while batch := list(itertools.islice(loaded, batch_size)):
        readable = [pixels for _, pixels in batch if isinstance(pixels, StudyPixels)]
        results = iter(pipeline(readable, batch_size=batch_size, safety=safety, **options))
        for study, pixels in batch:
            if isinstance(pixels, ValueError):
                yield study.with_result(error=str(pixels))
            else:
                yield _with_result(study, next(results)[0])


def _with_file(warning: str, study: Study) -> str:
    """A warning about one view names its file."""
    about = re.match(r"View (\d+) |The image ", warning)
    return f"{warning} ({study.images[int(about[1] or 1) - 1]})" if about else warning


def _with_result(study: Study, result: dict[str, Any]) -> Study:
    checks = {name: tuple(result.get(name, ())) for name in ("warnings", "removed")}
    checks["warnings"] = tuple(_with_file(warning, study) for warning in checks["warnings"])
    details = {key: own for key, own in result.items() if key not in ("generated_text", "findings", "notice", *checks)}
    return study.with_result(result["generated_text"], result["findings"], details=details, **checks)


@torch.no_grad()
def describe_cached_studies(
    pipeline: RadiologyReportPipeline,
    studies: Sequence[Study],
    batch_size: int,
    dtype: torch.dtype,
    cache_dir: Path | None,
    **options: Any,
) -> Iterator[Study]:
    """`describe_studies` without safety, through the feature cache.

    `pipeline` arrives in float32, so that its tower shares training's cache, and is left in `dtype`.
    """
    model, images = pipeline.model, pipeline.processor.image_processor
    precision = next(name for name, each in DTYPES.items() if each == dtype)
    paths = [path for study in studies for path in study.images]
    features = cached_features(paths, model.encoder.tower, images, precision, cache_dir)
    model.to(dtype)
    for start in range(0, len(studies), batch_size):
        batch, readable = list(studies[start : start + batch_size]), {}
        for place, study in enumerate(batch):
            try:
                readable[place] = study_features(features, study.images, images)
            except ImageError as error:
                batch[place] = study.with_result(error=str(error))
        if readable:
            described = _from_features(pipeline, [batch[place] for place in readable], list(readable.values()), options)
            for place, study in zip(readable, described, strict=True):
                batch[place] = study
        yield from batch


def describe_without_images(
    pipeline: RadiologyReportPipeline, studies: Sequence[Study], batch_size: int, **options: Any
) -> Iterator[Study]:
    """What the model writes from each study's context, when every study has the mean of its training images."""
    usual = pipeline.model.familiarity.tensors["usual_regions"][None]
    for start in range(0, len(studies), batch_size):
        batch = studies[start : start + batch_size]
        yield from _from_features(pipeline, batch, [usual] * len(batch), options)


def _from_features(
    pipeline: RadiologyReportPipeline, studies: Sequence[Study], features: list[torch.Tensor], options: dict[str, Any]
) -> list[Study]:
    facts = [StudyPixels(torch.empty(0), [], indication=study.indication) for study in studies]
    inputs = pipeline.processor.stack_studies(features, "region_features") | {"studies": facts}
    results = pipeline.postprocess(pipeline.forward(inputs, safety=False, **options))
    return [_with_result(study, own[0]) for study, own in zip(studies, results, strict=True)]
