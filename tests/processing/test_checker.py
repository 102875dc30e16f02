import random

import pytest

from radscribe.processing import Vocabulary, read_report
from radscribe.processing.checker import (
    NOTHING_RULED_OUT,
    Evidence,
    check_caption,
    check_own_sentences,
    check_report,
    mend_caption,
    sentences_for,
    verify_caption,
    verify_report,
)

ENGLISH = Vocabulary()


def claim(certainty, side=None, **more):
    return {"certainty": certainty, "side": side, "assessed": True} | more


STUDY = Evidence(
    {
        "Pleural Effusion": claim("likely", "left"),
        "Atelectasis": claim("possible"),
        "Cardiomegaly": claim("unlikely"),
        "Edema": claim("unlikely"),
        "Pneumothorax": claim("unlikely"),
        "Consolidation": claim("unlikely"),
        "Granuloma": claim("unsure", assessed=False),
    },
    {"Pleural Effusion": False, "Cardiomegaly": True, "Edema": False, "Consolidation": True, "Clear Lungs": True},
)


def verdicts(text, evidence=STUDY, vocabulary=ENGLISH):
    return [sentence["verdict"] for sentence in check_report(text, evidence, vocabulary)["sentences"]]


@pytest.mark.parametrize(
    ("sentence", "verdict"),
    [
        ("Small left pleural effusion.", "supported"),
        ("Possible atelectasis.", "supported"),
        ("The heart is normal in size.", "supported"),
        (NOTHING_RULED_OUT, "supported"),
        ("Right pleural effusion.", "doubtful"),
        ("No pulmonary edema.", "doubtful"),
        ("There is pulmonary edema.", "doubtful"),
        ("No atelectasis.", "doubtful"),
        ("The lungs are clear.", "doubtful"),  # its own bound allows it, but atelectasis is flagged
        ("No pleural effusion.", "contradicted"),
        ("No consolidation or pleural effusion.", "contradicted"),
        ("No acute cardiopulmonary abnormality.", "contradicted"),
        ("The heart is enlarged.", "contradicted"),
        ("No pneumothorax.", "not_assessed"),  # there is no bound, however unlikely it is
        ("There may be a granuloma.", "not_assessed"),
        ("No granuloma.", "not_assessed"),
        ("No acute bony abnormality.", "not_assessed"),
        ("The heart is normal in size and the trachea is midline.", "not_assessed"),
        ("The patient is rotated.", "not_assessed"),
    ],
)
def test_a_sentence_gets_the_worst_verdict_of_its_claims(sentence, verdict):
    assert verdicts(sentence) == [verdict]


def test_a_check_points_at_each_sentence_and_lists_the_likely_findings_that_are_omitted():
    text = "The heart is normal in size.\nNo pleural effusion."
    check = check_report(text, STUDY, ENGLISH)
    assert [text[each["start"] : each["end"]] for each in check["sentences"]] == text.split("\n")
    assert check["omitted"] == ["Pleural Effusion"]
    assert check_report("Left pleural effusion.", STUDY, ENGLISH)["omitted"] == []
    assert STUDY.not_ruled_out == ["Edema", "Pneumothorax", "Granuloma"]


def test_verifying_keeps_the_true_part_of_a_sentence_and_adds_what_was_omitted():
    findings = "The heart is normal in size. No consolidation, pneumothorax or pleural effusion. There is atelectasis."
    sections, changes = verify_report({"findings": findings, "impression": "No acute disease."}, STUDY, ENGLISH)
    assert sections == {
        "findings": "There is a left pleural effusion. The heart is normal in size. No consolidation. "
        "There may be atelectasis.",
        "impression": "Left pleural effusion. Possible atelectasis.",
    }
    assert [change["removed"] for change in changes if change["removed"]] == [
        "No consolidation, pneumothorax or pleural effusion.",
        "There is atelectasis.",
        "No acute disease.",
    ]


@pytest.mark.parametrize("sentence", ["Left atelectasis.", "Stable atelectasis.", "Atelectasis measuring 2 cm."])
def test_a_verified_text_says_no_more_than_the_head(sentence):
    evidence = Evidence({"Atelectasis": claim("likely")})
    assert verify_report({"findings": sentence}, evidence, ENGLISH)[0] == {"findings": "There is atelectasis."}


