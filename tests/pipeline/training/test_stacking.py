import dataclasses
import json
from collections import Counter

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize
from scipy.special import log_softmax
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from torch.testing import assert_close

import merc
from merc.artifacts.bundle import Bundle
from merc.hardware import Runtime
from merc.models.settings import Blueprint
from merc.models.stacking import DEV_FOLD_COUNT, build_classifier
from merc.training.dataset import load_training_data
from merc.training.loop import TrainingRun
from merc.training.stacking import WEIGHT_PRIOR_STD, compute_map_weights, fit_stacking_weights
from tests.support.batches import BATCH_FEATURE_DIMS, CLASS_COUNT, DEFAULT_PARAMS, make_random_batch
from tests.support.synthetic_features import LABELS, write_synthetic_features


def create_random_stacked_model(model_name, *overrides):
    config = DEFAULT_PARAMS.merge_values(list(overrides)).resolve_training_config(model_name)
    torch.manual_seed(0)
    model = build_classifier(
        config.model, Blueprint(BATCH_FEATURE_DIMS, CLASS_COUNT, config.calibration)
    ).double()
    for tensor in (*model.probes.parameters(), *model.buffers(recurse=False)):
        tensor.uniform_(0.2, 1)
    return model.eval()


def create_late_fusion_run(params, features, modalities):
    data = load_training_data(features, modalities)
    return TrainingRun(params().resolve_training_config("late_fusion"), data, Runtime("cpu", False))


def compute_reference_logits(model, batch, row):
    """Return the stacked logits of `row`, with explicit loops over the rows of its dialogue."""
    all_rows = range(len(batch.dialogue))
    dialogue_rows = [index for index in all_rows if batch.dialogue[index] == batch.dialogue[row]]
    speaker_rows = [index for index in dialogue_rows if batch.speaker[index] == batch.speaker[row]]
    terms = {"prior": model.prior}

    for column, (probe, modality) in enumerate(zip(model.probes, batch.features, strict=True)):
        if not batch.present[row, column]:
            continue
        features = batch.features[modality].clamp(-4, 4)
        present_speaker_rows = [index for index in speaker_rows if batch.present[index, column]]
        present_dialogue_rows = [index for index in dialogue_rows if batch.present[index, column]]
        if modality == "text":
            context_vectors = []
        elif model.network:
            context_vectors = [
                (features[rows].sum(0) - features[row]) / len(rows)
                for rows in (present_speaker_rows, present_dialogue_rows)
            ]
        else:
            context_vectors = [features[present_speaker_rows].mean(0)]
        inputs = zip(
            [features[row], *context_vectors], probe.weight.split(CLASS_COUNT, 1), strict=True
        )
        logits = sum(vector @ weight for vector, weight in inputs) + probe.bias
        terms[modality] = logits.log_softmax(0) - model.prior

    if model.network:
        probabilities = (model.network(batch).logits - model.tilt).softmax(1)
        terms["network"] = probabilities[row].log() - model.prior
        earlier_rows = [index for index in speaker_rows if index < row]
        later_rows = [index for index in speaker_rows if index > row]
        if earlier_rows:
            terms["before"] = (model.lift * probabilities[earlier_rows[-1], :, None]).sum(0).log()
        if later_rows:
            terms["after"] = (model.lift * probabilities[later_rows[0]]).sum(1).log()

    weights = dict(zip(model.term_names, model.weights[-1], strict=True))
    return sum(weights[name] * term for name, term in terms.items()) + model.tilt


@pytest.mark.parametrize("arguments", [["late_fusion"], ["dmhg_leds", "dmhg_leds.width=8"]])
@given(st.lists(st.integers(1, 6), min_size=1, max_size=3), st.integers(0, 999))
def test_stacked_logits_match_reference_implementation(arguments, lengths, seed):
    model = create_random_stacked_model(*arguments)
    batch, _ = make_random_batch(lengths, seed, missing_rate=0.3)
    expected = [compute_reference_logits(model, batch, row) for row in range(sum(lengths))]
    assert_close(model(batch).logits, torch.stack(expected))


@given(st.integers(0, 999), st.integers(0, 60), st.sampled_from([1, 30]))
def test_map_weights_match_scipy(seed, row_count, scale):
    rng = np.random.default_rng(seed)
    terms = scale * rng.normal(size=(row_count, 3, 2))
    labels = rng.integers(3, size=row_count)
    prior_mean = np.array([1.0, 0.0])

    def compute_loss(weights):
        penalty = np.square((weights - prior_mean) / WEIGHT_PRIOR_STD).sum() / 2
        return penalty - log_softmax(terms @ weights, 1)[np.arange(row_count), labels].sum()

    actual = compute_map_weights(*map(torch.from_numpy, (terms, labels, prior_mean)))
    np.testing.assert_allclose(actual, minimize(compute_loss, prior_mean).x, atol=1e-3)


