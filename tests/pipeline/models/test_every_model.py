"""Invariants that every built-in network must satisfy."""

import dataclasses

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.testing import assert_close

from merc.training.batches import DialogueLoader
from merc.training.dataset import load_dataset
from merc.training.device_table import DeviceTable, fit_scaling
from tests.support.batches import (
    BATCH_FEATURE_DIMS,
    DEFAULT_PARAMS,
    NETWORK_NAMES,
    build_small_model,
    make_random_batch,
    select_dialogue,
)
from tests.support.synthetic_features import write_synthetic_features

parametrize_networks = pytest.mark.parametrize("name", NETWORK_NAMES)


@parametrize_networks
@settings(max_examples=15)
@given(
    lengths=st.lists(st.integers(1, 9), min_size=2, max_size=4),
    seed=st.integers(0, 999),
    missing_rate=st.sampled_from([0, 0.4, 1]),
)
def test_logits_are_independent_of_batching(name, lengths, seed, missing_rate):
    model = build_small_model(name)
    batch, _ = make_random_batch(lengths, seed, missing_rate)
    expected = [model(select_dialogue(batch, index)).logits for index in range(len(lengths))]
    assert_close(model(batch).logits, torch.cat(expected))


@parametrize_networks
@pytest.mark.parametrize(
    ("lengths", "speaker_count", "missing_rate"),
    [([1], 1, 0), ([6], 1, 0), ([1, 5], 3, 0.6), ([3], 2, 1)],
)
@pytest.mark.parametrize(
    "modalities", [("text", "audio", "face"), ("audio",), ("text",), ("audio", "face")]
)
def test_gradients_are_finite_for_short_and_incomplete_dialogues(
    name, lengths, speaker_count, missing_rate, modalities
):
    model = build_small_model(name, modalities=modalities).train()
    batch, labels = make_random_batch(lengths, 1, missing_rate, speaker_count, modalities)
    output = model(batch)
    loss = output.logits.square().sum() + sum(output.auxiliary_losses(labels).values())
    loss.backward()
    gradients = torch.cat([p.grad.flatten() for p in model.parameters() if p.grad is not None])
    assert gradients.isfinite().all()
    assert gradients.any()


@parametrize_networks
def test_output_is_independent_of_the_features_of_missing_nodes(name):
    model = build_small_model(name)
    batch, labels = make_random_batch([5, 4], missing_rate=0.4)
    corrupted_features = {
        modality: torch.where(batch.present[:, index, None], values, 99.0)
        for index, (modality, values) in enumerate(batch.features.items())
    }
    expected = model(batch)
    actual = model(dataclasses.replace(batch, features=corrupted_features))
    assert_close(actual.logits, expected.logits)
    assert_close(actual.auxiliary_losses(labels), expected.auxiliary_losses(labels))


@pytest.fixture(scope="module")
def relabelled_datasets(tmp_path_factory):
    """Two train splits with the same features and speakers, but with different labels."""

    def rotate_labels(utterances, vectors):
        labels = [utterance.label for utterance in utterances]
        for index, utterance in enumerate(utterances):
            utterances[index] = dataclasses.replace(utterance, label=labels[index - 1])

    datasets = []
    for edit_function in (None, rotate_labels):
        directory = tmp_path_factory.mktemp("features")
        write_synthetic_features(
            directory, [5, 4, 6], feature_dims=BATCH_FEATURE_DIMS, edit=edit_function
        )
        datasets.append(load_dataset(directory, ["train"], list(BATCH_FEATURE_DIMS)))
    assert (datasets[0].target != datasets[1].target).any()
    return datasets


def compute_logits_after_losses(model, dataset):
    """Return the logits of two training passes, each read after its losses received the labels.

    This covers the three ways in which labels can leak: through the batch, through state that the
    model keeps from the previous pass, and through an in-place update of the logits.
    """
    table = DeviceTable(dataset, fit_scaling(dataset, dataset.split == "train"), "cpu")
    batch, labels = DialogueLoader(table).collate_all()
    assert not any("label" in field.name for field in dataclasses.fields(batch))
    model.float().train()
    torch.manual_seed(0)
    logits = []
    for _ in range(2):
        output = model(batch)
        output.auxiliary_losses(labels)
        logits.append(output.logits)
    return torch.stack(logits)


def has_label_leakage(build_model, datasets):
    """Return whether the logits differ between two `datasets` that differ only in their labels."""
    first, second = (compute_logits_after_losses(build_model(), dataset) for dataset in datasets)
    return not torch.equal(first, second)


@parametrize_networks
def test_logits_are_independent_of_labels(name, relabelled_datasets):
    assert not has_label_leakage(
        lambda: build_small_model(name, "calibration.positives=label"), relabelled_datasets
    )


class LabelCachingModel(nn.Module):
    """An MLP that adds the labels of its previous pass to the logits."""

    def __init__(self):
        super().__init__()
        self.network = build_small_model("mlp")
        self.cached_labels = torch.zeros(1)

    def cache_labels(self, labels):
        self.cached_labels = labels
        return {}

    def forward(self, batch):
        output = self.network(batch)
        logits = output.logits + self.cached_labels[:, None]
        return dataclasses.replace(output, logits=logits, auxiliary_losses=self.cache_labels)


def test_leakage_check_detects_a_model_that_caches_labels(relabelled_datasets):
    assert has_label_leakage(LabelCachingModel, relabelled_datasets)


def test_leakage_check_detects_labels_in_the_features(relabelled_datasets, monkeypatch):
    collate = DialogueLoader.collate

    def collate_with_labels(self, dialogue_indices):
        batch, labels = collate(self, dialogue_indices)
        batch.features["text"][:, 0] = labels
        return batch, labels

    monkeypatch.setattr(DialogueLoader, "collate", collate_with_labels)
    assert has_label_leakage(lambda: build_small_model("mlp"), relabelled_datasets)


