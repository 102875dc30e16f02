"""The Gradio app."""

import os
import tempfile
from collections.abc import Sequence
from html import escape
from pathlib import Path

from radscribe.inference.examples import example_images
from radscribe.processing import RadiologyReportPipeline
from radscribe.processing.safety import NOTICE

from . import fragments

_STYLE = """
#sentences .wrap { flex-direction: column; align-items: stretch; gap: 4px; }
#studies * { font-family: inherit; font-size: 13px; }
#upload .wrap { min-height: 0; }
.gradio-container { --block-info-text-color: var(--body-text-color); }
.rs-unseen, footer { display: none !important; }
"""
_SECONDS_UNTIL_SWEPT = 120  # for an upload whose visitor left before it was read


def serve(
    pipeline: RadiologyReportPipeline,
    name: str,
    runs: Sequence[Path] = (),
    host: str | None = "127.0.0.1",
    port: int | None = None,
    max_upload_mb: int = 100,
) -> None:
    """Serve until interrupted. Without a `host`, Gradio's own setting decides, as a Space needs."""
    with tempfile.TemporaryDirectory(prefix="radscribe-") as uploads:
        os.environ.update(GRADIO_ANALYTICS_ENABLED="False", GRADIO_TEMP_DIR=uploads)  # read on import
        try:
            import gradio as gr
        except ImportError:
            raise OSError("the app needs radscribe's `app` extra: pip install gradio") from None
        from .run_tab import add_run_tab
        from .study_tab import add_study_tab

        with gr.Blocks(title="radscribe", analytics_enabled=False, delete_cache=(_SECONDS_UNTIL_SWEPT,) * 2) as app:
            gr.HTML(f"<h2>radscribe: {escape(name)}</h2><p><strong>{NOTICE}</strong> Uploads are not kept.</p>")
            with gr.Tab("Study"):
                add_study_tab(pipeline, name, example_images(pipeline.model.config.capabilities), Path(uploads))
            if runs:
                with gr.Tab("Evaluation run"):
                    add_run_tab(app, runs)
        app.launch(
            server_name=host,
            server_port=port,
            share=False,
            ssr_mode=False,
            max_file_size=f"{max_upload_mb}mb",
            theme=gr.themes.Default(font=["system-ui", "sans-serif"], font_mono=["monospace"]),  # no font is fetched
            css=fragments.STYLE + _STYLE,
        )
