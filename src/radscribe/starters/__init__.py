"""The two small models that ship in the package. Their weights are for non-commercial research: see LICENSE.md.

A starter is a model folder in half precision, without code and without its frozen public tower. `tower.json` names
that tower, which is fetched at first use.
"""

from pathlib import Path

STARTERS = {name: Path(__file__).parent / name for name in ("chest-small", "caption-small")}
TOWER_FILE = "tower.json"
TOWER_PREFIX = "encoder.tower.backbone."

# An adapter fits one set of weights, so it names each version of a starter apart. The earlier chest-small stays for the
# adapters that were trained on it.
ADAPTER_BASES = {
    "chest-small": Path(__file__).parent / "earlier-chest-small",
    "chest-small@2": STARTERS["chest-small"],
    "caption-small": STARTERS["caption-small"],
}


def base_name(folder: Path) -> str:
    """What an adapter calls the model in this folder."""
    return next((name for name, starter in ADAPTER_BASES.items() if starter == folder), str(folder))


def base_source(name: str) -> str:
    """The folder or Hub id of the model that an adapter calls so."""
    return str(ADAPTER_BASES.get(name, name))
