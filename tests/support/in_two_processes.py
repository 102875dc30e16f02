"""`launch` runs this file under `accelerate launch`: train.py with a probe or a fault, named by the first argument."""

import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import torch
from helpers import ROOT
from host_waits import counting
from safetensors.torch import save_file

from radscribe.cli import main
from radscribe.processing import ImageError
from radscribe.training import checkpoints, monitoring, stepping
from radscribe.training.batches import Batcher
from radscribe.training.stepping import Stepper

take, batch, save = Stepper.take, Batcher.packed, checkpoints.save_file
RANK = int(os.environ.get("RANK", 0))


def launch(config, *arguments, machines=1, status=0):
    """Two processes in all. Returns what they printed, and their messages."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [
        sys.executable,
        "-m",
        "accelerate.commands.launch",
        "--config_file",
        ROOT / "src/radscribe/training/launch" / config,
    ]
    command += f"--num_processes 2 --mixed_precision no --main_process_ip 127.0.0.1 --main_process_port {port}".split()
    variables = os.environ | {"ACCELERATE_USE_CPU": "true", "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    script = [__file__, *arguments]
    others = [
        subprocess.Popen([*command, f"--machine_rank={rank}", *script], env=variables) for rank in range(1, machines)
    ]
    try:
        done = subprocess.run([*command, *script], env=variables, capture_output=True, text=True, timeout=240)
        assert done.returncode == status and not any(other.wait(60) for other in others), done.stderr[:8000]
    finally:
        for other in others:
            other.kill()
    return done.stdout, done.stderr


def keep_first_gradients(file):
    def take_and_keep(self, step, parts):
        def keep(*_):
            if step == 0 and RANK == 0:
                save_file(
                    {n: p.grad.contiguous() for n, p in self.model.named_parameters() if p.grad is not None}, file
                )

        with self.optimizer.optimizer.register_step_pre_hook(keep):
            return take(self, step, parts)

    return take_and_keep


def count_third_step(file):
    """From asking for its batch to its end. Data parallelism settles its buckets in the second. No image is read."""
    batches, load = Stepper.batches, stepping.load_batches

    def loaded_beforehand(*arguments):
        yield from list(load(*arguments))

    def counted(self, step, stop):
        each = batches(self, step, stop)
        if step == 0:
            yield from (next(each), next(each))
            with counting() as seen:
                yield next(each)
            if RANK == 0:
                file.write_text(json.dumps(seen))
        yield from each

    Stepper.batches, stepping.load_batches = counted, loaded_beforehand


def strike(fault):
    """In the second epoch, and in one process only."""

    def fail(error):
        def failing(*args, **kwargs):
            raise error

        return failing

    def faulty_take(self, step, parts):
        if step == 5 and fault == "disk":
            checkpoints.save_file = fail(OSError(28, "No space left on device"))
        elif step == 5 and RANK == 1:
            if fault == "nan":
                parts[0]["pixel_values"] *= torch.nan
            elif fault == "crash":
                raise RuntimeError("CUDA out of memory")
            elif fault == "images":
                Batcher.packed = fail(ImageError("scan.png: Input/output error"))
            else:
                os.kill(os.getpid(), signal.SIGTERM)
        return take(self, step, parts)

    Stepper.take, Batcher.packed, checkpoints.save_file = faulty_take, batch, save


if __name__ == "__main__":
    mode, *arguments = sys.argv[1:]
    monitoring.plot_curves = lambda curves, file: None
    if mode.endswith(".safetensors"):
        Stepper.take = keep_first_gradients(mode)
        count_third_step(Path(mode).with_suffix(".json"))
    if mode != "faults":
        sys.exit(main(["train", *arguments]))
    sound, *arguments, folder = arguments
    assert not any(main(["train", *command]) for command in json.loads(sound).values())
    for name in ("nan", "images", "disk", "sigterm", "crash"):
        strike(name)
        status = main(["train", *arguments, f"{folder}-{name}"])
        sys.stdout.flush()
        os.write(1, f"{name} {RANK} {status}\n".encode())
