"""Starting a model from BART's decoder, and from another model's word embeddings."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.nn import functional as F
from transformers import PreTrainedConfig, PreTrainedModel, PreTrainedTokenizerBase

_BART_NAMES = {
    r"^embed_tokens": "embeddings.words",
    r"^embed_positions": "embeddings.positions",
    r"^layernorm_embedding": "embeddings.norm",
    r"self_attn(_layer(?=_norm))?": "self_attention",
    r"encoder_attn(_layer(?=_norm))?": "cross_attention",
    r"final_layer_norm": "feed_forward_norm",
    r"\.(fc[12])": r".feed_forward.\1",
}
_BART_POSITION_OFFSET = 2  # BART never uses the first two rows of its position table
_BART_MEMORY_SCALE = 0.1  # BART-base's encoder gives values of about 0.15, and a new projection of about 0.7
_SPECIAL_IDS = ("bos_token_id", "eos_token_id", "pad_token_id", "unk_token_id", "mask_token_id")
_MOST_TEXTS = 20_000  # enough to see how the frequent tokens are spelled


def bart_sizes(bart: PreTrainedConfig) -> dict[str, Any]:
    """The config's entries that a BART checkpoint fixes."""
    if bart.model_type != "bart" or bart.scale_embedding or bart.activation_function != "gelu":
        raise ValueError(f"{bart.name_or_path}: the decoder must be a BART model with GELU and unscaled embeddings")
    return {
        "hidden_size": bart.d_model,
        "intermediate_size": bart.decoder_ffn_dim,
        "num_attention_heads": bart.decoder_attention_heads,
        "decoder_layers": bart.decoder_layers,
        "max_position_embeddings": bart.max_position_embeddings,
    }


def load_bart_decoder(model: PreTrainedModel, bart: PreTrainedModel) -> None:
    """Copy BART's decoder, all but its word embeddings, which one of the functions below sets.

    The projection is scaled down, or its random output would drown the text in the pretrained layers.
    """
    weights = {}
    for name, tensor in bart.decoder.state_dict().items():
        if not name.endswith("k_proj.bias"):  # it cancels in the softmax, so the outputs stay the same
            for pattern, replacement in _BART_NAMES.items():
                name = re.sub(pattern, replacement, name)
            weights[name] = tensor
    weights["embeddings.positions.weight"] = weights["embeddings.positions.weight"][_BART_POSITION_OFFSET:]
    weights["embeddings.words.weight"] = model.get_input_embeddings().weight
    model.decoder.load_state_dict(weights)
    with torch.no_grad():
        model.get_parameter("encoder.projection.weight").mul_(_BART_MEMORY_SCALE)


@torch.no_grad()
def transplant_embeddings(
    model: PreTrainedModel, donor: PreTrainedModel, pieces: Mapping[int, Sequence[int]] | None = None
) -> None:
    """Give `model` the word embeddings of `donor`, whose tokenizer it must use.

    Args:
        pieces: For each token added to that tokenizer, the ids that it was split into. It starts at their mean.
    """
    table, source = model.get_input_embeddings().weight, donor.get_input_embeddings().weight
    if table.shape[1] != source.shape[1]:
        raise ValueError(
            f"{donor.name_or_path}: its embeddings are {source.shape[1]} wide, and the decoder is {table.shape[1]}"
        )
    shared = min(len(table), len(source))  # some checkpoints pad their table beyond the tokenizer's size
    table[:shared] = source[:shared]
    for token_id, piece_ids in (pieces or {}).items():
        table[token_id] = source[list(piece_ids)].mean(0)


@torch.no_grad()
def respell_embeddings(
    model: PreTrainedModel,
    tokenizer: PreTrainedTokenizerBase,
    bart: PreTrainedModel,
    bart_tokenizer: PreTrainedTokenizerBase,
    texts: Sequence[str],
) -> None:
    """Start each token of another tokenizer among its pieces in BART's table, which BART's layers can read.

    It gets their mean direction, in which the first piece counts twice since that is what BART would predict. It also
    gets their length: a plain mean never scores above the best of its pieces, so the token would never be written.
    """
    pieces = bart_tokenizer(_spellings(tokenizer, texts), add_special_tokens=False)["input_ids"]
    for name in _SPECIAL_IDS:
        if None not in (own := getattr(tokenizer, name), theirs := getattr(bart_tokenizer, name)):
            pieces[own] = [theirs]
    table, source = model.get_input_embeddings().weight, bart.get_input_embeddings().weight
    centre = source.mean(0)
    for token, ids in enumerate(pieces):
        if ids:
            rows = source[ids] - centre
            table[token] = centre + F.normalize(rows[0] + rows.sum(0), dim=0) * rows.norm(dim=1).mean()


def _spellings(tokenizer: PreTrainedTokenizerBase, texts: Sequence[str]) -> list[str]:
    """Each token as the texts most often write it. BART tells " CT" from " ct", and "." from " ."."""
    seen: defaultdict[int, Counter[str]] = defaultdict(Counter)
    texts = list(texts[:_MOST_TEXTS])
    encoded = tokenizer(texts, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
    for text, ids, spans in zip(texts, encoded["input_ids"], encoded["offset_mapping"], strict=True):
        for token, (start, end) in zip(ids, spans, strict=True):
            seen[token][" " * (start == 0 or text[start - 1].isspace()) + text[start:end]] += 1
    word = tokenizer.tokenize("a")[:1]  # after a word, a token shows whether it starts with a space
    before = len(tokenizer.convert_tokens_to_string(word))
    return [
        seen[token].most_common(1)[0][0]
        if token in seen
        else tokenizer.convert_tokens_to_string([*word, name])[before:]
        for token, name in enumerate(tokenizer.convert_ids_to_tokens(range(len(tokenizer))))
    ]
