"""Fine-tuning."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from helpers import CASES, draw, epochs_of, report, write_csv
from labelled_data import SIDED_CASES, draw_sided

import radscribe
from radscribe.cli import main
from radscribe.processing.lexicon import CHEXPERT_LABELS
from radscribe.training.recipe_files import load_recipe

pytestmark = pytest.mark.slow


def own_report(heart, fluid):
    return report(heart, False) + (" Hiatal hernia." if fluid else "")


@pytest.fixture
def manifest(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for number in range(64):
        draw(*CASES[number % 4], seed=number).save(f"{number}.png")
    rows = [[n, f"{n}.png", own_report(*CASES[n % 4]), "train" if n < 56 else "val"] for n in range(64)]
    write_csv(Path("manifest.csv"), [["id", "images", "text", "split"], *rows])
    labels = [[n, int(CASES[n % 4][1]), int(CASES[n % 4][0])] for n in range(64)]
    write_csv(Path("labels.csv"), [["id", "Hernia", "Cardiomegaly"], *labels])


def fine_tune(source, *more):
    return main(["train", "--start_from", str(source), "--data_dir", ".", "--output_dir", "tuned", *more])


NEW_LABELS = ["--labels", "labels.csv", "--finding_names", "[Hernia, Cardiomegaly]"]


def test_fine_tuning_learns_new_words_and_findings(kind, trained, manifest):
    more = NEW_LABELS if kind == "adcnet" else []
    assert fine_tune(trained[kind], "--batch_size=4", "--learning_rate=3e-3", *more) == 0
    pipe = radscribe.load_pipeline("./tuned")
    results = [pipe(draw(*case, seed=999))[0] for case in CASES]
    assert [result["generated_text"] for result in results] == [own_report(*case) for case in CASES]
    if kind == "adcnet":
        assert results[2]["findings"]["Hernia"] > results[0]["findings"]["Hernia"]
    assert pipe.model.config.trained_on[1:] == ["manifest"] and "fine-tuned from" in Path("tuned/README.md").read_text()


def test_what_the_model_knew_is_kept_under_another_order_of_labels(trained, manifest):
    assert fine_tune(trained["adcnet"], "--max_steps=1", "--learning_rate=1e-12", *NEW_LABELS) == 0
    old, new = (radscribe.load_pipeline(folder) for folder in (trained["adcnet"], "./tuned"))
    before, after = (pipe.model.encoder(**pipe.processor(draw(True, False))).finding_logits[0] for pipe in (old, new))
    torch.testing.assert_close(after[1], before[0])
    tables = [pipe.model.encoder.fusion.anomaly_embeddings.weight for pipe in (old, new)]
    torch.testing.assert_close(tables[1][2:], tables[0][:2])
    assert old.processor.tokenizer.get_vocab().items() < new.processor.tokenizer.get_vocab().items()


def test_another_architecture_is_refused(trained, manifest, capsys):
    assert fine_tune(trained["adcnet"], "--hidden_size", "64") == 1
    assert "has another size than model.config asks for" in capsys.readouterr().err


@pytest.mark.download
def test_a_starter_can_be_fine_tuned_for_fewer_findings(manifest):
    limits = ["--max_steps=1", "--max_train_studies=8", "--max_validation_studies=2"]
    assert fine_tune("chest-small", *limits, "--finding_names=[Cardiomegaly, Pleural Effusion]") == 0
    assert "non-commercial-research" in Path("tuned/README.md").read_text()
    assert len(radscribe.load_pipeline("./tuned")("0.png")[0]["findings"]) == 2


def test_a_model_with_claims_is_fine_tuned_on_labelled_reports_in_another_language(claims_home, manifest):
    rows = [[n, "0.png", "Das Herz ist vergr\u00f6\u00dfert. Kein Erguss.", *[n % 2] * 14] for n in range(20)]
    write_csv(Path("de.csv"), [["id", "images", "text", *CHEXPERT_LABELS], *rows])
    words = ["--start_from", str(claims_home / "model"), "--data_dir=de.csv", "--output_dir=de", "--max_steps=1"]
    assert main(["train", *words]) == 0
    assert "erguss" in radscribe.load_pipeline("./de").processor.tokenizer.get_vocab()


def test_a_run_that_only_gets_worse_leaves_the_starting_model(trained, drawn_data, tmp_path, caplog):
    base, data = trained["swin_bart"], drawn_data["swin_bart"]
    settings = {"start_from": base, "dataset": "roco", "learning_rate": 0.5, "resume": True}
    for epochs in (1, 2):
        best = radscribe.train(data_dir=data, output_dir=tmp_path, epochs=epochs, **settings)
    assert (best["epoch"], best["step"]) == (0, 0) and json.loads((tmp_path / "training.json").read_text())[
        "start"
    ] == best
    assert [epoch["epoch"] for epoch in epochs_of(tmp_path)] == [1, 2] and "holds the starting model" in caplog.text
    models = (radscribe.load_pipeline(folder).model.state_dict() for folder in (base, tmp_path))
    torch.testing.assert_close(*models, rtol=0, atol=0)


def test_a_model_with_claims_learns_a_hospitals_headings_and_words_and_keeps_what_they_lack(claims_home, manifest):
    def house(heart, side):
        pleura = f"{side.capitalize()} pleural fluid collection" if side else "No fluid in the pleural spaces"
        return f"HEART: {'Mild cardiomegaly' if heart else 'Cardiac size is normal'}. PLEURA: {pleura}."

    for n in range(72):
        draw_sided(*SIDED_CASES[n % 6], 300 + n).save(f"{n}.png")
    rows = [[n, f"{n}.png", house(*SIDED_CASES[n % 6]), "train" if n < 36 else "validation"] for n in range(72)]
    write_csv(Path("manifest.csv"), [["id", "images", "text", "split"], *rows])
    assert fine_tune(claims_home / "model", "--epochs=1", "--least_examples=3200") == 0
    tuned = radscribe.load_pipeline("./tuned")
    for case in dict.fromkeys(SIDED_CASES):
        (result,) = tuned(draw_sided(*case, 999))
        assert result["generated_text"] == house(*case).replace("Mild c", "C") and not result["changes"]
    (result,) = tuned(draw_sided(False, None, 999), findings={"Pneumothorax": "right"}, detail="full")
    assert "There is a right pneumothorax." in result["generated_text"]


def test_fine_tuning_inherits_the_models_settings_and_follows_the_callers(claims_home, tmp_path):
    base = shutil.copytree(claims_home / "model", tmp_path / "base")
    (base / "recipe.yaml").write_text((base / "recipe.yaml").read_text().replace("margin: 1.35", "margin: 1.1"))
    usual = load_recipe(None, {"start_from": str(base)})
    assert (usual.training.familiarity_margin, usual.text.remove_unseen, usual.data.finding_edits) == (1.1, True, 0.7)
    changed = load_recipe(None, {"start_from": str(base), "remove_unseen": "false", "freeze_tower": "false"})
    assert not (changed.data.finding_edits or changed.training.cache_features or changed.training.fit_label_head)
    with pytest.raises(ValueError, match=r"--tower cannot apply, since .*base brings its own tower"):
        load_recipe(None, {"start_from": str(base), "tower": "timm/resnet18.a1_in1k"})
