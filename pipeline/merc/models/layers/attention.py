"""Dot-product attention of each utterance over its dialogue."""

from typing import Literal

import torch
from torch import Tensor, nn

from merc.models.interface import Dialogues, Output

AttentionType = Literal["none", "plain", "tanh"]


def attend_over_dialogue(
    queries: Tensor, values: Tensor, batch: Dialogues, tanh_scores: bool = False
) -> Tensor:
    """Return sum_j softmax_j(q_i . v_j) v_j, over the utterances j in the dialogue of each i.

    Args:
        queries: (N, d).
        values: (N, d). They are also the keys.
        batch: The batch that both belong to.
        tanh_scores: Whether to apply tanh to the scores before the softmax.
    """
    padded_values = batch.pad(values)
    scores = batch.pad(queries) @ padded_values.mT
    if tanh_scores:
        scores = scores.tanh()
    key_mask = batch.pad(torch.ones_like(batch.dialogue, dtype=torch.bool))[:, None]
    weights = scores.masked_fill(~key_mask, -torch.inf).softmax(dim=2)
    return batch.unpad(weights @ padded_values)


class AttentionHead(nn.Module):
    """Classifier of DialogueRNN and DialogueGCN: W_2 ReLU(W_1 Attention(W x + b, x)).

    If `attention` is "none", W_1 is applied to x directly.
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        class_count: int,
        dropout: float,
        attention: AttentionType,
    ) -> None:
        super().__init__()
        self.query = None if attention == "none" else nn.Linear(input_size, input_size)
        self.tanh_scores = attention == "tanh"
        self.hidden = nn.Sequential(nn.Linear(input_size, hidden_size), nn.ReLU())
        self.classify = nn.Sequential(nn.Dropout(dropout), nn.Linear(hidden_size, class_count))

    def forward(self, utterances: Tensor, batch: Dialogues) -> Output:
        """Classify the (N, input_size) `utterances`."""
        if self.query:
            queries = self.query(utterances)
            utterances = attend_over_dialogue(queries, utterances, batch, self.tanh_scores)
        embedding = self.hidden(utterances)
        return Output(self.classify(embedding), embedding)
