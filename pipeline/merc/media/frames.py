"""Decodes the video frames that a player displays at given times, upright and unstretched."""

import math
from bisect import bisect_left
from collections import deque
from collections.abc import Iterator, Sequence
from fractions import Fraction
from functools import cached_property
from itertools import chain, islice

import av
import numpy as np
from av.video.reformatter import VideoReformatter

from merc.artifacts.features import Status
from merc.media.container import Decoder, Media, MediaError, translate_ffmpeg_errors

Milliseconds = int  # the finest time unit that every container stores
TimedFrame = tuple[Fraction, av.VideoFrame]  # a frame with its display time in seconds

PLANAR_8_BIT_FORMATS = ("yuv420p", "yuvj420p", "yuv422p", "yuv444p")
MAX_PIXELS = 8192 * 4608
DEFAULT_FRAME_RATE = 25
SEEK_THRESHOLD_MS = 10_000  # a shorter gap between requested times is decoded without a seek
SEEK_MARGIN_MS = 1000
MAX_FIRST_FRAME_DELAY_MS = 200  # the first frame also serves times up to this long before it
LOOKAHEAD_PACKETS = 8  # enough to find a frame's successor in all but unusual streams


def to_milliseconds(seconds: float | Fraction) -> Milliseconds:
    """Convert `seconds` to the nearest millisecond, rounding halves up."""
    return math.floor(seconds * 1000 + Fraction(1, 2))


def _read_orientation(frame: av.VideoFrame) -> tuple[bool, int, int]:
    """Return whether to transpose `frame`, and then its row and column steps (-1 for a flip)."""
    side_data = frame.side_data.get("DISPLAYMATRIX")
    if not side_data:
        return False, 1, 1
    # The first two rows of FFmpeg's 3 x 3 display matrix are (a, b, u) and (c, d, v).
    a, b, _, c, d = np.frombuffer(bytes(side_data), np.int32)[:5].tolist()
    is_transposed = abs(b) > abs(a)
    x_scale, y_scale = (c, b) if is_transposed else (a, d)
    row_step = -1 if y_scale < 0 else 1
    column_step = -1 if x_scale < 0 else 1
    return is_transposed, row_step, column_step


class DisplayFrame:
    """A decoded video frame, as a player displays it.

    Attributes:
        frame: The frame as stored.
        width: The width in square pixels, after rotation.
        height: The height in pixels, after rotation.
    """

    def __init__(self, frame: av.VideoFrame, decoder: "VideoDecoder") -> None:
        self.frame = frame
        self._decoder = decoder
        self._images: dict[tuple[str, float], np.ndarray] = {}
        self._is_transposed, self._row_step, self._column_step = _read_orientation(frame)
        display_width = round(frame.width * (decoder.stream.sample_aspect_ratio or 1))
        self.width = frame.height if self._is_transposed else display_width
        self.height = display_width if self._is_transposed else frame.height

    @cached_property
    def luma(self) -> np.ndarray:
        """The (height, width) grayscale image in the video's value range, usually not a copy."""
        frame = self.frame
        is_flipped = self._row_step < 0 or self._column_step < 0
        is_transformed = self._is_transposed or is_flipped or self.width != frame.width
        if is_transformed or frame.format.name not in PLANAR_8_BIT_FORMATS:
            return self.to_image("gray")
        plane = frame.planes[0]
        rows = np.frombuffer(plane, np.uint8).reshape(-1, plane.line_size)  # type: ignore[call-overload]
        return rows[: frame.height, : frame.width]

    def to_image(self, pixel_format: str, scale: float = 1.0) -> np.ndarray:
        """Return the upright uint8 image. Each conversion is cached.

        Args:
            pixel_format: "gray" for (height, width), or "bgr24" for (height, width, 3).
            scale: The factor by which to resize both sides.
        """
        if (pixel_format, scale) not in self._images:
            self._images[pixel_format, scale] = self._convert_frame(pixel_format, scale)
        return self._images[pixel_format, scale]

    def _convert_frame(self, pixel_format: str, scale: float) -> np.ndarray:
        width = max(2, round(self.width * scale))
        height = max(2, round(self.height * scale))
        if self._is_transposed:
            width, height = height, width
        reformatter = self._decoder.get_reformatter(pixel_format, width, height)
        with translate_ffmpeg_errors():
            image = reformatter.reformat(
                self.frame, width, height, pixel_format, interpolation="AREA", threads=1
            ).to_ndarray()
        if self._is_transposed:
            image = image.swapaxes(0, 1)
        return np.ascontiguousarray(image[:: self._row_step, :: self._column_step])


