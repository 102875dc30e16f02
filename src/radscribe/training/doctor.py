"""`radscribe doctor`: a recipe's model, with random weights, through all that a run will ask of this machine."""

import copy
import csv
import itertools
import json
import os
import socket
import statistics
import string
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import torch
from accelerate import PartialState
from accelerate.utils import gather_object
from PIL import Image
from torch import Tensor
from torch.optim.optimizer import register_optimizer_step_post_hook
from transformers import AutoConfig

from radscribe.folders import RECIPE_FILE, RUN_FILE
from radscribe.inference.loading import load_model, load_torch_pipeline
from radscribe.inference.precision import choose_dtype, default_device
from radscribe.inference.pretrained import timm_tower
from radscribe.modeling import RadscribeModel
from radscribe.registration import FAMILIES

from .plan import resolve
from .recipe import ModelSection, Recipe
from .recipe_files import load_recipe, recipe_yaml
from .run_folder import METRICS_FILE
from .running import train
from .targets.privacy import LEAST_PATIENTS

VALIDATION_STUDIES = 4

_OPENINGS = ("The heart is enlarged. No pleural effusion.", "The heart is enlarged. There is a pleural effusion.")
_CPU_BATCH, _CPU_STEPS, _GPU_STEPS = 4, 3, 10
_LONGEST_SECONDS = 240
_TOLERANCE = 0.02  # GPUs round float32 convolutions to three digits
_MESSAGE_LINES = 25
_MEASURES_FILE = "measures.json"
_BASE_DINO = {"model_type": "dinov2", "image_size": 518, "patch_size": 14}  # RAD-DINO's architecture


def examine(recipe: Recipe, processes: int | None = None) -> Iterator[str]:
    """The checks, in order. Each gives a line as soon as it is done, and one that fails raises."""
    device = default_device()
    devices = [torch.device("cuda", n) for n in range(torch.cuda.device_count())] or [device]
    processes, asked = processes or len(devices), recipe.training.batch_size
    if device.type != "cpu" and processes > len(devices):
        raise ValueError(f"--processes {processes}: this machine has only {len(devices)} x {device.type}")
    names = (torch.cuda.get_device_name(each) if each.type == "cuda" else each.type for each in devices)
    yield f"devices: {', '.join(names)}; torch {torch.__version__}"

    size, steps = asked, _GPU_STEPS
    if device.type == "cpu":
        size, steps = min(asked, max(_CPU_BATCH, processes * recipe.training.accumulation_steps)), _CPU_STEPS
    with tempfile.TemporaryDirectory(prefix="radscribe-doctor-") as scratch:
        folder = Path(scratch)
        stand_in, notes = stand_in_recipe(recipe, size, folder)
        if size < asked:
            notes.append(f"on a CPU the batch is cut from {asked} studies to {size}")
        yield from (f"note: {note}" for note in notes)
        (folder / RECIPE_FILE).write_text(recipe_yaml(stand_in), encoding="utf-8")
        write_studies(recipe, size * steps, folder)
        _launch(folder, steps, processes, device)
        yield from _training_lines(folder, size, steps)

        image = folder / "0-0.png"
        pipeline = load_torch_pipeline(folder / "run", device=device, dtype=choose_dtype("auto", device))
        words = len(pipeline(image, min_new_tokens=4)[0]["generated_text"].split())
        yield f"generation: ok, {words} words in {str(pipeline.model.dtype).removeprefix('torch.')}"
        if device.type == "cpu":
            yield "GPU against CPU: not compared, since this machine has no GPU"
            return
        model, processor = load_model(folder / "run", torch.float32)
        inputs = processor(images=[image, folder / "1-0.png"], text_target=["The heart is normal.", "No effusion."])
        for each in devices[:processes]:
            yield f"{each} against the CPU: ok, the logits differ by {compare_with_cpu(model, inputs, each):.3%}"


