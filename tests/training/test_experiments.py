import pytest

from radscribe.cli import main
from radscribe.training.recipe_files import changed_keys, load_recipe
from radscribe.training.sweeps import EXPERIMENTS, plan, read_sweep

RUNS = {
    "adcnet-modules": 12,
    "adcnet-temperature": 3,
    "caption-attention": 9,
    "caption-cnn": 2,
    "caption-embeddings": 2,
    "caption-variants": 5,
}
SIZES = {"adcnet": [None, "adcnet-iu", "adcnet-mimic"], "caption": [None, "swin-bart-roco"]}
CASES = [(name, recipe) for name in EXPERIMENTS for recipe in SIZES[name.partition("-")[0]]]


@pytest.mark.parametrize(("name", "recipe"), CASES)
def test_an_experiment_passes_a_dry_run_at_each_size(name, recipe, tmp_path, capsys):
    size = ["--recipe", recipe] if recipe else []
    assert main(["sweep", name, *size, "--data-dir", "none", "--output-dir", str(tmp_path), "--dry-run"]) == 0
    assert capsys.readouterr().out.count("to run") == RUNS[name]


@pytest.mark.parametrize("family", SIZES)
def test_experiments_can_share_a_folder(family):
    """A setting's name means one recipe and one scoring, and other names mean other recipes."""
    sweeps = [read_sweep(path) for name, path in EXPERIMENTS.items() if name.startswith(family)]
    assert all(sweep.evaluate == sweeps[0].evaluate for sweep in sweeps)
    recipes = {}
    for trial in (trial for sweep in sweeps for trial in plan(sweep, {})):
        assert recipes.setdefault(trial.place, trial.recipe) == trial.recipe
    assert len({recipe.model_dump_json() for recipe in recipes.values()}) == len(recipes)


@pytest.mark.parametrize("name", ["adcnet-modules", "adcnet-temperature", "caption-attention", "caption-variants"])
def test_only_the_module_under_test_varies(name):
    sweep = read_sweep(EXPERIMENTS[name])
    base = load_recipe(sweep.recipe)
    assert base.self_critical.extra_epochs == base.data.finding_edits == 0
    for trial in plan(sweep, {}):
        assert changed_keys(base, trial.recipe).keys() <= {"model.config", "training.seed"}


def test_an_unknown_experiment_lists_the_known(capsys):
    assert main(["sweep", "adcnet-module", "--data-dir", "none", "--output-dir", "none"]) == 1
    assert "adcnet-modules, adcnet-temperature" in capsys.readouterr().err
