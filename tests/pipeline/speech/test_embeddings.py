"""Speaker embeddings, clustering, and diarization of turns with known times."""

import importlib.util

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.diarisation import compute_correct_seconds, predict_turn_speakers
from merc.errors import UserError
from merc.media.audio_buffer import AudioBuffer
from merc.media.channel import DOWNMIX
from merc.media.container import Span
from merc.media.recording import Recording
from merc.speech.clustering import SegmentEmbeddings, assign_speakers
from merc.speech.discovery import find_transcript
from merc.speech.embeddings import SpeakerEmbedder, compute_fbank
from merc.transcripts.nist import read_rttm
from merc.transcripts.turns import Turn
from tests.support.media import CASES_DIRECTORY, write_media

pytestmark = pytest.mark.xdist_group("voices")


@pytest.fixture(scope="module")
def cache_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("voices")


@pytest.fixture
def diarize(params, campplus, cache_directory):
    """Return a function that estimates the speaker of each of a recording's turns."""

    def diarize_recording(path, turns, *overrides):
        settings = params(f"speakers.model={campplus}", f"cache_dir={cache_directory}", *overrides)
        return predict_turn_speakers(
            Recording.open(path, cache_directory), turns, settings.transcription_config
        )

    return diarize_recording


def load_reference_network(checkpoint_path):
    """Load the implementation of CAM++ that is distributed with the checkpoint."""
    source_path = checkpoint_path.parents[2] / "camplusplus.py"
    spec = importlib.util.spec_from_file_location("layers", source_path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    network = module.CAMPPlus(80, 192).eval()
    network.load_state_dict(torch.load(checkpoint_path))
    del network.xvector.dense.nonlinear.relu  # the published network has no final ReLU
    return network


def test_onnx_export_matches_the_reference_implementation(campplus, cache_directory):
    reference_network = load_reference_network(campplus)
    audio = AudioBuffer(CASES_DIRECTORY / "inverted_channel.flac", DOWNMIX)
    spans = [Span(0.3, 1), Span(0, 7)]
    segments = [(audio, [span]) for span in spans]
    embeddings = SpeakerEmbedder(campplus, cache_directory).embed_segments(segments)
    for span, embedding in zip(spans, embeddings, strict=True):
        features = torch.from_numpy(compute_fbank(audio.read(span)))
        expected = reference_network(features[None]).detach().flatten()
        np.testing.assert_allclose(embedding, expected / expected.norm(), atol=1e-4)
    (onnx_path,) = (cache_directory / "voices").glob("*.onnx")
    onnx_embeddings = SpeakerEmbedder(onnx_path, cache_directory).embed_segments(segments[:1])
    np.testing.assert_array_equal(onnx_embeddings[0], embeddings[0])


@pytest.mark.parametrize(("corpus", "min_accuracy"), [("ami", 0.85), ("phone_call", 0.95)])
def test_diarization_is_accurate_on_real_conversations(diarize, real_data, corpus, min_accuracy):
    (rttm_path,) = (real_data / corpus).glob("*.rttm")
    scores = []
    for path in rttm_path.parent.iterdir():
        if path.suffix in (".flac", ".wav"):
            reference = read_rttm(rttm_path, path)
            scores.append(compute_correct_seconds(reference, diarize(path, reference)))
    correct_seconds, total_seconds = np.sum(scores, axis=0)
    assert correct_seconds / total_seconds >= min_accuracy


@pytest.mark.parametrize("speaker_count", [1, 2, 3])
def test_diarization_returns_the_configured_speaker_count(diarize, real_data, speaker_count):
    path = real_data / "phone_call/sample.wav"
    turns = read_rttm(path.with_suffix(".rttm"), path)
    speakers = diarize(path, turns, f"speakers.count={speaker_count}")
    expected = [f"Speaker {index + 1}" for index in range(speaker_count)]
    assert list(dict.fromkeys(speakers)) == expected


@pytest.mark.parametrize("overlap", [0, 2], ids=["plain", "roll-up captions"])
@pytest.mark.parametrize("actor", [17, 22])
def test_monologue_with_varied_emotions_has_one_speaker(
    diarize, real_data, tmp_path, actor, overlap
):
    paths = sorted(real_data.glob(f"ravdess/Actor_{actor}/*"))[::5]
    clips = [AudioBuffer(path, DOWNMIX).read(Span(0.8, 3.3)) for path in paths]
    waveform = np.hstack([np.resize(clip, 40_000) for clip in clips])
    turns = [Turn(2.5 * index, 2.5 * (index + 1) + overlap, "") for index in range(len(clips))]
    assert set(diarize(write_media(tmp_path / "a.m4a", waveform=waveform), turns)) == {"Speaker 1"}


@given(st.integers(1, 6), st.integers(0, 100), st.booleans())
def test_assign_speakers_recovers_synthetic_clusters(speaker_count, seed, is_count_known):
    rng = np.random.default_rng(seed)
    expected = rng.permutation(np.repeat(range(speaker_count), 6))
    durations = rng.uniform(1.5, 6, len(expected))
    noise = rng.normal(size=(len(expected), 192)) / np.sqrt(durations)[:, None]
    embeddings = rng.normal(size=(speaker_count, 192))[expected] + noise
    embeddings /= np.linalg.norm(embeddings, axis=1, keepdims=True)
    segments = SegmentEmbeddings(embeddings, durations, durations)
    overlaps = [[]] * len(expected)
    labels = assign_speakers(segments, overlaps, speaker_count if is_count_known else None)
    assert len(set(zip(expected, labels, strict=True))) == len(set(labels)) == speaker_count


def test_unavailable_speaker_model_gives_a_warning_or_an_error(params, tmp_path):
    def load_transcript(*overrides):
        recording = Recording.open(CASES_DIRECTORY / "inverted_channel.flac", tmp_path)
        return find_transcript(
            recording,
            CASES_DIRECTORY / "two_lines.srt",
            None,
            params(*overrides).transcription_config,
        )

    assert not load_transcript().has_speakers
    assert "could not be downloaded" in load_transcript().warnings[0]
    assert load_transcript("speakers.model=off").warnings == []
    with pytest.raises(UserError, match=r"'nowhere\.onnx' is not a file"):
        load_transcript("speakers.model=nowhere.onnx")
    with pytest.raises(UserError, match=r"two_lines\.srt is neither an ONNX network"):
        load_transcript(f"speakers.model={CASES_DIRECTORY / 'two_lines.srt'}")
