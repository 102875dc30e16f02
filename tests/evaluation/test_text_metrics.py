import json
import random
import shutil

import pytest
from huggingface_hub import snapshot_download
from pycocoevalcap.bleu.bleu import Bleu as CocoBleu
from pycocoevalcap.cider.cider import Cider as CocoCider
from pycocoevalcap.meteor.meteor import Meteor as CocoMeteor
from pycocoevalcap.rouge.rouge import Rouge as CocoRouge

from radscribe.cli import main
from radscribe.evaluation import score
from radscribe.evaluation import text_scores as meteor
from radscribe.evaluation.metrics import BertScore, Bleu, Cider, Meteor, Rouge
from radscribe.evaluation.text_scores import Protocol, TextScorer

needs_java = pytest.mark.skipif(shutil.which("java") is None, reason="METEOR needs Java")
WORDS = ["the", "lungs", "lung", "are", "clear", "no", "large", "big", "heart", "effusion", "is", "."]


def random_texts(seed):
    """Few words and lengths from 0 or 1, so that repeats, clipping and short texts are common."""
    rng = random.Random(seed)
    words, size, longest = WORDS[: rng.randint(2, 12)], rng.randint(1, 12), rng.choice([3, 15, 90])
    return [[" ".join(rng.choices(words, k=rng.randint(least, longest))) for _ in range(size)] for least in (0, 1)]


@pytest.mark.parametrize("seed", range(20))
def test_the_index_gives_the_scores_of_each_pair(seed):
    predictions, references = ([text.split() for text in texts] for texts in random_texts(seed))
    scorer = TextScorer(references)
    for words in predictions:
        pairwise = scorer.against(words, range(len(references)))
        for name, scores in scorer.against_all(words).items():
            assert scores == pytest.approx(pairwise[name][:, 0])


def coco(predictions, references):
    return [{index: [text] for index, text in enumerate(texts)} for texts in (references, predictions)]


@pytest.mark.parametrize("seed", range(60))
def test_bleu_rouge_and_cider_equal_pycocoevalcaps(seed):
    predictions, references = random_texts(seed)
    ours = {}
    for metric in (Bleu, Rouge, Cider):
        ours |= metric().compute(predictions=predictions, references=references, protocol="none")
    pairs = coco(predictions, references)
    assert [ours[f"bleu{n}"] for n in range(1, 5)] == pytest.approx(CocoBleu(4).compute_score(*pairs, verbose=0)[0])
    assert ours["rougeL"] == pytest.approx(CocoRouge().compute_score(*pairs)[0])
    assert ours["cider"] == pytest.approx(CocoCider().compute_score(*pairs)[0])


@pytest.mark.slow
@needs_java
def test_meteor_equals_pycocoevalcaps():
    predictions, references = random_texts(1)
    predictions += ["the lungs are clear .", "", "big hearts", "caf\u00e9 au lait"]
    references += ["the lungs are clear .", "no effusion", "a large heart", "caf\u00e9 noir"]
    ours = Meteor().compute(predictions=predictions, references=references, protocol="none")["meteor"]
    assert ours == pytest.approx(CocoMeteor().compute_score(*coco(predictions, references))[0])


@pytest.mark.parametrize(
    ("script", "reason"),
    [
        (None, "needs Java"),
        ("echo broken >&2; exit 1", "broken"),
        ("exec /bin/sleep 60", "no answer"),
        (":", "expected"),
    ],
)
def test_meteor_that_cannot_run_is_skipped_with_its_reason(tmp_path, monkeypatch, script, reason):
    if script:
        (tmp_path / "java").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "java").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(meteor, "_START_SECONDS", 1)
    result = score(["a b"], ["a c"])
    assert result["metrics"]["meteor"] is None and reason in result["skipped"]["meteor"]


