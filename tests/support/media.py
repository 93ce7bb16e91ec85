"""Writes media files with known content."""

from fractions import Fraction
from pathlib import Path

import av
import numpy as np

from merc.media.playable import AAC_OPTIONS

REPOSITORY_ROOT = Path(__file__).parents[2]
DEMO_DIRECTORY = REPOSITORY_ROOT / "data/demo"
CASES_DIRECTORY = REPOSITORY_ROOT / "tests/cases"
FRAME_NUMBER_BITS = 10


def make_numbered_frame(number, width=160, height=96):
    """Return an RGB frame that encodes `number` as binary stripes.

    The moving noise below the stripes makes codecs use B-frames.
    """
    image = np.zeros((height, width, 3), np.uint8)
    stripe_levels = [255 * (number >> bit & 1) for bit in range(FRAME_NUMBER_BITS)]
    stripes = np.repeat(stripe_levels, width // FRAME_NUMBER_BITS)
    image[: height // 4, : len(stripes)] = stripes[None, :, None]
    texture = np.random.default_rng(0).integers(0, 255, (height - height // 4, width, 1))
    image[height // 4 :] = np.roll(texture, number, axis=1)
    return image


def decode_frame_number(gray_frame):
    """Decode the number in the stripes of a (height, width) grayscale frame."""
    row = gray_frame[gray_frame.shape[0] // 8]
    stripe_width = len(row) // FRAME_NUMBER_BITS
    stripe_levels = row[stripe_width // 2 :: stripe_width]
    return sum(int(stripe_levels[bit] > 127) << bit for bit in range(FRAME_NUMBER_BITS))


def synthesize_voice(seconds, sample_rate=16_000, pitch=140.0):
    """Synthesize a harmonic tone at `pitch` Hz with vibrato and tremolo, which counts as voiced."""
    time = np.arange(round(seconds * sample_rate)) / sample_rate
    phase = 2 * np.pi * (pitch * time + 1.5 * np.sin(2 * np.pi * 3 * time))
    harmonics = sum(np.sin(harmonic * phase) / harmonic for harmonic in range(1, 12))
    return (0.15 * harmonics * (1.2 + np.sin(2 * np.pi * 2 * time))).astype(np.float32)


def write_media(
    path, frames=None, waveform=None, *, fps=25, frame_times_ms=None, video_codec="libx264",
    options=None, rotation=0, mirrored=False, pixel_aspect=None, audio_codec="aac",
    sample_rate=16_000, layout="mono", audio_start_seconds=0.0, container_options=None,
):  # fmt: skip
    """Encode a media file, and return its path.

    Args:
        frames: (height, width, 3) RGB arrays, or None for no video stream.
        waveform: A (channel_count, sample_count) or mono waveform, or None for no audio stream.
        frame_times_ms: The presentation time of each frame. By default, they follow `fps`.
        options: The video encoder's options.
        rate: The audio sample rate in Hz.
        audio_start_seconds: The start time of the audio stream in seconds.
    """
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w", container_options=container_options or {}) as container:
        packets = []
        if frames is not None:
            video_stream = container.add_stream(video_codec, rate=fps, options=options or {})
            video_stream.codec_context.height, video_stream.codec_context.width = frames[0].shape[
                :2
            ]
            video_stream.codec_context.pix_fmt = "yuvj420p" if video_codec == "mjpeg" else "yuv420p"
            video_stream.codec_context.bit_rate = 0 if video_codec == "libx264" else 1_000_000
            if frame_times_ms:
                video_stream.codec_context.time_base = Fraction(1, 1000)
            if rotation or mirrored:
                video_stream.set_display_rotation(rotation, hflip=mirrored)
            if pixel_aspect:
                video_stream.codec_context.sample_aspect_ratio = pixel_aspect
        if waveform is not None:
            audio_options = AAC_OPTIONS if audio_codec == "aac" else {}
            audio_stream = container.add_stream(
                audio_codec, sample_rate, audio_options, layout=layout
            )
        if frames is not None:
            for index, image in enumerate(frames):
                frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(image), "rgb24")
                frame.pts = frame_times_ms[index] if frame_times_ms else index
                frame.time_base = Fraction(1, 1000) if frame_times_ms else 1 / Fraction(fps)
                packets += video_stream.encode(frame)
            packets += video_stream.encode(None)
        if waveform is not None:
            interleaved = np.ascontiguousarray(np.atleast_2d(waveform).T, np.float32)
            for offset in range(0, len(interleaved), 4096):
                frame = av.AudioFrame.from_ndarray(
                    interleaved[offset : offset + 4096].reshape(1, -1), "flt", layout
                )
                frame.sample_rate = sample_rate
                frame.time_base = Fraction(1, sample_rate)
                frame.pts = offset + round(audio_start_seconds * sample_rate)
                packets += audio_stream.encode(frame)
            packets += audio_stream.encode(None)
        container.mux(sorted(packets, key=lambda packet: (packet.dts or 0) * packet.time_base))
    return Path(path)


def remux(source, target, keep=lambda packet: True):
    """Copy the audio and video packets that pass `keep` from `source` to the container `target`."""
    with av.open(str(source)) as input_container, av.open(str(target), "w") as output_container:
        input_streams = [*input_container.streams.video, *input_container.streams.audio]
        streams = {
            stream.index: output_container.add_stream_from_template(stream)
            for stream in input_streams
        }
        for packet in input_container.demux(input_streams):
            if packet.size and keep(packet):
                packet.stream = streams[packet.stream.index]
                output_container.mux(packet)
    return Path(target)


def read_demo_frames(video=0, count=12):
    """Return the first `count` RGB frames of the demo video with the index `video`."""
    with av.open(str(sorted((DEMO_DIRECTORY / "videos").iterdir())[video])) as container:
        frames = container.decode(video=0)
        return [next(frames).to_ndarray(format="rgb24") for _ in range(count)]


def write_talking_clip(path, variant=0, seconds=0.8, **options):
    """Write a clip of a drawn face with a synthetic voice. `variant` selects the face and pitch."""
    frames = read_demo_frames(variant % 30, round(10 * seconds))
    return write_media(
        path, frames, synthesize_voice(seconds, pitch=110 + 3 * variant), fps=10, **options
    )
