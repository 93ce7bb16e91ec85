"""The context-free baseline."""

from torch import nn
from torch.nn import functional as F

from merc.models.interface import Dialogues, Output
from merc.models.layers.nodes import ModalityProjection, NodeConcatenation
from merc.models.settings import Blueprint, ModelSettings


class Mlp(nn.Module):
    """Multilayer perceptron that classifies each utterance independently of its dialogue."""

    def __init__(self, settings: ModelSettings, blueprint: Blueprint) -> None:
        super().__init__()
        modality_count = len(blueprint.widths)
        self.project = ModalityProjection(blueprint.widths, settings.width)
        self.join = NodeConcatenation(modality_count, settings.width)
        self.dropout = nn.Dropout(settings.dropout)
        self.fuse = nn.Linear(modality_count * settings.width, settings.width)
        self.classify = nn.Linear(settings.width, blueprint.classes)

    def forward(self, batch: Dialogues) -> Output:
        nodes = F.leaky_relu(self.project(batch))
        concatenated = self.join(nodes, batch)
        fused = F.leaky_relu(self.fuse(self.dropout(concatenated)))
        return Output(self.classify(self.dropout(fused)), fused)
