"""The reports that a decoder with claims learns: what it is told, in the collection's own sentences."""

import random

import pytest
from helpers import tiny_processor

from radscribe.dataset_scripts import Study
from radscribe.modeling import ADCNetConfig
from radscribe.modeling.adcnet_claims import POSSIBLE, UNLIKELY
from radscribe.modeling.claim_codes import CERTAINTIES, SIDES, ZONES
from radscribe.processing import read_report
from radscribe.processing.checker import NOTHING_RULED_OUT, Evidence, verify_report
from radscribe.processing.text import join_sections, learn_casing, part_sections, split_sentences, split_words, to_prose
from radscribe.processing.vocabulary import vocabulary_of
from radscribe.training.targets.examples import VariedExamples
from radscribe.training.targets.phrasebook import Phrasebook
from radscribe.training.targets.sentences import Sentence, Stated, forms_of
from radscribe.training.targets.tokenizers import build_subword_tokenizer

ENGLISH = vocabulary_of()
EVERYTHING = {*ENGLISH.terms, *ENGLISH.groups}
FREE = [
    join_sections({"findings": findings, "impression": impression})
    for findings, impression in [
        (
            "Heart size is normal. The lungs are clear. No pleural effusion or pneumothorax. The trachea is midline.",
            "No acute disease.",
        ),
        ("The heart is mildly enlarged. The lungs are clear. No pneumothorax.", "Mild cardiomegaly."),
        (
            "Heart size is normal. There is patchy atelectasis in the left lung base. Thoracic spondylosis.",
            "Left basilar atelectasis.",
        ),
    ]
]
HEADED = [
    "HEART: Cardiac size is normal. LUNGS: Both lung fields are clear. PLEURA: No fluid in the pleural spaces.",
    "HEART: Moderate cardiomegaly. LUNGS: Airspace shadowing in the left lower zone. PLEURA: No fluid in the pleural "
    "spaces.",
    "HEART: Cardiac size is normal. LUNGS: Atelectasis. PLEURA: Right pleural fluid collection.",
]


def book(texts, patients="abc", **options):
    return Phrasebook([text for text in texts for _ in patients], list(patients) * len(texts), ENGLISH, **options)


def written(phrasebook, *stated, deniable=EVERYTHING):
    names = {each.name for each in stated}
    deniable = {name for name in deniable if names.isdisjoint(ENGLISH.groups.get(name, [name]))}
    return part_sections(phrasebook.report("", stated, deniable, True, random.Random(0)))


@pytest.mark.parametrize(
    ("stated", "findings", "impression"),
    [
        ([], "Heart size is normal. The lungs are clear. No pleural effusion or pneumothorax.", "No acute disease."),
        (
            [Stated("Cardiomegaly", is_hedged=True), Stated("Spine Degeneration")],
            "The heart may be enlarged. The lungs are clear. No pleural effusion or pneumothorax. "
            "Thoracic spondylosis.",
            "Possible cardiomegaly.",
        ),
        (
            [Stated("Atelectasis", side="right", zone="lower"), Stated("Pneumothorax", side="left")],
            "Heart size is normal. There is atelectasis in the right lung base. There is a left pneumothorax. "
            "No pleural effusion.",
            "Right basilar atelectasis. Left pneumothorax.",
        ),
    ],
)
def test_a_report_has_the_collections_sentences_less_what_no_head_measures(stated, findings, impression):
    report = written(book(FREE), *stated)
    assert sorted(split_sentences(report["findings"])) == sorted(split_sentences(findings))
    assert report["impression"] == impression


def test_related_findings_share_a_sentence_and_the_impression_has_at_most_three():
    pair = Stated("Spine Degeneration", is_hedged=True), Stated("Scoliosis", is_hedged=True)
    assert "Possible thoracic spondylosis and scoliosis." in written(book(FREE), *pair)["findings"]
    many = [Stated(name) for name in ("Cardiomegaly", "Pneumothorax", "Fracture", "Pneumonia", "Hiatal Hernia")]
    report = written(book(FREE), *many)
    assert [len(read_report(text).stated) for text in report.values()] == [5, 3]


