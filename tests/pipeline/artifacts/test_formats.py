"""Files of format version 1 must stay readable, with the same results, in every later release."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from merc.artifacts.bundle import Bundle
from merc.errors import UserError
from merc.io.atomic import create_directory_atomically, create_file_atomically
from merc.io.outputs import OutputDirectory
from merc.io.tables import read_table, write_table
from merc.plugins import BUILT_IN_COMPONENTS
from merc.training.dataset import load_dataset
from merc.training.trained import TrainedModel

# Never regenerate these files: they and probabilities.json were written by released versions.
VERSION_1_DIRECTORY = Path(__file__).with_name("version_1")


@pytest.mark.parametrize("model_name", BUILT_IN_COMPONENTS["model"])
def test_stored_bundle_reproduces_its_probabilities(model_name):
    dataset = load_dataset(VERSION_1_DIRECTORY / "features", ["test"], ["text", "audio", "face"])
    model = TrainedModel(VERSION_1_DIRECTORY / model_name / "seed-0", "cpu")
    expected = json.loads((VERSION_1_DIRECTORY / "probabilities.json").read_text())[model_name]
    np.testing.assert_allclose(model.predict_probabilities(dataset), expected, atol=1e-4)


def test_table_with_newer_format_version_is_rejected(tmp_path):
    table, metadata = read_table(VERSION_1_DIRECTORY / "features/text.parquet")
    write_table(tmp_path / "text.parquet", table, metadata | {"format_version": 99})
    with pytest.raises(UserError, match="Upgrade merc"):
        read_table(tmp_path / "text.parquet")


def test_bundle_with_newer_format_version_is_rejected(tmp_path):
    (tmp_path / "bundle.json").write_text('{"format_version": 99}')
    with pytest.raises(UserError, match="Upgrade merc"):
        Bundle.read(tmp_path)


def read_directory_tree(root):
    """Return the content of each path under `root`, or None for a directory."""
    return {path: path.read_bytes() if path.is_file() else None for path in root.rglob("*")}


def test_interrupted_file_write_leaves_the_directory_unchanged(tmp_path):
    directory = shutil.copytree(VERSION_1_DIRECTORY / "features", tmp_path / "features")
    expected = read_directory_tree(tmp_path)
    with (
        pytest.raises(KeyboardInterrupt),
        create_file_atomically(directory / "text.parquet") as temp_path,
    ):
        temp_path.write_text("partial")
        raise KeyboardInterrupt
    assert read_directory_tree(tmp_path) == expected


@pytest.mark.parametrize(
    "open_writer",
    [create_directory_atomically, lambda path: OutputDirectory(path, "x").stage_files()],
)
def test_interrupted_directory_write_leaves_the_directory_unchanged(tmp_path, open_writer):
    directory = shutil.copytree(VERSION_1_DIRECTORY / "features", tmp_path / "features")
    expected = read_directory_tree(tmp_path)
    with pytest.raises(KeyboardInterrupt), open_writer(directory) as temp_directory:
        (temp_directory / "text.parquet").write_text("partial")
        raise KeyboardInterrupt
    assert read_directory_tree(tmp_path) == expected
