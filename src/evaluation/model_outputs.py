"""Running the model under test on a split's studies."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch

from radscribe.dataset_scripts.study import Study
from radscribe.inference.loading import capabilities_of, load_pipeline, locate
from radscribe.inference.precision import choose_device, choose_dtype
from radscribe.inference.stock_models import caption_with_stock_model
from radscribe.inference.studies import describe_cached_studies, describe_studies

from .options import RunningOptions


def describe(
    model: str | os.PathLike[str],
    studies: Sequence[Study],
    options: RunningOptions,
    trained_views: int | None,
    cache: Path | None,
) -> tuple[Iterator[Study], dict[str, Any]]:
    """The studies with the model's results, and how it is run."""
    device, capabilities = choose_device(options.device), capabilities_of(model)
    views = (options.max_views or trained_views) if capabilities and capabilities.several_views else 1
    studies = [study.with_first_views(views) for study in studies]
    how: dict[str, Any] = {"max_views": views, "prompt": options.prompt}
    if capabilities is None:
        if options.cache_features:
            raise ValueError("--cache-features applies to radscribe's models only")
        return caption_with_stock_model(locate(model), studies, options.prompt, device), how
    if options.prompt:
        raise ValueError("--prompt applies to stock captioning models only")
    dtype = choose_dtype(options.dtype, device)
    how |= {"dtype": str(dtype).removeprefix("torch."), "cache_features": options.cache_features}
    if options.cache_features:
        pipeline = load_pipeline(model, device=device, dtype=torch.float32)
        return describe_cached_studies(pipeline, studies, options.batch_size, dtype, cache), how
    pipeline = load_pipeline(model, device=device, dtype=dtype)
    return describe_studies(pipeline, studies, options.batch_size, safety=False), how
