"""Tests of importing feature pickles, and of the restricted unpickler."""

import os
import pickle

import numpy as np
import pandas as pd
import pytest

from merc.corpora.pickles import import_pickle
from merc.corpora.unpickle import load_restricted_pickle
from merc.errors import UserError
from tests.support.corpora import PICKLE_FIELDS, write_pickle


@pytest.fixture
def run_import(params, tmp_path):
    """Return a function that imports f.pkl and returns the corpus and the written tables."""

    def import_and_read(*overrides, text_layers="last"):
        settings = params(*overrides).data
        corpus = import_pickle(tmp_path / "f.pkl", tmp_path / "out", settings, text_layers)
        tables = {
            name: pd.read_parquet(tmp_path / f"out/{name}.parquet")
            for name in ("manifest", "text", "audio", "face")
        }
        return corpus, tables

    return import_and_read


@pytest.mark.parametrize("layout", PICKLE_FIELDS)
def test_import_pickle_reads_every_layout(run_import, tmp_path, layout):
    fields = write_pickle(tmp_path / "f.pkl", layout)
    corpus, tables = run_import()
    manifest = tables["manifest"]
    last_key = fields["test"][-1]
    assert layout in corpus.warnings[0]
    assert corpus.name == layout.split()[1].lower()
    assert manifest.id.is_unique
    assert manifest.dialogue.iloc[-1] == str(last_key)
    expected_labels = {
        "meld": ["neutral", "joy", "disgust"],
        "iemocap": ["happy", "excited", "frustrated"],
        "mosei": ["highly negative", "neutral", "weakly positive"],
    }
    assert manifest.label.tolist() == expected_labels[corpus.name] * 12
    assert manifest.speaker[0] == manifest.speaker[2] != manifest.speaker[1]
    dev_dialogues = set(manifest.dialogue[manifest.split == "dev"])
    if "MELD" in layout or "COSMIC" in layout:
        assert dev_dialogues == set(map(str, fields["dev"]))
    else:
        assert len(dev_dialogues) == 1
    assert set(manifest.dialogue[manifest.split == "test"]) == set(map(str, fields["test"]))
    np.testing.assert_array_equal(
        np.stack(tables["text"].vector[-3:]),
        fields["r1" if "r1" in PICKLE_FIELDS[layout] else "text"][last_key],
    )
    if "COSMIC" in layout:
        assert tables["audio"].vector.isna().all()
    else:
        np.testing.assert_array_equal(
            np.stack(tables["audio"].vector[-3:]), fields["audio"][last_key].astype(np.float32)
        )
        assert tables["face"].status.tolist() == ["ok", "not_in_source", "ok"] * 12
        np.testing.assert_array_equal(
            tables["face"].vector.iloc[-1], fields["face"][last_key][2].astype(np.float32)
        )


def test_import_pickle_applies_text_layers_and_task(run_import, tmp_path):
    fields = write_pickle(tmp_path / "f.pkl", "GraphSmile MELD")
    layers = [fields[name][0][0] for name in ("r1", "r2", "r3", "r4")]
    _, tables = run_import(text_layers="mean")
    np.testing.assert_allclose(tables["text"].vector[0], np.mean(layers, 0), atol=1e-6)
    _, tables = run_import(text_layers="join")
    np.testing.assert_array_equal(tables["text"].vector[0], np.concatenate(layers))
    _, tables = run_import("data.task=sentiment")
    assert tables["manifest"].label[:3].tolist() == ["neutral", "positive", "negative"]


def test_import_pickle_detects_four_class_iemocap(run_import, tmp_path):
    path = tmp_path / "f.pkl"
    write_pickle(path, "MMGCN IEMOCAP")
    content = list(pickle.loads(path.read_bytes()))
    content[2] = {key: [0, 3, 2] for key in content[2]}
    path.write_bytes(pickle.dumps(content))
    corpus, tables = run_import()
    assert (corpus.task, corpus.labels) == ("four", ["happy", "sad", "neutral", "angry"])
    assert tables["manifest"].label[:3].tolist() == ["happy", "angry", "neutral"]


@pytest.mark.parametrize("protocol", range(6))
def test_restricted_unpickler_round_trips_arrays_and_containers(tmp_path, protocol):
    arrays = [
        np.arange(6, dtype=">f4").reshape(2, 3),
        np.asfortranarray(np.eye(2, 3)),
        np.array(["a", "bc"]),
        np.array([], int),
        np.array([True]),
    ]
    content = {
        "arrays": arrays,
        np.int64(3): {np.str_("x")},
        "ragged": np.array([[1], [2, 3]], object),
    }
    (tmp_path / "f.pkl").write_bytes(pickle.dumps(content, protocol))
    loaded = load_restricted_pickle(tmp_path / "f.pkl")
    for actual, expected in zip(loaded.pop("arrays"), arrays, strict=True):
        np.testing.assert_array_equal(actual, expected, strict=True)
    assert loaded == {3: ["x"], "ragged": [[1], [2, 3]]}


def test_restricted_unpickler_rejects_function_calls(run_import, tmp_path):
    class CreatesDirectory:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "created"),)

    (tmp_path / "f.pkl").write_bytes(pickle.dumps([np.array([CreatesDirectory()], object)]))
    with pytest.raises(UserError, match="mkdir"):
        run_import()
    assert not (tmp_path / "created").exists()


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda content: content[:5], "none of the known layouts"),
        (
            lambda content: (*content[:4], content[4] | {"Ses003": np.ones((2, 6))}, *content[5:]),
            "'Ses003': it has 3 labels, but audio",
        ),
        (
            lambda content: (*content[:4], content[4] | {"Ses003": np.ones((3, 5))}, *content[5:]),
            "'Ses003': its audio vectors have dimension 5",
        ),
        (lambda content: (*content[:8], ["Ses000"]), "in both train and test"),
        (lambda content: (*content[:8], ["absent"]), "a field lacks 'absent'"),
    ],
)
def test_inconsistent_pickle_is_rejected_and_writes_nothing(run_import, tmp_path, edit, message):
    path = tmp_path / "f.pkl"
    write_pickle(path, "MMGCN IEMOCAP")
    path.write_bytes(pickle.dumps(edit(pickle.loads(path.read_bytes()))))
    with pytest.raises(UserError, match=message):
        run_import()
    assert not (tmp_path / "out").exists()
