"""A sweep: one recipe over several settings and seeds. Each run is a process, so that one failure ends no other."""

import importlib.util
import itertools
import logging
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from filelock import FileLock
from huggingface_hub import hf_hub_download
from pydantic import AfterValidator, Field, NonNegativeInt, ValidationError

from radscribe.dataset_scripts.collection import DataOptions
from radscribe.dataset_scripts.loading import collect
from radscribe.dataset_scripts.study import SPLITS
from radscribe.evaluation.cases import UnavailableError
from radscribe.evaluation.comparison import compare_runs
from radscribe.evaluation.labellers import CHEXBERT, CHEXBERT_WEIGHTS
from radscribe.evaluation.options import RunningOptions, ScoringOptions, from_flags
from radscribe.evaluation.paper_tables import PaperTable, beside_the_paper
from radscribe.evaluation.run_files import RESULTS_FILE
from radscribe.evaluation.runs import ROW_OPTIONS
from radscribe.evaluation.text_scores import meteor_command
from radscribe.folders import RECIPE_FILE, user_path
from radscribe.starters import STARTERS

from .processes import StopSignal
from .recipe import Recipe, Section
from .recipe_files import RECIPES, as_overrides, changed_keys, explain_problem, load_recipe, read_yaml, recipe_yaml

PathName = str | os.PathLike[str]

EXPERIMENTS = {path.stem: path for path in sorted((Path(__file__).parent / "experiments").glob("*.yaml"))}

_OTHER_FLAGS = {"dataset", "data_dir", "split", "cache_dir", "output_dir", "json"}
_SWITCHES = {"meteor": "no_meteor", "retrieval": "no_retrieval", "context": "no_context"}
_SCORING_FILE = "scoring.txt"

logger = logging.getLogger(__name__)


def _check_flags(given: dict[str, Any]) -> dict[str, Any]:
    """A wrong option of `radscribe evaluate` fails now, and not after the first run."""
    flags = _by_field(given)
    kinds = (DataOptions, RunningOptions, ScoringOptions)
    known = {_SWITCHES.get(name, name) for kind in kinds for name in kind.model_fields} | _OTHER_FLAGS
    if unknown := [key for key in flags if key not in known]:
        raise ValueError(f"{unknown[0]} is no option of radscribe evaluate")
    if flags.get("split", "test") not in SPLITS:
        raise ValueError(f"split must be one of {', '.join(SPLITS)}")
    for kind in kinds:
        from_flags(kind, flags)
    return given


def _by_field(flags: Mapping[str, Any]) -> dict[str, Any]:
    return {key.replace("-", "_"): value for key, value in flags.items() if value is not False}


Flags = Annotated[dict[str, Any], AfterValidator(_check_flags)]


class Sweep(Section):
    """What to train, and how to score it.

    Args:
        recipe: A name or a path. Of several, the first whose collection is in the data folder is trained.
        set: Recipe keys for every run.
        variants: Named settings, each with its recipe keys.
        grid: Recipe keys with several values. Every variant is run with every combination.
        baselines: Named models that are scored as they are, on the same studies.
        evaluate: Options of `radscribe evaluate`.
        evaluate_on: More of those, by collection.
        results: The folder for the scored runs. Sweeps that differ in it share models that they score differently.
        paper: A paper's table, to print the results beside.
    """

    version: Literal[1] = 1
    recipe: str | Annotated[list[str], Field(min_length=1)]
    seeds: list[NonNegativeInt] = Field([42], min_length=1)
    set: dict[str, Any] = {}
    variants: dict[str, dict[str, Any]] = {}
    grid: dict[str, list[Any]] = {}
    baselines: dict[str, str] = {}
    evaluate: Flags = {}
    evaluate_on: dict[str, Flags] = {}
    results: Annotated[str, Field(pattern=r"^results[\w-]*$")] = "results"
    paper: PaperTable | None = None


