"""A model's parts as ONNX graphs. They are the tower, the heads, the memory and the step."""

import gc
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.export import Dim

from radscribe.modeling import RadscribeModel
from radscribe.modeling.adcnet_claims import FindingCodes
from radscribe.modeling.claim_codes import point_codes
from radscribe.runtime.decoder_step import decoder_step, image_tables
from radscribe.runtime.guard import evaluating, quiet

from .sessions import needing_the_extra

with needing_the_extra():
    import onnx
    import onnxscript  # noqa: F401

MOST_BYTES = 2 * 10**9  # of one graph's weights, since a protobuf message holds no more
_OPSET = 20
_NO_RESULTS = ("regions", "filtered_regions", "consistency")  # the fields of an encoding that only the losses read
_ANY_SIZE = Dim.DYNAMIC(min=2)  # a graph takes 1 too, and torch traces faster if it need not think of that

Example = tuple[Tensor, Sequence[int]]  # an input, and its axes that may have any size


def check_exportable(model: RadscribeModel) -> None:
    if any(weight.dtype != torch.float32 or not weight.is_cpu for weight in model.parameters()):
        raise ValueError("ONNX needs the model on the CPU in float32: pass model.float().cpu()")
    for name, parts in (("tower", [model.encoder.tower]), ("decoder", [model.decoder, model.lm_head])):
        if (size := sum(weight.nbytes for part in parts for weight in part.parameters())) > MOST_BYTES:
            raise ValueError(f"the {name} has {size / 1e9:.1f} GB of weights, and an ONNX graph holds up to 2 GB")


def tower_graph(tower: nn.Module, size: Sequence[int]) -> onnx.ModelProto:
    """For images of this height and width."""
    with torch.inference_mode(False):
        inputs: dict[str, Example] = {"pixel_values": (torch.zeros(2, 3, *size), [0])}
        graph = _export(tower, lambda given: {"region_features": tower(given["pixel_values"])}, inputs)
    _drop_nan_guards(graph.graph)
    return graph


def _drop_nan_guards(tower: onnx.GraphProto) -> None:
    """The exporter guards attention against a token that may see no other, and a tower has no such token."""
    makers = {name: node for node in tower.node for name in node.output}
    for node in list(tower.node):
        if node.op_type == "Where" and (test := makers.get(node.input[0])) and test.op_type == "IsNaN":
            weights = makers.get(node.input[2])
            if weights and weights.op_type == "Softmax" and test.input[0] == node.input[2]:
                node.CopyFrom(onnx.helper.make_node("Identity", weights.output, node.output, node.name))
                tower.node.remove(test)


def heads_graph(model: RadscribeModel, size: Sequence[int]) -> onnx.ModelProto:
    """All of the encoder after the tower, and the check for unfamiliar images."""
    config, can, familiarity = model.config, model.config.capabilities, model.familiarity
    images = (2, 3) if can.several_views else (2,)
    axes = range(len(images))
    inputs: dict[str, Example] = {
        "region_features": (torch.zeros(*images, config.region_grid**2, model.encoder.tower.width), axes)
    }
    if can.several_views:
        inputs["view_mask"] = (torch.ones(images, dtype=torch.bool), axes)
    if familiarity is not None:
        inputs["pixel_values"] = (torch.zeros(*images, 3, *size), axes)
    if config.reads_context:
        inputs["context_ids"] = (torch.zeros(2, 4, dtype=torch.long), [0, 1])
    if can.findings:
        inputs["operating_point"] = (torch.tensor(point_codes(None, config)), [])
    if config.follows_findings:
        inputs["findings"] = (torch.zeros(2, len(config.thresholds)), [0])
        inputs["sides"] = (torch.zeros(2, len(config.thresholds), dtype=torch.long), [0])
    if can.facets and config.claims:
        inputs["known"] = (torch.zeros(2, len(config.facets), dtype=torch.long), [0])
        inputs["says_claims"] = (torch.zeros(2, dtype=torch.bool), [0])

    def heads(given: dict[str, Any]) -> dict[str, Tensor]:
        pixels = given.pop("pixel_values", None)
        if "findings" in given:
            given["findings"] = FindingCodes(given["findings"], given.pop("sides"))
        if "says_claims" in given:
            given["verified"] = given.pop("says_claims")
        encoding = model.encoder(**given)
        results = {name: encoding[name].clone() for name in encoding if name not in (*inputs, *_NO_RESULTS)}
        if familiarity is not None:
            flags = familiarity.check(given["region_features"].flatten(0, -3), pixels.flatten(0, -4))
            results |= {name: flag.reshape(pixels.shape[:-3]) for name, flag in flags._asdict().items()}
        return results

    return _export(model.encoder, heads, inputs)


