import numpy as np
import pytest
from scipy.special import softmax

import merc
from merc.artifacts.bundle import Bundle
from merc.io.tables import read_table, write_table
from merc.training.calibration import fit_calibration
from tests.support.synthetic_features import LABELS, write_synthetic_features


def test_fit_calibration_recovers_true_scale_and_bias():
    rng = np.random.default_rng(0)
    logits = 3 * rng.normal(size=(20_000, 3))
    true_bias = np.array([0.5, 0, -0.5])
    target = rng.multinomial(1, softmax(0.4 * logits + true_bias, 1)).argmax(1)
    scale, bias = fit_calibration(logits, target)
    np.testing.assert_allclose([scale, *bias], [0.4, *true_bias], atol=0.04)
    _, disabled_bias = fit_calibration(logits, target, with_bias=False)
    assert not disabled_bias.any()


def test_text_swap_improves_dev_score_with_overfitted_text(tmp_path, params):
    rng = np.random.default_rng(1)
    centroids = dict(zip([None, *LABELS], 3 * rng.normal(size=(4, 24)), strict=True))

    def leak_labels(utterances, vectors):
        """Encode the label in every train vector, and a random label in half of the others."""
        for row, utterance in enumerate(utterances):
            is_correct = utterance.split == "train" or rng.random() < 0.5
            label = utterance.label if is_correct else rng.choice(LABELS)
            vectors["text"][row] = centroids[label] + rng.normal(size=24)

    features = write_synthetic_features(tmp_path / "features", [10] * 150, 0, edit=leak_labels)

    def train_best_record():
        settings = params("train.seeds=1", "train.epochs=6")
        merc.train(features, tmp_path, models="mlp", settings=settings)
        bundle = Bundle.read(tmp_path / "mlp/seed-0")
        return bundle.history[bundle.best_epoch - 1]

    without_swap = train_best_record()
    table, header = read_table(features / "text.parquet")
    write_table(features / "text.parquet", table, header | {"extractor": {"finetune": True}})
    with_swap = train_best_record()
    assert without_swap["text_swap"] == 0
    assert with_swap["text_swap"] == pytest.approx(0.5, abs=0.1)
    assert with_swap["dev_weighted_f1"] > without_swap["dev_weighted_f1"] + 10
