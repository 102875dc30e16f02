"""`radscribe.calibrate`: its options, and that it agrees with the calibration that ends a run."""

import json
import shutil

import pytest
import yaml
from helpers import train_tiny, write_iu_xray

import radscribe
from radscribe.modeling.familiarity import FAMILIARITY_FILE, Familiarity
from radscribe.training.heads import familiarity, recalibration


def config_of(folder):
    return json.loads((folder / "config.json").read_text())


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"false_alarms": {"balanced": 23}}, "false_alarms takes shares from 0 to 1"),
        ({"false_alarms": {"balanced": "few"}}, "false_alarms takes shares from 0 to 1"),
        ({"false_alarms": 0.2}, "false_alarms takes shares from 0 to 1"),
        ({"miss_rate": 1}, "miss_rate is a share"),
        ({"miss_rate": float("nan")}, "miss_rate is a share"),
    ],
)
def test_a_share_out_of_range_is_refused_before_any_work(tmp_path, options, cause):
    with pytest.raises(ValueError, match=cause):
        radscribe.calibrate(tmp_path / "no model", tmp_path / "no data", tmp_path / "new", **options)


@pytest.mark.slow
def test_it_gives_what_a_run_gives_on_the_same_validation_split(tmp_path, monkeypatch):
    data = write_iu_xray(tmp_path / "data", sizes=(96, 48, 4))
    train_tiny("adcnet", data, tmp_path / "run", calibrate=True, miss_rate=0.2, learning_rate=1e-2)
    trained = config_of(tmp_path / "run")
    as_released = {"finding_scales": None, "finding_offsets": None, "operating_points": {}, "rule_outs": {}}
    (tmp_path / "run/config.json").write_text(json.dumps(trained | as_released))

    cached, cache = set(), recalibration.cached_features
    monkeypatch.setattr(
        recalibration, "cached_features", lambda paths, *rest: cached.update(paths) or cache(paths, *rest)
    )
    monkeypatch.setitem(familiarity._IMAGES, "train", 20)
    facts = radscribe.calibrate(
        tmp_path / "run", data, tmp_path / "new", dataset="iu_xray", false_alarms={"sensitive": 0.45}
    )
    again = config_of(tmp_path / "new")
    assert len(cached) == 80 + 20  # the validation images, and the sample of training images
    assert facts["calibrated_on"]["studies"] == 48 and again["miss_rate"] == 0.2
    for key in ("finding_scales", "finding_offsets", "finding_thresholds"):
        assert again[key] == pytest.approx(trained[key], abs=0.05)
    assert any(bound["threshold"] for bound in trained["rule_outs"].values())
    assert again["rule_outs"].keys() == trained["rule_outs"].keys()
    for name, bound in trained["rule_outs"].items():
        assert again["rule_outs"][name]["cases"] == bound["cases"]
        assert again["rule_outs"][name]["threshold"] == pytest.approx(bound["threshold"], abs=0.02)


@pytest.mark.slow
def test_a_captioner_keeps_its_margin_of_refusal_and_takes_no_option_for_findings(facets_home, tmp_path):
    model = shutil.copytree(facets_home / "model", tmp_path / "model", ignore=shutil.ignore_patterns("checkpoints"))
    recipe = yaml.safe_load((model / "recipe.yaml").read_text())
    margin, recipe["training"]["familiarity_margin"] = recipe["training"]["familiarity_margin"], 1.1
    (model / "recipe.yaml").write_text(yaml.safe_dump(recipe))
    with pytest.raises(ValueError, match="apply to findings"):
        radscribe.calibrate(model, facets_home / "data", tmp_path / "new", miss_rate=0.05)

    radscribe.calibrate(model, facets_home / "data", tmp_path / "new")
    before, after = (Familiarity.load(path / FAMILIARITY_FILE).tensors for path in (model, tmp_path / "new"))
    assert after["features.limit"] / before["features.limit"] == pytest.approx(1.1 / margin, rel=0.02)
    assert config_of(tmp_path / "new")["facet_scales"].keys() >= {"modality", "plane"}
