"""The `radiology-report` pipeline."""

import functools
import itertools
import os
from collections.abc import Iterable, Iterator, Mapping, Sized
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from transformers import Pipeline

from .dicom_reading import TAGS_KEY
from .directives import remove_directives
from .read_ahead import read_ahead, reading_threads
from .safety import NOTICE, finding_warnings, image_warnings

_ONE_STUDY = (str, bytes, np.ndarray, torch.Tensor, Mapping)  # iterable, yet no collection of studies

Result = list[dict[str, Any]]


@dataclass(frozen=True)
class StudyPixels:
    """A study's views as the model takes them, and each one's DICOM tags."""

    pixels: torch.Tensor
    tags: list[dict[str, str]]


class RadiologyReportPipeline(Pipeline):
    """Writes text for radiology images. For research, with a person checking every output.

    ```python
    pipe("frontal.dcm")  # [{"generated_text": ..., "findings": {name: probability}, "warnings": [...], ...}]
    pipe([["frontal.dcm", "lateral.png"], "other.png"], batch_size=8)  # one such list for each study
    pipe("frontal.dcm", findings={"Cardiomegaly": True}, num_beams=5)
    ```

    Treatment directives are taken out and listed in `removed`; `safety=False` gives the text and findings alone,
    unfiltered. Other keywords go to `generate`. The captioner's `findings` are empty.
    """

    _load_processor = True
    _load_image_processor = False
    _load_video_processor = False
    _load_feature_extractor = False
    _load_tokenizer = False

    @functools.wraps(Pipeline.__init__)  # type: ignore[misc]
    def __init__(self, model: Any, *args: Any, **kwargs: Any) -> None:
        super().__init__(model, *args, **kwargs)
        model.drop_stale_familiarity()
        self.default_batch_size = kwargs.get("batch_size") or 1

    def __call__(self, inputs: Any, *, batch_size: int | None = None, **kwargs: Any) -> Any:
        """A result for one image, a list for a list of studies, and an iterator for an iterator or a data set."""
        options, size = self.default_options | _forward_options(**kwargs), batch_size or self.default_batch_size
        if isinstance(inputs, list | tuple):
            return list(self._run(inputs, size, options))
        if isinstance(inputs, _ONE_STUDY) or not isinstance(inputs, Iterable | torch.utils.data.Dataset):
            return next(self._run([inputs], size, options))
        return self._run(inputs, size, options)  # type: ignore[arg-type]

    def _run(self, studies: Iterable[Any], size: int, options: dict[str, Any]) -> Iterator[Result]:
        # The base class batches by padding single studies' tensors, which cannot mix numbers of views.
        findings: Any = options.get("findings")
        per_study = findings is not None and not isinstance(findings, Mapping)
        if per_study and isinstance(studies, Sized) and len(findings) != len(studies):
            raise ValueError(f"findings has {len(findings)} entries for {len(studies)} studies")
        remaining, done = iter(studies), 0
        batches = iter(lambda: list(itertools.islice(remaining, size)), [])
        # An iterator may be a live source, whose next study must not be waited for before this one is answered.
        threads = reading_threads(self.device) if isinstance(studies, Sized) and len(studies) > size else 0
        for inputs in read_ahead(self.preprocess, batches, threads):
            own = {"findings": findings[done : done + size]} if per_study else {}
            yield from self.postprocess(self.forward(inputs, **(options | own)))
            done += size

    def _sanitize_parameters(self, **kwargs: Any) -> tuple[dict[str, Any], dict[str, Any], dict[str, Any]]:
        """The base class hands over the keywords of the constructor that it has no use for."""
        self.default_options = _forward_options(**kwargs)
        return {}, self.default_options, {}

    def read_study(self, study: Any) -> StudyPixels:
        study = study["images"] if isinstance(study, Mapping) else study
        sources, images = list(study) if isinstance(study, list | tuple) else [study], self.processor.image_processor
        self.processor.check_views(len(sources))
        views = list(map(images.read, sources))
        pixels = images.standardize(torch.stack(list(map(images.fit, views))))
        return StudyPixels(pixels, [view.info.get(TAGS_KEY, {}) for view in views])

    def preprocess(self, studies: list[Any]) -> dict[str, Any]:
        read = [study if isinstance(study, StudyPixels) else self.read_study(study) for study in studies]
        return self.processor.stack_studies([study.pixels for study in read]) | {"tags": [study.tags for study in read]}

    def _forward(
        self, inputs: dict[str, Any], findings: Any = None, safety: bool = True, **options: Any
    ) -> dict[str, Any]:
        tags, pixels, mask = inputs["tags"], inputs["pixel_values"], inputs.get("view_mask")
        inputs = {name: value for name, value in inputs.items() if name != "tags"}
        if findings is not None:
            if not self.model.config.capabilities.findings:
                raise ValueError("this model writes captions and takes no findings")
            inputs["findings"] = findings
        encoding = self.model.get_encoder()(**inputs)
        sequences = self.model.generate(encoder_outputs=encoding, **(options | {"return_dict_in_generate": False}))
        features = encoding.region_features if mask is None else encoding.region_features[mask]
        warnings = None
        if safety:
            unlike = inverted = [False] * len(features)
            if (familiarity := self.model.familiarity) is not None:
                unlike, inverted = familiarity.judge(
                    features, familiarity.thumbnails(pixels if mask is None else pixels[mask])
                )
            ends = list(itertools.accumulate(map(len, tags), initial=0))
            warnings = [
                list(
                    image_warnings(unlike[start:end], inverted[start:end], own, familiarity.tags if familiarity else {})
                )
                for own, (start, end) in zip(tags, itertools.pairwise(ends), strict=True)
            ]
        return {
            "sequences": sequences.unflatten(0, (len(tags), -1)),
            "probabilities": encoding.finding_probabilities,
            "states": encoding.finding_states,
            "features": features,
            "warnings": warnings,
        }

    def states(self, outputs: dict[str, Any], study: int) -> dict[str, bool]:
        """Which findings count as present: the label head's decisions, under the caller's."""
        return self.by_finding(outputs["states"], study)

    def by_finding(self, rows: torch.Tensor | None, study: int) -> dict[str, Any]:
        return {} if rows is None else dict(zip(self.model.config.thresholds, rows[study].tolist(), strict=True))

    def postprocess(self, outputs: dict[str, Any]) -> list[Result]:
        return [
            [self._result(text, outputs, study) for text in self.processor.batch_decode(candidates)]
            for study, candidates in enumerate(outputs["sequences"])
        ]

    def _result(self, text: str, outputs: dict[str, Any], study: int) -> dict[str, Any]:
        result = {"generated_text": text, "findings": self.by_finding(outputs["probabilities"], study)}
        if outputs["warnings"] is None:
            return result
        text, removed = remove_directives(text)
        disagreements = finding_warnings(text, self.states(outputs, study), self.processor.get_vocabulary())
        warnings = [*outputs["warnings"][study], *disagreements]
        return result | {"generated_text": text, "warnings": warnings, "removed": removed, "notice": NOTICE}

    def save_pretrained(self, save_directory: str | os.PathLike[str], **kwargs: Any) -> None:
        self.model.save_pretrained(save_directory, **kwargs)
        self.processor.save_pretrained(save_directory)


def _forward_options(generate_kwargs: dict[str, Any] | None = None, **kwargs: Any) -> dict[str, Any]:
    for loader_option in ("local_files_only", "num_workers"):
        kwargs.pop(loader_option, None)
    return kwargs | (generate_kwargs or {})
