"""Reads the output of ASR tools: JSON with segments, and Whisper's TSV."""

import json
import re
from pathlib import Path
from statistics import median
from typing import Any

from merc.corpora.times import parse_time
from merc.errors import UserError
from merc.media.subtitles import Cue
from merc.transcripts.errors import NotATranscriptError
from merc.transcripts.subtitles import convert_valid_cues
from merc.transcripts.turns import Transcript

# The keys that Whisper and WhisperX, transformers, and whisper.cpp use for the list of segments.
SEGMENT_LIST_KEYS = ("segments", "chunks", "transcription")
TIME_KEYS = frozenset(("start", "end", "offsets", "timestamp"))
TSV_ROW = re.compile(r"(\d{1,15})\t(\d{1,15})\t(.*)")
MIN_MEDIAN_DURATION_MS = 200  # a smaller median means that the table counts seconds


def _is_segment(value: Any) -> bool:
    return isinstance(value, dict) and "text" in value and not TIME_KEYS.isdisjoint(value)


def _get_segment_times(segment: dict[str, Any]) -> list[Any]:
    if "offsets" in segment:
        return [segment["offsets"]["from"] / 1000, segment["offsets"]["to"] / 1000]
    return segment.get("timestamp") or [segment["start"], segment["end"]]


def _convert_segment(path: Path, number: int, segment: dict[str, Any]) -> Cue:
    try:
        start, end = _get_segment_times(segment)
        speaker = segment.get("speaker")
        return Cue(
            start=parse_time(str(start)),
            end=parse_time(str(start if end is None else end)),
            text=segment["text"].strip(),
            speaker=None if speaker is None else str(speaker),
        )
    except (AttributeError, KeyError, OverflowError, TypeError, ValueError):
        raise UserError(
            f"{path}, segment {number}: it needs a text, and a start and an end in seconds."
        ) from None


def _find_segment_list(document: Any) -> list | None:
    if isinstance(document, list):
        return document
    if isinstance(document, dict):
        for key in SEGMENT_LIST_KEYS:
            if isinstance(document.get(key), list):
                return document[key]
    return None


def read_json(path: Path, text: str) -> Transcript | None:
    """Parse `text`, the content of `path`. Return None if it is JSON without segments."""
    try:
        document = json.loads(text)
    except json.JSONDecodeError as error:
        raise NotATranscriptError(
            f"{path}, row {error.lineno}: this is not JSON ({error.msg})."
        ) from None
    except (RecursionError, ValueError):
        raise NotATranscriptError(
            f"{path}: its JSON is nested too deeply, or has an integer with too many digits."
        ) from None
    segments = _find_segment_list(document)
    if segments is None or (segments and not any(map(_is_segment, segments))):
        return None
    cues = {
        number: _convert_segment(path, number, segment)
        for number, segment in enumerate(segments, 1)
    }
    return convert_valid_cues(path, cues, unit="segment")


def read_whisper_table(path: Path, text: str) -> Transcript | None:
    """Parse Whisper's TSV, which has milliseconds and no quoting. Return None for other tables."""
    lines = [line for line in text.splitlines() if line.strip()]
    if len(lines) < 2 or lines[0].lower().split() != ["start", "end", "text"]:
        return None
    rows = []
    for line in lines[1:]:
        match = TSV_ROW.fullmatch(line)
        if not match:
            return None
        rows.append((int(match[1]), int(match[2]), match[3]))
    if median(end_ms - start_ms for start_ms, end_ms, _ in rows) < MIN_MEDIAN_DURATION_MS:
        return None
    cues = [Cue(start_ms / 1000, end_ms / 1000, cue_text) for start_ms, end_ms, cue_text in rows]
    return convert_valid_cues(path, dict(enumerate(cues, 2)))
