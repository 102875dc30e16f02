"""The tuned paths give what the plain ones give."""

import copy
import functools
import pickle
from unittest.mock import Mock

import pytest
import timm
import torch
from accelerate import Accelerator
from accelerate.state import AcceleratorState
from forked import PROCESSES
from helpers import random_inputs, tiny_model
from torch.testing import assert_close
from transformers import (
    AutoModel,
    DynamicCache,
    EncoderDecoderCache,
    LogitsProcessorList,
    MinLengthLogitsProcessor,
    MinNewTokensLengthLogitsProcessor,
    NoRepeatNGramLogitsProcessor,
    SuppressTokensLogitsProcessor,
)

from radscribe import optimize
from radscribe.runtime import decoder_step
from radscribe.runtime.decoder_step import FastDecoding
from radscribe.runtime.fast_generate import split_bans, write_bans
from radscribe.runtime.fast_tower import folded_features

NEEDS_CUDA = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")]
DEVICES = ["cpu", pytest.param("cuda", marks=NEEDS_CUDA)]


def ends_on_even(tokens, *_):
    return tokens[:, -1] % 2 == 0


@pytest.fixture
def fast_steps(monkeypatch):
    steps, step = [], FastDecoding.next_logits
    monkeypatch.setattr(FastDecoding, "next_logits", lambda *args: (steps.append(1), step(*args))[1])
    return steps


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("options", "is_fast"),
    [
        ({}, True),
        ({"num_beams": 4, "no_repeat_ngram_size": 3, "length_penalty": 1.1}, True),
        ({"do_sample": True, "top_p": 0.9, "num_return_sequences": 3}, True),
        ({"do_sample": True, "min_new_tokens": 0, "eos_token_id": [2, 7, 9], "pad_token_id": 3}, True),
        ({"decoder_input_ids": torch.tensor([[1, 5], [1, 7], [1, 9]]), "stopping_criteria": [ends_on_even]}, True),
        ({"num_beams": 2, "decoder_input_ids": torch.tensor([[1, 5, 6], [1, 7, 8], [1, 9, 9]])}, True),
        ({"no_repeat_ngram_size": 1, "eos_token_id": [2, 7, 99]}, True),
        (
            {
                "num_beams": 2,
                "no_repeat_ngram_size": 2,
                "min_new_tokens": None,
                "min_length": 9,
                "eos_token_id": [2, 5],
            },
            True,
        ),
        ({"num_beams": 2, "no_repeat_ngram_size": 2, "repetition_penalty": 1.3}, True),
        ({"num_beams": 3, "min_new_tokens": 70, "max_new_tokens": 70}, True),  # past the table's first size
        ({"num_beams": 4, "no_repeat_ngram_size": 3, "length_penalty": 1.1, "num_return_sequences": 2}, False),
        ({"num_beams": 3, "do_sample": True}, False),
        ({"use_cache": False}, False),
    ],
)
def test_the_fast_step_gives_the_plain_ones_tokens(kind, options, is_fast, fast_steps, device):
    model = tiny_model(kind, **({"max_position_embeddings": 80} if kind == "swin_bart" else {"output_bias": True}))
    model.to(device)
    options = random_inputs(kind) | {"max_new_tokens": 16, "min_new_tokens": 6} | options
    options = {name: value.to(device) if torch.is_tensor(value) else value for name, value in options.items()}
    torch.manual_seed(0)
    plain = model.generate(**options)
    assert not fast_steps
    optimize(model)
    fast_steps.clear()  # of its own check
    torch.manual_seed(0)
    assert torch.equal(model.generate(**options), plain) and bool(fast_steps) == is_fast


@pytest.mark.slow
@pytest.mark.parametrize("device", DEVICES)
def test_the_step_compiles_whole_and_once_however_long_the_text(kind, device, monkeypatch):
    graphs, model = [], tiny_model(kind, decoder_layers=1).to(device)
    counting = functools.partial(torch.compile, backend=lambda graph, _: (graphs.append(graph), graph)[1])
    monkeypatch.setattr(torch, "compile", counting)
    monkeypatch.setattr(decoder_step, "compiled_step", functools.cache(decoder_step.compiled_step.__wrapped__))
    torch.compiler.reset()
    options = {"num_beams": 3, "min_new_tokens": 40, "max_new_tokens": 40}
    batches = [{name: own.to(device) for name, own in random_inputs(kind, seed).items()} for seed in (1, 2)]
    plain = [model.generate(**inputs, **options) for inputs in batches]
    optimize(model, backend="compile")
    assert all(
        torch.equal(model.generate(**inputs, **options), own) for inputs, own in zip(batches, plain, strict=True)
    )
    assert len(graphs) == 1


