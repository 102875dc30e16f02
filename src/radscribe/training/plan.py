"""A recipe, resolved once: the model that it starts from, its vocabulary, and the findings or facets that follow."""

import dataclasses
from dataclasses import dataclass
from typing import Any

from radscribe.inference.loading import read_config
from radscribe.inference.pipelines import stored_vocabulary
from radscribe.processing.lexicon import NO_FINDING
from radscribe.processing.vocabulary import Vocabulary, vocabulary_of
from radscribe.registration import FAMILIES

from .recipe import ModelSection, Recipe


@dataclass(frozen=True)
class Plan:
    """Everything about a run that is known before any study is read.

    Args:
        base: The stored config of the model that it starts from. Empty for a new model.
        vocabulary: The recipe's, or else that model's.
        settings: The entries of the model's config that the recipe gives, or that follow from the vocabulary.
        findings: The labels that the model learns, in its order. Empty for a model without findings.
    """

    recipe: Recipe
    base: dict[str, Any]
    vocabulary: Vocabulary
    settings: dict[str, Any]
    findings: list[str]

    def setting(self, key: str) -> Any:
        """An entry of the model's config, or `None` where it has its class's default."""
        return self.settings.get(key, self.base.get(key))

    @property
    def lineage(self) -> list[str]:
        """Every data set that the model will have seen."""
        return list(dict.fromkeys([*self.base.get("trained_on", []), *self.recipe.data.datasets]))

    @property
    def new_findings(self) -> list[str]:
        """Those that the model that it starts from has not learned."""
        known = _findings_in(self.recipe.model, self.base) if self.base else []
        return [name for name in self.findings if name not in known]


def resolve(recipe: Recipe) -> Plan:
    parts = recipe.model
    base = read_config(parts.start_from) if parts.start_from else {}
    if base and base.get("model_type") != parts.type:
        raise ValueError(f"{parts.start_from}: its type is {base.get('model_type')}, and the recipe's is {parts.type}")
    if parts.start_from and parts.vocabulary is None:
        vocabulary = stored_vocabulary(parts.start_from)
    else:
        vocabulary = vocabulary_of(parts.vocabulary)

    derived: dict[str, Any] = {}
    if parts.capabilities.findings:
        derived = _finding_settings(parts, base, vocabulary)
    elif parts.capabilities.facets and parts.config.get("claims") and not (base | parts.config).get("facets"):
        derived = {"facets": vocabulary.head_facets, "facet_needs": vocabulary.facet_needs}
    settings = derived | parts.config
    return Plan(recipe, base, vocabulary, settings, _findings_in(parts, settings))


def _finding_settings(parts: ModelSection, base: dict[str, Any], vocabulary: Vocabulary) -> dict[str, Any]:
    given = base | parts.config
    names = _findings_in(parts, given)
    if "finding_names" not in parts.config:
        if parts.config.get("claims") and not base:
            names = [*vocabulary.terms, NO_FINDING]
        elif parts.vocabulary and parts.vocabulary["replace"]:
            names = list(vocabulary.labels)
        elif parts.vocabulary:
            names = list(dict.fromkeys([*names, *parts.vocabulary["findings"]]))

    devices = {*vocabulary.devices, *vocabulary_of().devices, *base.get("device_findings", ())}
    settings = {"finding_names": names, "device_findings": [name for name in names if name in devices]}
    if given.get("claims") and (base.get("deniable") or not base.get("claims")):
        groups = [name for name, group in vocabulary.groups.items() if group <= set(names)]
        settings["deniable"] = [name for name in (*names, *groups) if name != NO_FINDING]
    if given.get("claims") or given.get("region_scorers"):
        sided = {name for name, term in vocabulary.terms.items() if term.sided}
        settings["sided_findings"] = [name for name in names if name in sided]
    fields = {field.name for field in dataclasses.fields(FAMILIES[parts.type].config)}
    return {key: value for key, value in settings.items() if key in fields}


def _findings_in(parts: ModelSection, settings: dict[str, Any]) -> list[str]:
    """The findings of a config with these entries. Its class has the default ones."""
    if not parts.capabilities.findings:
        return []
    chosen = {key: value for key, value in settings.items() if key == "finding_names"}
    return list(FAMILIES[parts.type].config(**chosen).thresholds)
