"""From which probability a finding is stated, below which it may be denied, and whether the head sees it at all."""

import logging
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from statistics import median_low
from typing import Any

import torch
from torch import Tensor

from radscribe.evaluation.clinical import auroc, has_enough_cases
from radscribe.modeling import ADCNetConfig
from radscribe.modeling.claim_codes import MISS_RATE, NO_FINDING

from .calibration import ErrorLimits

LEAST_STUDIES = 5  # of the normal ones, and of the abnormal ones
LEAST_AUROC = 0.7  # below it, a finding's hedges are right hardly more often than chance
_LEAST_CASES_TO_JUDGE = 10
_TRUE_HEDGES, _LEAST_HEDGES = 0.31, 30  # the share of hedged claims that should be true, where there are so many
_THRESHOLDS = [percent / 100 for percent in range(10, 96)]

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class HeldOut:
    """Calibrated probabilities of studies, each from a head that has not learned its patient.

    Args:
        probabilities, present, counted: (studies, findings): the head's view, the truth, and where that is known.
        sources: Each study's source as a number. A bound must hold in each source.
        is_main: Which studies are like those that the model is for. They alone set the operating points.
        measured_on: What the studies are, for the card.
        inherited: The findings that the head reads as the model that it started from did. They keep its thresholds.
        is_tuned: The head started from a calibrated one, whose choices stay unless these studies clearly show better.
    """

    probabilities: Tensor
    present: Tensor
    counted: Tensor
    sources: Tensor
    is_main: Tensor
    measured_on: str
    inherited: Collection[str] = ()
    is_tuned: bool = False

    def only(self, rows: Tensor) -> "HeldOut":
        tensors: dict[str, Any] = {name: each[rows] for name, each in vars(self).items() if isinstance(each, Tensor)}
        return replace(self, **tensors)


def _noise(cases: int) -> float:
    """About how far a share that is measured on so many cases lies from the true one."""
    return 0.5 / math.sqrt(max(cases, 1))


def inherited_findings(config: ADCNetConfig, cases: Tensor, miss_rate: float) -> list[str]:
    """Those with too few `cases` for a bound, where the model has been measured on more. It then knows better."""
    names = []
    for name, count in zip(config.finding_names, cases.tolist(), strict=True):
        if (earlier := config.rule_outs.get(name)) and earlier["cases"] > count:
            rate = max(miss_rate, earlier["miss_rate"]) or MISS_RATE
            if rule_out_threshold(range(count), rate) is None:
                names.append(name)
    return names


def choose_thresholds(
    config: ADCNetConfig, held_out: HeldOut, limits: ErrorLimits, groups: Mapping[str, Collection[str]]
) -> None:
    """`groups` are the vocabulary's broad statements, each with the findings that it denies."""
    choose_rule_outs(config, held_out, limits.miss_rate, groups)  # first, since it tells which findings are unseen
    choose_operating_points(config, held_out.only(held_out.is_main), limits.false_alarms)


# Stating a finding.


@dataclass(frozen=True)
class _Rates:
    f1: float
    precision: float
    recall: float
    abnormal_called_normal: float
    normal_called_abnormal: float
    hedged_precision: float
    hedged_claims: int


@dataclass(frozen=True)
class _Point:
    thresholds: list[float]
    expected_findings: float
    rates: _Rates


