"""A vector table must not encode the label, and measurements must not be taken for such a code."""

import numpy as np
import pandas as pd
import pytest

from merc.errors import UserError
from tests.support.commands import call_cli
from tests.support.extraction import write_manifest
from tests.support.vector_tables import extract_vectors

ROW_COUNT = 300
CLASSES = np.random.default_rng(0).choice(5, ROW_COUNT, p=[0.45, 0.25, 0.15, 0.1, 0.05])
NOISE = np.random.default_rng(1).normal(size=(ROW_COUNT, 4))
BINARY = (CLASSES > 0).astype(int)
ROWS = np.arange(ROW_COUNT)
ONE_HOT = np.eye(5)[CLASSES]
WITH_ERRORS = np.where(ROWS % 25 == 0, (CLASSES + 1) % 5, CLASSES)


def build_rows(classes, dialogue_length=10):
    splits = ["train", "train", "train", "dev", "test"]
    return [
        {
            "id": f"u{row}",
            "dialogue": row // dialogue_length,
            "label": f"class {label}",
            "split": splits[row // dialogue_length % 5],
        }
        for row, label in enumerate(classes)
    ]


def build_table(columns):
    extra = pd.DataFrame(columns).add_prefix("x")
    table = pd.DataFrame(NOISE[: len(extra)]).add_prefix("noise").join(extra)
    return table.rename(lambda row: f"u{row}")


@pytest.fixture
def extract_table(tmp_path, params):
    def extract_table(columns, classes=CLASSES, dialogue_length=10):
        build_table(columns).to_csv(tmp_path / "voice.csv")
        rows = build_rows(classes, dialogue_length)
        return extract_vectors(tmp_path, params, tmp_path / "voice.csv", rows)

    return extract_table


CODES = {
    "integers": CLASSES,
    "permuted": np.array([3, 0, 4, 1, 2])[CLASSES],
    "floats": np.array([0.31, -2.7, 1e6, 0.32, 5.5])[CLASSES],
    "errors": WITH_ERRORS,
    "distinct errors": np.where(ROWS % 25 == 0, 100 + ROWS, CLASSES),
    "blanks": np.where(ROWS % 7 == 0, np.nan, CLASSES),
    "placeholder in test": np.where(ROWS // 10 % 5 == 4, -1, CLASSES),
    "other codes in each split": (CLASSES + np.maximum(ROWS // 10 % 5, 2)) % 5,
    "finer than the label": 3 * CLASSES + ROWS % 3,
}


@pytest.mark.parametrize("coding", CODES)
def test_column_that_encodes_the_label_is_rejected(extract_table, coding):
    with pytest.raises(UserError, match=r"voice\.csv: column 'x0' determines the label"):
        extract_table(CODES[coding])


COLUMN_SETS = {
    "one-hot": ONE_HOT,
    "without the first class": ONE_HOT[:, 1:],
    "smoothed": 0.9 * ONE_HOT + 0.02,
    "errors": np.eye(5)[WITH_ERRORS],
    "bits": CLASSES[:, None] >> np.arange(3) & 1,
}


@pytest.mark.parametrize("coding", COLUMN_SETS)
def test_set_of_columns_that_encodes_the_label_is_rejected(extract_table, coding):
    with pytest.raises(UserError, match=r"voice\.csv: columns 'x\d'(, 'x\d')+ together determine"):
        extract_table(COLUMN_SETS[coding])


def test_code_is_rejected_where_each_dialogue_has_one_utterance(extract_table):
    with pytest.raises(UserError, match="column 'x0' determines the label in 300 of 300"):
        extract_table(CLASSES, dialogue_length=1)


@pytest.mark.parametrize("name", ["voice.npz", "voice.parquet"])
def test_code_inside_a_vector_is_rejected(tmp_path, params, name):
    table = build_table(CLASSES)
    np.savez(tmp_path / "voice.npz", ids=list(table.index), vectors=table.to_numpy())
    lists = pd.DataFrame({"id": table.index, "vector": list(table.to_numpy())})
    lists.to_parquet(tmp_path / "voice.parquet")
    with pytest.raises(UserError, match=f"{name}: column '4' determines the label"):
        extract_vectors(tmp_path, params, tmp_path / name, build_rows(CLASSES))


def test_check_command_rejects_the_code(tmp_path):
    build_table(CLASSES).rename(columns={"x0": "label_id"}).to_csv(tmp_path / "voice.csv")
    manifest = write_manifest(tmp_path / "manifest.csv", build_rows(CLASSES))
    table = f"--set=audio={{extractor: table, table: {tmp_path / 'voice.csv'}}}"
    with pytest.raises(UserError, match="column 'label_id' determines the label"):
        call_cli("check", manifest, table, "--set=data.modalities=[audio]")


MEASUREMENTS = {
    "distinct values that separate the classes": (20 * CLASSES + NOISE[:, 0], CLASSES),
    "rounded strong feature": (np.round(3 * BINARY + NOISE[:, 0]), BINARY),
    "flags that agree in 90%": ((NOISE > 1.28) ^ BINARY[:, None], BINARY),
    "property of dialogues with one label": (ROWS // 10, ROWS // 10 % 2),
    "chance among few rows": (np.random.default_rng(2).integers(2, size=(10, 1600)), BINARY[:10]),
}


@pytest.mark.parametrize("kind", MEASUREMENTS)
def test_measurement_is_accepted(extract_table, kind):
    columns, classes = MEASUREMENTS[kind]
    vectors = extract_table(columns, classes)
    np.testing.assert_allclose(list(vectors.values()), build_table(columns), rtol=1e-6)
