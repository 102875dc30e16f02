"""What every loader builds: studies by split, and an account of the rows that were left out."""

import logging
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from tqdm import tqdm

from radscribe.processing import ImageError, read_image
from radscribe.processing.dicom_views import frontal_first, view_of

from .archives import local_file
from .finding_labels import Labels
from .options import DataOptions
from .splits import SPLITS, overlaps

Study = dict[str, Any]

logger = logging.getLogger(__name__)


class View(NamedTuple):
    """One image of a study.

    Args:
        name: What the collection calls it.
        file: `None` if it is listed and is not there.
        position: `pa`, `ap`, `frontal`, `lateral`, `unknown` or `figure`.
    """

    name: str
    file: str | None
    position: str = "unknown"


@dataclass
class Collection:
    """Studies on their way to a `DatasetDict`.

    Args:
        wanted: The splits to read. A loader need not open the files of the others.
        label_table: A label table that came with the collection.
        study_key: Maps the ways that tables write a study's id to one key.
        knows_groups: Whether the files tell each study's patient or article.
        dropped: By reason, the ids that cannot be used.
        filtered: By reason, the ids that the options or the standard split leave out.
    """

    folder: Path
    options: DataOptions
    wanted: Sequence[str] = SPLITS
    layout: str = ""
    label_table: Path | None = None
    study_key: Callable[[str], str] = str
    knows_groups: bool = True
    splits: dict[str, list[Study]] = field(default_factory=lambda: {split: [] for split in SPLITS})
    dropped: defaultdict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    filtered: defaultdict[str, list[str]] = field(default_factory=lambda: defaultdict(list))

    @property
    def studies(self) -> list[Study]:
        return [study for rows in self.splits.values() for study in rows]

    def target_text(self, sections: Mapping[str, Any]) -> str:
        names = ("findings", "impression") if self.options.target == "both" else (self.options.target or "findings",)
        parts = [text for name in names if (text := sections.get(name))]
        if len(parts) > 1 and parts[0][-1].isalnum():
            parts[0] += "."
        return " ".join(parts)

    def add(self, split: str, study_id: str, views: Sequence[View], text: str, group: str, **extra: Any) -> None:
        if split not in self.wanted:
            return
        present = [view for view in views if view.file]
        chosen = [view for view in present if self.options.views in ("all", view.position, view_of(view.position))]
        if not text:
            self.dropped["no text"].append(study_id)
        elif not present:
            self.dropped["no image file"].append(study_id)
        elif not chosen:
            self.filtered[f"no {self.options.views} view"].append(study_id)
        else:
            if len(present) < len(views):
                self.dropped["a view's file missing (the study is kept)"] += [v.name for v in views if not v.file]
            chosen = [chosen[index] for index in frontal_first([view.position for view in chosen])]
            self.splits[split].append({"id": study_id, "images": chosen, "text": text, "group": group, **extra})

    def attach_labels(self, labels: dict[str, Labels], table: Path) -> None:
        """Give each study its row of `labels`, or `None` where the table has none."""
        by_key = {self.study_key(study_id): row for study_id, row in labels.items()}
        if len(by_key) < len(labels):
            raise ValueError(f"{table}: it names a study twice, under different forms of its id")
        studies = self.studies
        for study in studies:
            study["labels"] = by_key.get(self.study_key(study["id"]))
        if studies and all(study["labels"] is None for study in studies):
            raise ValueError(f"{table}: none of its ids is a study here; ids look like {studies[0]['id']!r}")

    def finish(self) -> None:
        """Apply the options that need every study, and give each row its final form."""
        if self.options.disjoint:
            self._separate_groups()
        if self.options.check_images:
            for split in SPLITS:
                checked = tqdm(self.splits[split], f"checking {split}", unit="study", leave=False, disable=None)
                self.splits[split] = [study for study in checked if self._is_readable(study)]
        for split, rows in self.splits.items():
            if self.options.per_image:
                self.splits[split] = [row for study in rows for row in _image_rows(study)]
        for study in self.studies:
            study["views"] = [view_of(view.position) for view in study["images"]]
            study["images"] = [view.file for view in study["images"]]

    def report(self) -> None:
        """Warn of rows that cannot be used and of groups in two splits. No study at all is an error."""
        if not any(self.splits.values()):
            account = _account(self.dropped | self.filtered)
            raise ValueError(f"{self.folder}: no usable study" + (f": {account}" if account else ""))
        if self.dropped and self.options.strict:
            raise ValueError(f"{self.folder}: strict is set, and there are {_account(self.dropped)}")
        if self.dropped:
            logger.warning("%s: left out %s. `radscribe data inspect` lists them", self.folder, _account(self.dropped))
        shared = overlaps({split: [[row["group"]] for row in rows] for split, rows in self.splits.items()})
        if leaks := ", ".join(f"{count} of {pair}" for pair, count in shared.items() if count):
            logger.warning("%s: rows share a patient or article: %s. `disjoint` separates them", self.folder, leaks)

    def _separate_groups(self) -> None:
        """The test split stays whole, so that its scores can still be compared."""
        if not self.knows_groups:
            raise ValueError(f"{self.folder}: disjoint needs each row's patient or article, which these files lack")
        taken: set[str] = set()
        for split in reversed(SPLITS):
            rows = self.splits[split]
            if shared := [row["id"] for row in rows if row["group"] in taken]:
                self.filtered["a patient or article of a later split"] += shared
            self.splits[split] = [row for row in rows if row["group"] not in taken]
            taken |= {row["group"] for row in rows}

    def _is_readable(self, study: Study) -> bool:
        try:
            for view in study["images"]:
                read_image(local_file(view.file))
        except ImageError as error:
            logger.warning("%s", error)
            self.dropped["an unreadable image"].append(study["id"])
            return False
        return True


def _image_rows(study: Study) -> list[Study]:
    return [study | {"id": view.name, "images": [view], "study": study["id"]} for view in study["images"]]


def _account(reasons: Mapping[str, list[str]]) -> str:
    return "; ".join(f"{len(ids)} with {reason} (such as {ids[0]})" for reason, ids in reasons.items())
