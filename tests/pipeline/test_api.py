"""Tests the public API of `import merc`."""

import json
import logging
import re
import sys
from contextlib import chdir
from importlib.metadata import version

import numpy as np
import pandas as pd
import pytest
import torch

import merc
from merc.extraction.job import Worker
from tests.support.commands import run_process, write_small_corpus
from tests.support.media import REPOSITORY_ROOT

pytestmark = pytest.mark.xdist_group("api")

HOST_PROGRAM = """
import gc, logging, os, sys, warnings
import cv2, torch, transformers

def get_host_state():
    loggers = [logging.getLogger(name) for name in ("", "merc", "transformers")]
    return (
        gc.get_threshold(), gc.isenabled(), gc.get_freeze_count(), sys.getswitchinterval(),
        [(logger.level, logger.propagate, list(logger.handlers)) for logger in loggers],
        transformers.utils.logging.is_progress_bar_enabled(), list(sys.path),
        torch.get_num_threads(), torch.get_deterministic_debug_mode(), cv2.getNumThreads(),
        torch.get_rng_state().tolist(), cv2.utils.logging.getLogLevel(),
    )

before = get_host_state()
sys.setswitchinterval = gc.set_threshold = None  # also reject temporary changes
import merc

settings = {"text.model": sys.argv[1], "face.detector": "cascade", "train.epochs": 1}
features = merc.extract("corpus", "features", settings=settings | {"cache_dir": "cache"})
(bundle,) = merc.train(features, "runs", models="mlp", seeds=1, settings=settings)
merc.evaluate("runs", "report")
merc.load(bundle).predict("corpus")
assert len(features.batches("test")) == 1
after = get_host_state()
assert after == before, [pair for pair in zip(after, before) if pair[0] != pair[1]]
assert not {"prefect", "dvc", "merc_flows"} & set(sys.modules)
"""
PLUG_IN_SOURCE = """
from pathlib import Path
from merc import FaceExtractor, TextExtractor
from counting import count

class Length(TextExtractor):
    offset: Path | None = None

    def vector(self, text):
        offset = len(self.offset.read_text()) if self.offset else 0
        return None if "7" in text else [count(text) + offset]

class Ragged(TextExtractor):
    def vector(self, text):
        return [1] * int(text[-1])

class Frames(FaceExtractor):
    def vector(self, crops):
        return crops.shape
"""


@pytest.fixture(scope="module")
def workspace(tmp_path_factory, tiny_roberta):
    """Run the host program, which asserts that merc changes no process-wide state."""
    directory = tmp_path_factory.mktemp("api")
    write_small_corpus(directory / "corpus", directory / "clips")
    (directory / "script.py").write_text(HOST_PROGRAM)
    assert run_process("python", "script.py", tiny_roberta, cwd=directory) == ""
    return directory


def test_api_calls_print_nothing_and_keep_host_state(workspace):
    assert list(json.loads((workspace / "report/metrics.json").read_text())) == ["mlp"]


def test_evaluate_logs_progress_and_returns_metrics(workspace, tmp_path, caplog):
    with caplog.at_level(logging.INFO, "merc"):
        metrics = merc.evaluate(workspace / "runs", tmp_path)
    assert metrics == json.loads((tmp_path / "metrics.json").read_text())
    assert "Scoring mlp, 1 seeds" in caplog.messages


def test_features_table_and_batches_match_stored_vectors(features):
    loaded = merc.load_features(features)
    table = loaded.table()
    audio = pd.read_parquet(features / "audio.parquet")
    assert table.audio_status.equals(audio.status)
    train = np.stack(audio.vector[table.split == "train"].dropna())
    dev = table[table.split == "dev"]
    batches = list(loaded.batches("dev", batch_size=3))
    assert [batch.num_graphs for batch in batches] == [3, 3, 2]
    assert [name for batch in batches for ids in batch.id for name in ids] == dev.id.tolist()
    collated = {
        name: torch.cat([batch[name] for batch in batches])
        for name in ("y", "audio_vector", "present")
    }
    assert [[*loaded.labels, ""][y] for y in collated["y"]] == dev.label.fillna("").tolist()
    assert collated["present"][:, 1].tolist() == dev.audio_vector.notna().tolist()
    expected = (np.stack(dev.audio_vector.dropna()) - train.mean(0)) / train.std(0)
    np.testing.assert_allclose(
        collated["audio_vector"][collated["present"][:, 1]], expected, atol=1e-4
    )
    assert (
        batches[0].batch.bincount().tolist()
        == dev.groupby("dialogue", sort=False).size()[:3].tolist()
    )


