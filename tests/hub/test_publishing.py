"""The real `huggingface_hub` client against a stand-in Hub on loopback."""

import base64
import json
import re
import shutil
import sys
from pathlib import Path

import invented_mimic
import pytest
import yaml
from helpers import DINO, ROOT, SIZES, draw, encoded, report, run_python, texts_by_route, train_command
from huggingface_hub import HfApi, ModelCard
from in_two_processes import launch
from stand_in_hub import READ_TOKEN, TOKEN
from transformers import AutoConfig, AutoModel, BitImageProcessor

import radscribe
from radscribe.cli import main
from radscribe.hub.handler import EndpointHandler

pytestmark = pytest.mark.slow


def card_of(repo):
    return ModelCard(repo["files"]["README.md"].decode())


@pytest.mark.skipif(sys.platform != "linux", reason="the launch line names Linux's loopback interface")
def test_adcnet_mimic_claims_goes_from_its_files_to_a_stranger(hub, tmp_path, capsys, monkeypatch):
    invented_mimic.write_jpg_release(tmp_path / "jpg", ".csv", count=40)
    invented_mimic.write_reports(tmp_path / "reports.zip", count=40)
    splits = Path("jpg/mimic-cxr-2.0.0-split.csv")  # calibration needs more than the usual two studies
    splits.write_text(re.sub(r"(,500001(1[6-9]|[23]\d),\d+),train", r"\1,validate", splits.read_text()))
    tower = AutoModel.from_config(AutoConfig.for_model(**DINO | {"num_hidden_layers": 2}))
    tower.save_pretrained("tower")
    BitImageProcessor(size={"shortest_edge": 32}, crop_size=32, image_mean=0.3, image_std=0.3).save_pretrained("tower")
    small = {"model.config": SIZES | {"feature_layers": [1, 2], "label_grid": 2, "encoder_layers": 1}}
    small |= {"unfrozen_layers": 1, "epochs": 2, "learning_rate": 0.01, "warmup_steps": 1, "batch_size": 4}
    small |= {"max_tokens": 32, "num_workers": 0, "least_examples": 0, "miss_rate": 0.3, "refuse_unfamiliar": False}
    command = "--recipe adcnet-mimic-claims --tower ./tower --data_dir jpg --reports reports.zip --output_dir run"
    command += " --example image.dcm --push_to_hub --hub_model_id org/adcnet-mimic"
    launch("one-machine.yaml", "plain", *command.split(), *(f"--{k}={json.dumps(v)}" for k, v in small.items()))

    pipe = radscribe.load_pipeline("./run")
    decoded, _, text, *_ = texts_by_route(pipe, "image.png")
    before, after = tower.state_dict(), pipe.model.encoder.tower.backbone.state_dict()
    changed = [name for name in before if not before[name].equal(after[name])]
    assert changed and all(name.startswith("encoder.layer.1.") for name in changed)
    assert pipe.model.encoder.label_head.centre.any() and pipe.processor.image_processor.crop_size == 32
    bound, rates = pipe.model.config.rule_outs["Cardiomegaly"], pipe.model.config.operating_points["balanced"]["rates"]
    assert bound["threshold"] > 0 and bound["measured_on"] == rates["measured_on"] == "the validation split"

    repo = hub.repos["org/adcnet-mimic"]
    assert repo["private"] and repo["commits"] >= 1 and text and decoded
    facts = json.loads(repo["files"]["training.json"])
    assert (facts["world_size"], facts["best_by"]) == (2, "head_auroc + finding_f1")
    assert json.loads(repo["files"]["processor_config.json"])["image_processor"]["equalize"]
    assert {name for name in repo["files"] if not name.endswith(".py")} == {
        *("README.md", "config.json", "generation_config.json", "model.safetensors", "processor_config.json"),
        *("tokenizer.json", "tokenizer_config.json", "recipe.yaml", "training.json", "requirements.txt"),
        *("example-1.png", "familiarity.safetensors"),
    }
    others = [
        content for name, content in repo["files"].items() if name != "README.md"
    ]  # it holds the example's output
    assert not any(b"Secret" in content or b"left effusion on" in content for content in others)
    card = card_of(repo)
    assert card.data.pipeline_tag == "image-text-to-text" and card.data.license_name.startswith("physionet")
    assert card.data.widget[0]["output"] == {"text": text} and card.data.eval_results[0].dataset_split == "validation"

    monkeypatch.setattr("transformers.utils.hub._hf_api", HfApi(endpoint=hub.url))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "author"))
    pipe.model.push_to_hub("org/stock")
    pipe.processor.push_to_hub("org/stock")
    printed = run_python(
        ROOT / "tests/support/hub_visitor.py", "org/adcnet-mimic", "org/stock", HF_HOME=tmp_path / "empty"
    )
    assert printed.splitlines() == [decoded, decoded, text, decoded, text]  # only our pipeline has the checker

    # A model that was fine-tuned from it has seen MIMIC-CXR too.
    Path("own.csv").write_text("id,images,text\n" + "".join(f"{n},image.png,Clear.\n" for n in range(8)))
    assert (
        main(["train", "--start_from", "./run", "--data_dir", "own.csv", "--output_dir", "tuned", "--max_steps", "1"])
        == 0
    )
    tuned = yaml.safe_load(Path("tuned/recipe.yaml").read_text())
    assert (tuned["model"]["unfrozen_layers"], tuned["training"]["head_learning_rate"]) == (1, 5e-6)
    for model in ("./run", "./tuned"):
        assert main(["publish", model, "org/open", "--public"]) == 1 and "org/open" not in hub.repos
        assert "--allow-public-mimic" in capsys.readouterr().err
    assert main(["publish", "./tuned", "org/open", "--public", "--allow-public-mimic"]) == 0
    assert not hub.repos["org/open"]["private"] and card_of(hub.repos["org/open"]).data.license_name.startswith(
        "physionet"
    )


