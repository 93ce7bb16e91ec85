"""Only the dev rows that stacking was fitted on are scored with out-of-fold weights."""

import shutil
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
from safetensors.torch import load_file, save_file

import merc
from merc.training.dataset import load_dataset
from merc.training.trained import TrainedModel
from tests.support.synthetic_features import SYNTHETIC_FEATURE_DIMS, write_synthetic_features


@pytest.fixture
def train_late_fusion(params):
    def train(features):
        settings = params(f"cache_dir={features}-cache")
        runs = f"{features}-runs"
        return merc.train(features, runs, models="late_fusion", seeds=1, settings=settings)[0]

    return train


def load_held_out(features):
    return load_dataset(features, ["dev", "test"], list(SYNTHETIC_FEATURE_DIMS))


def find_weight_indices(bundle, data):
    """Return the row of the stacking weights that scores each utterance; 5 is all of dev's."""
    weights = load_file(bundle / "weights.safetensors")
    actual = TrainedModel(bundle, "cpu").predict_probabilities(data)
    probe_bundle = shutil.copytree(bundle, bundle.with_name("probe"), dirs_exist_ok=True)
    distances = []
    for row in weights["weights"]:
        save_file(weights | {"weights": row.repeat(6, 1)}, probe_bundle / "weights.safetensors")
        candidate = TrainedModel(probe_bundle, "cpu").predict_probabilities(data)
        distances.append(np.abs(np.log(candidate) - np.log(actual)).max(1))
    assert np.min(distances, 0).max() < 1e-5
    return np.argmin(distances, 0)


def write_features(directory, lengths=None, edit=None):
    return write_synthetic_features(directory, lengths, missing_rate=0, edit=edit)


def test_one_dialogue_in_all_splits_has_five_dev_folds_and_fitted_test_weights(
    tmp_path, train_late_fusion
):
    def merge_dialogues(utterances, vectors):
        utterances[:] = [replace(row, dialogue="meeting") for row in utterances]

    features = write_features(tmp_path / "features", [40] * 5, merge_dialogues)
    data = load_held_out(features)
    indices = find_weight_indices(train_late_fusion(features), data)
    is_fitted = (data.split == "dev") & (data.target >= 0)
    assert set(indices[~is_fitted]) == {5}
    fold_sizes = np.bincount(indices[is_fitted])
    assert len(fold_sizes) == 5
    assert fold_sizes.min() >= is_fitted.sum() // 5


@pytest.mark.parametrize("dev_lengths", [[30, 30], [90, 2, 2, 2, 2, 2]])
def test_no_fold_is_empty_or_holds_most_of_dev(tmp_path, train_late_fusion, dev_lengths):
    lengths = [length for dev_length in dev_lengths for length in (9, 9, 9, dev_length, 2)]
    features = write_features(tmp_path / "features", lengths)
    data = load_dataset(features, ["dev"], list(SYNTHETIC_FEATURE_DIMS))
    folds = find_weight_indices(train_late_fusion(features), data)[data.target >= 0]
    assert set(folds) == set(range(5))
    assert np.bincount(folds).max() <= 0.4 * len(folds)


def test_renaming_dialogues_changes_no_probability(tmp_path, train_late_fusion):
    def rename_dialogues(utterances, vectors):
        utterances[:] = [
            replace(row, id=f"x{row.id}", dialogue=f"x{row.dialogue}") for row in utterances
        ]

    original = write_features(tmp_path / "original")
    renamed = write_features(tmp_path / "renamed", edit=rename_dialogues)
    model = TrainedModel(train_late_fusion(original), "cpu")
    retrained_model = TrainedModel(train_late_fusion(renamed), "cpu")
    expected = model.predict_probabilities(load_held_out(original))
    np.testing.assert_array_equal(model.predict_probabilities(load_held_out(renamed)), expected)
    np.testing.assert_array_equal(
        retrained_model.predict_probabilities(load_held_out(renamed)), expected
    )


def test_rows_that_only_share_dev_names_get_the_weights_of_all_dev(tmp_path, train_late_fusion):
    def perturb_vectors(utterances, vectors):
        vectors["text"] = [vector + 1 for vector in vectors["text"]]

    features = write_features(tmp_path / "features")
    bundle = train_late_fusion(features)
    other_corpus = load_held_out(write_features(tmp_path / "other", edit=perturb_vectors))
    assert set(find_weight_indices(bundle, other_corpus)) == {5}

    # Prediction passes rows without a split or a label.
    dev = load_dataset(features, ["dev"], list(SYNTHETIC_FEATURE_DIMS))
    table = dev.table.drop_columns(["split", "label"])
    for column in ("split", "label"):
        table = table.append_column(column, pa.nulls(len(table), pa.string()))
    assert set(find_weight_indices(bundle, replace(dev, table=table))) == {5}


def test_a_dev_row_keeps_its_fold_when_other_rows_are_removed(tmp_path, train_late_fusion):
    def remove_first_dialogues(utterances, vectors):
        start = next(index for index, row in enumerate(utterances) if row.dialogue == "d5")
        for column in (utterances, *vectors.values()):
            del column[:start]

    features = write_features(tmp_path / "features")
    bundle = train_late_fusion(features)
    subset = load_held_out(write_features(tmp_path / "subset", edit=remove_first_dialogues))
    expected = find_weight_indices(bundle, load_held_out(features))[-len(subset.table) :]
    np.testing.assert_array_equal(find_weight_indices(bundle, subset), expected)
