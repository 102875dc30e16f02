"""Between words and numbers: what a caller tells an encoder, and what its heads claim.

This file imports no tensor library, so that an ONNX folder runs on it too. `config` is a model's, or has its fields.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

NO_FINDING = "No Finding"
SIDES = (None, "left", "right", "bilateral")
ZONES = (None, "upper", "middle", "lower")
# A report may deny the first, is silent on the second, hedges the third and states the last.
CERTAINTIES = ("unlikely", "unsure", "possible", "likely")
MISS_RATE = 0.1  # by default, the share of a finding's true cases in which it may be denied
NOT_CLAIMED = "other"  # a facet's value for an image that is none of the rest
_FACET_THRESHOLD = 0.7
PLAIN_BOX_FIT = (0.0, 0.0, 1.0, 1.0, 0.25, 0.25)  # a quarter of the picture each way, around the middle of the map

NamedFindings = Mapping[str, bool | str] | Sequence[Mapping[str, bool | str]]
NamedFacets = Mapping[str, str] | Sequence[Mapping[str, str]]

HEDGED = 0.5  # the code of a finding that the caller calls possible
# The words that a caller can give a finding in place of True, with their codes.
GIVEN_WORDS = {
    **{side: (1.0, place) for place, side in enumerate(SIDES) if side},
    "unspecified": (1.0, -1),
    "possible": (HEDGED, -1),
    **{f"possible {side}": (HEDGED, place) for place, side in enumerate(SIDES) if side},
}


def check_steerable(findings: Any, config: Any) -> None:
    if findings is not None and not config.follows_findings:
        raise ValueError("this model has use_acff=False, so findings cannot steer its report")


def finding_codes(findings: NamedFindings, config: Any, studies: int) -> tuple[list[list[float]], list[list[int]]]:
    """For each study and finding: 1, `HEDGED`, 0 or NaN; and its place in `SIDES`, or -1 if it is to have no side."""
    names = config.finding_names
    rows = [_coded(row, config) for row in ([findings] * studies if isinstance(findings, Mapping) else findings)]
    if len(rows) != studies:
        raise ValueError(
            f"findings has shape {(len(rows), len(names))}, not ({studies} studies, {len(names)} findings)"
        )
    codes = [[row.get(name, (math.nan, 0)) for name in names] for row in rows]
    return [[value for value, _ in row] for row in codes], [[side for _, side in row] for row in codes]


def _coded(row: Mapping[str, bool | str], config: Any) -> dict[str, tuple[float, int]]:
    names, words = config.finding_names, GIVEN_WORDS if config.claims else {}
    if not isinstance(row, Mapping) or any(isinstance(value, str) and value not in words for value in row.values()):
        also = ", or to left, right, bilateral or unspecified, or to possible with or without a side" if words else ""
        raise ValueError(f"findings must map names to True or False{also}, as in {{{names[0]!r}: True}}")
    codes = {}
    for name, value in row.items():
        if name not in names:
            raise ValueError(f"unknown finding {name!r}; this model has: {', '.join(names)}")
        if isinstance(value, str):
            if value != "possible" and name not in config.sided_findings:
                raise ValueError(f"{name} has no side, so set it to True")
            codes[name] = words[value]
        elif value is not None and not math.isnan(value):
            if value not in (0, 1):
                raise ValueError("each finding must be 1 (present), 0 (absent) or NaN (left to the model)")
            codes[name] = (float(value), 0)
    return codes


def point_codes(operating_point: str | None, config: Any) -> list[float]:
    """An operating point's threshold for each finding, and then its `expected_findings`."""
    if operating_point is not None and operating_point not in config.operating_points:
        known = ", ".join(config.operating_points) or "none; `radscribe calibrate` makes them"
        raise ValueError(f"no operating point {operating_point!r}; this model has: {known}")
    point = config.operating_points.get(operating_point or "balanced", {})
    return [*point.get("thresholds", config.thresholds.values()), point.get("expected_findings", 0.0)]


def is_verified(detail: str | None, known: Any, config: Any) -> bool:
    """Whether the caption is to say the claims and nothing else."""
    if detail not in (None, "verified", "full"):
        raise ValueError(f"detail is 'verified' or 'full', not {detail!r}")
    if not config.claims and (known is not None or detail == "verified"):
        raise ValueError("this model has no heads for claims, so it writes only the full caption and takes no facts")
    return bool((detail or config.detail) == "verified")


