"""Towers of every family, as their own libraries save them."""

import pytest
import timm
import torch
from helpers import DINO, TOWERS, tiny_model
from torch.testing import assert_close
from transformers import CLIPConfig, CLIPModel

from radscribe.inference.pretrained import fetch_model


@pytest.mark.parametrize("name", TOWERS)
def test_exactly_the_parameters_that_reach_the_features_are_trained(name):
    tower, pixels = tiny_model("swin_bart", vision_config=TOWERS[name]).encoder.tower, torch.randn(2, 3, 32, 32)
    tower.train().freeze_idle(pixels[:1])
    trained = {key for key, parameter in tower.named_parameters() if parameter.requires_grad}
    assert tower.training and all(parameter.grad is None for parameter in tower.parameters())
    tower.requires_grad_()(pixels).sum().backward()
    reached = {key for key, parameter in tower.named_parameters() if parameter.grad is not None}
    assert trained == {key for key in reached if not key.endswith((".key.bias", ".k_proj.bias"))}
    assert any("conv_head" in key for key in trained) == (name == "efficientnet")


@pytest.mark.parametrize("arguments", [None, {"num_classes": 5, "drop_rate": 0.1}])
def test_a_tower_that_timm_saved_loads(tmp_path, arguments):
    saved = timm.create_model("test_resnet", num_classes=5)
    timm.models.save_for_hf(saved, tmp_path, model_args=arguments, safe_serialization=True)
    loaded = fetch_model(str(tmp_path))
    assert_close(loaded.timm_model.conv1.state_dict(), saved.conv1.state_dict(), atol=0, rtol=0)
    assert tiny_model("swin_bart", vision_config=loaded.config).encoder.tower.width == saved.num_features


def test_of_an_image_and_text_model_the_image_half_is_the_tower(tmp_path):
    sizes = {key: value for key, value in DINO.items() if key != "model_type"}
    (saved := CLIPModel(CLIPConfig(vision_config=sizes, text_config=sizes))).save_pretrained(tmp_path)
    pixels = torch.randn(1, 3, 32, 32)
    assert_close(fetch_model(str(tmp_path))(pixels).last_hidden_state, saved.vision_model(pixels).last_hidden_state)
