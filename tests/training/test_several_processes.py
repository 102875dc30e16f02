"""Two CPU processes under `accelerate launch`."""

import json
import shutil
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

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="the launch line names Linux's loopback interface"),
]


def test_two_processes_equal_one(kind, drawn_data, tmp_path, monkeypatch):
    # Batches of 7 and a validation set of 5 give the processes unequal shares.
    recipe = tiny_recipe(kind)
    recipe["data"]["max_validation_studies"] = 5
    recipe["model"]["freeze_embeddings_epochs"] = 1
    recipe["model"]["config"]["vision_config"] = RESNET
    if kind == "adcnet":  # with a source of labels alone, whose studies may fill one process's share
        recipe["data"] |= {"weight": 0.5, "sources": {"nih": {"data_dir": str(write_nih(tmp_path / "nih", 12))}}}
    settings = {"epochs": 2, "batch_size": 7, "learning_rate": 1e-3, "epoch_decay": 0.8}
    settings |= {"fit_thresholds": True} if kind == "adcnet" else {"accumulation_steps": 2}
    _, *arguments, one = train_command(kind, drawn_data[kind], tmp_path, recipe, **settings)
    monkeypatch.setattr(Stepper, "take", keep_first_gradients(tmp_path / "one.safetensors"))
    assert main(["train", *arguments, one]) == 0
    config, machines = ("one-machine.yaml", 1) if kind == "adcnet" else ("several-machines.yaml", 2)
    launch(config, tmp_path / "two.safetensors", *arguments, tmp_path / "two", machines=machines)

    assert json.loads((tmp_path / "two/training.json").read_text())["world_size"] == 2
    waits, collectives = json.loads((tmp_path / "two.json").read_text())
    assert len(waits) == 2, waits
    # The batch's sizes and the losses. Each pass counts its tokens, and ADCNet's contrast takes three.
    ours = [line for line in collectives if "accelerator.backward" not in line]  # those are for the gradients
    assert len(ours) == 2 + (1 + 3 if kind == "adcnet" else 2), collectives
    gradients = [load_file(tmp_path / f"{name}.safetensors") for name in ("one", "two")]
    assert len(gradients[0]) > 50
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-5)
    assert [epoch["learning_rate"] for epoch in epochs_of(tmp_path / "two")] == pytest.approx([1e-3, 8e-4])
    for alone, shared in zip(epochs_of(tmp_path / "run"), epochs_of(tmp_path / "two"), strict=True):
        assert shared["learning_rate"] == alone["learning_rate"]
        assert shared["train_losses"] == pytest.approx(alone["train_losses"], rel=1e-3)
        assert shared["validation"].pop("auroc", {}) == pytest.approx(alone["validation"].pop("auroc", {}))
        assert shared["validation"] == pytest.approx(alone["validation"], rel=1e-3)
    samples = [(tmp_path / name / "logs/samples-00000008.jsonl").read_text() for name in ("run", "two")]
    assert samples[0] == samples[1] and len(samples[1].splitlines()) == 5


@pytest.fixture(scope="module")
def one_job(shared_folder, drawn_data):
    """What two processes leave and say that train every family of tower, meet each fault, and then crash."""

    def build(home):
        commands = {}
        for name, tower in TOWERS.items():
            recipe = tiny_recipe("swin_bart")
            recipe["model"]["config"]["vision_config"] = tower
            recipe["data"] |= {"max_train_studies": 4, "max_validation_studies": 2}
            (home / name).mkdir(parents=True)
            words = train_command("swin_bart", drawn_data["swin_bart"], home / name, recipe, epochs=1, batch_size=2)
            commands[name] = words[1:]
        printed, messages = launch(
            "one-machine.yaml", "faults", json.dumps(commands), *faulty(drawn_data, home), status=1
        )
        (home / "printed.txt").write_text(printed)
        (home / "messages.txt").write_text(messages)

    return shared_folder("two-processes", build)


def faulty(drawn_data, folder):
    recipe = tiny_recipe("adcnet") | {"self_critical": {"extra_epochs": 1}}  # the faults strike in that stage
    return train_command("adcnet", drawn_data["adcnet"], folder, recipe, epochs=1, save_steps=7)[1:]


def test_every_family_of_tower_trains(one_job):
    assert [epochs_of(one_job / name / "run")[0]["step"] for name in TOWERS] == [2] * len(TOWERS)


def test_a_fault_in_one_process_stops_both_and_keeps_the_best_model(one_job, drawn_data, tmp_path, caplog):
    printed, messages = ((one_job / name).read_text() for name in ("printed.txt", "messages.txt"))
    statuses = {"nan": 1, "images": 1, "disk": 1, "sigterm": 143}
    ends = sorted(line for line in printed.splitlines() if not line.startswith("{"))
    assert ends == sorted(f"{name} {rank} {status}" for name, status in statuses.items() for rank in (0, 1))
    for cause in ("not finite at step 6", "scan.png: Input/output error", "step-00000007: cannot write: No space left"):
        assert messages.count(cause) == 2
    assert "RuntimeError: CUDA out of memory" in messages
    for name in (*statuses, "crash"):
        assert AutoModel.from_pretrained(one_job / f"run-{name}").lm_head.weight.isfinite().all()
    assert [path.name for path in (one_job / "run-disk/checkpoints").iterdir()] == ["step-00000004-validated"]

    shutil.copytree(one_job / "run-sigterm", tmp_path / "run")
    assert main(["train", *faulty(drawn_data, tmp_path), "--resume"]) == 0
    assert "step-00000006" in caplog.text
    assert "from 2 to 1, so training goes on from the start of epoch 2" in caplog.text
    assert [epoch["step"] for epoch in epochs_of(tmp_path / "run")] == [4, 8]
