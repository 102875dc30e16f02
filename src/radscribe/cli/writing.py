"""The commands that write text for images. Each imports what it needs when it runs, so that help comes at once."""

import argparse
import json
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tqdm import tqdm

from .options import (
    BACKEND,
    BATCH_SIZE,
    DEVICE,
    DTYPE,
    MODEL,
    NOTICE,
    OWN_WORDING,
    UsageError,
    argument,
    command,
    divisible,
    flag,
    option,
    pairs,
)

if TYPE_CHECKING:
    from radscribe.app.pages import Column
    from radscribe.dataset_scripts.study import Study
    from radscribe.inference.engines import Engine
    from radscribe.processing import RadiologyReportPipeline
    from radscribe.processing.results import StudyPipeline

_MOST_STUDIES = 24

_IMAGES = [
    argument("paths", "PATH", nargs="*", type=Path, help="an image or DICOM file, a folder or a DICOMDIR"),
    flag("study", "read all the images as the views of one study"),
]
_STUDY_FACTS = [
    option("indication", metavar="TEXT", help="why the study was made, for a model that reads it"),
    option("known", type=pairs, metavar="FACET=VALUE,...", help="for a caption, such as modality=CT,plane=axial"),
]
_OPERATING_POINT = option("operating_point", metavar="NAME", help="sensitive, balanced (the default) or specific")
CLAIM_CHOICES = [
    _OPERATING_POINT,
    option("detail", choices=["verified", "full"], help="only supported sentences, or the decoder's own text"),
]


@command("demo")
def demo(arguments: argparse.Namespace) -> int:
    """Run both starters on pydicom's sample images."""
    from radscribe.dataset_scripts.study import Study
    from radscribe.inference.engines import Engine
    from radscribe.inference.loading import capabilities_of
    from radscribe.inference.outputs import Job, Output, write_studies
    from radscribe.inference.studies import example_images
    from radscribe.starters import STARTERS

    images = {starter: example_images(getattr(capabilities_of(starter), "meant_for", {})) for starter in STARTERS}
    if not all(images.values()):
        raise FileNotFoundError("the demo's chest radiograph comes with the `demo` extra: pip install pydicom-data")
    print(NOTICE, end="\n\n", file=sys.stderr)
    status = 0
    for starter, files in images.items():
        studies = [Study.of_files(f"{kind} ({path.name}), by {starter}", [path]) for kind, path in files.items()]
        engine = Engine(starter, "torch", dtype="float32")
        job = Job(engine, engine.pipeline().options())
        status |= not write_studies(job, studies, Output(job, None), len(studies))
    return status


@command(
    "generate",
    MODEL,
    *_IMAGES,
    option("manifest", type=Path, metavar="FILE", help="a table of studies, such as the one that trains"),
    option("columns", metavar="ROLE=NAME,...", help="the manifest's own names, such as id=accession"),
    option("id_from", choices=["accession", "study-uid"], help="name each result by this DICOM tag"),
    option(
        "format", choices=["json", "csv", "fhir", "dicom-sr"], help="default: text; in a file, json, or csv by its name"
    ),
    option("output", type=Path, metavar="PATH", help="a new file; for dicom-sr, a new folder"),
    flag("resume", "skip the studies that --output already has"),
    option(
        "rexrank",
        nargs=3,
        type=Path,
        metavar=("INPUT_JSON", "OUTPUT_JSON", "IMAGE_DIR"),
        help="write a submission for a ReXrank test file",
    ),
    flag("json", "print one JSON object per study"),
    flag("no_safety", "print the unfiltered text, without warnings"),
    flag("return_confidence", "with --json, add each sentence's confidence"),
    *_STUDY_FACTS,
    *CLAIM_CHOICES,
    OWN_WORDING,
    BATCH_SIZE,
    BACKEND,
    DEVICE,
    DTYPE,
    epilog=NOTICE,
)
@divisible
def generate(arguments: argparse.Namespace) -> int:
    """Write a report or caption for each study."""
    _check_generate_usage(arguments)
    from radscribe.inference.outputs import Job, check_output, open_output, write_studies
    from radscribe.inference.studies import listed_studies, with_ids_from

    if arguments.rexrank:
        return _submit(arguments, *arguments.rexrank)
    kind = _format_of(arguments)
    check_output(kind, arguments.output, arguments.resume)
    listed = listed_studies(arguments.manifest, arguments.columns) if arguments.manifest else None
    engine = engine_of(arguments)
    job = Job(engine, engine.pipeline().options(**pipeline_keywords(arguments)), arguments.id_from)
    with open_output(job, kind, arguments.output, arguments.resume) as output:
        studies = listed or named_studies(arguments, job.pipeline)
        if arguments.id_from:
            studies = with_ids_from(studies, arguments.id_from)
        print(NOTICE, file=sys.stderr)
        return 0 if write_studies(job, studies, output, arguments.batch_size) else 1


