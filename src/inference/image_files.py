"""From the paths that a user names to studies."""

from collections.abc import Sequence
from pathlib import Path

from radscribe.dataset_scripts.folders import is_image_name
from radscribe.dataset_scripts.study import Study
from radscribe.processing.dicom_reading import is_dicom
from radscribe.processing.dicom_views import Header, frontal_first, read_header


def find_studies(paths: Sequence[Path], group: bool) -> list[Study]:
    """A study for each file. With `group`, a folder's DICOM files go together by their study's tag.

    A study is named by its first file, never by a tag, which could identify the patient.
    """
    studies = []
    for path in paths:
        if not path.is_dir():
            studies.append([path])  # as it is, so that its error is reported
            continue
        members: dict[object, dict[Path, Header | None]] = {}
        for file, header in _images_in(path).items():
            members.setdefault(header.study if group and header and header.study else file, {})[file] = header
        studies += map(_in_order, members.values())
    return [Study.of_files(str(files[0]), files) for files in studies]


def one_study(paths: Sequence[Path]) -> Study:
    """Every image, in the order given. Within a folder, the frontal view comes first."""
    files = []
    for path in paths:
        images: dict[Path, Header | None] = _images_in(path) if path.is_dir() else {path: None}
        if len(studies := {header.study for header in images.values() if header and header.study}) > 1:
            raise ValueError(f"{path}: its DICOM files belong to {len(studies)} studies; leave out --study")
        files += _in_order(images)
    return Study.of_files(str(paths[0]), files)


def _in_order(images: dict[Path, Header | None]) -> list[Path]:
    files = sorted(images, key=lambda file: getattr(images[file], "number", 0))
    return [files[index] for index in frontal_first([getattr(images[file], "position", "unknown") for file in files])]


def _images_in(folder: Path) -> dict[Path, Header | None]:
    """The images below a folder. DICOMDIR, reports and other DICOM files without pixels are passed over."""
    images = {}
    for file in sorted(folder.rglob("*")):
        if file.is_file() and not file.name.startswith("."):
            header = read_header(file)
            if header.has_pixels if header else is_image_name(file.name) or _is_damaged_dicom(file):
                images[file] = header
    if not images:
        raise FileNotFoundError(f"{folder}: the folder holds no image")
    return images


def _is_damaged_dicom(file: Path) -> bool:
    with file.open("rb") as opened:
        return file.name != "DICOMDIR" and is_dicom(opened.read(132))
