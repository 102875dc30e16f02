"""From generated ids to prose, and from an indication to ids, with NumPy alone."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .prose import to_prose
from .sections import SECTION_MARK, SECTIONS
from .text_cleaning import REDACTED
from .vocabulary import Vocabulary, vocabulary_of

_MOST_CONTEXT_TOKENS = 48


class TokenText:
    """The part of `RadscribeProcessor` that needs no torch. That class describes the settings."""

    tokenizer: Any
    casing: dict[str, str]
    vocabulary: dict[str, Any] | None
    sections: bool
    decimal_comma: bool

    def get_vocabulary(self) -> Vocabulary:
        return vocabulary_of(self.vocabulary)

    def prose(self, token_ids: Sequence[int], **kwargs: Any) -> str:
        return " ".join(filter(None, self.decode_sections(token_ids, **kwargs).values()))

    def decode_sections(self, token_ids: Any, **kwargs: Any) -> dict[str, str]:
        """One sequence as the prose of its `findings` and its `impression`. Without sections, all is the first."""
        listed = token_ids.tolist() if hasattr(token_ids, "tolist") else token_ids
        ids = [int(token) for token in listed if token >= 0]
        mark = self.tokenizer.convert_tokens_to_ids(SECTION_MARK) if self.sections else None
        end = ids.index(mark) if mark in ids else len(ids)
        texts = (self.tokenizer.decode(part, skip_special_tokens=True, **kwargs) for part in (ids[:end], ids[end:]))
        return {
            name: to_prose(text, self.casing, self.decimal_comma) for name, text in zip(SECTIONS, texts, strict=True)
        }

    def context_array(self, indications: Sequence[str]) -> np.ndarray:
        """The first tokens of each indication, padded with -100."""
        rows = self._token_ids([" ".join(own.replace(SECTION_MARK, " ").split()) for own in indications])
        width = min(max(map(len, rows)), _MOST_CONTEXT_TOKENS)
        return np.array([[*row, *[-100] * width][:width] for row in rows], np.int64)

    def _token_ids(self, texts: Sequence[str]) -> list[list[int]]:
        # A redacted word keeps its place as the unknown token, which is never generated. Deleting it would
        # teach the model broken sentences.
        texts = [REDACTED.sub(self.tokenizer.unk_token, text) for text in texts]
        return self.tokenizer(texts, add_special_tokens=False, verbose=False)["input_ids"]
