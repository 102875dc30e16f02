"""The starters, and the installed package that carries them."""

import json
import os
import runpy
import shutil
import sys

import peft
import pytest
import torch
from helpers import DINO, ROOT, draw, run, run_python, texts_by_route, tiny_recipe
from huggingface_hub import ModelCard
from matplotlib.cbook import get_sample_data
from PIL import ImageOps
from pydicom.data import get_testdata_file
from transformers import AutoConfig, AutoModel

import radscribe
from radscribe.cli import main
from radscribe.hub.cards import read_evaluations, render_card
from radscribe.hub.pack_starter import pack_starter
from radscribe.inference.adapters import weights_digest
from radscribe.inference.loading import load_model
from radscribe.processing import read_image, read_report
from radscribe.processing.results import REFUSAL
from radscribe.processing.vocabulary import vocabulary_of
from radscribe.starters import ADAPTER_BASES, STARTERS
from radscribe.training.recipe import Recipe
from radscribe.training.recipe_files import load_recipe
from radscribe.training.running import train

CHEST = get_testdata_file("RG1_UNCR.dcm", download=False)


def test_the_starters_fit_in_40_megabytes():
    assert sum(path.stat().st_size for folder in ADAPTER_BASES.values() for path in folder.iterdir()) <= 40_000_000


@pytest.mark.parametrize(
    ("name", "recipe"), [("chest-small", "adcnet-claims-cpu"), ("caption-small", "caption-claims-cpu")]
)
def test_a_starter_comes_from_its_recipe_and_has_a_current_card(name, recipe):
    folder = STARTERS[name]
    settings = load_recipe(str(folder / "recipe.yaml"))
    assert settings == load_recipe(recipe) and settings.images.resize_mode == "squash"
    card = (folder / "README.md").read_text()
    run, scores = json.loads((folder / "training.json").read_text()), read_evaluations(folder)
    assert (
        card == render_card(name, AutoConfig.from_pretrained(folder), name, run, scores) and "on the test split" in card
    )
    assert ModelCard(card).data.license_name == "non-commercial-research" and "## Limits" in card


def test_the_manuals_tables_are_those_of_the_result_files():
    filled, pages = (
        runpy.run_path(str(ROOT / "benchmarks/tables.py"))["filled"],
        [p.read_text() for p in (ROOT / "README.md", *ROOT.glob("docs/*.md"))],
    )
    assert list(map(filled, pages)) == pages and "".join(pages).count("<!-- table: ") >= 5


@pytest.mark.slow
def test_packing_leaves_out_the_frozen_tower_only(drawn_data, tmp_path):
    AutoModel.from_config(AutoConfig.for_model(**DINO)).save_pretrained(tmp_path / "tower")
    recipe = tiny_recipe("swin_bart")
    del recipe["model"]["config"]["vision_config"]
    for name, frozen in (("frozen", True), ("tuned", False)):
        recipe["model"] |= {"tower": str(tmp_path / "tower"), "freeze_tower": frozen}
        train(Recipe.model_validate(recipe), drawn_data["swin_bart"], tmp_path / name)

    with pytest.raises(ValueError, match="tower differs"):
        pack_starter(tmp_path / "tuned", tmp_path / "caption-small")
    pack_starter(tmp_path / "frozen", tmp_path / "caption-small")
    whole, packed = (radscribe.load_pipeline(tmp_path / name) for name in ("frozen", "caption-small"))
    assert packed(draw(True, True)) == whole(draw(True, True))
    with pytest.raises(OSError, match="weights are missing"):
        AutoModel.from_pretrained(tmp_path / "caption-small")


@pytest.mark.download
@pytest.mark.parametrize("name", ["chest-small", "chest-small@2"])
def test_an_adapter_opens_on_the_version_of_the_starter_that_it_names(name, tmp_path):
    assert weights_digest(str(ADAPTER_BASES["chest-small"])).startswith("ca5814d4836617c4")  # as it was released
    base, _ = load_model("chest-small" if name == "chest-small@2" else ADAPTER_BASES[name])
    adapted = peft.get_peft_model(base, peft.LoraConfig(target_modules=["lm_head"], init_lora_weights=False))
    adapted.save_pretrained(tmp_path, save_embedding_layers=False)
    assert json.loads((tmp_path / "adapter_config.json").read_text())["base_model_name_or_path"] == name
    torch.testing.assert_close(load_model(tmp_path)[0].state_dict(), adapted.merge_and_unload().state_dict())


