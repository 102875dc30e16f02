"""From a plan and the training studies to a new model and its processor, ready for the first step."""

import logging
import math
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from timm.models import group_parameters
from torch import nn
from transformers import GenerationConfig, PreTrainedModel, PreTrainedTokenizerBase

from radscribe.dataset_scripts.study import Study
from radscribe.inference.pretrained import fetch_config, fetch_model, plain_layers
from radscribe.modeling import RadscribeModel
from radscribe.modeling.adcnet_claims import label_targets
from radscribe.modeling.layers import VisionTower
from radscribe.processing import RadscribeImageProcessor
from radscribe.processing.processing_radscribe import RadscribeProcessor
from radscribe.processing.text import SECTION_MARK, has_decimal_commas, learn_casing
from radscribe.registration import FAMILIES

from .plan import Plan
from .recipe import ModelSection, Recipe, TextSection
from .targets.labels import label_row
from .targets.privacy import without_rare_words
from .targets.tokenizers import (
    add_domain_tokens,
    add_section_mark,
    build_subword_tokenizer,
    build_word_tokenizer,
    load_tokenizer,
)
from .targets.wording import plain_texts
from .transplant import (
    FACTORED_CONFIG,
    bart_pieces,
    bart_sizes,
    factor_embeddings,
    load_bart_decoder,
    respell_embeddings,
    transplant_embeddings,
)

_LAYER_NUMBER = re.compile(r"\b(?:layers?|stages)\.(\d+)\.")

logger = logging.getLogger(__name__)


class TrainingTexts(NamedTuple):
    """All that the model will read or write. Only `shared`, which lacks the rare words, may give it a vocabulary."""

    whole: list[str]
    shared: list[str]


def training_texts(plan: Plan, studies: Sequence[Study]) -> TrainingTexts:
    recipe, clean = plan.recipe, FAMILIES[plan.recipe.model.type].processor.clean_text
    written = [(study.text, study.group) for study in studies]
    if plan.setting("use_context"):
        written += [(study.indication, study.group) for study in studies]
    texts = [clean(text) for text, _ in written if text]
    patients = [patient for text, patient in written if text]
    is_reworded = recipe.text.plain_wording or (recipe.text.remove_unseen and plan.findings and plan.setting("claims"))
    plain = plain_texts(plan.setting("facets") or {}, plan.vocabulary) if is_reworded else []
    plain *= recipe.text.min_count  # so that each of their words is frequent
    return TrainingTexts(texts + plain, without_rare_words(texts, patients) + plain)


def assemble(plan: Plan, studies: Sequence[Study]) -> tuple[RadscribeModel, RadscribeProcessor]:
    """A new model, from random weights and the pretrained parts that the recipe names."""
    parts, text = plan.recipe.model, plan.recipe.text
    tower = _fetch_tower(parts.tower, parts) if parts.tower else None
    bart = fetch_model(parts.decoder) if parts.decoder else None
    donor = fetch_model(parts.embeddings) if parts.embeddings else bart

    texts = training_texts(plan, studies)
    tokenizer = load_tokenizer(donor.name_or_path) if donor else _new_tokenizer(text, texts.shared)
    if text.sections:
        add_section_mark(tokenizer)
    added = add_domain_tokens(tokenizer, texts.shared, text.domain_tokens, text.min_count) if text.domain_tokens else {}

    usual = {"repeat_start_token": True} if bart else {}
    settings = usual | plan.settings | _fixed_settings(parts, tokenizer, tower, bart)
    model = build_model(plan.recipe, settings, tokenizer, studies)
    if tower:
        model.encoder.tower.backbone.load_state_dict(tower.state_dict())
        _check_image_size(model.encoder.tower, plan.recipe)
    if bart:
        load_bart_decoder(model, bart)
    if bart and parts.mapped_donor:
        spelled = bart_pieces(tokenizer, load_tokenizer(bart.name_or_path), texts.whole)
        if parts.transplant == "factored":
            factor_embeddings(model, bart, spelled, tokenizer, texts.whole)
        else:
            respell_embeddings(model, bart, spelled)
    elif donor:
        transplant_embeddings(model, donor, added)
    return model, build_processor(plan, tokenizer, texts)


def _fetch_tower(name: str, parts: ModelSection) -> PreTrainedModel:
    """A recipe's layers were chosen for its own tower. One error names all that this one lacks."""
    depth, features = plain_layers(fetch_config(name)), parts.config.get("feature_layers") or []
    misfits: dict[str, object] = {}
    if (parts.tower_layers or 0) > depth:
        misfits["tower_layers"] = parts.tower_layers
    if max(features, default=0) > min(depth, parts.tower_layers or depth):
        misfits["feature_layers"] = features
    if misfits:
        kept = f", of which tower_layers keeps {parts.tower_layers}" if 0 < (parts.tower_layers or 0) < depth else ""
        cause = f"has {depth} layers{kept}" if depth else "is not a plain Transformer of the transformers library"
        given = " and ".join(f"{key} {value}" for key, value in misfits.items())
        options = " ".join(f"--{key} null" for key in misfits)
        raise ValueError(f"{given} cannot apply, since {name} {cause}; {options} takes its last output")
    return fetch_model(name, layers=parts.tower_layers)


