"""Why a model wrote its text: where it looked for each word, sentence and finding. A map is a hint and not proof."""

import bisect
import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from radscribe.modeling.findings import NO_FINDING
from radscribe.processing import Claims, RadiologyReportPipeline, read_image
from radscribe.processing.directives import remove_directives
from radscribe.processing.prose import split_sentences

from .attention_maps import word_maps

Box = tuple[float, float, float, float]


@dataclass(frozen=True)
class Span:
    """A word or a sentence.

    Args:
        confidence: The geometric mean of its tokens' probabilities. It says how usual the wording is, not how true.
        map: (views, grid, grid), over the part of each view that the model saw.
    """

    text: str
    confidence: float
    map: np.ndarray
    words: tuple["Span", ...] = ()


@dataclass(frozen=True)
class Explanation:
    """One study's text, as the pipeline gives it, and its maps.

    Args:
        images, crops: Each view at its full size, and the part that the model saw: left, top, right, bottom.
        findings, flagged: ADCNet's probabilities, and the findings that its decoder was told are present.
        finding_maps: For each of ADCNet's findings, what raised its probability.
        regional_weights: The captioner's weights, as a map.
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

    def heatmap(self, regions: np.ndarray, view: int = 0) -> np.ndarray:
        """A map on the original image: (height, width), 1 at the peak over all views, and 0 outside the crop."""
        left, top, right, bottom = map(round, self.crops[view])
        heat = np.zeros(self.images[view].size[::-1], dtype=np.float32)
        grid = Image.fromarray((regions[view] / (regions.max() or 1)).astype(np.float32))
        size = max(right - left, 1), max(bottom - top, 1)
        heat[top : top + size[1], left : left + size[0]] = grid.resize(size, Image.Resampling.BICUBIC)
        return heat.clip(0) / max(heat.max(), 1)

    def map_of(self, name: str) -> np.ndarray | None:
        """A finding's map, or else that of the words of `name` where the text has them."""
        by_key = {finding.casefold(): regions for finding, regions in self.finding_maps.items()}
        if name.casefold() in by_key:
            return by_key[name.casefold()]
        wanted = set(re.findall(r"\w+", name.casefold()))
        words = (word for sentence in self.sentences for word in sentence.words)
        found = [word.map for word in words if wanted & set(re.findall(r"\w+", word.text.casefold()))]
        return np.mean(found, axis=0) if found else None


def explain(pipeline: RadiologyReportPipeline, images: Any, findings: Mapping[str, bool] | None = None) -> Explanation:
    """Write the text for one study, an image or a list of views, and say where the model looked."""
    sources = list(images) if isinstance(images, list | tuple) else [images]
    inputs, model = pipeline.preprocess([sources]), pipeline.model
    outputs = pipeline.forward(dict(inputs), findings=findings)
    result = pipeline.postprocess(outputs)[0][0]

    given = {"findings": findings} if findings is not None else {}
    features = outputs["features"].to(model.device)
    features = features[None] if model.config.capabilities.several_views else features
    with torch.enable_grad():
        encoding = model.get_encoder()(region_features=features.requires_grad_(), **given)
        finding_maps = dict(_finding_maps(model, features, encoding))
    with torch.no_grad():
        tokens = outputs["sequences"][0, :1].to(model.device)
        logits = model(encoder_outputs=encoding, decoder_input_ids=tokens[:, :-1]).logits[0].float()
        surprises = torch.nn.functional.cross_entropy(logits, tokens[0, 1:], reduction="none").cpu().numpy()
        maps = word_maps(model, encoding, tokens)[0].cpu().numpy()

    weights, grid = encoding.regional_weights, model.config.region_grid
    flagged = [name for name, present in pipeline.states(outputs, 0).items() if present and name != NO_FINDING]
    steering = {
        name: finding_maps[name] for name in flagged if model.config.follows_findings and not (findings or {}).get(name)
    }
    sentences = _sentences(pipeline.processor, tokens[0, 1:].tolist(), surprises, maps)
    originals = list(map(read_image, sources))
    return Explanation(
        text=result["generated_text"],
        **{name: result[name] for name in ("warnings", "removed", "notice", "findings")},
        images=originals,
        crops=[pipeline.processor.image_processor.seen_part(image.size) for image in originals],
        sentences=[
            _with_cause(sentence, pipeline.processor.read_report(sentence.text), steering) for sentence in sentences
        ],
        flagged=flagged,
        finding_maps=finding_maps,
        regional_weights=None
        if weights is None
        else weights.detach().float().mean(1).view(1, grid, grid).cpu().numpy(),
    )


def _with_cause(sentence: Span, claims: Claims, steering: Mapping[str, np.ndarray]) -> Span:
    """The decoder states a flagged finding because the label head told it to, so that sentence gets the head's map."""
    stated = [name for name in steering if name in claims.stated]
    regions = np.sum([steering[name] for name in stated], axis=0)
    return replace(sentence, map=regions / regions.sum()) if regions.any() else sentence


def _finding_maps(model: Any, features: Tensor, encoding: Any) -> Iterator[tuple[str, np.ndarray]]:
    """The logit's gradient times how far each region is from the training images' mean. For a probe that is exact."""
    usual = features.mean(-2, keepdim=True) if model.familiarity is None else model.familiarity.tensors["usual_regions"]
    unusual, grid = (features - usual.to(features)).detach().float(), model.config.region_grid
    for place, name in enumerate(model.config.thresholds):
        (gradient,) = torch.autograd.grad(encoding.finding_logits[0, place], features, retain_graph=True)
        yield name, (gradient.float() * unusual).sum(-1).relu().view(-1, grid, grid).cpu().numpy()


def _sentences(processor: Any, tokens: list[int], surprises: np.ndarray, maps: np.ndarray) -> Iterator[Span]:
    """A token belongs to the characters that it adds to the decoded text."""
    text = processor.decode(tokens)
    ends = np.maximum.accumulate([len(processor.decode(tokens[: count + 1])) for count in range(len(tokens))]).tolist()

    def span(words: str, start: int, end: int, parts: tuple[Span, ...] = ()) -> Span:
        first = min(bisect.bisect_right(ends, start), len(ends) - 1)
        own = slice(first, max(bisect.bisect_left(ends, end), first) + 1)
        return Span(words, math.exp(-surprises[own].mean()), maps[own].mean(0), parts)

    start = 0
    for sentence in split_sentences(text):
        start = text.index(sentence, start)
        if kept := remove_directives(sentence)[0]:
            # A word's full stop or comma is shown with it, and has no share in its map.
            found = re.finditer(r"(\S+?)[.,;:]*(?= |$)", kept)
            words = tuple(span(word[0], start + word.start(), start + word.end(1)) for word in found)
            yield span(kept, start, start + len(kept), words)
        start += len(sentence)
