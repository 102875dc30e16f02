"""ADCNet with a region head, claims and context."""

import random
from types import SimpleNamespace

import pytest
import torch
from helpers import random_inputs, random_targets, tiny_model

from radscribe.modeling import ADCNetConfig
from radscribe.modeling.adcnet_claims import (
    UNKNOWN,
    HeadOutput,
    allowed_denials,
    choose_states,
    grade,
    label_loss,
    lung_logits,
    read_supplied,
    study_thresholds,
)
from radscribe.modeling.claim_codes import CERTAINTIES, SIDES, box_of, describe_findings, rule_outs_of
from radscribe.processing.checker import Evidence, check_report
from radscribe.processing.studies import ViewFacts
from radscribe.processing.vocabulary import vocabulary_of

NAMES = ["Cardiomegaly", "Pleural Effusion", "Pneumothorax", "No Finding"]
POINTS = {"balanced": {"expected_findings": 0.7}, "specific": {"thresholds": [0.6] * 4, "expected_findings": 0.0}}
CONFIG = ADCNetConfig(
    finding_names=NAMES, sided_findings=NAMES[1:3], claims=True, finding_thresholds=0.2, operating_points=POINTS
)
LEFT, UNCLEAR, BOTH = [0.6, 0.1, 0.3], [0.4, 0.3, 0.3], [0.2, 0.2, 0.6]
BOUNDS = {
    "Cardiomegaly": {"threshold": 0.05},
    "Pleural Effusion": {"threshold": 0.02},
    "Pneumothorax": {"threshold": 0.0},
    "Clear Pleura": {"threshold": 0.03, "findings": NAMES[1:3]},
}


def encode(probabilities, sides=LEFT, findings=None, point=None, maps=None, config=CONFIG):
    probabilities = torch.tensor([[*probabilities, 0.9]])
    thresholds = study_thresholds(probabilities, config, point)
    flagged, supplied = probabilities >= thresholds, read_supplied(findings, config, probabilities)
    states = choose_states(flagged, None, supplied.values, config)
    head = HeadOutput(probabilities.logit(), sides=torch.tensor(sides).expand(1, 4, 3), maps=maps)
    return SimpleNamespace(
        finding_probabilities=probabilities,
        thresholds=thresholds,
        finding_states=states,
        given_findings=supplied.values,
        given_sides=supplied.sides,
        finding_maps=maps,
        claims=grade(probabilities, head, flagged, states, supplied, config),
    )


def claims(*args, **options):
    graded = encode(*args, **options).claims[0, :3].tolist()
    return [" ".join(filter(None, [CERTAINTIES[sure], SIDES[side]])) for sure, side, _ in graded]


def ruled_out(probabilities, findings=None, may_deny=True, **settings):
    config = ADCNetConfig(finding_names=NAMES, **({"rule_outs": BOUNDS} | settings))
    described = describe_findings(encode(probabilities, findings=findings), 0, config, may_deny)
    return {name for name, is_out in rule_outs_of(described, config, may_deny).items() if is_out}


def test_wording_follows_certainty_and_a_weak_sign_needs_company():
    assert claims([0.6, 0.3, 0.16]) == ["likely", "possible left", "unsure"]
    assert claims([0.05, 0.3, 0.05]) == ["unlikely", "unsure", "unlikely"]
    assert claims([0.05, 0.55, 0.05]) == ["unlikely", "likely left", "unlikely"]
    assert claims([0.7, 0.55, 0.05], point="specific") == ["likely", "unsure", "unlikely"]
    assert claims([0, 0.9, 0], UNCLEAR)[1] == claims([0, 0.9, 0], BOTH)[1] == "likely"


def test_overruling_changes_nothing_else():
    chances = [0.6, 0.3, 0.01]
    assert claims(chances, findings={"Cardiomegaly": False}) == ["unlikely", "possible left", "unlikely"]
    assert claims(chances, findings={"Pneumothorax": True}) == ["likely", "possible left", "likely"]
    assert claims(chances, findings={"Pleural Effusion": "right"}) == ["likely", "likely right", "unlikely"]
    assert claims(chances, findings={"No Finding": True}) == ["unlikely"] * 3


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"findings": {"Cardiomegaly": "left"}}, "Cardiomegaly has no side"),
        ({"findings": {"Pneumothorax": "apical"}}, "or to left, right, bilateral or unspecified"),
        ({"point": "careful"}, "no operating point 'careful'; this model has: balanced, specific"),
    ],
)
def test_what_cannot_be_claimed_is_refused(options, cause):
    with pytest.raises(ValueError, match=cause):
        claims([0.1] * 3, **options)


def test_only_what_lies_below_its_threshold_is_ruled_out():
    assert ruled_out([0.04, 0.01, 0.01]) == {"Cardiomegaly", "Pleural Effusion", "Clear Pleura"}
    assert ruled_out([0.06, 0.01, 0.025]) == {"Pleural Effusion"}
    assert ruled_out([0, 0, 0], rule_outs={}) == ruled_out([0, 0, 0], may_deny=False) == set()


