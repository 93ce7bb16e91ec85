"""A damaged bundle, cache entry or feature table is reported or recomputed, and never used."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from merc.errors import UserError
from merc.training.dataset import load_dataset
from merc.training.trained import TrainedModel
from tests.support.commands import call_cli, read_directory_files

VERSION_1 = Path(__file__).with_name("version_1")


def flip_bit(path, offset=-20):
    content = bytearray(path.read_bytes())
    content[offset] ^= 1
    path.write_bytes(content)


@pytest.fixture
def train(features, tmp_path):
    options = [
        "--model=mlp",
        "--seeds=1",
        "--set=train.epochs=1",
        f"--set=cache_dir={tmp_path}/cache",
    ]

    def train_mlp(name, source=features):
        call_cli("train", source, "--out", tmp_path / name, *options)
        return tmp_path / name / "mlp/seed-0"

    return train_mlp


@pytest.mark.parametrize("name", ["weights.safetensors", "scaling.safetensors"])
def test_bundle_without_checksums_is_rejected_for_nan(tmp_path, name):
    bundle = shutil.copytree(VERSION_1 / "mlp/seed-0", tmp_path / "bundle")
    tensors = load_file(VERSION_1 / "mlp/seed-0" / name)
    save_file({key: tensor * torch.nan for key, tensor in tensors.items()}, bundle / name)
    dataset = load_dataset(VERSION_1 / "features", ["test"], ["text", "audio", "face"])
    with pytest.raises(UserError, match=f"{name} is damaged"):
        TrainedModel(bundle, "cpu").predict_probabilities(dataset)


@pytest.mark.parametrize("name", ["weights.safetensors", "scaling.safetensors"])
def test_flipped_bit_in_bundle_is_detected(train, tmp_path, name):
    flip_bit(train("runs") / name)
    with pytest.raises(UserError, match=f"{name} is damaged"):
        call_cli("evaluate", tmp_path / "runs", "--out", tmp_path / "report")


@pytest.mark.parametrize("damage", [flip_bit, Path.unlink, lambda path: path.write_bytes(b"")])
def test_damaged_cached_run_is_retrained(train, tmp_path, damage):
    expected = read_directory_files(train("first"))["weights.safetensors"]
    damage(next((tmp_path / "cache/runs").glob("*/weights.safetensors")))
    assert read_directory_files(train("second"))["weights.safetensors"] == expected


def test_flipped_bit_in_feature_vector_is_detected(train, features, tmp_path):
    directory = shutil.copytree(features, tmp_path / "features")
    vectors = load_dataset(directory, ["train"], ["audio"]).vectors["audio"]
    vector_bytes = vectors.values[np.argmax(vectors.present)].tobytes()
    flip_bit(
        directory / "audio.parquet", (directory / "audio.parquet").read_bytes().index(vector_bytes)
    )
    with pytest.raises(UserError, match=r"audio\.parquet is damaged"):
        train("runs", directory)
