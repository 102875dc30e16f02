"""Writing text for many studies, where one bad file must not stop the others."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from torch import Tensor

from radscribe.processing import RadiologyReportPipeline
from radscribe.processing.read_ahead import read_ahead, reading_threads


def describe_studies(
    pipeline: RadiologyReportPipeline, studies: Iterable[tuple[str, Sequence[Path]]], batch_size: int
) -> Iterator[dict[str, Any]]:
    """For each id and its files, in order: `{"id", "text", "findings"}` or `{"id", "error"}`."""
    processor = pipeline.processor

    def read(study: tuple[str, Sequence[Path]]) -> tuple[dict[str, Any], Tensor | None]:
        study_id, paths = study
        try:
            processor.check_views(len(paths))
            return {"id": study_id}, processor.image_processor(list(paths))["pixel_values"]
        except ValueError as error:
            return {"id": study_id, "error": str(error)}, None

    loaded = read_ahead(read, studies, reading_threads(pipeline.device), ahead=2 * batch_size)
    while batch := list(itertools.islice(loaded, batch_size)):
        if readable := [(record, pixels) for record, pixels in batch if pixels is not None]:
            results = pipeline.postprocess(
                pipeline.forward(processor.stack_studies([pixels for _, pixels in readable]))
            )
            for (record, _), (best, *_) in zip(readable, results, strict=True):
                record |= {"text": best["generated_text"], "findings": best["findings"]}
        yield from (record for record, _ in batch)
