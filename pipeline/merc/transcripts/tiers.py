"""Converts between turns and annotation tiers, as ELAN and Praat store them.

Each speaker has a tier, and the annotations of one tier do not overlap.
"""

import heapq
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from merc.corpora.name_normalization import casefold_name
from merc.corpora.times import MAX_TIME_SECONDS
from merc.errors import UserError
from merc.settings import Seconds
from merc.transcripts.phrases import merge_clauses, split_into_phrases
from merc.transcripts.turns import (
    NO_TEXT_PLACEHOLDER,
    NON_SPEECH_PATTERN,
    Transcript,
    Turn,
    Word,
    collapse_whitespace,
)

DEFAULT_TIER_NAME = "speech"  # for turns without a speaker
EMOTION_TIER_SUFFIX = "emotion"
# A tier name that is not the name of a speaker.
GENERIC_TIER_NAME = re.compile(
    r"default|speech|text|words?|utterances?|sentences?|transcript(ion)?|ort|"
)
WORD_TIER_NAME = re.compile(r"(?:(.*?)(?<![\s_-])[\s_-]++)?words?", re.IGNORECASE)
NON_SPEECH_TIER_NAME = re.compile(
    r"(?:.*[\s_-])?(?:emotion|phone|phoneme|syllable|comment|note|gesture|gaze|translation|tone)s?",
    re.IGNORECASE,
)
REFERENCE_TIER_NAME = re.compile(r"ref(?:@.*)?", re.IGNORECASE)
OVERFLOW_SUFFIX = re.compile(r" \(\d+\)$")  # "Ann (2)" has the turns that overlap those of "Ann"

Annotation = tuple[Seconds, Seconds, str]  # start, end and text


@dataclass(frozen=True)
class Tier:
    """A named list of annotations. `parent` names the tier that a dependent tier refers to."""

    name: str
    speaker: str | None = None
    annotations: list[Annotation] = field(default_factory=list)
    parent: str | None = None


def _get_tier_speaker(tier: Tier) -> str | None:
    """Return the tier's participant, or else the speaker in a name such as "tx@Ann"."""
    if tier.speaker:
        return tier.speaker
    name = OVERFLOW_SUFFIX.sub("", tier.name).rpartition("@")[2]
    word_tier_match = WORD_TIER_NAME.fullmatch(name)
    if word_tier_match:
        name = word_tier_match[1] or ""
    return None if GENERIC_TIER_NAME.fullmatch(name.lower()) else name


def _detect_speech_tiers(path: Path, tiers: list[Tier]) -> list[Tier]:
    """Return the tiers with speech. Word tiers are used only if there is no utterance tier."""
    candidates = [
        tier for tier in tiers if not tier.parent and not NON_SPEECH_TIER_NAME.fullmatch(tier.name)
    ]
    utterance_tiers = [tier for tier in candidates if not WORD_TIER_NAME.fullmatch(tier.name)]
    speech_tiers = utterance_tiers or candidates
    names_by_speaker = defaultdict(set)
    for tier in speech_tiers:
        names_by_speaker[_get_tier_speaker(tier)].add(OVERFLOW_SUFFIX.sub("", tier.name))
    is_ambiguous = any(len(names) > 1 for names in names_by_speaker.values())
    has_reference_tier = any(REFERENCE_TIER_NAME.fullmatch(tier.name) for tier in speech_tiers)
    if not speech_tiers or is_ambiguous or has_reference_tier:
        all_names = ", ".join(tier.name for tier in tiers) or "none with any text"
        raise UserError(
            f"{path}: it is unclear which tiers hold the speech ({all_names}). Name them, as in "
            "--set 'speech.tiers=[Ann, Bo]'."
        )
    return speech_tiers


def _convert_tier(tier: Tier) -> list[Turn]:
    speaker = _get_tier_speaker(tier)
    if WORD_TIER_NAME.fullmatch(tier.name):
        words = [Word(start, end, f" {text}") for start, end, text in sorted(tier.annotations)]
        phrases = split_into_phrases(words)
        return [turn for phrase in phrases for turn in merge_clauses([phrase], [speaker])]
    return [
        Turn(start, end, None if text == NO_TEXT_PLACEHOLDER else text, speaker)
        for start, end, text in tier.annotations
        if text == NO_TEXT_PLACEHOLDER or not NON_SPEECH_PATTERN.fullmatch(text)
    ]


