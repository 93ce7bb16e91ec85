"""Decodes one audio channel into a temporary file, for random access in constant memory."""

import math
import os
import tempfile
import threading
import weakref
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

import numpy as np

from merc.media.audio import INT16_SCALE, SAMPLE_RATE, iter_audio_chunks
from merc.media.channel import Channel
from merc.media.container import Decoder, Span, open_media
from merc.settings import Seconds

POWER_FRAME_SECONDS = 0.032
BLOCK_SECONDS = 3000 * POWER_FRAME_SECONDS
BYTES_PER_SAMPLE = 2


class AudioBuffer:
    """The 16 kHz mono samples of one channel. Several threads may read them at once.

    Args:
        path: The media file.
        channel: The track or channel to decode.
        max_duration: The time in seconds after which to stop decoding.
    """

    def __init__(self, path: Path, channel: Channel, max_duration: Seconds = math.inf) -> None:
        self.channel = channel
        self._lock = threading.Lock()
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 - the finalizer closes it
        weakref.finalize(self, self._file.close)
        with open_media(path) as media:
            decoder = Decoder(media, media.get_audio_stream(channel))
            for position, chunk in iter_audio_chunks(decoder, channel):
                if position > max_duration * SAMPLE_RATE:
                    break
                # Samples at a negative position precede the start of playback.
                self._write_samples(max(0, position), chunk[max(0, -position) :])
        self.duration = self._file.seek(0, os.SEEK_END) / BYTES_PER_SAMPLE / SAMPLE_RATE

    def _write_samples(self, position: int, samples: np.ndarray) -> None:
        if self._file.tell() != BYTES_PER_SAMPLE * position:  # a seek would flush the write buffer
            self._file.seek(BYTES_PER_SAMPLE * position)
        self._file.write(samples.tobytes())

    def read(self, span: Span) -> np.ndarray:
        """Return float32 samples in [-1, 1), up to the end of `span` or of the audio."""
        start_sample = round(min(span.start, self.duration) * SAMPLE_RATE)
        end_sample = round(min(span.end, self.duration) * SAMPLE_RATE)
        with self._lock:
            self._file.seek(BYTES_PER_SAMPLE * start_sample)
            content = self._file.read(BYTES_PER_SAMPLE * max(0, end_sample - start_sample))
        return np.frombuffer(content, np.int16) / np.float32(INT16_SCALE)

    def mute_span(self, span: Span) -> None:
        """Set the samples in `span` to zero. A cached `frame_powers` is not updated."""
        silence = np.zeros_like(self.read(span), np.int16)
        self._write_samples(round(span.start * SAMPLE_RATE), silence)

    def iter_blocks(self) -> Iterator[tuple[Seconds, np.ndarray]]:
        """Yield the start time and the samples of each consecutive block of BLOCK_SECONDS."""
        for index in range(math.ceil(self.duration / BLOCK_SECONDS)):
            start = BLOCK_SECONDS * index
            yield start, self.read(Span(start, start + BLOCK_SECONDS))

    @cached_property
    def frame_powers(self) -> np.ndarray:
        """The variance of the samples in each complete frame of POWER_FRAME_SECONDS."""
        frame_size = round(POWER_FRAME_SECONDS * SAMPLE_RATE)
        block_powers = [np.zeros(0)]
        for _, samples in self.iter_blocks():
            frame_count = len(samples) // frame_size
            frames = samples[: frame_count * frame_size].reshape(-1, frame_size)
            block_powers.append(frames.var(axis=1))
        return np.concatenate(block_powers)

    def get_frame_powers(self, span: Span) -> np.ndarray:
        """Return the part of `frame_powers` that `span` covers."""
        start_frame = round(span.start / POWER_FRAME_SECONDS)
        end_frame = round(span.end / POWER_FRAME_SECONDS)
        return self.frame_powers[start_frame:end_frame]
