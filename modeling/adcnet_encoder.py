"""ADCNet's encoder: from a study's views to its findings, and to the tokens that the decoder reads."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from .acff import AnomalyFusion
from .claim_codes import check_steerable
from .configuration_adcnet import ADCNetConfig
from .context_encoder import ContextEncoder
from .finding_claims import POSSIBLE, ClaimTokens, grade
from .findings import Findings, calibrated, choose_states, read_supplied, study_thresholds
from .frfa import AdaptiveFilter
from .modeling_radscribe import ImageEncoding, input_dtype
from .pooling import masked_mean, pool_grid
from .region_head import HeadOutput, RegionHead
from .transformer import EncoderLayer
from .vision_tower import VisionTower


@dataclass
class ADCNetEncoding(ImageEncoding):
    """`ImageEncoding`, plus what the losses and a result need.

    Args:
        regions, filtered_regions: Before and after FRFA's filter (E_vl, E_vs).
        consistency: ACFF's loss for each study.
        thresholds: (batch, findings), as they hold for each study.
        side_logits, lateral_logits: The region head's, (batch, findings, 3) and (batch, views).
        view_mask: (batch, views).
    """

    regions: Tensor | None = None
    filtered_regions: Tensor | None = None
    consistency: Tensor | None = None
    thresholds: Tensor | None = None
    side_logits: Tensor | None = None
    lateral_logits: Tensor | None = None
    view_mask: Tensor | None = None


class ADCNetEncoder(nn.Module):
    """Tower, Transformer encoder, label head, ACFF, and the image side of FRFA.

    The decoder's tokens are those of the regions, the indication and the claims, as far as the config has each.
    """

    def __init__(self, config: ADCNetConfig) -> None:
        super().__init__()
        self.config = config
        self.tower = VisionTower(config)
        if config.decoder_sees_image:
            self.projection = nn.Linear(self.tower.width, config.hidden_size)
            self.dropout = nn.Dropout(config.dropout)
            self.layers = nn.ModuleList(EncoderLayer(config) for _ in range(config.encoder_layers))
            self.norm = nn.LayerNorm(config.hidden_size)
        head_width = config.label_grid**2 * self.tower.width if config.label_grid else config.hidden_size
        self.label_head = (
            RegionHead(config, self.tower.width)
            if config.region_scorers
            else nn.Linear(head_width, len(config.finding_names))
        )
        self.fusion = AnomalyFusion(config) if config.use_acff else None
        self.region_filter = AdaptiveFilter(config.hidden_size) if config.use_frfa else None
        self.context = ContextEncoder(config) if config.use_context else None
        self.claim_tokens = ClaimTokens(config) if config.claims else None

    def forward(
        self,
        pixel_values: Tensor | None = None,
        view_mask: Tensor | None = None,
        findings: Findings | None = None,
        finding_labels: Tensor | None = None,
        region_features: Tensor | None = None,
        context_ids: Tensor | None = None,
        claims: Tensor | None = None,
        operating_point: str | Tensor | None = None,
    ) -> ADCNetEncoding:
        config = self.config
        check_steerable(findings, config)
        if context_ids is not None and self.context is None:
            raise ValueError("this model was not trained to read an indication")
        features, view_mask = self._view_features(pixel_values, region_features, view_mask)
        features = features.to(input_dtype(self.projection if config.decoder_sees_image else self.label_head))
        mask = view_mask.repeat_interleave(features.shape[2], dim=1)  # (batch, views x regions)
        regions = self._encode_regions(features, mask) if config.decoder_sees_image else None  # E_v

        # Where no finding reaches the decoder the head only watches: the ablation's base learns from the text alone.
        watches = finding_labels is not None and not config.follows_findings
        logits, located = self._read_findings(features, view_mask, regions, mask, watches)
        memory = []
        if self.context is not None:
            *tokens, evidence = self.context(context_ids, features)
            memory, logits = [tokens], logits + evidence

        probabilities = calibrated(logits, config)
        thresholds = study_thresholds(probabilities, config, operating_point)
        supplied, flagged = read_supplied(findings, config, probabilities), probabilities >= thresholds
        states = choose_states(flagged, finding_labels if self.training else None, supplied[0], config)
        if claims is not None:
            states = choose_states(claims[..., 0] >= POSSIBLE, None, supplied[0], config)
        elif config.claims or config.operating_points:
            claims = grade(probabilities, located and located.sides, flagged, states, supplied, config)
        if self.claim_tokens is not None:
            memory.append(self.claim_tokens(claims))

        consistency = filtered = None
        if regions is not None:
            if self.fusion is not None:
                regions, consistency = self.fusion(regions, view_mask, states)
            seen = regions
            if self.region_filter is not None:
                filtered = self.region_filter(regions, mask)
                seen = config.image_mix * filtered + (1 - config.image_mix) * regions
            memory.insert(0, [seen, mask])

        return ADCNetEncoding(
            last_hidden_state=torch.cat([tokens for tokens, _ in memory], dim=1),
            mask=torch.cat([present for _, present in memory], dim=1),
            finding_probabilities=probabilities,
            region_features=features,
            finding_logits=logits,
            finding_states=states,
            claims=claims,
            finding_maps=located and located.maps,
            regions=regions,
            filtered_regions=filtered,
            consistency=consistency,
            thresholds=thresholds,
            side_logits=located and located.side_logits,
            lateral_logits=located and located.lateral_logits,
            view_mask=view_mask,
        )

    def _encode_regions(self, features: Tensor, mask: Tensor) -> Tensor:
        regions = self.dropout(self.projection(features.flatten(1, 2)))
        for layer in self.layers:
            regions = layer(regions, mask)
        return self.norm(regions)

    def _read_findings(
        self, features: Tensor, view_mask: Tensor, regions: Tensor | None, mask: Tensor, detach: bool
    ) -> tuple[Tensor, HeadOutput | None]:
        if self.config.region_scorers:
            located = self.label_head(features.detach() if detach else features, view_mask)
            return located.logits, located
        if self.config.label_grid or regions is None:
            pooled = masked_mean(pool_grid(features, self.config.label_grid or 1).flatten(2), view_mask)
        else:
            pooled = masked_mean(regions, mask)
        return self.label_head(pooled.detach() if detach else pooled), None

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
