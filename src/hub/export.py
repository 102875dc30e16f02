"""A complete Hub folder: every weight, the code, the processor and the card."""

import shutil
from pathlib import Path

from transformers.utils import cached_file

from radscribe.inference.loading import load_pipeline, locate

from .cards import render_card
from .folders import CARD_FILE, RECIPE_FILE, RUN_FILE, require_unused, staged


def export_model(model: str, folder: Path) -> None:
    require_unused(folder)
    pipeline, source = load_pipeline(model, device="cpu"), locate(model)
    with staged(folder) as scratch:
        pipeline.save_pretrained(scratch)
        for name in (CARD_FILE, RECIPE_FILE, RUN_FILE):
            if found := cached_file(source, name, _raise_exceptions_for_missing_entries=False):
                shutil.copyfile(found, scratch / name)
        if not (scratch / CARD_FILE).exists():
            card = render_card(folder.resolve().name, pipeline.model.config.model_type)
            (scratch / CARD_FILE).write_text(card, encoding="utf-8")
