"""The one path from studies to results, whichever library computes the model. It works on tensors and arrays alike."""

import itertools
import logging
import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from dataclasses import dataclass, field, replace
from numbers import Integral
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

import numpy as np

from .checker import Evidence, check_caption, check_report, mend_caption, verify_caption, verify_report
from .dicom import FACETS_KEY, NOTES_KEY
from .images import header_of, read_ahead, reading_threads
from .lexicon import NO_FINDING
from .reader import read_report
from .studies import (
    MeantFor,
    ViewFacts,
    can_support_denials,
    can_support_sides,
    disagreement,
    foreign_tags,
    is_collection,
    select_studies,
    view_warnings,
)
from .text import AlignedText, remove_directives
from .vocabulary import Vocabulary

NOTICE = "For research only: a qualified person must check every output against the image."
REFUSAL = "No text was written, because this is not the kind of image that the model was trained on."
DISAGREEMENT = "The text and the findings disagree."
NO_FRONTAL = "The study has no frontal view, and most findings cannot be judged without one."
CHILD = "The DICOM header gives a child's age. The model's bounds are for adults, so it rules nothing out."
UNREADABLE = "The text was not checked against the findings, since the model's vocabulary cannot read it."
UNVERIFIED = "This full caption is unverified: it may name a disease or a side that the image does not show."

_REQUEST_LIMITS = {"num_beams": 8, "max_new_tokens": 256}
_MOST_REQUESTED_CHARACTERS = 2000
_ONE_STUDY = (str, bytes, np.ndarray, Mapping)  # iterable, yet no collection of studies

Array = Any  # a torch tensor or a NumPy array
Findings = Mapping[str, bool | str | None]
Result = list[dict[str, Any]]  # a dict for each of a study's texts

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Options:
    """What a caller can ask of a pipeline. The first three are given once for all studies, or as a list.

    Args:
        findings: Overrules the label head: by name, true, false or a side.
        known: Facets of a captioner's image, such as its modality.
        indication: Why the study was made.
        operating_point: How readily findings are stated.
        detail: A `verified` text, in which every sentence is supported, or the decoder's `full` one.
        return_confidence: Give each sentence its confidence.
        safety: Take out directives, mend a full caption, give warnings, and refuse unfamiliar images.
        generation: Any other keywords of `generate`.
    """

    findings: Findings | Sequence[Findings] | None = None
    known: Mapping[str, str] | Sequence[Mapping[str, str]] | None = None
    indication: str | Sequence[str | None] | None = None
    operating_point: str | None = None
    detail: Literal["verified", "full"] | None = None
    num_beams: int | None = None
    max_new_tokens: int | None = None
    return_confidence: bool = False
    safety: bool = True
    generation: Mapping[str, Any] = field(default_factory=dict)

    PER_STUDY: ClassVar = ("findings", "known", "indication")
    TEXTS: ClassVar = ("indication", "operating_point", "detail")
    REQUESTABLE: ClassVar = ("findings", "known", *TEXTS, *_REQUEST_LIMITS, "return_confidence")
    NAMES: ClassVar = (*REQUESTABLE, "safety")

    def __post_init__(self) -> None:
        if not hasattr(self.findings, "shape") and not all(map(_are_findings, _entries(self.findings))):
            raise ValueError('findings must map names to true or false, or to a side, as in {"Cardiomegaly": true}')
        for known in _entries(self.known):
            if not (isinstance(known, Mapping) and all(isinstance(value, str) for value in known.values())):
                raise ValueError('known must map facets to values, as in {"modality": "CT"}')
        if not all(isinstance(text, str | None) for text in _entries(self.indication)):
            raise ValueError("indication must be text")
        if not isinstance(self.operating_point, str | None):
            raise ValueError("operating_point must be text")
        if self.detail not in (None, "verified", "full"):
            raise ValueError(f"detail is 'verified' or 'full', not {self.detail!r}")
        for name in _REQUEST_LIMITS:
            if (count := getattr(self, name)) is not None and not _is_count(count):
                raise ValueError(f"{name} must be a whole number from 1 up, not {count!r}")
        for name in ("return_confidence", "safety"):
            if getattr(self, name) not in (True, False):
                raise ValueError(f"{name} must be true or false")

    @classmethod
    def of(cls, **keywords: Any) -> Self:
        named = {name: keywords.pop(name, None) for name in cls.NAMES}
        return cls(**{name: value for name, value in named.items() if value is not None}, generation=keywords)

    def keywords(self) -> dict[str, Any]:
        """Those that are set, as `of` takes them."""
        named = {name: getattr(self, name) for name in self.NAMES if getattr(self, name) is not None}
        return {**named, **self.generation}

    def for_generate(self) -> dict[str, Any]:
        counts = {name: getattr(self, name) for name in _REQUEST_LIMITS if getattr(self, name) is not None}
        return {**self.generation, **counts, "return_dict_in_generate": False}

    def lists(self) -> dict[str, Any]:
        """The options that have an entry for each study."""
        given = {name: getattr(self, name) for name in self.PER_STUDY}
        return {name: value for name, value in given.items() if not isinstance(value, Mapping | str | None)}

    def for_studies(self, part: slice) -> Self:
        return replace(self, **{name: entries[part] for name, entries in self.lists().items()})


