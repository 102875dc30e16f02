import json
import shutil
import socket

import pytest
import torch
import yaml
from helpers import CASES, DINO, FINDINGS, ROOT, draw, report, run_python, tiny_recipe
from huggingface_hub import ModelCard
from transformers import AutoConfig, AutoModel

import radscribe
from radscribe.hub.cards import render_card
from radscribe.inference import feature_cache
from radscribe.processing import ImageError
from radscribe.training.loop import train
from radscribe.training.recipe import Recipe
from radscribe.training.validation import Validator


def epochs_of(folder):
    return [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]


def train_tiny(kind, data_dir, folder, **training):
    recipe = tiny_recipe(kind)
    recipe["training"] |= training
    return train(Recipe.model_validate(recipe), data_dir, folder)


def test_a_tiny_model_learns_planted_findings_and_follows_swapped_images(kind, trained):
    pipe = radscribe.load_pipeline(trained[kind])
    cases = CASES * 3
    images = [draw(*case, seed=1000 + index) for index, case in enumerate(cases)]  # none was trained on
    for shift in (0, 1):
        results = pipe(images[shift:] + images[:shift], batch_size=5)
        assert [result[0]["generated_text"] for result in results] == [
            report(*c) for c in cases[shift:] + cases[:shift]
        ]
    scores = json.loads((trained[kind] / "training.json").read_text())["best"]["validation"]
    assert scores["bleu4"] == pytest.approx(1) and scores["bleu4_shuffled"] < 0.9


def test_the_label_head_learns_planted_findings(trained):
    pipe = radscribe.load_pipeline(trained["adcnet"])
    thresholds = pipe.model.config.thresholds
    assert epochs_of(trained["adcnet"])[0]["validation"]["finding_f1"] < 1
    assert epochs_of(trained["adcnet"])[-1]["validation"]["finding_f1"] == 1
    assert 0.8 not in thresholds.values()  # they were fitted
    for case in CASES:
        scores = pipe(draw(*case, seed=999))[0]["findings"]
        assert tuple(scores[name] >= thresholds[name] for name in FINDINGS) == case


def test_the_best_epoch_is_kept_and_patience_ends_the_run(drawn_data, tmp_path, monkeypatch):
    losses, weights, validate = iter([3.0, 1.0, 2.0, 2.5, 0.1]), [], Validator.__call__

    def scripted(self):
        weights.append(self.model.lm_head.weight.detach().cpu().clone())
        return validate(self) | {"text_loss": next(losses)}

    monkeypatch.setattr(Validator, "__call__", scripted)
    best = train_tiny("swin_bart", drawn_data["swin_bart"], tmp_path, epochs=5, patience=2)
    assert best["epoch"] == 2 and len(epochs_of(tmp_path)) == 4
    assert torch.equal(AutoModel.from_pretrained(tmp_path).lm_head.weight, weights[1])


def test_a_seed_repeats_a_run_with_augmentation_and_workers(drawn_data, tmp_path):
    results = []
    for workers, noise in ((0, 0.1), (2, 0.1), (0, 0.0)):
        recipe = tiny_recipe("adcnet") | {"augmentation": {"noise": noise}}
        recipe["training"] |= {"num_workers": workers, "max_steps": 3}
        results.append(train(Recipe.model_validate(recipe), drawn_data["adcnet"], tmp_path / f"{workers}-{noise}"))
    assert results[0]["step"] == 3
    assert results[0]["train_losses"] == pytest.approx(results[1]["train_losses"], abs=1e-6)
    assert results[0]["train_losses"] != pytest.approx(results[2]["train_losses"], abs=1e-6)


def test_cached_features_are_computed_once_and_never_stale(kind, drawn_data, tmp_path, monkeypatch):
    data = shutil.copytree(drawn_data[kind], tmp_path / "data")
    torch.manual_seed(0)
    AutoModel.from_config(AutoConfig.for_model(**DINO)).save_pretrained(tmp_path / "tower")
    computed, compute = [], feature_cache._compute
    monkeypatch.setattr(feature_cache, "_compute", lambda paths, *rest: (computed.append(paths), compute(paths, *rest)))

    def losses(name, cache):
        recipe = tiny_recipe(kind)
        del recipe["model"]["config"]["vision_config"]
        recipe["model"] |= {"tower": str(tmp_path / "tower"), "freeze_tower": True}
        recipe["training"] |= {"cache_features": cache, "max_steps": 1}  # later steps would magnify the rounding
        return train(Recipe.model_validate(recipe), data, tmp_path / name, tmp_path / "cache")["train_losses"]

    assert losses("first", True) == pytest.approx(losses("live", False), abs=0.01)
    losses("second", True)
    assert len(computed) == 2  # train and validation
    draw(True, True, seed=5).save(computed[0][0])
    losses("edited", True)
    assert computed[2:] == computed[:1]


