"""The one way from a study to a training example, for radscribe's loop and for any other trainer.

`teachable` makes a study fit to learn from, once. `Examples` then words its text and makes the tensors, for each batch.
"""

import random
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from radscribe.dataset_scripts.manifest_rows import joined_text
from radscribe.dataset_scripts.study import Study
from radscribe.modeling import RadscribeConfig
from radscribe.modeling.adcnet_claims import LIKELY, POSSIBLE, UNLIKELY, UNSURE
from radscribe.modeling.claim_codes import NO_FINDING, NOT_CLAIMED, SIDES, ZONES
from radscribe.processing.checker import plain_caption, sentences_for
from radscribe.processing.processing_radscribe import RadscribeProcessor
from radscribe.processing.reader import Claims, named_facets, read_caption, read_report
from radscribe.processing.text import SECTION_MARK, SECTIONS, join_sections
from radscribe.processing.vocabulary import Vocabulary

from .finding_edits import FindingEditor
from .labels import facet_row, label_row, with_labels
from .phrasebook import RELATED, Phrasebook
from .privacy import least_patients, without_identifiers
from .sentences import Stated
from .wording import Wording, remove_unseen

# How many findings a report is told to state, when they are drawn at random, and the chance that it may deny another.
_STATED_COUNTS = (0, 1, 1, 1, 2, 2, 2, 3, 3, 4, 5, 6, 8, 11)
_DENIABLE_SHARES = (0.1, 0.3, 0.5, 0.7, 0.85, 0.95, 1.0)
_DRAWN_SIDES, _DRAWN_ZONES = (None, None, None, "left", "right", "bilateral"), (None, None, "lower", *ZONES)
_HEDGED_SHARE, _RELATED_SHARE = 0.6, 0.3
_MOST_REPORTS = 5000  # for a phrasebook; more would add sentences that are too rare to learn
_VERIFIED_SHARE = 0.35  # these captions are short and few, and are soon learned
_DRAWN_CAPTION_SHARE, _CLAIMED_FACET_SHARE = 0.75, 0.7


def with_both_sections(study: Study) -> Study:
    """The default target is the findings alone, from which a model would unlearn the impression."""
    is_findings = study.text and study.text == study.sections.get("findings")
    return replace(study, text=joined_text(study.sections, SECTIONS)) if is_findings else study


def teachable(
    study: Study,
    findings: Sequence[str],
    vocabulary: Vocabulary,
    wording: Wording,
    *,
    known_names: Collection[str] = (),
    leave_unknown: bool = False,
) -> Study | None:
    """The study without identifiers, with its labels, and less what the wording removes.

    Args:
        findings: The labels that the model learns. Without any, the text is read as a caption.
        known_names, leave_unknown: As for `without_identifiers` and `with_labels`.

    Returns:
        `None` if its text is no report, as a placeholder or a signature alone is not.
    """
    has_text = bool(study.text)
    study = _with_edited_texts(study, lambda text: without_identifiers(text, known_names))
    study = replace(study, context={"indication": without_identifiers(study.indication, known_names)})
    if has_text:
        claims = (read_report if findings else read_caption)(study.text, vocabulary)
        if not study.text or (claims.readable and not claims.is_report):
            return None
    study = with_labels(study, findings, vocabulary, leave_unknown)
    if wording.remove_unseen:
        study = _with_edited_texts(study, lambda text: remove_unseen(text, vocabulary))
    return study


def _with_edited_texts(study: Study, edit: Callable[[str], str]) -> Study:
    sections = {name: edit(text) for name, text in study.sections.items()}
    is_both = study.text == joined_text(study.sections, SECTIONS)
    return replace(study, text=joined_text(sections, SECTIONS) if is_both else edit(study.text), sections=sections)


def target_of(study: Study, processor: RadscribeProcessor) -> str:
    """Its text, in two sections if the model writes those and the text is made of them."""
    is_whole = study.text and all(section.rstrip(".") in study.text for section in study.sections.values())
    return join_sections(study.sections) if processor.sections and study.sections and is_whole else study.text


class Example(NamedTuple):
    """The text to learn, and further inputs of the model by name."""

    text: str
    inputs: Mapping[str, Any]


class Told(NamedTuple):
    """What a decoder is to state, and the findings and broad statements that it may deny."""

    stated: Collection[Stated]
    deniable: Collection[str]


