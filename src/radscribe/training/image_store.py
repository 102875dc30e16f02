"""Training images at the size that the model sees: decoded once, and shared by all processes, epochs and runs."""

import hashlib
import logging
import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import PIL
import torch
from torch import Tensor

from radscribe.dataset_scripts.files import default_cache_dir, private_folder
from radscribe.inference.row_store import READER_VERSION, RowStore
from radscribe.processing import ImageError, RadscribeImageProcessor
from radscribe.processing.images import read_ahead

_MOST_THREADS = 16

logger = logging.getLogger(__name__)


def stored_images(
    paths: Sequence[str], images: RadscribeImageProcessor, cache_dir: Path | None, may_build: bool = True
) -> Mapping[str, np.ndarray]:
    """Each readable file's 8-bit pixels, for `load_pixels`. Where the cache cannot take them, a warning says so."""
    settings = READER_VERSION, PIL.__version__, images.resize_mode, images.resize_to, images.crop_size, images.equalize
    folder = (cache_dir or default_cache_dir()) / "images" / hashlib.sha256(repr(settings).encode()).hexdigest()[:32]
    store: Mapping[str, np.ndarray] = {}
    try:
        store = RowStore(private_folder(folder), paths)
        if may_build and (missing := store.missing()):
            needed, free = len(missing) * images.crop_size**2, shutil.disk_usage(folder).free
            if needed > free / 2:  # the checkpoints may need the same disk
                raise OSError(f"{folder}: the images need {needed / 1e9:.1f} GB, over half of the free space")
            store.complete(partial(_decode, images=images), "small images")
    except OSError as error:
        logger.warning("%s. Images are decoded in every epoch, which is slow; pass another --cache_dir", error)
    return store


def load_pixels(store: Mapping[str, np.ndarray], path: str, images: RadscribeImageProcessor) -> Tensor:
    """8-bit pixels, (1 or 3, side, side). A file that the store lacks is read now, or tells why it cannot be."""
    if (row := store.get(path)) is None:
        row = np.frombuffer(_channels(path, images), np.uint8)
    return torch.from_numpy(row.copy()).view(-1, images.crop_size, images.crop_size)


def _channels(file: str, images: RadscribeImageProcessor) -> bytes:
    """One after another. A grey picture has one, also in a colour file."""
    channels = [channel.tobytes() for channel in images.fit_image(images.read(file)).split()]
    return channels[0] if len(set(channels)) == 1 else b"".join(channels)


def _decode(files: Sequence[str], images: RadscribeImageProcessor) -> Iterator[tuple[str, bytes]]:
    def read(file: str) -> bytes | None:
        try:
            return _channels(file, images)
        except ImageError:  # `load_pixels` reports it
            return None

    # No model is at work yet, so the processes of a machine divide all its cores.
    share = (os.cpu_count() or 1) // int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    threads = min(max(share, 1), _MOST_THREADS)
    rows = read_ahead(read, files, threads, ahead=2 * threads)
    return ((file, row) for file, row in zip(files, rows, strict=True) if row is not None)
