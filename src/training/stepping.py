"""One optimiser step. A model returns its own named losses, so nothing here depends on which one it is."""

import functools
import math
from collections import defaultdict
from collections.abc import Generator, Sequence
from contextlib import nullcontext

import torch
from accelerate import Accelerator
from accelerate.utils import send_to_device
from timm.layers import convert_sync_batchnorm
from torch import Tensor
from torch.nn.modules.batchnorm import _BatchNorm
from transformers import PreTrainedModel

from radscribe.processing.read_ahead import read_ahead

from .batches import Batch, Batcher, epoch_batches, mixed_seed
from .optimization import build_optimizer, rate_factor
from .recipe import Recipe, TrainingSection
from .self_critical import SelfCritical

_SECOND_WARMUP = 20


class Stepper:
    """What a step does depends on its number alone: its batch, its learning rate and its random draws.

    So a run resumes exactly, and means the same on any number of processes.
    """

    def __init__(self, model: PreTrainedModel, data: Batcher, recipe: Recipe, accelerator: Accelerator) -> None:
        self.data, self.settings, self.accelerator = data, recipe.training, accelerator
        self.frozen_epochs = recipe.model.freeze_embeddings_epochs
        self.per_epoch = max(len(data.studies) // self.settings.batch_size, 1)
        self.second_stage, self.first_stage_steps = recipe.self_critical, self.per_epoch * self.settings.epochs
        planned = self.first_stage_steps + self.per_epoch * self.second_stage.extra_epochs
        self.last = min(planned, self.settings.max_steps or planned)
        shares = accelerator.num_processes * self.settings.accumulation_steps
        if (size := min(self.settings.batch_size, len(data.studies))) < shares:
            raise ValueError(f"a batch of {size} studies cannot fill {shares} shares (processes x accumulation_steps)")

        self.model = self._ready(model)
        optimizer = build_optimizer(model.to(accelerator.device), self.settings)
        self.rates = [group["lr"] for group in optimizer.param_groups]
        self.wrapped, self.optimizer = accelerator.prepare(model, optimizer)

    def _ready(self, model: PreTrainedModel) -> PreTrainedModel:
        tower = model.encoder.tower
        if self.settings.gradient_checkpointing:
            model.activation_checkpointing_enable()
        uses_batch = self.settings.batch_norm == "synchronised" and any(p.requires_grad for p in tower.parameters())
        if (
            uses_batch
            and self.accelerator.num_processes > 1
            and any(isinstance(part, _BatchNorm) for part in tower.modules())
        ):
            if self.accelerator.device.type == "cpu":
                raise ValueError("batch norm cannot be synchronised between CPU processes; set batch_norm to frozen")
            convert_sync_batchnorm(tower)
        return model

    def rate(self, step: int) -> float:
        return self.rates[0] * self._rate_factor(step)

    def _rate_factor(self, step: int) -> float:
        if step < self.first_stage_steps:
            return rate_factor(step, self.per_epoch, self.settings)
        stage = self.second_stage
        plan = TrainingSection(epochs=stage.extra_epochs, schedule="cosine", warmup_steps=_SECOND_WARMUP)
        return rate_factor(step - self.first_stage_steps, self.per_epoch, plan) * stage.peak_rate / self.rates[0]

    @functools.cached_property
    def _self_critical(self) -> SelfCritical:
        return SelfCritical(self.model, self.data, self.second_stage)

    def batches(self, step: int) -> Generator[list[Batch], None, None]:
        """This process's part of each global batch from `step` to the end of its epoch, cut up for accumulation."""
        epoch, position = divmod(step, self.per_epoch)
        settings, world = self.settings, self.accelerator.num_processes
        seed, parts = mixed_seed(settings.seed, epoch), settings.accumulation_steps
        whole = epoch_batches(self.data.studies, settings.batch_size, seed, settings.group_by_length)

        def load(batch: list[int]) -> list[Batch]:
            shares = (batch[part::parts][self.accelerator.process_index :: world] for part in range(parts))
            return [self.data.batch(share, seed, many_edits=step >= self.first_stage_steps) for share in shares]

        return read_ahead(load, whole[position:][: self.last - step], settings.num_workers)

    def take(self, step: int, parts: Sequence[Batch]) -> dict[str, float]:
        """Returns the global batch's losses. If one is not finite in any process, all raise and no weight changes."""
        accelerator = self.accelerator
        torch.manual_seed(mixed_seed(self.settings.seed, step, accelerator.process_index, 1))
        self.wrapped.train()
        if self.settings.batch_norm == "frozen":
            self.model.encoder.tower.freeze_batch_norm()

        measure, total = self._likelihood, self.model.total_loss
        if step >= self.first_stage_steps:
            measure, total = self._self_critical.losses, self._self_critical.total
        if step == self.first_stage_steps:
            self.optimizer.state.clear()  # its running means are of another loss

        totals: defaultdict[str, Tensor] = defaultdict(lambda: torch.zeros((), device=accelerator.device))
        for part, (by_tokens, by_studies) in zip(parts, self._shares(parts), strict=True):
            with nullcontext() if part is parts[-1] else accelerator.no_sync(self.wrapped):
                with accelerator.autocast():
                    losses = measure(self.wrapped, send_to_device(part, accelerator.device))
                losses = {name: loss * (by_tokens if name == "text" else by_studies) for name, loss in losses.items()}
                scaled = {name: loss * len(parts) for name, loss in losses.items()}
                accelerator.backward(total(scaled) / len(parts))
            for name, loss in losses.items():
                totals[name] += loss.detach()

        if step // self.per_epoch < self.frozen_epochs:
            # Data parallelism would never see a parameter that started without `requires_grad`.
            self.model.get_input_embeddings().weight.grad = None
        norm = accelerator.clip_grad_norm_(self.model.parameters(), self.settings.max_grad_norm or math.inf)
        *values, size = accelerator.reduce(torch.stack([*totals.values(), norm]), "mean").tolist()
        # In float16 the scaler finds gradients that overflow, and passes over that step.
        if not math.isfinite(sum(values) + (0 if accelerator.scaler else size)):
            raise FloatingPointError(f"the loss or its gradient is not finite at step {step + 1}; try a lower rate")

        for group, rate in zip(self.optimizer.param_groups, self.rates, strict=True):
            group["lr"] = rate * self._rate_factor(step)
        self.optimizer.step()
        self.optimizer.zero_grad()
        return dict(zip(totals, values, strict=True))

    def _likelihood(self, wrapped: torch.nn.Module, batch: Batch) -> dict[str, Tensor]:
        return wrapped(**{name: value for name, value in batch.items() if name != "studies"}).losses

    def _shares(self, parts: Sequence[Batch]) -> list[list[float]]:
        """Each part's share of the global batch's tokens, and of its studies."""
        if len(parts) == 1:
            return [[1.0, 1.0]]
        own = [[int((part["labels"] >= 0).sum()), len(part["labels"])] for part in parts]
        counts = self.accelerator.reduce(torch.tensor(own, device=self.accelerator.device).float(), "sum")
        return (counts / counts.sum(0)).tolist()
