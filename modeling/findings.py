"""ADCNet's findings: reading labels, the label loss, and deciding which findings count as present."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from .claim_codes import NO_FINDING, NamedFindings, finding_codes, point_codes
from .configuration_adcnet import ADCNetConfig

UNKNOWN = -2  # the label of a finding that a study's source does not record


class FindingCodes(NamedTuple):
    """What `finding_codes` gives, as tensors."""

    values: Tensor
    sides: Tensor


Findings = Tensor | NamedFindings | FindingCodes


def label_targets(labels: Tensor, config: ADCNetConfig) -> tuple[Tensor, Tensor]:
    """From labels (1 present, -1 uncertain, 0 or NaN neither, -2 unknown) to targets, and which of those count."""
    uncertain = labels == -1
    present = (labels == 1) | (uncertain & (config.uncertain_policy == "present"))
    return present, ~(uncertain & (config.uncertain_policy == "ignore")) & (labels != UNKNOWN)


def label_loss(logits: Tensor, labels: Tensor, config: ADCNetConfig) -> Tensor:
    """Each study's BCE, weighted so that a finding's present and absent cases count equally over the training set."""
    present, counted = label_targets(labels, config)
    losses = F.binary_cross_entropy_with_logits(logits.float(), present.float(), reduction="none")
    if config.finding_frequencies is not None:
        # The bound keeps one case of a very rare finding from swamping its batch.
        frequency = losses.new_tensor(config.finding_frequencies).clamp(0.01, 0.99)
        losses = losses * 0.5 / torch.where(present, frequency, 1 - frequency)
    return (losses * counted).mean(1)


def calibrated(logits: Tensor, config: ADCNetConfig) -> Tensor:
    """The head's logits as probabilities."""
    logits = logits.float()
    scales, offsets = logits.new_tensor(config.finding_scales or 1.0), logits.new_tensor(config.finding_offsets or 0.0)
    return (logits * scales + offsets).sigmoid()


def study_thresholds(probabilities: Tensor, config: ADCNetConfig, point: str | Tensor | None = None) -> Tensor:
    """(batch, findings). A weak sign counts in a study that looks abnormal as a whole, and not in one that does not.

    Args:
        point: An operating point's name, or its `point_codes`.
    """
    codes = point if isinstance(point, Tensor) else probabilities.new_tensor(point_codes(point, config))
    thresholds, expected = codes[:-1], codes[-1]
    is_finding = probabilities.new_tensor([name != NO_FINDING for name in config.finding_names])
    looks_abnormal = (probabilities * is_finding).sum(1, keepdim=True) >= expected
    return torch.where(looks_abnormal, thresholds, thresholds.clamp(min=config.plain_threshold))


def choose_states(flagged: Tensor, labels: Tensor | None, given: Tensor, config: ADCNetConfig) -> Tensor:
    """Which findings count as present: the caller's word first, then training's labels, then the head's `flagged`."""
    if labels is not None and config.label_source != "predicted":
        present, use_label = label_targets(labels, config)
        if config.label_source == "mix":
            use_label = use_label & (torch.rand(len(labels), 1, device=labels.device) < config.true_label_share)
        flagged = torch.where(use_label, present, flagged)
    states, names = (given == 1) | (given.isnan() & flagged), config.finding_names
    if NO_FINDING in names and (diseases := _diseases(config)):  # unless it is given, it follows from the rest
        own = names.index(NO_FINDING)
        states[:, own] = (given[:, own] == 1) | (given[:, own].isnan() & ~states[:, diseases].any(1))
    return states


def overrule(states: Tensor, supplied: Findings | None, config: ADCNetConfig) -> Tensor:
    """`states` under the caller's findings."""
    return choose_states(states, None, read_supplied(supplied, config, states.float())[0], config)


def read_supplied(supplied: Findings | None, config: ADCNetConfig, like: Tensor) -> tuple[Tensor, Tensor]:
    """The caller's findings, shaped as `like`: 1, 0 or NaN for each, and its place in `SIDES` or -1 for none."""
    names, studies = config.finding_names, like.shape[0]
    sides = torch.zeros_like(like, dtype=torch.long)
    if supplied is None:
        return torch.full_like(like, torch.nan), sides
    if isinstance(supplied, FindingCodes):
        values, sides = supplied
    elif isinstance(supplied, Tensor):
        if (values := supplied.to(like.device, torch.float32)).shape != (studies, len(names)):
            raise ValueError(f"findings has shape {(*values.shape,)}, not ({studies} studies, {len(names)} findings)")
        if not torch.compiler.is_exporting() and not ((values == 0) | (values == 1) | values.isnan()).all():
            raise ValueError("each finding must be 1 (present), 0 (absent) or NaN (left to the model)")
    else:
        values, sides = (torch.tensor(codes, device=like.device) for codes in finding_codes(supplied, config, studies))
    if config.claims and NO_FINDING in names:  # "No Finding" clears the diseases that are not set themselves
        is_disease = torch.tensor([place in _diseases(config) for place in range(len(names))], device=like.device)
        values = values.masked_fill((values[:, [names.index(NO_FINDING)]] == 1) & is_disease & values.isnan(), 0)
    return values, sides


def _diseases(config: ADCNetConfig) -> list[int]:
    others = (NO_FINDING, *config.device_findings)
    return [place for place, name in enumerate(config.finding_names) if name not in others]
