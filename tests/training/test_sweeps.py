import json
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Barrier
from unittest.mock import Mock

import pytest
import yaml
from helpers import tiny_recipe

from radscribe.cli import main
from radscribe.training import Sweep, read_sweep, run_sweep
from radscribe.training import sweeps as sweep_runs
from radscribe.training.processes import StoppedError


@pytest.mark.slow
def test_a_sweep_skips_finished_runs_and_feeds_compare(drawn_data, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("tiny.yaml").write_text(yaml.safe_dump(tiny_recipe("adcnet")))
    plan = {"recipe": "tiny.yaml", "seeds": [1, 2], "grid": {"use_frfa": [True, False]}, "set": {"max_steps": 2}}
    Path("sweep.yaml").write_text(yaml.safe_dump(plan | {"evaluate": {"no_meteor": True, "no_retrieval": True}}))
    command = f"sweep sweep.yaml --data_dir {drawn_data['adcnet']} --output_dir out".split()
    started = []

    def fail_the_second_run(words):
        started.append(words)
        return len(started) != 3 and main(words[3:]) == 0

    monkeypatch.setattr(sweep_runs, "_execute", fail_the_second_run)
    assert main(command) == 1 and "1 runs failed: use_frfa=False/seed-1" in capsys.readouterr().err
    assert main([*command, "--dry-run"]) == 0 and capsys.readouterr().out.count("finished") == 3
    assert main(command) == 0 and len(started) == 9 and "use_frfa=False" in capsys.readouterr().out
    assert main(["compare", "out/results/use_frfa=True", "out/results/use_frfa=False", "--json"]) == 0
    assert [system["seeds"] for system in json.loads(capsys.readouterr().out)["systems"]] == [2, 2]
    assert main([*command, "--batch_size", "4"]) == 1 and "batch_size 8, not 4" in capsys.readouterr().err


def test_a_run_is_a_process_whose_status_tells_whether_it_failed():
    assert [sweep_runs._execute([sys.executable, "-c", f"raise SystemExit({code})"]) for code in (0, 1)] == [
        True,
        False,
    ]


def test_a_sweep_that_is_told_to_stop_lets_its_run_save_and_end(tmp_path):
    run = """
import os, pathlib, signal, sys, time
signal.signal(signal.SIGTERM, lambda *_: sys.exit(pathlib.Path(sys.argv[1]).write_text("saved")))
os.kill(os.getppid(), signal.SIGTERM)
time.sleep(30)
"""
    with pytest.raises(StoppedError):
        sweep_runs._execute([sys.executable, "-c", run, str(tmp_path / "checkpoint")])
    assert (tmp_path / "checkpoint").read_text() == "saved"


def test_two_sweeps_at_once_train_their_common_run_once(drawn_data, tmp_path, monkeypatch):
    both_started, trained, finish = Barrier(2, timeout=60), [], sweep_runs._Runner.finish

    def execute(words):
        if "train" in words:
            trained.append(words)
        else:
            (results := tmp_path / "results/recipe/seed-42").mkdir(parents=True)
            (results / "results.json").touch()
        return True

    monkeypatch.setattr(sweep_runs, "_execute", execute)
    monkeypatch.setattr(sweep_runs._Runner, "finish", lambda *args: (both_started.wait(), finish(*args))[1])
    monkeypatch.setattr(sweep_runs, "compare_runs", Mock(return_value="compared"))
    monkeypatch.setattr(sweep_runs, "hf_hub_download", Mock())
    with ThreadPoolExecutor(2) as pool:
        both = [pool.submit(run_sweep, Sweep(recipe="adcnet-iu"), drawn_data["adcnet"], tmp_path) for _ in range(2)]
    assert [sweep.result() for sweep in both] == ["compared"] * 2
    assert len(trained) == 1


def test_a_sweep_from_options_is_checked_before_it_starts(drawn_data, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sweep_runs, "hf_hub_download", Mock())
    command = (
        f"sweep --recipe adcnet-iu --seeds 1,2,3 --data_dir {drawn_data['adcnet']} --output_dir {tmp_path}".split()
    )
    assert main([*command, "--grid", "learning_rate=1e-4,3e-4", "--dry-run"]) == 0
    assert capsys.readouterr().out.count("to run") == 6
    assert main([*command, "--grid", "epochs=1,0"]) == 1 and not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"no_meteors": True}, "no_meteors is no option of radscribe evaluate"),
        ({"protocol": "r3gen"}, "evaluate.protocol: Input should be"),
        ({"split": "tests"}, "split must be one of"),
        ({"batch-size": 0}, "evaluate.batch_size: Input should be greater than 0"),
    ],
)
def test_a_wrong_scoring_option_fails_when_the_sweep_is_read(options, message):
    with pytest.raises(ValueError, match=message):
        read_sweep(None, recipe="adcnet-iu", evaluate=options)