def read_sweep(source: PathName | None, **changes: Any) -> Sweep:
    """The sweep of a file or an experiment's name. `changes` that are not empty replace its keys.

    A recipe's path starts from the file.
    """
    path = None if not source else _find_sweep(Path(source))
    entries = read_yaml(path) if path else {}
    if path and "recipe" in entries:
        entries["recipe"] = _from_folder(path.parent, entries["recipe"])
    try:
        return Sweep.model_validate(entries | {key: value for key, value in changes.items() if value})
    except ValidationError as error:
        problems = (explain_problem(problem, Sweep.model_fields) for problem in error.errors())
        raise ValueError(f"{path or 'the sweep'}: {'; '.join(problems)}") from None


def _find_sweep(path: Path) -> Path:
    if path.is_file():
        return path
    if str(path) not in EXPERIMENTS:
        raise FileNotFoundError(f"{path}: no such file or experiment; the experiments are {', '.join(EXPERIMENTS)}")
    return EXPERIMENTS[str(path)]


def _from_folder(folder: Path, recipe: object) -> object:
    if isinstance(recipe, list):
        return [_from_folder(folder, name) for name in recipe]
    return str(folder / recipe) if isinstance(recipe, str) and recipe not in RECIPES else recipe


# The runs of a sweep.


@dataclass(frozen=True)
class Trial:
    """One run, with the `options` that it is scored with. A `baseline` is a model that is not trained."""

    setting: str
    seed: int
    recipe: Recipe
    options: Mapping[str, Any]
    baseline: str | None = None

    @property
    def place(self) -> Path:
        return Path(self.setting) if self.baseline else Path(self.setting, f"seed-{self.seed}")

    @property
    def flags(self) -> list[str]:
        return _as_flags(self.options)

    @property
    def scoring(self) -> str:
        """What a finished run records of how it was scored."""
        return shlex.join([self.baseline, *self.flags] if self.baseline else self.flags)


def plan(sweep: Sweep, overrides: Mapping[str, str], data_dir: PathName | None = None) -> list[Trial]:
    """Every run, each recipe checked. All settings get their first seed before any gets its second.

    Args:
        data_dir: It must hold the collection of one of the sweep's recipes. Without it, the first recipe is taken.
    """
    causes = []
    for recipe in [sweep.recipe] if isinstance(sweep.recipe, str) else sweep.recipe:
        trials = _trials(sweep, recipe, overrides)
        cause = None if data_dir is None else _why_not_its_data(trials[0], data_dir)
        if cause is None:
            return trials
        causes.append(cause)
    raise ValueError(f"{data_dir} does not hold {'; or '.join(causes)}")


def _trials(sweep: Sweep, recipe: str, overrides: Mapping[str, str]) -> list[Trial]:
    trials, settings = [], _settings(sweep)
    for seed, (name, keys) in itertools.product(dict.fromkeys(sweep.seeds), settings.items()):
        changes = as_overrides(sweep.set) | dict(overrides) | as_overrides(keys) | {"training.seed": str(seed)}
        resolved = load_recipe(recipe, changes)
        options = {"split": "validation"} | sweep.evaluate | sweep.evaluate_on.get(resolved.data.dataset, {})
        trials.append(Trial(name, seed, resolved, options))

    first = trials[0]
    rows = first.recipe.data.model_dump(mode="json", include=ROW_OPTIONS, exclude_defaults=True)
    for name, model in sweep.baselines.items():
        if _folder_name(name) in settings:
            raise ValueError(f"two settings of the sweep are both called {name}")
        trials.append(Trial(_folder_name(name), first.seed, first.recipe, rows | dict(first.options), model))
    return trials


def _settings(sweep: Sweep) -> dict[str, dict[str, Any]]:
    """By name, the recipe keys of each variant at each point of the grid."""
    points = [dict(zip(sweep.grid, values, strict=True)) for values in itertools.product(*sweep.grid.values())]
    if not points:
        raise ValueError("a key of the sweep's grid has no values")
    settings = {}
    for (variant, keys), point in itertools.product((sweep.variants or {"": {}}).items(), points):
        words = [variant, *(f"{key.rpartition('.')[2]}={value}" for key, value in point.items())]
        name = _folder_name(",".join(filter(None, words)))
        if name in settings:
            raise ValueError(f"two settings of the sweep are both called {name}")
        settings[name] = keys | point
    return settings


