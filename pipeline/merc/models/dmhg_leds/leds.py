"""Entropy-gated local emotion difference supervision, or LEDS (Eqs. 15-21).

P is the number of utterance pairs (i, j).
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from merc.models.dmhg_leds.settings import UNSEGMENTED, DmhgLedsSettings
from merc.models.interface import UNLABELLED, Dialogues, compute_masked_mean


def build_local_pairs(
    batch: Dialogues, labels: Tensor, segment_length: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Pair each utterance i with every utterance j of its segment, including itself.

    Args:
        batch: The dialogues, each of which is cut into consecutive segments.
        labels: (N,) class indices, or UNLABELLED.
        segment_length: omega, in utterances, or UNSEGMENTED.

    Returns:
        The (P,) row indices of i, those of j, and a (P,) mask. The mask is False if j is past the
        end of the dialogue, or if either utterance is unlabelled.
    """
    if segment_length == UNSEGMENTED or segment_length > batch.max_length:
        segment_length = batch.max_length
    row_indices = torch.arange(len(labels), device=labels.device)
    segment_starts = row_indices - batch.position % segment_length
    segment_offsets = torch.arange(segment_length, device=labels.device)

    rows_i = row_indices[:, None].expand(-1, segment_length).flatten()
    unclamped_rows_j = (segment_starts[:, None] + segment_offsets).flatten()
    rows_j = unclamped_rows_j.clamp(max=len(labels) - 1)

    is_in_bounds = rows_j == unclamped_rows_j
    is_same_dialogue = batch.dialogue[rows_i] == batch.dialogue[rows_j]
    is_labelled = labels != UNLABELLED
    pair_mask = is_in_bounds & is_same_dialogue & is_labelled[rows_i] & is_labelled[rows_j]
    return rows_i, rows_j, pair_mask


def compute_entropy(fused: Tensor) -> Tensor:
    """Return the (N,) entropy H of p = softmax(f) for the (N, d) `fused` vectors f (Eqs. 15-16)."""
    probabilities = fused.softmax(dim=1)
    return -(probabilities * (probabilities + 1e-10).log()).sum(dim=1)


class DifferenceSupervision(nn.Module):
    """Auxiliary classifier of whether two nearby utterances have different labels.

    In each method, `fused` holds the (N, d) utterance vectors f of Eq. 14, and `rows_i` and
    `rows_j` hold the (P,) row indices of the pairs.
    """

    def __init__(self, settings: DmhgLedsSettings) -> None:
        super().__init__()
        self.settings = settings
        self.head = nn.Linear(2 * settings.width, 2)

    def compute_gates(self, fused: Tensor, rows_i: Tensor, rows_j: Tensor) -> Tensor:
        """Return the (P,) gates g_ij = sigmoid(tanh((H_i + H_j) / 2)) (Eq. 17)."""
        if self.settings.gate == "none":
            return fused.new_ones(len(rows_i))
        entropy = compute_entropy(fused)
        if self.settings.gate == "normalised_entropy":
            entropy = entropy / math.log(fused.shape[1])
        return ((entropy[rows_i] + entropy[rows_j]) / 2).tanh().sigmoid()

    def compute_pair_logits(self, fused: Tensor, rows_i: Tensor, rows_j: Tensor) -> Tensor:
        """Return W g_ij [f_i; f_j] + b, the (P, 2) logits of (same, different) (Eqs. 18-19)."""
        gates = self.compute_gates(fused, rows_i, rows_j)[:, None]
        if self.settings.pair_head == "interaction":
            gated_i = gates * fused.index_select(0, rows_i)
            gated_j = gates * fused.index_select(0, rows_j)
            return self.head(torch.cat([(gated_i - gated_j).abs(), gated_i * gated_j], dim=1))
        # W [f_i; f_j] = W_i f_i + W_j f_j, which avoids building a (P, 2 d) tensor.
        weight_i, weight_j = self.head.weight.chunk(2, dim=1)
        logits_i = F.linear(fused, weight_i).index_select(0, rows_i)
        logits_j = F.linear(fused, weight_j).index_select(0, rows_j)
        return gates * (logits_i + logits_j) + self.head.bias

    def compute_gate_spread(self, fused: Tensor, labels: Tensor) -> Tensor:
        """Return the largest minus the smallest gate among the labelled pairs."""
        # The gate is monotonic in H_i + H_j, so both extremes are at pairs with i = j.
        row_indices = torch.arange(len(fused), device=fused.device)
        gates = self.compute_gates(fused.detach(), row_indices, row_indices)
        is_unlabelled = labels == UNLABELLED
        return gates.masked_fill(is_unlabelled, 0).max() - gates.masked_fill(is_unlabelled, 1).min()

    def forward(self, fused: Tensor, batch: Dialogues, labels: Tensor) -> Tensor:
        """Return the mean cross-entropy of the pair logits against y_i != y_j (Eqs. 20-21)."""
        rows_i, rows_j, pair_mask = build_local_pairs(batch, labels, self.settings.segment)
        logits = self.compute_pair_logits(fused, rows_i, rows_j)
        targets = (labels[rows_i] != labels[rows_j]).long()
        return compute_masked_mean(F.cross_entropy(logits, targets, reduction="none"), pair_mask)