class _Studies:
    """What each choice of thresholds makes of some studies, by the rule of `study_thresholds`."""

    def __init__(self, held_out: HeldOut, config: ADCNetConfig) -> None:
        is_finding = torch.tensor([name != NO_FINDING for name in config.finding_names])
        self.plain_threshold = config.plain_threshold
        self.counted = held_out.counted & is_finding
        self.present = held_out.present & self.counted
        is_seen = torch.tensor([name not in config.unseen_findings for name in config.finding_names])
        self.probabilities = held_out.probabilities * (self.counted & is_seen)  # the others are never stated
        self.expected = (held_out.probabilities * is_finding).sum(1)
        self.abnormal = self.present.any(1)
        self.normal = self.counted.any(1) & ~self.abnormal
        self.gates = torch.cat([torch.zeros(1), self.expected[self.normal].sort().values + 1e-4])

    def best_point(
        self, false_alarms: float, true_hedges: float, fixed: Mapping[int, float], earlier: float | None
    ) -> _Point:
        """It calls at most this share of the normal studies abnormal, and within that has the best micro-F1.

        F1 alone is no safe guide: its best threshold calls half of the healthy patients ill.

        Args:
            true_hedges: The share of hedged claims that must be true too, which comes before F1.
            fixed: By their places, the findings that keep a threshold of their own.
            earlier: The threshold so far, which stays if another one's F1 is higher only by chance.
        """

        def rank(point: _Point) -> tuple[float, float, float]:
            rates = point.rates
            excess = max(rates.normal_called_abnormal - false_alarms, 1e-6)
            shortfall = max(true_hedges - rates.hedged_precision, 0) if rates.hedged_claims >= _LEAST_HEDGES else 0
            return -excess, -shortfall, rates.f1

        def point_at(threshold: float) -> _Point:
            return self._point([fixed.get(place, threshold) for place in range(self.present.shape[1])], false_alarms)

        best = max(map(point_at, _THRESHOLDS), key=rank)
        if earlier is not None:
            kept = point_at(earlier)
            if rank(kept)[0] >= rank(best)[0] and kept.rates.f1 >= best.rates.f1 - _noise(int(self.present.sum())):
                return kept
        return best

    def _point(self, thresholds: list[float], false_alarms: float) -> _Point:
        """With the lowest `expected_findings` that keeps to the share of false alarms."""
        weak = (self.probabilities >= torch.tensor(thresholds)) & (self.probabilities > 0)
        strong = weak & (self.probabilities >= self.plain_threshold)
        gated = self.expected[self.normal & weak.any(1) & ~strong.any(1)].sort().values
        alarms = strong[self.normal].any(1).sum() + len(gated) - torch.searchsorted(gated, self.gates)
        too_low = int((alarms > false_alarms * self.normal.sum()).sum())
        gate = float(self.gates[min(too_low, len(self.gates) - 1)])

        flagged = torch.where(self.expected[:, None] >= gate, weak, strong)
        hits, claims, cases = int((flagged & self.present).sum()), int(flagged.sum()), int(self.present.sum())
        called_abnormal = flagged.any(1).float()
        hedged = flagged & ~strong
        rates = _Rates(
            f1=2 * hits / (claims + cases),
            precision=hits / max(claims, 1),
            recall=hits / cases,
            abnormal_called_normal=1 - float(called_abnormal[self.abnormal].mean()),
            normal_called_abnormal=float(called_abnormal[self.normal].mean()),
            hedged_precision=int((hedged & self.present).sum()) / max(int(hedged.sum()), 1),
            hedged_claims=int(hedged.sum()),
        )
        return _Point(thresholds, gate, rates)


def choose_operating_points(config: ADCNetConfig, held_out: HeldOut, false_alarms: Mapping[str, float]) -> None:
    """One threshold serves all findings, since their probabilities are true. One without labels keeps its own."""
    studies = _Studies(held_out, config)
    if min(int(studies.abnormal.sum()), int(studies.normal.sum())) < LEAST_STUDIES:
        logger.warning("no operating points are chosen: they need %d normal and abnormal studies each", LEAST_STUDIES)
        for point in config.operating_points.values():
            point.pop("rates", None)
        return

    is_labelled = dict(zip(config.finding_names, studies.counted.any(0).tolist(), strict=True))
    facts = {"studies": int((studies.abnormal | studies.normal).sum()), "measured_on": held_out.measured_on}
    points: dict[str, dict[str, Any]] = {}
    for name, share in false_alarms.items():
        before = config.operating_points.get(name, {}).get("thresholds", config.thresholds.values())
        fixed = {
            place: 0.5 if finding == NO_FINDING else threshold
            for place, (finding, threshold) in enumerate(zip(config.finding_names, before, strict=True))
            if not is_labelled[finding] or finding in held_out.inherited
        }
        earlier = median_low(before) if held_out.is_tuned and name in config.operating_points else None
        best = studies.best_point(share, _TRUE_HEDGES if share <= false_alarms["balanced"] else 0.0, fixed, earlier)
        points[name] = {
            "thresholds": best.thresholds,
            "expected_findings": round(best.expected_findings, 4),
            "rates": {key: round(rate, 4) for key, rate in asdict(best.rates).items()} | facts,
        }
    config.finding_thresholds = points["balanced"].pop("thresholds")
    config.operating_points = points


# Denying a finding.


def rule_out_threshold(true_cases: Sequence[float], miss_rate: float) -> float | None:
    """On average at most `miss_rate` of new true cases score below it, if they resemble these.

    A new case is as likely to take any of the n + 1 places among n others, so it falls below the k-th lowest with a
    chance of k / (n + 1). `None` if there are too few cases even for the lowest.
    """
    rank = math.floor(miss_rate * (len(true_cases) + 1) + 1e-9)  # 0.29 * 100 is a hair below 29
    return sorted(true_cases)[rank - 1] if rank else None


