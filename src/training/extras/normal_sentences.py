"""The sentences with which reports say that something is normal, and which findings each of them rules out."""

import functools
import re

from radscribe.processing.claims import read_report
from radscribe.processing.text_cleaning import REDACTED
from radscribe.processing.vocabulary import Vocabulary

_IN_THE_LUNGS = (
    *("Atelectasis", "Consolidation", "Edema", "Lung Lesion", "Lung Opacity", "Pneumonia"),
    *("Scarring", "Interstitial Pattern"),
)
_IN_THE_PLEURA = ("Pleural Effusion", "Pneumothorax", "Pleural Other", "Blunted Costophrenic Angle")
_BONES = r"\b(?:bones?|bony|osseous|skeletal)\b"
# What a normal sentence with these words denies without naming it.
_IMPLIED = {
    r"\blungs?\b.*\b(?:clear|no acute)|\bclear\b.*\blungs?\b": _IN_THE_LUNGS,
    r"\b(?:opacit|air ?space|infiltrat|alveolar)": ("Lung Opacity", "Consolidation", "Pneumonia", "Atelectasis"),
    r"\bpleural (?:spaces?|surfaces?)": _IN_THE_PLEURA,
    r"\b(?:expanded|inflated|aerated|volumes?)\b": ("Low Lung Volumes", "Hyperinflation"),
    r"\b(?:heart|cardiac|cardio ?mediastin\w+)\b": ("Cardiomegaly",),
    r"mediastin": ("Enlarged Cardiomediastinum", "Hiatal Hernia", "Tortuous Aorta"),
    r"\baort": ("Tortuous Aorta", "Aortic Calcification"),
    r"\bvascul": ("Vascular Congestion", "Edema"),
    r"\bcostophrenic": ("Blunted Costophrenic Angle", "Pleural Effusion"),
    _BONES: ("Fracture",),
    rf"^(?!.*\b(?:acute|intact)\b).*{_BONES}|\bspine\b": ("Fracture", "Spine Degeneration", "Scoliosis"),
}
_IS_NORMAL = re.compile(r"\b(?:no|normal\w*|clear|unremarkable|intact|without|free of|negative)\b")
# No head looks at these, or the sentence leans on another one.
_NOT_MEASURED = re.compile(
    r"trachea|adenopathy|lymph|hil(?:a|ar|um)\b|abdom|peritone|soft tissue|diaphragm|\bage\b|foreign|tubercul"
    r"|\b(?:otherwise|specifically|other|additional|remain\w*|left|right|frontal|lateral|views?)\b"
)
_DISAGREES = re.compile(r"\bis no [\w ]*(?:ies|ions|ces)\b|\bare no [\w ]*(?:ity|ion|ax)\b")
_ALL_WELL = re.compile(
    r"(?:no (?:evidence of )?(?:acute|active)\b[\w ]*(?:abnormalit\w+|disease|findings?|process)|normal chest)\."
)


@functools.lru_cache(maxsize=100_000)
def ruled_out(sentence: str, vocabulary: Vocabulary) -> frozenset[str]:
    """Empty if the sentence says anything but that findings of the vocabulary are absent."""
    claims, text = read_report(sentence, vocabulary), sentence.casefold()
    says_more = claims.stated or claims.comparison or claims.measurement or REDACTED.search(text)
    if says_more or _NOT_MEASURED.search(text) or _DISAGREES.search(text) or not _IS_NORMAL.search(text):
        return frozenset()
    return claims.denied.union(*(names for pattern, names in _IMPLIED.items() if re.search(pattern, text)))


def says_all_is_well(impression: str) -> bool:
    return bool(_ALL_WELL.fullmatch(impression.casefold())) and not REDACTED.search(impression)
