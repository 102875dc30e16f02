"""From studies to the batches that one process sees."""

import math
import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from radscribe.dataset_scripts.study import Study
from radscribe.inference.feature_cache import study_features
from radscribe.processing import ImageError
from radscribe.processing.processing_radscribe import RadscribeProcessor

from .augmentation import Augmentation

Batch = dict[str, Tensor]
Rewrite = Callable[[str, random.Random, int], tuple[str, Mapping[str, list[float]]]]

_MOST_STAND_INS = 8  # so many bad studies in a row are a lost disk, not a bad file
_BATCHES_PER_POOL = 20


def label_row(study: Study, findings: Sequence[str]) -> list[float]:
    """A study's labels as a model takes them, with NaN for a finding that is not mentioned."""
    return [math.nan if (code := study.labels[name]) is None else float(code) for name in findings]


def mixed_seed(*parts: int) -> int:
    return int(np.random.SeedSequence(parts).generate_state(1)[0])


@dataclass
class Batcher:
    """Makes model inputs from studies.

    Args:
        findings: The labels that the model learns, in its order.
        features: The frozen tower's output for each readable image file. With it no image is read.
        view_dropout: Chance that a study keeps its first view alone.
        stand_in: A study with an unreadable image gives its place to the next one.
        rewrite: From a study's clean text, a source of chance and the epoch, to the text to learn in its place and
            further inputs of the model.
        reported: The unreadable studies that have had their warning.
    """

    studies: Sequence[Study]
    processor: RadscribeProcessor
    findings: Sequence[str] = ()
    features: Mapping[str, np.ndarray] | None = None
    seed: int = 0
    augmentation: Augmentation = field(default_factory=Augmentation)
    view_dropout: float = 0.0
    stand_in: bool = False
    rewrite: Rewrite | None = None
    reported: set[str] = field(default_factory=set)

    def batch(self, indices: Sequence[int], epoch: int = 0, unreadable: dict[str, str] | None = None) -> Batch:
        """A study's random changes depend on the epoch and its index alone. `studies` holds the indices used.

        Args:
            unreadable: Gains the cause for each study that gives up its place.
        """
        seed, passed_over = mixed_seed(self.seed, epoch), {} if unreadable is None else unreadable
        used, views, texts = zip(*(self._first_readable(index, seed, passed_over) for index in indices), strict=True)
        batch = self.processor.stack_studies(views, "pixel_values" if self.features is None else "region_features")
        if self.rewrite is not None:
            rngs = (random.Random(mixed_seed(seed, index, 1)) for index in used)
            pairs = zip(map(self.processor.clean_text, texts), rngs, strict=True)
            texts, inputs = zip(*(self.rewrite(text, rng, epoch) for text, rng in pairs), strict=True)
            batch |= {name: torch.tensor([row[name] for row in inputs]) for name in inputs[0]}
        batch["labels"] = self.processor(text_target=texts)["labels"]
        if self.findings:
            batch["finding_labels"] = self.labels(used)
        return batch | {"studies": torch.tensor(used)}

    def labels(self, indices: Sequence[int] | None = None) -> Tensor:
        """(studies, findings), by default for every study."""
        studies = self.studies if indices is None else [self.studies[index] for index in indices]
        return torch.tensor([label_row(study, self.findings) for study in studies])

    def _first_readable(self, index: int, seed: int, unreadable: dict[str, str]) -> tuple[int, Tensor, str]:
        for _ in range(_MOST_STAND_INS - 1 if self.stand_in else 0):
            try:
                return index, *self.prepare(index, seed)
            except ImageError as error:
                unreadable[self.studies[index].id] = str(error)
                index = (index + 1) % len(self.studies)
        return index, *self.prepare(index, seed)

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
