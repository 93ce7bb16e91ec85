"""Recordings with one speaker per channel or track, and concatenated MPEG streams."""

import numpy as np
import pytest

from merc.errors import UserError
from merc.features.audio.opensmile_extractor import Is10
from merc.media.audio_buffer import AudioBuffer
from merc.media.channel import DOWNMIX, Channel
from merc.media.container import Span, open_media
from merc.media.frames import VideoDecoder
from merc.media.microphones import separate_microphones
from merc.media.playable import write_playable_copy
from tests.support.extraction import extract_feature_table
from tests.support.media import (
    CASES_DIRECTORY,
    decode_frame_number,
    make_numbered_frame,
    synthesize_voice,
    write_media,
)


def get_pitch(vector):
    return Is10(cache="").get_pitch_and_loudness(vector)[0]


def test_audio_channel_column_selects_the_channel(params):
    path = CASES_DIRECTORY / "two_channels.flac"
    rows = [{"media": path, "audio_channel": channel} for channel in ("Left", 2, 3)]
    table = extract_feature_table(rows, "audio", params())
    assert [get_pitch(vector) for vector in table.vector[:2]] == pytest.approx([157, 75], abs=3)
    assert table.note[2] == "it has no channel 3"
    with pytest.raises(UserError, match="row 2: audio_channel is 'middle'"):
        extract_feature_table([rows[0] | {"audio_channel": "middle"}], "audio", params())


@pytest.mark.parametrize("name", ["two_tracks.mkv", "inverted_channel.flac"])
def test_default_audio_extraction_includes_both_speakers(params, name):
    rows = [
        {"media": CASES_DIRECTORY / name, "start": start, "end": start + 3} for start in (0.25, 4)
    ]
    pitches = [
        get_pitch(vector) for vector in extract_feature_table(rows, "audio", params()).vector
    ]
    assert pitches[0] > 130 > 100 > pitches[1]


@pytest.mark.parametrize(("gains", "expected"), [
    ([[1, 0], [0, 1]], ["1", "2"]), ([[1, 0.2], [0.2, 1]], ["1", "2"]),
    ([[1, 0.7], [0.7, 1]], []), ([[1, 1], [0.1, 0.1]], []), ([[1, 1], [0, 0]], []),
    ([[1, 1], [-1, -1]], []),
])  # fmt: skip
def test_separate_microphones_requires_alternating_dominant_channels(tmp_path, gains, expected):
    first_speaker = np.pad(synthesize_voice(2, pitch=100), (0, 32_000))
    second_speaker = np.pad(synthesize_voice(2, pitch=170), (32_000, 0))
    waveform = np.array(gains) @ [first_speaker, second_speaker] / 2
    path = write_media(tmp_path / "a.m4a", waveform=waveform, layout="stereo")
    assert [audio.channel.name for audio in separate_microphones(path)] == expected
    assert AudioBuffer(path, DOWNMIX).read(Span(0.5, 3.5)).std() > 0.02


def test_playable_copy_mixes_the_requested_tracks(tmp_path):
    tracks = [Channel(track=0), Channel(track=1)]
    audio = AudioBuffer(
        write_playable_copy(CASES_DIRECTORY / "two_tracks.mkv", tmp_path, "a", tracks), DOWNMIX
    )
    assert min(audio.read(Span(start, start + 2)).std() for start in (1, 4.5)) > 0.02


def test_truncated_file_is_marked_partial_in_audio_and_face_tables(params):
    rows = [
        {"media": CASES_DIRECTORY / "cut_short.mp4", "start": 0, "end": end} for end in (0.8, 3)
    ]
    for modality in ("audio", "face"):
        table = extract_feature_table(rows, modality, params())
        assert ["partial" in str(detail) for detail in table.note] == [False, True]


@pytest.fixture
def concatenated_path(tmp_path):
    """Return three concatenated parts of 12 s, each with half the amplitude of the previous.

    The frame numbers continue across the parts.
    """
    contents = []
    for part_index in range(3):
        frames = [make_numbered_frame(120 * part_index + index) for index in range(120)]
        waveform = synthesize_voice(12) / 2**part_index
        part_path = tmp_path / f"{part_index}.ts"
        write_media(part_path, frames, waveform, fps=10, options={"g": "20"})
        contents.append(part_path.read_bytes())
    path = tmp_path / "all.ts"
    path.write_bytes(b"".join(contents))
    return path


@pytest.mark.parametrize("times", [range(550, 36_000, 1000), [550, 14_550, 33_550], [30_550]])
def test_concatenated_stream_keeps_video_and_audio_synchronized(concatenated_path, tmp_path, times):
    for path in (concatenated_path, write_playable_copy(concatenated_path, tmp_path, "copy")):
        with open_media(path) as media:
            assert media.duration == pytest.approx(36, abs=0.5)
            frames = VideoDecoder(media).iter_frames(times)
            frame_numbers = [decode_frame_number(frame.to_image("gray")) for _, frame in frames]
        assert frame_numbers == pytest.approx([time / 100 for time in times], abs=4)
        audio = AudioBuffer(path, DOWNMIX)
        amplitudes = [audio.read(Span(start + 1, start + 11)).std() for start in (0, 12, 24)]
        assert np.divide(amplitudes[0], amplitudes) == pytest.approx([1, 2, 4], rel=0.05)