def test_a_step_that_cannot_be_compiled_runs_uncompiled_with_one_warning(monkeypatch, caplog):
    monkeypatch.setattr(decoder_step, "compiled_step", lambda: Mock(side_effect=RuntimeError("too many shapes")))
    options, model = random_inputs("adcnet") | {"num_beams": 2, "max_new_tokens": 9}, tiny_model("adcnet")
    plain = model.generate(**options)
    assert all(torch.equal(optimize(model, "compile").generate(**options), plain) for _ in range(2))
    assert caplog.text.count("too many shapes") == 1


@pytest.mark.parametrize("device", DEVICES)
def test_decoding_stays_fast_in_mixed_precision(kind, device, fast_steps, caplog, request):
    AcceleratorState._reset_state(reset_partial_state=True)
    request.addfinalizer(lambda: AcceleratorState._reset_state(reset_partial_state=True))
    accelerator = Accelerator(mixed_precision="bf16", cpu=device == "cpu")
    model = accelerator.prepare(optimize(tiny_model(kind)))
    options = {name: own.to(device) for name, own in random_inputs(kind).items()} | {"max_new_tokens": 4}

    def is_fast(**more):
        fast_steps.clear()
        model.generate(**options, **more)
        return bool(fast_steps)

    assert "forward" in vars(model) and is_fast()
    with accelerator.autocast():
        assert is_fast() and is_fast(num_beams=3) and is_fast(do_sample=True)
    assert "failed its check" not in caplog.text
    plain = model.forward
    model.forward = functools.wraps(plain)(lambda **inputs: plain(**inputs))  # a user's own is never passed over
    assert not is_fast()


def test_what_only_the_stock_loop_offers_still_works():
    model, streamer = optimize(tiny_model("swin_bart")), Mock()
    options = {"pixel_values": random_inputs("swin_bart")["pixel_values"][:1], "min_new_tokens": 4, "max_new_tokens": 4}
    tokens, cache = model.generate(**options), EncoderDecoderCache(DynamicCache(), DynamicCache())
    assert torch.equal(model.generate(**options, streamer=streamer), tokens) and streamer.put.call_count == 5
    assert torch.equal(model.generate(**options, cache=cache), tokens) and cache.get_seq_length() == 4
    assert torch.equal(model.generate(**options, return_dict_in_generate=True).sequences, tokens)
    with pytest.raises(ValueError, match="not used by the model"):
        model.generate(**options, num_beam=2)


@pytest.mark.parametrize("written", range(1, 9))
def test_the_bans_written_in_place_are_the_stock_ones(written):
    torch.manual_seed(written)
    tokens, scores = torch.randint(3, (20, written)), torch.randn(20, 6)
    stock = [NoRepeatNGramLogitsProcessor(3), MinLengthLogitsProcessor(4, [4, -1])]
    stock = LogitsProcessorList([*stock, MinNewTokensLengthLogitsProcessor(2, 4, 5)])
    stock.append(SuppressTokensLogitsProcessor([3, 99]))
    expected = stock(tokens, scores.clone())
    bans, others = split_bans(stock, 6)
    assert not others and write_bans(bans, tokens, scores) is scores and torch.equal(scores, expected)


def test_scores_that_the_caller_keeps_are_not_written_into():
    model, kept = optimize(tiny_model("adcnet")), torch.zeros(3, 24)
    own = LogitsProcessorList([lambda _, scores: kept, NoRepeatNGramLogitsProcessor(1)])
    model.generate(**random_inputs("adcnet"), max_new_tokens=4, logits_processor=own)
    options = {"return_dict_in_generate": True, "output_logits": True, "min_new_tokens": 4, "max_new_tokens": 4}
    assert not kept.any() and torch.stack(model.generate(**random_inputs("adcnet"), **options).logits).isfinite().all()


class Silent(torch.nn.Linear):
    def forward(self, states):
        return super().forward(states) * 0


def silence(layer, how):
    """Make a layer give zeros without touching its weights."""
    if how == "hook":
        layer.register_forward_hook(lambda _, inputs, output: output * 0)
    elif how == "pre-hook":
        layer.register_forward_pre_hook(lambda _, inputs: inputs[0] * 0)
    elif how == "forward":
        layer.forward = lambda states: type(layer).forward(layer, states) * 0
    else:
        layer.__class__ = Silent


