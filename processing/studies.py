"""A study's images: who they belong to, which claims they can support, and finding them in an export."""

import hashlib
import io
import itertools
import json
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from PIL import Image

from .dicom import (
    Header,
    frontal_first,
    is_dicom,
    open_dicom,
    read_header,
    standard_term,
    text_of,
    view_of,
)
from .images import IMAGE_SUFFIXES, ImageError, open_image, read_reduced

Files = dict[Path, Header | None]
Tags = tuple[str, ...]
MeantFor = Mapping[str, Sequence[str]]  # for DICOM keywords, the values that a model is for; empty for any image

MOST_VIEWS = 32

# Fields of a `Header`, with their names in a message. No single one can be trusted: equipment and anonymisers reuse
# UIDs, and clerks reuse ids.
_PATIENT = {"patient": "Patient ID", "issuer": "issuer of the Patient ID", "name": "name", "birth_date": "birth date"}
_VISIT = {"study": "Study Instance UID", "accession": "accession number", "study_date": "study date"}

# Stored results hold identities, so this list never changes.
_IDENTITY_TAGS = (
    "PatientID",
    "PatientName",
    "PatientBirthDate",
    "AccessionNumber",
    "StudyDate",
    "StudyInstanceUID",
    "SOPInstanceUID",
)

_SAYS_NOTHING = ("", "OT", "SC")  # "other" and "secondary capture"
_TAG_NAMES = {"Modality": "modality", "BodyPartExamined": "body part"}
_TURNS = ("as it is", "after a quarter turn anticlockwise", "after a half turn", "after a quarter turn clockwise")
_COPY = "a second copy of an image"
_NAMED = 3  # of the files that one folder has for one reason
_LEAST_COLOUR = 8  # the mean gap between a pixel's channels, of 255; a scan of a film can be slightly tinted
_THUMBNAIL = 32
_MOST_COMPRESSION_LOSS = 1.0  # the mean gap between the thumbnails of an image and its compressed copy, of 255


def study_identity(sources: Iterable[str | os.PathLike[str] | bytes], label: str = "") -> str:
    """32 hexadecimal digits that follow a study's content and tags, wherever its files lie. They reveal neither.

    A picture has no tags, so its file's name, without the folder, stands for them.

    Args:
        label: Its id in a table, which may list the same images twice.
    """
    images = sorted(map(_image_identity, sources))
    return hashlib.sha256(json.dumps([label, images]).encode()).hexdigest()[:32]


def _image_identity(source: str | os.PathLike[str] | bytes) -> list[str]:
    name = "" if isinstance(source, bytes) else Path(source).name
    try:
        with io.BytesIO(source) if isinstance(source, bytes) else open_image(source) as file:
            if not file.seek(0, os.SEEK_END):  # it is empty, or a device that never ends
                return [str(source)]
            file.seek(0)
            if is_dicom(file.read(132)) and (identity := _dicom_identity(file)):
                return identity
            file.seek(0)
            return [name, hashlib.file_digest(file, "sha256").hexdigest()]  # type: ignore[call-overload]
    except (OSError, ValueError):  # reading it as an image gives the cause
        return [str(source)]


def _dicom_identity(file: BinaryIO) -> list[str] | None:
    """An archive rewrites other parts of the header with each export."""
    try:
        dataset = open_dicom(file)
        tags = [text_of(dataset, keyword) for keyword in _IDENTITY_TAGS]
        return [*tags, hashlib.sha256(dataset.PixelData).hexdigest()]
    except Exception:  # pydicom raises many types on damaged files
        return None


def patient_of(header: Header) -> Tags:
    return tuple(getattr(header, name) for name in _PATIENT)


def visit_of(header: Header) -> Tags:
    """The tags of the patient and of the examination."""
    return tuple(getattr(header, name) for name in _PATIENT | _VISIT)


def are_one_patient(headers: Iterable[Header | None]) -> bool:
    return _differing_tag(list(headers), _PATIENT) is None