class VideoDecoder(Decoder):
    """Decodes the default video stream of a file at requested times."""

    stream: av.VideoStream

    def __init__(self, media: Media) -> None:
        if media.video is None:
            raise MediaError(Status.NO_VIDEO)
        super().__init__(media, media.video)
        self.codec = self.stream.codec_context
        if self.codec.width * self.codec.height > MAX_PIXELS:
            raise MediaError(Status.FRAME_TOO_LARGE, f"{self.codec.width} x {self.codec.height}")
        self._reformatters: dict[tuple[str, int, int], VideoReformatter] = {}
        self._frame_duration = Fraction(1) / (self.stream.guessed_rate or DEFAULT_FRAME_RATE)
        self._has_pts = self.container.format.name != "avi"
        # In progressive H.264, no frame depends on a non-reference frame.
        self._can_skip_frames = (
            self._has_pts and self.codec.name == "h264" and self.codec.field_order <= 1
        )

    def get_reformatter(self, pixel_format: str, width: int, height: int) -> VideoReformatter:
        """Return the reformatter for one output format. Initializing it costs more than a call."""
        return self._reformatters.setdefault((pixel_format, width, height), VideoReformatter())

    def _is_frame_requested(
        self, pts: int, nearby_pts: Sequence[int], times: Sequence[Milliseconds]
    ) -> bool:
        """Return False only if the frame at `pts` is displayed at none of the sorted `times`."""
        later_pts = [other_pts for other_pts in nearby_pts if other_pts > pts]
        index = bisect_left(times, to_milliseconds(self.to_seconds(pts)))
        if not later_pts or index == len(times):
            return True
        return times[index] < to_milliseconds(self.to_seconds(min(later_pts)))

    def _decode_frames(self, times: Sequence[Milliseconds]) -> Iterator[TimedFrame]:
        """Yield frames from the current position, except non-reference frames outside `times`."""
        packets = self.iter_packets()
        lookahead = deque(islice(packets, LOOKAHEAD_PACKETS))
        recent_pts: deque[int] = deque(maxlen=LOOKAHEAD_PACKETS)
        time = -self._frame_duration
        has_started = False
        while lookahead:
            packet = lookahead.popleft()
            lookahead.extend(islice(packets, 1))
            is_requested = True
            if self._can_skip_frames and packet is not None and packet.pts is not None:
                next_pts = [queued.pts for queued in lookahead if queued and queued.pts is not None]
                is_requested = self._is_frame_requested(packet.pts, [*recent_pts, *next_pts], times)
                recent_pts.append(packet.pts)
            self.codec.skip_frame = "DEFAULT" if is_requested else "NONREF"
            if not has_started and packet is not None and packet.dts is not None:
                # The first frame may have no timestamp of its own.
                time = self.to_seconds(packet.dts) - self._frame_duration
            for frame in self.decode(packet):
                has_started = True
                if self._has_pts and frame.pts is not None:
                    time = self.to_seconds(frame.pts)
                elif frame.dts is not None:
                    reorder_delay = self.codec.reorder_depth * self._frame_duration
                    time = self.to_seconds(frame.dts) - reorder_delay
                else:
                    time += self._frame_duration
                yield time, frame

    @translate_ffmpeg_errors()
    def _seek(self, time: Fraction) -> None:
        if self.concatenation:  # the stored timestamps are not unique
            byte_position = self.concatenation.find_seek_position(time)
            self.container.seek(byte_position, unsupported_byte_offset=True)
        else:
            self.container.seek(math.floor(time / (self.stream.time_base or 1)), stream=self.stream)

    def _seek_and_decode(
        self, target_ms: Milliseconds, times: Sequence[Milliseconds]
    ) -> Iterator[TimedFrame]:
        """Return the frames from a key frame at or before `target_ms`.

        A container without an index can seek too far, so each retry starts further back.
        """
        seek_ms = target_ms
        margin_ms = SEEK_MARGIN_MS
        while True:
            self._seek(Fraction(seek_ms, 1000) + self.origin)
            is_file_start = seek_ms < 0
            error_count = self.error_count
            frames = self._decode_frames(times)
            first_frame = next(
                ((time, frame) for time, frame in frames if frame.key_frame or is_file_start), None
            )
            self.error_count = error_count  # packets before a key frame fail without being damaged
            if first_frame and (is_file_start or to_milliseconds(first_frame[0]) <= target_ms):
                return chain([first_frame], frames)
            if is_file_start:
                return frames
            seek_ms = max(target_ms - margin_ms, -SEEK_MARGIN_MS)
            margin_ms *= 4

    def iter_frames(
        self, times: Sequence[Milliseconds]
    ) -> Iterator[tuple[Milliseconds, DisplayFrame]]:
        """Yield each of the sorted `times` with the frame that is displayed at that time.

        Times before the start or after the end of the video are omitted.
        """
        pending_times = deque(times)
        frames = self._decode_frames(times)
        displayed_frame = None
        display_start = Fraction(0)
        last_seek_ms = None
        can_seek = self.stream.start_time is not None  # a raw stream has no timestamps
        while pending_times:
            timed_frame = next(frames, None)
            if timed_frame is None:
                break
            frame_time, frame = timed_frame
            frame_ms = to_milliseconds(frame_time)
            while pending_times and pending_times[0] < frame_ms:
                time = pending_times.popleft()
                if displayed_frame is not None:
                    yield time, DisplayFrame(displayed_frame, self)
                elif frame_ms - time <= MAX_FIRST_FRAME_DELAY_MS:
                    yield time, DisplayFrame(frame, self)
            displayed_frame = frame
            display_start = frame_time
            if can_seek and pending_times:
                next_ms = pending_times[0]
                if next_ms - frame_ms > SEEK_THRESHOLD_MS and next_ms != last_seek_ms:
                    last_seek_ms = next_ms
                    frames = self._seek_and_decode(next_ms, times)
        if displayed_frame is None:
            return
        last_duration = (displayed_frame.duration or 0) * (self.stream.time_base or 0)
        end_ms = to_milliseconds(display_start + max(last_duration, self._frame_duration))
        for time in pending_times:
            if time < end_ms:
                yield time, DisplayFrame(displayed_frame, self)
