"""Running the model under test on a split's studies: one of radscribe's, or any that transformers has built in."""

import logging
import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from transformers import (
    AutoImageProcessor,
    AutoModelForImageTextToText,
    AutoProcessor,
    AutoTokenizer,
    BatchFeature,
    ProcessorMixin,
)

from radscribe.dataset_scripts.study import Study
from radscribe.inference.engines import Engine, count_images
from radscribe.inference.feature_cache import describe_cached_studies, describe_without_images
from radscribe.inference.launched import divided
from radscribe.inference.loading import capabilities_of, locate, stored_recipe
from radscribe.inference.pipelines import is_onnx_folder, load_pipeline
from radscribe.inference.precision import choose_device, choose_dtype
from radscribe.inference.studies import describe_studies
from radscribe.processing import ImageError, read_image

from .localisation import score_study_boxes
from .options import RunningOptions

logger = logging.getLogger(__name__)


def open_run(
    model: str | os.PathLike[str], options: RunningOptions, task: str, cache: Path | None, studies: Sequence[Study] = ()
) -> "ModelRun":
    """`studies` are those that it will describe, whose number may call for ONNX."""
    if capabilities_of(model) is None:
        run: ModelRun = StockRun(locate(model), options, task)
    else:
        run = PipelineRun(model, options, cache, count_images(studies))
    run.opened_with = (model, options, task, cache)
    return run


class ModelRun(ABC):
    """A loaded model, and under `how` the way that it is run, which a result records."""

    how: dict[str, Any]
    opened_with: tuple[Any, ...]
    _options: RunningOptions

    def __reduce__(self) -> tuple[Any, ...]:
        return open_run, self.opened_with  # another process loads its own

    def describe(self, studies: Sequence[Study]) -> Iterator[Study]:
        """The studies with the model's results, in order."""
        return divided(self._describe, self._as_given(studies), self._options.batch_size)

    @abstractmethod
    def _describe(self, studies: Sequence[Study]) -> Iterator[Study]: ...

    def from_context(self, studies: Sequence[Study]) -> list[Study] | None:
        """The same without the images, if the model is given any indication."""
        return None

    def map_scores(self, studies: Sequence[Study]) -> dict[str, Any] | None:
        """How well its maps point at the studies' boxes, if there are both."""
        return None

    def _as_given(self, studies: Sequence[Study]) -> list[Study]:
        """With only the views and the context that the model gets."""
        given = [study.with_first_views(self.how["max_views"]) for study in studies]
        return given if self.how.get("context") else [replace(study, context={}) for study in given]


class PipelineRun(ModelRun):
    """One of radscribe's models.

    A verified text is the very one that `generate` gives, with its checks of the image and its refusals. A full text
    is the decoder's own, as papers score it, so the safety filter is off.
    """

    def __init__(self, model: str | os.PathLike[str], options: RunningOptions, cache: Path | None, images: int) -> None:
        if options.prompt:
            raise ValueError("--prompt applies to models that are not radscribe's")
        self._options, self._cache, self._is_onnx = options, cache, is_onnx_folder(model)
        self._keywords = options.model_dump(include={"operating_point", "detail"}, exclude_none=True)
        self._pipeline: Any
        engine = Engine(model, options.backend, options.device, options.dtype, cache)
        computed: dict[str, object]
        if options.cache_features:
            if self._is_onnx or options.backend == "onnx":
                raise ValueError("--cache-features needs the original model in torch, and not its ONNX folder")
            device = choose_device(options.device)
            self._dtype = choose_dtype(options.dtype, device)
            self._pipeline = load_pipeline(model, device=device, dtype=torch.float32)  # as training's cache was made
            computed = {"dtype": _name_of(self._dtype), "cache_features": True}
        elif self._is_onnx:
            self._pipeline = engine.pipeline()
            computed = {"dtype": "int8" if self._pipeline.model.int8 else "float32"}
        else:
            self._pipeline = engine.torch_pipeline(images)
            computed = {"dtype": _name_of(self._pipeline.model.dtype), "cache_features": False}
        computed |= {"engine": "onnx"} if engine.uses_onnx else {}

        config = self._pipeline.model.config
        views = options.max_views or stored_recipe(model).get("data", {}).get("max_views")
        self.how = {"max_views": views if config.capabilities.several_views else 1, "prompt": None, **computed}
        self.how |= self._keywords | {"detail": self._pipeline.detail_of(self._pipeline.options(**self._keywords))}
        if config.reads_context:
            self.how["context"] = options.context

    def _describe(self, studies: Sequence[Study]) -> Iterator[Study]:
        size, keywords = self._options.batch_size, self._keywords | {"safety": self.how["detail"] == "verified"}
        if self._options.cache_features:
            return describe_cached_studies(self._pipeline, studies, size, self._dtype, self._cache, **keywords)
        return describe_studies(self._pipeline, studies, size, **keywords)

    def from_context(self, studies: Sequence[Study]) -> list[Study] | None:
        if not any(study.indication for study in self._as_given(studies)):
            return None
        if self._is_onnx:
            logger.warning("an ONNX folder has no control for the context, and its maps are not scored")
            return None
        if self._pipeline.model.familiarity is None:
            logger.warning("the model has no statistics of its training images, so there is no control for the context")
            return None
        return list(describe_without_images(self._pipeline, studies, self._options.batch_size, **self._keywords))

    def map_scores(self, studies: Sequence[Study]) -> dict[str, Any] | None:
        return None if self._is_onnx else score_study_boxes(self._pipeline, self._as_given(studies))


