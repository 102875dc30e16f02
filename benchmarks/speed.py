"""radscribe beside the stock stack, at the papers' sizes and with random weights: make bench

Times are medians of interleaved runs. With --memory, a new process measures the peak of each side that runs in torch.
"""

import argparse
import gc
import json
import logging
import math
import platform
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import torch
from workloads import WORKLOADS, Work

from radscribe.evaluation.rendering import format_table
from radscribe.inference.precision import choose_dtype


def seconds(work: Work, device: torch.device) -> float:
    start = time.perf_counter()
    work()
    if device.type != "cpu":
        torch.accelerator.synchronize()
    return time.perf_counter() - start


def peak_gigabytes(device: torch.device) -> float:
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device) / 1e9
    if sys.platform == "linux":  # getrusage would count the parent's peak too
        return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024 / 1e9
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e9


def hardware(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    listed = Path("/proc/cpuinfo").read_text() if sys.platform == "linux" else ""
    name = listed.partition("model name")[2].partition("\n")[0].strip("\t :") or platform.processor()
    return f"{name}, {torch.get_num_threads()} threads"


class FailOnWarning(logging.Handler):
    """A side that has stepped aside, or has stayed in float32, would be timed under the wrong name."""

    def emit(self, record: logging.LogRecord) -> None:
        raise RuntimeError(record.getMessage())


def measure(name: str, device: torch.device, runs: int) -> dict[str, float]:
    """Each side's seconds."""
    sides = WORKLOADS[name].sides_on(device)
    works = [WORKLOADS[name].sides[side](device) for side in sides]
    rounds = [[seconds(work, device) for work in works] for _ in range(1 + runs * WORKLOADS[name].repeats)]
    return dict(zip(sides, map(statistics.median, zip(*rounds[1:], strict=True)), strict=True))  # the first warms up


def keeping_up(times: dict[str, dict[str, float]]) -> Iterator[str]:
    reading = times["jpeg"]["radscribe"]
    for name in [name for name in times if name != "jpeg"]:
        rate = WORKLOADS[name].images / min(times[name].values())
        threads = math.ceil(rate * reading)
        yield f"{WORKLOADS[name].title} takes up to {rate:.0f} images a second: {threads} reading thread(s) keep up."


def main(
    names: list[str], device: torch.device, runs: int, side: str | None, memory: bool, json_file: Path | None
) -> None:
    logging.getLogger("radscribe").addHandler(FailOnWarning(logging.WARNING))
    if side is not None:
        WORKLOADS[names[0]].sides[side](device)()
        print(peak_gigabytes(device))
        return
    rows, times = [["work", "side", "seconds", "speed-up", "GB"]], {}
    for name in names or WORKLOADS:
        times[name] = measure(name, device, runs)
        if json_file:  # after each workload, so that a run that is cut short keeps what it has measured
            result = {"hardware": hardware(device), "torch": torch.__version__, "seconds": times}
            json_file.write_text(json.dumps(result, indent=2) + "\n")
        gc.collect()
        if device.type == "cuda":
            torch.cuda.empty_cache()
        for side, own in times[name].items():
            command = [sys.executable, __file__, name, f"--device={device}", f"--side={side}"]
            peak = f"{float(subprocess.check_output(command)):.1f}" if memory and "ONNX" not in side else "-"
            rows.append([WORKLOADS[name].title, side, f"{own:#.3g}", f"{times[name]['stock'] / own:.2f} x", peak])
            print(*rows[-1], sep="  ", file=sys.stderr)
    print(f"{hardware(device)}; torch {torch.__version__}; our default is {choose_dtype('auto', device)}\n")
    print(format_table([row if memory else row[:-1] for row in rows], "markdown"))
    if "jpeg" in times:
        print("", *keeping_up(times), sep="\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(WORKLOADS)} (default: all)")
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--memory", action=argparse.BooleanOptionalAction, default=False)
    parser.add_argument("--json", type=Path, dest="json_file", metavar="FILE", help="write each side's seconds here")
    parser.add_argument("--side", help=argparse.SUPPRESS)
    main(**vars(parser.parse_args()))
