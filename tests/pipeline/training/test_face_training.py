import json

import numpy as np
import pytest
import torch

from merc.corpora.ferplus import read_ferplus
from merc.errors import UserError
from merc.features.face.densenet import DEFAULT_FACE_WEIGHTS_PATH
from merc.features.face.network import ExpressionNet
from tests.support.commands import call_cli
from tests.support.corpora import write_ferplus


@pytest.fixture
def ferplus(tmp_path):
    return write_ferplus(tmp_path, 16)


def test_read_ferplus_drops_unknown_faces_and_breaks_ties_by_column_order(ferplus):
    assert read_ferplus(ferplus, "Training").majority_labels.tolist() == [0, 1] * 8


def test_read_ferplus_reports_row_of_missing_image(ferplus):
    (ferplus / "FER2013Train/3.png").unlink()
    with pytest.raises(UserError, match=r"row 5: .*3\.png"):
        read_ferplus(ferplus, "Training")


def test_train_face_selects_best_epoch_and_scores_saved_weights(ferplus, tmp_path):
    weights_path = tmp_path / "face.safetensors"
    output = call_cli(
        "train-face",
        str(ferplus),
        "--out",
        str(weights_path),
        "--set=precision=float32",
        f"--set=face_training.start_from={DEFAULT_FACE_WEIGHTS_PATH}",
        "--set=face_training.epochs=3",
        "--set=face_training.batch_size=8",
    )
    metrics = json.loads(output[output.index("{") : output.rindex("}") + 1])
    assert metrics["test"]["all"]["images"] == 16

    test_faces = read_ferplus(ferplus, "PrivateTest")
    trained_network = ExpressionNet.load(weights_path)
    trained_weight = trained_network.features.conv0.weight
    logits = trained_network(torch.from_numpy(test_faces.images))
    expected_accuracy = 100 * (logits.argmax(1).numpy() == test_faces.majority_labels).mean()
    assert metrics["test"]["all"]["accuracy"] == pytest.approx(expected_accuracy, abs=2)

    validation_accuracies = [float(line.split()[-1]) for line in output.splitlines()[:3]]
    assert metrics["validation"]["epoch"] == np.argmax(validation_accuracies) + 1

    # Batch norm statistics do not converge in a few steps, so this checks only that weights change.
    initial_weight = ExpressionNet.load(DEFAULT_FACE_WEIGHTS_PATH).features.conv0.weight
    assert not torch.equal(trained_weight, initial_weight)
