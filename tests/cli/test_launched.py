"""In a launcher's two processes, the commands divide the studies, and give what one process gives."""

import io
import json
import os
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

import pytest
import torch
from accelerate import PartialState
from forked import PROCESSES, free_port
from helpers import CASES, draw, report, write_csv

from radscribe import load_pipeline
from radscribe.cli import main
from radscribe.processing.results import StudyPipeline


def run_as(rank, commands):
    """Each command has a group of its own. It notes the status, and the size of each batch that it computes."""
    os.environ.update(WORLD_SIZE="2", RANK=rank, LOCAL_RANK=rank, MASTER_ADDR="127.0.0.1", GLOO_SOCKET_IFNAME="lo")
    preprocess, outcomes = StudyPipeline.preprocess, []

    def noting(pipeline, studies):
        sizes.append(len(studies))
        if "--no-safety" in line and rank == "1":
            raise OSError("out of luck")
        return preprocess(pipeline, studies)

    StudyPipeline.preprocess = noting
    with redirect_stdout(io.StringIO()) as printed, redirect_stderr(io.StringIO()) as messages:
        for port, line in commands:
            os.environ["MASTER_PORT"], sizes = str(port), []
            outcomes.append([main(line.split()), sizes])
            PartialState._reset_state()
    Path(f"{rank}.json").write_text(json.dumps([outcomes, printed.getvalue().splitlines(), messages.getvalue()]))


def in_two_processes(lines):
    commands = [(free_port(), line) for line in lines]
    both = [PROCESSES.Process(target=run_as, args=(rank, commands)) for rank in "01"]
    for process in both:
        process.start()
    for process in both:
        process.join(240)
        process.kill()
    return [json.loads(Path(f"{rank}.json").read_text()) for rank in "01"]


@pytest.mark.slow
def test_a_model_goes_to_its_device_in_a_group_of_processes(trained, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.distributed.init_process_group("gloo", f"file://{tmp_path / 'group'}", rank=0, world_size=1)
    try:
        pipeline = load_pipeline(trained["adcnet"], device="meta")  # it stands for a GPU
    finally:
        torch.distributed.destroy_process_group()
    assert pipeline.device.type == pipeline.model.device.type == "meta"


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
    (first, printed, messages), (second, silence, _) = in_two_processes([line.format("two") for line in lines])
    assert first == [[1, [2, 2]], [1, []], [1, []], [0, [2, 2]], [1, [2]]], messages
    assert second == [[0, [1, 2]], [0, []], [0, []], [0, [2, 1]], [0, [1]]] and not silence
    assert "two.jsonl: already there" in messages and "error: process 1: out of luck" in messages
    assert sorted(Path("two.jsonl").read_text().splitlines()) == sorted(Path("one.jsonl").read_text().splitlines())
    assert printed[:1] == scores
    assert Path("two/predictions.jsonl").read_text() == Path("one/predictions.jsonl").read_text()
