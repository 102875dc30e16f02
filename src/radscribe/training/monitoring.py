"""What a person sees of a run: progress, sample reports and maps, signs of trouble, the plot and the trackers."""

import importlib.util
import json
import logging
import os
import re
import shlex
import time
from collections import Counter
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import torch
from accelerate import Accelerator
from accelerate.tracking import filter_trackers
from accelerate.utils import send_to_device
from PIL import Image
from torch import Tensor
from torchvision.transforms.v2.functional import to_pil_image
from tqdm import tqdm

from radscribe.dataset_scripts.sources import DataSource, source_name
from radscribe.dataset_scripts.study import Study
from radscribe.dataset_scripts.tables import read_record
from radscribe.evaluation.plots import plot_curves
from radscribe.folders import RUN_FILE, staged
from radscribe.hub.privacy import without_local_paths
from radscribe.inference.explanations import overlay, word_maps
from radscribe.modeling import RadscribeModel

from .batches import Batcher, image_inputs
from .checkpoints import Progress, Record
from .image_store import load_pixels
from .run_folder import PLOT_FILE, RunFolder

_SAMPLES, _ATTENTION_STUDIES = 8, 4
_SECONDS_BETWEEN_PLOTS = 30
_WINDOW = 50  # steps over which the loss is averaged
_LEAST_FALL = 0.02
_NEAR_GUESSING = 0.9
_FIRST_LOOK = 500
_STUTTER = re.compile(r"\b((?:[^\W\d]+ ){1,8}?)\1")  # without numbers, for "3 x 3 x 3 cm"

logger = logging.getLogger(__name__)


def require_trackers(names: Sequence[str]) -> None:
    """Accelerate would pass over a missing one without a word."""
    for name in names:
        if importlib.util.find_spec(name) is None:
            raise OSError(f"the tracker {name} needs radscribe's `{name}` extra: pip install {name}")


class Monitor:
    """It does nothing outside the main process."""

    def __init__(self, folder: RunFolder, accelerator: Accelerator) -> None:
        self.folder, self.accelerator, self.settings = folder, accelerator, folder.recipe.training
        self.bar = tqdm(disable=True)
        self.can_plot = accelerator.is_main_process and importlib.util.find_spec("matplotlib") is not None
        self.plotted_at = time.monotonic()

    def start(self, progress: Progress, last_step: int) -> None:
        if not self.accelerator.is_main_process:
            return
        logger.info("training on %d x %s", self.accelerator.num_processes, self.accelerator.device.type)
        threads = torch.get_num_threads() * self.accelerator.num_processes
        if self.accelerator.device.type == "cpu" and threads == 1 < (os.cpu_count() or 1):
            logger.warning("training on one thread; `accelerate launch --cpu` uses every core")
        if not self.can_plot:
            logger.info("%s needs the `plot` extra: pip install matplotlib", PLOT_FILE)
        self.folder.logs.mkdir(exist_ok=True)
        if self.settings.trackers:
            name = self.folder.path.resolve().name
            self.accelerator.project_configuration.logging_dir = str(self.folder.logs)
            self.accelerator.log_with = filter_trackers(self.settings.trackers, str(self.folder.logs))
            options = {
                "tensorboard": {"purge_step": progress.step + 1},
                "trackio": {"name": f"{name}-{progress.run_id}", "resume": "allow"},
                "wandb": {"name": name, "id": progress.run_id, "resume": "allow", "dir": str(self.folder.logs)},
            }
            entries = without_local_paths(self.folder.recipe.model_dump(mode="json"))
            recipe = {key: str(value) for key, value in _flat(entries).items()}
            self.accelerator.init_trackers("radscribe", recipe, options)
        self.bar = tqdm(total=last_step, initial=progress.step, unit="step", mininterval=1)

    def step(self, step: int, per_epoch: int, losses: dict[str, float], rate: float) -> None:
        self.bar.set_description(f"epoch {step // per_epoch + 1}", refresh=False)
        self.bar.set_postfix({"loss": losses.get("text", sum(losses.values()))}, refresh=False)
        self.bar.update()
        if (step + 1) % self.settings.log_steps == 0:
            self.accelerator.log(_flat({"train": losses | {"learning_rate": rate}}), step + 1)

    def validated(self, history: Sequence[Record], is_best: bool, studies: Sequence[Study], texts: list[str]) -> None:
        record, scores = history[-1], history[-1]["validation"]
        if record["epoch"]:
            mark = ", best so far" if is_best else ""
            logger.info("epoch %d: validation %s%s", record["epoch"], describe_scores(scores), mark)
        else:
            logger.info("the starting model: validation %s", describe_scores(scores))
        logger.info("  sample for %s: %s", studies[0].id, texts[0])
        samples = [
            json.dumps({"id": study.id, "prediction": text, "reference": study.text}) + "\n"
            for study, text in zip(studies[:_SAMPLES], texts, strict=False)
        ]
        (self.folder.logs / f"samples-{record['step']:08}.jsonl").write_text("".join(samples), encoding="utf-8")
        self._warn_of_faults(studies, texts)
        self.accelerator.log(_flat({"validation": scores}), record["step"])
        if time.monotonic() - self.plotted_at > _SECONDS_BETWEEN_PLOTS:
            self._plot(history)

    def sampled(self, step: int, studies: Sequence[Study], texts: list[str]) -> None:
        logger.info("step %d: sample for %s: %s", step, studies[0].id, texts[0])
        self._warn_of_faults(studies[: len(texts)], texts)

    def _warn_of_faults(self, studies: Sequence[Study], texts: list[str]) -> None:
        for fault in text_faults(texts, [study.text for study in studies]):
            logger.warning("%s", fault)

    def close(self, history: Sequence[Record]) -> None:
        self.bar.close()
        for tracker in self.accelerator.trackers:
            tracker.finish()
        self.accelerator.trackers = []
        self._plot(history)

    def _plot(self, history: Sequence[Record]) -> None:
        if not (self.can_plot and history):
            return
        curves: dict[str, dict[str, dict[int, float]]] = {}
        for record in history:
            for name, value in _flat({"training": record["train_losses"], "validation": record["validation"]}).items():
                source, score, *line = name.replace("_shuffled", "/shuffled").split("/", 2)
                curves.setdefault(f"{source}: {score}", {}).setdefault("".join(line), {})[record["epoch"]] = value
        try:
            with staged(self.folder.path) as scratch:
                plot_curves(curves, scratch / PLOT_FILE)
        except OSError as error:
            logger.warning("%s", error)
        self.plotted_at = time.monotonic()


