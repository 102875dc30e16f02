"""Fitting a head on more studies than it holds at once, and on invented features whose truth is known."""

from functools import partial

import numpy as np
import pytest
import torch
from helpers import DINO, FINDINGS, SIZES, tiny_processor

from radscribe.dataset_scripts.study import Study, View
from radscribe.evaluation.clinical import auroc
from radscribe.modeling import ADCNetConfig, ADCNetForConditionalGeneration
from radscribe.modeling.adcnet_claims import calibrated
from radscribe.training.batches import Batcher
from radscribe.training.heads import probe, regions
from radscribe.training.heads.calibration import ErrorLimits
from radscribe.training.heads.findings import FindingFit
from radscribe.training.heads.probe import CHUNK, FOLDS, Ridge, folds_of, rows_of, source_weights
from radscribe.training.recipe import TrainingSection

LIMITS = ErrorLimits.of(TrainingSection())


@pytest.mark.parametrize(("rows", "width"), [(60, 200), (900, 6)], ids=["all in the basis", "most outside it"])
def test_the_probe_and_its_held_out_scores_are_those_of_plain_ridge_regression(rows, width):
    """Each of the four targets is known in other rows."""
    random = partial(torch.rand, generator=torch.Generator().manual_seed(0))
    inputs, weights, nuisance, counted = random(rows, width), random(rows) + 0.1, random(rows, 2), random(rows, 4) < 0.8
    targets, folds, sizes = inputs[:, :4] + nuisance[:, :1] + random(rows, 4), torch.arange(rows) % FOLDS, []

    def read(chunks):
        for chunk in chunks:
            sizes.append(len(chunk))
            yield inputs[chunk]

    ridge = Ridge(read, folds, weights=weights)
    fitted = ridge.fit(targets, counted, [1e4, 0.5], nuisance=nuisance)
    design = torch.cat([(inputs - ridge.centre) / ridge.spread, torch.ones(rows, 1), nuisance], dim=1).double()

    def scores(column, learned):
        weighted = design.T * (weights * counted[:, column] * learned)
        solution = (weighted @ design + 0.5 * torch.eye(width + 3)).inverse() @ weighted @ targets[:, column].double()
        return (design[:, :-2] @ solution[:-2]).float()

    for column in range(4):
        assert torch.allclose(inputs @ fitted.weight[column] + fitted.bias[column], scores(column, True), atol=5e-3)
        for held in (folds == fold for fold in range(FOLDS)):
            assert torch.allclose(fitted.held_out[held, column], scores(column, ~held)[held], atol=5e-3)
    assert max(sizes) <= CHUNK


def test_a_probes_held_out_scores_have_not_seen_their_patient(monkeypatch):
    """Each patient has two equal studies, and only the first target follows from the inputs."""
    monkeypatch.setattr(probe, "_MOST_STUDIES", 150)
    generator = torch.Generator().manual_seed(0)
    inputs = torch.randn(100, 400, generator=generator)
    inputs[:, :100] += 2 * inputs[:, :1].sign()
    targets = torch.stack([inputs[:, 0].sign(), torch.randn(100, generator=generator).sign()], dim=1).repeat(2, 1)
    inputs = inputs.repeat(2, 1)
    folds = folds_of([Study(str(place), group=str(place % 100)) for place in range(200)])
    fitted = Ridge(rows_of(inputs), folds).fit(targets, torch.ones_like(targets).bool(), [0.1])
    assert (inputs @ fitted.weight.T + fitted.bias).sign().equal(targets)
    signal, noise = (fitted.held_out.sign() == targets).float().mean(0)
    assert signal > 0.95 and noise < 0.7


def test_a_source_counts_for_no_more_than_the_main_one():
    sources = torch.tensor([0] * 4 + [1] * 40 + [2] * 2)
    assert sources.bincount(source_weights(sources)).tolist() == pytest.approx([4, 4, 2])


@pytest.mark.parametrize("studies", [10, 3_000, 300_000])
def test_the_scorers_learn_from_every_study_in_a_bounded_number_of_steps(studies):
    steps = regions._batches(torch.ones(studies))
    (showings,) = torch.cat(steps).bincount(minlength=studies).unique()
    assert showings >= 3 and 60 <= len(steps) <= 2000


def invented(sizes, seed=0, chances=(0.3, 0.3)):
    """Each finding shows in a channel of its own. In a further source the first one shows the other way, and less."""
    rng, studies, features = np.random.default_rng(seed), [], {}
    for source, size in sizes.items():
        for name in (f"{source}{number}" for number in range(size)):
            present, features[name] = rng.random(2) < chances, rng.normal(size=(4, 32)).astype(np.float16)
            features[name][:, :2] += present * np.array([-0.5 if source else 2, 2])
            labels = dict(zip(FINDINGS, present.astype(float).tolist(), strict=True))
            studies.append(Study(name, (View("", name),), labels=labels, group=name, source=source))
    return Batcher(studies, tiny_processor("adcnet"), FINDINGS, features)


