"""A run's studies, listed and read once, and kept for every process and every later start.

They are kept as compressed JSON lines, without the identifiers that training removes, where only their owner can read.
"""

import dataclasses
import gc
import gzip
import hashlib
import json
import logging
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any

from filelock import FileLock

import radscribe
from radscribe import dataset_scripts, modeling, processing
from radscribe.dataset_scripts.files import default_cache_dir, private_folder, unpacked_folders
from radscribe.dataset_scripts.loading import collection_stamp
from radscribe.dataset_scripts.sources import DataSource, source_name
from radscribe.dataset_scripts.study import Study, View
from radscribe.folders import writing

from .plan import Plan
from .sources import RunStudies, Splits, collections_of, read_splits, run_studies

_FIELDS = [field.name for field in dataclasses.fields(Study) if field.name not in ("id", "views", "result")]
_MOST_MESSAGES = 10**9

logger = logging.getLogger(__name__)


def cached_studies(
    plan: Plan, data_dir: DataSource, cache_dir: Path | None, output_dir: Path, is_resumed: bool
) -> RunStudies:
    """`run_studies`, with its warnings. The first process to ask reads them, and the others wait for it.

    They are read again after any change to the data's files, to the settings that bear on them, or to radscribe.
    """
    data, cache = plan.recipe.data, cache_dir or default_cache_dir()
    collections, ignored = collections_of(data, data_dir).values(), (cache, default_cache_dir(), output_dir)
    stamps = [collection_stamp(*collection, ignored) for collection in collections]
    listed = None
    if None in stamps:  # only its studies tell what such a collection holds
        listed = read_splits(data, data_dir)
        stamps = [_digest(repr((name, study)) for name, split in listed._asdict().items() for study in split)]
    places = [Path(source_name(collection.data_dir)).absolute() for collection in collections]
    file = cache / "studies" / _digest(map(repr, (places, _settings(plan)))) / "studies.jsonl.gz"
    key = _digest(map(repr, (stamps, default_cache_dir(), *_source_code())))

    with ExitStack() as held:
        try:
            held.enter_context(FileLock(private_folder(file.parent) / "lock"))
        except OSError as error:
            _warn_of(error)
            return run_studies(plan, data_dir, listed or read_splits(data, data_dir), is_resumed)
        if (lines := _current_lines(file, key, is_resumed)) is None:
            with _noting_messages() as messages:
                studies = run_studies(plan, data_dir, listed or read_splits(data, data_dir), is_resumed)
            _save(file, studies, {"key": key, "is_resumed": is_resumed, "messages": messages})
            return studies
    return _parse(lines)


def _settings(plan: Plan) -> tuple[object, ...]:
    """All that `run_studies` and its checks read of a plan. Runs that differ in nothing else share their studies."""
    recipe = plan.recipe
    checked = recipe.training.best_by, recipe.training.fit_label_head, recipe.self_critical, bool(plan.base)
    model = plan.findings, plan.vocabulary.definition, plan.setting("claims"), bool(plan.setting("region_scorers"))
    return recipe.data, recipe.text, *checked, *model


def _source_code() -> Iterator[bytes]:
    for package in (radscribe, dataset_scripts, modeling, processing):
        yield from map(Path.read_bytes, sorted(Path(str(package.__file__)).parent.rglob("*.py")))


def _digest(parts: Iterable[str]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part.encode())
    return digest.hexdigest()[:32]


def _warn_of(error: OSError) -> None:
    logger.warning("%s. The studies are read again at every start, which is slow; pass another --cache_dir", error)


@contextmanager
def _noting_messages() -> Iterator[list[tuple[str, int, str]]]:
    handler, messages = BufferingHandler(_MOST_MESSAGES), list[tuple[str, int, str]]()
    logging.getLogger("radscribe").addHandler(handler)
    try:
        yield messages
    finally:
        logging.getLogger("radscribe").removeHandler(handler)
    of_data = (record for record in handler.buffer if record.module != "files")  # unpacking is not done again
    messages += [(record.name, record.levelno, record.getMessage()) for record in of_data]


def _current_lines(file: Path, key: str, is_resumed: bool) -> list[bytes] | None:
    """`None` if the file is missing, damaged or outdated. A resumed run is spared checks that a new run must pass."""
    with suppress(OSError, EOFError, zlib.error, ValueError, KeyError, TypeError), gzip.open(file) as content:
        header = json.loads(first := content.readline())
        is_unpacked = all(Path(folder).is_dir() for folder in header["unpacked"])
        if header["key"] == key and is_unpacked and (is_resumed or not header["is_resumed"]):
            return [first, *content.read().splitlines()]
    return None


def _save(file: Path, studies: RunStudies, header: dict[str, Any]) -> None:
    """The first line has all but the studies."""
    training, validation = studies.taught
    facts = {name: value for name, value in vars(studies).items() if name != "taught"}
    unpacked = unpacked_folders(path for study in (*training, *validation) for path in study.images)
    header = header | {"facts": facts, "training": len(training), "unpacked": unpacked}
    scratch = file.with_suffix(".partial")
    try:
        with writing(file.parent):
            with gzip.open(scratch, "wt", compresslevel=1, encoding="ascii") as lines:
                lines.write(json.dumps(header) + "\n")
                lines.writelines(map(_line, (*training, *validation)))
            scratch.replace(file)
    except OSError as error:
        _warn_of(error)
    except TypeError as error:
        logger.info("the studies are read again at every start: %s", error)
    finally:
        scratch.unlink(missing_ok=True)


def _line(study: Study) -> str:
    line = json.dumps([study.id, study.views, {name: value for name in _FIELDS if (value := getattr(study, name))}])
    if _study(line) != study:
        raise TypeError(f"JSON cannot hold all of the study {study.id}")
    return line + "\n"


def _study(line: str | bytes) -> Study:
    study_id, views, fields = json.loads(line)
    return Study(study_id, tuple(map(View._make, views)), **fields)


def _parse(lines: list[bytes]) -> RunStudies:
    first, *rest = lines
    with ExitStack() as after:
        if gc.isenabled():  # it would search the growing list for garbage, which takes as long as making it
            gc.disable()
            after.callback(gc.enable)
        header, studies = json.loads(first), list(map(_study, rest))
    for name, level, message in header["messages"]:
        logging.getLogger(name).log(level, "%s", message)
    return RunStudies(Splits(studies[: header["training"]], studies[header["training"] :]), **header["facts"])
