"""A whole evaluation. A model, a file and a list of texts each become cases, and `run_evaluation` scores those.

What reads images is imported where it is used, so that scoring text loads no torch.
"""

import functools
import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any

from tqdm import tqdm

from radscribe.dataset_scripts.collection import DataOptions, parse_options
from radscribe.dataset_scripts.loading import load_studies
from radscribe.dataset_scripts.sources import DataSource, source_name
from radscribe.dataset_scripts.study import Study, split_named
from radscribe.folders import locked, require_unused
from radscribe.processing.reader import read_report
from radscribe.processing.text import SECTIONS
from radscribe.processing.vocabulary import Vocabulary

from .cases import (
    UnavailableError,
    has_labels_only,
    read_predictions,
    read_references,
    read_training_texts,
    refuse,
    repeated,
)
from .labellers import LabelFunction, from_files
from .options import RunningOptions, ScoringOptions, Split
from .plug_ins import read_metric_file
from .results import Result, summarize, values_in
from .run_files import save_predictions, save_results
from .scoring import CLAIM_SCORES, Control, Settings, score_cases

if TYPE_CHECKING:
    from .model_outputs import ModelRun

PathName = str | os.PathLike[str]

# The options that decide a split's rows and text, and hold on any machine.
ROW_OPTIONS = {"target", "views", "per_image", "disjoint", "split_seed", "licences", "columns"}

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Evaluation:
    """All that a result is made from.

    Args:
        training: The training studies, for the controls.
        controls: Those that need more than texts.
        source: The `dataset` and the `split` that the cases are from, if any, and their `limit`.
        facts: More entries for the result.
    """

    cases: Sequence[Study]
    settings: Settings
    training: Sequence[Study] = ()
    controls: Mapping[str, Control] = field(default_factory=dict)
    source: Mapping[str, object] = field(default_factory=dict)
    facts: Mapping[str, object] = field(default_factory=dict)


def run_evaluation(evaluation: Evaluation, folder: Path | None = None) -> Result:
    """Score the cases beside their controls, and save the results in `folder`."""
    settings = evaluation.settings
    train_texts = [study.text for study in evaluation.training if study.text]
    scored = score_cases(evaluation.cases, settings, train_texts, evaluation.controls)
    result: Result = {**summarize(scored), **_section_scores(evaluation), **evaluation.facts}
    result["data"] |= evaluation.source
    if "retrieval" in result["controls"]:
        result["controls"]["retrieval"]["model"] = settings.options.retrieval_model
    if CLAIM_SCORES in result["skipped"]:
        logger.warning("there are no %s: %s", CLAIM_SCORES, result["skipped"][CLAIM_SCORES])
    if folder:
        save_results(folder, scored, result)
        logger.info("saved the predictions and results in %s", folder)
    return result


# Texts in memory.


def score(
    predictions: Sequence[str],
    references: Sequence[str],
    *,
    groups: Sequence[str] | None = None,
    train_texts: Sequence[str] = (),
    labeller: str | LabelFunction | None = None,
    **settings: Any,
) -> Result:
    """Score texts as `radscribe score --json` does.

    Args:
        groups: Each study's patient or article, which the intervals resample.
        train_texts: For the controls, and for the vocabulary of the `r2gen` protocol.
        labeller, settings: The fields of `ScoringOptions`, such as `protocol` and `meteor`.
    """
    ids = [str(index) for index in range(len(references))]
    owners = ids if groups is None else list(map(str, groups))
    if not len(predictions) == len(references) == len(owners):
        raise ValueError(f"there are {len(predictions)} predictions, {len(ids)} references and {len(owners)} groups")
    cases = [
        Study(study_id, text=reference, group=owner).with_result(prediction)
        for study_id, prediction, reference, owner in zip(ids, predictions, references, owners, strict=True)
    ]
    training = [Study(str(index), text=text) for index, text in enumerate(train_texts)]
    controls = {"retrieval": _no_retrieval}
    return run_evaluation(
        Evaluation(cases, Settings.of(ScoringOptions(labeller=labeller, **settings)), training, controls)
    )


# A file of predictions.


