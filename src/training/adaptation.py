"""Starting from a trained model: what it knows is kept, and it gains the new data's words and findings."""

import logging
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from transformers import PreTrainedModel

from radscribe.dataset_scripts.study import Study
from radscribe.inference.loading import load_model
from radscribe.processing.processing_radscribe import RadscribeProcessor
from radscribe.processing.tokenization_radscribe import extend_tokenizer

from .assembly import build_model, build_processor
from .labelling import finding_settings
from .recipe import Recipe

_BY_WORD = ("decoder.embeddings.words.weight", "lm_head.weight")
_BY_FINDING = ("encoder.label_head.", "encoder.fusion.anomaly_embeddings.", "encoder.fusion.regions_to_findings.")
_UNFITTED_THRESHOLD = 0.8

logger = logging.getLogger(__name__)


def adapt(recipe: Recipe, studies: Sequence[Study]) -> tuple[PreTrainedModel, RadscribeProcessor]:
    source = str(recipe.model.start_from)
    old, old_processor = load_model(source, torch.float32)
    known = len(old_processor.tokenizer)
    if old.config.model_type != recipe.model.type:
        raise ValueError(f"{source}: its type is {old.config.model_type}, and the recipe's is {recipe.model.type}")

    texts = [old_processor.clean_text(study.text) for study in studies]
    text = recipe.text
    tokenizer, pieces = extend_tokenizer(old_processor.tokenizer, texts, text.min_count, text.domain_tokens)
    processor = build_processor(recipe, tokenizer, texts)
    processor.casing = old_processor.casing | processor.casing

    settings: dict[str, Any] = (
        old.config.to_dict()
        | recipe.model.config
        | finding_settings(recipe.model)
        | {"vocab_size": len(tokenizer), "dtype": None}
    )
    settings["vision_config"] = old.config.vision_config
    old_names = list(old.config.thresholds)
    names = settings.get("finding_names", [])
    if names:
        thresholds = [old.config.thresholds.get(name, _UNFITTED_THRESHOLD) for name in names]
        settings |= {"finding_thresholds": thresholds, "finding_frequencies": None} | recipe.model.config
    model = build_model(recipe, settings, tokenizer, studies)

    stored = old.state_dict()
    with torch.no_grad():
        for name, tensor in model.state_dict().items():
            if name not in stored:
                raise ValueError(f"{source}: it has no {name}, so model.config asks for another architecture")
            by_rows = name in _BY_WORD or name.startswith(_BY_FINDING)
            if tensor.shape[by_rows:] != stored[name].shape[by_rows:]:
                raise ValueError(f"{source}: its {name} has another size than model.config asks for")
            if name in _BY_WORD:
                _copy_words(tensor, stored[name][:known], pieces)
            elif by_rows:
                rows, old_rows = tensor.unflatten(0, (len(names), -1)), stored[name].unflatten(0, (len(old_names), -1))
                for place in (place for place, finding in enumerate(names) if finding in old_names):
                    rows[place] = old_rows[old_names.index(names[place])]
            else:
                tensor.copy_(stored[name])
    if unused := sorted(stored.keys() - model.state_dict().keys()):
        logger.warning("%s: model.config leaves out %d of its weights, such as %s", source, len(unused), unused[0])
    added = len(set(names) - set(old_names))
    logger.info("starting from %s, with %d new words and %d new findings", source, len(tokenizer) - known, added)
    return model, processor


def _copy_words(table: Tensor, old: Tensor, pieces: dict[int, list[int]]) -> None:
    """A new word starts near the mean of its pieces or of all words, so that it does not upset the known ones."""
    table[: len(old)] = old
    for token in range(len(old), len(table)):
        table[token] = old[pieces[token]].mean(0) if token in pieces else old.mean(0) + 0.1 * table[token]
