"""Opens media files, selects their streams and decodes packets on the playback timeline."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache
from pathlib import Path

import av
from av.container import InputContainer
from av.stream import Disposition, Stream

from merc.artifacts.features import Status
from merc.errors import is_resource_exhaustion
from merc.io.digests import get_file_signature
from merc.media.channel import Channel
from merc.media.concatenation import CONCATENABLE_FORMATS, Concatenation, detect_concatenation
from merc.media.g711 import G711_OPTIONS, detect_g711_format
from merc.settings import Seconds

# Lossy encoders prepend priming samples. Only some containers exclude them from the timestamps.
MAX_ENCODER_DELAY_SECONDS = Fraction(7, 100)
END_TOLERANCE_SECONDS = 0.5  # the streams of a complete file end within this of each other
# Damaged data does not always raise one of PyAV's own errors.
DECODING_ERRORS = (av.FFmpegError, ValueError, IndexError, RuntimeError, EOFError, OverflowError)
# No cache key covers the files that a playlist references, so an edit to them would be missed.
PLAYLIST_FORMATS = {"concat", "hls", "dash", "imf", "vobsub", "sdp", "webm_dash_manifest"}
SECONDARY_TRACK_FLAGS = Disposition.dub | Disposition.comment | Disposition.visual_impaired


class MediaError(Exception):
    """A file, or the rest of it, cannot supply the requested frames or samples."""

    def __init__(self, status: Status, detail: str | None = None) -> None:
        super().__init__(status, detail)
        self.status = status
        self.detail = detail


@dataclass(frozen=True)
class Span:
    """A time interval, in seconds from the start of playback."""

    start: Seconds
    end: Seconds

    @property
    def duration(self) -> Seconds:
        return self.end - self.start


def _get_start_time(stream: Stream | None) -> Fraction | None:
    if stream is None or stream.start_time is None or not stream.time_base:
        return None
    return stream.start_time * stream.time_base


def _is_default_stream(stream: Stream) -> bool:
    return Disposition.default in stream.disposition


class Media:
    """An open media file.

    Attributes:
        video: The default video stream, or None. Cover art is not a video stream.
        audio: The default audio stream among those that have a decoder, or None.
        concatenation: The timestamp offsets, if the file consists of several MPEG streams.
    """

    def __init__(
        self, container: InputContainer, concatenation: Concatenation | None = None
    ) -> None:
        self.container = container
        self.concatenation = concatenation
        streams = container.streams
        video_streams = [
            stream for stream in streams.video if not stream.disposition & Disposition.attached_pic
        ]
        self.video = max(video_streams, key=_is_default_stream, default=None)
        # FFmpeg cannot decode the spatial audio of some phones, which also record a plain track.
        audio_streams = [stream for stream in streams.audio if stream.codec_context is not None]
        self.audio = max(audio_streams, key=_is_default_stream, default=None)

    def get_audio_stream(self, channel: Channel) -> av.AudioStream:
        """Return the stream that holds `channel`, or raise `MediaError` if there is none."""
        streams = self.container.streams.audio
        if self.audio is None:
            raise MediaError(Status.NO_AUDIO)
        if (channel.track or 0) >= len(streams):
            raise MediaError(Status.UNREADABLE, f"it has no {channel.name}")
        stream = self.audio if channel.track is None else streams[channel.track]
        index = channel.channel_index
        if index and index >= stream.codec_context.layout.nb_channels:
            raise MediaError(Status.UNREADABLE, f"it has no channel {channel.name}")
        return stream

    def list_primary_tracks(self) -> list[Channel]:
        """Return the default audio track, and each other that is not a dub or a commentary."""
        if self.audio is None:
            return []
        tracks = []
        for index, stream in enumerate(self.container.streams.audio):
            if stream.codec_context is None:
                continue
            is_primary = stream is self.audio or not stream.disposition & SECONDARY_TRACK_FLAGS
            languages = {stream.language, self.audio.language} - {None, "und"}
            if is_primary and len(languages) < 2:
                tracks.append(Channel(track=index))
        return tracks

    @property
    def origin(self) -> Fraction:
        """The timestamp, in seconds, that a player shows as 0:00."""
        video_start = _get_start_time(self.video)
        audio_start = _get_start_time(self.audio)
        if video_start is None:
            return audio_start or Fraction(0)
        if audio_start is not None and video_start - audio_start > MAX_ENCODER_DELAY_SECONDS:
            return audio_start
        return video_start

    @property
    def duration(self) -> Seconds | None:
        """The duration that the header states. None for a streamed recording, which has none."""
        if self.concatenation:
            return float(self.concatenation.end_time - self.origin)
        if not self.container.duration:
            return None
        return self.container.duration / av.time_base

    def is_truncated_before(self, decoded_end: Seconds, requested_end: Seconds) -> bool:
        """Return whether decoding stopped before both `requested_end` and the header's duration."""
        return decoded_end + END_TOLERANCE_SECONDS < min(requested_end, self.duration or 0)