def disagreement(headers: Iterable[Header | None]) -> str | None:
    """Why these images are not of one patient's one examination. A tag that is blank contradicts none."""
    headers = list(headers)
    if tag := _differing_tag(headers, _PATIENT):
        return f"belong to different patients, since the {tag} differs"
    if tag := _differing_tag(headers, _VISIT):
        return f"belong to different studies, since the {tag} differs"
    return None


def _differing_tag(headers: Sequence[Header | None], tags: Mapping[str, str]) -> str | None:
    for name, words in tags.items():
        if len({getattr(header, name) for header in headers if header} - {""}) > 1:
            return words
    return None


def check_view_count(count: int, is_for_one_image: bool) -> None:
    if not count:
        raise ValueError("a study needs at least one image")
    if count > MOST_VIEWS:
        raise ValueError(f"the study has {count} views, and the limit is {MOST_VIEWS}")
    if is_for_one_image and count > 1:
        raise ValueError(f"this model captions one image at a time, and the study has {count}")


def foreign_tags(tags: Mapping[str, str], meant_for: MeantFor) -> dict[str, str]:
    """The tags of an image that say it is of a kind that the model is not meant for."""
    return {
        keyword: tags[keyword]
        for keyword, wanted in meant_for.items()
        if tags.get(keyword, "") not in _SAYS_NOTHING
        and not any(standard_term(term) in tags[keyword] for term in wanted)
    }


def _tag_in_words(keyword: str, value: str) -> str:
    stated = value if re.fullmatch(r"[A-Z_ ]{1,16}", value) else "another"  # free text could name anyone
    return f"DICOM {_TAG_NAMES[keyword]} {stated}"


@dataclass(frozen=True)
class ViewFacts:
    """What is known of a view beside its pixels: from its header or its table, and then from the model's checks.

    Args:
        notes: The faults of its header.
        seen: The part that the model sees, as shares of the image: left, top, right, bottom.
        is_unlike: It is unlike the training images.
        looks_inverted, looks_turned: It is read as it is all the same, since the model is not sure how to mend it.
        was_inverted, turns: How it was set right. The turns are anticlockwise quarters.
    """

    tags: Mapping[str, str] = field(default_factory=dict)
    notes: Sequence[str] = ()
    is_lateral: bool = False
    is_child: bool = False
    seen: Sequence[float] = (0.0, 0.0, 1.0, 1.0)
    is_unlike: bool = False
    is_mirrored: bool = False
    is_partial: bool = False
    looks_inverted: bool = False
    looks_turned: bool = False
    was_inverted: bool = False
    turns: int = 0

    def box_as_given(self, box: Mapping[str, Any]) -> dict[str, Any]:
        """From shares of the upright square that the model saw, to shares of the image as it was given."""
        x, y, width, height = (box[key] for key in ("x", "y", "width", "height"))
        for _ in range(self.turns):
            x, y, width, height = 1 - y - height, x, height, width
        left, top, right, bottom = self.seen
        across, down = right - left, bottom - top
        edges = {"x": left + x * across, "y": top + y * down, "width": width * across, "height": height * down}
        return {"view": box["view"]} | {key: round(share, 3) for key, share in edges.items()}


def can_support_denials(views: Sequence[ViewFacts]) -> bool:
    """The bounds on false denials hold for an adult's whole frontal view, the right way round."""
    if any(view.is_child or view.is_unlike or view.looks_inverted or view.looks_turned for view in views):
        return False
    return any(not (view.is_lateral or view.is_partial) for view in views)


def can_support_sides(views: Sequence[ViewFacts]) -> bool:
    return not any(view.is_mirrored or view.looks_turned for view in views)


def view_warnings(views: Sequence[ViewFacts], meant_for: MeantFor) -> Iterator[str]:
    for number, view in enumerate(views, start=1):
        image = f"View {number}" if len(views) > 1 else "The image"
        yield from (f"{image} {remark}." for remark in _remarks(view, meant_for))


