"""How a model's texts are worded, and a reference less what no image shows."""

import re
from collections.abc import Iterable, Mapping
from typing import Self

from pydantic import BaseModel

from radscribe.modeling import RadscribeConfig
from radscribe.modeling.claim_codes import NOT_CLAIMED, SIDES, ZONES
from radscribe.processing.checker import NOTHING_RULED_OUT, denial_for, place_words, plain_caption, sentences_for
from radscribe.processing.reader import Claims, read_report
from radscribe.processing.text import clean_report, split_sentences
from radscribe.processing.vocabulary import Vocabulary

from .privacy import NOTIFICATION

_SAME_AS_BEFORE = re.compile(
    r"^(?:as |when )?(?:compared (?:to|with)|in comparison (?:to|with)|since) [^,]*, "
    r"|,? (?:as )?(?:compared (?:to|with)|since) [^,.]*"
    r"|\b(?:(?:grossly|largely|relatively) )?(?:stable|unchanged|persistent|new|again),? (?!(?:in|and|from|on|with)\b)"
    r"|, (?:stable|unchanged)(?: from [^,.]*)?(?=\.$)",
    re.IGNORECASE,
)


class Wording(BaseModel):
    """What a model's config stores as `wording`, so that fine-tuning and any other trainer teach it the same way.

    Args:
        plain: Each text is rewritten to say its claims in plain sentences, and nothing else.
        remove_unseen: Comparisons and notes of who was told are taken out. A report model with claims also loses
            whatever else the checker would not accept.
        least_patients: Every word that the tokenizer learned is in so many patients' texts. `None` if unknown.
    """

    plain: bool = False
    remove_unseen: bool = False
    least_patients: int | None = None

    @classmethod
    def of(cls, config: RadscribeConfig) -> Self:
        """A model that stores none has plain wording if it can write nothing else, or is a verified captioner."""
        if config.wording is not None:
            return cls.model_validate(config.wording)
        if config.capabilities.facets:
            return cls(plain=config.detail == "verified")
        return cls(plain=not getattr(config, "decoder_sees_image", True))


def _states(claims: Claims) -> dict[str, tuple[str, str | None]]:
    return {name: (claim.state, claim.side) for name, claim in claims.findings.items()}


def remove_unseen(text: str, vocabulary: Vocabulary) -> str:
    """A report without earlier studies and without who was told.

    A finding that such a sentence states is kept: without the comparing words, or else in plain wording.
    """
    kept = []
    for sentence in split_sentences(re.sub(r"\b([ap])\.m\. (?=[a-z])", r"\1m ", clean_report(text))):
        claims, is_note = read_report(sentence, vocabulary), NOTIFICATION.search(sentence)
        if not (claims.comparison or is_note):
            kept.append(sentence)
            continue
        shorter = _SAME_AS_BEFORE.sub("", sentence)
        rest = read_report(shorter, vocabulary)
        if claims.findings and not (is_note or rest.comparison) and _states(claims) == _states(rest):
            kept.append(shorter[0].upper() + shorter[1:])
            continue
        unsaid = claims.stated - read_report(" ".join(kept), vocabulary).stated
        for name in filter(unsaid.__contains__, vocabulary.tracked):
            claim = claims.findings[name]
            if sentences := sentences_for(name, claim.state == "uncertain", claim.side, vocabulary):
                long, _ = sentences
                kept.append(long)
    return " ".join(kept)


def plain_texts(facets: Mapping[str, Iterable[str]], vocabulary: Vocabulary) -> list[str]:
    """Texts that together hold every word of plain wording: for these facets, or without any for the findings."""
    if facets:
        single = [{facet: value} for facet, values in facets.items() for value in values if value != NOT_CLAIMED]
        # With a plane before it, a word also shows how it is spelt inside a sentence.
        return [plain_caption(before | claims) for claims in [{}, *single] for before in ({}, {"plane": "axial"})]
    texts = [NOTHING_RULED_OUT, "Possible and may be."]
    texts += [f"It lies {place_words(side, zone)}." for side in SIDES for zone in ZONES if side or zone]
    texts += filter(None, (denial_for(name, vocabulary) for name in (*vocabulary.terms, *vocabulary.groups)))
    for name in vocabulary.terms:
        for side in SIDES:
            texts += sentences_for(name, False, side, vocabulary) or ()
            texts += sentences_for(name, True, side, vocabulary) or ()
    return texts
