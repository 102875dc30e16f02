"""Where results go. Each is written as it comes, with what a later run needs to go on where this one stopped."""

import csv
import functools
import hashlib
import io
import json
import logging
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tqdm import tqdm

from radscribe.dataset_scripts.study import Study
from radscribe.folders import flush, is_unused, locked_file, writing
from radscribe.migrations import EarlierResult, earlier_fhir_result, earlier_json_result, earlier_structured_report
from radscribe.processing.dicom import open_dicom, read_dataset
from radscribe.processing.images import header_of, read_ahead, reading_threads
from radscribe.processing.results import Options, StudyPipeline
from radscribe.processing.studies import patient_of

from .engines import Engine, count_images
from .launched import is_divided
from .pipelines import model_digest
from .records import as_lines, as_record, as_row, as_text_cell, is_named_by_path, printable, study_key, with_key
from .studies import describe_studies, with_shared_id

_FHIR_TAG = "urn:radscribe:"

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Job:
    """A model, and what is asked of it."""

    engine: Engine
    options: Options
    id_from: str | None = None

    @property
    def model(self) -> str:
        return os.fspath(self.engine.model)

    @property
    def pipeline(self) -> StudyPipeline:
        return self.engine.pipeline()

    def settings(self) -> str:
        """A digest of the model's files, and one of the options that change a result. A default may be spelled out."""
        defaults = {"operating_point": "balanced", "detail": self.pipeline.detail_of(self.options)}
        if self.engine.vocabulary:
            defaults["vocabulary"] = self.pipeline.processor.get_vocabulary().name
        options = json.dumps(defaults | self.options.keywords() | {"id_from": self.id_from}, sort_keys=True)
        return f"{model_digest(self.model)[:16]}-{hashlib.sha256(options.encode()).hexdigest()[:16]}"


@dataclass(frozen=True)
class _Stored:
    """A result in an output.

    Args:
        key: Its `study_key`. Empty for a study that failed.
        id_check: If its id came from a tag, a few digits that tell its patient from another with that id.
    """

    id: str
    key: str
    settings: str
    id_check: str = ""
    refused: bool = False


def write_studies(job: Job, studies: Sequence[Study], output: "Output", batch_size: int) -> bool:
    """Write the result of each study that the output lacks. Returns whether every study has a text."""
    bar = functools.partial(tqdm, unit="study", disable=None if output.path else True)
    output.start(studies)
    shown = bar(studies, "reading" if is_divided() else "writing")  # to divide them, all are read for their keys first
    lacking = output.lacking(read_ahead(with_key, shown, reading_threads(job.pipeline.device)))
    images = count_images(studies[output.held :])
    described = job.engine.run(describe_studies, lacking, images, batch_size, **job.options.keywords())
    for study in bar(described, "writing", len(studies) - output.skipped) if is_divided() else described:
        cause = failure_of(study)
        try:
            output.write(study)
        except ValueError as unwritable:
            cause = str(unwritable)
        if cause:
            output.report_failure(study, cause)
    if output.skipped:
        logger.info("%d of %d studies are in %s already", output.skipped, len(studies), output.path)
    return not output.failures


def failure_of(study: Study) -> str | None:
    """Why the study has no text."""
    if study.result.details.get("refused"):
        return " ".join(["the model refused it.", *study.result.warnings])
    return study.result.error


def log_failure(study: Study, cause: str) -> None:
    logger.error("%s", cause if cause.startswith(study.id) else f"{study.id}: {cause}")


def check_output(kind: str | None, path: Path | None, resume: bool) -> None:
    """What is in the way is an error. This is quick, and needs no model."""
    if path is None:
        return
    if not path.parent.is_dir():
        raise FileNotFoundError(f"{path.parent}: no such folder")
    if path.exists() and path.is_dir() != (kind == "dicom-sr"):
        raise FileExistsError(f"{path}: already there, and no output in this format; choose another output")
    if not resume and (not is_unused(path) if kind == "dicom-sr" else path.exists()):
        raise FileExistsError(f"{path}: already there; pass --resume to go on with it, or choose another output")


