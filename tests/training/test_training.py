import json
import shutil

import numpy as np
import pytest
import torch
import yaml
from helpers import (
    CASES,
    DINO,
    FINDINGS,
    RESNET,
    draw,
    epochs_of,
    report,
    run_python,
    tiny_recipe,
    train_command,
    train_tiny,
    write_csv,
)
from huggingface_hub import ModelCard
from safetensors.torch import load_file
from transformers import AutoConfig, AutoModel

import radscribe
from radscribe.dataset_scripts import Study
from radscribe.hub.cards import render_card
from radscribe.inference import feature_cache
from radscribe.modeling import ADCNetConfig
from radscribe.processing import ADCNetProcessor, ImageError
from radscribe.training.batches import epoch_batches
from radscribe.training.recipe import Recipe
from radscribe.training.running import train
from radscribe.training.validation import Validator


@pytest.mark.slow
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


@pytest.mark.slow
def test_the_label_head_learns_planted_findings(trained):
    pipe = radscribe.load_pipeline(trained["adcnet"])
    thresholds = pipe.model.config.thresholds
    assert epochs_of(trained["adcnet"])[-1]["validation"]["finding_f1"] == 1
    assert 0.8 not in thresholds.values()  # they were fitted
    for case in CASES:
        scores = pipe(draw(*case, seed=999))[0]["findings"]
        assert tuple(scores[name] >= thresholds[name] for name in FINDINGS) == case


def test_a_model_that_calls_everyone_normal_has_no_finding_f1(drawn_data, tmp_path, monkeypatch):
    monkeypatch.setattr(ADCNetProcessor, "batch_decode", lambda self, ids: [report(False, False)] * len(ids))
    assert train_tiny("adcnet", drawn_data["adcnet"], tmp_path, max_steps=1)["validation"]["finding_f1"] == 0


def test_the_best_epoch_is_kept_and_patience_ends_the_run(drawn_data, tmp_path, monkeypatch):
    losses, weights, validate = iter([3.0, 1.0, 2.0, 0.1]), [], Validator.__call__

    def scripted(self):
        weights.append(self.model.lm_head.weight.detach().cpu().clone())
        return validate(self) | {"text_loss": next(losses)}

    monkeypatch.setattr(Validator, "__call__", scripted)
    best = train_tiny("swin_bart", drawn_data["swin_bart"], tmp_path, epochs=4, patience=1)
    assert best["epoch"] == 2 and len(epochs_of(tmp_path)) == 3
    assert torch.equal(AutoModel.from_pretrained(tmp_path).lm_head.weight, weights[1])


@pytest.mark.slow
def test_a_seed_repeats_a_run_with_augmentation_and_workers(drawn_data, tmp_path):
    results = []
    for workers, noise in ((0, 0.1), (2, 0.1), (0, 0.0)):
        recipe = tiny_recipe("adcnet") | {"augmentation": {"noise": noise}}
        recipe["training"] |= {"num_workers": workers, "max_steps": 3}
        results.append(train(Recipe.model_validate(recipe), drawn_data["adcnet"], tmp_path / f"{workers}-{noise}"))
    assert results[0]["step"] == 3
    assert results[0]["train_losses"] == pytest.approx(results[1]["train_losses"], abs=1e-6)
    assert results[0]["train_losses"] != pytest.approx(results[2]["train_losses"], abs=1e-6)


@pytest.mark.slow
def test_cached_features_are_computed_once_and_never_stale(drawn_data, tmp_path, monkeypatch):
    data = shutil.copytree(drawn_data["adcnet"], tmp_path / "data")
    torch.manual_seed(0)
    AutoModel.from_config(AutoConfig.for_model(**DINO)).save_pretrained(tmp_path / "tower")
    computed, compute = [], feature_cache._compute
    monkeypatch.setattr(feature_cache, "_compute", lambda paths, *rest: computed.append(paths) or compute(paths, *rest))

    def losses(name, cache):
        recipe = tiny_recipe("adcnet")
        del recipe["model"]["config"]["vision_config"]
        recipe["model"] |= {"tower": str(tmp_path / "tower"), "freeze_tower": True}
        recipe["training"] |= {"cache_features": cache, "max_steps": 1}  # later steps would magnify the rounding
        return train(Recipe.model_validate(recipe), data, tmp_path / name, tmp_path / "cache")["train_losses"]

    assert losses("first", True) == pytest.approx(losses("live", False), abs=0.01)
    assert len(computed) == 2  # train and validation
    draw(True, True, seed=5).save(computed[0][0])
    losses("edited", True)
    assert computed[2:] == [computed[0][:1]]


