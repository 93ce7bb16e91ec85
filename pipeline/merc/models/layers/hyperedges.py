"""The conversation hypergraph of M3Net and MATCH, without an explicit incidence matrix.

Each node belongs to two hyperedges: its utterance, and its modality within the dialogue. A product
with the incidence matrix H therefore reduces to a sum over K and a sum over each dialogue.
"""

import torch
from torch import Tensor

from merc.models.interface import Dialogues


class Hyperedges:
    """The utterance and modality hyperedges over the present nodes of a batch.

    Attributes:
        utterance_size: (N, 1, 1) size of each utterance's hyperedge, at least 1.
        modality_size: (N, K, 1) size of each node's modality hyperedge, at least 1.
        modality_node_count: (B, K, 1) size of each modality hyperedge, which may be 0.
    """

    def __init__(self, batch: Dialogues, dtype: torch.dtype) -> None:
        self.batch = batch
        present = batch.present[:, :, None].to(dtype)
        self.utterance_size = present.sum(dim=1, keepdim=True).clamp(min=1)
        self.modality_node_count = batch.sum_by_dialogue(present)
        self.modality_size = batch.broadcast_to_utterances(self.modality_node_count).clamp(min=1)

    def sum_over_utterance(self, nodes: Tensor) -> Tensor:
        """Sum the (N, K, d) `nodes` over each utterance hyperedge, giving (N, 1, d)."""
        return self.batch.masked(nodes).sum(dim=1, keepdim=True)

    def sum_over_modality(self, nodes: Tensor) -> Tensor:
        """Replace each of the (N, K, d) `nodes` with the sum over its modality hyperedge."""
        sums = self.batch.sum_by_dialogue(self.batch.masked(nodes))
        return self.batch.broadcast_to_utterances(sums)

    def compute_modality_means(self, nodes: Tensor) -> Tensor:
        """Average the (N, K, d) `nodes` over each modality hyperedge, giving (B, K, d)."""
        sums = self.batch.sum_by_dialogue(self.batch.masked(nodes))
        return sums / self.modality_node_count.clamp(min=1)

    def propagate(self, nodes: Tensor) -> Tensor:
        """Return Dv^-1 H De^-1 H^T X for the (N, K, d) `nodes` X. Every node has degree 2."""
        utterance_means = self.sum_over_utterance(nodes) / self.utterance_size
        modality_means = self.batch.broadcast_to_utterances(self.compute_modality_means(nodes))
        return (utterance_means + modality_means) / 2