@contextmanager
def translate_ffmpeg_errors() -> Iterator[None]:
    """Re-raise the errors that a bad file causes as `MediaError`.

    Wrap only calls into FFmpeg, or a bug in merc would be reported as a bad file.
    """
    try:
        yield
    except (OSError, *DECODING_ERRORS) as error:
        if is_resource_exhaustion(error):
            raise
        status = Status.FILE_MISSING if isinstance(error, FileNotFoundError) else Status.UNREADABLE
        raise MediaError(status, getattr(error, "strerror", None) or str(error)) from error


def _open_container(path: Path | str) -> InputContainer:
    with translate_ffmpeg_errors():
        raw_format = detect_g711_format(Path(path))
        # A playlist with a clip's suffix must not make FFmpeg access the network.
        options = {"protocol_whitelist": "file"}
        if raw_format:
            options |= G711_OPTIONS
        # In a Path, unlike in a string, PyAV reads no prefix as a protocol and no %d as a pattern.
        return av.open(Path(path), format=raw_format, container_options=options)


@lru_cache(maxsize=8)
def _scan_concatenation(path: Path | str, file_signature: object) -> Concatenation | None:
    """Scan `path` once per `file_signature`, which serves only as part of the cache key."""
    with _open_container(path) as container, translate_ffmpeg_errors():
        return detect_concatenation(container)


@contextmanager
def open_media(path: Path | str) -> Iterator[Media]:
    """Open a local media file. Raise `MediaError` if it is missing, unreadable or a playlist."""
    with _open_container(path) as container:
        if container.format.name in PLAYLIST_FORMATS:
            raise MediaError(Status.UNREADABLE, "it is a playlist; name the recordings themselves")
        concatenation = None
        if container.format.name in CONCATENABLE_FORMATS:
            concatenation = _scan_concatenation(path, get_file_signature(path))
        yield Media(container, concatenation)


class Decoder:
    """Decodes one stream, and counts the damaged packets that it skips."""

    def __init__(self, media: Media, stream: av.AudioStream | av.VideoStream) -> None:
        if stream.codec_context is None:
            raise MediaError(Status.UNREADABLE, "FFmpeg has no decoder for this stream")
        stream.codec_context.thread_count = 1  # the worker processes already use all cores
        self.container = media.container
        self.stream = stream
        self.origin = media.origin
        self.concatenation = media.concatenation
        self.error_count = 0
        self._timestamp_offset = 0  # in the stream's time base

    def _shift_timestamps(self, packet: av.Packet) -> None:
        """Move a packet of a concatenated file onto the continuous timeline."""
        # A packet without a byte position keeps the offset of the last one that had one.
        if self.concatenation and packet.pos is not None:
            offset_seconds = self.concatenation.get_offset(packet.pos)
            self._timestamp_offset = round(offset_seconds / packet.time_base)
        if not self._timestamp_offset:
            return
        if packet.pts is not None:
            packet.pts += self._timestamp_offset
        if packet.dts is not None:
            packet.dts += self._timestamp_offset

    def iter_packets(self) -> Iterator[av.Packet | None]:
        """Yield the stream's packets from the current position, then None to flush the decoder."""
        with translate_ffmpeg_errors():
            try:
                for packet in self.container.demux(self.stream):
                    if packet.size:
                        self._shift_timestamps(packet)
                        yield packet
            except (OSError, MemoryError):
                raise
            except DECODING_ERRORS:
                self.error_count += 1
        yield None

    def decode(self, packet: av.Packet | None) -> list:
        """Return the frames that `packet` completes. A damaged packet gives none."""
        try:
            return self.stream.codec_context.decode(packet)
        except MemoryError:
            raise
        except DECODING_ERRORS:
            self.error_count += 1
            return []

    def to_seconds(self, timestamp: int) -> Fraction:
        """Convert a timestamp in the stream's time base to seconds from the start of playback."""
        return timestamp * (self.stream.time_base or Fraction(0)) - self.origin


def read_header_duration(path: Path) -> Seconds | None:
    """Return the duration in the header of `path`, or None if it has none or is unreadable."""
    try:
        with open_media(path) as media:
            return media.duration
    except MediaError:
        return None
