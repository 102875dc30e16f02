"""A figure's modality: from ROCOv2's concepts, or from a caption's words."""

import re
from collections.abc import Sequence

_WORDS = {
    "CT": r"ct|cect|hrct|cta|mdct|tomograph\w*",
    "MRI": r"mr|mri|mra|mrcp|magnetic|weighted|flair",
    "X-ray": r"radiograph\w*|x-rays?|cxr|roentgen\w*|orthopantomo\w*|panoramic",
    "ultrasound": r"ultraso\w*|sonogra\w*|echocardio\w*|doppler|usg",
    "angiography": r"angiogra\w*|arteriogra\w*|venogra\w*",
}
_CONCEPTS = {
    "C0040405": "CT",
    "C0024485": "MRI",
    "C1306645": "X-ray",
    "C0041618": "ultrasound",
    "C0002978": "angiography",
    "C0032743": "PET",
}
_PATTERNS = {name: re.compile(rf"\b(?:{words})\b", re.IGNORECASE) for name, words in _WORDS.items()}


def modality_of(text: str) -> str | None:
    """The modality whose words occur in `text`, if there is exactly one."""
    named = [name for name, pattern in _PATTERNS.items() if pattern.search(text)]
    return named[0] if len(named) == 1 else None


def modality_of_concepts(concepts: Sequence[str]) -> str | None:
    """The modality that these UMLS concepts name, if there is exactly one."""
    named = {_CONCEPTS[concept] for concept in concepts if concept in _CONCEPTS}
    return named.pop() if len(named) == 1 else None
