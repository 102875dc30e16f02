"""`radscribe demo`: both starters on real images from pydicom's packages."""

import argparse
import sys

from radscribe.inference.examples import example_images
from radscribe.inference.loading import load_pipeline

from .arguments import NOTICE
from .generate import print_studies


def run(arguments: argparse.Namespace) -> int:
    images = {"chest-small": example_images("adcnet"), "caption-small": example_images("swin_bart")}
    if not images["chest-small"]:
        raise FileNotFoundError("the demo's chest radiograph comes with the `demo` extra: pip install pydicom-data")
    print(NOTICE, end="\n\n", file=sys.stderr)
    status = 0
    for starter, files in images.items():
        studies = [(f"{kind} ({path.name}), by {starter}", [path]) for kind, path in files.items()]
        status |= print_studies(load_pipeline(starter), studies, len(studies), as_json=False)
    return status