def test_predict_treats_string_list_as_one_conversation(workspace):
    model = merc.load(workspace / "runs")
    lines = ["We won!", "Oh no."]
    pd.testing.assert_frame_equal(
        model.predict(lines), model.predict(pd.DataFrame({"text": lines}))
    )
    assert model.predict(lines).text.tolist() == lines


def test_predict_extracts_only_requested_modalities(workspace, tmp_path, monkeypatch):
    decoded_modalities = set()
    original_gather = Worker.gather

    def record_modality(worker, shard):
        decoded_modalities.add(worker.extractor.modality)
        return original_gather(worker, shard)

    monkeypatch.setattr(Worker, "gather", record_modality)
    settings = {"data.modalities": ["text", "audio"], "cache_dir": tmp_path}
    predictions = merc.load(workspace / "runs", settings).predict(workspace / "corpus")
    assert decoded_modalities == {"text", "audio"}
    assert (set(predictions.modalities), set(predictions.face_status)) == (
        {"text audio"},
        {"not_extracted"},
    )


@pytest.fixture
def extract_with_plug_in(workspace, tmp_path, monkeypatch):
    """Return a function that extracts the corpus with a plug-in class, and returns its vectors."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "lengths.py").write_text(PLUG_IN_SOURCE)
    (tmp_path / "counting.py").write_text("count = len")

    def extract_vectors(modality, name, **extractor_settings):
        settings = {modality: {"extractor": f"lengths:{name}"} | extractor_settings}
        table = merc.extract(
            workspace / "corpus", name, modalities=modality, settings=settings
        ).table()
        return [
            None if vector is None else vector.tolist() for vector in table[f"{modality}_vector"]
        ]

    return extract_vectors


def test_plug_in_is_reloaded_after_edits_to_its_imports_and_files(extract_with_plug_in, tmp_path):
    assert extract_with_plug_in("text", "Length") == [[6]] * 7 + [None]
    (tmp_path / "counting.py").write_text("def count(text): return len(text.split())")
    assert extract_with_plug_in("text", "Length")[0] == [2]
    for content in ("a", "abc"):
        (tmp_path / "offset.txt").write_text(content)
        assert extract_with_plug_in("text", "Length", offset="offset.txt")[0] == [2 + len(content)]


def test_face_plug_in_receives_crops(extract_with_plug_in):
    assert extract_with_plug_in("face", "Frames", detector="cascade")[0] == [4, 48, 48]


def test_extract_rejects_vectors_of_unequal_dimension(extract_with_plug_in):
    with pytest.raises(merc.UserError, match="All must have one width"):
        extract_with_plug_in("text", "Ragged")


def test_documented_python_examples_run(workspace, tmp_path, roberta_base):
    page = (REPOSITORY_ROOT / "docs/python.md").read_text()
    for name in ("corpus", "clips"):
        (tmp_path / name).symlink_to(workspace / name)
    (tmp_path / "interview.mp4").symlink_to(workspace / "clips/0.mp4")
    (tmp_path / "interview.srt").write_text("1\n00:00:00,000 --> 00:00:00,700\nHello.\n")
    code = "\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL))
    namespace = {}
    with chdir(tmp_path):
        exec(re.sub(r"logging\.basicConfig.*", "", code), namespace)
    assert len(namespace["turns"]) == 1
    assert 0 <= namespace["metrics"]["match"]["test"]["weighted_f1"]["mean"] <= 100


def test_version_and_public_names_are_exported():
    assert run_process("merc", "--version").strip() == f"merc {version('merc-pipeline')}"
    assert merc.__version__ == version("merc-pipeline")
    assert [getattr(merc, name).__name__ for name in merc.__all__] == merc.__all__