@parametrize_networks
def test_only_mlp_logits_are_independent_of_context(name):
    model = build_small_model(name)
    batch, _ = make_random_batch([3], missing_rate=0)
    signs = torch.tensor([[1], [-1], [1]])  # changes the second utterance only
    changed_features = {modality: values * signs for modality, values in batch.features.items()}
    changed_logits = model(dataclasses.replace(batch, features=changed_features)).logits
    assert torch.allclose(changed_logits[0], model(batch).logits[0]) == (name == "mlp")


@pytest.mark.parametrize("name", ["dmhg_leds", "match", "mm_dfn", "dialogue_rnn", "dialogue_crn"])
def test_logits_are_invariant_to_speaker_permutation(name):
    model = build_small_model(name)
    batch, _ = make_random_batch([7, 6])
    permuted_batch = dataclasses.replace(batch, speaker=2 - batch.speaker)
    assert_close(model(permuted_batch).logits, model(batch).logits)


NON_DEFAULT_VALUES = {
    "dmhg_leds": {
        "width": [10],
        "depth": [3],
        "dropout": [0.1],
        "text_edges": ["full"],
        "audio_edges": ["next"],
        "face_edges": ["window"],
        "cross_modal_edges": [False],
        "text_window": [1],
        "similarity_threshold": [0.7],
        "past_window": [0],
        "future_window": [0],
        "learn_edge_weights": [False],
        "double_text_loop": [True],
        "transform": ["mlp", "transformer_ffn", "fourier_kan"],
        "order": [3],
        "coefficient_scale": ["root_width"],
        "difference_weight": [0, 1],
        "segment": [-1, 2],
        "gate": ["normalised_entropy", "none"],
        "pair_head": ["interaction"],
        "share_fusion": [True],
    },
    "match": {
        "width": [10],
        "dropout": [0.1],
        "calibrate": [False],
        "text_skip": [True],
        "hypergraph_fusion": [False],
        "line_graph": [False],
        "hypergraph_layers": [2],
        "line_graph_layers": [2],
        "line_graph_source": ["hypergraph"],
        "hyperedge_alignment": [1],
        "graph_alignment": [1],
        "alignment_temperature": [1],
        "classify_input": [False],
    },
    "calibration": {
        "weight": [1],
        "speaker_weight": [0, 1],
        "text_temperature": [1],
        "residual": [False],
        "noise": [0],
        "modality_temperature": [1],
        "context_temperature": [1],
        "positives": ["label", "speaker"],
        "combine": ["concatenate"],
    },
    "mlp": {"width": [10], "dropout": [0.1]},
    "mm_dfn": {
        "width": [10],
        "depth": [2],
        "dropout": [0.1],
        "initial_share": [0.5],
        "identity_decay": [1],
        "joined_map": [False],
        "speaker_layers": [1],
        "speaker_reads_context": [True],
        "text_speaker_weight": [0],
        "audio_speaker_weight": [0],
        "face_speaker_weight": [0],
        "calibrate": [True],
    },
    "m3net": {
        "width": [10],
        "dropout": [0.1],
        "hypergraph_layers": [1],
        "frequency_layers": [1],
        "encoder_width": [12],
        "hypergraph_bias": [False],
        "calibrate": [True],
    },
    "dialogue_rnn": {
        "width": [9],
        "dropout": [0],
        "emotion_width": [5],
        "emotion_dropout": [0],
        "attention": ["plain"],
    },
    "dialogue_gcn": {
        "width": [10],
        "dropout": [0.1],
        "past_window": [1],
        "future_window": [1],
        "speakers": [2],
        "bases": [3],
        "attention": ["plain", "tanh"],
    },
    "dialogue_crn": {
        "width": [10],
        "dropout": [0.1],
        "lstm_layers": [2],
        "situation_turns": [0, 2],
        "speaker_turns": [0, 2],
    },
    "mmgcn": {
        "width": [10],
        "dropout": [0.1],
        "depth": [2],
        "initial_share": [0.5],
        "identity_decay": [1],
    },
}
# Keys that the trainer reads, and the network does not.
TRAINER_KEYS = {
    "epochs",
    "batch_size",
    "learning_rate",
    "optimizer",
    "weight_decay",
    "graph_rate_share",
    "class_weights",
    "loss",
    "focus",
    "mix",
}


def compute_gradient_l1_norm(name, *overrides):
    model = build_small_model(name, *overrides).train()
    batch, labels = make_random_batch([8, 7], missing_rate=0.1)
    output = model(batch)
    loss = output.logits.square().mean() + sum(output.auxiliary_losses(labels).values())
    loss.backward()
    return sum(p.grad.abs().sum().item() for p in model.parameters() if p.grad is not None)


@pytest.mark.parametrize("section", NON_DEFAULT_VALUES)
def test_every_network_setting_changes_the_gradients(section):
    network_keys = set(DEFAULT_PARAMS.resolve_section(section).model_dump()) - TRAINER_KEYS
    assert set(NON_DEFAULT_VALUES[section]) == network_keys
    name = "match" if section == "calibration" else section
    default_norm = compute_gradient_l1_norm(name)
    assert compute_gradient_l1_norm(name) == default_norm
    for key, values in NON_DEFAULT_VALUES[section].items():
        norms = [default_norm]
        for value in values:
            norms.append(compute_gradient_l1_norm(name, f"{section}.{key}={value}"))
        assert len({round(norm, 9) for norm in norms}) == len(norms), key