def _folder_name(name: str) -> str:
    return re.sub(r"[^\w.,=+-]+", "_", name).lstrip(".") or "recipe"


def _as_flags(options: Mapping[str, Any]) -> list[str]:
    flags = []
    for key, value in options.items():
        if isinstance(value, dict):
            value = [f"{name}={entry}" for name, entry in value.items()]
        if isinstance(value, list):
            value = ",".join(map(str, value))
        if value is not False:
            flags.append(f"--{key}" if value is True else f"--{key}={value}")
    return flags


def is_finished(sweep: Sweep, trial: Trial, root: Path) -> bool:
    """A run that finished with another recipe or other options is an error, since it must not stand for this one."""
    results = root / sweep.results / trial.place
    if not (results / _SCORING_FILE).exists() or not (results / RESULTS_FILE).exists():
        return False
    changed = {} if trial.baseline else changed_keys(load_recipe(str(results / RECIPE_FILE)), trial.recipe)
    if changed:
        key, (then, now) = next(iter(changed.items()))
        raise ValueError(f"{results}: it was run with {key} {then}, not {now}; choose a new output folder")
    if (results / _SCORING_FILE).read_text(encoding="utf-8") != trial.scoring:
        raise ValueError(f"{results}: it was scored with other options; remove that folder to score it again")
    return True


# What the runs need: their collection, published models, and optional programs.


def _why_not_its_data(trial: Trial, data_dir: PathName) -> str | None:
    data, options = trial.recipe.data, _by_field(trial.options)
    split = "train" if "data_dir" in options else options["split"]
    try:
        collection = collect(data.dataset, data_dir, data.model_copy(update={"check_images": False}), [split])
    except (OSError, ValueError) as error:
        return f"{data.dataset} ({error})"
    return None if collection.splits[split] else f"{data.dataset} (no study of a {split} split has its images there)"


def missing_parts(trials: Sequence[Trial]) -> list[str]:
    """A line for each model that cannot be fetched, and for each score that cannot run here."""
    options = _by_field(trials[0].options)
    scoring = from_flags(ScoringOptions, options)
    models = [scoring.bertscore, scoring.retrieval_model if scoring.retrieval else None]
    for trial in trials:
        parts = trial.recipe.model
        models += (
            [trial.baseline] if trial.baseline else [parts.tower, parts.decoder, parts.embeddings, parts.start_from]
        )
    lacking = [name for name in dict.fromkeys(models) if name and not _can_fetch(name)]
    return [*(f"cannot fetch {name}" for name in lacking), *_missing_scorers(scoring)]


def _missing_scorers(scoring: ScoringOptions) -> Iterator[str]:
    if scoring.meteor:
        try:
            meteor_command()
        except UnavailableError as error:
            yield str(error)
    if scoring.bertscore and importlib.util.find_spec("bert_score") is None:
        yield "BERTScore needs the `bertscore` extra: pip install bert-score"
    if scoring.labeller == CHEXBERT:
        if importlib.util.find_spec("radeval") is None:
            yield "CheXbert needs the `radeval` extra: pip install radeval"
        if not _is_on_the_hub(**CHEXBERT_WEIGHTS, dry_run=True):
            yield "cannot fetch CheXbert's weights, {filename} of {repo_id}".format(**CHEXBERT_WEIGHTS)


def _can_fetch(model: str) -> bool:
    return model in STARTERS or user_path(model).is_dir() or _is_on_the_hub(model, "config.json")


def _is_on_the_hub(repo_id: str, filename: str, dry_run: bool = False) -> bool:
    """Without `dry_run` the file is fetched, and the cache's copy serves if there is no network."""
    try:
        hf_hub_download(repo_id, filename, dry_run=dry_run)
    except (OSError, ValueError):
        return False
    return True


# Running a sweep.


