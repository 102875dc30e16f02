"""What a user can ask of a loader. `load_dataset`, the commands and recipes all share these settings."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, NonNegativeInt

ManifestColumn = Literal["id", "images", "text", "group", "split", "views", "findings", "impression", "modality"]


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
    licences: list[str] | None = None
    columns: dict[ManifestColumn, str] = {}

    def check_for(self, name: str) -> None:
        """An option that a loader would ignore is an error."""
        for option, owners in _OWNERS.items():
            if name not in owners and getattr(self, option) != DataOptions.model_fields[option].default:
                raise ValueError(f"{option} applies to {' and '.join(owners)}, not to {name}")


_CHEST_AND_OWN = ("iu_xray", "mimic_cxr", "manifest")
_OWNERS = {
    "target": _CHEST_AND_OWN,
    "views": _CHEST_AND_OWN,
    "reports": ("mimic_cxr",),
    "licences": ("roco",),
    "columns": ("manifest",),
}
