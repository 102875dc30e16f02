"""The tuned paths give what the plain ones give."""

import copy
import io

import pytest
import torch
from helpers import draw, encoded, epochs_of, random_inputs, report, run_python, tiny_model, train_command, train_tiny
from PIL import Image
from torch.testing import assert_close
from transformers import (
    AutoModel,
    LogitsProcessorList,
    MinLengthLogitsProcessor,
    MinNewTokensLengthLogitsProcessor,
    NoRepeatNGramLogitsProcessor,
    SuppressTokensLogitsProcessor,
)

import radscribe
from radscribe.cli import main
from radscribe.inference.precision import choose_dtype
from radscribe.modeling.fast_decoding import FastDecoding
from radscribe.modeling.packed_layers import FoldedConvolution
from radscribe.modeling.token_bans import with_bans_in_place
from radscribe.processing import RadscribeImageProcessor
from radscribe.processing.read_ahead import read_ahead

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA"))]


@pytest.fixture
def fast_steps(monkeypatch):
    steps, step = [], FastDecoding.next_logits
    monkeypatch.setattr(FastDecoding, "next_logits", lambda *args: (steps.append(1), step(*args))[1])
    return steps


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"num_beams": 4, "no_repeat_ngram_size": 3, "length_penalty": 1.1, "num_return_sequences": 2},
        {"num_beams": 3, "do_sample": True},
        {"do_sample": True, "top_p": 0.9, "num_return_sequences": 3},
        {"num_beams": 2, "decoder_input_ids": torch.tensor([[1, 5, 6], [1, 7, 8], [1, 9, 9]])},
        {"no_repeat_ngram_size": 1, "eos_token_id": [2, 7, 99]},
        {"num_beams": 2, "no_repeat_ngram_size": 2, "min_new_tokens": None, "min_length": 9, "eos_token_id": [2, 5]},
        {"num_beams": 2, "no_repeat_ngram_size": 2, "repetition_penalty": 1.3},
        {"num_beams": 3, "min_new_tokens": 70, "max_new_tokens": 70},  # past the table's first size
    ],
)
def test_the_fast_step_gives_the_plain_ones_tokens(kind, options, fast_steps, device):
    model = tiny_model(kind, **({"max_position_embeddings": 80} if kind == "swin_bart" else {})).to(device)
    options = random_inputs(kind) | {"max_new_tokens": 16, "min_new_tokens": 6} | options
    options = {name: value.to(device) if torch.is_tensor(value) else value for name, value in options.items()}
    torch.manual_seed(0)
    plain = model.generate(**options, return_dict_in_generate=True).sequences
    assert not fast_steps
    torch.manual_seed(0)
    assert torch.equal(model.generate(**options), plain) and fast_steps


@pytest.mark.parametrize("written", range(1, 9))
def test_the_bans_written_in_place_are_the_stock_ones(written):
    torch.manual_seed(written)
    tokens, scores = torch.randint(3, (20, written)), torch.randn(20, 6)
    stock = [NoRepeatNGramLogitsProcessor(3), MinLengthLogitsProcessor(4, [4, -1])]
    stock = LogitsProcessorList([*stock, MinNewTokensLengthLogitsProcessor(2, 4, 5)])
    stock.append(SuppressTokensLogitsProcessor([3, 99]))
    expected = stock(tokens, scores.clone())
    assert with_bans_in_place(stock, 6)(tokens, scores) is scores and torch.equal(scores, expected)


def test_scores_that_the_caller_keeps_are_not_written_into():
    model, kept = tiny_model("adcnet"), torch.zeros(3, 24)
    own = LogitsProcessorList([lambda _, scores: kept, NoRepeatNGramLogitsProcessor(1)])
    model.generate(**random_inputs("adcnet"), max_new_tokens=4, logits_processor=own)
    options = {"return_dict_in_generate": True, "output_logits": True, "min_new_tokens": 4, "max_new_tokens": 4}
    assert not kept.any() and torch.stack(model.generate(**random_inputs("adcnet"), **options).logits).isfinite().all()


