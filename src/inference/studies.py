"""Writing text for many studies, where one bad file must not stop the others."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import torch

from radscribe.dataset_scripts.study import Study
from radscribe.processing import ImageError, RadiologyReportPipeline
from radscribe.processing.pipeline_radscribe import StudyPixels
from radscribe.processing.read_ahead import read_ahead, reading_threads

from .feature_cache import cached_features, study_features
from .precision import DTYPES


def describe_studies(
    pipeline: RadiologyReportPipeline, studies: Iterable[Study], batch_size: int, safety: bool = True
) -> Iterator[Study]:
    """Each study with its result, in order. That of a study that cannot be read holds the error."""

    def read(study: Study) -> tuple[Study, StudyPixels | ValueError]:
        try:
            return study, pipeline.read_study(study.images)
        except ValueError as error:
            return study, error

    loaded = read_ahead(read, studies, reading_threads(pipeline.device), ahead=2 * batch_size)
    while batch := list(itertools.islice(loaded, batch_size)):
        readable = [pixels for _, pixels in batch if isinstance(pixels, StudyPixels)]
        results = iter(pipeline(readable, batch_size=batch_size, safety=safety))
        for study, pixels in batch:
            if isinstance(pixels, ValueError):
                yield study.with_result(error=str(pixels))
            else:
                best = next(results)[0]
                checks = {name: tuple(best.get(name, ())) for name in ("warnings", "removed")}
                yield study.with_result(best["generated_text"], best["findings"], **checks)


@torch.no_grad()
def describe_cached_studies(
    pipeline: RadiologyReportPipeline,
    studies: Sequence[Study],
    batch_size: int,
    dtype: torch.dtype,
    cache_dir: Path | None,
) -> Iterator[Study]:
    """`describe_studies` without safety, through the feature cache.

    `pipeline` arrives in float32, so that its tower shares training's cache, and is left in `dtype`.
    """
    model, processor, images = pipeline.model, pipeline.processor, pipeline.processor.image_processor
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
            inputs = processor.stack_studies(list(readable.values()), "region_features")
            encoding = model.get_encoder()(**{name: value.to(model.device) for name, value in inputs.items()})
            texts = processor.batch_decode(model.generate(encoder_outputs=encoding))
            for row, place in enumerate(readable):
                findings = pipeline.by_finding(encoding.finding_probabilities, row)
                batch[place] = batch[place].with_result(texts[row], findings)
        yield from batch