@pytest.mark.slow
@pytest.mark.download
def test_bertscore_names_its_model_and_scores_an_empty_prediction_0(tmp_path):
    # A small model stands in under a name for which BERTScore knows the layer.
    files = ["config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"]
    model = tmp_path / "distilbert-base-uncased"
    model.symlink_to(snapshot_download("sentence-transformers/all-MiniLM-L6-v2", allow_patterns=files))
    metric, reference = BertScore(str(model)), ["the lungs are clear"]
    same, near, far, empty = (
        metric.compute(predictions=[text], references=reference)
        for text in ("The lungs are clear.", "both lungs look clear", "a broken ankle " * 300, "")
    )
    assert (same["model"], same["layer"]) == (str(model), 5)
    assert (
        same["bertscore"] == pytest.approx(1) and 0.99 > near["bertscore"] > far["bertscore"] > empty["bertscore"] == 0
    )


def test_bertscore_without_its_model_is_skipped(tmp_path):
    result = score(["a"], ["a"], meteor=False, bertscore=str(tmp_path), bertscore_layer=1)
    assert result["metrics"]["bertscore"] is None and "cannot load" in result["skipped"]["bertscore"]


def test_rouge1_worked_example():
    # Two words match, since the second "a" is clipped: precision 2/3, recall 2/4.
    assert Rouge().compute(predictions=["a a b"], references=["a b c d"])["rouge1"] == pytest.approx(4 / 7)


@pytest.mark.parametrize(("prediction", "reference"), [(float("nan"), "a"), (None, "a"), ("a", " ")])
def test_metrics_refuse_what_is_not_text(prediction, reference):
    with pytest.raises(ValueError, match=r"\[1\] is"):
        Bleu().compute(predictions=["a", prediction], references=["a", reference])


@pytest.mark.parametrize(
    ("protocol", "text", "words"),
    [
        ("r2gen", "A 3.5 cm nodule at T11. Stable.", "a 35 cm nodule at t1stable ."),
        ("r2gen", "Left-sided 2-3 mm and/or <5 mm.", "left-sided 2-3 mm andor 5 mm ."),
        ("r2gen", "Fracture of rib 2. No effusion.", "fracture of rib . no effusion ."),
        ("r2gen", " ", ""),
        ("r2gen", "the <unk> is clear .", "the <unk> is clear ."),
        ("plain", "A 3.5 cm nodule (<5%) at T11. Stable.", "a 3.5 cm nodule < 5 % at t11 stable"),
        ("imageclef", "T2-weighted MRI, 3.5 cm.", "tnumberweighted mri numbernumber cm"),
        ("none", "As  It is.", "As It is."),
    ],
)
def test_protocols(protocol, text, words):
    assert Protocol(protocol).words(text) == words.split()


def test_r2gen_cuts_references_and_hides_their_rare_words():
    protocol = Protocol("r2gen", train_texts=["a b", "a b", "a"])
    assert protocol.reference_words("a b") == ["a", "<unk>", "."] and protocol.words("a b") == ["a", "b", "."]
    assert len(protocol.reference_words("a " * 200)) == 59
    mimic = Protocol("r2gen", "mimic_cxr")
    assert len(mimic.reference_words("a " * 200)) == 99
    assert mimic.words("Since ___.\n2. Clear.") == ["since", ".", "clear", "."]


@pytest.mark.slow
@needs_java
@pytest.mark.parametrize("raw", [True, False])
def test_the_published_scores_are_reproduced(real_data, capsys, raw):
    stem, annotation = real_data / "published/cvt2distilgpt2_iu_test", str(real_data / "iu_xray/annotation.json")
    if raw:
        options = [f"{stem}.csv", "--id-column", "dicom_id", "--prediction-column", "report", "--protocol", "r2gen"]
        options += ["--references", annotation, "--train", annotation]
    else:
        options = [f"{stem}_r2gen_protocol.jsonl", "--protocol", "none"]
    assert main(["score", *options, "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    published = {"bleu1": 0.473413, "bleu2": 0.303623, "bleu3": 0.223991, "bleu4": 0.175243}
    published |= {"meteor": 0.199906, "rougeL": 0.376114, "cider": 0.694108}
    assert {name: result["metrics"][name] for name in published} == pytest.approx(published, abs=1e-6)
    assert result["outputs"]["distinct"] == 4
    assert result["protocol"].get("vocabulary_size") == (760 if raw else None)
