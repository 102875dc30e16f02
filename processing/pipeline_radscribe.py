"""The `radiology-report` pipeline."""

import itertools
import os
from collections.abc import Iterable, Iterator, Mapping, Sized
from typing import Any

import numpy as np
import torch
from transformers import Pipeline

from .read_ahead import read_ahead, reading_threads

_ONE_STUDY = (str, bytes, np.ndarray, torch.Tensor, Mapping)  # iterable, yet no collection of studies

Result = list[dict[str, Any]]


class RadiologyReportPipeline(Pipeline):
    """Writes text for radiology images. For research, with a person checking every output.

    ```python
    pipe("frontal.dcm")  # [{"generated_text": ..., "findings": {name: probability}}]
    pipe([["frontal.dcm", "lateral.png"], "other.png"], batch_size=8)  # one such list for each study
    pipe("frontal.dcm", findings={"Cardiomegaly": True}, num_beams=5)
    ```

    Other keywords go to `generate`. The captioner's `findings` are empty.
    """

    _load_processor = True
    _load_image_processor = False
    _load_video_processor = False
    _load_feature_extractor = False
    _load_tokenizer = False

    def __call__(self, inputs: Any, *, batch_size: int | None = None, **kwargs: Any) -> Any:
        """A result for one image, a list for a list of studies, and an iterator for an iterator or a data set."""
        options = self._forward_params | self._sanitize_parameters(**kwargs)[1]
        size = batch_size or self._batch_size or 1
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

    def _sanitize_parameters(
        self, generate_kwargs: dict[str, Any] | None = None, **kwargs: Any
    ) -> tuple[dict[str, Any], dict[str, Any], dict[str, Any]]:
        for loader_option in ("local_files_only", "num_workers"):
            kwargs.pop(loader_option, None)
        return {}, kwargs | (generate_kwargs or {}), {}

    def preprocess(self, studies: list[Any]) -> dict[str, torch.Tensor]:
        return dict(self.processor(images=[row["images"] if isinstance(row, Mapping) else row for row in studies]))

    def _forward(self, inputs: dict[str, torch.Tensor], findings: Any = None, **options: Any) -> dict[str, Any]:
        if findings is not None:
            if not hasattr(self.model.config, "finding_names"):
                raise ValueError("this model writes captions and takes no findings")
            inputs = inputs | {"findings": findings}
        encoding = self.model.get_encoder()(**inputs)
        sequences = self.model.generate(encoder_outputs=encoding, **(options | {"return_dict_in_generate": False}))
        return {
            "sequences": sequences.unflatten(0, (len(encoding.last_hidden_state), -1)),
            "probabilities": encoding.finding_probabilities,
        }

    def postprocess(self, outputs: dict[str, Any]) -> list[Result]:
        results = []
        for index, candidates in enumerate(outputs["sequences"]):
            findings = {}
            if outputs["probabilities"] is not None:
                probabilities = outputs["probabilities"][index].tolist()
                findings = dict(zip(self.model.config.finding_names, probabilities, strict=True))
            texts = self.processor.batch_decode(candidates)
            results.append([{"generated_text": text, "findings": dict(findings)} for text in texts])
        return results

    def save_pretrained(self, save_directory: str | os.PathLike[str], **kwargs: Any) -> None:
        self.model.save_pretrained(save_directory, **kwargs)
        self.processor.save_pretrained(save_directory)
