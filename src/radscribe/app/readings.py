"""What the model makes of one study, in the form that the workbench shows."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from PIL import Image

from radscribe.inference.explanations import Explanation, explain
from radscribe.inference.records import printable
from radscribe.processing import ImageError, RadiologyReportPipeline, read_image
from radscribe.processing.checker import Evidence, check_caption, check_report
from radscribe.processing.lexicon import NO_FINDING
from radscribe.processing.reader import read_report
from radscribe.processing.results import DISAGREEMENT, REFUSAL, UNREADABLE

from . import exports
from .pages import data_uri, heat_uris
from .reviews import Draft, Flag, Review, Text, Told, as_one_report

_SHOWN_SIDE = 1600
_ATTENTION = "This is only the decoder's attention, which often rests where nothing is to be seen."
_DOUBT = {"contradicted": 3.0, "doubtful": 1.0}
_DOUBT_OF_AN_OMISSION = 2.0


class View(NamedTuple):
    """`source` is a path or a file's content. A message names the view, and never its path."""

    name: str
    source: str | bytes

    def content(self) -> bytes:
        try:
            return self.source if isinstance(self.source, bytes) else Path(self.source).read_bytes()
        except OSError as error:
            raise ImageError(f"{self.name}: {error.strerror}") from None

    def image(self) -> Image.Image:
        try:
            return read_image(self.source)
        except ImageError as error:
            called = "<bytes>" if isinstance(self.source, bytes) else self.source
            raise ImageError(printable(str(error).replace(called, self.name))) from None


def pictures(views: Sequence[View]) -> list[str]:
    images = [view.image() for view in views]
    for image in images:
        image.thumbnail((_SHOWN_SIDE, _SHOWN_SIDE))
    return list(map(data_uri, images))


