import functools
import os
import shutil
from pathlib import Path

import faceted_figures
import huggingface_hub
import numpy as np
import pytest
import torch
import transformers
from filelock import FileLock
from helpers import CASES, DINO, KINDS, dicom, draw, report, tiny_bart, tiny_recipe, write_iu_xray, write_roco
from labelled_data import claims_recipe, write_nih, write_sided_manifest
from stand_in_hub import TOKEN, StandInHub
from transformers import BertConfig, BertModel, BertTokenizer

from radscribe.hub import publishing
from radscribe.training import monitoring
from radscribe.training.recipe import Recipe
from radscribe.training.running import train
from radscribe.training.targets.tokenizers import split_words


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RADSCRIBE_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session", params=KINDS)
def kind(request):
    return request.param


@pytest.fixture(scope="session")
def drawn_data(tmp_path_factory):
    """For each kind of model, a data set of drawn images. Tests must not change it."""
    return {
        "adcnet": write_iu_xray(tmp_path_factory.mktemp("iu_xray")),
        "swin_bart": write_roco(tmp_path_factory.mktemp("roco")),
    }


@pytest.fixture(scope="session", autouse=True)
def no_plots():
    """Drawing the curves would take half the time of each tiny run. The test of watching a run draws them."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(monitoring, "plot_curves", lambda curves, file: None)
        yield


@pytest.fixture(scope="session")
def trained(tmp_path_factory, worker_id):
    """For each kind, the folder of a tiny model that has learned the planted findings. Tests must not change it."""
    shared = tmp_path_factory.getbasetemp() if worker_id == "master" else tmp_path_factory.getbasetemp().parent
    jobs = list(zip(KINDS, (write_iu_xray, write_roco), strict=True))
    for kind, write in reversed(jobs) if worker_id == "gw1" else jobs:  # two workers train one each
        with FileLock(shared / f"{kind}.lock"):
            if not (shared / f"{kind}.done").exists():
                recipe = tiny_recipe(kind)
                recipe["training"] |= {"epochs": 12, "schedule": "cosine", "warmup_steps": 10}
                recipe["training"]["fit_thresholds"] = kind == "adcnet"
                data = write(tmp_path_factory.mktemp("data"), sizes=(192, 16, 4))
                train(Recipe.model_validate(recipe), data, shared / kind)
                (shared / f"{kind}.done").touch()
    own = tmp_path_factory.mktemp("trained")  # `evaluate` writes its scores into a model's folder
    return {kind: shutil.copytree(shared / kind, own / kind) for kind in KINDS}


@pytest.fixture(scope="session")
def shared_folder(tmp_path_factory, worker_id):
    """Gives a folder by its name, which the first worker to ask fills. Tests must not change it."""
    shared = tmp_path_factory.getbasetemp() if worker_id == "master" else tmp_path_factory.getbasetemp().parent

    def get(name, build):
        with FileLock(shared / f"{name}.lock"):
            if not (shared / f"{name}.done").exists():
                build(shared / name)
                (shared / f"{name}.done").touch()
        return shared / name

    return get


@pytest.fixture(scope="session")
def claims_home(shared_folder):
    """It holds `model`, which writes sections from claims, and the collections `own` and `nih` that it learned."""

    def build(folder):
        write_nih(folder / "nih")
        train(Recipe.model_validate(claims_recipe()), write_sided_manifest(folder / "own"), folder / "model")

    return shared_folder("chest-claims", build)


@pytest.fixture(scope="session")
def facets_home(shared_folder):
    """It holds `model`, a captioner that writes from its heads' claims, and the `data` that it learned."""

    def build(folder):
        faceted_figures.write_figures(folder / "data")
        entries = faceted_figures.recipe(epochs=4, learning_rate=6e-3, cache_features=True, fit_label_head=True)
        entries["model"]["freeze_tower"] = True
        train(Recipe.model_validate(entries), folder / "data", folder / "model")

    return shared_folder("caption-claims", build)


@pytest.fixture(scope="session")
def real_data():
    if "RADSCRIBE_DATA" not in os.environ:
        pytest.skip("set RADSCRIBE_DATA to a folder that holds iu_xray/ and roco/")
    return Path(os.environ["RADSCRIBE_DATA"])


@pytest.fixture
def transplant_recipe(tmp_path):
    """A tiny BART, and a tiny BERT whose tokenizer splits "effusion"."""
    words = sorted({word for case in CASES for word in split_words(report(*case))} - {"effusion"})
    vocabulary = [*words, "[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "eff", "##usion"]
    BertTokenizer({word: index for index, word in enumerate(vocabulary)}).save_pretrained(tmp_path / "bert")
    bert = BertConfig(vocab_size=len(vocabulary), hidden_size=32, num_hidden_layers=1, num_attention_heads=2)
    BertModel(bert).save_pretrained(tmp_path / "bert")
    tiny_bart().save_pretrained(tmp_path / "bart")
    recipe = tiny_recipe("swin_bart")
    recipe["model"] |= {"decoder": str(tmp_path / "bart"), "embeddings": str(tmp_path / "bert")}
    recipe["model"]["config"] = {"vision_config": DINO, "region_grid": 2}
    recipe["text"]["domain_tokens"] = 5
    return recipe


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A stand-in Hub on loopback, and a working folder with an image in two formats."""
    server = StandInHub()
    monkeypatch.chdir(tmp_path)
    for name, value in {"HF_ENDPOINT": server.url, "HF_TOKEN": TOKEN, "HF_HUB_DISABLE_XET": "1"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(huggingface_hub.constants, "ENDPOINT", server.url)
    files = server.url + "/{repo_id}/resolve/{revision}/{filename}"  # fixed at import, from the endpoint of that time
    monkeypatch.setattr(huggingface_hub.constants, "HUGGINGFACE_CO_URL_TEMPLATE", files)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_DISABLE_XET", True)
    monkeypatch.setattr(transformers.utils.hub, "_hf_api", None)  # it keeps the endpoint of its first use
    monkeypatch.setattr(publishing, "HfApi", functools.partial(huggingface_hub.HfApi, endpoint=server.url))
    draw(True, False).save("image.png")
    Path("image.dcm").write_bytes(dicom(np.asarray(draw(True, False)), PatientName="Secret^Name"))
    yield server
    server.shutdown()
    server.server_close()
