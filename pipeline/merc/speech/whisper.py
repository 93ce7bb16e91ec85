"""Transcribes audio with Whisper, and retries untranscribed speech in shorter windows."""

import math
import re
import string
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from ctranslate2 import StorageView
from faster_whisper.audio import pad_or_trim
from faster_whisper.tokenizer import Tokenizer
from faster_whisper.transcribe import get_suppressed_tokens
from tqdm import tqdm

from merc.errors import UserError, is_progress_disabled
from merc.hardware import MachineSettings, count_cpu_cores
from merc.media.audio_buffer import AudioBuffer
from merc.media.container import Span
from merc.settings import Seconds
from merc.speech.vad import (
    SPEECH_PAD_SECONDS,
    Window,
    detect_speech,
    find_untranscribed_spans,
    pack_windows,
    sum_durations,
)
from merc.speech.whisper_loading import list_languages, load_whisper
from merc.transcripts.phrases import SENTENCE_TERMINATORS
from merc.transcripts.turns import Word


class RetryPass(NamedTuple):
    window_seconds: Seconds
    min_span_seconds: Seconds  # a shorter untranscribed span is not retried


WINDOW_SECONDS = 29.9  # Whisper's input is 30 s
RETRY_PASSES = (RetryPass(12, 0), RetryPass(5, 3))
WINDOWS_PER_BATCH = 2
DEFAULT_WORKER_COUNT = 4
MAX_TOKENS = 220  # Whisper's limit, which Hindi or Thai may reach in 15 s
MAX_TOKENS_PER_SECOND = 30
REPETITION_PATTERN = re.compile(r"(.{1,120}?)\1{3,}")
MIN_REPETITION_CHARACTERS = 60
# Whisper's defaults. A window that is beyond both is treated as silence.
LOG_PROBABILITY_THRESHOLD = -1.0
NO_SPEECH_THRESHOLD = 0.6
# A window needs this probability and this duration to differ from the recording's language.
MIN_LANGUAGE_PROBABILITY = 0.9
MIN_LANGUAGE_SECONDS = 8
MAX_WORD_SECONDS = 1.2
TRAILING_PUNCTUATION = string.punctuation + "。，、！？：；…”’」』）।"

LanguageProbabilities = dict[str, float]  # by language code


def has_repetition_loop(text: str) -> bool:
    """Return whether `text` repeats a substring, as a decoder that is stuck does.

    Whisper's own test, the compression ratio of the bytes, also rejects ordinary Hindi or Thai.
    """
    repetitions = REPETITION_PATTERN.finditer(text)
    return any(len(match[0]) >= MIN_REPETITION_CHARACTERS for match in repetitions)


def _find_segment_ends(tokens: list[int], tokenizer: Tokenizer) -> set[int]:
    """Return the count of text tokens before each timestamp token.

    The set is empty if the text has enough punctuation to mark its sentence ends.
    """
    segment_ends = set()
    text_token_count = 0
    for token in tokens:
        if token < tokenizer.eot:
            text_token_count += 1
        elif token > tokenizer.eot:
            segment_ends.add(text_token_count)
    text = tokenizer.decode(tokens)
    terminator_count = sum(text.count(terminator) for terminator in SENTENCE_TERMINATORS)
    return segment_ends if 3 * terminator_count < len(segment_ends) else set()


def _build_words(alignment: Sequence[dict[str, Any]], segment_ends: set[int]) -> list[Word]:
    """Convert faster-whisper's `alignment` to words, with times relative to the window.

    Punctuation is appended to the preceding word, and adds no time to it.
    """
    words: list[Word] = []
    token_count = 0
    for aligned_word in alignment:
        start = float(aligned_word["start"])
        end = float(aligned_word["end"])
        text = aligned_word["word"]
        if words and not text.strip(TRAILING_PUNCTUATION):
            words[-1] = words[-1]._replace(text=words[-1].text + text)
        elif not words or words[-1].text[-1] in TRAILING_PUNCTUATION:
            # The alignment includes the preceding pause in this word.
            words.append(Word(max(start, end - MAX_WORD_SECONDS), end, text))
        else:
            words.append(Word(start, min(end, start + MAX_WORD_SECONDS), text))
        token_count += len(aligned_word["tokens"])
        words[-1] = words[-1]._replace(is_sentence_end=token_count in segment_ends)
    return words


def _restore_timestamps(words: Sequence[Word], window: Window) -> Iterator[Word]:
    """Convert word times from the concatenated spans of `window` to the recording's timeline."""
    offsets = np.array([0, *accumulate(span.duration for span in window)])
    for word in words:
        # A word's end is more reliable than its start, so the end selects the span.
        anchor_time = max(word.start, word.end - SPEECH_PAD_SECONDS)
        index = int(np.searchsorted(offsets[1:-1], anchor_time))
        times = np.clip((word.start, word.end), offsets[index], offsets[index + 1])
        start, end = (times - offsets[index] + window[index].start).round(3).tolist()
        yield word._replace(start=start, end=end)


