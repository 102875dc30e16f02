"""Buttons that save a text from the browser itself, so that the server writes no file."""

import json
from collections.abc import Callable, Sequence
from typing import Any

import gradio as gr

_SAVE = """(content) => {
  if (!content) return;
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([content], {type: "text/plain;charset=utf-8"}));
  link.download = %s;
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 10000);
}"""


def download_button(label: str, file_name: str, write: Callable[..., str], inputs: Sequence[Any]) -> None:
    content = gr.Textbox(container=False, interactive=False, elem_classes="rs-unseen")
    written = gr.Button(label, size="md").click(write, inputs, content, api_visibility="private")
    written.success(None, content, js=_SAVE % json.dumps(file_name))
