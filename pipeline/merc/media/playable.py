"""Writes a copy of a recording that browsers can play, with the same timeline."""

import filecmp
import heapq
import math
import shutil
from collections.abc import Iterator, Sequence
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from av.container import OutputContainer

from merc.artifacts.features import Status
from merc.io.atomic import create_file_atomically
from merc.media.audio import SAMPLE_RATE, AudioChunk, iter_audio_chunks
from merc.media.audio_buffer import AudioBuffer
from merc.media.channel import Channel
from merc.media.container import Decoder, Media, MediaError, Span, open_media
from merc.media.frames import VideoDecoder
from merc.media.integrity import Integrity, check_integrity, is_intact_packet

# The video and audio codecs that all major browsers play, by file suffix.
BROWSER_CODECS = {
    ".mp4": ("h264", "aac", "mp3float"),
    ".m4v": ("h264", "aac"),
    ".m4a": ("aac",),
    ".webm": ("vp8", "vp9", "libvpx", "libvpx-vp9", "opus", "vorbis"),
    ".mp3": ("mp3float",),
    ".wav": ("pcm_s16le",),
    ".flac": ("flac",),
}
BROWSER_PIXEL_FORMATS = ("yuv420p", "yuvj420p")
MAX_START_OFFSET_SECONDS = 0.1  # of a file that is copied unchanged
TRANSCODED_FRAME_MS = 80
TRANSCODED_MAX_SIDE_PIXELS = 640
FALLBACK_DURATION_MS = 24 * 3600 * 1000  # for a file whose header has no duration
H264_OPTIONS = {"preset": "ultrafast", "crf": "28", "g": "25"}
# With a target bit rate, the coders nmr (the default) and twoloop can loop forever on audio that
# follows digital silence. These options select constant quality instead, like `ffmpeg -q:a 2`.
AAC_OPTIONS = {"aac_coder": "fast", "flags": "+qscale", "global_quality": "236"}


def _has_browser_pixel_format(media: Media) -> bool:
    return media.video is None or VideoDecoder(media).codec.pix_fmt in BROWSER_PIXEL_FORMATS


def _can_remux_video(media: Media) -> bool:
    assert media.video
    is_h264 = media.video.codec_context.name == "h264"
    has_usable_pts = media.container.format.name not in ("avi", "h264") and not media.concatenation
    return is_h264 and _has_browser_pixel_format(media) and has_usable_pts


# The three functions that take `output` add their stream at once and return a lazy iterator,
# because all streams must exist before the first packet is muxed.
def _remux_video(media: Media, output: OutputContainer) -> Iterator[av.Packet]:
    assert media.video and media.video.time_base
    decoder = Decoder(media, media.video)
    stream = output.add_stream_from_template(media.video)
    origin_pts = round(media.origin / media.video.time_base)

    def iter_packets() -> Iterator[av.Packet]:
        for packet in decoder.iter_packets():
            if packet is None or packet.pts is None or not is_intact_packet(packet):
                continue
            packet.pts -= origin_pts
            packet.stream = stream
            if packet.dts is not None:
                packet.dts -= origin_pts
            yield packet

    return iter_packets()


def _transcode_video(media: Media, output: OutputContainer) -> Iterator[av.Packet]:
    duration_ms = round(1000 * media.duration) if media.duration else FALLBACK_DURATION_MS
    source_frames = VideoDecoder(media).iter_frames(range(0, duration_ms, TRANSCODED_FRAME_MS))
    stream = output.add_stream("libx264", Fraction(1000, TRANSCODED_FRAME_MS), dict(H264_OPTIONS))

    def iter_packets() -> Iterator[av.Packet]:
        for time_ms, source_frame in source_frames:
            longer_side = max(source_frame.width, source_frame.height)
            scale = min(1, TRANSCODED_MAX_SIDE_PIXELS / longer_side)
            frame = av.VideoFrame.from_ndarray(source_frame.to_image("bgr24", scale), "bgr24")
            codec = stream.codec_context
            if not codec.is_open:  # 4:2:0 chroma subsampling needs even dimensions
                codec.width = frame.width // 2 * 2
                codec.height = frame.height // 2 * 2
            frame.pts = time_ms
            frame.time_base = Fraction(1, 1000)
            yield from stream.encode(frame)
        yield from stream.encode()

    return iter_packets()