_QUESTIONS = {
    "report": "Write the findings section of the radiology report for this study.",
    "caption": "Write a caption for this radiology image, as in a medical article.",
}
_NEW_TOKENS_OF_A_CHAT, _NEW_TOKENS_OF_A_CAPTION = 256, 128


class StockRun(ModelRun):
    """An `image-text-to-text` model. It never samples, and its prompt is no part of its text.

    One with a chat template is shown all of a study's views, and asked the prompt. A plain captioner, such as BLIP-2,
    sees the first view, and continues the prompt if there is one.
    """

    def __init__(self, source: str, options: RunningOptions, task: str) -> None:
        if options.cache_features or options.operating_point or options.detail:
            raise ValueError("--cache-features, --operating-point and --detail apply to radscribe's models only")
        if options.backend == "onnx":
            raise ValueError("--backend onnx applies to radscribe's models only")
        device = choose_device(options.device)
        dtype = choose_dtype(options.dtype, device)
        try:
            self._model, loading = AutoModelForImageTextToText.from_pretrained(
                source, dtype=dtype, output_loading_info=True, trust_remote_code=False
            )
            self._processor = AutoProcessor.from_pretrained(source, trust_remote_code=False)
            if isinstance(self._processor, ProcessorMixin):
                self._tokenizer = self._processor.tokenizer
            else:  # a vision encoder and a decoder, with nothing that joins their inputs
                self._processor = AutoImageProcessor.from_pretrained(source, trust_remote_code=False)
                self._tokenizer = AutoTokenizer.from_pretrained(source, trust_remote_code=False)
        except (OSError, ValueError, ImportError) as error:
            cause = str(error).strip().partition("\n")[0]
            raise OSError(f"{source}: cannot load it as an image-text-to-text model: {cause}") from error
        if missing := sorted(name for name in loading["missing_keys"] if ".pooler." not in name):
            raise OSError(f"{source}: {len(missing)} weights are missing, such as {missing[0]}")
        if options.prompt and not isinstance(self._processor, ProcessorMixin):
            raise ValueError(f"{source}: it takes no --prompt")
        self._model.to(device)
        self._tokenizer.padding_side = "left"  # so that every study of a batch goes on from its last token

        self._options = options
        self._is_chat = bool(getattr(self._processor, "chat_template", None))
        usual_length = _NEW_TOKENS_OF_A_CHAT if self._is_chat else _NEW_TOKENS_OF_A_CAPTION
        self.how = {
            "max_views": options.max_views if self._is_chat else 1,
            "prompt": options.prompt or (_QUESTIONS[task] if self._is_chat else None),
            "chat": self._is_chat,
            # Passed at each call, since BLIP-2 would otherwise stop at its language model's 20 tokens.
            "max_new_tokens": self._model.generation_config.max_new_tokens or usual_length,
            "dtype": _name_of(dtype),
        }

    def _describe(self, studies: Sequence[Study]) -> Iterator[Study]:
        for start in range(0, len(studies), self._options.batch_size):
            batch = list(studies[start : start + self._options.batch_size])
            views = {}
            for place, study in enumerate(batch):
                try:
                    views[place] = [read_image(file).convert("RGB") for file in study.images]
                except ImageError as error:
                    batch[place] = study.with_result(error=str(error))
            texts = self._texts(list(views.values())) if views else []
            for place, text in zip(views, texts, strict=True):
                batch[place] = batch[place].with_result(text)
            yield from batch

    def _texts(self, studies: list[list[Image.Image]]) -> list[str]:
        inputs = self._chat_inputs(studies) if self._is_chat else self._plain_inputs(studies)
        inputs = inputs.to(self._model.device, dtype=self._model.dtype)
        sequences = self._model.generate(**inputs, max_new_tokens=self.how["max_new_tokens"], do_sample=False)
        if self._is_chat and not self._model.config.is_encoder_decoder:
            sequences = sequences[:, inputs["input_ids"].shape[1] :]
        texts = [text.strip() for text in self._tokenizer.batch_decode(sequences, skip_special_tokens=True)]
        if self._is_chat or "input_ids" not in inputs:
            return texts
        # Captioners differ in which special tokens of the prompt they repeat.
        prompt = self._tokenizer.decode(inputs["input_ids"][0], skip_special_tokens=True).strip()
        return [text.removeprefix(prompt).strip() for text in texts]

    def _chat_inputs(self, studies: list[list[Image.Image]]) -> BatchFeature:
        question = {"type": "text", "text": self.how["prompt"]}
        conversations = [
            [{"role": "user", "content": [*({"type": "image", "image": view} for view in views), question]}]
            for views in studies
        ]
        return self._processor.apply_chat_template(
            conversations,
            add_generation_prompt=True,
            tokenize=True,
            return_dict=True,
            return_tensors="pt",
            processor_kwargs={"padding": True},
        )

    def _plain_inputs(self, studies: list[list[Image.Image]]) -> BatchFeature:
        prompts = {"text": [self.how["prompt"]] * len(studies)} if self.how["prompt"] else {}
        return self._processor(images=[views[0] for views in studies], return_tensors="pt", **prompts)


def _name_of(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")
