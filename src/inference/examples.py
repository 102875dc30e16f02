"""Real images from pydicom's packages, for the demo and the app."""

from pathlib import Path

from pydicom import examples
from pydicom.data import get_testdata_file

_FIGURES = {"CT": "ct", "MRI": "overlay", "Ultrasound": "rgb_color"}


def example_images(model_type: str) -> dict[str, Path]:
    """By what they show. The chest radiograph comes with the `demo` extra."""
    if model_type != "adcnet":
        return {kind: examples.get_path(name) for kind, name in _FIGURES.items()}
    chest = get_testdata_file("RG1_UNCR.dcm", download=False)
    return {"Chest radiograph": Path(chest)} if isinstance(chest, str) else {}
