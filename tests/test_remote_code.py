"""Saved folders work for people who have not installed radscribe."""

import ast
import json
import sys

import pytest
from helpers import KINDS, ROOT, draw, report, run_python
from transformers import AutoModel, AutoProcessor
from transformers.dynamic_module_utils import get_imports

from radscribe.hub.export import export_model

TRAVELLING = [path for name in ("modeling", "processing") for path in sorted((ROOT / name).glob("[!_]*.py"))]
LAYERS = [
    {"modeling", "processing", "registration", "starters"},
    {"dataset_scripts"},
    {"evaluation", "inference"},
    {"training", "hub"},
    {"cli", "app"},
]


def test_exported_and_resaved_folders_load_without_the_package(trained, tmp_path):
    draw(False, True).save(tmp_path / "scan.png")
    folders = []
    for kind in KINDS:
        exported, resaved = tmp_path / f"{kind}-exported", tmp_path / f"{kind}-resaved"
        export_model(str(trained[kind]), exported)
        AutoModel.from_pretrained(exported).save_pretrained(resaved)
        AutoProcessor.from_pretrained(exported).save_pretrained(resaved)
        folders += [exported, resaved]
    arguments = [ROOT / "tests/stranger.py", tmp_path / "scan.png", tmp_path, *folders]
    texts = json.loads(run_python(*arguments, cwd=tmp_path, HF_MODULES_CACHE=tmp_path / "modules"))
    assert texts == {str(folder): [report(False, True)] * 5 for folder in folders}


def test_the_travelling_folders_are_flat_with_unique_names():
    assert len({path.name for path in TRAVELLING}) == len(TRAVELLING)
    for name in ("modeling", "processing"):
        assert all(path.suffix == ".py" or path.name == "__pycache__" for path in (ROOT / name).iterdir())


@pytest.mark.parametrize("path", TRAVELLING, ids=lambda path: path.name)
def test_travelling_code_imports_siblings_and_required_libraries_only(path):
    required = {"PIL", "huggingface_hub", "numpy", "safetensors", "tokenizers", "torch", "torchvision", "transformers"}
    assert set(get_imports(path)) <= required | sys.stdlib_module_names  # it passes over imports inside `try`
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom) and node.level:
            assert node.level == 1 and (path.parent / f"{node.module}.py").exists()


def test_imports_point_one_way():
    level = {name: index for index, layer in enumerate(LAYERS) for name in layer}
    upward = [
        (path.name, node.module)
        for path in [*ROOT.glob("src/*/*.py"), *ROOT.glob("dataset_scripts/*.py")]
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("radscribe.")
        if level[node.module.split(".")[1]] > level[path.parent.name]
    ]
    assert not upward