def test_what_has_no_bound_gets_no_verdict():
    config = ADCNetConfig(finding_names=NAMES, rule_outs=BOUNDS, unseen_findings=["Cardiomegaly"])
    described = describe_findings(encode([0, 0.1, 0]), 0, config)
    assert rule_outs_of(described, config) == {"Pleural Effusion": False, "Clear Pleura": False}


def test_the_callers_word_rules_out_and_rules_in():
    assert ruled_out([0.9, 0.9, 0.01], {"Cardiomegaly": False}, may_deny=False) == {"Cardiomegaly"}
    assert ruled_out([0.9, 0, 0], {"Pneumothorax": "possible"}) == {"Pleural Effusion"}
    assert ruled_out([0.9, 0.9, 0.9], {"No Finding": True}) == {*NAMES[:3], "Clear Pleura"}


def test_a_finding_that_the_head_cannot_see_is_neither_stated_nor_denied_unless_it_is_given():
    config = ADCNetConfig(finding_names=NAMES, rule_outs=BOUNDS, unseen_findings=["Pleural Effusion"])

    def said(chance, findings=None):
        claim = describe_findings(encode([0, chance, 0], findings=findings), 0, config)["Pleural Effusion"]
        return claim["certainty"], claim["side"], claim["ruled_out"], claim["assessed"]

    assert said(0.9) == said(0.001) == ("unsure", None, False, False)
    assert said(0.001, {"Pleural Effusion": "right"}) == ("likely", "right", False, True)


def test_a_mirrored_image_has_only_the_sides_that_the_caller_gives():
    encoding = encode([0, 0.9, 0.9], findings={"Pneumothorax": "right"})
    sides = [[claim["side"] for claim in describe_findings(encoding, 0, CONFIG, True, may).values()] for may in (1, 0)]
    assert sides == [[None, "left", "right"], [None, None, "right"]]


@pytest.mark.parametrize("findings", [None, {"Cardiomegaly": False, "Pneumothorax": True}])
def test_a_model_that_makes_no_claims_has_its_findings_described_alike(findings):
    for chances in ([0.6, 0.3, 0.16], [0.05, 0.3, 0.01]):
        encoding = encode(chances, UNCLEAR, findings)
        graded = describe_findings(encoding, 0, CONFIG)
        encoding.claims = None
        assert describe_findings(encoding, 0, CONFIG) == graded


def test_the_default_text_is_verified_for_a_stored_model_with_claims_and_full_for_the_papers():
    assert (CONFIG.detail, ADCNetConfig().detail) == ("verified", "full")


def test_the_pictures_right_half_is_the_patients_left():
    scores = torch.zeros(4, 4)
    scores[3, 3] = 9
    left, right = lung_logits(scores)
    assert left > 9 > 3 > right


def test_the_region_head_ignores_the_order_of_views_and_their_padding():
    model, inputs = tiny_model("adcnet", region_scorers=2, label_grid=2, claims=True), random_inputs("adcnet")
    whole = model.encoder(**inputs)
    swapped = model.encoder(inputs["pixel_values"][:1, [1, 0]])
    torch.testing.assert_close(swapped.finding_logits, whole.finding_logits[:1], rtol=1e-4, atol=1e-4)
    torch.testing.assert_close(swapped.finding_maps.flip(2), whole.finding_maps[:1, :, :2], rtol=1e-4, atol=1e-4)


def test_a_decoder_of_claims_writes_the_same_for_any_image():
    model = tiny_model("adcnet", label_grid=2, claims=True, decoder_sees_image=False, use_acff=False, use_frfa=False)
    told = [{"Cardiomegaly": True, "Pleural Effusion": has_it} for has_it in (False, False, True)]
    first, same, other = model(**random_inputs("adcnet"), findings=told).logits
    torch.testing.assert_close(first, same)
    assert (first - other).abs().max() > 0.01


def test_a_study_without_text_adds_nothing_to_the_losses_of_text():
    model, inputs, targets = tiny_model("adcnet"), random_inputs("adcnet"), random_targets("adcnet")
    two = model(**{name: rows[:2] for name, rows in (inputs | targets).items()}).losses
    targets["labels"][2] = -100
    three = model(**inputs, **targets)
    assert [three.losses[name].item() for name in ("text", "contrastive")] == pytest.approx(
        [two[name].item() for name in ("text", "contrastive")], rel=1e-4
    )
    assert three.losses["anomaly"] != two["anomaly"]
    targets["labels"][:] = -100
    (output := model(**inputs, **targets)).loss.backward()
    assert output.losses["text"] == output.losses["contrastive"] == 0
    assert all(weight.grad.isfinite().all() for weight in model.parameters() if weight.grad is not None)


