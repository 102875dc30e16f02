"""From a region head's maps to zones and boxes. Each finding gets a few numbers, and only if it has earned them.

The maps have learned only whether a finding is there and in which lung, so their own training studies serve here.
"""

from collections import defaultdict
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from radscribe.dataset_scripts.study import Study
from radscribe.evaluation.clinical import coded_claims
from radscribe.modeling import ADCNetConfig
from radscribe.modeling.adcnet_claims import RegionHead, map_heights, zone_logits
from radscribe.modeling.claim_codes import ZONES, map_centre
from radscribe.processing.reader import read_report
from radscribe.processing.vocabulary import Vocabulary
from radscribe.training.batches import Batcher

from .calibration import fit_weights
from .probe import has_features
from .regions import CachedViews

_MOST_STUDIES = 5000
_LEAST_CASES = 20
_ZONE_PULL, _BOX_PULL = 0.05, 0.02
# Elsewhere a zone is part of the finding's name, as the base is of an effusion's.
_HAVE_ZONES = ("Atelectasis", "Lung Opacity", "Consolidation", "Pneumonia", "Lung Lesion", "Granuloma", "Scarring")


@torch.no_grad()
def fit_places(head: RegionHead, data: Batcher, config: ADCNetConfig) -> None:
    """Set `zone_fits` and `box_fits`. A finding with too few cases here keeps what it has."""
    vocabulary = data.processor.get_vocabulary()
    zones: defaultdict[str, list[tuple[float, int]]] = defaultdict(list)
    boxes: defaultdict[str, list[list[float]]] = defaultdict(list)
    with_boxes = [study for study in data.studies if study.details.get("boxes")]
    with_text = [study for study in data.studies if study.text and not study.details.get("boxes")]
    studies = [study for study in with_text[:_MOST_STUDIES] if _zones_of(study, vocabulary)]
    studies = [study for study in studies + with_boxes[:_MOST_STUDIES] if all(has_features(data, study.images))]
    views = CachedViews(head.eval(), data, studies)
    maps = (each for batch in views.stacked(views.chunks) for each in head(*batch).maps.cpu())
    for study, study_maps in zip(studies, maps if studies else (), strict=True):
        by_name = dict(zip(config.finding_names, study_maps, strict=True))
        if not study_maps.any():  # it has no frontal view
            continue
        heights = dict(zip(config.finding_names, map_heights(study_maps[None])[0].tolist(), strict=True))
        for name, zone in _zones_of(study, vocabulary).items():
            if name in heights:
                zones[name].append((heights[name], ZONES.index(zone) if zone in ZONES else 0))
        for box in study.details.get("boxes") or ():
            if (name := box["finding"]) in by_name:
                boxes[name].append(_box_row(box, by_name[name][0].tolist(), name in config.sided_findings))

    fits = {
        name: _zone_fit(cases, config.zone_threshold) for name, cases in zones.items() if len(cases) >= _LEAST_CASES
    }
    config.zone_fits = {name: fit for name, fit in (config.zone_fits | fits).items() if fit}
    config.box_fits |= {name: _box_fit(rows) for name, rows in boxes.items() if len(rows) >= _LEAST_CASES}


def _zones_of(study: Study, vocabulary: Vocabulary) -> dict[str, str]:
    """The indexers' coding wins over the report's words."""
    zones: dict[str, str] = {}
    for claims in (read_report(study.text, vocabulary).findings, coded_claims(study.details.get("mesh") or ())):
        zones |= {name: claim.zone for name, claim in claims.items() if claim.zone and name in _HAVE_ZONES}
    return zones


def _zone_fit(cases: list[tuple[float, int]], threshold: float) -> list[float]:
    """Empty unless it is sure of enough cases, and right as often as it is sure."""
    heights, zones = (torch.tensor(column) for column in zip(*cases, strict=True))

    def logits(fit: Tensor) -> Tensor:
        return zone_logits(heights[:, None], fit[None])[:, 0]

    fit = fit_weights(lambda fit: F.cross_entropy(logits(fit), zones, reduction="sum"), torch.zeros(4), _ZONE_PULL)
    chance, best = logits(fit).softmax(-1).max(-1)
    is_right = (best == zones)[(chance >= threshold) & (best > 0)]
    has_earned = len(is_right) >= _LEAST_CASES and float(is_right.float().mean()) >= threshold
    return [round(value, 4) for value in fit.tolist()] if has_earned else []


def _box_row(box: dict[str, Any], regions: list[float], is_sided: bool) -> list[float]:
    """The middle of the map and of the box, across and down, and the box's size. All are as `box_of` measures them."""
    across, down = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
    side = ("left" if across > 0.5 else "right") if is_sided else None
    return [*map_centre(regions, side)[1:], 1 - across if side == "left" else across, down, box["width"], box["height"]]


def _box_fit(rows: list[list[float]]) -> list[float]:
    """A line for each axis, from the map's middle to the box's, and the median size."""
    maps, middles, sizes = np.split(np.array(rows), 3, axis=1)
    off_centre = maps - maps.mean(0)
    slopes = (off_centre * (middles - middles.mean(0))).sum(0) / (np.square(off_centre).sum(0) + _BOX_PULL)
    starts = np.median(middles - slopes * maps, axis=0)
    return np.concatenate([starts, slopes, np.median(sizes, axis=0)]).round(4).tolist()
