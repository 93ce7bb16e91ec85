"""Decoding the video frame that is displayed at a requested time."""

from bisect import bisect_right
from fractions import Fraction

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from merc.media import frames as frames_module
from merc.media.container import MediaError, open_media
from merc.media.frames import VideoDecoder
from tests.support.media import (
    decode_frame_number,
    make_numbered_frame,
    remux,
    synthesize_voice,
    write_media,
)

SHORT_GOP_OPTIONS = {"g": "40", "bf": "3"}
CODEC_OPTIONS = {"mjpeg": {}, "libvpx": {"g": "40", "deadline": "realtime"}}


def read_frame_numbers(path, times):
    with open_media(path) as media:
        return {
            time: decode_frame_number(frame.to_image("gray"))
            for time, frame in VideoDecoder(media).iter_frames(times)
        }


def read_first_frame(path):
    with open_media(path) as media:
        _, frame = next(VideoDecoder(media).iter_frames([0]))
        return frame.to_image("gray").astype(int)


@pytest.fixture(scope="module")
def numbered_frames():
    return [make_numbered_frame(number) for number in range(1000)]


@pytest.mark.parametrize(
    ("suffix", "codec"),
    [
        ("mp4", "libx264"),
        ("mkv", "libx264"),
        ("ts", "libx264"),
        ("flv", "libx264"),
        ("avi", "libx264"),
        ("mov", "libx265"),
        ("avi", "mpeg4"),
        ("mpg", "mpeg2video"),
        ("webm", "libvpx"),
        ("avi", "mjpeg"),
        ("h264", "libx264"),
    ],
)
def test_decoder_returns_the_displayed_frame_with_and_without_seeking(
    tmp_path, numbered_frames, suffix, codec
):
    options = CODEC_OPTIONS.get(codec, SHORT_GOP_OPTIONS)
    path = write_media(
        tmp_path / f"clip.{suffix}", numbered_frames, video_codec=codec, options=options
    )
    times = [0, 39, 40, 205, 410, 15_010, 15_210, 27_990, 39_990, 40_100]
    assert read_frame_numbers(path, times) == {time: time // 40 for time in times[:-1]}
    assert read_frame_numbers(path, [30_020, 90_000]) == {30_020: 750}


@pytest.fixture(scope="module")
def variable_rate_video(tmp_path_factory, numbered_frames):
    """Return the path of a video, and the display time of each frame in milliseconds."""
    frame_durations = np.random.default_rng(0).choice([20, 33, 70, 400], 299)
    frame_times = [0, *np.cumsum(frame_durations).tolist()]
    path = tmp_path_factory.mktemp("vfr") / "clip.mp4"
    write_media(path, numbered_frames[:300], frame_times_ms=frame_times, options=SHORT_GOP_OPTIONS)
    return path, frame_times


@given(st.lists(st.integers(0, 30_000), min_size=1, max_size=30, unique=True))
def test_variable_frame_rate_is_sampled_by_timestamp(variable_rate_video, times):
    path, frame_times = variable_rate_video
    assert read_frame_numbers(path, sorted(times)) == {
        time: bisect_right(frame_times, time) - 1 for time in times
    }


def test_skipping_unreferenced_frames_changes_no_pixel(real_data):
    path = real_data / "meld/dev_splits_complete/dia29_utt1.mp4"
    times = list(range(0, 1600, 200))
    with av.open(str(path)) as container:
        all_frames = [(frame.time, frame.to_ndarray()) for frame in container.decode(video=0)]
    start_time = all_frames[0][0]
    frame_times = [round(1000 * (time - start_time)) for time, _ in all_frames]
    with open_media(path) as media:
        images = {
            time: frame.frame.to_ndarray() for time, frame in VideoDecoder(media).iter_frames(times)
        }
    assert list(images) == times
    for time, image in images.items():
        _, expected_image = all_frames[bisect_right(frame_times, time) - 1]
        np.testing.assert_array_equal(image, expected_image)


@pytest.mark.parametrize("suffix", ["mkv", "ts", "mov", "flv"])
def test_remuxing_preserves_frames_at_a_fractional_frame_rate(tmp_path, numbered_frames, suffix):
    original_path = write_media(
        tmp_path / "a.mp4",
        numbered_frames[:240],
        synthesize_voice(10, 48_000),
        fps=Fraction(24_000, 1001),
        sample_rate=48_000,
    )
    times = list(range(0, 9900, 7))
    remuxed_path = remux(original_path, tmp_path / f"b.{suffix}")
    assert read_frame_numbers(remuxed_path, times) == read_frame_numbers(original_path, times)


@pytest.mark.parametrize("quarter_turns", [1, 2, 3])
def test_display_rotation_is_applied(tmp_path, quarter_turns):
    upright = make_numbered_frame(0b1011)
    stored = np.rot90(upright, -quarter_turns)
    path = write_media(
        tmp_path / "turned.mp4", [stored], rotation=90 * quarter_turns, options={"crf": "5"}
    )
    assert np.abs(read_first_frame(path) - upright[:, :, 0]).mean() < 4


def test_display_mirroring_flips_only_horizontally(tmp_path):
    upright = make_numbered_frame(0b1011)
    path = write_media(
        tmp_path / "selfie.mp4", [upright[:, ::-1]], mirrored=True, options={"crf": "5"}
    )
    assert np.abs(read_first_frame(path) - upright[:, :, 0]).mean() < 4


def test_sample_aspect_ratio_is_applied(tmp_path):
    path = write_media(
        tmp_path / "wide.mp4", [make_numbered_frame(613)], pixel_aspect=Fraction(3, 2)
    )
    assert read_first_frame(path).shape == (96, 240)
    assert decode_frame_number(read_first_frame(path)) == 613


def test_streamed_webm_without_duration_or_frame_count_is_decoded(tmp_path, numbered_frames):
    path = write_media(
        tmp_path / "live.webm",
        numbered_frames[:50],
        video_codec="libvpx",
        container_options={"live": "1"},
    )
    with open_media(path) as media:
        assert (media.video.frames, media.duration) == (0, None)
    assert read_frame_numbers(path, [0, 1000, 1990]) == {0: 0, 1000: 25, 1990: 49}


def test_oversized_frame_is_rejected_from_the_header(tmp_path, monkeypatch):
    monkeypatch.setattr(frames_module, "MAX_PIXELS", 160 * 96 - 1)
    with pytest.raises(MediaError, match="160 x 96"):
        read_frame_numbers(write_media(tmp_path / "big.mp4", [make_numbered_frame(0)]), [0])
