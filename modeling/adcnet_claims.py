"""What radscribe adds to the paper's ADCNet, in the order of its use.

1. Labels, and the label head's loss.
2. A fitted head on the tower's features, which also says where a finding is.
3. Calibrated probabilities and thresholds, under the word of the caller.
4. Claims: what the decoder is told to state, and what it may deny.
5. The indication.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import initialization as init

from .claim_codes import CERTAINTIES, HEDGED, NO_FINDING, SIDES, ZONES, NamedFindings, finding_codes, point_codes
from .configuration_adcnet import ADCNetConfig
from .layers import EncoderLayer, SinusoidalEmbeddings, Tokens, masked_mean, pool_grid, sent

UNKNOWN = -2  # the label of a finding that a study's source does not record
UNLIKELY, UNSURE, POSSIBLE, LIKELY = range(len(CERTAINTIES))

_HIDDEN = 64
_CHANNEL_DROPOUT = 0.5
_SCORE_GAIN, _PRIOR_GAIN = 3.0, 5.0  # these start at zero, and must move further than the other weights
_LATERAL_WEIGHT = 0.7


class FindingCodes(NamedTuple):
    """The caller's findings, (batch, findings): 1, `HEDGED`, 0 or NaN, and a place in `SIDES` or -1 for none."""

    values: Tensor
    sides: Tensor


Findings = Tensor | NamedFindings | FindingCodes


def label_targets(labels: Tensor, config: ADCNetConfig) -> tuple[Tensor, Tensor]:
    """From labels (1 present, -1 uncertain, 0 or NaN neither, -2 unknown) to targets, and which of those count."""
    uncertain = labels == -1
    present = (labels == 1) | (uncertain & (config.uncertain_policy == "present"))
    return present, ~(uncertain & (config.uncertain_policy == "ignore")) & (labels != UNKNOWN)


def label_loss(logits: Tensor, labels: Tensor, config: ADCNetConfig) -> Tensor:
    """Each study's BCE, weighted so that a finding's present and absent cases count equally over the training set."""
    present, counted = label_targets(labels, config)
    losses = F.binary_cross_entropy_with_logits(logits.float(), present.float(), reduction="none")
    if config.finding_frequencies is not None:
        # The bound keeps one case of a very rare finding from swamping its batch.
        frequency = sent(config.finding_frequencies, losses).clamp(0.01, 0.99)
        losses = losses * 0.5 / torch.where(present, frequency, 1 - frequency)
    return (losses * counted).mean(1)


class HeadOutput(NamedTuple):
    """A label head's logits, (batch, findings). Only a `RegionHead` gives the rest.

    Args:
        side_logits, sides: Of left, right and both, (batch, findings, 3). `sides` are the probabilities.
        maps: (batch, findings, views, regions). They and `sides` are zero without a frontal view.
        lateral_logits: (batch, views), above zero for a lateral view.
    """

    logits: Tensor
    side_logits: Tensor | None = None
    sides: Tensor | None = None
    maps: Tensor | None = None
    lateral_logits: Tensor | None = None


def fitted_head(config: ADCNetConfig, width: int) -> nn.Module:
    """A head on the tower's features, which can be fitted before the rest is trained."""
    if config.region_scorers:
        return RegionHead(config, width)
    return nn.Linear((config.label_grid or 1) ** 2 * width, len(config.finding_names))


def read_fitted_head(head: nn.Module, features: Tensor, view_mask: Tensor, config: ADCNetConfig) -> HeadOutput:
    """`features` are (batch, views, regions, width)."""
    if config.region_scorers:
        return head(features, view_mask)
    return HeadOutput(head(masked_mean(pool_grid(features, config.label_grid or 1).flatten(2), view_mask)))


