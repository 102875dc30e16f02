"""From a study to the example that a model learns: its wording, its edits, and the collator for other trainers."""

import math
import random

import pytest
import torch
from helpers import draw

import radscribe
from radscribe.modeling.adcnet_claims import UNKNOWN
from radscribe.processing import Vocabulary, read_caption
from radscribe.processing.checker import plain_caption
from radscribe.processing.reader import named_facets
from radscribe.training.targets.examples import draw_facets
from radscribe.training.targets.finding_edits import FindingEditor
from radscribe.training.targets.wording import remove_unseen
from radscribe.training.validation import Validator

ENGLISH = Vocabulary()


@pytest.mark.parametrize(
    ("text", "left"),
    [
        ("Stable mild cardiomegaly. No effusion.", "Mild cardiomegaly. No effusion."),
        ("The left pleural effusion has increased. The mediastinum is stable.", "There is a left pleural effusion."),
        ("Compared with the prior study, there is a new right pneumothorax.", "There is a right pneumothorax."),
        (
            "Right pneumothorax. The pneumothorax was discussed with the ward at 3 p.m. by telephone.",
            "Right pneumothorax.",
        ),
        ("A left pneumothorax was reported to the ward.", "There is a left pneumothorax."),
        ("No change from the prior study.", ""),
        ("A 3.5 cm nodule lies in the left apex.", "A 3.5 cm nodule lies in the left apex."),
    ],
)
def test_what_an_image_cannot_show_is_removed_and_its_findings_stay(text, left):
    assert remove_unseen(text, ENGLISH) == left


def test_a_plain_caption_reads_back_as_its_claims():
    rng = random.Random(0)
    assert plain_caption(
        {"modality": "CT", "plane": "axial", "region": "abdomen and pelvis", "trunk part": "abdomen"}
    ) == ("Axial CT of the abdomen.")
    for _ in range(300):
        claims = draw_facets(ENGLISH.head_facets, ENGLISH.facet_needs, rng)
        read = read_caption(plain_caption(claims))
        assert not read.findings and not read.sides and read.plane == claims.get("plane")
        if claims.get("projection") != "panoramic" and claims.get("modality") != "mammography":  # those imply more
            assert read.region == claims.get("region")
            assert read.modality == (
                claims["modality"] if claims.get("modality") in ENGLISH.facets["modality"] else None
            )


def test_a_modality_outside_the_vocabulary_has_its_own_label():
    assert named_facets("Bone scan with increased uptake.", ENGLISH) == {"modality": "nuclear medicine"}
    assert named_facets("Lateral radiograph of the knee.", ENGLISH) == {
        "modality": "X-ray",
        "region": "spine or limb",
        "projection": "lateral",
        "bone part": "limb",
    }


PLAIN = "The heart is normal. The lungs are clear. No effusion."
LENDERS = ["The heart is enlarged. Left base atelectasis.", "Stable cardiomegaly. XXXX atelectasis.", PLAIN] * 8


def test_an_edit_states_a_finding_and_drops_what_rules_it_out():
    editor = FindingEditor(LENDERS, ["Cardiomegaly", "Atelectasis", "Hernia"], 1, ENGLISH)
    edits = [editor(PLAIN, random.Random(seed)) for seed in range(30)]
    assert {text for text, _ in edits} == {
        "The heart is enlarged. The lungs are clear. No effusion.",
        "The heart is normal. Left base atelectasis. No effusion.",
        "The heart is enlarged. Left base atelectasis. No effusion.",
    }
    assert all(told[:2] == ["enlarged" in text, "atelectasis" in text] and math.isnan(told[2]) for text, told in edits)
    assert editor("The heart is enlarged. No effusion.", random.Random(1))[0] == "No effusion."


@pytest.mark.parametrize(
    ("finding", "sentence", "left"),
    [
        ("Pleural Effusion", "Small left effusion.", "The lungs are clear."),
        ("Atelectasis", "Left base atelectasis.", "The pleural spaces are clear."),
    ],
)
def test_an_edit_drops_only_the_broad_statement_that_covers_its_finding(finding, sentence, left):
    editor = FindingEditor([sentence] * 8, [finding], 1, ENGLISH)
    text, _ = editor("The lungs are clear. The pleural spaces are clear.", random.Random(0))
    assert text in (f"{left} {sentence}", f"{sentence} {left}")


def test_too_few_reports_to_borrow_from_are_learned_as_they_are(caplog):
    text, told = FindingEditor(LENDERS[:6], ["Cardiomegaly"], 1, ENGLISH)(PLAIN, random.Random(0))
    assert text == PLAIN and math.isnan(told[0]) and "no report is edited" in caplog.text


class Enough(Exception):
    pass


@pytest.mark.slow
@pytest.mark.parametrize(("home", "data"), [("claims_home", "own"), ("facets_home", "data")])
def test_the_collator_gives_the_loops_examples(home, data, request, tmp_path, monkeypatch):
    home, batches = request.getfixturevalue(home), []

    def keep_a_batch(validator):
        batches.append(validator.data.batch(range(6)))
        raise Enough

    monkeypatch.setattr(Validator, "__call__", keep_a_batch)
    settings = {"start_from": home / "model", "cache_features": False, "lora": True}
    with pytest.raises(Enough):
        radscribe.train(data_dir=home / data, output_dir=tmp_path, **settings)
    pipe, rows = radscribe.load_pipeline(home / "model"), radscribe.load_dataset("manifest", home / data)["validation"]
    collated = radscribe.StudyCollator(pipe.processor, pipe.model.config)(list(rows.select(range(6))))
    assert collated.keys() >= {"pixel_values", "labels", "claims"}
    torch.testing.assert_close(collated, {name: batches[0][name] for name in collated}, equal_nan=True)


@pytest.mark.slow
@pytest.mark.parametrize("stores_its_wording", [True, False])
def test_the_collator_teaches_no_size_name_or_placeholder(claims_home, stores_its_wording):
    pipe = radscribe.load_pipeline(claims_home / "model")
    if not stores_its_wording:  # as an earlier release's model, whose decoder reads only claims
        pipe.model.config.wording, pipe.model.config.decoder_sees_image = None, False
    text = "There is a stable 3 cm left pleural effusion. No pneumothorax. Signed by Dr Lee."
    rows = [{"image": draw(True, True), "text": each} for each in (text, "Report pending")]
    batch = radscribe.StudyCollator(pipe.processor, pipe.model.config)(rows)
    sections = pipe.processor.decode_sections(batch["labels"][0])
    assert sections == {"findings": "There is a left pleural effusion. No pneumothorax.", "impression": ""}
    assert (batch["labels"][1] == -100).all() and (batch["finding_labels"][1] == UNKNOWN).all()
