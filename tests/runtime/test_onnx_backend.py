"""`optimize(backend="onnx")`, and what int8 does to a graph."""

import copy

import numpy as np
import pytest
import torch
from helpers import CASES, DINO, draw, random_inputs, tiny_model
from onnx import TensorProto, helper, numpy_helper

from radscribe import optimize
from radscribe.inference.loading import load_model
from radscribe.runtime.onnx import backend as onnx_backend
from radscribe.runtime.onnx import quantising
from radscribe.runtime.onnx.cache import OnnxCache
from radscribe.runtime.onnx.quantising import _prepare, quantise_convolutions, quantise_products
from radscribe.runtime.onnx.sessions import Graph

OPTIONS = {"min_new_tokens": 20, "max_new_tokens": 20, "no_repeat_ngram_size": 3}


@pytest.mark.slow
def test_it_writes_the_plain_text_until_its_weights_change(exported, monkeypatch, caplog, tmp_path):
    """Its graphs are the cached folder's, but for the tower's at another size of image."""
    model, plain = (load_model("model")[0] for _ in range(2))
    monkeypatch.delattr(onnx_backend, "decoder_graphs")
    inputs, run, calls = random_inputs("adcnet"), Graph.__call__, []
    larger, inputs["pixel_values"] = inputs["pixel_values"], inputs["pixel_values"][..., :32, :32]
    monkeypatch.setattr(Graph, "__call__", lambda graph, given: (calls.append(graph.outputs[0]), run(graph, given))[1])
    monkeypatch.setattr(quantising, "_MOST_ERROR", 0)
    for number, case in enumerate(CASES):
        draw(*case).save(tmp_path / f"{number}.png")
    optimize(model, "onnx", "int8", calibration=sorted(tmp_path.glob("*.png")))
    assert all(
        f"the {part} does not survive int8, so it stays in float32" in caplog.text for part in ("tower", "decoder")
    )

    def agrees(**options):
        calls.clear()
        return torch.equal(*(each.generate(**inputs | OPTIONS | options) for each in (model, plain)))

    for beams in (1, 3):
        assert agrees(num_beams=beams, findings={"Cardiomegaly": True})
        assert calls.count("logits") == 20 and "region_features" in calls
    assert agrees(pixel_values=larger) and "region_features" in calls
    assert agrees(repetition_penalty=1.5) and "logits" not in calls
    assert torch.equal(copy.deepcopy(model).generate(**inputs, **OPTIONS), plain.generate(**inputs, **OPTIONS))

    caplog.clear()
    for each in (model, plain):
        torch.manual_seed(0)
        each.encoder.tower.set_trainable(True)
        loss = each.train()(**inputs, labels=torch.tensor([[5, 2]] * 3), finding_labels=torch.ones(3, 4)).loss
        loss.backward()
        torch.optim.SGD(each.eval().parameters(), 0.01).step()
    assert agrees() and agrees(num_beams=2) and not calls
    assert caplog.text.count("runs in torch until you call optimize again") == 2
    assert OnnxCache().of_model(model) is None


@torch.no_grad()
def test_a_tower_of_several_layers_stays_in_onnx_until_one_weight_is_edited():
    tower = tiny_model("adcnet", vision_config=DINO, feature_layers=[1]).encoder.tower
    pixels, copy_in_onnx = torch.zeros(1, 3, 32, 32), onnx_backend.OnnxTowerCopy(tower)
    copy_in_onnx.graphs[32, 32] = lambda inputs: {"region_features": np.ones((1, 4, 32), np.float32)}
    tower(pixels)  # transformers leaves hooks behind
    assert copy_in_onnx(tower, pixels).all()
    hook = tower.backbone.embeddings.register_forward_hook(lambda *_: None)
    assert copy_in_onnx(tower, pixels) is None
    hook.remove()
    tower.backbone.embeddings.cls_token[0, 0, 1] = 5
    assert copy_in_onnx(tower, pixels) is None


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"backend": "tensorrt"}, "backend is one of"),
        ({"quantize": "int8", "calibration": ["a.png"] * 2}, 'backend="onnx"'),
        ({"backend": "onnx", "quantize": "int8"}, "calibration=image_paths"),
        ({"backend": "onnx", "quantize": "int4", "calibration": ["a.png"] * 2}, 'quantize="int8"'),
        ({"backend": "onnx", "quantize": "int8", "calibration": ["a.png"]}, "at least 2"),
        ({"backend": "onnx", "quantize": "int8", "calibration": "folder"}, "a list of image files"),
        ({"backend": "onnx", "quantize": "int8", "calibration": ["a.png"] * 2}, "pass the processor"),
    ],
)
def test_what_cannot_be_done_is_refused_before_any_export(options, message, monkeypatch):
    monkeypatch.delattr(onnx_backend, "decoder_graphs")
    with pytest.raises(ValueError, match=message):
        optimize(model := tiny_model("adcnet"), **options)
    assert "generate" not in vars(model)


