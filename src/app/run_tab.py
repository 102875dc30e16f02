"""The workbench's screen for a scored run."""

import functools
from collections.abc import Sequence
from html import escape
from pathlib import Path
from typing import Any

import gradio as gr

from radscribe.processing import ImageError, read_image

from . import fragments
from .downloads import download_button
from .run_review import COLUMNS, FILTERS, ORDERS, Reviewed, as_csv, choose, read_run

_MOST_ROWS = 1000


def add_run_tab(app: gr.Blocks, folders: Sequence[Path]) -> None:
    """Only these folders can be opened: a visitor never names a path."""
    by_name = {str(folder): folder for folder in folders}

    @functools.cache
    def studies_of(name: str) -> list[Reviewed]:
        return read_run(by_name[name])

    def listing(name: str, order: str, only: str) -> tuple[Any, str]:
        try:
            chosen = choose(studies_of(name), order, only)
        except (OSError, ValueError) as error:
            return gr.update(value=[], label=""), fragments.notes([str(error)], is_error=True)
        label = f"{len(chosen)} studies" + (
            f", of which the first {_MOST_ROWS} are listed" * (len(chosen) > _MOST_ROWS)
        )
        rows = [study.cells[:4] for study in chosen[:_MOST_ROWS]]
        return gr.update(value=rows, label=f"{label}. Click one."), _details(chosen[0]) if chosen else ""

    def select(name: str, event: gr.SelectData) -> str:
        return "".join(_details(study) for study in studies_of(name) if study.id == str(event.row_value[0]))

    with gr.Row():
        run = gr.Dropdown(list(by_name), label="Run", min_width=240)
        settings = [
            run,
            gr.Dropdown(list(ORDERS), label="Order", min_width=240),
            gr.Dropdown(list(FILTERS), label="Show", min_width=240),
        ]
    with gr.Row():
        with gr.Column(min_width=320):
            kinds: Any = ["str", "number", "str", "str"]
            table = gr.Dataframe(
                headers=list(COLUMNS[:4]),
                datatype=kinds,
                interactive=False,
                wrap=True,
                column_widths=["30%", "18%", "26%", "26%"],
                max_height=520,
                buttons=[],
                elem_id="studies",
            )
            download_button(
                "Export as CSV", "studies.csv", lambda name, *more: as_csv(choose(studies_of(name), *more)), settings
            )
        with gr.Column(min_width=320):
            details = gr.HTML(elem_id="details")
    gr.on([app.load, *(each.input for each in settings)], listing, settings, [table, details], api_visibility="private")
    table.select(select, run, details, api_visibility="private")


def _details(study: Reviewed) -> str:
    try:
        images = fragments.views(list(map(read_image, study.images)), [Path(path).name for path in study.images])
    except ImageError as error:
        images = fragments.notes([str(error)], is_error=True)
    parts = {"Study": study.id, "Prediction": study.prediction, "Reference": study.reference}
    parts |= {"Missed": study.missed, "Invented": study.invented}
    return "".join(f"<p><strong>{name}:</strong> {escape(text)}</p>" for name, text in parts.items() if text) + images