def _format_of(arguments: argparse.Namespace) -> str | None:
    if arguments.format or arguments.json:
        return arguments.format or "json"
    if arguments.output:
        return "csv" if arguments.output.suffix.lower() == ".csv" else "json"
    return None


def _check_generate_usage(arguments: argparse.Namespace) -> None:
    sources = sum(map(bool, (arguments.paths, arguments.manifest, arguments.rexrank)))
    if sources != 1 or (arguments.study and not arguments.paths):
        raise UsageError("give either image paths (with or without --study), or --manifest, or --rexrank")
    if not arguments.output and (arguments.resume or arguments.format == "dicom-sr"):
        raise UsageError("--resume and --format dicom-sr need --output")
    if (arguments.columns and not arguments.manifest) or (arguments.json and arguments.format not in (None, "json")):
        raise UsageError("--columns needs --manifest, and --json is the same as --format json")
    if arguments.rexrank and (arguments.output or arguments.format or arguments.id_from):
        raise UsageError("--rexrank has its own output, format and ids")


def named_studies(arguments: argparse.Namespace, *pipelines: "StudyPipeline") -> "list[Study]":
    """Those of the command's paths that the first of these models is for."""
    from radscribe.inference.studies import find_studies, one_study

    if arguments.study:
        return [one_study(arguments.paths, pipelines[0].meant_for)]
    takes_views = all(pipeline.model.config.capabilities.several_views for pipeline in pipelines)
    return find_studies(arguments.paths, takes_views, pipelines[0].meant_for)


def _submit(arguments: argparse.Namespace, task: Path, output: Path, images: Path) -> int:
    """Write a ReXrank submission. What is done is written even if the run is interrupted."""
    from radscribe.evaluation.rexrank import read_task, write_submission
    from radscribe.folders import locked_file
    from radscribe.inference.engines import count_images
    from radscribe.inference.outputs import failure_of, log_failure
    from radscribe.inference.pipelines import trained_target
    from radscribe.inference.studies import describe_studies

    if output.exists() or not output.parent.is_dir():
        raise OSError(f"{output}: choose a new file in a folder that exists")
    with locked_file(output):
        engine = engine_of(arguments)
        pipeline, target, done = engine.pipeline(), trained_target(arguments.model), []
        entries, studies = read_task(task, images, pipeline.model.config.capabilities.several_views)
        keywords = pipeline_keywords(arguments)
        described = engine.run(describe_studies, studies, count_images(studies), arguments.batch_size, **keywords)
        try:
            for study in tqdm(described, "writing", len(studies), unit="study"):
                if cause := failure_of(study):
                    log_failure(study, cause)
                else:
                    done.append(study)
        finally:
            if done:
                write_submission(output, entries, done, target)
    return int(len(done) < len(studies))


def engine_of(arguments: argparse.Namespace) -> "Engine":
    from radscribe.inference.engines import Engine

    return Engine(
        arguments.model, arguments.backend, arguments.device, arguments.dtype, vocabulary=arguments.vocabulary
    )


def pipeline_keywords(arguments: argparse.Namespace) -> dict[str, Any]:
    """The pipeline's options among a command's."""
    from radscribe.processing.results import Options

    given = {name: value for name in Options.NAMES if (value := getattr(arguments, name, None))}
    return given | ({"safety": False} if getattr(arguments, "no_safety", False) else {})