def _remarks(view: ViewFacts, meant_for: MeantFor) -> Iterator[str]:
    if view.is_unlike:
        cause = ". It may be inverted: the model expects bone to be bright" if view.looks_inverted else ""
        yield f"is unlike those that the model was trained on, so the text may mean nothing{cause}"
    else:
        remarks = {
            "was inverted, so the model read its negative, in which bone is bright": view.was_inverted,
            f"was turned, so the model read it {_TURNS[view.turns]}": view.turns,
            "looks inverted: the model expects bone to be bright": view.looks_inverted,
            "looks turned and could not be set upright, so it supports no denial and no side": view.looks_turned,
            "looks mirrored, or shows a real dextrocardia, so it supports no side": view.is_mirrored,
            "seems to show only part of the chest, so it supports no denial": view.is_partial,
        }
        yield from (remark for remark, holds in remarks.items() if holds)
    for keyword, value in foreign_tags(view.tags, meant_for).items():
        yield f"has the {_tag_in_words(keyword, value)}, which the model was not trained on"
    yield from (f"has a fault in its header: {note}" for note in view.notes)


@dataclass
class Selection:
    """`studies` are lists of files, the frontal view first. `passed_over` has the reason for every other file."""

    studies: list[list[Path]] = field(default_factory=list)
    passed_over: dict[Path, str] = field(default_factory=dict)

    def account(self) -> Iterator[str]:
        """A line for each folder and reason."""
        groups: dict[tuple[Path, str], list[Path]] = {}
        for file, reason in self.passed_over.items():
            groups.setdefault((file.parent, reason), []).append(file)
        for (_, reason), files in groups.items():
            names = (
                ", ".join(map(str, files))
                if len(files) <= _NAMED
                else f"{len(files)} files, {files[0]} to {files[-1].name}"
            )
            yield f"passed over {names}: {reason}"


def is_collection(path: Path) -> bool:
    try:
        return path.is_dir() or (path.name.upper() == "DICOMDIR" and path.is_file())
    except OSError:  # such as a name that is too long; reading it as an image says so
        return False


def select_studies(paths: Path | Sequence[Path], meant_for: MeantFor, group: bool) -> Selection:
    """The studies of folders and DICOMDIRs. One that is spread over several of them, or copied, is found once.

    Args:
        group: DICOM files go together by their patient and study. Any other image is a study of its own.
    """
    listed = {path: _files_of(path) for path in ([paths] if isinstance(paths, Path) else paths)}
    files: Files = {}
    faults: dict[Path, str | None] = {}
    for path, found in listed.items():
        discs = [file.parent for file in found if file.name.upper() == "DICOMDIR"]
        wants_grey = any(found.values()) and bool(meant_for)
        for file, header in found.items():
            faults[file] = _dicom_fault(header, meant_for) if header else _other_fault(file, discs, wants_grey)
        if all(faults[file] for file in found):
            passed_over = Selection(passed_over={file: str(faults[file]) for file in found})
            why = next((f" for this model; {line}" for line in passed_over.account()), "")
            raise FileNotFoundError(f"{path}: the folder holds no image{why}")
        files |= found
    loose = [file for file, header in files.items() if not (header and header.study) and not faults[file]]
    copies = dict.fromkeys(_copies_among(loose), _COPY)
    originals = {file: header for file, header in files.items() if file not in copies}
    selection = select_among(originals, meant_for, group, faults.get, _same_pictures)
    selection.passed_over |= copies
    return selection


