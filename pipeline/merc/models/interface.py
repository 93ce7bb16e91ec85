"""Input and output types of every model.

Tensor shapes throughout `merc.models` use these dimensions:

    N: utterances in the batch
    B: dialogues in the batch
    M: utterances in the longest dialogue
    K: modalities
    C: classes
    d: hidden size, which is the setting `width`

A node is one modality of one utterance.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import torch
from torch import Tensor

from merc.settings import Modality

UNLABELLED = -1
# Maps (N,) labels to weighted scalar losses by name.
AuxiliaryLossFunction = Callable[[Tensor], dict[str, Tensor]]


@dataclass(frozen=True)
class Dialogues:
    """A batch without labels. Each dialogue's utterances are contiguous and in time order.

    Attributes:
        features: Standardised (N, feature_dim) vectors by modality, zero where missing.
        present: (N, K) mask that is False for missing nodes.
        speaker: (N,) speaker indices, in order of first appearance within each dialogue.
        dialogue: (N,) ascending dialogue indices, like PyTorch Geometric's `batch` vector.
        dialogue_count: B, the number of dialogues.
        max_length: M, the number of utterances in the longest dialogue.
    """

    features: dict[Modality, Tensor]
    present: Tensor
    speaker: Tensor
    dialogue: Tensor
    dialogue_count: int
    max_length: int

    @property
    def modalities(self) -> list[Modality]:
        """The modalities, in the order of the K dimension."""
        return list(self.features)

    @cached_property
    def position(self) -> Tensor:
        """The (N,) index of each utterance within its dialogue."""
        row_indices = torch.arange(len(self.dialogue), device=self.dialogue.device)
        return row_indices - torch.searchsorted(self.dialogue, self.dialogue)

    @property
    def global_speaker_id(self) -> Tensor:
        """The (N,) speaker IDs, which are distinct across dialogues and not consecutive."""
        return self.dialogue * len(self.dialogue) + self.speaker

    @cached_property
    def _padded_indices(self) -> Tensor:
        """The (N,) index of each utterance in the flattened (B * M) padded batch."""
        return self.dialogue * self.max_length + self.position

    def pad(self, values: Tensor) -> Tensor:
        """Convert (N, ...) values to (B, M, ...), with zeros after the end of each dialogue."""
        padded = values.new_zeros(self.dialogue_count * self.max_length, *values.shape[1:])
        padded.index_copy_(0, self._padded_indices, values)
        return padded.unflatten(0, (self.dialogue_count, -1))

    def unpad(self, padded: Tensor) -> Tensor:
        """Convert (B, M, ...) values to (N, ...) by dropping the padding."""
        return padded.flatten(0, 1).index_select(0, self._padded_indices)

    def masked(self, nodes: Tensor) -> Tensor:
        """Return the (N, K, d) `nodes` with the missing ones set to zero."""
        return nodes * self.present[:, :, None].to(nodes.dtype)

    def aggregate(self, adjacency: Tensor, nodes: Tensor) -> Tensor:
        """Multiply a (B, M * K, M * K) `adjacency` by the (N, K, d) `nodes`, giving (N, K, d)."""
        padded = self.pad(nodes)
        aggregated = adjacency @ padded.flatten(1, 2)
        return self.unpad(aggregated.view(padded.shape))

    def sum_by_dialogue(self, values: Tensor) -> Tensor:
        """Sum (N, ...) values over each dialogue, giving (B, ...)."""
        trailing_dims = [1] * (values.dim() - 1)
        index = self.dialogue.view(-1, *trailing_dims).expand_as(values)
        sums = values.new_zeros(self.dialogue_count, *values.shape[1:])
        return sums.scatter_add_(0, index, values)

    def broadcast_to_utterances(self, dialogue_values: Tensor) -> Tensor:
        """Repeat (B, ...) values for each utterance of their dialogue, giving (N, ...)."""
        return dialogue_values.index_select(0, self.dialogue)


def skip_auxiliary_losses(labels: Tensor) -> dict[str, Tensor]:
    """Return no losses, for a model that trains on the classification loss only."""
    return {}


@dataclass(frozen=True)
class Output:
    """The result of a forward pass.

    Attributes:
        logits: (N, C) unnormalised class scores.
        embedding: (N, embedding_dim) input of the classifier.
        auxiliary_losses: Maps the (N,) labels to weighted losses by name. It is a model's only
            access to labels, and is called after `logits` is computed.
        diagnostics: Scalars by name, which are logged in the training history.
    """

    logits: Tensor
    embedding: Tensor
    auxiliary_losses: AuxiliaryLossFunction = skip_auxiliary_losses
    diagnostics: dict[str, Tensor] = field(default_factory=dict)


def to_autocast_dtype(values: Tensor) -> Tensor:
    """Cast `values` to the autocast dtype, if autocast is enabled on their device.

    A matrix product would cast them anyway. Casting first makes padding and copying cheaper.
    """
    device_type = values.device.type
    if not torch.is_autocast_enabled(device_type):
        return values
    return values.to(torch.get_autocast_dtype(device_type))


def compute_masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    """Return the mean of `values` where `mask` is True, or 0 if it is False everywhere."""
    return torch.where(mask, values, 0).sum() / mask.sum().clamp(min=1)
