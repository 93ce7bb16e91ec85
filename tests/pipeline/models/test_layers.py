"""Packed recurrent layers, compared with running each sequence separately."""

import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from merc.models.layers.sequences import SequenceGRU
from tests.support.batches import make_random_batch


def compute_gradients(output, inputs):
    """Return the gradients of a fixed, non-uniform weighted sum of `output`."""
    weights = torch.arange(output.numel()).view(output.shape).sin()
    return torch.autograd.grad((output * weights).sum(), inputs, materialize_grads=True)


@given(
    lengths=st.lists(st.integers(1, 12), min_size=1, max_size=12),
    seed=st.integers(0, 999),
    missing_rate=st.sampled_from([0, 0.4]),
)
def test_sequence_gru_matches_per_sequence_outputs_and_gradients(lengths, seed, missing_rate):
    batch, _ = make_random_batch(lengths, seed, missing_rate)
    layer = SequenceGRU(4, 4, layer_count=2, dropout=0.0).double()
    features = batch.features["face"].requires_grad_()
    sequence_ids = 3 * batch.dialogue + batch.speaker
    present = batch.present[:, 0]

    # The term 0 * features keeps both results differentiable if no row is present.
    expected = 0 * features
    for sequence_id in sequence_ids[present].unique():
        row_mask = present & (sequence_ids == sequence_id)
        expected[row_mask] = layer.gru(features[row_mask])[0]
    actual = layer(features, sequence_ids, present) + 0 * features

    assert_close(actual, expected)
    inputs = [features, *layer.parameters()]
    assert_close(compute_gradients(actual, inputs), compute_gradients(expected, inputs))


def test_sequence_gru_applies_dropout_between_layers_in_training_only():
    torch.manual_seed(0)
    layer = SequenceGRU(4, 4, layer_count=2, dropout=0.5)
    features = torch.randn(10, 4)
    sequence_ids = torch.arange(10) % 2
    assert not torch.equal(layer(features, sequence_ids), layer(features, sequence_ids))
    layer.eval()
    assert torch.equal(layer(features, sequence_ids), layer(features, sequence_ids))
