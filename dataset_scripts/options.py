"""What a user can ask of a loader. `load_dataset`, the commands and recipes all share these settings."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, NonNegativeInt, ValidationError

ManifestColumn = Literal[
    "id", "images", "text", "group", "split", "views", "findings", "impression", "modality", "indication"
]


def comma_list(value: Any) -> Any:
    """Lets a command line write a list as `a,b`."""
    return [part.strip() for part in value.split(",")] if isinstance(value, str) else value


def _comma_pairs(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    pairs = [pair.partition("=") for pair in comma_list(value)]
    if not all(role and name for role, _, name in pairs):
        raise ValueError("expected pairs such as text=report,images=file")
    return {role.strip(): name for role, _, name in pairs}


class DataOptions(BaseModel):
    """docs/data.md describes each one."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    target: Literal["findings", "impression", "both"] | None = None
    labels: Path | None = None
    views: Literal["all", "frontal", "lateral", "pa", "ap"] = "all"
    per_image: bool = False
    disjoint: bool = False
    split_seed: NonNegativeInt = 0
    check_images: bool = False
    strict: bool = False
    reports: Path | None = None
    licences: Annotated[list[str] | None, BeforeValidator(comma_list)] = None
    columns: Annotated[dict[ManifestColumn, str], BeforeValidator(_comma_pairs)] = {}

    def check_for(self, name: str) -> None:
        """An option that a loader would ignore is an error."""
        for option, owners in _OWNERS.items():
            if name not in owners and getattr(self, option) != DataOptions.model_fields[option].default:
                raise ValueError(f"{option} applies to {' and '.join(owners)}, not to {name}")


_CHEST_AND_OWN = ("iu_xray", "mimic_cxr", "manifest")
_OWNERS = {
    "target": _CHEST_AND_OWN,
    "views": (*_CHEST_AND_OWN, "nih", "chexpert"),
    "reports": ("mimic_cxr",),
    "licences": ("roco",),
    "columns": ("manifest",),
}


def parse_options(options: Mapping[str, Any]) -> DataOptions:
    try:
        return DataOptions(**options)
    except ValidationError as error:
        problem = error.errors()[0]
        if problem["type"] == "extra_forbidden":
            raise TypeError(
                f"no option {problem['loc'][0]!r}; there are: {', '.join(DataOptions.model_fields)}"
            ) from None
        raise ValueError(f"{problem['loc'][0]}: {problem['msg']}, not {problem['input']!r}") from None
