import pytest
import torch
from helpers import draw, report

import radscribe
from radscribe.cli import main
from radscribe.inference.precision import choose_dtype


@pytest.mark.parametrize(
    ("features", "dtype"),
    [
        ("avx2", torch.float32),
        ("avx512_bf16", torch.bfloat16),
        ("avx512_bf16 avx512_fp16 amx_bf16", torch.bfloat16),
        ("avx512_bf16 avx512_fp16", torch.float32),
    ],
)
def test_auto_takes_bfloat16_on_the_cpus_that_gain_from_it(features, dtype, monkeypatch):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: "avx512_bf16" in features)
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: dict.fromkeys(features.split(), True), raising=False)
    assert choose_dtype("auto", torch.device("cpu")) == dtype


def test_the_dtype_is_the_one_asked_for(kind, trained, tmp_path, capsys):
    assert radscribe.load_pipeline(trained[kind]).model.dtype == torch.float32
    assert radscribe.load_pipeline(trained[kind], dtype=torch.bfloat16).model.dtype == torch.bfloat16
    draw(True, True).save(tmp_path / "scan.png")
    assert main(["generate", str(trained[kind]), str(tmp_path / "scan.png"), "--dtype", "bfloat16"]) == 0
    assert report(True, True) in capsys.readouterr().out
