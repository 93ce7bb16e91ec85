"""MATCH's hypergraph branch (Eq. 11) and line graph branch (Eqs. 12-14), in closed form."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from merc.models.layers.hyperedges import Hyperedges


class GraphBranch(nn.Module):
    """Base class with one weight matrix per layer, and dropout between layers."""

    def __init__(self, hidden_size: int, layer_count: int, dropout: float) -> None:
        super().__init__()
        self.maps = nn.ModuleList(
            nn.Linear(hidden_size, hidden_size, bias=False) for _ in range(layer_count)
        )
        self.dropout = nn.Dropout(dropout)


class HypergraphBranch(GraphBranch):
    """Layers of LeakyReLU(Dv^-1 H De^-1 H^T X W), where H is the incidence matrix (Eq. 11)."""

    def forward(self, nodes: Tensor, hyperedges: Hyperedges) -> tuple[Tensor, Tensor]:
        """Return the last layer's output X_H, and its input for Eq. 15. All are (N, K, d)."""
        layer_input = nodes
        for index, linear in enumerate(self.maps):
            layer_input = self.dropout(nodes) if index > 0 else nodes
            propagated = hyperedges.propagate(layer_input)
            nodes = F.leaky_relu(linear(propagated)).to(layer_input.dtype)
        return nodes, layer_input


def propagate_on_line_graph(
    utterance_copies: Tensor, modality_copies: Tensor, hyperedges: Hyperedges
) -> tuple[Tensor, Tensor]:
    """Compute D^-1/2 (A + 2 I) D^-1/2 Y, where A is the adjacency of the line graph (Eq. 13).

    Y has one copy of each node for each of its two hyperedges. Two copies are adjacent if they
    share the node or the hyperedge, so a copy's degree is its hyperedge's size plus 2.

    Args:
        utterance_copies: The (N, K, d) copies in the utterance hyperedges.
        modality_copies: The (N, K, d) copies in the modality hyperedges.
        hyperedges: The hypergraph of the batch.

    Returns:
        The propagated `utterance_copies` and `modality_copies`.
    """
    utterance_inverse_degree = 1 / (hyperedges.utterance_size + 2)
    modality_inverse_degree = 1 / (hyperedges.modality_size + 2)
    cross_weight = (utterance_inverse_degree * modality_inverse_degree).sqrt()
    utterance_sums = utterance_copies + hyperedges.sum_over_utterance(utterance_copies)
    modality_sums = modality_copies + hyperedges.sum_over_modality(modality_copies)
    return (
        (utterance_sums * utterance_inverse_degree).addcmul(cross_weight, modality_copies),
        (modality_sums * modality_inverse_degree).addcmul(cross_weight, utterance_copies),
    )


class LineGraphBranch(GraphBranch):
    """Layers of LeakyReLU(D^-1/2 (A + 2 I) D^-1/2 Y V) on the line graph (Eqs. 12-14)."""

    def forward(self, nodes: Tensor, hyperedges: Hyperedges) -> Tensor:
        """Return X_L, (N, K, d), for the (N, K, d) `nodes`."""
        # Eq. 12
        utterance_copies = nodes
        modality_copies = nodes
        # Eq. 13
        for index, linear in enumerate(self.maps):
            if index > 0:
                utterance_copies = self.dropout(utterance_copies)
                modality_copies = self.dropout(modality_copies)
            utterance_copies, modality_copies = propagate_on_line_graph(
                utterance_copies, modality_copies, hyperedges
            )
            utterance_copies = F.leaky_relu(linear(utterance_copies)).to(nodes.dtype)
            modality_copies = F.leaky_relu(linear(modality_copies)).to(nodes.dtype)
        # Eq. 14: each copy's weight is proportional to the reciprocal of its hyperedge's size.
        total_size = hyperedges.modality_size + hyperedges.utterance_size
        utterance_weight = hyperedges.modality_size / total_size
        return torch.lerp(modality_copies, utterance_copies, utterance_weight)