def test_test_scores_reach_the_card_and_an_authors_words_stay(hub, trained, drawn_data):
    folder = shutil.copytree(trained["adcnet"], Path("model"))
    with (folder / "README.md").open("a") as card:
        card.write("\nMy own words.\n")
    for name in ("predictions.jsonl", "notes.py", "scan.png"):
        (folder / name).write_text("private")
    scoring = f"evaluate model --dataset iu_xray --data-dir {drawn_data['adcnet']} --no-meteor --no-retrieval"
    assert main(scoring.split()) == 0 and main(["publish", "model", "mine"]) == 0

    files, card = hub.repos["me/mine"]["files"], card_of(hub.repos["me/mine"])
    scores = {r.metric_type: r for r in card.data.eval_results if r.dataset_split == "test"}
    assert scores["bleu4"].metric_value == 1 > scores["bleu4_fixed"].metric_value
    assert scores["bleu4_shuffled"].dataset_config == "plain protocol"
    assert "My own words." in card.text and 'model="me/mine"' in card.text and "\n# mine\n" in card.text
    assert "evaluations.json" in files and b"private" not in files.values()
    assert not any(b"left effusion on" in content for content in files.values())


@pytest.mark.parametrize(
    ("token", "repo", "message"),
    [
        ("hf_wrong", "org/a", "the Hub answered 401: the token is not valid"),
        (READ_TOKEN, "org/a", "can only read"),
        (TOKEN, "closed/a", "the Hub answered 403: no rights"),
        (TOKEN, "org/public", "the repository is public; pass --public"),
        (TOKEN, "org/a b", "Repo id must"),
    ],
)
def test_access_is_checked_before_any_data_loads(hub, tmp_path, monkeypatch, capsys, token, repo, message):
    hub.repos["org/public"] = {"private": False, "files": {}, "commits": 0}
    monkeypatch.setenv("HF_TOKEN", token)
    assert main(["train", *train_command("adcnet", "no-data", tmp_path)[1:], "--push_to_hub", repo]) == 1
    assert message in capsys.readouterr().err and not Path("run").exists()