def run_sweep(
    sweep: Sweep,
    data_dir: PathName,
    output_dir: PathName,
    *,
    overrides: Mapping[str, str] | None = None,
    cache_dir: PathName | None = None,
    launcher: str | None = None,
) -> dict[str, Any]:
    """Train and score each run that is not finished. The result is that of `radscribe compare --json` on them all.

    That of a paper's table also has the entry `paper`.

    Args:
        overrides: Recipe keys for every run, with their values as a command line writes them.
        launcher: The command that starts each training, such as `accelerate launch --multi_gpu`.

    Raises:
        StoppedError: After SIGTERM, once the current run has ended.
    """
    trials, root = plan(sweep, overrides or {}, data_dir), Path(output_dir)
    waiting = [trial for trial in trials if not is_finished(sweep, trial, root)]
    logger.info("%d of %d runs are finished", len(trials) - len(waiting), len(trials))
    for line in missing_parts(waiting) if waiting else ():
        logger.warning("%s", line)
    folders = {"data_dir": os.fspath(data_dir), "cache_dir": os.fspath(cache_dir) if cache_dir else False}
    runner = _Runner(sweep, root, _as_flags(folders), shlex.split(launcher) if launcher else [sys.executable])
    failed = [str(trial.place) for trial in waiting if not runner.finish(trial)]
    if failed:
        raise OSError(f"{len(failed)} runs failed: {', '.join(failed)}. The same command tries them again")

    results = [root / sweep.results / setting for setting in dict.fromkeys(trial.setting for trial in trials)]
    logger.info("radscribe compare %s", shlex.join(map(str, results)))
    return beside_the_paper(results, sweep.paper) if sweep.paper else compare_runs(results)


@dataclass(frozen=True)
class _Runner:
    """`folders` are the flags that name the data and the cache."""

    sweep: Sweep
    root: Path
    folders: list[str]
    launcher: list[str]

    def finish(self, trial: Trial) -> bool:
        """Sweeps that share a folder may have a run in common. The second to reach it waits, and finds it finished."""
        logger.info("running %s", trial.place)
        locks = self.root / ".locks"
        locks.mkdir(parents=True, exist_ok=True)
        with FileLock(locks / "-".join(trial.place.parts)):
            if is_finished(self.sweep, trial, self.root):
                return True
            if trial.baseline:
                return self._score(trial, trial.baseline)
            model = self.root / "models" / trial.place
            return self._train(trial, model) and self._score(trial, str(model.absolute()))

    def _train(self, trial: Trial, model: Path) -> bool:
        with tempfile.TemporaryDirectory(dir=self.root) as scratch:
            recipe = Path(scratch) / RECIPE_FILE
            recipe.write_text(recipe_yaml(trial.recipe), encoding="utf-8")
            words = ["train", f"--recipe={recipe}", "--resume", f"--output_dir={model}", *self.folders]
            return _execute([*self.launcher, "-m", "radscribe", *words])

    def _score(self, trial: Trial, model: str) -> bool:
        results, data = self.root / self.sweep.results / trial.place, trial.recipe.data
        of_the_run = {
            "dataset": data.dataset,
            "output_dir": results,
            "reports": data.reports or False,
            "cache_features": trial.recipe.training.cache_features and not trial.baseline,
        }
        shutil.rmtree(results, ignore_errors=True)  # of a scoring that was cut short
        words = ["evaluate", model, *_as_flags(of_the_run), *self.folders, *trial.flags]
        if not _execute([sys.executable, "-m", "radscribe", *words]):
            return False
        if not trial.baseline:
            (results / RECIPE_FILE).write_text(recipe_yaml(trial.recipe), encoding="utf-8")
        (results / _SCORING_FILE).write_text(trial.scoring, encoding="utf-8")
        return True


def _execute(command: list[str]) -> bool:
    """A signal to stop is passed on, so that the run writes its checkpoint and does not outlive the sweep."""
    with StopSignal() as stop, subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None and not stop.received:
            time.sleep(0.05)
        if not stop.was_interrupt:  # a terminal sends Ctrl-C to the run itself
            process.terminate()
    if stop.was_interrupt:
        raise KeyboardInterrupt
    stop.check()
    return process.returncode == 0
