"""ADCNet: chest X-ray reports from any number of views, steered by predicted or supplied findings."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import EncoderDecoderCache
from transformers import initialization as init
from transformers.utils import can_return_tuple

from .adcnet_encoder import ADCNetEncoder, ADCNetEncoding
from .claim_codes import describe_findings
from .configuration_adcnet import ADCNetConfig
from .findings import Findings, label_loss
from .frfa import RegionTokenAlignment
from .global_batch import global_mean
from .modeling_radscribe import RadscribeModel, RadscribeOutput, refuse_late_findings, refuse_unsupported
from .region_head import RegionHead
from .transformer import Decoder


class LossWeights(nn.Module):
    """Sums named losses with fixed weights, or with weights exp(-s) that pay a price of s for being small."""

    def __init__(self, weights: dict[str, float], learned: bool) -> None:
        super().__init__()
        self.weights = weights
        self.log_variances = nn.Parameter(torch.empty(len(weights))) if learned else None

    def forward(self, losses: dict[str, Tensor]) -> Tensor:
        if self.log_variances is None:
            return torch.stack([self.weights[name] * loss for name, loss in losses.items()]).sum()
        scales = dict(zip(self.weights, self.log_variances.float(), strict=True))
        return torch.stack([(-scales[name]).exp() * loss + scales[name] for name, loss in losses.items()]).sum()


class ADCNetForConditionalGeneration(RadscribeModel):
    """Writes a report for a chest X-ray study. For research, with a person checking every output."""

    config: ADCNetConfig

    def __init__(self, config: ADCNetConfig) -> None:
        super().__init__(config, ADCNetEncoder(config), Decoder(config, bart_style=False))
        self.alignment = RegionTokenAlignment(config) if config.use_frfa else None
        weights = {"text": config.text_weight, "anomaly": config.anomaly_weight}
        if config.use_frfa:
            weights["contrastive"] = config.contrastive_weight
        self.loss_weights = LossWeights(weights, learned=config.loss_weighting == "uncertainty")
        self.post_init()

    def _init_weights(self, module: nn.Module) -> None:
        context, fusion = self.encoder.context, self.encoder.fusion
        if isinstance(module, LossWeights):
            if module.log_variances is not None:
                init.copy_(module.log_variances, torch.tensor([-math.log(w) for w in module.weights.values()]))
        elif isinstance(module, RegionHead):
            module.reset()
        elif module is self.get_input_embeddings() or (context and module is context.embeddings.words):
            init.normal_(module.weight, std=self.config.hidden_size**-0.5)  # they are multiplied by its inverse
        elif fusion and module is fusion.anomaly_embeddings:
            # ACFF's attention starts as a mean over all findings, in which the absent ones would drown a present one.
            findings = len(self.config.finding_names)
            sizes = torch.tensor([1 / findings, 1.0]).repeat(findings)
            init.copy_(module.weight, sizes[:, None] * torch.randn(module.weight.shape))
        elif isinstance(module, nn.Embedding):
            init.normal_(module.weight)
        elif (module is self.encoder.label_head and self.config.label_grid) or (
            context and module is context.to_findings
        ):
            for parameter in module.parameters():
                init.zeros_(parameter)
        elif isinstance(module, nn.Linear):
            init.xavier_uniform_(module.weight, gain=0.2 if module in self._residual_outputs() else 1.0)
            if module.bias is not None:
                init.zeros_(module.bias)
        else:
            super()._init_weights(module)

    def _residual_outputs(self) -> list[nn.Module]:
        """The layers that add to the words and regions. They start small, or training spends epochs undoing them."""
        blocks, outputs = ("encoder.layers.", "decoder.layers.", "alignment."), (".out_proj", ".fc2")
        return [module for name, module in self.named_modules() if name.startswith(blocks) and name.endswith(outputs)]

    @can_return_tuple
    def forward(
        self,
        pixel_values: Tensor | None = None,
        view_mask: Tensor | None = None,
        labels: Tensor | None = None,
        finding_labels: Tensor | None = None,
        findings: Findings | None = None,
        region_features: Tensor | None = None,
        decoder_input_ids: Tensor | None = None,
        encoder_outputs: ADCNetEncoding | None = None,
        cache: EncoderDecoderCache | None = None,
        use_cache: bool | None = None,
        output_attentions: bool | None = None,
        output_hidden_states: bool | None = None,
        context_ids: Tensor | None = None,
        claims: Tensor | None = None,
        side_targets: Tensor | None = None,
        lateral_views: Tensor | None = None,
        **text_inputs: None,
    ) -> RadscribeOutput:
        """Score a report, or with images alone give the finding probabilities.

        Args:
            pixel_values: (batch, views, 3, height, width).
            view_mask: (batch, views), false for padding.
            labels: The report's token ids and the end token, padded on the right with -100. A study without a report
                has -100 throughout.
            finding_labels: Targets of the label head, (batch, findings): 1 present, -1 uncertain, 0 or NaN neither,
                -2 unknown. In training mode they also feed ACFF, as `config.label_source` says.
            findings: Replaces the head's decisions, also in `generate`. A dict such as `{"Edema": True}`, a list
                with one dict per study, or a (batch, findings) tensor of 1, 0 and NaN. The head decides the rest.
                A model with `claims` also takes a side in place of `True`.
            region_features: The tower's output, (batch, views, regions, width), in place of `pixel_values`.
            context_ids: The indication's token ids, padded with -100.
            claims: What the report in `labels` claims, in place of the head's claims. See `finding_claims.grade`.
            side_targets: For the region head, (batch, findings): 0 unknown, 1 left, 2 right, 3 both.
            lateral_views: For the region head, (batch, views): 1 lateral, 0 frontal, -1 unknown.
            text_inputs: As in the base class.
        """
        refuse_unsupported(cache, text_inputs)
        refuse_late_findings(findings, encoder_outputs)
        encoding = encoder_outputs or self.encoder(
            pixel_values, view_mask, findings, finding_labels, region_features, context_ids, claims
        )
        output = self.decode(
            encoding, decoder_input_ids, labels, cache, use_cache, output_attentions, output_hidden_states
        )
        if labels is not None and output.losses is not None:
            output.losses |= self._auxiliary_losses(encoding, labels, finding_labels, side_targets, lateral_views)
            output.loss = self.total_loss(output.losses)
        return output

    def total_loss(self, losses: dict[str, Tensor]) -> Tensor:
        return self.loss_weights(losses)

    def attention_by_region(self, weights: Tensor, encoding: Any) -> Tensor:
        """The regions' tokens come first. A decoder that reads only claims looks at no region."""
        regions = encoding.region_features.shape[1] * encoding.region_features.shape[2]
        return (
            weights[..., :regions] if self.config.decoder_sees_image else weights.new_zeros(*weights.shape[:2], regions)
        )

    def describe_claims(self, encoding: Any, study: int) -> dict[str, dict[str, Any]]:
        return describe_findings(encoding, study, self.config)

    def _auxiliary_losses(
        self,
        encoding: ADCNetEncoding,
        labels: Tensor,
        finding_labels: Tensor | None,
        side_targets: Tensor | None,
        lateral_views: Tensor | None,
    ) -> dict[str, Tensor]:
        losses = {}
        anomaly = [] if encoding.consistency is None else [encoding.consistency]
        if finding_labels is not None and encoding.finding_logits is not None:
            anomaly.append(label_loss(encoding.finding_logits, finding_labels, self.config))
        if side_targets is not None and encoding.side_logits is not None:
            sides = F.cross_entropy(encoding.side_logits.mT, side_targets - 1, ignore_index=-1, reduction="none")
            anomaly.append(sides.mean(1))
        if lateral_views is not None and encoding.lateral_logits is not None:
            known, is_lateral = (lateral_views >= 0).float(), (lateral_views > 0).float()
            views = F.binary_cross_entropy_with_logits(
                encoding.lateral_logits.float(), is_lateral, known, reduction="none"
            )
            anomaly.append(views.sum(1))
        if anomaly:
            losses["anomaly"] = global_mean(torch.stack(anomaly).sum(), len(labels), self.training)
        if self.alignment is not None and encoding.regions is not None and encoding.mask is not None:
            tokens, mask = self.decoder.embeddings(labels.clamp(min=0)), encoding.mask[:, : encoding.regions.shape[1]]
            losses["contrastive"] = self.alignment(encoding.regions, encoding.filtered_regions, mask, tokens, labels)
        return losses
