"""`radscribe demo`: both starters on real images from pydicom's packages."""

import argparse
import sys
from pathlib import Path

from pydicom import examples
from pydicom.data import get_testdata_file

from radscribe.inference.loading import load_pipeline

from .arguments import NOTICE
from .generate import print_studies

_FIGURES = {"CT": "ct", "MRI": "overlay", "Ultrasound": "rgb_color"}


def run(arguments: argparse.Namespace) -> int:
    chest = get_testdata_file("RG1_UNCR.dcm", download=False)
    if not isinstance(chest, str):
        raise FileNotFoundError("the demo's chest radiograph comes with the `demo` extra: pip install pydicom-data")
    images = {
        "chest-small": {"Chest radiograph": Path(chest)},
        "caption-small": {kind: examples.get_path(name) for kind, name in _FIGURES.items()},
    }
    print(NOTICE, end="\n\n", file=sys.stderr)
    status = 0
    for starter, files in images.items():
        studies = [(f"{kind} ({path.name}), by {starter}", [path]) for kind, path in files.items()]
        status |= print_studies(load_pipeline(starter), studies, len(studies), as_json=False)
    return status
