"""The typed form of a recipe. The manual describes each key."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)
from pydantic_core import PydanticKnownError

from radscribe.dataset_scripts.collection import DataOptions, comma_list
from radscribe.dataset_scripts.loading import LOADERS
from radscribe.inference.pipelines import load_vocabulary
from radscribe.modeling import Capabilities
from radscribe.modeling.claim_codes import MISS_RATE
from radscribe.processing.vocabulary import vocabulary_of
from radscribe.registration import FAMILIES

Fraction = Annotated[float, Field(ge=0, le=1)]
Score = Literal["bleu4", "rouge1", "rougeL", "cider", "text_loss", "finding_f1", "head_auroc"]
Reward = Literal[
    "bleu4", "rouge1", "rougeL", "cider", "findings", "modality", "fluency", "repetition", "coherence", "ending"
]

# For each operating point, the share of normal studies that it may call abnormal.
FALSE_ALARMS = {"sensitive": 0.45, "balanced": 0.23, "specific": 0.08}
# Images from another hospital lie beyond the validation images, and are still worth reading.
FAMILIARITY_MARGIN = 1.35
# What a trained model brings with it, so that `start_from` takes the place of these keys.
FROM_THE_BASE = (
    *("model.tower", "model.tower_layers", "model.decoder", "model.embeddings", "model.transplant"),
    "model.config.vision_config",
)
_FOR_FINDINGS = ("data.use_labeller", "data.use_coding", "data.labels", "training.false_alarms", "training.miss_rate")
_FOR_A_LEARNING_TOWER = ("model.unfrozen_layers", "training.tower_learning_rate", "training.batch_norm")
_LORA_RANK = 8


def _one_of(registry: Mapping[str, object]) -> AfterValidator:
    """Like a `Literal` of the names that are registered when the recipe is read."""

    def check(name: str) -> str:
        if name not in registry:
            expected = {"expected": " or ".join(map(repr, registry))}
            raise PydanticKnownError("literal_error", expected)
        return name

    return AfterValidator(check)


def _definition(given: Any) -> Any:
    """A vocabulary's file is read into the recipe, so that the stored recipe stands alone."""
    vocabulary = load_vocabulary(given) if isinstance(given, str | os.PathLike) else vocabulary_of(given)
    return vocabulary.definition


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class ModelSection(Section):
    type: Annotated[str, _one_of(FAMILIES)]
    tower: str | None
    tower_layers: PositiveInt | None = None
    start_from: str | None = None
    freeze_tower: bool = False
    unfrozen_layers: PositiveInt | None = None
    lora: Annotated[NonNegativeInt, BeforeValidator(lambda given: _LORA_RANK if given is True else given)] = 0
    decoder: str | None = None
    embeddings: str | None = None
    transplant: Literal["raw", "mapped", "factored"] = "raw"
    freeze_embeddings_epochs: NonNegativeInt = 0
    vocabulary: Annotated[dict[str, Any] | None, BeforeValidator(_definition)] = None
    config: dict[str, Any] = {}

    @property
    def capabilities(self) -> Capabilities:
        return FAMILIES[self.type].config.capabilities

    @property
    def mapped_donor(self) -> str | None:
        """The model whose embeddings enter through a learned map, if any does."""
        return self.embeddings if self.transplant != "raw" and not self.start_from else None

    def may_have(self, part: str) -> bool:
        """Whether `config` switches the part on, or the model that this starts from might."""
        return bool(self.config.get(part) or self.start_from)

    @model_validator(mode="after")
    def _check_parts(self) -> Self:
        if (self.decoder or self.embeddings) and not self.capabilities.pretrained_decoder:
            raise ValueError(f"decoder and embeddings do not apply to {self.type}, which takes no pretrained decoder")
        if self.transplant != "raw" and self.embeddings and not self.decoder:
            raise ValueError(f"a {self.transplant} transplant starts from a decoder's embeddings, so name a decoder")
        if self.lora and not self.start_from:
            raise ValueError("lora adapts a trained model, so name one as start_from")
        if self.tower is not None and "vision_config" in self.config:
            raise ValueError("config.vision_config builds a tower with random weights, so set tower to null")
        return self


