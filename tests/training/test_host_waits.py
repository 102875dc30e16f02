"""A step waits for its device once, to read the losses. test_several_processes counts the one more that two need."""

import warnings
from contextlib import contextmanager

import faceted_figures
import pytest
import torch
from helpers import FINDINGS, RESNET, SWIN, tiny_recipe
from host_waits import counting
from labelled_data import claims_recipe, write_sided_manifest

from radscribe.training.recipe import Recipe
from radscribe.training.running import train
from radscribe.training.stepping import Stepper

CASES = ["adcnet", "swin_bart", "chest claims", "cached chest claims", "caption claims"]


class MeasuredError(Exception):
    pass


def recipe_and_data(case, drawn_data, folder):
    if case == "caption claims":
        faceted_figures.write_figures(folder / "data")
        return faceted_figures.recipe(), folder / "data"
    if case.endswith("chest claims"):
        recipe = claims_recipe()
        recipe["data"] |= {"sources": {}, "weight": 1}
        recipe["model"]["freeze_tower"] = is_cached = case.startswith("cached")
        recipe["model"]["config"]["use_context"] = True
        recipe["training"] |= {"cache_features": is_cached, "fit_label_head": False, "batch_size": 8}
        return recipe, write_sided_manifest(folder / "data", (24, 6, 0))
    recipe = tiny_recipe(case)
    recipe["model"]["config"] |= {"vision_config": RESNET if case == "adcnet" else SWIN, "region_grid": 3}
    recipe["training"] |= {"accumulation_steps": 2, "max_grad_norm": 1.0}
    if case == "adcnet":
        recipe["model"]["config"]["finding_names"] = [*FINDINGS, "No Finding"]
        recipe["data"] |= {"finding_edits": 0.5, "use_labeller": True}
    return recipe, drawn_data[case]


def waits_of_second_step(watch, recipe, data_dir, folder, monkeypatch):
    """The first step also starts the optimiser."""
    take = Stepper.take

    def watched(self, step, parts):
        if step == 0:
            return take(self, step, parts)
        with watch() as (waits, _):
            take(self, step, parts)
        raise MeasuredError(*waits)

    monkeypatch.setattr(Stepper, "take", watched)
    with pytest.raises(MeasuredError) as measured:
        train(Recipe.model_validate(recipe), data_dir, folder / "run")
    return measured.value.args


@pytest.mark.parametrize("case", CASES)
def test_a_step_reads_only_its_losses(case, drawn_data, tmp_path, monkeypatch):
    waits = waits_of_second_step(counting, *recipe_and_data(case, drawn_data, tmp_path), tmp_path, monkeypatch)
    assert len(waits) == 1 and waits[0].startswith("take: "), waits


@contextmanager
def cuda_waits():
    waits = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            yield waits, None
        finally:
            torch.cuda.set_sync_debug_mode("default")
    waits += [f"{each.filename}:{each.lineno}" for each in caught if "called a synchronizing" in str(each.message)]


@pytest.mark.gpu
@pytest.mark.parametrize("case", CASES)
def test_cuda_sees_one_wait_in_a_step(case, drawn_data, tmp_path, monkeypatch):
    waits = waits_of_second_step(cuda_waits, *recipe_and_data(case, drawn_data, tmp_path), tmp_path, monkeypatch)
    assert len(waits) == 1, waits
