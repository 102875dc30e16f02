"""Calibration, operating points and rule-out thresholds, on simulated scores whose truth is known."""

import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from radscribe.dataset_scripts.study import Study
from radscribe.modeling import ADCNetConfig
from radscribe.modeling.adcnet_claims import UNKNOWN, calibrated, study_thresholds
from radscribe.training.heads.calibration import ErrorLimits
from radscribe.training.heads.findings import FindingFit
from radscribe.training.heads.thresholds import HeldOut, choose_thresholds, rule_out_threshold
from radscribe.training.recipe import TrainingSection

NAMES = ["Cardiomegaly", "Pleural Effusion", "Pneumothorax", "No Finding"]
GROUPS = {"Normal Heart": NAMES[:1], "Clear Pleura": NAMES[1:3], "No Acute Disease": [*NAMES[1:3], "Edema"]}
SHARES = {"sensitive": 0.5, "balanced": 0.2, "specific": 0.05}


def simulated(studies, seed=0):
    """Logits that are true, and labels drawn from them."""
    generator = torch.Generator().manual_seed(seed)
    logits = 2 * torch.randn(studies, len(NAMES), generator=generator) - 2.5
    return logits, (torch.rand(logits.shape, generator=generator) < logits.sigmoid()).float()


def head(labels, sources=None, config=None):
    studies = [Study(str(place), source=source) for place, source in enumerate(sources or [""] * len(labels))]
    processor = SimpleNamespace(get_vocabulary=lambda: SimpleNamespace(groups=GROUPS))
    data = SimpleNamespace(studies=studies, labels=lambda: labels, processor=processor)
    return FindingFit(SimpleNamespace(config=config or ADCNetConfig(finding_names=NAMES)), data)


def calibrate(logits, labels, miss_rate=0.1, **options):
    fit = head(labels, **options)
    fit.calibrate(logits, ErrorLimits(SHARES, miss_rate), "a test")
    return fit.config


@pytest.mark.parametrize("miss_rate", [0.05, 0.1, 0.29])
@pytest.mark.parametrize("cases", [9, 18, 19, 40, 99, 300])
def test_the_bound_holds_on_average_and_wastes_nothing(cases, miss_rate):
    """Of uniform scores, the share that lies below a threshold is the threshold itself."""
    draws = np.random.default_rng(cases).random((1500, cases)).tolist()
    denied = np.array([rule_out_threshold(scores, miss_rate) or 0.0 for scores in draws])
    error = 4 * denied.std() / math.sqrt(len(denied))
    assert miss_rate - 1 / (cases + 1) - error < denied.mean() <= miss_rate + error


def test_the_threshold_is_the_kth_lowest_and_too_few_cases_give_none():
    assert rule_out_threshold(range(99, 0, -1), 0.29) == 29
    assert rule_out_threshold(range(1, 10), 0.1) == 1
    assert rule_out_threshold(range(1, 9), 0.1) is rule_out_threshold(range(1, 999), 0) is None


def test_the_bound_holds_for_new_patients_through_the_whole_calibration():
    new_logits, new_labels = simulated(20_000, seed=99)
    has_effusion, has_pleural_finding = new_labels[:, 1] == 1, new_labels[:, 1:3].any(1)
    denied = []
    for seed in range(6):
        config = calibrate(*simulated(500, seed))
        chances = calibrated(new_logits, config)
        of_any = 1 - (1 - chances[:, 1:3]).prod(1)
        by_name = chances[has_effusion, 1] < config.rule_outs["Pleural Effusion"]["threshold"]
        broadly = of_any[has_pleural_finding] < config.rule_outs["Clear Pleura"]["threshold"]
        denied.append([float(by_name.float().mean()), float(broadly.float().mean())])
    assert np.mean(denied, axis=0) == pytest.approx([0.09, 0.09], abs=0.03)
    assert config.rule_outs["Clear Pleura"]["findings"] == NAMES[1:3]
    assert "No Acute Disease" not in config.rule_outs  # the head knows only part of its group


def test_the_harder_source_sets_the_threshold_if_it_has_enough_cases():
    logits, labels = simulated(1200)
    logits[1000:] -= 3  # this hospital's cases are faint
    labels[1000:, 2] = 0
    labels[1000:1003, 2] = 1
    config = calibrate(logits, labels, sources=[""] * 1000 + ["other"] * 200)
    assert config.rule_outs["Cardiomegaly"]["cases"] == labels[1000:, 0].sum()
    assert config.rule_outs["Pneumothorax"]["cases"] == labels[:1000, 2].sum()
    faint = calibrated(logits, config)[1000:, 0][labels[1000:, 0] == 1]
    assert 0 < (faint < config.rule_outs["Cardiomegaly"]["threshold"]).float().mean() <= 0.1


def test_a_finding_that_the_head_cannot_see_or_has_few_cases_of_is_never_denied():
    logits, labels = simulated(600)
    logits[:, 0] = logits[:, 0].flip(0)
    labels[labels[:, 2].nonzero()[8:, 0], 2] = 0
    config = calibrate(logits, labels)
    assert config.unseen_findings == ["Cardiomegaly"] and config.rule_outs["Pneumothorax"]["cases"] == 8
    never = {name for name, bound in config.rule_outs.items() if not bound["threshold"]}
    assert never >= {"Cardiomegaly", "Normal Heart", "Pneumothorax"} and "Pleural Effusion" not in never


