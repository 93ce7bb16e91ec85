import dataclasses

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file
from sklearn.metrics import accuracy_score, f1_score
from sklearn.utils.class_weight import compute_class_weight

import merc
from merc.artifacts.bundle import Bundle
from merc.artifacts.features import Vectors
from merc.errors import UserError
from merc.hardware import Runtime
from merc.models.settings import Blueprint
from merc.plugins import BUILT_IN_COMPONENTS
from merc.training.dataset import Dataset, load_dataset, load_training_data
from merc.training.device_table import fit_scaling
from merc.training.losses import compute_class_weights, compute_classification_loss
from merc.training.metrics import compute_classification_metrics, compute_confusion_matrix
from merc.training.trained import TrainedModel
from merc.training.trainer import Trainer, drop_modalities
from tests.support.batches import NETWORK_NAMES, make_random_batch
from tests.support.logs import watch_log_messages
from tests.support.synthetic_features import SYNTHETIC_FEATURE_DIMS, write_synthetic_features

SHORT_RUN = ("train.seeds=1", "train.epochs=3")


def train_bundle(features, output_directory, model_name, settings, on_log=lambda message: None):
    """Train a model, and return the directory of its first bundle."""
    with watch_log_messages(on_log):
        return merc.train(features, output_directory, models=model_name, settings=settings)[0]


def read_weights(bundle_directory):
    return (bundle_directory / "weights.safetensors").read_bytes()


def read_losses(bundle_directory):
    return [record["loss"] for record in Bundle.read(bundle_directory).history]


@pytest.mark.parametrize("model_name", BUILT_IN_COMPONENTS["model"])
def test_model_learns_and_saves_best_dev_epoch(features, tmp_path, params, model_name):
    has_network = model_name in NETWORK_NAMES
    overrides = [f"{model_name}.learning_rate=0.003"] if has_network else []
    settings = params("train.seeds=1", "train.epochs=8", "precision=float32", *overrides)
    model = TrainedModel(train_bundle(features, tmp_path, model_name, settings), "cpu")

    history = model.bundle.history
    best_f1 = max(record["dev_weighted_f1"] for record in history)
    tied_records = [record for record in history if record["dev_weighted_f1"] == best_f1]
    expected_record = min(tied_records, key=lambda record: record["dev_log_loss"])
    assert model.bundle.best_epoch == expected_record["epoch"]

    dev = load_dataset(features, ["dev"], list(SYNTHETIC_FEATURE_DIMS))
    is_labelled = dev.target >= 0
    prediction = model.predict(dev)
    probabilities = prediction.network_probabilities if has_network else prediction.probabilities
    predicted_labels = probabilities.argmax(1)[is_labelled]
    actual_f1 = 100 * f1_score(dev.target[is_labelled], predicted_labels, average="weighted")
    assert actual_f1 == pytest.approx(best_f1)
    assert actual_f1 > 75


def test_weights_are_independent_of_test_split(features, tmp_path, params):
    def corrupt_test_split(utterances, vectors):
        for row, utterance in enumerate(utterances):
            if utterance.split == "test":
                utterances[row] = dataclasses.replace(utterance, label="glad")
                vectors["text"][row] = np.full(SYNTHETIC_FEATURE_DIMS["text"], 1e6)

    corrupted_features = write_synthetic_features(tmp_path / "corrupted", edit=corrupt_test_split)
    expected = train_bundle(features, tmp_path / "a", "match", params(*SHORT_RUN))
    uncached_settings = params(*SHORT_RUN, f"cache_dir={tmp_path / 'other'}")
    actual = train_bundle(corrupted_features, tmp_path / "b", "match", uncached_settings)
    assert read_weights(actual) == read_weights(expected)


