"""From a recipe and the training studies to a model and its processor, ready for the first step."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from transformers import GenerationConfig, PreTrainedModel, PreTrainedTokenizerBase

from radscribe.dataset_scripts.study import Study
from radscribe.inference.pretrained import fetch_model
from radscribe.modeling.findings import label_targets
from radscribe.processing import RadscribeImageProcessor
from radscribe.processing.processing_radscribe import RadscribeProcessor
from radscribe.processing.prose import learn_casing
from radscribe.processing.tokenization_radscribe import add_domain_tokens, build_word_tokenizer, load_tokenizer
from radscribe.registration import FAMILIES

from .batches import label_row
from .labelling import finding_settings, vocabulary_for
from .recipe import ModelSection, Recipe
from .transplant import bart_sizes, load_bart_decoder, respell_embeddings, transplant_embeddings


def finding_names(parts: ModelSection) -> list[str]:
    """The labels that the model learns, if it learns any."""
    if not parts.capabilities.findings:
        return []
    chosen = {key: value for key, value in (finding_settings(parts) | parts.config).items() if key == "finding_names"}
    return list(FAMILIES[parts.type].config(**chosen).thresholds)


def assemble(recipe: Recipe, studies: Sequence[Study]) -> tuple[PreTrainedModel, RadscribeProcessor]:
    processor_class = FAMILIES[recipe.model.type].processor
    parts = recipe.model
    tower = fetch_model(parts.tower, layers=parts.tower_layers) if parts.tower else None
    bart, donor = (fetch_model(name) if name else None for name in (parts.decoder, parts.embeddings))
    donor = donor or bart

    texts = [processor_class.clean_text(study.text) for study in studies]
    tokenizer = load_tokenizer(donor.name_or_path) if donor else build_word_tokenizer(texts, recipe.text.min_count)
    pieces = None
    if recipe.text.domain_tokens:
        pieces = add_domain_tokens(tokenizer, texts, recipe.text.domain_tokens, recipe.text.min_count)

    fixed: dict[str, Any] = {"vocab_size": len(tokenizer), **_special_ids(tokenizer)}
    if tower is not None:
        fixed["vision_config"] = tower.config
    if bart is not None:
        fixed |= bart_sizes(bart.config)
    for key in fixed.keys() & parts.config.keys():
        if parts.config[key] != fixed[key]:
            raise ValueError(f"model.config.{key} is {parts.config[key]}, but the model's parts fix it at {fixed[key]}")
    usual = finding_settings(parts) | ({"repeat_start_token": True} if bart is not None else {})
    model = build_model(recipe, usual | parts.config | fixed, tokenizer, studies)
    if tower is not None:
        model.encoder.tower.backbone.load_state_dict(tower.state_dict())
    if bart is not None:
        load_bart_decoder(model, bart)
    if bart is not None and parts.mapped_donor:
        respell_embeddings(model, tokenizer, bart, load_tokenizer(bart.name_or_path), texts)
    elif donor is not None:
        transplant_embeddings(model, donor, pieces)
    return model, build_processor(recipe, tokenizer, texts)


def build_processor(recipe: Recipe, tokenizer: PreTrainedTokenizerBase, texts: Sequence[str]) -> RadscribeProcessor:
    keeps_case = tokenizer.tokenize("CT") != tokenizer.tokenize("ct")
    return FAMILIES[recipe.model.type].processor(
        RadscribeImageProcessor(**recipe.images.model_dump()),
        tokenizer,
        max_text_length=recipe.text.max_tokens,
        casing={} if keeps_case else learn_casing(texts),
        vocabulary=vocabulary_for(recipe.model).definition,
    )


def build_model(
    recipe: Recipe, settings: dict[str, Any], tokenizer: PreTrainedTokenizerBase, studies: Sequence[Study]
) -> PreTrainedModel:
    """A model with random weights, from its config's `settings`."""
    config_class, model_class, _ = FAMILIES[recipe.model.type]
    config = config_class(**settings)
    if getattr(config, "finding_frequencies", ()) is None:
        labels = torch.tensor([label_row(study, config.finding_names) for study in studies])
        present, counted = label_targets(labels, config)
        config.finding_frequencies = (present.sum(0) / counted.sum(0).clamp(min=1)).tolist()
    room = getattr(config, "max_position_embeddings", math.inf) - getattr(config, "repeat_start_token", False)
    if recipe.text.max_tokens > room:
        raise ValueError(f"text.max_tokens is above the {room} that the decoder holds")
    model: PreTrainedModel = model_class(config)
    model.generation_config = _generation_config(recipe, tokenizer)
    return model


def _special_ids(tokenizer: PreTrainedTokenizerBase) -> dict[str, int]:
    return {name: getattr(tokenizer, name) for name in ("pad_token_id", "bos_token_id", "eos_token_id")}


def _generation_config(recipe: Recipe, tokenizer: PreTrainedTokenizerBase) -> GenerationConfig:
    return GenerationConfig(
        **recipe.generation.model_dump(),
        **_special_ids(tokenizer),
        decoder_start_token_id=tokenizer.bos_token_id,
        max_length=recipe.text.max_tokens + 1,  # with the start token
        suppress_tokens=sorted(set(tokenizer.all_special_ids) - {tokenizer.eos_token_id}),
    )
