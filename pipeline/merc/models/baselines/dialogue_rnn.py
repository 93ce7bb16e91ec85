"""DialogueRNN (Majumder et al. 2019): recurrent global, party and emotion states."""

import torch
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor, nn

from merc.models.interface import Dialogues, Output
from merc.models.layers.attention import AttentionHead, AttentionType
from merc.models.layers.nodes import FeatureConcatenation
from merc.models.settings import (
    MAX_WIDTH,
    Blueprint,
    Dropout,
    ModelSettings,
    OptimizerName,
    override_default,
)
from merc.settings import define_setting

# Past global states are stored in blocks, so that appending one does not copy all the others.
HISTORY_BLOCK_STEPS = 256


class DialogueRnn(ModelSettings):
    """Hyperparameters of DialogueRNN."""

    width: int = define_setting(
        150, "Size of the global state and of each party state.", gt=0, le=MAX_WIDTH
    )
    dropout: Dropout = define_setting(
        0.1, "Dropout probability of the recurrent states and the classifier."
    )
    optimizer: OptimizerName = override_default("optimizer", "adam")
    weight_decay: NonNegativeFloat = override_default("weight_decay", 0.00001)
    emotion_width: PositiveInt = define_setting(100, "Size of the emotion state in each direction.")
    emotion_dropout: Dropout = define_setting(
        0.25, "Dropout probability of the concatenated emotion states before the classifier."
    )
    attention: AttentionType = define_setting(
        "none",
        "Attention before the classifier: none, plain (the paper's BiDialogueRNN+Att) or tanh.",
    )

    def build(self, blueprint: Blueprint) -> nn.Module:
        return DialogueRnnNetwork(self, blueprint)


class UtteranceGRUCell(nn.Module):
    """GRU cell whose input is [u; x], for an utterance vector u and a recurrent vector x.

    u does not depend on earlier steps, so the caller applies `of_utterance` to all steps at once.
    """

    def __init__(self, utterance_size: int, hidden_size: int) -> None:
        super().__init__()
        self.of_utterance = nn.Linear(utterance_size, 3 * hidden_size)
        self.of_input = nn.Linear(hidden_size, 3 * hidden_size, bias=False)
        self.of_state = nn.Linear(hidden_size, 3 * hidden_size)

    def forward(self, projected_utterance: Tensor, x: Tensor, state: Tensor) -> Tensor:
        """Return the next (B, d) state. `projected_utterance` is `of_utterance(u)`, (B, 3 d)."""
        gate_size = 2 * state.shape[1]
        input_terms = (projected_utterance + self.of_input(x)).to(state.dtype)
        input_gates, input_candidate = input_terms.split(gate_size, dim=1)
        state_terms = self.of_state(state).to(state.dtype)
        state_gates, state_candidate = state_terms.split(gate_size, dim=1)
        reset_gate, update_gate = (input_gates + state_gates).sigmoid().chunk(2, dim=1)
        candidate = input_candidate.addcmul(reset_gate, state_candidate).tanh()
        return candidate.lerp(state, update_gate)


class GlobalStateHistory:
    """The past global states g_j, in (B, steps, d) blocks of at most HISTORY_BLOCK_STEPS."""

    def __init__(self) -> None:
        self.blocks: list[Tensor] = []

    def append(self, state: Tensor) -> None:
        """Add the (B, d) `state` of the latest step."""
        if self.blocks and self.blocks[-1].shape[1] < HISTORY_BLOCK_STEPS:
            self.blocks[-1] = torch.cat([self.blocks[-1], state[:, None]], dim=1)
        else:
            self.blocks.append(state[:, None])

    def attend(self, query: Tensor) -> Tensor:
        """Return sum_j softmax_j(q . g_j) g_j for the (B, d) `query` q, or zeros if empty."""
        if not self.blocks:
            return torch.zeros_like(query)
        scores = torch.cat([query[:, None] @ block.mT for block in self.blocks], dim=2)
        block_weights = scores.softmax(dim=2).split(HISTORY_BLOCK_STEPS, dim=2)
        block_sums = [
            weights @ block for weights, block in zip(block_weights, self.blocks, strict=True)
        ]
        return sum(block_sums[1:], start=block_sums[0])[:, 0]


