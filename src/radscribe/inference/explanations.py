"""Why a model wrote its text: where it looked for each word, sentence and finding. A map is a hint and not proof."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageOps
from torch import Tensor
from transformers import PreTrainedModel

from radscribe.processing import RadiologyReportPipeline, read_image
from radscribe.processing.results import NOTICE
from radscribe.processing.studies import ViewFacts
from radscribe.processing.text import AlignedText

Box = tuple[float, float, float, float]  # left, top, right, bottom

_OUTLINE = "#22d3ee"  # a colour that no map has


@torch.no_grad()
def word_maps(model: PreTrainedModel, encoding: Any, sequences: Tensor) -> Tensor:
    """(studies, words, views, grid, grid), for each token after the start token. A word's map sums to 1.

    It is 0 throughout if the decoder reads claims alone.
    """
    output = model(encoder_outputs=encoding, decoder_input_ids=sequences[:, :-1], output_attentions=True)
    weights = torch.stack(output.cross_attentions).float().mean((0, 2))  # over layers and heads
    weights, grid = model.attention_by_region(weights, encoding), model.config.region_grid
    return (weights / weights.sum(-1, keepdim=True).clamp(min=1e-20)).unflatten(-1, (-1, grid, grid))


def heat_layer(heat: np.ndarray, size: tuple[int, int], boxes: Iterable[Box] = ()) -> Image.Image:
    """`heat`, from 0 to 1, as colours that are clear where it is 0. `boxes` are in shares of the layer."""
    levels = Image.fromarray((255 * heat.clip(0, 1)).astype(np.uint8)).resize(size, Image.Resampling.BICUBIC)
    colours = ImageOps.colorize(levels, "#7a0177", "#ffe135", "#f4511e")
    colours.putalpha(levels.point(lambda level: int(0.6 * level)))
    for box in boxes:
        edges = [round(min(max(edge, 0), 1) * (side - 1)) for edge, side in zip(box, size * 2, strict=True)]
        ImageDraw.Draw(colours).rectangle(edges, outline=_OUTLINE)
    return colours


def overlay(image: Image.Image, heat: np.ndarray, boxes: Iterable[Box] = ()) -> Image.Image:
    """The image in grey under `heat`, which is stretched over all of it."""
    layer = heat_layer(heat, image.size, boxes)
    return Image.alpha_composite(image.convert("L").convert("RGBA"), layer).convert("RGB")


@dataclass(frozen=True)
class Span:
    """A word or a sentence.

    Args:
        confidence: The geometric mean of its tokens' probabilities. It says how usual the wording is, not how true.
        map: (views, grid, grid), over the part of each view that the model saw. It is 0 throughout if nothing in
            the image stands behind the words, as for a denial by a model that writes from claims.
        findings: The flagged findings that a sentence states.
    """

    text: str
    confidence: float
    map: np.ndarray
    words: tuple["Span", ...] = ()
    findings: tuple[str, ...] = ()


@dataclass(frozen=True)
class Explanation:
    """One study's text, as the pipeline gives it, and its maps.

    Args:
        images, crops: Each view at its full size, and the part that the model saw: left, top, right, bottom.
        findings, flagged: ADCNet's probabilities, and the findings that it counts as present.
        finding_maps: For each of ADCNet's findings, what raised its probability. For a captioner with claims, the
            same for each value that it claims.
        regional_weights: The captioner's weights, as a map.
        details: The other keys of the pipeline's result, such as `sections`, `claims` and `refused`.
    """

    text: str
    warnings: list[str]
    removed: list[str]
    notice: str
    images: list[Image.Image]
    crops: list[Box]
    sentences: list[Span]
    findings: dict[str, float]
    flagged: list[str]
    finding_maps: dict[str, np.ndarray]
    regional_weights: np.ndarray | None
    details: dict[str, Any] = field(default_factory=dict)

    def heatmap(self, regions: np.ndarray, view: int = 0) -> np.ndarray:
        """A map on the original image: (height, width), 1 at the peak over all views, and 0 outside the crop."""
        left, top, right, bottom = map(round, self.crops[view])
        heat = np.zeros(self.images[view].size[::-1], dtype=np.float32)
        grid = Image.fromarray((regions[view] / (regions.max() or 1)).astype(np.float32))
        size = max(right - left, 1), max(bottom - top, 1)
        heat[top : top + size[1], left : left + size[0]] = grid.resize(size, Image.Resampling.BICUBIC)
        return heat.clip(0) / max(heat.max(), 1)

    def boxes(self, findings: Iterable[str], view: int = 0, of_crop: bool = False) -> list[Box]:
        """Those that the flagged ones among `findings` have on a view, in shares of the image, or of its crop."""
        claims, (width, height) = self.details.get("claims", {}), self.images[view].size
        left, top, right, bottom = self.crops[view] if of_crop else (0, 0, width, height)
        boxes = []
        for box in (claims.get(name, {}).get("box") for name in findings if name in self.flagged):
            if box and box["view"] == view:
                x, y = (box["x"] * width - left) / (right - left), (box["y"] * height - top) / (bottom - top)
                across, down = box["width"] * width / (right - left), box["height"] * height / (bottom - top)
                boxes.append((x, y, x + across, y + down))
        return boxes

    def map_of(self, name: str) -> np.ndarray | None:
        """A finding's map, or else that of the words of `name` where the text has them."""
        by_key = {finding.casefold(): regions for finding, regions in self.finding_maps.items()}
        if name.casefold() in by_key:
            return by_key[name.casefold()]
        wanted = set(re.findall(r"\w+", name.casefold()))
        words = (word for sentence in self.sentences for word in sentence.words)
        found = [word.map for word in words if wanted & set(re.findall(r"\w+", word.text.casefold()))]
        return np.mean(found, axis=0) if found else None