def new_model(scorers):
    torch.manual_seed(0)
    settings = SIZES | {"vision_config": DINO, "finding_names": FINDINGS, "label_grid": 1, "region_scorers": scorers}
    return ADCNetForConditionalGeneration(ADCNetConfig(**settings)).eval()


@pytest.fixture(params=[0, FOLDS], ids=["a probe", "a region head"])
def fit(request, monkeypatch):
    monkeypatch.setattr(probe, "_MOST_STUDIES", 200)
    monkeypatch.setattr(regions, "_EPOCHS", 1)
    monkeypatch.setattr(regions, "_LEAST_STEPS", 10)
    return partial(FindingFit, new_model(request.param))


def test_the_scorers_read_the_frontal_views_as_the_head_does():
    """The studies have one frontal view, a lateral one before it, two frontal ones, and none."""
    head = new_model(FOLDS).encoder.label_head
    head.lateral.weight.data[0, 0] = 1
    data = invented({"": 4})
    for name, features in data.features.items():
        features[:, 0] = 1 if name == "3" else -1
    studies = [Study(names, tuple(View(name, name) for name in names)) for names in ("0", "31", "12", "3")]
    views = regions.CachedViews(head, data, studies)
    with torch.no_grad():
        (frontal,) = regions._fit_usual_views(views, torch.ones(4)).standard(views.chunks)
        wanted = head.standard_views(*next(views.stacked(views.chunks)))[0][:, 0]
    assert wanted[:3].any() and torch.allclose(frontal, wanted, atol=1e-2)


def logits_of(model, data):
    with torch.no_grad():
        batch = data.batch(range(len(data.studies)))
        return model.encoder(region_features=batch["region_features"].float()).finding_logits


def test_every_study_of_the_main_source_is_a_case_and_a_large_source_does_not_drown_it(fit):
    head = fit(invented({"": 120, "large": 1200}))
    head.fit(LIMITS, is_new=True)
    assert head.config.operating_points["balanced"]["rates"]["studies"] == 120
    new = invented({"": 200}, seed=1)
    for scores, labels in zip(logits_of(head.model, new).T, new.labels().T, strict=True):
        assert auroc(scores.numpy(), labels.numpy() == 1) > 0.9


def test_a_head_that_learns_on_starts_where_the_balanced_loss_wants_it_with_the_same_probabilities(fit):
    head = fit(data := invented({"": 60}))
    head.config.finding_frequencies = [0.2, 0.4]
    head.fit(LIMITS, is_new=True)
    before = logits_of(head.model, data)
    head.release()
    after = logits_of(head.model, data)
    assert torch.allclose(after, before - torch.tensor([0.2, 0.4]).logit(), atol=1e-4)
    assert torch.allclose(calibrated(after, head.config), before.sigmoid(), atol=1e-4)


def test_fine_tuning_keeps_what_the_head_knew_of_a_finding_with_too_few_new_cases(fit):
    base, new = fit(invented({"": 150})), invented({"": 80}, seed=1, chances=(0.3, 0.04))
    base.fit(LIMITS, is_new=True)
    config, (common, rare), before = base.config, FINDINGS, logits_of(base.model, new)
    bounds, threshold = dict(config.rule_outs), config.thresholds[rare]
    assert bounds[rare]["threshold"] > 0 and 0 < new.labels()[:, 1].sum() < 9

    head, settings = fit(new), TrainingSection(fit_label_head=True)
    head.fit(LIMITS, is_new=False)
    after = logits_of(head.model, new)
    assert torch.allclose(after[:, 1], before[:, 1], atol=1e-4) and not torch.allclose(after, before, atol=1e-2)
    assert config.thresholds[rare] == threshold and config.rule_outs[common]["cases"] == new.labels()[:, 0].sum()
    assert config.rule_outs[rare] == bounds[rare] | {"inherited": True} and not head.needs_validation(settings)

    head.forget_bounds()  # as when the base may have learned these studies
    assert head.needs_validation(settings)
    head.calibrate_on_validation(after, settings)
    assert config.rule_outs[rare]["threshold"] == bounds[rare]["threshold"]
    assert config.rule_outs[common]["measured_on"] == "the validation split"
    head.calibrate_on_validation(after, TrainingSection(fit_label_head=True, head_learning_rate=1e-5))
    assert config.rule_outs[rare]["threshold"] == 0  # a head that learns on is no longer the one that was measured
