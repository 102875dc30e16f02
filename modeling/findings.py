"""ADCNet's findings: reading labels, the label loss, and deciding which findings count as present."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from .configuration_adcnet import ADCNetConfig

Findings = Tensor | Mapping[str, bool | str] | Sequence[Mapping[str, bool | str]]

NO_FINDING = "No Finding"
UNKNOWN = -2  # the label of a finding that a study's source does not record
SIDES = (None, "left", "right", "bilateral")
_GIVEN_SIDES = {side: place for place, side in enumerate(SIDES) if side} | {"unspecified": -1}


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


def study_thresholds(probabilities: Tensor, config: ADCNetConfig, operating_point: str | None = None) -> Tensor:
    """(batch, findings). A weak sign counts in a study that looks abnormal as a whole, and not in one that does not."""
    if operating_point is not None and operating_point not in config.operating_points:
        known = ", ".join(config.operating_points) or "none; `radscribe calibrate` makes them"
        raise ValueError(f"no operating point {operating_point!r}; this model has: {known}")
    point = config.operating_points.get(operating_point or "balanced", {})
    thresholds = probabilities.new_tensor(point.get("thresholds", list(config.thresholds.values())))
    is_finding = probabilities.new_tensor([name != NO_FINDING for name in config.finding_names])
    looks_abnormal = (probabilities * is_finding).sum(1, keepdim=True) >= point.get("expected_findings", 0.0)
    return torch.where(looks_abnormal, thresholds, thresholds.clamp(min=config.plain_threshold))


def choose_states(flagged: Tensor, labels: Tensor | None, given: Tensor, config: ADCNetConfig) -> Tensor:
    """Which findings count as present: the caller's word first, then training's labels, then the head's `flagged`."""
    if labels is not None and config.label_source != "predicted":
        present, use_label = label_targets(labels, config)
        if config.label_source == "mix":
            use_label = use_label & (torch.rand(len(labels), 1, device=labels.device) < config.true_label_share)
        flagged = torch.where(use_label, present, flagged)
    states, names = torch.where(given.isnan(), flagged, given == 1), config.finding_names
    if NO_FINDING in names and (diseases := _diseases(config)):  # unless it is given, it follows from the rest
        own = names.index(NO_FINDING)
        states[:, own] = torch.where(given[:, own].isnan(), ~states[:, diseases].any(1), states[:, own])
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
    if isinstance(supplied, Tensor):
        values = supplied.float()
    else:
        rows = [_checked(row, config) for row in ([supplied] * studies if isinstance(supplied, Mapping) else supplied)]
        codes = [[1 if isinstance(row.get(n), str) else row.get(n) for n in names] for row in rows]
        values = torch.tensor([[torch.nan if code is None else float(code) for code in row] for row in codes])
        sides = sides.new_tensor(
            [[_GIVEN_SIDES.get(v, 0) if isinstance(v := row.get(n), str) else 0 for n in names] for row in rows]
        )
    if values.shape != (studies, len(names)):
        raise ValueError(f"findings has shape {tuple(values.shape)}, not ({studies} studies, {len(names)} findings)")
    if not torch.compiler.is_exporting() and not ((values == 0) | (values == 1) | values.isnan()).all():
        raise ValueError("each finding must be 1 (present), 0 (absent) or NaN (left to the model)")
    values = values.to(like.device)
    if config.claims and NO_FINDING in names:  # "No Finding" clears the diseases that are not set themselves
        is_disease = torch.tensor([place in _diseases(config) for place in range(len(names))], device=like.device)
        values = values.masked_fill((values[:, [names.index(NO_FINDING)]] == 1) & is_disease & values.isnan(), 0)
    return values, sides


def _diseases(config: ADCNetConfig) -> list[int]:
    others = (NO_FINDING, *config.device_findings)
    return [place for place, name in enumerate(config.finding_names) if name not in others]


def _checked(row: Mapping[str, bool | str], config: ADCNetConfig) -> Mapping[str, bool | str]:
    names, sides = config.finding_names, _GIVEN_SIDES if config.claims else ()
    if not isinstance(row, Mapping) or any(isinstance(value, str) and value not in sides for value in row.values()):
        also = ", or to left, right, bilateral or unspecified" if sides else ""
        raise ValueError(f"findings must map names to True or False{also}, as in {{{names[0]!r}: True}}")
    if unknown := [name for name in row if name not in names]:
        raise ValueError(f"unknown finding {unknown[0]!r}; this model has: {', '.join(names)}")
    if unsided := [name for name, value in row.items() if isinstance(value, str) and name not in config.sided_findings]:
        raise ValueError(f"{unsided[0]} has no side, so set it to True")
    return row
