"""A training run from start to end: the plain loop, with the recipe's add-ons and the uploads around it."""

import logging
import os
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from accelerate import Accelerator
from accelerate.utils import gather_object

from radscribe.dataset_scripts.sources import DataSource
from radscribe.folders import locked, user_path
from radscribe.hub.publishing import Destination, Uploader
from radscribe.inference.adapters import base_of
from radscribe.inference.loading import locate

from .add_ons import AddOn
from .checkpoints import Record, latest_checkpoint
from .heads.fitting import LabelHeadFit
from .loop import Run
from .monitoring import describe_run, require_trackers
from .plan import resolve
from .preparation import prepare_run
from .processes import StoppedError, leave_together, start_processes, together
from .recipe import Recipe
from .recipe_files import as_overrides, load_recipe
from .run_folder import RunFolder
from .self_critical import SelfCriticalTraining
from .transplant import MappedTransplant

PathLike = str | os.PathLike[str]

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Job:
    """What `train` was asked for."""

    folder: RunFolder
    data_dir: DataSource
    cache_dir: Path | None
    resume: bool
    overwrite: bool
    hub: Destination | None
    add_ons: Sequence[AddOn]


def train(
    recipe: Recipe | PathLike | None = None,
    data_dir: DataSource | None = None,
    output_dir: PathLike | None = None,
    cache_dir: PathLike | None = None,
    *,
    resume: bool = False,
    overwrite: bool = False,
    hub: Destination | None = None,
    add_ons: Sequence[AddOn] = (),
    **settings: Any,
) -> Record | None:
    """Train a model, as `radscribe train` does, and leave that of the best epoch in `output_dir`.

    ```python
    radscribe.train("adcnet-iu-cpu", "data/iu_xray", "runs/chest", epochs=5)
    radscribe.train(start_from="chest-small", data_dir="studies.csv", output_dir="runs/mine")
    ```

    Args:
        recipe: A recipe's name or file. Without one, `start_from` gives the settings.
        data_dir: The data set's folder or manifest, its id on the Hub, or a `Dataset` or `DatasetDict`.
        add_ons: They follow those that the recipe switches on.
        settings: Any of a recipe's keys.

    Returns:
        The best epoch's record, as `training.json` holds it. `None` in any process but the main one.

    Raises:
        StoppedError: After SIGTERM, once a checkpoint is written. Ctrl-C writes one too.
    """
    if data_dir is None or output_dir is None:
        raise TypeError("train needs data_dir and output_dir")
    if resume and overwrite:
        raise ValueError("give resume or overwrite, not both")
    if not isinstance(recipe, Recipe):
        recipe = load_recipe(None if recipe is None else os.fspath(recipe), as_overrides(settings))
    elif settings:
        raise TypeError(f"a Recipe is complete, and takes no {min(settings)}")
    folder, cache = RunFolder(user_path(output_dir), recipe), user_path(cache_dir) if cache_dir else None
    job = _Job(folder, data_dir, cache, resume, overwrite, hub, [*_add_ons_of(recipe, cache), *add_ons])
    if recipe.model.lora:
        _check_adapter(job)
    require_trackers(recipe.training.trackers)

    accelerator = start_processes(recipe.training, any(add_on.leaves_parameters_idle for add_on in job.add_ons))
    logging.getLogger("radscribe").setLevel(logging.INFO if accelerator.is_main_process else logging.WARNING)
    with ExitStack() as held:
        with together():
            if accelerator.is_main_process:
                held.enter_context(locked(folder.path))
        return _run(job, accelerator)


def _add_ons_of(recipe: Recipe, cache_dir: Path | None) -> list[AddOn]:
    add_ons: list[AddOn] = []
    if recipe.model.mapped_donor:
        add_ons.append(MappedTransplant(recipe.model.mapped_donor))
    if recipe.training.fit_label_head:
        add_ons.append(LabelHeadFit(recipe, cache_dir))
    if recipe.self_critical.extra_epochs:
        add_ons.append(SelfCriticalTraining(recipe.self_critical, recipe.training.learning_rate))
    return add_ons


def _check_adapter(job: _Job) -> None:
    if job.hub:
        raise ValueError(
            "an adapter needs its base, so train without --push_to_hub; `radscribe publish` merges the two"
        )
    base, output_dir = job.folder.recipe.model.start_from, job.folder.path
    while base:
        if Path(base).resolve() == output_dir.resolve():
            raise ValueError(f"{output_dir}: the adapter needs this model as its base, so choose another output_dir")
        base = base_of(locate(base))


def _run(job: _Job, accelerator: Accelerator) -> Record | None:
    folder, is_main = job.folder, accelerator.is_main_process
    with together():
        folder.check(job.resume, job.overwrite)
        checkpoint = latest_checkpoint(folder.checkpoints) if job.resume else None
        plan = resolve(folder.recipe)
        uploader = Uploader(job.hub, folder.path, plan.lineage) if job.hub and is_main else None
    if len(set(gather_object([checkpoint.folder.name if checkpoint else None]))) > 1:
        raise OSError(f"{folder.path}: the processes see different checkpoints; resuming needs a shared folder")
    with together():
        prepared = prepare_run(plan, job.data_dir, folder.path, job.cache_dir, accelerator, job.add_ons, checkpoint)

    run = Run(prepared, folder, accelerator, uploader.offer if uploader else None)
    if checkpoint:
        run.resume(checkpoint)
    elif job.resume:
        logger.info("%s holds no checkpoint, so training starts from the beginning", folder.path)
    with together():
        if is_main:
            folder.open(job.overwrite)
    try:
        run.to_the_end()
    except StoppedError:
        leave_together()
        if run.stop.was_interrupt:
            raise KeyboardInterrupt from None
        raise
    finally:
        run.monitor.close(run.progress.history)
    leave_together()
    if not is_main:
        return None
    if uploader:
        uploader.finish()
    logger.info("%s", describe_run(folder, job.data_dir, run.progress.history))
    return folder.best()