@contextmanager
def open_output(job: Job, kind: str | None, path: Path | None = None, resume: bool = False) -> Iterator["Output"]:
    """Without a `kind` it prints lines to read. No other job can write to `path` while it is open."""
    output = {"json": _Json, "csv": _Csv, "fhir": _Fhir, "dicom-sr": _Reports, None: Output}[kind](job, path)
    if path is None:
        yield output
        return
    with locked_file(path):
        check_output(kind, path, resume)
        if path.exists():
            output.load(path)
        yield output


class Output:
    """It prints lines to read, and keeps count for every format."""

    def __init__(self, job: Job, path: Path | None) -> None:
        self.job, self.path = job, path
        self.settings = job.settings() if path else ""
        self.skipped = self.failures = 0
        self._by_key: dict[str, _Stored] = {}
        self._id_checks: dict[str, str] = {}
        self._earlier: dict[str, list[EarlierResult]] = {}

    @property
    def held(self) -> int:
        """About how many results were there before this run."""
        return len(self._by_key) + len(self._earlier)

    def load(self, path: Path) -> None:
        """Read what is stored. Raises `ValueError`, and changes nothing, unless all of it is this job's."""

    def start(self, studies: Sequence[Study]) -> None:
        """Make way for the results of these studies."""

    def write(self, study: Study) -> None:
        """Raises `ValueError` if the format cannot hold this study."""
        if not study.result.error:
            lines = as_lines(study, self.job.pipeline.model.config.thresholds)
            print(study.id, *lines, sep="\n  ", end="\n\n", flush=True)

    def lacking(self, studies: Iterable[Study]) -> Iterator[Study]:
        """Those that are still to be written, each once."""
        first_ids: dict[str, str] = {}
        for study in studies:
            if study.result.error:
                yield study
                continue
            key = study_key(study)
            if key in first_ids and (self.path or first_ids[key] != study.id):
                logger.info("passed over %s: a second copy of %s", study.images[0], first_ids[key])
                continue
            first_ids[key] = study.id
            if stored := self._by_key.get(key) or self._earlier_result(study):
                self._skip(study, stored)
            elif self._id_checks.get(self._stored_id(study.id)) not in (None, _id_check(study)):
                yield with_shared_id(study, str(self.job.id_from))
            else:
                yield study

    def report_failure(self, study: Study, cause: str) -> None:
        self.failures += 1
        log_failure(study, cause)

    def _skip(self, study: Study, stored: _Stored | EarlierResult) -> None:
        if isinstance(stored, EarlierResult) and stored.is_older_than(study.images):
            cause = f"{self.path} has an earlier release's result for files of these names, which have changed since"
            self.report_failure(study, f"{cause}; choose another output for them")
            return
        self.skipped += 1
        if stored.refused:
            self.report_failure(study, "the model refused it in an earlier run")

    def _earlier_result(self, study: Study) -> EarlierResult | None:
        name = None if is_named_by_path(study) else study.id
        results = self._earlier.get(self._earlier_handle(study), []) if self._earlier else []
        return next((result for result in results if result.describes(study.images, name)), None)

    def _earlier_handle(self, study: Study) -> str:
        return min(Path(file).name for file in study.images) if study.images else ""

    def _stored_id(self, name: str) -> str:
        return name

    def _remember(self, results: Iterable[_Stored | EarlierResult]) -> None:
        for result in results:
            if isinstance(result, EarlierResult):
                if not result.is_by(self.job.model):
                    raise self._not_ours("another model wrote it")
                self._earlier.setdefault(result.handle, []).append(result)
                continue
            if result.settings != self.settings:
                has_same_model = result.settings.partition("-")[0] == self.settings.partition("-")[0]
                raise self._not_ours(
                    "it was written with other options" if has_same_model else "another model wrote it"
                )
            self._by_key[result.key] = result
            if result.id_check:
                self._id_checks[result.id] = result.id_check
        if self._earlier:
            logger.warning("%s holds results of an earlier release, which did not record its options", self.path)

    def _not_ours(self, cause: str) -> ValueError:
        return ValueError(f"{self.path}: {cause}, so it is left as it is; choose another output")

    def _stamp(self, study: Study) -> dict[str, str]:
        """What a stored result needs beside the study's id."""
        if not self.path:
            return {}
        is_checked = self.job.id_from and not study.result.error
        return {"settings": self.settings} | ({"id_check": _id_check(study)} if is_checked else {})


