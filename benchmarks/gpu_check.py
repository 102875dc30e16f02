"""Everything that needs a GPU, with no data and no download: make gpu-check

It runs the GPU tests, the doctor and the benchmark, and writes what each found into one file. A step that fails does
not stop the others.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import torch

from radscribe.evaluation.results import package_versions

ROOT = Path(__file__).parents[1]
RECIPES = ("adcnet-iu", "swin-bart-roco")
_PACKAGES = ("torch", "transformers", "accelerate", "timm")
_LAST_LINES = 30
_MOST_TEST_PROCESSES = 8


def run(*arguments: object) -> dict[str, Any]:
    """A Python command's outcome. Its messages are kept only if it fails, since they name this machine's folders."""
    start, command = time.perf_counter(), [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, cwd=ROOT, env=os.environ | {"HF_HUB_OFFLINE": "1"}, capture_output=True, text=True)
    outcome = {"passed": done.returncode == 0, "seconds": round(time.perf_counter() - start)}
    outcome["output"] = done.stdout.splitlines()
    if done.returncode:
        outcome["messages"] = done.stderr.splitlines()[-_LAST_LINES:]
    print(*outcome["output"], *outcome.get("messages", ()), sep="\n", flush=True)
    return outcome


def tests() -> dict[str, Any]:
    processes = min(os.cpu_count() or 1, _MOST_TEST_PROCESSES)
    files = [file for file in sorted(ROOT.glob("tests/**/test_*.py")) if "mark.gpu" in file.read_text(encoding="utf-8")]
    outcome = run("-m", "pytest", "-q", "--tb=short", "-m", "gpu", f"--numprocesses={processes}", *files)
    return outcome | {"output": outcome["output"][-1:]} if outcome["passed"] else outcome


def benchmark() -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "speed.json"
        outcome = run("benchmarks/speed.py", "--device=cuda", "--runs=3", f"--json={file}")
        return outcome | ({"measured": json.loads(file.read_bytes())} if outcome["passed"] else {})


def main(output: Path) -> int:
    if not torch.cuda.is_available():
        sys.exit("torch finds no CUDA device on this machine")
    steps = {"tests": tests()}
    steps |= {f"doctor {recipe}": run("-m", "radscribe", "doctor", "--recipe", recipe) for recipe in RECIPES}
    steps["benchmark"] = benchmark()
    devices = [torch.cuda.get_device_name(number) for number in range(torch.cuda.device_count())]
    result = {"devices": devices, "cores": os.cpu_count(), "versions": package_versions(_PACKAGES), "steps": steps}
    output.write_text(json.dumps(result, indent=1) + "\n", encoding="utf-8")
    failed = [name for name, step in steps.items() if not step["passed"]]
    print(f"{output}: {'failed: ' + ', '.join(failed) if failed else 'every step passed'}")
    return 1 if failed else 0


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=ROOT / "benchmarks/results/gpu-check.json")
    sys.exit(main(**vars(parser.parse_args())))
