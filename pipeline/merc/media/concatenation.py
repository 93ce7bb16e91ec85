"""Detects concatenated MPEG streams, whose timestamps restart in each part, and offsets them."""

from bisect import bisect_right
from collections import defaultdict
from dataclasses import dataclass, field
from fractions import Fraction
from typing import NamedTuple

from av import VideoStream
from av.container import InputContainer

CONCATENABLE_FORMATS = ("mpegts", "mpeg")
# A larger timestamp jump is a discontinuity, which players also remove.
MAX_BACKWARD_JUMP_SECONDS = Fraction(1, 10)
MAX_FORWARD_JUMP_SECONDS = 10


class KeyFrame(NamedTuple):
    time: Fraction  # in seconds
    byte_position: int


@dataclass
class _Run:
    """One stream's packets between two timestamp discontinuities."""

    byte_position: int
    start: Fraction
    end: Fraction
    key_frames: list[KeyFrame] = field(default_factory=list)


@dataclass(frozen=True)
class Concatenation:
    """The continuous timeline of a file that consists of several parts.

    Attributes:
        byte_positions: The start of each part except the first.
        offsets: The seconds to add to the timestamps of each part.
        key_frames: The key frames of the video, with the offsets applied.
        end_time: The end of the last part in seconds, with its offset applied.
    """

    byte_positions: list[int]
    offsets: list[Fraction]
    key_frames: list[KeyFrame]
    end_time: Fraction

    def get_offset(self, byte_position: int) -> Fraction:
        """Return the seconds to add to the timestamps of the packet at `byte_position`."""
        return self.offsets[bisect_right(self.byte_positions, byte_position)]

    def find_seek_position(self, time: Fraction) -> int:
        """Return the byte position of the last key frame at or before `time`, or else 0."""
        index = bisect_right(self.key_frames, time, key=lambda key_frame: key_frame.time)
        return self.key_frames[index - 1].byte_position if index else 0


def _is_discontinuity(jump_seconds: Fraction) -> bool:
    return not -MAX_BACKWARD_JUMP_SECONDS <= jump_seconds <= MAX_FORWARD_JUMP_SECONDS


def _split_into_runs(container: InputContainer) -> list[list[_Run]]:
    """Return the runs of the first video stream, then those of each audio stream."""
    runs_by_stream: dict[int, list[_Run]] = defaultdict(list)
    last_decode_times: dict[int, Fraction] = {}
    streams = (*container.streams.video[:1], *container.streams.audio)
    for packet in container.demux(streams):
        if packet.dts is None or packet.pts is None or not packet.size:
            continue
        runs = runs_by_stream[packet.stream_index]
        decode_time = packet.dts * packet.time_base
        display_time = packet.pts * packet.time_base
        if not runs or _is_discontinuity(decode_time - last_decode_times[packet.stream_index]):
            runs.append(_Run(packet.pos or 0, display_time, display_time))
        last_decode_times[packet.stream_index] = decode_time
        run = runs[-1]
        run.end = max(run.end, display_time + (packet.duration or 0) * packet.time_base)
        if packet.is_keyframe and isinstance(packet.stream, VideoStream) and packet.pos is not None:
            run.key_frames.append(KeyFrame(display_time, packet.pos))
    return [runs_by_stream[stream.index] for stream in streams if runs_by_stream[stream.index]]


def detect_concatenation(container: InputContainer) -> Concatenation | None:
    """Demux all of `container` and return its timeline, or None if it has a single part."""
    stream_runs = _split_into_runs(container)
    # A gap in only one stream is not a boundary: a screen recording may have no frame for minutes.
    part_count = min(map(len, stream_runs), default=1)
    if part_count < 2:
        return None
    parts = list(zip(*(runs for runs in stream_runs if len(runs) == part_count), strict=True))
    offsets = []
    key_frames = []
    end_time = min(run.start for run in parts[0])
    for part in parts:
        offset = end_time - min(run.start for run in part)
        offsets.append(offset)
        key_frames += [KeyFrame(time + offset, position) for time, position in part[0].key_frames]
        end_time = max(run.end for run in part) + offset
    byte_positions = [min(run.byte_position for run in part) for part in parts[1:]]
    return Concatenation(byte_positions, offsets, key_frames, end_time)
