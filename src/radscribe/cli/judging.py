"""The commands that read texts, score them, and compare models."""

import argparse
import itertools
import json
import logging
import signal
from pathlib import Path
from typing import Any

from .data import DATA_OPTIONS, data_options
from .options import (
    BACKEND,
    BATCH_SIZE,
    CACHE_DIR,
    DATASET_HELP,
    DEVICE,
    DTYPE,
    MODEL_HELP,
    Option,
    UsageError,
    argument,
    command,
    divisible,
    flag,
    option,
    pairs,
    positive,
)
from .writing import CLAIM_CHOICES

_VOCABULARY = option("vocabulary", metavar="FILE_OR_MODEL", help="your own findings, or another language's words")

logger = logging.getLogger(__name__)


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


def _scoring_options(needs_dataset: bool) -> list[Option]:
    return [
        option("dataset", required=needs_dataset, metavar="NAME", help=DATASET_HELP),
        option("data_dir", required=needs_dataset, type=Path, metavar="DIR", help="the data set's folder"),
        option("split", choices=["train", "validation", "test"], default="test", help="default: test"),
        option("protocol", choices=["plain", "r2gen", "imageclef", "none"], default="plain", help="default: plain"),
        option(
            "variant",
            choices=["iu_xray", "mimic_cxr", "mimic_cxr_adcnet"],
            help="of the r2gen protocol (default: the data set's, or iu_xray)",
        ),
        option("task", choices=["report", "caption"], help="default: caption for roco or imageclef"),
        option("uncertain", choices=["present", "absent"], default="present", help="default: present"),
        option("labeller", metavar="NAME", help="label findings with chexbert, or with your own MODULE:FUNCTION"),
        option(
            "by",
            action="extend",
            type=_names,
            default=[],
            metavar="COLUMN,...",
            help="also score each value of a column apart, such as sex or age",
        ),
        flag("no_meteor", "skip METEOR"),
        option("bertscore", metavar="MODEL", help="compute BERTScore with this model"),
        option("bertscore_layer", type=positive, metavar="N", help="for a model that bert-score does not know"),
        flag("no_retrieval", "skip the control that reads the training images"),
        option("retrieval_model", default="facebook/dinov2-small", metavar="MODEL", help="default: %(default)s"),
        CACHE_DIR,
        option("output_dir", type=Path, metavar="DIR", help="a new folder for the predictions and results"),
        flag("json", "print the results as JSON"),
        _VOCABULARY,
        option(
            "metric",
            dest="metrics",
            action="append",
            default=[],
            metavar="NAME",
            help="also radgraph, chexbert, radcliq, green, radeval:NAME or MODULE:FUNCTION; may be repeated",
        ),
        option(
            "plot",
            type=Path,
            metavar="FILE",
            help="draw the label head's reliability in a new file: .png, .pdf or .svg",
        ),
        *DATA_OPTIONS,
    ]


@command(
    "evaluate",
    argument("model", "MODEL", help=f"{MODEL_HELP}; or any image-text-to-text model"),
    *_scoring_options(needs_dataset=True),
    option("limit", type=positive, metavar="N", help="score only the split's first N studies"),
    option("max_views", type=positive, metavar="N", help="views per study (default: as in training)"),
    flag("cache_features", "keep the tower's features for models that share it"),
    option("prompt", help="what a chat model is asked, or what a plain captioner continues"),
    flag("no_context", "give no indication to a model that reads them"),
    *CLAIM_CHOICES,
    BATCH_SIZE,
    BACKEND,
    DEVICE,
    DTYPE,
)
@divisible
def evaluate(arguments: argparse.Namespace) -> int:
    """Run a model on a split, and score it beside its controls."""
    from radscribe.evaluation import RunningOptions, evaluate_model
    from radscribe.evaluation.options import from_flags
    from radscribe.evaluation.plots import check_plot_file, plot_reliability
    from radscribe.evaluation.rendering import format_summary
    from radscribe.evaluation.run_files import TABLES_FILE, load_run, read_run_cases
    from radscribe.hub.cards import add_to_own_card

    if arguments.plot:
        check_plot_file(arguments.plot)
    folder = arguments.output_dir or _new_folder(arguments)
    running = from_flags(RunningOptions, vars(arguments))
    result = evaluate_model(arguments.model, running=running, output_dir=folder, **_shared_arguments(arguments))
    if arguments.json:
        print(json.dumps(result, allow_nan=False))
    else:
        closing = f"The whole verdict, every table and what was skipped are in {folder / TABLES_FILE}."
        print(format_summary(result, read_run_cases(load_run(folder)), closing))
    is_changed = running.limit or running.max_views or running.operating_point or running.detail or not running.context
    if arguments.split != "train" and not is_changed:  # scored as the model would be used
        add_to_own_card(arguments.model, result)
    if arguments.plot:
        plot_reliability(result, arguments.plot)
    return 0


