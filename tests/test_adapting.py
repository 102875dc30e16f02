"""Fine-tuning, and sweeps."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Barrier
from unittest.mock import Mock

import pytest
import torch
import yaml
from helpers import CASES, draw, report, tiny_recipe, write_csv

import radscribe
from radscribe.cli import main, sweep
from radscribe.cli.arguments import parse_arguments


def own_report(heart, fluid):
    return report(heart, False) + (" Hiatal hernia." if fluid else "")


@pytest.fixture
def own(tmp_path, monkeypatch):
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


def test_fine_tuning_learns_new_words_and_findings(kind, trained, own):
    more = NEW_LABELS if kind == "adcnet" else []
    assert fine_tune(trained[kind], "--batch_size=4", "--learning_rate=3e-3", *more) == 0
    pipe = radscribe.load_pipeline("./tuned")
    results = [pipe(draw(*case, seed=999))[0] for case in CASES]
    assert [result["generated_text"] for result in results] == [own_report(*case) for case in CASES]
    if kind == "adcnet":
        assert results[2]["findings"]["Hernia"] > results[0]["findings"]["Hernia"]
    assert pipe.model.config.trained_on[1:] == ["manifest"] and "fine-tuned from" in Path("tuned/README.md").read_text()


def test_what_the_model_knew_is_kept_under_another_order_of_labels(trained, own):
    assert fine_tune(trained["adcnet"], "--max_steps=1", "--learning_rate=1e-12", *NEW_LABELS) == 0
    old, new = (radscribe.load_pipeline(folder) for folder in (trained["adcnet"], "./tuned"))
    before, after = (pipe(draw(True, False))[0]["findings"]["Cardiomegaly"] for pipe in (old, new))
    assert after == pytest.approx(before, abs=1e-6)
    tables = [pipe.model.encoder.fusion.anomaly_embeddings.weight for pipe in (old, new)]
    torch.testing.assert_close(tables[1][2:], tables[0][:2])
    assert old.processor.tokenizer.get_vocab().items() < new.processor.tokenizer.get_vocab().items()


def test_another_architecture_is_refused(trained, own, capsys):
    assert fine_tune(trained["adcnet"], "--hidden_size", "64") == 1
    assert "has another size than model.config asks for" in capsys.readouterr().err


@pytest.mark.download
def test_a_starter_can_be_fine_tuned(own):
    assert fine_tune("chest-small", "--max_steps=1", "--max_train_studies=8", "--max_validation_studies=2") == 0
    assert "non-commercial-research" in Path("tuned/README.md").read_text()
    assert len(radscribe.load_pipeline("./tuned")("0.png")[0]["findings"]) == 14


def test_a_sweep_skips_finished_runs_and_feeds_compare(drawn_data, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("tiny.yaml").write_text(yaml.safe_dump(tiny_recipe("adcnet")))
    plan = {"recipe": "tiny.yaml", "seeds": [1, 2], "grid": {"use_frfa": [True, False]}, "set": {"max_steps": 2}}
    Path("sweep.yaml").write_text(yaml.safe_dump(plan | {"evaluate": {"no_meteor": True, "no_retrieval": True}}))
    command = f"sweep sweep.yaml --data_dir {drawn_data['adcnet']} --output_dir out".split()
    started, execute = [], sweep._execute

    def all_but_the_first_in_this_process(words):
        started.append(words)
        if len(started) == 3:
            return False
        return execute(words) if len(started) == 1 else main(words[3:]) == 0

    monkeypatch.setattr(sweep, "_execute", all_but_the_first_in_this_process)
    assert main(command) == 1 and "1 runs failed: use_frfa=False/seed-1" in capsys.readouterr().err
    assert main([*command, "--dry-run"]) == 0 and capsys.readouterr().out.count("finished") == 3
    assert main(command) == 0 and len(started) == 9 and "use_frfa=False" in capsys.readouterr().out
    assert main(["compare", "out/results/use_frfa=True", "out/results/use_frfa=False", "--json"]) == 0
    assert [system["seeds"] for system in json.loads(capsys.readouterr().out)["systems"]] == [2, 2]
    assert main([*command, "--batch_size", "4"]) == 1 and "batch_size 8, not 4" in capsys.readouterr().err


def test_two_sweeps_at_once_train_their_common_run_once(tmp_path, monkeypatch):
    both_started, trained, finish = Barrier(2, timeout=60), [], sweep._finish

    def execute(words):
        if "train" in words:
            trained.append(words)
        else:
            (results := tmp_path / "results/recipe/seed-42").mkdir(parents=True)
            (results / "results.json").touch()
        return True

    monkeypatch.setattr(sweep, "_execute", execute)
    monkeypatch.setattr(sweep, "_finish", lambda *args: (both_started.wait(), finish(*args))[1])
    monkeypatch.setattr(sweep, "compare_runs", Mock())
    monkeypatch.setattr(sweep, "format_comparison", Mock())
    command = f"sweep --recipe adcnet-iu --data_dir none --output_dir {tmp_path}".split()
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(sweep.run, [parse_arguments(command) for _ in range(2)])) == [0, 0]
    assert len(trained) == 1


def test_a_sweep_from_options_is_checked_before_it_starts(tmp_path, capsys):
    command = f"sweep --recipe adcnet-iu --seeds 1,2,3 --data_dir none --output_dir {tmp_path}".split()
    assert main([*command, "--grid", "learning_rate=1e-4,3e-4", "--dry-run"]) == 0
    assert len(capsys.readouterr().out.splitlines()) == 6
    assert main([*command, "--grid", "epochs=1,0"]) == 1 and not list(tmp_path.iterdir())