@dataclass(frozen=True)
class _WindowResult:
    window: Window
    words: list[Word]
    language: str  # the language that the decoder was prompted with
    language_probabilities: LanguageProbabilities  # empty if detection was skipped

    @property
    def detected_language(self) -> str | None:
        """The language of this window, or None if the detection is not reliable."""
        if sum_durations(self.window) < MIN_LANGUAGE_SECONDS:
            return None
        for code, probability in self.language_probabilities.items():
            if probability > MIN_LANGUAGE_PROBABILITY:
                return code
        return None


def _collect_untranscribed_spans(results: Sequence[_WindowResult]) -> list[Span]:
    return [
        span for result in results for span in find_untranscribed_spans(result.window, result.words)
    ]


def _select_main_language(
    windows: Sequence[Window], window_probabilities: Sequence[LanguageProbabilities]
) -> str:
    """Return the language with the largest duration-weighted probability."""
    expected_seconds: Counter[str] = Counter()
    for window, probabilities in zip(windows, window_probabilities, strict=True):
        duration = sum_durations(window)
        expected_seconds.update(
            {code: probability * duration for code, probability in probabilities.items()}
        )
    return expected_seconds.most_common(1)[0][0]


class WhisperRecognizer:
    """Runs batched Whisper inference on the speech that VAD detects.

    Args:
        model_directory: A model in CTranslate2's format.
        language: A language code, or None to detect the language of each window.
        machine: The device and the maximum number of workers.
        max_duration: The seconds of the longest audio to transcribe, which limits the workers.
    """

    def __init__(
        self,
        model_directory: Path,
        language: str | None,
        machine: MachineSettings,
        max_duration: Seconds,
    ) -> None:
        # CTranslate2 needs CUDA libraries that torch does not install, so `auto` selects the CPU.
        device = "cuda" if machine.device == "cuda" else "cpu"
        max_worker_count = 1
        if device == "cpu":
            max_worker_count = min(machine.workers or DEFAULT_WORKER_COUNT, count_cpu_cores())
        self.worker_count = max(1, min(max_worker_count, int(max_duration // WINDOW_SECONDS)))
        thread_count = count_cpu_cores() // self.worker_count
        self.model = load_whisper(model_directory, device, thread_count, self.worker_count)
        supported_languages = list_languages(self.model)
        if language and language not in supported_languages:
            raise UserError(
                f"speech.language is {language!r}, which speech.model does not support. Choose "
                f"from: {', '.join(supported_languages)}."
            )
        self.language = language or None
        if len(supported_languages) == 1:
            self.language = supported_languages[0]

    def _encode_features(self, window_features: Sequence[np.ndarray]) -> StorageView:
        """Encode each window's (mel_bin_count, frame_count + 1) features into one batch."""
        # Encoder attention takes 0.1 GB per window, and only the decoder is faster in batches.
        outputs = []
        for features in window_features:
            padded_features = pad_or_trim(features[None, :, :-1]).copy()
            encoder_input = StorageView.from_array(padded_features)
            outputs.append(self.model.model.encode(encoder_input, to_cpu=True))
        return StorageView.from_array(np.vstack(outputs))

    def _detect_languages(self, encoder_output: StorageView) -> list[LanguageProbabilities]:
        return [
            {token.strip("<|>"): probability for token, probability in token_probabilities}
            for token_probabilities in self.model.model.detect_language(encoder_output)
        ]

    def _generate_tokens(
        self, encoder_output: StorageView, windows: Sequence[Window], tokenizer: Tokenizer
    ) -> Iterator[list[int]]:
        """Yield each window's tokens, or none after a loop, the token limit or likely silence."""
        max_duration = max(map(sum_durations, windows))
        token_limit = min(MAX_TOKENS, round(MAX_TOKENS_PER_SECOND * max_duration) + 10)
        # The prompt enables timestamps, because Whisper punctuates less without them.
        prompt = self.model.get_prompt(tokenizer, [])
        results = self.model.model.generate(
            encoder_output,
            [prompt] * len(windows),
            beam_size=1,
            max_length=2 * (token_limit + len(prompt)),  # half is reserved for previous text
            suppress_tokens=get_suppressed_tokens(tokenizer, [-1]),
            return_scores=True,
            return_no_speech_prob=True,
        )
        for result in results:
            tokens = result.sequences_ids[0]
            is_silence = (
                result.scores[0] < LOG_PROBABILITY_THRESHOLD
                and result.no_speech_prob > NO_SPEECH_THRESHOLD
            )
            is_truncated = len(tokens) >= token_limit
            if is_silence or is_truncated or has_repetition_loop(tokenizer.decode(tokens)):
                yield []
            else:
                yield tokens

    def _transcribe_batch(
        self, audio: AudioBuffer, windows: Sequence[Window], language: str | None
    ) -> list[_WindowResult]:
        """Transcribe `windows` in `language`, or else in the batch's most probable language."""
        model = self.model
        window_features = [
            model.feature_extractor(np.hstack([audio.read(span) for span in window]))
            for window in windows
        ]
        encoder_output = self._encode_features(window_features)
        window_probabilities: list[LanguageProbabilities] = [{} for _ in windows]
        if not language:
            window_probabilities = self._detect_languages(encoder_output)
            language = _select_main_language(windows, window_probabilities)
        tokenizer = Tokenizer(
            model.hf_tokenizer, model.model.is_multilingual, "transcribe", language
        )
        window_tokens = list(self._generate_tokens(encoder_output, windows, tokenizer))
        text_tokens = [
            [token for token in tokens if token < tokenizer.eot] for tokens in window_tokens
        ]
        frame_counts = [features.shape[1] - 1 for features in window_features]
        alignments = model.find_alignment(tokenizer, text_tokens, encoder_output, frame_counts)
        results = []
        for window, tokens, alignment, probabilities in zip(
            windows, window_tokens, alignments, window_probabilities, strict=True
        ):
            words = _build_words(alignment, _find_segment_ends(tokens, tokenizer))
            words = [
                word._replace(language=language) for word in _restore_timestamps(words, window)
            ]
            results.append(_WindowResult(window, words, language, probabilities))
        return results

    def _split_into_batches(self, windows: Sequence[Window]) -> list[list[Window]]:
        """Split `windows` into equally many batches per worker, so that none idles at the end."""
        batches_per_worker = math.ceil(len(windows) / (self.worker_count * WINDOWS_PER_BATCH))
        batch_count = max(1, self.worker_count * batches_per_worker)
        return [
            [windows[index] for index in indices.tolist()]
            for indices in np.array_split(np.arange(len(windows)), batch_count)
            if len(indices)
        ]

    def _transcribe_windows(
        self, audio: AudioBuffer, windows: Sequence[Window], language: str | None
    ) -> list[_WindowResult]:
        batches = self._split_into_batches(windows)
        executor = ThreadPoolExecutor(self.worker_count)
        try:
            batch_results = executor.map(
                lambda batch: self._transcribe_batch(audio, batch, language), batches
            )
            is_hidden = is_progress_disabled() or not batches
            progress = tqdm(batch_results, "Transcribing", len(batches), disable=is_hidden)
            return [result for results in progress for result in results]
        finally:
            executor.shutdown(cancel_futures=True)

    def _correct_languages(
        self, audio: AudioBuffer, results: list[_WindowResult]
    ) -> list[_WindowResult]:
        """Transcribe again each window that was decoded in another language than its own.

        With a wrong language token, Whisper translates. A window without a reliable detection
        gets the main language of the recording.
        """
        main_language = self.language or _select_main_language(
            [result.window for result in results],
            [result.language_probabilities for result in results],
        )
        results_by_language: dict[str, list[_WindowResult]] = {}
        for result in results:
            language = result.detected_language or main_language
            results_by_language.setdefault(language, []).append(result)
        corrected_results = []
        for language, group in results_by_language.items():
            corrected_results += [result for result in group if result.language == language]
            wrong_windows = [result.window for result in group if result.language != language]
            corrected_results += self._transcribe_windows(audio, wrong_windows, language)
        return corrected_results

    def _retry_spans(self, audio: AudioBuffer, spans: list[Span], language: str) -> list[Word]:
        """Transcribe `spans` in shorter windows. A span that still fails becomes an empty word."""
        words = []
        for window_seconds, min_span_seconds in RETRY_PASSES:
            retried_spans = [span for span in spans if span.duration >= min_span_seconds]
            skipped_spans = [span for span in spans if span.duration < min_span_seconds]
            windows = pack_windows(audio, retried_spans, window_seconds)
            results = self._transcribe_windows(audio, windows, language)
            words += [word for result in results for word in result.words]
            spans = skipped_spans + _collect_untranscribed_spans(results)
        words += [Word(round(span.start, 3), round(span.end, 3), "", language) for span in spans]
        return words

    def transcribe(self, audio: AudioBuffer) -> list[Word]:
        """Return the words of `audio` in time order. Untranscribed speech is an empty word."""
        windows = pack_windows(audio, detect_speech(audio), WINDOW_SECONDS)
        if not windows:
            return []
        results = self._transcribe_windows(audio, windows, self.language)
        results = self._correct_languages(audio, results)
        words = [word for result in results for word in result.words]
        for language in dict.fromkeys(result.language for result in results):
            group = [result for result in results if result.language == language]
            words += self._retry_spans(audio, _collect_untranscribed_spans(group), language)
        return sorted(words, key=lambda word: word.start)