class Source(DataOptions, Section):
    """A further collection to train on. Its loader is `dataset`, or else the one with the source's own name."""

    dataset: Annotated[str, _one_of(LOADERS)] | None = None
    data_dir: Path
    weight: PositiveFloat = 1.0


def _without_nulls(given: Any) -> Any:
    return {name: each for name, each in given.items() if each is not None} if isinstance(given, dict) else given


class DataSection(DataOptions, Section):
    dataset: Annotated[str, _one_of(LOADERS)]
    weight: PositiveFloat = 1.0
    least_examples: NonNegativeInt = 0
    sources: Annotated[dict[str, Source], BeforeValidator(_without_nulls)] = {}
    max_views: PositiveInt = 1
    view_dropout: Fraction = 0.0
    context_dropout: Fraction = 0.3
    use_labeller: bool = False
    use_coding: bool = False
    finding_edits: Fraction = 0.0
    max_train_studies: PositiveInt | None = None
    max_validation_studies: PositiveInt | None = None

    @property
    def datasets(self) -> list[str]:
        """The loaders of the main data set and of each source."""
        return [self.dataset, *(source.dataset or name for name, source in self.sources.items())]

    @property
    def weights(self) -> dict[str, float]:
        """By `Study.source`, how often an epoch holds each study."""
        return {"": self.weight} | {name: source.weight for name, source in self.sources.items()}


class ImageSection(Section):
    resize_mode: Literal["shortest_side", "squash"] = "shortest_side"
    resize_to: PositiveInt = 256
    crop_size: PositiveInt = 224
    image_mean: tuple[float, float, float] = (0.5, 0.5, 0.5)
    image_std: tuple[PositiveFloat, PositiveFloat, PositiveFloat] = (0.5, 0.5, 0.5)
    equalize: bool = False


class AugmentationSection(Section):
    flip: Fraction = 0.0
    rotation: NonNegativeFloat = 0.0
    brightness: Fraction = 0.0
    contrast: Fraction = 0.0
    noise: Fraction = 0.0


class TextSection(Section):
    max_tokens: PositiveInt = 128
    min_count: PositiveInt = 3
    domain_tokens: NonNegativeInt = 0
    tokenizer: str = "words"
    subwords: Annotated[int, Field(ge=300)] = 4000
    language: Annotated[str, Field(pattern=r"^[a-z]{2,3}$")] | None = None
    sections: bool = False
    remove_unseen: bool = False
    plain_wording: bool = False


class TrainingSection(Section):
    seed: NonNegativeInt = 42
    epochs: PositiveInt = 10
    max_steps: PositiveInt | None = None
    batch_size: PositiveInt = 16
    accumulation_steps: PositiveInt = 1
    group_by_length: bool = False
    optimizer: Literal["adam", "adamw"] = "adamw"
    learning_rate: PositiveFloat = 1e-4
    tower_learning_rate: PositiveFloat | None = None
    encoder_learning_rate: PositiveFloat | None = None
    head_learning_rate: PositiveFloat | None = None
    weight_decay: NonNegativeFloat = 0.0
    schedule: Literal["exponential", "cosine"] = "exponential"
    epoch_decay: Annotated[float, Field(gt=0, le=1)] = 1.0
    warmup_steps: NonNegativeInt = 0
    max_grad_norm: PositiveFloat | None = None
    mixed_precision: Literal["auto", "no", "bf16", "fp16"] | None = None
    batch_norm: Literal["frozen", "synchronised"] = "frozen"
    gradient_checkpointing: bool = False
    cache_features: bool = False
    cache_images: bool = True
    num_workers: NonNegativeInt = 0
    best_by: Annotated[list[Score], BeforeValidator(comma_list), Field(min_length=1)] = ["bleu4"]
    patience: PositiveInt | None = None
    fit_thresholds: bool = False
    fit_label_head: bool = False
    calibrate: bool = False
    familiarity_margin: PositiveFloat = FAMILIARITY_MARGIN
    false_alarms: dict[str, Fraction] = FALSE_ALARMS
    miss_rate: Annotated[float, Field(ge=0, lt=1)] = MISS_RATE
    save_steps: PositiveInt = 500
    keep_checkpoints: PositiveInt = 2
    trackers: Annotated[list[Literal["tensorboard", "trackio", "wandb"]], BeforeValidator(comma_list)] = []
    log_steps: PositiveInt = 10


