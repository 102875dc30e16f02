"""MIMIC-CXR's report files: where they are, and the few that its publisher's parser lists as irregular."""

import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from .archives import reading
from .folders import Download
from .report_sections import split_sections

ReportReader = Callable[[str], str | None]

_WITHOUT_FINDINGS = "58235663 50798377 54168089 53071062 56724958 54231141 53607029 52035334"
_CONCLUSION_UNDER = {
    "recommendations": "50913680 59768032 59067458 59087630 58157373 56482935 58375018",
    "examination": "59363654 53356173 50743547 59215320 55157853",
    "technique": "59279892 53202765 50808053",
    "indication": "57936451 50058765 51966317 55124749 54365831 54654948",
    "note": "56451190",
    "history": "51491012",
}
_EMPTY = set(_WITHOUT_FINDINGS.split())
_MISPLACED = {study: section for section, studies in _CONCLUSION_UNDER.items() for study in studies.split()}


def sections_of(study: str, report: str) -> dict[str, str]:
    if study in _EMPTY:
        return {}
    sections = split_sections(report)
    if _MISPLACED.get(study) in sections:
        sections.setdefault("impression", sections.pop(_MISPLACED[study]))
    return sections


def find_reports(download: Download, given: Path | None) -> Path | None:
    """The `files` folder that holds the reports, or else their zip file."""
    if given is not None:
        if given.is_file():
            return given
        download = Download(given)
    for folder in [download.folder, *download.all("files")]:
        if _holds_reports(folder):
            return folder
    return download.find("mimic-cxr-reports.zip")


def _holds_reports(folder: Path) -> bool:
    """The JPG release has the same folders without any report, so a few patients are enough to tell."""
    patients = zip(range(50), folder.glob("p[0-9][0-9]/p*"), strict=False)
    return any(any(patient.glob("s*.txt")) for _, patient in patients)


@contextmanager
def open_reports(source: Path) -> Iterator[ReportReader]:
    """A function from `p10/p10000001/s50000001` to that report's text, or to `None` if there is none."""
    if source.is_dir():
        yield lambda study: _read_file(f"{source}/{study}.txt")
        return
    with reading(source), zipfile.ZipFile(source) as archive:
        members = {member.filename.rpartition("/")[2]: member for member in archive.infolist()}

        def read(study: str) -> str | None:
            member = members.get(f"{study.rpartition('/')[2]}.txt")
            return None if member is None else _decode(archive.read(member))

        yield read


def _read_file(path: str) -> str | None:
    try:
        with open(path, "rb") as file:  # noqa: PTH123  a Path for each of 227,835 reports costs seconds
            return _decode(file.read())
    except FileNotFoundError:
        return None


def _decode(content: bytes) -> str:
    try:
        return content.decode("utf-8-sig").replace("\r\n", "\n")
    except UnicodeDecodeError:
        return content.decode("cp1252", "replace").replace("\r\n", "\n")