@pytest.mark.parametrize(
    ("model_name", "use_ema"), [("dmhg_leds", True), ("match", False), ("mlp", True)]
)
def test_resumed_run_matches_uninterrupted_run(
    features, tmp_path, params, monkeypatch, model_name, use_ema
):
    # Multithreaded reductions must be deterministic too.
    monkeypatch.setattr("merc.training.runs.count_cpu_cores", lambda: 2)
    overrides = (*SHORT_RUN, f"train.average_weights={use_ema}")

    def interrupt_after_epoch_2(message):
        if "epoch 2/" in message:
            raise KeyboardInterrupt

    settings = params(*overrides)
    with pytest.raises(KeyboardInterrupt):
        train_bundle(features, tmp_path / "a", model_name, settings, interrupt_after_epoch_2)
    assert not (tmp_path / "a").exists()

    messages = []
    resumed = train_bundle(features, tmp_path / "a", model_name, settings, messages.append)
    uncached_settings = params(*overrides, f"cache_dir={tmp_path / 'other'}")
    uninterrupted = train_bundle(features, tmp_path / "b", model_name, uncached_settings)
    assert sum("/3" in message for message in messages) == 1
    assert read_weights(resumed) == read_weights(uninterrupted)
    assert read_losses(resumed) == read_losses(uninterrupted)


def test_increasing_seed_count_trains_only_new_seeds(features, tmp_path, params):
    first_bundle = train_bundle(features, tmp_path, "mlp", params(*SHORT_RUN))
    messages = []
    train_bundle(features, tmp_path, "mlp", params(*SHORT_RUN, "train.seeds=2"), messages.append)
    assert {message.split(",")[0] for message in messages if "/3" in message} == {"mlp seed 1"}
    assert read_weights(first_bundle) != read_weights(first_bundle.with_name("seed-1"))


@pytest.mark.parametrize(
    "override",
    [
        "train.class_weights=balanced",
        "train.class_weights=root_balanced",
        "train.class_weights=0.3",
        "train.modality_dropout=0.3",
        "train.average_weights=false",
        "train.modalities=[audio, face]",
        "mlp.class_weights=balanced",
        "mlp.loss=focal",
        "mlp.optimizer=adam",
        "mlp.weight_decay=0",
        "mlp.batch_size=2",
        "mlp.learning_rate=0.01",
    ],
)
def test_training_setting_changes_weights(features, tmp_path, params, override):
    baseline = train_bundle(features, tmp_path / "a", "mlp", params(*SHORT_RUN))
    variant = train_bundle(features, tmp_path / "b", "mlp", params(*SHORT_RUN, override))
    assert read_weights(variant) != read_weights(baseline)


def test_trainer_applies_group_learning_rates_and_updates_ema(params):
    overrides = {"learning_rate": 0.5, "graph_rate_share": 0.1, "weight_decay": 0}
    config = params().merge_values({"dmhg_leds": overrides}).resolve_training_config("dmhg_leds")
    trainer = Trainer(config, Blueprint(SYNTHETIC_FEATURE_DIMS, 3, None), Runtime("cpu", False))
    initial_weights = {name: value.clone() for name, value in trainer.model.state_dict().items()}
    # With a constant gradient, each Adam step equals the learning rate.
    for _ in range(2):
        trainer.update_weights(sum(parameter.sum() for parameter in trainer.model.parameters()))

    weights = trainer.model.state_dict()
    ema_weights = trainer.evaluation_model.state_dict()
    for name, learning_rate in {"fuse.weight": 0.5, "layers.1.transform.weight": 0.05}.items():
        initial = initial_weights[name]
        torch.testing.assert_close(weights[name], initial - 2 * learning_rate)
        torch.testing.assert_close(ema_weights[name], initial - (1 + 5 / 6) * learning_rate)


def test_scaling_is_fitted_on_present_train_vectors(features, tmp_path, params):
    bundle = train_bundle(features, tmp_path, "mlp", params(*SHORT_RUN))
    scaling = load_file(bundle / "scaling.safetensors")
    audio = load_dataset(features, ["train"], ["audio"]).vectors["audio"]
    assert not audio.present.all()
    present_values = audio.values[audio.present]
    np.testing.assert_allclose(scaling["audio.mean"], present_values.mean(0), rtol=1e-5)
    np.testing.assert_allclose(scaling["audio.deviation"], present_values.std(0), rtol=1e-4)


@pytest.mark.parametrize("outlier", [1e4, -1e30])
def test_fit_scaling_excludes_outliers(outlier):
    values = np.random.default_rng(0).normal(5, 2, (40, 3)).astype(np.float32)
    values[:, 2] = np.arange(40) == 7  # a rare value in a constant column is not an outlier
    values[:2, 0] = outlier
    present = np.ones(40, bool)
    scaling = fit_scaling(Dataset(None, [], {"face": Vectors(values, present, {})}), present)
    inliers = [values[2:, 0], values[:, 1], values[:, 2]]
    np.testing.assert_allclose(scaling["face.mean"], list(map(np.mean, inliers)), rtol=1e-5)
    np.testing.assert_allclose(scaling["face.deviation"], list(map(np.std, inliers)), rtol=1e-5)