def score_file(
    predictions: PathName,
    *,
    dataset: str | None = None,
    data_dir: DataSource | None = None,
    references: PathName | None = None,
    train: PathName | None = None,
    split: Split = "test",
    id_column: str = "id",
    prediction_column: str = "prediction",
    label_files: tuple[PathName, PathName] | None = None,
    metric_files: Sequence[PathName] = (),
    output_dir: PathName | None = None,
    data: DataOptions = DataOptions(),
    scoring: ScoringOptions = ScoringOptions(),
    cache_dir: PathName | None = None,
) -> Result:
    """Score any system's table of predictions. The result is that of `radscribe score --json`.

    Args:
        dataset, data_dir: The collection that holds the references, the training text and the images.
        references, train: In its place, tables of `id` and `text`. Without either source, the predictions' own
            `reference` column is used.
        label_files: Another labeller's tables, for the predictions and for the references.
        metric_files: Other metrics' values for each prediction, computed elsewhere.
    """
    has_two_readers = label_files and (scoring.labeller or scoring.vocabulary)
    if bool(dataset) == (data_dir is None) or (dataset and (references or train)) or has_two_readers:
        raise ValueError(
            "give dataset with data_dir, or references and train; and label_files, a labeller or a vocabulary"
        )
    file, folder, settings = Path(predictions), _unused_folder(output_dir), Settings.of(scoring)
    studies: list[Study] | None
    if dataset and data_dir is not None:
        studies, training, source = _load_split(dataset, data_dir, data, split)
        settings = _for_dataset(settings, dataset, studies)
    else:
        studies = read_references(Path(references), split, data, file, id_column) if references else None
        training, source = read_training_texts(Path(train), data) if train else [], {}
    cases, file_order, left_out = read_predictions(file, studies, id_column, prediction_column, data.target)
    for problem in left_out:
        logger.error("%s", problem)
    _check_columns(cases, scoring)

    if label_files:
        settings = replace(settings, labeller=from_files(cases, *map(Path, label_files)))
    imported = [score for metrics in metric_files for score in read_metric_file(Path(metrics), file_order).items()]
    refuse("scores that two metric files give", repeated(name for name, _ in imported))
    settings = replace(settings, imported=dict(imported))
    controls = _retrieval_control(cases, training if dataset else [], scoring, _path(cache_dir), None)
    facts = {"left_out": left_out} if left_out else {}
    with _claimed(folder):
        if folder:
            save_predictions(folder, cases)  # first, so that a failure in scoring loses nothing
        return run_evaluation(Evaluation(cases, settings, training, controls, source, facts), folder)


# A model on a split.


def evaluate_model(
    model: PathName,
    dataset: str,
    data_dir: DataSource,
    *,
    split: Split = "test",
    output_dir: PathName | None = None,
    data: DataOptions = DataOptions(),
    running: RunningOptions = RunningOptions(),
    scoring: ScoringOptions = ScoringOptions(),
    cache_dir: PathName | None = None,
) -> Result:
    """Run a model on a split, and score it beside its controls. The result is that of `radscribe evaluate --json`.

    Args:
        model: A Hub id, a folder or a starter; or any `image-text-to-text` model that transformers has built in.
        output_dir: A new folder for the predictions and results. Without one, nothing is saved.
        data: On the data set that the model was trained on, the options that are not set are those of its training.
    """
    from radscribe.inference.loading import stored_recipe

    from .model_outputs import open_run

    folder, cache, settings = _unused_folder(output_dir), _path(cache_dir), Settings.of(scoring, model)
    data = with_trained_options(data, dataset, stored_recipe(model))
    studies, training, source = _load_split(dataset, data_dir, data, split)
    if running.limit and running.limit < len(studies):
        studies = studies[: running.limit]
        source["limit"] = running.limit
    _check_columns(studies, scoring)
    settings = _for_dataset(settings, dataset, studies)
    run = open_run(model, running, settings.task, cache, studies)

    with _claimed(folder):
        cases = _write(run, studies, folder)
        facts = {
            "model": {"name": os.fspath(model), **run.how, **_scored_section(cases)},
            "data_options": data.model_dump(mode="json", include=ROW_OPTIONS),
        }
        if maps := run.map_scores(cases):
            facts["maps"] = maps
        controls = _retrieval_control(cases, training, scoring, cache, running.device)
        if unseen := run.from_context(cases):
            controls["context"] = lambda: {study.id: _scored_text(study) for study in unseen}
        return run_evaluation(Evaluation(cases, settings, training, controls, source, facts), folder)


def with_trained_options(data: DataOptions, dataset: str, recipe: Mapping[str, Any]) -> DataOptions:
    """On the data set that a recipe trained on, the options that are not set are those that chose its rows."""
    trained = recipe.get("data", {})
    if trained.get("dataset") != dataset:
        return data
    inherited = {name: value for name, value in trained.items() if name in ROW_OPTIONS}
    if recipe.get("text", {}).get("sections"):  # it can be scored on any target, so the usual one stays the default
        inherited.pop("target", None)
    return parse_options(inherited | data.model_dump(exclude_unset=True))


def _write(run: "ModelRun", studies: Sequence[Study], folder: Path | None) -> list[Study]:
    """The studies with the model's results. Whatever ends this, Ctrl-C included, the predictions so far are saved."""
    cases, errors = [], []
    written = tqdm(run.describe(studies), "writing", len(studies), unit="study", disable=None)
    try:
        for study, seen in zip(studies, written, strict=True):
            if seen.result.error:
                errors.append(seen.result.error)
            else:  # with all of its views again, which the app shows
                cases.append(replace(study, result=replace(seen.result, text=_scored_text(seen))))
    except KeyboardInterrupt:
        if folder and cases:
            logger.warning("interrupted; the %d predictions so far are in %s", len(cases), folder)
        raise
    finally:
        if folder and cases:
            save_predictions(folder, cases)
    if errors:  # scores on part of a split would look like scores on all of it
        rest = f"; the rest are in {folder}" if folder else ""
        raise ValueError(f"{len(errors)} studies failed, so nothing is scored{rest}. {errors[0]}")
    return cases