class UnidirectionalDialogueRnn(nn.Module):
    """One direction of DialogueRNN. For the utterance u_t, whose speaker has the party state q:

        c_t = Attention(u_t, [g_1, ..., g_(t-1)])    context
        g_t = GRU(g_(t-1), [u_t; q])                 global state
        q = GRU(q, [u_t; c_t])                       party state
        e_t = GRU(e_(t-1), q)                        emotion state

    The party states of the listeners are not updated.
    """

    def __init__(self, input_size: int, settings: DialogueRnn) -> None:
        super().__init__()
        self.hidden_size = settings.width
        self.global_cell = UtteranceGRUCell(input_size, self.hidden_size)
        self.party_cell = UtteranceGRUCell(input_size, self.hidden_size)
        self.query = nn.Linear(input_size, self.hidden_size, bias=False)
        self.emotion_cell = nn.GRUCell(self.hidden_size, settings.emotion_width)
        self.dropout = nn.Dropout(settings.dropout)

    def forward(self, utterances: Tensor, speakers: Tensor, batch: Dialogues) -> Tensor:
        """Return (N, emotion_width) states for (N, input_size) `utterances` and (N,) `speakers`."""
        global_inputs = batch.pad(self.global_cell.of_utterance(utterances)).unbind(dim=1)
        party_inputs = batch.pad(self.party_cell.of_utterance(utterances)).unbind(dim=1)
        queries = batch.pad(self.query(utterances)).unbind(dim=1)
        padded_speakers = batch.pad(speakers)

        speaker_count = int(speakers.max()) + 1
        global_state = utterances.new_zeros(batch.dialogue_count, self.hidden_size)
        party_states = utterances.new_zeros(batch.dialogue_count, speaker_count, self.hidden_size)
        emotion_state = None
        history = GlobalStateHistory()
        emotion_states = []
        for step in range(batch.max_length):
            speaker_index = padded_speakers[:, step, None, None].expand(-1, 1, self.hidden_size)
            party_state = party_states.gather(1, speaker_index)[:, 0]
            context = history.attend(queries[step])

            global_state = self.global_cell(global_inputs[step], party_state, global_state)
            global_state = self.dropout(global_state)
            history.append(global_state)

            party_state = self.dropout(self.party_cell(party_inputs[step], context, party_state))
            party_states = party_states.scatter(1, speaker_index, party_state[:, None])

            emotion_state = self.dropout(self.emotion_cell(party_state, emotion_state))
            emotion_states.append(emotion_state)
        return batch.unpad(torch.stack(emotion_states, dim=1))


class DialogueRnnNetwork(nn.Module):
    """Bidirectional DialogueRNN, followed by an attention classifier."""

    def __init__(self, settings: DialogueRnn, blueprint: Blueprint) -> None:
        super().__init__()
        output_size = 2 * settings.emotion_width
        self.join = FeatureConcatenation(blueprint.widths)
        self.forwards = UnidirectionalDialogueRnn(self.join.output_size, settings)
        self.backwards = UnidirectionalDialogueRnn(self.join.output_size, settings)
        self.dropout = nn.Dropout(settings.emotion_dropout)
        self.head = AttentionHead(
            output_size, output_size, blueprint.classes, settings.dropout, settings.attention
        )

    def forward(self, batch: Dialogues) -> Output:
        utterances = self.join(batch)
        forward_states = self.forwards(utterances, batch.speaker, batch)

        # This permutation reverses each dialogue, and is its own inverse.
        dialogue_ends = torch.searchsorted(batch.dialogue, batch.dialogue, right=True)
        reversal = dialogue_ends - 1 - batch.position
        backward_states = self.backwards(utterances[reversal], batch.speaker[reversal], batch)

        emotion_states = torch.cat([forward_states, backward_states[reversal]], dim=1)
        return self.head(self.dropout(emotion_states), batch)
