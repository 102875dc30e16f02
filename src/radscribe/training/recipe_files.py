"""Reading a recipe by name or path, with its parent and the caller's overrides, and writing it again."""

import dataclasses
import difflib
import json
import logging
import os
import re
from collections.abc import Iterable, Mapping
from operator import attrgetter
from pathlib import Path
from typing import Any

import yaml
from huggingface_hub.errors import StrictDataclassError
from pydantic import ValidationError

from radscribe.dataset_scripts.tables import parse_nested, read_text
from radscribe.folders import LOCAL_RECIPE, RECIPE_FILE, user_path
from radscribe.hub.cards import card_names
from radscribe.hub.privacy import without_local_paths
from radscribe.inference.loading import has_frozen_tower, load_model, stored_recipe
from radscribe.inference.pipelines import load_vocabulary
from radscribe.inference.pretrained import TowerImages, fetch_image_settings
from radscribe.registration import FAMILIES

from .recipe import FROM_THE_BASE, GenerationSection, ImageSection, Recipe, Section
from .targets.wording import Wording

RECIPES = {path.stem: path for path in sorted((Path(__file__).parent / "recipes").glob("*.yaml"))}

Entries = dict[str, Any]  # a recipe as its file holds it

_SECTIONS = {
    name: field.annotation
    for name, field in Recipe.model_fields.items()
    if isinstance(field.annotation, type) and issubclass(field.annotation, Section)
}
_FIELDS = {f"{name}.{key}": field for name, section in _SECTIONS.items() for key, field in section.model_fields.items()}
_EXAMPLES_FOR_A_WORDING = 2400  # in each epoch; three such epochs teach a small decoder new sentences

logger = logging.getLogger(__name__)


class _Loader(yaml.SafeLoader):
    """Reads `1e-4` as a number, and `off` (a mode of regional attention) as a word, as YAML 1.2 does."""


_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"[-+]?\d+\.?\d*[eE][-+]?\d+$"), list("-+0123456789")
)
_Loader.add_constructor(
    "tag:yaml.org,2002:bool", lambda _, node: {"true": True, "false": False}.get(node.value.lower(), node.value)
)


def load_recipe(name_or_path: str | None, overrides: Mapping[str, str] | None = None) -> Recipe:
    """Read and check a recipe. Without one, `start_from` among the overrides gives the settings.

    Args:
        overrides: YAML values by key. A key is `section.key`, or the bare key. One that can have no effect is an error.
    """
    changes: Entries = {}
    for key, text in (overrides or {}).items():
        changes = _merge(changes, _nested(_full_key(key), parse_yaml(text, f"--{key}")))
    start_from = _entry(changes, "model.start_from")
    if name_or_path is not None:
        entries = _read(name_or_path, Path(), ())
        if _entry(changes, "model.tower") not in (None, _entry(entries, "model.tower")) and not start_from:
            _follow_tower(entries, changes, _read(name_or_path, Path(), (), only_users=True))
    elif start_from:
        name_or_path, entries = str(start_from), _fine_tuning_entries(str(start_from), changes)
    else:
        raise ValueError(f"pass --recipe, or --start_from to fine-tune a model; the recipes are {', '.join(RECIPES)}")
    entries = _merge(entries, changes)
    if _entry(entries, "model.start_from"):
        _drop_what_the_base_brings(entries)

    try:
        recipe = Recipe.model_validate(entries)
        _check_model_config(recipe)
    except ValidationError as error:
        raise ValueError(f"{name_or_path}: " + "; ".join(map(explain_problem, error.errors()))) from None
    except (StrictDataclassError, ValueError) as error:
        raise ValueError(f"{name_or_path}: model.config: {' '.join(str(error.__cause__ or error).split())}") from None
    if recipe.card is not None and recipe.card not in card_names():
        raise ValueError(f"{name_or_path}: unknown card {recipe.card!r}{_suggest(recipe.card, card_names())}")
    for key, reason in recipe.idle_keys().items():
        if _entry(changes, key) not in (None, _FIELDS[key].default if key in _FIELDS else None):
            raise ValueError(f"--{key.rpartition('.')[2]} cannot apply, since {reason}; leave it out")
    return recipe


def as_overrides(values: Mapping[str, Any]) -> dict[str, str]:
    """Python's values as a command line writes them."""
    return {key: json.dumps(value, default=os.fspath) for key, value in values.items()}


def recipe_yaml(recipe: Recipe, with_local_paths: bool = True) -> str:
    entries = recipe.model_dump(mode="json")
    return yaml.safe_dump(entries if with_local_paths else without_local_paths(entries), sort_keys=False)


def changed_keys(before: Recipe, after: Recipe) -> dict[str, tuple[Any, Any]]:
    """The settings that differ, each with both values."""
    values = {key: (attrgetter(key)(before), attrgetter(key)(after)) for key in _FIELDS}
    return {key: (then, now) for key, (then, now) in values.items() if then != now}


