"""Keeping what is private out of a model that leaves this machine.

Local paths and free text from DICOM tags can be taken out of a copy. Patients' words in the vocabulary cannot, since
the model has learned to write them, so they stop an upload.
"""

import functools
import json
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import yaml
from tokenizers import decoders

from radscribe.dataset_scripts.tables import read_record
from radscribe.evaluation.rendering import markdown_text
from radscribe.folders import (
    ADAPTED_CONFIG_FILE,
    ADAPTER_FILES,
    CARD_FILE,
    EVALUATIONS_FILE,
    ONNX_FILE,
    RECIPE_FILE,
    RUN_FILE,
)
from radscribe.inference.loading import read_config, stored_recipe
from radscribe.modeling.familiarity import FAMILIARITY_FILE, Familiarity
from radscribe.registration import FAMILIES
from radscribe.starters import ADAPTER_BASES

ALL_WORDS = "all"

_RECORDS = (
    *("config.json", "tokenizer_config.json", ADAPTED_CONFIG_FILE, ADAPTER_FILES[0], ONNX_FILE),
    *(RUN_FILE, EVALUATIONS_FILE),
)
_ROOT = r"(?:~?/|[A-Za-z]:[\\/]|\\\\)"
_WHOLE_PATH = re.compile(rf"{_ROOT}[^\n]*[^\\/\n][\\/]*")
_PATH_IN_TEXT = re.compile(rf"(?<![^\s(\"'`=]){_ROOT}[^\s\\/]+(?:[\\/][^\s\\/]+)+")

# Their makers have taken the identifiers out, and anyone may ask for them.
_PUBLISHED_COLLECTIONS = {"iu_xray", "mimic_cxr", "roco", "nih", "chexpert", "chexpert_plus"}
_NUMBER_OR_DATE = re.compile(r"\d{5}|\d+([-./])\d+\1\d+|\d{3}-\d{4}")
_BEFORE_A_NAME = {"dr", "mr", "mrs", "ms", "md", "prof", "herr", "frau", "mme", "signed", "dictated", "name", "mrn"}
_WORDS_SHOWN = 20

# A tag can hold any text, even a name, and the file is published with the model. So it keeps only these terms.
_MODALITIES = "BMD CR CT DR DX ES IO IVUS MG MR NM OCT OP OT PT PX RF RG SC US XA XC"
_BODY_PARTS = """
ABDOMEN ADRENAL ANKLE AORTA ARM BLADDER BRAIN BREAST CALCANEUS CAROTID CHEST CLAVICLE COCCYX COLON CORONARYARTERY ELBOW
ESOPHAGUS EXTREMITY FACE FEMUR FINGER FOOT HAND HEAD HEART HIP HUMERUS JAW KIDNEY KNEE LARYNX LEG LIVER LUNG MAXILLA
MEDIASTINUM NECK ORBIT OVARY PANCREAS PATELLA PELVIS PROSTATE RECTUM RIB SCAPULA SHOULDER SKULL SPINE SPLEEN STERNUM
STOMACH THIGH THORAX THUMB THYROID TOE UTERUS WHOLEBODY WRIST ZYGOMA
"""

Tags = Mapping[str, Sequence[str]]  # by DICOM keyword


# What can be taken out.


def clean_copy(folder: Path) -> None:
    """Take local paths and free text from DICOM tags out of a copy of a model. Its files may be hard links."""
    paths: set[str] = set()
    for file in (folder / name for name in (*_RECORDS, RECIPE_FILE)):
        if not file.exists():
            continue
        is_recipe = file.name == RECIPE_FILE
        stored = stored_recipe(folder) if is_recipe else read_record(file)
        cleaned = without_local_paths(stored, paths)
        if cleaned != stored:
            text = yaml.safe_dump(cleaned, sort_keys=False) if is_recipe else json.dumps(cleaned, indent=2) + "\n"
            _rewrite(file, text)
    if paths and (folder / CARD_FILE).exists():
        card = (folder / CARD_FILE).read_text(encoding="utf-8")
        for path in sorted(paths, key=len, reverse=True):
            card = card.replace(path, _last_part(path)).replace(markdown_text(path), markdown_text(_last_part(path)))
        _rewrite(folder / CARD_FILE, card)
    if (folder / FAMILIARITY_FILE).exists():
        _clean_tags(folder / FAMILIARITY_FILE, _config_of(folder))


def without_local_paths(entries: Any, found: set[str] | None = None) -> Any:
    """Nested settings, in which each absolute path is cut to `./` and its last part. `found` collects the paths."""
    if isinstance(entries, Mapping):
        return {key: without_local_paths(value, found) for key, value in entries.items()}
    if isinstance(entries, list):
        return [without_local_paths(value, found) for value in entries]
    if not isinstance(entries, str):
        return entries
    pattern = _WHOLE_PATH if _WHOLE_PATH.fullmatch(entries) else _PATH_IN_TEXT
    if found is not None:
        found.update(pattern.findall(entries))
    return pattern.sub(lambda path: _last_part(path[0]), entries)