def test_test_images_are_never_read_and_a_bad_training_image_is_named(drawn_data, tmp_path):
    data = shutil.copytree(drawn_data["swin_bart"], tmp_path / "data")
    for path in (data / "data/test/radiology/images").iterdir():
        path.write_bytes(b"")
    assert train_tiny("swin_bart", data, tmp_path / "good", epochs=1)["step"] == 4
    (data / "data/train/radiology/images/ROCO_00030.jpg").write_bytes(b"")
    with pytest.raises(ImageError, match=r"^\S*ROCO_00030.jpg: the file is empty$"):
        train_tiny("swin_bart", data, tmp_path / "bad", num_workers=1)


def test_adcnet_takes_its_labels_from_the_table_or_else_the_labeller(drawn_data, tmp_path):
    data = shutil.copytree(drawn_data["adcnet"], tmp_path / "data")
    table = data / "chexbert_labels.csv"
    table.write_text("\n".join(table.read_text().splitlines()[:5]))
    train_tiny("adcnet", data, tmp_path / "part", max_steps=1)
    assert "for 36 studies that it lacks, radscribe's rules" in (tmp_path / "part/README.md").read_text()
    table.unlink()
    assert train_tiny("adcnet", data, tmp_path / "run") == train_tiny(
        "adcnet", drawn_data["adcnet"], tmp_path / "table"
    )
    assert "radscribe's rules" in (tmp_path / "run/README.md").read_text()


def test_a_used_folder_is_left_alone(drawn_data, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(FileExistsError, match="already in use"):
        train_tiny("adcnet", drawn_data["adcnet"], tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


def test_a_diverging_run_stops(drawn_data, tmp_path):
    with pytest.raises(FloatingPointError, match="not finite"):
        train_tiny("swin_bart", drawn_data["swin_bart"], tmp_path, learning_rate=1e30)
    assert not (tmp_path / "model.safetensors").exists()


def test_a_card_describes_only_the_data_that_was_used(trained):
    run = json.loads((trained["adcnet"] / "training.json").read_text())
    card = ModelCard(render_card("mine", "adcnet", "adcnet-iu", run))
    assert (card.data.pipeline_tag, card.data.license) == ("image-to-text", "other")
    assert "For research only" in card.text and "Demner-Fushman" in card.text and "| BLEU-4 | 1.000 |" in card.text
    other = ModelCard(render_card("mine", "adcnet", "adcnet-mimic", run))
    assert other.data.license is None and "MIMIC" not in other.text


def test_two_processes_under_accelerate_launch_equal_one(kind, drawn_data, tmp_path):
    # Batches of 7 and a validation set of 5 give the processes unequal shares.
    recipe = tiny_recipe(kind)
    recipe["data"]["max_validation_studies"] = 5
    recipe["model"]["freeze_embeddings_epochs"] = 1
    recipe["training"] |= {"batch_size": 7, "epoch_decay": 0.8, "fit_thresholds": kind == "adcnet"}
    (tmp_path / "recipe.yaml").write_text(yaml.safe_dump(recipe))
    train(Recipe.model_validate(recipe), drawn_data[kind], tmp_path / "one")

    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    launch = "-m accelerate.commands.launch --multi_gpu --num_processes 2"
    launch += f" --main_process_ip 127.0.0.1 --main_process_port {port}"
    paths = ["--recipe", tmp_path / "recipe.yaml", "--data_dir", drawn_data[kind], "--output_dir", tmp_path / "two"]
    run_python(*launch.split(), ROOT / "train.py", *paths, ACCELERATE_USE_CPU="true", GLOO_SOCKET_IFNAME="lo")

    assert json.loads((tmp_path / "two/training.json").read_text())["world_size"] == 2
    for one, two in zip(epochs_of(tmp_path / "one"), epochs_of(tmp_path / "two"), strict=True):
        assert two["learning_rate"] == one["learning_rate"]
        assert two["train_losses"] == pytest.approx(one["train_losses"], rel=1e-3)
        assert two["validation"]["text_loss"] == pytest.approx(one["validation"]["text_loss"], rel=1e-3)