def _new_folder(arguments: argparse.Namespace) -> Path:
    name = f"{Path(arguments.model).resolve().name}-{arguments.dataset}-{arguments.split}"
    names = itertools.chain([name], (f"{name}-{number}" for number in itertools.count(2)))
    return next(Path("runs", name) for name in names if not Path("runs", name).exists())


@command(
    "score",
    argument("pairs", "PAIRS", type=Path, help="a table of id, prediction and reference, or a ReXrank submission"),
    option("id_column", default="id", metavar="NAME", help="another name for that column"),
    option("prediction_column", default="prediction", metavar="NAME", help="another name for that column"),
    option("references", type=Path, metavar="FILE", help="a table of id and text, or annotation.json"),
    option("train", type=Path, metavar="FILE", help="the training text, in either of those forms"),
    option("prediction_labels", type=Path, metavar="FILE", help="another labeller's table for the predictions"),
    option("reference_labels", type=Path, metavar="FILE", help="and its table for the references"),
    *_scoring_options(needs_dataset=False),
    option(
        "metric_file",
        dest="metric_files",
        action="append",
        default=[],
        type=Path,
        metavar="FILE",
        help="another metric's values for each prediction; may be repeated",
    ),
)
def score(arguments: argparse.Namespace) -> int:
    """Score any system's predictions."""
    _check_sources(arguments)
    from radscribe.evaluation import score_file
    from radscribe.evaluation.plots import check_plot_file, plot_reliability
    from radscribe.evaluation.rendering import format_result

    if arguments.plot:
        check_plot_file(arguments.plot)
    result = score_file(
        arguments.pairs,
        references=arguments.references,
        train=arguments.train,
        id_column=arguments.id_column,
        prediction_column=arguments.prediction_column,
        label_files=(arguments.prediction_labels, arguments.reference_labels) if arguments.prediction_labels else None,
        metric_files=arguments.metric_files,
        output_dir=arguments.output_dir,
        **_shared_arguments(arguments),
    )
    print(json.dumps(result, allow_nan=False) if arguments.json else format_result(result))
    if arguments.plot:
        plot_reliability(result, arguments.plot)
    return int("left_out" in result)


def _check_sources(given: argparse.Namespace) -> None:
    if bool(given.dataset) != bool(given.data_dir):
        raise UsageError("--dataset and --data-dir go together")
    if given.dataset and (given.references or given.train):
        raise UsageError("--dataset takes the place of --references and --train")
    if bool(given.prediction_labels) != bool(given.reference_labels) or (given.prediction_labels and given.labeller):
        raise UsageError("--prediction-labels and --reference-labels go together, in place of --labeller")


def _shared_arguments(arguments: argparse.Namespace) -> dict[str, Any]:
    """Those that `score_file` and `evaluate_model` share."""
    from radscribe.evaluation import ScoringOptions
    from radscribe.evaluation.options import from_flags

    shared = {name: getattr(arguments, name) for name in ("dataset", "data_dir", "split", "cache_dir")}
    return shared | {"data": data_options(arguments), "scoring": from_flags(ScoringOptions, vars(arguments))}


@command(
    "compare",
    argument("runs", "RUN", nargs="+", type=Path, help="a run, or a folder of one run per seed"),
    option("scores", type=_names, metavar="NAME,...", help="the scores to show, such as bleu4,rougeL"),
    option("format", choices=["text", "markdown", "latex"], default="text"),
    option("plot", type=Path, metavar="FILE", help="also draw a figure in a new file: .png, .pdf or .svg"),
    flag("json", "print JSON"),
)
def compare(arguments: argparse.Namespace) -> int:
    """Compare scored runs, with paired tests against the first."""
    from radscribe.evaluation.comparison import compare_runs
    from radscribe.evaluation.plots import check_plot_file, plot_comparison
    from radscribe.evaluation.rendering import format_comparison

    if arguments.plot:
        check_plot_file(arguments.plot)
    comparison = compare_runs(arguments.runs, arguments.scores)
    print(json.dumps(comparison) if arguments.json else format_comparison(comparison, arguments.format))
    if arguments.plot:
        plot_comparison(comparison, arguments.plot)
    return 0