@dataclass(frozen=True)
class _Cases:
    """One source's scores for a finding or a broad statement, in the studies with it and in those without."""

    true: list[float]
    absent: list[float]

    def auroc(self) -> float | None:
        present = torch.tensor([True] * len(self.true) + [False] * len(self.absent), dtype=torch.bool).numpy()
        if not has_enough_cases(present):
            return None
        return float(auroc(torch.tensor(self.true + self.absent).numpy(), present))


def choose_rule_outs(
    config: ADCNetConfig, held_out: HeldOut, miss_rate: float, groups: Mapping[str, Collection[str]]
) -> None:
    """Set `rule_outs` and `unseen_findings`. A broad statement is one more finding: any of its group.

    What the studies have no label for keeps its bound, unless that allows more misses than `miss_rate`. So does what
    is inherited, until the studies have enough cases for a bound of their own.
    """
    findings = [name for name in config.finding_names if name != NO_FINDING]
    members = {name: [name] for name in findings}
    for name, group in groups.items():
        if group and set(group) <= set(findings):  # or it would deny findings that the head does not know
            members.setdefault(name, [finding for finding in findings if finding in group])
    is_labelled = dict(zip(config.finding_names, held_out.counted.any(0).tolist(), strict=True))
    sources = [held_out.only(held_out.sources == source) for source in held_out.sources.unique()]

    bounds, unseen = {}, set(config.unseen_findings)
    for name, group in members.items():
        columns = [config.finding_names.index(finding) for finding in group]
        # The true cases of half of a group say nothing of the other half.
        is_whole = all(is_labelled[finding] for finding in group)
        cases = [_cases_of(source, columns) for source in sources] if is_whole else []
        has_enough = any(rule_out_threshold(each.true, miss_rate) is not None for each in cases)
        earlier = config.rule_outs.get(name)
        if earlier and earlier["miss_rate"] <= miss_rate and set(earlier.get("findings", group)) == set(group):
            if not has_enough and set(group) <= set(held_out.inherited):
                bounds[name] = earlier | {"inherited": True}
                continue
            if not any(is_labelled[finding] for finding in group):
                bounds[name] = earlier
                continue
        area = _mean_auroc(cases)
        was_judged = held_out.is_tuned and earlier and earlier.get("auroc") is not None
        doubt = _noise(sum(len(each.true) for each in cases)) if was_judged else 0.0
        if area is not None and abs(area - LEAST_AUROC) >= doubt:
            unseen = unseen | {name} if area < LEAST_AUROC else unseen - {name}
        is_blind = name in unseen or unseen.issuperset(group)
        bounds[name] = _bound(cases, 0.0 if is_blind else miss_rate, config.doubt_threshold if len(group) == 1 else 1.0)
        bounds[name] |= {"miss_rate": miss_rate, "auroc": area, "measured_on": held_out.measured_on}
        if name not in findings:
            bounds[name]["findings"] = group
    config.rule_outs, config.miss_rate = bounds, miss_rate
    config.unseen_findings = [name for name in findings if name in unseen]


def _cases_of(held_out: HeldOut, columns: list[int]) -> _Cases:
    scores = 1 - (1 - held_out.probabilities[:, columns].double()).prod(1)  # `chance_of_any` for every study
    counted = held_out.counted[:, columns]
    has_any = (held_out.present[:, columns] & counted).any(1)
    return _Cases(scores[has_any].tolist(), scores[counted.any(1) & ~has_any].tolist())


def _mean_auroc(sources: Sequence[_Cases]) -> float | None:
    """Within each source, since telling hospitals apart is not seeing a finding. `None` with too few cases."""
    areas = [(area, len(cases.true)) for cases in sources if (area := cases.auroc()) is not None]
    total = sum(count for _, count in areas)
    if total < _LEAST_CASES_TO_JUDGE:
        return None
    return round(sum(area * count for area, count in areas) / total, 4)


def _bound(sources: Sequence[_Cases], miss_rate: float, highest: float) -> dict[str, Any]:
    """Sources differ, so the threshold is the lowest of those with enough cases, and `cases` are that source's."""
    candidates = [
        (threshold, len(cases.true))
        for cases in sources
        if (threshold := rule_out_threshold(cases.true, miss_rate)) is not None
    ]
    most_cases = max((len(cases.true) for cases in sources), default=0)
    threshold, count = min(candidates, default=(0.0, most_cases))
    threshold = min(threshold, highest)
    absent = next((cases.absent for cases in sources if cases.absent), [])  # the main source's, if it has any
    denied = sum(score < threshold for score in absent) / max(len(absent), 1)
    return {"threshold": threshold, "cases": count, "absent_denied": round(denied, 4)}
