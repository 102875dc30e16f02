"""The settings that both models share, and the entries that let a saved folder load without this package."""

from dataclasses import field
from typing import Any, ClassVar

from huggingface_hub.dataclasses import strict
from transformers import PreTrainedConfig

FORMAT_VERSION = 1

_PIPELINES = {"radiology-report": {"impl": "pipeline_radscribe.RadiologyReportPipeline", "pt": ["AutoModel"]}}


@strict
class RadscribeConfig(PreTrainedConfig):
    """Base of `ADCNetConfig` and `SwinBartConfig`.

    Args:
        vision_config: A `TimmWrapperConfig`, or the config of a transformers vision model such as DINOv2.
        region_grid: The tower's feature map is averaged to this many regions a side.
        trained_on: Every data set that the weights have seen, which decides whether they may be made public.
        has_familiarity: The folder holds statistics of the training images, so a copy without them is incomplete.
        format_version: Version of the saved folder's format.
    """

    attribute_map = {"num_hidden_layers": "decoder_layers"}
    keys_to_ignore_at_inference = ["cache", "losses"]
    _auto_class = "AutoConfig"
    _model_reference: ClassVar[str] = ""

    vision_config: dict | PreTrainedConfig | None = None
    region_grid: int = 7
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
    is_encoder_decoder: bool = True
    trained_on: list[str] = field(default_factory=list)
    has_familiarity: bool = False
    format_version: int = FORMAT_VERSION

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

    def get_text_config(self, decoder: bool | None = None, encoder: bool | None = None) -> "RadscribeConfig":
        return self

    def to_dict(self) -> dict[str, Any]:
        entries = super().to_dict()
        entries["auto_map"] = {
            "AutoConfig": f"{type(self).__module__.rpartition('.')[2]}.{type(self).__name__}",
            "AutoModel": self._model_reference,
            "AutoModelForImageTextToText": self._model_reference,
        }
        entries["custom_pipelines"] = {task: dict(entry) for task, entry in _PIPELINES.items()}
        return entries
