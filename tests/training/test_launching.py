"""What a launcher or a scheduler asks of a run."""

import atexit
import os
import subprocess
import sys

import pytest
import torch
from helpers import ROOT, train_tiny

from radscribe.inference import precision
from radscribe.training import processes
from radscribe.training.recipe import TrainingSection
from radscribe.training.stepping import Stepper

STAND_INS = {
    "scontrol": 'if [ "$1" = show ]; then printf "node1\\nnode2\\n"; else echo "scontrol $*"; fi',
    "srun": 'shift; SLURM_PROCID=5 SLURM_LOCALID=1 "$@"',
    "python": 'echo "$RANK $LOCAL_RANK $WORLD_SIZE $MASTER_ADDR:$MASTER_PORT $1 $2 [$4]"; exit "$STATUS"',
}


@pytest.mark.parametrize(
    ("recipe", "launcher", "expected"),
    [("auto", "fp16", None), ("auto", "no", "the hardware's"), ("bf16", "fp16", "bf16"), (None, "fp16", None)],
)
def test_auto_leaves_the_precision_to_a_launcher_that_names_one(recipe, launcher, expected, monkeypatch):
    monkeypatch.setenv("ACCELERATE_MIXED_PRECISION", launcher)
    monkeypatch.setattr(processes, "choose_precision", lambda name, _: "the hardware's" if name == "auto" else name)
    assert processes.precision_of(TrainingSection(mixed_precision=recipe)) == expected


def test_a_launch_on_the_cpu_does_not_take_its_precision_from_the_gpu(monkeypatch):
    monkeypatch.setattr(processes, "default_device", lambda: torch.device("cuda"))
    monkeypatch.setattr(precision, "has_bfloat16", lambda device: device.type == "cuda")
    monkeypatch.setenv("ACCELERATE_MIXED_PRECISION", "no")
    for uses_cpu, expected in (("False", "bf16"), ("True", "no")):
        monkeypatch.setenv("ACCELERATE_USE_CPU", uses_cpu)
        assert processes.precision_of(TrainingSection(mixed_precision="auto")) == expected


def test_the_process_group_is_closed_only_after_an_end_that_all_reach(drawn_data, tmp_path, monkeypatch):
    at_exit = set()
    monkeypatch.setattr(atexit, "register", at_exit.add)
    monkeypatch.setattr(atexit, "unregister", at_exit.discard)
    train_tiny("swin_bart", drawn_data["swin_bart"], tmp_path / "whole", max_steps=1)
    assert processes._close_group in at_exit
    monkeypatch.setattr(Stepper, "take", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        train_tiny("swin_bart", drawn_data["swin_bart"], tmp_path / "crashed")
    assert processes._close_group not in at_exit


@pytest.mark.skipif(sys.platform == "win32", reason="needs bash")
@pytest.mark.parametrize(("status", "more"), [(0, []), (1, []), (143, ["scontrol requeue 70042"])])
def test_the_slurm_script_starts_each_process_itself_and_requeues_a_stopped_run(tmp_path, status, more):
    for name, text in STAND_INS.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{text}\n")
        (tmp_path / name).chmod(0o755)
    job = {"JOB_NODELIST": "node[1-2]", "JOB_ID": "70042", "NTASKS": "8", "NTASKS_PER_NODE": "4"}
    variables = {f"SLURM_{name}": value for name, value in job.items()}
    variables |= {"PATH": f"{tmp_path}:{os.environ['PATH']}", "STATUS": str(status)}
    command = ["bash", ROOT / "src/radscribe/training/launch/slurm.sh", "--data_dir", "my data"]
    done = subprocess.run(command, env=variables, capture_output=True, text=True)
    assert done.returncode == status
    assert done.stdout.splitlines() == ["5 1 8 node1:20042 train.py --resume [my data]", *more]