def stand_in_recipe(recipe: Recipe, batch_size: int, folder: Path) -> tuple[Recipe, list[str]]:
    """A recipe that needs no download and no data, and is otherwise as large, with notes on what changed.

    It runs two epochs on the manifest in `folder`. The second is self-critical if any of the recipe's is.
    """
    entries, notes = recipe.model_dump(mode="json"), []
    model, has_stage = entries["model"], bool(recipe.self_critical.extra_epochs)
    if recipe.model.tower and not recipe.model.start_from:
        if tower := _tower_config(recipe.model):
            model["config"]["vision_config"] = tower
        elif recipe.model.config.get("feature_layers"):  # the paper's tower has no such layers
            model["config"]["vision_config"] = _BASE_DINO
            notes.append(f"{recipe.model.tower} is not on this machine, so a DINOv2 of base size stands in for it")
        else:
            notes.append(f"{recipe.model.tower} is not on this machine, so the paper's tower stands in for it")
    model |= {"tower": None, "tower_layers": None, "decoder": None, "embeddings": None}
    kept = ("max_views", "view_dropout", "finding_edits")
    entries["data"] = {"dataset": "manifest"} | {key: entries["data"][key] for key in kept}
    if recipe.model.capabilities.findings:
        entries["data"]["labels"] = str(folder / "labels.csv")
    entries["text"] |= {"min_count": 1, "domain_tokens": 0, "tokenizer": "words"}
    entries["training"] |= {"epochs": 1 if has_stage else 2, "max_steps": None, "batch_size": batch_size}
    entries["training"] |= {"patience": None, "trackers": [], "keep_checkpoints": 1}
    entries["self_critical"]["extra_epochs"] = int(has_stage)
    return Recipe.model_validate(entries | {"card": None}), notes


def _tower_config(parts: ModelSection) -> dict[str, Any] | None:
    try:
        config = AutoConfig.from_pretrained(parts.tower, local_files_only=True, trust_remote_code=False)
    except OSError:
        owner, _, name = str(parts.tower).partition("/")
        return {"model_type": "timm_wrapper", "architecture": name.partition(".")[0]} if owner == "timm" else None
    if config.model_type == "timm_wrapper":
        return {"model_type": "timm_wrapper", **timm_tower(config)}
    entries = getattr(config, "vision_config", config).to_dict()
    entries = {
        key: value for key, value in entries.items() if key not in ("stage_names", "out_features", "out_indices")
    }
    return entries | ({"num_hidden_layers": parts.tower_layers} if parts.tower_layers else {})


