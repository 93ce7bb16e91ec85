"""The data types of a transcript: words, turns and the transcript itself."""

import re
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from merc.corpora.name_normalization import casefold_name
from merc.io.hub import HubReference
from merc.plurals import format_count
from merc.settings import Seconds

NO_TEXT_PLACEHOLDER = (
    "[speech without words]"  # the placeholder that files have for a turn without text
)
# Text that consists only of sound descriptions, lyrics and timestamps.
NON_SPEECH_PATTERN = re.compile(
    r"(?:\[[^\]]*\]|\([^)]*\)|[♪♫][^♪♫]*[♪♫]|[♪♫\s]|#?\d+:\d\d:\d\d[-.,\d]*+#?)*+"
)


class Word(NamedTuple):
    """A word with its times. Empty `text` marks speech that could not be transcribed."""

    start: Seconds
    end: Seconds
    text: str  # with its leading space, in scripts that use one
    language: str | None = None
    is_sentence_end: bool = False  # for a sentence without final punctuation


@dataclass(frozen=True)
class Turn:
    """One speaker's utterance. An `end` of None means the end of the recording."""

    start: Seconds
    end: Seconds | None
    text: str | None
    speaker: str | None = None
    id: str | None = None
    face_region: str | None = None
    audio_channel: str | None = None
    language: str | None = None
    label: str | None = None

    def resolve_end(self, recording_duration: Seconds) -> Seconds:
        """Return `end`, or for an open-ended turn the later of `recording_duration` and `start`."""
        return max(recording_duration, self.start) if self.end is None else self.end


@dataclass(frozen=True)
class Transcript:
    """The turns of one recording, with their provenance.

    `source` is the name of the file, track or Whisper model that supplied the turns.
    """

    turns: list[Turn]
    source: str
    warnings: list[str] = field(default_factory=list)  # warnings for the user
    is_transcribed: bool = False  # Whisper transcribed the text
    has_estimated_speakers: bool = (
        False  # merc estimated the speakers from channels, embeddings or faces
    )
    is_saved_by_page: bool = False  # the timeline page saved it, so its labels are corrections
    lacks_speaker_network: bool = False  # diarization needed it, and its download failed
    hub_models: dict[str, HubReference] = field(default_factory=dict)  # by settings section

    def assign_numbered_speakers(self, labels: Sequence[Hashable | None]) -> "Transcript":
        """Return a copy whose speakers are "Speaker 1", "Speaker 2"... in order of appearance.

        Args:
            labels: A cluster label for each turn, or None for an unknown speaker.
        """
        unique_labels = dict.fromkeys(label for label in labels if label is not None)
        names = {label: f"Speaker {number}" for number, label in enumerate(unique_labels, 1)}
        turns = [
            replace(turn, speaker=names.get(label))
            for turn, label in zip(self.turns, labels, strict=True)
        ]
        return replace(self, turns=turns, has_estimated_speakers=True)

    def rename_speakers(self, names: Mapping[str, str]) -> "Transcript":
        """Return a copy with speakers renamed. The keys of `names` match case-insensitively."""
        new_names = {casefold_name(old_name): new_name for old_name, new_name in names.items()}
        turns = [
            replace(turn, speaker=new_names.get(casefold_name(turn.speaker or ""), turn.speaker))
            for turn in self.turns
        ]
        return replace(self, turns=turns)

    def add_warnings(self, *warnings: str) -> "Transcript":
        """Return a copy with `warnings` appended."""
        return replace(self, warnings=[*self.warnings, *warnings])

    @property
    def summary(self) -> str:
        """The turn count, the source and the languages, as a message."""
        languages = ", ".join(dict.fromkeys(turn.language for turn in self.turns if turn.language))
        summary = f"{format_count(len(self.turns), 'turn')}, from {self.source}."
        return f"{summary} Language: {languages}." if languages else summary

    @property
    def has_speakers(self) -> bool:
        """Whether at least one turn has a speaker."""
        return any(turn.speaker for turn in self.turns)


def collapse_whitespace(text: str | None) -> str:
    """Strip `text`, and collapse each run of whitespace. None gives an empty string."""
    return " ".join((text or "").split())
