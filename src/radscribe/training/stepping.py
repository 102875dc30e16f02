"""The optimiser, its schedule and one step. A model returns its own named losses, so any model will do."""

import inspect
import math
from collections import defaultdict
from collections.abc import Generator, Iterable, Mapping, Sequence
from contextlib import closing, nullcontext

import numpy as np
import torch
from accelerate import Accelerator
from accelerate.utils import send_to_device
from timm.layers import convert_sync_batchnorm
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from radscribe.modeling import RadscribeModel
from radscribe.modeling.layers import BatchLayout

from .add_ons import SideParameter, Stage
from .batches import Batch, Batcher, epoch_batches, load_batches, mixed_seed
from .processes import StopSignal, together
from .recipe import TrainingSection


def build_optimizer(
    model: RadscribeModel, settings: TrainingSection, others: Iterable[nn.Parameter] = ()
) -> torch.optim.Optimizer:
    """The tower and the rest of the encoder have their own rates. Biases, norms and loss weights get no decay."""
    rates = dict.fromkeys(model.encoder.parameters(), settings.encoder_learning_rate)
    if settings.head_learning_rate and hasattr(model.encoder, "label_head"):
        rates |= dict.fromkeys(model.encoder.label_head.parameters(), settings.head_learning_rate)
    rates |= dict.fromkeys(model.encoder.tower.parameters(), settings.tower_learning_rate)
    groups: dict[tuple[float, float], list[nn.Parameter]] = {(settings.learning_rate, settings.weight_decay): []}
    for parameter in (*model.parameters(), *others):
        if parameter.requires_grad:
            rate = rates.get(parameter) or settings.learning_rate
            groups.setdefault((rate, settings.weight_decay if parameter.ndim > 1 else 0.0), []).append(parameter)
    optimizer = torch.optim.AdamW if settings.optimizer == "adamw" else torch.optim.Adam
    return optimizer(
        [{"params": members, "lr": rate, "weight_decay": decay} for (rate, decay), members in groups.items()],
        fused=True,
    )


