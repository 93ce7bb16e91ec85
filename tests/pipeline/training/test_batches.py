import dataclasses
import math

import numpy as np
import pytest
import torch

from merc.training.batches import DialogueLoader
from merc.training.dataset import load_dataset
from merc.training.device_table import DeviceTable, fit_scaling
from tests.support.batches import build_small_model, make_random_batch
from tests.support.synthetic_features import SYNTHETIC_FEATURE_DIMS, write_synthetic_features


def create_loader(directory, dialogue_lengths):
    features = write_synthetic_features(directory, dialogue_lengths)
    data = load_dataset(features, ["train", "dev", "test"], SYNTHETIC_FEATURE_DIMS)
    return DialogueLoader(DeviceTable(data, fit_scaling(data, data.split == "train"), "cpu"))


def test_loader_puts_long_dialogue_in_separate_batch(tmp_path):
    loader = create_loader(tmp_path, [5, 5, 900, 5, 5])
    assert list(loader.split_into_batches(range(5), 16)) == [[0, 1], [2], [3, 4]]
    assert sorted(map(sorted, loader.sample_epoch(16))) == [[0, 1, 3, 4], [2]]


@pytest.mark.parametrize("batch_size", [1, 7, 16, 200])
def test_sample_epoch_returns_each_dialogue_once_in_balanced_batches(tmp_path, batch_size):
    torch.manual_seed(0)
    loader = create_loader(tmp_path, np.random.default_rng(0).integers(1, 20, 100).tolist())
    batches = loader.sample_epoch(batch_size)
    assert sorted(index for batch in batches for index in batch) == list(range(100))
    assert len(batches) == math.ceil(100 / batch_size)
    assert max(map(len, batches)) <= batch_size
    row_counts = [len(loader.collate(batch)[1]) for batch in batches]
    assert np.ptp(row_counts) < 20
    assert batches != loader.sample_epoch(batch_size)


@pytest.mark.parametrize("model_name", ["dmhg_leds", "match"])
def test_bfloat16_gradients_are_close_to_float32(model_name):
    batch, labels = make_random_batch([9, 6, 12])
    features = {modality: vectors.float() for modality, vectors in batch.features.items()}
    model = build_small_model(model_name, f"{model_name}.width=32").float()

    def compute_gradients(use_bfloat16):
        with torch.autocast("cpu", enabled=use_bfloat16):
            output = model(dataclasses.replace(batch, features=features))
            losses = output.auxiliary_losses(labels)
        total_loss = output.logits.float().square().mean() + sum(losses.values())
        gradients = torch.autograd.grad(total_loss, list(model.parameters()))
        return [gradient.flatten() for gradient in gradients]

    actual_gradients = compute_gradients(use_bfloat16=True)
    expected_gradients = compute_gradients(use_bfloat16=False)
    for actual, expected in zip(actual_gradients, expected_gradients, strict=True):
        assert torch.cosine_similarity(actual, expected, 0) > 0.95
