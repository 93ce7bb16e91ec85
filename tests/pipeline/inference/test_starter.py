"""The starter is an ordinary bundle: its behaviour depends on its bundle.json, not on its path."""

import json
import shutil

import pandas as pd
import pytest

import merc
from merc.artifacts.bundle import BUNDLE_METADATA_FILE, OPTIONAL_KEYS, Bundle
from merc.artifacts.encoders import ENCODERS_DIRECTORY
from merc.inference.predictor import STARTER_DIRECTORY
from tests.support.commands import call_cli, read_directory_files
from tests.support.media import synthesize_voice, write_media

SETTINGS = {"data.modalities": ["text", "audio"], "device": "cpu", "precision": "float32"}


@pytest.fixture
def turns(tmp_path):
    """Return three turns: with text and audio, with only audio, and with only text."""
    audio_path = tmp_path / "voice.m4a"
    write_media(audio_path, waveform=synthesize_voice(1.5))
    return pd.DataFrame(
        {
            "text": ["I love it!", "", "The bus leaves at nine."],
            "media": [str(audio_path), str(audio_path), None],
        }
    )


def read_starter_record():
    return json.loads((STARTER_DIRECTORY / BUNDLE_METADATA_FILE).read_bytes())


def test_exported_starter_has_the_same_predictions_and_encoder(roberta_base, turns, tmp_path):
    expected = merc.load(None, SETTINGS).predict(turns)
    assert expected.modalities.tolist() == ["text audio", "", "text"]

    output_directory = tmp_path / "exported"
    call_cli("export", STARTER_DIRECTORY, "--out", output_directory)
    result = merc.load(output_directory, SETTINGS).predict(turns)

    pd.testing.assert_frame_equal(result, expected, check_exact=True)
    assert result.attrs["notes"] == expected.attrs["notes"]
    assert read_directory_files(output_directory / ENCODERS_DIRECTORY) == read_directory_files(
        STARTER_DIRECTORY / ENCODERS_DIRECTORY
    )


def test_starter_without_optional_keys_predicts_from_audio_alone(roberta_base, turns, tmp_path):
    directory = shutil.copytree(STARTER_DIRECTORY, tmp_path / "starter")
    record = read_starter_record()
    for key in OPTIONAL_KEYS:  # merc 0.4.0 stored neither
        del record[key]
    (directory / BUNDLE_METADATA_FILE).write_text(json.dumps(record))

    result = merc.load(directory, SETTINGS).predict(turns)

    assert result.modalities.tolist() == ["text audio", "audio", "text"]
    assert "The model is dmhg_leds, and reads text, audio." in result.attrs["notes"]


def test_trained_bundle_omits_optional_keys(model):
    record = json.loads((model._predictor.bundle_directory / BUNDLE_METADATA_FILE).read_bytes())
    assert record.keys().isdisjoint(OPTIONAL_KEYS)


@pytest.mark.parametrize(("key", "value"), [("primary_modality", "face"), ("summary", 1)])
def test_bundle_with_invalid_optional_key_is_rejected(tmp_path, key, value):
    (tmp_path / BUNDLE_METADATA_FILE).write_text(json.dumps(read_starter_record() | {key: value}))
    with pytest.raises(merc.UserError, match=f"{key} is {value!r}"):
        Bundle.read(tmp_path)
