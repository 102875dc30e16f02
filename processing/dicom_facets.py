"""What a DICOM header says of its image, in the words of the captioner's facets."""

import re
from typing import Any

import numpy as np

from .dicom_values import numbers_of, text_of

FACETS_KEY = "facets"  # in a read image's `info`

_MODALITIES = {
    **dict.fromkeys(("CR", "DX", "DR", "RG", "PX", "IO"), "X-ray"),
    **dict.fromkeys(("PT", "NM"), "nuclear medicine"),
    **{"CT": "CT", "MR": "MRI", "US": "ultrasound", "XA": "angiography", "MG": "mammography", "RF": "fluoroscopy"},
}
# A term that spans two regions, such as CHESTABDOMEN, does not say which one this image shows.
_BODY_PARTS = {
    r"HEAD|BRAIN|SKULL|ORBIT|FACE": {"region": "head and neck", "head part": "head"},
    r"NECK|THYROID|CAROTID|LARYNX": {"region": "head and neck", "head part": "neck"},
    r"HEADNECK|JAW|MAXILLA": {"region": "head and neck"},
    r"CHEST|THORAX|LUNG|RIB": {"region": "chest"},
    r"HEART|CORONARYARTERY": {"region": "chest", "chest part": "heart"},
    r"BREAST": {"region": "chest", "chest part": "breast"},
    r"ABDOMEN|LIVER|PANCREAS|SPLEEN|KIDNEY|STOMACH|GALLBLADDER": {
        "region": "abdomen and pelvis",
        "trunk part": "abdomen",
    },
    r"PELVIS|BLADDER|PROSTATE|UTERUS|OVARY": {"region": "abdomen and pelvis", "trunk part": "pelvis"},
    r"ABDOMENPELVIS|COLON": {"region": "abdomen and pelvis"},
    r"[CTLS]{0,2}SPINE": {"region": "spine or limb", "bone part": "spine"},
    r"HIP": {"region": "spine or limb", "bone part": "hip"},
    r"SHOULDER|ARM|HUMERUS|ELBOW|FOREARM|WRIST|HAND|FINGER|THIGH|FEMUR|KNEE|LEG|ANKLE|FOOT|TOE|EXTREMITY": {
        "region": "spine or limb",
        "bone part": "limb",
    },
}
_PLANES = ("sagittal", "coronal", "axial")  # by the patient's axis that stands on the image
_LEAST_ALIGNMENT = 0.85  # the cosine of about 30 degrees; a slice that is tilted further is oblique


def stated_facets(header: Any) -> dict[str, str]:
    """Only the words above come out, never a tag's own text."""
    facets = {}
    if modality := _MODALITIES.get(text_of(header, "Modality").upper()):
        facets["modality"] = modality
    part = text_of(header, "BodyPartExamined").upper()
    facets |= next((own for pattern, own in _BODY_PARTS.items() if re.fullmatch(pattern, part)), {})
    if modality in ("CT", "MRI") and (plane := _plane(header)):
        facets["plane"] = plane
    return facets


def _plane(header: Any) -> str | None:
    if len(cosines := numbers_of(header, "ImageOrientationPatient")) != 6:
        return None
    normal = np.abs(np.cross(cosines[:3], cosines[3:]))
    return _PLANES[normal.argmax()] if normal.max() >= _LEAST_ALIGNMENT else None
