"""MMGCN (Hu et al. 2021): a deep graph convolutional network over a dialogue's modalities."""

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import nn

from merc.models.interface import Dialogues, Output
from merc.models.layers.angular import GcniiLayer, build_angular_adjacency
from merc.models.layers.nodes import ClassificationHead, ModalityProjection, SpeakerEmbedding
from merc.models.layers.sequences import SequenceLSTM
from merc.models.settings import (
    MAX_WIDTH,
    Blueprint,
    Dropout,
    ModelSettings,
    OptimizerName,
    override_default,
)
from merc.settings import UnitFraction, define_setting


class Mmgcn(ModelSettings):
    """Hyperparameters of MMGCN."""

    width: int = define_setting(
        200,
        "Hidden size of the encoder, which is twice that of the graph layers.",
        gt=0,
        le=MAX_WIDTH,
        multiple_of=2,
    )
    dropout: Dropout = override_default("dropout", 0.4)
    optimizer: OptimizerName = override_default("optimizer", "adam")
    weight_decay: NonNegativeFloat = override_default("weight_decay", 0.00003)
    depth: PositiveInt = define_setting(4, "Number of GCNII layers.")
    initial_share: UnitFraction = define_setting(
        0.1, "Weight of the initial residual connection in each GCNII layer (alpha)."
    )
    identity_decay: PositiveFloat = define_setting(
        0.5, "MMGCN's eta: layer k gives its linear transform the weight log(eta / k + 1)."
    )

    def build(self, blueprint: Blueprint) -> nn.Module:
        return MmgcnNetwork(self, blueprint)


class MmgcnNetwork(nn.Module):
    """A BiLSTM text encoder, followed by GCNII layers on the angular similarity graph."""

    def __init__(self, settings: Mmgcn, blueprint: Blueprint) -> None:
        super().__init__()
        hidden_size = settings.width
        graph_size = hidden_size // 2
        dropout = settings.dropout
        self.project = ModalityProjection(blueprint.widths, hidden_size)
        self.text_lstm = None
        if "text" in blueprint.widths:
            self.text_lstm = SequenceLSTM(hidden_size, hidden_size, layer_count=2, dropout=dropout)
        self.speakers = SpeakerEmbedding(hidden_size)
        self.dropout = nn.Dropout(dropout)
        self.narrow = nn.Linear(hidden_size, graph_size)
        self.layers = nn.ModuleList(
            GcniiLayer(graph_size, layer_number, settings.initial_share, settings.identity_decay)
            for layer_number in range(1, settings.depth + 1)
        )
        self.head = ClassificationHead(
            len(blueprint.widths), hidden_size + graph_size, blueprint.classes, dropout
        )

    def forward(self, batch: Dialogues) -> Output:
        modality_nodes = list(self.project(batch).unbind(dim=1))
        if self.text_lstm:
            text_index = batch.modalities.index("text")
            text_context = self.text_lstm(
                modality_nodes[text_index], batch.dialogue, batch.present[:, text_index]
            )
            modality_nodes[text_index] = text_context + self.speakers(batch.speaker)
        nodes = torch.stack(modality_nodes, dim=1)
        adjacency = build_angular_adjacency(nodes, batch)

        nodes = self.dropout(nodes)
        h_0 = self.narrow(nodes).relu().to(nodes.dtype)
        hidden = h_0
        for layer in self.layers:
            aggregated = batch.aggregate(adjacency, self.dropout(hidden))
            hidden = layer(aggregated, h_0)
        return self.head([nodes, self.dropout(hidden)], batch)
