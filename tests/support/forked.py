"""Processes that a test starts, without the seconds that a new Python takes to import torch."""

import multiprocessing
import os
import socket

os.environ.setdefault("OMP_WAIT_POLICY", "passive")  # or two threads would spin while another test holds a core

# Each is forked from one process that has done the slow imports.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(
    ["radscribe.app.workbench", "radscribe.registration", "transformers.models.dinov2.modeling_dinov2", "gradio"]
)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
