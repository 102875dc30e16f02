"""What holds for both models."""

import json

import pytest
import torch
from helpers import DINO, RESNET, SWIN, random_inputs, random_targets, tiny_model
from huggingface_hub.errors import StrictDataclassError
from safetensors.torch import load_file, save_file
from torch.testing import assert_close
from transformers import AutoModel

from radscribe.modeling.configuration_radscribe import FORMAT_VERSION
from radscribe.registration import FAMILIES

VIT = DINO | {"model_type": "vit", "intermediate_size": 32}
HF_RESNET = {"model_type": "resnet", "embedding_size": 8, "hidden_sizes": [8, 16], "depths": [1, 1]}
DECODINGS = [
    {},
    {"num_beams": 3},
    {"num_beams": 3, "num_return_sequences": 2, "no_repeat_ngram_size": 2},
    {"do_sample": True, "num_return_sequences": 2},
]


def one_study(inputs, index):
    study = {"pixel_values": inputs["pixel_values"][index : index + 1]}
    if "view_mask" in inputs:
        study["pixel_values"] = study["pixel_values"][:, inputs["view_mask"][index]]
    return study


@pytest.mark.parametrize("training", [False, True])
def test_logits_ignore_later_words_and_the_length(kind, training):
    model, inputs, targets = (
        tiny_model(kind, vision_config=DINO).train(training),
        random_inputs(kind),
        random_targets(kind),
    )
    logits = model(**inputs, **targets).logits

    other_ending = targets["labels"].clone()
    other_ending[:, 2:] = 20
    changed = model(**inputs, **targets | {"labels": other_ending}).logits
    assert_close(changed[:, :3], logits[:, :3])
    assert not torch.allclose(changed[:, 3:], logits[:, 3:], atol=1e-3)

    shorter = model(**inputs, **targets | {"labels": targets["labels"][:, :2].contiguous()}).logits
    assert_close(shorter, logits[:, :2])


def test_cached_logits_equal_uncached(kind):
    model, inputs = tiny_model(kind), random_inputs(kind)
    tokens = torch.randint(3, 24, (3, 7))
    cache, pieces = None, []
    for chunk in tokens.split([1, 3, 1, 2], dim=1):
        output = model(**inputs, decoder_input_ids=chunk, cache=cache, use_cache=True)
        cache = output.cache
        pieces.append(output.logits)
    assert cache.get_seq_length() == 7
    assert_close(torch.cat(pieces, dim=1), model(**inputs, decoder_input_ids=tokens).logits)


@pytest.mark.parametrize("options", DECODINGS)
def test_cached_decoding_equals_uncached(kind, options):
    model, inputs = tiny_model(kind), random_inputs(kind)
    outputs = []
    for use_cache in (True, False):
        torch.manual_seed(0)
        outputs.append(model.generate(**inputs, **options, use_cache=use_cache, min_length=10, max_length=12))
    assert torch.equal(*outputs)
    assert len(outputs[0].unique(dim=0)) > 1


def test_beam_scores_are_those_of_each_studys_own_image(kind):
    model, inputs = tiny_model(kind), random_inputs(kind)
    options = {"num_beams": 3, "length_penalty": 0.0, "suppress_tokens": [2], "max_length": 8}
    found = model.generate(**inputs, **options, return_dict_in_generate=True, output_scores=True)
    log_probabilities = model(**inputs, decoder_input_ids=found.sequences[:, :-1]).logits.log_softmax(-1)
    assert_close(found.sequences_scores, log_probabilities.gather(2, found.sequences[:, 1:, None]).sum((1, 2)))


def test_a_batch_equals_its_studies_one_by_one(kind):
    model, inputs, labels = tiny_model(kind), random_inputs(kind), random_targets(kind)["labels"]
    options = {"num_beams": 3, "min_length": 10, "max_length": 10}
    batch, texts = model(**inputs, labels=labels), model.generate(**inputs, **options)
    total = 0
    for index, row in enumerate(labels):
        own = row[row >= 0][None]
        single = model(**one_study(inputs, index), labels=own)
        assert_close(single.logits[0], batch.logits[index, : own.shape[1]], atol=1e-4, rtol=1e-4)
        assert torch.equal(model.generate(**one_study(inputs, index), **options)[0], texts[index])
        total += single.losses["text"] * own.numel()
        if kind == "adcnet":
            assert_close(single.finding_probabilities[0], batch.finding_probabilities[index])
    assert_close(batch.losses["text"], total / (labels >= 0).sum())


