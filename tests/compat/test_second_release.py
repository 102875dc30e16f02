"""Models that write from claims or read an indication, as the second release stored them, give what they gave then.

That release wrote v2.tar.xz and v2.json. Its chest reports were the decoder's own text, which is now `detail="full"`.
"""

import hashlib
import json
from pathlib import Path

import pytest
import torch
from helpers import epochs_of
from labelled_data import write_sided_manifest
from releases import unpack

import radscribe
from radscribe.cli import main
from radscribe.processing import read_report

HERE = Path(__file__).parent
EXPECTED = json.loads((HERE / "v2.json").read_text())["models"]
PINNED = ("generated_text", "findings", "sections", "claims", "verified", "removed", "refused")


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    return unpack("v2", tmp_path_factory.mktemp("v2"))


@pytest.fixture
def read_only(unpacked, monkeypatch):
    monkeypatch.chdir(unpacked)


def assert_holds(now, then):
    """Later releases may add keys, and numbers may differ by rounding."""
    if isinstance(then, dict):
        for key, value in then.items():
            assert_holds(now[key], value)
    else:
        assert now == (pytest.approx(then, rel=1e-3, abs=1e-4) if isinstance(then, float) else then)


def test_the_expected_values_are_those_of_the_release():
    content = b"".join((HERE / name).read_bytes() for name in ("v2.json", "interface-v2.json"))
    assert hashlib.sha256(content).hexdigest().startswith("720b6d089e8939da14a23e20469525ed")


@pytest.mark.parametrize("ending", ["", "-onnx"])
@pytest.mark.parametrize("name", EXPECTED)
def test_a_model_gives_its_texts_claims_and_probabilities(name, ending, read_only):
    then, pipe = EXPECTED[name], radscribe.load_pipeline(f"./{name}{ending}", device="cpu")
    detail = {} if name == "caption-claims" else {"detail": "full"}
    for call in then["calls"].values():
        for (now,), result in zip(pipe(then["studies"], **call["options"], **detail), call["results"], strict=True):
            if call["options"].get("detail") == "full" and now["changes"]:  # the same caption, which is now mended
                (change,) = now["changes"]
                assert now["generated_text"] == change["added"]
                now["generated_text"] = change["removed"]
            assert_holds(now, {key: result[key] for key in PINNED if key in result})
    assert pipe("images/logo.png")[0].get("refused") == then["logo"].get("refused")


@pytest.mark.parametrize("name", EXPECTED)
@torch.no_grad()
def test_a_model_generates_its_tokens(name, read_only):
    then, pipe = EXPECTED[name], radscribe.load_pipeline(f"./{name}", device="cpu", dtype=torch.float32)
    assert pipe.model.generate(**pipe.processor(images=then["studies"])).tolist() == then["tokens"]


@pytest.mark.parametrize("folder", ["./chest-claims", "./chest-claims-onnx"])
def test_a_model_without_bounds_on_false_denials_denies_nothing(folder, read_only):
    texts = [
        result["generated_text"] for (result,) in radscribe.load_pipeline(folder)(EXPECTED["chest-claims"]["studies"])
    ]
    assert not any(read_report(text).ruled_out for text in texts)
    assert read_report(texts[1]).stated == {"Cardiomegaly"}


@pytest.mark.slow
def test_calibrating_lets_it_deny_again(stored_v2):
    radscribe.calibrate("./chest-claims", write_sided_manifest(Path("ours"), sizes=(60, 24, 0)), "calibrated")
    (result,) = radscribe.load_pipeline("./calibrated")(EXPECTED["chest-claims"]["studies"][:1])[0]
    assert "Pleural Effusion" in read_report(result["generated_text"]).ruled_out


@pytest.mark.slow
def test_a_checkpoint_of_a_claims_model_resumes(stored_v2, capsys):
    assert (
        main(
            ["train", "--recipe", "stopped/recipe.yaml", "--data_dir", "reports", "--output_dir", "stopped", "--resume"]
        )
        == 0
    )
    assert "resuming from" in capsys.readouterr().err and epochs_of(stored_v2 / "stopped")[-1]["step"] == 12
