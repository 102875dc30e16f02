"""The output folder: the best model so far, with its card and recipe, and each epoch's scores."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from transformers import PreTrainedModel

from radscribe.hub.cards import render_card
from radscribe.hub.folders import CARD_FILE, RECIPE_FILE, RUN_FILE, staged
from radscribe.processing.processing_radscribe import RadscribeProcessor

from .recipe import Recipe
from .recipe_files import recipe_yaml

RUN_FORMAT_VERSION = 1
METRICS_FILE = "metrics.jsonl"


@dataclass(frozen=True)
class RunFolder:
    """`facts` describe the run as a whole, and go into `training.json`."""

    path: Path
    recipe: Recipe
    facts: dict[str, Any]

    def log(self, epoch: dict[str, Any]) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        with (self.path / METRICS_FILE).open("a", encoding="utf-8") as file:
            file.write(json.dumps({"format_version": RUN_FORMAT_VERSION, **epoch}) + "\n")

    def save_best(self, model: PreTrainedModel, processor: RadscribeProcessor, epoch: dict[str, Any]) -> None:
        run = {"format_version": RUN_FORMAT_VERSION, **self.facts, "best": epoch}
        card = render_card(self.path.resolve().name, model.config.model_type, self.recipe.card, run)
        with staged(self.path) as scratch:
            model.save_pretrained(scratch)
            processor.save_pretrained(scratch)
            (scratch / RECIPE_FILE).write_text(recipe_yaml(self.recipe), encoding="utf-8")
            (scratch / RUN_FILE).write_text(json.dumps(run, indent=2) + "\n", encoding="utf-8")
            (scratch / CARD_FILE).write_text(card, encoding="utf-8")
