"""Opening any model's pipeline or vocabulary. torch is imported only for a model that needs it."""

import hashlib
import json
import os
import re
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import yaml

from radscribe.dataset_scripts.tables import parse_nested, read_record, read_text
from radscribe.folders import (
    ADAPTED_CONFIG_FILE,
    ADAPTER_FILES,
    CHECKPOINT_FILE,
    EVALUATIONS_FILE,
    ONNX_FILE,
    RECIPE_FILE,
    RUN_FILE,
    SETTINGS_FILES,
    user_path,
)
from radscribe.processing.checker import check_own_sentences
from radscribe.processing.vocabulary import Vocabulary, vocabulary_of
from radscribe.starters import STARTERS, TOWER_FILE, base_source

VocabularySource = str | os.PathLike[str] | Vocabulary

_NOT_OF_THE_MODEL = ("auto_map", "custom_pipelines", "transformers_version", "freeze_tower")  # `upgrade` rewrites these
_MODEL_SUFFIXES = (".json", ".safetensors", ".bin", ".txt", ".model")  # settings, weights and a tokenizer's tables
_ABOUT_THE_MODEL = (CHECKPOINT_FILE, EVALUATIONS_FILE, RUN_FILE)
_SUFFIXES = (".yaml", ".yml", ".json")
_MOST_CHARACTERS = 500_000


def is_onnx_folder(model: str | os.PathLike[str]) -> bool:
    return not (isinstance(model, str) and model in STARTERS) and os.path.isfile(user_path(model) / ONNX_FILE)  # noqa: PTH113


def refuse_onnx_folder(model: str | os.PathLike[str]) -> None:
    if is_onnx_folder(model):
        raise ValueError(f"{model}: an ONNX folder is for generate, serve and evaluate; here, use the original model")


def locate(model: str | os.PathLike[str]) -> str:
    """The folder or Hub id that `model` stands for. Write `./chest-small` for a folder with a starter's name."""
    if isinstance(model, str) and model in STARTERS:
        return str(STARTERS[model])
    path = user_path(model)
    if path.is_dir():
        if not any((path / name).exists() for name in ("config.json", ADAPTER_FILES[0], ONNX_FILE)):
            raise FileNotFoundError(f"{model}: not a model folder, since it has no config.json")
        return str(path)
    if not isinstance(model, str) or model.count("/") != 1 or model.startswith((".", "/", "~")) or path.exists():
        raise FileNotFoundError(
            f"{model}: not a model folder, a Hub id (org/name) or a starter ({', '.join(STARTERS)})"
        )
    return model


def load_pipeline(
    model: str | os.PathLike[str], *, device: Any = None, dtype: Any = None, vocabulary: VocabularySource | None = None
) -> Any:
    """The `radiology-report` pipeline for a starter (`chest-small`, `caption-small`), a folder or a Hub id.

    It runs the installed code through `optimize`, never code from the folder. Without a `device` it takes a GPU if
    there is one. Without a `dtype` it computes in the one that the model was saved in, and a starter in float32.

    An ONNX folder gives a pipeline with the same call, which runs on the CPU without torch or transformers.

    A `vocabulary`, or its file, takes the place of a report model's own. Its `sentences` reword the verified text.
    """
    return with_vocabulary(_open(model, device, dtype), vocabulary)


def with_vocabulary(pipeline: Any, source: VocabularySource | None) -> Any:
    """The pipeline, changed in place. The vocabulary must read all that the model can write."""
    if source is None:
        return pipeline
    name = "the vocabulary" if isinstance(source, Vocabulary) else source
    vocabulary = source if isinstance(source, Vocabulary) else load_vocabulary(source)
    check_own_sentences(vocabulary)
    own = pipeline.processor.get_vocabulary()
    if not pipeline.model.config.capabilities.findings:
        raise ValueError(f"{name}: a captioner keeps its own vocabulary; another is for a model that writes reports")
    if vocabulary.language != own.language:
        raise ValueError(f"{name}: its language is {vocabulary.language}, and the model writes {own.language}")
    if lacking := [finding for finding in own.terms if finding not in vocabulary.terms]:
        raise ValueError(f"{name}: it lacks {lacking[0]}, which the model's own vocabulary has")
    pipeline.processor.vocabulary = vocabulary.definition
    return pipeline


def _open(model: str | os.PathLike[str], device: Any, dtype: Any) -> Any:
    if not is_onnx_folder(model):
        from .loading import load_torch_pipeline

        return load_torch_pipeline(model, device=device, dtype=dtype)
    if device is not None and str(device).partition(":")[0] not in ("cpu", "-1"):
        raise ValueError(f"{model}: an ONNX folder runs on the CPU, not on {device}")
    if dtype is not None and str(dtype).removeprefix("torch.") not in ("auto", "float32"):
        raise ValueError(f"{model}: an ONNX folder computes as it was exported, not in {dtype}")
    from radscribe.runtime.onnx.folder import open_folder

    return open_folder(user_path(model))