@command(
    "sweep",
    argument("file", "SWEEP", nargs="?", type=Path, help="a file, or an experiment such as adcnet-table-1"),
    option("recipe", metavar="NAME_OR_YAML", help="in place of the file's, or without a file"),
    option("seeds", metavar="N,...", help="such as 42,43,44"),
    option("grid", action="append", metavar="KEY=A,B", help="a recipe key and its values; may be repeated"),
    option(
        "baselines", type=pairs, metavar="NAME=MODEL,...", help="models to score as they are, in place of the file's"
    ),
    option("data_dir", required=True, type=Path, metavar="DIR", help="the data set as it was downloaded"),
    option("output_dir", required=True, type=Path, metavar="DIR", help="for models/ and results/"),
    CACHE_DIR,
    option("launcher", metavar="COMMAND", help="starts each training, such as 'accelerate launch --multi_gpu'"),
    flag("dry_run", "check the recipes and the data, and list the runs and any model that cannot be fetched"),
    epilog="Any recipe key is an option too, for every run.",
    takes_recipe_keys=True,
)
def sweep_recipe(arguments: argparse.Namespace) -> int:
    """Train and score a recipe over seeds and settings, skipping finished runs."""
    from radscribe.evaluation.paper_tables import format_paper_table
    from radscribe.evaluation.rendering import format_comparison
    from radscribe.training.processes import StoppedError
    from radscribe.training.recipe_files import parse_yaml
    from radscribe.training.sweeps import is_finished, missing_parts, plan, read_sweep, run_sweep

    grid = (entry.partition("=") for entry in arguments.grid or [])
    sweep = read_sweep(
        arguments.file,
        recipe=arguments.recipe,
        seeds=arguments.seeds and parse_yaml(f"[{arguments.seeds}]", "--seeds"),
        grid={key: parse_yaml(f"[{values}]", f"--grid {key}") for key, _, values in grid},
        baselines=arguments.baselines,
    )
    if arguments.dry_run:
        trials = plan(sweep, arguments.overrides, arguments.data_dir)
        logger.info("%s holds %s", arguments.data_dir, trials[0].recipe.data.dataset)
        for trial in trials:
            print(f"{trial.place}  {'finished' if is_finished(sweep, trial, arguments.output_dir) else 'to run'}")
        for line in missing_parts(trials):
            print(line)
        return 0
    options = {name: getattr(arguments, name) for name in ("overrides", "cache_dir", "launcher")}
    try:
        comparison = run_sweep(sweep, arguments.data_dir, arguments.output_dir, **options)
    except StoppedError:
        return 128 + signal.SIGTERM
    print(format_paper_table(comparison) if sweep.paper else format_comparison(comparison, "text"))
    return 0


@command(
    "label",
    argument("reports", "REPORTS", type=Path, help="a table of id and text, or a manifest"),
    option("columns", metavar="ROLE=NAME,...", help="the table's own names, such as text=report"),
    option("target", choices=["findings", "impression", "both"], help="the section to read (default: both)"),
    flag("all", "every finding of the vocabulary, and not only CheXpert's 14"),
    option("task", choices=["report", "caption"], default="report", help="default: report"),
    _VOCABULARY,
    flag("json", "print one JSON object per report"),
)
def label(arguments: argparse.Namespace) -> int:
    """Read what reports or captions claim."""
    from radscribe.dataset_scripts.collection import parse_options
    from radscribe.dataset_scripts.manifest import read_reports
    from radscribe.evaluation.labelling import describe_claims, format_claims
    from radscribe.inference.pipelines import load_vocabulary
    from radscribe.processing.vocabulary import vocabulary_of

    vocabulary = load_vocabulary(arguments.vocabulary) if arguments.vocabulary else vocabulary_of()
    options = parse_options({"columns": arguments.columns or {}, "target": arguments.target})
    studies = read_reports(arguments.reports, options.columns, options.target, whole=True)
    unreadable = no_report = 0
    for study in studies:
        if study.result.error:
            logger.error("%s", study.result.error)
            continue
        record = {"id": study.id} | describe_claims(study.text, vocabulary, arguments.task, arguments.all)
        print(json.dumps(record) if arguments.json else format_claims(record))
        if not record["readable"]:
            unreadable += 1
        elif not record["is_report"]:
            no_report += 1
    if unreadable:
        logger.warning(
            "%s: the vocabulary cannot read %d of %d texts, so they have no labels; pass --vocabulary FILE with the "
            "words of their language",
            *(arguments.reports, unreadable, len(studies)),
        )
    if no_report:
        logger.warning(
            "%s: %d of %d texts are no %s, so they have no labels",
            *(arguments.reports, no_report, len(studies), arguments.task),
        )
    return int(any(study.result.error for study in studies))


COMMANDS = [evaluate, score, compare, sweep_recipe, label]
