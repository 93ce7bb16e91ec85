"""Finds which streams of a media file can be decoded, and whether the file is truncated."""

from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import av

from merc.io.digests import get_file_signature
from merc.media.container import (
    END_TOLERANCE_SECONDS,
    Decoder,
    Media,
    MediaError,
    open_media,
    translate_ffmpeg_errors,
)
from merc.media.frames import MAX_PIXELS
from merc.settings import Seconds

# For other formats FFmpeg estimates the duration from the file size or the last packet.
FORMATS_WITH_STATED_DURATION = {"mov", "matroska", "flv", "flac", "asf", "avi", "mxf"}
UNCOMPRESSED_CODEC_PREFIXES = ("pcm_", "adpcm_", "rawvideo")


@dataclass(frozen=True)
class Integrity:
    """The result of scanning a media file."""

    decodes_audio: bool
    decodes_video: bool
    truncated_at: Seconds | None  # None if the data lasts as long as the header states


def is_intact_packet(packet: av.Packet) -> bool:
    """Return False for a partial packet, or for the zeros that pad an interrupted download."""
    if packet.is_corrupt or not packet.size:
        return False
    if not isinstance(packet.stream, av.AudioStream | av.VideoStream):
        return True
    codec = packet.stream.codec_context
    if codec is None:
        return True
    content = bytes(packet)
    return codec.name.startswith(UNCOMPRESSED_CODEC_PREFIXES) or content != bytes(len(content))


def _can_decode_stream(path: Path, stream_type: str) -> bool:
    with open_media(path) as media:
        stream = media.video if stream_type == "video" else media.audio
        if stream is None or stream.codec_context is None:
            return False
        codec = stream.codec_context
        if isinstance(codec, av.VideoCodecContext) and codec.width * codec.height > MAX_PIXELS:
            return True  # too large to try; the face extractor reports it
        decoder = Decoder(media, stream)
        return any(decoder.decode(packet) for packet in decoder.iter_packets())


def _has_stated_duration(media: Media) -> bool:
    format_name = media.container.format.name.partition(",")[0]
    if format_name == "mp3":
        # The Xing header that states the duration also gives the encoder delay.
        return bool(media.audio and media.audio.start_time)
    return format_name in FORMATS_WITH_STATED_DURATION


def _find_truncation_time(media: Media) -> Seconds | None:
    if not media.duration or not _has_stated_duration(media):
        return None
    end = 0.0
    last_timestamps: dict[int, int] = {}  # by stream index
    with suppress(MediaError), translate_ffmpeg_errors():  # a demuxing error ends the readable part
        for packet in media.container.demux():
            timestamp = packet.dts if packet.pts is None else packet.pts
            if timestamp is None or not packet.time_base or not is_intact_packet(packet):
                continue
            # ASF states no packet durations, so the previous interval stands in.
            interval = timestamp - last_timestamps.get(packet.stream_index, timestamp)
            last_timestamps[packet.stream_index] = timestamp
            end = max(end, (timestamp + (packet.duration or interval)) * float(packet.time_base))
    # Some containers count the duration from timestamp 0, others from their first packet.
    if end - min(0.0, float(media.origin)) + END_TOLERANCE_SECONDS >= media.duration:
        return None
    return max(0.0, end - media.origin)


@lru_cache(maxsize=8)
def _scan_file(path: Path, file_signature: object) -> Integrity:
    with open_media(path) as media:
        truncated_at = _find_truncation_time(media)
    decodes_audio = _can_decode_stream(path, "audio")
    decodes_video = _can_decode_stream(path, "video")
    return Integrity(decodes_audio, decodes_video, truncated_at)


def check_integrity(path: Path) -> Integrity:
    """Demux `path` and decode the first frame of its default audio and video streams."""
    return _scan_file(path.absolute(), get_file_signature(path))
