"""MATCH, compared with explicit matrices and with loops over the present nodes.

A node ID is a tuple (utterance index, modality index).
"""

import math
from collections import defaultdict

import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st
from torch.nn import functional as F
from torch.testing import assert_close
from torch_geometric.nn import HypergraphConv

from merc.models.layers import calibration
from merc.models.layers.hyperedges import Hyperedges
from merc.models.match.alignment import compute_hyperedge_loss
from tests.support.batches import (
    build_incidence_matrix,
    build_small_model,
    list_present_nodes,
    make_random_batch,
    select_dialogue,
)

TEXT = 0
TWO_LAYER_OVERRIDES = ("match.hypergraph_layers=2", "match.line_graph_layers=2")


def run_gru_over_nodes(layer, vectors, node_ids):
    """Run a SequenceGRU over the `vectors` of `node_ids`, and return its states by node ID."""
    if not node_ids:
        return {}
    states, _ = layer.gru(torch.stack([vectors[node] for node in node_ids]))
    return dict(zip(node_ids, states, strict=True))


def compute_reference_streams(encoder, batch):
    """Return the utterance stream and the speaker stream by node ID (Eqs. 1-3)."""
    node_ids = list_present_nodes(batch)
    utterance_stream = {}
    for row, modality_index in node_ids:
        modality = batch.modalities[modality_index]
        projected = encoder.project[modality](batch.features[modality][row])
        utterance_stream[row, modality_index] = projected
    text_node_ids = [(i, m) for i, m in node_ids if m == TEXT]
    utterance_stream |= run_gru_over_nodes(encoder.text_gru, utterance_stream, text_node_ids)

    speaker_sequences = defaultdict(list)
    for i, m in node_ids:
        speaker_sequences[int(batch.speaker[i]), m].append((i, m))
    speaker_stream = {}
    for sequence in speaker_sequences.values():
        speaker_stream |= run_gru_over_nodes(encoder.speaker_gru, utterance_stream, sequence)
    return utterance_stream, speaker_stream


def compute_reference_calibration(layer, stream, is_positive):
    """Return the calibrated vectors by node ID, and the anchors' losses by type (Eqs. 4-8)."""
    z = {}
    for (i, m), enhanced in stream.items():
        if m != TEXT and (i, TEXT) in stream:
            values = torch.stack([vector for node, vector in stream.items() if node[1] == m])
            weights = (torch.cosine_similarity(stream[i, TEXT], values) / 0.1).softmax(0)
            enhanced = enhanced + weights @ values
        z[i, m] = math.sqrt(len(enhanced)) * enhanced / enhanced.norm()

    calibrated = dict(z)
    anchor_losses = {"modality": [], "context": []}
    projectors = {"modality": layer.modality_projector, "context": layer.context_projector}
    for loss_type, projector in projectors.items():
        projections = {node: projector(vector) for node, vector in z.items()}
        for anchor, projection in projections.items():
            calibrated[anchor] = calibrated[anchor] + projection
            scores = {
                node: torch.cosine_similarity(projection, projections[node], 0) / 0.5
                for node in projections
                if node != anchor
            }
            positives = [scores[node] for node in scores if is_positive(loss_type, anchor, node)]
            if positives:
                log_normalizer = torch.stack(list(scores.values())).logsumexp(0)
                anchor_losses[loss_type].append(log_normalizer - torch.stack(positives).mean())
    return calibrated, anchor_losses


def apply_reference_hypergraph(branch, nodes, incidence):
    """Return the output and the input of the last hypergraph layer (Eq. 11)."""
    inverse_node_degree = incidence.sum(1).diag().inverse()
    inverse_edge_degree = incidence.sum(0).diag().inverse()
    propagation = inverse_node_degree @ incidence @ inverse_edge_degree @ incidence.T
    for linear in branch.maps:
        layer_input = nodes
        nodes = F.leaky_relu(propagation @ nodes @ linear.weight.T)
    return nodes, layer_input


def apply_reference_line_graph(branch, nodes, incidence):
    """Return the output of the line graph branch (Eqs. 12-14)."""
    node_indices, edge_indices = incidence.nonzero().T
    same_node = node_indices[:, None] == node_indices
    same_hyperedge = edge_indices[:, None] == edge_indices
    adjacency = (same_node | same_hyperedge).double().fill_diagonal_(2)  # A + 2 I
    inverse_sqrt_degree = adjacency.sum(1).rsqrt().diag()
    propagation = inverse_sqrt_degree @ adjacency @ inverse_sqrt_degree
    line_nodes = nodes[node_indices]
    for linear in branch.maps:
        line_nodes = F.leaky_relu(propagation @ line_nodes @ linear.weight.T)
    back_projection = F.one_hot(node_indices).T / incidence.sum(0)[edge_indices]
    return back_projection / back_projection.sum(1, keepdim=True) @ line_nodes


def compute_kl_divergence(p_logits, q_logits):
    """Return KL(p || q) at the default alignment temperature of 2."""
    log_q = (q_logits / 2).log_softmax(-1)
    return F.kl_div(log_q, (p_logits / 2).softmax(-1), reduction="none").sum(-1)


def make_positive_predicate(positives, batch, labels, is_speaker_stream):
    """Return the predicate Pos of Eqs. 6-7 for the setting `calibration.positives`."""

    def is_positive(loss_type, anchor, node):
        i, j = anchor[0], node[0]
        is_same_modality = anchor[1] == node[1]
        if loss_type == "modality":
            return is_same_modality and (positives != "label" or labels[i] == labels[j] >= 0)
        if positives == "speaker" and is_speaker_stream:
            return not is_same_modality and batch.speaker[i] == batch.speaker[j]
        return i == j

    return is_positive


