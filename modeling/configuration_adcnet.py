"""ADCNet's settings. With no arguments they are the paper's architecture."""

from dataclasses import field
from typing import Any, Literal

from huggingface_hub.dataclasses import strict
from transformers import AutoConfig
from transformers.configuration_utils import SubConfigSpec

from .claim_codes import MISS_RATE
from .configuration_radscribe import Capabilities, RadscribeConfig

CHEXPERT_FINDINGS = (
    "Atelectasis",
    "Cardiomegaly",
    "Consolidation",
    "Edema",
    "Enlarged Cardiomediastinum",
    "Fracture",
    "Lung Lesion",
    "Lung Opacity",
    "No Finding",
    "Pleural Effusion",
    "Pleural Other",
    "Pneumonia",
    "Pneumothorax",
    "Support Devices",
)
_CHEST_RADIOGRAPHS = {
    "Modality": ("CR", "DX", "DR", "RG"),
    "BodyPartExamined": ("CHEST", "THORAX", "LUNG", "RIB", "HEART"),
}


@strict
class ADCNetConfig(RadscribeConfig):
    """Configuration of `ADCNetForConditionalGeneration`.

    Args:
        use_acff: Fuse the findings into the image regions. Without it the label head is a probe that
            leaves the rest of the model alone.
        use_frfa: Filter the regions, and align them with the report through the contrastive loss.
        label_grid: Make the label head a linear probe of the tower's own features, averaged over the views and to
            this many regions a side. `None` is the paper's head, on the encoder's mean region.
        region_scorers: So many small networks score each region for each finding, beside the probe. They give a
            finding its side and its map. See `RegionHead`.
        decoder_sees_image: Without it the decoder reads the claims alone, and so has nothing to invent from.
        use_context: The label head and the decoder also read the study's indication, where there is one.
        finding_names: The label set, in the order of every findings tensor.
        device_findings: Those that are no disease, and so leave "No Finding" standing.
        finding_thresholds: The probability from which a finding counts as present (tau): one for all, or one each.
        finding_scales, finding_offsets: Calibration: each finding's logit is multiplied by one, and the other is added.
        operating_points: By name, a trade-off between misses and false alarms, with its measured `rates`. Its
            `thresholds` (by default `finding_thresholds`) hold in a study whose probabilities add up to
            `expected_findings`. In any other study a finding must reach `plain_threshold` too.
        plain_threshold: From this probability a finding is stated plainly. Below it the finding is hedged.
        doubt_threshold: From this probability a finding is never denied.
        rule_outs: For each finding and each broad statement, the `threshold` below which it may be denied. With it
            stand its `miss_rate`, the number of true `cases` that it comes from, what those were `measured_on`, the
            share of `absent_denied`, the `auroc`, and a broad statement's `findings`. What has none is never denied.
        miss_rate: The share of true cases that the last calibration allowed to be denied.
        unseen_findings: Those that the head tells hardly better than chance. They are neither stated nor denied.
        deniable: The findings and broad statements for which a decoder with `claims` is told whether it may deny
            them. Without any, it is told only which findings are not unlikely.
        detail: The default text. In `"verified"` every sentence is supported; `"full"` is the decoder's own. If it is
            not given, a model with `claims` has the first.
        sided_findings: Those that can lie on one side.
        unlearned_sides: Those of them whose side the head was never shown. Only a caller can give these one.
        side_thresholds: The probabilities from which one side is stated, and both sides.
        zone_fits: For each finding whose zone the head has learned: an offset for each of the three zones, and the
            weight of its map's height. See `zone_logits`.
        zone_threshold: The probability from which a zone is stated.
        box_fits: For each finding whose boxes the head has learned: how a box follows its map. See `box_of`.
        finding_frequencies: Each finding's share of the training studies, which balances the label loss.
            `None` weighs present and absent alike.
        uncertain_policy: What a label of -1 counts as.
        label_source: The findings that ACFF sees in training. `"mix"` draws per study.
        true_label_share: With `"mix"`, the chance that a study gets its true labels.
        image_mix: Share of the filtered and aligned regions in the image's features (alpha).
        text_mix: The same for the report's tokens (beta).
        contrastive_temperature: Divides the cosines of the contrastive loss (T).
        loss_weighting: Learn the three weights by uncertainty, or keep them fixed.
        anomaly_weight, contrastive_weight, text_weight: The weights, or their starting values.
    """

    model_type = "adcnet"
    model_reference = "modeling_adcnet.ADCNetForConditionalGeneration"
    summary = (
        "An ADCNet model, made with radscribe. It writes the findings of a chest X-ray study from one or more views, "
        "and scores each finding of its label set."
    )
    capabilities = Capabilities(several_views=True, findings=True, meant_for=_CHEST_RADIOGRAPHS)
    sub_configs_defaults = {
        "vision_config": SubConfigSpec(
            config_class=AutoConfig, model_type="timm_wrapper", init_kwargs={"architecture": "resnet101"}
        )
    }

    encoder_layers: int = 3
    use_acff: bool = True
    use_frfa: bool = True
    label_grid: int | None = None
    region_scorers: int = 0
    decoder_sees_image: bool = True
    use_context: bool = False
    finding_names: list[str] = field(default_factory=lambda: list(CHEXPERT_FINDINGS))
    device_findings: list[str] = field(default_factory=lambda: ["Support Devices"])
    finding_thresholds: float | list[float] = 0.8
    finding_scales: list[float] | None = None
    finding_offsets: list[float] | None = None
    operating_points: dict[str, dict[str, Any]] = field(default_factory=dict)
    plain_threshold: float | int = 0.5
    doubt_threshold: float | int = 0.15
    rule_outs: dict[str, dict[str, Any]] = field(default_factory=dict)
    miss_rate: float | int = MISS_RATE
    unseen_findings: list[str] = field(default_factory=list)
    deniable: list[str] = field(default_factory=list)
    detail: Literal["verified", "full"] | None = None
    sided_findings: list[str] = field(default_factory=list)
    unlearned_sides: list[str] = field(default_factory=list)
    side_thresholds: list[float] = field(default_factory=lambda: [0.53, 0.75])
    zone_fits: dict[str, list[float]] = field(default_factory=dict)
    zone_threshold: float | int = 0.8
    box_fits: dict[str, list[float]] = field(default_factory=dict)
    finding_frequencies: list[float] | None = None
    uncertain_policy: Literal["present", "absent", "ignore"] = "present"
    label_source: Literal["labels", "predicted", "mix"] = "labels"
    true_label_share: float | int = 0.5
    image_mix: float | int = 0.5
    text_mix: float | int = 0.5
    contrastive_temperature: float | int = 0.07
    loss_weighting: Literal["uncertainty", "fixed"] = "uncertainty"
    anomaly_weight: float | int = 0.4
    contrastive_weight: float | int = 0.4
    text_weight: float | int = 0.2

    def __post_init__(self, **kwargs: Any) -> None:
        if self.detail is None:
            self.detail = "verified" if self.claims else "full"
        if self.deniable:  # an earlier reader would pass over the weights for these, and write other texts
            self.format_version = max(self.format_version, 2)
        super().__post_init__(**kwargs)

    def validate_findings(self) -> None:
        if not self.finding_names or len(set(self.finding_names)) != len(self.finding_names):
            raise ValueError("finding_names must hold at least one name, and each name once")
        for name in ("finding_thresholds", "finding_frequencies", "finding_scales", "finding_offsets"):
            values = getattr(self, name)
            if isinstance(values, list) and len(values) != len(self.finding_names):
                raise ValueError(f"{name} has {len(values)} values for {len(self.finding_names)} findings")
        for name in ("finding_thresholds", "finding_frequencies", "side_thresholds"):
            values = getattr(self, name)
            if values is not None and not all(0 <= v <= 1 for v in (values if isinstance(values, list) else [values])):
                raise ValueError(f"{name} must lie between 0 and 1")

    def validate_head(self) -> None:
        if self.label_grid is not None and not 0 < self.label_grid <= self.region_grid:
            raise ValueError(f"label_grid must lie between 1 and region_grid ({self.region_grid})")
        if self.region_scorers and (self.region_scorers < 0 or not self.label_grid or self.region_grid % 2):
            raise ValueError("region_scorers needs a label_grid, and an even region_grid that parts left from right")
        if not self.decoder_sees_image and (self.use_acff or self.use_frfa or not (self.claims and self.label_grid)):
            raise ValueError(
                "decoder_sees_image=False needs claims and a label_grid, and neither use_acff nor use_frfa"
            )
        if len(self.side_thresholds) != 2:
            raise ValueError("side_thresholds must hold two values: for one side, and for both")
        if self.deniable and not self.claims:
            raise ValueError("deniable needs claims")
        self._require_fraction("plain_threshold", "doubt_threshold", "zone_threshold")

    def validate_rule_outs(self) -> None:
        self._require_fraction("miss_rate")
        for name, bound in self.rule_outs.items():
            threshold = bound.get("threshold")
            if not (isinstance(threshold, float | int) and 0 <= threshold <= 1):
                raise ValueError(f"rule_outs: {name} needs a threshold between 0 and 1")

    def validate_losses(self) -> None:
        self._require_fraction("true_label_share", "image_mix", "text_mix")
        self._require_positive(
            "encoder_layers", "contrastive_temperature", "anomaly_weight", "contrastive_weight", "text_weight"
        )

    @property
    def thresholds(self) -> dict[str, float]:
        if isinstance(self.finding_thresholds, list):
            return dict(zip(self.finding_names, self.finding_thresholds, strict=True))
        return dict.fromkeys(self.finding_names, self.finding_thresholds)

    @property
    def follows_findings(self) -> bool:
        return self.use_acff or self.claims

    @property
    def reads_context(self) -> bool:
        return self.use_context