@pytest.mark.slow
def test_the_test_split_is_never_read_and_bad_images_are_named(drawn_data, tmp_path, caplog):
    data = shutil.copytree(drawn_data["swin_bart"], tmp_path / "data")
    for path in [*(data / "data/test/radiology/images").iterdir(), data / "data/test/radiology/captions.txt"]:
        path.write_bytes(b"\x81 not readable")
    for name in ("train/radiology/images/ROCO_00030.jpg", "validation/radiology/images/ROCO_00033.jpg"):
        (data / "data" / name).write_bytes(b"")
    assert train_tiny("swin_bart", data, tmp_path / "run", num_workers=1)["step"] == 8
    assert caplog.text.count("ROCO_00030.jpg: the file is empty") == 1 and "ROCO_00033 is left out" in caplog.text
    assert json.loads((tmp_path / "run/training.json").read_text())["validation_studies"] == 7

    recipe = tiny_recipe("swin_bart")
    recipe["data"]["strict"] = True
    with pytest.raises(ImageError, match=r"^\S*ROCO_00033.jpg: the file is empty$"):
        train(Recipe.model_validate(recipe), data, tmp_path / "strict")


@pytest.mark.slow
def test_adcnet_takes_its_labels_from_the_table_or_else_the_labeller(drawn_data, tmp_path):
    data = shutil.copytree(drawn_data["adcnet"], tmp_path / "data")
    table = data / "chexbert_labels.csv"
    table.write_text("\n".join(table.read_text().splitlines()[:5]))
    train_tiny("adcnet", data, tmp_path / "part", max_steps=1)
    assert "for 36 studies that it lacks, radscribe's rules" in (tmp_path / "part/README.md").read_text()
    table.unlink()
    read = train_tiny("adcnet", data, tmp_path / "run", max_steps=1)
    assert read == train_tiny("adcnet", drawn_data["adcnet"], tmp_path / "table", max_steps=1)
    assert "radscribe's rules" in (tmp_path / "run/README.md").read_text()


def test_a_diverging_run_stops(drawn_data, tmp_path):
    with pytest.raises(FloatingPointError, match="not finite"):
        train_tiny("swin_bart", drawn_data["swin_bart"], tmp_path, learning_rate=1e30)
    assert not (tmp_path / "model.safetensors").exists()


@pytest.mark.slow
def test_a_card_describes_only_the_data_that_was_used(trained):
    run = json.loads((trained["adcnet"] / "training.json").read_text())
    card = ModelCard(render_card("mine", ADCNetConfig(), "adcnet-iu", run))
    assert (card.data.pipeline_tag, card.data.license) == ("image-text-to-text", "other")
    assert "For research only" in card.text and "Demner-Fushman" in card.text and "| BLEU-4 | 1.000 |" in card.text
    assert {(r.dataset_split, r.metric_type) for r in card.data.eval_results} == {
        ("validation", "bleu4"),
        ("validation", "bleu4_shuffled"),
    }
    unrun = ModelCard(render_card("mine", ADCNetConfig(), "adcnet-mimic"))
    assert unrun.data.eval_results is None and "None have been measured" in unrun.text and "PhysioNet" in unrun.text
    other = ModelCard(render_card("mine", ADCNetConfig(), "adcnet-mimic", run))
    assert other.data.license is None and "MIMIC" not in other.text


@pytest.mark.slow
def test_saving_memory_leaves_the_losses_alone(kind, drawn_data, tmp_path):
    recipe = tiny_recipe(kind)
    recipe["model"]["config"]["vision_config"] = RESNET
    recipe["training"]["max_steps"] = 3
    if kind == "adcnet":
        recipe["model"]["config"]["use_frfa"] = False  # its negatives come from one part of the batch
    plain = train(Recipe.model_validate(recipe), drawn_data[kind], tmp_path / "plain")
    recipe["training"] |= {"accumulation_steps": 3, "gradient_checkpointing": True}
    saving = train(Recipe.model_validate(recipe), drawn_data[kind], tmp_path / "saving")
    assert saving["train_losses"] == pytest.approx(plain["train_losses"], rel=1e-4)


