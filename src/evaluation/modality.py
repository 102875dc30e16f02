"""Whether a caption names its reference's modality."""

from collections.abc import Sequence

import numpy as np

from radscribe.dataset_scripts.modality import modality_of


def modality_statistics(predictions: Sequence[str], wanted: Sequence[str | None]) -> np.ndarray:
    """A row per study: whether the modality is right, and whether the reference has one."""
    pairs = zip(predictions, wanted, strict=True)
    return np.array([[name is not None and modality_of(text) == name, name is not None] for text, name in pairs], float)
