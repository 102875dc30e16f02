"""What every loader builds: studies by split, and an account of the rows that were left out."""

import logging
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from tqdm import tqdm

from radscribe.processing import ImageError, read_image
from radscribe.processing.dicom_views import frontal_first, view_of

from .archives import local_file
from .manifest_rows import joined_text, target_roles
from .options import DataOptions
from .splits import SPLITS, overlaps
from .study import Labels, Study

logger = logging.getLogger(__name__)


@dataclass
class Collection:
    """Studies on their way to a `DatasetDict`.

    Args:
        wanted: The splits to read. A loader need not open the files of the others.
        label_table: A label table that came with the collection.
        study_key: Maps the ways that tables write a study's id to one key.
        knows_groups: Whether the files tell each study's patient or article.
        needs_text: A study without text is left out. In a collection of labels alone it is kept.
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
    needs_text: bool = True
    splits: dict[str, list[Study]] = field(default_factory=lambda: {split: [] for split in SPLITS})
    dropped: defaultdict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    filtered: defaultdict[str, list[str]] = field(default_factory=lambda: defaultdict(list))

    @property
    def studies(self) -> list[Study]:
        return [study for rows in self.splits.values() for study in rows]

    def target_text(self, sections: Mapping[str, Any]) -> str:
        return joined_text(sections, target_roles({}, self.options.target))

    def add(self, split: str, study: Study) -> None:
        """Keep the study with the views that the options ask for, frontal first, or note why it is left out."""
        if split not in self.wanted:
            return
        present = [view for view in study.views if view.file]
        chosen = [view for view in present if self.options.views in ("all", view.position, view_of(view.position))]
        if self.needs_text and not study.text:
            self.dropped["no text"].append(study.id)
        elif not present:
            self.dropped["no image file"].append(study.id)
        elif not chosen:
            self.filtered[f"no {self.options.views} view"].append(study.id)
        else:
            if missing := [view.name for view in study.views if not view.file]:
                self.dropped["a view's file missing (the study is kept)"] += missing
            order = frontal_first([view.position for view in chosen])
            self.splits[split].append(replace(study, views=tuple(chosen[index] for index in order)))

    def attach_labels(self, labels: dict[str, Labels], table: Path) -> None:
        """Give each study its row of `labels`, or none where the table has none."""
        by_key = {self.study_key(study_id): row for study_id, row in labels.items()}
        if len(by_key) < len(labels):
            raise ValueError(f"{table}: it names a study twice, under different forms of its id")
        for split, rows in self.splits.items():
            self.splits[split] = [replace(study, labels=by_key.get(self.study_key(study.id), {})) for study in rows]
        if (studies := self.studies) and not any(study.labels for study in studies):
            raise ValueError(f"{table}: none of its ids is a study here; ids look like {studies[0].id!r}")

    def finish(self) -> None:
        """Apply the options that need every study."""
        if self.options.disjoint:
            self._separate_groups()
        if self.options.check_images:
            for split in SPLITS:
                checked = tqdm(self.splits[split], f"checking {split}", unit="study", leave=False, disable=None)
                self.splits[split] = [study for study in checked if self._is_readable(study)]
        for split, rows in self.splits.items():
            if self.options.per_image:
                self.splits[split] = [row for study in rows for row in _image_rows(study)]

    def report(self) -> None:
        """Warn of rows that cannot be used and of groups in two splits. No study at all is an error."""
        if not any(self.splits.values()):
            account = _account(self.dropped | self.filtered)
            raise ValueError(f"{self.folder}: no usable study" + (f": {account}" if account else ""))
        if self.dropped and self.options.strict:
            raise ValueError(f"{self.folder}: strict is set, and there are {_account(self.dropped)}")
        if self.dropped:
            logger.warning("%s: left out %s. `radscribe data inspect` lists them", self.folder, _account(self.dropped))
        shared = overlaps({split: [[row.group] for row in rows] for split, rows in self.splits.items()})
        if leaks := ", ".join(f"{count} of {pair}" for pair, count in shared.items() if count):
            logger.warning("%s: rows share a patient or article: %s. `disjoint` separates them", self.folder, leaks)

    def _separate_groups(self) -> None:
        """The test split stays whole, so that its scores can still be compared."""
        if not self.knows_groups:
            raise ValueError(f"{self.folder}: disjoint needs each row's patient or article, which these files lack")
        taken: set[str] = set()
        for split in reversed(SPLITS):
            rows = self.splits[split]
            if shared := [row.id for row in rows if row.group in taken]:
                self.filtered["a patient or article of a later split"] += shared
            self.splits[split] = [row for row in rows if row.group not in taken]
            taken |= {row.group for row in rows}

    def _is_readable(self, study: Study) -> bool:
        try:
            for file in study.images:
                read_image(local_file(file))
        except ImageError as error:
            logger.warning("%s", error)
            self.dropped["an unreadable image"].append(study.id)
            return False
        return True


def _image_rows(study: Study) -> list[Study]:
    return [
        replace(study, id=view.name, views=(view,), details={**study.details, "study": study.id})
        for view in study.views
    ]


def _account(reasons: Mapping[str, list[str]]) -> str:
    return "; ".join(f"{len(ids)} with {reason} (such as {ids[0]})" for reason, ids in reasons.items())
