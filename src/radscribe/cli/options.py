"""How a command declares its options, and the options that several commands share."""

import argparse
import functools
import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

NOTICE = "For research only: a qualified person must check every output against the image."
MODEL_HELP = "a Hub id, a folder, or a starter: chest-small or caption-small"
DATASET_HELP = "iu_xray, mimic_cxr, roco, nih, chexpert, chexpert_plus or manifest"

Run = Callable[[argparse.Namespace], int]


class UsageError(Exception):
    """Options that do not go together. The command's usage is printed with it, and the exit status is 2."""


@dataclass(frozen=True)
class Option:
    """What `add_argument` takes. Options with the same `heading` are listed under it."""

    flags: tuple[str, ...]
    settings: dict[str, Any]
    heading: str | None = None
    is_exclusive: bool = False


@dataclass(frozen=True)
class Command:
    """`run` gives the exit status. With `takes_recipe_keys`, unknown options reach it as `overrides`."""

    name: str
    summary: str
    options: tuple[Option, ...]
    run: Run
    epilog: str | None
    takes_recipe_keys: bool


def command(
    name: str, *options: Option, epilog: str | None = None, takes_recipe_keys: bool = False
) -> Callable[[Run], Command]:
    """Make a command of a function. The first line of its docstring is the command's summary."""

    def declare(run: Run) -> Command:
        summary = (run.__doc__ or "").partition("\n")[0]
        return Command(name, summary, options, run, epilog, takes_recipe_keys)

    return declare


def divisible(run: Run) -> Run:
    """Under `accelerate launch` the command runs in the main process, and the others take a share of its studies."""

    @functools.wraps(run)
    def start(arguments: argparse.Namespace) -> int:
        if int(os.environ.get("WORLD_SIZE", 1)) == 1:
            return run(arguments)
        from radscribe.inference.launched import launch

        device = arguments.device or ("cpu" if arguments.backend == "onnx" else None)
        return launch(lambda own: run(argparse.Namespace(**vars(arguments) | {"device": own})), device)

    return start


def argument(name: str, metavar: str, **settings: Any) -> Option:
    return Option((name,), settings | {"metavar": metavar})


def option(name: str, *other_names: str, **settings: Any) -> Option:
    """A long option, which takes dashes or underscores."""
    spellings = (spelling for word in (name, *other_names) for spelling in (word.replace("_", "-"), word))
    return Option(tuple(f"--{spelling}" for spelling in dict.fromkeys(spellings)), settings)


def flag(name: str, help: str) -> Option:
    return option(name, action="store_true", help=help)


def at_most_one_of(*options: Option) -> list[Option]:
    return [replace(each, is_exclusive=True) for each in options]


def pairs(text: str) -> dict[str, str]:
    parts = [[side.strip() for side in part.split("=")] for part in text.split(",")]
    if not all(len(part) == 2 and all(part) for part in parts):
        raise argparse.ArgumentTypeError(f"{text!r} is not a list of NAME=VALUE")
    return {part[0]: part[1] for part in parts}


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


MODEL = argument("model", "MODEL", help=MODEL_HELP)
CACHE_DIR = option("cache_dir", type=Path, metavar="DIR", help="for features and graphs (default: ~/.cache/radscribe)")
DEVICE = option("device", help="cpu, cuda, cuda:1 or mps (default: a GPU if there is one)")
DTYPE = option(
    "dtype",
    choices=["auto", "float32", "bfloat16", "float16"],
    default="auto",
    help="default: bfloat16 where the hardware has it, but float32 on a CPU with the onnx extra",
)
BACKEND = option(
    "backend",
    choices=["auto", "torch", "onnx"],
    default="auto",
    help="default: on a CPU, an ONNX copy of the model in the cache, which a long job makes",
)
OWN_WORDING = option("vocabulary", type=Path, metavar="FILE", help="in place of the model's, as for your own sentences")
BATCH_SIZE = option("batch_size", type=positive, default=8, metavar="N", help="studies per batch (default: 8)")