@pytest.mark.parametrize(("loss_name", "row_losses"), [
    ("focal", [-(0.5**2) * np.log(0.5), -(0.8**2) * np.log(0.2)]),
    ("all_classes", [-((1 - np.log(p)) ** 2 * np.log(p) + np.log(0.03 / p)) / 3
                     for p in (0.5, 0.2)]),
])  # fmt: skip
def test_classification_loss_is_weighted_mean_over_labelled_rows(params, loss_name, row_losses):
    settings = params(f"mlp={{loss: {loss_name}, focus: 2}}").resolve_training_config("mlp").model
    logits = torch.tensor([[0.5, 0.3, 0.2]] * 3).log() + 4
    labels = torch.tensor([0, -1, 2])
    class_weights = torch.tensor([1.0, 2.0, 3.0])
    loss = compute_classification_loss(logits, labels, class_weights, settings)
    assert loss.item() == pytest.approx(np.average(row_losses, weights=[1, 3]), rel=1e-5)


def test_training_drops_missing_modalities_unless_they_are_requested(tmp_path, params):
    def remove_text_and_face(utterances, vectors):
        vectors.update(text=[None] * len(utterances), face=[None] * len(utterances))

    features = write_synthetic_features(tmp_path / "features", edit=remove_text_and_face)
    bundle = train_bundle(features, tmp_path, "match", params(*SHORT_RUN))
    assert Bundle.read(bundle).widths == {"audio": 16}
    settings = params(*SHORT_RUN, "train.modalities=[audio, face]")
    with pytest.raises(UserError, match="no face vector"):
        train_bundle(features, tmp_path, "match", settings)


def test_load_training_data_groups_interleaved_dialogues(features, tmp_path):
    def interleave_dialogues(utterances, vectors):
        turn_indices = [int(utterance.id.split("_")[1]) for utterance in utterances]
        order = sorted(range(len(utterances)), key=turn_indices.__getitem__)
        for column in (utterances, *vectors.values()):
            column[:] = [column[row] for row in order]

    interleaved_features = write_synthetic_features(tmp_path, edit=interleave_dialogues)
    actual = load_training_data(interleaved_features, list(SYNTHETIC_FEATURE_DIMS))
    expected = load_training_data(features, list(SYNTHETIC_FEATURE_DIMS))
    assert actual.digest == expected.digest


@pytest.mark.parametrize("use_stacking", [False, True])
def test_divergence_raises_user_error(features, tmp_path, params, use_stacking):
    settings = params(*SHORT_RUN, f"mlp={{learning_rate: 1e30, mix: {use_stacking}}}")
    with pytest.raises(UserError, match="diverged"):
        train_bundle(features, tmp_path, "mlp", settings)


def test_drop_modalities_keeps_at_least_one_modality_per_utterance():
    torch.manual_seed(0)
    batch, _ = make_random_batch([3000], missing_rate=0)
    present = drop_modalities(batch, 0.3).present
    assert present.any(1).all()
    assert present.float().mean() == pytest.approx(0.7 + 0.3**3, abs=0.02)


def test_balanced_class_weights_match_scikit_learn():
    target = np.array([0, 0, 0, 0, 1, 2, 2, -1])
    expected = compute_class_weight("balanced", classes=np.arange(3), y=target[:-1])
    np.testing.assert_allclose(compute_class_weights(target, 3, "balanced"), expected, rtol=1e-6)


@pytest.mark.filterwarnings("ignore::UserWarning")
@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 4)), min_size=1))
def test_metrics_match_scikit_learn(label_pairs):
    target, prediction = np.array(label_pairs).T
    expected = {
        "accuracy": 100 * accuracy_score(target, prediction),
        "weighted_f1": 100 * f1_score(target, prediction, average="weighted"),
        "macro_f1": 100 * f1_score(target, prediction, labels=np.unique(target), average="macro"),
    }
    # Neither an unlabelled row nor a class without rows may affect the metrics.
    matrix = compute_confusion_matrix(np.append(target, -1), np.append(prediction, 2), 6)
    assert compute_classification_metrics(matrix) == pytest.approx(expected)
