"""A tiny model that writes from claims, trained on reports with a source of labels alone, and all that it can do."""

import json

import numpy as np
import pytest
from helpers import dicom, write_csv
from labelled_data import SIDED_CASES, draw_sided
from PIL import Image

import radscribe
from radscribe.cli import main
from radscribe.evaluation import ScoringOptions, evaluate_model
from radscribe.evaluation.rendering import format_result
from radscribe.processing import read_report
from radscribe.processing.results import REFUSAL

pytestmark = pytest.mark.slow

QUICK = ScoringOptions(meteor=False, retrieval=False)


@pytest.fixture(scope="module")
def home(claims_home):
    return claims_home


@pytest.fixture(scope="module")
def pipe(home):
    return radscribe.load_pipeline(home / "model")


def stated(text):
    claims = read_report(text)
    return {name: claims.findings[name].side for name in claims.stated}


@pytest.mark.parametrize(("heart", "side"), dict.fromkeys(SIDED_CASES))
def test_both_sections_say_what_is_there_and_where(pipe, heart, side):
    views = [draw_sided(heart, side, 999, lateral) for lateral in (True, False)]
    ((result,),) = pipe([views], return_confidence=True, detail="full")
    wanted = ({"Cardiomegaly": None} if heart else {}) | ({"Pleural Effusion": side} if side else {})
    assert [stated(text) for text in result["sections"].values()] == [wanted, wanted] and not result["warnings"]
    assert result["generated_text"] == " ".join(result["sections"].values())
    assert result["generated_text"] == " ".join(sentence["text"] for sentence in result["sentences"])
    assert all(0.2 < sentence["confidence"] <= 1 for sentence in result["sentences"])
    claim = result["claims"]["Pleural Effusion"]
    assert claim["side"] == side and (claim["probability"] >= claim["threshold"]) == bool(side)
    assert not any(word in result["generated_text"] for word in ("stable", "cm", "mildly"))


def test_a_finding_that_no_training_report_states_can_be_set_with_its_side(pipe):
    text = pipe(draw_sided(True, None), findings={"Pneumothorax": "right"})[0]["generated_text"]
    assert stated(text) == {"Cardiomegaly": None, "Pneumothorax": "right"} and "No pneumothorax" not in text


def test_the_default_text_denies_only_what_cross_validation_has_bounded(pipe):
    """No training study has a pneumothorax, so nothing is known of how often the head would miss one."""
    bounds = pipe.model.config.rule_outs
    assert bounds["Cardiomegaly"]["measured_on"] == "cross-validation within train"
    assert bounds["Cardiomegaly"]["cases"] >= 9 and bounds["Pneumothorax"]["threshold"] == 0
    image = draw_sided(False, None, 999)
    verified, full = (pipe(image, **options)[0] for options in ({}, {"detail": "full"}))
    assert full["generated_text"] == verified["generated_text"]  # the decoder is told what it may deny
    assert read_report(verified["generated_text"]).ruled_out == {"Cardiomegaly", "Pleural Effusion"}
    assert verified["not_ruled_out"] == ["Pneumothorax"]
    assert not read_report(pipe(draw_sided(False, None, lateral=True))[0]["generated_text"]).ruled_out


def test_a_findings_sentence_has_the_heads_map_and_its_box(pipe):
    explanation = radscribe.explain(pipe, draw_sided(False, "left", 5))
    maps = {bool(stated(sentence.text)): sentence.map for sentence in explanation.sentences}
    assert np.allclose(maps[True], explanation.finding_maps["Pleural Effusion"])
    assert maps[True][0, :, 2:].sum() > 0.5
    box = explanation.details["claims"]["Pleural Effusion"]["box"]
    assert box["x"] > 0.5 and box["y"] > 0.5 and box["width"] == box["height"] == 0.375  # as NIH's are drawn


def test_a_foreign_image_gets_a_refusal_in_place_of_a_report(pipe, home, tmp_path, capsys):
    logo = Image.fromarray(np.kron(np.eye(4, dtype=np.uint8), np.full((8, 8), 255, np.uint8))).convert("RGB")
    logo = Image.merge("RGB", [logo.split()[0], *[Image.new("L", logo.size)] * 2])
    (tmp_path / "ct.dcm").write_bytes(dicom(np.asarray(draw_sided(True, None)), Modality="CT"))
    for image in (logo, tmp_path / "ct.dcm"):
        (result,) = pipe(image)
        assert (result["generated_text"], result["refused"], result["claims"]) == (REFUSAL, True, {})
        assert (
            result["warnings"] and not any(result["sections"].values()) and not radscribe.explain(pipe, image).sentences
        )
        assert pipe(image, safety=False)[0]["generated_text"] != REFUSAL
    assert main(["generate", str(home / "model"), str(tmp_path / "ct.dcm")]) == 1
    printed = "".join(capsys.readouterr())
    assert REFUSAL in printed and "DICOM modality CT" in printed


