"""Base class of the audio extractors, which decodes the waveform of each utterance."""

import math
import threading
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from merc.artifacts.features import Feature, Status
from merc.features.extractor import (
    Request,
    Shard,
    group_requests_by_file,
    pack_by_duration,
    pack_shards,
)
from merc.features.media_extractor import MediaExtractor, format_decoding_note
from merc.hardware import count_cpu_cores
from merc.media.audio import SAMPLE_RATE, AudioSegment, read_audio_segments
from merc.media.channel import Channel
from merc.media.container import Span, open_media

SHARD_SECONDS = 150
MAX_PARALLEL_DECODERS = 4
MIN_AUDIO_SECONDS = 0.07  # IS10's pitch window is 60 ms, and shorter input gives only NaN
MIN_SAMPLES = round(MIN_AUDIO_SECONDS * SAMPLE_RATE)
MAX_DAMAGED_FRACTION = 0.25

# `vector` need not be thread-safe: openSMILE, for one, keeps its logger in a global.
_VECTOR_LOCK = threading.Lock()


def _sum_durations(requests: Shard) -> float:
    return sum(request.estimated_seconds for request in requests)


def _get_status(result: Any) -> Status:
    """Return the status of a result of `gather`. An input of `embed` counts as OK."""
    return result.status if isinstance(result, Feature) else Status.OK


class SoundExtractor(MediaExtractor):
    """Base class of audio extractors. Override `vector`."""

    modality = "audio"
    max_shard_seconds: ClassVar[float] = math.inf

    @abstractmethod
    def vector(self, samples: np.ndarray) -> ArrayLike | None:
        """Return the vector of one utterance, or None to mark it as missing.

        Args:
            samples: (sample_count,) mono float32 audio at 16 kHz, at least 70 ms long.
        """

    def get_pitch_and_loudness(self, vector: Sequence[float]) -> tuple[float | None, float | None]:
        """Return the mean pitch of the voiced frames in Hz, and the loudness on openSMILE's scale.

        Each is None if `vector` does not contain it.
        """
        return None, None

    def process_waveform(self, samples: np.ndarray, note: str | None) -> Any:
        """Return a finished Feature for `samples`, or an input of `embed`."""
        with _VECTOR_LOCK:
            return Feature.from_vector(self.vector(samples), note)

    def create_shards(self, requests: Shard) -> list[Shard]:
        # Each part of a file is decoded from the file's start, so split only to occupy the cores.
        seconds_per_decoder = _sum_durations(requests) / min(
            count_cpu_cores(), MAX_PARALLEL_DECODERS
        )
        part_seconds = max(min(seconds_per_decoder, self.max_shard_seconds), SHARD_SECONDS)
        parts = []
        for file_requests in group_requests_by_file(requests):
            parts += pack_by_duration(file_requests, part_seconds)
        return pack_shards(parts, [_sum_durations(part) for part in parts], SHARD_SECONDS)

    def _process_segment(self, request: Request, segment: AudioSegment) -> Any:
        """Return the result of `process_waveform`, or a Feature that says why there is none."""
        samples = segment.to_waveform()
        requested_count = segment.end_sample - segment.start_sample
        is_open_ended = request.end is None or segment.is_truncated
        expected_count = len(samples) if is_open_ended else requested_count
        if (
            segment.is_damaged
            and segment.decoded_sample_count <= (1 - MAX_DAMAGED_FRACTION) * expected_count
        ):
            return Feature(Status.DAMAGED)
        if not len(samples) and requested_count >= MIN_SAMPLES and request.start > 0:
            return Feature(Status.PAST_END)
        if len(samples) < MIN_SAMPLES:
            return Feature(Status.TOO_SHORT)
        if not samples.any():
            return Feature(Status.SILENT)
        is_complete = len(samples) == requested_count
        note = format_decoding_note(request, is_complete, segment.is_damaged, segment.is_truncated)
        return self.process_waveform(samples, note)

    def _gather_channel(self, requests: Shard, channel: Channel) -> Iterator[tuple[Request, Any]]:
        spans = [Span(request.start, request.capped_end) for request in requests]
        for index, segment in read_audio_segments(requests[0].path, spans, channel=channel):
            yield requests[index], self._process_segment(requests[index], segment)

    def _retry_on_other_tracks(self, silent_results: dict[Request, Any]) -> dict[Request, Any]:
        """Replace each of `silent_results` with the result of the first track that has audio.

        In a file with one track per speaker, the default track is silent while the others speak.
        """
        with open_media(next(iter(silent_results)).path) as media:
            tracks = media.list_primary_tracks()
        if len(tracks) <= 1:
            return silent_results
        results = dict(silent_results)
        for track in tracks:
            pending = [request for request in results if _get_status(results[request]) != Status.OK]
            if not pending:
                break
            for request, result in self._gather_channel(pending, track):
                if _get_status(result) == Status.OK:
                    results[request] = result
        return results

    def gather_file(self, requests: Shard) -> Iterator[tuple[Request, Any]]:
        silent_results = {}
        for channel_name in dict.fromkeys(request.channel for request in requests):
            channel_requests = [request for request in requests if request.channel == channel_name]
            channel = Channel.from_name(channel_name)
            for request, result in self._gather_channel(channel_requests, channel):
                if not channel_name and _get_status(result) in (Status.SILENT, Status.PAST_END):
                    silent_results[request] = result
                else:
                    yield request, result
        if silent_results:
            yield from self._retry_on_other_tracks(silent_results).items()