@command(
    "check",
    MODEL,
    argument("paths", "PATH", nargs="*", type=Path, help="one study's images, or its folder"),
    option("text", metavar="TEXT", help="that study's report or caption"),
    option("manifest", type=Path, metavar="FILE", help="a table of studies with their images and texts"),
    option("columns", metavar="ROLE=NAME,...", help="the manifest's own names, such as text=prediction"),
    flag("study", "accepted as in generate: the images are always the views of one study"),
    flag("json", "print one JSON object per study"),
    *_STUDY_FACTS,
    _OPERATING_POINT,
    OWN_WORDING,
    BATCH_SIZE,
    BACKEND,
    DEVICE,
    DTYPE,
    epilog=NOTICE,
)
@divisible
def check(arguments: argparse.Namespace) -> int:
    """Give each sentence of anyone's report a verdict, against the study's images."""
    has_text = arguments.text is not None
    if bool(arguments.paths) != has_text or has_text == bool(arguments.manifest):
        raise UsageError("give either image paths and --text, or --manifest")
    if arguments.columns and not arguments.manifest:
        raise UsageError("--columns needs --manifest")
    from radscribe.inference.engines import count_images
    from radscribe.inference.outputs import failure_of, log_failure
    from radscribe.inference.records import as_checked_lines, as_record
    from radscribe.inference.studies import check_studies, listed_studies, one_study

    listed = listed_studies(arguments.manifest, arguments.columns, with_text=True) if arguments.manifest else None
    engine, keywords = engine_of(arguments), pipeline_keywords(arguments)
    studies = listed or [replace(one_study(arguments.paths, engine.pipeline().meant_for), text=arguments.text)]
    checked = engine.run(check_studies, studies, count_images(studies), arguments.batch_size, **keywords)
    print(NOTICE, file=sys.stderr)
    status = 0
    for study in checked:
        if arguments.json:
            print(json.dumps(as_record(study, safety=True)), flush=True)
        elif not study.result.error:
            print(study.id, *as_checked_lines(study), sep="\n  ", end="\n\n", flush=True)
        if cause := failure_of(study):
            log_failure(study, cause)
            status = 1
    return status


@command(
    "explain",
    MODEL,
    *_IMAGES,
    option("output", type=Path, metavar="FILE", help="an .html page or a .png sheet"),
    option("beside", metavar="MODEL", help="show a second model beside the first"),
    option("boxes", type=Path, metavar="FILE", help="score the maps against image, target, x, y, width, height"),
    flag("json", "print the scores of --boxes as JSON"),
    *_STUDY_FACTS,
    *CLAIM_CHOICES,
    DEVICE,
    DTYPE,
    epilog=NOTICE,
)
def explain_studies(arguments: argparse.Namespace) -> int:
    """Show where the model looked for each word, sentence and finding."""
    is_page = arguments.output and arguments.output.suffix.lower() in (".html", ".htm", ".png")
    asks_for_page = arguments.paths or arguments.output or arguments.beside
    if (arguments.boxes and asks_for_page) or not (arguments.boxes or (arguments.paths and is_page)):
        raise UsageError("give either image paths and --output FILE.html or FILE.png, or --boxes alone")
    from radscribe.app.pages import html_page, png_sheet, remarks
    from radscribe.evaluation.localisation import score_boxes
    from radscribe.inference.engines import Engine

    def load(model: str) -> "RadiologyReportPipeline":
        return Engine(model, "torch", arguments.device, arguments.dtype).torch_pipeline()

    if arguments.boxes:
        scores = score_boxes(load(arguments.model), arguments.boxes)
        summary = "pointing game {pointing_game:.3f} (chance {chance:.3f}), IoU {iou:.3f}, {without_map} without a map"
        print(json.dumps(scores) if arguments.json else f"{len(scores['cases'])} targets: {summary.format(**scores)}")
        return 0

    if not arguments.output.parent.is_dir():
        raise FileNotFoundError(f"{arguments.output.parent}: no such folder")
    if arguments.output.exists() and _is_among(arguments.output, arguments.paths):
        raise FileExistsError(f"{arguments.output}: it is one of the images; choose another output")
    models = [(name, load(name)) for name in (arguments.model, arguments.beside) if name]
    studies = named_studies(arguments, *(pipeline for _, pipeline in models))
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


def _is_among(file: Path, paths: list[Path]) -> bool:
    """Under any name. A page is no image, so it may lie in a folder of them."""
    from radscribe.processing.studies import is_collection

    folders = [path if path.is_dir() else path.parent for path in paths if is_collection(path)]
    inside = (entry for folder in folders for entry in folder.rglob("*") if file.suffix.lower() == ".png")
    return any(image.exists() and image.samefile(file) for image in (*paths, *inside))


def _columns(
    models: "list[tuple[str, RadiologyReportPipeline]]", files: list[str], options: dict[str, Any]
) -> "Iterator[Column]":
    from radscribe.app.pages import Column
    from radscribe.inference.explanations import explain
    from radscribe.inference.records import printable

    for name, pipeline in models:
        config = pipeline.model.config
        # Beside another model, one that reads a single image gets the first view.
        views = files if config.capabilities.several_views or len(models) == 1 else files[:1]
        yield Column(
            printable(name),
            explain(pipeline, views, **options),
            [printable(Path(file).name) for file in views],
            config.thresholds,
        )


COMMANDS = [demo, generate, check, explain_studies]
