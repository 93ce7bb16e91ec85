"""Whisper models whose config files are missing or do not fit their weights."""

import json
import shutil

import numpy as np
import pytest
import torch
from transformers import WhisperForConditionalGeneration

from merc.errors import UserError
from merc.media.recording import Recording
from merc.speech.discovery import find_transcript
from tests.support.commands import read_directory_files
from tests.support.media import CASES_DIRECTORY

pytestmark = pytest.mark.xdist_group("whisper_models")
RECORDING = CASES_DIRECTORY / "inverted_channel.flac"


@pytest.fixture
def transcribe(params, tmp_path):
    def transcribe_with(model_directory, *overrides):
        config = params(
            f"speech.model={model_directory}", "speakers.count=1", *overrides
        ).transcription_config
        return find_transcript(Recording.open(RECORDING, tmp_path), None, None, config).turns

    return transcribe_with


@pytest.fixture
def model_directory(whisper_tiny, tmp_path):
    return shutil.copytree(whisper_tiny, tmp_path / "model")


def get_converted_directory(tmp_path):
    (directory,) = (path for path in (tmp_path / "cache/whisper").iterdir() if path.is_dir())
    return directory


def update_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_bytes()) | changes))


def assert_transcribed(turns):
    """The recording has two sentences, with a pause at 3.8 s."""
    assert "morning" in turns[0].text.lower()
    assert "late" in turns[-1].text
    assert turns[0].start < 1.5 and 3.8 < turns[-1].start < turns[-1].end
    assert {turn.language for turn in turns} == {"en"}


def test_model_without_generation_config_detects_language_and_transcribes(
    transcribe, model_directory
):
    (model_directory / "generation_config.json").unlink()
    assert_transcribed(transcribe(model_directory))


def test_alignment_heads_of_a_larger_teacher_are_replaced(transcribe, model_directory, tmp_path):
    update_json(model_directory / "generation_config.json", alignment_heads=[[3, 1], [25, 6]])
    assert_transcribed(transcribe(model_directory))
    # The same in a CTranslate2 directory, with a head index in place of a layer index.
    directory = get_converted_directory(tmp_path)
    update_json(directory / "config.json", alignment_heads=[[3, 17]])
    expected_files = read_directory_files(directory)
    assert_transcribed(transcribe(directory))
    assert read_directory_files(directory) == expected_files


def test_ctranslate2_model_with_128_mel_bands_needs_no_preprocessor_config(
    transcribe, model_directory, tmp_path
):
    network = WhisperForConditionalGeneration.from_pretrained(model_directory)
    # Each of the 80 bands is interpolated from the nearest two of 128.
    positions = np.arange(1, 81) * 129 / 81 - 1
    interpolation = np.clip(1 - abs(positions[:, None] - np.arange(128)), 0, None)
    convolution = network.model.encoder.conv1
    weight = convolution.weight.detach()
    convolution.weight.data = torch.einsum(
        "oik,ij->ojk", weight, torch.tensor(interpolation).float()
    )
    network.config.num_mel_bins = 128
    network.save_pretrained(model_directory)
    update_json(model_directory / "preprocessor_config.json", feature_size=128)
    expected = transcribe(model_directory)
    assert_transcribed(expected)
    directory = get_converted_directory(tmp_path)
    (directory / "preprocessor_config.json").unlink()
    assert transcribe(directory) == expected


def test_language_without_a_token_is_rejected(transcribe, whisper_tiny):
    with pytest.raises(UserError, match=r"speech\.language is 'yue', which speech\.model does not"):
        transcribe(whisper_tiny, "speech.language=yue")


def test_model_without_tokenizer_files_is_rejected(transcribe, model_directory):
    for name in ("tokenizer.json", "vocab.json", "merges.txt"):
        (model_directory / name).unlink()
    with pytest.raises(UserError, match="no tokenizer vocabulary"):
        transcribe(model_directory)
