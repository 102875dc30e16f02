"""`radscribe generate`."""

import argparse
import json
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import torch

from radscribe.dataset_scripts.manifest import read_manifest
from radscribe.inference.image_files import find_studies, one_study
from radscribe.inference.loading import load_pipeline, model_type_of
from radscribe.inference.precision import choose_dtype, default_device
from radscribe.inference.studies import describe_studies
from radscribe.modeling.findings import NO_FINDING
from radscribe.processing import RadiologyReportPipeline

from .arguments import NOTICE


def run(arguments: argparse.Namespace) -> int:
    if arguments.manifest:
        studies = list(read_manifest(arguments.manifest).items())
    elif arguments.study:
        studies = [(str(arguments.paths[0]), one_study(arguments.paths))]
    else:
        studies = find_studies(arguments.paths, group=model_type_of(arguments.model) == "adcnet")
    pipeline = load_for_running(arguments)
    print(NOTICE, file=sys.stderr)
    return print_studies(pipeline, studies, arguments.batch_size, arguments.json, not arguments.no_safety)


def print_studies(
    pipeline: RadiologyReportPipeline,
    studies: Iterable[tuple[str, Sequence[Path]]],
    batch_size: int,
    as_json: bool,
    safety: bool = True,
) -> int:
    """Print each result as it comes. Returns the exit status: 1 if any study failed."""
    status = 0
    for record in describe_studies(pipeline, studies, batch_size, safety):
        if as_json:
            print(json.dumps(record), flush=True)
        if "error" in record:
            status = 1
            place = "" if record["error"].startswith(record["id"]) else f"{record['id']}: "
            print(f"radscribe: error: {place}{record['error']}", file=sys.stderr)
        elif not as_json:
            print(_readable(record, getattr(pipeline.model.config, "thresholds", {})), flush=True)
    return status


def _readable(record: dict[str, Any], thresholds: dict[str, float]) -> str:
    lines = [record["id"], f"  {record['text']}"]
    if thresholds:
        scores = {name: score for name, score in record["findings"].items() if name != NO_FINDING}
        flagged = [f"{name} {score:.2f}" for name, score in scores.items() if score >= thresholds[name]]
        lines.append(f"  Labels above their thresholds: {', '.join(flagged) or 'none'}")
    lines += [f"  Warning: {warning}" for warning in record.get("warnings", [])]
    lines += [f"  Removed as a directive: {text}" for text in record.get("removed", [])]
    return "\n".join(lines) + "\n"


def load_for_running(arguments: argparse.Namespace, model: str | None = None) -> RadiologyReportPipeline:
    device = check_device(arguments.device)
    return load_pipeline(model or arguments.model, device=device, dtype=choose_dtype(arguments.dtype, device))


def check_device(name: str | None) -> torch.device:
    """transformers would fall back to the CPU for some devices that are not there."""
    if name is None:
        return default_device()
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError) as error:
        raise ValueError(f"--device {name}: {str(error).splitlines()[0]}") from None