def test_a_finding_without_labels_keeps_its_bound_only_if_that_is_strict_enough():
    logits, labels = simulated(600)
    config = calibrate(logits, labels)
    before = dict(config.rule_outs)
    labels[:, 2] = UNKNOWN
    calibrate(logits, labels, 0.2, config=config)
    assert config.rule_outs["Pneumothorax"] == before["Pneumothorax"]
    assert config.rule_outs["Pleural Effusion"]["threshold"] > before["Pleural Effusion"]["threshold"]
    assert before["Clear Pleura"]["threshold"] > config.rule_outs["Clear Pleura"]["threshold"] == 0
    assert calibrate(logits, labels, 0.05, config=config).rule_outs["Pneumothorax"]["threshold"] == 0


def test_calibration_finds_the_true_scale_and_keeps_to_each_share_of_false_alarms():
    true, labels = simulated(4000)
    labels[:, 2] = UNKNOWN
    config = calibrate((true - 1) / 2, labels)
    assert config.finding_scales[:3] == pytest.approx([2, 2, 1], abs=0.2)
    assert config.finding_offsets[:3] == pytest.approx([1, 1, 0], abs=0.3) and config.thresholds["Pneumothorax"] == 0.8

    probabilities, is_normal, misses = calibrated((true - 1) / 2, config), labels[:, :2].sum(1) == 0, []
    for name, share in SHARES.items():
        called = (probabilities >= study_thresholds(probabilities, config, name))[:, :2].any(1).float()
        rates = config.operating_points[name]["rates"]
        assert called[is_normal].mean() == pytest.approx(rates["normal_called_abnormal"], abs=1e-3)
        assert rates["normal_called_abnormal"] <= share
        misses.append(rates["abnormal_called_normal"])
    assert misses == sorted(set(misses))


def test_a_papers_recipe_gets_true_probabilities_and_bounds_and_keeps_its_decisions():
    true, labels = simulated(1000)
    frequencies = labels.mean(0)
    balanced = true - frequencies.logit()
    fit = head(labels, config=ADCNetConfig(finding_names=NAMES, finding_frequencies=frequencies.tolist()))
    for _ in range(2):  # as after each epoch
        assert fit.needs_validation(TrainingSection())
        fit.calibrate_on_validation(balanced, TrainingSection())
    probabilities = calibrated(balanced, fit.config)
    assert (probabilities - true.sigmoid()).abs().mean() < 0.03
    assert (probabilities >= study_thresholds(probabilities, fit.config)).equal(balanced.sigmoid() >= 0.8)
    assert fit.config.rule_outs["Cardiomegaly"]["threshold"] > 0 and not fit.config.operating_points


def test_an_unseen_finding_raises_no_alarm_and_its_cases_are_misses():
    logits, labels = simulated(600)
    labels[:, 0] = labels[:, 0].flip(0)
    config = calibrate(logits, labels)
    assert config.unseen_findings == ["Cardiomegaly"]
    probabilities, rates = calibrated(logits, config), config.operating_points["sensitive"]["rates"]
    stated = (probabilities >= study_thresholds(probabilities, config, "sensitive"))[:, 1:3]
    hits = int((stated & (labels[:, 1:3] == 1)).sum())
    assert (rates["precision"], rates["recall"]) == pytest.approx(
        (hits / int(stated.sum()), hits / int(labels[:, :3].sum())), abs=1e-3
    )


def test_hedges_are_true_often_enough_unless_the_point_is_a_loose_one():
    logits = torch.randn(4000, len(NAMES), generator=torch.Generator().manual_seed(0)) - 2.5
    labels = (torch.rand(logits.shape, generator=torch.Generator().manual_seed(1)) < logits.sigmoid()).float()
    points = {name: point["rates"] for name, point in calibrate(logits, labels).operating_points.items()}
    assert points["sensitive"]["hedged_precision"] < 0.31 <= points["balanced"]["hedged_precision"]
    assert points["balanced"]["hedged_claims"] >= 30


@pytest.mark.parametrize(("studies", "stays"), [(100, True), (6000, False)])
def test_fine_tuning_changes_a_verdict_and_a_threshold_only_on_enough_studies(studies, stays):
    """The first finding's new scores have an AUROC just under the limit, and the earlier threshold is a poor one."""
    config = calibrate(*simulated(3000))
    config.finding_thresholds = [0.45] * len(NAMES)
    logits, labels = simulated(studies, seed=3)
    is_present = labels[:, 0] > 0
    for rows, shift in ((is_present, 0.6), (~is_present, 0.0)):
        logits[rows, 0] = torch.special.ndtri(torch.linspace(0.01, 0.99, int(rows.sum()))) + shift - 2
    everyone = torch.ones(studies, dtype=torch.bool)
    held_out = HeldOut(logits.sigmoid(), labels > 0, labels >= 0, ~everyone * 1, everyone, "a test", is_tuned=True)
    choose_thresholds(config, held_out, ErrorLimits(SHARES, 0.1), GROUPS)
    assert 0.65 < config.rule_outs["Cardiomegaly"]["auroc"] < 0.7
    assert ("Cardiomegaly" not in config.unseen_findings, config.finding_thresholds[1] == 0.45) == (stays, stays)