def _id_check(study: Study) -> str:
    """Too short to name a patient, and long enough to tell two apart."""
    patients = sorted({patient_of(header) for file in study.images if (header := header_of(file))})
    return hashlib.sha256(json.dumps([study.id, patients[-1:]]).encode()).hexdigest()[:8]


class _Lines(Output):
    """A line for each study, in a file or on standard output."""

    opening: bytes  # the pattern of a file's start, by which one that was cut short in its first line is known

    def __init__(self, job: Job, path: Path | None) -> None:
        super().__init__(job, path)
        self._content = b""
        self._lines: list[tuple[bytes, _Stored | EarlierResult | None]] = []
        self._is_empty = True

    def line_of(self, study: Study) -> str | None:
        raise NotImplementedError

    def stored_in(self, line: bytes) -> _Stored | EarlierResult | None:
        """`None` for a line of headings. Raises for a line that radscribe did not write in this format."""
        raise NotImplementedError

    def headings(self) -> str:
        return ""

    def load(self, path: Path) -> None:
        self._content = path.read_bytes()
        *lines, unfinished = self._content.split(b"\n")
        try:
            self._lines = [(line, self.stored_in(line)) for line in lines if line.strip()]
            if unfinished.strip() and not self._was_cut_short(unfinished):
                self._lines.append((unfinished, self.stored_in(unfinished)))
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError, csv.Error):
            raise self._not_ours(self._unreadable()) from None
        self._remember(stored for _, stored in self._lines if stored)

    def _unreadable(self) -> str:
        return "it is not radscribe's output in this format"

    def _was_cut_short(self, line: bytes) -> bool:
        try:
            json.loads(line)
        except ValueError:
            return line.startswith(b"{") and bool(self._lines or re.match(self.opening, line))
        return False

    def start(self, studies: Sequence[Study]) -> None:
        """The failures of these studies go, since each is tried again. So does a line that was cut short."""
        names = {self._stored_id(name) for study in studies for name in (study.id, *study.images[:1])}
        kept = [line for line, stored in self._lines if not (stored and _has_failed(stored) and stored.id in names)]
        content = b"".join(line + b"\n" for line in kept)
        if self.path and content != self._content:
            _replace(self.path, content)
        self._is_empty = not kept

    def write(self, study: Study) -> None:
        if (line := self.line_of(study)) is None:
            return
        text = f"{self.headings() if self._is_empty else ''}{line}\n"
        self._is_empty = False
        if self.path:
            with writing(self.path), self.path.open("a", encoding="utf-8", newline="") as file:
                file.write(text)
        else:
            print(text, end="", flush=True)


def _has_failed(stored: _Stored | EarlierResult) -> bool:
    return not (stored.sources if isinstance(stored, EarlierResult) else stored.key)


class _Json(_Lines):
    opening = rb'\{"id": ".*", "key": "[0-9a-f]{32}"'

    def line_of(self, study: Study) -> str:
        stamp = {"model": self.job.model, **self._stamp(study)} if self.path else {}
        return json.dumps(as_record(study, self.job.options.safety) | stamp)

    def stored_in(self, line: bytes) -> _Stored | EarlierResult:
        record = json.loads(line)
        if "settings" not in record:
            return earlier_json_result(record, Path(self.path or ""))
        return _stored_from(record)


def _stored_from(record: dict[str, Any]) -> _Stored:
    fields = (record["id"], record.get("key", ""), record["settings"], record.get("id_check", ""))
    if not all(isinstance(field, str) for field in fields):
        raise TypeError("not a result")
    return _Stored(*fields, refused=bool(record.get("refused")))


class _Csv(_Lines):
    def _columns(self) -> list[str]:
        findings = self.job.pipeline.model.config.thresholds
        stamp = ["model", "settings", *(["id_check"] if self.job.id_from else [])] if self.path else []
        return [*as_row(Study(""), findings, self.job.pipeline.processor.sections), *stamp]

    def headings(self) -> str:
        return _csv_line(self._columns()) + "\n"

    def line_of(self, study: Study) -> str:
        pipeline = self.job.pipeline
        row = as_row(study, pipeline.model.config.thresholds, pipeline.processor.sections)
        row |= {"model": self.job.model, **self._stamp(study)}
        return _csv_line(row.get(column, "") for column in self._columns())

    def stored_in(self, line: bytes) -> _Stored | None:
        (cells,) = csv.reader([line.decode("utf-8-sig").rstrip("\r")], strict=True)
        columns = list(map(as_text_cell, self._columns()))
        return None if cells == columns else _stored_from(dict(zip(columns, cells, strict=True)))

    def _unreadable(self) -> str:
        if self._content.startswith(b'{"id"'):
            return "it holds lines of JSON (to go on with those, pass --format json)"
        return "it is not this job's table"

    def _was_cut_short(self, line: bytes) -> bool:
        """A whole row ends with its stamp."""
        stamp = re.escape(self.settings) + ('"?,"?([0-9a-f]{8}"?|"")' if self.job.id_from else '"?')
        return bool(self._lines) and not re.search(rf"{stamp}\r?$".encode(), line)

    def _stored_id(self, name: str) -> str:
        return as_text_cell(name)


