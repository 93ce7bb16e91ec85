"""DMHG-LEDS, compared with dense and loop-based implementations of the paper's equations."""

import itertools
import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F
from torch.testing import assert_close

from merc.hardware import Runtime
from merc.models.dmhg_leds.leds import build_local_pairs
from merc.models.dmhg_leds.network import PropagationLayer
from merc.models.dmhg_leds.transforms import ChebyshevKAN, FourierKAN
from merc.models.settings import Blueprint
from merc.training.trainer import Trainer
from tests.support.batches import (
    BATCH_FEATURE_DIMS,
    CLASS_COUNT,
    DEFAULT_PARAMS,
    build_small_model,
    list_present_nodes,
    make_random_batch,
    select_dialogue,
)

TEXT, AUDIO, FACE = range(3)
GRAPH_OVERRIDES = (
    "dmhg_leds.text_window=2",
    "dmhg_leds.past_window=1",
    "dmhg_leds.future_window=3",
    "dmhg_leds.similarity_threshold=0.2",
)


def build_reference_adjacency(graph, vectors, node_ids):
    """Return the normalised adjacency (Eqs. 2-8) for GRAPH_OVERRIDES."""
    adjacency = torch.eye(len(node_ids), dtype=torch.float64)
    for row, column in itertools.permutations(range(len(node_ids)), 2):
        i, target_modality = node_ids[row]
        j, source_modality = node_ids[column]
        offset = j - i
        if target_modality != source_modality:
            is_edge = -1 <= offset <= 3
        elif target_modality == TEXT:
            is_edge = abs(offset) <= 2
        elif target_modality == AUDIO:
            is_edge = abs(offset) == 1
        else:
            is_edge = torch.cosine_similarity(vectors[row], vectors[column], 0) > 0.2
            offset = 0  # similarity edges share one weight
        if is_edge:
            weight = graph.weights[graph.max_offset + offset, target_modality, source_modality]
            adjacency[row, column] = weight
    inverse_sqrt_degree = (adjacency != 0).sum(1).double().rsqrt().diag()
    return inverse_sqrt_degree @ adjacency @ inverse_sqrt_degree


def apply_reference_kan(layer, x):
    """Apply Eqs. 10-12 with the identity T_n(z) = cos(n arccos(z))."""
    z = x.clamp(-1, 1).tanh()
    coefficients = [layer.constant, *layer.weight.unbind(1)[1:]]
    polynomial = sum(torch.cos(n * z.arccos()) @ c.T for n, c in enumerate(coefficients))
    return x.tanh() @ layer.weight[:, 0].T + polynomial + layer.bias


def compute_reference_nodes(model, batch):
    """Return the concatenated (N, K * d) output of the graph layers, for a single dialogue."""
    node_ids = list_present_nodes(batch)
    nodes = model.join.absent.repeat(len(batch.present), 1, 1)
    if not node_ids:
        return nodes.flatten(1)
    projected = []
    for row, modality_index in node_ids:
        modality = batch.modalities[modality_index]
        projected.append(model.project[modality](batch.features[modality][row]))
    hidden = F.leaky_relu(torch.stack(projected))
    adjacency = build_reference_adjacency(model.graph, hidden, node_ids)
    for layer in model.layers:
        aggregated = adjacency @ hidden @ layer.convolution.weight.T
        hidden = hidden + apply_reference_kan(layer.transform, aggregated)
    nodes[batch.present] = hidden
    return nodes.flatten(1)


def compute_reference_pair_losses(model, fused, labels, segment_length):
    """Return the loss of each utterance pair (Eqs. 15-21), for a single dialogue."""
    probabilities = fused.softmax(1)
    entropy = -(probabilities * torch.log(probabilities + 1e-10)).sum(1)
    losses = []
    for i, j in itertools.product(range(len(fused)), repeat=2):
        is_same_segment = segment_length == -1 or i // segment_length == j // segment_length
        if is_same_segment and labels[i] >= 0 and labels[j] >= 0:
            gate = torch.sigmoid(torch.tanh((entropy[i] + entropy[j]) / 2))
            logits = model.differences.head(torch.cat([gate * fused[i], gate * fused[j]]))
            losses.append(-logits.softmax(0)[int(labels[i] != labels[j])].log())
    return losses


