"""Starting from a trained model, whole or with a low-rank adapter.

It keeps what it knows, and gains the new data's words and findings.
"""

import logging
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedTokenizerBase

from radscribe.dataset_scripts.study import Study
from radscribe.inference.adapters import import_peft, weights_digest
from radscribe.inference.loading import load_model, locate
from radscribe.modeling import RadscribeConfig, RadscribeModel
from radscribe.processing.processing_radscribe import RadscribeProcessor
from radscribe.starters import STARTERS, base_name

from .assembly import build_model, build_processor, training_texts
from .plan import Plan
from .targets.tokenizers import add_section_mark, extend_tokenizer

# The weights with a row for each word, and those with rows for each finding.
_BY_WORD = ("decoder.embeddings.words.weight", "lm_head.", "encoder.context.embeddings.words.weight")
_BY_FINDING = re.compile(
    r"encoder\.(label_head\.(weight|bias|probe\.|scorer_weights|side_offsets|scorers\.\d+\.(score\.|prior))"
    r"|fusion\.(anomaly_embeddings|regions_to_findings)\.|claim_tokens\.findings\.|context\.to_findings\.)"
)
_BY_DENIAL = "encoder.claim_tokens.denials.weight"
# For each switch in a config, the weights that start anew when a recipe turns it on.
_ADDED_BY = {
    "use_context": ("encoder.context.",),
    "output_bias": ("lm_head.bias",),
    "claims": ("encoder.claim_tokens.", "encoder.facet_head."),
    "decoder_sees_image": ("encoder.projection.", "encoder.layers.", "encoder.norm."),
}
_UNFITTED_THRESHOLD = 0.8
_HEAD = re.compile(r"encoder\.(label_head|facet_head\.probe)")
_MOST_UNKNOWN_WORDS = 0.05

logger = logging.getLogger(__name__)


def adapt(plan: Plan, studies: Sequence[Study]) -> tuple[RadscribeModel, RadscribeProcessor]:
    parts, text, source = plan.recipe.model, plan.recipe.text, str(plan.recipe.model.start_from)
    old, old_processor = load_model(source, torch.float32)
    tokenizer, known_words = old_processor.tokenizer, set(old_processor.tokenizer.get_vocab())

    texts, pieces = training_texts(plan, studies), dict[int, list[int]]()
    if not parts.lora:
        tokenizer, pieces = extend_tokenizer(tokenizer, texts.shared, text.min_count, text.domain_tokens)
    if text.sections or old_processor.sections:
        add_section_mark(tokenizer)
    processor = build_processor(plan, tokenizer, texts)
    # A known word keeps its spelling, which few new reports could not tell. Headings have entries of their own.
    new_spellings = {word: spelling for word, spelling in processor.casing.items() if word not in known_words}
    processor.casing = new_spellings | old_processor.casing

    settings: dict[str, Any] = old.config.to_dict()
    if plan.findings:
        settings |= _by_finding(old.config, plan.findings) | {"finding_frequencies": None}
    settings |= plan.settings | {"vocab_size": len(tokenizer), "dtype": None, "vision_config": old.config.vision_config}
    model = build_model(plan.recipe, settings, tokenizer, studies)
    if parts.lora:
        _check_for_lora(model, old, source, tokenizer, texts.whole)
    _copy_weights(model, old, source, len(known_words), pieces)
    new_words, new_findings = len(tokenizer) - len(known_words), len(plan.new_findings)
    logger.info("starting from %s, with %d new words and %d new findings", source, new_words, new_findings)
    return model, processor


@torch.no_grad()
def _copy_weights(
    model: RadscribeModel, old: RadscribeModel, source: str, known_words: int, pieces: dict[int, list[int]]
) -> None:
    stored, findings, old_findings = old.state_dict(), list(model.config.thresholds), list(old.config.thresholds)
    switched_on = [key for key in _ADDED_BY if getattr(model.config, key, False) and not getattr(old.config, key)]
    added = tuple(prefix for key in switched_on for prefix in _ADDED_BY[key])
    for name, tensor in model.state_dict().items():
        if name.startswith(added):
            continue
        if name not in stored:
            raise ValueError(f"{source}: it has no {name}, so model.config asks for another architecture")
        is_by_word, is_by_finding = name.startswith(_BY_WORD), bool(_BY_FINDING.match(name))
        first_fixed = 1 if is_by_word or is_by_finding or name == _BY_DENIAL else 0
        if tensor.shape[first_fixed:] != stored[name].shape[first_fixed:]:
            raise ValueError(f"{source}: its {name} has another size than model.config asks for")
        if is_by_word:
            _copy_words(tensor, stored[name][:known_words], pieces)
        elif is_by_finding:
            _copy_findings(tensor, findings, stored[name], old_findings)
        elif name == _BY_DENIAL:
            _copy_findings(tensor, model.config.deniable, stored[name], old.config.deniable)
        else:
            tensor.copy_(stored[name])
    if unused := sorted(stored.keys() - model.state_dict().keys()):
        logger.warning("%s: model.config leaves out %d of its weights, such as %s", source, len(unused), unused[0])