def select_among(
    files: Files,
    meant_for: MeantFor,
    group: bool,
    other_fault: Callable[[Path], str | None],
    find_copies: Callable[[list[Path]], list[Path]] | None = None,
) -> Selection:
    """The same for files whose headers are read.

    Args:
        other_fault: Why a file without a header is passed over.
        find_copies: Which of some files with the same tags are copies. By default all but one, if they name a patient.
    """
    selection = Selection()
    by_uid: defaultdict[str | Path, Files] = defaultdict(dict)
    for file, header in files.items():
        if reason := _dicom_fault(header, meant_for) if header else other_fault(file):
            selection.passed_over[file] = reason
        else:
            by_uid[header.study if header and header.study else file][file] = header

    def by_tags_alone(twins: list[Path]) -> list[Path]:
        return twins[1:] if getattr(files[twins[0]], "patient", "") else []

    for visit in (visit for images in by_uid.values() for visit in _visits_among(images)):
        copies = {file: _COPY for twins in _twins(visit) for file in (find_copies or by_tags_alone)(twins)}
        selection.passed_over |= copies
        for study in _without_reused_uids({file: header for file, header in visit.items() if file not in copies}):
            spare = _spare_images(study) if meant_for else {}
            selection.passed_over |= spare
            kept = {file: header for file, header in study.items() if file not in spare}
            selection.studies += [in_order(kept)] if group else [[file] for file in kept]
    return selection


def in_order(images: Files) -> list[Path]:
    """The frontal view first."""
    files = sorted(images, key=lambda file: getattr(images[file], "number", 0))
    return [files[index] for index in frontal_first([getattr(images[file], "position", "unknown") for file in files])]


def _copies_among(files: Sequence[Path]) -> list[Path]:
    """The files that have the identity of an earlier one. Only those that share a name are read."""
    by_name: defaultdict[str, list[Path]] = defaultdict(list)
    for file in files:
        by_name[file.name].append(file)
    shared = [file for namesakes in by_name.values() if len(namesakes) > 1 for file in namesakes]
    originals = set(_first_of_each(shared))
    return [file for file in shared if file not in originals]


def _first_of_each(files: Sequence[Path]) -> list[Path]:
    """Of the files that have one identity, the first."""
    first: dict[str, Path] = {}
    for file in files:
        first.setdefault(study_identity([file]), file)
    return list(first.values())


def _files_of(path: Path) -> Files:
    folder = path if path.is_dir() else path.parent
    found = [file for file in sorted(folder.rglob("*")) if file.is_file() and not file.name.startswith(".")]
    if not path.is_dir():  # a disc's names may be shown in another case, and a listed file that is missing is kept
        present = {file.relative_to(folder).as_posix().casefold(): file for file in found}
        found = [present.get(name.casefold(), folder / name) for name in _listed_in(path)]
    return {file: read_header(file) for file in found}


def _listed_in(index: Path) -> list[str]:
    try:
        with index.open("rb") as file:
            records = [record.get("ReferencedFileID") for record in open_dicom(file).DirectoryRecordSequence]
        names = ["/".join([parts] if isinstance(parts, str) else parts) for parts in records if parts]
    except Exception as error:  # pydicom raises many types on damaged files
        raise ValueError(f"{index}: this DICOMDIR cannot be read; pass its folder") from error
    if any(name.startswith("/") or ".." in name.split("/") for name in names):
        raise ValueError(f"{index}: it lists a file outside its folder")
    return names


def _dicom_fault(header: Header, meant_for: MeantFor) -> str | None:
    if not header.has_pixels:
        return "a DICOM file without an image"
    if header.is_sheet:
        return "a dose sheet or a saved screen"
    for keyword, value in foreign_tags(header.tags, meant_for).items():
        return f"the model is not for the {_tag_in_words(keyword, value)}"
    return None


def _other_fault(file: Path, discs: Sequence[Path], wants_grey: bool) -> str | None:
    """A file that is missing or damaged is kept, so that its error is reported."""
    try:
        with file.open("rb") as opened:
            if is_dicom(opened.read(132)):
                return "a damaged index" if file.name.upper() == "DICOMDIR" else None
        if not file.name.lower().endswith(IMAGE_SUFFIXES):
            return "not an image"
        if any(map(file.is_relative_to, discs)) and not file.name.lower().endswith((".dcm", ".dicom")):
            return "a picture beside a DICOMDIR, and not one of its images"
        if wants_grey and (image := read_reduced(file, _THUMBNAIL)).mode == "RGB":
            is_coloured = np.ptp(np.asarray(image), axis=2).mean() > _LEAST_COLOUR
            return "a colour picture among DICOM files" if is_coloured else None
    except (OSError, ImageError):
        pass
    return None


