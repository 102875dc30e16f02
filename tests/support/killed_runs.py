"""Run as a script: one unbroken run, and one that is stopped once and killed six times.

Forking saves each the imports, and compiling the reader's rules.
"""

import itertools
import os
import random
import signal
import sys
import threading
import time
from functools import partial
from pathlib import Path

from helpers import DINO, report, tiny_model

from radscribe.cli import main
from radscribe.processing import read_report
from radscribe.training import checkpoints, monitoring, stepping

*arguments, folder = sys.argv[1:]
take, save, calls = stepping.Stepper.take, checkpoints.save_file, itertools.count()
monitoring.plot_curves = lambda curves, file: None
read_report(report(True, True))
tiny_model("adcnet", vision_config=DINO)


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def die_after(steps, seconds):
    def take_then_die(*args):
        if next(calls) == steps:
            threading.Timer(seconds, die).start()
        return take(*args)

    stepping.Stepper.take = take_then_die


def die_in_a_checkpoint():
    def save_half(tensors, file):
        save(tensors, file)
        if next(calls) == 1:
            os.truncate(file, 1000)
            die()

    checkpoints.save_file = save_half


def stop_with_the_workers():
    """As a scheduler does, which signals every process of the job."""

    def signal_everyone(self, step, parts):
        if step == 1:
            time.sleep(0.5)  # so that every worker has started
            os.killpg(os.getpid(), signal.SIGTERM)
            time.sleep(0.5)  # and has left before this step ends
        return take(self, step, parts)

    os.setsid()
    stepping.Stepper.take = signal_everyone


def run(output, arm=lambda: None):
    if not (child := os.fork()):
        arm()
        os._exit(main(["train", *arguments, output, "--resume"]))
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


assert run(folder, stop_with_the_workers) == 128 + signal.SIGTERM
assert [path.name for path in Path(folder, "checkpoints").iterdir()] == ["step-00000002"]
assert run(folder, die_in_a_checkpoint) == -signal.SIGKILL and Path(folder, "checkpoints/.partial").exists()
rng = random.Random(0)
for _ in range(5):
    assert run(folder, partial(die_after, rng.randrange(1, 4), rng.uniform(0, 0.12))) == -signal.SIGKILL
assert run(folder) == 0
assert run(f"{folder}-unbroken") == 0