@given(
    lengths=st.lists(st.integers(1, 7), min_size=1, max_size=3),
    seed=st.integers(0, 999),
    missing_rate=st.sampled_from([0, 0.3]),
    segment_length=st.sampled_from([-1, 1, 3]),
)
@torch.no_grad()
def test_logits_and_loss_match_dense_formulas(lengths, seed, missing_rate, segment_length):
    model = build_small_model("dmhg_leds", *GRAPH_OVERRIDES, f"dmhg_leds.segment={segment_length}")
    batch, labels = make_random_batch(lengths, seed, missing_rate)
    expected_logits = []
    pair_losses = []
    for index, dialogue_labels in enumerate(labels.split(lengths)):
        nodes = compute_reference_nodes(model, select_dialogue(batch, index))
        expected_logits.append(model.classify(F.leaky_relu(model.fuse(nodes))))
        fused = F.leaky_relu(model.fuse_for_pairs(nodes))
        pair_losses += compute_reference_pair_losses(model, fused, dialogue_labels, segment_length)
    expected_loss = 0.4 * float(sum(pair_losses)) / max(1, len(pair_losses))

    output = model(batch)
    assert_close(output.logits, torch.cat(expected_logits))
    assert output.auxiliary_losses(labels)["difference"].item() == pytest.approx(expected_loss)


@pytest.mark.parametrize("transform", ["chebyshev_kan", "mlp", "transformer_ffn", "fourier_kan"])
def test_only_graph_layers_have_the_reduced_learning_rate(transform):
    overrides = {"learning_rate": 0.5, "graph_rate_share": 0.25, "transform": transform, "width": 8}
    config = DEFAULT_PARAMS.merge_values({"dmhg_leds": overrides}).resolve_training_config(
        "dmhg_leds"
    )
    trainer = Trainer(
        config, Blueprint(BATCH_FEATURE_DIMS, CLASS_COUNT, None), Runtime("cpu", False)
    )

    # Selecting the layers by type makes this fail if the name prefix no longer matches them.
    expected_rates = dict.fromkeys(trainer.model.parameters(), 0.5)
    for module in trainer.model.modules():
        if isinstance(module, PropagationLayer):
            expected_rates.update(dict.fromkeys(module.parameters(), 0.125))

    groups = trainer.optimizer.param_groups
    assert sorted(group["lr"] for group in groups) == [0.125, 0.5]
    actual_rates = {parameter: group["lr"] for group in groups for parameter in group["params"]}
    for name, parameter in trainer.model.named_parameters():
        assert actual_rates[parameter] == expected_rates[parameter], name


@pytest.mark.parametrize("order", [1, 2, 7])
def test_chebyshev_kan_matches_reference_outputs_gradients_and_parameter_count(order):
    torch.manual_seed(0)
    layer = ChebyshevKAN(6, order, init_std=0.5).double()
    x = (1.5 * torch.randn(20, 3, 6, dtype=torch.float64)).requires_grad_()
    actual = layer(x)
    expected = apply_reference_kan(layer, x)
    assert_close(actual, expected)
    inputs = [x, *layer.parameters()]
    assert_close(
        torch.autograd.grad(actual.sin().sum(), inputs),
        torch.autograd.grad(expected.sin().sum(), inputs),
    )
    assert sum(parameter.numel() for parameter in layer.parameters()) == (order + 2) * 6**2 + 6


@pytest.mark.parametrize("order", [1, 4, 7])
def test_bfloat16_chebyshev_kan_matches_reference_outputs_and_gradients(order):
    torch.manual_seed(0)
    layer = ChebyshevKAN(6, order, init_std=0.5)
    x = (1.5 * torch.randn(40, 3, 6)).bfloat16()
    x = x.masked_fill(x.abs() == 1, 0).requires_grad_()  # the clamp is not differentiable at 1
    with torch.autocast("cpu"):
        output = layer(x).float()
    reference_output = apply_reference_kan(layer, x.float())

    inputs = [x, *layer.parameters()]
    grad_output = torch.randn_like(output)
    results = [output, *torch.autograd.grad(output, inputs, grad_output)]
    references = [reference_output, *torch.autograd.grad(reference_output, inputs, grad_output)]
    for actual, expected in zip(results, references, strict=True):
        assert (actual - expected).norm() < 0.01 * expected.norm()


def test_fourier_kan_matches_fourier_series():
    layer = FourierKAN(3, order=3, init_std=1.0).double()
    x = torch.randn(5, 3, dtype=torch.float64)
    cosine_weights, sine_weights = layer.linear.weight.view(3, 3, 2, 2).unbind(2)
    expected = layer.linear.bias
    for index, frequency in enumerate([1, 2]):
        expected = expected + torch.cos(frequency * x) @ cosine_weights[:, :, index].T
        expected = expected + torch.sin(frequency * x) @ sine_weights[:, :, index].T
    assert_close(layer(x), expected)