def _entries(option: Any) -> Iterable[Any]:
    if option is None:
        return ()
    return option if isinstance(option, Iterable) and not isinstance(option, str | Mapping) else [option]


def _are_findings(findings: object) -> bool:
    return isinstance(findings, Mapping) and all(map(_is_state, findings.values()))


def _is_state(value: Any) -> bool:
    """`None` and NaN leave a finding to the model. Which words it takes is for the model to say."""
    if getattr(value, "shape", None) == ():  # one element of an array or a tensor
        value = value.item()
    return isinstance(value, str | None) or value in (0, 1) or (isinstance(value, float) and math.isnan(value))


def _is_count(value: object) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= 1


def call_keywords(generate_kwargs: Mapping[str, Any] | None = None, **keywords: Any) -> dict[str, Any]:
    """The keywords of a transformers pipeline, as `Options.of` takes them."""
    for loader_option in ("local_files_only", "num_workers"):
        keywords.pop(loader_option, None)
    return {**keywords, **(generate_kwargs or {})}


@dataclass(frozen=True)
class StudyInput:
    """A study as the model takes it, and what is known of it beforehand.

    Args:
        pixels: (views, 3, height, width). `None` if `features` stand in for the images.
        features: The tower's output, (views, regions, width), where that is at hand.
    """

    pixels: Array | None
    views: Sequence[ViewFacts] = ()
    facets: Mapping[str, str] = field(default_factory=dict)
    indication: str = ""
    features: Array | None = None


@dataclass(frozen=True)
class _ImageCheck:
    """What a model's statistics of its training images say of one image. Without probes they give the first two."""

    unlike: bool
    inverted: bool
    to_invert: bool = False
    turns: int = 0
    mirrored: bool = False
    lateral: bool = False
    partial: bool = False

    @property
    def needs_mending(self) -> bool:
        return self.to_invert or self.turns > 0

    def added_to(self, view: ViewFacts, mend: "_ImageCheck | None") -> ViewFacts:
        """`mend` is the earlier check by which the image was set right."""
        return replace(
            view,
            is_lateral=view.is_lateral or self.lateral,
            is_unlike=self.unlike,
            is_mirrored=self.mirrored and not view.is_lateral,
            is_partial=self.partial and not view.is_lateral,
            looks_inverted=self.inverted,
            looks_turned=self.turns > 0,
            was_inverted=bool(mend and mend.to_invert),
            turns=mend.turns if mend else 0,
        )


@dataclass(frozen=True)
class Reading:
    """What the heads made of a study. It holds for any text about it.

    Args:
        findings, states: The label head's probabilities, and which findings the decoder is told are present.
        claims: As the model's `describe_claims` gives them, of findings or of facets.
        evidence: What a report is checked against. `None` for a captioner.
        warnings: About the images.
    """

    views: Sequence[ViewFacts]
    findings: dict[str, float]
    states: dict[str, bool]
    claims: dict[str, dict[str, Any]] | None
    evidence: Evidence | None
    warnings: list[str]
    refused: bool

    def check(self, text: str, vocabulary: Vocabulary) -> dict[str, Any]:
        """The checker's part of a result."""
        if self.evidence is None:
            return check_caption(text, self.claims or {}, vocabulary)
        known = {"rule_outs": dict(self.evidence.rule_outs), "not_ruled_out": self.evidence.not_ruled_out}
        return check_report(text, self.evidence, vocabulary) | known


