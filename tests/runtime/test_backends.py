"""`--backend`: when a command takes the cached ONNX folder or builds it, and that its results stay those of torch."""

import json
import os
import shutil
from pathlib import Path

import pytest
from helpers import CASES, draw, report, run_python, write_csv
from huggingface_hub import HfApi
from labelled_data import draw_sided
from safetensors.torch import load_file, save_file
from same_results import assert_same
from transformers import GenerationConfig

from radscribe.cli import main
from radscribe.inference import engines
from radscribe.inference.engines import LONG_JOB, Engine
from radscribe.inference.pipelines import source_files
from radscribe.runtime.onnx import graphs, writing
from radscribe.runtime.onnx.cache import OnnxCache
from radscribe.runtime.onnx.sessions import Graph

pytestmark = pytest.mark.slow
GENERATE = "generate model --manifest studies.csv --json --device cpu"


@pytest.fixture(autouse=True)
def studies(exported, monkeypatch):
    monkeypatch.setattr(graphs, "_export", lambda *_: pytest.fail("it exports again"))
    for number, case in enumerate(CASES):
        draw(*case, seed=900 + number).save(f"{number}.png")
    rows = [[number, f"{number}.png", report(*case), "Cough", "test"] for number, case in enumerate(CASES)]
    write_csv(Path("studies.csv"), [["id", "images", "text", "indication", "split"], *rows])


@pytest.fixture
def command(monkeypatch, capsys):
    """Gives what a command printed, and whether ONNX Runtime ran."""
    calls, run = [], Graph.__call__
    monkeypatch.setattr(Graph, "__call__", lambda *args: (calls.append(1), run(*args))[1])

    def printed(line):
        calls.clear()
        assert main(line.split()) == 0
        return [json.loads(record) for record in capsys.readouterr().out.splitlines()], bool(calls)

    return printed


@pytest.fixture
def builds(exported, exported_home, monkeypatch):
    """The cache is empty, and an export is a copy of the real one. Gives the list of exports."""
    folders, whole = [], exported_home / "cache/onnx" / exported.name
    shutil.rmtree("cache")
    monkeypatch.setattr(engines, "_FEWEST_WEIGHTS", 0)
    monkeypatch.setattr(
        writing, "write_twin", lambda *args: folders.append(shutil.copytree(whole, args[-1], dirs_exist_ok=True))
    )
    return folders


@pytest.mark.parametrize(
    "line",
    [
        f"{GENERATE} --return-confidence --operating-point sensitive --detail full --batch-size 3",
        "check model --manifest studies.csv --json --device cpu",
        "evaluate model --dataset manifest --data-dir studies.csv --no-meteor --json --limit 3 --device cpu",
    ],
    ids=["generate", "check", "evaluate"],
)
def test_the_default_runs_the_cached_folder_and_gives_torchs_results(line, command):
    (ours, used_onnx), (plain, torch_used_onnx) = command(line), command(f"{line} --backend torch")
    assert used_onnx and not torch_used_onnx
    if line.startswith("evaluate"):
        assert ours[0]["model"].pop("engine") == "onnx" and "context" in ours[0]["controls"]
    assert_same(ours, plain, 1e-3)


def test_one_backend_goes_on_with_the_others_output_and_onnx_imports_no_torch(command):
    line = "generate model 0.png --output out.jsonl --device cpu"
    command(f"{line} --backend torch")
    script = "import sys; from radscribe.cli import main; assert not main(sys.argv[1:]) and 'torch' not in sys.modules"
    run_python("-c", script, *line.split(), "1.png", "--resume")
    assert [json.loads(line)["id"] for line in Path("out.jsonl").read_text().splitlines()] == ["0.png", "1.png"]


def test_what_onnx_cannot_do_runs_in_torch_unless_onnx_was_asked_for(command, exported, monkeypatch, capsys):
    assert not command(f"{GENERATE} --dtype bfloat16")[1]
    evaluate = "evaluate model --dataset manifest --data-dir studies.csv --no-meteor --json --cache-features"
    assert not command(evaluate)[1]
    for line, cause in (
        (f"{GENERATE} --backend onnx --dtype bfloat16", "computes in float32"),
        (f"{GENERATE} --backend onnx --device cuda", "runs on the CPU"),
        (f"{evaluate} --backend onnx", "needs the original model in torch"),
        (f"generate {exported} 0.png --backend torch", "cannot run in torch"),
    ):
        assert main(line.split()) == 1 and cause in capsys.readouterr().err
    monkeypatch.setattr(engines, "find_spec", lambda name: None)
    assert not command(GENERATE)[1]
    assert main(f"{GENERATE} --backend onnx".split()) == 1 and "`onnx` extra" in capsys.readouterr().err


def test_a_model_that_samples_stays_in_torch_and_leaves_no_folder(exported, monkeypatch, caplog):
    monkeypatch.setattr(engines, "_FEWEST_WEIGHTS", 0)
    GenerationConfig.from_pretrained("model", do_sample=True).save_pretrained("model")
    assert Engine("model", device="cpu").pipeline(LONG_JOB).model.generation_config.do_sample
    assert "runs in torch" in caplog.text and "do_sample" in caplog.text
    with pytest.raises(ValueError, match=r"model: --backend onnx cannot run it: .* do_sample"):
        Engine("model", "onnx").pipeline()
    assert [folder for folder in exported.parent.iterdir() if folder.is_dir()] == [exported]