def _last_part(path: str) -> str:
    return "./" + re.split(r"[\\/]", path.rstrip("\\/"))[-1]


def _rewrite(file: Path, text: str) -> None:
    file.unlink()
    file.write_text(text, encoding="utf-8")


def _clean_tags(file: Path, config: Mapping[str, Any]) -> None:
    familiarity = Familiarity.load(file)
    tags = without_free_text(familiarity.tags, FAMILIES[config["model_type"]].config.capabilities.meant_for)
    if tags != familiarity.tags:
        file.unlink()
        replace(familiarity, tags=tags).save(file)


def without_free_text(stored: Tags, meant_for: Tags) -> dict[str, list[str]]:
    """Earlier releases stored whatever the training images' DICOM tags held."""
    return defined_terms(({keyword: value} for keyword, values in stored.items() for value in values), meant_for)


def defined_terms(tags: Iterable[Mapping[str, str]], meant_for: Tags) -> dict[str, list[str]]:
    """By DICOM keyword, the terms that the model is designed for, and those that its images' tags hold."""
    terms = {keyword: set(values) for keyword, values in meant_for.items()}
    for image in tags:
        found = {
            "Modality": [term for term in _MODALITIES.split() if term == image.get("Modality")],
            "BodyPartExamined": [term for term in _BODY_PARTS.split() if term in image.get("BodyPartExamined", "")],
        }
        for keyword, values in found.items():
            if values:
                terms.setdefault(keyword, set()).update(values)
    return {keyword: sorted(values) for keyword, values in terms.items()}


def _config_of(folder: Path) -> dict[str, Any]:
    """The base of a copied adapter may be out of reach, so its own config comes first."""
    adapted = folder / ADAPTED_CONFIG_FILE
    return read_record(adapted) if adapted.exists() else read_config(folder)


# What cannot.


def refuse_private_words(model: str, folder: Path, allowed: Collection[str] = ()) -> None:
    """Raise `ValueError` if the vocabulary in `folder`, a copy of `model`, may identify someone."""
    allowed = {word.lower() for word in allowed}
    if ALL_WORDS in allowed:
        return
    words = [word for word in private_words(folder) if word.lower() not in allowed]
    if not words:
        return
    shown = ", ".join(words[:_WORDS_SHOWN])
    if len(words) > _WORDS_SHOWN:
        shown += f" and {len(words) - _WORDS_SHOWN} more in tokenizer.json"
    raise ValueError(
        f"{model}: its vocabulary may hold names, dates or record numbers: {shown}. Train it anew, which leaves those "
        "out. If you have read the words and none is private, pass them, or `all`, to --allow-words"
    )


def private_words(folder: Path) -> list[str]:
    """The words that a model has learned and that may identify someone, the likeliest first.

    Training now admits only words of several patients, and says so in the config. In any other model a word counts if
    it has a capital letter, and every word does if the texts named people. The starters' words never count.
    """
    config = _config_of(folder)
    trained_on = set(config.get("trained_on", ()))
    if trained_on and trained_on <= _PUBLISHED_COLLECTIONS:
        return []
    spellings, are_pieces = _learned_spellings(folder)
    public = _public_words()
    unknown = sorted({word for word in spellings if word.lower() not in public})
    if are_pieces:
        known_text = " ".join(public)
        unknown = [piece for piece in unknown if piece.lower() not in known_text]
    numbers = [word for word in unknown if _NUMBER_OR_DATE.search(word)]
    if (config.get("wording") or {}).get("least_patients"):
        return numbers
    words = [word for word in unknown if len(word) > 2 and word[0].isalpha()]
    capitalised = [word for word in words if not word.islower()]
    names_people = any(word.lower() in _BEFORE_A_NAME for word in spellings)
    return _without_repeats([*numbers, *capitalised, *(words if names_people else ())])


def _learned_spellings(folder: Path) -> tuple[list[str], bool]:
    """All that a model's tokenizer and casing took from its training texts, and whether those are pieces of words."""
    if not (folder / "tokenizer.json").exists():
        return [], False
    tokenizer = read_record(folder / "tokenizer.json")
    spellings = [token["content"] for token in tokenizer["added_tokens"] if not token["special"]]
    spellings += (read_record(folder / "processor_config.json").get("casing") or {}).values()
    tokens = tokenizer["model"]["vocab"]
    if not isinstance(tokens, dict) or tokens.get("<pad>") != 0:  # a published tokenizer, such as BERT's
        return spellings, False
    if tokenizer["model"]["type"] == "BPE":
        decoder = decoders.ByteLevel()
        return spellings + [decoder.decode([token]).strip() for token in tokens], True
    return spellings + list(tokens), False


@functools.cache
def _public_words() -> frozenset[str]:
    return frozenset(word.lower() for folder in ADAPTER_BASES.values() for word in _learned_spellings(folder)[0])


def _without_repeats(words: Iterable[str]) -> list[str]:
    first_spellings: dict[str, str] = {}
    for word in words:
        first_spellings.setdefault(word.lower(), word)
    return list(first_spellings.values())