@pytest.mark.parametrize(
    ("text", "verified"),
    [
        ("There may be edema.", "There is pulmonary edema."),
        ("Heart size and pulmonary edema.", "There is pulmonary edema."),
        ("Edema. No large effusion.", "Edema. No pleural effusion."),
        ("LUNGS: Edema. PLEURA: Edema. No effusion.", "LUNGS: Edema. PLEURA: No effusion."),
        ("Edema. There may be a support device. There may be a chest tube.", "Edema. There may be a chest tube."),
    ],
)
def test_a_verified_text_says_each_claim_once_and_as_the_head_has_it(text, verified):
    claims = {"Edema": claim("likely"), "Line or Tube": claim("possible"), "Support Devices": claim("possible")}
    evidence = Evidence(claims | {"Pleural Effusion": claim("unlikely")}, {"Pleural Effusion": True})
    sections, changes = verify_report({"findings": text}, evidence, ENGLISH)
    assert sections == {"findings": verified} and len(changes) == 1


def test_a_model_without_bounds_denies_nothing_and_its_silence_is_no_normal_report():
    evidence = Evidence({name: claim("unlikely") for name in ENGLISH.findings})
    (text,) = verify_report({"findings": "The lungs are clear. No pneumothorax."}, evidence, ENGLISH)[0].values()
    assert text == NOTHING_RULED_OUT and not read_report(text).ruled_out and not read_report(text).stated


def test_the_callers_word_is_not_credited_to_the_model():
    claims = {"Edema": claim("possible", given=True), "Fracture": claim("unlikely", given=True)}
    check = check_report("No edema. Rib fracture.", Evidence(claims, {"Fracture": True}), ENGLISH)
    assert [(each["verdict"], each["reason"]) for each in check["sentences"]] == [
        ("contradicted", "Edema is given as present."),
        ("contradicted", "Fracture is given as absent."),
    ]


def test_a_finding_without_words_is_stated_by_its_name():
    evidence = Evidence({"Kerley Lines 2": claim("likely")})
    (text,) = verify_report({"findings": ""}, evidence, ENGLISH)[0].values()
    assert text == "Kerley Lines 2." and verdicts(text, evidence) == ["supported"]
    assert check_report(text, evidence, ENGLISH)["omitted"] == []


NORMAL = [
    "The lungs are clear.",
    "No pneumothorax or pleural effusion.",
    "The heart and mediastinum are normal.",
    "No acute cardiopulmonary abnormality.",
    "No acute bony abnormality.",
    "No focal consolidation, edema or fracture.",
    "Large right basal opacity, new since the prior study.",
]


@pytest.mark.parametrize("seed", range(40))
def test_any_verified_report_is_supported_whole_and_stays_as_it_is(seed):
    rng, names = random.Random(seed), list(ENGLISH.terms)

    def side(name):
        return rng.choice([None, "left", "right", "bilateral"]) if ENGLISH.terms[name].sided else None

    certainties = rng.choices(["unlikely", "unsure", "possible", "likely"], [20, 3, 2, 2], k=len(names))
    claims = {name: claim(sure, side(name)) for name, sure in zip(names, certainties, strict=True)}
    evidence = Evidence(claims, {name: rng.random() < 0.6 for name in rng.sample([*names, *ENGLISH.groups], 25)})
    stated = [sentences_for(name, rng.random() < 0.5, side(name), ENGLISH)[0] for name in rng.sample(names, 4)]
    written = {"findings": " ".join(rng.sample(NORMAL + stated, 7)), "impression": rng.choice(NORMAL + stated)}

    sections, _ = verify_report(written, evidence, ENGLISH)
    assert not check_report(sections["findings"], evidence, ENGLISH)["omitted"]
    for text in sections.values():
        check = check_report(text, evidence, ENGLISH)
        assert {sentence["verdict"] for sentence in check["sentences"]} == {"supported"}
        assert not any(map(evidence.is_flagged, read_report(text).ruled_out))
    assert verify_report(sections, evidence, ENGLISH) == (sections, [])


FACETS = {"modality": {"value": "CT"}, "plane": {"value": None}, "region": {"value": "chest"}}


