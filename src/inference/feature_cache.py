"""A frozen tower's features, computed once and kept on disk."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import torch
from filelock import FileLock
from torch import Tensor
from tqdm import tqdm

from radscribe.dataset_scripts.archives import default_cache_dir
from radscribe.modeling.vision_tower import VisionTower
from radscribe.processing import ImageError, RadscribeImageProcessor
from radscribe.processing.read_ahead import read_ahead, reading_threads

from .precision import DTYPES

_VERSION = 2  # raise it when the same files and settings would give other features
_BATCH_SIZE = 16


def cached_features(
    paths: Sequence[str], tower: VisionTower, images: RadscribeImageProcessor, precision: str, cache_dir: Path | None
) -> dict[str, np.ndarray]:
    """Each readable file's features (regions, width) in half precision, mapped from disk.

    They are computed where `tower` is, by the first process that asks. The others wait for it.
    """
    file = (cache_dir or default_cache_dir()) / "features" / f"{_fingerprint(paths, tower, images, precision)}.npy"
    if not file.exists():
        file.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(file.with_suffix(".lock")):
            if not file.exists():
                _compute(paths, tower, images, precision, file)
    unreadable = set(json.loads(file.with_suffix(".json").read_text(encoding="utf-8")))
    rows = np.load(file, mmap_mode="r").view(np.ndarray)
    return {path: row for path, row in zip(paths, rows, strict=True) if path not in unreadable}


def study_features(features: Mapping[str, np.ndarray], paths: Sequence[str], images: RadscribeImageProcessor) -> Tensor:
    """One study's rows of the cache, as (views, regions, width)."""
    for path in paths:
        if path not in features:
            images.load(path)  # for its cause
            raise ImageError(f"{path}: it could not be read when the features were cached")
    return torch.from_numpy(np.stack([features[path] for path in paths]))


def _fingerprint(paths: Sequence[str], tower: VisionTower, images: RadscribeImageProcessor, precision: str) -> str:
    """Changes with anything that the features depend on, so that a cache is never stale."""
    settings = (images.resize_mode, images.resize_to, images.crop_size, images.image_mean, images.image_std)
    digest = hashlib.sha256(repr((_VERSION, precision, tower.grid, settings, tower.backbone)).encode())
    for tensor in tower.state_dict().values():
        digest.update(tensor.cpu().numpy().tobytes())
    for path in paths:
        status = Path(path).stat()
        digest.update(repr((path, status.st_size, status.st_mtime_ns)).encode())
    return digest.hexdigest()[:32]


@torch.no_grad()
def _compute(
    paths: Sequence[str], tower: VisionTower, images: RadscribeImageProcessor, precision: str, file: Path
) -> None:
    device, dtype = tower.eval().backbone.device, DTYPES.get(precision, torch.float32)
    unreadable, shape = [], (tower.grid**2, tower.width)

    def read(batch: Sequence[str]) -> dict[str, torch.Tensor]:
        pixels = {}
        for path in batch:
            try:
                pixels[path] = images.standardize(images.load(path))
            except ImageError:
                unreadable.append(path)
        return pixels

    batches = [paths[start : start + _BATCH_SIZE] for start in range(0, len(paths), _BATCH_SIZE)]
    partial, header = file.with_suffix(".partial"), {"descr": "<f2", "fortran_order": False}
    try:
        with partial.open("wb") as output, tqdm(total=len(paths), desc="tower features", unit="image") as progress:
            np.lib.format.write_array_header_1_0(output, header | {"shape": (len(paths), *shape)})
            for batch, pixels in zip(batches, read_ahead(read, batches, reading_threads(device)), strict=True):
                rows = {}
                if pixels:
                    with torch.autocast(device.type, dtype, enabled=dtype != torch.float32):
                        features = tower(torch.stack(list(pixels.values())).to(device))
                    rows = dict(zip(pixels, features.half().cpu().numpy(), strict=True))
                output.writelines(rows.get(path, np.zeros(shape, "<f2")).tobytes() for path in batch)
                progress.update(len(batch))
        file.with_suffix(".json").write_text(json.dumps(unreadable), encoding="utf-8")
        partial.replace(file)
    except OSError as error:
        raise OSError(f"{file.parent}: cannot write the feature cache: {error.strerror}") from error
    finally:
        partial.unlink(missing_ok=True)