@dataclass(frozen=True)
class Draft:
    """One text for a study: what the decoder wrote, less what was `removed` as a directive, and with the `changes`."""

    sections: dict[str, str]
    removed: list[str]
    changes: list[dict[str, str]]
    aligned: AlignedText | None = None

    @property
    def text(self) -> str:
        return " ".join(filter(None, self.sections.values()))


class StudyPipeline:
    """What `RadiologyReportPipeline` shares with the pipeline of an ONNX folder. That class describes the call."""

    model: Any
    processor: Any
    device: Any
    default_keywords: dict[str, Any]
    default_batch_size: int
    forward: Callable[..., dict[str, Any]]  # calls `_forward`
    _has_warned_of_context = False

    def __call__(self, inputs: Any, *, batch_size: int | None = None, **kwargs: Any) -> Any:
        """A result for one image, a list for a list of studies, and an iterator for an iterator or a data set."""
        options, size = self.options(**kwargs), batch_size or self.default_batch_size
        if isinstance(inputs, str | os.PathLike) and is_collection(Path(inputs)):
            return self._write_folder(Path(inputs), size, options)
        if isinstance(inputs, list | tuple):
            return list(self._write_batches(inputs, size, options))
        if not self._is_collection(inputs):
            return next(self._write_batches([inputs], size, options))
        return self._write_batches(inputs, size, options)

    def options(self, **keywords: Any) -> Options:
        """A call's keywords over the pipeline's own. What this model cannot use is an error."""
        options = Options.of(**self.default_keywords | call_keywords(**keywords))
        config, can = self.model.config, self.model.config.capabilities
        if not can.findings and (options.findings is not None or options.operating_point is not None):
            raise ValueError("this model writes captions and takes no findings")
        if not can.facets and options.known is not None:
            raise ValueError("known applies to a captioner")
        if options.detail == "verified" and not (can.findings or (can.facets and config.claims)):
            raise ValueError("this model has no heads for claims, so it writes only the full caption")
        if options.indication is not None and not config.reads_context:
            raise ValueError("this model was not trained to read an indication")
        return options

    def requested_options(self, parameters: object) -> Options:
        """The options of a remote caller for one study. Their limits keep one request from holding up a server."""
        if not isinstance(parameters, dict):
            raise ValueError("parameters must map names to values")
        for name, value in parameters.items():
            if name not in Options.REQUESTABLE:
                raise ValueError(f"no parameter {name!r}; there are: {', '.join(Options.REQUESTABLE)}")
            if name in Options.TEXTS and not (isinstance(value, str) and len(value) <= _MOST_REQUESTED_CHARACTERS):
                raise ValueError(f"{name} must be text of up to {_MOST_REQUESTED_CHARACTERS} characters")
            if name in _REQUEST_LIMITS and not (_is_count(value) and value <= _REQUEST_LIMITS[name]):
                raise ValueError(f"{name} must be a whole number from 1 to {_REQUEST_LIMITS[name]}")
        options = self.options(**parameters)
        for name, entries in options.lists().items():
            if len(entries) != 1:
                raise ValueError(f"{name} must map names to values, since a request has one study")
        return replace(options, **{name: entries[0] for name, entries in options.lists().items()})

    @property
    def meant_for(self) -> MeantFor:
        designed, familiarity = self.model.config.capabilities.meant_for, self.model.familiarity
        return familiarity.tags if designed and familiarity else designed

    def read_study(self, study: Any) -> StudyInput:
        """`study` is an image, a list of views, or a data set's row with `images` or `image`."""
        row = study if isinstance(study, Mapping) else {"images": study}
        if (given := row.get("images", row.get("image"))) is None:
            raise ValueError(f"a study needs an `images` or `image` column, and this has: {', '.join(map(str, row))}")
        sources = list(given) if isinstance(given, list | tuple) else [given]
        self.processor.check_views(len(sources))
        images = [self.processor.image_processor.read(source) for source in sources]
        headers = list(map(header_of, images))
        if cause := disagreement(headers):
            raise ValueError(f"the views {cause}; one report must not blend them")
        listed = itertools.chain(row.get("views") or (), itertools.repeat(None))
        views = [
            ViewFacts(
                tags=header.tags if header else {},
                notes=image.info.get(NOTES_KEY, ()),
                is_lateral="lateral" in (position, header and header.position),
                is_child=bool(header and header.is_child),
                seen=np.divide(self.processor.image_processor.seen_part(image.size), image.size * 2).tolist(),
            )
            for image, header, position in zip(images, headers, listed, strict=False)
        ]
        pixels = self._as_input(self.processor.image_processor.pixel_array(images))
        return StudyInput(pixels, views, images[0].info.get(FACETS_KEY, {}), row.get("indication") or "")

    def write(self, studies: Sequence[Any], options: Options) -> list[Result]:
        """The results of one batch. Every command, the server and the app get theirs here."""
        return self.postprocess(self.forward(self.preprocess(studies), options=options)) if studies else []

    def check(self, studies: Sequence[Any], texts: Sequence[str], options: Options) -> list[dict[str, Any]]:
        """For one batch, the verdicts on texts that someone else wrote."""
        readings = self.forward(self.preprocess(studies), options=options, writes=False)["readings"] if studies else []
        vocabulary = self.processor.get_vocabulary()
        return [
            {"text": text, "findings": reading.findings, "claims": reading.claims or {}}
            | reading.check(text, vocabulary)
            | ({"refused": True} if reading.refused else {})
            | {"warnings": [*reading.warnings, *_unread(text, reading, vocabulary)], "notice": NOTICE}
            for reading, text in zip(readings, texts, strict=True)
        ]

    def preprocess(self, studies: Sequence[Any]) -> dict[str, Any]:
        read = [study if isinstance(study, StudyInput) else self.read_study(study) for study in studies]
        inputs = {"studies": [replace(study, pixels=None, features=None) for study in read]}
        if all(study.pixels is not None for study in read):
            inputs |= self.processor.stack_studies([study.pixels for study in read])
        if all(study.features is not None for study in read):
            inputs |= self.processor.stack_studies([study.features for study in read], "region_features")
        return inputs

    def _forward(
        self, inputs: dict[str, Any], options: Options | None = None, writes: bool = True, **keywords: Any
    ) -> dict[str, Any]:
        options = options or self.options(**keywords)
        told = self._told(inputs["studies"], options)
        encoding, views = self._look(inputs, told)
        readings = [self._reading(encoding, place, facts, options.safety) for place, facts in enumerate(views)]
        outputs = {"options": options, "readings": readings, "features": encoding.region_features, "told": told}
        return outputs | ({"drafts": self._drafts(encoding, readings, options)} if writes else {})

    def postprocess(self, outputs: dict[str, Any]) -> list[Result]:
        return [
            [self._result(draft, reading, outputs["options"]) for draft in drafts]
            for drafts, reading in zip(outputs["drafts"], outputs["readings"], strict=True)
        ]

    def _write_folder(self, path: Path, size: int, options: Options) -> list[Result]:
        selection = select_studies(path, self.meant_for, self.model.config.capabilities.several_views)
        for line in selection.account():
            logger.warning("%s", line)
        studies = [list(map(str, files)) for files in selection.studies]
        results = zip(self._write_batches(studies, size, options), studies, strict=True)
        return [[text | {"files": files} for text in result] for result, files in results]

    def _write_batches(self, studies: Iterable[Any], size: int, options: Options) -> Iterator[Result]:
        # transformers batches by padding single studies' tensors, which cannot mix numbers of views.
        for name, entries in options.lists().items():
            if isinstance(studies, Sized) and len(entries) != len(studies):
                raise ValueError(f"{name} has {len(entries)} entries for {len(studies)} studies")

        def read(batch: list[Any]) -> list[StudyInput]:
            return [study if isinstance(study, StudyInput) else self.read_study(study) for study in batch]

        remaining = iter(studies)
        batches = iter(lambda: list(itertools.islice(remaining, size)), [])
        # An iterator may be a live source, whose next study must not be waited for before this one is answered.
        threads = reading_threads(self.device) if isinstance(studies, Sized) and len(studies) > size else 0
        for number, batch in enumerate(read_ahead(read, batches, threads)):
            yield from self.write(batch, options.for_studies(slice(number * size, (number + 1) * size)))

    def _told(self, studies: Sequence[StudyInput], options: Options) -> dict[str, Any]:
        """The encoder's arguments beside the images."""
        config = self.model.config
        told = {name: getattr(options, name) for name in ("findings", "known", "operating_point")}
        if config.capabilities.facets:  # a captioner's decoder is told the detail, and a report's is the checker's work
            told["detail"] = options.detail
        indications = [study.indication for study in studies] if options.indication is None else options.indication
        if config.reads_context:
            texts = [indications] * len(studies) if isinstance(indications, str) else indications
            told["context_ids"] = self._context([text or "" for text in texts])
        elif any(indications) and not self._has_warned_of_context:
            self._has_warned_of_context = True
            logger.warning("this model was not trained to read an indication, so it does not use those given")
        if config.capabilities.facets and config.claims:
            known = options.known
            given = [known or {}] * len(studies) if isinstance(known, Mapping | None) else known
            told["known"] = [self._known(study.facets, facts) for study, facts in zip(studies, given, strict=True)]
        return {name: value for name, value in told.items() if value is not None}

    def _known(self, stated: Mapping[str, str], given: Mapping[str, str]) -> dict[str, str]:
        """The caller's word wins over the header's, and over the header's parts of a region that the caller sets."""
        facets, needs = self.model.config.facets, self.model.config.facet_needs
        usable = {facet: value for facet, value in stated.items() if value in facets.get(facet, ())}
        of_region = {facet for facet in facets if "region" in (facet, *needs.get(facet, ()))}
        replaced = of_region if of_region & given.keys() else set()
        return {facet: value for facet, value in usable.items() if facet not in replaced} | dict(given)

    def _look(self, inputs: Mapping[str, Any], told: Mapping[str, Any]) -> tuple[Any, list[list[ViewFacts]]]:
        """The encoding of the studies, with turned and inverted images set right, and the facts of their views."""
        pixels, mask = inputs.get("pixel_values"), inputs.get("view_mask")
        encoding = self._encode(pixels, inputs.get("region_features"), mask, told)
        studies = [list(study.views) for study in inputs["studies"]]
        if pixels is None or self.model.familiarity is None:
            return encoding, studies

        # Each image's place in the batch.
        places = [(n,) if mask is None else (n, k) for n, views in enumerate(studies) for k in range(len(views))]
        present = slice(None) if mask is None else mask
        checks = dict(zip(places, self._image_checks(encoding, pixels, present), strict=True))
        mends = {place: check for place, check in checks.items() if check.needs_mending}
        original = encoding.region_features
        if mends:
            mended, features = pixels * 1, original * 1  # copies, in either library
            for place, check in mends.items():
                mended[place] = self._as_input(self._set_right(self._as_array(pixels[place]), check))
                features[place] = self._tower(mended[place][None])[0]
            encoding = self._encode(mended, features, mask, told)
            again = dict(zip(places, self._image_checks(encoding, mended, present), strict=True))
            failed = [place for place in mends if again[place].unlike or again[place].needs_mending]
            for place in failed:
                mended[place], features[place] = pixels[place], original[place]
                del mends[place]
            if failed:
                encoding = self._encode(mended, features, mask, told)
            checks |= {place: again[place] for place in mends}

        left = iter(places)
        return encoding, [
            [checks[place].added_to(view, mends.get(place)) for view, place in zip(views, left, strict=False)]
            for views in studies
        ]

    def _image_checks(self, encoding: Any, pixel_values: Array, present: Any) -> list[_ImageCheck]:
        columns = {name: column.tolist() for name, column in self._judge(encoding, pixel_values, present).items()}
        return [_ImageCheck(**dict(zip(columns, row, strict=True))) for row in zip(*columns.values(), strict=True)]

    def _set_right(self, pixels: np.ndarray, check: _ImageCheck) -> np.ndarray:
        if check.to_invert:
            images = self.processor.image_processor
            black_and_white = (1 - 2 * np.array(images.image_mean)) / np.array(images.image_std)
            pixels = black_and_white[:, None, None] - pixels
        return np.ascontiguousarray(np.rot90(pixels, check.turns, axes=(1, 2)), np.float32)

    def _reading(self, encoding: Any, place: int, views: list[ViewFacts], safety: bool) -> Reading:
        config, can = self.model.config, self.model.config.capabilities

        def by_finding(rows: Array | None) -> dict[str, Any]:
            return {} if rows is None else dict(zip(config.thresholds, rows[place].tolist(), strict=True))

        # A body part is often entered wrongly, so only the modality is ground for a refusal.
        has_other_modality = any("Modality" in foreign_tags(view.tags, self.meant_for) for view in views)
        is_foreign = has_other_modality or any(view.is_unlike for view in views)
        refused = safety and config.refuse_unfamiliar and is_foreign
        sees_none = encoding.finding_maps is not None and not encoding.finding_maps[place].any()
        lacks_frontal = can.several_views and (sees_none or all(view.is_lateral for view in views))

        findings, states = by_finding(encoding.finding_probabilities), by_finding(encoding.finding_states)
        claims = evidence = None
        if refused:
            claims, evidence = {}, Evidence({}) if can.findings else None
        elif can.findings and not hasattr(self.model, "rule_outs"):  # a label head of a user's own kind of model
            certainties = {
                name: "likely" if state else "unsure" for name, state in states.items() if name != NO_FINDING
            }
            evidence = Evidence({name: {"certainty": certainty} for name, certainty in certainties.items()})
        elif can.findings:
            may_deny = can_support_denials(views) and not (lacks_frontal or is_foreign)
            claims = self.model.describe_claims(encoding, place, may_deny, can_support_sides(views))
            for claim in claims.values():
                if claim.get("box") and views:
                    claim["box"] = views[claim["box"]["view"]].box_as_given(claim["box"])
            evidence = Evidence(claims, self.model.rule_outs(claims, may_deny))
        elif encoding.claims is not None:
            claims = self.model.describe_claims(encoding, place)

        warnings = list(view_warnings(views, self.model.familiarity.tags if self.model.familiarity else {}))
        if lacks_frontal and not refused:
            warnings.append(NO_FRONTAL)
        if can.findings and any(view.is_child for view in views) and not refused:
            warnings.append(CHILD)
        return Reading(views, findings, states, claims, evidence, warnings, refused)

    def detail_of(self, options: Options) -> str:
        return options.detail or getattr(self.model.config, "detail", "full")

    def _drafts(self, encoding: Any, readings: Sequence[Reading], options: Options) -> list[list[Draft]]:
        sequences = self.model.generate(encoder_outputs=encoding, **options.for_generate()).tolist()
        count = len(sequences) // len(readings)
        drafts = [self._draft(tokens, readings[row // count], options) for row, tokens in enumerate(sequences)]
        if options.return_confidence:
            texts = [
                self.processor.aligned(tokens, draft.sections) for tokens, draft in zip(sequences, drafts, strict=True)
            ]
            width = max(2, *(len(text.tokens) for text in texts))
            padded = np.array([np.pad(text.tokens, (0, width - len(text.tokens)), "edge") for text in texts], np.int64)
            rows = zip(drafts, texts, self._surprises(encoding, padded), strict=True)
            drafts = [replace(draft, aligned=replace(text, surprises=surprises)) for draft, text, surprises in rows]
        return [drafts[start : start + count] for start in range(0, len(drafts), count)]

    def _draft(self, tokens: list[int], reading: Reading, options: Options) -> Draft:
        sections, vocabulary = self.processor.decode_sections(tokens[1:]), self.processor.get_vocabulary()
        if not self.processor.sections:
            sections = {"findings": sections["findings"]}
        if reading.refused:
            return Draft(dict.fromkeys(sections, ""), [], [])
        removed: list[str] = []
        changes: list[dict[str, str]] = []
        if options.safety:
            for name, text in sections.items():
                sections[name], directives = remove_directives(text)
                removed += directives
        if self.detail_of(options) == "verified" and reading.evidence is not None:
            sections, changes = verify_report(sections, reading.evidence, vocabulary)
        elif self.detail_of(options) == "verified":
            sections["findings"], changes = verify_caption(sections["findings"], reading.claims or {}, vocabulary)
        elif options.safety and reading.claims and self.model.config.capabilities.facets:
            sections["findings"], changes = mend_caption(sections["findings"], reading.claims, vocabulary)
        return Draft(sections, removed, changes)

    def _result(self, draft: Draft, reading: Reading, options: Options) -> dict[str, Any]:
        config, vocabulary, detail = self.model.config, self.processor.get_vocabulary(), self.detail_of(options)
        is_checked = options.safety or options.return_confidence or detail == "verified"
        has_facets = config.capabilities.facets and config.claims
        result: dict[str, Any] = {"generated_text": REFUSAL if reading.refused else draft.text}
        result["findings"] = reading.findings
        if self.processor.sections:
            result["sections"] = draft.sections
        if reading.claims is not None and (is_checked or config.claims or getattr(config, "operating_points", None)):
            result["claims"] = reading.claims
        if has_facets:
            result["verified"] = detail == "verified" and not reading.refused
        if is_checked:
            result |= {"detail": detail, **reading.check(draft.text, vocabulary), "changes": draft.changes}
        if draft.aligned:
            for sentence in result["sentences"]:
                sentence["confidence"] = draft.aligned.confidence(sentence["start"], sentence["end"])
        if reading.refused:
            result["refused"] = True
        if not options.safety:
            return result

        warnings = list(reading.warnings)
        if reading.evidence is not None and not reading.refused:
            warnings += _unread(draft.text, reading, vocabulary) or _disagreements(result, vocabulary)
        if has_facets and not reading.refused:
            warnings += _facet_warnings(reading.claims or {})
            warnings += [] if result["verified"] else [UNVERIFIED]
        return result | {"warnings": warnings, "removed": draft.removed, "notice": NOTICE}

    def _is_collection(self, inputs: Any) -> bool:
        return isinstance(inputs, Iterable) and not isinstance(inputs, _ONE_STUDY)

    def _as_input(self, array: np.ndarray) -> Array:
        raise NotImplementedError

    def _as_array(self, tensor: Array) -> np.ndarray:
        raise NotImplementedError

    def _context(self, indications: list[str]) -> Array:
        """The encoder's `context_ids`."""
        raise NotImplementedError

    def _tower(self, pixel_values: Array) -> Array:
        raise NotImplementedError

    def _encode(self, pixels: Array | None, features: Array | None, mask: Array | None, told: Mapping[str, Any]) -> Any:
        """With `features`, the tower does not run."""
        raise NotImplementedError

    def _judge(self, encoding: Any, pixel_values: Array, present: Any) -> Mapping[str, Array]:
        """The fields of `_ImageCheck` that the model has, for each image that `present` picks."""
        raise NotImplementedError

    def _surprises(self, encoding: Any, sequences: np.ndarray) -> np.ndarray:
        """Minus the log-probability of each token after the start token. A study may have several sequences."""
        raise NotImplementedError


def _unread(text: str, reading: Reading, vocabulary: Vocabulary) -> list[str]:
    return [UNREADABLE] if reading.evidence is not None and not read_report(text, vocabulary).readable else []


def _disagreements(checked: Mapping[str, Any], vocabulary: Vocabulary) -> list[str]:
    """The verdicts that call for a warning. A denial that is only doubtful does not, since most full texts have one."""
    reasons = [f"Flagged, but not in the text: {', '.join(checked['omitted'])}."] if checked["omitted"] else []
    for sentence in checked["sentences"]:
        is_unbacked = sentence["verdict"] == "doubtful" and read_report(sentence["text"], vocabulary).stated
        if is_unbacked or sentence["verdict"] == "contradicted":
            reasons.append(sentence["reason"])
    return [f"{DISAGREEMENT} {reason}" for reason in dict.fromkeys(reasons)]


def _facet_warnings(claims: Mapping[str, Mapping[str, Any]]) -> Iterator[str]:
    """Where a caption follows the caller or a DICOM header, and the model is sure of something else."""
    for facet, claim in claims.items():
        if claim["seen"] and claim["value"] and claim["seen"] != claim["value"]:
            yield f"The {facet} is given as {claim['value']}, but the image looks like {claim['seen']}."
