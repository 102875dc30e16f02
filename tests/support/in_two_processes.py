"""Run under `accelerate launch`: train.py with a probe or a fault, named by the first argument."""

import os
import signal
import sys

import torch
from safetensors.torch import save_file

from radscribe.cli import main
from radscribe.processing import ImageError
from radscribe.training import checkpoints
from radscribe.training.batches import Batcher
from radscribe.training.stepping import Stepper

take, batch, save = Stepper.take, Batcher.batch, checkpoints.save_file
RANK = int(os.environ.get("RANK", 0))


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
            elif fault == "images":
                Batcher.batch = fail(ImageError("scan.png: Input/output error"))
            else:
                os.kill(os.getpid(), signal.SIGTERM)
        return take(self, step, parts)

    Stepper.take, Batcher.batch, checkpoints.save_file = faulty_take, batch, save


if __name__ == "__main__":
    mode, *arguments = sys.argv[1:]
    if mode != "faults":
        Stepper.take = keep_first_gradients(mode)
        sys.exit(main(["train", *arguments]))
    for name in ("nan", "images", "disk", "sigterm"):
        strike(name)
        status = main(["train", *arguments[:-1], f"{arguments[-1]}-{name}"])
        os.write(1, f"{name} {RANK} {status}\n".encode())
