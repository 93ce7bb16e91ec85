"""Load a stacked bundle and a study from merc 0.4.0, and compare with its probabilities."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.metrics import f1_score

import merc
from merc.training.dataset import load_dataset
from merc.training.trained import TrainedModel

FIXTURE = Path(__file__).with_name("stacked_0_4_0")
EXPECTED = json.loads((FIXTURE / "probabilities.json").read_text())


@pytest.fixture
def held_out_data():
    return load_dataset(FIXTURE / "features", ["dev", "test"], ["text", "audio", "face"])


def test_probabilities_are_unchanged_and_test_rows_ignore_dialogue_names(held_out_data):
    model = TrainedModel(FIXTURE / "mlp/seed-0", "cpu")
    np.testing.assert_allclose(
        model.predict_probabilities(held_out_data), EXPECTED["stacked"], atol=1e-5
    )
    dev_names = {"d4": "d3", "d9": "d8"}
    names = [dev_names.get(name, name) for name in held_out_data.table["dialogue"].to_pylist()]
    table = held_out_data.table.drop_columns("dialogue").append_column("dialogue", pa.array(names))
    actual = model.predict_probabilities(replace(held_out_data, table=table))
    np.testing.assert_allclose(actual, EXPECTED["stacked"], atol=1e-5)


def test_report_has_the_network_score_and_the_stored_study(held_out_data, tmp_path, params):
    settings = params("evaluate.show_epoch_chosen_on_test=true")
    metrics = merc.evaluate(FIXTURE / "mlp", tmp_path, studies=FIXTURE, settings=settings)
    for split in ("dev", "test"):
        rows = (held_out_data.split == split) & (held_out_data.target >= 0)
        predicted = np.argmax(EXPECTED["network"], 1)[rows]
        expected = 100 * f1_score(held_out_data.target[rows], predicted, average="weighted")
        actual = metrics["mlp"][split]["network_weighted_f1"]["mean"]
        assert actual == pytest.approx(expected, abs=1e-3)
    assert "selected the epoch on it" in (tmp_path / "tables/scores.md").read_text()
    study = pd.read_csv(tmp_path / "tables/study_mine.csv", index_col="variant")
    assert np.isnan(study.loc["default", "dev network weighted F1"])
    unstacked = study.loc["unstacked"]
    assert unstacked["dev network weighted F1"] == unstacked["dev weighted F1"]
