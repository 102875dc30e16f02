"""MIMIC-CXR (Johnson et al., 2019): the JPG release, the DICOM release, or R2Gen's annotation."""

import logging
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from tqdm import tqdm

from radscribe.processing.dicom_headers import read_header
from radscribe.processing.dicom_views import position_named

from .annotation import read_annotation
from .collection import Collection
from .folders import Download, beside, by_stem, images_below, stem
from .mimic_reports import find_reports, open_reports, sections_of
from .splits import seeded_split, split_named
from .study import Study, View
from .tables import iterate_table

_SECTIONS = ("indication", "comparison", "findings", "impression")
_IDS = ["dicom_id", "study_id", "subject_id"]

logger = logging.getLogger(__name__)


@dataclass(slots=True)
class _Listed:
    """A study as a table lists it. R2Gen's entries bring their `findings` along."""

    subject: str
    split: str
    findings: str = ""
    images: list[str] = field(default_factory=list)


def read_mimic_cxr(collection: Collection) -> None:
    """A study's id is its `study_id`, and its group is its `subject_id`."""
    given = collection.options.reports and beside(collection.folder, collection.options.reports)
    if given and not given.exists():
        raise FileNotFoundError(f"{given}: no such folder or file")
    own = Download(collection.folder)
    download = Download(collection.folder, given) if given and given.is_dir() else own
    reports = find_reports(own, given)

    if annotation := own.find("annotation.json"):
        collection.layout, listed = "R2Gen", _read_r2gen(annotation)
        if reports is None and collection.options.target not in (None, "findings"):
            raise ValueError(f"{annotation}: it holds no impressions; pass the reports' folder or zip as `reports`")
    else:
        listed = _read_tables(collection, download)
    if reports is None and (given or not annotation):
        raise FileNotFoundError(
            f"{given or collection.folder}: found no reports. MIMIC-CXR-JPG has none: pass mimic-cxr-reports.zip, or "
            "the folder that it was unpacked to, as `reports`"
        )
    collection.label_table = download.table("mimic-cxr-2.0.0-chexpert")
    collection.study_key = lambda study_id: study_id.removeprefix("s")
    listed = {study: entry for study, entry in listed.items() if entry.split in collection.wanted}

    images = _ImageFinder(own, download.table("mimic-cxr-2.0.0-metadata"))
    progress = tqdm(_sections(listed, reports, bool(annotation)), "indexing", len(listed), leave=False, disable=None)
    for study, sections in progress:
        entry = listed[study]
        if sections is None:
            collection.dropped["no report"].append(study)
            continue
        text = collection.target_text(sections)
        if not text and collection.options.target == "both":
            text = sections.get("last_paragraph", "")
        views = images.views(_study_folder(study, entry), entry.images) if text else []
        columns = {name: sections.get(name, "") for name in (_SECTIONS if reports else ["findings"])}
        collection.add(entry.split, Study.of_columns(study, views, text, entry.subject, **columns))


def _study_folder(study: str, entry: _Listed) -> str:
    return f"p{entry.subject[:2]}/p{entry.subject}/s{study}"


def _sections(
    listed: dict[str, _Listed], reports: Path | None, from_annotation: bool
) -> Iterator[tuple[str, dict[str, str] | None]]:
    if reports is None:
        yield from ((study, {"findings": entry.findings}) for study, entry in listed.items())
        return
    with open_reports(reports) as read:
        for study, entry in listed.items():
            report = read(_study_folder(study, entry))
            sections = None if report is None else sections_of(study, report)
            yield study, ((sections or {}) | {"findings": entry.findings} if from_annotation else sections)


def _read_tables(collection: Collection, download: Download) -> dict[str, _Listed]:
    official, records = download.table("mimic-cxr-2.0.0-split"), download.table("cxr-record-list")
    if (table := official or records) is None:
        raise FileNotFoundError(
            f"{collection.folder}: found no mimic-cxr-2.0.0-split.csv.gz, cxr-record-list.csv.gz or annotation.json"
        )
    collection.layout = "PhysioNet"
    listed: dict[str, _Listed] = {}
    for row in iterate_table(table, [*_IDS, "split"] if official else _IDS):
        split = split_named(row["split"], row.place) if official else ""
        entry = listed.setdefault(row["study_id"], _Listed(row["subject_id"], split))
        if (entry.subject, entry.split) != (row["subject_id"], split):
            raise ValueError(f"{row.place}: an earlier row gives this study another patient or split")
        entry.images.append(row["dicom_id"])
    if not official:
        logger.warning(
            "%s has no mimic-cxr-2.0.0-split.csv.gz (it comes with the JPG release), so the split is a seeded 7:1:2 "
            "by patient and not the official one",
            collection.folder,
        )
        splits = seeded_split((entry.subject for entry in listed.values()), collection.options.split_seed)
        for entry in listed.values():
            entry.split = splits[entry.subject]
    return listed


def _read_r2gen(annotation: Path) -> dict[str, _Listed]:
    """Its entries are images. The path is the one place that surely names the patient and the study."""
    listed: dict[str, _Listed] = {}
    for split, entries in read_annotation(annotation).items():
        for entry in entries:
            for path in entry.get("image_path") or [""]:
                if not (match := re.search(r"p(\d{3,})[/\\]s(\d+)[/\\]", path)):
                    raise ValueError(f"{annotation}: the image_path of {entry['id']} is not pXX/pSUBJECT/sSTUDY/FILE")
                study = listed.setdefault(match[2], _Listed(match[1], split, " ".join(entry["report"].split())))
                study.images.append(stem(path))
    return listed


class _ImageFinder:
    """A study's files and their positions: from the metadata table, or else from DICOM headers."""

    def __init__(self, download: Download, metadata: Path | None) -> None:
        roots = [folder for folder in (download.folder, *download.all("files", "images")) if any(folder.glob("p??/"))]
        self.roots = sorted(map(str, roots), key=lambda root: "jpg" not in root.lower())  # quicker to read than DICOM
        self.positions: dict[str, str] = {}
        for row in iterate_table(metadata, ["dicom_id", "ViewPosition"]) if metadata else []:
            position = position_named(row["ViewPosition"] or row.get("ViewCodeSequence_CodeMeaning") or "")
            self.positions[row["dicom_id"]] = position

    def views(self, study_folder: str, names: list[str]) -> list[View]:
        files: dict[str, str] = {}
        for root in self.roots:
            if not all(name in files for name in names):
                files = by_stem(images_below(f"{root}/{study_folder}", depth=1)) | files
        return [View(name, files.get(name), self._position(name, files.get(name))) for name in dict.fromkeys(names)]

    def _position(self, name: str, file: str | None) -> str:
        if name not in self.positions and file and file.endswith(".dcm") and (header := read_header(Path(file))):
            return header.position
        return self.positions.get(name, "unknown")
