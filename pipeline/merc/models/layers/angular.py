"""The angular similarity graph and the GCNII layer, which MMGCN and MM-DFN share."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from merc.models.interface import Dialogues

MAX_COSINE = 0.99999  # the derivative of arccos is infinite at -1 and 1


def build_angular_adjacency(nodes: Tensor, batch: Dialogues) -> Tensor:
    """Return the symmetrically normalised (B, M * K, M * K) adjacency of the (N, K, d) `nodes`.

    Nodes of the same modality or the same utterance are connected with weight 1 - angle / pi.
    """
    modality_count = nodes.shape[1]
    unit_vectors = batch.pad(F.normalize(nodes, dim=2)).flatten(1, 2)
    present = batch.pad(batch.present).flatten(1)

    node_indices = torch.arange(present.shape[1], device=nodes.device)
    utterance_indices = node_indices // modality_count
    modality_indices = node_indices % modality_count
    same_utterance = utterance_indices[:, None] == utterance_indices
    same_modality = modality_indices[:, None] == modality_indices
    edge_mask = (same_utterance | same_modality) & present[:, :, None] & present[:, None]

    with torch.autocast(nodes.device.type, enabled=False):
        cosines = (unit_vectors @ unit_vectors.mT).clamp(-MAX_COSINE, MAX_COSINE)
    edge_weights = (1 - cosines.arccos() / math.pi) * edge_mask
    inverse_sqrt_degree = edge_weights.sum(dim=2).clamp(min=1e-6).rsqrt()
    return edge_weights * inverse_sqrt_degree[:, :, None] * inverse_sqrt_degree[:, None]


class GcniiLayer(nn.Linear):
    """Layer k of GCNII (Chen et al. 2020), applied to the aggregated nodes A H.

        S = (1 - alpha) A H + alpha H_0
        H' = ReLU((1 - beta) S + beta W [A H; H_0]),  beta = log(lambda / k + 1)

    Args:
        hidden_size: The size d of each node.
        layer_number: k, counted from 1.
        alpha: The strength of the initial residual connection.
        lambda_: Sets beta, the weight of the transformed term against the identity mapping.
        concatenate_inputs: If False, W is applied to S instead of [A H; H_0].
    """

    def __init__(
        self,
        hidden_size: int,
        layer_number: int,
        alpha: float,
        lambda_: float,
        concatenate_inputs: bool = True,
    ) -> None:
        input_size = 2 * hidden_size if concatenate_inputs else hidden_size
        super().__init__(input_size, hidden_size, bias=False)
        bound = hidden_size**-0.5
        nn.init.uniform_(self.weight, -bound, bound)
        self.alpha = alpha
        self.beta = math.log(lambda_ / layer_number + 1)
        self.concatenate_inputs = concatenate_inputs

    def forward(self, aggregated: Tensor, h_0: Tensor) -> Tensor:  # type: ignore[override]
        """Return H' from `aggregated` (A H) and `h_0`. All three are (N, K, d)."""
        aggregated = aggregated.to(h_0.dtype)
        support = aggregated.lerp(h_0, self.alpha)
        if self.concatenate_inputs:
            transformed = super().forward(torch.cat([aggregated, h_0], dim=-1))
        else:
            transformed = super().forward(support)
        return support.lerp(transformed.to(h_0.dtype), self.beta).relu()