def test_hooks_and_replaced_layers_are_never_passed_over(fast_steps):
    class Silent(torch.nn.Linear):
        def forward(self, states):
            return super().forward(states) * 0

    model, calls = tiny_model("adcnet"), []
    with model.decoder.layers[0].self_attention.q_proj.register_forward_hook(lambda *_: calls.append(1)):
        model.generate(**random_inputs("adcnet"), max_new_tokens=2)
    model.lm_head = Silent(32, 24)
    assert not model.generate(**random_inputs("adcnet"), max_new_tokens=2)[:, 1:].any() and calls and not fast_steps


def resnet_model(architecture, channels=(8, 8, 16, 16)):
    arguments = {"layers": [2, 1, 1, 1], "channels": list(channels)}
    tower = {"model_type": "timm_wrapper", "architecture": architecture, "model_args": arguments}
    model = tiny_model("adcnet", vision_config=tower)
    for name, tensor in model.encoder.tower.state_dict().items():
        if tensor.ndim == 1:
            tensor.uniform_(*((-0.3, 0.3) if name.endswith(("bias", "mean")) else (0.5, 1.5)))
    return model


def plain_features(tower, pixels):
    return tower.backbone.timm_model.forward_features(pixels).flatten(2).mT


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("architecture", ["resnet18", "resnet50"])
def test_the_folded_tower_gives_the_plain_ones_features_and_gradients(architecture, device, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    tower, pixels = resnet_model(architecture).encoder.tower.to(device), torch.randn(3, 3, 64, 64, device=device)
    with torch.no_grad():
        assert_close(tower(pixels), plain_features(tower, pixels), rtol=1e-4, atol=1e-3)
    assert tower._folded is not None
    gradients = [
        torch.autograd.grad(features.square().mean(), list(tower.parameters()))
        for features in (tower(pixels), plain_features(tower, pixels))
    ]
    for folded, plain in zip(*gradients, strict=True):
        assert_close(folded, plain, rtol=1e-3, atol=1e-3 * float(plain.abs().max()))


def test_a_narrow_tower_trains_on_several_threads():
    script = """
import timm, torch
from radscribe.modeling.folded_resnet import FoldedResNet
torch.set_num_threads(2)
network = timm.create_model("resnet18", layers=[1, 1, 1, 1], channels=[8, 8, 16, 16]).eval()
for _ in range(30):
    FoldedResNet(network, pack=False)(torch.randn(3, 3, 64, 64)).sum().backward()
assert all(weight.grad.isfinite().all() for weight in network.layer2.parameters())
"""
    run_python("-c", script)  # in a process of its own, since the failure is a crash


@pytest.mark.skipif(not torch.cpu._is_avx2_supported(), reason="needs the x86 kernels")
@pytest.mark.parametrize(("inputs", "outputs", "kernel"), [(128, 128, 3), (256, 160, 3), (256, 1024, 1)])
@torch.no_grad()
def test_a_packed_convolution_gives_the_plain_ones_result_at_every_size(inputs, outputs, kernel):
    torch.manual_seed(0)
    convolution = torch.nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2, bias=False)
    norm = torch.nn.BatchNorm2d(outputs).eval()
    norm.running_mean.normal_(), norm.weight.normal_()
    packed = FoldedConvolution(convolution, norm, pack=True)
    assert (packed.winograd is not None) == (kernel == 3)
    for images, *size in [(1, 14, 14), (4, 14, 14), (3, 9, 16), (2, 1, 2), (1, 14, 14)]:
        features, shortcut = torch.randn(images, inputs, *size), torch.randn(images, outputs, *size)
        plain = norm(convolution(features))
        assert_close(packed(features, relu=False), plain, rtol=1e-4, atol=1e-4)
        assert_close(packed(features, shortcut=shortcut.clone()), (plain + shortcut).relu(), rtol=1e-4, atol=1e-4)
    if kernel == 1:  # each size has the layout that it asks for, and no layout is held twice
        kernels = torch.ops.mkldnn
        held = {id(weight): kernels._get_mkldnn_serialized_md(weight).tolist() for weight in packed.layouts.values()}
        assert len(packed.layouts) == 4 and len(set(map(tuple, held.values()))) == len(held)
        for (*shape, _), weight in packed.layouts.items():
            asked = kernels._reorder_convolution_weight(convolution.weight, *packed.geometry, shape)
            assert held[id(weight)] == kernels._get_mkldnn_serialized_md(asked).tolist()