@pytest.mark.parametrize("batch_norm", ["frozen", "synchronised"])
def test_batch_norm_keeps_its_statistics_when_frozen(drawn_data, tmp_path, batch_norm):
    recipe = tiny_recipe("adcnet")
    recipe["model"]["config"]["vision_config"] = RESNET
    recipe["training"] |= {"batch_norm": batch_norm, "max_steps": 1}
    train(Recipe.model_validate(recipe), drawn_data["adcnet"], tmp_path)
    means = [mean for name, mean in load_file(tmp_path / "model.safetensors").items() if "running_mean" in name]
    assert means and any(mean.any() for mean in means) == (batch_norm == "synchronised")


def test_batches_grouped_by_length_hold_each_study_once():
    studies = [Study(str(n), text="x" * (n * 7 % 50)) for n in range(50)]
    batches = epoch_batches(studies, 8, seed=0, by_length=True)
    assert len({index for batch in batches for index in batch}) == 48
    assert all(np.ptp([len(studies[index].text) for index in batch]) <= 9 for batch in batches)


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["no", "bf16", "fp16"])
@pytest.mark.slow
def test_a_gpu_trains_and_resumes(kind, drawn_data, tmp_path, precision):
    command = train_command(kind, drawn_data[kind], tmp_path, mixed_precision=precision)
    run_python(*command, "--max_steps", 3)
    run_python(*command, "--resume")
    assert json.loads((tmp_path / "run/training.json").read_text())["device"] != "cpu"
    assert epochs_of(tmp_path / "run")[-1]["step"] == 8


@pytest.mark.slow
def test_a_compiled_model_trains_as_the_plain_one(drawn_data, tmp_path, monkeypatch):
    plain = train_tiny("swin_bart", drawn_data["swin_bart"], tmp_path / "plain", max_steps=1)
    monkeypatch.setenv("ACCELERATE_DYNAMO_BACKEND", "eager")  # it traces as any other does, and needs no C++ compiler
    compiled, compile = [], torch.compile
    monkeypatch.setattr(torch, "compile", lambda model, **options: compiled.append(model) or compile(model, **options))
    best = train_tiny("swin_bart", drawn_data["swin_bart"], tmp_path / "run", max_steps=1)
    assert compiled and best["train_losses"] == pytest.approx(plain["train_losses"], rel=1e-4)


def test_the_python_call_takes_a_file_with_any_key_and_ends_with_the_next_command(drawn_data, tmp_path, caplog):
    file, data, run = tmp_path / "tiny.yaml", str(drawn_data["swin_bart"]), tmp_path / "run"
    file.write_text(yaml.safe_dump(tiny_recipe("swin_bart")))
    best = radscribe.train(file, data, str(run), max_steps=1, learning_rate=1e-05, mixed_precision="bf16")
    assert (best["step"], best["learning_rate"]) == (1, 1e-5)
    made, scores, *_, command = caplog.messages[-1].splitlines()
    assert made == f"{run} holds the model of epoch 1 of 1." and scores.startswith("On 8 validation studies: loss")
    assert command == f"Next: radscribe evaluate {run} --dataset roco --data-dir {data} --split validation"
    with pytest.raises(ValueError, match="did you mean epochs"):
        radscribe.train(file, data, tmp_path / "other", epocs=1)


def test_a_text_that_is_no_report_is_counted_and_not_trained_on(tmp_path, caplog):
    draw(True, False).save(tmp_path / "a.png")
    texts = [*(report(*case) for case in CASES * 3), *["Report pending", "N/A", "Signed by Dr Lee."] * 3]
    rows = [[f"{split}{n}", "a.png", text, split] for split in ("train", "val") for n, text in enumerate(texts)]
    write_csv(tmp_path / "manifest.csv", [["id", "image", "text", "split"], *rows])
    recipe = tiny_recipe("adcnet") | {"data": {"dataset": "manifest"}}
    recipe["training"]["max_steps"] = 1
    train(Recipe.model_validate(recipe), tmp_path, tmp_path / "run")
    facts = json.loads((tmp_path / "run/training.json").read_text())
    assert (facts["train_studies"], facts["validation_studies"], facts["no_report"]) == (12, 12, 18)
    assert "left out 18 studies whose text is no report" in caplog.text
    assert "pending" not in (tmp_path / "run/tokenizer.json").read_text()