def rate_factor(step: int, steps_per_epoch: int, settings: TrainingSection) -> float:
    """The share of the learning rate at an optimiser step. `max_steps` stops a run and leaves its schedule alone."""
    warmup = min(1.0, (step + 1) / max(settings.warmup_steps, 1))
    if settings.schedule == "cosine":
        return warmup * (1 + math.cos(math.pi * step / (settings.epochs * steps_per_epoch))) / 2
    return warmup * settings.epoch_decay ** (step // steps_per_epoch)


class Likelihood:
    """The plain stage, in which the model learns its own losses."""

    def __init__(self, model: RadscribeModel, settings: TrainingSection) -> None:
        self.model, self.settings, self.epochs = model, settings, settings.epochs

    def rate_factor(self, step: int, steps_per_epoch: int) -> float:
        return rate_factor(step, steps_per_epoch, self.settings)

    def losses(self, wrapped: nn.Module, batch: Batch) -> dict[str, Tensor]:
        return wrapped(**{name: value for name, value in batch.items() if name != "studies"}).losses

    def total(self, losses: dict[str, Tensor]) -> Tensor:
        return self.model.total_loss(losses)


def batch_norms(module: nn.Module) -> list[nn.Module]:
    return [part for part in module.modules() if isinstance(part, _BatchNorm)]


def freeze_batch_norm(module: nn.Module) -> None:
    """Until the next `train()`, its statistics stay as they are, while its scales still learn."""
    for norm in batch_norms(module):
        norm.eval()


class Part(Batch):
    """What one process takes through the model at once, with the sizes that all have agreed on."""

    def __init__(self, batch: Batch, sizes: np.ndarray) -> None:
        super().__init__(batch)
        studies, lengths, self.tokens = sizes[0].tolist(), sizes[1], int(sizes[2].sum())
        views = batch["view_mask"].numpy().tolist() if "view_mask" in batch else None
        self.layout = BatchLayout(studies, int(lengths.max()), views)


class Stepper:
    """What a step does depends on its number alone: its batch, its learning rate and its random draws.

    So a run resumes exactly, and means the same on any number of processes.

    Args:
        later_stages: They follow the plain one.
        frozen_epochs: For so many epochs the word embeddings get no step of their own.
    """

    def __init__(
        self,
        model: RadscribeModel,
        data: Batcher,
        settings: TrainingSection,
        accelerator: Accelerator,
        later_stages: Sequence[Stage] = (),
        frozen_epochs: int = 0,
        side_parameters: Mapping[str, SideParameter] | None = None,
    ) -> None:
        self.data, self.settings, self.accelerator, self.frozen_epochs = data, settings, accelerator, frozen_epochs
        self.stages: list[Stage] = [Likelihood(model, settings), *later_stages]
        studies = len(data.epoch(0))
        self.per_epoch = max(studies // settings.batch_size, 1)
        planned = self.per_epoch * sum(stage.epochs for stage in self.stages)
        self.last = min(planned, self.settings.max_steps or planned)
        shares = accelerator.num_processes * self.settings.accumulation_steps
        size = min(settings.batch_size, studies)
        if size < shares:
            raise ValueError(f"a batch of {size} studies cannot fill {shares} shares (processes x accumulation_steps)")

        self.model = self._ready(model)
        self.takes_layout = "layout" in inspect.signature(model.forward).parameters
        self.side_parameters = dict(side_parameters or {})
        optimizer = build_optimizer(model, self.settings, (side.parameter for side in self.side_parameters.values()))
        self.rates = [group["lr"] for group in optimizer.param_groups]
        self.wrapped, self.optimizer = accelerator.prepare(model, optimizer)

    def _ready(self, model: RadscribeModel) -> RadscribeModel:
        tower = model.encoder.tower
        if self.settings.gradient_checkpointing:
            model.activation_checkpointing_enable()
        uses_batch = self.settings.batch_norm == "synchronised" and tower.is_trainable
        if uses_batch and self.accelerator.num_processes > 1 and batch_norms(tower):
            if self.accelerator.device.type == "cpu":
                raise ValueError("batch norm cannot be synchronised between CPU processes; set batch_norm to frozen")
            convert_sync_batchnorm(tower)
        return model

    def named_parameters(self) -> dict[str, nn.Parameter]:
        beside = {name: side.parameter for name, side in self.side_parameters.items()}
        return dict(self.model.named_parameters()) | beside

    def _stage(self, step: int) -> tuple[Stage, int]:
        """The stage that a step belongs to, and the step's number within it."""
        for stage in self.stages[:-1]:
            if step < stage.epochs * self.per_epoch:
                return stage, step
            step -= stage.epochs * self.per_epoch
        return self.stages[-1], step

    def rate(self, step: int) -> float:
        stage, stage_step = self._stage(step)
        return self.rates[0] * stage.rate_factor(stage_step, self.per_epoch)

    def batches(self, step: int, stop: StopSignal) -> Generator[list[Part], None, None]:
        """This process's part of each global batch from `step` to the end of its epoch, cut up for accumulation.

        One collective for each tells all processes of its sizes, and of a fault or a signal in any of them.
        """
        epoch, position = divmod(step, self.per_epoch)
        settings, rank, world = self.settings, self.accelerator.process_index, self.accelerator.num_processes
        seed, parts = mixed_seed(settings.seed, epoch), settings.accumulation_steps
        members = self.data.epoch(seed)
        studies = [self.data.studies[index % len(self.data.studies)] for index in members]
        whole = epoch_batches(studies, settings.batch_size, seed, settings.group_by_length)
        left = [[members[place] for place in batch] for batch in whole[position:][: self.last - step]]
        shares = [batch[part::parts][rank::world] for batch in left for part in range(parts)]
        loaded = load_batches(self.data, shares, settings.num_workers, stop, epoch, self.accelerator.device)
        with closing(loaded):
            for _ in left:
                sizes = np.zeros((parts, 3, world), int)  # the studies, the longest text and the tokens
                with together(sizes):
                    batches = [next(loaded) for _ in range(parts)]
                    for batch, own in zip(batches, sizes, strict=True):
                        own[:, rank] = *batch["labels"].shape, (batch["labels"].numpy() >= 0).sum()
                yield list(map(Part, batches, sizes))

    def take(self, step: int, parts: Sequence[Part]) -> dict[str, float]:
        """Returns the global batch's losses. If one is not finite in any process, all raise and no weight changes."""
        accelerator = self.accelerator
        torch.manual_seed(mixed_seed(self.settings.seed, step, accelerator.process_index, 1))
        self.wrapped.train()
        if self.settings.batch_norm == "frozen":
            freeze_batch_norm(self.model.encoder.tower)

        stage, stage_step = self._stage(step)
        if not stage_step:
            self.optimizer.state.clear()  # its running means are of another loss

        totals: defaultdict[str, Tensor] = defaultdict(lambda: torch.zeros((), device=accelerator.device))
        tokens, studies = sum(part.tokens for part in parts), sum(sum(part.layout.studies) for part in parts)
        for part in parts:
            by_tokens, by_studies = (
                part.tokens / tokens if tokens else 1 / len(parts),
                sum(part.layout.studies) / studies,
            )
            with nullcontext() if part is parts[-1] else accelerator.no_sync(self.wrapped):
                with accelerator.autocast():
                    losses = stage.losses(self.wrapped, self._on_device(part))
                losses = {name: loss * (by_tokens if name == "text" else by_studies) for name, loss in losses.items()}
                scaled = {name: loss * len(parts) for name, loss in losses.items()}
                accelerator.backward(stage.total(scaled) / len(parts))
            for name, loss in losses.items():
                totals[name] += loss.detach()

        for side in self.side_parameters.values():
            side.after_backward()
        if step // self.per_epoch < self.frozen_epochs:
            # Data parallelism would never see a parameter that started without `requires_grad`.
            self.model.get_input_embeddings().weight.grad = None
        norm = accelerator.clip_grad_norm_(self.named_parameters().values(), self.settings.max_grad_norm or math.inf)
        *values, size = accelerator.reduce(torch.stack([*totals.values(), norm]), "mean").tolist()
        # In float16 the scaler finds gradients that overflow, and passes over that step.
        if not math.isfinite(sum(values) + (0 if accelerator.scaler else size)):
            raise FloatingPointError(f"the loss or its gradient is not finite at step {step + 1}; try a lower rate")

        for group, rate in zip(self.optimizer.param_groups, self.rates, strict=True):
            group["lr"] = rate * stage.rate_factor(stage_step, self.per_epoch)
        self.optimizer.step()
        self.optimizer.zero_grad()
        for side in self.side_parameters.values():
            side.after_step()
        return dict(zip(totals, values, strict=True))

    def _on_device(self, part: Part) -> Batch:
        device = self.accelerator.device
        batch = send_to_device(dict(part), device, non_blocking=device.type == "cuda")
        return batch | {"layout": part.layout} if self.takes_layout else batch
