"""The commands and their options."""

import argparse
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

NOTICE = "For research only: a qualified person must check every output against the image."

_MODEL_HELP = "a Hub id, a folder, or a starter: chest-small or caption-small"
_CACHE_HELP = "for tower features (default: ~/.cache/radscribe)"


def parse_arguments(argv: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="radscribe", description="Write reports and captions for radiology images.", epilog=NOTICE
    )
    parser.add_argument("--version", action="version", version=f"radscribe {version('radscribe')}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str, **options: Any) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=summary, description=summary, allow_abbrev=False, **options)

    command("demo", "Run both starters on pydicom's sample images.")

    generate = command("generate", "Write a report or caption for each study.", epilog=NOTICE)
    generate.add_argument("model", metavar="MODEL", help=_MODEL_HELP)
    generate.add_argument("paths", metavar="PATH", nargs="*", type=Path, help="a PNG, JPEG or DICOM file, or a folder")
    _option(generate, "study", action="store_true", help="read all the images as the views of one study")
    _option(generate, "manifest", type=Path, metavar="FILE", help="CSV or JSON Lines with the columns id and images")
    _option(generate, "json", action="store_true", help="print one JSON object per study")
    _add_running_options(generate)

    train = command(
        "train",
        "Train a model from a recipe.",
        epilog="Any recipe key is an option too: --epochs 3, --max_steps 10, --model.config.use_frfa false.",
    )
    _option(train, "recipe", required=True, metavar="NAME_OR_YAML", help="such as adcnet-iu-cpu or caption-roco-cpu")
    _option(train, "data_dir", required=True, type=Path, metavar="DIR", help="the data set as it was downloaded")
    _option(train, "output_dir", required=True, type=Path, metavar="DIR", help="a new folder for the best model")
    _option(train, "cache_dir", type=Path, metavar="DIR", help=_CACHE_HELP)

    evaluate = command("evaluate", "Run a model on a split, and score it beside its controls.")
    evaluate.add_argument("model", metavar="MODEL", help=f"{_MODEL_HELP}; or a stock captioning model")
    _add_scoring_options(evaluate, needs_dataset=True)
    _option(evaluate, "max_views", type=_positive, metavar="N", help="views per study (default: as in training)")
    _option(evaluate, "prompt", help="text for a stock captioning model to continue")
    _add_running_options(evaluate)

    score = command("score", "Score any system's predictions.")
    score.add_argument("pairs", metavar="PAIRS", type=Path, help="CSV or JSON Lines: id, prediction, reference")
    _option(score, "id_column", default="id", metavar="NAME", help="another name for that column")
    _option(score, "prediction_column", default="prediction", metavar="NAME", help="another name for that column")
    _option(score, "references", type=Path, metavar="FILE", help="a table of id and text, or annotation.json")
    _option(score, "train", type=Path, metavar="FILE", help="the training text, in either of those forms")
    _option(score, "prediction_labels", type=Path, metavar="FILE", help="another labeller's table for the predictions")
    _option(score, "reference_labels", type=Path, metavar="FILE", help="and its table for the references")
    _add_scoring_options(score, needs_dataset=False)

    compare = command("compare", "Compare scored runs, with paired tests against the first.")
    compare.add_argument("runs", metavar="RUN", nargs="+", type=Path, help="a run, or a folder of one run per seed")
    _option(compare, "scores", metavar="NAME,...", help="the scores to show, such as bleu4,rougeL")
    _option(compare, "format", choices=["text", "markdown", "latex"], default="text")
    _option(compare, "plot", type=Path, metavar="FILE", help="also draw a figure: .png, .pdf or .svg")
    _option(compare, "json", action="store_true", help="print JSON")

    label = command("label", "Label chest X-ray reports with 14 findings.")
    label.add_argument("reports", metavar="REPORTS", type=Path, help="CSV or JSON Lines: id, text")
    _option(label, "json", action="store_true", help="print one JSON object per report")

    export = command("export", "Write a complete Hub folder, which loads without radscribe.")
    export.add_argument("model", metavar="MODEL", help=_MODEL_HELP)
    export.add_argument("folder", metavar="DIR", type=Path, help="a new or empty folder")

    arguments, rest = parser.parse_known_args(argv)
    if arguments.command == "train":
        arguments.overrides = _overrides(train, rest)
    elif arguments.command == "generate" and not any(word.startswith("-") for word in rest):
        arguments.paths += map(Path, rest)  # argparse leaves the paths that follow an option
        if bool(arguments.paths) == bool(arguments.manifest) or (arguments.study and arguments.manifest):
            generate.error("give either image paths (with or without --study), or --manifest")
    elif rest:
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    elif arguments.command == "score":
        _check_sources(score, arguments)
    return arguments


def _add_running_options(parser: argparse.ArgumentParser) -> None:
    _option(parser, "batch_size", type=_positive, default=8, metavar="N", help="studies per batch (default: 8)")
    _option(parser, "device", help="cpu, cuda, cuda:1 or mps (default: a GPU if there is one)")


def _add_scoring_options(parser: argparse.ArgumentParser, needs_dataset: bool) -> None:
    _option(parser, "dataset", required=needs_dataset, metavar="NAME", help="iu_xray or roco")
    _option(parser, "data_dir", required=needs_dataset, type=Path, metavar="DIR", help="the data set's folder")
    _option(parser, "split", choices=["train", "validation", "test"], default="test", help="default: test")
    _option(parser, "protocol", choices=["plain", "r2gen", "imageclef", "none"], default="plain", help="default: plain")
    variants = ["iu_xray", "mimic_cxr", "mimic_cxr_adcnet"]
    _option(parser, "variant", choices=variants, default="iu_xray", help="of the r2gen protocol (default: iu_xray)")
    _option(parser, "task", choices=["report", "caption"], help="default: caption for roco or imageclef")
    _option(parser, "uncertain", choices=["present", "absent"], default="present", help="default: present")
    _option(parser, "labeller", metavar="MODULE:FUNCTION", help="label findings with your own function")
    _option(parser, "no_meteor", action="store_true", help="skip METEOR")
    _option(parser, "bertscore", metavar="MODEL", help="compute BERTScore with this model")
    _option(parser, "bertscore_layer", type=_positive, metavar="N", help="for a model that bert-score does not know")
    _option(parser, "no_retrieval", action="store_true", help="skip the control that reads the training images")
    _option(parser, "retrieval_model", default="facebook/dinov2-small", metavar="MODEL", help="default: %(default)s")
    _option(parser, "cache_dir", type=Path, metavar="DIR", help=_CACHE_HELP)
    _option(parser, "output_dir", type=Path, metavar="DIR", help="a new folder for the predictions and results")
    _option(parser, "json", action="store_true", help="print the results as JSON")


def _check_sources(parser: argparse.ArgumentParser, given: argparse.Namespace) -> None:
    if bool(given.dataset) != bool(given.data_dir):
        parser.error("--dataset and --data-dir go together")
    if given.dataset and (given.references or given.train):
        parser.error("--dataset takes the place of --references and --train")
    if bool(given.prediction_labels) != bool(given.reference_labels) or (given.prediction_labels and given.labeller):
        parser.error("--prediction-labels and --reference-labels go together, in place of --labeller")


def _option(parser: argparse.ArgumentParser, name: str, **options: Any) -> None:
    parser.add_argument(*dict.fromkeys([f"--{name.replace('_', '-')}", f"--{name}"]), **options)


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def _overrides(parser: argparse.ArgumentParser, words: Sequence[str]) -> dict[str, str]:
    overrides = {}
    remaining = iter(words)
    for word in remaining:
        key, equals, value = word.partition("=")
        if not equals:
            value = next(remaining, "--")
        if not key.startswith("--") or value.startswith("--"):
            parser.error(f"{word}: recipe keys are set as --KEY VALUE")
        overrides[key[2:]] = value
    return overrides