# A model that writes findings and an impression: each section against its reference, and how the two agree.


def _section_of_reference(study: Study) -> str | None:
    """Of the sections that the model wrote, the one that the reference is."""
    written = study.result.details.get("sections", {})
    return next((name for name in written if study.text and study.sections.get(name) == study.text), None)


def _scored_text(study: Study) -> str:
    """A refusal is no text, and must earn nothing by its words."""
    if study.result.details.get("refused"):
        return ""
    section = _section_of_reference(study)
    return study.result.details["sections"][section] if section else study.result.text


def _scored_section(cases: Sequence[Study]) -> dict[str, str]:
    """The entry `section`, if all references are the same section."""
    first, *others = map(_section_of_reference, cases)
    return {"section": first} if first and set(others) <= {first} else {}


def _section_scores(evaluation: Evaluation) -> Result:
    """A result's entries `by_section` and `sections_disagree`. The slow metrics are left to the whole text."""
    cases = evaluation.cases
    if not all("sections" in case.result.details for case in cases):
        return {}
    settings = replace(evaluation.settings.with_options(meteor=False, bertscore=None, by=()), plug_ins=())
    blocks = {}
    for name in SECTIONS:
        parts = [
            replace(case, text=case.sections[name], details={}).with_result(case.result.details["sections"][name])
            for case in cases
            if any(map(str.isalpha, case.sections.get(name, "")))
        ]
        if parts:
            train_texts = [study.sections[name] for study in evaluation.training if study.sections.get(name)]
            result = summarize(score_cases(parts, settings, train_texts, {}))
            blocks[name] = {"studies": len(parts)} | {key: result[key] for key in ("metrics", "intervals", "controls")}
    reports = {
        "model": [case.result.details["sections"] for case in cases],
        "references": [case.sections for case in cases if all(map(case.sections.get, SECTIONS))],
    }
    shares = {who: _disagreement(written, settings.vocabulary) for who, written in reports.items() if written}
    return {"by_section": blocks, "sections_disagree": shares}


def _disagreement(reports: Sequence[Mapping[str, str]], vocabulary: Vocabulary) -> dict[str, float]:
    """The shares of reports whose sections contradict each other, or where one has findings that the other lacks."""
    read = functools.cache(functools.partial(read_report, vocabulary=vocabulary))
    counts: dict[str, list[bool]] = {"contradiction": [], "impression_only": [], "findings_only": []}
    for report in reports:
        findings, impression = read(report["findings"]), read(report["impression"])
        counts["contradiction"].append(bool(findings.stated & impression.denied or impression.stated & findings.denied))
        counts["impression_only"].append(bool(impression.stated - findings.stated))
        counts["findings_only"].append(bool(findings.stated and not impression.stated))
    return {name: fmean(values) for name, values in counts.items()}


# What a file and a model share: the data set, the retrieval control and the output folder.


def _load_split(
    dataset: str, data_dir: DataSource, options: DataOptions, split: str
) -> tuple[list[Study], list[Study], dict[str, object]]:
    """The studies to score, the training studies, and the `source` of an `Evaluation`."""
    split = split_named(split, source_name(data_dir))
    studies, training = load_studies(dataset, data_dir, options, [split, "train"])
    if not studies:
        raise ValueError(f"{source_name(data_dir)}: the {split} split is empty")
    return studies, training, {"dataset": dataset, "split": split}


def _for_dataset(settings: Settings, dataset: str, studies: Sequence[Study]) -> Settings:
    """With the task and the protocol's variant that the data set implies, where the user named none."""
    options = settings.options
    if not options.task and [view.position for view in studies[0].views] == ["figure"]:
        settings = settings.with_options(task="caption")
    if not options.variant and dataset == "mimic_cxr":
        settings = settings.with_options(variant="mimic_cxr")
    return settings


def _check_columns(studies: Sequence[Study], scoring: ScoringOptions) -> None:
    for column in scoring.by:
        values_in(studies, column)


def _retrieval_control(
    cases: Sequence[Study], training: Sequence[Study], scoring: ScoringOptions, cache: Path | None, device: str | None
) -> dict[str, Control]:
    def retrieved() -> dict[str, str]:
        from .retrieval import retrieve

        texts = retrieve(cases, training, scoring.retrieval_model, cache, device)
        return {case.id: text for case, text in zip(cases, texts, strict=True)}

    if has_labels_only(cases):  # there is no text to copy
        return {}
    return {"retrieval": retrieved if training and scoring.retrieval else _no_retrieval}


def _no_retrieval() -> Mapping[str, str]:
    raise UnavailableError("it needs the images: pass --dataset and --data-dir, without --no-retrieval")


def _path(name: PathName | None) -> Path | None:
    return None if name is None else Path(name)


def _unused_folder(name: PathName | None) -> Path | None:
    folder = _path(name)
    if folder:
        require_unused(folder)
    return folder


@contextmanager
def _claimed(folder: Path | None) -> Iterator[None]:
    """The output folder, if there is one, stays this run's alone."""
    if folder is None:
        yield
        return
    with locked(folder):
        require_unused(folder)
        yield