def model_digest(model: str | os.PathLike[str]) -> str:
    """It follows the weights and the settings of a model that has been loaded, and not its name, place or card."""
    folder = _folder_of(locate(model))
    digest = hashlib.sha256()
    for name in (*SETTINGS_FILES, ADAPTED_CONFIG_FILE, ONNX_FILE):
        if (folder / name).is_file():
            settings = {key: value for key, value in read_record(folder / name).items() if key not in _NOT_OF_THE_MODEL}
            digest.update(json.dumps(settings, sort_keys=True).encode())
    for file in sorted([*folder.glob("*.safetensors"), *folder.glob("*.onnx")]):
        with file.open("rb") as opened:
            digest.update(hashlib.file_digest(opened, "sha256").digest())
    return digest.hexdigest()


def source_files(model: str | os.PathLike[str]) -> list[Path]:
    """Every file that loading a model reads, with an adapter's base and a starter's tower.

    Of a Hub model these are the files of its newest revision that have been fetched.
    """
    folders = [_folder_of(locate(model))]
    while not (folders[-1] / "config.json").is_file():
        base = read_record(folders[-1] / ADAPTER_FILES[0]).get("base_model_name_or_path")
        if not isinstance(base, str) or (folder := _folder_of(locate(base_source(base)))) in folders:
            raise ValueError(f"{model}: it names no other model as its base")
        folders.append(folder)
    if (folders[-1] / TOWER_FILE).is_file():
        tower = read_record(folders[-1] / TOWER_FILE)
        name, revision = str(tower.get("name")), tower.get("revision")
        if Path(name).is_dir() or not re.fullmatch("[0-9a-f]{40}", str(revision)):  # a commit's files never change
            folders.append(_folder_of(name, revision))
    files = (file for folder in folders for file in sorted(folder.iterdir()))
    return [file for file in files if file.suffix in _MODEL_SUFFIXES and file.name not in _ABOUT_THE_MODEL]


def _folder_of(source: str, revision: str | None = None) -> Path:
    """A Hub model's is in the Hub's cache."""
    if Path(source).is_dir():
        return Path(source)
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError

    with suppress(EntryNotFoundError):
        return Path(hf_hub_download(source, "config.json", revision=revision)).parent
    return Path(hf_hub_download(source, ADAPTER_FILES[0], revision=revision)).parent


def trained_target(model: str | os.PathLike[str]) -> str | None:
    """The section of a report that a model has learned to write, if its recipe says so."""
    if is_onnx_folder(model):
        file = user_path(model) / RECIPE_FILE
        recipe = read_stored_recipe(file if file.exists() else None)
    else:
        from .loading import stored_recipe

        recipe = stored_recipe(model)
    return recipe.get("data", {}).get("target")


def read_stored_recipe(file: Path | None) -> dict[str, Any]:
    try:
        return dict(parse_nested(yaml.safe_load, file.read_bytes(), "it is")) if file else {}
    except (yaml.YAMLError, TypeError, ValueError) as error:
        raise ValueError(f"{file}: not a recipe: {' '.join(str(error).split())}") from None


class _Loader(yaml.BaseLoader):
    """Every value stays text, or the word "no" would become False."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        _refuse_repeats(str(key.value) for key, _ in node.value)
        return super().construct_mapping(node, deep)


def load_vocabulary(source: str | os.PathLike[str]) -> Vocabulary:
    """The vocabulary in a YAML or JSON file, or that of a model: a folder, a Hub id or a starter."""
    path = user_path(source)
    if not path.is_file() and path.suffix.lower() not in _SUFFIXES:
        return stored_vocabulary(source)
    text = read_text(path)
    try:
        if len(text) > _MOST_CHARACTERS:
            raise ValueError(f"a vocabulary may have up to {_MOST_CHARACTERS} characters")
        is_json = path.suffix.lower() == ".json"
        parse = partial(json.loads, object_pairs_hook=_as_mapping) if is_json else partial(yaml.load, Loader=_Loader)
        definition = parse_nested(parse, text, "it is")
        vocabulary = vocabulary_of(Vocabulary(definition or {}).definition)
        check_own_sentences(vocabulary)
        return vocabulary
    except yaml.YAMLError as error:
        hint = '; put quote marks around a phrase that starts with *, as in "*erguss"' if "alias" in str(error) else ""
        line = f", line {mark.line + 1}" if (mark := getattr(error, "problem_mark", None)) else ""
        raise ValueError(f"{path}{line}: not valid YAML: {getattr(error, 'problem', error)}{hint}") from None
    except ValueError as error:
        raise ValueError(f"{path}: {str(error).removeprefix('it is: ')}") from None


def stored_vocabulary(model: str | os.PathLike[str]) -> Vocabulary:
    """The built-in one, unless the model was trained with another."""
    from .loading import model_file

    file = model_file(model, "processor_config.json")
    try:
        return vocabulary_of(read_record(file).get("vocabulary") if file else None)
    except ValueError as error:
        raise ValueError(f"{file}: cannot read its vocabulary: {error}") from None


def _as_mapping(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    _refuse_repeats(key for key, _ in pairs)
    return dict(pairs)


def _refuse_repeats(keys: Iterable[str]) -> None:
    if repeated := [key for key, count in Counter(keys).items() if count > 1]:
        raise ValueError(f"{repeated[0]!r} appears twice")
