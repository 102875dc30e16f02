"""From studies to the batches that one process sees: which studies, their images, and the workers that read them."""

import logging
import os
import random
import signal
from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader, Dataset

from radscribe.dataset_scripts.study import Study
from radscribe.inference.feature_cache import study_features
from radscribe.modeling.claim_codes import SIDES
from radscribe.modeling.layers import sent
from radscribe.processing import ImageError
from radscribe.processing.dicom import view_of
from radscribe.processing.processing_radscribe import RadscribeProcessor

from .image_store import load_pixels
from .processes import StopSignal
from .targets.augmentation import Augmentation
from .targets.examples import Examples, target_of
from .targets.labels import label_row

Batch = dict[str, Tensor]

_MOST_STAND_INS = 8  # so many bad studies in a row are a lost disk, not a bad file
_BATCHES_PER_POOL = 20
_IS_LATERAL = {"frontal": 0, "lateral": 1}
_IMAGE_INPUTS = ("pixel_values", "region_features", "view_mask", "context_ids")

logger = logging.getLogger(__name__)


def lateral_row(study: Study) -> list[int]:
    """For each view: 1 lateral, 0 frontal, -1 unknown."""
    return [_IS_LATERAL.get(view_of(view.position), -1) for view in study.views]


def mixed_seed(*parts: int) -> int:
    return int(np.random.SeedSequence(parts).generate_state(1)[0])


class Shown(NamedTuple):
    """The study at a `place` as one batch shows it: its views, and the text and indication that go with those."""

    place: int
    views: Tensor
    study: Study


