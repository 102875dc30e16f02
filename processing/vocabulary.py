"""A vocabulary: which claims a text can make, and the words for them. It is the built-in one, or a user's data."""

import dataclasses
import functools
import hashlib
import json
from collections.abc import Mapping
from typing import Any

from .caption_rules import DISEASE_TERMS, FACETS
from .english_cues import ENGLISH, Cues
from .finding_rules import CHEXPERT_LABELS, CHEXPERT_ONLY_TERMS, FINDING_TERMS, NO_FINDING, RULES_VERSION
from .languages import Language
from .phrase_patterns import NEVER, Term, either
from .vocabulary_format import WORD_LISTS, check_definition, pattern_of

RULES_NAME = "radscribe's rules"


class Vocabulary:
    """The findings and caption claims that texts are read for. Without a `definition` it is the built-in English one.

    Attributes:
        definition: The user's data in its full form, which is what a model stores.
        name: It differs whenever the rules or the definition do. Results record it.
        findings: What a report's scores count: the 26 built-in findings, and the user's.
        labels: The keys of `label_report`: CheXpert's 14, and the user's findings.
        terms: Every finding that it can read, with its patterns.
    """

    def __init__(self, definition: Mapping[str, Any] | None = None) -> None:
        self.definition = None if definition is None else check_definition(definition)
        own = self.definition or {"language": "en", "replace": False, "findings": {}, "words": {}, "captions": {}}
        self.name = f"{RULES_NAME}, version {RULES_VERSION}"
        if self.definition:
            digest = hashlib.sha256(json.dumps(self.definition, sort_keys=True).encode()).hexdigest()
            self.name += f", with the vocabulary {digest[:8]}"
        self.language: str = own["language"]
        is_english = self.language == "en"

        self.terms = {} if own["replace"] else FINDING_TERMS | CHEXPERT_ONLY_TERMS
        self.terms |= {name: _extended(self.terms.get(name), entry) for name, entry in own["findings"].items()}
        self.findings = tuple(name for name in self.terms if name not in CHEXPERT_ONLY_TERMS or name in own["findings"])
        first = () if own["replace"] else CHEXPERT_LABELS
        self.labels = tuple(dict.fromkeys([*first, *own["findings"], NO_FINDING]))

        self.facets = {facet: dict(values) if is_english else {} for facet, values in FACETS.items()}
        self.diseases = dict(DISEASE_TERMS) if is_english else {}
        for facet, values in own["captions"].items():
            for name, phrases in values.items():
                if facet == "disease":
                    self.diseases[name] = _extended(self.diseases.get(name), {"phrases": phrases})
                else:
                    self.facets[facet][name] = either(pattern_of(phrases), self.facets[facet].get(name, NEVER))

        self.cues = _cues(ENGLISH if is_english else Cues(), own["words"])
        names = [entry["phrases"] + entry["denied_by"] for entry in own["findings"].values()]
        names += [phrases for values in own["captions"].values() for phrases in values.values()]
        self.words = Language(self.language, map(" ".join, own["words"].values()), map(" ".join, names))

    @property
    def devices(self) -> tuple[str, ...]:
        return tuple(name for name, term in self.terms.items() if term.device)

    @property
    def tracked(self) -> tuple[str, ...]:
        """The findings on which a model's text is held to its label head: all but CheXpert's catch-all for devices."""
        return tuple(name for name in self.terms if name != "Support Devices")

    def __repr__(self) -> str:
        return f"<Vocabulary: {self.name}>"


def vocabulary_of(definition: Mapping[str, Any] | None = None) -> Vocabulary:
    """One shared object for each definition, so that its patterns are compiled once."""
    return _shared(json.dumps(definition, sort_keys=True))


@functools.lru_cache(maxsize=16)
def _shared(definition: str) -> Vocabulary:
    return Vocabulary(json.loads(definition))


def _extended(term: Term | None, entry: Mapping[str, Any]) -> Term:
    term = term or Term(NEVER)
    return dataclasses.replace(
        term,
        phrases=either(pattern_of(entry["phrases"]), term.phrases),
        near_misses=either(pattern_of(entry.get("except", ())), term.near_misses),
        denials=either(pattern_of(entry.get("denied_by", ())), term.denials),
        **{key: entry[key] for key in ("sided", "device") if key in entry},
    )


def _cues(base: Cues, words: Mapping[str, list[str]]) -> Cues:
    fields = {WORD_LISTS[name]: phrases for name, phrases in words.items()}
    return dataclasses.replace(
        base, **{key: either(pattern_of(own), getattr(base, key)) for key, own in fields.items()}
    )
