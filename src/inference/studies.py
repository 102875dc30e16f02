"""Writing text for many studies, where one bad file must not stop the others."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from radscribe.processing import RadiologyReportPipeline


def describe_studies(
    pipeline: RadiologyReportPipeline, studies: Iterable[tuple[str, Sequence[Path]]], batch_size: int
) -> Iterator[dict[str, Any]]:
    """For each id and its files, in order: `{"id", "text", "findings"}` or `{"id", "error"}`."""
    processor = pipeline.processor
    remaining = iter(studies)
    while batch := list(itertools.islice(remaining, batch_size)):
        records: list[dict[str, Any]] = [{"id": study_id} for study_id, _ in batch]
        readable, pixels = [], []
        for record, (_, paths) in zip(records, batch, strict=True):
            try:
                processor.check_views(len(paths))
                pixels.append(processor.image_processor(list(paths))["pixel_values"])
                readable.append(record)
            except ValueError as error:
                record["error"] = str(error)
        if readable:
            results = pipeline.postprocess(pipeline.forward(processor.stack_studies(pixels)))
            for record, (best, *_) in zip(readable, results, strict=True):
                record |= {"text": best["generated_text"], "findings": best["findings"]}
        yield from records