def test_probe_matches_scikit_learn_logistic_regression(features, params, monkeypatch):
    monkeypatch.setattr("merc.training.stacking.L2_PENALTIES", [0.01] * 3)
    run = create_late_fusion_run(params, features, ["text"])
    (probe,) = run._build_stacked_model(None).probes
    batch, labels = run.train_loader.collate_all()
    vectors, present = probe.prepare_inputs(batch)
    is_fitted = (labels >= 0) & batch.present[:, 0]
    reference = LogisticRegression(alpha=0.02 * int(is_fitted.sum()), tol=1e-8)
    reference.fit(vectors[is_fitted], labels[is_fitted])
    expected = reference.predict_proba(vectors[is_fitted])
    actual = probe(vectors, present, batch).softmax(1)[is_fitted]
    np.testing.assert_allclose(actual, expected, atol=2e-3)


def test_label_transition_ratio_is_indexed_by_previous_then_next_label(tmp_path, params):
    def cycle_labels_per_speaker(utterances, vectors):
        turn_counts = Counter()
        for row, utterance in enumerate(utterances):
            speaker_key = (utterance.dialogue, utterance.speaker)
            label = LABELS[turn_counts[speaker_key] % 3]
            utterances[row] = dataclasses.replace(utterance, label=label)
            turn_counts[speaker_key] += 1

    features = write_synthetic_features(tmp_path, [60] * 20, edit=cycle_labels_per_speaker)
    model = create_late_fusion_run(params, features, ["text"])._build_stacked_model(None)
    np.testing.assert_allclose(model.lift, 3 * np.roll(np.eye(3), 1, 1), atol=0.25)


def test_out_of_fold_logits_are_independent_of_labels_in_same_fold(features, params):
    run = create_late_fusion_run(params, features, list(BATCH_FEATURE_DIMS))
    model = run._build_stacked_model(None)
    loader = run.dev_loader
    original_logits = fit_stacking_weights(model, loader, run.dev_folds)
    is_labelled = loader.table.labels[loader.rows] >= 0
    assert set(run.dev_folds[is_labelled].tolist()) == set(range(DEV_FOLD_COUNT))

    is_relabelled = run.dev_folds == 0
    loader.table.labels[loader.rows[is_relabelled]] = 0
    relabelled_logits = fit_stacking_weights(model, loader, run.dev_folds)
    difference = (relabelled_logits - original_logits).abs().amax(1)
    assert difference[is_relabelled].max() == 0
    assert difference[~is_relabelled].min() > 0


def test_stacking_uses_weak_audio_when_text_is_overfitted(tmp_path, params):
    def set_overfitted_text_and_weak_audio(utterances, vectors):
        rng = np.random.default_rng(1)
        for row, utterance in enumerate(utterances):
            one_hot = np.array(LABELS) == utterance.label
            text_scale = 9 if utterance.split == "train" else 1
            vectors["text"][row] = text_scale * one_hot + rng.normal(size=3)
            vectors["audio"][row] = one_hot + rng.normal(size=3)
            vectors["face"][row] = rng.normal(size=3)

    features = write_synthetic_features(
        tmp_path / "features", [8] * 250, edit=set_overfitted_text_and_weak_audio
    )

    def train_best_record(directory_name, override):
        settings = params(
            "train={seeds: 1, epochs: 3}",
            "match={width: 16, batch_size: 16, learning_rate: 0.01}",
            override,
        )
        output_directory = tmp_path / directory_name
        (bundle,) = merc.train(features, output_directory, models="match", settings=settings)
        return Bundle.read(bundle).best_epoch_metrics

    stacked = train_best_record("stacked", "train.mix=true")
    unstacked = train_best_record("unstacked", "train.mix=false")
    text_only = train_best_record("text_only", "train.modalities=[text]")
    assert stacked["stacked_dev_log_loss"] < text_only["stacked_dev_log_loss"] - 0.1
    baseline_f1 = max(unstacked["dev_weighted_f1"], text_only["stacked_dev_weighted_f1"])
    assert stacked["stacked_dev_weighted_f1"] > baseline_f1 + 3
    assert stacked["mix_audio"] > 0.7
    assert "mix_audio" not in unstacked


def test_report_contains_log_loss_and_stacking_weights(features, tmp_path, params):
    settings = params("train={seeds: 1, epochs: 2}", "mlp.mix=true")
    bundle_directories = merc.train(
        features, tmp_path / "runs", models=["mlp", "late_fusion"], settings=settings
    )
    report_directory = tmp_path / "report"
    merc.evaluate(tmp_path / "runs", report_directory, settings=settings)
    metrics = json.loads((report_directory / "metrics.json").read_text())
    weights = pd.read_csv(report_directory / "tables/mixing.csv", index_col=0)
    predictions = pd.read_parquet(report_directory / "predictions.parquet").dropna(subset="label")

    for (model_name, split), rows in predictions.groupby(["model", "split"]):
        probabilities = rows.filter(regex="^p_")
        expected = log_loss(rows.label, probabilities.div(probabilities.sum(axis=1), axis=0))
        assert metrics[model_name][split]["log_loss"]["mean"] == pytest.approx(expected, abs=1e-3)
    for bundle in map(Bundle.read, bundle_directories):
        best_record = bundle.history[bundle.best_epoch - 1]
        reported_f1 = metrics[bundle.model]["dev"]["weighted_f1"]["mean"]
        assert reported_f1 == pytest.approx(best_record["stacked_dev_weighted_f1"], abs=1e-3)
        assert weights.audio[bundle.model] == pytest.approx(best_record["mix_audio"], abs=0.006)