@pytest.mark.parametrize(
    ("caption", "verdict"),
    [
        ("CT of the chest.", "supported"),
        ("A chest CT.", "supported"),
        ("Axial CT of the chest.", "doubtful"),
        ("MRI of the chest.", "contradicted"),
        ("CT of the chest showing a left pneumothorax.", "not_assessed"),
    ],
)
def test_a_caption_is_held_to_its_facets(caption, verdict):
    assert [each["verdict"] for each in check_caption(caption, FACETS, ENGLISH)["sentences"]] == [verdict]
    verified, changes = verify_caption(caption, FACETS, ENGLISH)
    assert (verified, len(changes)) == ((caption, 0) if verdict == "supported" else ("CT of the chest.", 1))


@pytest.mark.parametrize(
    ("caption", "mended"),
    [
        ("Chest CT showing a nodule in the right lung.", None),
        ("A a a large large mass mass in the lung.", "A large mass in the lung."),
        ("MRI of the abdomen showing a large mass.", "CT of the chest showing a large mass."),
        ("CT of the chest showing a mass in the left kidney.", "CT of the chest."),
        ("Chest CT showing a mass in the left side of the right side.", "Chest CT showing a mass."),
        ("Chest CT. The left atrium, the right", "Chest CT."),
        ("A patient with a normal.", "CT of the chest."),
    ],
)
def test_a_full_caption_becomes_whole_sentences_that_agree_with_its_facets(caption, mended):
    text, changes = mend_caption(caption, FACETS, ENGLISH)
    assert (text, bool(changes)) == (mended or caption, bool(mended))


def test_a_heading_stays_as_long_as_anything_under_it_does():
    text = "HEART AND HILA: Mild cardiomegaly. LUNGS: The lungs are clear. Possible atelectasis. PLEURA: Left effusion."
    sections, _ = verify_report({"findings": text, "impression": ""}, STUDY, ENGLISH)
    assert sections == {"findings": "LUNGS: Possible atelectasis. PLEURA: Left effusion.", "impression": ""}


def test_a_zone_stays_only_if_the_head_gives_it():
    evidence = Evidence({"Atelectasis": claim("likely", "left", zone="lower")})
    texts = [f"Atelectasis in the left {lobe} lobe." for lobe in ("lower", "upper")]
    assert [verify_report({"findings": text}, evidence, ENGLISH)[0]["findings"] for text in texts] == [
        texts[0],
        "There is atelectasis in the left lower lung.",
    ]
    assert check_report(texts[1], evidence, ENGLISH)["sentences"][0]["verdict"] == "doubtful"


OWN = {"present": "[{side} ]pleural fluid collection", "possible": "Query pleural fluid[ on the {side}]."}


def test_a_vocabularys_own_sentences_take_the_place_of_the_decoders():
    own = Vocabulary({"sentences": {"Pleural Effusion": OWN, "Cardiomegaly": {"absent": "Cardiac size is normal."}}})
    check_own_sentences(own)
    text = "The heart is normal in size. There is a left pleural effusion. There may be atelectasis."
    sections, _ = verify_report({"findings": text, "impression": "Left effusion."}, STUDY, own)
    assert sections == {
        "findings": "Cardiac size is normal. Left pleural fluid collection. There may be atelectasis.",
        "impression": "Left pleural fluid collection.",
    }
    assert verify_report(sections, STUDY, own) == (sections, [])
    assert sentences_for("Pleural Effusion", True, "bilateral", own)[0] == "Query pleural fluid on both sides."


@pytest.mark.parametrize(
    ("sentences", "cause"),
    [
        ({"Pleural Effusion": OWN | {"present": "The sulcus is wet."}}, "is not read as Pleural Effusion"),
        ({"Pleural Effusion": OWN | {"present": "Large effusion."}}, "no place, size or grade"),
        ({"Pleural Effusion": OWN | {"present": "Effusion[, of 5 cm on the {side}]."}}, "no place, size or grade"),
        ({"Pleural Effusion": OWN | {"present": "Effusion on the {side}."}}, "only as in"),
        ({"Pleural Effusion": OWN | {"present": "Effusion[ on the {sied}]."}}, "only as in"),
        ({"Pleural Effusion": {"absent": "No large effusion."}}, "no place, size or grade"),
        ({"Pleural Effusion": {"absent": "No effusion or pneumothorax."}}, "this finding alone"),
        ({"Pleural Effusion": {"present": "Effusion."}}, "both present and possible"),
        ({"Effusion": OWN}, "has no key 'Effusion'"),
    ],
)
def test_an_own_sentence_that_says_anything_else_is_refused(sentences, cause):
    with pytest.raises(ValueError, match=cause):
        check_own_sentences(Vocabulary({"sentences": sentences}))