def _encode_audio(chunks: Iterator[AudioChunk], output: OutputContainer) -> Iterator[av.Packet]:
    stream = output.add_stream("aac", SAMPLE_RATE, AAC_OPTIONS, layout="mono")

    def iter_packets() -> Iterator[av.Packet]:
        for position, chunk in chunks:
            frame = av.AudioFrame.from_ndarray(chunk[None], "s16", "mono")
            frame.sample_rate = SAMPLE_RATE
            frame.pts = position
            frame.time_base = Fraction(1, SAMPLE_RATE)
            yield from stream.encode(frame)
        yield from stream.encode()

    return iter_packets()


def _mix_buffers(buffers: list[AudioBuffer]) -> Iterator[AudioChunk]:
    """Yield the clipped sum of `buffers`, one second at a time."""
    for second in range(math.ceil(max(buffer.duration for buffer in buffers))):
        total = np.zeros(SAMPLE_RATE)
        for buffer in buffers:
            samples = buffer.read(Span(second, second + 1))
            total[: len(samples)] += samples
        yield second * SAMPLE_RATE, (32767 * total.clip(-1, 1)).astype(np.int16)


def _convert_to_mp4(
    source: Path, target: Path, tracks: Sequence[Channel], integrity: Integrity
) -> None:
    # Video and audio are demuxed from separate containers, and interleaved by timestamp.
    with (
        open_media(source) as video_input,
        open_media(source) as audio_input,
        av.open(target, "w", "mp4") as output,
    ):
        packet_iterators = []
        if audio_input.audio and integrity.decodes_audio:
            if tracks:
                chunks = _mix_buffers([AudioBuffer(source, track) for track in tracks])
            else:
                chunks = iter_audio_chunks(Decoder(audio_input, audio_input.audio))
            packet_iterators.append(_encode_audio(chunks, output))
        if video_input.video and integrity.decodes_video:
            if _can_remux_video(video_input):
                packet_iterators.append(_remux_video(video_input, output))
            else:
                packet_iterators.append(_transcode_video(video_input, output))
        for packet in heapq.merge(*packet_iterators, key=_get_decode_time):
            output.mux(packet)


def _get_decode_time(packet: av.Packet) -> Fraction:
    return (packet.dts or 0) * packet.time_base


def _is_playable_unchanged(media: Media, suffix: str, integrity: Integrity) -> bool:
    is_intact = (
        integrity.truncated_at is None
        and integrity.decodes_audio == (media.audio is not None)
        and integrity.decodes_video == (media.video is not None)
    )
    if not is_intact or not media.duration or media.container.format.name == "mpegts":
        return False
    codecs = {stream.codec_context.name for stream in (media.video, media.audio) if stream}
    return (
        codecs <= set(BROWSER_CODECS.get(suffix, ()))
        and _has_browser_pixel_format(media)
        and abs(media.origin) < MAX_START_OFFSET_SECONDS
    )


def write_playable_copy(
    source: Path, output_directory: Path, stem: str, tracks: Sequence[Channel] = ()
) -> Path:
    """Write a copy of `source` that browsers can play, and return its path.

    A file that is unsupported or damaged is converted to MP4, as far as it decodes. An existing
    copy is kept, since the user may have edited it.

    Args:
        source: The recording.
        output_directory: The directory for the copy.
        stem: The file name of the copy, without a suffix.
        tracks: The audio tracks to mix, since a browser plays only one. Empty selects the default.
    """
    suffix = source.suffix.lower()
    with open_media(source) as media:
        integrity = check_integrity(source)
        is_playable = not tracks and _is_playable_unchanged(media, suffix, integrity)
    if not integrity.decodes_audio and not integrity.decodes_video:
        raise MediaError(Status.DAMAGED, "no audio or video frame can be decoded")
    target = output_directory / f"{stem}{suffix if is_playable else '.mp4'}"
    is_truncated_copy = (
        integrity.truncated_at is not None
        and target.exists()
        and not target.samefile(source)
        and filecmp.cmp(source, target, shallow=False)
    )
    if is_truncated_copy or not target.exists():
        try:
            with create_file_atomically(target) as temp_path:
                if is_playable:
                    shutil.copyfile(source, temp_path)
                else:
                    _convert_to_mp4(source, temp_path, tracks, integrity)
        except av.FFmpegError as error:
            if isinstance(error, OSError | MemoryError):
                raise  # a write error, since read errors are already MediaError
            raise MediaError(Status.DAMAGED, error.strerror) from error
    return target
