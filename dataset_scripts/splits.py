"""The three splits: their spellings, making them, and the groups that they share."""

import hashlib
import itertools
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

SPLITS = ("train", "validation", "test")
SPELLINGS = {name: name for name in SPLITS} | {"training": "train", "testing": "test"}
SPELLINGS |= dict.fromkeys(("val", "valid", "validate", "dev"), "validation")

_SHARES = {"test": 2, "validation": 1, "train": 7}


def split_named(name: object, place: str) -> str:
    if (split := SPELLINGS.get(str(name).strip().lower())) is None:
        raise ValueError(f"{place}: the split is {name!r}; expected train, validation or test")
    return split


def seeded_split(groups: Iterable[str], seed: int, splits: Sequence[str] = SPLITS) -> dict[str, str]:
    """Each group's split, for studies in the ratio 7:1:2. `groups` has one entry per study, in any order."""
    sizes = Counter(groups)
    waiting = sorted(sizes, key=lambda group: hashlib.sha256(f"{seed}:{group}".encode()).digest())
    unit = sizes.total() / sum(_SHARES[split] for split in splits)
    chosen = {}
    for split in (name for name in ("validation", "test") if name in splits):
        taken = 0
        while len(waiting) > 1 and taken < max(round(unit * _SHARES[split]), 1):
            chosen[group := waiting.pop()] = split
            taken += sizes[group]
    return chosen | dict.fromkeys(waiting, "train")


def overlaps(keys: Mapping[str, Sequence[Iterable[str]]]) -> dict[str, int]:
    """For each pair of splits, how many rows of the later one have a key that the earlier one has too."""
    known = {split: {key for row in rows for key in row} for split, rows in keys.items()}
    return {
        f"{later} with {earlier}": sum(not known[earlier].isdisjoint(row) for row in keys[later])
        for earlier, later in itertools.combinations(keys, 2)
    }