class Examples:
    """What the model of a config learns from studies, beside their images.

    A model with `claims` is told those of each text that it must write, so that it learns to say those and no others.

    Args:
        phrasebook: Of the training reports. Without one, a report that is reworded can keep only its own sentences.
    """

    def __init__(
        self, processor: RadscribeProcessor, config: RadscribeConfig, phrasebook: Phrasebook | None = None
    ) -> None:
        self.processor, self.config, self.phrasebook = processor, config, phrasebook
        self.findings, self.vocabulary = list(config.thresholds), processor.get_vocabulary()
        self.wording = Wording.of(config)
        self.rewords = bool(self.findings and config.claims and (self.wording.plain or self.wording.remove_unseen))

    def __call__(self, studies: Sequence[Study], seeds: Sequence[int] = (), epoch: int = 0) -> dict[str, Tensor]:
        """`studies` are `teachable`, with their `target_of` as text. Only `VariedExamples` uses the seeds and epoch."""
        examples = [
            self.example(replace(study, text=self.processor.clean_target(study.text)), random.Random(seed), epoch)
            for study, seed in zip(studies, seeds or range(len(studies)), strict=True)
        ]
        tensors = {name: torch.tensor([example.inputs[name] for example in examples]) for name in examples[0].inputs}
        labels = self.processor(text_target=[example.text for example in examples])["labels"]
        has_text = torch.tensor([bool(study.text) for study in studies])
        tensors["labels"] = labels.masked_fill(~has_text[:, None], -100)
        if self.findings:
            tensors["finding_labels"] = torch.tensor([label_row(study, self.findings) for study in studies])
        return tensors

    def example(self, study: Study, rng: random.Random, epoch: int) -> Example:
        if not self.config.claims:
            return Example(study.text, {})
        if self.config.capabilities.facets:
            return self._caption(study.text, rng)
        return self._report(study, rng)

    def _report(self, study: Study, rng: random.Random) -> Example:
        text, claims = study.text, read_report(study.text.replace(SECTION_MARK, " "), self.vocabulary)
        told = Told(self._stated(claims, study), claims.denied.union(claims.broad))
        if self.rewords and claims.readable and claims.is_report:
            told = self._consistent(self._varied_findings(told, rng))
            phrasebook = self.phrasebook or self._phrasebook([text], [study.group], least=1)
            text = phrasebook.report(text, *told, self.processor.sections, rng)
        return Example(text, self._inputs(told))

    def _stated(self, claims: Claims, study: Study) -> list[Stated]:
        """Where a report cannot be read for a finding, the study's label stands for it."""
        readable = {NO_FINDING, *self.vocabulary.terms} if claims.readable and claims.is_report else {NO_FINDING}
        stated = [Stated(name, code != 1) for name, code in study.labels.items() if code and name not in readable]
        for name, claim in claims.findings.items():
            if claim.is_stated:
                stated.append(Stated(name, claim.state != "present", claim.side, self._told_zone(name, claim.zone)))
        return [each for each in stated if each.name in self.findings]

    def _told_zone(self, name: str, zone: str | None) -> str | None:
        """A decoder is told only a zone that its head could give."""
        return zone if zone in ZONES and self.config.deniable and name in self.config.zone_fits else None

    def _consistent(self, told: Told) -> Told:
        """Nothing is denied that is stated."""
        names = {each.name for each in told.stated}
        stated = [each for each in told.stated if each.name in self.vocabulary.terms]
        groups, deniable = self.vocabulary.groups, set(told.deniable) - names
        deniable = {name for name in deniable if names.isdisjoint(groups.get(name, ()))}
        if self.config.deniable:
            return Told(stated, deniable.intersection(self.config.deniable))
        # Such a decoder knows only which findings are unlikely, and a broad statement follows from those.
        unlikely = deniable.union(*(groups[name] for name in deniable if name in groups))
        return Told(stated, unlikely | {name for name, group in groups.items() if group <= unlikely})

    def _inputs(self, told: Told) -> dict[str, Any]:
        is_silent = self.rewords and not self.config.deniable
        rows = {name: [UNSURE if is_silent and name not in told.deniable else UNLIKELY, 0, 0] for name in self.findings}
        for name, is_hedged, side, zone in told.stated:
            rows[name] = [POSSIBLE if is_hedged else LIKELY, SIDES.index(side), ZONES.index(zone)]
        denials = [name in told.deniable for name in self.config.deniable]
        return {"claims": list(rows.values())} | ({"denials": denials} if denials else {})

    def _phrasebook(self, texts: Sequence[str], patients: Sequence[str], least: int) -> Phrasebook:
        return Phrasebook(texts, patients, self.vocabulary, self.wording.plain, self._can_write, least)

    def _can_write(self, text: str) -> bool:
        tokenizer = self.processor.tokenizer
        return tokenizer.unk_token_id not in tokenizer.encode(text, add_special_tokens=False)

    def _caption(self, text: str, rng: random.Random) -> Example:
        named, facets = named_facets(text, self.vocabulary), self.config.facets
        claims = {facet: named[facet] for facet in facets if named.get(facet, NOT_CLAIMED) != NOT_CLAIMED}
        verified = self._verified_facets(claims, rng)
        if verified is not None:
            text, claims = plain_caption(verified), verified
        inputs = {"facet_targets": facet_row(named, facets), "claims": facet_row(claims, facets)}
        return Example(text, inputs | {"verified": verified is not None})

    def _varied_findings(self, told: Told, rng: random.Random) -> Told:
        return told

    def _verified_facets(self, claims: dict[str, str], rng: random.Random) -> dict[str, str] | None:
        return None