@pytest.mark.parametrize("how", ["hook", "pre-hook", "forward", "class"])
@pytest.mark.parametrize("name", ["decoder.layers.0.cross_attention.out_proj", "lm_head"])
def test_hooks_and_replaced_layers_are_never_passed_over(name, how, fast_steps):
    tuned, plain = optimize(tiny_model("adcnet")), tiny_model("adcnet")
    options = random_inputs("adcnet") | {"min_new_tokens": 8, "max_new_tokens": 8}
    fast_steps.clear()
    before = tuned.generate(**options)
    assert fast_steps  # or the rest would hold for a model that is never fast
    for model in (tuned, plain):
        silence(model.get_submodule(name), how)
    assert torch.equal(tuned.generate(**options), after := plain.generate(**options))
    assert not torch.equal(after, before)


@pytest.mark.parametrize("how", ["hook", "pre-hook", "forward"])
@torch.no_grad()
def test_a_hook_in_the_tower_is_never_passed_over(how):
    tower, pixels = resnet_model("resnet18").encoder.tower, torch.randn(2, 3, 64, 64)
    before = tower(pixels)
    assert tower.may_fold()
    silence(tower.backbone.timm_model.layer4[0].conv2, how)
    assert_close(tower(pixels), plain_features(tower, pixels))
    assert not torch.allclose(tower(pixels), before, atol=0.1)


def resnet_model(architecture, channels=(8, 8, 16, 16)):
    arguments = {"layers": [2, 1, 1, 1], "channels": list(channels)}
    tower = {"model_type": "timm_wrapper", "architecture": architecture, "model_args": arguments}
    model = tiny_model("adcnet", vision_config=tower)
    for name, tensor in model.encoder.tower.state_dict().items():
        if tensor.ndim == 1:
            tensor.uniform_(*((-0.3, 0.3) if name.endswith(("bias", "mean")) else (0.5, 1.5)))
    return optimize(model)


def plain_features(tower, pixels):
    return tower.backbone.timm_model.forward_features(pixels).flatten(2).mT


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("architecture", ["resnet18", "resnet50"])
def test_the_folded_tower_gives_the_plain_ones_features_and_gradients(architecture, device, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    tower, pixels = resnet_model(architecture).encoder.tower.to(device), torch.randn(3, 3, 64, 64, device=device)
    with torch.no_grad():
        assert_close(tower(pixels), plain_features(tower, pixels), rtol=1e-4, atol=1e-3)
    assert tower.may_fold()
    gradients = [
        torch.autograd.grad(features.square().mean(), list(tower.parameters()))
        for features in (tower(pixels), plain_features(tower, pixels))
    ]
    for folded, plain in zip(*gradients, strict=True):
        assert_close(folded, plain, rtol=1e-3, atol=1e-3 * float(plain.abs().max()))


def train_a_narrow_tower():
    torch.set_num_threads(2)
    network = timm.create_model("resnet18", layers=[1, 1, 1, 1], channels=[8, 8, 16, 16]).eval()
    for _ in range(30):
        folded_features(network, torch.randn(3, 3, 64, 64)).sum().backward()
    assert all(weight.grad.isfinite().all() for weight in network.layer2.parameters())


@pytest.mark.slow
def test_a_narrow_tower_trains_on_several_threads():
    process = PROCESSES.Process(target=train_a_narrow_tower)  # of its own, since the failure is a crash
    process.start()
    process.join()
    assert process.exitcode == 0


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
    changes = [
        train_a_step,
        lambda: weight.data.mul_(2),
        lambda: weight.data[1:].neg_(),  # these three leave its version number and its first values as they are
        lambda: weight.data[1:].copy_(weight.data[1:].flip(0)),
        lambda: weight.detach().numpy()[-1].fill(3),
        lambda: model.load_state_dict(before),
    ]
    for change in changes:
        with torch.no_grad():
            earlier = tower.eval()(pixels)
        change()
        with torch.no_grad():
            assert_close(tower.eval()(pixels), plain_features(tower, pixels), rtol=1e-4, atol=1e-3)
            assert not torch.allclose(tower(pixels), earlier, rtol=1e-4, atol=1e-3)
    model.eval().save_pretrained(tmp_path)
    copies = [AutoModel.from_pretrained(tmp_path), copy.deepcopy(model), pickle.loads(pickle.dumps(model))]
    tokens = model.generate(**inputs, max_new_tokens=8)
    with torch.no_grad():
        model.lm_head.weight.zero_()  # a copy has weights of its own
    with torch.inference_mode():
        assert all(torch.equal(each.generate(**inputs, max_new_tokens=8), tokens) for each in copies)
    assert not [file for file in tmp_path.glob("*.py") if "runtime" in file.read_text()]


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
