"""Recording detection, raw G.711 audio, and truncated files."""

import av
import numpy as np
import pytest

from merc.errors import UserError
from merc.media.audio_buffer import AudioBuffer
from merc.media.channel import DOWNMIX
from merc.media.container import Span, read_header_duration
from merc.media.directories import list_recordings
from merc.media.playable import write_playable_copy
from merc.media.recording import Recording, is_recording_name
from merc.speech.discovery import find_transcript
from tests.support.extraction import extract_feature_table
from tests.support.media import CASES_DIRECTORY, make_numbered_frame, synthesize_voice, write_media

# G.711's codes for the largest positive and negative sample, and that amplitude.
FULL_SCALE = {"ulaw": (0x80, 0x00, 32124 / 32768), "alaw": (0xAA, 0x2A, 32256 / 32768)}
FAST_START = {"container_options": {"movflags": "+faststart"}}


def write_square_wave(path, law):
    """Write 2 s of a 100 Hz square wave."""
    positive, negative, _ = FULL_SCALE[law]
    path.write_bytes(bytes([positive] * 40 + [negative] * 40) * 200)
    return path


@pytest.mark.parametrize(("suffix", "law"), [("ulaw", "ulaw"), ("ALAW", "alaw"), ("ul", "ulaw")])
def test_raw_g711_is_8_khz_mono(tmp_path, suffix, law):
    path = write_square_wave(tmp_path / f"call.{suffix}", law)
    assert list_recordings(tmp_path).recordings == {path.name: path}
    assert Recording.open(path, tmp_path / "cache").duration == 2
    samples = AudioBuffer(path, DOWNMIX).read(Span(0, 2))
    assert np.abs(np.fft.rfft(samples)).argmax() / 2 == 100
    assert samples[40::160].mean() == pytest.approx(FULL_SCALE[law][2], abs=0.002)
    assert read_header_duration(write_playable_copy(path, tmp_path, "copy")) == pytest.approx(
        2, abs=0.1
    )


def test_ulaw_and_alaw_with_equal_bytes_have_different_cache_keys(tmp_path, params):
    paths = [write_square_wave(tmp_path / f"call.{suffix}", "ulaw") for suffix in FULL_SCALE]
    table = extract_feature_table([{"media": path} for path in paths], "audio", params())
    assert list(table.status) == ["ok", "ok"]
    assert not np.allclose(*table.vector)
    assert len({Recording.open(path, tmp_path).content_hash for path in paths}) == 2


def test_a_wav_file_named_ulaw_is_read_by_its_header(tmp_path):
    path = write_media(tmp_path / "a.wav", waveform=synthesize_voice(1), audio_codec="pcm_s16le")
    assert Recording.open(path.rename(tmp_path / "a.ulaw"), tmp_path).duration == 1


@pytest.mark.parametrize(("suffix", "codec"), [
    ("caf", "pcm_s16le"), ("oga", "flac"), ("mka", "flac"), ("au", "pcm_mulaw"),
    ("w64", "pcm_s16le"), ("m4b", "aac"), ("mp2", "mp2"), ("wv", "wavpack"),
])  # fmt: skip
def test_uncommon_audio_containers_are_listed_opened_and_converted(tmp_path, suffix, codec):
    path = write_media(tmp_path / f"a.{suffix}", waveform=synthesize_voice(2), audio_codec=codec)
    assert list_recordings(tmp_path).recordings == {path.name: path}
    assert Recording.open(path, tmp_path).duration == pytest.approx(2, abs=0.1)
    assert read_header_duration(write_playable_copy(path, tmp_path, "copy")) == pytest.approx(
        2, abs=0.15
    )


def test_is_recording_name_rejects_a_web_address():
    assert not is_recording_name("Write to us at example.com.au")


def write_video(path, **options):
    frames = [make_numbered_frame(number) for number in range(60)]
    return write_media(path, frames, synthesize_voice(6), fps=10, **options)


def decode_strictly(path):
    """Return the time of the last frame. PyAV raises on any damaged packet."""
    with av.open(str(path)) as container:
        return max(frame.time for frame in container.decode())


@pytest.mark.parametrize("kind", ["mp4", "zero-filled mp4", "mkv", "flac", "mp3"])
def test_a_truncated_file_gets_a_playable_copy_and_a_warning(tmp_path, params, kind):
    path = tmp_path / f"talk.{kind.split()[-1]}"
    if kind in ("flac", "mp3"):
        write_media(path, waveform=synthesize_voice(6), audio_codec=kind)
    else:
        options = {} if kind == "mkv" else FAST_START
        write_video(path, **options)
    config = params("speakers.model=none").transcription_config
    complete_transcript = find_transcript(
        Recording.open(path, tmp_path), CASES_DIRECTORY / "two_lines.srt", None, config
    )
    assert complete_transcript.warnings == []
    content = path.read_bytes()
    first_half = content[: len(content) // 2]
    path.write_bytes(first_half.ljust(len(content), b"\0") if "zero" in kind else first_half)

    recording = Recording.open(path, tmp_path)
    assert 1 < recording.duration < 3.5
    transcript = find_transcript(recording, CASES_DIRECTORY / "two_lines.srt", None, config)
    assert f"truncated: it ends at {recording.duration:.1f} s" in transcript.warnings[0]
    copy = write_playable_copy(path, tmp_path, "copy")
    assert read_header_duration(copy) == pytest.approx(recording.duration, abs=0.4)
    assert decode_strictly(copy) == pytest.approx(recording.duration, abs=0.4)


def test_a_complete_video_with_a_low_frame_rate_is_not_truncated(tmp_path):
    frames = [make_numbered_frame(number) for number in range(5)]
    path = write_media(tmp_path / "slides.wmv", frames, fps=1, video_codec="wmv2")
    assert Recording.open(path, tmp_path).duration == read_header_duration(path)


def test_an_unplayable_copy_from_an_earlier_run_is_replaced(tmp_path):
    (tmp_path / "copy.mp4").write_bytes((CASES_DIRECTORY / "cut_short.mp4").read_bytes())
    copy = write_playable_copy(CASES_DIRECTORY / "cut_short.mp4", tmp_path, "copy")
    assert decode_strictly(copy) == pytest.approx(read_header_duration(copy), abs=0.4)


@pytest.mark.parametrize(("options", "extra_bytes", "message"), [
    (FAST_START, 10, "no audio or video frame can be decoded"),
    ({}, 20_000, "moov atom, is missing"),
])  # fmt: skip
def test_a_file_without_a_decodable_frame_is_an_error(tmp_path, options, extra_bytes, message):
    path = write_video(tmp_path / "talk.mp4", **options)
    content = path.read_bytes()
    path.write_bytes(content[: content.index(b"mdat") + extra_bytes])
    with pytest.raises(UserError, match=rf"talk\.mp4.*{message}"):
        Recording.open(path, tmp_path)
