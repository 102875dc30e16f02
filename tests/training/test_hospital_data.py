"""Training on what a hospital has: several sources, the indication, and text in another language."""

import json
from collections import Counter

import datasets
import pytest
import torch
from helpers import CASES, draw, epochs_of, tiny_processor, tiny_recipe, write_csv
from huggingface_hub import ModelCard
from labelled_data import write_nih, write_sided_manifest
from safetensors.torch import load_file
from transformers import BertTokenizer

import radscribe
from radscribe.cli import main
from radscribe.dataset_scripts import DataOptions, Study
from radscribe.dataset_scripts.study import View
from radscribe.evaluation import RunningOptions, ScoringOptions, evaluate_model
from radscribe.hub.handler import read_views
from radscribe.training.batches import Batcher
from radscribe.training.recipe import DataSection, Recipe
from radscribe.training.running import train
from radscribe.training.sources import read_splits
from radscribe.training.targets.augmentation import Augmentation


def test_an_epoch_holds_each_source_as_often_as_its_weight_says():
    studies = [Study(str(number), source=source) for source in ("", "a", "b") for number in range(10)]
    data = Batcher(studies, tiny_processor("adcnet"), weights={"a": 2.5, "b": 0.3})
    assert Counter(studies[index % 30].source for index in data.epoch(0)) == {"": 10, "a": 25, "b": 3}
    assert data.epoch(0) == data.epoch(0) != data.epoch(1)


def test_each_copy_of_a_study_in_an_epoch_gets_its_own_random_changes(tmp_path):
    draw(True, False).save(tmp_path / "a.png")
    studies = [Study(name, (View("", str(tmp_path / "a.png")),), text="No effusion.") for name in "ab"]
    data = Batcher(studies, tiny_processor("adcnet"), augmentation=Augmentation(noise=0.1), weights={"": 3})
    data.examples = lambda studies, seeds, epoch: {"seeds": seeds}
    batch = data.batch(data.epoch(0))
    assert batch["studies"].tolist() == [0, 1] * 3
    assert len(set(batch["seeds"])) == len(batch["pixel_values"].unique(dim=0)) == 6


def test_no_patient_of_any_held_out_split_is_trained_on(tmp_path, caplog):
    draw(True, False).save(tmp_path / "a.png")
    splits = ("train", "train", "val", "test")
    for name, column, patients in (("main", "text", "1234"), ("more", "Cardiomegaly", "3526")):
        rows = [[name + patient, "a.png", patient, split, 0] for patient, split in zip(patients, splits, strict=True)]
        write_csv(tmp_path / f"{name}.csv", [["id", "image", "patient", "split", column], *rows])
    data = DataSection(dataset="manifest", sources={"more": {"dataset": "manifest", "data_dir": "more.csv"}})
    training, validation = read_splits(data, tmp_path / "main.csv")
    assert [(study.source, study.group) for study in training] == [("", "1"), ("more", "5")]
    assert [study.id for study in validation] == ["main3"] and "left out 2 training studies" in caplog.text


def test_a_missing_source_and_a_new_model_without_text_are_refused(drawn_data, tmp_path):
    recipe = tiny_recipe("adcnet")
    recipe["data"]["sources"] = {"nih": {"data_dir": "../nowhere"}}
    with pytest.raises(FileNotFoundError, match=r"--data\.sources\.nih null"):
        train(Recipe.model_validate(recipe), drawn_data["adcnet"], tmp_path / "a")
    recipe["data"] = {"dataset": "nih", "sources": {"nih": None}}
    with pytest.raises(ValueError, match="labels and no text, so a new model could not learn to write"):
        train(Recipe.model_validate(recipe), write_nih(tmp_path / "nih", 12), tmp_path / "b")