@dataclass
class Batcher:
    """Makes model inputs from studies.

    Args:
        findings: The labels that the model learns, in its order.
        features: The frozen tower's output for each readable image file. With it no image is read.
        examples: Makes what the model learns. Without it a batch holds only what a model is given in use.
        view_dropout: Chance that a study keeps its first view alone.
        context_dropout: Chance that a study loses its indication. `None` if the model reads none.
        stand_in: A study with an unreadable image gives its place to the next one.
        locates: The batches hold what a region head learns.
        weights: By source, how often an epoch holds each of its studies. The default is once.
        pixels: The `stored_images`. Any other is read from its file.
        reported: The unreadable studies that have had their warning.
    """

    studies: Sequence[Study]
    processor: RadscribeProcessor
    findings: Sequence[str] = ()
    features: Mapping[str, np.ndarray] | None = None
    examples: Examples | None = None
    seed: int = 0
    augmentation: Augmentation = field(default_factory=Augmentation)
    view_dropout: float = 0.0
    context_dropout: float | None = None
    stand_in: bool = False
    locates: bool = False
    weights: dict[str, float] = field(default_factory=dict)
    pixels: Mapping[str, np.ndarray] = field(default_factory=dict)
    reported: set[str] = field(default_factory=set)

    def epoch(self, seed: int) -> list[int]:
        """The studies of one epoch. Its length is the same for every seed.

        Each further copy of a study has an index that is `len(studies)` higher, and so gets other random changes.
        """
        by_source: dict[str, list[int]] = {}
        for index, study in enumerate(self.studies):
            by_source.setdefault(study.source, []).append(index)
        members = []
        for source, indices in by_source.items():
            copies, rest = divmod(round(self.weights.get(source, 1.0) * len(indices)), len(indices))
            for copy, chosen in enumerate([*[indices] * copies, random.Random(seed).sample(indices, rest)]):
                members += [index + copy * len(self.studies) for index in chosen]
        return members

    def batch(self, indices: Sequence[int], epoch: int = 0) -> Batch:
        """A study's random changes depend on the epoch and its index alone. `studies` holds the indices used."""
        return self.unpacked(self.packed(indices, epoch, {}))

    def packed(self, indices: Sequence[int], epoch: int, unreadable: dict[str, str]) -> Batch:
        """A batch whose pixels are not standardised yet. Grey ones in 8 bits are a twelfth as much to pass on.

        Args:
            unreadable: Gains the cause for each study that gives up its place.
        """
        count = len(self.studies)
        seeds = [mixed_seed(self.seed, epoch, index // count) for index in indices]
        shown = [self._first_readable(index % count, s, unreadable) for index, s in zip(indices, seeds, strict=True)]
        used, studies = [each.place for each in shown], [each.study for each in shown]
        if self.features is None:
            batch = self.processor.stack_studies(_same_channels([each.views for each in shown]))
        else:
            batch = self.processor.stack_studies([each.views for each in shown], "region_features")
        if self.context_dropout is not None:
            batch |= self.processor(indication=[study.indication for study in studies])
        if self.examples:
            batch |= self.examples(studies, [mixed_seed(*pair, 1) for pair in zip(seeds, used, strict=True)], epoch)
        if self.locates:
            rows = [torch.tensor(lateral_row(each.study)[: len(each.views)]) for each in shown]
            batch |= {"side_targets": self.sides(used), "lateral_views": pad_sequence(rows, True, padding_value=-1)}
        return batch | {"studies": torch.tensor(used)}

    def unpacked(self, batch: Batch, device: torch.device | None = None) -> Batch:
        """With the pixels as a model takes them. Those go to the `device` first, which does the work."""
        if "pixel_values" not in batch:
            return batch
        images, is_cuda = self.processor.image_processor, device is not None and device.type == "cuda"
        pixels = batch["pixel_values"].to(device, non_blocking=is_cuda)
        pixels = pixels if pixels.is_floating_point() else pixels / 255
        mean, spread = (sent(values, pixels)[:, None, None] for values in (images.image_mean, images.image_std))
        pixels = (pixels - mean).div_(spread)
        if "view_mask" in batch and not batch["view_mask"].numpy().all():
            pixels.masked_fill_(sent(~batch["view_mask"], pixels, torch.bool)[..., None, None, None], 0)
        return batch | {"pixel_values": pixels}

    def labels(self, indices: Sequence[int] | None = None) -> Tensor:
        """(studies, findings), by default for every study."""
        studies = self.studies if indices is None else [self.studies[index] for index in indices]
        return torch.tensor([label_row(study, self.findings) for study in studies])

    def sides(self, indices: Sequence[int]) -> Tensor:
        """(studies, findings), as places in `SIDES`."""
        sides = (self.studies[index].sides for index in indices)
        return torch.tensor([[SIDES.index(known.get(name)) for name in self.findings] for known in sides])

    def _first_readable(self, index: int, seed: int, unreadable: dict[str, str]) -> Shown:
        for _ in range(_MOST_STAND_INS - 1 if self.stand_in else 0):
            try:
                return self.prepare(index, seed)
            except ImageError as error:
                unreadable[self.studies[index].id] = str(error)
                index = (index + 1) % len(self.studies)
        return self.prepare(index, seed)

    def prepare(self, index: int, seed: int = 0) -> Shown:
        study, images = self.studies[index], self.processor.image_processor
        generator = torch.Generator().manual_seed(mixed_seed(seed, index))
        paths = study.images[:1] if torch.rand((), generator=generator) < self.view_dropout else study.images
        text, indication = target_of(study, self.processor), ""
        if self.context_dropout is not None and torch.rand((), generator=generator) >= self.context_dropout:
            indication = " ".join(study.indication.split())
        if self.features is not None:
            views = study_features(self.features, paths, images)
        else:
            views = torch.stack(_same_channels([load_pixels(self.pixels, path, images) for path in paths]))
        if self.features is None and self.augmentation != Augmentation():
            # As one text, so that a flip swaps the sides in both or in neither.
            colour = (views / 255).expand(-1, 3, -1, -1).unbind()
            changed, both = self.augmentation(colour, f"{indication}\n{text}", generator)
            views, (indication, _, text) = torch.stack(changed), both.partition("\n")
        return Shown(index, views, replace(study, text=text, context={"indication": indication}))


def _same_channels(pictures: Sequence[Tensor]) -> list[Tensor]:
    """Grey ones get three channels if any has colour."""
    channels = max(picture.shape[-3] for picture in pictures)
    return [picture.expand(*picture.shape[:-3], channels, -1, -1) for picture in pictures]


def image_inputs(batch: Batch) -> Batch:
    """What a model is given in use."""
    return {name: batch[name] for name in _IMAGE_INPUTS if name in batch}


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


class _Batches(Dataset):
    """A key is a list of studies. Its item is their batch, and the cause for each that was passed over."""

    def __init__(self, data: Batcher, epoch: int) -> None:
        self.data, self.epoch = data, epoch

    def __getitem__(self, indices: Sequence[int]) -> tuple[Batch | ImageError, dict[str, str]]:
        unreadable: dict[str, str] = {}
        try:
            return self.data.packed(indices, self.epoch, unreadable), unreadable
        except ImageError as error:  # raised in a worker, it would arrive with a traceback in its message
            return error, unreadable


def _leave_quietly_on_sigterm(worker: int) -> None:
    """A scheduler signals every process. A worker killed by it would make the main one raise before its checkpoint."""
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
    signal.signal(signal.SIGINT, signal.SIG_IGN)


def load_batches(
    data: Batcher,
    groups: Sequence[Sequence[int]],
    workers: int,
    stop: StopSignal,
    epoch: int = 0,
    device: torch.device | None = None,
) -> Generator[Batch, None, None]:
    """A batch for each group of studies, in order. What it holds does not depend on the number of workers.

    Errors, warnings and signals stay with the main process. Each worker keeps two batches ready. For a CUDA
    `device` they are pinned, so that copying them holds nothing up. Only the pixels are on the `device` already.

    Raises:
        StoppedError: In place of the next batch, after SIGTERM.
    """
    stop.check()
    loader = DataLoader(
        _Batches(data, epoch),
        batch_size=None,
        sampler=groups,
        # Cached features leave nothing to wait for.
        num_workers=min(workers, len(groups), os.cpu_count() or 1) if data.features is None else 0,
        pin_memory=device is not None and device.type == "cuda",
        worker_init_fn=_leave_quietly_on_sigterm,
        generator=torch.Generator(),  # or it would draw from the global one
    )
    try:
        for batch, unreadable in loader:
            stop.check()
            for study in unreadable.keys() - data.reported:
                data.reported.add(study)
                logger.warning("%s. Another study is trained on in the place of %s", unreadable[study], study)
            if isinstance(batch, ImageError):
                raise batch
            yield data.unpacked(batch, device)
    except (RuntimeError, OSError, EOFError):  # as the loader reports a worker that has left
        stop.check()
        raise
