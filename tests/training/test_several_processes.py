"""Two CPU processes under `accelerate launch`."""

import json
import sys

import pytest
import torch
from helpers import RESNET, TOWERS, epochs_of, tiny_recipe, train_command
from in_two_processes import keep_first_gradients, launch
from labelled_data import write_nih
from safetensors.torch import load_file
from transformers import AutoModel

from radscribe.cli import main
from radscribe.training.stepping import Stepper

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the launch line names Linux's loopback interface")


def test_two_processes_equal_one(kind, drawn_data, tmp_path, monkeypatch):
    # Batches of 7 and a validation set of 5 give the processes unequal shares.
    recipe = tiny_recipe(kind)
    recipe["data"]["max_validation_studies"] = 5
    recipe["model"]["freeze_embeddings_epochs"] = 1
    recipe["model"]["config"]["vision_config"] = RESNET
    if kind == "adcnet":  # with a source of labels alone, whose studies may fill one process's share
        recipe["data"] |= {"weight": 0.5, "sources": {"nih": {"data_dir": str(write_nih(tmp_path / "nih", 12))}}}
    settings = {"epochs": 3, "batch_size": 7, "learning_rate": 1e-3, "epoch_decay": 0.8}
    settings |= {"fit_thresholds": True} if kind == "adcnet" else {"accumulation_steps": 2}
    _, *arguments, one = train_command(kind, drawn_data[kind], tmp_path, recipe, **settings)
    monkeypatch.setattr(Stepper, "take", keep_first_gradients(tmp_path / "one.safetensors"))
    assert main(["train", *arguments, one]) == 0
    config, machines = ("one-machine.yaml", 1) if kind == "adcnet" else ("several-machines.yaml", 2)
    launch(config, tmp_path / "two.safetensors", *arguments, tmp_path / "two", machines=machines)

    assert json.loads((tmp_path / "two/training.json").read_text())["world_size"] == 2
    gradients = [load_file(tmp_path / f"{name}.safetensors") for name in ("one", "two")]
    assert len(gradients[0]) > 50
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-5)
    assert [epoch["learning_rate"] for epoch in epochs_of(tmp_path / "two")] == pytest.approx([1e-3, 8e-4, 6.4e-4])
    for alone, shared in zip(epochs_of(tmp_path / "run"), epochs_of(tmp_path / "two"), strict=True):
        assert shared["learning_rate"] == alone["learning_rate"]
        assert shared["train_losses"] == pytest.approx(alone["train_losses"], rel=1e-3)
        assert shared["validation"].pop("auroc", {}) == pytest.approx(alone["validation"].pop("auroc", {}))
        assert shared["validation"] == pytest.approx(alone["validation"], rel=1e-3)
    samples = [(tmp_path / name / "logs/samples-00000012.jsonl").read_text() for name in ("run", "two")]
    assert samples[0] == samples[1] and len(samples[1].splitlines()) == 5


def test_a_fault_in_one_process_stops_both_and_keeps_the_best_model(drawn_data, tmp_path, caplog):
    recipe = tiny_recipe("adcnet") | {"self_critical": {"extra_epochs": 1}}  # the faults strike in that stage
    _, *arguments, folder = train_command("adcnet", drawn_data["adcnet"], tmp_path, recipe, epochs=1, save_steps=7)
    printed, messages = launch("one-machine.yaml", "faults", *arguments, folder)
    statuses = {"nan": 1, "images": 1, "disk": 1, "sigterm": 143}
    assert sorted(printed.splitlines()) == sorted(f"{n} {rank} {s}" for n, s in statuses.items() for rank in (0, 1))
    for cause in ("not finite at step 6", "scan.png: Input/output error", "step-00000007: cannot write: No space left"):
        assert messages.count(cause) == 2
    for name in statuses:
        assert AutoModel.from_pretrained(f"{folder}-{name}").lm_head.weight.isfinite().all()
    assert [path.name for path in (tmp_path / "run-disk/checkpoints").iterdir()] == ["step-00000004-validated"]

    assert main(["train", *arguments, f"{folder}-sigterm", "--resume"]) == 0
    assert (
        "step-00000006" in caplog.text and "from 2 to 1, so training goes on from the start of epoch 2" in caplog.text
    )
    assert [epoch["step"] for epoch in epochs_of(tmp_path / "run-sigterm")] == [4, 8]


def test_every_family_of_tower_trains_and_a_crash_in_one_process_ends_the_job(drawn_data, tmp_path):
    commands = []
    for name, tower in TOWERS.items():
        recipe, folder = tiny_recipe("swin_bart"), tmp_path / name
        recipe["model"]["config"]["vision_config"] = tower
        recipe["data"] |= {"max_train_studies": 4, "max_validation_studies": 2}
        folder.mkdir()
        commands.append(train_command("swin_bart", drawn_data["swin_bart"], folder, recipe, epochs=1, batch_size=2)[1:])
    crashing = train_command("swin_bart", drawn_data["swin_bart"], tmp_path)[1:]
    _, messages = launch("one-machine.yaml", "towers", json.dumps(commands), *crashing, status=1)
    assert [epochs_of(tmp_path / name / "run")[0]["step"] for name in TOWERS] == [2] * len(TOWERS)
    assert "RuntimeError: CUDA out of memory" in messages and AutoModel.from_pretrained(tmp_path / "run")
