"""Derives words, speakers and channels from a recording's audio, and caches each result."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from merc.corpora.times import MAX_TIME_SECONDS
from merc.errors import UserError
from merc.hardware import release_freed_memory
from merc.io.digests import (
    compute_digest,
    compute_file_digest,
    read_checksummed_json,
    write_checksummed_json,
)
from merc.io.hub import HubError, HubReference, ModelFile
from merc.io.pretrained import resolve_model
from merc.io.sources import compute_code_identity
from merc.media.audio_buffer import AudioBuffer
from merc.media.channel import DOWNMIX
from merc.media.container import Span
from merc.media.microphones import separate_microphones
from merc.media.recording import Recording
from merc.plurals import format_count
from merc.speech.diarization import (
    SpeechSegment,
    diarize_clauses,
    diarize_turns,
    match_named_speakers,
)
from merc.speech.embeddings import MODEL_PATH_VARIABLE, SpeakerEmbedder, resolve_speaker_model
from merc.speech.settings import NO_SPEAKER_MODEL, TranscriptionConfig
from merc.transcripts.nist import find_speakers
from merc.transcripts.phrases import Clause, merge_clauses, split_into_clauses, split_into_phrases
from merc.transcripts.turns import Transcript, Turn, Word

# The cache key covers the versions of these libraries and the imported source of these packages.
CACHE_KEY_LIBRARIES = ("av", "faster-whisper", "ctranslate2", "onnxruntime", "kaldi-native-fbank")
CACHE_KEY_PACKAGES = ("merc.speech", "merc.transcripts", "merc.media")

ASR_WARNING = "The text was transcribed by Whisper, and may be wrong."
NO_SPEECH_WARNING = "No speech was detected."
CHANNEL_SPEAKERS_WARNING = "Each channel or track is treated as one speaker."
DIARIZATION_WARNING = "Speakers were assigned by diarization, and may be wrong."
NO_SPEAKER_MODEL_WARNING = (
    "Diarization was skipped, because the speaker network could not be downloaded ({reason}). "
    f"Name its file in speakers.model or {MODEL_PATH_VARIABLE}."
)


class _ChannelPhrase(NamedTuple):
    channel: str | None
    clauses: list[Clause]


def _get_clause_span(clause: Clause) -> Span:
    return Span(clause[0].start, clause[-1].end)


def _build_turns_key(turns: Sequence[Turn]) -> list[tuple]:
    """Return the fields of `turns` that diarization depends on, for a cache key."""
    return [(turn.start, turn.end, turn.audio_channel) for turn in turns]


def _find_clause_speakers(
    phrases: Sequence[_ChannelPhrase], rttm_segments: Sequence[Turn]
) -> list[list[str | None]]:
    """Return the speaker that `rttm_segments` give to each clause of each phrase."""
    spans = [(clause[0].start, clause[-1].end) for phrase in phrases for clause in phrase.clauses]
    speakers = iter(find_speakers(rttm_segments, spans))
    return [[next(speakers) for _ in phrase.clauses] for phrase in phrases]


def _build_asr_warnings(turns: Sequence[Turn]) -> list[str]:
    if not turns:
        return [NO_SPEECH_WARNING]
    warnings = [ASR_WARNING]
    empty_count = sum(not turn.text for turn in turns)
    if empty_count:
        subject = format_count(empty_count, "turn contains", "turns contain")
        warnings.append(f"{subject} speech in which Whisper recognized no words.")
    return warnings


class Transcriber:
    """Runs ASR, diarization and channel assignment on one recording.

    Audio is decoded, and a network is loaded, only for a result that is not in the cache.

    Attributes:
        hub_models: The hub models that were used so far, by settings section.
        lacks_speaker_network: Whether diarization needed the network and its download failed.
    """

    def __init__(self, recording: Recording, config: TranscriptionConfig) -> None:
        if (recording.duration or 0) > MAX_TIME_SECONDS:
            raise UserError(
                f"{recording.path} lasts {recording.duration:.0f} s, more than a week "
                f"({MAX_TIME_SECONDS} s), which is the limit. Split it into shorter files."
            )
        self.recording = recording
        self.config = config
        self.hub_models: dict[str, HubReference] = {}
        self.lacks_speaker_network = False
        self._speaker_count = config.speakers.count
        self._cache_directory = config.machine.cache
        self._download_error: HubError | None = None

    def _compute_cached(self, compute: Callable[[], Any], *key_parts: Any) -> Any:
        """Return the JSON-serializable result of `compute` for this recording and `key_parts`."""
        identity = compute_code_identity([__name__], CACHE_KEY_LIBRARIES, CACHE_KEY_PACKAGES)
        cache_key = compute_digest([self.recording.content_hash, identity, *key_parts])
        path = self._cache_directory / "speech" / f"{cache_key}.json"
        result = read_checksummed_json(path)
        if result is None:
            result = compute()
            write_checksummed_json(path, result)
            release_freed_memory()
        return result

    @cached_property
    def _microphone_buffers(self) -> list[AudioBuffer]:
        return separate_microphones(self.recording.path)

    @cached_property
    def _audio_by_channel(self) -> dict[str | None, AudioBuffer]:
        buffers = self._microphone_buffers or [AudioBuffer(self.recording.path, DOWNMIX)]
        return {buffer.channel.name: buffer for buffer in buffers}

    @cached_property
    def _microphone_channels(self) -> list[str]:
        """The names of the separate microphones' channels. Empty if the downmix is used."""
        if not self.recording.has_audio:
            return []
        return self._compute_cached(
            lambda: [buffer.channel.name for buffer in self._microphone_buffers]
        )

    @cached_property
    def _speaker_model(self) -> ModelFile | None:
        """The speaker embedding network, or None if it is disabled or its download failed."""
        name = self.config.speakers.model
        if name == NO_SPEAKER_MODEL:
            return None
        try:
            return resolve_speaker_model(name)
        except HubError as error:
            self._download_error = error
            return None

    def _run_diarization(
        self, diarize: Callable[..., list], list_segments: Callable[[], list], input_key: Any
    ) -> list:
        """Return the cached result of `diarize(embedder, list_segments(), speaker_count)`.

        `input_key` identifies the inputs, so that a cache hit decodes no audio.
        """
        model = self._speaker_model
        assert model
        if model.reference:
            self.hub_models["speakers"] = model.reference

        def compute_speakers() -> list:
            embedder = SpeakerEmbedder(model.path, self._cache_directory)
            return diarize(embedder, list_segments(), self._speaker_count)

        model_hash = compute_file_digest(model.path)
        return self._compute_cached(compute_speakers, model_hash, self._speaker_count, input_key)

    def _label_without_embeddings(
        self, channels: Sequence[str | None]
    ) -> tuple[Sequence[Hashable | None], list[str]] | None:
        """Return a speaker label for each segment, and warnings, or None if diarization must run.

        Args:
            channels: The channel name of each segment.
        """
        if self._speaker_count == 1 or not channels:
            return [0] * len(channels), []
        channel_count = len(set(channels))
        matches_speaker_count = self._speaker_count in (None, channel_count)
        if channel_count > 1 and (matches_speaker_count or not self._speaker_model):
            return list(channels), [CHANNEL_SPEAKERS_WARNING]
        if self._speaker_model:
            return None
        warnings = []
        if self._download_error:
            self.lacks_speaker_network = True
            warnings.append(NO_SPEAKER_MODEL_WARNING.format(reason=self._download_error))
        return [None] * len(channels), warnings

    def _recognize_words(self) -> list[tuple[str | None, list]]:
        """Return each channel's name and words. A word from the cache is a list of its fields."""
        speech = self.config.speech
        machine = self.config.machine
        model = resolve_model("speech", speech.model, speech.revision, self._cache_directory)
        if model.reference:
            self.hub_models["speech"] = model.reference

        def run_whisper() -> list[tuple[str | None, list]]:
            from merc.speech.whisper import WhisperRecognizer
            from merc.speech.whisper_conversion import ensure_ctranslate2_model

            max_duration = max(audio.duration for audio in self._audio_by_channel.values())
            model_directory = ensure_ctranslate2_model(model, self._cache_directory)
            recognizer = WhisperRecognizer(model_directory, speech.language, machine, max_duration)
            return [
                (channel, recognizer.transcribe(audio))
                for channel, audio in self._audio_by_channel.items()
            ]

        uses_cuda = machine.device == "cuda"
        return self._compute_cached(run_whisper, model.content_hash, speech.language, uses_cuda)

    def _recognize_phrases(self) -> list[_ChannelPhrase]:
        """Return the phrases of all channels, in order of start time."""
        phrases = []
        for channel, word_fields in self._recognize_words():
            words = [Word(*fields) for fields in word_fields]
            for phrase in split_into_phrases(words):
                phrases.append(_ChannelPhrase(channel, split_into_clauses(phrase)))
        return sorted(phrases, key=lambda phrase: phrase.clauses[0][0].start)

    def _list_clause_segments(self, phrases: list[_ChannelPhrase]) -> list[list[SpeechSegment]]:
        return [
            [(self._audio_by_channel[channel], _get_clause_span(clause)) for clause in clauses]
            for channel, clauses in phrases
        ]

    def _diarize_phrases(
        self, phrases: list[_ChannelPhrase]
    ) -> tuple[list[list[str | None]], list[str]]:
        """Return a speaker label for each clause of each phrase, and warnings."""
        result = self._label_without_embeddings([phrase.channel for phrase in phrases])
        if result is None:
            list_segments = partial(self._list_clause_segments, phrases)
            clause_labels = self._run_diarization(diarize_clauses, list_segments, phrases)
            warnings = [DIARIZATION_WARNING]
        else:
            phrase_labels, warnings = result
            clause_labels = [
                [label] * len(phrase.clauses)
                for label, phrase in zip(phrase_labels, phrases, strict=True)
            ]
        speakers = [
            [None if label is None else str(label) for label in labels] for labels in clause_labels
        ]
        return speakers, warnings

    def transcribe(self, rttm_segments: Sequence[Turn]) -> Transcript:
        """Transcribe the recording with Whisper.

        Args:
            rttm_segments: The known speaker segments. If empty, the speakers are estimated.
        """
        if not self.recording.has_audio:
            raise UserError(
                f"{self.recording.path} has no audio to transcribe. Give a --transcript."
            )
        if self.config.speakers.model:
            _ = self._speaker_model  # reports an invalid name before the slow transcription
        phrases = self._recognize_phrases()
        speaker_warnings: list[str] = []
        if rttm_segments:
            phrase_speakers = _find_clause_speakers(phrases, rttm_segments)
        else:
            phrase_speakers, speaker_warnings = self._diarize_phrases(phrases)
        turns = [
            replace(turn, audio_channel=phrase.channel)
            for phrase, speakers in zip(phrases, phrase_speakers, strict=True)
            for turn in merge_clauses(phrase.clauses, speakers)
        ]
        turns.sort(key=lambda turn: turn.start)
        source = Path(self.config.speech.model).name
        warnings = _build_asr_warnings(turns) + speaker_warnings
        transcript = Transcript(turns, source, warnings, is_transcribed=True)
        if rttm_segments:
            return transcript
        return transcript.assign_numbered_speakers([turn.speaker for turn in turns])

    def _get_turn_span(self, turn: Turn) -> Span:
        return Span(turn.start, turn.resolve_end(self.recording.duration or MAX_TIME_SECONDS))

    def assign_channels(self, turns: Sequence[Turn]) -> list[Turn]:
        """Give each turn without a channel the one that is loudest in its speaker's turns.

        A turn without a speaker gets the channel that is loudest in that turn.
        """
        channels = self._microphone_channels
        if not channels or all(turn.audio_channel for turn in turns):
            return list(turns)
        group_keys = [turn.speaker or index for index, turn in enumerate(turns)]
        scores_by_group: dict[str | int, Counter[str]] = defaultdict(Counter)
        buffers = [self._audio_by_channel[channel] for channel in channels]
        for turn, group_key in zip(turns, group_keys, strict=True):
            span = self._get_turn_span(turn)
            energies = np.array([buffer.get_frame_powers(span).sum() for buffer in buffers])
            fractions = (energies / (energies.sum() + 1e-12)).tolist()
            scores_by_group[group_key].update(dict(zip(channels, fractions, strict=True)))
        assigned_turns = []
        for turn, group_key in zip(turns, group_keys, strict=True):
            loudest_channel, _ = scores_by_group[group_key].most_common(1)[0]
            channel = turn.audio_channel or loudest_channel
            assigned_turns.append(replace(turn, audio_channel=channel))
        return assigned_turns

    def _list_turn_segments(self, turns: Sequence[Turn]) -> list[SpeechSegment]:
        default_audio = next(iter(self._audio_by_channel.values()))
        segments = []
        for turn in turns:
            audio = self._audio_by_channel.get(turn.audio_channel, default_audio)
            segments.append((audio, self._get_turn_span(turn)))
        return segments

    def _match_speakers_by_channel(self, turns: Sequence[Turn]) -> list[str | None]:
        """Return each turn's speaker, or else the only named speaker on its channel."""
        names_by_channel = defaultdict(set)
        for turn in turns:
            if turn.speaker and turn.audio_channel:
                names_by_channel[turn.audio_channel].add(turn.speaker)
        channel_count = len(self._microphone_channels)
        has_channel_per_speaker = channel_count > 1 and self._speaker_count in (None, channel_count)
        speakers = []
        for turn in turns:
            names = names_by_channel[turn.audio_channel or ""]
            is_unambiguous = has_channel_per_speaker and len(names) == 1
            speakers.append(turn.speaker or (min(names) if is_unambiguous else None))
        return speakers

    def fill_missing_speakers(self, transcript: Transcript) -> Transcript:
        """Assign speakers, by channel or voice, to the turns of a partly labeled transcript."""
        turns = transcript.turns
        if all(turn.speaker for turn in turns) or not self.recording.has_audio:
            return transcript
        speakers = self._match_speakers_by_channel(turns)
        if not all(speakers) and self._speaker_model:
            speakers = self._run_diarization(
                partial(match_named_speakers, names=speakers),
                partial(self._list_turn_segments, turns),
                (_build_turns_key(turns), speakers),
            )
        warnings = []
        assigned_count = sum(map(bool, speakers)) - sum(bool(turn.speaker) for turn in turns)
        if assigned_count:
            turn_count = format_count(len(turns), "turn")
            warnings.append(
                f"{transcript.source} names no speaker for {assigned_count} of {turn_count}. "
                "Those speakers were assigned by voice or channel, and may be wrong."
            )
        if self._download_error:
            warnings.append(NO_SPEAKER_MODEL_WARNING.format(reason=self._download_error))
        turns = [replace(turn, speaker=name) for turn, name in zip(turns, speakers, strict=True)]
        return replace(transcript, turns=turns).add_warnings(*warnings)

    def diarize(self, transcript: Transcript) -> Transcript:
        """Assign numbered speakers, by channel or voice, to a transcript that has no speakers."""
        if not self.recording.has_audio:
            return transcript
        turns = transcript.turns
        result = self._label_without_embeddings([turn.audio_channel for turn in turns])
        if result is not None:
            labels, warnings = result
            return transcript.assign_numbered_speakers(labels).add_warnings(*warnings)
        list_segments = partial(self._list_turn_segments, turns)
        labels = self._run_diarization(diarize_turns, list_segments, _build_turns_key(turns))
        return transcript.assign_numbered_speakers(labels).add_warnings(DIARIZATION_WARNING)
