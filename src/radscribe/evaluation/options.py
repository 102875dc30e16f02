"""What a user can ask of an evaluation. Python calls, the commands and sweeps all share these settings."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, PositiveInt

from radscribe.dataset_scripts.collection import comma_list
from radscribe.processing.vocabulary import Vocabulary

from .labellers import LabelFunction
from .plug_ins import MetricFunction

Split = Literal["train", "validation", "test"]
Options = TypeVar("Options", bound=BaseModel)


class ScoringOptions(BaseModel):
    """How texts are scored.

    Args:
        variant, task: By default they follow from the data set.
        labeller: A function from a text to each finding's state, its name as `module:function`, or `chexbert`.
        vocabulary: A vocabulary, its file, or a model that has it. By default the scored model's, or the built-in one.
        metrics: Other per-report metrics, each as `--metric` names it or as a function of predictions and references.
        by: Columns of the data, such as `sex` or `age`. Each of their values gets scores of its own.
        retrieval: Run the control that reads the training images, with the tower `retrieval_model`.
    """

    model_config = ConfigDict(extra="forbid", frozen=True, arbitrary_types_allowed=True)

    protocol: Literal["plain", "r2gen", "imageclef", "none"] = "plain"
    variant: Literal["iu_xray", "mimic_cxr", "mimic_cxr_adcnet"] | None = None
    task: Literal["report", "caption"] | None = None
    uncertain: Literal["present", "absent"] = "present"
    labeller: str | LabelFunction | None = None
    vocabulary: str | Path | Vocabulary | None = None
    metrics: Sequence[str | MetricFunction] = ()
    meteor: bool = True
    bertscore: str | None = None
    bertscore_layer: PositiveInt | None = None
    by: Annotated[Sequence[str], BeforeValidator(comma_list)] = ()
    retrieval: bool = True
    retrieval_model: str = "facebook/dinov2-small"


class RunningOptions(BaseModel):
    """How a model is run on a split.

    Args:
        limit: Score only the split's first studies.
        max_views: Views per study. By default, as many as in training.
        cache_features: Keep the tower's features, for models that share it.
        prompt: For a model that is not radscribe's: what a chat model is asked, or what a captioner continues.
        context: Give the indication to a model that reads it.
        operating_point, detail: As in the pipeline.
        device: By default a GPU if there is one.
        dtype: `auto` is bfloat16 where the hardware has it, but float32 on a CPU with the `onnx` extra.
        backend: On a CPU, `auto` runs the graphs of a cached ONNX folder, which a long job makes.
    """

    model_config = ConfigDict(extra="forbid", frozen=True)

    limit: PositiveInt | None = None
    max_views: PositiveInt | None = None
    cache_features: bool = False
    prompt: str | None = None
    context: bool = True
    operating_point: str | None = None
    detail: Literal["verified", "full"] | None = None
    batch_size: PositiveInt = 8
    device: str | None = None
    dtype: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    backend: Literal["auto", "torch", "onnx"] = "auto"


def from_flags(kind: type[Options], flags: Mapping[str, Any]) -> Options:
    """The options of one kind among a command line's, where `no_meteor` stands for `meteor=False`."""
    switched_off = {name.removeprefix("no_"): False for name, on in flags.items() if name.startswith("no_") and on}
    return kind(**{name: value for name, value in {**flags, **switched_off}.items() if name in kind.model_fields})
