"""ADCNet: chest X-ray reports from any number of views, steered by predicted or supplied findings."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from transformers import EncoderDecoderCache
from transformers import initialization as init
from transformers.utils import can_return_tuple

from .acff import AnomalyFusion
from .configuration_adcnet import ADCNetConfig
from .findings import Findings, choose_states, label_loss
from .frfa import AdaptiveFilter, RegionTokenAlignment
from .global_batch import global_mean
from .modeling_radscribe import (
    ImageEncoding,
    RadscribeModel,
    RadscribeOutput,
    input_dtype,
    refuse_late_findings,
    refuse_unsupported,
)
from .pooling import masked_mean, pool_grid
from .transformer import Decoder, EncoderLayer
from .vision_tower import VisionTower


@dataclass
class ADCNetEncoding(ImageEncoding):
    """`ImageEncoding`, plus what the losses need.

    Args:
        regions, filtered_regions: Before and after FRFA's filter (E_vl, E_vs).
        consistency: ACFF's loss for each study.
    """

    regions: Tensor | None = None
    filtered_regions: Tensor | None = None
    consistency: Tensor | None = None


class ADCNetEncoder(nn.Module):
    """Tower, Transformer encoder, label head, ACFF, and the image side of FRFA."""

    def __init__(self, config: ADCNetConfig) -> None:
        super().__init__()
        self.config = config
        self.tower = VisionTower(config)
        self.projection = nn.Linear(self.tower.width, config.hidden_size)
        self.dropout = nn.Dropout(config.dropout)
        self.layers = nn.ModuleList(EncoderLayer(config) for _ in range(config.encoder_layers))
        self.norm = nn.LayerNorm(config.hidden_size)
        head_width = config.label_grid**2 * self.tower.width if config.label_grid else config.hidden_size
        self.label_head = nn.Linear(head_width, len(config.finding_names))
        self.fusion = AnomalyFusion(config) if config.use_acff else None
        self.region_filter = AdaptiveFilter(config.hidden_size) if config.use_frfa else None

    def forward(
        self,
        pixel_values: Tensor | None = None,
        view_mask: Tensor | None = None,
        findings: Findings | None = None,
        finding_labels: Tensor | None = None,
        region_features: Tensor | None = None,
    ) -> ADCNetEncoding:
        if findings is not None and self.fusion is None:
            raise ValueError("this model has use_acff=False, so findings cannot steer its report")
        features, view_mask = self._view_features(pixel_values, region_features, view_mask)
        mask = view_mask.repeat_interleave(features.shape[2], dim=1)  # (batch, views x regions)

        features = features.to(input_dtype(self.projection))
        regions = self.dropout(self.projection(features.flatten(1, 2)))
        for layer in self.layers:
            regions = layer(regions, mask)
        regions = self.norm(regions)  # E_v

        # Without ACFF the head only watches, so that the ablation's base model learns from the text alone.
        if self.config.label_grid:
            pooled = masked_mean(pool_grid(features, self.config.label_grid).flatten(2), view_mask)
        else:
            pooled = masked_mean(regions, mask)
        logits = self.label_head(pooled.detach() if self.fusion is None and finding_labels is not None else pooled)
        probabilities = logits.float().sigmoid()

        consistency = None
        states = choose_states(probabilities, finding_labels if self.training else None, findings, self.config)
        if self.fusion is not None:
            regions, consistency = self.fusion(regions, view_mask, states)

        memory, filtered = regions, None
        if self.region_filter is not None:
            filtered = self.region_filter(regions, mask)
            memory = self.config.image_mix * filtered + (1 - self.config.image_mix) * regions

        return ADCNetEncoding(
            last_hidden_state=memory,
            mask=mask,
            finding_probabilities=probabilities,
            region_features=features,
            finding_logits=logits,
            finding_states=states,
            regions=regions,
            filtered_regions=filtered,
            consistency=consistency,
        )

    def _view_features(
        self, pixel_values: Tensor | None, region_features: Tensor | None, view_mask: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """The tower's features (batch, views, regions, width), zero for absent views, and the mask of views."""
        if pixel_values is not None and pixel_values.ndim == 4:
            pixel_values = pixel_values[:, None]
        views = pixel_values if region_features is None else region_features
        if views is None or views.ndim != (5 if region_features is None else 4):
            raise ValueError("ADCNet needs pixel_values of shape (batch, views, 3, height, width)")
        view_mask = views.new_ones(views.shape[:2], dtype=torch.bool) if view_mask is None else view_mask.bool()
        if torch.compiler.is_exporting() and not self.training:  # an exported graph cannot pick views by their mask
            if region_features is None:
                views = self.tower(views.flatten(0, 1)).unflatten(0, views.shape[:2])
            return views.masked_fill(~view_mask[..., None, None], 0), view_mask
        if view_mask.shape != views.shape[:2] or not view_mask.any(1).all():
            raise ValueError(f"view_mask must have shape {tuple(views.shape[:2])}, and a view for every study")

        present = self.tower(views[view_mask]) if region_features is None else views[view_mask]
        features = present.new_zeros(*view_mask.shape, *present.shape[1:])
        features[view_mask] = present
        return features, view_mask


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
        if isinstance(module, LossWeights):
            if module.log_variances is not None:
                init.copy_(module.log_variances, torch.tensor([-math.log(w) for w in module.weights.values()]))
        elif module is self.get_input_embeddings():
            init.normal_(module.weight, std=self.config.hidden_size**-0.5)  # they are multiplied by its inverse
        elif isinstance(module, nn.Embedding):
            # ACFF's attention starts as a mean over all findings, in which the absent ones would drown a present one.
            findings = module.num_embeddings // 2
            sizes = torch.tensor([1 / findings, 1.0]).repeat(findings)
            init.copy_(module.weight, sizes[:, None] * torch.randn(module.weight.shape))
        elif module is self.encoder.label_head and self.config.label_grid:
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
        **text_inputs: None,
    ) -> RadscribeOutput:
        """Score a report, or with images alone give the finding probabilities.

        Args:
            pixel_values: (batch, views, 3, height, width).
            view_mask: (batch, views), false for padding.
            labels: The report's token ids and the end token, padded on the right with -100.
            finding_labels: Targets of the label head, (batch, findings): 1 present, -1 uncertain, 0 or NaN neither.
                In training mode they also feed ACFF, as `config.label_source` says.
            findings: Replaces the head's decisions, also in `generate`. A dict such as `{"Edema": True}`, a list
                with one dict per study, or a (batch, findings) tensor of 1, 0 and NaN. The head decides the rest.
            region_features: The tower's output, (batch, views, regions, width), in place of `pixel_values`.
            text_inputs: As in the base class.
        """
        refuse_unsupported(cache, text_inputs)
        refuse_late_findings(findings, encoder_outputs)
        encoding = encoder_outputs or self.encoder(pixel_values, view_mask, findings, finding_labels, region_features)
        output = self.decode(
            encoding, decoder_input_ids, labels, cache, use_cache, output_attentions, output_hidden_states
        )
        if labels is not None and output.losses is not None:
            output.losses |= self._auxiliary_losses(encoding, labels, finding_labels)
            output.loss = self.total_loss(output.losses)
        return output

    def total_loss(self, losses: dict[str, Tensor]) -> Tensor:
        return self.loss_weights(losses)

    def _auxiliary_losses(
        self, encoding: ADCNetEncoding, labels: Tensor, finding_labels: Tensor | None
    ) -> dict[str, Tensor]:
        losses = {}
        anomaly = [] if encoding.consistency is None else [encoding.consistency]
        if finding_labels is not None and encoding.finding_logits is not None:
            anomaly.append(label_loss(encoding.finding_logits, finding_labels, self.config))
        if anomaly:
            losses["anomaly"] = global_mean(torch.stack(anomaly).sum(), len(labels), self.training)
        if self.alignment is not None:
            tokens = self.decoder.embeddings(labels.clamp(min=0))
            losses["contrastive"] = self.alignment(
                encoding.regions, encoding.filtered_regions, encoding.mask, tokens, labels
            )
        return losses
