"""`radscribe sweep`. Each run is a process of its own, so that one failure does not end the others."""

import argparse
import logging
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from filelock import FileLock

from radscribe.evaluation.comparison import compare_runs
from radscribe.evaluation.rendering import format_comparison
from radscribe.evaluation.run_files import RESULTS_FILE
from radscribe.hub.folders import RECIPE_FILE
from radscribe.training.recipe_files import changed_keys, load_recipe, parse_yaml, recipe_yaml
from radscribe.training.sweeps import Sweep, Trial, plan, read_sweep

from .arguments import parse_arguments

_SCORING_FILE = "scoring.txt"

logger = logging.getLogger(__name__)


def run(arguments: argparse.Namespace) -> int:
    changes = {"recipe": arguments.recipe, "seeds": arguments.seeds and parse_yaml(f"[{arguments.seeds}]", "--seeds")}
    pairs = (entry.partition("=") for entry in arguments.grid or [])
    changes["grid"] = {key: parse_yaml(f"[{values}]", f"--grid {key}") for key, _, values in pairs}
    sweep = read_sweep(arguments.file, {key: value for key, value in changes.items() if value})
    trials = plan(sweep, arguments.overrides)
    parse_arguments(_scoring(sweep, trials[0], arguments))  # a wrong option fails now, not after the first run
    waiting = [trial for trial in trials if not _is_finished(sweep, trial, arguments.output_dir)]
    if arguments.dry_run:
        print("\n".join(f"{trial.place}  {'to run' if trial in waiting else 'finished'}" for trial in trials))
        return 0

    logger.info("%d of %d runs are finished", len(trials) - len(waiting), len(trials))
    if failed := [str(trial.place) for trial in waiting if not _finish(sweep, trial, arguments)]:
        raise OSError(f"{len(failed)} runs failed: {', '.join(failed)}. The same command tries them again")
    results = [arguments.output_dir / "results" / name for name in dict.fromkeys(trial.setting for trial in trials)]
    logger.info("radscribe compare %s", shlex.join(map(str, results)))
    print(format_comparison(compare_runs(results), "text"))
    return 0


def _is_finished(sweep: Sweep, trial: Trial, root: Path) -> bool:
    results = root / "results" / trial.place
    if not (results / _SCORING_FILE).exists() or not (results / RESULTS_FILE).exists():
        return False
    for key, (then, now) in changed_keys(load_recipe(str(results / RECIPE_FILE)), trial.recipe).items():
        raise ValueError(f"{results}: it was run with {key} {then}, not {now}; choose a new output folder")
    if (results / _SCORING_FILE).read_text(encoding="utf-8") != shlex.join(_scoring_options(sweep)):
        raise ValueError(f"{results}: it was scored with other options; remove that folder to score it again")
    return True


def _scoring_options(sweep: Sweep) -> list[str]:
    options = {"split": "validation"} | sweep.evaluate
    return [f"--{key}" if value is True else f"--{key}={value}" for key, value in options.items() if value is not False]


def _scoring(sweep: Sweep, trial: Trial, arguments: argparse.Namespace) -> list[str]:
    data, root = trial.recipe.data, arguments.output_dir
    words = ["evaluate", str((root / "models" / trial.place).absolute()), f"--dataset={data.dataset}"]
    words += [f"--reports={data.reports}"] if data.reports else []
    words += ["--cache_features"] if trial.recipe.training.cache_features else []
    return [*words, *_folders(arguments, root / "results" / trial.place), *_scoring_options(sweep)]


def _folders(arguments: argparse.Namespace, output: Path) -> list[str]:
    cache = [f"--cache_dir={arguments.cache_dir}"] if arguments.cache_dir else []
    return [f"--data_dir={arguments.data_dir}", f"--output_dir={output}", *cache]


def _execute(command: list[str]) -> bool:
    return subprocess.run(command, stdout=subprocess.DEVNULL).returncode == 0


def _finish(sweep: Sweep, trial: Trial, arguments: argparse.Namespace) -> bool:
    """Sweeps that share a folder may have a run in common. The second to reach it waits, and finds it finished."""
    logger.info("running %s", trial.place)
    (locks := arguments.output_dir / ".locks").mkdir(parents=True, exist_ok=True)
    with FileLock(locks / "-".join(trial.place.parts)):
        return _is_finished(sweep, trial, arguments.output_dir) or _run_trial(sweep, trial, arguments)


def _run_trial(sweep: Sweep, trial: Trial, arguments: argparse.Namespace) -> bool:
    model, results = (arguments.output_dir / part / trial.place for part in ("models", "results"))
    launcher = shlex.split(arguments.launcher) if arguments.launcher else [sys.executable]
    with tempfile.TemporaryDirectory(dir=arguments.output_dir) as scratch:
        (recipe := Path(scratch) / RECIPE_FILE).write_text(recipe_yaml(trial.recipe), encoding="utf-8")
        training = [
            *launcher,
            "-m",
            "radscribe",
            "train",
            f"--recipe={recipe}",
            "--resume",
            *_folders(arguments, model),
        ]
        if not _execute(training):
            return False
        shutil.rmtree(results, ignore_errors=True)  # of a scoring that was cut short
        scoring = [sys.executable, "-m", "radscribe", *_scoring(sweep, trial, arguments)]
        if not _execute(scoring):
            return False
        shutil.copyfile(recipe, results / RECIPE_FILE)
    (results / _SCORING_FILE).write_text(shlex.join(_scoring_options(sweep)), encoding="utf-8")
    return True
