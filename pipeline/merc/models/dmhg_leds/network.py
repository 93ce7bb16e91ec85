"""The DMHG-LEDS network (Chen et al.). Equation numbers are the paper's.

It is a differentiated modality-aware heterogeneous graph (DMHG), trained with local emotion
difference supervision (LEDS).
"""

from torch import Tensor, nn
from torch.nn import functional as F

from merc.models.dmhg_leds.graph import HeterogeneousGraph
from merc.models.dmhg_leds.leds import DifferenceSupervision
from merc.models.dmhg_leds.settings import DmhgLedsSettings
from merc.models.dmhg_leds.transforms import build_transform
from merc.models.interface import Dialogues, Output, to_autocast_dtype
from merc.models.layers.nodes import ModalityProjection, NodeConcatenation
from merc.models.settings import Blueprint


class PropagationLayer(nn.Module):
    """Residual graph convolution: X + Dropout(KAN(A X W)) (Eqs. 9 and 13)."""

    def __init__(self, settings: DmhgLedsSettings) -> None:
        super().__init__()
        self.convolution = nn.Linear(settings.width, settings.width, bias=False)
        self.transform = build_transform(settings)
        self.dropout = nn.Dropout(settings.dropout)

    def forward(self, nodes: Tensor, adjacency: Tensor, batch: Dialogues) -> Tensor:
        """Update the (N, K, d) `nodes` X with the normalised (B, M * K, M * K) `adjacency` A."""
        aggregated = batch.aggregate(adjacency, self.convolution(nodes))  # Eq. 9
        return nodes + self.dropout(self.transform(aggregated))  # Eq. 13


class DmhgLeds(nn.Module):
    """Graph layers over the nodes of a dialogue, with an emotion head and a pair head."""

    def __init__(self, settings: DmhgLedsSettings, blueprint: Blueprint) -> None:
        super().__init__()
        hidden_size = settings.width
        modalities = list(blueprint.widths)
        self.settings = settings
        self.project = ModalityProjection(blueprint.widths, hidden_size)
        self.dropout = nn.Dropout(settings.dropout)
        self.graph = HeterogeneousGraph(settings, modalities)
        # DmhgLedsSettings selects these parameters by the prefix "layers." for their learning rate.
        self.layers = nn.ModuleList(PropagationLayer(settings) for _ in range(settings.depth))
        self.join = NodeConcatenation(len(modalities), hidden_size)
        self.fuse = nn.Linear(len(modalities) * hidden_size, hidden_size)
        self.classify = nn.Linear(hidden_size, blueprint.classes)
        self.fuse_for_pairs = None
        if not settings.share_fusion:
            self.fuse_for_pairs = nn.Linear(len(modalities) * hidden_size, hidden_size)
        self.differences = DifferenceSupervision(settings)

    def forward(self, batch: Dialogues) -> Output:
        projected = F.leaky_relu(self.project(batch))
        # The graph is built before dropout, which would randomise the similarity edges.
        adjacency, diagnostics = self.graph(projected, batch)
        adjacency = to_autocast_dtype(adjacency)
        nodes = self.dropout(projected)  # Eq. 1
        for layer in self.layers:
            nodes = layer(nodes, adjacency, batch)
        concatenated = self.join(nodes, batch)
        fused = F.leaky_relu(self.fuse(concatenated))  # Eq. 22
        logits = self.classify(fused)  # Eq. 23

        def compute_losses(labels: Tensor) -> dict[str, Tensor]:
            if not self.settings.difference_weight:
                return {}
            pair_inputs = fused
            if self.fuse_for_pairs:
                pair_inputs = F.leaky_relu(self.fuse_for_pairs(concatenated))  # Eq. 14
            pair_inputs = pair_inputs.to(concatenated.dtype)
            diagnostics["gate_spread"] = self.differences.compute_gate_spread(pair_inputs, labels)
            difference_loss = self.differences(pair_inputs, batch, labels)
            return {"difference": self.settings.difference_weight * difference_loss}  # Eq. 25

        return Output(logits, fused, compute_losses, diagnostics)
