"""VAD and transcription, with the real whisper-tiny model."""

import shutil
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.words import compute_word_error_rate
from merc.errors import UserError
from merc.media.audio_buffer import AudioBuffer
from merc.media.channel import DOWNMIX, Channel
from merc.media.container import Span
from merc.media.recording import Recording
from merc.speech import whisper
from merc.speech.discovery import find_transcript
from merc.speech.vad import pack_windows, sum_durations
from merc.transcripts.nist import read_stm
from tests.support.commands import run_process
from tests.support.media import CASES_DIRECTORY, DEMO_DIRECTORY, write_media

pytestmark = pytest.mark.xdist_group("speech")


@pytest.fixture(scope="module")
def cache_directory(tmp_path_factory):
    """Return a cache for the whole module, so that Whisper is converted once."""
    return tmp_path_factory.mktemp("converted")


@pytest.fixture
def transcribe(params, whisper_tiny, cache_directory):
    def transcribe_recording(path, *overrides):
        shutil.rmtree(cache_directory / "speech", ignore_errors=True)
        settings = params(
            f"speech.model={whisper_tiny}", f"cache_dir={cache_directory}", *overrides
        )
        return find_transcript(
            Recording.open(path, cache_directory), None, None, settings.transcription_config
        )

    return transcribe_recording


@pytest.fixture
def call_path(real_data, tmp_path):
    """Return a link to the phone call, in a directory without its sidecar files."""
    path = tmp_path / "sample.wav"
    path.symlink_to(real_data / "phone_call/sample.wav")
    return path


def join_texts(turns):
    return " ".join(turn.text or "" for turn in turns)


def compute_call_wer(turns, real_data):
    stm_path = real_data / "phone_call/sample.stm"
    reference = read_stm(stm_path, stm_path).turns
    return compute_word_error_rate(join_texts(reference), join_texts(turns))


def test_word_error_rate_counts_substitutions_insertions_and_deletions():
    assert compute_word_error_rate("One two, three four.", "one too three") == 50
    assert compute_word_error_rate("I'm in", "oh I'm in") == 50


def test_silence_noise_and_music_yield_no_words(transcribe, tmp_path):
    time = np.arange(8000) / 16_000
    tones = []
    for semitone in (0, 4, 7, 12, 7, 4, 5, 9) * 2:
        pitch = 220 * 2 ** (semitone / 12)
        partials = [np.sin(2 * np.pi * pitch * ratio * time) / ratio**2 for ratio in (1, 1.5, 2, 3)]
        tones.append(sum(partials) * np.exp(-4 * time))
    noise = np.random.default_rng(0).normal(0, 0.2, 48_000)
    waveform = 0.3 * np.hstack([np.zeros(48_000), *tones, noise])
    assert transcribe(write_media(tmp_path / "tune.m4a", waveform=waveform)).turns == []


@pytest.mark.parametrize("has_rttm", [True, False])
def test_phone_call_is_transcribed_with_times_and_speakers(
    transcribe, call_path, real_data, campplus, has_rttm
):
    if has_rttm:
        shutil.copy(real_data / "phone_call/sample.rttm", call_path.parent)
    turns = transcribe(call_path, f"speakers.model={campplus}").turns
    assert compute_call_wer(turns, real_data) < 35

    def find_turn(text):
        return next(turn for turn in turns if text in turn.text)

    texas_turn = find_turn("Texas")
    assert texas_turn.speaker == find_turn("down").speaker != find_turn("hear that").speaker
    assert (texas_turn.speaker == "speaker91") == has_rttm
    assert len({turn.speaker for turn in turns}) == 2
    assert (turns[0].start, texas_turn.start) == pytest.approx((6.68, 14.44), abs=0.4)
    assert {turn.language for turn in turns} == {"en"}


@pytest.mark.parametrize("fault", ["loops", "stops early", "never recovers"])
def test_failed_windows_are_retried(transcribe, call_path, real_data, monkeypatch, fault):
    generate_tokens = whisper.WhisperRecognizer._generate_tokens

    def generate_with_fault(self, encoder_output, windows, tokenizer):
        window_tokens = generate_tokens(self, encoder_output, windows, tokenizer)
        for window, tokens in zip(windows, window_tokens, strict=True):
            is_retry = sum_durations(window) <= 15
            if is_retry and fault != "never recovers":
                yield tokens
            else:
                yield tokens[:25] if fault == "stops early" else []

    monkeypatch.setattr(whisper.WhisperRecognizer, "_generate_tokens", generate_with_fault)
    transcript = transcribe(call_path)
    if fault == "never recovers":
        assert {turn.text for turn in transcript.turns} == {None}
        assert sum(turn.end - turn.start for turn in transcript.turns) == pytest.approx(23, abs=2)
        assert "recognized no words" in " ".join(transcript.warnings)
    else:
        assert compute_call_wer(transcript.turns, real_data) < 40