class SelfCriticalSection(Section):
    extra_epochs: NonNegativeInt = 0
    peak_rate: PositiveFloat = 1e-5
    samples: Annotated[int, Field(ge=2)] = 5
    sample_tokens: PositiveInt = 64
    temperature: PositiveFloat = 1.0
    rewards: dict[Reward, NonNegativeFloat] = {"cider": 1.0}
    protocol: Literal["plain", "r2gen", "imageclef"] = "plain"
    neighbours: NonNegativeInt = 0
    pooled_references: bool = False
    anchor_weight: NonNegativeFloat = 0.1

    @model_validator(mode="after")
    def _check_references(self) -> Self:
        if self.pooled_references and (self.neighbours or self.rewards.get("bleu4") or self.rewards.get("rougeL")):
            raise ValueError("pooled_references takes no neighbours, and no bleu4 or rougeL reward")
        return self


class GenerationSection(Section):
    num_beams: PositiveInt = 3
    length_penalty: float = 1.0
    no_repeat_ngram_size: NonNegativeInt = 0
    repetition_penalty: PositiveFloat = 1.0


class Recipe(Section):
    version: Literal[1] = 1
    card: str | None = None
    model: ModelSection
    data: DataSection
    images: ImageSection = ImageSection()
    augmentation: AugmentationSection = AugmentationSection()
    text: TextSection = TextSection()
    training: TrainingSection = TrainingSection()
    self_critical: SelfCriticalSection = SelfCriticalSection()
    generation: GenerationSection = GenerationSection()

    @model_validator(mode="after")
    def _check_data(self) -> Self:
        data, kind = self.data, self.model.type
        data.check_for(data.dataset)
        for name, source in data.sources.items():
            if (source.dataset or name) not in LOADERS or not name:
                raise ValueError(f"data.sources.{name}: set its dataset to one of {', '.join(LOADERS)}")
            source.check_for(source.dataset or name)
        if data.max_views > 1 and not self.model.capabilities.several_views:
            raise ValueError(f"data.max_views must be 1 for {kind}, which reads one image")
        if data.use_labeller and data.labels:
            raise ValueError("data.labels names a table, so set data.use_labeller to false")
        if self.images.crop_size > self.images.resize_to:
            raise ValueError("images.crop_size must not exceed images.resize_to")
        return self

    @model_validator(mode="after")
    def _check_text(self) -> Self:
        text, model = self.text, self.model
        if text.domain_tokens and not (model.embeddings or model.start_from):
            raise ValueError("text.domain_tokens needs model.embeddings")
        if text.tokenizer != "words" and (model.decoder or model.embeddings or model.start_from):
            raise ValueError("text.tokenizer applies to a new decoder; a pretrained one brings its own")
        if text.plain_wording and not model.may_have("claims"):
            raise ValueError("text.plain_wording needs model.config.claims")
        if (text.plain_wording or text.remove_unseen) and vocabulary_of(model.vocabulary).language != "en":
            raise ValueError("text.plain_wording and text.remove_unseen write English, so set them to false")
        is_reworded = text.plain_wording or (text.remove_unseen and model.may_have("claims"))
        if text.sections and self.data.finding_edits and not is_reworded:
            raise ValueError("data.finding_edits can edit text.sections only with claims and text.remove_unseen")
        return self

    @model_validator(mode="after")
    def _check_findings(self) -> Self:
        model, training, has_findings = self.model, self.training, self.model.capabilities.findings
        is_rewarded = "findings" in self.self_critical.rewards
        if not has_findings and (training.fit_thresholds or self.data.finding_edits or is_rewarded):
            raise ValueError(
                f"fit_thresholds, finding_edits and the findings reward need findings, which {model.type} lacks"
            )
        if not has_findings and (self.text.sections or "head_auroc" in training.best_by):
            raise ValueError(f"text.sections and best_by head_auroc apply to reports, and not to {model.type}")
        tracked = vocabulary_of(model.vocabulary).tracked
        names = model.config.get("finding_names", tracked)
        is_read = any(name in names for name in tracked) or (model.start_from and not model.vocabulary)
        if "finding_f1" in training.best_by and not (has_findings and is_read):
            raise ValueError("training.best_by: finding_f1 needs a model with some of the vocabulary's findings")
        return self

    @model_validator(mode="after")
    def _check_heads(self) -> Self:
        model, training = self.model, self.training
        probe = "claims" if model.capabilities.facets else "label_grid"
        if training.fit_label_head and not model.may_have(probe):
            raise ValueError(f"training.fit_label_head needs model.config.{probe}")
        if training.calibrate and not (model.may_have("claims") or model.capabilities.findings):
            raise ValueError("training.calibrate needs a model with heads")
        if training.head_learning_rate and not model.capabilities.findings:
            raise ValueError(f"training.head_learning_rate is for a head that reads findings, which {model.type} lacks")
        if "balanced" not in training.false_alarms:
            raise ValueError("training.false_alarms must have a share for balanced")
        return self

    @model_validator(mode="after")
    def _check_cache_and_stages(self) -> Self:
        training, stage = self.training, self.self_critical
        if training.cache_features and (not self.model.freeze_tower or self.augmentation != AugmentationSection()):
            raise ValueError("training.cache_features needs model.freeze_tower and no augmentation")
        if training.fit_label_head and not (training.cache_features or training.head_learning_rate):
            raise ValueError(
                "training.fit_label_head needs training.cache_features, or a head_learning_rate at which the head "
                "learns on from the images"
            )
        if stage.neighbours and not training.cache_features:
            raise ValueError("self_critical.neighbours needs training.cache_features")
        if stage.pooled_references and not training.cache_features:
            raise ValueError("self_critical.pooled_references needs training.cache_features")
        if stage.extra_epochs and training.patience:
            raise ValueError("training.patience could end the run before the self-critical stage; set it to null")
        return self

    def idle_keys(self) -> dict[str, str]:
        """The keys that can have no effect on this run, each with the reason."""
        model = self.model
        idle: dict[str, str] = {}
        if model.start_from:
            idle |= dict.fromkeys(FROM_THE_BASE, f"{model.start_from} brings its own tower, decoder and words")
        elif model.tower is None:
            idle["model.tower_layers"] = "no tower is named"
        if not (model.start_from or model.embeddings):
            idle["model.transplant"] = "no embeddings are named"
        if model.lora:
            idle |= dict.fromkeys(("text.min_count", "text.domain_tokens"), "an adapter learns no new words")
            idle["model.unfrozen_layers"] = "an adapter changes none of the tower's own weights"
        if model.freeze_tower:
            idle |= dict.fromkeys(_FOR_A_LEARNING_TOWER, "the tower is frozen")
        if not model.capabilities.findings:
            idle |= dict.fromkeys(_FOR_FINDINGS, f"{model.type} has no findings")
        if not model.may_have("use_context"):
            idle["data.context_dropout"] = "the model reads no indication"
        if self.data.max_views == 1:
            idle["data.view_dropout"] = "max_views is 1"
        if self.text.tokenizer != "subwords":
            idle["text.subwords"] = "the tokenizer is not subwords"
        if self.training.schedule != "exponential":
            idle["training.epoch_decay"] = f"the schedule is {self.training.schedule}"
        if not self.self_critical.extra_epochs:
            idle |= {f"self_critical.{key}": "extra_epochs is 0" for key in SelfCriticalSection.model_fields}
        return idle
