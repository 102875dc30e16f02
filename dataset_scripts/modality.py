"""A figure's modality from ROCOv2's concepts, under the names that the reader of captions gives."""

from collections.abc import Sequence

_CONCEPTS = {
    "C0040405": "CT",
    "C0024485": "MRI",
    "C1306645": "X-ray",
    "C0041618": "ultrasound",
    "C0002978": "angiography",
    "C0032743": "PET",
}


def modality_of_concepts(concepts: Sequence[str]) -> str | None:
    """The modality that these UMLS concepts name, if there is exactly one."""
    named = {_CONCEPTS[concept] for concept in concepts if concept in _CONCEPTS}
    return named.pop() if len(named) == 1 else None
