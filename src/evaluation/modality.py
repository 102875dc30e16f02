"""A caption's modality, read from its words by one rule for prediction and reference."""

import re
from collections.abc import Sequence

import numpy as np

_WORDS = {
    "CT": r"ct|cect|hrct|cta|mdct|tomograph\w*",
    "MRI": r"mr|mri|mra|mrcp|magnetic|weighted|flair",
    "X-ray": r"radiograph\w*|x-rays?|cxr|roentgen\w*|orthopantomo\w*|panoramic",
    "ultrasound": r"ultraso\w*|sonogra\w*|echocardio\w*|doppler|usg",
    "angiography": r"angiogra\w*|arteriogra\w*|venogra\w*",
}
_PATTERNS = {name: re.compile(rf"\b(?:{words})\b", re.IGNORECASE) for name, words in _WORDS.items()}


def modality_of(text: str) -> str | None:
    """The modality whose words occur in `text`, if there is exactly one."""
    named = [name for name, pattern in _PATTERNS.items() if pattern.search(text)]
    return named[0] if len(named) == 1 else None


def modality_statistics(predictions: Sequence[str], wanted: Sequence[str | None]) -> np.ndarray:
    """A row per study: whether the modality is right, and whether the reference has one."""
    pairs = zip(predictions, wanted, strict=True)
    return np.array([[name is not None and modality_of(text) == name, name is not None] for text, name in pairs], float)
