"""A complete Hub folder: every weight, the code, the processor, the endpoint's handler and the card."""

import shutil
from pathlib import Path

from radscribe.inference.loading import load_pipeline, model_file
from radscribe.processing import RadiologyReportPipeline

from .cards import render_card
from .folders import CARD_FILE, EVALUATIONS_FILE, RECIPE_FILE, RUN_FILE, add_endpoint_files, require_unused, staged


def export_model(model: str, folder: Path) -> RadiologyReportPipeline:
    require_unused(folder)
    pipeline = load_pipeline(model, device="cpu")
    with staged(folder) as scratch:
        pipeline.save_pretrained(scratch)
        add_endpoint_files(scratch)
        for name in (CARD_FILE, RECIPE_FILE, RUN_FILE, EVALUATIONS_FILE):
            if found := model_file(model, name):
                shutil.copyfile(found, scratch / name)
        if not (scratch / CARD_FILE).exists():
            card = render_card(folder.resolve().name, pipeline.model.config.model_type)
            (scratch / CARD_FILE).write_text(card, encoding="utf-8")
    return pipeline