def test_half_precision_is_refused():
    with pytest.raises(ValueError, match="on the CPU in float32"):
        optimize(tiny_model("adcnet").bfloat16(), "onnx")


def graph_of(nodes, weights):
    ends = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, None)] for name in ("pixel_values", "out")]
    stored = [numpy_helper.from_array(own.astype(np.float32), name) for name, own in weights.items()]
    graph = helper.make_graph(nodes, "tower", *ends, stored)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=10)


def run(graph, inputs):
    return Graph(graph.SerializeToString())({"pixel_values": inputs})["out"]


def test_an_int8_product_is_close_whatever_is_beside_it_and_however_loud_one_channel():
    rng = np.random.default_rng(0)
    loudness = np.where(np.arange(64) == 0, 300, 1)
    weights = {"weight": rng.normal(size=(16, 64)) / loudness, "bias": rng.normal(size=16)}
    graph = graph_of([helper.make_node("Gemm", ["pixel_values", "weight", "bias"], ["out"], transB=1)], weights)
    rows = (rng.normal(size=(20, 64)) * loudness).astype(np.float32)
    balanced, exact = quantise_products(graph, rows), run(graph, rows)
    assert (
        quantising._error(exact, run(balanced, rows))
        < 0.03
        < 0.3
        < quantising._error(exact, run(quantise_products(graph), rows))
    )
    assert np.array_equal(run(balanced, np.concatenate([rows[:1], 1000 * rows, 0 * rows]))[0], run(balanced, rows)[0])
    assert {own.data_type for own in balanced.graph.initializer if len(own.dims) == 2} == {TensorProto.INT8}


def test_balancing_a_residual_network_changes_nothing_and_lets_it_survive_int8():
    rng, nodes, weights = np.random.default_rng(0), [], {}
    loudness = {"pixel_values": np.ones(3), "out": np.ones(8)} | dict.fromkeys("abcd", np.geomspace(0.02, 1, 8))
    for source, target in [("pixel_values", "a"), ("a+", "b"), ("b+", "c"), ("d+", "out")]:
        before, after = loudness[source.rstrip("+")], loudness[target]
        weights[f"{target}.w"] = (rng.normal(size=(8, len(before))) * after[:, None] / before)[..., None, None] / 3
        weights[f"{target}.b"] = rng.normal(size=8) * after / 3
        nodes.append(helper.make_node("Conv", [source, f"{target}.w", f"{target}.b"], [target], f"to {target}"))
        if target == "c":
            nodes.append(helper.make_node("Add", ["c", "a+"], [target := "d"], "sum"))
        if target != "out":
            nodes.append(helper.make_node("Relu", [target], [f"{target}+"], f"{target}+"))
    graph, images = graph_of(nodes, weights), rng.normal(size=(6, 3, 8, 8)).astype(np.float32)
    exact, balanced = run(graph, images), copy.deepcopy(graph)
    _prepare(balanced, [], images)
    assert balanced.graph.initializer != graph.graph.initializer
    np.testing.assert_allclose(run(balanced, images), exact, atol=1e-4)
    rounded = quantise_convolutions(graph, images)
    assert 0 < quantising._error(exact, run(rounded, images)) < 0.08
    assert any(own.data_type == TensorProto.INT8 for own in rounded.graph.initializer)
