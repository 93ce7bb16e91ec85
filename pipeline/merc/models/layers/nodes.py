"""Input layers that turn features into nodes, and output layers that classify the nodes."""

import torch
from torch import Tensor, nn

from merc.models.interface import (
    AuxiliaryLossFunction,
    Dialogues,
    Output,
    skip_auxiliary_losses,
    to_autocast_dtype,
)
from merc.settings import Modality

SPEAKER_EMBEDDING_COUNT = 16


class ModalityProjection(nn.ModuleDict):
    """One linear layer per modality, from its feature dimension to `hidden_size`."""

    def __init__(self, feature_dims: dict[Modality, int], hidden_size: int) -> None:
        super().__init__()
        for modality, feature_dim in feature_dims.items():
            self[modality] = nn.Linear(feature_dim, hidden_size)

    def forward(self, batch: Dialogues) -> Tensor:
        """Return (N, K, d) nodes in the features' dtype, zero where missing."""
        feature_dtype = batch.features[batch.modalities[0]].dtype
        nodes = [self[modality](features) for modality, features in batch.features.items()]
        return batch.masked(torch.stack(nodes, dim=1).to(feature_dtype))


class FeatureConcatenation(nn.Module):
    """Concatenation of all features, with the learned vector `absent` for a missing modality."""

    def __init__(self, feature_dims: dict[Modality, int]) -> None:
        super().__init__()
        self.absent = nn.ParameterList(torch.zeros(size) for size in feature_dims.values())
        self.output_size = sum(feature_dims.values())

    def forward(self, batch: Dialogues) -> Tensor:
        """Return (N, output_size) utterance vectors."""
        imputed = []
        for present, features, placeholder in zip(
            batch.present.T, batch.features.values(), self.absent, strict=True
        ):
            imputed.append(torch.where(present[:, None], features, placeholder))
        return torch.cat(imputed, dim=1)


class SpeakerEmbedding(nn.Embedding):
    """Embedding of a speaker's index in the dialogue. Larger indices share the last vector."""

    def __init__(self, embedding_dim: int) -> None:
        super().__init__(SPEAKER_EMBEDDING_COUNT, embedding_dim)

    def forward(self, speaker_indices: Tensor) -> Tensor:
        return super().forward(speaker_indices.clamp(max=SPEAKER_EMBEDDING_COUNT - 1))


class NodeConcatenation(nn.Module):
    """Concatenation of an utterance's nodes, with the learned vector `absent` for a missing one."""

    def __init__(self, modality_count: int, node_size: int) -> None:
        super().__init__()
        self.absent = nn.Parameter(torch.zeros(modality_count, node_size))

    def forward(self, nodes: Tensor, batch: Dialogues) -> Tensor:
        """Convert (N, K, node_size) `nodes` to (N, K * node_size) utterance vectors."""
        missing_mask = (~batch.present[:, :, None]).to(nodes.dtype)
        imputed = batch.masked(nodes).addcmul(missing_mask, self.absent.to(nodes.dtype))
        return imputed.flatten(1)


class ClassificationHead(nn.Module):
    """Classifier of MMGCN, MM-DFN, M3Net and MATCH (Eq. 19): Linear(ReLU(Dropout(f)))."""

    def __init__(
        self, modality_count: int, node_size: int, class_count: int, dropout: float
    ) -> None:
        super().__init__()
        self.join = NodeConcatenation(modality_count, node_size)
        self.layers = nn.Sequential(
            nn.Dropout(dropout), nn.ReLU(), nn.Linear(modality_count * node_size, class_count)
        )

    def forward(
        self,
        node_features: list[Tensor],
        batch: Dialogues,
        auxiliary_losses: AuxiliaryLossFunction = skip_auxiliary_losses,
    ) -> Output:
        """Classify each utterance from the concatenation f of all its `node_features`.

        Args:
            node_features: (N, K, size) tensors whose sizes sum to `node_size`.
            batch: The batch that they belong to.
            auxiliary_losses: Passed on to the `Output`.
        """
        nodes = torch.cat([to_autocast_dtype(features) for features in node_features], dim=2)
        embedding = self.join(nodes, batch)
        return Output(self.layers(embedding), embedding, auxiliary_losses)
