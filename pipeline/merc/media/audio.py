"""Decodes spans of a file to 16 kHz mono, in one pass and in memory independent of its length."""

import gc
import itertools
import math
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import av
import numpy as np

from merc.media.channel import DOWNMIX, Channel
from merc.media.container import Decoder, Span, open_media, translate_ffmpeg_errors

SAMPLE_RATE = 16_000
INT16_SCALE = 32768
# Matroska and FLV round timestamps to milliseconds. Positions therefore come from counting
# samples, and a timestamp is used only where it shows a gap.
TIMESTAMP_TOLERANCE_SECONDS = 0.0015
MIN_GAP_SECONDS = 0.02
SEEK_MARGIN_SECONDS = 5  # a container without an index can seek too far
INVERTED_POLARITY_CORRELATION = -0.8  # below this, one stereo channel has inverted polarity
DOWNMIXERS_PER_GC = 100

AudioChunk = tuple[int, np.ndarray]  # the index of the first sample, and the int16 samples

_downmixer_counter = itertools.count(1)


@dataclass
class AudioSegment:
    """The decoded audio of one span."""

    start_sample: int  # the index of the span's first sample in the track
    end_sample: int  # the index after its last sample
    chunks: list[AudioChunk] = field(default_factory=list)  # indexed from the start of the span
    is_damaged: bool = False  # a packet within the span failed to decode
    is_truncated: bool = False  # the data ends within the span, before the header's duration

    def add_chunk(self, position: int, chunk: np.ndarray) -> None:
        """Store the part of `chunk` within the span. `position` is its first index in the track."""
        overlap = chunk[max(0, self.start_sample - position) : max(0, self.end_sample - position)]
        if len(overlap):
            self.chunks.append((max(0, position - self.start_sample), overlap))

    @property
    def decoded_sample_count(self) -> int:
        """The number of decoded samples, which excludes gaps."""
        return sum(len(chunk) for _, chunk in self.chunks)

    def to_waveform(self) -> np.ndarray:
        """Return float32 samples in [-1, 1) up to the end of the span or track. Gaps are zero."""
        sample_count = max((offset + len(chunk) for offset, chunk in self.chunks), default=0)
        waveform = np.zeros(sample_count, np.float32)
        for offset, chunk in self.chunks:
            waveform[offset : offset + len(chunk)] = chunk / INT16_SCALE
        return waveform


def _get_frame_format(frame: av.AudioFrame) -> tuple[str, str, int]:
    return frame.format.name, frame.layout.name, frame.sample_rate


class _Downmixer:
    """Converts contiguous frames of one format to 16 kHz mono int16, with clipping.

    Channels are weighted by their layout, as when FFmpeg writes a mono WAV file.
    """

    def __init__(self, frame: av.AudioFrame, start_time: float, channel_index: int | None) -> None:
        # PyAV's resampler is in a reference cycle, and its native threads and memory do not
        # trigger the garbage collector.
        if next(_downmixer_counter) % DOWNMIXERS_PER_GC == 0:
            gc.collect()
        self.frame_format = _get_frame_format(frame)
        self.next_frame_time = start_time
        self._position = round(start_time * SAMPLE_RATE)
        self._channel_index = channel_index
        # FFmpeg would treat one of three or more unnamed channels as LFE, and drop it.
        is_unnamed_layout = frame.layout.nb_channels > 2 and frame.layout.name.endswith("channels")
        self._keeps_channels = is_unnamed_layout or channel_index is not None
        layout = frame.layout if self._keeps_channels else "mono"
        self._resampler = av.AudioResampler("s16", layout, SAMPLE_RATE)
        self._gram_matrix = np.zeros((2, 2))  # of the stereo channels, over all frames so far

    def _correct_polarity(self, frame: av.AudioFrame) -> av.AudioFrame:
        """Invert the right channel of a stereo frame if it would cancel the left in the downmix."""
        samples = frame.to_ndarray()
        channels = samples if frame.format.is_planar else samples.reshape(-1, 2).T  # a view
        float_channels = channels.astype(float)
        self._gram_matrix += float_channels @ float_channels.T
        norm_product = math.sqrt(self._gram_matrix.diagonal().prod())
        if self._gram_matrix[0, 1] >= INVERTED_POLARITY_CORRELATION * norm_product:
            return frame
        # Unlike negation, the bitwise complement of an integer cannot overflow.
        channels[1] = -float_channels[1] if channels.dtype.kind == "f" else ~channels[1]
        corrected = av.AudioFrame.from_ndarray(samples, frame.format.name, frame.layout.name)
        corrected.sample_rate = frame.sample_rate
        return corrected

    def convert_frame(self, frame: av.AudioFrame | None) -> Iterator[AudioChunk]:
        """Yield the output for `frame`. None flushes the resampler."""
        if frame is not None:
            self.next_frame_time += frame.samples / frame.sample_rate
            frame.pts = None
            if frame.layout.nb_channels == 2 and not self._keeps_channels:
                frame = self._correct_polarity(frame)
        with translate_ffmpeg_errors():
            resampled_frames = self._resampler.resample(frame)
        for resampled in resampled_frames:
            chunk = resampled.to_ndarray()[0]  # interleaved
            if self._channel_index is not None:
                channel_count = resampled.layout.nb_channels
                chunk = chunk[self._channel_index % channel_count :: channel_count]
            elif self._keeps_channels:
                chunk = chunk.reshape(resampled.samples, -1).mean(axis=1).round().astype(np.int16)
            yield self._position, chunk
            self._position += len(chunk)


