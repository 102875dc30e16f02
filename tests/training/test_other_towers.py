"""A recipe with a tower other than its own."""

import pytest
import torch
import transformers
from helpers import DINO, TOWERS, tiny_model
from transformers import AutoConfig, AutoModel

from radscribe.dataset_scripts.study import Study
from radscribe.training.assembly import assemble, freeze_lower_layers
from radscribe.training.plan import resolve
from radscribe.training.recipe_files import load_recipe, recipe_yaml

OWN = {"image_mean": [0.1, 0.2, 0.3], "image_std": [0.4, 0.5, 0.6]}
CROPPING = transformers.BitImageProcessor(size={"shortest_edge": 40}, crop_size=32, **OWN)


def saved(folder, config=DINO, processor=CROPPING):
    AutoModel.from_config(AutoConfig.for_model(**config)).save_pretrained(folder)
    if processor:
        processor.save_pretrained(folder)
    return str(folder)


def images_of(recipe, **overrides):
    images = load_recipe(str(recipe), overrides).images
    return images.resize_to, images.crop_size, images.image_mean[0], images.image_std[2]


@pytest.mark.parametrize(
    ("processor", "options", "expected"),
    [
        (CROPPING, {}, (32, 32, 0.1, 0.6)),
        (CROPPING, {"resize_mode": "shortest_side"}, (40, 32, 0.1, 0.6)),
        (CROPPING, {"crop_size": "64", "image_mean": "[0.5, 0.5, 0.5]"}, (64, 64, 0.5, 0.6)),
        (CROPPING, {"resize_to": "80", "resize_mode": "shortest_side"}, (80, 64, 0.1, 0.6)),
        (transformers.ViTImageProcessor(size=48, do_normalize=False), {}, (48, 48, 0, 1)),
        (transformers.ConvNextImageProcessor(size=56, **OWN), {"resize_mode": "shortest_side"}, (64, 56, 0.1, 0.6)),
    ],
)
def test_size_and_normalisation_are_the_towers_own_unless_they_are_given(tmp_path, processor, options, expected):
    assert images_of("adcnet-iu", tower=saved(tmp_path, processor=processor), **options) == expected


def test_a_timm_tower_has_them_in_its_config(tmp_path):
    settings = {"input_size": [3, 96, 96], "crop_pct": 0.75, "mean": OWN["image_mean"], "std": OWN["image_std"]}
    tower = saved(tmp_path, TOWERS["resnet"] | {"pretrained_cfg": settings}, processor=None)
    assert images_of("adcnet-iu", tower=tower, resize_mode="shortest_side") == (128, 96, 0.1, 0.6)


def test_a_file_keeps_its_meaning_and_what_a_user_wrote_in_one_outranks_the_tower(tmp_path, caplog):
    tower, own, stored = saved(tmp_path / "tower"), tmp_path / "own.yaml", tmp_path / "recipe.yaml"
    own.write_text(f"extends: adcnet-iu\nmodel: {{tower: {tower}}}")
    assert images_of(own) == images_of(own, tower=tower) == images_of("adcnet-iu") == (224, 224, 0.5, 0.5)
    own.write_text("extends: adcnet-iu\nimages: {resize_to: 64, crop_size: 64}")
    assert images_of(own, tower=tower) == (64, 64, 0.1, 0.6)
    stored.write_text(recipe_yaml(load_recipe("adcnet-iu")))
    assert images_of(stored, tower=tower) == (32, 32, 0.1, 0.6)
    assert images_of(stored, tower=saved(tmp_path / "bare", processor=None)) == images_of(stored)
    assert "bare has no image processor" in caplog.text


@pytest.mark.parametrize(
    ("tower", "options", "message"),
    [
        (TOWERS["convnext"], {}, r"tower_layers 8 and feature_layers \[4, 6, 8\] .*--tower_layers null --feature_l"),
        (DINO, {"tower_layers": "null"}, r"^feature_layers \[4, 6, 8\] cannot apply, since .* has 1 layers"),
        (TOWERS["clip"], {"tower_layers": "1", "feature_layers": "[1]", "crop_size": "64"}, "images.crop_size 64"),
    ],
)
def test_a_key_that_does_not_fit_the_tower_is_named(tmp_path, tower, options, message):
    recipe = load_recipe("adcnet-claims-cpu", {"tower": saved(tmp_path, tower)} | options)
    with pytest.raises(ValueError, match=message):
        assemble(resolve(recipe), [Study("1", text="The heart is normal.")])


@pytest.mark.parametrize(
    ("config", "last"),
    [
        (DINO | {"num_hidden_layers": 3}, ("encoder.layer.2.", "layernorm.")),
        (TOWERS["clip"] | {"num_hidden_layers": 2}, ("encoder.layers.1.",)),
        (TOWERS["convnext"], ("encoder.stages.1.",)),
        (TOWERS["resnet"], ("timm_model.layer4.",)),
    ],
    ids=["dinov2", "clip", "convnext", "resnet"],
)
def test_only_the_upper_layers_learn(config, last):
    tower = tiny_model("adcnet", vision_config=config).encoder.tower
    tower.freeze_idle(torch.ones(1, 3, 32, 32))
    with pytest.raises(ValueError, match=r"model\.unfrozen_layers is 9"):
        freeze_lower_layers(tower, 9)
    before = [name for name, weight in tower.backbone.named_parameters() if weight.requires_grad]
    freeze_lower_layers(tower, 1)
    after = [name for name, weight in tower.backbone.named_parameters() if weight.requires_grad]
    assert after and after == [name for name in before if name.startswith(last)]
