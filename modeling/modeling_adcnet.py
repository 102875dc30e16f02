"""ADCNet, from "Anomaly-Driven Cross-Modal Contrastive Network for Medical Report Generation".

The file follows the paper's section 3, and the equation numbers are the paper's.

| step | where | equations |
|---|---|---|
| 3.1 features and findings | `ADCNetEncoder`, whose `forward` lists all the steps on the image | 5 to 7 |
| 3.2 ACFF | `AnomalyFusion` | 8 to 10 |
| 3.3 FRFA | `AdaptiveFilter`, `RegionTokenAlignment`, `pair_cosines`, `info_nce` | 11 to 19 |
| 3.4 the text | `ADCNetForConditionalGeneration`, with the standard Transformer decoder of `layers` | 1 to 4, 20, 21 |
| 3.5 the loss | `LossWeights` | 22 |

What the paper lacks is in `adcnet_claims`, and enters at two seams. A fitted head and an indication can change how the
findings are read (`read_findings`), and the decoder can get tokens beside the image's (`decoder_memory`).
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import EncoderDecoderCache
from transformers import initialization as init
from transformers.utils import can_return_tuple

from .adcnet_claims import (
    ClaimTokens,
    ContextEncoder,
    FindingCodes,
    Findings,
    HeadOutput,
    Indication,
    RegionHead,
    allowed_denials,
    calibrated,
    fitted_head,
    label_loss,
    read_fitted_head,
    read_supplied,
    region_head_losses,
    settle,
    study_thresholds,
)
from .claim_codes import check_steerable, describe_findings, rule_outs_of
from .configuration_adcnet import ADCNetConfig
from .layers import (
    Attention,
    BatchLayout,
    Decoder,
    EncoderLayer,
    Tokens,
    VisionTower,
    input_dtype,
    key_mask,
    masked_mean,
    masked_softmax,
    sent,
)
from .modeling_radscribe import (
    ImageEncoding,
    RadscribeModel,
    RadscribeOutput,
    refuse_late_findings,
    refuse_unsupported,
)


@dataclass
class ADCNetEncoding(ImageEncoding):
    """`ImageEncoding`, plus what the losses and a result need.

    Args:
        regions, filtered_regions: Before and after FRFA's filter (E_vl, E_vs).
        consistency: ACFF's loss for each study.
        thresholds: (batch, findings), as they hold for each study.
        side_logits, lateral_logits: The region head's, (batch, findings, 3) and (batch, views).
        view_mask: (batch, views).
        given_findings, given_sides: What the caller set, as in `FindingCodes`.
    """

    regions: Tensor | None = None
    filtered_regions: Tensor | None = None
    consistency: Tensor | None = None
    thresholds: Tensor | None = None
    side_logits: Tensor | None = None
    lateral_logits: Tensor | None = None
    view_mask: Tensor | None = None
    given_findings: Tensor | None = None
    given_sides: Tensor | None = None


class StudyFindings(NamedTuple):
    """What was decided of each study's findings. `ADCNetEncoding` describes the fields."""

    probabilities: Tensor
    thresholds: Tensor
    states: Tensor
    claims: Tensor | None
    given: FindingCodes


