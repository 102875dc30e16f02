"""Folders that run a model where radscribe is not installed: a Hub folder, a Docker build folder, and a Space."""

import json
import re
import shutil
from collections.abc import Collection, Iterable
from importlib import metadata
from importlib.resources import files
from pathlib import Path

from huggingface_hub import SpaceCardData

from radscribe.dataset_scripts.tables import read_record
from radscribe.folders import (
    CARD_FILE,
    EVALUATIONS_FILE,
    RECIPE_FILE,
    RUN_FILE,
    locked,
    require_unused,
    staged,
    writing,
)
from radscribe.inference.loading import has_frozen_tower, load_torch_pipeline, model_file
from radscribe.processing import RadiologyReportPipeline
from radscribe.processing.results import NOTICE
from radscribe.starters import ADAPTER_BASES

from .cards import loading_from, render_card
from .model_files import add_endpoint_files, save_model
from .privacy import ALL_WORDS, clean_copy, refuse_private_words

# In a checkout these lie outside the package's folder.
_TOP_LEVEL_PACKAGES = ("dataset_scripts", "model_cards", "modeling", "processing")

_DOCKERFILE = """\
# Serves the model in /repository, where Inference Endpoints put it. The image holds no weights.
#   docker build -t radscribe-serve .
#   docker run -p 127.0.0.1:8080:8080 -v "$PWD/model:/repository:ro" radscribe-serve
FROM python:3.11-slim
WORKDIR /srv
COPY pyproject.toml pyproject.toml
COPY radscribe radscribe
RUN pip install --no-cache-dir .
ENV HF_HUB_OFFLINE=1
EXPOSE 8080
CMD ["radscribe", "serve", "/repository", "--host", "0.0.0.0", "--port", "8080"]
"""
_PROJECT = """\
[build-system]
requires = ["setuptools>=77"]
build-backend = "setuptools.build_meta"

[project]
name = "radscribe"
version = "{version}"
dependencies = {needs}
scripts = {{radscribe = "radscribe.cli:main"}}

[tool.setuptools.packages.find]
include = ["radscribe*"]
"""
_APP = """from pathlib import Path

from radscribe import load_pipeline
from radscribe.app.workbench import serve

serve(load_pipeline(Path(__file__).parent / "model"), {name!r}, host=None)
"""


def export_model(model: str, folder: Path, allowed_words: Collection[str] = (ALL_WORDS,)) -> RadiologyReportPipeline:
    """Write a complete Hub folder: every weight, the code, the processor, the endpoint's handler and the card.

    Args:
        allowed_words: For a copy that is to be uploaded, the words that may stay though they look private.
    """
    require_unused(folder)
    pipeline = load_torch_pipeline(model, device="cpu")
    pipeline.model.config.freeze_tower = has_frozen_tower(model)
    name = folder.resolve().name
    found = model_file(model, CARD_FILE)
    card = found.read_text(encoding="utf-8", errors="replace") if found else render_card(name, pipeline.model.config)
    with staged(folder) as scratch:
        save_model(pipeline.model, pipeline.processor, scratch)
        add_endpoint_files(scratch)
        (scratch / CARD_FILE).write_text(loading_from(card, f"./{name}"), encoding="utf-8")
        for record in (RECIPE_FILE, RUN_FILE, EVALUATIONS_FILE):
            if found := model_file(model, record):
                if found.suffix == ".json":
                    read_record(found)  # so that a damaged one is named where it lies
                shutil.copyfile(found, scratch / record)
        refuse_private_words(model, scratch, allowed_words)
        clean_copy(scratch)
    return pipeline


def write_container(model: str, folder: Path) -> None:
    """Write a folder from which Docker builds an image that runs `radscribe serve`."""
    require_unused(folder)
    export_model(model, folder / "model")
    needs = json.dumps(_requirements(["dicom", "serve"]), indent=4)
    project = _PROJECT.format(version=metadata.version("radscribe"), needs=needs)
    _write_with_code(folder, {"Dockerfile": _DOCKERFILE, "pyproject.toml": project, ".dockerignore": "model\n"})


def write_space(model: str, folder: Path, name: str, allowed_words: Collection[str] = ()) -> None:
    """Write a Gradio Space that runs the app. `name` is what the page calls the model: its Hub id, if it has one."""
    require_unused(folder)
    try:
        gradio_version = metadata.version("gradio")
    except metadata.PackageNotFoundError:
        raise OSError("a Space needs radscribe's `app` extra: pip install gradio") from None
    with locked(folder), locked(folder / "model"):  # a refusal then leaves no empty folders
        export_model(model, folder / "model", allowed_words)
    settings = SpaceCardData(
        title=name.rpartition("/")[2],
        sdk="gradio",
        sdk_version=gradio_version,
        python_version="3.11",
        app_file="app.py",
        models=[name] if "/" in name else None,
    )
    card = f"---\n{settings.to_yaml()}\n---\n\n{NOTICE}\n\n"
    card += "[The model's card](model/README.md) has its licence and limits.\n"
    needs = "".join(f"{need}\n" for need in _requirements(["app", "demo", "dicom"]))
    _write_with_code(folder, {"app.py": _APP.format(name=name), "requirements.txt": needs, CARD_FILE: card})


def _write_with_code(folder: Path, texts: dict[str, str]) -> None:
    """Write these files, and radscribe without its training and its starters, since it cannot be fetched there."""
    starters = (starter.name for starter in ADAPTER_BASES.values())
    left_out = shutil.ignore_patterns("__pycache__", "training", *_TOP_LEVEL_PACKAGES, *starters)
    with writing(folder):
        shutil.copytree(str(files("radscribe")), folder / "radscribe", ignore=left_out)
        for package in _TOP_LEVEL_PACKAGES:
            shutil.copytree(str(files(f"radscribe.{package}")), folder / "radscribe" / package, ignore=left_out)
        for name, text in texts.items():
            (folder / name).write_text(text, encoding="utf-8")


def _requirements(extras: Iterable[str]) -> list[str]:
    entries = (entry.partition(";") for entry in metadata.requires("radscribe") or [])
    wanted = re.compile(f'"({"|".join(extras)})"')
    return [need.strip() for need, _, when in entries if not when or wanted.search(when)]
