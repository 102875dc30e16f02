"""Anomaly-aware cross-modal feature fusion (ACFF): tells each image region which findings the study has."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .attention import Attention
from .configuration_adcnet import ADCNetConfig
from .pooling import masked_mean


class AnomalyFusion(nn.Module):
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
            The fused regions (E_vl), and each study's consistency loss (Eq. 10).
        """
        rows = 2 * torch.arange(findings.shape[1], device=findings.device) + findings
        anomalies = self.anomaly_embeddings(rows)  # L_e: (batch, findings, width)

        views = regions.unflatten(1, (view_mask.shape[1], -1))  # (batch, views, regions, width)
        per_view = self.regions_to_findings(views.mT).mT
        visual = masked_mean(per_view.flatten(2), view_mask).view_as(anomalies)  # V_l

        informed = visual + self.read_anomalies(visual, anomalies)[0]  # L_va
        fused = regions + self.inform_regions(regions, informed)[0]

        target = anomalies.detach().float().sigmoid()  # were both sides free, they could meet at a constant
        consistency = F.binary_cross_entropy_with_logits(visual.float(), target, reduction="none")
        return fused, consistency.mean((1, 2))
