"""Input past a limit, or damaged, gets one line that names the file and the cause."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import draw, report, run_python, write_csv
from PIL import Image
from transformers import AutoModel

from radscribe.cli import main
from radscribe.evaluation.rendering import markdown_text
from radscribe.hub.cards import render_card
from radscribe.modeling import ADCNetConfig

DEEP = "[" * 1000 + "]" * 1000
# Each command runs with little more memory than the imports take, and for at most 20 seconds of processor time.
CAPPED = """
import contextlib, io, json, resource, signal, sys
import psutil
import radscribe.evaluation.runs, radscribe.inference.loading, radscribe.training.running
from radscribe.cli import main
room = psutil.Process().memory_info().vms + 2 * 10**9
resource.setrlimit(resource.RLIMIT_AS, (room, room))
for command in json.loads(sys.argv[1]):
    signal.setitimer(signal.ITIMER_PROF, 20)
    with contextlib.redirect_stdout(io.StringIO()) as out, contextlib.redirect_stderr(io.StringIO()) as err:
        status = main(command.split())
    print(json.dumps([status, out.getvalue(), [line for line in err.getvalue().splitlines() if "error" in line]]))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limits")
@pytest.mark.slow
def test_each_limit_is_one_line_and_the_other_rows_still_run(trained, tmp_path):
    draw(True, False).save(tmp_path / "a.png")
    Image.fromarray(np.resize(np.arange(256, dtype=np.uint8), (1, 2_000_000))).save(tmp_path / "line.png")
    good, long = report(True, False), "word " * 400_000
    for name, images in (("views", ";".join(["a.png"] * 200)), ("line", "line.png"), ("cell", "x" * 140_000)):
        write_csv(tmp_path / f"{name}.csv", [["id", "images"], ["bad", images], ["good", "a.png"]])
    write_csv(
        tmp_path / "pairs.csv",
        [["id", "prediction", "reference", "text"], ["bad", long, good, ""], ["good", *[good] * 3]],
    )
    (tmp_path / "deep.jsonl").write_text(f'{{"id": "bad", "text": {DEEP}}}\n{{"id": "good", "text": "{good}"}}\n')
    for name in ("deep.json", "deep.yaml"):
        (tmp_path / name).write_text(DEEP)

    generate, training = f"generate {trained['adcnet']} --json --manifest", "--data_dir . --output_dir out"
    cases = {
        f"{generate} views.csv": ("bad: the study has 200 views, and the limit is 32", '"good"'),
        f"{generate} line.csv": ("line.png: 2000000 x 1 pixels is over the limit of 100 to 1", '"good"'),
        f"{generate} cell.csv": ("cell.csv, line 2: its images has 140,000 characters", '"good"'),
        "score pairs.csv --no-meteor --json": (
            "pairs.csv, line 2: its prediction has 1,999,999 characters",
            '"studies": 1',
        ),
        "label pairs.csv": ("pairs.csv, line 2: its prediction has", "Cardiomegaly"),
        "label deep.jsonl": ("deep.jsonl, line 1: nested deeper than the limit of 50", "Cardiomegaly"),
        "score deep.json": ("deep.json: nested deeper", ""),
        "label pairs.csv --vocabulary deep.yaml": ("deep.yaml: nested deeper", ""),
        f"train --recipe deep.yaml {training}": ("deep.yaml: nested deeper", ""),
    }
    printed = run_python("-c", CAPPED, json.dumps(list(cases)), cwd=tmp_path, OMP_NUM_THREADS=1, MALLOC_ARENA_MAX=2)
    for (cause, rest), line in zip(cases.values(), printed.splitlines(), strict=True):
        status, out, errors = json.loads(line)
        assert status == 1 and len(errors) == 1 and cause in errors[0] and len(errors[0]) < 300 and rest in out, line[
            :600
        ]


def cut(path):
    path.write_bytes(path.read_bytes()[:-30])


def changed(**settings):
    return lambda path: path.write_text(json.dumps(json.loads(path.read_text()) | settings))


@pytest.mark.parametrize(
    ("name", "damage", "cause"),
    [
        ("generation_config.json", cut, "its generation_config.json is damaged"),
        ("generation_config.json", Path.unlink, "it has no generation_config.json"),
        ("model.safetensors", cut, "its model.safetensors is damaged"),
        ("familiarity.safetensors", cut, "its familiarity.safetensors is damaged"),
        ("training.json", cut, "training.json: not valid JSON"),
        ("config.json", lambda path: path.write_text("[]"), "its config.json is damaged: expected a JSON object"),
        ("config.json", changed(decoder_layers=1), "config.json disagrees with its weights: 24 weights have no place"),
        ("config.json", changed(decoder_layers=3), "config.json disagrees with its weights: 24 weights are missing"),
        ("config.json", changed(intermediate_size=8), "config.json disagrees with its weights: 9 weights have another"),
    ],
)
@pytest.mark.slow
def test_a_damaged_model_file_is_named(trained, tmp_path, capsys, name, damage, cause):
    damage(shutil.copytree(trained["adcnet"], tmp_path / "model") / name)
    assert main(["export", str(tmp_path / "model"), str(tmp_path / "out")]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line and not (tmp_path / "out/config.json").exists()
    if (name, damage) == ("generation_config.json", cut):
        with pytest.raises(OSError, match=name):
            AutoModel.from_pretrained(tmp_path / "model")


def test_a_reader_that_leaves_early_causes_no_message(tmp_path):
    write_csv(tmp_path / "a.csv", [["id", "text"], ["1", "No effusion."]])
    command = [sys.executable, "-m", "radscribe", "label", tmp_path / "a.csv"]
    buffered = {name: value for name, value in os.environ.items() if name != "PYTHONUNBUFFERED"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, env=buffered) as program:
        program.stdout.close()
        assert program.stderr.read() == b""


def test_a_folders_name_stays_text_in_markdown():
    assert markdown_text("my_run-2") == "my_run-2"
    assert "\n# \\_\\<b\\>\\[x\\](y) \\# z\n" in render_card("_<b>[x](y)\n# z", ADCNetConfig())