def _keep_end_padding(packet: av.Packet) -> None:
    """Stop FFmpeg from trimming the padding of the last AAC frame.

    MP4 and Matroska store its length, and MPEG-TS and FLV do not. Trimming it would make a clip's
    features depend on its container.
    """
    if packet.has_sidedata("skip_samples"):
        side_data = packet.get_sidedata("skip_samples")
        content = bytes(side_data)  # sample counts: four bytes for the start, four for the end
        side_data.update(content[:4] + bytes(4) + content[8:])
        packet.set_sidedata(side_data)


def iter_audio_chunks(decoder: Decoder, channel: Channel = DOWNMIX) -> Iterator[AudioChunk]:
    """Yield 16 kHz mono chunks, with sample indices that count from the start of playback."""
    downmixer = None
    is_aac = decoder.stream.codec_context.name == "aac"
    for packet in decoder.iter_packets():
        if is_aac and packet is not None:
            _keep_end_padding(packet)
        for frame in decoder.decode(packet):
            expected_time = downmixer.next_frame_time if downmixer else 0.0
            time = expected_time if frame.pts is None else float(decoder.to_seconds(frame.pts))
            has_gap = time - expected_time > MIN_GAP_SECONDS
            if downmixer is None:
                if time + frame.samples / frame.sample_rate <= TIMESTAMP_TOLERANCE_SECONDS:
                    continue  # the encoder's priming samples
                start_time = time if abs(time) > TIMESTAMP_TOLERANCE_SECONDS else 0.0
                downmixer = _Downmixer(frame, start_time, channel.channel_index)
            elif has_gap or downmixer.frame_format != _get_frame_format(frame):
                yield from downmixer.convert_frame(None)
                downmixer = _Downmixer(frame, max(time, expected_time), channel.channel_index)
            yield from downmixer.convert_frame(frame)
    if downmixer:
        yield from downmixer.convert_frame(None)


def read_audio_segments(
    path: Path | str, spans: Sequence[Span], exact: bool = True, channel: Channel = DOWNMIX
) -> Iterator[tuple[int, AudioSegment]]:
    """Yield the index and the audio of each span, as soon as that span is decoded.

    Args:
        path: The media file.
        spans: The intervals to decode. They may overlap and be in any order.
        exact: Whether to decode from the start of the file. Otherwise the decoder seeks to the
            first span, and a span's samples depend slightly on which others are requested.
        channel: The track or channel to decode.
    """
    with open_media(path) as media:
        decoder = Decoder(media, media.get_audio_stream(channel))
        seek_time = min((span.start for span in spans), default=0) - SEEK_MARGIN_SECONDS
        can_seek = decoder.stream.start_time is not None and not media.concatenation
        if not exact and can_seek and seek_time > 0:
            with translate_ffmpeg_errors():
                media.container.seek(round((seek_time + media.origin) * av.time_base))
        pending_indices = deque(sorted(range(len(spans)), key=lambda index: spans[index].start))
        sample_ranges = [
            (round(span.start * SAMPLE_RATE), round(span.end * SAMPLE_RATE)) for span in spans
        ]
        open_segments: dict[int, AudioSegment] = {}
        error_count = 0
        end_position = 0
        for position, chunk in iter_audio_chunks(decoder, channel):
            end_position = position + len(chunk)
            while pending_indices and sample_ranges[pending_indices[0]][0] < end_position:
                index = pending_indices.popleft()
                open_segments[index] = AudioSegment(*sample_ranges[index])
            for index, segment in list(open_segments.items()):
                segment.add_chunk(position, chunk)
                segment.is_damaged |= decoder.error_count > error_count
                if segment.end_sample <= end_position:
                    yield index, open_segments.pop(index)
            error_count = decoder.error_count
            if not pending_indices and not open_segments:
                return
        # The remaining spans extend past the end of the track.
        for index in pending_indices:
            open_segments[index] = AudioSegment(*sample_ranges[index])
        for index, segment in open_segments.items():
            segment.is_damaged |= decoder.error_count > error_count
            segment.is_truncated = media.is_truncated_before(
                end_position / SAMPLE_RATE, spans[index].end
            )
            yield index, segment