def test_headings_and_the_words_for_places_are_learned_and_kept_through_the_tokenizer():
    stated = Stated("Atelectasis", True, "right", "lower"), Stated("Pneumothorax"), Stated("Cardiomegaly")
    report = written(book(HEADED), *stated)
    assert report == {
        "findings": "HEART: Cardiomegaly. LUNGS: Possible atelectasis in the right lower zone. "
        "PLEURA: No fluid in the pleural spaces. There is a pneumothorax.",
        "impression": "",
    }
    casing = learn_casing(HEADED * 2)
    assert to_prose(" ".join(split_words(report["findings"])), casing) == report["findings"]
    assert to_prose("lungs : pleura : no effusion .", casing) == "PLEURA: No effusion."
    assert to_prose("the heart is normal . note : no effusion .", casing) == "The heart is normal. Note: no effusion."


def test_with_nothing_to_say_it_says_so():
    assert set(written(book(FREE), deniable=()).values()) == {NOTHING_RULED_OUT}


def test_a_sentence_of_too_few_patients_or_with_a_word_that_the_model_lacks_is_not_used():
    for phrasebook in (book(FREE, "aab"), book(FREE, can_write=lambda text: "spondylosis" not in text.lower())):
        assert "There are degenerative changes" in written(phrasebook, Stated("Spine Degeneration"))["findings"]


@pytest.mark.parametrize(
    "text",
    [
        "There is no acute bony abnormalities.",
        "The lungs are otherwise clear.",
        "The XXXX are normal.",
        "No adenopathy.",
        "No left pneumothorax.",
        "A 3 cm nodule.",
        "Left pacemaker.",
        "Low lung volumes without consolidation.",
    ],
)
def test_a_sentence_that_is_wrong_or_says_more_than_a_head_has_no_form(text):
    assert not forms_of(Sentence(text), ENGLISH)


@pytest.mark.parametrize("texts", [FREE, HEADED])
@pytest.mark.parametrize("wording", [{"remove_unseen": True}, {"plain": True}])
@pytest.mark.parametrize("is_told_denials", [True, False])
def test_every_example_says_what_the_decoder_is_told_and_passes_the_checker(texts, wording, is_told_denials):
    processor, names = tiny_processor("adcnet"), list(ENGLISH.tracked)
    processor.sections, processor.tokenizer = True, build_subword_tokenizer(texts, 300)
    deniable = [*names, *ENGLISH.groups] if is_told_denials else []
    zones = {name: [0.0] * 4 for name in ("Atelectasis", "Lung Opacity")}
    config = ADCNetConfig(claims=True, finding_names=names, deniable=deniable, zone_fits=zones, wording=wording)
    studies = [Study(f"{n}", text=texts[n % 3], group=f"{n}") for n in range(9)]
    examples, rng = VariedExamples(processor, config, studies, 0.8, many_from_epoch=1), random.Random(0)
    for study in studies * 6:
        text, inputs = examples.example(study, rng, epoch=0)
        rows = dict(zip(names, inputs["claims"], strict=True))
        claims = {
            name: {"certainty": CERTAINTIES[sure], "side": SIDES[side], "zone": ZONES[zone]}
            for name, (sure, side, zone) in rows.items()
        }
        allowed = dict(zip(deniable, inputs.get("denials", ()), strict=True))
        allowed = allowed or {name: row[0] == UNLIKELY for name, row in rows.items()}
        sections = part_sections(text)
        assert verify_report(sections, Evidence(claims, allowed), ENGLISH) == (sections, [])
        said = read_report(sections["findings"])
        told = {name for name, row in rows.items() if row[0] >= POSSIBLE}
        assert told == said.stated - {"Support Devices"}
        assert all(said.findings[name].side == claims[name]["side"] for name in told)
