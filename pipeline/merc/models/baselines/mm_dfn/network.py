"""MM-DFN (Hu et al. 2022): MMGCN's graph, with an LSTM gate between the GCNII layers."""

from torch import Tensor, nn

from merc.models.baselines.mm_dfn.settings import MmDfnSettings
from merc.models.interface import Dialogues, Output
from merc.models.layers.angular import GcniiLayer, build_angular_adjacency
from merc.models.layers.entities import EntityEncoder
from merc.models.layers.nodes import ClassificationHead
from merc.models.settings import Blueprint


class DynamicFusion(nn.Module):
    """Layers of H + Dropout(GCNII(A LSTM(H), H_0)). The LSTM's time steps are the layers."""

    def __init__(self, settings: MmDfnSettings, hidden_size: int) -> None:
        super().__init__()
        self.memory = nn.LSTMCell(hidden_size, hidden_size)
        self.maps = nn.ModuleList(
            GcniiLayer(
                hidden_size,
                layer_number,
                alpha=settings.initial_share,
                lambda_=settings.identity_decay,
                concatenate_inputs=settings.joined_map,
            )
            for layer_number in range(1, settings.depth + 1)
        )
        self.dropout = nn.Dropout(settings.dropout)

    def forward(self, h_0: Tensor, adjacency: Tensor, batch: Dialogues) -> Tensor:
        """Propagate the (N, K, hidden_size) nodes `h_0` over the (B, M * K, M * K) `adjacency`."""
        nodes = self.dropout(h_0)
        lstm_state = None
        for layer in self.maps:
            lstm_state = self.memory(nodes.flatten(0, 1), lstm_state)
            aggregated = batch.aggregate(adjacency, lstm_state[0].view_as(nodes))
            nodes = nodes + self.dropout(layer(aggregated, h_0))
        return nodes


class MmDfn(nn.Module):
    """A node encoder, followed by dynamic fusion on the angular similarity graph."""

    def __init__(self, settings: MmDfnSettings, blueprint: Blueprint) -> None:
        super().__init__()
        hidden_size = settings.width
        graph_size = hidden_size // 2
        dropout = settings.dropout
        speaker_weights = [
            getattr(settings, f"{modality}_speaker_weight") for modality in blueprint.widths
        ]
        self.entities = EntityEncoder(
            blueprint.widths,
            hidden_size,
            dropout,
            speaker_weights,
            blueprint.calibration,
            speaker_layer_count=settings.speaker_layers,
            speaker_reads_context=settings.speaker_reads_context,
        )
        self.narrow = nn.Sequential(
            nn.Dropout(dropout), nn.Linear(hidden_size, graph_size), nn.ReLU()
        )
        self.fusion = DynamicFusion(settings, graph_size)
        self.head = ClassificationHead(
            len(blueprint.widths), hidden_size + graph_size, blueprint.classes, dropout
        )

    def forward(self, batch: Dialogues) -> Output:
        nodes, compute_losses = self.entities(batch)
        # The head also needs the output of the dropout, so `narrow` is applied layer by layer.
        dropout, linear, relu = self.narrow
        dropped_nodes = dropout(nodes)
        h_0 = relu(linear(dropped_nodes)).to(nodes.dtype)
        fused_nodes = self.fusion(h_0, build_angular_adjacency(nodes, batch), batch)
        return self.head([dropped_nodes, fused_nodes], batch, compute_losses)
