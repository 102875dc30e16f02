"""The workbench's screen for one study: read the text, see why, correct it, export it."""

import json
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import gradio as gr

from radscribe.inference.explanations import Explanation, explain
from radscribe.modeling.findings import NO_FINDING
from radscribe.processing import ImageError, RadiologyReportPipeline

from . import fragments
from .downloads import download_button
from .pages import HINT

_MOST_VIEWS = 8
_KEPT_SIDE = 1024
_SECONDS_REMEMBERED = 20
_WEIGHTS = "Regional weights"


@dataclass(frozen=True)
class Review:
    """A visitor's study, which lives in memory until they leave. `overruled` are the findings that they changed."""

    names: list[str]
    contents: list[bytes]
    overruled: dict[str, bool]
    explanation: Explanation


class Uploads:
    """Takes uploads off the disk. Gradio stores equal files in one place, so each is remembered for a moment."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder.resolve()
        self._recent: dict[str, bytes] = {}
        self._lock = threading.Lock()

    def take(self, path: str) -> bytes:
        with self._lock:
            if (file := Path(path).resolve()).is_relative_to(self._folder) and file.exists():
                self._recent[path] = file.read_bytes()
                file.unlink()
                (timer := threading.Timer(_SECONDS_REMEMBERED, self._recent.pop, [path, None])).daemon = True
                timer.start()
            return self._recent.get(path, b"")


def review(
    pipeline: RadiologyReportPipeline, names: list[str], contents: list[bytes], overruled: dict[str, bool]
) -> Review:
    if len(contents) > _MOST_VIEWS:
        raise ValueError(f"a study may have up to {_MOST_VIEWS} views")
    for name, content in zip(names, contents, strict=True):
        try:
            pipeline.processor.image_processor.read(content)
        except ImageError as error:
            raise ImageError(str(error).replace("<bytes>", name, 1)) from None
    found = explain(pipeline, contents, overruled or None)
    images, crops = [], []
    for image, crop in zip(found.images, found.crops, strict=True):  # each visitor's study stays small
        images.append(small := image.reduce(max(max(image.size) // _KEPT_SIDE, 1)))
        left, top, right, bottom = (edge * small.width / image.width for edge in crop)
        crops.append((left, top, right, bottom))
    return Review(names, contents, overruled, replace(found, images=images, crops=crops))


def record(study: Review, text: str, model: str) -> dict[str, Any]:
    """What is exported. File names are left out, since they often name the patient."""
    found = study.explanation
    return {
        "text": text,
        "generated_text": found.text,
        "edited": text != found.text,
        "findings": found.findings,
        "overruled": study.overruled,
        "warnings": found.warnings,
        "removed": found.removed,
        "model": model,
        "notice": found.notice,
    }


def add_study_tab(
    pipeline: RadiologyReportPipeline, model: str, examples: Mapping[str, Path], upload_folder: Path
) -> None:
    config, uploads, state = pipeline.model.config, Uploads(upload_folder), gr.State()
    thresholds = config.thresholds
    settable = [name for name in thresholds if name != NO_FINDING and config.follows_findings]

    with gr.Row():
        with gr.Column(min_width=320):
            label = "One study's views, DICOM too" if config.capabilities.several_views else "An image or a DICOM file"
            files = gr.File(file_count="multiple", label=label, height=180, elem_id="upload")
            with gr.Row():
                buttons = {gr.Button(f"Example: {name}", size="sm"): path for name, path in examples.items()}
            picture = gr.HTML(elem_id="views")
        with gr.Column(min_width=320):
            messages = gr.HTML(elem_id="messages")
            with gr.Column(visible=False) as results:
                sentences = gr.Radio(label="Click a sentence for its map", info=HINT, elem_id="sentences")
                text = gr.Textbox(label="Text, which you can edit", lines=5, interactive=True, elem_id="text")
                with gr.Row():
                    download_button("Export as text", "report.txt", _as_text, [state, text])
                    download_button(
                        "Export as JSON",
                        "report.json",
                        partial(_as_json, model),
                        [state, text],
                    )
                ticks = gr.CheckboxGroup(
                    settable,
                    label="Findings",
                    info="Tick or clear one to write the text again. That replaces your edits.",
                    visible=bool(settable),
                    elem_id="findings",
                )
                bars = gr.HTML(elem_id="bars")
    everything = [state, files, picture, messages, results, sentences, text, ticks, bars]

    def show(names: list[str], contents: list[bytes], overruled: dict[str, bool]) -> dict[Any, Any]:
        try:
            study = review(pipeline, names, contents, overruled)
        except ValueError as error:  # the last study must not stay beside this one's error
            cause = fragments.notes([str(error)], is_error=True)
            return {state: None, files: None, picture: "", messages: cause, results: gr.update(visible=False)}
        found = study.explanation
        return {
            state: study,
            files: None,
            picture: fragments.views(found.images, names),
            messages: fragments.notes(fragments.remarks(found)),
            results: gr.update(visible=True),
            sentences: gr.update(choices=[(label, str(place)) for place, label in enumerate(_maps(found))], value=None),
            text: found.text,
            ticks: [name for name in found.flagged if name in settable],
            bars: fragments.bars(found, thresholds),
        }

    def take(paths: Sequence[str]) -> tuple[list[str], list[bytes]]:
        return [Path(path).name for path in paths], list(map(uploads.take, paths))

    def overrule(study: Review | None, ticked: list[str]) -> Any:
        if study is None:
            return gr.skip()
        changed = {name: name in ticked for name in settable if (name in ticked) != (name in study.explanation.flagged)}
        return show(study.names, study.contents, study.overruled | changed)

    def point(study: Review | None, place: str | None) -> Any:
        if study is None or place is None:
            return gr.skip()
        found = study.explanation
        return fragments.views(found.images, study.names, found.crops, list(_maps(found).values())[int(place)])

    def answer(paths: list[str] | None) -> dict[str, Any]:
        """Write the text for one study's files."""
        try:
            study = review(pipeline, *take(paths or []), {})
        except ValueError as error:
            return {"error": str(error)}
        return record(study, study.explanation.text, model)

    private: Any = {"api_visibility": "private", "show_progress_on": picture}
    files.upload(lambda paths: show(*take(paths), {}), files, everything, **private)
    for button, path in buttons.items():
        button.click(lambda path=path: show([path.name], [path.read_bytes()], {}), None, everything, **private)
    ticks.input(overrule, [state, ticks], everything, trigger_mode="always_last", **private)
    sentences.input(
        point, [state, sentences], picture, trigger_mode="always_last", show_progress="hidden", api_visibility="private"
    )
    gr.Button(visible=False).click(answer, files, gr.JSON(visible=False), api_name="report")


def _maps(found: Explanation) -> dict[str, Any]:
    maps = {
        f"{n}. {sentence.text} ({sentence.confidence:.0%})": sentence.map
        for n, sentence in enumerate(found.sentences, start=1)
    }
    maps |= {f"Finding: {name}": found.finding_maps[name] for name in found.flagged}
    return maps | ({} if found.regional_weights is None else {_WEIGHTS: found.regional_weights})


def _as_json(model: str, study: Review, text: str) -> str:
    return json.dumps(record(study, text, model), indent=1) + "\n"


def _as_text(study: Review, text: str) -> str:
    return "\n\n".join([text, *fragments.remarks(study.explanation), study.explanation.notice]) + "\n"