class Drafter:
    """The app's model. It works on one study at a time."""

    def __init__(self, pipeline: RadiologyReportPipeline, name: str) -> None:
        self.pipeline, self.given_name = pipeline, name
        self.name = printable(Path(name).resolve().name if Path(name).is_dir() else name)
        self.vocabulary = pipeline.processor.get_vocabulary()
        self._config = pipeline.model.config
        self.sided_findings = list(getattr(self._config, "sided_findings", ())) if self._config.claims else []
        self._lock = threading.Lock()

    def admit(self, views: Sequence[View]) -> None:
        with _naming(views):
            self.pipeline.read_study([view.source for view in views])

    def draft(self, views: Sequence[View], review: Review) -> Draft:
        return self._as_draft(self._write(views, review, {}), review)

    def report(self, views: Sequence[View]) -> dict[str, Any]:
        """The answer of `/report`."""
        return exports.as_record(Review(model=self.draft(views, Review())), self.vocabulary)

    def read(self, views: Sequence[View], review: Review) -> dict[str, Any]:
        """The draft, and the text under the reviewer's findings with its maps.

        `offered` is the text that also keeps what the reviewer has typed.
        """
        with self._lock, _naming(views):
            found = explain(self.pipeline, [view.source for view in views], **self._keywords(review, review.overruled))
        steered = {"generated_text": found.text, "findings": found.findings, **found.details}
        steered |= {"warnings": found.warnings, "removed": found.removed}
        unsteered = self._write(views, review, {}) if review.overruled else steered
        carried = review.carried(self.vocabulary)
        return {
            "model": self._as_draft(unsteered, review),
            "findings": self._findings(unsteered),
            "written": _text_of(steered),
            "offered": _text_of(self._write(views, review, carried | review.overruled) if carried else steered),
            "evidence": vars(self._evidence(steered)),
            "not_ruled_out": steered.get("not_ruled_out", []),
            "maps": {name: heat_uris(found, own, [name]) for name, own in found.finding_maps.items() if own.any()},
            "caption_maps": list(_caption_maps(found)),
            "crops": [
                [edge / side for edge, side in zip(crop, image.size * 2, strict=True)]
                for crop, image in zip(found.crops, found.images, strict=True)
            ],
        }

    def verdicts(self, text: Text, evidence: Evidence) -> dict[str, Any]:
        """Each sentence with its verdict and the findings that it states, and the likely findings that none states."""
        whole = as_one_report(text)
        if self._config.capabilities.findings:
            checked = check_report(whole, evidence, self.vocabulary)
            for sentence in checked["sentences"]:
                sentence["stated"] = sorted(read_report(sentence["text"], self.vocabulary).stated)
            return checked
        checked = check_caption(whole, evidence.claims, self.vocabulary)
        return checked | {"sentences": [sentence | {"stated": []} for sentence in checked["sentences"]]}

    def _write(self, views: Sequence[View], review: Review, findings: Mapping[str, Told]) -> dict[str, Any]:
        options = self.pipeline.options(**self._keywords(review, findings))
        with self._lock, _naming(views):
            ((result,),) = self.pipeline.write([[view.source for view in views]], options)
        return dict(result)

    def _keywords(self, review: Review, findings: Mapping[str, Told]) -> dict[str, Any]:
        """A review may come from another model, so this one gets what it can use."""
        config = self._config
        told = {name: self._usable(name, word) for name, word in findings.items() if name in config.thresholds}
        has_point = review.operating_point in getattr(config, "operating_points", {})
        return {
            "findings": told if told and config.follows_findings else None,
            "indication": review.indication if config.reads_context else None,
            "operating_point": review.operating_point if has_point else None,
        }

    def _usable(self, name: str, told: Told) -> Told:
        if isinstance(told, bool) or name in self.sided_findings:
            return told
        return "possible" if self._config.claims and told.startswith("possible") else True

    def _findings(self, result: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
        """Each finding's probability, threshold, certainty and side."""
        findings = {}
        for name, probability in result["findings"].items():
            threshold = self._config.thresholds[name]
            certainty = "likely" if probability >= threshold and not result.get("refused") else "unlikely"
            plain = {"probability": probability, "threshold": threshold, "certainty": certainty, "side": None}
            findings[name] = plain | result.get("claims", {}).get(name, {})
        findings.pop(NO_FINDING, None)
        return findings

    def _evidence(self, result: Mapping[str, Any]) -> Evidence:
        """The page keeps it, so that a check needs no image."""
        return Evidence(result.get("claims", {}), result.get("rule_outs", {}))

    def _as_draft(self, result: Mapping[str, Any], review: Review) -> Draft:
        findings, is_refused = self._findings(result), result.get("refused", False)
        chances = [finding["probability"] for finding in findings.values()]
        facets = [claim for claim in result.get("claims", {}).values() if "probabilities" in claim]
        best_values = [max(facet["probabilities"].values()) for facet in facets[:3]]
        checked = self.verdicts(review.text or _text_of(result), self._evidence(result))
        doubts = [_DOUBT.get(sentence["verdict"], 0.0) for sentence in checked["sentences"]]
        warnings = [warning for warning in result["warnings"] if not warning.startswith((DISAGREEMENT, UNREADABLE))]
        return Draft(
            name=self.name,
            text=_text_of(result),
            flagged={
                name: Flag(certainty=finding["certainty"], side=finding["side"])
                for name, finding in findings.items()
                if finding["certainty"] in ("possible", "likely")
            },
            probabilities=result["findings"],
            warnings=[REFUSAL, *warnings] if is_refused else warnings,
            removed=result["removed"],
            not_ruled_out=result.get("not_ruled_out", []),
            refused=is_refused,
            abnormal=sum(chances),
            unsure=sum(min(chance, 1 - chance) for chance in (*chances, *best_values)),
            doubtful=sum(doubts) + _DOUBT_OF_AN_OMISSION * len(checked["omitted"]),
        )


@contextmanager
def _naming(views: Sequence[View]) -> Iterator[None]:
    """The pipeline's error has a path, or no name at all. Reading each view again finds the one to name."""
    try:
        yield
    except ImageError:
        for view in views:
            view.image()
        raise


def _text_of(result: Mapping[str, Any]) -> Text:
    return result.get("sections") or {"findings": "" if result.get("refused") else result["generated_text"]}


def _caption_maps(found: Explanation) -> Iterator[dict[str, Any]]:
    """A report has none: its attention says nothing of a denial, so its sentences show their findings' maps."""
    if found.findings:
        return
    caveat = "What made the model name this kind of image." if found.details.get("verified") else _ATTENTION
    for sentence in found.sentences:
        if sentence.map.any():
            yield {"text": sentence.text, "layers": heat_uris(found, sentence.map), "caveat": caveat}
    if found.regional_weights is not None:
        layers = heat_uris(found, found.regional_weights)
        yield {"text": "Regional weights", "layers": layers, "caveat": _ATTENTION, "is_extra": True}