@torch.no_grad()
def _check_image_size(tower: VisionTower, recipe: Recipe) -> None:
    name, side, was_training = recipe.model.tower, recipe.images.crop_size, tower.training
    try:
        features = tower.eval().feature_map(torch.zeros(1, 3, side, side))
    except (AssertionError, RuntimeError, ValueError) as error:  # each library refuses a size in its own way
        raise ValueError(f"images.crop_size {side} does not fit {name}: {str(error).splitlines()[0]}") from error
    tower.train(was_training)
    if (regions := math.isqrt(features.numel() // tower.width)) < tower.grid:
        logger.warning(
            "region_grid is %d, and %s gives only %d regions a side, which are stretched to it",
            tower.grid,
            name,
            regions,
        )


def _new_tokenizer(settings: TextSection, texts: Sequence[str]) -> PreTrainedTokenizerBase:
    if settings.tokenizer == "words":
        return build_word_tokenizer(texts, settings.min_count)
    if settings.tokenizer == "subwords":
        return build_subword_tokenizer(texts, settings.subwords, settings.min_count)
    try:
        return load_tokenizer(settings.tokenizer)
    except OSError as error:
        raise OSError(f"text.tokenizer: {settings.tokenizer} is not words, subwords or a model that loads") from error


def _fixed_settings(
    parts: ModelSection, tokenizer: PreTrainedTokenizerBase, tower: PreTrainedModel | None, bart: PreTrainedModel | None
) -> dict[str, Any]:
    """The config's entries that follow from the model's parts. The recipe may not say otherwise."""
    fixed: dict[str, Any] = {"vocab_size": len(tokenizer), **_special_ids(tokenizer)}
    if tower:
        fixed["vision_config"] = tower.config
    if bart:
        fixed |= bart_sizes(bart.config)
    if parts.mapped_donor and parts.transplant == "factored":
        fixed |= FACTORED_CONFIG
    for key in fixed.keys() & parts.config.keys():
        if parts.config[key] != fixed[key]:
            raise ValueError(f"model.config.{key} is {parts.config[key]}, but the model's parts fix it at {fixed[key]}")
    return fixed


def build_processor(plan: Plan, tokenizer: PreTrainedTokenizerBase, texts: TrainingTexts) -> RadscribeProcessor:
    recipe, keeps_case = plan.recipe, tokenizer.tokenize("CT") != tokenizer.tokenize("ct")
    return FAMILIES[recipe.model.type].processor(
        RadscribeImageProcessor(**recipe.images.model_dump()),
        tokenizer,
        max_text_length=recipe.text.max_tokens,
        casing={} if keeps_case else learn_casing(texts.shared),
        vocabulary=plan.vocabulary.definition,
        sections=recipe.text.sections,
        decimal_comma=has_decimal_commas(texts.whole),
    )


def build_model(
    recipe: Recipe, settings: dict[str, Any], tokenizer: PreTrainedTokenizerBase, studies: Sequence[Study]
) -> RadscribeModel:
    """A model with random weights, from its config's `settings`."""
    family = FAMILIES[recipe.model.type]
    config = family.config(**settings)
    if getattr(config, "finding_frequencies", ()) is None:
        labels = torch.tensor([label_row(study, config.finding_names) for study in studies])
        present, counted = label_targets(labels, config)
        config.finding_frequencies = (present.sum(0) / counted.sum(0).clamp(min=1)).tolist()
    room = getattr(config, "max_position_embeddings", math.inf) - getattr(config, "repeat_start_token", False)
    if recipe.text.max_tokens > room:
        raise ValueError(f"text.max_tokens is above the {room} that the decoder holds")
    model: RadscribeModel = family.model(config)
    model.generation_config = _generation_config(recipe, tokenizer)
    return model


def freeze_lower_layers(tower: VisionTower, unfrozen: int | None) -> None:
    """Of the layers that would learn, only the last `unfrozen` still do. `None` leaves them all."""
    if unfrozen is None or not tower.is_trainable:
        return
    layers = [layer for layer in _layers_of(tower) if any(parameter.requires_grad for parameter in layer)]
    stem, *blocks = layers
    if unfrozen > len(blocks):
        raise ValueError(
            f"model.unfrozen_layers is {unfrozen}, and the tower uses {len(blocks)} layers or stages; "
            "lower it, or pass --unfrozen_layers null to train the whole tower"
        )
    for layer in (stem, *blocks[:-unfrozen]):
        nn.ParameterList(layer).requires_grad_(False)


def _layers_of(tower: VisionTower) -> list[list[nn.Parameter]]:
    """The stem or the embeddings, and then each layer or stage. A final norm goes with the last."""
    if tower.is_timm:
        network = tower.backbone.timm_model
        return list(group_parameters(network, network.group_matcher(coarse=True), return_values=True).values())
    layers: dict[str, list[nn.Parameter]] = {}
    current = "stem"
    for name, parameter in tower.backbone.named_parameters():
        if number := _LAYER_NUMBER.search(name):
            current = number[1]
        layers.setdefault(current, []).append(parameter)
    return list(layers.values())


def _special_ids(tokenizer: PreTrainedTokenizerBase) -> dict[str, int]:
    return {name: getattr(tokenizer, name) for name in ("pad_token_id", "bos_token_id", "eos_token_id")}


def _generation_config(recipe: Recipe, tokenizer: PreTrainedTokenizerBase) -> GenerationConfig:
    mark = tokenizer.get_vocab().get(SECTION_MARK)
    written = {tokenizer.eos_token_id, mark if recipe.text.sections else None}
    return GenerationConfig(
        **recipe.generation.model_dump(),
        **_special_ids(tokenizer),
        decoder_start_token_id=tokenizer.bos_token_id,
        max_length=recipe.text.max_tokens + 1,  # with the start token
        suppress_tokens=sorted({*tokenizer.all_special_ids, mark} - written - {None}),
    )
