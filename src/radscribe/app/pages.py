"""Explanations as a file: one self-contained HTML page, or a PNG sheet. Several models stand side by side.

Every text of the page is escaped here, and every image is inline.
"""

import base64
import io
import json
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from html import escape

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from radscribe.inference.explanations import Explanation, heat_layer, overlay
from radscribe.processing.lexicon import NO_FINDING
from radscribe.processing.results import NOTICE

HINT = "A map is a hint of where the model looked, and no proof. Words that rest on nothing in the image have none."

_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; margin: 0 auto; padding: 16px; max-width: 1500px; background: white; }
article { display: flex; flex-wrap: wrap; gap: 32px; margin-bottom: 32px; }
section { flex: 1 1 340px; min-width: 0; display: flex; flex-wrap: wrap; gap: 0 24px; align-content: start; }
section > div { flex: 1 1 400px; min-width: 0; }
h2 { width: 100%; margin: 8px 0; font-size: 1.1em; overflow-wrap: anywhere; }
li { margin: 4px 0; } ul { list-style: none; padding: 0; margin: 8px 0; }
button { font: inherit; color: inherit; background: none; border: 0; padding: 0; cursor: pointer; text-align: left; }
button { scroll-margin-top: 50vh; }
button:hover, button.on { background: #fbbf24; color: #000; }
button.whole { border: 1px solid #888; border-radius: 4px; padding: 0 6px; margin-right: 6px; font-size: 0.85em; }
/* The images stay in view while the words and the findings scroll. */
.views { position: sticky; top: 0; z-index: 1; align-self: start; background: white; padding: 4px 0; }
.views { display: flex; gap: 8px; justify-content: center; }
figure { flex: 0 1 480px; min-width: 0; max-width: calc(var(--tallest, 80vh) * var(--ratio)); margin: 0; }
@media (max-width: 900px) { figure { --tallest: 40vh; } }
figcaption { font-size: 0.8em; opacity: 0.7; overflow: hidden; text-overflow: ellipsis; white-space: nowrap; }
.frame { position: relative; line-height: 0; }
.frame img { width: 100%; }
.frame .heat { position: absolute; }
.note { padding: 8px 12px; margin: 0 0 6px; border-left: 4px solid #d97706; background: #d9770622; }
.note { overflow-wrap: anywhere; }
.bars { display: grid; grid-template-columns: auto minmax(40px, 1fr) auto; gap: 3px 10px; }
.bars { align-items: center; font-size: 0.9em; }
.bar { position: relative; height: 10px; background: #8883; }
.bar i { display: block; height: 100%; background: #64748b; }
.bar i.flagged { background: #ea580c; }
.bar b { position: absolute; top: -2px; width: 2px; height: 14px; background: currentColor; }
"""
_SCRIPT = """
for (const button of document.querySelectorAll("button")) button.onclick = () => {
  const section = button.closest("section"), layers = JSON.parse(button.dataset.layers);
  section.querySelectorAll(".heat").forEach((layer, view) => layer.src = layers[view]);
  section.querySelectorAll("button").forEach(other => other.classList.toggle("on", other === button));
};
document.querySelectorAll("section").forEach(section => section.querySelector("button")?.click());
"""
_SHOWN_SIDE, _HEAT_SIDE, _OUTLINED_SIDE = 900, 64, 320
_TILE, _LINE, _GAP, _PER_ROW, _LETTER_WIDTH = 256, 18, 12, 4, 7.2


@dataclass(frozen=True)
class Column:
    """One model's explanation of a study whose files have these `names`."""

    title: str
    explanation: Explanation
    names: Sequence[str]
    thresholds: Mapping[str, float]


def remarks(explanation: Explanation) -> list[str]:
    refusal = [explanation.text] if explanation.details.get("refused") else []
    return [*refusal, *explanation.warnings, *(f"Removed as a directive: {text}" for text in explanation.removed)]


def _not_ruled_out(explanation: Explanation) -> list[str]:
    names = explanation.details.get("not_ruled_out")
    return [f"Not ruled out: {', '.join(names)}."] if names else []


def data_uri(image: Image.Image) -> str:
    kind = "png" if image.mode == "RGBA" else "jpeg"
    buffer = io.BytesIO()
    image.save(buffer, kind, quality=88, comment=b"", icc_profile=None)
    return f"data:image/{kind};base64,{base64.b64encode(buffer.getvalue()).decode()}"


def heat_uris(found: Explanation, regions: np.ndarray, findings: Sequence[str] = ()) -> list[str]:
    """One layer per view, on a common scale, with the outlines of the boxes of `findings`."""
    layers = []
    for view, heat in enumerate(regions / (regions.max() or 1)):
        boxes = found.boxes(findings, view, of_crop=True)
        layers.append(data_uri(heat_layer(heat, (_OUTLINED_SIDE if boxes else _HEAT_SIDE,) * 2, boxes)))
    return layers


def html_page(studies: Sequence[Sequence[Column]]) -> str:
    """Each study is a row, with a column per model."""
    rows = "".join(f"<article>{''.join(map(_section, columns))}</article>" for columns in studies)
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">'
        f"<title>radscribe explain</title><style>{_STYLE}</style>"
        f"<p><strong>{NOTICE}</strong><br>Click a word or a finding for its map. {HINT}</p>"
        f"{rows}<script>{_SCRIPT}</script></html>\n"
    )


def _section(column: Column) -> str:
    found = column.explanation
    lines = [
        _button("map", heat_uris(found, sentence.map, sentence.findings), "whole")
        + " ".join(_button(word.text, heat_uris(found, word.map)) for word in sentence.words)
        for sentence in found.sentences
    ]
    if found.regional_weights is not None:
        lines.append(_button("regional weights", heat_uris(found, found.regional_weights), "whole"))
    lines += map(escape, _not_ruled_out(found))
    notes = "".join(f'<p class="note" role="alert">{escape(text)}</p>' for text in remarks(found))
    return (
        f'<section><h2>{escape(column.title)}</h2><div class="views">{"".join(_figures(column))}</div>'
        f"<div>{notes}<ul>{''.join(f'<li>{line}</li>' for line in lines)}</ul>"
        f'<div class="bars">{"".join(_bars(column))}</div></div></section>'
    )


def _button(label: str, layers: list[str], kind: str = "") -> str:
    return f'<button class="{kind}" data-layers="{escape(json.dumps(layers))}">{escape(label)}</button>'


def _figures(column: Column) -> Iterator[str]:
    """The views, each with a place for a map over the part that the model saw."""
    found, clear = column.explanation, data_uri(Image.new("RGBA", (1, 1)))
    for number, (image, crop, name) in enumerate(zip(found.images, found.crops, column.names, strict=True), start=1):
        shown = image.copy()
        shown.thumbnail((_SHOWN_SIDE, _SHOWN_SIDE))
        left, top, right, bottom = (100 * edge / side for edge, side in zip(crop, image.size * 2, strict=True))
        box = f"left:{left:.2f}%;top:{top:.2f}%;width:{right - left:.2f}%;height:{bottom - top:.2f}%"
        yield (
            f'<figure style="--ratio:{image.width / image.height:.4f}"><div class="frame">'
            f'<img alt="View {number}" src="{data_uri(shown)}"><img class="heat" alt="" style="{box}" src="{clear}">'
            f"</div><figcaption>{escape(name)}</figcaption></figure>"
        )


def _bars(column: Column) -> Iterator[str]:
    """The likeliest findings first, each with a mark at its threshold."""
    found = column.explanation
    if found.details.get("refused"):
        return
    for name, probability in sorted(found.findings.items(), key=lambda pair: -pair[1]):
        if name == NO_FINDING:
            continue
        threshold = found.details.get("claims", {}).get(name, {}).get("threshold", column.thresholds[name])
        regions = found.finding_maps.get(name)
        title = escape(name) if regions is None else _button(name, heat_uris(found, regions, [name]))
        kind = "flagged" if name in found.flagged else ""
        yield (
            f'<span>{title}</span><span class="bar"><i class="{kind}" style="width:{probability:.1%}"></i>'
            f'<b style="left:{threshold:.1%}"></b></span><span>{probability:.2f}</span>'
        )


def png_sheet(studies: Sequence[Sequence[Column]]) -> Image.Image:
    """A tile per view for each sentence, each flagged finding, and the regional weights."""
    per_row = max(_PER_ROW // len(studies[0]), 1)
    rows = [_stack([_stack(list(_rows(column, per_row))) for column in row], True, 3 * _GAP) for row in studies]
    sheet = _stack([_text([NOTICE, HINT], rows[0].width), *rows])
    framed = Image.new("RGB", (sheet.width + 2 * _GAP, sheet.height + 2 * _GAP), "white")
    framed.paste(sheet, (_GAP, _GAP))
    return framed


def _rows(column: Column, per_row: int) -> Iterator[Image.Image]:
    found = column.explanation
    maps = [(sentence.text, sentence.map, sentence.findings) for sentence in found.sentences]
    for name in found.flagged:
        maps.append((f"Finding: {name} ({found.findings[name]:.2f})", found.finding_maps[name], (name,)))
    if found.regional_weights is not None:
        maps.append(("Regional weights", found.regional_weights, ()))
    small = [image.resize((_TILE, round(_TILE * image.height / image.width) or 1)) for image in found.images]
    panels = []
    for label, regions, findings in maps:
        views = [overlay(image, found.heatmap(regions, n), found.boxes(findings, n)) for n, image in enumerate(small)]
        tiles = _stack(views, True, gap=2)
        panels.append(_stack([tiles, _text([label], tiles.width)], gap=2))
    count = max(per_row // len(small), 1)
    yield _text([column.title, *remarks(found), *_not_ruled_out(found)], count * len(small) * _TILE)
    yield from (_stack(panels[start : start + count], sideways=True) for start in range(0, len(panels), count))


def _text(paragraphs: Sequence[str], width: int) -> Image.Image:
    lines = [line for paragraph in paragraphs for line in textwrap.wrap(paragraph, int(width / _LETTER_WIDTH))]
    image, font = Image.new("RGB", (width, _LINE * len(lines)), "white"), ImageFont.load_default(14)
    for number, line in enumerate(lines):
        ImageDraw.Draw(image).text((0, number * _LINE), line, "black", font)
    return image


def _stack(images: Sequence[Image.Image], sideways: bool = False, gap: int = _GAP) -> Image.Image:
    along = np.cumsum([0, *(image.size[not sideways] + gap for image in images)]).tolist()
    length, breadth = along[-1] - gap, max(image.size[sideways] for image in images)
    whole = Image.new("RGB", (length, breadth) if sideways else (breadth, length), "white")
    for image, offset in zip(images, along, strict=False):
        whole.paste(image, (offset, 0) if sideways else (0, offset))
    return whole
