"""The studies that a run trains on: those of its data set and of any further sources, made fit to learn from."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from radscribe.dataset_scripts.collection import DataOptions
from radscribe.dataset_scripts.files import beside
from radscribe.dataset_scripts.loading import collect, load_studies
from radscribe.dataset_scripts.sources import DataSource, source_name
from radscribe.dataset_scripts.study import Study
from radscribe.evaluation.cases import fingerprint, progress

from .plan import Plan
from .recipe import DataSection
from .targets.examples import teachable, with_both_sections
from .targets.labels import check_labels, label_row, language_of, with_coding, with_sides
from .targets.privacy import names_in
from .targets.wording import Wording

logger = logging.getLogger(__name__)


class Splits(NamedTuple):
    """A run never reads the test split."""

    training: list[Study]
    validation: list[Study]


@dataclass(frozen=True)
class RunStudies:
    """`taught` are `teachable`, and for a region head the training studies have their sides.

    Args:
        fingerprint, context_fingerprint: The `data_fingerprint` without and with the indications.
        language: That of the training texts, if it is known.
        labeller: Where the labels come from, if not from a table alone.
        no_report: How many studies are left out because their text is no report.
    """

    taught: Splits
    fingerprint: str
    context_fingerprint: str
    language: str | None
    labeller: str | None
    no_report: int


class DataCollection(NamedTuple):
    dataset: str
    data_dir: DataSource
    options: DataOptions


def run_studies(plan: Plan, data_dir: DataSource, as_read: Splits, is_resumed: bool) -> RunStudies:
    """`as_read` are from `read_splits`. All that a start needs to read in their texts is read here."""
    recipe, vocabulary = plan.recipe, plan.vocabulary
    _require_text(plan, as_read.training, data_dir)
    as_read = with_whole_texts(plan, as_read)

    wording = Wording(remove_unseen=recipe.text.remove_unseen)
    names = names_in({text for split in as_read for study in split for text in (study.text, study.indication)})
    taught, left_out = Splits([], []), []
    for name, studies, kept in zip(Splits._fields, as_read, taught, strict=True):
        for study in progress(studies, f"reading the {name} texts"):
            if not (fit := teachable(study, plan.findings, vocabulary, wording, known_names=names)):
                left_out.append(study.id)
                continue
            if recipe.data.use_coding:
                fit = with_coding(fit, plan.findings)
            if name == "training" and plan.setting("region_scorers"):
                fit = with_sides(fit, vocabulary)
            kept.append(replace(fit, other_columns={}))  # they may name the patient
        if not kept:
            raise ValueError(f"{source_name(data_dir)}: no {name} study has a text that says anything of its image")
    if left_out:
        logger.warning(
            "left out %d studies whose text is no report, such as %s: a placeholder, or no statement about the image",
            len(left_out),
            left_out[0],
        )
    labeller, everyone = check_labels(plan, *as_read, is_resumed), [*as_read.training, *as_read.validation]
    plain, with_context = (data_fingerprint(everyone, plan.findings, context) for context in (False, True))
    return RunStudies(taught, plain, with_context, language_of(plan, taught.training), labeller, len(left_out))


def with_whole_texts(plan: Plan, splits: Splits) -> Splits:
    if plan.recipe.text.sections and plan.recipe.data.target is None:
        return Splits(*(list(map(with_both_sections, split)) for split in splits))
    return splits


def data_fingerprint(studies: Sequence[Study], findings: Sequence[str], with_context: bool = False) -> str:
    """A hash of the data, so that a run never resumes on other data.

    `studies` have their whole texts, and only the labels that the data brings. The labeller's follow from the text.
    """
    rows = []
    for number, study in enumerate(studies):
        labels = label_row(study, [name for name in findings if name in study.labels])
        row = [str(number), study.id, study.text, str(labels or None)]
        rows.append([*row, study.indication] if with_context else row)
    return fingerprint(rows)


def _require_text(plan: Plan, studies: list[Study], data_dir: DataSource) -> None:
    if any(study.text for study in studies):
        return
    if not (plan.base and plan.findings):
        raise ValueError(
            f"{source_name(data_dir)}: it has labels and no text, so a new model could not learn to write; add "
            "a source with reports under data.sources, or pass --start_from"
        )
    logger.warning("no training study has a text, so only what reads the images will learn")


def read_splits(data: DataSection, data_dir: DataSource) -> Splits:
    """The validation studies are the main data set's alone, so that runs with and without more sources compare."""
    training, validation = load_studies(data.dataset, data_dir, data, ["train", "validation"])
    for name, studies in (("train", training), ("validation", validation)):
        if not studies:
            raise ValueError(f"{source_name(data_dir)}: the {name} split is empty")
    training, validation = training[: data.max_train_studies], validation[: data.max_validation_studies]
    if data.sources:
        training = _with_sources(training, data, data_dir)

    def as_asked(study: Study) -> Study:
        labels = {} if data.use_labeller and study.text else study.labels
        return replace(study, labels=labels).with_first_views(data.max_views)

    return Splits(list(map(as_asked, training)), list(map(as_asked, validation)))


def collections_of(data: DataSection, data_dir: DataSource) -> dict[str, DataCollection]:
    """By `Study.source`, where each collection is."""
    collections = {"": DataCollection(data.dataset, data_dir, data)}
    for name, source in data.sources.items():
        folder = beside(data_dir, source.data_dir)
        if not folder.exists():
            collect(*collections[""], ["validation"])  # a mistake in the main folder would explain this one
            raise FileNotFoundError(
                f"{source.data_dir}: no such folder for the source {name}; pass --data.sources.{name}.data_dir DIR, "
                f"or --data.sources.{name} null to train without it"
            )
        collections[name] = DataCollection(source.dataset or name, folder.resolve(), source)
    return collections


def _with_sources(main: list[Study], data: DataSection, data_dir: DataSource) -> list[Study]:
    """No patient who is in a validation or test split is trained on. Sources with one loader share their patients."""
    collections, mixed = collections_of(data, data_dir), list(main)
    for name in data.sources:
        (studies,) = load_studies(*collections[name], ["train"])
        mixed += [replace(study, source=name) for study in studies[: data.max_train_studies]]

    held_out = set()
    for collection in collections.values():
        splits = collect(*collection, ["validation", "test"]).splits
        held_out |= {(collection.dataset, study.group) for study in (*splits["validation"], *splits["test"])}
    kept = [study for study in mixed if (collections[study.source].dataset, study.group) not in held_out]
    if len(kept) < len(mixed):
        logger.warning("left out %d training studies of patients in a validation or test split", len(mixed) - len(kept))
    return kept
