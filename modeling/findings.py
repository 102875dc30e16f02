"""ADCNet's findings: reading labels, choosing the states that ACFF sees, and the label loss."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from .configuration_adcnet import ADCNetConfig

Findings = Tensor | Mapping[str, bool] | Sequence[Mapping[str, bool]]

NO_FINDING = "No Finding"


def label_targets(labels: Tensor, config: ADCNetConfig) -> tuple[Tensor, Tensor]:
    """Turn labels (1 present, -1 uncertain, 0 or NaN neither) into boolean targets and a mask of those that count."""
    uncertain = labels == -1
    present = (labels == 1) | (uncertain & (config.uncertain_policy == "present"))
    return present, ~(uncertain & (config.uncertain_policy == "ignore"))


def label_loss(logits: Tensor, labels: Tensor, config: ADCNetConfig) -> Tensor:
    """Each study's BCE, weighted so that a finding's present and absent cases count equally over the training set."""
    present, counted = label_targets(labels, config)
    losses = F.binary_cross_entropy_with_logits(logits.float(), present.float(), reduction="none")
    if config.finding_frequencies is not None:
        # The bound keeps one case of a very rare finding from swamping its batch.
        frequency = losses.new_tensor(config.finding_frequencies).clamp(0.01, 0.99)
        losses = losses * 0.5 / torch.where(present, frequency, 1 - frequency)
    return (losses * counted).mean(1)


def choose_states(
    probabilities: Tensor, labels: Tensor | None, supplied: Findings | None, config: ADCNetConfig
) -> Tensor:
    """Which findings count as present: the caller's word first, then training's labels, then the head."""
    states = probabilities >= probabilities.new_tensor(list(config.thresholds.values()))
    if labels is not None and config.label_source != "predicted":
        present, use_label = label_targets(labels, config)
        if config.label_source == "mix":
            use_label = use_label & (torch.rand(len(labels), 1, device=labels.device) < config.true_label_share)
        states = torch.where(use_label, present, states)
    return overrule(states, supplied, config)


def overrule(states: Tensor, supplied: Findings | None, config: ADCNetConfig) -> Tensor:
    """Apply the caller's findings. Unless it is one of them, "No Finding" follows from the rest."""
    names = config.finding_names
    values = torch.full(states.shape, torch.nan) if supplied is None else _as_tensor(supplied, config, states.shape[0])
    values = values.to(states.device)
    states = torch.where(values.isnan(), states, values == 1)
    pathologies = [place for place, name in enumerate(names) if name not in (NO_FINDING, *config.device_findings)]
    if NO_FINDING in names and pathologies:
        own = names.index(NO_FINDING)
        states[:, own] = torch.where(values[:, own].isnan(), ~states[:, pathologies].any(1), states[:, own])
    return states


def _as_tensor(supplied: Findings, config: ADCNetConfig, studies: int) -> Tensor:
    names = config.finding_names
    if isinstance(supplied, Tensor):
        values = supplied.float()
    else:
        rows = [supplied] * studies if isinstance(supplied, Mapping) else supplied
        for row in rows:
            if not isinstance(row, Mapping) or any(isinstance(value, str) for value in row.values()):
                raise ValueError(f"findings must map names to True or False, as in {{{names[0]!r}: True}}")
            if unknown := [name for name in row if name not in names]:
                raise ValueError(f"unknown finding {unknown[0]!r}; this model has: {', '.join(names)}")
        values = torch.tensor([[torch.nan if row.get(n) is None else float(row[n]) for n in names] for row in rows])
    if values.shape != (studies, len(names)):
        raise ValueError(f"findings has shape {tuple(values.shape)}, not ({studies} studies, {len(names)} findings)")
    if not torch.compiler.is_exporting() and not ((values == 0) | (values == 1) | values.isnan()).all():
        raise ValueError("each finding must be 1 (present), 0 (absent) or NaN (left to the model)")
    return values
