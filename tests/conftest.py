import os
from pathlib import Path

import pytest
from helpers import KINDS, tiny_recipe, write_iu_xray, write_roco

from radscribe.training.loop import train
from radscribe.training.recipe import Recipe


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


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """For each kind, the folder of a tiny model that has learned the planted findings."""
    folders = {}
    for kind, write in zip(KINDS, (write_iu_xray, write_roco), strict=True):
        data = write(tmp_path_factory.mktemp("data"), sizes=(192, 16, 4))
        recipe = tiny_recipe(kind)
        recipe["training"] |= {"epochs": 12, "schedule": "cosine", "warmup_steps": 10}
        recipe["training"]["fit_thresholds"] = kind == "adcnet"
        folders[kind] = tmp_path_factory.mktemp(kind)
        train(Recipe.model_validate(recipe), data, folders[kind])
    return folders


@pytest.fixture(scope="session")
def real_data():
    if "RADSCRIBE_DATA" not in os.environ:
        pytest.skip("set RADSCRIBE_DATA to a folder that holds iu_xray/ and roco/")
    return Path(os.environ["RADSCRIBE_DATA"])
