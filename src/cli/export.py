"""`radscribe export`."""

import argparse

from radscribe.hub.containers import write_container
from radscribe.hub.export import export_model
from radscribe.hub.spaces import write_space


def run(arguments: argparse.Namespace) -> int:
    if arguments.space:
        write_space(arguments.model, arguments.folder, arguments.folder.resolve().name)
    elif arguments.container:
        write_container(arguments.model, arguments.folder)
    else:
        export_model(arguments.model, arguments.folder)
    print(arguments.folder)
    return 0