@torch.no_grad()
def test_the_tower_multiplies_directly_once_products_may_be_rounded():
    tower = resnet_model("resnet18", channels=[8, 8, 128, 16]).encoder.tower
    pixels = torch.randn(2, 3, 64, 64)
    assert_close(tower(pixels), plain_features(tower, pixels), rtol=1e-4, atol=1e-3)
    torch.set_float32_matmul_precision("medium")
    try:
        tower(pixels)
    finally:
        torch.set_float32_matmul_precision("highest")
    assert all(layer.winograd is None for main, _ in tower._folded.blocks for layer in main)


def test_a_model_that_has_generated_still_trains_copies_and_saves(tmp_path):
    model, inputs = resnet_model("resnet50"), random_inputs("adcnet")
    tower, pixels, before = model.encoder.tower, inputs["pixel_values"][0], copy.deepcopy(model.state_dict())
    model.generate(**inputs, max_new_tokens=3)
    assert_close(copy.deepcopy(model).state_dict(), before, rtol=0, atol=0)

    def train_a_step():
        optimizer = torch.optim.AdamW(model.parameters(), 0.01, fused=True)
        model.train()(**inputs, labels=torch.tensor([[5, 2]] * 3)).loss.backward()
        optimizer.step()

    weight = tower.backbone.timm_model.layer2[0].conv2.weight
    for change in (train_a_step, lambda: weight.data.mul_(2), lambda: model.load_state_dict(before)):
        change()
        with torch.no_grad():
            assert_close(tower.eval()(pixels), plain_features(tower, pixels), rtol=1e-4, atol=1e-3)
    model.eval().save_pretrained(tmp_path)
    reloaded = AutoModel.from_pretrained(tmp_path)
    with torch.inference_mode():
        assert torch.equal(*(each.generate(**inputs, max_new_tokens=8) for each in (model, reloaded)))


@pytest.mark.parametrize("how", ["weights", "autocast"])
def test_bfloat16_stays_near_float32(how):
    model, inputs = resnet_model("resnet50"), random_inputs("adcnet")
    with torch.no_grad():
        exact = model.encoder.tower(inputs["pixel_values"][0])
        model = model.bfloat16() if how == "weights" else model
        with torch.autocast("cpu", torch.bfloat16, enabled=how == "autocast"):
            rough = model.encoder.tower(inputs["pixel_values"][0])
            assert model.generate(**inputs, num_beams=2, max_new_tokens=4, min_new_tokens=4).shape == (3, 5)
    assert rough.dtype == torch.bfloat16 and (rough - exact).norm() < 0.03 * exact.norm()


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


@pytest.mark.parametrize("mode", ["squash", "shortest_side"])
def test_a_jpeg_decoded_at_reduced_size_gives_nearly_the_same_pixels(mode):
    content = encoded(draw(True, True).resize((2100, 2600), Image.Resampling.BICUBIC), format="JPEG", quality=95)
    images = RadscribeImageProcessor(mode)
    assert (images.load(content) - images.load(Image.open(io.BytesIO(content)))).abs().mean() < 1 / 255


def test_reading_ahead_keeps_the_order_and_stays_near():
    taken = []
    results = read_ahead(lambda job: -job, (taken.append(job) or job for job in range(1000)), threads=3)
    assert [next(results) for _ in range(5)] == [0, -1, -2, -3, -4] and len(taken) == 8


def test_a_compiled_model_trains_as_the_plain_one(drawn_data, tmp_path):
    # The eager backend traces the model as any other does, and needs no C++ compiler.
    data, settings = drawn_data["swin_bart"], {"max_steps": 2}
    run_python(*train_command("swin_bart", data, tmp_path, **settings), ACCELERATE_DYNAMO_BACKEND="eager")
    plain = train_tiny("swin_bart", data, tmp_path / "plain", **settings)
    assert epochs_of(tmp_path / "run")[0]["train_losses"] == pytest.approx(plain["train_losses"], rel=1e-4)