def decoder_graphs(model: RadscribeModel) -> dict[str, onnx.ModelProto]:
    """`memory`, which runs once for a batch, and `step`."""
    decoder, memory = model.decoder, torch.zeros(2, 5, model.config.hidden_size)
    names = [f"{kind}_{layer}" for layer in range(len(decoder.layers)) for kind in ("keys", "values")]

    def project(given: dict[str, Tensor]) -> dict[str, Tensor]:
        return {
            f"image_{name}": table for name, table in zip(names, image_tables(decoder, given["memory"]), strict=True)
        }

    def step(given: dict[str, Tensor]) -> dict[str, Tensor]:
        image, tables = ([given[prefix + name] for name in names] for prefix in ("image_", ""))
        tokens, position, visible, mask = (given[name] for name in ("tokens", "position", "visible", "image_mask"))
        logits, new = decoder_step(decoder, model.lm_head, tokens, position, visible, mask, image, tables, writes=False)
        return {"logits": logits} | {f"new_{name}": table for name, table in zip(names, new, strict=True)}

    heads = model.config.num_attention_heads
    inputs: dict[str, Example] = {
        "tokens": (torch.zeros(2, 3, dtype=torch.long), [0, 1]),
        "position": (torch.zeros(1, dtype=torch.long), []),
        "visible": (torch.zeros(2, 1, 3, 7), [0, 2, 3]),
        "image_mask": (torch.zeros(2, 1, 1, 5), [0, 3]),
    }
    for prefix, entries in (("image_", 5), ("", 7)):
        inputs |= {prefix + name: (torch.zeros(2, heads, entries, memory.shape[2] // heads), [0, 2]) for name in names}
    return {
        "memory": _export(decoder, project, {"memory": (memory, [0, 1])}),
        "step": _export(nn.ModuleList([decoder, model.lm_head]), step, inputs),
    }


class _Function(nn.Module):
    """A function of named tensors, beside the module whose weights it reads."""

    def __init__(self, part: nn.Module, function: Callable[..., dict[str, Tensor]], names: Sequence[str]) -> None:
        super().__init__()
        self.part, self.function, self.names = part, function, names

    def forward(self, *tensors: Tensor) -> dict[str, Tensor]:
        return self.function(dict(zip(self.names, tensors, strict=True)))


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Tracing makes millions of small objects, and Python would search all of them for cycles again and again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _export(part: nn.Module, function: Callable[..., dict[str, Tensor]], inputs: dict[str, Example]) -> onnx.ModelProto:
    module, examples = _Function(part, function, list(inputs)), tuple(tensor for tensor, _ in inputs.values())
    shapes = tuple(dict.fromkeys(axes, _ANY_SIZE) for _, axes in inputs.values())
    with evaluating(module), torch.no_grad(), quiet(), _collector_paused():
        outputs = list(module(*examples))
        try:
            program = torch.onnx.export(
                module,
                examples,
                input_names=list(inputs),
                output_names=outputs,
                dynamic_shapes=(shapes,),
                opset_version=_OPSET,
                verbose=False,
            )
        except torch.onnx.OnnxExporterError as error:
            cause = str(error.__cause__ or error).strip().splitlines()[0]
            raise ValueError(f"torch cannot export this model's {outputs[0]} to ONNX: {cause}") from error
    assert program is not None
    graph = program.model_proto
    for node in graph.graph.node:
        del node.metadata_props[:]  # stack traces, with the paths of this computer
    return graph
