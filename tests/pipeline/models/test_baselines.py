"""The baseline networks, compared with dense or loop-based reference implementations."""

import itertools
import math

import pytest
import torch
from torch.nn import functional as F
from torch.testing import assert_close

from merc.models.baselines import dialogue_rnn
from merc.models.layers.angular import build_angular_adjacency
from merc.models.layers.hyperedges import Hyperedges
from tests.support.batches import (
    build_incidence_matrix,
    build_small_model,
    list_present_nodes,
    make_random_batch,
)


@pytest.fixture(params=[0, 0.3], ids=["complete", "missing_nodes"])
def batch(request):
    """One dialogue of 6 utterances."""
    return make_random_batch([6], missing_rate=request.param)[0]


@pytest.fixture
def nodes():
    """Random (N, K, d) nodes for `batch`."""
    return torch.randn(6, 3, 8, dtype=torch.float64, generator=torch.Generator().manual_seed(1))


def has_common_hyperedge(first_node, second_node):
    """Return whether two nodes have the same utterance or the same modality."""
    return first_node[0] == second_node[0] or first_node[1] == second_node[1]


def build_reference_adjacency(batch, nodes):
    """Return the normalised angular adjacency over the present nodes."""
    node_ids = list_present_nodes(batch)
    adjacency = torch.zeros(len(node_ids), len(node_ids), dtype=torch.float64)
    for (row, target), (column, source) in itertools.product(enumerate(node_ids), repeat=2):
        if has_common_hyperedge(target, source):
            cosine = min(torch.cosine_similarity(nodes[target], nodes[source], 0), 0.99999)
            adjacency[row, column] = 1 - math.acos(cosine) / math.pi
    inverse_sqrt_degree = adjacency.sum(1).rsqrt().diag()
    return inverse_sqrt_degree @ adjacency @ inverse_sqrt_degree


def apply_reference_gcnii(layer, layer_number, aggregated, h_0, alpha):
    beta = math.log(0.5 / layer_number + 1)
    support = (1 - alpha) * aggregated + alpha * h_0
    transformed = torch.cat([aggregated, h_0], 1) @ layer.weight.T
    return ((1 - beta) * support + beta * transformed).relu()


def run_per_sequence(rnn, inputs, sequence_ids):
    """Run `rnn` on each sequence separately. Rows with a negative ID get zeros."""
    states = inputs.new_zeros(len(inputs), 2 * rnn.hidden_size)
    for sequence_id in sequence_ids[sequence_ids >= 0].unique():
        row_mask = sequence_ids == sequence_id
        states[row_mask] = rnn(inputs[row_mask])[0]
    return states


def apply_reference_attention_head(head, utterances, tanh_scores=False):
    scores = head.query(utterances) @ utterances.T
    if tanh_scores:
        scores = scores.tanh()
    return head.classify(head.hidden(scores.softmax(1) @ utterances))


def test_mm_dfn_fusion_matches_dense_recurrence(batch, nodes):
    fusion = build_small_model("mm_dfn").fusion
    adjacency = build_reference_adjacency(batch, nodes)
    h_0 = nodes[batch.present][:, :4]
    expected = h_0
    lstm_state = None
    for layer_number, layer in enumerate(fusion.maps, start=1):
        lstm_state = fusion.memory(expected, lstm_state)
        aggregated = adjacency @ lstm_state[0]
        expected = expected + apply_reference_gcnii(layer, layer_number, aggregated, h_0, alpha=0.2)

    actual = fusion(nodes[:, :, :4], build_angular_adjacency(nodes, batch), batch)
    assert_close(actual[batch.present], expected, atol=1e-6, rtol=1e-6)


@torch.no_grad()
def test_mm_dfn_speaker_gru_has_two_layers_and_receives_projected_text():
    encoder = build_small_model("mm_dfn").entities
    batch, _ = make_random_batch([7], missing_rate=0)
    projected_text = encoder.project["text"](batch.features["text"])
    speaker_gru = encoder.speaker_gru.gru
    assert speaker_gru.num_layers == 2

    utterance_stream, _ = encoder.text_gru.gru(projected_text)
    speaker_stream = run_per_sequence(speaker_gru, projected_text, batch.speaker)
    nodes, _ = encoder(batch)
    assert_close(nodes[:, 0], utterance_stream + speaker_stream)