def explain(
    pipeline: RadiologyReportPipeline, images: Any, findings: Mapping[str, bool | str] | None = None, **options: Any
) -> Explanation:
    """Write the text for one study, an image or a list of views, and say where the model looked.

    Args:
        options: Keywords of the pipeline, such as `indication` and `operating_point`.
    """
    if not isinstance(pipeline, RadiologyReportPipeline):
        raise ValueError("an ONNX folder cannot be explained; here, use the original model")
    sources = list(images) if isinstance(images, list | tuple) else [images]
    asked = pipeline.options(**options | {"findings": findings, "return_confidence": True})
    outputs = pipeline.forward(pipeline.preprocess([sources]), options=asked)
    result, reading = pipeline.postprocess(outputs)[0][0], outputs["readings"][0]
    text: AlignedText = outputs["drafts"][0][0].aligned

    model, grid = pipeline.model, pipeline.model.config.region_grid
    features = outputs["features"].to(model.device)
    told = {
        name: value.to(model.device) if isinstance(value, Tensor) else value for name, value in outputs["told"].items()
    }
    with torch.enable_grad():
        encoding = model.get_encoder()(region_features=features.requires_grad_(), **told)
        found = {} if reading.refused else _finding_maps(model, features, encoding, reading.claims or {})
    finding_maps = {name: _turned_back(regions, reading.views) for name, regions in found.items()}
    flagged = list(filter(reading.evidence.is_flagged, reading.evidence.claims)) if reading.evidence else []

    sentences = []
    if result["sentences"]:
        attention = word_maps(model, encoding, torch.tensor([text.tokens], device=model.device))[0].cpu().numpy()
        attention = _turned_back(attention, reading.views)
        is_steered = model.config.follows_findings or result["detail"] == "verified"
        steering = [name for name in flagged if is_steered and not (findings or {}).get(name)]
        for sentence in result["sentences"]:
            stated = pipeline.processor.read_report(sentence["text"]).stated
            causes = list(finding_maps) if result.get("verified") else [name for name in steering if name in stated]
            span = _sentence(text, attention, sentence["start"], sentence["end"])
            span = replace(span, findings=tuple(name for name in flagged if name in stated))
            sentences.append(_with_cause(span, [finding_maps[name] for name in causes]))

    weights = None
    if encoding.regional_weights is not None and not result.get("verified"):
        weights = encoding.regional_weights.detach().float().mean(1).view(1, grid, grid).cpu().numpy()
    originals = list(map(read_image, sources))
    fields = ("generated_text", "warnings", "removed", "notice", "findings")
    return Explanation(
        text=result["generated_text"],
        warnings=result.get("warnings", []),
        removed=result.get("removed", []),
        notice=NOTICE,
        images=originals,
        crops=[pipeline.processor.image_processor.seen_part(image.size) for image in originals],
        sentences=sentences,
        findings=result["findings"],
        flagged=flagged,
        finding_maps=finding_maps,
        regional_weights=weights,
        details={key: value for key, value in result.items() if key not in fields},
    )


def _turned_back(maps: np.ndarray, views: Sequence[ViewFacts]) -> np.ndarray:
    """Maps (..., views, grid, grid) of images that were set upright, as they lie on the images that were given."""
    return np.stack([np.rot90(maps[..., n, :, :], -view.turns, axes=(-2, -1)) for n, view in enumerate(views)], -3)


def _with_cause(sentence: Span, causes: list[np.ndarray]) -> Span:
    """The decoder makes a claim because a head told it to, so that sentence gets the head's map."""
    if not (regions := np.sum(causes, axis=0)).any():
        return sentence
    regions = regions / regions.sum()
    words = tuple(word if word.map.any() else replace(word, map=regions) for word in sentence.words)
    return replace(sentence, map=regions, words=words)


def _finding_maps(model: Any, features: Tensor, encoding: Any, claims: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """A head that scores regions has its own maps. For any other, it is the logit's gradient times how far each region
    is from the training images' mean, which for a probe is exact.
    """
    names, grid = model.config.thresholds, model.config.region_grid
    if encoding.finding_maps is not None:
        scored = encoding.finding_maps[0].detach().unflatten(-1, (grid, grid)).cpu().numpy()
        return dict(zip(names, scored, strict=True))
    logits = {name: encoding.finding_logits[0, place] for place, name in enumerate(names)}
    if "facet_logits" in encoding:
        for facet, row in model.encoder.facet_head.by_facet(encoding.facet_logits[0]).items():
            if (value := claims[facet]["seen"]) and value == claims[facet]["value"]:
                logits[value] = row[model.config.facets[facet].index(value)] - row.mean()
    usual = features.mean(-2, keepdim=True) if model.familiarity is None else model.familiarity.tensors["usual_regions"]
    unusual, maps = (features - usual.to(features)).detach().float(), {}
    for name, logit in logits.items():
        (gradient,) = torch.autograd.grad(logit, features, retain_graph=True)
        maps[name] = (gradient.float() * unusual).sum(-1).relu().view(-1, grid, grid).cpu().numpy()
    return maps


def _sentence(text: AlignedText, maps: np.ndarray, start: int, end: int) -> Span:
    def span(words: str, first: int, last: int, parts: tuple[Span, ...] = ()) -> Span:
        return Span(words, text.confidence(first, last), maps[text.tokens_of(first, last)].mean(0), parts)

    # A word's full stop or comma is shown with it, and has no share in its map.
    found = re.finditer(r"(\S+?)[.,;:]*(?= |$)", text.text[start:end])
    words = tuple(span(word[0], start + word.start(), start + word.end(1)) for word in found)
    return span(text.text[start:end], start, end, words)
