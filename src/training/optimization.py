"""The optimiser and its schedule."""

import math

import torch
from transformers import PreTrainedModel

from .recipe import TrainingSection


def build_optimizer(model: PreTrainedModel, settings: TrainingSection) -> torch.optim.Optimizer:
    """The tower has its own rate. Biases, norms and the loss weights get no weight decay."""
    tower = set(model.encoder.tower.parameters())
    groups: dict[tuple[float, float], list[torch.nn.Parameter]] = {(settings.learning_rate, settings.weight_decay): []}
    for parameter in model.parameters():
        if parameter.requires_grad:
            rate = (settings.tower_learning_rate if parameter in tower else None) or settings.learning_rate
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