class ADCNetEncoder(nn.Module):
    """From a study's views to its findings, and to the tokens that the decoder reads."""

    def __init__(self, config: ADCNetConfig) -> None:
        super().__init__()
        self.config = config
        self.tower = VisionTower(config)
        if config.decoder_sees_image:
            self.projection = nn.Linear(self.tower.width, config.hidden_size)
            self.dropout = nn.Dropout(config.dropout)
            self.layers = nn.ModuleList(EncoderLayer(config) for _ in range(config.encoder_layers))
            self.norm = nn.LayerNorm(config.hidden_size)
        if config.label_grid:
            self.label_head = fitted_head(config, self.tower.width)
        else:
            self.label_head = nn.Linear(config.hidden_size, len(config.finding_names))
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
        layout: BatchLayout | None = None,
        denials: Tensor | None = None,
    ) -> ADCNetEncoding:
        """The arguments are those of `ADCNetForConditionalGeneration.forward`."""
        features, view_mask = self.view_features(pixel_values, region_features, view_mask, layout)  # V_p, 3.1.1
        regions = self.encode_regions(features, view_mask)  # E_v, Eq. 5
        indication = self.read_indication(context_ids, features)
        head = self.read_findings(features, view_mask, regions, indication, finding_labels)  # Eq. 6
        found = self.decide_findings(head, operating_point, findings, finding_labels, claims)  # Eq. 7
        fused, consistency = self.fuse_findings(regions, view_mask, found.states)  # ACFF, Eq. 8 to 10
        filtered, image = self.filter_regions(fused)  # FRFA, Eq. 11, 12, 16
        memory = self.decoder_memory(image, indication, found, denials)

        return ADCNetEncoding(
            last_hidden_state=memory.states,
            mask=memory.mask,
            region_features=features,
            view_mask=view_mask,
            finding_logits=head.logits,
            finding_probabilities=found.probabilities,
            thresholds=found.thresholds,
            finding_states=found.states,
            claims=found.claims,
            given_findings=found.given.values,
            given_sides=found.given.sides,
            finding_maps=head.maps,
            side_logits=head.side_logits,
            lateral_logits=head.lateral_logits,
            regions=fused.states if fused else None,
            filtered_regions=filtered,
            consistency=consistency,
        )

    def view_features(
        self,
        pixel_values: Tensor | None,
        region_features: Tensor | None,
        view_mask: Tensor | None,
        layout: BatchLayout | None = None,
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
        else:
            rows = layout.views if layout and layout.views else view_mask.tolist()
            if view_mask.shape != views.shape[:2] or not all(map(any, rows)):
                raise ValueError(f"view_mask must have shape {tuple(views.shape[:2])}, and a view for every study")
            if region_features is None:
                views = self.present_features(views, rows)
        features = views.masked_fill(~view_mask[..., None, None], 0)
        first_reader = self.projection if self.config.decoder_sees_image else self.label_head
        return features.to(input_dtype(first_reader)), view_mask

    def present_features(self, pixel_values: Tensor, view_mask: Sequence[Sequence[bool]]) -> Tensor:
        """The tower never sees an absent view. The host picks the others, since a GPU would have to be waited for."""
        images = pixel_values.flatten(0, 1)
        places = [place for place, is_present in enumerate(itertools.chain(*view_mask)) if is_present]
        chosen = sent(places, images, torch.long)
        present = self.tower(images.index_select(0, chosen))
        features = present.new_zeros(len(images), *present.shape[1:]).index_copy(0, chosen, present)
        return features.unflatten(0, pixel_values.shape[:2])

    def encode_regions(self, features: Tensor, view_mask: Tensor) -> Tokens | None:
        """A Transformer encoder over the regions of all views. `None` if the decoder reads only claims."""
        if not self.config.decoder_sees_image:
            return None
        mask = view_mask.repeat_interleave(features.shape[2], dim=1)  # (batch, views x regions)
        regions = self.dropout(self.projection(features.flatten(1, 2)))
        for layer in self.layers:
            regions = layer(regions, mask)
        return Tokens(self.norm(regions), mask)

    def read_findings(
        self,
        features: Tensor,
        view_mask: Tensor,
        regions: Tokens | None,
        indication: Indication | None,
        finding_labels: Tensor | None,
    ) -> HeadOutput:
        """A logit for each finding, from the mean region. A fitted head reads the tower's features instead."""
        # Where no finding reaches the decoder the head only watches: the ablation's base learns from the text alone.
        only_watches = finding_labels is not None and not self.config.follows_findings
        if regions is not None and not self.config.label_grid:
            mean_region = masked_mean(regions.states, regions.mask)  # E_vg
            head = HeadOutput(self.label_head(mean_region.detach() if only_watches else mean_region))
        else:
            features = features.detach() if only_watches else features
            head = read_fitted_head(self.label_head, features, view_mask, self.config)
        return head if indication is None else head._replace(logits=head.logits + indication.evidence)

    def decide_findings(
        self,
        head: HeadOutput,
        operating_point: str | Tensor | None,
        findings: Findings | None,
        finding_labels: Tensor | None,
        claims: Tensor | None,
    ) -> StudyFindings:
        """A finding is present from its threshold (tau) on, unless the caller or training's labels say otherwise."""
        check_steerable(findings, self.config)
        probabilities = calibrated(head.logits, self.config)  # the sigmoid of Eq. 6
        thresholds = study_thresholds(probabilities, self.config, operating_point)
        given = read_supplied(findings, self.config, probabilities)
        states, claims = settle(
            probabilities,
            flagged=probabilities >= thresholds,  # Eq. 7
            head=head,
            supplied=given,
            labels=finding_labels if self.training else None,
            told_claims=claims,
            config=self.config,
        )
        return StudyFindings(probabilities, thresholds, states, claims, given)

    def fuse_findings(
        self, regions: Tokens | None, view_mask: Tensor, states: Tensor
    ) -> tuple[Tokens | None, Tensor | None]:
        """The regions after ACFF (E_vl), and its loss for each study."""
        if regions is None or self.fusion is None:
            return regions, None
        fused, consistency = self.fusion(regions.states, view_mask, states)
        return Tokens(fused, regions.mask), consistency

    def filter_regions(self, regions: Tokens | None) -> tuple[Tensor | None, Tokens | None]:
        """The filtered regions (E_vs), and their mix with the others, which the decoder reads.

        Eq. 16 mixes in regions that are aligned with the report. A decoder must not see the report that it is to write.
        """
        if regions is None or self.region_filter is None:
            return None, regions
        filtered = self.region_filter(regions.states, regions.mask)
        mixed = self.config.image_mix * filtered + (1 - self.config.image_mix) * regions.states
        return filtered, Tokens(mixed, regions.mask)

    def read_indication(self, context_ids: Tensor | None, features: Tensor) -> Indication | None:
        """The paper's model reads none."""
        if self.context is None and context_ids is not None:
            raise ValueError("this model was not trained to read an indication")
        return None if self.context is None else self.context(context_ids, features)

    def decoder_memory(
        self, image: Tokens | None, indication: Indication | None, found: StudyFindings, denials: Tensor | None
    ) -> Tokens:
        """The paper's decoder reads the image's tokens alone. Those of an indication and of claims follow them."""
        parts = [] if image is None else [image]
        if indication is not None:
            parts.append(indication.tokens)
        if self.claim_tokens is not None and found.claims is not None:
            if denials is None and self.config.deniable:
                denials = allowed_denials(found.probabilities, found.claims, found.given.values, self.config)
            parts.append(self.claim_tokens(found.claims, denials))
        return Tokens.joined(parts)


class AnomalyFusion(nn.Module):
    """Anomaly-aware cross-modal feature fusion (ACFF, section 3.2): tells each region which findings the study has."""

    def __init__(self, config: ADCNetConfig) -> None:
        super().__init__()
        findings, width = len(config.finding_names), config.hidden_size
        self.anomaly_embeddings = nn.Embedding(2 * findings, width)  # row 2i: finding i absent; 2i + 1: present
        self.regions_to_findings = nn.Linear(config.region_grid**2, findings, bias=False)  # W_l
        self.read_anomalies = Attention(config)
        self.inform_regions = Attention(config)

    def forward(self, regions: Tensor, view_mask: Tensor, findings: Tensor) -> tuple[Tensor, Tensor]:
        """Fuse `findings` (batch, findings; boolean) into `regions` (batch, views x regions, width).

        Returns:
            The fused regions, and each study's consistency loss.
        """
        # Eq. 8: a vector for each finding from its state (L_e), and another from the image (V_l).
        rows = 2 * torch.arange(findings.shape[1], device=findings.device) + findings
        anomalies = self.anomaly_embeddings(rows)  # (batch, findings, width)
        views = regions.unflatten(1, (view_mask.shape[1], -1))  # (batch, views, regions, width)
        per_view = self.regions_to_findings(views.mT).mT
        visual = masked_mean(per_view.flatten(2), view_mask).view_as(anomalies)

        # Eq. 9: the image's vectors read the states' (L_va), and the regions read the result (E_vl).
        informed = visual + self.read_anomalies(visual, anomalies)[0]
        fused = regions + self.inform_regions(regions, informed)[0]

        # Eq. 10. Were both sides free to move, they could meet at a constant.
        target = anomalies.detach().float().sigmoid()
        consistency = F.binary_cross_entropy_with_logits(visual.float(), target, reduction="none")
        return fused, consistency.mean((1, 2))


class AdaptiveFilter(nn.Module):
    """The first step of fine-grained regional feature alignment (FRFA, section 3.3): weighs regions, or words."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.hidden = nn.Linear(width, width)
        self.score = nn.Linear(width, 1, bias=False)  # a bias here would cancel in the softmax

    def forward(self, states: Tensor, present: Tensor) -> Tensor:
        # Eq. 11. The weights average 1, so equal ones change nothing.
        scores = self.score(self.hidden(states).relu()).squeeze(-1)
        weights = masked_softmax(scores, present, dim=1) * present.sum(1, keepdim=True)
        return states * weights[..., None]  # Eq. 12


class RegionTokenAlignment(nn.Module):
    """The rest of FRFA, which reads the report. It feeds the contrastive loss (L_c) and never the decoder."""

    def __init__(self, config: ADCNetConfig) -> None:
        super().__init__()
        self.config = config
        self.text_attention = Attention(config)
        self.text_filter = AdaptiveFilter(config.hidden_size)

    def forward(
        self,
        regions: Tensor,
        filtered_regions: Tensor,
        region_mask: Tensor,
        embedded_tokens: Tensor,
        labels: Tensor,
        layout: BatchLayout | None = None,
    ) -> Tensor:
        """The contrastive loss over the global batch. `labels` are the reports' token ids, -100 where padded."""
        layout = layout or BatchLayout.of(labels, self.training)
        # A study without a report gets one token, so that every softmax has a term. It is in no pair.
        token_mask = (labels >= 0) | (torch.arange(labels.shape[1], device=labels.device) == 0)
        tokens = embedded_tokens + self.text_attention(embedded_tokens, mask=key_mask(token_mask))[0]  # E_t, Eq. 5
        filtered_tokens = self.text_filter(tokens, token_mask)  # E_ts, Eq. 11, 12

        # Each process matches its images with every report. Ids are shifted so that all padding is 0.
        padding = layout.length - labels.shape[1]
        reports, mean_tokens, filtered_tokens = layout.gather(
            F.pad((labels + 1).clamp(min=0), (0, padding)),
            masked_mean(tokens, token_mask),
            F.pad(filtered_tokens, (0, 0, 0, padding)),
        )
        cosines = pair_cosines(
            masked_mean(regions, region_mask),
            filtered_regions,
            region_mask,
            mean_tokens,
            filtered_tokens,
            (reports > 0) | (torch.arange(reports.shape[1], device=labels.device) == 0),
            self.config.image_mix,
            self.config.text_mix,
        )
        same_report = (reports[:, None] == reports[None]).all(-1)
        cosines = layout.gather_for_loss(cosines)
        return info_nce(cosines, same_report, self.config.contrastive_temperature, reports[:, 0] > 0)


def pair_cosines(
    mean_region: Tensor,
    filtered_regions: Tensor,
    region_mask: Tensor,
    mean_token: Tensor,
    filtered_tokens: Tensor,
    token_mask: Tensor,
    image_mix: float,
    text_mix: float,
) -> Tensor:
    """Eq. 13 to 17 for every image and report: (images, reports).

    Aligning an image with its own report alone would tell the pair apart even in noise. Each side is averaged
    to one vector before it is normalised, since normalising row by row would undo all the weights.
    """
    # i: image, r: region, j: report, t: token
    width = filtered_regions.shape[-1]
    similarity = torch.einsum("ird,jtd->ijrt", filtered_regions, filtered_tokens) * width**-0.5  # S, Eq. 13
    has_region, has_token = region_mask[:, None, :, None], token_mask[None, :, None, :]

    # Eq. 14: how much each region matters to the report (S_v), and each token to the image (S_t).
    region_weights = (masked_softmax(similarity, has_region, 2) * has_token).sum(3) / has_token.sum(3)
    token_weights = (masked_softmax(similarity, has_token, 3) * has_region).sum(2) / has_region.sum(2)

    # Eq. 15: E_va and E_ta.
    aligned_image = torch.einsum("ijr,ird->ijd", region_weights, filtered_regions)
    aligned_text = torch.einsum("ijt,jtd->ijd", token_weights, filtered_tokens)

    # Eq. 16: E_vf and E_tf.
    image = image_mix * aligned_image + (1 - image_mix) * mean_region[:, None]
    text = text_mix * aligned_text + (1 - text_mix) * mean_token[None]
    return F.cosine_similarity(image.float(), text.float(), dim=-1)  # Eq. 17


def info_nce(cosines: Tensor, same_report: Tensor, temperature: float, has_report: Tensor | None = None) -> Tensor:
    """Eq. 18 and 19, with the pairs on the diagonal. Studies with equal reports are not each other's negatives."""
    pairs = torch.arange(len(cosines), device=cosines.device)
    counted = torch.ones_like(pairs, dtype=torch.bool) if has_report is None else has_report
    no_negative = same_report | ~(counted[:, None] & counted)
    logits = (cosines / temperature).masked_fill(no_negative & (pairs[:, None] != pairs), -torch.inf)
    both_ways = F.cross_entropy(logits, pairs, reduction="sum") + F.cross_entropy(logits.T, pairs, reduction="sum")
    return both_ways / (2 * counted.sum().clamp(min=1))


class LossWeights(nn.Module):
    """Eq. 22: sums named losses with fixed weights, or with weights exp(-s) that pay s for being small."""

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
        layout: BatchLayout | None = None,
        denials: Tensor | None = None,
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
                A model with `claims` also takes a side in place of `True`, or a hedge, as in "possible left".
            region_features: The tower's output, (batch, views, regions, width), in place of `pixel_values`.
            context_ids: The indication's token ids, padded with -100.
            claims: What the report in `labels` claims, in place of the head's claims. `findings` overrule it too.
            denials: What that report may deny, (batch, deniable), in place of what the head rules out.
            side_targets: For the region head, (batch, findings): 0 unknown, 1 left, 2 right, 3 both.
            lateral_views: For the region head, (batch, views): 1 lateral, 0 frontal, -1 unknown.
            layout: The batch's sizes, from radscribe's training. It changes no result, and saves waiting for a GPU.
            text_inputs: As in the base class.
        """
        refuse_unsupported(cache, text_inputs)
        refuse_late_findings(findings, encoder_outputs)
        if layout and isinstance(findings, Tensor):  # training's own, and a check of their values would wait for them
            findings = FindingCodes(findings.float(), torch.zeros_like(findings, dtype=torch.long))
        encoding = encoder_outputs or self.encoder(
            *(pixel_values, view_mask, findings, finding_labels, region_features, context_ids, claims),
            layout=layout,
            denials=denials,
        )
        # Eq. 20 and 21: the decoder, which embeds its words by Eq. 1 to 4, and the text's loss (L_d).
        output = self.decode(
            encoding, decoder_input_ids, labels, cache, use_cache, output_attentions, output_hidden_states
        )
        if labels is not None and output.losses is not None:
            layout = layout or BatchLayout.of(labels, self.training)
            if anomaly := self._anomaly_losses(encoding, finding_labels, side_targets, lateral_views):
                output.losses["anomaly"] = layout.study_mean(torch.stack(anomaly))
            if self.alignment is not None:
                output.losses["contrastive"] = self._contrastive_loss(self.alignment, encoding, labels, layout)
            output.loss = self.total_loss(output.losses)  # Eq. 22
        return output

    def _anomaly_losses(
        self,
        encoding: ADCNetEncoding,
        finding_labels: Tensor | None,
        side_targets: Tensor | None,
        lateral_views: Tensor | None,
    ) -> list[Tensor]:
        """The terms of L_a for each study: Eq. 10, and the label head's loss, which the paper leaves out."""
        losses = [] if encoding.consistency is None else [encoding.consistency]
        if finding_labels is not None and encoding.finding_logits is not None:
            losses.append(label_loss(encoding.finding_logits, finding_labels, self.config))
        return losses + region_head_losses(encoding.side_logits, side_targets, encoding.lateral_logits, lateral_views)

    def _contrastive_loss(
        self, alignment: RegionTokenAlignment, encoding: ADCNetEncoding, labels: Tensor, layout: BatchLayout
    ) -> Tensor:
        assert encoding.regions is not None and encoding.mask is not None  # FRFA needs a decoder that sees the image
        words = self.decoder.embeddings(labels.clamp(min=0))  # E, Eq. 1 to 4
        region_mask = encoding.mask[:, : encoding.regions.shape[1]]
        return alignment(encoding.regions, encoding.filtered_regions, region_mask, words, labels, layout)

    def total_loss(self, losses: dict[str, Tensor]) -> Tensor:
        return self.loss_weights(losses)

    def attention_by_region(self, weights: Tensor, encoding: Any) -> Tensor:
        """The regions' tokens come first. A decoder that reads only claims looks at no region."""
        regions = encoding.region_features.shape[1] * encoding.region_features.shape[2]
        if not self.config.decoder_sees_image:
            return weights.new_zeros(*weights.shape[:2], regions)
        return weights[..., :regions]

    def describe_claims(
        self, encoding: Any, study: int, may_deny: bool = True, may_side: bool = True
    ) -> dict[str, dict[str, Any]]:
        return describe_findings(encoding, study, self.config, may_deny, may_side)

    def rule_outs(self, claims: dict[str, dict[str, Any]], may_deny: bool = True) -> dict[str, bool]:
        """Whether a text may deny each finding and broad statement that has a bound, from `describe_claims`."""
        return rule_outs_of(claims, self.config, may_deny)

    def _init_weights(self, module: nn.Module) -> None:
        context, fusion = self.encoder.context, self.encoder.fusion
        is_probe = module is self.encoder.label_head and self.config.label_grid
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
        elif is_probe or (context and module is context.to_findings):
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
