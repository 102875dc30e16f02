"""From a data set's rows to the batches that one process sees."""

import logging
import math
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from radscribe.dataset_scripts.studies import Study as Row
from radscribe.inference.feature_cache import study_features
from radscribe.processing import ImageError
from radscribe.processing.augmentation import Augmentation
from radscribe.processing.finding_labeller import STATE_CODES, label_report
from radscribe.processing.processing_radscribe import RadscribeProcessor

from .finding_edits import FindingEditor

Batch = dict[str, Tensor]

_MOST_STAND_INS = 8  # so many bad studies in a row are a lost disk, not a bad file
_BATCHES_PER_POOL = 20

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Study:
    id: str
    images: list[str]
    text: str
    labels: list[float] | None


def read_studies(rows: Sequence[Row], max_views: int, findings: Sequence[str] | None) -> list[Study]:
    """The rows with their first views, and their labels in the order of `findings`.

    A row that brings no labels gets them from the labeller.
    """
    return [
        Study(row["id"], row["images"][:max_views], row["text"], _labels(row, findings) if findings else None)
        for row in rows
    ]


def _labels(row: Row, findings: Sequence[str]) -> list[float]:
    source, codes = "the label table", row.get("labels")
    if codes is None:
        source = f"the study {row['id']} has no labels, and the labeller"
        codes = {name: STATE_CODES.get(label.state or "") for name, label in label_report(row["text"]).items()}
    if missing := [name for name in findings if name not in codes]:
        raise ValueError(f"{source} has no finding {missing[0]!r}: give a table that has it, or set finding_names")
    return [math.nan if codes[name] is None else float(codes[name]) for name in findings]


def mixed_seed(*parts: int) -> int:
    return int(np.random.SeedSequence(parts).generate_state(1)[0])


@dataclass
class Batcher:
    """Makes model inputs from studies.

    Args:
        features: The frozen tower's output for each readable image file. With it no image is read.
        view_dropout: Chance that a study keeps its first view alone.
        edits: Changes some reports' findings. The batch's `findings` then tell ACFF what those reports say.
        stand_in: A study with an unreadable image gives its place to the next one, with a warning.
    """

    studies: Sequence[Study]
    processor: RadscribeProcessor
    features: Mapping[str, np.ndarray] | None = None
    augmentation: Augmentation = field(default_factory=Augmentation)
    view_dropout: float = 0.0
    stand_in: bool = False
    edits: FindingEditor | None = None
    unreadable: set[str] = field(default_factory=set)

    def batch(self, indices: Sequence[int], seed: int = 0, many_edits: bool = False) -> Batch:
        """A study's random changes depend on `seed` and its index alone. `studies` holds the indices used."""
        used, views, texts = zip(*(self._first_readable(index, seed) for index in indices), strict=True)
        batch = self.processor.stack_studies(views, "pixel_values" if self.features is None else "region_features")
        if self.edits is not None:
            rngs = (random.Random(mixed_seed(seed, index, 1)) for index in used)
            pairs = zip(map(self.processor.clean_text, texts), rngs, strict=True)
            texts, told = zip(*(self.edits(text, rng, many_edits) for text, rng in pairs), strict=True)
            batch["findings"] = torch.tensor(told)
        batch["labels"] = self.processor(text_target=texts)["labels"]
        if self.studies[0].labels is not None:
            batch["finding_labels"] = torch.tensor([self.studies[index].labels for index in used])
        return batch | {"studies": torch.tensor(used)}

    def _first_readable(self, index: int, seed: int) -> tuple[int, Tensor, str]:
        for tries_left in reversed(range(_MOST_STAND_INS if self.stand_in else 1)):
            try:
                return index, *self.prepare(index, seed)
            except ImageError as error:
                if not tries_left:
                    raise
                if self.studies[index].id not in self.unreadable:
                    self.unreadable.add(self.studies[index].id)
                    logger.warning("%s. Another study is trained on in the place of %s", error, self.studies[index].id)
                index = (index + 1) % len(self.studies)
        raise AssertionError

    def prepare(self, index: int, seed: int = 0) -> tuple[Tensor, str]:
        """One study's views and its text."""
        study, images = self.studies[index], self.processor.image_processor
        generator = torch.Generator().manual_seed(mixed_seed(seed, index))
        paths = study.images[:1] if torch.rand((), generator=generator) < self.view_dropout else study.images
        if self.features is None:
            views, text = self.augmentation([images.load(path) for path in paths], study.text, generator)
            return images.standardize(torch.stack(views)), text
        return study_features(self.features, paths, images), study.text


def image_inputs(batch: Batch) -> Batch:
    return {name: batch[name] for name in ("pixel_values", "region_features", "view_mask") if name in batch}


def epoch_batches(studies: Sequence[Study], batch_size: int, seed: int, by_length: bool) -> list[list[int]]:
    """An epoch's global batches. The studies left over sit it out, so that every batch can be shared out alike."""
    generator = torch.Generator().manual_seed(seed)
    order = torch.randperm(len(studies), generator=generator).tolist()
    order = order[: len(order) // batch_size * batch_size or None]
    if by_length:
        size = _BATCHES_PER_POOL * batch_size
        pools = (order[start : start + size] for start in range(0, len(order), size))
        order = [index for pool in pools for index in sorted(pool, key=lambda index: len(studies[index].text))]
    batches = [order[start : start + batch_size] for start in range(0, len(order), batch_size)]
    return [batches[index] for index in torch.randperm(len(batches), generator=generator)] if by_length else batches
