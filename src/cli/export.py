"""`radscribe export`."""

import argparse

from radscribe.hub.export import export_model


def run(arguments: argparse.Namespace) -> int:
    export_model(arguments.model, arguments.folder)
    print(arguments.folder)
    return 0