def write_studies(recipe: Recipe, count: int, folder: Path) -> None:
    """Noise for images, and texts of the greatest length that together have as many words as the paper's model."""
    plan, rng = resolve(recipe), np.random.default_rng(0)
    usual = FAMILIES[recipe.model.type].config().vocab_size if recipe.model.decoder else 1000
    spellings = map("".join, itertools.product(string.ascii_lowercase, repeat=4))
    words = itertools.cycle(itertools.islice(spellings, usual))
    length = max(recipe.text.max_tokens, LEAST_PATIENTS * usual // count)  # so that enough patients share each word
    known = [max(plan.vocabulary.words.native)] * length  # or the texts would count as unreadable
    studies: list[list[Any]] = [["id", "images", "text", "split"]]
    labels: list[list[Any]] = [["id", *plan.findings]]
    for number in range(count + VALIDATION_STUDIES):
        text = " ".join([_OPENINGS[number % 2], *itertools.islice(words, length), *known])
        for view in range(recipe.data.max_views):
            name = f"{number}-{view}.png"
            pixels = rng.integers(0, 256, (recipe.images.resize_to, recipe.images.resize_to + 8), dtype=np.uint8)
            Image.fromarray(pixels).save(folder / name, compress_level=0)
            studies.append([number, name, text, "train" if number < count else "validation"])
        labels.append([number, *rng.integers(0, 2, len(plan.findings))])
    for name, rows in (("manifest.csv", studies), ("labels.csv", labels)):
        with (folder / name).open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows(rows)


def _launch(folder: Path, steps: int, processes: int, device: torch.device) -> None:
    """In new processes, and with several as `accelerate launch` starts them."""
    command, variables = [sys.executable], dict(os.environ)
    if processes > 1:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        command += ["-m", "accelerate.commands.launch", "--multi_gpu", f"--num_processes={processes}"]
        command += ["--num_machines=1", "--main_process_ip=127.0.0.1", f"--main_process_port={port}"]
        if device.type == "cpu":
            variables["ACCELERATE_USE_CPU"] = "true"
    command += ["-m", __name__, str(folder), str(steps)]
    with (folder / "messages.txt").open("w+", encoding="utf-8", errors="replace") as messages:
        trial = subprocess.Popen(command, env=variables, stdout=messages, stderr=messages)
        try:
            status = trial.wait(_LONGEST_SECONDS)
            problem = f"failed with status {status}" if status else None
        except subprocess.TimeoutExpired:
            problem = f"did not end in {_LONGEST_SECONDS} seconds"
        finally:
            if processes > 1:
                trial.terminate()  # the launcher must live to end its workers
            else:
                trial.kill()
            trial.wait()
        if problem:
            messages.seek(0)
            raise OSError(f"training {problem}. Its last messages were:\n{_cause(messages.read())}")


def _cause(messages: str) -> str:
    """With several processes, the launcher's own traceback follows those of its workers, which are marked."""
    lines = messages.splitlines()
    return "\n".join(([line for line in lines if line.startswith("[rank")] or lines)[-_MESSAGE_LINES:])


def _training_lines(folder: Path, size: int, steps: int) -> Iterator[str]:
    facts, measures = (json.loads((folder / name).read_bytes()) for name in (f"run/{RUN_FILE}", _MEASURES_FILE))
    epochs = list(map(json.loads, (folder / "run" / METRICS_FILE).read_bytes().splitlines()))
    precision = {"no": "float32"}.get(facts["mixed_precision"], facts["mixed_precision"])
    yield f"training: ok, {steps} steps of {size} studies on {facts['world_size']} x {facts['device']} in {precision}"
    if [epoch["step"] for epoch in epochs] != [steps, 2 * steps] or measures["resumed_steps"] > steps:
        raise OSError(f"the run did not go on from its checkpoint at step {steps}")
    yield f"saving and resuming: ok, from step {steps} to {2 * steps}"
    yield f"speed: {size / measures['seconds']:.3g} studies a second"
    yield f"peak memory: {measures['peak'] / 1e9:.1f} GB for each {'GPU' if facts['device'] == 'cuda' else 'process'}"


@torch.no_grad()
def compare_with_cpu(model: RadscribeModel, inputs: Mapping[str, Tensor], device: torch.device) -> float:
    """The size of the logits' difference, as a share of their own size."""
    expected = model(**inputs).logits
    found = copy.deepcopy(model).to(device)(**{name: value.to(device) for name, value in inputs.items()}).logits.cpu()
    difference = float((found - expected).norm() / expected.norm())
    if not difference <= _TOLERANCE:  # NaN fails too
        raise OSError(f"{device}: its logits differ from the CPU's by {difference:.1%}; check the driver and torch")
    return difference


def run_trial(folder: Path, steps: int) -> None:
    """Train for one epoch of `steps`, stop, and resume to the end. The main process writes what it measured.

    Each process runs this as `python -m radscribe.training.doctor FOLDER STEPS`.
    """
    ends: list[float] = []

    def note_step(optimizer: torch.optim.Optimizer, *_: Any) -> None:
        if isinstance(optimizer, torch.optim.LBFGS):  # it calibrates, and takes no step of training
            return
        if torch.accelerator.is_available():
            torch.accelerator.synchronize()
        ends.append(time.perf_counter())

    file, places = str(folder / RECIPE_FILE), (folder / "manifest.csv", folder / "run", folder / "cache")
    with register_optimizer_step_post_hook(note_step):
        train(load_recipe(file, {"max_steps": str(steps)}), *places)
        if len(ends) < 2:
            sys.exit("nearly every step overflowed in float16, and was passed over")
        seconds = statistics.median(later - earlier for earlier, later in itertools.pairwise(ends))
        ends.clear()
        train(load_recipe(file), *places, resume=True)
    state = PartialState()
    peaks = gather_object([_peak_bytes(state.device)])
    if state.is_main_process:
        measures = {"seconds": seconds, "peak": max(peaks), "resumed_steps": len(ends)}
        (folder / _MEASURES_FILE).write_text(json.dumps(measures), encoding="utf-8")


def _peak_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.max_memory_reserved(device)
    if sys.platform == "win32":
        return psutil.Process().memory_info().peak_wset
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


if __name__ == "__main__":
    run_trial(Path(sys.argv[1]), int(sys.argv[2]))
