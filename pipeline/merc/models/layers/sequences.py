"""Bidirectional recurrent networks over the interleaved sequences of a flat batch."""

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence, pack_sequence


def _pack_row_indices(sequence_ids: Tensor, present: Tensor) -> PackedSequence:
    """Group the indices of the `present` rows by `sequence_ids`, and pack them on the CPU."""
    row_indices = present.cpu().nonzero()[:, 0]
    sorted_ids, order = sequence_ids.cpu()[row_indices].sort(stable=True)
    _, lengths = sorted_ids.unique_consecutive(return_counts=True)
    sequences = row_indices[order].split(lengths.tolist())
    # Unlike `enforce_sorted=False`, this sort is stable, so the dropout masks are reproducible.
    return pack_sequence(sorted(sequences, key=len, reverse=True))


def run_bidirectional_rnn(
    rnn: nn.GRU | nn.LSTM, inputs: Tensor, sequence_ids: Tensor, present: Tensor | None = None
) -> Tensor:
    """Run `rnn` over each sequence separately, without autocast.

    Args:
        rnn: A bidirectional network.
        inputs: (row_count, input_size).
        sequence_ids: (row_count,). Rows with the same ID form one sequence, in row order.
        present: (row_count,) mask that is False for rows to skip, or None to use all rows.

    Returns:
        The last layer's (row_count, 2 * rnn.hidden_size) states, zero in the skipped rows.
    """
    if present is None:
        present = torch.ones_like(sequence_ids, dtype=torch.bool)
    outputs = inputs.new_zeros(len(inputs), 2 * rnn.hidden_size)
    if not present.any():
        return outputs
    packed_indices = _pack_row_indices(sequence_ids, present)
    row_indices = packed_indices.data.to(inputs.device)
    packed_inputs = PackedSequence(inputs.index_select(0, row_indices), packed_indices.batch_sizes)
    with torch.autocast(inputs.device.type, enabled=False):
        packed_outputs, _ = rnn(packed_inputs)
        return outputs.index_copy(0, row_indices, packed_outputs.data)


class SequenceGRU(nn.Module):
    """Bidirectional GRU with `output_size / 2` units per direction and dropout between layers."""

    def __init__(self, input_size: int, output_size: int, layer_count: int, dropout: float) -> None:
        super().__init__()
        self.gru = nn.GRU(
            input_size,
            output_size // 2,
            layer_count,
            dropout=dropout if layer_count > 1 else 0.0,
            bidirectional=True,
        )

    def forward(
        self, inputs: Tensor, sequence_ids: Tensor, present: Tensor | None = None
    ) -> Tensor:
        """Return (row_count, output_size) states. See `run_bidirectional_rnn` for the arguments."""
        return run_bidirectional_rnn(self.gru, inputs, sequence_ids, present)


class SequenceLSTM(nn.Module):
    """Bidirectional LSTM with `output_size / 2` units per direction and dropout between layers."""

    def __init__(self, input_size: int, output_size: int, layer_count: int, dropout: float) -> None:
        super().__init__()
        self.lstm = nn.LSTM(
            input_size,
            output_size // 2,
            layer_count,
            dropout=dropout if layer_count > 1 else 0.0,
            bidirectional=True,
        )

    def forward(
        self, inputs: Tensor, sequence_ids: Tensor, present: Tensor | None = None
    ) -> Tensor:
        """Return (row_count, output_size) states. See `run_bidirectional_rnn` for the arguments."""
        return run_bidirectional_rnn(self.lstm, inputs, sequence_ids, present)
