"""What the checker and the image checks make of a result, on every path."""

import itertools
import json
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import FINDINGS, dicom, draw, report, tiny_model, tiny_processor, write_csv
from PIL import ImageOps

import radscribe
from radscribe.cli import main
from radscribe.inference.engines import Engine
from radscribe.modeling.familiarity import PROBES, Familiarity
from radscribe.processing.results import CHILD, NO_FRONTAL
from radscribe.processing.text import TokenText

CHEST = draw(True, True).resize((32, 32))
PARTIAL, LATERAL = CHEST.crop((0, 0, 32, 14)).resize((32, 32)), draw(False, False).resize((32, 32))
WRITTEN = "The heart is normal. There is no effusion. The trachea is midline."


def posed(turns=0, inverted=False, mirrored=False):
    """So many anticlockwise quarter turns set it upright."""
    image = ImageOps.mirror(CHEST) if mirrored else CHEST
    return (ImageOps.invert(image) if inverted else image).rotate(-90 * turns)


@torch.no_grad()
def exact_probes(model, processor):
    """They are right about each of this file's images, none of which is unlike the training images."""
    poses = list(itertools.product(range(4), [False, True], [False, True]))
    images = [*itertools.starmap(posed, poses), PARTIAL, LATERAL]
    fired = [{f"turn {turns}", inverted and "inverted", mirrored and "mirrored"} for turns, inverted, mirrored in poses]
    targets = torch.tensor(
        [[2.0 * (name in names) - 1 for name in PROBES] for names in [*fired, {"partial"}, {"lateral"}]]
    )
    features = model.encoder.tower(processor.image_processor(images)["pixel_values"])
    weight = (torch.linalg.pinv(features.flatten(1).double()) @ targets.double()).T.float()
    assert torch.allclose(features.flatten(1) @ weight.T, targets, atol=0.1)
    tensors = {"probes.weight": weight.reshape(len(PROBES), *features.shape[1:]).contiguous()}
    tensors |= {"probes.bias": torch.zeros(len(PROBES)), "usual_regions": features.mean(0)}
    for name, width in (("features", features.shape[2]), ("thumbnails", 64)):
        tensors |= {f"{name}.centre": torch.zeros(width), f"{name}.directions": torch.eye(width)[:1].clone()}
        tensors |= {f"{name}.variances": torch.ones(2), f"{name}.limit": torch.tensor(1e9)}
    return Familiarity(tensors, {})


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Its head finds the heart likely to be large in any image, and rules out an effusion."""
    bounds = {name: {"threshold": 0.1, "cases": 50, "miss_rate": 0.1} for name in FINDINGS}
    calibration = {"finding_scales": [0.01, 0.01], "finding_offsets": [3.0, -4.0]}
    vision = {"model_type": "convnext", "num_stages": 1, "hidden_sizes": [16], "depths": [1], "patch_size": 8}
    sizes = {"vision_config": vision | {"layer_scale_init_value": 2.0}, "region_grid": 4, "decoder_layers": 1}
    model = tiny_model("adcnet", rule_outs=bounds, detail="verified", **sizes, **calibration)
    model.generation_config.max_length = 4
    processor, place = tiny_processor("adcnet"), tmp_path_factory.mktemp("model")
    model.familiarity = exact_probes(model, processor)
    model.save_pretrained(place)
    processor.save_pretrained(place)
    return place


@pytest.fixture(scope="module")
def torch_pipeline(folder):
    return radscribe.load_pipeline(folder, device="cpu")


@pytest.fixture(scope="module")
def onnx_pipeline(folder, shared_folder):
    def export(place):
        assert main(["export", str(folder), str(place), "--onnx"]) == 0

    return radscribe.load_pipeline(shared_folder("checked-onnx", export))


@pytest.fixture(params=["torch_pipeline", pytest.param("onnx_pipeline", marks=pytest.mark.slow)])
def pipe(request, monkeypatch):
    """Its decoder writes the same for any image."""
    pipeline = request.getfixturevalue(request.param)
    monkeypatch.setattr(TokenText, "decode_sections", lambda *_: {"findings": WRITTEN, "impression": ""})
    return pipeline


@pytest.fixture
def command(pipe, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Engine, "pipeline", lambda *_: pipe)
    CHEST.save("chest.png")
    return lambda name, *words: (main([name, "model", *words]), capsys.readouterr().out)


def verdicts(result):
    return [sentence["verdict"] for sentence in result["sentences"]]


def test_the_default_text_is_verified_and_the_full_one_is_the_decoders(pipe):
    (verified,), (full,) = pipe(CHEST, return_confidence=True), pipe(CHEST, detail="full")
    assert verified["generated_text"] == "There is cardiomegaly. There is no effusion."
    assert verdicts(verified) == ["supported"] * 2 and not verified["omitted"] and not verified["warnings"]
    assert all(0 < sentence["confidence"] <= 1 for sentence in verified["sentences"])
    assert [change["removed"] for change in verified["changes"]] == [
        "The heart is normal.",
        "The trachea is midline.",
        "",
    ]
    assert pipe(CHEST, safety=False)[0]["generated_text"] == verified["generated_text"]

    assert (full["generated_text"], full["changes"], full["omitted"]) == (WRITTEN, [], ["Cardiomegaly"])
    assert verdicts(full) == ["contradicted", "supported", "not_assessed"]
    assert [warning.partition(". ")[2] for warning in full["warnings"]] == [
        "Flagged, but not in the text: Cardiomegaly.",
        "The model finds Cardiomegaly likely.",
    ]


def test_a_turned_or_inverted_image_is_set_right_with_a_note(pipe):
    poses = [(0, False), (1, False), (2, False), (3, True), (0, True)]
    studies = [[LATERAL, posed(*pose)] if number % 2 else [posed(*pose)] for number, pose in enumerate(poses)]
    upright = [[LATERAL, CHEST] if number % 2 else [CHEST] for number in range(len(poses))]
    for (turns, inverted), (result,), (plain,) in zip(poses, pipe(studies, batch_size=5), pipe(upright), strict=True):
        assert result["findings"] == pytest.approx(plain["findings"], abs=1e-6)
        assert result["generated_text"] == plain["generated_text"] and not result["not_ruled_out"]
        notes = " ".join(result["warnings"])
        assert ("was turned" in notes, "was inverted" in notes) == (bool(turns), inverted)


@pytest.mark.parametrize(
    ("study", "cause"),
    [
        ([LATERAL], NO_FRONTAL),
        ([dicom(np.asarray(CHEST), ViewPosition="LL")], NO_FRONTAL),
        ([PARTIAL, LATERAL], "only part of the chest"),
        ([dicom(np.asarray(CHEST), PatientAge="007Y")], CHILD),
    ],
    ids=["lateral", "lateral by its header", "partial", "child"],
)
def test_images_that_cannot_support_a_denial_get_none(pipe, study, cause):
    for safety in (False, True):
        ((result,),) = pipe([study], safety=safety)
        assert result["generated_text"] == "There is cardiomegaly." and result["not_ruled_out"] == ["Pleural Effusion"]
    assert cause in " ".join(result["warnings"])
    assert verdicts(radscribe.check(pipe, study, "No effusion.")) == ["not_assessed"]
    assert pipe([study], findings={"Cardiomegaly": False})[0][0]["generated_text"] == "The heart is normal."


def test_a_mirrored_image_supports_no_side(pipe, monkeypatch):
    asked, describe = [], pipe.model.describe_claims
    monkeypatch.setattr(pipe.model, "describe_claims", lambda *given: asked.append(given[2:]) or describe(*given))
    results = pipe([CHEST, posed(mirrored=True), posed(2, mirrored=True)])
    assert asked == [(True, True), (True, False), (True, False)]
    assert ["dextrocardia" in " ".join(result["warnings"]) for (result,) in results] == [False, True, True]


def test_an_image_that_turning_does_not_mend_is_read_as_it_is_and_gets_no_denial(folder):
    pipeline = radscribe.load_pipeline(folder, device="cpu")
    (plain,) = pipeline(CHEST)
    pipeline.model.familiarity.tensors["probes.bias"][PROBES.index("turn 2")] = 10
    (result,) = pipeline(CHEST)
    assert result["findings"] == pytest.approx(plain["findings"], abs=1e-6)
    assert result["not_ruled_out"] == ["Pleural Effusion"] and "could not be set upright" in result["warnings"][0]


def test_an_explanation_has_the_verified_sentences_and_maps_that_lie_on_the_given_image(torch_pipeline):
    upright, turned = (radscribe.explain(torch_pipeline, image) for image in (CHEST, posed(1)))
    assert upright.text == torch_pipeline(CHEST)[0]["generated_text"] == " ".join(s.text for s in upright.sentences)
    heart = upright.finding_maps["Cardiomegaly"]
    assert heart.std() > 0 and np.allclose(np.rot90(turned.finding_maps["Cardiomegaly"], axes=(1, 2)), heart, atol=1e-6)
    assert np.allclose(upright.sentences[0].map, heart / heart.sum())


def test_the_command_shows_what_was_not_ruled_out_beside_the_text(command):
    LATERAL.save("lateral.png")
    status, printed = command("generate", "lateral.png")
    assert status == 0 and "  There is cardiomegaly.\n  Not ruled out: Pleural Effusion\n" in printed
    assert "Contradicted: The heart is normal." in command("generate", "chest.png", "--detail=full")[1]
    assert '"There is cardiomegaly.","Pleural Effusion"' in command("generate", "lateral.png", "--format=csv")[1]


def test_check_gives_one_answer_for_a_manifest_for_images_and_in_python(pipe, command):
    text = "FINDINGS: No cardiomegaly. There is a left pleural effusion.\nIMPRESSION: No pneumothorax."
    rows = [["id", "image", "report"], ["a", "chest.png", text], ["b", "chest.png", ""], ["c", "lost.png", text]]
    write_csv(Path("studies.csv"), [["My drafts"], *rows, ["d", "chest.png", report(True, False)]])
    status, printed = command("check", "--manifest=studies.csv", "--columns=text=report", "--json")
    wrong, empty, lost, right = map(json.loads, printed.splitlines())
    assert status == 1 and "no text" in empty["error"] and "lost.png" in lost["error"]
    assert verdicts(wrong) == ["contradicted", "contradicted", "not_assessed"] and wrong["omitted"] == ["Cardiomegaly"]
    assert verdicts(right) == ["supported"] * 2 and not right["omitted"]

    status, printed = command("check", "chest.png", "--text", text, "--json")
    for result in (json.loads(printed), radscribe.check(pipe, "chest.png", text)):
        assert (result["text"], result["sentences"]) == (wrong["text"], wrong["sentences"]) and status == 0
    assert "Likely, but not in the text: Cardiomegaly" in command("check", "chest.png", "--text", text)[1]


def test_check_takes_a_scored_runs_predictions_and_not_its_references(command):
    row = {"id": "a", "prediction": "No effusion.", "reference": "Edema.", "findings": {}, "images": ["chest.png"]}
    Path("predictions.jsonl").write_text(json.dumps(row))
    assert json.loads(command("check", "--manifest=predictions.jsonl", "--json")[1])["text"] == "No effusion."


@pytest.mark.parametrize("words", ["a.png", "--text x", "--manifest m --text x", "a.png --manifest m"])
def test_check_needs_images_with_a_text_or_a_manifest(words):
    with pytest.raises(SystemExit, match="2"):
        main(["check", "model", *words.split()])