def compute_mean(values):
    return float(sum(values) / len(values)) if values else 0.0


@given(
    lengths=st.lists(st.integers(1, 5), min_size=1, max_size=3),
    seed=st.integers(0, 999),
    missing_rate=st.sampled_from([0, 0.3]),
    positives=st.sampled_from(["structure", "label", "speaker"]),
)
@torch.no_grad()
def test_logits_and_losses_match_explicit_matrices(lengths, seed, missing_rate, positives):
    model = build_small_model("match", *TWO_LAYER_OVERRIDES, f"calibration.positives={positives}")
    batch, labels = make_random_batch(lengths, seed, missing_rate)
    expected_logits = []
    anchor_losses = defaultdict(list)
    hyperedge_losses = []
    graph_losses = []
    for dialogue_index, dialogue_labels in enumerate(labels.split(lengths)):
        dialogue = select_dialogue(batch, dialogue_index)
        node_ids = list_present_nodes(dialogue)
        assume(node_ids)

        # Eqs. 1-9
        calibrated_streams = []
        for index, stream in enumerate(compute_reference_streams(model.entities, dialogue)):
            is_positive = make_positive_predicate(
                positives, dialogue, dialogue_labels, is_speaker_stream=index == 1
            )
            layer = model.entities.calibrations[index]
            calibrated, stream_losses = compute_reference_calibration(layer, stream, is_positive)
            calibrated_streams.append(torch.stack([calibrated[node] for node in node_ids]))
            for loss_type, losses in stream_losses.items():
                anchor_losses[index, loss_type] += losses
        x_0 = calibrated_streams[0] + 0.5 * calibrated_streams[1]

        # Eqs. 11-14
        incidence = build_incidence_matrix(dialogue)
        x_h, last_layer_input = apply_reference_hypergraph(model.hypergraph, x_0, incidence)
        x_l = apply_reference_line_graph(model.line_graph, x_0, incidence)

        # Eqs. 15-18
        node_modalities = torch.tensor([m for _, m in node_ids])
        modality_means = {
            m: last_layer_input[node_modalities == m].mean(0)
            for m in node_modalities.unique().tolist()
        }
        if TEXT in modality_means:
            text_mean = modality_means.pop(TEXT)
            hyperedge_losses.append(
                sum(compute_kl_divergence(text_mean, mean) for mean in modality_means.values())
            )
        graph_losses.extend((compute_kl_divergence(x_h, x_l) + compute_kl_divergence(x_l, x_h)) / 2)

        # Eq. 19
        head_input = model.head.join.absent.repeat(len(dialogue.present), 1, 1)
        head_input[dialogue.present] = torch.cat([x_0, x_h, x_l], 1)
        expected_logits.append(model.head.layers[-1](head_input.flatten(1).relu()))

    expected_losses = {
        "calibration": 0.05 * sum(compute_mean(losses) for losses in anchor_losses.values()),
        "hyperedge": 0.1 * compute_mean(hyperedge_losses),
        "graph": 0.1 * compute_mean(graph_losses),
    }
    output = model(batch)
    assert_close(output.logits, torch.cat(expected_logits))
    actual_losses = {name: loss.item() for name, loss in output.auxiliary_losses(labels).items()}
    assert actual_losses == pytest.approx(expected_losses)


def test_hyperedge_propagation_matches_pytorch_geometric():
    batch, _ = make_random_batch([9])
    nodes = torch.randn(9, 3, 8, dtype=torch.float64)
    convolution = HypergraphConv(8, 8, bias=False).double()
    expected = convolution(nodes[batch.present], build_incidence_matrix(batch).nonzero().T)
    actual = convolution.lin(Hyperedges(batch, nodes.dtype).propagate(nodes))
    assert_close(actual[batch.present], expected)


def test_hyperedge_loss_has_gradients_for_audio_and_face_only():
    batch, _ = make_random_batch([4], missing_rate=0)
    nodes = torch.randn(4, 3, 8, dtype=torch.float64, requires_grad=True)
    compute_hyperedge_loss(nodes, Hyperedges(batch, nodes.dtype), temperature=2.0).backward()
    has_gradient = nodes.grad.abs().sum((0, 2)) > 0
    assert has_gradient.tolist() == [False, True, True]


@pytest.mark.parametrize(
    ("override", "expected_losses", "head_input_count"),
    [
        ("match.calibrate=false", {"hyperedge", "graph"}, 3),
        ("calibration.weight=0", {"hyperedge", "graph"}, 3),
        ("match.hypergraph_fusion=false", {"calibration"}, 1),
        ("match.line_graph=false", {"calibration", "hyperedge"}, 2),
        ("match.hyperedge_alignment=0", {"calibration", "graph"}, 3),
        ("match.graph_alignment=0", {"calibration", "hyperedge"}, 3),
        ("match.classify_input=false", {"calibration", "hyperedge", "graph"}, 2),
    ],
)
def test_ablation_removes_its_losses_and_head_inputs(override, expected_losses, head_input_count):
    batch, labels = make_random_batch([4, 3])
    output = build_small_model("match", override)(batch)
    assert set(output.auxiliary_losses(labels)) == expected_losses
    assert output.embedding.shape[1] == 3 * head_input_count * 8


def test_gradient_checkpointing_preserves_calibration_gradients(monkeypatch):
    def compute_gradients():
        model = build_small_model("match").train()
        batch, labels = make_random_batch([5, 3])
        model(batch).auxiliary_losses(labels)["calibration"].backward()
        return [parameter.grad for parameter in model.entities.parameters()]

    expected = compute_gradients()
    monkeypatch.setattr(calibration, "MAX_BLOCK_UTTERANCES", 2)
    assert_close(compute_gradients(), expected)
