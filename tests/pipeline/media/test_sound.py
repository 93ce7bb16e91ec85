"""Decoding spans of a file to 16 kHz mono."""

import gc

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from merc.media.audio import read_audio_segments
from merc.media.container import Span
from tests.support.media import make_numbered_frame, remux, synthesize_voice, write_media


def read_waveform(path, start=0.0, end=600.0):
    _, segment = next(read_audio_segments(path, [Span(start, end)]))
    return segment.to_waveform()


def synthesize_click(click_time, duration, sample_rate):
    """Return `duration` seconds of silence, with a pulse of 1 ms at `click_time`."""
    waveform = np.zeros(duration * sample_rate, np.float32)
    start = round(click_time * sample_rate)
    waveform[start : start + sample_rate // 1000] = 0.8
    return waveform


@pytest.fixture(scope="module")
def noise_file(tmp_path_factory):
    """Return the path of a lossless file, and its waveform."""
    waveform = np.random.default_rng(0).integers(-20_000, 20_000, 48_000) / 32768
    path = tmp_path_factory.mktemp("wav") / "noise.wav"
    write_media(path, waveform=waveform, audio_codec="pcm_s16le")
    return path, waveform


@given(st.lists(st.tuples(st.integers(0, 50_000), st.integers(0, 20_000)), min_size=1, max_size=6))
def test_unsorted_and_overlapping_spans_give_exact_slices(noise_file, sample_ranges):
    path, waveform = noise_file
    spans = [Span(start / 16_000, (start + count) / 16_000) for start, count in sample_ranges]
    segments = dict(read_audio_segments(path, spans))
    for index, (start, count) in enumerate(sample_ranges):
        np.testing.assert_array_equal(
            segments[index].to_waveform(), waveform[start : start + count]
        )


@pytest.mark.parametrize(
    ("suffix", "codec", "rate"),
    [
        ("wav", "pcm_s24le", 96_000),
        ("wav", "pcm_mulaw", 8000),
        ("flac", "flac", 44_100),
        ("mp3", "libmp3lame", 44_100),
        ("m4a", "aac", 48_000),
        ("ogg", "libopus", 48_000),
        ("webm", "libopus", 48_000),
    ],
)
def test_times_count_from_the_start_of_playback(tmp_path, suffix, codec, rate):
    path = write_media(
        tmp_path / f"click.{suffix}",
        waveform=synthesize_click(1.25, 2, rate),
        audio_codec=codec,
        sample_rate=rate,
    )
    assert np.abs(read_waveform(path, 1.0)).argmax() / 16_000 == pytest.approx(0.25, abs=0.002)


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "ts"])
def test_audio_that_starts_after_the_video_keeps_its_offset(tmp_path, suffix):
    frames = [make_numbered_frame(number) for number in range(50)]
    path = write_media(
        tmp_path / f"late.{suffix}",
        frames,
        synthesize_click(0.5, 1, 48_000),
        sample_rate=48_000,
        audio_start_seconds=0.7,
    )
    assert np.abs(read_waveform(path, 1.0)).argmax() / 16_000 == pytest.approx(0.2, abs=0.003)


def test_gap_in_the_track_does_not_shift_later_samples(tmp_path):
    complete_path = write_media(
        tmp_path / "complete.mkv", waveform=synthesize_click(2.5, 3, 48_000), sample_rate=48_000
    )
    gap_path = remux(
        complete_path,
        tmp_path / "gap.mkv",
        lambda packet: not 1 < packet.pts * packet.time_base < 1.5,
    )
    expected_index = np.abs(read_waveform(complete_path)).argmax()
    assert np.abs(read_waveform(gap_path)).argmax() == pytest.approx(expected_index, abs=20)


@pytest.mark.parametrize(
    ("layout", "channel_count", "active_channel", "gain"),
    [
        ("stereo", 2, 1, 0.5),
        ("5.1", 6, 2, 0.2929),
        ("7.1", 8, 2, 0.2265),
        ("3 channels", 3, 2, 1 / 3),
        ("10 channels", 10, 9, 0.1),
        ("5.1", 6, 3, 0),
    ],
)
def test_channels_are_mixed_by_layout(tmp_path, layout, channel_count, active_channel, gain):
    waveform = np.zeros((channel_count, 8000), np.float32)
    waveform[active_channel] = synthesize_voice(0.5)
    path = write_media(
        tmp_path / "mix.wav", waveform=waveform, audio_codec="pcm_s16le", layout=layout
    )
    np.testing.assert_allclose(read_waveform(path), gain * synthesize_voice(0.5), atol=2e-4)


def test_samples_above_full_scale_are_clipped_without_overflow(tmp_path):
    path = write_media(tmp_path / "loud.wav", waveform=np.full(2000, 1.7), audio_codec="pcm_f32le")
    assert ((read_waveform(path) * 32768).astype(np.int16) == 32767).all()


@pytest.mark.parametrize("suffix", ["mkv", "ts", "mov", "flv"])
@pytest.mark.parametrize("rate", [16_000, 44_100, 48_000])
def test_remuxing_preserves_samples(tmp_path, suffix, rate):
    original_path = write_media(
        tmp_path / "a.mp4",
        [make_numbered_frame(number) for number in range(50)],
        synthesize_voice(2, rate),
        sample_rate=rate,
    )
    remuxed_path = remux(original_path, tmp_path / f"b.{suffix}")
    np.testing.assert_array_equal(
        read_waveform(remuxed_path, 0.3, 1.7), read_waveform(original_path, 0.3, 1.7)
    )
    np.testing.assert_array_equal(read_waveform(remuxed_path), read_waveform(original_path))


def test_resamplers_are_freed_without_automatic_garbage_collection(tmp_path):
    path = write_media(tmp_path / "clip.m4a", waveform=synthesize_voice(0.1))
    gc.collect()
    gc.disable()
    try:
        for _ in range(250):
            list(read_audio_segments(path, [Span(0, 0.1)]))
        assert sum(type(instance) is av.filter.Graph for instance in gc.get_objects()) <= 110
    finally:
        gc.enable()
