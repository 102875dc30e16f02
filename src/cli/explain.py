"""`radscribe explain`."""

import argparse
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from radscribe.app.fragments import remarks
from radscribe.app.pages import Column, html_page, png_sheet
from radscribe.evaluation.localisation import score_boxes
from radscribe.inference.explanations import explain
from radscribe.inference.image_files import find_studies, one_study
from radscribe.processing import RadiologyReportPipeline
from radscribe.processing.safety import NOTICE

from .generate import load_for_running
from .options import pipeline_keywords

_MOST_STUDIES = 24


def run(arguments: argparse.Namespace) -> int:
    if arguments.boxes:
        scores = score_boxes(load_for_running(arguments), arguments.boxes)
        summary = "pointing game {pointing_game:.3f} (chance {chance:.3f}), IoU {iou:.3f}, {without_map} without a map"
        print(json.dumps(scores) if arguments.json else f"{len(scores['cases'])} targets: {summary.format(**scores)}")
        return 0

    if not arguments.output.parent.is_dir():
        raise FileNotFoundError(f"{arguments.output.parent}: no such folder")
    if any(arguments.output.resolve() == path.resolve() for path in arguments.paths):
        raise FileExistsError(f"{arguments.output}: it is one of the images; choose another output")
    models = [(name, load_for_running(arguments, name)) for name in (arguments.model, arguments.beside) if name]
    takes_views = all(pipeline.model.config.capabilities.several_views for _, pipeline in models)
    studies = [one_study(arguments.paths)] if arguments.study else find_studies(arguments.paths, takes_views)
    if len(studies) > _MOST_STUDIES:
        raise ValueError(f"{len(studies)} studies are too many for one page; pass up to {_MOST_STUDIES}")

    rows = [list(_columns(models, study.images, pipeline_keywords(arguments))) for study in studies]
    if arguments.output.suffix.lower() == ".png":
        png_sheet(rows).save(arguments.output)
    else:
        arguments.output.write_text(html_page(rows), encoding="utf-8")
    print(
        NOTICE,
        *(remark for row in rows for column in row for remark in remarks(column.explanation)),
        sep="\n",
        file=sys.stderr,
    )
    print(arguments.output)
    return 0


def _columns(
    models: list[tuple[str, RadiologyReportPipeline]], files: list[str], options: dict[str, Any]
) -> Iterator[Column]:
    for name, pipeline in models:
        config = pipeline.model.config
        # Beside another model, one that reads a single image gets the first view.
        own = files if config.capabilities.several_views or len(models) == 1 else files[:1]
        yield Column(name, explain(pipeline, own, **options), [Path(file).name for file in own], config.thresholds)