@pytest.mark.parametrize(
    ("segment_length", "expected_count"), [(3, 9 + 9 + 1 + 4), (-1, 49 + 4), (1, 9)]
)
def test_pair_count_is_the_sum_of_squared_segment_lengths(segment_length, expected_count):
    batch, labels = make_random_batch([7, 2])
    _, _, pair_mask = build_local_pairs(batch, labels.abs(), segment_length)
    assert pair_mask.sum() == expected_count


def build_edge_mask(*overrides, batch=None):
    """Return the (M, K, M, K) edge mask of `batch`, by default a complete dialogue of length 6."""
    if batch is None:
        batch, _ = make_random_batch([6], missing_rate=0)
    model = build_small_model("dmhg_leds", *GRAPH_OVERRIDES, *overrides)
    return model.graph.build_edge_mask(model.project(batch), batch)[0]


@pytest.mark.parametrize(("modality", "index"), [("text", TEXT), ("audio", AUDIO), ("face", FACE)])
def test_full_edge_rule_changes_only_its_modality(modality, index):
    expected = build_edge_mask()
    assert expected[:, index, :, index].sum() < 30
    expected[:, index, :, index] = ~torch.eye(6, dtype=torch.bool)
    assert torch.equal(build_edge_mask(f"dmhg_leds.{modality}_edges=full"), expected)


def test_disabling_cross_modal_edges_keeps_the_intra_modal_edges():
    same_modality = torch.eye(3, dtype=torch.bool)[None, :, None]
    expected = build_edge_mask() & same_modality
    assert torch.equal(build_edge_mask("dmhg_leds.cross_modal_edges=false"), expected)


def test_window_edge_rule_uses_the_text_window_for_every_modality():
    text_edges = build_edge_mask()[:, TEXT, :, TEXT]
    edge_mask = build_edge_mask("dmhg_leds.audio_edges=window", "dmhg_leds.face_edges=window")
    for index in (TEXT, AUDIO, FACE):
        assert torch.equal(edge_mask[:, index, :, index], text_edges)


def test_next_edge_rule_is_unidirectional():
    audio_edges = build_edge_mask("dmhg_leds.audio_edges=next")[:, AUDIO, :, AUDIO]
    assert audio_edges.nonzero().tolist() == [[i, i + 1] for i in range(5)]


def test_missing_face_nodes_have_no_edges():
    batch, _ = make_random_batch([6], missing_rate=0.3)
    edge_mask = build_edge_mask("dmhg_leds.similarity_threshold=-1", batch=batch)
    is_missing = ~batch.present[:, FACE]
    assert 2 <= is_missing.sum() < 5
    assert not edge_mask[is_missing, FACE].any()
    assert not edge_mask[:, :, is_missing, FACE].any()
    face_count = (~is_missing).sum()
    assert edge_mask[:, FACE, :, FACE].sum() == face_count * (face_count - 1)


def test_entropy_gate_saturates_unless_normalised():
    fused = F.leaky_relu(torch.randn(50, 512, dtype=torch.float64))
    row_indices = torch.arange(50)

    def compute_gates(gate_type):
        supervision = build_small_model("dmhg_leds", f"dmhg_leds.gate={gate_type}").differences
        return supervision.compute_gates(fused, row_indices, row_indices)

    assert compute_gates("entropy").tolist() == pytest.approx([0.73106] * 50, abs=1e-5)
    entropy = torch.distributions.Categorical(logits=fused).entropy()
    assert_close(compute_gates("normalised_entropy"), (entropy / math.log(512)).tanh().sigmoid())
    assert (compute_gates("none") == 1).all()


@pytest.mark.parametrize(("pair_head", "can_fit"), [("linear", False), ("interaction", True)])
def test_only_interaction_head_can_fit_label_differences(pair_head, can_fit):
    model = build_small_model(
        "dmhg_leds", f"dmhg_leds.pair_head={pair_head}", "dmhg_leds.segment=-1"
    )
    batch, _ = make_random_batch([6])
    labels = torch.arange(6) % 2
    fused = 3 * F.one_hot(labels, 8).double()
    optimizer = torch.optim.Adam(model.differences.parameters(), lr=0.1)
    for _ in range(100):
        optimizer.zero_grad()
        loss = model.differences(fused, batch, labels)
        loss.backward()
        optimizer.step()
    if can_fit:
        assert loss < 0.05
    else:
        assert loss > math.log(2) - 1e-6