def facet_codes(known: NamedFacets, config: Any, studies: int) -> list[list[int]]:
    """For each image and facet, a value's place plus 1, or 0. A value also settles a facet that it implies."""
    rows = [known] * studies if isinstance(known, Mapping) else known
    if len(rows) != studies or not all(isinstance(row, Mapping) for row in rows):
        raise ValueError("known must map facets to values, as in {'modality': 'CT'}, once or for each image")
    claims = []
    for row in rows:
        needs = (need for facet in row for need in config.facet_needs.get(facet, {}).items())
        places = dict.fromkeys(config.facets, 0)
        for facet, value in ({other: values[0] for other, values in needs if len(values) == 1} | dict(row)).items():
            if facet not in config.facets:
                raise ValueError(f"unknown facet {facet!r}; this model has: {', '.join(config.facets)}")
            values = {name.casefold(): name for name in config.facets[facet] if name != NOT_CLAIMED}
            if str(value).casefold() not in values:
                raise ValueError(f"unknown {facet} {value!r}; this model has: {', '.join(values.values())}")
            places[facet] = config.facets[facet].index(values[value.casefold()]) + 1
        claims.append(list(places.values()))
    return claims


def describe_findings(
    encoding: Any, study: int, config: Any, may_deny: bool = True, may_side: bool = True
) -> dict[str, dict[str, Any]]:
    """One study's findings, for a result: what may be said of each. The decoder may have been told more.

    A finding that is `given` is the caller's word, and one that is not `assessed` is one that the head cannot see.
    Only one that is `ruled_out` may be denied. Only one that the head itself flags has a `zone` or a `box`.

    Args:
        may_deny, may_side: Whether the images can support a denial or a zone, and a side. The caller's word needs
            neither.
    """
    count = len(config.finding_names)
    probabilities, thresholds = encoding.finding_probabilities[study].tolist(), encoding.thresholds[study].tolist()
    given = _study_row(encoding, "given_findings", study) or [math.nan] * count
    given_sides = _study_row(encoding, "given_sides", study) or [0] * count
    graded = _study_row(encoding, "claims", study) or _graded(
        probabilities, encoding.finding_states[study], given, config
    )
    maps: Any = getattr(encoding, "finding_maps", None)

    claims = {}
    for place, name in enumerate(config.finding_names):
        if name == NO_FINDING:
            continue
        probability, is_given = probabilities[place], not math.isnan(given[place])
        is_assessed = is_given or name not in config.unseen_findings
        certainty = CERTAINTIES[graded[place][0]] if is_assessed else "unsure"
        has_side = is_assessed and (may_side or given_sides[place] > 0)
        if is_given:
            is_ruled_out = given[place] == 0
        else:
            is_ruled_out = may_deny and certainty == "unlikely" and probability < _rule_out_threshold(name, config)
        _, side, *zone = graded[place]
        is_seen = not is_given and certainty in ("possible", "likely")
        has_box = is_seen and maps is not None and (name in getattr(config, "box_fits", ()) or side > 0)
        claims[name] = {
            "probability": probability,
            "threshold": round(thresholds[place], 6),
            "certainty": certainty,
            "side": SIDES[side] if has_side else None,
            "zone": ZONES[zone[0]] if zone and is_seen and may_deny else None,
            "box": box_of(maps[study][place].tolist(), name, SIDES[side], config) if has_box else None,
            "ruled_out": is_ruled_out,
            "assessed": is_assessed,
            "given": is_given,
        }
    return claims


def box_of(maps: Sequence[Sequence[float]], name: str, side: str | None, config: Any) -> dict[str, Any] | None:
    """A finding's `view`, and its `x`, `y`, `width` and `height` as shares of the square that the model saw.

    A fit holds where the box's centre starts across and down, how far it follows the map's, and the box's size. That
    of a finding with sides is for the picture's left half, and is mirrored for the other.

    Args:
        maps: For each view, the finding's weight in each region.
    """
    view = max(range(len(maps)), key=lambda each: max(maps[each]))
    if not any(maps[view]):
        return None
    halves: list[str | None] = [None]
    if name in config.sided_findings:
        heavier = max(("right", "left"), key=lambda half: map_centre(maps[view], half)[0])
        halves = ["right", "left"] if side == "bilateral" else [side or heavier]
    x, y, across, down, width, height = getattr(config, "box_fits", {}).get(name, PLAIN_BOX_FIT)
    columns, rows = [], []
    for half in halves:
        _, map_x, map_y = map_centre(maps[view], half)
        middle_x, middle_y = x + across * map_x, y + down * map_y
        middle_x = 1 - middle_x if half == "left" else middle_x
        columns += [middle_x - width / 2, middle_x + width / 2]
        rows += [middle_y - height / 2, middle_y + height / 2]
    left, top, right, bottom = max(min(columns), 0), max(min(rows), 0), min(max(columns), 1), min(max(rows), 1)
    return {"view": view, "x": left, "y": top, "width": right - left, "height": bottom - top}