@pytest.mark.slow
def test_a_run_of_mixed_sources_with_a_region_head_resumes_exactly(tmp_path):
    recipe, data = tiny_recipe("adcnet"), write_sided_manifest(tmp_path / "own", (24, 18, 1))
    recipe["model"]["config"] |= {
        "region_scorers": 1,
        "label_grid": 2,
        "claims": True,
        "use_context": True,
        "dropout": 0.1,
    }
    recipe["data"] = {"dataset": "manifest", "max_views": 2, "finding_edits": 0.5}
    recipe["data"]["sources"] = {"nih": {"data_dir": write_nih(tmp_path / "nih", 12), "weight": 1.5}}
    recipe["text"] |= {"plain_wording": True, "max_tokens": 12}
    recipe["training"] |= {"calibrate": True, "save_steps": 1}
    train(Recipe.model_validate(recipe), data, tmp_path / "whole")
    for steps in (epochs_of(tmp_path / "whole")[0]["step"], None):
        recipe["training"]["max_steps"] = steps
        train(Recipe.model_validate(recipe), data, tmp_path / "broken", resume=True)
    assert epochs_of(tmp_path / "whole") == epochs_of(tmp_path / "broken")
    weights = [load_file(tmp_path / name / "model.safetensors") for name in ("whole", "broken")]
    torch.testing.assert_close(*weights, rtol=0, atol=0)
    assert json.loads((tmp_path / "whole/config.json").read_text())["operating_points"].keys() >= {"balanced"}


@pytest.fixture(scope="module")
def with_context(shared_folder):
    """The image shows the heart, and only the indication tells of the effusion."""

    def build(folder):
        folder.mkdir()
        rows = [["id", "image", "indication", "findings", "impression", "split"]]
        for number in range(96):
            heart, fluid = CASES[number % 4]
            draw(heart, False, number).save(folder / f"{number}.png")
            sections = f"The heart is {'enlarged' if heart else 'normal'}.", "Effusion." if fluid else "No effusion."
            rows.append(
                [
                    number,
                    f"{number}.png",
                    "Dyspnea" if fluid else "Check-up",
                    *sections,
                    "train" if number < 80 else "val",
                ]
            )
        write_csv(folder / "manifest.csv", rows)
        recipe = tiny_recipe("adcnet")
        recipe["model"]["config"] |= {"use_context": True, "use_frfa": False, "use_acff": False}
        recipe["data"] = {"dataset": "manifest", "target": "both", "weight": 6}
        recipe["text"]["sections"] = True
        recipe["training"] |= {"schedule": "cosine", "learning_rate": 6e-3}
        train(Recipe.model_validate(recipe), folder, folder / "model")

    return shared_folder("context", build)


@pytest.mark.slow
def test_the_indication_reaches_the_model_by_every_way_in(with_context, capsys):
    pipe, image = radscribe.load_pipeline(with_context / "model"), with_context / "1.png"
    expected = [{"findings": "The heart is enlarged.", "impression": text} for text in ("Effusion.", "No effusion.")]
    rows = datasets.Dataset.from_dict({"image": [str(image)] * 2, "indication": ["Dyspnea", "Check-up"]})
    for results in (
        pipe([image] * 2, indication=rows["indication"][:], batch_size=2),
        pipe(rows.cast_column("image", datasets.Image())),
    ):
        assert [result[0]["sections"] for result in results] == expected
    assert pipe(image)[0]["sections"] in expected
    views, options = read_views({"inputs": image.read_bytes()}), pipe.requested_options({"indication": "Dyspnea"})
    assert pipe.write([views], options)[0][0]["sections"] == expected[0]
    model = str(with_context / "model")
    assert main(["generate", model, str(image), "--indication", "Dyspnea"]) == 0
    assert "Impression: Effusion." in capsys.readouterr().out
    assert main(["generate", model, "--manifest", str(with_context / "manifest.csv"), "--json"]) == 0
    assert [json.loads(line)["sections"] for line in capsys.readouterr().out.splitlines()[3:0:-2]] == expected


