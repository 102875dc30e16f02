"""An exported ONNX folder gives the results of the model that it came from."""

import json
import shutil

import numpy as np
import pytest
from helpers import CASES, dicom, draw
from PIL import Image, ImageOps
from same_results import assert_same
from tokenizers import Tokenizer
from transformers import BertTokenizer, GenerationConfig

import radscribe
from radscribe.cli import main
from radscribe.hub.onnx_export import describe_agreement
from radscribe.processing import RadscribeImageProcessor, SwinBartProcessor, Vocabulary
from radscribe.runtime.onnx.folder import OnnxProcessor
from radscribe.runtime.onnx.writing import save_processor

IMAGES = [draw(*case, seed=900 + number) for number, case in enumerate(CASES)]
ODD = [
    Image.fromarray(np.tile(np.uint8([0, 255]), (32, 16))),
    ImageOps.invert(IMAGES[3]),
    dicom(np.asarray(IMAGES[0]), Modality="CT"),
]


@pytest.mark.slow
def test_a_reporter_in_float32(exported):
    assert not any(b"site-packages" in file.read_bytes() for file in exported.iterdir())
    agreement = json.loads((exported / "onnx.json").read_text())["agreement"]
    assert "On one image of noise, the export gives the original's text" in describe_agreement(agreement)

    original, exported = (radscribe.load_pipeline(folder, device="cpu") for folder in ("model", exported))
    studies = [*IMAGES, IMAGES[:3], *ODD]
    for options in (
        {"batch_size": 5},
        {"batch_size": 8, "num_beams": 3, "length_penalty": 2.0, "safety": False, "return_confidence": True},
        {"batch_size": 3, "indication": ["heart", "", *["left effusion and unheard words"] * 6], "max_new_tokens": 7},
        {"findings": {"Pleural Effusion": "right", "Cardiomegaly": False}, "operating_point": "sensitive"},
        {"batch_size": 8, "findings": {"No Finding": True}, "no_repeat_ngram_size": 2, "min_new_tokens": 30},
    ):
        assert_same(exported(studies, **options), original(studies, **options), 1e-3)
    results = [result[0] for result in exported(studies)]
    assert len({result["generated_text"] for result in results}) > 2 and results[-1]["refused"]
    for options in ({"findings": {"Gout": True}}, {"operating_point": "bold"}, {"detail": "brief"}):
        with pytest.raises(ValueError) as refusal:
            original(IMAGES[0], **options)
        with pytest.raises(ValueError) as same:
            exported(IMAGES[0], **options)
        assert str(same.value) == str(refusal.value)


@pytest.mark.slow
def test_a_captioner_in_int8(facets_home, tmp_path, capsys):
    images = [str(facets_home / "data" / f"{number}.png") for number in range(16)]
    assert main(["export", str(facets_home / "model"), str(tmp_path), "--onnx", "--int8", "--images", *images]) == 0
    assert "Of 16 studies, the export gives the original's text in 16 and its findings in 16" in capsys.readouterr().err
    facts = json.loads((tmp_path / "onnx.json").read_text())
    assert facts["int8"] == ["tower", "step"] and 0 < facts["agreement"]["largest_difference"] < 0.1

    original, exported = (radscribe.load_pipeline(folder) for folder in (facets_home / "model", tmp_path))
    for options in ({}, {"known": {"modality": "mri", "region": "chest"}}, {"detail": "full", "num_beams": 2}):
        assert_same(exported(IMAGES, batch_size=3, **options), original(IMAGES, **options), 0.1)
    assert_same(exported(IMAGES, batch_size=4), exported(IMAGES), 1e-5)
    with pytest.raises(ValueError, match="a captioner keeps its own vocabulary"):
        radscribe.load_pipeline(tmp_path, vocabulary=Vocabulary())
    with pytest.raises(ValueError, match="one image at a time"):
        exported([IMAGES[:2]])


@pytest.mark.parametrize("tidies", [False, True])
def test_spaces_are_tidied_as_the_tokenizer_does(tidies, tmp_path):
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "do", "n", "##t", "'", "s", "re", ".", ",", "?", "n't"]
    tokenizer = BertTokenizer({piece: place for place, piece in enumerate(pieces)}, clean_up_tokenization_spaces=tidies)
    save_processor(original := SwinBartProcessor(RadscribeImageProcessor(), tokenizer), tmp_path)
    settings = json.loads((tmp_path / "processor_config.json").read_text())
    exported = OnnxProcessor(settings, Tokenizer.from_file(str(tmp_path / "tokenizer.json")), False)
    for ids in np.random.default_rng(0).integers(len(pieces), size=(300, 8)).tolist():
        assert exported.prose(ids) == original.decode(ids)


def test_an_export_that_cannot_work_is_refused_and_leaves_nothing(trained, tmp_path, capsys):
    source, sampler = trained["adcnet"], shutil.copytree(trained["adcnet"], tmp_path / "sampler")
    GenerationConfig.from_pretrained(source, do_sample=True).save_pretrained(sampler)
    (broken := tmp_path / "broken.png").write_bytes(b"no image")
    for model, options, message in (
        (source, ["--int8"], "go with --onnx"),
        (source, ["--onnx", "--int8"], "add --images"),
        (source, ["--onnx", "--images", broken], "broken.png"),
        (sampler, ["--onnx"], "has no option do_sample"),
    ):
        assert main(list(map(str, ["export", model, tmp_path / "new", *options]))) == 1
        assert message in capsys.readouterr().err and not (tmp_path / "new").exists()
