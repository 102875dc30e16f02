import json
import re
import shutil
from pathlib import Path

import pytest
import torch
from helpers import CASES, DINO, report, write_csv
from PIL import Image
from stock_models import save_captioner, save_chat_model
from transformers import AutoConfig, AutoModel

from radscribe.cli import main
from radscribe.dataset_scripts import Study
from radscribe.dataset_scripts.collection import DataOptions
from radscribe.dataset_scripts.loading import load_studies
from radscribe.evaluation import ScoringOptions, score
from radscribe.evaluation.rendering import format_summary
from radscribe.evaluation.run_files import save_predictions
from radscribe.evaluation.runs import Evaluation, run_evaluation
from radscribe.evaluation.scoring import Settings
from radscribe.processing.reader import FINDINGS

TEXTS = [report(*case) for case in CASES] * 5


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def as_json(capsys):
    def run(command):
        capsys.readouterr()
        assert main([*command.split(), "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    return run


def write_pairs(name, predictions, references=TEXTS):
    rows = [[f"{index:03}", *texts] for index, texts in enumerate(zip(predictions, references, strict=True))]
    write_csv(Path(name), [["id", "prediction", "reference"], *rows])


def test_label(as_json, capsys):
    Path("r.csv").write_text('id,text\n007,"No effusion, but a small pneumothorax."\n')
    record = as_json("label r.csv")
    assert record["id"] == "007" and list(record["labels"]) == list(FINDINGS)
    assert [record["labels"][name] for name in ("Pleural Effusion", "Pneumothorax", "Edema")] == [
        "absent",
        "present",
        None,
    ]
    assert main(["label", "r.csv"]) == 0 and "no effusion" in capsys.readouterr().out


def test_a_result_records_what_it_depends_on(as_json):
    write_pairs("a.csv", ["None", "NA", *TEXTS[2:]])
    write_pairs("b.csv", TEXTS, ["Other.", *TEXTS[1:]])
    first, second = (as_json(f"score {name} --no-meteor") for name in ("a.csv", "b.csv"))
    assert first["protocol"] == {"name": "plain"} and "radscribe" in first["versions"]
    assert first["data"]["fingerprint"] != second["data"]["fingerprint"]
    assert first["outputs"]["empty"] == 0 and first["metrics"]["rouge1"] == pytest.approx(0.9)


@pytest.mark.parametrize(
    ("pairs", "options", "message"),
    [
        ("id,prediction,reference\na,x,y\na,x,y", "", "line 3: the id 'a' appears twice"),
        ("id,prediction,reference\na,x,y\nb,x,", "", "empty references: b"),
        ("id,prediction,reference\na,x,...", "", "references without a word: a"),
        ("id,reference,prediction\na,x", "", "line 2: the row ends before the column 'prediction'"),
        ("id,prediction,reference\n", "", "nothing to score"),
        ("id,text\na,x", "", "columns id, prediction, reference"),
        ('{"id": "a", "prediction": null, "reference": "y"}', "", "line 1: prediction is null"),
        ("id,prediction\na,x\nb,x\nc,x", "--references r.csv", "ids without a reference: c"),
        ("id,prediction\na,x", "--references r.csv", "studies without a prediction: b"),
        ("id,prediction,reference\na,x,y", "--labeller nowhere:label", "expected module:function"),
    ],
)
def test_wrong_rows_are_named(capsys, pairs, options, message):
    Path("p.csv").write_text(pairs)
    Path("r.csv").write_text("id,text\na,x\nb,y\n")
    assert main(["score", "p.csv", "--no-meteor", *options.split()]) == 1
    assert message in capsys.readouterr().err


def test_another_tools_label_files_by_id_or_by_text(as_json):
    def row(key, edema):
        return [key, *(edema if name == "Edema" else "" for name in FINDINGS)]

    write_pairs("p.csv", ["one", "two"], ["three", "four"])
    write_csv(Path("said.csv"), [["id", *FINDINGS], row("001", "0.0"), row("000", "1.0")])
    write_csv(Path("true.csv"), [["Report Impression", *FINDINGS], row("four", "-1.0"), row("three", "1.0")])
    Path("train.csv").write_text("id,text\n1,five\n")
    result = as_json(
        "score p.csv --no-meteor --prediction-labels said.csv --reference-labels true.csv --train train.csv"
    )
    assert result["metrics"]["clinical_micro_recall_5"] == 0.5 and "label files" in result["labeller"]["name"]
    assert "clinical scores of fixed" in result["skipped"]


def test_the_summary_keeps_to_one_screen_whatever_the_texts_and_the_faults():
    predictions = ["No cardiomegaly. Lungs are clear. Stable 2 cm right hernia, scoliosis and clips. " * 9, ""] * 10
    references = ["Cardiomegaly. Left opacity, left scarring and a left effusion.\n" * 9, "Normal chest."] * 10
    result = score(predictions, references, train_texts=references, meteor=False)
    cases = [Study(str(n), text=text).with_result(predictions[n]) for n, text in enumerate(references)]
    lines = format_summary(result, cases, "The rest is saved.").splitlines()
    assert len(lines) <= 40 and max(map(len, lines)) <= 120 and len(result["faults"]) > 8
    assert "falsely denies" in lines[0] and any(line.startswith("The model does no better") for line in lines)


@pytest.mark.parametrize("truth", ["mesh", "labels"])
def test_a_run_of_earlier_rules_is_read_again_against_the_truth_that_a_new_run_stored(truth, as_json):
    coded = {"text": "Edema.", "details": {"mesh": ["Cardiomegaly"]}}
    fields = coded if truth == "mesh" else {"labels": {"Cardiomegaly": 1}}
    cases = [Study(str(n), **fields).with_result(text) for n, text in enumerate(TEXTS)]
    for folder in map(Path, ("old", "new")):
        save_predictions(folder, cases)
        run_evaluation(Evaluation(cases, Settings.of(ScoringOptions(meteor=False))), folder)
    results, predictions = Path("old/results.json"), Path("old/predictions.jsonl")
    results.write_text(re.sub(r"rules, version \d+", "rules, version 2", results.read_text()))
    predictions.write_text(re.sub(r', "truth": .*', "}", predictions.read_text()))
    old, new = ({k: s["mean"] for k, s in row["scores"].items()} for row in as_json("compare old new")["systems"])
    assert old == new and old["mesh_false_denials" if truth == "mesh" else "table_false_denials"] == 0.5


@pytest.mark.slow
def test_compare_gives_seeds_tests_tables_and_a_plot(as_json, capsys):
    for folder, right in (("base", 4), ("my_model/0", 16), ("my_model/1", 20)):
        write_pairs("p.csv", TEXTS[:right] + ["Scoliosis."] * (20 - right))
        as_json(f"score p.csv --no-meteor --output-dir {folder}")
    base, ours = as_json("compare base my_model --scores rouge1 --plot figure.png")["systems"]
    entry = ours["scores"]["rouge1"]
    assert (ours["seeds"], entry["mean"], entry["deviation"]) == pytest.approx((2, 0.9, 0.02**0.5))
    assert entry["p"] < 0.01 and base["scores"]["rouge1"]["p"] is None
    assert Image.open("figure.png").width > 300

    for style, expected in (
        ("text", "0.900 \u00b1 0.141"),
        ("markdown", "| ROUGE-L |"),
        ("latex", r"my\_model (2 seeds)"),
    ):
        assert main(["compare", "base", "my_model", "--format", style]) == 0
        assert expected in capsys.readouterr().out

    as_json("score p.csv --no-meteor --protocol none --output-dir other")
    assert main(["compare", "base", "other"]) == 1 and "different protocols" in capsys.readouterr().err


@pytest.mark.slow
def test_evaluate_saves_a_run_that_score_repeats(kind, trained, drawn_data, as_json, capsys):
    torch.manual_seed(0)
    AutoModel.from_config(AutoConfig.for_model(**DINO)).save_pretrained("tower")
    name = "iu_xray" if kind == "adcnet" else "roco"
    data = f"--dataset {name} --data-dir {drawn_data[kind]} --split validation --no-meteor"
    data += " --retrieval-model tower --cache-dir cache"
    result = as_json(f"evaluate {trained[kind]} {data}")
    assert result["metrics"]["bleu4"] == pytest.approx(1)
    assert result["data"]["groups"] == (8 if kind == "adcnet" else 4)
    assert result["metrics"]["mesh_micro_f1_4" if kind == "adcnet" else "modality_accuracy"] == 1
    controls = {name: control["metrics"]["bleu4"] for name, control in result["controls"].items()}
    assert controls["retrieval"] > max(controls["fixed"], controls["shuffled"])

    (folder,) = Path("runs").iterdir()
    assert json.loads((folder / "results.json").read_text()) == result
    assert as_json(f"score {folder}/predictions.jsonl {data}")["metrics"] == result["metrics"]
    assert main(f"evaluate {trained[kind]} {data}".split()) == 0
    printed = capsys.readouterr().out
    assert printed.startswith((result["verdict"] or "Too few patients")[:16]) and len(printed.splitlines()) <= 40
    assert printed.count("reference:") == 2 and "The model's full text is scored" in printed
    assert "BLEU-1" not in printed and "BLEU-1" in Path(f"{folder}-2/results.txt").read_text()


@pytest.mark.slow
def test_the_retrieval_control_runs_on_the_device_that_was_asked_for(trained, drawn_data, as_json, monkeypatch):
    AutoModel.from_config(AutoConfig.for_model(**DINO)).save_pretrained("tower")
    monkeypatch.setattr("radscribe.inference.precision.default_device", lambda: torch.device("meta"))
    data = f"--dataset roco --data-dir {drawn_data['swin_bart']} --no-meteor --retrieval-model tower --cache-dir cache"
    assert as_json(f"evaluate {trained['swin_bart']} {data} --device cpu")["controls"]["retrieval"]["metrics"]["bleu4"]


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "dtype"), [("adcnet", "float32"), ("swin_bart", "bfloat16")])
def test_cached_features_give_the_same_texts_and_are_computed_once(kind, trained, drawn_data, as_json, dtype):
    name = "iu_xray" if kind == "adcnet" else "roco"
    command = f"evaluate {trained[kind]} --dataset {name} --data-dir {drawn_data[kind]} --split validation"
    command += f" --no-meteor --no-retrieval --cache-dir cache --dtype {dtype} --batch-size 3"
    as_json(f"{command} --output-dir plain")
    assert not Path("cache/features").exists()
    as_json(f"{command} --output-dir first --cache-features")
    written = {file: file.stat().st_mtime_ns for file in Path("cache/features").glob("*/*.arrow")}
    assert as_json(f"{command} --output-dir second --cache-features")["model"]["cache_features"]
    assert written and {file: file.stat().st_mtime_ns for file in Path("cache/features").glob("*/*.arrow")} == written

    plain, cached = (Path(run, "predictions.jsonl").read_text().splitlines() for run in ("plain", "second"))
    for ours, theirs in zip(map(json.loads, cached), map(json.loads, plain), strict=True):
        tolerance = 0.01 if dtype == "float32" else 0.1
        assert ours.pop("findings", {}) == pytest.approx(theirs.pop("findings", {}), abs=tolerance)
        assert ours == theirs


