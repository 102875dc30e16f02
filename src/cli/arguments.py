"""The commands and their options."""

import argparse
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

NOTICE = "For research only: a qualified person must check every output against the image."

_MODEL_HELP = "a Hub id, a folder, or a starter: chest-small or caption-small"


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
    _option(generate, "batch_size", type=_positive, default=8, metavar="N", help="studies per batch (default: 8)")
    _option(generate, "device", help="cpu, cuda, cuda:1 or mps (default: a GPU if there is one)")

    train = command(
        "train",
        "Train a model from a recipe.",
        epilog="Any recipe key is an option too: --epochs 3, --max_steps 10, --model.config.use_frfa false.",
    )
    _option(train, "recipe", required=True, metavar="NAME_OR_YAML", help="such as adcnet-iu-cpu or caption-roco-cpu")
    _option(train, "data_dir", required=True, type=Path, metavar="DIR", help="the data set as it was downloaded")
    _option(train, "output_dir", required=True, type=Path, metavar="DIR", help="a new folder for the best model")
    _option(train, "cache_dir", type=Path, metavar="DIR", help="for tower features (default: ~/.cache/radscribe)")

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
    return arguments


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