@pytest.mark.slow
def test_reading_the_indication_does_not_make_a_fitted_head_find_more(claims_home, tmp_path):
    def tuned(name, base=claims_home / "model", **settings):
        train(start_from=base, data_dir=claims_home / "own", output_dir=tmp_path / name, max_steps=12, **settings)
        return radscribe.load_pipeline(tmp_path / name)

    normal = claims_home / "own/120-pa.png"
    plain, told = tuned("plain"), tuned("told", use_context=True)
    assert told(normal, indication="Dyspnea")[0]["findings"] == pytest.approx(plain(normal)[0]["findings"], abs=1e-5)
    last = load_file(max((tmp_path / "told/checkpoints").glob("*/model.safetensors")))  # the best epoch may be 0
    assert not last["encoder.context.to_findings.bias"].any()

    # A head that already weighs the indication is not the one that the fit measures, so validation sets its thresholds.
    told.model.encoder.context.to_findings.bias.data += 8
    told.model.save_pretrained(tmp_path / "told")
    assert told(normal)[0]["findings"]["Cardiomegaly"] > told.model.config.thresholds["Cardiomegaly"]
    again = tuned("again", tmp_path / "told")
    assert again.model.config.operating_points["balanced"]["rates"]["measured_on"] == "the validation split"
    assert again(normal)[0]["findings"]["Cardiomegaly"] < again.model.config.thresholds["Cardiomegaly"]


@pytest.mark.slow
def test_the_control_shows_what_the_indication_alone_gives(with_context):
    def scored(**running):
        scoring = ScoringOptions(meteor=False, retrieval=False)
        options = {"split": "validation", "scoring": scoring, "running": RunningOptions(**running)}
        return evaluate_model(
            with_context / "model", "manifest", with_context, data=DataOptions(target="both"), **options
        )

    told, untold = scored(), scored(context=False)
    f1 = [
        {name: result["by_finding"]["clinical"][name]["f1"] for name in ("Cardiomegaly", "Pleural Effusion")}
        for result in (told, told["controls"]["context"], untold)
    ]
    assert [[score == 1 for score in row.values()] for row in f1] == [[True, True], [False, True], [True, False]]
    assert "context" not in untold["controls"]


@pytest.mark.slow
def test_a_model_without_context_says_so(trained, drawn_data, capsys):
    image = next(drawn_data["adcnet"].rglob("*.png"))
    assert main(["generate", str(trained["adcnet"]), str(image), "--indication", "Cough"]) == 1
    assert "not trained to read an indication" in capsys.readouterr().err
    with pytest.raises(ValueError, match="needs an `images` or `image` column, and this has: picture"):
        radscribe.load_pipeline(trained["adcnet"])({"picture": image})


@pytest.mark.parametrize("tokenizer", ["words", "subwords", "bert"])
@pytest.mark.slow
def test_another_language_keeps_its_numbers_and_the_card_does_not_say_english(tokenizer, tmp_path):
    text = "Kein Erguss, ein Herd von 3,5 cm links."
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *text.replace(",", " , ").replace(".", " .").split()]
    BertTokenizer({word: n for n, word in enumerate(dict.fromkeys(words))}, do_lower_case=False).save_pretrained(
        tmp_path / "bert"
    )
    draw(True, False).save(tmp_path / "a.png")
    write_csv(tmp_path / "manifest.csv", [["id", "image", "text"], *([n, "a.png", text] for n in range(10))])
    recipe = tiny_recipe("adcnet") | {"data": {"dataset": "manifest"}}
    recipe["text"] |= {"tokenizer": str(tmp_path / "bert") if tokenizer == "bert" else tokenizer, "max_tokens": 64}
    recipe["text"] |= {"language": "de", "sections": True} if tokenizer == "subwords" else {}
    recipe["training"]["epochs"] = 1
    train(Recipe.model_validate(recipe), tmp_path, tmp_path / "model")
    processor = radscribe.load_pipeline(tmp_path / "model").processor
    assert processor.decode(processor(text_target=text)["labels"][0]) == text
    assert ModelCard.load(tmp_path / "model/README.md").data.language == ("de" if tokenizer == "subwords" else None)
    if tokenizer == "subwords":
        sections = {"findings": "Größenzunahme um 1,2 cm.", "impression": "Zwerchfellhochstand."}
        assert processor.decode_sections(processor(text_target=sections)["labels"][0]) == sections
