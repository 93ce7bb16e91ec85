"""The differentiated modality-aware graph of DMHG-LEDS (Eqs. 2-8)."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from merc.models.dmhg_leds.settings import DmhgLedsSettings, EdgeRule
from merc.models.interface import Dialogues
from merc.settings import Modality


def _compute_offsets(batch: Dialogues) -> Tensor:
    """Return the (M, M) matrix whose element [i, j] is j - i."""
    positions = torch.arange(batch.max_length, device=batch.present.device)
    return positions - positions[:, None]


class HeterogeneousGraph(nn.Module):
    """Builder of the normalised adjacency. Row (i, m) holds the incoming edges of node (i, m).

    The paper initialises each edge weight to 1 and gives no parameterisation. Here, edges with the
    same offset and modalities share a weight, so that logits do not depend on the batching.
    """

    def __init__(self, settings: DmhgLedsSettings, modalities: list[Modality]) -> None:
        super().__init__()
        self.settings = settings
        self.modalities = modalities
        self.edge_rules = [getattr(settings, f"{modality}_edges") for modality in modalities]
        self.max_offset = max(1, settings.text_window, settings.past_window, settings.future_window)
        # Indexed by [max_offset + offset, target modality, source modality].
        shape = (2 * self.max_offset + 1, len(modalities), len(modalities))
        self.weights = nn.Parameter(torch.ones(shape), requires_grad=settings.learn_edge_weights)

    def _build_intra_modal_mask(
        self, rule: EdgeRule, offsets: Tensor, nodes: Tensor, batch: Dialogues
    ) -> Tensor:
        """Return the (M, M) or (B, M, M) edge mask of one modality's (N, d) `nodes`."""
        match rule:
            case "window":  # Eq. 2
                edge_mask = offsets.abs() <= self.settings.text_window
            case "similarity":  # Eqs. 3-4
                # Rounding to bfloat16 would flip the edges near the threshold.
                with torch.autocast(nodes.device.type, enabled=False):
                    unit_vectors = batch.pad(F.normalize(nodes, dim=1))
                    cosines = unit_vectors @ unit_vectors.mT
                edge_mask = cosines > self.settings.similarity_threshold
            case "adjacent":  # Eq. 5, in both directions
                edge_mask = offsets.abs() == 1
            case "next":  # Eq. 5, as printed
                edge_mask = offsets == 1
            case "full":
                edge_mask = offsets != 0
        return edge_mask & (offsets != 0)  # Eq. 8 adds the self-loops

    @torch.no_grad()
    def build_edge_mask(self, nodes: Tensor, batch: Dialogues) -> Tensor:
        """Return the (B, M, K, M, K) mask of edges between present (N, K, d) `nodes` (Eq. 7)."""
        settings = self.settings
        present = batch.pad(batch.present)
        offsets = _compute_offsets(batch)
        # Eq. 6
        cross_modal_mask = (offsets >= -settings.past_window) & (offsets <= settings.future_window)
        cross_modal_mask &= settings.cross_modal_edges
        shape = (*present.shape, *present.shape[1:])
        edge_mask = cross_modal_mask[:, None, :, None].expand(shape).clone()
        for k, rule in enumerate(self.edge_rules):
            intra_modal_mask = self._build_intra_modal_mask(rule, offsets, nodes[:, k], batch)
            edge_mask[:, :, k, :, k] = intra_modal_mask
        return edge_mask & present[:, :, :, None, None] & present[:, None, None]

    def _gather_edge_weights(self, batch: Dialogues) -> Tensor:
        """Return the (M, K, M, K) weight of every possible edge."""
        weight_table = self.weights.clone()
        for k, rule in enumerate(self.edge_rules):
            if rule == "similarity":  # these edges share one weight at all offsets
                weight_table[:, k, k] = self.weights[self.max_offset, k, k]
        offsets = _compute_offsets(batch).clamp(-self.max_offset, self.max_offset)
        edge_weights = weight_table.index_select(0, (offsets + self.max_offset).flatten())
        return edge_weights.unflatten(0, offsets.shape).transpose(1, 2)

    def _compute_densities(self, edge_mask: Tensor, batch: Dialogues) -> dict[str, Tensor]:
        """Return the fraction of connected node pairs in each modality with the similarity rule."""
        densities = {}
        for k, rule in enumerate(self.edge_rules):
            if rule == "similarity":
                node_counts = batch.pad(batch.present[:, k]).sum(dim=1)
                pair_count = (node_counts * (node_counts - 1)).sum().clamp(min=1)
                edge_count = edge_mask[:, :, k, :, k].sum()
                densities[f"{self.modalities[k]}_graph_density"] = edge_count / pair_count
        return densities

    def forward(self, nodes: Tensor, batch: Dialogues) -> tuple[Tensor, dict[str, Tensor]]:
        """Compute D^-1/2 (A + I) D^-1/2 (Eq. 8) for the (N, K, d) `nodes`.

        Returns:
            The (B, M * K, M * K) adjacency, and the density of each similarity graph by name.
        """
        edge_mask = self.build_edge_mask(nodes, batch)
        densities = self._compute_densities(edge_mask, batch)
        edge_mask = edge_mask.flatten(3, 4).flatten(1, 2)
        edge_weights = self._gather_edge_weights(batch).reshape(edge_mask.shape[1:])

        self_loop_weights = nodes.new_ones(batch.max_length, len(self.modalities))
        if self.settings.double_text_loop and "text" in self.modalities:
            self_loop_weights[:, self.modalities.index("text")] = 2
        adjacency = edge_weights * edge_mask + self_loop_weights.flatten().diag()

        degrees = edge_mask.sum(dim=2) + 1  # Eq. 8 counts edges instead of summing their weights
        inverse_sqrt_degree = degrees.to(nodes.dtype).rsqrt()
        normalization = inverse_sqrt_degree[:, :, None] * inverse_sqrt_degree[:, None]
        return adjacency * normalization, densities