@pytest.mark.parametrize("backend", ["auto", "torch"])
def test_a_vocabulary_rewords_one_run_and_leaves_the_cache_alone(backend, command, exported, capsys):
    draw_sided(True, None, seed=1000).save("heart.png")
    sentences = {"present": "The cardiac shadow is enlarged.", "possible": "Possible cardiomegaly."}
    Path("own.yaml").write_text(json.dumps({"sentences": {"Cardiomegaly": sentences}}))
    line = f"generate model heart.png --json --detail verified --device cpu --backend {backend}"
    ((reworded,), used_onnx), ((plain,), _) = command(f"{line} --vocabulary own.yaml"), command(line)
    assert "The cardiac shadow is enlarged." in reworded["text"] and "cardiac shadow" not in plain["text"]
    assert used_onnx == (backend == "auto") and exported.exists()

    command(f"{line} --vocabulary own.yaml --output out.jsonl")
    command(f"{line} --vocabulary own.yaml --output out.jsonl --resume")
    Path("other.yaml").write_text("sentences: {Cardiomegaly: {absent: No cardiomegaly.}}")
    Path("false.yaml").write_text("sentences: {Cardiomegaly: {absent: Cardiomegaly.}}")
    Path("narrow.yaml").write_text("{replace: true, findings: {Gout: {phrases: [gout]}}}")
    for words, cause in (
        ("--output out.jsonl --resume", "written with other options"),
        ("--output out.jsonl --resume --vocabulary other.yaml", "written with other options"),
        ("--vocabulary false.yaml", "false.yaml: sentences.Cardiomegaly.absent"),
        ("--vocabulary narrow.yaml", "narrow.yaml: it lacks"),
    ):
        assert main(f"{line} {words}".split()) == 1 and cause in capsys.readouterr().err


def is_cached(model="model"):
    return Engine(model, device="cpu")._folder(0) is not None


def test_the_key_follows_every_file_of_the_model_and_not_its_place_or_its_scores(monkeypatch):
    for file in source_files("model"):
        before = file.read_bytes()
        file.write_bytes(before[:-1] + bytes([before[-1] ^ 1]))
        assert not is_cached(), file
        file.write_bytes(before)
    names = {"config.json", "generation_config.json", "processor_config.json", "tokenizer.json", "model.safetensors"}
    assert {file.name for file in source_files("model")} >= {*names, "familiarity.safetensors"}
    for name in ("README.md", "evaluations.json"):
        Path("model", name).write_text("{}")
    assert is_cached(shutil.move("model", "moved"))
    monkeypatch.setattr("radscribe.runtime.onnx.cache._code_key", lambda: "of another release")
    assert not is_cached("moved")


def test_the_key_covers_an_adapters_base_and_a_tower_that_may_change():
    for folder, name, content in (
        ("adapter", "adapter_config.json", {"base_model_name_or_path": "model"}),
        ("model", "tower.json", {"name": "tower", "revision": None}),
        ("tower", "config.json", {}),
    ):
        Path(folder).mkdir(exist_ok=True)
        Path(folder, name).write_text(json.dumps(content))
    assert {file.parent.name for file in source_files("adapter")} == {"adapter", "model", "tower"}
    Path("adapter/adapter_config.json").write_text('{"base_model_name_or_path": "adapter"}')
    assert not is_cached("adapter")


def test_a_hub_model_runs_from_the_cache_until_its_repository_changes(hub, builds):
    (api := HfApi(hub.url)).create_repo(name := f"org/backends-{os.getpid()}")
    api.upload_folder(repo_id=name, folder_path="model")
    Engine(name, "onnx").pipeline()
    assert is_cached(name)
    weights = {key: tensor + 1 for key, tensor in load_file("model/model.safetensors").items()}
    save_file(weights, "model/model.safetensors")
    api.upload_folder(repo_id=name, folder_path="model")
    assert not is_cached(name)


@pytest.mark.parametrize("damage", [Path.unlink, lambda file: file.write_bytes(file.read_bytes()[::-1])])
def test_a_damaged_folder_is_never_run(damage, command, exported):
    damage(exported / "step.onnx")
    assert not command(GENERATE)[1] and not exported.exists()


def test_only_a_long_job_of_a_real_model_builds_a_folder_and_only_once(builds, command, monkeypatch):
    assert not command(GENERATE)[1]
    monkeypatch.setattr(engines, "LONG_JOB", len(CASES))
    with monkeypatch.context() as patch:
        patch.setattr(engines, "_FEWEST_WEIGHTS", 10**6)
        assert not command(GENERATE)[1] and not builds
    assert command(GENERATE)[1] and command(GENERATE)[1] and len(builds) == 1
    assert os.name == "nt" or [folder.stat().st_mode & 0o777 for folder in OnnxCache().root.glob("*-*-*")] == [0o700]


def test_a_build_that_was_cut_short_leaves_nothing_to_run(builds, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("radscribe.runtime.onnx.cache.flush", lambda *_: (_ for _ in ()).throw(KeyboardInterrupt))
        Engine("model", "onnx").pipeline()
    assert builds and OnnxCache().is_empty()
    Path("cache/onnx/.partial").mkdir()  # as after SIGKILL
    Path("cache/onnx/.partial/half.onnx").touch()
    Engine("model", "onnx").pipeline()
    assert is_cached() and not list(Path("cache").rglob("half.onnx"))


def test_a_cache_that_cannot_be_written_costs_only_time(builds, caplog):
    Path("cache").touch()
    (engine := Engine("model", device="cpu")).pipeline(LONG_JOB)
    assert not engine.uses_onnx and "cannot write" in caplog.text


def test_the_cache_keeps_the_folders_that_were_used_last(exported):
    cache, model = OnnxCache(), Engine("model", "torch", "cpu", "float32").pipeline().model
    for number in range(8):
        os.utime(cache.add(f"key{number}", model, lambda folder: (folder / "graph").touch()), (number, number))
        assert is_cached()
    assert [number for number in range(8) if cache.of_files(f"key{number}")] == [3, 4, 5, 6, 7]
