"""`radscribe generate`."""

import argparse
import json
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from tqdm import tqdm

from radscribe.dataset_scripts.manifest import read_manifest
from radscribe.dataset_scripts.study import Result, Study
from radscribe.evaluation.rexrank import read_task, write_submission
from radscribe.inference.image_files import find_studies, one_study
from radscribe.inference.loading import capabilities_of, load_pipeline
from radscribe.inference.precision import choose_device, choose_dtype
from radscribe.inference.studies import describe_studies
from radscribe.modeling.findings import NO_FINDING
from radscribe.processing import RadiologyReportPipeline

from .arguments import NOTICE
from .options import pipeline_keywords


def run(arguments: argparse.Namespace) -> int:
    if arguments.rexrank:
        return _submit(arguments, *arguments.rexrank)
    if arguments.manifest:
        studies = read_manifest(arguments.manifest)
    elif arguments.study:
        studies = [one_study(arguments.paths)]
    else:
        capabilities = capabilities_of(arguments.model)
        studies = find_studies(arguments.paths, group=bool(capabilities and capabilities.several_views))
    pipeline = load_for_running(arguments)
    print(NOTICE, file=sys.stderr)
    return print_studies(
        pipeline, studies, arguments.batch_size, arguments.json, not arguments.no_safety, **pipeline_keywords(arguments)
    )


def _submit(arguments: argparse.Namespace, task: Path, output: Path, images: Path) -> int:
    """Write a ReXrank submission. What is done is written even if the run is interrupted."""
    if output.exists() or not output.parent.is_dir():
        raise OSError(f"{output}: choose a new file in a folder that exists")
    capabilities, done = capabilities_of(arguments.model), []
    entries, studies = read_task(task, images, bool(capabilities and capabilities.several_views))
    described = describe_studies(
        load_for_running(arguments),
        studies,
        arguments.batch_size,
        not arguments.no_safety,
        **pipeline_keywords(arguments),
    )
    try:
        for study in tqdm(described, "writing", len(studies), unit="study"):
            if study.result.error:
                tqdm.write(f"radscribe: error: {study.id}: {study.result.error}", file=sys.stderr)
            else:
                done.append(study)
    finally:
        if done:
            write_submission(output, entries, done)
    return int(len(done) < len(studies))


def print_studies(
    pipeline: RadiologyReportPipeline,
    studies: Iterable[Study],
    batch_size: int,
    as_json: bool,
    safety: bool = True,
    **options: Any,
) -> int:
    """Print each result as it comes. Returns the exit status: 1 if any study failed."""
    status = 0
    for study in describe_studies(pipeline, studies, batch_size, safety, **options):
        if as_json:
            print(json.dumps({"id": study.id, **_record(study.result, safety)}), flush=True)
        if error := study.result.error:
            status = 1
            print(f"radscribe: error: {'' if error.startswith(study.id) else f'{study.id}: '}{error}", file=sys.stderr)
        elif not as_json:
            print(study.id, *_lines(study.result, pipeline.model.config.thresholds), sep="\n  ", end="\n\n", flush=True)
    return status


def _record(result: Result, safety: bool) -> dict[str, Any]:
    if result.error:
        return {"error": result.error}
    checks = {"warnings": result.warnings, "removed": result.removed, "notice": NOTICE} if safety else {}
    return {"text": result.text, "findings": result.findings, **result.details, **checks}


def _lines(result: Result, thresholds: dict[str, float]) -> Iterator[str]:
    sections, claims = result.details.get("sections", {}), result.details.get("claims", {})
    yield from [f"{name.capitalize()}: {text}" for name, text in sections.items() if text] or [result.text]
    if result.details.get("verified"):
        chances = [
            f"{own['value']} {own['probabilities'][own['value']]:.2f}" for own in claims.values() if own["value"]
        ]
        yield f"From the image alone: {', '.join(chances) or 'nothing is sure'}"
    if thresholds and not result.details.get("refused"):
        thresholds = thresholds | {name: claim["threshold"] for name, claim in claims.items()}
        scores = {name: score for name, score in result.findings.items() if name != NO_FINDING}
        flagged = [f"{name} {score:.2f}" for name, score in scores.items() if score >= thresholds[name]]
        yield f"Labels above their thresholds: {', '.join(flagged) or 'none'}"
    yield from (f"Warning: {warning}" for warning in result.warnings)
    yield from (f"Removed as a directive: {text}" for text in result.removed)


def load_for_running(arguments: argparse.Namespace, model: str | None = None) -> RadiologyReportPipeline:
    device = choose_device(arguments.device)
    return load_pipeline(model or arguments.model, device=device, dtype=choose_dtype(arguments.dtype, device))
