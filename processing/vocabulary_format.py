"""A vocabulary as users write it and as a model stores it: plain phrases in nested lists. See docs/vocabulary.md."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from .caption_rules import FACETS
from .finding_rules import CHEXPERT_ONLY_TERMS, FINDING_TERMS, NO_FINDING
from .languages import joining_words
from .phrase_patterns import either, gap
from .plain_text import plain_text

VOCABULARY_FORMAT_VERSION = 1

# The lists under `words`, each with the field of `Cues` that it adds to.
WORD_LISTS = {name: name for name in ("denial", "denial_after", "hedge", "hedge_after", "history", "unchanged")}
WORD_LISTS |= {name: name for name in ("left", "right", "both", "comparison", "background_headings", "report_headings")}
WORD_LISTS |= {"but": "clause_break", "and": "and_words", "or": "or_words"}

_MOST_PHRASES, _LONGEST_PHRASE, _MOST_GAPS = 5000, 100, 2
_PHRASE_WORD = re.compile(r"\*?\w+(?:['/]\w+)*\*?")


def check_definition(given: Any) -> dict[str, Any]:
    """The definition in its full form, with every phrase as the reader sees text. `ValueError` names what is wrong."""
    entries = _mapping(given, "the vocabulary", ("version", "language", "replace", "findings", "words", "captions"))
    if str(entries.get("version", VOCABULARY_FORMAT_VERSION)) != str(VOCABULARY_FORMAT_VERSION):
        raise ValueError(f"its version is {entries['version']}, and this radscribe reads {VOCABULARY_FORMAT_VERSION}")
    if not (code := re.fullmatch(r"([a-z]{2,3})(?:[-_]\w+)?", str(entries.get("language", "en")).strip().lower())):
        raise ValueError(f"language must be a code such as en or de, not {entries['language']!r}")
    language = code[1]
    replace = _flag(entries.get("replace", language != "en"), "replace")
    if language != "en" and not replace:
        raise ValueError("replace must be true, since the built-in findings are English")

    findings = {name: _finding(entry, name) for name, entry in _mapping(entries.get("findings"), "findings").items()}
    _check_names(list(findings), () if replace else [*FINDING_TERMS, *CHEXPERT_ONLY_TERMS])
    words = _lists(entries.get("words"), "words", WORD_LISTS)
    if language != "en":
        words = {key: own for key, own in zip(("and", "or"), joining_words(language), strict=True) if own} | words
        if missing := [name for name in ("denial", "or") if name not in words]:
            raise ValueError(f"words.{missing[0]} is needed, since the built-in words are English")
    facets = _mapping(entries.get("captions"), "captions", (*FACETS, "disease"))
    captions = {facet: _lists(values, f"captions.{facet}") for facet, values in facets.items()}
    if not (findings or any(captions.values())) and (replace or not words):
        raise ValueError("it lists no findings")

    lists = [*words.values(), *(own for values in captions.values() for own in values.values())]
    lists += [entry[key] for entry in findings.values() for key in ("phrases", "except", "denied_by")]
    if sum(map(len, lists)) > _MOST_PHRASES:
        raise ValueError(f"it has more than {_MOST_PHRASES} phrases")
    parts = {"language": language, "replace": replace, "findings": findings, "words": words, "captions": captions}
    return {"version": VOCABULARY_FORMAT_VERSION, **parts}


def pattern_of(phrases: Sequence[str]) -> str:
    """`*` stands for the rest of a word, and `...` for up to three words. The longest phrase wins."""

    def one(phrase: str) -> str:
        words = (gap(3) if word == "..." else re.escape(word) + "[ -]" for word in phrase.split())
        return "".join(words).removesuffix("[ -]").replace(r"\*", r"\w{0,30}")

    return either(*map(one, sorted(phrases, key=len, reverse=True)))


def _mapping(given: Any, place: str, keys: Collection[str] | None = None) -> dict[str, Any]:
    if given is None or given == "":
        return {}
    if not isinstance(given, Mapping) or not all(isinstance(key, str) and key.strip() for key in given):
        raise ValueError(f"{place} must hold names, each with a colon and its value")
    if keys is not None and (unknown := [key for key in given if key not in keys]):
        raise ValueError(f"{place} has no key {unknown[0]!r}; its keys are {', '.join(keys)}")
    return {" ".join(key.split()): given[key] for key in sorted(given)}


def _lists(given: Any, place: str, keys: Collection[str] | None = None) -> dict[str, list[str]]:
    return {name: _phrases(own, f"{place}.{name}") for name, own in _mapping(given, place, keys).items()}


def _finding(given: Any, name: str) -> dict[str, Any]:
    place, keys = f"findings.{name}", ("phrases", "except", "denied_by", "sided", "device")
    entry = _mapping(given if isinstance(given, Mapping) else {"phrases": given}, place, keys)
    lists = {key: _phrases(entry[key], f"{place}.{key}") if entry.get(key) else [] for key in ("except", "denied_by")}
    flags: dict[str, bool] = {key: _flag(entry[key], f"{place}.{key}") for key in ("sided", "device") if key in entry}
    return {"phrases": _phrases(entry.get("phrases"), place), **lists, **flags}


def _check_names(names: Sequence[str], built_in: Sequence[str]) -> None:
    spellings = {name.casefold(): name for name in built_in}
    for name in names:
        if name.casefold() == NO_FINDING.casefold():
            raise ValueError(f"findings.{name}: it follows from the other findings, and takes no phrases")
        if (known := spellings.setdefault(name.casefold(), name)) != name:
            raise ValueError(f"findings.{name}: write {known!r} to add to that finding, or choose another name")


def _flag(given: Any, place: str) -> bool:
    if (flag := {"true": True, "yes": True, "false": False, "no": False}.get(str(given).lower())) is None:
        raise ValueError(f"{place} must be true or false, not {given!r}")
    return flag


def _phrases(given: Any, place: str) -> list[str]:
    listed = given.split(",") if isinstance(given, str) and given.strip() else given
    if not isinstance(listed, list | tuple) or not listed or not all(isinstance(phrase, str) for phrase in listed):
        raise ValueError(f"{place} must be a list of phrases")
    phrases = []
    for phrase in listed:
        words = plain_text(phrase[: _LONGEST_PHRASE + 1]).replace("...", " ... ").replace("-", " ").split()
        if len(phrase) > _LONGEST_PHRASE or words.count("...") > _MOST_GAPS:
            raise ValueError(f"{place}: a phrase may have up to {_LONGEST_PHRASE} characters and {_MOST_GAPS} gaps")
        inner = [word for word in words[1:-1] if word != "..."]
        if not words or not all(map(_PHRASE_WORD.fullmatch, [words[0], *inner, words[-1]])):
            raise ValueError(
                f"{place}: {phrase!r} is not a phrase; write plain words, with * at a word's start or end, "
                "and ... between words"
            )
        phrases.append(" ".join(words))
    return phrases
