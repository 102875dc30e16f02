"""The training loop. A model returns its own named losses, so nothing here depends on which one it is."""

import logging
import math
import os
from collections import defaultdict
from pathlib import Path
from typing import Any

import torch
from accelerate import Accelerator, DistributedDataParallelKwargs
from accelerate.utils import send_to_device, set_seed
from tqdm import tqdm
from transformers import PreTrainedModel

from radscribe.hub.folders import require_unused
from radscribe.inference.feature_cache import choose_precision

from .batches import Batcher, epoch_groups
from .optimization import build_optimizer, rate_factor
from .preparation import prepare_run
from .recipe import Recipe
from .run_folder import RunFolder
from .validation import Validator

logger = logging.getLogger(__name__)


def train(recipe: Recipe, data_dir: Path, output_dir: Path, cache_dir: Path | None = None) -> dict[str, Any] | None:
    """Run a recipe and leave the best model in `output_dir`. The main process returns that epoch's scores."""
    settings = recipe.training
    require_unused(output_dir)
    accelerator = Accelerator(
        mixed_precision=settings.mixed_precision and choose_precision(settings.mixed_precision),
        kwargs_handlers=[DistributedDataParallelKwargs(broadcast_buffers=False)],
    )
    if accelerator.device.type == "cpu" and torch.get_num_threads() * accelerator.num_processes == 1 < (
        os.cpu_count() or 1
    ):
        logger.warning("training on one thread; `accelerate launch --cpu` uses every core")
    set_seed(settings.seed)
    model, training, validation, labeller = prepare_run(recipe, data_dir, cache_dir, accelerator)
    set_seed(settings.seed, device_specific=True)  # each process draws its own dropout

    trainer = Trainer(model, training, recipe, accelerator)
    validate = Validator(model, validation, settings, accelerator)
    facts = {
        "dataset": recipe.data.dataset,
        "train_studies": len(training.studies),
        "validation_studies": len(validation.studies),
        "labeller": labeller,
        "best_by": settings.best_by,
        "world_size": accelerator.num_processes,
        "device": accelerator.device.type,
        "mixed_precision": accelerator.mixed_precision,
    }
    folder = RunFolder(output_dir, recipe, facts)

    best: dict[str, Any] = {}
    with trainer.progress:
        for epoch in range(1, settings.epochs + 1):
            record = trainer.run_epoch(epoch) | {"validation": validate()}
            if not math.isfinite(record["validation"]["text_loss"]):
                raise FloatingPointError(f"the validation loss is not finite after epoch {epoch}")
            if not best or _merit(record, settings.best_by) > _merit(best, settings.best_by):
                best = record
            if accelerator.is_main_process:
                folder.log(record)
                logger.info(_summary(record, record is best))
                if record is best:
                    folder.save_best(model, training.processor, record)
            out_of_patience = settings.patience is not None and epoch - best["epoch"] >= settings.patience
            if out_of_patience or trainer.step == trainer.last_step:
                break
    is_main = accelerator.is_main_process
    accelerator.wait_for_everyone()
    accelerator.end_training()
    return best if is_main else None


class Trainer:
    """The optimiser's side of a run."""

    def __init__(self, model: PreTrainedModel, data: Batcher, recipe: Recipe, accelerator: Accelerator) -> None:
        self.data, self.settings, self.accelerator = data, recipe.training, accelerator
        self.embeddings = model.get_input_embeddings().weight
        self.frozen_epochs = recipe.model.freeze_embeddings_epochs
        steps_per_epoch = len(self._groups(0))
        if not steps_per_epoch:
            raise ValueError(f"each of the {accelerator.num_processes} processes needs a study of every batch")

        optimizer = build_optimizer(model.to(accelerator.device), self.settings)
        # Not prepared: accelerate would step it once per process.
        self.schedule = torch.optim.lr_scheduler.LambdaLR(
            optimizer, lambda step: rate_factor(step, steps_per_epoch, self.settings)
        )
        self.model, self.optimizer = accelerator.prepare(model, optimizer)
        self.step = 0
        self.last_step = steps_per_epoch * self.settings.epochs
        self.last_step = min(self.last_step, self.settings.max_steps or self.last_step)
        self.progress = tqdm(total=self.last_step, unit="step", mininterval=1, disable=not accelerator.is_main_process)

    def run_epoch(self, epoch: int) -> dict[str, Any]:
        self.model.train()
        self.progress.set_description(f"epoch {epoch}", refresh=False)
        seed = self.settings.seed * 100_003 + epoch
        groups = self._groups(seed)[: self.last_step - self.step]
        rate = self.schedule.get_last_lr()[0]
        means: defaultdict[str, float] = defaultdict(float)
        for batch in self.data.batches(groups, seed, self.settings.num_workers):
            losses = self._take_step(batch, freeze_embeddings=epoch <= self.frozen_epochs)
            for name, loss in losses.items():
                means[name] += loss / len(groups)
            self.progress.set_postfix(losses, refresh=False)
            self.progress.update()
        return {"epoch": epoch, "step": self.step, "learning_rate": rate, "train_losses": dict(means)}

    def _groups(self, seed: int) -> list[list[int]]:
        rank, world_size = self.accelerator.process_index, self.accelerator.num_processes
        return epoch_groups(len(self.data.studies), self.settings.batch_size, seed, rank, world_size)

    def _take_step(self, batch: dict[str, torch.Tensor], freeze_embeddings: bool) -> dict[str, float]:
        output = self.model(**send_to_device(batch, self.accelerator.device))
        values = self.accelerator.reduce(torch.stack(list(output.losses.values())).detach(), "mean")
        self.step += 1
        if not values.isfinite().all():
            raise FloatingPointError(f"the loss is not finite at step {self.step}; try a lower learning rate")

        self.accelerator.backward(output.loss)
        if freeze_embeddings:  # data parallelism would never see a parameter that starts without `requires_grad`
            self.embeddings.grad = None
        if self.settings.max_grad_norm is not None:
            self.accelerator.clip_grad_norm_(self.model.parameters(), self.settings.max_grad_norm)
        self.optimizer.step()
        self.optimizer.zero_grad()
        self.schedule.step()
        return dict(zip(output.losses, values.tolist(), strict=True))


def _merit(record: dict[str, Any], best_by: str) -> float:
    return record["validation"][best_by] * (-1 if best_by == "text_loss" else 1)


def _summary(record: dict[str, Any], is_best: bool) -> str:
    scores = record["validation"]
    return (
        f"epoch {record['epoch']}: validation loss {scores['text_loss']:.3f}, BLEU-4 {scores['bleu4']:.3f} "
        f"(shuffled {scores['bleu4_shuffled']:.3f}), {scores['distinct_texts']} distinct texts"
        + ("" if scores.get("finding_f1") is None else f", finding F1 {scores['finding_f1']:.3f}")
        + (", best so far" if is_best else "")
    )
