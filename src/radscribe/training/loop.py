"""The plain loop: epochs, validation and checkpoints."""

import logging
import math
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import torch
from accelerate import Accelerator
from accelerate.utils import send_to_device

from .batches import image_inputs
from .checkpoints import Checkpoint, Progress, Record, restore_optimizer, save_checkpoint
from .heads.familiarity import fit_familiarity
from .monitoring import AttentionSamples, LossWatch, Monitor, is_early_look
from .preparation import Prepared
from .processes import StoppedError, StopSignal, together
from .run_folder import RunFolder
from .stepping import Stepper
from .validation import Validator

_EARLY_STUDIES, _EARLY_BATCH = 24, 4

logger = logging.getLogger(__name__)


class Run:
    """`on_best` is called in the main process whenever the folder has a new best model."""

    def __init__(
        self, prepared: Prepared, folder: RunFolder, accelerator: Accelerator, on_best: Callable[[], None] | None
    ) -> None:
        self.prepared, self.folder, self.accelerator, self.on_best = prepared, folder, accelerator, on_best
        self.settings, self.stop = folder.recipe.training, StopSignal()
        self.stepper = Stepper(
            prepared.model,
            prepared.training,
            self.settings,
            accelerator,
            prepared.later_stages,
            folder.recipe.model.freeze_embeddings_epochs,
            prepared.side_parameters,
        )
        self.validator = Validator(prepared.model, prepared.validation, self.settings, accelerator, self.stop)
        self.attention = AttentionSamples(prepared.model, prepared.validation)
        self.progress = Progress(accelerator.num_processes, prepared.data_fingerprint)
        self.monitor, self.loss_watch = Monitor(folder, accelerator), LossWatch()

    def resume(self, checkpoint: Checkpoint) -> None:
        restore_optimizer(checkpoint, self.stepper)
        if self.prepared.model.encoder.tower.is_trainable:
            self.prepared.model.familiarity = None  # the first release kept an earlier epoch's in its checkpoints
        logger.info("resuming from %s", checkpoint.folder)
        self.progress = replace(checkpoint.progress, data_fingerprint=self.prepared.data_fingerprint)
        if self.progress.world_size != self.accelerator.num_processes and self.progress.step < self.stepper.last:
            self._restart_epoch()
        self.progress.world_size = self.accelerator.num_processes

    def _restart_epoch(self) -> None:
        progress, per_epoch = self.progress, self.stepper.per_epoch
        if progress.step % per_epoch:
            progress.step -= progress.step % per_epoch
            progress.history = [record for record in progress.history if record["step"] <= progress.step]
            progress.loss_sums, progress.summed_steps = {}, 0
        if self.accelerator.is_main_process:
            logger.warning(
                "the number of processes has changed from %d to %d, so training goes on from the start of epoch %d",
                progress.world_size,
                self.accelerator.num_processes,
                progress.step // per_epoch + 1,
            )

    def to_the_end(self) -> None:
        with self.stop:
            self.monitor.start(self.progress, self.stepper.last)
            try:
                while True:
                    if self._needs_validation():
                        self._validate()
                    if self.progress.step >= self.stepper.last or self._lost_patience():
                        return
                    self._finish_epoch()
            except StoppedError:
                self._save_checkpoint()
                cause = "Ctrl-C" if self.stop.was_interrupt else "SIGTERM"
                logger.info("stopped by %s after step %d; --resume goes on from there", cause, self.progress.step)
                raise

    def _needs_validation(self) -> bool:
        step = self.progress.step
        if step == 0:
            return self.prepared.start_competes and not self.progress.is_validated
        is_due = step % self.stepper.per_epoch == 0 or step >= self.stepper.last
        return is_due and not self.progress.is_validated

    def _lost_patience(self) -> bool:
        history, patience = self.progress.history, self.settings.patience
        return bool(history and patience and history[-1]["epoch"] - self._best(history)["epoch"] >= patience)

    def _best(self, records: Sequence[Record]) -> Record:
        """Of equal ones, the first."""
        signs = {name: -1 if name == "text_loss" else 1 for name in self.prepared.best_by}
        return max(records, key=lambda record: sum(sign * record["validation"][name] for name, sign in signs.items()))

    def _finish_epoch(self) -> None:
        progress, stepper = self.progress, self.stepper
        if progress.step % stepper.per_epoch == 0:
            progress.loss_sums, progress.summed_steps = {}, 0
        if stepper.model.encoder.tower.is_trainable:
            stepper.model.familiarity = None  # it is measured again for each best model
        with closing(stepper.batches(progress.step, self.stop)) as batches:
            for parts in batches:
                losses = stepper.take(progress.step, parts)
                self.monitor.step(progress.step, stepper.per_epoch, losses, stepper.rate(progress.step))
                progress.loss_sums = {name: progress.loss_sums.get(name, 0) + loss for name, loss in losses.items()}
                progress.step, progress.summed_steps = progress.step + 1, progress.summed_steps + 1
                is_warm = progress.step > self.settings.warmup_steps
                if self.accelerator.is_main_process and is_warm and losses.get("text"):
                    self.loss_watch.note(losses["text"], [part["labels"] for part in parts])
                if self._needs_validation():
                    return
                if is_early_look(progress.step, stepper.per_epoch):
                    self._look_at_samples()
                if progress.step % self.settings.save_steps == 0:
                    self._save_checkpoint()

    @torch.no_grad()
    def _look_at_samples(self) -> None:
        model, data, texts = self.prepared.model.eval(), self.prepared.validation, []
        with together():
            if self.accelerator.is_main_process:
                for part in torch.arange(min(_EARLY_STUDIES, len(data.studies))).split(_EARLY_BATCH):
                    inputs = send_to_device(image_inputs(data.batch(part.tolist())), self.accelerator.device)
                    with self.accelerator.autocast():
                        texts += data.processor.batch_decode(model.generate(**inputs))
                self.monitor.sampled(self.progress.step, data.studies, texts)

    def _validate(self) -> None:
        progress, per_epoch = self.progress, self.stepper.per_epoch
        epoch = math.ceil(progress.step / per_epoch)
        record: Record = {
            "epoch": epoch,
            "step": progress.step,
            "learning_rate": self.stepper.rate((epoch - 1) * per_epoch) if epoch else 0.0,
            "train_losses": {name: total / progress.summed_steps for name, total in progress.loss_sums.items()},
            "validation": self.validator(),
        }
        if not math.isfinite(record["validation"].get("text_loss", 0)):
            raise FloatingPointError(f"the validation loss is not finite after epoch {epoch}")
        progress.history.append(record)
        with together():
            if self.accelerator.is_main_process:
                saved = self.folder.best()  # a resumed run may find one from after its checkpoint
                if saved is None or self._best([saved, record]) is record:
                    self._save_best(record)
                self.folder.save_history(progress.history)
                is_best, studies = self._best(progress.history) is record, self.prepared.validation.studies
                self.monitor.validated(progress.history, is_best, studies, self.validator.texts)
        self._save_checkpoint()

    def _save_best(self, record: Record) -> None:
        prepared, model, first = self.prepared, self.prepared.model, self.progress.history[0]
        if model.familiarity is None:
            parts = self.folder.recipe.model
            model.familiarity = fit_familiarity(
                model,
                prepared.training,
                prepared.validation,
                self.settings.num_workers,
                self.accelerator.autocast,
                self.settings.familiarity_margin,
                base=parts.start_from if parts.freeze_tower else None,
            )
        start = {"start": first} if first["epoch"] == 0 else {}
        self.folder.save_best(model, prepared.training.processor, prepared.facts | start, record)
        if self.on_best:
            self.on_best()

    def _save_checkpoint(self) -> None:
        def write_model(folder: Path) -> None:
            self.folder.write_model(self.prepared.model, self.prepared.training.processor, folder)
            self.attention.save(folder)

        with together():
            if self.accelerator.is_main_process:
                keep = self.settings.keep_checkpoints
                save_checkpoint(self.folder.checkpoints, self.progress, self.stepper, keep, write_model)
