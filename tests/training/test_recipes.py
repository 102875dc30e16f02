import pytest
from helpers import tiny_model

from radscribe.cli import main
from radscribe.hub.cards import card_names
from radscribe.training.recipe_files import RECIPES, load_recipe, recipe_yaml
from radscribe.training.stepping import build_optimizer, rate_factor


@pytest.mark.parametrize("name", RECIPES)
def test_a_recipe_has_a_card_and_survives_saving(name, tmp_path):
    recipe = load_recipe(name)
    assert recipe.card == name and name in card_names()
    (tmp_path / "saved.yaml").write_text(recipe_yaml(recipe))
    assert load_recipe(str(tmp_path / "saved.yaml")) == recipe


def test_a_recipe_extends_another_and_overrides_win(tmp_path):
    (tmp_path / "own.yaml").write_text("extends: swin-bart-roco\ntraining: {epochs: 7, batch_size: 4}\n")
    overrides = {
        "batch-size": "2",
        "training.learning_rate": "3e-4",
        "mixed_precision": "no",
        "model.config.regional_attention": "off",
        "tower": "null",
    }
    recipe = load_recipe(str(tmp_path / "own.yaml"), overrides)
    training = recipe.training
    assert (training.epochs, training.batch_size, training.learning_rate, training.patience) == (7, 2, 3e-4, 3)
    assert (training.mixed_precision, recipe.model.tower) == ("no", None)
    assert recipe.model.config == {"regional_attention": "off", "regional_temperature": 32}


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"epocs": "3"}, "did you mean epochs"),
        ({"training.epocs": "3"}, "did you mean training.epochs"),
        ({"schedule": "cosin"}, "did you mean cosine"),
        ({"dataset": "mimic-cxr"}, "did you mean mimic_cxr"),
        ({"epochs": "many"}, "training.epochs: .*integer"),
        ({"batch_size": "0"}, "training.batch_size: .*greater than 0"),
        ({"model.config.use_frfaa": "false"}, "did you mean use_frfa"),
        ({"model.config.label_source": "guess"}, "label_source"),
        ({"flip": "0.5"}, "cache_features needs"),
        ({"cache_features": "false", "neighbours": "0"}, "or a head_learning_rate"),
        ({"model.config.finding_names": "[Hernia]"}, "finding_f1 needs"),
        ({"pooled_references": "true"}, "takes no neighbours"),
        ({"version": "2"}, "version"),
        ({"card": "adcnet-ui"}, "did you mean adcnet-iu"),
    ],
)
def test_a_wrong_key_or_value_is_named(overrides, message):
    with pytest.raises(ValueError, match=message):
        load_recipe("adcnet-iu-cpu", overrides)


@pytest.mark.parametrize(
    ("text", "message"), [("a: [", "not valid YAML"), ("- a", "mapping"), ("extends: r", "itself")]
)
def test_a_broken_recipe_file_is_named(tmp_path, text, message):
    (tmp_path / "r").write_text(text)
    with pytest.raises(ValueError, match=f"/r: .*{message}"):
        load_recipe(str(tmp_path / "r"))


def test_the_papers_rate_falls_by_a_fifth_each_epoch():
    settings = load_recipe("adcnet-iu").training
    assert [rate_factor(step, 10, settings) for step in (0, 9, 10, 25)] == pytest.approx([1, 1, 0.8, 0.64])


@pytest.mark.parametrize(("changes", "expected"), [({}, 1e-4), ({"encoder_learning_rate": "3e-4"}, 3e-4)])
def test_the_tower_the_encoder_and_the_decoder_have_their_own_rates(changes, expected):
    model = tiny_model("adcnet")
    groups = build_optimizer(model, load_recipe("adcnet-iu", changes).training).param_groups
    rates = {parameter: group["lr"] for group in groups for parameter in group["params"]}
    parts = model.encoder.tower, model.encoder.projection, model.decoder
    assert [{rates[each] for each in part.parameters()} for part in parts] == [{5e-5}, {expected}, {1e-4}]


def test_a_head_that_learns_on_has_its_own_rate():
    model = tiny_model("adcnet", label_grid=1)
    groups = build_optimizer(model, load_recipe("adcnet-mimic-claims").training).param_groups
    rates = {parameter: group["lr"] for group in groups for parameter in group["params"]}
    assert {rates[each] for each in model.encoder.label_head.parameters()} == {1e-5}


@pytest.mark.parametrize(
    ("recipe", "overrides", "reason"),
    [
        ("adcnet-iu-cpu", {"start_from": "chest-small", "tower_layers": "4"}, "brings its own tower"),
        ("swin-bart-roco", {"start_from": "caption-small", "decoder": "facebook/bart-large"}, "brings its own tower"),
        ("adcnet-iu-cpu", {"start_from": "chest-small", "lora": "4", "min_count": "1"}, "learns no new words"),
        ("adcnet-iu-cpu", {"tower_learning_rate": "1e-5"}, "the tower is frozen"),
        ("adcnet-iu-cpu", {"unfrozen_layers": "2"}, "the tower is frozen"),
        ("adcnet-iu-cpu", {"epoch_decay": "0.5"}, "the schedule is cosine"),
        ("adcnet-iu-cpu", {"subwords": "500"}, "not subwords"),
        ("adcnet-iu", {"samples": "8"}, "extra_epochs is 0"),
        ("caption-roco-cpu", {"use_labeller": "true"}, "no findings"),
        ("caption-roco-cpu", {"transplant": "mapped"}, "no embeddings"),
    ],
)
def test_an_option_that_cannot_apply_is_an_error(recipe, overrides, reason):
    with pytest.raises(ValueError, match=f"--{list(overrides)[-1]} cannot apply, since .*{reason}"):
        load_recipe(recipe, overrides)


def test_a_recipe_that_is_given_a_trained_model_no_longer_names_the_parts_that_this_brings():
    parts = load_recipe("swin-bart-roco", {"start_from": "caption-small"}).model
    assert (parts.tower, parts.decoder, parts.embeddings, parts.transplant) == (None, None, None, "raw")


def test_the_help_lists_every_recipe(capsys):
    with pytest.raises(SystemExit):
        main(["train", "--help"])
    assert set(RECIPES) <= set(capsys.readouterr().out.replace(",", " ").split())
