"""DialogueCRN (Hu, Wei and Huai 2021): multi-turn reasoning over situation and speaker contexts."""

import torch
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt
from torch import Tensor, nn

from merc.models.interface import Dialogues, Output
from merc.models.layers.attention import attend_over_dialogue
from merc.models.layers.nodes import FeatureConcatenation
from merc.models.layers.sequences import SequenceLSTM
from merc.models.settings import (
    MAX_WIDTH,
    Blueprint,
    Dropout,
    ModelSettings,
    OptimizerName,
    override_default,
)
from merc.settings import define_setting


class DialogueCrn(ModelSettings):
    """Hyperparameters of DialogueCRN."""

    width: int = define_setting(
        256,
        "Size of a context vector, summed over both LSTM directions.",
        gt=0,
        le=MAX_WIDTH,
        multiple_of=2,
    )
    dropout: Dropout = override_default("dropout", 0.2)
    optimizer: OptimizerName = override_default("optimizer", "adam")
    weight_decay: NonNegativeFloat = override_default("weight_decay", 0.0002)
    lstm_layers: PositiveInt = define_setting(1, "Number of layers of each context LSTM.")
    situation_turns: NonNegativeInt = define_setting(
        1, "Number of reasoning turns over the situation-level context."
    )
    speaker_turns: NonNegativeInt = define_setting(
        1, "Number of reasoning turns over the speaker-level context."
    )

    def build(self, blueprint: Blueprint) -> nn.Module:
        return DialogueCrnNetwork(self, blueprint)


class ReasoningModule(nn.Module):
    """`turn_count` iterations of h = LSTM(q) and q = [h; Attention(h, contexts)]."""

    def __init__(self, hidden_size: int, turn_count: int) -> None:
        super().__init__()
        self.turn_count = turn_count
        self.memory = nn.LSTMCell(2 * hidden_size, hidden_size) if turn_count else nn.Identity()

    def forward(self, queries: Tensor, contexts: Tensor, batch: Dialogues) -> Tensor:
        """Update the (N, 2 d) `queries` q by attending over the (N, d) `contexts`."""
        lstm_state = None
        for _ in range(self.turn_count):
            lstm_state = self.memory(queries, lstm_state)
            hidden = lstm_state[0]
            retrieved = attend_over_dialogue(hidden, contexts, batch)
            queries = torch.cat([hidden, retrieved], dim=1)
        return queries


class DialogueCrnNetwork(nn.Module):
    """One BiLSTM and one reasoning module for each of the two context levels."""

    def __init__(self, settings: DialogueCrn, blueprint: Blueprint) -> None:
        super().__init__()
        hidden_size = settings.width
        dropout = settings.dropout
        self.join = FeatureConcatenation(blueprint.widths)
        input_size = self.join.output_size
        self.speaker_lstm = SequenceLSTM(input_size, hidden_size, settings.lstm_layers, dropout)
        self.situation_lstm = SequenceLSTM(input_size, hidden_size, settings.lstm_layers, dropout)
        self.query = nn.Linear(hidden_size, 2 * hidden_size)
        self.about_speakers = ReasoningModule(hidden_size, settings.speaker_turns)
        self.about_situation = ReasoningModule(hidden_size, settings.situation_turns)
        self.classify = nn.Sequential(
            nn.ReLU(), nn.Dropout(dropout), nn.Linear(4 * hidden_size, blueprint.classes)
        )

    def forward(self, batch: Dialogues) -> Output:
        utterances = self.join(batch)
        speaker_contexts = self.speaker_lstm(utterances, batch.global_speaker_id)
        situation_contexts = self.situation_lstm(utterances, batch.dialogue)

        speaker_queries = self.query(speaker_contexts)
        speaker_features = self.about_speakers(speaker_queries, speaker_contexts, batch)
        situation_queries = self.query(situation_contexts)
        situation_features = self.about_situation(situation_queries, situation_contexts, batch)

        embedding = torch.cat([speaker_features, situation_features], dim=1)
        return Output(self.classify(embedding), embedding)
