"""A comparison as a figure: a panel per score, a point and its interval per system."""

import math
from pathlib import Path
from typing import Any

from .names import score_title


def plot_comparison(comparison: dict[str, Any], path: Path) -> None:
    try:
        from matplotlib.figure import Figure
    except ImportError:
        raise OSError("--plot needs the `plot` extra: pip install matplotlib") from None
    systems = comparison["systems"]
    names = list(systems[0]["scores"])
    columns = min(len(names), 3)
    rows = math.ceil(len(names) / columns)
    figure = Figure(figsize=(3.2 * columns + 1.5, rows * (0.9 + 0.35 * len(systems)) + 0.4), layout="constrained")
    panels = figure.subplots(rows, columns, sharey=True, squeeze=False).ravel()
    for panel, name in zip(panels, names, strict=False):
        for place, system in enumerate(systems):
            entry, colour = system["scores"][name], f"C{place}"
            panel.hlines(place, *entry["interval"], colors=colour)
            panel.plot(entry["mean"], place, "o", color=colour)
        panel.set_title(score_title(name), fontsize=10)
        panel.locator_params(axis="x", nbins=4)
        panel.grid(axis="x", alpha=0.3)
    for panel in panels[len(names) :]:
        panel.set_visible(False)
    panels[0].set_yticks(range(len(systems)), [system["name"] for system in systems], parse_math=False)
    panels[0].set_ylim(len(systems) - 0.5, -0.5)
    protocol, studies = comparison["protocol"]["name"], comparison["data"]["studies"]
    figure.suptitle(f"Scores with 95% intervals ({protocol} protocol, {studies} studies)", fontsize=11)
    figure.savefig(path, dpi=150)