def read_yaml(path: Path) -> Entries:
    entries = parse_yaml(read_text(path), str(path))
    if not isinstance(entries, dict):
        raise ValueError(f"{path}: expected a YAML mapping")
    return entries


def parse_yaml(text: str, place: str) -> Any:
    try:
        return parse_nested(lambda content: yaml.load(content, _Loader), text, place)
    except yaml.YAMLError as error:
        raise ValueError(f"{place}: not valid YAML: {' '.join(str(error).split())}") from None


def _read(name_or_path: str, base: Path, children: tuple[Path, ...], only_users: bool = False) -> Entries:
    """With `only_users`, nothing comes from a recipe that ships, or from one that a run wrote with every section."""
    path = RECIPES.get(name_or_path) or base / user_path(name_or_path)
    if not path.is_file():
        raise FileNotFoundError(f"{name_or_path}: no such recipe or file; the recipes are {', '.join(RECIPES)}")
    if path.resolve() in children:
        raise ValueError(f"{path}: the recipe extends itself")
    entries = read_yaml(path)
    if path.name == RECIPE_FILE and (path.parent / LOCAL_RECIPE).is_file():
        entries = _with_local_paths(entries, read_yaml(path.parent / LOCAL_RECIPE))
    if only_users and (name_or_path in RECIPES or entries.keys() >= Recipe.model_fields.keys()):
        return {}
    if (parent := entries.pop("extends", None)) is None:
        return entries
    return _merge(_read(str(parent), path.parent, (*children, path.resolve()), only_users), entries)


def _follow_tower(entries: Entries, changes: Entries, users: Entries) -> None:
    """Give `entries` the image size and normalisation of the tower in `changes`, except what the user has set."""
    tower, given = str(_entry(changes, "model.tower")), _merge(users, changes)
    wanted = [key for key in TowerImages._fields if _entry(given, f"images.{key}") is None]
    if not wanted or not isinstance(images := entries.setdefault("images", {}), dict):
        return
    try:
        own = fetch_image_settings(tower)
    except (OSError, ValueError):
        logger.warning("%s has no image processor that loads, so the recipe's own %s hold", tower, ", ".join(wanted))
        return

    # A recipe that squashes wants the whole image. A size that the user gives moves the other one with it.
    is_squashed = _entry(_merge(entries, changes), "images.resize_mode") == "squash"
    margin = 1.0 if is_squashed else own.resize_to / own.crop_size
    resize_to, crop_size = _entry(given, "images.resize_to"), _entry(given, "images.crop_size")
    if not isinstance(crop_size, int):
        crop_size = round(resize_to / margin) if isinstance(resize_to, int) else own.crop_size
    settings = own._replace(resize_to=round(crop_size * margin), crop_size=crop_size)._asdict()
    images |= {key: settings[key] for key in wanted}
    logger.info("from the processor of %s: %s", tower, ", ".join(f"{key} {images[key]}" for key in wanted))


def _with_local_paths(published: Any, local: Any) -> Any:
    """What a user has edited in the published copy stays."""
    if isinstance(published, dict) and isinstance(local, dict):
        return {key: _with_local_paths(value, local.get(key)) for key, value in published.items()}
    return local if without_local_paths(local) == published else published


