"""The tutorial and the guides work as they are written, on drawn images."""

import ast
import importlib
import json
import re
import runpy
import shlex
import sys
from pathlib import Path
from unittest.mock import patch

import pytest
from helpers import CASES, ROOT, draw, report, write_csv, write_roco
from pydicom.data import get_testdata_file
from safetensors.numpy import load_file

from radscribe.cli import main
from radscribe.dataset_scripts.loading import LOADERS
from radscribe.processing import read_image, read_report
from radscribe.registration import FAMILIES

pytestmark = [pytest.mark.download, pytest.mark.slow]

ADD_A_MODEL, ADD_A_DATA_SET = "extending.md#Add a model", "extending.md#Add a data set"
OWN_TOOLS = "training.md#With transformers' own tools"


def blocks(page, language):
    """Each block of code, with the name of the file that the text before it says to save it as, if any."""
    found = re.findall(rf"(?:Save this as `(\S+)`[^`]*(?:`\w+`[^`]*)?)?```{language}\n(.*?)```", read(page), re.DOTALL)
    assert found
    return found


def read(place):
    """A page, or with `page.md#Heading` one of its sections."""
    page, _, heading = place.partition("#")
    text = (ROOT / "docs" / page).read_text()
    return text.partition(f"\n## {heading}\n")[2].partition("\n## ")[0] if heading else text


def commands(page):
    return [shlex.split(line) for _, code in blocks(page, "sh") for line in code.splitlines()]


@pytest.fixture
def python(tmp_path, monkeypatch, capsys):
    """Runs a script in this process, which spares the imports, and returns what it printed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)

    def run(script, *arguments):
        capsys.readouterr()
        importlib.invalidate_caches()
        monkeypatch.setattr(sys, "argv", [script, *arguments])
        try:
            runpy.run_path(script, run_name="__main__")
        except SystemExit as end:
            assert end.code == 0
        return capsys.readouterr().out

    with patch.dict(FAMILIES), patch.dict(LOADERS):
        yield run


def test_the_tutorial(python, request):
    read_image(get_testdata_file("RG1_UNCR.dcm")).save("frontal.png")  # the starter refuses a drawn image
    for number in range(50):
        draw(*CASES[number % 4], seed=number).save(f"{number}.png")
    rows = [[n, f"{n}.png", report(*CASES[n % 4]), f"p{n}"] for n in range(50)]
    write_csv(Path("studies.csv"), [blocks("tutorial.md", "text")[0][1].splitlines()[0].split(","), *rows])
    *steps, publishing = commands("tutorial.md")
    for program, *words in steps:
        quicker = {"evaluate": ["--no-meteor"], "train": ["--least_examples", "320"]}.get(words[0], [])
        assert program == "radscribe" and main(words + quicker) == 0
    written = [json.loads(line) for line in Path("after/predictions.jsonl").read_text().splitlines()]
    for row in written:  # whole sentences, which say what the drawn image shows
        said, true = read_report(row["prediction"]), read_report(row["reference"])
        assert said.is_report and row["prediction"].endswith(".") and not said.ruled_out & true.stated
    assert sum(read_report(row["prediction"]).stated == read_report(row["reference"]).stated for row in written) >= 3
    Path("use.py").write_text("\n".join(code for _, code in blocks("tutorial.md", "python")))
    assert len(python("use.py").splitlines()) == 2

    hub = request.getfixturevalue("hub")  # only now, since the steps before it download from the real one
    assert main(publishing[1:]) == 0
    repo = hub.repos["me/my-chest"]
    assert repo["private"] and b"on the validation split" in repo["files"]["README.md"]


def test_the_guide_to_adding_a_model(python):
    write_roco(Path("data/roco"))
    for name, code in (*blocks(ADD_A_MODEL, "python"), *blocks(ADD_A_MODEL, "yaml")):
        Path(name).write_text(code)
    for program, *words in commands(ADD_A_MODEL):
        assert program == "python"
        python(*words, *(["--no-meteor", "--no-retrieval"] if "evaluate" in words else []))
    assert json.loads(Path("linear-hub/config.json").read_text())["region_dropout"] == 0.2
    assert "evaluations.json" in {file.name for file in Path("linear-hub").iterdir()}
    assert not [file for file in Path("linear-hub").glob("*.py") if "from radscribe" in file.read_text()]


def test_the_guide_to_adding_a_data_set(python):
    for number, split in enumerate(["train"] * 8 + ["validation"] * 2 + ["test"]):
        (study := Path(f"data/hospital/{split}/patient-{number}/study-{number}")).mkdir(parents=True)
        (study / "report.txt").write_text(report(*CASES[number % 4]))
        for seed, view in enumerate(("lateral", "frontal")):
            draw(*CASES[number % 4], seed=2 * number + seed).save(study / f"{view}.png")
    (name, reader), (_, use) = blocks(ADD_A_DATA_SET, "python")
    Path(name).write_text(reader)
    Path("use.py").write_text(use)
    inspect, train = (words[1:] for words in commands(ADD_A_DATA_SET))
    assert re.search(r"views: frontal +8 +2 +1", python(*inspect))
    python(*train, "--max_steps=1")
    assert json.loads(Path("runs/hospital/training.json").read_text())["train_studies"] == 8
    assert python("use.py") == report(*CASES[0]) + "\n"


def test_the_guide_to_transformers_own_tools(python):
    read_image(get_testdata_file("RG1_UNCR.dcm")).save("frontal.png")
    for number in range(12):
        draw(*CASES[number % 4], seed=number).save(f"{number}.png")
    rows = [[n, f"{n}.png", report(*CASES[n % 4]), "train" if n < 10 else "validation"] for n in range(12)]
    write_csv(Path("studies.csv"), [["id", "images", "text", "split"], *rows])
    assert [main(words) for _, *words in commands(OWN_TOOLS)] == [0]
    Path("use.py").write_text("\n".join([*(code for _, code in blocks(OWN_TOOLS, "python")), "print(texts)"]))
    *_, streamed, texts = python("use.py").splitlines()
    assert read_report(streamed).stated == {"Lung Opacity"}
    assert [text[0].isupper() for text in ast.literal_eval(texts)] == [True, True]
    assert any(
        weight.any() for name, weight in load_file("my-adapter/adapter_model.safetensors").items() if "lora_B" in name
    )
