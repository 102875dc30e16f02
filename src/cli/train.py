"""`radscribe train`, and `train.py`."""

import argparse
import json

from radscribe.training.loop import train
from radscribe.training.recipe_files import load_recipe


def run(arguments: argparse.Namespace) -> int:
    recipe = load_recipe(arguments.recipe, arguments.overrides)
    best = train(recipe, arguments.data_dir, arguments.output_dir, arguments.cache_dir)
    if best is not None:
        print(json.dumps({"output_dir": str(arguments.output_dir), "best": best}))
    return 0
