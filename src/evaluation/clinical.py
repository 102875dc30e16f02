"""Whether a text names the right findings, against labelled references or the indexers' coding."""

import re
from collections.abc import Mapping, Sequence

import numpy as np

from radscribe.processing.finding_labeller import FINDINGS, PATHOLOGIES

COMPETITION_FINDINGS = ("Atelectasis", "Cardiomegaly", "Consolidation", "Edema", "Pleural Effusion")

# How a MeSH entry of IU X-Ray's indexers starts, for the ten findings that they coded. The first four are common.
MESH_ENTRIES = {
    "Cardiomegaly": r"Cardiomegaly|Cardiac Shadow/.*enlarged",
    "Atelectasis": r"Pulmonary Atelectasis",
    "Pleural Effusion": r"Pleural Effusion",
    "Lung Opacity": r"Opacity|Infiltrate|Airspace Disease",
    "Pneumothorax": r"Pneumothorax|Hydropneumothorax|Hemopneumothorax",
    "Edema": r"Pulmonary Edema",
    "Consolidation": r"Consolidation",
    "Pneumonia": r"Pneumonia",
    "Fracture": r"Fractures",
    "Lung Lesion": r"Nodule/|Mass/",
}
CODED_FINDINGS = tuple(MESH_ENTRIES)

# For each source of truth, the sets of findings that are averaged over. The first is all that it covers.
LABEL_SETS: dict[str, tuple[tuple[str, ...], ...]] = {
    "clinical": (FINDINGS, COMPETITION_FINDINGS),
    "mesh": (CODED_FINDINGS, CODED_FINDINGS[:4]),
}
_MEASURES = ("precision", "recall", "f1")


def mesh_findings(entries: Sequence[str]) -> np.ndarray:
    """Which of `FINDINGS` a study's MeSH entries code."""
    return np.array(
        [name in MESH_ENTRIES and any(re.match(MESH_ENTRIES[name], e) for e in entries) for name in FINDINGS]
    )


def presence(labels: Sequence[Mapping[str, int | None]], uncertain: str) -> np.ndarray:
    """(studies, findings) booleans from labels of 1, 0, -1 and `None`."""
    counted = (1, -1) if uncertain == "present" else (1,)
    found = np.array([[row[name] in counted for name in FINDINGS] for row in labels])
    if uncertain == "absent":  # a study whose findings were all uncertain now has none
        doubtful = np.array([any(row[name] == -1 for name in PATHOLOGIES) for row in labels])
        found[:, FINDINGS.index("No Finding")] |= doubtful & ~found[:, _columns(PATHOLOGIES)].any(1)
    return found


def _columns(names: Sequence[str]) -> list[int]:
    return [FINDINGS.index(name) for name in names]


def clinical_statistics(source: str, said: np.ndarray, true: np.ndarray) -> np.ndarray:
    """A row per study: hits, claims and cases for each finding; per label set the study's own precision, recall and
    F1 and whether they are defined; whether it is abnormal and reported as normal, and whether it is abnormal.
    """
    counts = np.stack([said & true, said, true]).astype(float)  # (3, studies, findings)
    parts = list(counts)
    for names in LABEL_SETS[source]:
        hits, claims, cases = counts[..., _columns(names)].sum(-1)
        parts.append(np.stack([*_measures(hits, claims, cases), claims + cases > 0], axis=1))
    diseases = _columns([name for name in LABEL_SETS[source][0] if name in PATHOLOGIES])
    abnormal = true[:, diseases].any(1)
    parts.append(np.stack([abnormal & ~said[:, _columns(PATHOLOGIES)].any(1), abnormal], axis=1))
    return np.concatenate(parts, axis=1)


def true_findings(rows: np.ndarray) -> np.ndarray:
    """The cases in the rows of `clinical_statistics`."""
    return rows[:, 2 * len(FINDINGS) : 3 * len(FINDINGS)]


def clinical_scores(source: str, sums: np.ndarray) -> dict[str, np.ndarray]:
    """Scores from summed rows. A name with slashes is `source/finding/measure`."""
    size = len(FINDINGS)
    counts = np.stack(np.split(sums[..., : 3 * size], 3, axis=-1))
    each = _measures(*counts)
    scores = {}
    for index, names in enumerate(LABEL_SETS[source]):
        columns = _columns(names)
        examples = sums[..., 3 * size + 4 * index :][..., :4]
        micro = _measures(*counts[..., columns].sum(-1))
        for position, measure in enumerate(_MEASURES):
            scores[f"{source}_micro_{measure}_{len(names)}"] = micro[position]
            scores[f"{source}_macro_{measure}_{len(names)}"] = each[position][..., columns].mean(-1)
            scores[f"{source}_example_{measure}_{len(names)}"] = share(examples[..., position], examples[..., 3])
    scores[f"{source}_abnormal_as_normal"] = share(sums[..., -2], sums[..., -1])
    for name in LABEL_SETS[source][0]:
        for measure, values in zip((*_MEASURES, "cases"), (*each, counts[2]), strict=True):
            scores[f"{source}/{name}/{measure}"] = values[..., FINDINGS.index(name)]
    return scores


def _measures(hits: np.ndarray, claims: np.ndarray, cases: np.ndarray) -> tuple[np.ndarray, ...]:
    """Precision, recall and F1, each 0 where it is undefined, as in the papers."""
    return tuple(np.nan_to_num(share(a, b)) for a, b in ((hits, claims), (hits, cases), (2 * hits, claims + cases)))


def share(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    """`part / whole`, and NaN where there is no whole."""
    return part / np.where(whole > 0, whole, np.nan)