def convert_tiers(path: Path, tiers: Sequence[Tier], tier_names: Sequence[str]) -> Transcript:
    """Convert the tiers of the file `path` to a transcript.

    Args:
        path: The file, for messages.
        tiers: All of its tiers.
        tier_names: The names of the tiers to read. If empty, the speech tiers are detected.
    """
    requested_names = {casefold_name(name) for name in tier_names}
    unknown_names = requested_names - {casefold_name(tier.name) for tier in tiers}
    if unknown_names:
        all_names = ", ".join(tier.name for tier in tiers)
        raise UserError(
            f"{path} has no tier {min(unknown_names)!r}, which speech.tiers names. It has: "
            f"{all_names}."
        )
    non_empty_tiers = [tier for tier in tiers if tier.annotations]
    if requested_names:
        selected_tiers = [
            tier for tier in non_empty_tiers if casefold_name(tier.name) in requested_names
        ]
    else:
        selected_tiers = _detect_speech_tiers(path, non_empty_tiers)
    turns = []
    for tier in selected_tiers:
        if max(end for _, end, _ in tier.annotations) > MAX_TIME_SECONDS:
            raise UserError(
                f"{path}, tier {tier.name}: a time exceeds {MAX_TIME_SECONDS} s, a week."
            )
        turns += _convert_tier(tier)
    turns.sort(key=lambda turn: turn.start)
    selected_ids = {id(tier) for tier in selected_tiers}  # names need not be unique
    skipped_names = ", ".join(tier.name for tier in non_empty_tiers if id(tier) not in selected_ids)
    warnings = []
    if skipped_names:
        warnings.append(f"Skipped tiers: {skipped_names}. Set speech.tiers to read others.")
    return Transcript(turns, path.name, warnings)


class _SpeakerTiers:
    """One speaker's pairs of a speech tier and an emotion tier, filled in order of start time."""

    def __init__(self, speaker: str | None, used_names: set[str]) -> None:
        self.speaker = speaker
        self.used_names = used_names
        self.pairs: list[tuple[Tier, Tier]] = []
        self._free_indices: list[int] = []  # a heap
        self._occupied: list[tuple[Seconds, int]] = []  # a heap of (end, index)
        self._name_number = 0

    def _create_pair(self) -> tuple[Tier, Tier]:
        base_name = self.speaker or DEFAULT_TIER_NAME
        while True:
            self._name_number += 1
            name = base_name if self._name_number == 1 else f"{base_name} ({self._name_number})"
            emotion_name = f"{name} {EMOTION_TIER_SUFFIX}"
            if self.used_names.isdisjoint((name, emotion_name)):
                self.used_names.update((name, emotion_name))
                return Tier(name, self.speaker), Tier(emotion_name, self.speaker, parent=name)

    def add_turn(self, start: Seconds, end: Seconds, text: str, emotion: str) -> None:
        """Append to the first pair that is free at `start`."""
        while self._occupied and self._occupied[0][0] <= start:
            heapq.heappush(self._free_indices, heapq.heappop(self._occupied)[1])
        if not self._free_indices:
            self._free_indices.append(len(self.pairs))
            self.pairs.append(self._create_pair())
        index = heapq.heappop(self._free_indices)
        heapq.heappush(self._occupied, (end, index))
        speech_tier, emotion_tier = self.pairs[index]
        speech_tier.annotations.append((start, end, text))
        emotion_tier.annotations.append((start, end, emotion))


def build_tiers(
    turns: Sequence[Turn], emotions: Sequence[str | None], duration: Seconds
) -> list[Tier]:
    """Return a speech tier and an emotion tier for each speaker.

    A turn that overlaps another of the same speaker goes on an additional pair of tiers.

    Args:
        turns: The turns, in any order.
        emotions: The emotion of each turn, or None.
        duration: The seconds of the recording, at which an open-ended turn ends.
    """
    tiers_by_speaker: dict[str | None, _SpeakerTiers] = {}
    used_names: set[str] = set()
    for turn, emotion in sorted(zip(turns, emotions, strict=True), key=lambda pair: pair[0].start):
        speaker = collapse_whitespace(turn.speaker) or None
        start = round(turn.start, 3)
        end = round(max(turn.resolve_end(duration), start + 0.001), 3)
        if speaker not in tiers_by_speaker:
            tiers_by_speaker[speaker] = _SpeakerTiers(speaker, used_names)
        text = collapse_whitespace(turn.text) or NO_TEXT_PLACEHOLDER
        tiers_by_speaker[speaker].add_turn(start, end, text, emotion or "")
    return [tier for tiers in tiers_by_speaker.values() for pair in tiers.pairs for tier in pair]