@pytest.mark.parametrize(
    ("model_kind", "changes"),
    [
        *(("adcnet", {"use_acff": acff, "use_frfa": frfa}) for acff in (True, False) for frfa in (True, False)),
        *(("swin_bart", {"regional_attention": mode}) for mode in ("scale", "multi_head", "gated", "off")),
        ("swin_bart", {"vision_config": DINO}),
        ("swin_bart", {"vision_config": VIT}),
    ],
)
def test_every_trainable_parameter_gets_a_gradient(model_kind, changes):
    # In double precision a gradient that cancels, such as that of a bias before a softmax, is below 1e-12.
    model = tiny_model(model_kind, **changes).double().train()
    model(**random_inputs(model_kind), **random_targets(model_kind)).loss.backward()
    weak = [
        name
        for name, parameter in model.named_parameters()
        if parameter.requires_grad and (parameter.grad is None or parameter.grad.abs().max() < 1e-5)
    ]
    assert not weak


@pytest.mark.parametrize("tower", [RESNET, SWIN, DINO, VIT, HF_RESNET], ids=["resnet", "swin", "dino", "vit", "hf"])
def test_reloaded_equals_saved(kind, tower, tmp_path):
    model, pixels = tiny_model(kind, vision_config=tower), torch.randn(2, 3, 32, 32)
    model.save_pretrained(tmp_path)
    reloaded = AutoModel.from_pretrained(tmp_path)
    labels = torch.tensor([[5, 6, 7], [8, 9, 2]])
    assert_close(reloaded.state_dict(), model.state_dict(), atol=0, rtol=0)
    # Loaded weights are mapped from the file at another alignment, for which some CPUs add products in another order.
    assert_close(reloaded(pixels, labels=labels).loss, model(pixels, labels=labels).loss, atol=0, rtol=1e-5)
    trainable = [{name for name, p in each.named_parameters() if p.requires_grad} for each in (model, reloaded)]
    assert trainable[0] == trainable[1]


@pytest.mark.parametrize("tower", [RESNET, SWIN, DINO], ids=["channels first", "channels last", "tokens"])
def test_regions_come_row_by_row(tower):
    module = tiny_model("swin_bart", vision_config=tower).encoder.tower
    pixels = torch.randn(1, 3, 64, 64) if tower is RESNET else torch.randn(1, 3, 32, 32)
    raw = module.backbone(pixels).last_hidden_state[0]
    if tower is RESNET:
        top_right = raw[:, 0, 1]
    else:
        top_right = (raw if tower is SWIN else raw[1:].view(4, 4, -1))[:2, 2:].mean((0, 1))
    assert_close(module(pixels)[0, 1], top_right)


def test_a_frozen_tower_keeps_its_batch_norm():
    model = tiny_model("adcnet")
    model.encoder.tower.requires_grad_(False)
    before = {name: tensor.clone() for name, tensor in model.encoder.tower.state_dict().items()}
    model.train()(**random_inputs("adcnet"))
    assert_close(model.encoder.tower.state_dict(), before)


def test_attention_weights_match_the_fused_path(kind):
    model, inputs, targets = tiny_model(kind), random_inputs(kind), random_targets(kind)
    shown = model(**inputs, **targets, output_attentions=True)
    assert_close(shown.logits, model(**inputs, **targets).logits)
    assert not shown.decoder_attentions[0].triu(1).any()

    beams = model.generate(**inputs, num_beams=2, max_length=3, output_attentions=True, return_dict_in_generate=True)
    assert_close(beams.cross_attentions[0][0][::2], shown.cross_attentions[0][:, :, :1])


def test_bfloat16_takes_float32_pixels(kind, tmp_path):
    tiny_model(kind).save_pretrained(tmp_path)
    model = AutoModel.from_pretrained(tmp_path, dtype=torch.bfloat16)
    assert model(**random_inputs(kind), **random_targets(kind)).loss.isfinite()
    assert model.generate(**random_inputs(kind), num_beams=2, min_length=4, max_length=4).shape == (3, 4)