@pytest.mark.slow
def test_a_broken_image_stops_the_scoring_also_through_the_cache(trained, drawn_data, capsys):
    shutil.copytree(drawn_data["swin_bart"], "data")
    broken = Path(load_studies("roco", Path("data"), DataOptions(), ["validation"])[0][1].images[0])
    broken.write_bytes(b"no image")
    command = f"evaluate {trained['swin_bart']} --dataset roco --data-dir data --split validation --output-dir run"
    assert main([*command.split(), "--cache-features", "--cache-dir", "cache"]) == 1
    said = capsys.readouterr().err
    assert "1 studies failed" in said and broken.name in said
    assert len(Path("run/predictions.jsonl").read_text().splitlines()) == 7


@pytest.mark.parametrize("prompt", [None, "effusion"])
def test_evaluate_takes_a_stock_captioner(drawn_data, as_json, prompt):
    model, processor = save_captioner("blip")
    data = f"--dataset roco --data-dir {drawn_data['swin_bart']} --no-meteor --no-retrieval --output-dir run"
    command = f"evaluate blip {data} --dtype float32" + (f" --prompt {prompt}" if prompt else "")
    assert as_json(command)["data"]["studies"] == 4
    first = json.loads(Path("run/predictions.jsonl").read_text().splitlines()[0])
    image = Image.open(drawn_data["swin_bart"] / f"data/test/radiology/images/{first['id']}.jpg")
    new_tokens = model.generate(**processor(image.convert("RGB"), prompt, return_tensors="pt"), max_new_tokens=3)[
        0, -3:
    ]
    assert first["prediction"] == processor.decode(new_tokens, skip_special_tokens=True) != ""


def test_evaluate_asks_a_chat_model_about_all_views_in_batches(drawn_data, as_json):
    model, processor = save_chat_model("chat")
    data = f"--dataset iu_xray --data-dir {drawn_data['adcnet']} --split validation --no-meteor --no-retrieval"
    result = as_json(f"evaluate chat {data} --prompt effusion --limit 3 --dtype float32 --output-dir run")
    assert (result["data"]["studies"], result["data"]["limit"], result["model"]["chat"]) == (3, 3, True)
    rows = [json.loads(line) for line in Path("run/predictions.jsonl").read_text().splitlines()]
    assert {len(row["images"]) for row in rows} == {1, 2} and len({row["prediction"] for row in rows}) > 1
    for row in rows:
        views = [Image.open(file).convert("RGB") for file in row["images"]]
        inputs = processor(views, "<image> " * len(views) + "effusion the", return_tensors="pt")
        alone = model.generate(**inputs)[0, inputs["input_ids"].shape[1] :]
        assert row["prediction"] == processor.decode(alone, skip_special_tokens=True)