@pytest.mark.download
def test_the_demo_writes_prose_for_each_image(capsys):
    assert main(["demo"]) == 0
    texts = [block.splitlines()[1].strip() for block in capsys.readouterr().out.strip().split("\n\n")]
    assert len(set(texts)) == 4
    assert all(text[0].isupper() and text.endswith(".") and "<" not in text for text in texts)
    assert "xxxx" not in " ".join(texts).lower() and texts[0].startswith("Findings: ")
    assert "CT" in texts[1] and "MRI" in texts[2] and "ltrasound" in texts[3]


@pytest.mark.download
@pytest.mark.parametrize("name", STARTERS)
def test_a_starter_refuses_a_logo_and_a_photograph(name):
    files = [get_sample_data(file, asfileobj=False) for file in ("logo2.png", "grace_hopper.jpg")]
    for (result,) in radscribe.load_pipeline(name)(files):
        assert result["refused"] and result["generated_text"] == REFUSAL and not result["claims"]


def test_the_chest_starter_has_a_bound_for_each_finding_and_broad_statement():
    config = AutoConfig.from_pretrained(STARTERS["chest-small"])
    groups = {name: set(bound["findings"]) for name, bound in config.rule_outs.items() if "findings" in bound}
    assert groups == vocabulary_of().groups and config.rule_outs.keys() - groups.keys() == vocabulary_of().terms.keys()
    assert config.detail == "verified" and "Granuloma" in config.unseen_findings


@pytest.mark.download
def test_the_chest_starter_sets_an_image_right_or_claims_less():
    chest = read_image(CHEST).resize((224, 224))
    changed = [
        chest.rotate(180),
        ImageOps.invert(chest.rotate(90)),
        ImageOps.mirror(chest),
        chest.crop((0, 0, 224, 120)),
    ]
    results = [texts[0] for texts in radscribe.load_pipeline("chest-small")([chest, *changed], batch_size=5)]
    original, upside_down, negative, mirrored, cropped = results
    assert original["generated_text"] == upside_down["generated_text"] == negative["generated_text"]
    assert not original["warnings"] and all(result["warnings"] for result in results[1:])
    assert not any(claim["side"] for claim in mirrored["claims"].values()) and "mirrored" in mirrored["warnings"][0]
    assert original["rule_outs"] and not cropped["rule_outs"] and not read_report(cropped["generated_text"]).ruled_out


@pytest.mark.download
def test_exported_starters_hold_every_weight(tmp_path):
    read_image(CHEST).save(tmp_path / "chest.png")
    expected = {}
    for name in STARTERS:
        assert main(["export", name, str(tmp_path / name)]) == 0
        expected[str(tmp_path / name)] = texts_by_route(radscribe.load_pipeline(name), CHEST)
    arguments = [ROOT / "tests/support/stranger.py", tmp_path / "chest.png", tmp_path, *expected]
    assert json.loads(run_python(*arguments, cwd=tmp_path, HF_HOME=tmp_path / "empty", HF_HUB_OFFLINE=1)) == expected


@pytest.mark.download
def test_an_installed_wheel_generates(tmp_path):
    source = shutil.copytree(
        ROOT, tmp_path / "source", ignore=shutil.ignore_patterns(".*", "build", "runs", "*.egg-info")
    )
    run_python("-m", "build", "--outdir", tmp_path, source)  # by way of the source archive
    site = tmp_path / "site"
    run_python("-m", "pip", "install", "--no-deps", "--target", site, *tmp_path.glob("*.whl"))
    shutil.rmtree(source)

    shipped = {path.relative_to(site / "radscribe").as_posix() for path in site.glob("radscribe/**/*.*")}
    for folder, prefix in (
        ("src/radscribe", ""),
        *((n, f"{n}/") for n in ("modeling", "processing", "dataset_scripts", "model_cards")),
    ):
        files = (path for path in (ROOT / folder).rglob("*.*") if path.suffix != ".pyc")
        assert {prefix + path.relative_to(ROOT / folder).as_posix() for path in files} <= shipped

    paths = os.pathsep.join([str(site), *(path for path in sys.path if path.endswith("site-packages"))])
    command = [sys.executable, "-S", site / "bin/radscribe", "generate", "chest-small", CHEST, "--json"]
    record = json.loads(run(*command, cwd=tmp_path, PYTHONPATH=paths))  # -S keeps the editable install out
    assert len(record["text"].split()) > 5 and len(record["findings"]) == 30


@pytest.mark.download
@pytest.mark.parametrize(("name", "collection", "views"), [("chest-small", "iu_xray", 2), ("caption-small", "roco", 1)])
def test_different_images_get_different_text(real_data, name, collection, views):
    rows = radscribe.load_dataset(collection, real_data / collection)["validation"]
    results = radscribe.load_pipeline(name)([row["images"][:views] for row in rows], batch_size=32)
    assert len({result[0]["generated_text"] for result in results}) >= 10
