"""`radscribe export --onnx`: an ONNX folder to share, with its card."""

import logging
import math
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from radscribe.folders import CARD_FILE, RECIPE_FILE, locked, require_unused, staged
from radscribe.inference.loading import load_model, model_file
from radscribe.inference.studies import find_studies
from radscribe.processing import RadiologyReportPipeline
from radscribe.processing.results import NOTICE, StudyPipeline
from radscribe.registration import TASK
from radscribe.runtime.onnx.quantising import MOST_IMAGES, check_calibration
from radscribe.runtime.onnx.writing import write_folder

from .privacy import clean_copy, without_free_text

_SOURCE_CARD = "source_card.md"

logger = logging.getLogger(__name__)


def export_onnx(source: str, folder: Path, images: Sequence[Path] = (), int8: bool = False) -> dict[str, Any]:
    """Returns how far the export agrees with the original on `images`, which are files or folders."""
    if int8 and not images:
        raise ValueError("--int8 is calibrated on your own images: add --images FOLDER")
    require_unused(folder)
    model, processor = load_model(source)
    original = RadiologyReportPipeline(model=model.float().eval(), processor=processor, task=TASK, device="cpu")
    studies = _sample_studies(images, original)
    pixels = [view.numpy() for study in studies for view in original.read_study(study).pixels]
    calibration = np.stack(check_calibration(pixels)) if int8 else None
    meant_for = model.config.capabilities.meant_for
    tags = without_free_text(model.familiarity.tags, meant_for) if model.familiarity else None

    with locked(folder), staged(folder) as scratch:
        require_unused(folder)
        try:
            facts = write_folder(original, scratch, tags, studies, calibration)
        except ValueError as error:
            raise ValueError(f"{source}: {error}") from error
        (scratch / CARD_FILE).write_text(_card(facts["int8"], facts["agreement"]), encoding="utf-8")
        for name, copy in ((RECIPE_FILE, RECIPE_FILE), (CARD_FILE, _SOURCE_CARD)):
            if file := model_file(source, name):
                shutil.copyfile(file, scratch / copy)
        clean_copy(scratch)
    return facts["agreement"]


def _sample_studies(images: Sequence[Path], pipeline: StudyPipeline) -> list[list[str]]:
    """Each study's files, evenly spread over all that `images` hold."""
    found = find_studies(images, pipeline.model.config.capabilities.several_views, pipeline.meant_for)
    stride = max(1, math.ceil(len(found) / MOST_IMAGES))
    studies = [list(study.images) for study in found[::stride]]
    if stride > 1:
        logger.info("using %d of the %d studies", len(studies), len(found))
    return studies


def describe_agreement(agreement: dict[str, Any]) -> str:
    if agreement["on"] == "noise":
        text = "the original's text" if agreement["same_text"] else "a different text from the original's"
        return f"On one image of noise, the export gives {text}. Use --images to compare the two on yours."
    return (
        "Of {studies} studies, the export gives the original's text in {same_text} and its findings in "
        "{same_findings}. No probability differs by more than {largest_difference:.3f}.".format(**agreement)
    )


def _card(int8: list[str], agreement: dict[str, Any]) -> str:
    precision = f"Its {' and '.join(f'`{name}.onnx`' for name in int8)} use int8." if int8 else "It uses float32."
    return (
        f"# A radscribe model in ONNX\n\n{NOTICE}\n\n"
        "With radscribe's `onnx` extra, run it with `radscribe generate FOLDER IMAGE`, `radscribe serve FOLDER` or "
        f"`radscribe.load_pipeline(FOLDER)`. {precision} {describe_agreement(agreement)}\n\n"
        f"The licence and the limits of the original model hold for this one too. If it had a card, that is "
        f"`{_SOURCE_CARD}`, and its scores are the original's.\n"
    )