@pytest.mark.parametrize("status", [401, 429, 500])
def test_a_failed_upload_never_stops_training_and_can_be_repeated(hub, drawn_data, tmp_path, capsys, status):
    hub.failures["commit"] = [status] * 99
    assert main(["train", *train_command("swin_bart", drawn_data["swin_bart"], tmp_path)[1:], "--push-to-hub"]) == 0
    printed = capsys.readouterr()
    assert json.loads(printed.out)["best"]["epoch"] == 2 and not hub.repos["me/run"]["files"]
    assert f"the Hub answered {status}" in printed.err and f"radscribe publish {tmp_path / 'run'} me/run" in printed.err
    assert main(["publish", "./run", "me/run"]) == 1

    hub.failures["commit"] = [] if status == 401 else [status] * 2
    assert main(["publish", "./run", "me/run"]) == 0
    assert hub.repos["me/run"]["files"]["model.safetensors"] == Path("run/model.safetensors").read_bytes()
    assert yaml.safe_load(hub.repos["me/run"]["files"]["recipe.yaml"])["training"]["epochs"] == 2


def test_a_space_goes_up_beside_its_model(hub, trained):
    for more, private in (([], True), (["--public"], False)):
        assert main(["publish", str(trained["adcnet"]), "org/chest", "--space", *more]) == 0
        assert hub.repos["spaces/org/chest"]["private"] == hub.repos["org/chest"]["private"] == private
    space = hub.repos["spaces/org/chest"]
    assert card_of(hub.repos["org/chest"]).text.count(f"({hub.url}/spaces/org/chest)") == 1
    assert {"app.py", "radscribe/app/workbench.py", "model/model.safetensors"} <= space["files"].keys()
    assert not any("-small/" in name or "checkpoints" in name for name in space["files"])
    needs = space["files"]["requirements.txt"].decode()
    assert (
        card_of(space).data.sdk == "gradio" and "gradio" in needs and "radscribe" not in needs and "pytest" not in needs
    )


def test_the_model_survives_a_space_that_the_hub_refuses(hub, trained, capsys):
    assert main(["publish", str(trained["adcnet"]), "free/chest", "--space", "--public"]) == 1
    repo, message = hub.repos["free/chest"], capsys.readouterr().err
    assert "model.safetensors" in repo["files"] and not repo["private"] and "Space" not in card_of(repo).text
    assert f"published at {hub.url}/free/chest" in message and "402: Spaces need a subscription" in message


@pytest.mark.parametrize("status", [400, 403])
def test_a_refusal_shows_the_hubs_own_words(hub, trained, capsys, status):
    hub.failures["commit"] = [status]
    assert main(["publish", str(trained["adcnet"]), "org/chest"]) == 1
    assert f"org/chest: the Hub answered {status}: as planned\n" in capsys.readouterr().err


def test_the_handler_takes_content_and_refuses_paths_and_urls(kind, trained, hub):
    handler, image = EndpointHandler(str(trained[kind])), draw(True, False)
    text = base64.b64encode(encoded(image)).decode()
    for inputs in (image, encoded(image), text, f"data:image/png;base64,{text}", [Path("image.dcm").read_bytes()]):
        (result,) = handler({"inputs": inputs, "parameters": {"num_beams": 2}})
        assert result["generated_text"] == report(True, False) and "For research only" in result["notice"]
    for inputs in (
        "image.png",
        str(Path("image.png").absolute()),
        f"{hub.url}/image.png",
        {"images": "image.png"},
        None,
    ):
        with pytest.raises(ValueError, match="Paths and URLs are refused"):
            handler({"inputs": inputs})
    shutil.copy("image.png", "scan")  # a path that is also valid base64
    with pytest.raises(ValueError, match="not a DICOM"):
        handler({"inputs": "scan"})
    with pytest.raises(ValueError, match="num_beams must be"):
        handler({"inputs": text, "parameters": {"num_beams": 10_000}})
