"""radscribe beside the stock stack, at the papers' sizes and with random weights: make bench

Times are medians of interleaved runs. Memory is the peak of a new process that holds one side's model alone.
"""

import argparse
import gc
import platform
import resource
import statistics
import subprocess
import sys
import time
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


def main(names: list[str], device: torch.device, runs: int, side: int | None, memory: bool) -> None:
    if side is not None:
        WORKLOADS[names[0]].sides[side](device)()
        print(peak_gigabytes(device))
        return
    rows = [["work", "stock, s", "radscribe, s", "speed-up", "stock, GB", "radscribe, GB"]]
    for name in names or WORKLOADS:
        pair = [build(device) for build in WORKLOADS[name].sides]
        rounds = [[seconds(work, device) for work in pair] for _ in range(1 + runs * WORKLOADS[name].repeats)]
        stock, ours = map(statistics.median, zip(*rounds[1:], strict=True))  # the first round warms up
        del pair
        gc.collect()
        if device.type == "cuda":
            torch.cuda.empty_cache()
        commands = ([sys.executable, __file__, name, f"--device={device}", f"--side={side}"] for side in (0, 1))
        peaks = [f"{float(subprocess.check_output(command)):.1f}" if memory else "-" for command in commands]
        rows.append([WORKLOADS[name].title, f"{stock:#.3g}", f"{ours:#.3g}", f"{stock / ours:.2f} x", *peaks])
        print(*rows[-1], sep="  ", file=sys.stderr)
    print(f"{hardware(device)}; torch {torch.__version__}; our default is {choose_dtype('auto', device)}\n")
    print(format_table(rows, "markdown"))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(WORKLOADS)} (default: all)")
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--no-memory", dest="memory", action="store_false")
    parser.add_argument("--side", type=int, help=argparse.SUPPRESS)
    main(**vars(parser.parse_args()))