def test_the_card_has_each_operating_points_rates_and_both_sources(home):
    card = (home / "model/README.md").read_text()
    assert all(f"| `{name}` |" in card for name in ("sensitive", "balanced", "specific"))
    assert "96 studies of `manifest` and 52 of `nih`" in card
    assert json.loads((home / "model/config.json").read_text())["trained_on"] == ["manifest", "nih"]


def test_labels_alone_score_the_head_the_text_the_views_and_the_maps(home, tmp_path):
    result = evaluate_model(home / "model", "nih", home / "nih", scoring=QUICK, output_dir=tmp_path / "run")
    scores = result["metrics"]
    assert scores["table_head_auroc"] == scores["table_finding_f1"] == scores["table_side_right"] == 1
    assert "bleu4" not in scores and result["controls"]["shuffled"]["metrics"]["table_finding_f1"] < 0.7
    assert {view: part["studies"] for view, part in result["by_view"].items()} == {"AP": 15, "PA": 5}
    assert result["maps"]["boxes"] == 9 and result["maps"]["pointing_game"] > result["maps"]["chance"]
    assert "by view" in format_result(result) and main(["compare", *[str(tmp_path / "run")] * 2]) == 0


def test_sections_are_scored_apart(home):
    result = evaluate_model(home / "model", "manifest", home / "own", split="validation", scoring=QUICK)
    assert result["by_section"]["findings"]["metrics"]["bleu4"] == result["metrics"]["bleu4"]
    assert result["by_section"]["impression"]["metrics"]["clinical_finding_f1"] == 1
    assert set(result["sections_disagree"]["model"].values()) == {0} and "One section denies" in format_result(result)


def test_calibrating_follows_the_users_labels_and_changes_no_weight(pipe, home, tmp_path, capsys):
    """This hospital calls only half of the drawn hearts enlarged, and has no labels for anything else."""
    rows = [["image", "Cardiomegaly"]]
    for number in range(80):
        draw_sided(number % 2, None, 500 + number).save(tmp_path / f"{number}.png")
        rows.append([f"{number}.png", int(number % 4 == 1)])
    write_csv(tmp_path / "labels.csv", rows)
    command = ["calibrate", str(home / "model"), "--data-dir", str(tmp_path / "labels.csv"), "--output-dir"]
    assert main([*command, str(tmp_path / "new"), "--false-alarms", "balanced=0.1", "--miss-rate", "0.2"]) == 0
    printed = capsys.readouterr()
    facts = json.loads(printed.out)
    assert facts["operating_points"].keys() == {"sensitive", "balanced", "specific"}
    assert facts["operating_points"]["balanced"]["normal_called_abnormal"] <= 0.1
    assert [facts["rule_outs"][name]["miss_rate"] for name in ("Cardiomegaly", "Pleural Effusion")] == [0.2, 0.1]
    assert "no labels for Pleural Effusion" in printed.err

    weights = pipe.model.state_dict()
    new, image = radscribe.load_pipeline(tmp_path / "new"), draw_sided(True, None, 7)
    before, after = (each(image)[0]["findings"] for each in (pipe, new))
    assert before["Cardiomegaly"] > 0.85 and 0.3 < after["Cardiomegaly"] < 0.75
    assert after["Pleural Effusion"] == pytest.approx(before["Pleural Effusion"])
    assert all(tensor.equal(weights[name]) for name, tensor in new.model.state_dict().items())
    assert new(draw_sided(False, None, lateral=True))[0].get("refused")  # this hospital takes no laterals
    card = (tmp_path / "new/README.md").read_text()
    assert "## Calibration" in card and "model-index" not in card and "Validation during training" not in card
    assert main([*command, str(tmp_path / "new")]) == 1 and "already in use" in capsys.readouterr().err


@pytest.mark.parametrize("options", [["--dataset", "nih"], ["--lora", "--target", "both"]])
def test_fine_tuning_on_labels_alone_or_with_an_adapter_keeps_what_it_knew(home, tmp_path, options):
    data = home / ("nih" if "nih" in options else "own")
    words = [
        "--start_from",
        home / "model",
        "--data_dir",
        data,
        "--output_dir",
        tmp_path,
        "--epochs=1",
        "--learning_rate=1e-4",
        "--least_examples=0",
    ]
    assert main(["train", *map(str, words), *options]) == 0
    tuned = radscribe.load_pipeline(tmp_path)
    # The model that it started from had learned these training studies, so they can bound nothing.
    assert {bound["measured_on"] for bound in tuned.model.config.rule_outs.values()} == {"the validation split"}
    text = tuned(draw_sided(True, "left", 3))[0]["generated_text"]
    assert stated(text) == {"Cardiomegaly": None, "Pleural Effusion": "left"}
