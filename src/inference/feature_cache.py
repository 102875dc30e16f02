"""A frozen tower's features, computed once and kept on disk."""

import hashlib
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from tqdm import tqdm

from radscribe.dataset_scripts.archives import default_cache_dir
from radscribe.modeling.vision_tower import VisionTower
from radscribe.processing import RadscribeImageProcessor

_VERSION = 1  # raise it when the same files and settings would give other features
_BATCH_SIZE = 16


def choose_precision(setting: str) -> str:
    """`auto` is bfloat16 where the hardware computes in it."""
    if setting != "auto":
        return setting
    if torch.cuda.is_available():
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "no"
    return "bf16" if torch.cpu._is_avx512_bf16_supported() else "no"


def cached_features(
    paths: Sequence[str], tower: VisionTower, images: RadscribeImageProcessor, precision: str, cache_dir: Path | None
) -> dict[str, np.ndarray]:
    """Each file's features (regions, width) in half precision, mapped from disk. They are computed where `tower` is."""
    file = (cache_dir or default_cache_dir()) / "features" / f"{_fingerprint(paths, tower, images, precision)}.npy"
    if not file.exists():
        _compute(paths, tower, images, precision, file)
    return dict(zip(paths, np.load(file, mmap_mode="r"), strict=True))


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
    device, dtype = tower.eval().backbone.device, {"bf16": torch.bfloat16, "fp16": torch.float16}.get(precision)
    file.parent.mkdir(parents=True, exist_ok=True)
    header = {"descr": "<f2", "fortran_order": False, "shape": (len(paths), tower.grid**2, tower.width)}
    with tempfile.TemporaryDirectory(dir=file.parent) as scratch:
        partial = Path(scratch) / file.name
        with partial.open("wb") as output, tqdm(total=len(paths), desc="tower features", unit="image") as progress:
            np.lib.format.write_array_header_1_0(output, header)
            for start in range(0, len(paths), _BATCH_SIZE):
                pixels = images(paths[start : start + _BATCH_SIZE])["pixel_values"]
                with torch.autocast(device.type, dtype, enabled=dtype is not None):
                    features = tower(pixels.to(device))
                output.write(features.half().cpu().numpy().tobytes())
                progress.update(len(pixels))
        partial.replace(file)