def _csv_line(cells: Iterable[object]) -> str:
    line = io.StringIO()
    writer = csv.writer(line, quoting=csv.QUOTE_NONNUMERIC, lineterminator="")
    writer.writerow(as_text_cell(cell) if isinstance(cell, str) else cell for cell in cells)
    return line.getvalue()


class _Fhir(_Lines):
    opening = rb'\{"resourceType": "DiagnosticReport", "id": "[0-9a-f]{32}"'

    def __init__(self, job: Job, path: Path | None) -> None:
        from .fhir import diagnostic_report

        super().__init__(job, path)
        self._report_of = diagnostic_report

    def line_of(self, study: Study) -> str | None:
        if failure_of(study):
            return None
        report = self._report_of(study, self.job.model)
        report["meta"]["tag"] += [
            {"system": _FHIR_TAG + name, "code": code} for name, code in self._stamp(study).items()
        ]
        return json.dumps(report)

    def stored_in(self, line: bytes) -> _Stored | EarlierResult:
        report = json.loads(line)
        stamp = {tag.get("system", "").removeprefix(_FHIR_TAG): tag["code"] for tag in report["meta"]["tag"]}
        if "settings" not in stamp:
            return earlier_fhir_result(report, Path(self.path or ""))
        name = report["identifier"][0]["value"].removeprefix("urn:oid:") if "id_check" in stamp else ""
        return _stored_from(stamp | {"id": name, "key": report["id"]})


class _Reports(Output):
    """A folder with a structured report for each study. Its Device Serial Number is the job's settings."""

    path: Path

    def __init__(self, job: Job, path: Path | None) -> None:
        from .dicom_sr import structured_report

        super().__init__(job, path)
        self._report_of = structured_report

    def load(self, path: Path) -> None:
        self._remember(filter(None, map(self._stored_in, sorted(path.glob("*.dcm")))))

    def _stored_in(self, file: Path) -> _Stored | EarlierResult | None:
        """`None` for a file that is no report of radscribe's."""
        try:
            report = read_dataset(file)
            if report is None or report.Manufacturer != "radscribe":
                return None
            if settings := report.get("DeviceSerialNumber"):
                return _Stored("", file.stem[-32:], settings)
            return earlier_structured_report(report)
        except Exception:  # pydicom raises many types on damaged files
            return None

    def _earlier_handle(self, study: Study) -> str:
        return getattr(header_of(study.images[0]), "study", "") if study.images else ""

    def write(self, study: Study) -> None:
        if failure_of(study):
            return
        language = self.job.pipeline.processor.get_vocabulary().language
        report = open_dicom(io.BytesIO(self._report_of(study, self.job.model, language)))
        report.DeviceSerialNumber = self.settings
        report.save_as(content := io.BytesIO(), enforce_file_format=True)
        # A folder's name may be a patient's.
        name = "" if is_named_by_path(study) else re.sub(r"[^\w.-]+", "_", printable(study.id), flags=re.ASCII)
        with writing(self.path):
            self.path.mkdir(exist_ok=True)
        _replace(self.path / f"{name[-64:]}-{study_key(study)}.dcm".lstrip("._-"), content.getvalue())


def _replace(file: Path, content: bytes) -> None:
    """A file that is there keeps its permissions, and a link stays a link."""
    target = file.resolve()
    partial = target.with_name(f".{target.name}.partial")
    with writing(file):
        partial.touch(target.stat().st_mode if target.exists() else 0o666)
        partial.write_bytes(content)
        flush(partial)
        partial.replace(target)
