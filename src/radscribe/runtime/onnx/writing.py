"""Writing an ONNX folder, and comparing it with the model that it came from."""

import json
import logging
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from tokenizers.models import BPE

from radscribe.folders import ONNX_FILE
from radscribe.modeling import RadscribeModel
from radscribe.processing import RadiologyReportPipeline
from radscribe.processing.processing_radscribe import RadscribeProcessor
from radscribe.processing.results import Reading, StudyPipeline
from radscribe.registration import TASK
from radscribe.runtime.decoder_step import most_positions

from .folder import FORMAT_VERSION, IMAGE_SETTINGS, TEXT_SETTINGS, open_folder, read_options
from .graphs import check_exportable, decoder_graphs, heads_graph, tower_graph
from .quantising import quantise

_BATCH = 8
_MOST_DIFFERENCE = 1e-2  # between the probabilities of a float32 export and the original's

logger = logging.getLogger(__name__)


def write_folder(
    original: RadiologyReportPipeline,
    folder: Path,
    familiar_tags: Mapping[str, Any] | None,
    studies: Sequence[Any] = (),
    calibration: np.ndarray | None = None,
) -> dict[str, Any]:
    """Returns the content of its `onnx.json`, whose `agreement` is that on `studies`, or on noise.

    Args:
        original: Of a plain float32 model on the CPU.
        calibration: Pixel values, for int8.
    """
    model, size = original.model, (original.processor.image_processor.crop_size,) * 2
    check_exportable(model)
    facts = _facts(model) | {"familiar_tags": familiar_tags, "generation": _generation_options(model)}
    logger.info("exporting to ONNX, which can take a minute")
    graphs = {"tower": tower_graph(model.encoder.tower, size), "heads": heads_graph(model, size)}
    graphs |= decoder_graphs(model)
    rounded = {} if calibration is None else quantise(model, graphs, calibration)
    for name, graph in (graphs | rounded).items():
        (folder / f"{name}.onnx").write_bytes(graph.SerializeToString())
    save_processor(original.processor, folder)
    facts["int8"] = list(rounded)
    _save_json(folder / ONNX_FILE, facts)

    agreement = compare(original, open_folder(folder), studies or [_noise(size)])
    if "tower" not in rounded and agreement["largest_difference"] > _MOST_DIFFERENCE:
        raise ValueError("its ONNX graphs give other probabilities than it does, so nothing is written")
    facts["agreement"] = agreement | {"on": "images" if studies else "noise"}
    _save_json(folder / ONNX_FILE, facts)
    return facts


def write_twin(model: RadscribeModel, processor: RadscribeProcessor, folder: Path) -> None:
    """A folder that runs in the model's place, and so must give the very same text and claims."""
    if not all(type(part).__module__.startswith("radscribe.") for part in (model, processor)):
        raise ValueError("an ONNX folder would not run the code of a class of your own")
    original = RadiologyReportPipeline(model=model, processor=processor, task=TASK, device="cpu")
    tags = model.familiarity.tags if model.familiarity else None
    agreement = write_folder(original, folder, tags)["agreement"]
    if not agreement["studies"] == agreement["same_text"] == agreement["same_findings"]:
        raise ValueError("its ONNX graphs give other results than it does")


def compare(original: StudyPipeline, exported: StudyPipeline, studies: Sequence[Any]) -> dict[str, Any]:
    """In how many studies the text is the same, and the findings or facets; and the largest change in a probability."""
    texts, claims, differences = [], [], [0.0]
    for start in range(0, len(studies), _BATCH):
        sides = []
        for pipeline in (original, exported):
            outputs = pipeline.forward(pipeline.preprocess(studies[start : start + _BATCH]), safety=False)
            sides.append(zip(pipeline.postprocess(outputs), outputs["readings"], strict=True))
        for (first, one), (second, other) in zip(*sides, strict=True):
            texts.append(first[0]["generated_text"] == second[0]["generated_text"])
            claims.append(_claimed(one) == _claimed(other))
            differences += map(abs, np.subtract(_probabilities(one), _probabilities(other)).tolist())
    counts = {"studies": len(studies), "same_text": sum(texts), "same_findings": sum(claims)}
    return counts | {"largest_difference": round(max(differences), 6)}


def _claimed(reading: Reading) -> tuple[dict[str, bool], list[Any]]:
    return reading.states, [claim.get("value") for claim in (reading.claims or {}).values()]


def _probabilities(reading: Reading) -> list[float]:
    probabilities = list(reading.findings.values())
    for claim in (reading.claims or {}).values():
        probabilities += claim.get("probabilities", {}).values()
    return probabilities


def _noise(size: tuple[int, ...]) -> Image.Image:
    return Image.fromarray(np.random.default_rng(0).integers(256, size=size, dtype=np.uint8))


def _generation_options(model: RadscribeModel) -> dict[str, Any]:
    """A model whose own settings ask for more than an ONNX folder does is refused before the work starts."""
    stored = model.generation_config.to_diff_dict()
    options = {name: value for name, value in stored.items() if not name.startswith(("_", "transformers"))}
    read_options(options, model.config.vocab_size)
    return options


def _facts(model: RadscribeModel) -> dict[str, Any]:
    config = model.config
    derived = {name: getattr(config, name) for name in ("thresholds", "follows_findings", "reads_context")}
    stored = {name: value for name, value in config.to_dict().items() if name not in ("auto_map", "custom_pipelines")}
    return {
        "format_version": FORMAT_VERSION,
        "config": {name: value for name, value in stored.items() if not name.startswith("_")} | derived,
        "capabilities": asdict(config.capabilities),
        "decoder": {"repeats_start": model.decoder.repeats_start, "most_positions": most_positions(model.decoder)},
    }


def save_processor(processor: RadscribeProcessor, folder: Path) -> None:
    settings = {name: getattr(processor, name) for name in TEXT_SETTINGS} | {"unk_token": processor.tokenizer.unk_token}
    is_bpe = isinstance(processor.tokenizer.backend_tokenizer.model, BPE)  # transformers never tidies these
    settings["tidies_spaces"] = bool(processor.tokenizer.clean_up_tokenization_spaces) and not is_bpe
    settings["image_processor"] = {name: getattr(processor.image_processor, name) for name in IMAGE_SETTINGS}
    _save_json(folder / "processor_config.json", settings)
    processor.tokenizer.backend_tokenizer.save(str(folder / "tokenizer.json"))


def _save_json(file: Path, content: dict[str, Any]) -> None:
    """Keys keep their order, which for findings and facets is that of the graphs' outputs."""
    file.write_text(json.dumps(content, indent=2) + "\n", encoding="utf-8")