def map_centre(regions: Sequence[float], side: str | None) -> tuple[float, float, float]:
    """A map's weight on one of the patient's sides, or on both, and its middle there: across and down, from 0 to 1.

    The patient's left is the picture's right half, and is measured from the right edge. Weights count by their square,
    so that the middle lies near the peak.
    """
    grid, weight, squares, across, down = math.isqrt(len(regions)), 0.0, 1e-30, 0.0, 0.0
    for place, value in enumerate(regions):
        row, column = divmod(place, grid)
        column = grid - 1 - column if side == "left" else column
        if side is None or column < grid // 2:
            weight, squares = weight + value, squares + value**2
            across, down = across + value**2 * (column + 0.5), down + value**2 * (row + 0.5)
    return weight, across / squares / grid, down / squares / grid


def rule_outs_of(claims: Mapping[str, Mapping[str, Any]], config: Any, may_deny: bool = True) -> dict[str, bool]:
    """Whether a text may deny each finding and broad statement that has a bound on false denials for this study.

    What the caller has cleared needs no bound. `claims` are from `describe_findings`, with the same `may_deny`.
    """
    verdicts = {}
    for name, claim in claims.items():
        if claim["ruled_out"] or (may_deny and claim["assessed"] and _rule_out_threshold(name, config) > 0):
            verdicts[name] = claim["ruled_out"]
    for name, bound in config.rule_outs.items():
        if "findings" not in bound or not claims.keys() >= set(bound["findings"]):
            continue
        group = [claims[finding] for finding in bound["findings"]]
        if all(claim["given"] and claim["ruled_out"] for claim in group):
            verdicts[name] = True
        elif may_deny and bound["threshold"] > 0:
            is_suspected = any(claim["assessed"] and claim["certainty"] != "unlikely" for claim in group)
            chance = chance_of_any(claim["probability"] for claim in group if not claim["given"])
            verdicts[name] = not is_suspected and chance < bound["threshold"]
    return verdicts


def chance_of_any(probabilities: Iterable[float]) -> float:
    """A broad statement's score, from those of its findings."""
    return 1 - math.prod(1 - probability for probability in probabilities)


def _rule_out_threshold(name: str, config: Any) -> float:
    """Without a measured one, nothing is denied."""
    return config.rule_outs[name]["threshold"] if name in config.rule_outs else 0.0


def _study_row(encoding: Any, name: str, study: int) -> list[Any] | None:
    rows = getattr(encoding, name, None)
    return None if rows is None else rows[study].tolist()


def _graded(probabilities: list[float], states: Any, given: list[float], config: Any) -> list[tuple[int, int]]:
    """As `grade` gives them, for a model whose encoder makes no claims. It knows no sides."""
    certainties = []
    for probability, is_present, word in zip(probabilities, states.tolist(), given, strict=True):
        if is_present:
            is_plain = word == 1 or (math.isnan(word) and probability >= config.plain_threshold)
            certainties.append("likely" if is_plain else "possible")
        else:
            certainties.append("unsure" if math.isnan(word) and probability >= config.doubt_threshold else "unlikely")
    return [(CERTAINTIES.index(certainty), 0) for certainty in certainties]


def describe_facets(encoding: Any, study: int, config: Any) -> dict[str, dict[str, Any]]:
    """One image's facets, for a result. `value` is the claim, and `seen` what the head alone is sure of."""
    chances = iter(encoding.facet_probabilities[study].tolist())
    rows = zip(config.facets.items(), encoding.claims[study].tolist(), encoding.seen[study].tolist(), strict=True)
    return {
        facet: {
            "value": (None, *values)[claim],
            "seen": (None, *values)[seen],
            "probabilities": {value: next(chances) for value in values},
            "threshold": facet_threshold(facet, config),
        }
        for (facet, values), claim, seen in rows
    }


def facet_threshold(facet: str, config: Any) -> float:
    """The probability from which a facet's likeliest value is claimed."""
    return config.facet_thresholds.get(facet, _FACET_THRESHOLD)
