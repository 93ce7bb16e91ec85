"""Detects speech with Silero VAD, and packs the speech spans into windows for Whisper."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

import merc.io.onnx  # noqa: F401 - disables telemetry before faster-whisper loads ONNX Runtime
from merc.media.audio import SAMPLE_RATE
from merc.media.audio_buffer import POWER_FRAME_SECONDS, AudioBuffer
from merc.media.container import Span
from merc.settings import Seconds
from merc.transcripts.turns import Word

SPEECH_PAD_SECONDS = 0.2  # added on each side of a speech span
MIN_SPEECH_MS = 100
MIN_SILENCE_MS = 400
SPLIT_SMOOTHING_FRAMES = 5  # longer than the silence inside a word
# Speech without a word counts as untranscribed from these durations. The limit is lower for a span
# without any word, and at the end of a window, where Whisper may omit an incomplete sentence.
MIN_INNER_GAP_SECONDS = 2.0
MIN_TRAILING_GAP_SECONDS = 1.0

Window = Sequence[Span]  # speech spans that Whisper receives concatenated, without the silences


def sum_durations(spans: Iterable[Span]) -> Seconds:
    return sum(span.duration for span in spans)


def detect_speech(audio: AudioBuffer) -> list[Span]:
    """Return the padded spans of `audio` that contain speech, in time order."""
    from faster_whisper.vad import VadOptions, get_speech_timestamps

    options = VadOptions(
        min_speech_duration_ms=MIN_SPEECH_MS,
        min_silence_duration_ms=MIN_SILENCE_MS,
        speech_pad_ms=round(1000 * SPEECH_PAD_SECONDS),
    )
    spans: list[Span] = []
    for block_start, samples in audio.iter_blocks():
        for sample_range in get_speech_timestamps(samples, options):
            start = block_start + sample_range["start"] / SAMPLE_RATE
            end = block_start + sample_range["end"] / SAMPLE_RATE
            is_block_start = sample_range["start"] == 0
            if is_block_start and spans and spans[-1].end >= start - POWER_FRAME_SECONDS:
                start = spans.pop().start  # the speech continues from the previous block
            spans.append(Span(start, end))
    return spans


def _find_min_power_time(audio: AudioBuffer, span: Span) -> Seconds:
    """Return the time in `span` at which the smoothed power is lowest."""
    kernel = np.ones(SPLIT_SMOOTHING_FRAMES)
    smoothed_powers = np.convolve(audio.get_frame_powers(span), kernel, "valid")
    center_frame = int(smoothed_powers.argmin()) + SPLIT_SMOOTHING_FRAMES / 2
    return span.start + center_frame * POWER_FRAME_SECONDS


def pack_windows(audio: AudioBuffer, spans: Sequence[Span], max_duration: Seconds) -> list[Window]:
    """Group `spans`, in order, into windows of at most `max_duration` seconds of speech.

    A span that does not fit is split at its lowest power if over a third of the window is still
    free. Otherwise it starts the next window.
    """
    windows: list[list[Span]] = [[]]
    for span in spans:
        free_seconds = max_duration - sum_durations(windows[-1])
        while span.duration > free_seconds:
            if free_seconds > max_duration / 3:
                search_span = Span(span.start + free_seconds / 2, span.start + free_seconds)
                split_time = _find_min_power_time(audio, search_span)
                windows[-1].append(Span(span.start, split_time))
                span = Span(split_time, span.end)
            windows.append([])
            free_seconds = max_duration
        windows[-1].append(span)
    return [window for window in windows if window]


def find_untranscribed_spans(window: Window, words: Sequence[Word]) -> Iterator[Span]:
    """Yield the parts of `window` that have no word and are too long to be a pause."""
    for span in window:
        word_times = sorted(
            (word.start, word.end) for word in words if span.start <= word.start < span.end
        )
        gap_starts = [span.start, *(end for _, end in word_times)]
        gap_ends = [*(start for start, _ in word_times), span.end]
        for start, end in zip(gap_starts, gap_ends, strict=True):
            is_trailing = not word_times or end == window[-1].end
            min_duration = MIN_TRAILING_GAP_SECONDS if is_trailing else MIN_INNER_GAP_SECONDS
            if end - start >= min_duration:
                yield Span(start, end)