def _visits_among(images: Files) -> list[Files]:
    """Parts the files of one Study Instance UID by their other tags. Files that fit two patients join neither."""
    if not disagreement(images.values()):
        return [images]
    tags = {file: visit_of(header) for file, header in images.items() if header}
    fitting = _fitting_tags(set(tags.values()))
    visits: defaultdict[frozenset[Tags], Files] = defaultdict(dict)
    for file, values in tags.items():
        visits[fitting[values]][file] = images[file]
    return list(visits.values())


def _fitting_tags(all_tags: set[Tags]) -> dict[Tags, frozenset[Tags]]:
    """For each, those that contradict it nowhere. A whole export may have one UID, so not every pair is compared."""
    by_filled: defaultdict[tuple[bool, ...], list[Tags]] = defaultdict(list)
    for tags in all_tags:
        by_filled[tuple(map(bool, tags))].append(tags)
    fitting: defaultdict[Tags, set[Tags]] = defaultdict(set)
    for (filled, some), (also_filled, others) in itertools.product(by_filled.items(), repeat=2):
        in_both = [one and other for one, other in zip(filled, also_filled, strict=True)]
        by_shared: defaultdict[Tags, list[Tags]] = defaultdict(list)
        for tags in others:
            by_shared[tuple(itertools.compress(tags, in_both))].append(tags)
        for tags in some:
            fitting[tags].update(by_shared[tuple(itertools.compress(tags, in_both))])
    return {tags: frozenset(found) for tags, found in fitting.items()}


def _twins(images: Files) -> list[list[Path]]:
    """The sets of files whose tags say that they are the same image."""
    by_tags: defaultdict[tuple[str, float, str], list[Path]] = defaultdict(list)
    for file, header in images.items():
        if header and header.instance:
            by_tags[header.instance, header.number, header.position].append(file)
    return [files for files in by_tags.values() if len(files) > 1]


def _without_reused_uids(images: Files) -> list[Files]:
    """Where different pictures have one SOP Instance UID, the tags tell nothing, and only the folders are left."""
    if not _twins(images):
        return [images]
    folders: defaultdict[Path, Files] = defaultdict(dict)
    for file, header in images.items():
        folders[file.parent][file] = header
    studies: list[Files] = []
    for folder in folders.values():
        studies += [{file: header} for file, header in folder.items()] if _twins(folder) else [folder]
    return studies


def _spare_images(study: Files) -> dict[Path, str]:
    """What a study has beside its own views."""
    headers = {file: header for file, header in study.items() if header}
    spare = {}
    for file, header in headers.items():
        # A frontal view gives way only to a better one that may be frontal too.
        is_frontal = view_of(header.position) == "frontal"
        rivals = [other for other in headers.values() if not (is_frontal and other.position == "lateral")]
        if header.is_capture and not all(other.is_capture for other in rivals):
            spare[file] = "a secondary capture in a study that has the modality's own images"
        elif header.is_raw and not all(other.is_raw or other.is_capture for other in rivals):
            spare[file] = "an unprocessed image in a study that has processed ones"
    return spare


def _same_pictures(files: list[Path]) -> list[Path]:
    """The files that show an earlier one's picture, if perhaps in another compression."""
    distinct = _first_of_each(files)
    originals, seen = set(distinct), np.full((len(distinct), _THUMBNAIL**2), np.inf, np.float32)
    for place, file in enumerate(distinct if len(distinct) > 1 else ()):
        try:
            image = read_reduced(file, _THUMBNAIL).convert("F")
        except ImageError:  # it is kept, so that its error is reported
            continue
        seen[place] = np.asarray(image.resize((_THUMBNAIL, _THUMBNAIL), Image.Resampling.BOX)).ravel()
        if (np.abs(seen[:place] - seen[place]).mean(1) <= _MOST_COMPRESSION_LOSS).any():
            originals.remove(file)
    return [file for file in files if file not in originals]