@torch.no_grad()
def test_mmgcn_matches_dense_formula(batch):
    model = build_small_model("mmgcn")
    nodes = model.project(batch)
    sequence_ids = torch.where(batch.present[:, 0], 0, -1)
    text_context = run_per_sequence(model.text_lstm.lstm, nodes[:, 0], sequence_ids)
    nodes[:, 0] = text_context + model.speakers(batch.speaker)
    adjacency = build_reference_adjacency(batch, nodes)
    h_0 = model.narrow(nodes[batch.present]).relu()
    hidden = h_0
    for layer_number, layer in enumerate(model.layers, start=1):
        hidden = apply_reference_gcnii(layer, layer_number, adjacency @ hidden, h_0, alpha=0.1)
    expected = torch.cat([nodes[batch.present], hidden], 1)

    actual = model(batch).embedding.view(6, 3, -1)[batch.present]
    assert_close(actual, expected, atol=1e-6, rtol=1e-6)


def apply_torch_gru_cell(cell, utterance, x, state):
    """Apply torch's GRU cell to [utterance; x], with the parameters of an UtteranceGRUCell."""
    return torch.gru_cell(
        torch.cat([utterance, x])[None],
        state[None],
        torch.cat([cell.of_utterance.weight, cell.of_input.weight], 1),
        cell.of_state.weight,
        cell.of_utterance.bias,
        cell.of_state.bias,
    )[0]


def run_reference_dialogue_rnn(rnn, utterances, speakers):
    """Return the emotion states of one direction, for a single dialogue."""
    zero_state = utterances.new_zeros(8)
    party_states = {}
    global_states = []
    emotion_states = [None]
    for utterance, speaker in zip(utterances, speakers.tolist(), strict=True):
        history = torch.stack(global_states or [zero_state])
        context = (history @ rnn.query(utterance)).softmax(0) @ history
        party_state = party_states.get(speaker, zero_state)
        global_states.append(
            apply_torch_gru_cell(rnn.global_cell, utterance, party_state, history[-1])
        )
        party_state = apply_torch_gru_cell(rnn.party_cell, utterance, context, party_state)
        party_states[speaker] = party_state
        emotion_states.append(rnn.emotion_cell(party_state, emotion_states[-1]))
    return torch.stack(emotion_states[1:])


@torch.no_grad()
def test_dialogue_rnn_matches_loop_over_torch_gru_cells(monkeypatch):
    monkeypatch.setattr(dialogue_rnn, "HISTORY_BLOCK_STEPS", 3)
    model = build_small_model("dialogue_rnn", "dialogue_rnn.attention=plain")
    batch, _ = make_random_batch([8])
    utterances = model.join(batch)
    forward_states = run_reference_dialogue_rnn(model.forwards, utterances, batch.speaker)
    backward_states = run_reference_dialogue_rnn(
        model.backwards, utterances.flip(0), batch.speaker.flip(0)
    )
    emotion_states = torch.cat([forward_states, backward_states.flip(0)], 1)
    assert_close(model(batch).logits, apply_reference_attention_head(model.head, emotion_states))


@torch.no_grad()
def test_dialogue_gcn_matches_loop_over_edges():
    model = build_small_model(
        "dialogue_gcn", "dialogue_gcn={past_window: 3, future_window: 1, attention: tanh}"
    )
    graph = model.graph
    batch, _ = make_random_batch([8])
    contexts, _ = model.gru.gru(model.join(batch))
    relation_weights = torch.einsum(
        "rb,obi->roi", graph.mixtures.weight, graph.bases.weight.view(4, -1, 8)
    )
    targets_by_source = {j: list(range(max(0, j - 3), min(8, j + 2))) for j in range(8)}

    hidden = graph.own(contexts)
    for source, targets in targets_by_source.items():
        edge_weights = (contexts[targets] @ graph.query(contexts[source])).softmax(0)
        for target, edge_weight in zip(targets, edge_weights, strict=True):
            speaker_pair = 9 * batch.speaker[source] + batch.speaker[target]
            relation = 2 * speaker_pair + (source >= target)
            hidden[target] += edge_weight * relation_weights[relation] @ contexts[source]
    graph_features = graph.second_own(hidden)
    for source, targets in targets_by_source.items():
        graph_features[targets] += graph.second_others(hidden[source])

    head_input = torch.cat([contexts, graph_features], 1)
    expected = apply_reference_attention_head(model.head, head_input, tanh_scores=True)
    assert_close(model(batch).logits, expected)