def _flat(entries: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in entries.items():
        flat |= _flat(value, f"{prefix}{key}/") if isinstance(value, dict) else {prefix + key: value}
    return {key: value for key, value in flat.items() if value is not None}


def describe_scores(scores: Record) -> str:
    parts = []
    if "bleu4" in scores:
        parts.append(f"loss {scores['text_loss']:.3f}")
        parts.append(f"BLEU-4 {scores['bleu4']:.3f} (shuffled {scores['bleu4_shuffled']:.3f})")
    if scores.get("finding_f1") is not None:
        parts.append(f"finding F1 {scores['finding_f1']:.3f}")
    if "bleu4" not in scores:
        parts.append(f"AUROC {scores['head_auroc']:.3f}")
    return ", ".join([*parts, f"{scores['distinct_texts']} distinct texts"])


def describe_run(folder: RunFolder, data_dir: DataSource, history: Sequence[Record]) -> str:
    """For the end of a run: what it made, how good that is, and the next command."""
    run, data = read_record(folder.path / RUN_FILE), folder.recipe.data
    best, start, scores = run["best"], run.get("start"), run["best"]["validation"]
    if best["epoch"]:
        lines = [f"{folder.path} holds the model of epoch {best['epoch']} of {history[-1]['epoch']}."]
    else:
        refitted = " with its heads refitted" if folder.recipe.training.fit_label_head else ""
        lines = [f"{folder.path} holds the starting model{refitted}, since no epoch had a better {run['best_by']}."]
    lines.append(f"On {run['validation_studies']} validation studies: {describe_scores(scores)}.")
    if start and best["epoch"]:
        lines.append(f"Before the first epoch: {describe_scores(start['validation'])}.")
    if "bleu4" in scores and scores["bleu4"] <= scores["bleu4_shuffled"]:
        lines.append("Its texts score no better than when shuffled across studies, so they may ignore the image.")
    command = ["radscribe", "evaluate", str(folder.path), "--dataset", data.dataset]
    command += ["--data-dir", source_name(data_dir)]
    for option, path in (("--labels", data.labels), ("--reports", data.reports)):
        command += [option, str(path)] if path else []
    return "\n".join([*lines, f"Next: {shlex.join(command)} --split validation"])


class LossWatch:
    """Warns, once, if the text loss rests near that of guessing each word by its frequency alone.

    A loss that rests well below that is a model that has finished learning, or one that is being fine-tuned.
    """

    def __init__(self) -> None:
        self.losses: list[float] = []
        self.tokens: Counter[int] = Counter()
        self.has_warned = False

    def note(self, loss: float, labels: Sequence[Tensor]) -> None:
        self.losses.append(loss)
        for ids in (part.numpy() for part in labels):
            self.tokens.update(ids[ids >= 0].tolist())
        if len(self.losses) < 2 * _WINDOW:
            return
        before, now = fmean(self.losses[:_WINDOW]), fmean(self.losses[_WINDOW:])
        del self.losses[:_WINDOW]
        counts = torch.tensor(list(self.tokens.values()))
        guessing = float(torch.special.entr(counts / counts.sum()).sum())
        if not self.has_warned and now > max((1 - _LEAST_FALL) * before, _NEAR_GUESSING * guessing):
            self.has_warned = True
            logger.warning(
                "the text loss has stalled at %.2f, and guessing words by their frequency gives %.2f. Check the "
                "learning rate, and for a captioner regional_temperature",
                *(now, guessing),
            )


def is_early_look(step: int, per_epoch: int) -> bool:
    """Steps 500, 1,000, 2,000 and so on of the first epoch, which on a large data set takes hours."""
    return step < per_epoch and step % _FIRST_LOOK == 0 and (step // _FIRST_LOOK).bit_count() == 1


def stutters(text: str) -> bool:
    """Whether it says a word or phrase twice in a row, or over half of its words are repeats."""
    words = re.findall(r"\w+", text.lower())
    return bool(_STUTTER.search(" ".join(words) + " ")) or 2 * len(set(words)) < len(words)


def text_faults(texts: Sequence[str], references: Sequence[str]) -> list[str]:
    """What is wrong with a model's texts, and not with the references too."""
    checks = (
        ("{:.0%} of the outputs are empty", _empty_share, 0.1),
        ("{:.0%} of the outputs stutter", _stuttering_share, 0.25),
        ("the outputs have collapsed: three texts or fewer make up {:.0%} of them", _top_share, 0.9),
    )
    return [
        message.format(share(texts))
        for message, share, limit in checks
        if share(texts) >= limit and share(references) < limit * 2 / 3
    ]


def _empty_share(texts: Sequence[str]) -> float:
    return fmean(not re.search(r"\w", text) for text in texts)


def _stuttering_share(texts: Sequence[str]) -> float:
    return fmean(map(stutters, texts))


def _top_share(texts: Sequence[str]) -> float:
    return sum(count for _, count in Counter(texts).most_common(3)) / len(texts)


class AttentionSamples:
    """The attention maps of a few validation studies. Those are read once, so that no checkpoint fails on an image."""

    def __init__(self, model: RadscribeModel, data: Batcher) -> None:
        self.model, self.processor, self.studies = model, data.processor, data.studies[:_ATTENTION_STUDIES]
        self.inputs = image_inputs(data.batch(range(len(self.studies))))
        load = partial(load_pixels, data.pixels, images=data.processor.image_processor)
        self.views = [[to_pil_image(load(path)).convert("RGB") for path in study.images] for study in self.studies]

    @torch.no_grad()
    def save(self, folder: Path) -> None:
        """`attention.npz` has a map per word. `attention.png` has their mean, with a column for each study."""
        encoding = self.model.eval().get_encoder()(**send_to_device(self.inputs, self.model.device))
        sequences = self.model.generate(encoder_outputs=encoding, num_beams=1, length_penalty=1.0)
        is_word = sequences[:, 1:] != self.model.config.pad_token_id
        maps = (word_maps(self.model, encoding, sequences) * is_word[..., None, None, None]).cpu().numpy()
        tokens = [self.processor.tokenizer.convert_ids_to_tokens(row) for row in sequences[:, 1:].tolist()]
        ids = [study.id for study in self.studies]
        np.savez_compressed(folder / "attention.npz", ids=ids, tokens=tokens, maps=maps.astype(np.float16))

        side = self.views[0][0].width
        sheet = Image.new("RGB", (side * len(maps), side * maps.shape[2]))
        for column, (views, heat) in enumerate(zip(self.views, maps.sum(1), strict=True)):
            for row, view in enumerate(views):
                sheet.paste(overlay(view, heat[row] / (heat.max() or 1)), (column * side, row * side))
        sheet.save(folder / "attention.png")
