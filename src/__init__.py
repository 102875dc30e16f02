"""Radiology report generation and captioning as Hugging Face models.

For research, with a person checking every output. Importing this package registers its models with the Auto
classes, and the `radiology-report` pipeline.
"""

import importlib
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .dataset_scripts import load_dataset
    from .inference.explanations import explain
    from .inference.loading import load_pipeline

__all__ = ["explain", "load_dataset", "load_pipeline"]

_HOMES = {
    "explain": ".inference.explanations",
    "load_dataset": ".dataset_scripts",
    "load_pipeline": ".inference.loading",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(importlib.import_module(_HOMES[name], __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def _started_as_command() -> bool:
    program = sys.argv[0] if sys.argv else ""
    if program == "-m":  # Python is still looking for the module; its name stands before the arguments
        return sys.orig_argv[-len(sys.argv)] == "radscribe"
    return Path(program).stem == "radscribe"


# Registering imports torch, which takes seconds. The command line does it once it knows that it needs a model.
if not _started_as_command():
    importlib.import_module(".registration", __name__)
