"""Writing text for many studies, where one bad file must not stop the others."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from radscribe.processing import RadiologyReportPipeline
from radscribe.processing.pipeline_radscribe import ReadStudy
from radscribe.processing.read_ahead import read_ahead, reading_threads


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