def test_an_unknown_label_is_not_a_negative():
    logits = torch.zeros(1, 4, requires_grad=True)
    label_loss(logits, torch.tensor([[UNKNOWN, 0, torch.nan, 1]]), CONFIG).sum().backward()
    assert logits.grad.sign().tolist() == [[0, 1, 1, -1]]


def test_context_reaches_the_head_and_the_decoder_and_its_padding_does_not():
    model, inputs = tiny_model("adcnet", use_context=True), random_inputs("adcnet")
    told = model(**inputs, context_ids=torch.tensor([[5, 6], [-100, -100], [7, -100]]))
    blind = model(**inputs)
    for name in ("logits", "finding_probabilities"):
        assert [torch.allclose(*pair, atol=1e-5) for pair in zip(told[name], blind[name], strict=True)] == [
            False,
            True,
            False,
        ]
    with pytest.raises(ValueError, match="not trained to read an indication"):
        tiny_model("adcnet").generate(**inputs, context_ids=torch.tensor([[5]] * 3))


@pytest.mark.parametrize("pleura", [0.03, 0.0])
def test_the_decoder_is_told_to_deny_exactly_what_the_checker_supports(pleura):
    sentences = {"Cardiomegaly": "No cardiomegaly.", "Pleural Effusion": "No effusion."}
    sentences |= {"Pneumothorax": "No pneumothorax.", "Clear Pleura": "The pleural spaces are clear."}
    vocabulary = vocabulary_of({"replace": True, "findings": {name: name.split()[-1] for name in NAMES[:3]}})
    bounds = BOUNDS | {"Clear Pleura": {"threshold": pleura, "findings": NAMES[1:3]}}
    config = ADCNetConfig(finding_names=NAMES, claims=True, deniable=list(sentences), rule_outs=bounds)
    rng, seen = random.Random(0), set()
    for _ in range(200):
        chances = rng.choices([0.001, 0.015, 0.04, 0.1, 0.9], k=3)
        given = {name: rng.random() < 0.3 for name in rng.sample(NAMES[:3], rng.choice([0, 0, 1, 2]))}
        encoding = encode(chances, findings=given, config=config)
        described = describe_findings(encoding, 0, config)
        evidence = Evidence(described, rule_outs_of(described, config))
        checked = check_report(" ".join(sentences.values()), evidence, vocabulary)["sentences"]
        (told,) = allowed_denials(encoding.finding_probabilities, encoding.claims, encoding.given_findings, config)
        assert told.tolist() == [sentence["verdict"] == "supported" for sentence in checked]
        seen.add(tuple(told.tolist()))
    assert len(seen) >= 8


def peak_at(row, column):
    maps = torch.zeros(1, 4, 1, 4, 4)
    maps[..., row, column] = 1
    return maps.flatten(3)


def test_a_zone_is_given_only_where_the_head_is_sure_and_has_learned_one():
    fits = {"Pleural Effusion": [0.0, 0.0, 0.0, 4.0]}
    config = ADCNetConfig(finding_names=NAMES, sided_findings=NAMES[1:3], claims=True, zone_fits=fits)

    def zones(row, may_deny=True, **options):
        encoding = encode([0.9] * 3, maps=peak_at(row, 3), config=config, **options)
        return [claim["zone"] for claim in describe_findings(encoding, 0, config, may_deny).values()]

    assert [zones(row)[1] for row in range(4)] == ["upper", None, None, "lower"]
    assert zones(3) == [None, "lower", None]
    assert not any(zones(3, may_deny=False) + zones(3, findings={"Pleural Effusion": "left"}))


def test_a_box_follows_the_map_in_the_claimed_lung_and_lies_on_the_image_as_it_was_given():
    fits = {"Pleural Effusion": [0.1, 0.0, 0.5, 1.0, 0.2, 0.1]}
    config = ADCNetConfig(finding_names=NAMES, sided_findings=NAMES[1:3], box_fits=fits)
    (regions,) = peak_at(3, 3)[0, 1].tolist()
    box = box_of([[0.0] * 16, regions], "Pleural Effusion", None, config)
    assert box == pytest.approx({"view": 1, "x": 0.7375, "y": 0.825, "width": 0.2, "height": 0.1})
    assert box_of([[0.0] * 16], "Pleural Effusion", "left", config) is None

    # This image was turned a quarter anticlockwise to stand upright, and the model saw its upper half.
    given = ViewFacts(turns=1, seen=(0, 0, 1, 0.5)).box_as_given(box)
    assert given == pytest.approx({"view": 1, "x": 0.075, "y": 0.369, "width": 0.1, "height": 0.1})

    described = describe_findings(encode([0.9, 0.9, 0.01], maps=peak_at(3, 3), config=config), 0, config)
    assert [bool(claim["box"]) for claim in described.values()] == [False, True, False]
