"""What a DICOM file's header says about the file's place in its study."""

import io
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .dicom_reading import is_dicom, open_dicom
from .dicom_values import numbers_of, text_of
from .dicom_views import position_of

_SECONDARY_CAPTURE = "1.2.840.10008.5.1.4.1.1.7"
_SHEET = re.compile(
    r"\bdos(?:e|is)[ _]?(?:rep|info|rec|sheet|summ|page|screen|prot|ber)|patient protocol|exam protocol"
)
_SCREEN = re.compile(r"screen ?save|(?<!low )(?<!low-)\bdose\b")


@dataclass(frozen=True)
class Header:
    """The first four fields can identify a patient, and reach an output only on request.

    Args:
        is_capture: It is a picture that software or a scanner of film made, and not a modality's own image.
        is_sheet: It says that it is a page of text, such as a dose report.
        is_raw: It is meant for processing, and not to be looked at.
    """

    study: str
    instance: str
    accession: str
    patient: str
    position: str
    number: float
    has_pixels: bool
    tags: dict[str, str]
    is_capture: bool
    is_sheet: bool
    is_raw: bool


def read_dataset(source: Path | bytes) -> Any:
    """All but the pixels, or `None` for a file that is not DICOM."""
    with io.BytesIO(source) if isinstance(source, bytes) else source.open("rb") as file:
        return open_dicom(file, stop_before_pixels=True) if is_dicom(file.read(132)) else None


def read_header(source: Path | bytes) -> Header | None:
    """`None` for a file that is not DICOM or is damaged. `read_image` says what is wrong with it."""
    try:
        return None if (dataset := read_dataset(source)) is None else _header(dataset)
    except Exception:  # pydicom raises many types on damaged files
        return None


def _header(dataset: Any) -> Header:
    is_capture = text_of(dataset, "SOPClassUID").startswith(_SECONDARY_CAPTURE)
    kind = " ".join(text_of(dataset, keyword) for keyword in ("SeriesDescription", "ImageType")).lower()
    stored_as = getattr(dataset, "file_meta", {}).get("MediaStorageSOPClassUID")
    return Header(
        study=text_of(dataset, "StudyInstanceUID"),
        instance=text_of(dataset, "SOPInstanceUID"),
        accession=text_of(dataset, "AccessionNumber"),
        patient=text_of(dataset, "PatientID"),
        position=position_of(dataset),
        number=next((number for number in numbers_of(dataset, "InstanceNumber") if number == number), 0),
        has_pixels="Rows" in dataset or "Image Storage" in getattr(stored_as, "name", ""),  # it may be cut short
        tags={keyword: text_of(dataset, keyword).upper() for keyword in ("Modality", "BodyPartExamined")},
        is_capture=is_capture,
        is_sheet=bool(_SHEET.search(kind) or (is_capture and _SCREEN.search(kind))),
        is_raw=text_of(dataset, "PresentationIntentType") == "FOR PROCESSING",
    )
