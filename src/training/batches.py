"""From a data set's rows to the batches that one process sees."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from radscribe.dataset_scripts.studies import Study as Row
from radscribe.processing import ImageError
from radscribe.processing.augmentation import Augmentation
from radscribe.processing.finding_labeller import STATE_CODES, label_report
from radscribe.processing.processing_radscribe import RadscribeProcessor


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
        raise ValueError(f"{source} has no finding {missing[0]!r}: pass --labels with a table that has it")
    return [math.nan if codes[name] is None else float(codes[name]) for name in findings]


@dataclass
class Batcher:
    """Makes model inputs from studies.

    Args:
        features: The frozen tower's output for each image file. With it no image is read.
        view_dropout: Chance that a study keeps its first view alone.
    """

    studies: Sequence[Study]
    processor: RadscribeProcessor
    features: Mapping[str, np.ndarray] | None = None
    augmentation: Augmentation = field(default_factory=Augmentation)
    view_dropout: float = 0.0

    def batches(self, groups: Sequence[Sequence[int]], seed: int = 0, workers: int = 0) -> Iterator[dict[str, Tensor]]:
        """One batch per group of indices. A study's random changes depend on `seed` and its index alone."""
        jobs = [(group, seed) for group in groups]
        # Cached features are one memory map, which is quick to read and which a worker might have to copy.
        loader: torch.utils.data.DataLoader[Any] = torch.utils.data.DataLoader(
            self,  # type: ignore[arg-type]
            batch_size=None,
            sampler=jobs,
            num_workers=workers if self.features is None else 0,
            generator=torch.Generator(),
        )
        for batch in loader:
            if isinstance(batch, ImageError):
                raise batch
            yield batch

    def __getitem__(self, job: tuple[Sequence[int], int]) -> dict[str, Tensor] | ImageError:
        indices, seed = job
        try:
            views, texts = zip(*(self._prepare(index, seed) for index in indices), strict=True)
        except ImageError as error:
            return error  # raised in a worker, its message would become a traceback
        batch = self.processor.stack_studies(views, "pixel_values" if self.features is None else "region_features")
        batch["labels"] = self.processor(text_target=texts)["labels"]
        if self.studies[0].labels is not None:
            batch["finding_labels"] = torch.tensor([self.studies[index].labels for index in indices])
        return batch

    def _prepare(self, index: int, seed: int) -> tuple[Tensor, str]:
        study = self.studies[index]
        generator = torch.Generator().manual_seed(int(np.random.SeedSequence([seed, index]).generate_state(1)[0]))
        paths = study.images[:1] if torch.rand((), generator=generator) < self.view_dropout else study.images
        if self.features is not None:
            return torch.from_numpy(np.stack([self.features[path] for path in paths])), study.text
        images = self.processor.image_processor
        views, text = self.augmentation([images.load(path) for path in paths], study.text, generator)
        return images.standardize(torch.stack(views)), text


def epoch_groups(studies: int, batch_size: int, seed: int, rank: int, world_size: int) -> list[list[int]]:
    """This process's share of each shuffled global batch. A last batch that leaves a process idle is dropped."""
    order = torch.randperm(studies, generator=torch.Generator().manual_seed(seed))
    return [batch[rank::world_size].tolist() for batch in order.split(batch_size) if len(batch) >= world_size]
