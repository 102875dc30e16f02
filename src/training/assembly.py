"""From a recipe and the training studies to a model and its processor, ready for the first step."""

from collections.abc import Sequence
from typing import Any

import torch
from transformers import GenerationConfig, PreTrainedModel, PreTrainedTokenizerBase

from radscribe.modeling import ADCNetConfig
from radscribe.modeling.findings import label_targets
from radscribe.modeling.pretrained_parts import bart_sizes, fetch_model, load_bart_decoder, transplant_embeddings
from radscribe.processing import RadscribeImageProcessor
from radscribe.processing.processing_radscribe import RadscribeProcessor
from radscribe.processing.prose import learn_casing
from radscribe.processing.tokenization_radscribe import add_domain_tokens, build_word_tokenizer, load_tokenizer
from radscribe.registration import FAMILIES

from .batches import Study
from .recipe import Recipe


def finding_names(recipe: Recipe) -> list[str] | None:
    """The labels that the recipe's model learns, if it learns any."""
    return ADCNetConfig(**recipe.model.config).finding_names if recipe.model.type == "adcnet" else None


def assemble(recipe: Recipe, studies: Sequence[Study]) -> tuple[PreTrainedModel, RadscribeProcessor]:
    config_class, model_class, processor_class = FAMILIES[recipe.model.type]
    parts = recipe.model
    tower, bart, donor = (
        fetch_model(name) if name else None for name in (parts.tower, parts.decoder, parts.embeddings)
    )
    donor = donor or bart

    texts = [processor_class.clean_text(study.text) for study in studies]
    tokenizer = load_tokenizer(donor.name_or_path) if donor else build_word_tokenizer(texts, recipe.text.min_count)
    pieces = None
    if recipe.text.domain_tokens:
        pieces = add_domain_tokens(tokenizer, texts, recipe.text.domain_tokens, recipe.text.min_count)
    keeps_case = tokenizer.tokenize("CT") != tokenizer.tokenize("ct")
    processor = processor_class(
        RadscribeImageProcessor(**recipe.images.model_dump()),
        tokenizer,
        max_text_length=recipe.text.max_tokens,
        casing={} if keeps_case else learn_casing(texts),
    )

    fixed: dict[str, Any] = {"vocab_size": len(tokenizer), **_special_ids(tokenizer)}
    if tower is not None:
        fixed["vision_config"] = tower.config
    if bart is not None:
        fixed |= bart_sizes(bart.config)
    for key in fixed.keys() & parts.config.keys():
        if parts.config[key] != fixed[key]:
            raise ValueError(f"model.config.{key} is {parts.config[key]}, but the model's parts fix it at {fixed[key]}")
    config = config_class(**(parts.config | fixed))
    if isinstance(config, ADCNetConfig) and config.finding_frequencies is None:
        present, counted = label_targets(torch.tensor([study.labels for study in studies]), config)
        config.finding_frequencies = (present.sum(0) / counted.sum(0).clamp(min=1)).tolist()

    model: PreTrainedModel = model_class(config)
    if tower is not None:
        model.encoder.tower.backbone.load_state_dict(tower.state_dict())
    if bart is not None:
        load_bart_decoder(model, bart)
    if donor is not None:
        transplant_embeddings(model, donor, pieces)
    if parts.freeze_tower:
        model.encoder.tower.requires_grad_(False)
    model.generation_config = _generation_config(recipe, tokenizer)
    return model, processor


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
