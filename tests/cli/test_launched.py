"""In a launcher's two processes, the commands divide the studies, and give what one process gives."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import CASES, draw, report, write_csv
from workbench import free_port

from radscribe.cli import main

# Runs each command in a group of its own, and notes the size of each batch that this process computes.
SCRIPT = """
import json, os, sys
from accelerate import PartialState
from radscribe.cli import main
from radscribe.processing.results import StudyPipeline

preprocess, outcomes = StudyPipeline.preprocess, []

def noting(self, studies):
    sizes.append(len(studies))
    if "--no-safety" in line and os.environ["RANK"] == "1":
        raise OSError("out of luck")
    return preprocess(self, studies)

StudyPipeline.preprocess = noting
for port, line in json.loads(sys.argv[1]):
    os.environ["MASTER_PORT"], sizes = str(port), []
    outcomes.append([main(line.split()), sizes])
    PartialState._reset_state()
print(json.dumps(outcomes))
"""


def in_two_processes(lines):
    """Each process's lines of output, and its messages."""
    command = [sys.executable, "-c", SCRIPT, json.dumps([(free_port(), line) for line in lines])]
    group = os.environ | {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo"}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    both = [subprocess.Popen(command, env=group | {"RANK": n, "LOCAL_RANK": n}, **pipes) for n in "01"]
    try:
        return [(out.splitlines(), err) for out, err in (process.communicate(timeout=240) for process in both)]
    finally:
        for process in both:
            process.kill()


@pytest.mark.slow
def test_two_processes_give_the_results_of_one(trained, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for number in range(7):
        draw(*CASES[number % 4], seed=number).save(f"{number}.png")
    rows = [[number, f"{number}.png", report(*CASES[number % 4]), "test"] for number in range(7)]
    write_csv(Path("sound.csv"), [["id", "images", "text", "split"], *rows])
    Path("broken.png").write_bytes(b"no image")
    write_csv(Path("all.csv"), [["id", "images", "text", "split"], *rows[:2], [9, "broken.png", "", ""], *rows[2:]])
    shared = f"{trained['adcnet']} --batch-size 2 --device cpu"
    generate = f"generate {shared} --manifest all.csv --output {{}}.jsonl"
    evaluate = f"evaluate {shared} --dataset manifest --data-dir sound.csv --no-meteor --json --limit 7"
    evaluate += " --output-dir {}"
    assert [main(line.format("one").split()) for line in (generate, evaluate)] == [1, 0]
    scores = capsys.readouterr().out.splitlines()

    lines = [generate, generate, f"{generate} --resume", evaluate, f"generate {shared} 0.png 1.png 2.png --no-safety"]
    (first, messages), (second, _) = in_two_processes([line.format("two") for line in lines])
    assert json.loads(first[-1]) == [[1, [2, 2]], [1, []], [1, []], [0, [2, 2]], [1, [2]]], messages
    assert json.loads(second[-1]) == [[0, [1, 2]], [0, []], [0, []], [0, [2, 1]], [0, [1]]] and len(second) == 1
    assert "two.jsonl: already there" in messages and "error: process 1: out of luck" in messages
    assert sorted(Path("two.jsonl").read_text().splitlines()) == sorted(Path("one.jsonl").read_text().splitlines())
    assert first[:1] == scores
    assert Path("two/predictions.jsonl").read_text() == Path("one/predictions.jsonl").read_text()