def test_a_static_cache_is_refused(kind):
    with pytest.raises(ValueError, match="dynamic cache"):
        tiny_model(kind).generate(**random_inputs(kind), max_length=4, cache_implementation="static")


def test_missing_weights_are_an_error(kind, tmp_path):
    tiny_model(kind).save_pretrained(tmp_path)
    weights = load_file(tmp_path / "model.safetensors")
    save_file(
        {name: weights[name].clone() for name in weights if "projection" not in name}, tmp_path / "model.safetensors"
    )
    with pytest.raises(OSError, match=r"2 weights are missing, such as encoder\.projection"):
        AutoModel.from_pretrained(tmp_path)


def test_a_newer_format_is_refused(kind, tmp_path):
    tiny_model(kind).save_pretrained(tmp_path)
    config = json.loads((tmp_path / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config | {"format_version": FORMAT_VERSION + 1}))
    with pytest.raises(ValueError, match="upgrade radscribe"):
        AutoModel.from_pretrained(tmp_path)


@pytest.mark.parametrize(
    ("model_kind", "key", "right", "wrong", "message"),
    [
        ("adcnet", "label_source", "mix", "guess", "expected one of"),
        ("adcnet", "finding_thresholds", [0.5] * 14, [0.5], "has 1 values for 14 findings"),
        ("adcnet", "image_mix", 1, 2, "must lie between 0 and 1, not 2"),
        ("adcnet", "num_attention_heads", 4, 7, r"hidden_size \(512\) must be a multiple"),
        ("swin_bart", "regional_attention", "off", "on", "expected one of"),
        ("swin_bart", "num_image_tokens", 1, 0, "must be above 0, not 0"),
    ],
)
def test_wrong_settings_fail_when_the_config_is_built(model_kind, key, right, wrong, message):
    config_class = FAMILIES[model_kind].config
    assert getattr(config_class(**{key: right}), key) == right
    with pytest.raises(StrictDataclassError, match=message) as refusal:
        config_class(**{key: wrong})
    assert key in str(refusal.value)


def test_generate_leaves_the_callers_encoding_alone(kind):
    model, inputs = tiny_model(kind), random_inputs(kind)
    encoding, options = model.get_encoder()(**inputs), {"num_beams": 3, "max_length": 6}
    for _ in range(2):
        assert torch.equal(model.generate(encoder_outputs=encoding, **options), model.generate(**inputs, **options))


@pytest.mark.slow
def test_the_papers_architecture_takes_a_step_and_generates(kind):
    config_class, model_class, _ = FAMILIES[kind]
    torch.manual_seed(0)
    model = model_class(config_class()).train()
    is_adcnet = kind == "adcnet"
    pixels = torch.randn(2, 2, 3, 224, 224) if is_adcnet else torch.randn(2, 3, 224, 224)
    targets = {"labels": torch.randint(4, 700, (2, 12))} | ({"finding_labels": torch.eye(2, 14)} if is_adcnet else {})
    first_layer = next(model.encoder.tower.parameters())
    before = first_layer.detach().clone()

    loss = model(pixels, **targets).loss
    loss.backward()
    torch.optim.Adam(model.parameters(), lr=1e-5).step()
    assert loss.isfinite() and not torch.equal(first_layer, before)

    encoding = model.eval().get_encoder()(pixels)
    assert model.config.vision_config.architecture == ("resnet101" if is_adcnet else "swin_base_patch4_window7_224")
    assert encoding.last_hidden_state.shape == ((2, 98, 512) if is_adcnet else (2, 29, 768))
    assert model.generate(encoder_outputs=encoding, num_beams=3, min_length=6, max_length=6).shape == (2, 6)


@pytest.mark.gpu
def test_cuda_agrees_with_the_cpu(kind):
    model, batch = tiny_model(kind, vision_config=DINO), random_inputs(kind) | random_targets(kind)
    expected = model(**batch).loss
    found = model.cuda()(**{name: tensor.cuda() for name, tensor in batch.items()}).loss
    assert_close(found.cpu(), expected, atol=1e-2, rtol=1e-2)
