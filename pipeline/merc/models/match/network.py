"""The MATCH network, reconstructed from its paper's prose. docs/models.md numbers the equations."""

from torch import Tensor, nn

from merc.models.interface import Dialogues, Output
from merc.models.layers.entities import EntityEncoder
from merc.models.layers.hyperedges import Hyperedges
from merc.models.layers.nodes import ClassificationHead
from merc.models.match.alignment import compute_graph_loss, compute_hyperedge_loss
from merc.models.match.branches import HypergraphBranch, LineGraphBranch
from merc.models.match.settings import MatchSettings
from merc.models.settings import Blueprint


class Match(nn.Module):
    """Entity calibration, followed by a hypergraph branch and a line graph branch."""

    def __init__(self, settings: MatchSettings, blueprint: Blueprint) -> None:
        super().__init__()
        assert blueprint.calibration
        hidden_size = settings.width
        dropout = settings.dropout
        modality_count = len(blueprint.widths)
        self.settings = settings
        self.entities = EntityEncoder(
            blueprint.widths,
            hidden_size,
            dropout,
            speaker_weights=[blueprint.calibration.speaker_weight] * modality_count,
            calibration=blueprint.calibration if settings.calibrate else None,
            text_skip=settings.text_skip,
        )
        self.hypergraph = None
        self.line_graph = None
        node_size = hidden_size
        if settings.hypergraph_fusion:
            self.hypergraph = HypergraphBranch(hidden_size, settings.hypergraph_layers, dropout)
            if settings.line_graph:
                self.line_graph = LineGraphBranch(hidden_size, settings.line_graph_layers, dropout)
                node_size += hidden_size
            if settings.classify_input:
                node_size += hidden_size
        self.head = ClassificationHead(modality_count, node_size, blueprint.classes, dropout)

    def forward(self, batch: Dialogues) -> Output:
        settings = self.settings
        nodes, compute_calibration_losses = self.entities(batch)  # Eqs. 1-10
        if not self.hypergraph:
            return self.head([nodes], batch, compute_calibration_losses)

        hyperedges = Hyperedges(batch, nodes.dtype)
        hypergraph_nodes, last_layer_input = self.hypergraph(nodes, hyperedges)  # Eq. 11
        node_features = [nodes, hypergraph_nodes] if settings.classify_input else [hypergraph_nodes]
        line_graph_nodes = None
        if self.line_graph:
            line_graph_input = nodes if settings.line_graph_source == "input" else hypergraph_nodes
            line_graph_nodes = self.line_graph(line_graph_input, hyperedges)  # Eqs. 12-14
            node_features.append(line_graph_nodes)

        def compute_losses(labels: Tensor) -> dict[str, Tensor]:
            """Return gamma_1 L_cal, gamma_2 L_edge and gamma_3 L_graph (Eq. 22)."""
            temperature = settings.alignment_temperature
            losses = compute_calibration_losses(labels)
            if settings.hyperedge_alignment:
                loss = compute_hyperedge_loss(last_layer_input, hyperedges, temperature)
                losses["hyperedge"] = settings.hyperedge_alignment * loss
            if line_graph_nodes is not None and settings.graph_alignment:
                loss = compute_graph_loss(hypergraph_nodes, line_graph_nodes, batch, temperature)
                losses["graph"] = settings.graph_alignment * loss
            return losses

        return self.head(node_features, batch, compute_losses)  # Eq. 19
