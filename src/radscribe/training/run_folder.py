"""The output folder: the best model so far with its card and recipe, the checkpoints, and each epoch's scores."""

import json
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from radscribe.dataset_scripts.tables import read_record
from radscribe.folders import CARD_FILE, EVALUATIONS_FILE, LOCAL_RECIPE, RECIPE_FILE, RUN_FILE, is_unused, staged
from radscribe.hub.cards import calibration_facts, is_our_card, render_card, with_scores
from radscribe.hub.model_files import add_endpoint_files, model_files, save_model
from radscribe.hub.privacy import without_local_paths
from radscribe.inference.adapters import save_adapter
from radscribe.modeling import RadscribeModel
from radscribe.processing.processing_radscribe import RadscribeProcessor

from .checkpoints import Record, checkpoints_in
from .recipe import Recipe, Source
from .recipe_files import changed_keys, load_recipe, read_yaml, recipe_yaml

RUN_FORMAT_VERSION = 1
METRICS_FILE = "metrics.jsonl"
PLOT_FILE = "metrics.png"

_TRACKERS_FOLDERS, _SAMPLES = ("radscribe", "wandb"), f"samples-{'[0-9]' * 8}.jsonl"  # in logs/

# These change how long a run lasts, or where and how fast it runs. The data's fingerprint covers the paths.
_FREE_ON_RESUME = {"data.reports", "data.labels", "data.strict", "data.check_images"} | {
    f"training.{key}"
    for key in (
        *("epochs", "max_steps", "patience", "save_steps", "keep_checkpoints", "trackers", "log_steps"),
        *("num_workers", "accumulation_steps", "gradient_checkpointing", "mixed_precision", "cache_images"),
    )
}


@dataclass(frozen=True)
class RunFolder:
    path: Path
    recipe: Recipe

    @property
    def checkpoints(self) -> Path:
        return self.path / "checkpoints"

    @property
    def logs(self) -> Path:
        return self.path / "logs"

    def check(self, resume: bool, overwrite: bool) -> None:
        if is_unused(self.path, self.checkpoints.name) and is_unused(self.checkpoints):
            return
        if not self._is_a_run():
            raise FileExistsError(f"{self.path}: already in use, and holds no run's checkpoints; choose a new folder")
        if not (resume or overwrite):
            raise FileExistsError(f"{self.path}: already in use; pass --resume or --overwrite, or choose a new folder")
        if resume:
            self.best()  # if its record is damaged, that is said before the first step
            self._require_same_recipe()

    def _require_same_recipe(self) -> None:
        stored = self.path / RECIPE_FILE
        for key, (then, now) in changed_keys(load_recipe(str(stored)), self.recipe).items():
            has_moved = _placeless(then) == _placeless(now) if key == "data.sources" else _is_one_name(then, now)
            if key not in _FREE_ON_RESUME and not has_moved:
                raise ValueError(
                    f"{self.path}: it was trained with {key} {then}, not {now}; "
                    f"--recipe {stored} goes on with its own settings"
                )

    def _is_a_run(self) -> bool:
        """A run first makes `checkpoints/`, and then writes its recipe with every section, as no person would."""
        try:
            return self.checkpoints.is_dir() and read_yaml(self.path / RECIPE_FILE).keys() >= Recipe.model_fields.keys()
        except (OSError, ValueError):
            return False

    def _has_users_card(self) -> bool:
        card = self.path / CARD_FILE
        return card.exists() and not is_our_card(card.read_text(encoding="utf-8", errors="replace"))

    def open(self, overwrite: bool) -> None:
        """With `overwrite`, what an earlier run wrote is removed. Other files stay."""
        self.checkpoints.mkdir(parents=True, exist_ok=True)
        if overwrite:
            for folder in (*checkpoints_in(self.checkpoints), *(self.logs / name for name in _TRACKERS_FOLDERS)):
                shutil.rmtree(folder, ignore_errors=True)
            files = {*model_files(self.path), self.path / METRICS_FILE, self.path / PLOT_FILE}
            files.discard(self.path / RECIPE_FILE)  # it marks the folder as a run's
            if self._has_users_card():
                files.discard(self.path / CARD_FILE)
            for file in (*files, *self.logs.glob(_SAMPLES)):
                file.unlink(missing_ok=True)
        with staged(self.path) as scratch:
            self._write_recipe(scratch)
        with staged(self.logs) as scratch:
            (scratch / LOCAL_RECIPE.name).write_text(recipe_yaml(self.recipe), encoding="utf-8")

    def best(self) -> Record | None:
        """The record of the model that the folder holds."""
        file = self.path / RUN_FILE
        return read_record(file).get("best") if file.exists() else None

    def save_history(self, history: Sequence[Record]) -> None:
        """A line for each epoch that was trained. The record of epoch 0 is in `training.json`."""
        trained = (record for record in history if record["epoch"])
        lines = (json.dumps({"format_version": RUN_FORMAT_VERSION, **record}) + "\n" for record in trained)
        with staged(self.path) as scratch:
            (scratch / METRICS_FILE).write_text("".join(lines), encoding="utf-8")

    def save_best(self, model: RadscribeModel, processor: RadscribeProcessor, facts: Record, record: Record) -> None:
        """`facts` describe the run as a whole."""
        run = {"format_version": RUN_FORMAT_VERSION, **facts, "best": record} | calibration_facts(model.config)
        name, file = self.path.resolve().name, self.path / CARD_FILE
        card: str | None = render_card(name, model.config, self.recipe.card, run)
        if file.exists():  # a user's own README stays as it is, and their edits to the card stay in it
            card = None if self._has_users_card() else with_scores(file.read_text(encoding="utf-8"), name, run, [])
        with staged(self.path) as scratch:
            self.write_model(model, processor, scratch)
            if not self.recipe.model.lora:
                add_endpoint_files(scratch)
            (scratch / RUN_FILE).write_text(json.dumps(run, indent=2) + "\n", encoding="utf-8")
            if card:
                (scratch / CARD_FILE).write_text(card, encoding="utf-8")
            (self.path / EVALUATIONS_FILE).unlink(missing_ok=True)  # they are another model's scores

    def write_model(self, model: RadscribeModel, processor: RadscribeProcessor, folder: Path) -> None:
        save = save_adapter if self.recipe.model.lora else save_model
        save(model, processor, folder)
        self._write_recipe(folder)

    def _write_recipe(self, folder: Path) -> None:
        """This copy is published with the model."""
        (folder / RECIPE_FILE).write_text(recipe_yaml(self.recipe, with_local_paths=False), encoding="utf-8")


def _placeless(sources: Mapping[str, Source]) -> dict[str, Any]:
    return {name: source.model_dump(exclude={"data_dir", "reports", "labels"}) for name, source in sources.items()}


def _is_one_name(first: object, second: object) -> bool:
    """Whether they are paths that differ only in the folder that they lie in."""
    return isinstance(first, str) and without_local_paths(first) == without_local_paths(second)