def _fine_tuning_entries(name: str, changes: Entries) -> Entries:
    """A short, gentle run on a manifest, with the model's own images, views, lengths and decoding.

    Settings that follow from another one follow the caller's `changes` too.
    """
    model, processor = load_model(name)
    config, trained = model.config, stored_recipe(name)

    def chosen(key: str, usual: Any) -> Any:
        return usual if _entry(changes, key) is None else _entry(changes, key)

    def inherited(section: str, *keys: str) -> Entries:
        return {key: value for key, value in trained.get(section, {}).items() if key in keys}

    vocabulary = chosen("model.vocabulary", processor.get_vocabulary().definition or {})
    if isinstance(vocabulary, str):
        vocabulary = load_vocabulary(vocabulary).definition or {}
    is_english = not isinstance(vocabulary, dict) or vocabulary.get("language", "en") == "en"
    wording = Wording.of(config)
    was_worded = {"plain_wording": wording.plain, "remove_unseen": wording.remove_unseen}
    was_worded |= inherited("text", *was_worded)  # a model that stores no wording has it in its recipe
    if config.capabilities.findings and config.claims and any(was_worded.values()):
        was_worded = {"plain_wording": False, "remove_unseen": True}  # it learns the new reports' own sentences
    is_plain = chosen("text.plain_wording", is_english and was_worded["plain_wording"])
    removes_unseen = chosen("text.remove_unseen", is_english and was_worded["remove_unseen"])
    is_frozen = chosen("model.freeze_tower", has_frozen_tower(name))
    is_cached = chosen("training.cache_features", is_frozen and not changes.get("augmentation"))
    has_probe = config.claims if config.capabilities.facets else getattr(config, "label_grid", None)
    fits_head = chosen("training.fit_label_head", bool(is_cached and has_probe))
    calibrates = not fits_head and bool(config.claims or getattr(config, "operating_points", None))

    entries: Entries = {
        "model": {"type": config.model_type, "tower": None, "freeze_tower": is_frozen},
        "data": {"dataset": "manifest"} | inherited("data", "max_views", "view_dropout", "context_dropout"),
        "images": {key: getattr(processor.image_processor, key) for key in ImageSection.model_fields},
        "text": {
            "max_tokens": processor.max_text_length,
            "min_count": 2,
            "sections": processor.sections,
            "plain_wording": is_plain,
            "remove_unseen": removes_unseen,
        },
        "training": {
            "learning_rate": trained.get("training", {}).get("learning_rate", 1e-4) / 2,
            "schedule": "cosine",
            "warmup_steps": 10,
            "max_grad_norm": 1.0,
            "cache_features": is_cached,
            "best_by": "text_loss",
            "fit_thresholds": config.capabilities.findings and not (fits_head or calibrates),
            "calibrate": calibrates,
            "fit_label_head": fits_head,
            **inherited("training", "familiarity_margin", "false_alarms", "miss_rate"),
        },
        "generation": {
            key: value
            for key, value in model.generation_config.to_diff_dict().items()
            if key in GenerationSection.model_fields
        },
    }
    if (rates := inherited("training", "tower_learning_rate", "head_learning_rate")).get("head_learning_rate"):
        # The common rate would undo what such a tower and head have learned.
        entries["model"] |= inherited("model", "unfrozen_layers")
        entries["training"] |= {} if fits_head else {key: rate / 2 for key, rate in rates.items() if rate}
    if config.capabilities.findings and config.claims and (is_plain or removes_unseen):
        entries["data"] |= inherited("data", "finding_edits") | {"least_examples": _EXAMPLES_FOR_A_WORDING}
        entries["training"]["learning_rate"] *= 2  # the drawn findings keep it from forgetting
    elif config.capabilities.facets and config.detail == "verified" and not is_plain:
        entries["model"]["config"] = {"detail": "full"}
    return entries


def _drop_what_the_base_brings(entries: Entries) -> None:
    """A recipe may name a tower and still be given `start_from`. Its stored copy must not say that it used that."""
    for key in FROM_THE_BASE:
        section, _, name = key.rpartition(".")
        if _entry(entries, key) is not None:
            del _entry(entries, section)[name]
    entries["model"]["tower"] = None


def _entry(entries: Entries, key: str) -> Any:
    """The value of a dotted key, or `None`."""
    value: Any = entries
    for part in key.split("."):
        value = value.get(part) if isinstance(value, dict) else None
    return value


def _nested(key: str, value: Any) -> Entries:
    first, _, rest = key.partition(".")
    return {first: _nested(rest, value) if rest else value}


def _merge(base: Entries, changes: Entries) -> Entries:
    """A new mapping, which shares no inner one with `changes`."""
    merged = dict(base)
    for key, value in changes.items():
        earlier = base[key] if isinstance(base.get(key), dict) else {}
        merged[key] = _merge(earlier, value) if isinstance(value, dict) else value
    return merged


def _full_key(key: str) -> str:
    key = key.replace("-", "_")
    if key.partition(".")[0] in Recipe.model_fields:
        return key
    fields = (field for family in FAMILIES.values() for field in dataclasses.fields(family.config))
    by_last_part = {field.name: f"model.config.{field.name}" for field in fields}
    by_last_part |= {full.partition(".")[2]: full for full in _FIELDS}
    if key not in by_last_part:
        raise ValueError(f"--{key}: no such option or recipe key{_suggest(key, [*by_last_part, *_FIELDS])}")
    return by_last_part[key]


def _check_model_config(recipe: Recipe) -> None:
    """transformers would store a misspelt key without a word."""
    config_class = FAMILIES[recipe.model.type].config
    known = [field.name for field in dataclasses.fields(config_class)]
    for key in recipe.model.config:
        if key not in known:
            raise ValueError(f"unknown key {key}{_suggest(key, known)}")
    config_class(**recipe.model.config)


def explain_problem(problem: Mapping[str, Any], keys: Iterable[str] = (*_FIELDS, *Recipe.model_fields)) -> str:
    key = ".".join(map(str, problem["loc"]))
    if problem["type"] == "extra_forbidden":
        return f"unknown key {key}{_suggest(key, keys)}"
    message = problem["msg"].removeprefix("Value error, ")
    if problem["type"] == "literal_error":
        message += _suggest(str(problem["input"]), re.findall(r"'([^']+)'", problem["ctx"]["expected"]))
    return f"{key}: {message}" if key else message


def _suggest(word: str, choices: Iterable[str]) -> str:
    nearest = difflib.get_close_matches(word, list(choices), n=1)
    return f" (did you mean {nearest[0]}?)" if nearest else ""
