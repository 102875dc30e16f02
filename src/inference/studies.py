"""Writing text for many studies, where one bad file must not stop the others."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch

from radscribe.processing import ImageError, RadiologyReportPipeline
from radscribe.processing.pipeline_radscribe import ReadStudy
from radscribe.processing.read_ahead import read_ahead, reading_threads

from .feature_cache import cached_features, study_features
from .precision import DTYPES


def describe_studies(
    pipeline: RadiologyReportPipeline,
    studies: Iterable[tuple[str, Sequence[Path]]],
    batch_size: int,
    safety: bool = True,
) -> Iterator[dict[str, Any]]:
    """For each id and its files, in order: the pipeline's result under `id` and `text`, or `{"id", "error"}`."""

    def read(study: tuple[str, Sequence[Path]]) -> tuple[str, ReadStudy | ValueError]:
        try:
            return study[0], pipeline.read_study(list(study[1]))
        except ValueError as error:
            return study[0], error

    loaded = read_ahead(read, studies, reading_threads(pipeline.device), ahead=2 * batch_size)
    while batch := list(itertools.islice(loaded, batch_size)):
        readable = [study for _, study in batch if isinstance(study, ReadStudy)]
        results = iter(pipeline(readable, batch_size=batch_size, safety=safety))
        for study_id, study in batch:
            if isinstance(study, ValueError):
                yield {"id": study_id, "error": str(study)}
            else:
                best = next(results)[0]
                yield {"id": study_id, "text": best.pop("generated_text"), **best}


@torch.no_grad()
def describe_cached_studies(
    pipeline: RadiologyReportPipeline,
    studies: Sequence[tuple[str, Sequence[Path]]],
    batch_size: int,
    dtype: torch.dtype,
    cache_dir: Path | None,
) -> Iterator[dict[str, Any]]:
    """`describe_studies` without safety, through the feature cache.

    `pipeline` arrives in float32, so that its tower shares training's cache, and is left in `dtype`.
    """
    model, processor, images = pipeline.model, pipeline.processor, pipeline.processor.image_processor
    precision = next(name for name, each in DTYPES.items() if each == dtype)
    paths = [str(path) for _, views in studies for path in views]
    features = cached_features(paths, model.encoder.tower, images, precision, cache_dir)
    model.to(dtype)
    for start in range(0, len(studies), batch_size):
        records, readable = [], []
        for study_id, views in studies[start : start + batch_size]:
            records.append(record := dict[str, Any](id=study_id))
            try:
                readable.append((record, study_features(features, list(map(str, views)), images)))
            except ImageError as error:
                record["error"] = str(error)
        if readable:
            inputs = processor.stack_studies([rows for _, rows in readable], "region_features")
            encoding = model.get_encoder()(**{name: value.to(model.device) for name, value in inputs.items()})
            texts = processor.batch_decode(model.generate(encoder_outputs=encoding))
            for index, (record, _) in enumerate(readable):
                record |= {"text": texts[index], "findings": pipeline.by_finding(encoding.finding_probabilities, index)}
        yield from records