@torch.no_grad()
def test_dialogue_crn_matches_loop_over_utterances():
    model = build_small_model("dialogue_crn", "dialogue_crn={situation_turns: 3, lstm_layers: 2}")
    batch, _ = make_random_batch([8])

    def run_reasoning(module, contexts, turn_count):
        final_queries = []
        for query in model.query(contexts):
            lstm_state = None
            for _ in range(turn_count):
                lstm_state = module.memory(query, lstm_state)
                hidden = lstm_state[0]
                query = torch.cat([hidden, (contexts @ hidden).softmax(0) @ contexts])
            final_queries.append(query)
        return torch.stack(final_queries)

    utterances = model.join(batch)
    speaker_contexts = run_per_sequence(model.speaker_lstm.lstm, utterances, batch.speaker)
    situation_contexts, _ = model.situation_lstm.lstm(utterances)
    speaker_features = run_reasoning(model.about_speakers, speaker_contexts, turn_count=1)
    situation_features = run_reasoning(model.about_situation, situation_contexts, turn_count=3)
    assert_close(model(batch).embedding, torch.cat([speaker_features, situation_features], 1))


def test_m3net_hypergraph_matches_weighted_incidence_formula(batch, nodes):
    layer = build_small_model("m3net").hypergraph
    bias = nodes[0, 0]
    incidence = build_incidence_matrix(batch)
    utterance_edge_count = batch.present.any(1).sum()
    edge_types = (torch.arange(incidence.shape[1]) >= utterance_edge_count).long()[None]
    modality_indices = torch.tensor([[modality] for _, modality in list_present_nodes(batch)])
    node_weights = incidence * layer.node_weights[edge_types, modality_indices, 0]
    edge_weights = incidence * layer.edge_logits[edge_types, modality_indices, 0].exp()
    edge_features = (node_weights / incidence.sum(0)).T @ nodes[batch.present]
    expected = F.leaky_relu(edge_weights / edge_weights.sum(1, keepdim=True) @ edge_features + bias)

    actual = layer(nodes, Hyperedges(batch, nodes.dtype), bias)
    assert_close(actual[batch.present], expected)


def test_m3net_frequency_filter_matches_loop_over_edges(batch, nodes):
    layer = build_small_model("m3net").filters[0]
    node_ids = list_present_nodes(batch)
    neighbors = {
        target: [node for node in node_ids if node != target and has_common_hyperedge(target, node)]
        for target in node_ids
    }
    gate_weight = torch.cat([layer.as_target.weight[0], layer.as_source.weight[0]])
    expected = []
    for target in node_ids:
        updated = nodes[target]
        for source in neighbors[target]:
            score = gate_weight @ torch.cat([nodes[target], nodes[source]]) + layer.as_target.bias
            degree_product = len(neighbors[target]) * len(neighbors[source])
            updated = updated + score.tanh() * nodes[source] / math.sqrt(degree_product)
        expected.append(updated)

    actual = layer(nodes, Hyperedges(batch, nodes.dtype))
    assert_close(actual[batch.present], torch.stack(expected))


@pytest.mark.parametrize("name", ["mm_dfn", "m3net"])
def test_calibrate_setting_adds_the_calibration_loss(name):
    batch, labels = make_random_batch([5])
    assert build_small_model(name)(batch).auxiliary_losses(labels) == {}
    calibrated_model = build_small_model(name, f"{name}.calibrate=true")
    assert calibrated_model(batch).auxiliary_losses(labels)["calibration"] > 0