class VariedExamples(Examples):
    """The same with the loop's random changes, which teach the decoder to follow whatever it is told.

    Args:
        studies: The training studies, which say how common each finding is, and lend their sentences.
        edited_share: So many of the reports are edited, or if they are reworded get claims that are drawn at random.
        many_from_epoch: From this epoch on, an edit changes more findings.
    """

    def __init__(
        self,
        processor: RadscribeProcessor,
        config: RadscribeConfig,
        studies: Sequence[Study],
        edited_share: float,
        many_from_epoch: int,
    ) -> None:
        super().__init__(processor, config)
        self.edited_share, self.many_from_epoch = edited_share, many_from_epoch
        self.editor: FindingEditor | None = None
        self.chances: dict[str, float] = {}
        if self.rewords:
            reports = [study for study in studies if study.text]
            reports = reports[:: len(reports) // _MOST_REPORTS + 1]
            texts = [processor.clean_target(target_of(study, processor)) for study in reports]
            patients = [study.group for study in reports]
            self.phrasebook = self._phrasebook(texts, patients, least_patients(len(set(patients))))
            worded = [name for name in self.findings if sentences_for(name, False, None, self.vocabulary)]
            self.chances = {name: (self.phrasebook.cases[name] + 10) ** 0.25 for name in worded}
        elif edited_share and config.follows_findings:
            texts = [processor.clean_text(study.text) for study in studies]
            self.editor = FindingEditor(texts, self.findings, edited_share, self.vocabulary)

    def example(self, study: Study, rng: random.Random, epoch: int) -> Example:
        if self.editor is None:
            return super().example(study, rng, epoch)
        edit = self.editor(study.text, rng, many=epoch >= self.many_from_epoch)
        if self.config.claims:
            return super().example(replace(study, text=edit.text), rng, epoch)
        return Example(edit.text, {"findings": edit.findings})

    def _varied_findings(self, told: Told, rng: random.Random) -> Told:
        """Some reports get other findings altogether. Any may deny more or less than it does, as a head will allow."""
        stated = self._draw_findings(rng) if rng.random() < self.edited_share else told.stated
        share, groups = rng.choice(_DENIABLE_SHARES), self.vocabulary.groups
        deniable = {name for name in self.findings if rng.random() < share}
        for name, group in groups.items() if self.config.deniable else ():
            if group <= deniable if len(group) == 1 else rng.random() < share:
                deniable.add(name)
        return Told(stated, deniable)

    def _draw_findings(self, rng: random.Random) -> list[Stated]:
        if not self.chances:
            return []
        names = rng.choices(list(self.chances), list(self.chances.values()), k=rng.choice(_STATED_COUNTS))
        for group in RELATED:
            if not set(group).isdisjoint(names) and rng.random() < _RELATED_SHARE:
                names.append(rng.choice(group))
        if not set(self.vocabulary.devices).isdisjoint(names) and rng.random() < 0.5:
            names += [name for name in self.vocabulary.devices if name not in self.vocabulary.tracked]
        stated = []
        for name in filter(self.chances.__contains__, dict.fromkeys(names)):
            side = rng.choice(_DRAWN_SIDES) if self.vocabulary.terms[name].sided else None
            zone = self._told_zone(name, rng.choice(_DRAWN_ZONES))
            stated.append(Stated(name, rng.random() < _HEDGED_SHARE, side, zone))
        return stated

    def _verified_facets(self, claims: dict[str, str], rng: random.Random) -> dict[str, str] | None:
        """The claims of a verified caption, if this example is to be one."""
        if not self.wording.plain or rng.random() >= _VERIFIED_SHARE:
            return None
        if rng.random() >= _DRAWN_CAPTION_SHARE:
            return claims
        return draw_facets(self.config.facets, self.config.facet_needs, rng)


def draw_facets(
    facets: Mapping[str, Sequence[str]], needs: Mapping[str, Mapping[str, Sequence[str]]], rng: random.Random
) -> dict[str, str]:
    """Any claims that can come together. A caller may state a plane or a part with any modality."""
    claims: dict[str, str] = {}
    for facet, values in facets.items():
        unmet = [allowed for other, allowed in needs.get(facet, {}).items() if claims.get(other) not in allowed]
        is_possible = all(len(allowed) > 1 for allowed in unmet)
        if is_possible and rng.random() < _CLAIMED_FACET_SHARE / (3 if unmet else 1):
            claims[facet] = rng.choice([value for value in values if value != NOT_CLAIMED])
    return claims
