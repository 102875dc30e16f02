"""The stock Trainer wraps a model in `nn.DataParallel` where it sees several GPUs and no launcher."""

import importlib

import pytest
import torch
from helpers import DINO, KINDS, random_inputs, random_targets, tiny_model
from peft import LoraConfig, get_peft_model
from torch import nn
from torch.nn.parallel import gather, replicate

LAYERED = {"vision_config": DINO | {"num_hidden_layers": 3}, "feature_layers": [2, 3]}
CASES = [*((kind, {}) for kind in KINDS), ("adcnet", LAYERED)]


def adapted(kind, changes):
    settings = LoraConfig(task_type="SEQ_2_SEQ_LM", target_modules=["q_proj", "v_proj"])
    return get_peft_model(tiny_model(kind, **changes), settings).train()


def check(parallel, model, expected_of, batch):
    """Each replica gets the whole batch, and its copy is made anew for every step."""
    losses = [parallel(batch).loss for _ in range(3)]
    losses[-1].mean().backward()
    (expected := expected_of(**batch).loss).backward()
    for loss in losses:
        torch.testing.assert_close(loss, expected.expand(2), rtol=1e-3, atol=1e-4)
    gradients = [[weight.grad for weight in each.parameters() if weight.requires_grad] for each in (model, expected_of)]
    torch.testing.assert_close(*gradients, rtol=1e-2, atol=1e-4)


@pytest.mark.parametrize(("kind", "changes"), CASES)
def test_replicas_on_a_cpu_learn_as_the_model_does(kind, changes, monkeypatch):
    """torch's own replicas, with stand-ins for its copies between GPUs."""
    copying, gathering = (
        importlib.import_module(f"torch.nn.parallel.{name}") for name in ("replicate", "scatter_gather")
    )
    monkeypatch.setattr(copying, "_get_device_index", lambda device, *_: device)
    monkeypatch.setattr(
        copying,
        "_broadcast_coalesced_reshape",
        lambda tensors, devices, *_, **__: [[t.clone() for t in tensors] for _ in devices],
    )
    monkeypatch.setattr(gathering.Gather, "apply", lambda _, dim, *parts: torch.cat(torch.atleast_1d(parts), dim))
    model = adapted(kind, changes)

    def parallel(batch):
        return gather([replica(**batch) for replica in replicate(model, [0, 1])], 0)

    check(parallel, model, adapted(kind, changes), random_inputs(kind) | random_targets(kind))


@pytest.mark.gpu
@pytest.mark.parametrize(("kind", "changes"), CASES)
def test_replicas_on_a_gpu_learn_as_the_model_does(kind, changes):
    model = adapted(kind, changes).cuda()
    wrapped = nn.DataParallel(model, [0, torch.cuda.device_count() - 1])
    batch = {name: tensor.cuda() for name, tensor in (random_inputs(kind) | random_targets(kind)).items()}

    def parallel(batch):
        return wrapped(**{name: torch.cat([tensor, tensor]) for name, tensor in batch.items()})

    check(parallel, model, adapted(kind, changes).cuda(), batch)