class RegionScorer(nn.Module):
    """Scores each region of a frontal view. The two lungs share their weights, so each teaches the other."""

    def __init__(self, width: int, grid: int, findings: int) -> None:
        super().__init__()
        self.project = nn.Linear(width, _HIDDEN)
        self.places = nn.Parameter(torch.zeros(grid, grid // 2, _HIDDEN))
        self.neighbours = nn.Conv2d(_HIDDEN, _HIDDEN, 3, padding=1, groups=_HIDDEN)
        self.score = nn.Linear(_HIDDEN, findings)
        self.prior = nn.Parameter(torch.zeros(findings, grid, grid))

    def forward(self, regions: Tensor) -> Tensor:
        """(batch, regions, width) to (batch, findings, grid, grid). A finding's logit is the log-sum-exp of its map."""
        grid = len(self.places)
        regions = regions * F.dropout(torch.ones_like(regions[:, :1]), _CHANNEL_DROPOUT, self.training)
        hidden = self.project(regions).unflatten(1, (grid, grid)) + torch.cat([self.places, self.places.flip(1)], 1)
        hidden = hidden.permute(0, 3, 1, 2)
        hidden = (hidden + self.neighbours(hidden)).relu().permute(0, 2, 3, 1)
        scores = self.score(hidden).permute(0, 3, 1, 2).float()
        return _SCORE_GAIN * scores + _PRIOR_GAIN * self.prior.float() - 2 * math.log(grid)

    def start_from(self, frequencies: Tensor) -> None:
        """Make it give every study each finding's frequency."""
        self.score.weight.data.zero_()
        self.score.bias.data.copy_(frequencies.logit(1e-3) / _SCORE_GAIN)


def lung_logits(scores: Tensor) -> Tensor:
    """Region scores to (..., 2): the patient's left, which is the picture's right half, and then the right."""
    return scores.unflatten(-1, (2, -1)).logsumexp((-3, -1)).flip(-1)


def side_logits(lungs: Tensor, weights: Tensor, offsets: Tensor) -> Tensor:
    """(..., 3): left, right and both. Both sides are likelier the more even the weaker lung shows."""
    lead = weights[0] * (lungs[..., 0] - lungs[..., 1])
    both = weights[1] * lungs.amin(-1) + weights[2] * lungs.amax(-1)
    return torch.stack([lead, -lead, both], dim=-1) + offsets


class RegionHead(nn.Module):
    """A linear probe of the frontal and the lateral view, plus `RegionScorer`s of the frontal one.

    It tells the two kinds of view apart itself, so their order does not matter.
    """

    centre: Tensor
    spread: Tensor

    def __init__(self, config: ADCNetConfig, width: int) -> None:
        super().__init__()
        findings, grid = len(config.finding_names), config.region_grid
        self.signs = [-1.0 if name == NO_FINDING else 1.0 for name in config.finding_names]
        self.probe_grid = config.label_grid or 1
        self.lateral = nn.Linear(width, 1)
        self.register_buffer("centre", torch.zeros(2, grid**2, width))
        self.register_buffer("spread", torch.ones(2, 1, width))
        self.probe = nn.Linear(2 * self.probe_grid**2 * width, findings)
        self.scorers = nn.ModuleList(RegionScorer(width, grid, findings) for _ in range(config.region_scorers))
        self.scorer_weights = nn.Parameter(torch.ones(findings))
        self.side_weights = nn.Parameter(torch.tensor([1.0, 0.0, 0.0]))
        self.side_offsets = nn.Parameter(torch.zeros(findings, 3))

    def reset(self) -> None:
        for layer in (self.lateral, self.probe, *(scorer.get_submodule("score") for scorer in self.scorers)):
            for parameter in layer.parameters():
                init.zeros_(parameter)

    def forward(self, features: Tensor, view_mask: Tensor) -> HeadOutput:
        """`features` are (batch, views, regions, width). Each frontal view is read beside the mean lateral one."""
        means, is_frontal, lateral_logits = self.standard_views(features, view_mask)
        frontal = (features - self.centre[0]) / self.spread[0] * is_frontal[..., None, None]
        pairs = torch.stack([frontal, means[:, 1:].expand_as(frontal)], dim=2).flatten(0, 1)
        scores = torch.stack([scorer(pairs[:, 0]) for scorer in self.scorers])
        lungs = lung_logits(scores).mean(0)
        logits = self.probe(self.probe_input(pairs)).float() + self.scorer_weights.float() * lungs.logsumexp(-1)
        maps = scores.mean(0).flatten(2).softmax(-1)
        logits, lungs, maps = (each.unflatten(0, features.shape[:2]) for each in (logits, lungs, maps))

        # Each finding is taken from the frontal view that shows it best, since a mean would let another view hide it.
        has_frontal = is_frontal.any(1, keepdim=True)
        evidence = logits * sent(self.signs, logits)
        best = evidence.masked_fill((has_frontal & ~is_frontal)[..., None], -torch.inf).argmax(1, keepdim=True)
        lungs = lungs.gather(1, best[..., None].expand(-1, -1, -1, 2)).squeeze(1)
        sides = side_logits(lungs, self.side_weights.float(), self.side_offsets.float())
        return HeadOutput(
            logits=logits.gather(1, best).squeeze(1),
            side_logits=sides,
            sides=sides.softmax(-1) * has_frontal[..., None],
            maps=maps.transpose(1, 2) * is_frontal[:, None, :, None],
            lateral_logits=lateral_logits,
        )

    def standard_views(self, features: Tensor, view_mask: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """How the mean frontal and the mean lateral view differ from the usual ones: (batch, 2, regions, width).

        A kind of view that is missing counts as the usual one. Also gives which views are frontal, and the logits.
        """
        lateral_logits = self.lateral(features.mean(2)).squeeze(-1)
        kinds = torch.stack([lateral_logits <= 0, lateral_logits > 0], dim=1) & view_mask[:, None]
        counts = kinds.sum(2, keepdim=True)
        means = torch.einsum("bkv,bvrw->bkrw", (kinds / counts.clamp(min=1)).to(features.dtype), features)
        return (means - self.centre) / self.spread * (counts > 0)[..., None], kinds[:, 0], lateral_logits

    def probe_input(self, views: Tensor) -> Tensor:
        frontal, lateral = pool_grid(views, self.probe_grid).flatten(2).unbind(1)
        return torch.cat([frontal, _LATERAL_WEIGHT * lateral], dim=1)


def map_heights(maps: Tensor) -> Tensor:
    """(batch, findings): how far down the middle of each finding's maps lies, from -1 at the top to 1."""
    grid = math.isqrt(maps.shape[-1])
    rows = maps.float().unflatten(-1, (grid, grid)).sum((2, 4))
    heights = (2 * torch.arange(grid, device=maps.device) + 1) / grid - 1
    return (rows * heights).sum(-1) / rows.sum(-1).clamp(min=1e-6)


def zone_logits(heights: Tensor, fits: Tensor) -> Tensor:
    """(batch, findings, 4), in the order of `ZONES`. The first stands for any other place, such as a hilum."""
    lean = fits[:, 3] * heights
    level = torch.zeros_like(lean)
    return torch.stack([level, -lean, level, lean], dim=-1) + F.pad(fits[:, :3], (1, 0))


def region_head_losses(
    side_logits: Tensor | None, side_targets: Tensor | None, lateral_logits: Tensor | None, lateral_views: Tensor | None
) -> list[Tensor]:
    """Each study's loss for the findings' sides and for the kinds of view, as far as there are targets."""
    losses = []
    if side_logits is not None and side_targets is not None:
        losses.append(F.cross_entropy(side_logits.mT, side_targets - 1, ignore_index=-1, reduction="none").mean(1))
    if lateral_logits is not None and lateral_views is not None:
        is_known, is_lateral = (lateral_views >= 0).float(), (lateral_views > 0).float()
        views = F.binary_cross_entropy_with_logits(lateral_logits.float(), is_lateral, is_known, reduction="none")
        losses.append(views.sum(1))
    return losses


def calibrated(logits: Tensor, config: ADCNetConfig) -> Tensor:
    """The head's logits as probabilities."""
    logits = logits.float()
    scales, offsets = sent(config.finding_scales or 1.0, logits), sent(config.finding_offsets or 0.0, logits)
    return (logits * scales + offsets).sigmoid()


def study_thresholds(probabilities: Tensor, config: ADCNetConfig, point: str | Tensor | None = None) -> Tensor:
    """(batch, findings). A weak sign counts in a study that looks abnormal as a whole, and not in one that does not.

    Args:
        point: An operating point's name, or its `point_codes`.
    """
    codes = point if isinstance(point, Tensor) else sent(point_codes(point, config), probabilities)
    thresholds, expected = codes[:-1], codes[-1]
    is_finding = sent([name != NO_FINDING for name in config.finding_names], probabilities)
    looks_abnormal = (probabilities * is_finding).sum(1, keepdim=True) >= expected
    return torch.where(looks_abnormal, thresholds, thresholds.clamp(min=config.plain_threshold))


def choose_states(flagged: Tensor, labels: Tensor | None, given: Tensor, config: ADCNetConfig) -> Tensor:
    """Which findings count as present: the caller's word first, then training's labels, then the head's `flagged`."""
    if labels is not None and config.label_source != "predicted":
        present, use_label = label_targets(labels, config)
        if config.label_source == "mix":
            use_label = use_label & (torch.rand(len(labels), 1, device=labels.device) < config.true_label_share)
        flagged = torch.where(use_label, present, flagged)
    states, names = (given > 0) | (given.isnan() & flagged), config.finding_names
    if NO_FINDING in names and any(is_disease := _is_disease(config)):  # unless it is given, it follows from the rest
        normal = names.index(NO_FINDING)
        has_disease = (states & sent(is_disease, states)).any(1)
        states[:, normal] = (given[:, normal] == 1) | (given[:, normal].isnan() & ~has_disease)
    return states


def overrule(states: Tensor, supplied: Findings | None, config: ADCNetConfig) -> Tensor:
    """`states` under the caller's findings."""
    return choose_states(states, None, read_supplied(supplied, config, states.float()).values, config)


def read_supplied(supplied: Findings | None, config: ADCNetConfig, like: Tensor) -> FindingCodes:
    """The caller's findings, shaped as `like`."""
    names, studies = config.finding_names, like.shape[0]
    sides = torch.zeros_like(like, dtype=torch.long)
    if supplied is None:
        return FindingCodes(torch.full_like(like, torch.nan), sides)
    if isinstance(supplied, FindingCodes):
        values, sides = supplied
    elif isinstance(supplied, Tensor):
        if (values := supplied.to(like.device, torch.float32)).shape != (studies, len(names)):
            raise ValueError(f"findings has shape {(*values.shape,)}, not ({studies} studies, {len(names)} findings)")
        if not torch.compiler.is_exporting() and not ((values == 0) | (values == 1) | values.isnan()).all():
            raise ValueError("each finding must be 1 (present), 0 (absent) or NaN (left to the model)")
    else:
        values, sides = (torch.tensor(codes, device=like.device) for codes in finding_codes(supplied, config, studies))
    if config.claims and NO_FINDING in names:  # "No Finding" clears the diseases that are not set themselves
        is_normal, is_disease = (
            values[:, names.index(NO_FINDING), None] == 1,
            sent(_is_disease(config), like, torch.bool),
        )
        values = values.masked_fill(is_normal & is_disease & values.isnan(), 0)
    return FindingCodes(values, sides)


def _is_disease(config: ADCNetConfig) -> list[bool]:
    others = (NO_FINDING, *config.device_findings)
    return [name not in others for name in config.finding_names]


def settle(
    probabilities: Tensor,
    *,
    flagged: Tensor,
    head: HeadOutput,
    supplied: FindingCodes,
    labels: Tensor | None,
    told_claims: Tensor | None,
    config: ADCNetConfig,
) -> tuple[Tensor, Tensor | None]:
    """Which findings count as present, and the claims of a model that makes any.

    The caller's word comes first, then the claims of a training text, then its labels, and then the head's `flagged`.
    """
    if told_claims is not None:
        states = choose_states(told_claims[..., 0] >= POSSIBLE, None, supplied.values, config)
        return states, _overruled_claims(told_claims, supplied)
    if config.deniable:  # such a decoder is told no more than the checker will accept
        flagged = flagged & sent([name not in config.unseen_findings for name in config.finding_names], flagged)
    states = choose_states(flagged, labels, supplied.values, config)
    if not (config.claims or config.operating_points):
        return states, None
    return states, grade(probabilities, head, flagged, states, supplied, config)


def _overruled_claims(claims: Tensor, supplied: FindingCodes) -> Tensor:
    certainty, side, *zone = claims.unbind(-1)
    is_cleared = supplied.values == 0
    certainty = certainty.masked_fill(supplied.values == 1, LIKELY).masked_fill(supplied.values == HEDGED, POSSIBLE)
    certainty = certainty.masked_fill(is_cleared, UNLIKELY)
    side = torch.where(supplied.sides != 0, supplied.sides.clamp(min=0), side).masked_fill(is_cleared, 0)
    return torch.stack([certainty, side, *(each * supplied.values.isnan() for each in zone)], dim=-1)


def grade(
    probabilities: Tensor,
    head: HeadOutput,
    flagged: Tensor,
    states: Tensor,
    supplied: FindingCodes,
    config: ADCNetConfig,
) -> Tensor:
    """(batch, findings, 3): each finding's place in `CERTAINTIES`, in `SIDES` and in `ZONES`.

    Args:
        flagged, states: What the head alone counts as present, and what does after the caller's word.
    """
    given, given_sides = supplied
    is_plain = (given == 1) | (given.isnan() & (probabilities >= config.plain_threshold))
    stated = torch.where(is_plain, LIKELY, POSSIBLE)
    unstated = torch.where((probabilities >= config.doubt_threshold) & given.isnan(), UNSURE, UNLIKELY)
    side = zone = torch.zeros_like(given_sides)
    if head.sides is not None:
        chance, best = head.sides.max(-1)
        learned = set(config.sided_findings) - set(config.unlearned_sides)
        is_sided = sent([name in learned for name in config.finding_names], flagged)
        is_sure = chance >= torch.where(best == 2, config.side_thresholds[1], config.side_thresholds[0])
        side = (best + 1) * (is_sure & is_sided & flagged & (chance > 0))
    side = torch.where(given_sides != 0, given_sides.clamp(min=0), side) * states
    if head.maps is not None and config.zone_fits:
        fits = sent([config.zone_fits.get(name, [0.0] * 4) for name in config.finding_names], probabilities)
        chance, best = zone_logits(map_heights(head.maps), fits).softmax(-1).max(-1)
        is_zoned = sent([name in config.zone_fits for name in config.finding_names], flagged)
        has_map = head.maps.sum((2, 3)) > 0
        zone = best * ((chance >= config.zone_threshold) & is_zoned & has_map & flagged & given.isnan())
    return torch.stack([torch.where(states, stated, unstated), side, zone], dim=-1)


def allowed_denials(probabilities: Tensor, claims: Tensor, given: Tensor, config: ADCNetConfig) -> Tensor:
    """(batch, deniable): what the checker will let a text deny. `rule_outs_of` is the same rule for one study."""
    names, bounds = config.finding_names, config.rule_outs
    is_free, is_cleared = given.isnan(), given == 0
    is_seen = sent([name not in config.unseen_findings for name in names], is_free)
    is_suspected = (claims[..., 0] != UNLIKELY) & (is_seen | ~is_free)
    lowest = sent([bounds.get(name, {}).get("threshold", 0.0) for name in names], probabilities)
    is_ruled_out = is_cleared | (is_free & is_seen & ~is_suspected & (probabilities < lowest))

    # A broad statement with a bound of its own is held to that. Anything else needs each of its findings ruled out.
    groups = [bounds.get(name, {}).get("findings", [name]) for name in config.deniable]
    members = sent([[name in group for name in names] for group in groups], is_free)  # (deniable, findings)
    is_known = sent([set(group) <= set(names) for group in groups], is_free)
    broad = [bounds[name]["threshold"] if name in bounds and name not in names else 0.0 for name in config.deniable]
    limits = sent(broad, probabilities)

    def in_any(marked: Tensor) -> Tensor:
        return (marked[:, None] & members).any(-1)

    chance_of_none = ((1 - probabilities * is_free).clamp(min=1e-12).log()[:, None] * members).sum(-1).exp()
    is_bounded = ~in_any(is_suspected) & (1 - chance_of_none < limits)
    return is_known & ((is_bounded & (limits > 0)) | (~in_any(~is_ruled_out) & (limits == 0)))


class ClaimTokens(nn.Module):
    """A token that holds all that may be denied, and then one for each finding that is to be stated.

    Without `deniable` the first holds nothing, zones are not told, and a finding that is unsure has a token too.
    """

    def __init__(self, config: ADCNetConfig) -> None:
        super().__init__()
        self.is_finding = [name != NO_FINDING for name in config.finding_names]
        self.findings = nn.Embedding(len(config.finding_names), config.hidden_size)
        self.certainties = nn.Embedding(len(CERTAINTIES), config.hidden_size)
        self.sides = nn.Embedding(len(SIDES), config.hidden_size)
        self.zones = nn.Embedding(len(ZONES), config.hidden_size) if config.deniable else None
        self.denials = nn.Embedding(len(config.deniable), config.hidden_size) if config.deniable else None
        self.norm = nn.LayerNorm(config.hidden_size)

    def forward(self, claims: Tensor, denials: Tensor | None) -> Tokens:
        """(batch, 1 + findings) tokens."""
        certainty, side, *zone = claims.unbind(-1)
        names = self.findings(torch.arange(claims.shape[1], device=claims.device))
        tokens = names + self.certainties(certainty) + self.sides(side)
        first = self.certainties(torch.full_like(certainty[:, :1], UNLIKELY))
        has_token = certainty != UNLIKELY
        if self.zones is not None and self.denials is not None and denials is not None:
            tokens = tokens + self.zones(zone[0] if zone else torch.zeros_like(side))
            each = self.denials(torch.arange(denials.shape[1], device=claims.device))
            first = first + ((denials.to(each.dtype) - 0.5) @ each)[:, None].to(first.dtype)
            has_token = certainty >= POSSIBLE
        mask = has_token & sent(self.is_finding, claims, torch.bool)
        mask = torch.cat([torch.ones_like(mask[:, :1]), mask], dim=1)
        return Tokens(self.norm(torch.cat([first, tokens], dim=1)), mask)


class Indication(NamedTuple):
    """Tokens for the decoder, and what the indication adds to each finding's logit."""

    tokens: Tokens
    evidence: Tensor


class ContextEncoder(nn.Module):
    """Reads what was known before the images were made."""

    def __init__(self, config: ADCNetConfig) -> None:
        super().__init__()
        self.config = config
        self.embeddings = SinusoidalEmbeddings(config)
        self.layer = EncoderLayer(config)
        self.norm = nn.LayerNorm(config.hidden_size)
        self.to_findings = nn.Linear(config.hidden_size, len(config.finding_names))

    def forward(self, context_ids: Tensor | None, like: Tensor) -> Indication:
        """Read a batch of indications.

        Args:
            context_ids: (batch, tokens), padded with -100. A study without context has the start token alone.
            like: Any tensor with a row for each study.
        """
        ids = torch.full((like.shape[0], 1), self.config.bos_token_id, device=like.device)
        if context_ids is not None:
            ids = torch.cat([ids, context_ids], dim=1)
        mask = ids >= 0
        tokens = self.norm(self.layer(self.embeddings(ids.clamp(min=0)), mask))
        return Indication(Tokens(tokens, mask), self.to_findings(masked_mean(tokens, mask)))