def _copy_findings(table: Tensor, findings: list[str], old: Tensor, old_findings: list[str]) -> None:
    rows, old_rows = table.unflatten(0, (len(findings), -1)), old.unflatten(0, (len(old_findings), -1))
    for place, name in enumerate(findings):
        if name in old_findings:
            rows[place] = old_rows[old_findings.index(name)]


def _by_finding(old: RadscribeConfig, names: Sequence[str]) -> dict[str, Any]:
    """The config's lists with an entry for each finding, for these findings."""

    def carried(values: Sequence[float] | None, default: float) -> list[float] | None:
        known = dict(zip(old.thresholds, values or (), strict=False))
        return [known.get(name, default) for name in names] if values else None

    entries = {"finding_thresholds": carried(list(old.thresholds.values()), _UNFITTED_THRESHOLD)}
    if not hasattr(old, "operating_points"):
        return entries
    points: dict[str, dict[str, Any]] = {}
    for name, point in old.operating_points.items():  # without their rates, which were another model's
        points[name] = {"expected_findings": point["expected_findings"]}
        if "thresholds" in point:
            points[name]["thresholds"] = carried(point["thresholds"], _UNFITTED_THRESHOLD)
    calibration = {
        "finding_scales": carried(old.finding_scales, 1.0),
        "finding_offsets": carried(old.finding_offsets, 0.0),
    }
    return entries | calibration | {"operating_points": points}


def _copy_words(table: Tensor, old: Tensor, pieces: dict[int, list[int]]) -> None:
    """A new word starts near the mean of its pieces or of all words, so that it does not upset the known ones."""
    table[: len(old)] = old
    for token in range(len(old), len(table)):
        table[token] = old[pieces[token]].mean(0) if token in pieces else old.mean(0) + 0.1 * table[token]


def _check_for_lora(
    model: RadscribeModel, base: RadscribeModel, name: str, tokenizer: PreTrainedTokenizerBase, texts: Sequence[str]
) -> None:
    """An adapter changes what a model's weights do, and cannot give it more of them."""
    ours, theirs = ({key: tensor.shape for key, tensor in each.state_dict().items()} for each in (model, base))
    if ours != theirs or list(model.config.thresholds) != list(base.config.thresholds):
        raise ValueError(f"{name}: lora cannot add findings, sections or parts to it; train without lora")
    tokens = [token for row in tokenizer(list(texts) or [""], verbose=False)["input_ids"] for token in row]
    unknown = tokens.count(tokenizer.unk_token_id) / max(len(tokens), 1)
    if unknown > _MOST_UNKNOWN_WORDS:
        logger.warning("%s lacks %.0f%% of the training words, and lora adds none", name, 100 * unknown)


def add_lora(model: RadscribeModel, rank: int, base: str) -> None:
    """In place. Each linear layer that would learn gets an adapter, and the heads learn whole, if they would at all."""
    peft, modules = import_peft(), dict(model.named_modules())
    heads = [name for name in modules if _HEAD.fullmatch(name)]
    fitted = [name for name in heads if not any(weight.requires_grad for weight in modules[name].parameters())]
    layers = [
        name
        for name, module in modules.items()
        if isinstance(module, nn.Linear) and module.weight.requires_grad and name != "lm_head" and not _HEAD.match(name)
    ]
    settings = peft.LoraConfig(r=rank, lora_alpha=2 * rank, target_modules=layers, modules_to_save=heads or None)
    peft.inject_adapter_in_model(settings, model)
    source = Path(locate(base))
    settings.base_model_name_or_path = base
    if source.is_dir():
        settings.base_model_name_or_path = base_name(source if base in STARTERS else source.resolve())
    model.config.base_digest = weights_digest(locate(base))
    for name in fitted:
        model.get_submodule(name).requires_grad_(False)