@pytest.mark.parametrize(("text", "expected"), [
    ("and the " * 12, True),
    ("ครับ" * 30, True),
    ("No, no, no, no, no, no.", False),
    ("आज सुबह बाज़ार में बहुत भीड़ थी और हमें दूध खरीदने के लिए बहुत देर तक इंतज़ार करना पड़ा। " * 2, False),
    ("เมื่อเช้านี้ที่ตลาดมีคนเยอะมากและเราต้องรอนานมากเพื่อซื้อนมกับขนมปังกลับมาที่บ้าน" * 2, False),
])  # fmt: skip
def test_repetition_loop_is_detected_in_any_script(text, expected):
    assert whisper.has_repetition_loop(text) == expected


@pytest.fixture(scope="module")
def noise_audio(tmp_path_factory):
    noise = np.random.default_rng(0).normal(0, 0.1, 16_000 * 100)
    path = tmp_path_factory.mktemp("noise") / "a.wav"
    return AudioBuffer(write_media(path, waveform=noise, audio_codec="pcm_s16le"), DOWNMIX)


@given(st.lists(st.integers(0, 1000), unique=True, max_size=12), st.sampled_from([6, 12, 29.9]))
def test_pack_windows_keeps_all_speech_once_and_in_order(noise_audio, boundaries, max_duration):
    times = sorted(boundary / 10 for boundary in boundaries)
    speech_spans = list(map(Span, times[::2], times[1::2]))
    windows = pack_windows(noise_audio, speech_spans, max_duration)
    spans = [span for window in windows for span in window]
    assert all(sum_durations(window) <= max_duration + 1e-6 for window in windows)
    assert sum_durations(spans) == pytest.approx(sum_durations(speech_spans))
    assert all(span.start < span.end <= next_span.start for span, next_span in pairwise(spans))


@pytest.mark.parametrize(("name", "channels"), [
    ("two_tracks.mkv", ["track 1", "track 2"]), ("inverted_channel.flac", [None, None]),
])  # fmt: skip
def test_speech_on_a_second_track_or_inverted_channel_is_transcribed(transcribe, name, channels):
    turns = transcribe(CASES_DIRECTORY / name).turns
    first_half = [turn for turn in turns if turn.end < 3.8]
    second_half = [turn for turn in turns if turn.start > 3.8]
    assert "morning" in first_half[0].text.lower()
    assert "late" in second_half[-1].text
    assert {turn.audio_channel for turn in first_half} == {channels[0]}
    assert {turn.audio_channel for turn in second_half} == {channels[1]}
    if channels[0]:
        assert {turn.speaker for turn in first_half} == {"Speaker 1"}
        assert {turn.speaker for turn in second_half} == {"Speaker 2"}


def test_crosstalk_is_not_transcribed(transcribe, tmp_path):
    def read_track(index):
        audio = AudioBuffer(CASES_DIRECTORY / "two_tracks.mkv", Channel(track=index))
        return np.resize(audio.read(Span(0, 8)), 116_000)

    left = read_track(0)
    right = read_track(1)
    waveform = np.stack([left + 0.15 * right, right + 0.15 * left])
    turns = transcribe(write_media(tmp_path / "a.m4a", waveform=waveform, layout="stereo")).turns
    assert {(turn.audio_channel, turn.start > 3.7) for turn in turns} == {("1", False), ("2", True)}


def test_sidecar_is_skipped_only_with_a_warning_or_speech_force(transcribe, tmp_path):
    path = shutil.copy(DEMO_DIRECTORY / "videos/bakery.mp4", tmp_path / "talk.mp4")
    shutil.copy(CASES_DIRECTORY / "elan_export.txt", tmp_path / "talk.txt")
    assert "Skipped: talk.txt is in an unknown format" in " ".join(transcribe(path).warnings)
    shutil.copy(CASES_DIRECTORY / "two_lines.srt", tmp_path / "talk.de.srt")
    assert transcribe(path).source == "talk.de.srt"
    assert transcribe(path, "speech.force=true").is_transcribed


def test_speech_model_accepts_ctranslate2_and_rejects_invalid_settings(
    transcribe, cache_directory, tiny_roberta
):
    path = CASES_DIRECTORY / "inverted_channel.flac"
    expected = transcribe(path).turns
    (model_directory,) = (
        entry for entry in (cache_directory / "whisper").iterdir() if entry.is_dir()
    )
    assert transcribe(path, f"speech.model={model_directory}").turns == expected
    with pytest.raises(UserError, match="is not a Whisper model"):
        transcribe(path, f"speech.model={tiny_roberta}")
    with pytest.raises(UserError, match=r"speech\.language is 'english'"):
        transcribe(path, "speech.language=english")


def test_telemetry_is_off_before_onnx_runtime_loads():
    script = (
        "import os, sys\n"
        "def audit_import(event, args):\n"
        "    if event == 'import' and args[0] == 'onnxruntime':\n"
        "        print(os.environ['ORT_DISABLE_TELEMETRY'])\n"
        "sys.addaudithook(audit_import)\n"
        "import merc.speech.whisper"
    )
    assert run_process("python", "-c", script, env={"ORT_DISABLE_TELEMETRY": ""}) == "1\n"
