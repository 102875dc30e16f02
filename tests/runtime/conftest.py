import shutil

import pytest
import torch

from radscribe.hub.model_files import save_model
from radscribe.inference.engines import Engine
from radscribe.inference.loading import load_model


@pytest.fixture(scope="session")
def exported_home(claims_home, shared_folder):
    """It holds `model`, which reads indications, and a `cache` with its ONNX folder. An export takes many seconds."""

    def build(folder):
        model, processor = load_model(claims_home / "model")
        torch.manual_seed(0)
        model.config.use_context = True
        (reader := type(model)(model.config)).load_state_dict(model.state_dict(), strict=False)
        reader.encoder.context.to_findings.weight.data.normal_(std=0.2)
        reader.generation_config, reader.familiarity = model.generation_config, model.familiarity
        save_model(reader, processor, folder / "model")
        Engine(folder / "model", "onnx", cache_dir=folder / "cache").pipeline()

    return shared_folder("exported", build)


@pytest.fixture
def exported(exported_home, tmp_path, monkeypatch):
    """The working folder is a copy of `exported_home`, whose cache is the default one. Gives the cached folder."""
    shutil.copytree(exported_home, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("RADSCRIBE_CACHE", str(tmp_path / "cache"))
    (folder,) = (tmp_path / "cache/onnx").glob("*-*-*")
    return folder
