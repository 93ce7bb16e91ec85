"""MATCH's conversational entity calibration (Eqs. 4-8), for one stream of nodes."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from merc.models.interface import UNLABELLED, Dialogues, compute_masked_mean, to_autocast_dtype
from merc.models.settings import CalibrationSettings

MASKED_SCORE = -1e4  # finite, because softmax over a row of -inf gives NaN
# Longer dialogues are scored in blocks of this length, with gradient checkpointing.
MAX_BLOCK_UTTERANCES = 400


def normalize_l2(vectors: Tensor) -> Tensor:
    """Return x / max(|x|, 1e-8) along the last dimension.

    `F.normalize` is equivalent, but its backward pass takes twice as long.
    """
    squared_norms = (vectors * vectors).sum(dim=-1, keepdim=True)
    return vectors * squared_norms.clamp(min=1e-16).rsqrt()


def enhance_with_text(
    nodes: Tensor, batch: Dialogues, temperature: float, residual: bool
) -> Tensor:
    """Apply the text-guided enhancement (Eq. 4) to the audio and face nodes.

        g[i, m] = e[i, m] + sum_j softmax_j(cos(e[i, text], e[j, m]) / tau_1) e[j, m]

    Args:
        nodes: e, (N, K, d).
        batch: The batch that `nodes` belongs to.
        temperature: tau_1.
        residual: Whether to keep the first term, e[i, m].

    Returns:
        g, (N, K, d). Text nodes and utterances without text are unchanged.
    """
    if "text" not in batch.modalities or len(batch.modalities) == 1:
        return nodes
    text_index = batch.modalities.index("text")
    keys = batch.pad(to_autocast_dtype(normalize_l2(nodes))).transpose(1, 2)  # (B, K, M, d)
    values = batch.pad(to_autocast_dtype(nodes)).transpose(1, 2)
    scores = keys[:, text_index, None] @ keys.mT / temperature
    key_mask = batch.pad(batch.present).mT[:, :, None]
    weights = scores.masked_fill(~key_mask, MASKED_SCORE).softmax(dim=-1)
    attended = batch.unpad((weights @ values).transpose(1, 2))

    has_text = batch.present[:, text_index, None]
    update_mask = (batch.present & has_text).to(nodes.dtype)[:, :, None]
    update_mask[:, text_index].zero_()
    if not residual:
        nodes = nodes * (1 - update_mask)
    return nodes.addcmul(update_mask, attended.to(nodes.dtype))


def _wrap_with_checkpointing(function: Callable[..., Any], batch: Dialogues) -> Callable[..., Any]:
    """Add gradient checkpointing to `function` if a dialogue exceeds MAX_BLOCK_UTTERANCES."""
    if batch.max_length > MAX_BLOCK_UTTERANCES and torch.is_grad_enabled():
        return partial(checkpoint, function, use_reentrant=False)
    return function


class PairMasks:
    """Masks over the pairs of an anchor node and any node of the same dialogue.

    Each mask broadcasts to (B, R, K, M, K), where R is the length of `anchor_positions`.
    """

    def __init__(self, batch: Dialogues, anchor_positions: slice) -> None:
        self.batch = batch
        self.anchor_positions = anchor_positions
        device = batch.present.device
        positions = torch.arange(batch.max_length, device=device)
        self.same_utterance = self._compare_padded(positions[None])
        self.same_modality = torch.eye(len(batch.modalities), device=device).bool()[:, None]

    def _compare_padded(self, padded: Tensor) -> Tensor:
        """Return the mask of pairs whose utterances have equal (B, M) `padded` values."""
        anchor_values = padded[:, self.anchor_positions, None, None, None]
        return anchor_values == padded[:, None, None, :, None]

    def compute_equality_mask(self, values: Tensor) -> Tensor:
        """Return the mask of pairs whose (N,) `values` are equal and not UNLABELLED."""
        padded = self.batch.pad(values)
        return self._compare_padded(padded) & (padded != UNLABELLED)[:, None, None, :, None]

    def compute_candidate_mask(self) -> Tensor:
        """Return the mask of pairs of two distinct nodes that are both present."""
        present = self.batch.pad(self.batch.present)
        both_present = present[:, self.anchor_positions, :, None, None] & present[:, None, None]
        return both_present & ~(self.same_utterance & self.same_modality)


def compute_contrastive_loss(
    projections: Tensor,
    select_positives: Callable[[PairMasks], Tensor],
    batch: Dialogues,
    temperature: float,
) -> Tensor:
    """Compute a contrastive loss (Eq. 6 or 7) between the nodes of each dialogue.

        S[x, x'] = cos(q[x], q[x']) / tau
        L = mean_x (logsumexp_{x' != x} S[x, x'] - mean_{x+ in Pos(x)} S[x, x+])

    Anchors x without positives are skipped.

    Args:
        projections: q, (N, K, d).
        select_positives: Returns the mask Pos for a block of anchors.
        batch: The batch that `projections` belongs to.
        temperature: tau.
    """
    unit_vectors = batch.pad(to_autocast_dtype(normalize_l2(projections)))

    def compute_anchor_losses(anchor_positions: slice) -> tuple[Tensor, Tensor]:
        pair_masks = PairMasks(batch, anchor_positions)
        candidate_mask = pair_masks.compute_candidate_mask()
        positive_mask = select_positives(pair_masks) & candidate_mask
        candidate_mask = candidate_mask.flatten(3, 4).flatten(1, 2)  # (B, R * K, M * K)
        positive_mask = positive_mask.flatten(3, 4).flatten(1, 2)

        anchors = unit_vectors[:, anchor_positions].flatten(1, 2)
        cosines = anchors @ unit_vectors.flatten(1, 2).mT
        scores = cosines.to(projections.dtype) / temperature
        positive_counts = positive_mask.sum(dim=2)
        positive_sums = torch.where(positive_mask, scores, 0).sum(dim=2)
        positive_means = positive_sums / positive_counts.clamp(min=1)
        log_normalizers = scores.masked_fill(~candidate_mask, MASKED_SCORE).logsumexp(dim=2)
        return log_normalizers - positive_means, positive_counts > 0

    compute_block = _wrap_with_checkpointing(compute_anchor_losses, batch)
    block_losses = []
    block_masks = []
    for start in range(0, batch.max_length, MAX_BLOCK_UTTERANCES):
        anchor_losses, has_positives = compute_block(slice(start, start + MAX_BLOCK_UTTERANCES))
        block_losses.append(anchor_losses)
        block_masks.append(has_positives)
    return compute_masked_mean(torch.cat(block_losses, dim=1), torch.cat(block_masks, dim=1))


def _build_projector(hidden_size: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Linear(hidden_size, hidden_size), nn.ReLU(), nn.Linear(hidden_size, hidden_size)
    )


class EntityCalibration(nn.Module):
    """Calibration of the utterance stream or the speaker stream (Eqs. 4-8).

    z = sqrt(d) unit(unit(g) + n),  n ~ N(0, rho^2 / d) in training, and else 0  (Eq. 5)
    cal(e) = z + P_mod(z) + P_ctx(z)                                             (Eq. 8)
    """

    def __init__(
        self, hidden_size: int, settings: CalibrationSettings, is_speaker_stream: bool
    ) -> None:
        super().__init__()
        self.settings = settings
        self.is_speaker_stream = is_speaker_stream
        self.modality_projector = _build_projector(hidden_size)
        self.context_projector = _build_projector(hidden_size)
        self.combine = None
        if settings.combine == "concatenate":
            self.combine = nn.Linear(3 * hidden_size, hidden_size)

    def _project_nodes(self, nodes: Tensor, batch: Dialogues) -> tuple[Tensor, Tensor, Tensor]:
        """Return z, P_mod(z) and P_ctx(z), each (N, K, d)."""
        settings = self.settings
        sqrt_d = math.sqrt(nodes.shape[-1])
        enhanced = enhance_with_text(nodes, batch, settings.text_temperature, settings.residual)
        unit_vectors = normalize_l2(enhanced)
        if self.training and settings.noise:
            noise = torch.randn_like(unit_vectors)
            unit_vectors = normalize_l2(unit_vectors.add(noise, alpha=settings.noise / sqrt_d))
        z = sqrt_d * unit_vectors  # Eq. 5
        projector_input = to_autocast_dtype(z)
        modality_projections = self.modality_projector(projector_input).to(z.dtype)
        context_projections = self.context_projector(projector_input).to(z.dtype)
        return z, modality_projections, context_projections

    def _select_modality_positives(self, pair_masks: PairMasks, labels: Tensor) -> Tensor:
        """Return the mask Pos_mod of Eq. 6."""
        if self.settings.positives == "label":
            return pair_masks.same_modality & pair_masks.compute_equality_mask(labels)
        return pair_masks.same_modality

    def _select_context_positives(self, pair_masks: PairMasks) -> Tensor:
        """Return the mask Pos_ctx of Eq. 7."""
        if self.settings.positives == "speaker" and self.is_speaker_stream:
            same_context = pair_masks.compute_equality_mask(pair_masks.batch.speaker)
        else:
            same_context = pair_masks.same_utterance
        return same_context & ~pair_masks.same_modality

    def forward(self, nodes: Tensor, batch: Dialogues) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
        """Calibrate the (N, K, d) `nodes`.

        Returns:
            The calibrated (N, K, d) nodes, and a function from the (N,) labels to L_mod + L_ctx.
        """
        settings = self.settings
        project_nodes = _wrap_with_checkpointing(self._project_nodes, batch)
        z, modality_projections, context_projections = project_nodes(nodes, batch)
        if self.combine:
            concatenated = torch.cat([z, modality_projections, context_projections], dim=2)
            calibrated = self.combine(concatenated).to(z.dtype)
        else:
            calibrated = z + modality_projections + context_projections  # Eq. 8

        def compute_loss(labels: Tensor) -> Tensor:
            modality_loss = compute_contrastive_loss(  # Eq. 6
                modality_projections,
                partial(self._select_modality_positives, labels=labels),
                batch,
                settings.modality_temperature,
            )
            context_loss = compute_contrastive_loss(  # Eq. 7
                context_projections,
                self._select_context_positives,
                batch,
                settings.context_temperature,
            )
            return modality_loss + context_loss

        return batch.masked(calibrated), compute_loss
