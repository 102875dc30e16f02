"""The settings that every model has, and the entries that let a saved folder load without this package."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

from huggingface_hub.dataclasses import strict
from transformers import PreTrainedConfig

FORMAT_VERSION = 2

_PIPELINES = {"radiology-report": {"impl": "processing_radscribe.RadiologyReportPipeline", "pt": ["AutoModel"]}}


@dataclass(frozen=True)
class Capabilities:
    """What a kind of model can do. Code asks for these, and never for a model's name.

    Args:
        several_views: It reads all the views of a study together, and not one image.
        findings: It has a label head, and the config's `finding_names`, `thresholds` and `uncertain_policy`.
        facets: It can have heads for what an image is, such as its modality, and the config's `facets`.
        pretrained_decoder: Its decoder can start from BART's, and from another model's word embeddings.
        meant_for: For DICOM keywords, the values that it is designed for. Empty if it is for any image.
    """

    several_views: bool = False
    findings: bool = False
    pretrained_decoder: bool = False
    meant_for: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    facets: bool = False


@strict
class RadscribeConfig(PreTrainedConfig):
    """The base of every model's config.

    A subclass sets `model_type`, `model_reference` (the model's class, as `file.Class`), `summary` (the opening of its
    card) and `capabilities`.

    Args:
        vision_config: A `TimmWrapperConfig`, or the config of a transformers vision model such as DINOv2.
        region_grid: The tower's feature map is averaged to this many regions a side.
        feature_layers: The layers of a Transformer tower whose outputs are joined. `None` is its final output.
        claims: The decoder is told what to claim: in training the claims of its text, and in use those of the heads.
        wording: How training words the model's texts, so that any trainer can do the same.
        refuse_unfamiliar: The pipeline writes no text for an image that is unlike the training images.
        output_bias: The output layer adds a learned number to each token's logit.
        freeze_tower: The tower's parameters need no gradient, so that any trainer leaves them alone.
        trained_on: Every data set that the weights have seen, which decides whether they may be made public.
        has_familiarity: The folder holds statistics of the training images, so a copy without them is incomplete.
        format_version: The oldest version of the saved folder's format that holds this model.
    """

    attribute_map = {"num_hidden_layers": "decoder_layers"}
    keys_to_ignore_at_inference = ["cache", "losses"]
    _auto_class = "AutoConfig"
    model_reference: ClassVar[str] = ""
    summary: ClassVar[str] = "A model made with radscribe. It writes text for radiology images."
    capabilities: ClassVar[Capabilities] = Capabilities()

    vision_config: dict | PreTrainedConfig | None = None
    region_grid: int = 7
    feature_layers: list[int] | None = None
    claims: bool = False
    wording: dict[str, Any] | None = None
    refuse_unfamiliar: bool = False
    vocab_size: int = 760
    hidden_size: int = 512
    intermediate_size: int = 512
    num_attention_heads: int = 8
    decoder_layers: int = 3
    dropout: float | int = 0.1
    attention_dropout: float | int = 0.1
    pad_token_id: int = 0
    bos_token_id: int = 1
    eos_token_id: int = 2
    tie_word_embeddings: bool = False
    output_bias: bool = False
    is_encoder_decoder: bool = True
    freeze_tower: bool = False
    trained_on: list[str] = field(default_factory=list)
    has_familiarity: bool = False
    format_version: int = 1

    def __post_init__(self, **kwargs: Any) -> None:
        if self.format_version > FORMAT_VERSION:
            raise ValueError(
                f"this model folder has format {self.format_version}, and this radscribe reads up to "
                f"{FORMAT_VERSION}: upgrade radscribe"
            )
        # An entry here wins over the registered pipeline and demands `trust_remote_code`, so only
        # a config that itself arrived as remote code carries one. `to_dict` always writes it.
        kwargs.pop("custom_pipelines", None)
        if not __name__.startswith("radscribe."):
            kwargs["custom_pipelines"] = {task: dict(entry) for task, entry in _PIPELINES.items()}
        super().__post_init__(**kwargs)

    def validate_sizes(self) -> None:
        self._require_positive(
            "region_grid", "vocab_size", "hidden_size", "intermediate_size", "num_attention_heads", "decoder_layers"
        )
        self._require_fraction("dropout", "attention_dropout")
        if self.hidden_size % self.num_attention_heads:
            raise ValueError(
                f"hidden_size ({self.hidden_size}) must be a multiple of num_attention_heads "
                f"({self.num_attention_heads})"
            )

    def _require_positive(self, *names: str) -> None:
        for name in names:
            if not getattr(self, name) > 0:
                raise ValueError(f"{name} must be above 0, not {getattr(self, name)}")

    def _require_fraction(self, *names: str) -> None:
        for name in names:
            if not 0 <= getattr(self, name) <= 1:
                raise ValueError(f"{name} must lie between 0 and 1, not {getattr(self, name)}")

    @property
    def thresholds(self) -> dict[str, float]:
        """Each finding's threshold, by name."""
        return {}

    @property
    def follows_findings(self) -> bool:
        """Whether the decoder is told the findings, so that a caller can overrule them."""
        return False

    @property
    def reads_context(self) -> bool:
        """Whether it was built to read a study's indication."""
        return False

    def get_text_config(self, decoder: bool | None = None, encoder: bool | None = None) -> "RadscribeConfig":
        return self

    def to_dict(self) -> dict[str, Any]:
        entries = super().to_dict()
        entries["auto_map"] = {
            "AutoConfig": f"{type(self).__module__.rpartition('.')[2]}.{type(self).__name__}",
            "AutoModel": self.model_reference,
            "AutoModelForImageTextToText": self.model_reference,
        }
        entries["custom_pipelines"] = {task: dict(entry) for task, entry in _PIPELINES.items()}
        return entries
