"""Reading a recipe by name or path, with its parent and the command line's overrides."""

import dataclasses
import difflib
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import yaml
from huggingface_hub.errors import StrictDataclassError
from pydantic import ValidationError

from radscribe.dataset_scripts.tables import read_text
from radscribe.hub.cards import card_names
from radscribe.registration import FAMILIES

from .recipe import Recipe, Section

RECIPES = {path.stem: path for path in sorted((Path(__file__).parent / "recipes").glob("*.yaml"))}

_KEYS = [
    f"{name}.{key}"
    for name, field in Recipe.model_fields.items()
    if isinstance(field.annotation, type) and issubclass(field.annotation, Section)
    for key in field.annotation.model_fields
]


class _Loader(yaml.SafeLoader):
    """Reads `1e-4` as a number, and `off` (a mode of regional attention) as a word, as YAML 1.2 does."""


_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"[-+]?\d+\.?\d*[eE][-+]?\d+$"), list("-+0123456789")
)
_Loader.add_constructor(
    "tag:yaml.org,2002:bool", lambda _, node: {"true": True, "false": False}.get(node.value.lower(), node.value)
)


def load_recipe(name_or_path: str, overrides: Mapping[str, str] | None = None) -> Recipe:
    """Read and check a recipe.

    Args:
        overrides: YAML values by key. A key is `section.key`, or the bare key.
    """
    entries = _read(name_or_path, Path(), ())
    for key, text in (overrides or {}).items():
        override = _parse(text, f"--{key}")
        for part in reversed(_full_key(key).split(".")):
            override = {part: override}
        entries = _merge(entries, override)
    try:
        recipe = Recipe.model_validate(entries)
        _check_model_config(recipe)
    except ValidationError as error:
        raise ValueError(f"{name_or_path}: " + "; ".join(map(_explain, error.errors()))) from None
    except (StrictDataclassError, ValueError) as error:
        raise ValueError(f"{name_or_path}: model.config: {' '.join(str(error.__cause__ or error).split())}") from None
    if recipe.card is not None and recipe.card not in card_names():
        raise ValueError(f"{name_or_path}: unknown card {recipe.card!r}{_suggest(recipe.card, card_names())}")
    return recipe


def recipe_yaml(recipe: Recipe) -> str:
    return yaml.safe_dump(recipe.model_dump(mode="json"), sort_keys=False)


def _read(name_or_path: str, base: Path, children: tuple[Path, ...]) -> dict[str, Any]:
    path = RECIPES.get(name_or_path) or base / Path(name_or_path).expanduser()
    if not path.is_file():
        raise FileNotFoundError(f"{name_or_path}: no such recipe or file; the recipes are {', '.join(RECIPES)}")
    if path.resolve() in children:
        raise ValueError(f"{path}: the recipe extends itself")
    entries = _parse(read_text(path), str(path))
    if not isinstance(entries, dict):
        raise ValueError(f"{path}: a recipe is a YAML mapping of sections")
    parent = entries.pop("extends", None)
    return entries if parent is None else _merge(_read(str(parent), path.parent, (*children, path.resolve())), entries)


def _parse(text: str, place: str) -> Any:
    try:
        return yaml.load(text, _Loader)
    except yaml.YAMLError as error:
        raise ValueError(f"{place}: not valid YAML: {' '.join(str(error).split())}") from None


def _merge(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in changes.items():
        nested = isinstance(value, dict) and isinstance(base.get(key), dict)
        merged[key] = _merge(base[key], value) if nested else value
    return merged


def _full_key(key: str) -> str:
    key = key.replace("-", "_")
    if key.partition(".")[0] in Recipe.model_fields:
        return key
    by_last_part = {full.partition(".")[2]: full for full in _KEYS}
    if key not in by_last_part:
        raise ValueError(f"--{key}: no such option or recipe key{_suggest(key, [*by_last_part, *_KEYS])}")
    return by_last_part[key]


def _check_model_config(recipe: Recipe) -> None:
    """transformers would store a misspelt key without a word."""
    config_class = FAMILIES[recipe.model.type][0]
    known = [field.name for field in dataclasses.fields(config_class)]
    for key in recipe.model.config:
        if key not in known:
            raise ValueError(f"unknown key {key}{_suggest(key, known)}")
    config_class(**recipe.model.config)


def _explain(problem: Mapping[str, Any]) -> str:
    key = ".".join(map(str, problem["loc"]))
    if problem["type"] == "extra_forbidden":
        return f"unknown key {key}{_suggest(key, [*_KEYS, *Recipe.model_fields])}"
    message = problem["msg"].removeprefix("Value error, ")
    return f"{key}: {message}" if key else message


def _suggest(word: str, choices: Iterable[str]) -> str:
    nearest = difflib.get_close_matches(word, list(choices), n=1)
    return f" (did you mean {nearest[0]}?)" if nearest else ""
