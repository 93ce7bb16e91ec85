"""DialogueGCN (Ghosal et al. 2019): a relational graph over a sliding window of utterances.

Equation numbers are the paper's. Edges are stored as (N, window_size) tensors, by their offset.
"""

import torch
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor, nn

from merc.models.interface import Dialogues, Output
from merc.models.layers.attention import AttentionHead, AttentionType
from merc.models.layers.nodes import FeatureConcatenation
from merc.models.layers.sequences import SequenceGRU
from merc.models.settings import (
    MAX_WIDTH,
    Blueprint,
    Dropout,
    ModelSettings,
    OptimizerName,
    override_default,
)
from merc.settings import define_setting


class DialogueGcn(ModelSettings):
    """Hyperparameters of DialogueGCN."""

    width: int = define_setting(
        200,
        "Output size of the context GRU, which is twice the hidden size of the graph layers.",
        gt=0,
        le=MAX_WIDTH,
        multiple_of=2,
    )
    dropout: Dropout = override_default("dropout", 0.4)
    optimizer: OptimizerName = override_default("optimizer", "adam")
    weight_decay: NonNegativeFloat = override_default("weight_decay", 0.0)
    past_window: int = define_setting(
        10, "Number of earlier utterances that each utterance has an edge to.", ge=0, le=200
    )
    future_window: int = define_setting(
        10, "Number of later utterances that each utterance has an edge to.", ge=0, le=200
    )
    speakers: int = define_setting(
        9,
        "Number of speakers per dialogue with distinct relation types; further speakers share "
        "those of the last.",
        ge=1,
        le=100,
    )
    bases: PositiveInt = define_setting(
        30, "Number of basis matrices that the relation weights combine."
    )
    attention: AttentionType = define_setting(
        "none",
        "Attention before the classifier: none, plain (as in the paper) or tanh (as in the "
        "authors' code).",
    )

    def build(self, blueprint: Blueprint) -> nn.Module:
        return DialogueGcnNetwork(self, blueprint)


def _gather_rows(values: Tensor, row_indices: Tensor) -> Tensor:
    """Select rows of the (N, d) `values`, giving (*row_indices.shape, d)."""
    return values.index_select(0, row_indices.flatten()).unflatten(0, row_indices.shape)


def _find_neighbors(batch: Dialogues, offsets: Tensor) -> tuple[Tensor, Tensor]:
    """Return the row index at each of the `offsets` from each utterance, and a mask.

    Both are (N, window_size). The mask is False where the offset is outside the dialogue.
    """
    row_count = len(batch.dialogue)
    unclamped_indices = torch.arange(row_count, device=offsets.device)[:, None] + offsets
    neighbor_indices = unclamped_indices.clamp(0, row_count - 1)
    is_in_bounds = neighbor_indices == unclamped_indices
    is_same_dialogue = batch.dialogue[neighbor_indices] == batch.dialogue[:, None]
    return neighbor_indices, is_in_bounds & is_same_dialogue


class RelationalGraphEncoder(nn.Module):
    """Two graph convolutions. Utterance j has an edge to each i in its window, including itself.

        alpha_ji = softmax_i(g_j W_e g_i)           (Eq. 1)
        h_i = W_0 g_i + sum_j alpha_ji W_r g_j      (Eq. 2)
        h'_i = W_1 h_i + W_2 sum_j h_j              (Eq. 3)

    The relation r is the speaker of j, the speaker of i, and their order in time. Each W_r is a
    linear combination of the matrices in `bases`, with the coefficients in `mixtures`.
    """

    offsets: Tensor

    def __init__(self, settings: DialogueGcn) -> None:
        super().__init__()
        input_size = settings.width
        hidden_size = input_size // 2
        self.speaker_count = settings.speakers
        offsets = torch.arange(-settings.past_window, settings.future_window + 1)
        self.register_buffer("offsets", offsets, persistent=False)
        self.query = nn.Linear(input_size, input_size, bias=False)  # W_e
        self.own = nn.Linear(input_size, hidden_size)  # W_0
        self.bases = nn.Linear(settings.bases * input_size, hidden_size, bias=False)
        self.mixtures = nn.Embedding(2 * self.speaker_count**2, settings.bases)
        bound = self.bases.in_features**-0.5
        nn.init.uniform_(self.mixtures.weight, -bound, bound)
        self.second_own = nn.Linear(hidden_size, hidden_size)  # W_1
        self.second_others = nn.Linear(hidden_size, hidden_size, bias=False)  # W_2

    def forward(self, contexts: Tensor, batch: Dialogues) -> Tensor:
        """Return h', (N, d / 2), for the (N, d) `contexts` g."""
        # Eq. 1
        target_indices, outgoing_mask = _find_neighbors(batch, self.offsets)
        target_contexts = _gather_rows(contexts, target_indices)
        scores = (target_contexts @ self.query(contexts)[:, :, None])[:, :, 0]
        outgoing_weights = scores.masked_fill(~outgoing_mask, -torch.inf).softmax(dim=1)
        source_indices, incoming_mask = _find_neighbors(batch, -self.offsets)
        incoming_weights = outgoing_weights.gather(0, source_indices) * incoming_mask

        # Eq. 2
        speakers = batch.speaker.clamp(max=self.speaker_count - 1)
        speaker_pairs = speakers[source_indices] * self.speaker_count + speakers[:, None]
        relations = 2 * speaker_pairs + (self.offsets <= 0)
        coefficients = self.mixtures(relations) * incoming_weights[:, :, None]
        basis_inputs = coefficients.mT @ _gather_rows(contexts, source_indices)  # (N, bases, d)
        hidden = self.own(contexts) + self.bases(basis_inputs.flatten(1))

        # Eq. 3
        messages = _gather_rows(hidden, source_indices) * incoming_mask[:, :, None]
        return self.second_own(hidden) + self.second_others(messages.sum(dim=1))


class DialogueGcnNetwork(nn.Module):
    """A BiGRU context encoder, a relational graph encoder and an attention classifier."""

    def __init__(self, settings: DialogueGcn, blueprint: Blueprint) -> None:
        super().__init__()
        context_size = settings.width
        graph_size = context_size // 2
        dropout = settings.dropout
        self.join = FeatureConcatenation(blueprint.widths)
        self.gru = SequenceGRU(self.join.output_size, context_size, layer_count=2, dropout=dropout)
        self.graph = RelationalGraphEncoder(settings)
        self.head = AttentionHead(
            context_size + graph_size, graph_size, blueprint.classes, dropout, settings.attention
        )

    def forward(self, batch: Dialogues) -> Output:
        contexts = self.gru(self.join(batch), batch.dialogue)
        graph_features = self.graph(contexts, batch)  # Eqs. 1-3
        return self.head(torch.cat([contexts, graph_features], dim=1), batch)  # Eqs. 4-9
