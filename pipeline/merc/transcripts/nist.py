"""Reads and writes NIST's formats: RTTM for speaker segments, and STM for transcripts."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from merc.corpora.name_normalization import casefold_name
from merc.corpora.times import MAX_TIME_SECONDS, parse_time
from merc.errors import UserError
from merc.io.tabular import Row, read_text
from merc.media.channel import Channel
from merc.settings import Seconds
from merc.transcripts.turns import Transcript, Turn, collapse_whitespace

RTTM_FIELDS = ("type", "file", "channel", "start", "duration", "word", "kind", "speaker", "rest")
STM_FIELDS = ("file", "channel", "speaker", "start", "end", "text")
# Spaces separate the fields, but some tools also write them inside file and speaker names.
RTTM_LINE = re.compile(
    r"(\S+) (.{1,200}?) (\S+) (\S+) (\S+) (<NA>) (\S+) (.+?)(?: (?:<NA>|[\d.]+) <NA>| <NA>)?", re.I
)
STM_LINE = re.compile(r"(.{1,200}?) ([A-Z]|\d+) (\D.{0,60}?) ([\d.,]+) ([\d.,]+)(?: (.*))?", re.I)
STM_LABEL = re.compile(r"^<[^<>]{0,200}>\s*")
COLLAR_SECONDS = 0.3  # a span this close to a segment can still get its speaker
OPEN_END_SECONDS = 2 * MAX_TIME_SECONDS  # later than any valid time
MAX_RTTM_SPEAKERS = 1000  # find_speakers makes one pass over the turns for each


def _split_rttm_line(line: str) -> Sequence[str]:
    match = RTTM_LINE.fullmatch(line)
    return match.groups("") if match else line.split(maxsplit=len(RTTM_FIELDS) - 1)


def _split_stm_line(line: str) -> Sequence[str]:
    cells = line.split(maxsplit=len(STM_FIELDS) - 1)
    if re.fullmatch(r"[\d.,]+", "".join(cells[3:5])):  # the times are in their standard fields
        return cells
    match = STM_LINE.fullmatch(line)
    return match.groups("") if match else cells


def _read_rows(
    path: Path, fields: Sequence[str], split_line: Callable[[str], Sequence[str]]
) -> list[Row]:
    """Return a row for each line that is neither empty nor a comment."""
    rows = []
    for number, line in enumerate(map(collapse_whitespace, read_text(path).splitlines()), 1):
        if line and not line.startswith((";", "#")):
            rows.append(Row(path, number, dict(zip(fields, split_line(line), strict=False))))
    return rows


def _parse_seconds(row: Row, field: str) -> Seconds:
    try:
        return parse_time(row.require(field))
    except ValueError:
        raise row.create_error(f"{field} is {row.get(field)!r}, not a number of seconds.") from None


def list_recording_ids(media_path: Path) -> set[str]:
    """Return the case-folded ids that can refer to `media_path`, also with _ for each space."""
    names = (media_path.stem, media_path.name)
    return {casefold_name(name.replace(" ", separator)) for name in names for separator in " _"}


def _select_recording_rows(
    rows: list[Row], path: Path, media_path: Path, is_shared: bool
) -> list[Row]:
    """Return the rows of `media_path`. An unshared file with a single id may use any id."""
    file_ids = sorted({row.require("file") for row in rows})
    if len(file_ids) == 1 and not is_shared:
        return rows
    expected_ids = list_recording_ids(media_path)
    selected_rows = [row for row in rows if casefold_name(row.require("file")) in expected_ids]
    if not selected_rows:
        detail = "It has no line of speech."
        if file_ids:
            detail = f"It describes {', '.join(file_ids[:5])}."
        raise UserError(f"{path} has no line for {media_path.stem}. {detail}")
    return selected_rows


def read_rttm(path: Path, media_path: Path, is_shared: bool = False) -> list[Turn]:
    """Return the speaker segments of `media_path`, as turns without text.

    Args:
        path: The RTTM file.
        media_path: The recording whose lines to read.
        is_shared: Whether the file was given for several recordings, and so must name this one.
    """
    rows = _read_rows(path, RTTM_FIELDS, _split_rttm_line)
    speaker_rows = [row for row in rows if row.require("type").upper() == "SPEAKER"]
    segments = []
    for row in _select_recording_rows(speaker_rows, path, media_path, is_shared):
        start = _parse_seconds(row, "start")
        speaker = row.require("speaker")
        if speaker.upper() != "<NA>":
            segments.append(Turn(start, start + _parse_seconds(row, "duration"), None, speaker))
    speaker_count = len({segment.speaker for segment in segments})
    if speaker_count > MAX_RTTM_SPEAKERS:
        raise UserError(
            f"{path} names {speaker_count:,} speakers in {media_path.name}; the limit is "
            f"{MAX_RTTM_SPEAKERS:,}."
        )
    return segments


def _format_field(text: str) -> str:
    return "_".join(text.split())


def to_rttm(turns: Sequence[Turn], file_id: str, duration: Seconds) -> str:
    """Return an RTTM line for each turn with a speaker. An open-ended turn ends at `duration`."""
    lines = []
    for turn in turns:
        if turn.speaker:
            turn_duration = turn.resolve_end(duration) - turn.start
            lines.append(
                f"SPEAKER {_format_field(file_id)} 1 {turn.start:.3f} {turn_duration:.3f} "
                f"<NA> <NA> {_format_field(turn.speaker)} <NA> <NA>\n"
            )
    return "".join(lines)


def _parse_channel(row: Row) -> str | None:
    try:
        return Channel.from_name(row.get("channel")).name
    except ValueError:
        return None


def read_stm(path: Path, media_path: Path, is_shared: bool = False) -> Transcript:
    """Return the turns of `media_path` in an STM file. The arguments are those of `read_rttm`."""
    rows = _read_rows(path, STM_FIELDS, _split_stm_line)
    rows = _select_recording_rows(rows, path, media_path, is_shared)
    is_multichannel = len(set(map(_parse_channel, rows))) > 1  # a single channel means the downmix
    turns = []
    for row in rows:
        start = _parse_seconds(row, "start")
        end = _parse_seconds(row, "end")
        if end < start:
            raise row.create_error(f"it ends at {end:g} s, before its start at {start:g} s.")
        text = STM_LABEL.sub("", row.get("text") or "")
        if text and text.lower() != "ignore_time_segment_in_scoring":
            channel = _parse_channel(row) if is_multichannel else None
            turns.append(Turn(start, end, text, row.require("speaker"), audio_channel=channel))
    return Transcript(sorted(turns, key=lambda turn: turn.start), path.name)


def _to_milliseconds(times: Sequence[Seconds | None]) -> np.ndarray:
    """Return integer milliseconds, so that equal overlaps tie exactly. None is an open end."""
    seconds = [OPEN_END_SECONDS if time is None else min(time, OPEN_END_SECONDS) for time in times]
    return np.round(1000 * np.array(seconds, float)).astype(np.int64)


def _sum_elapsed(boundaries: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Return, for each of `times`, the sum of its distances to all earlier `boundaries`."""
    boundaries = np.sort(boundaries)
    counts = np.searchsorted(boundaries, times)
    return counts * times - np.concatenate([[0], np.cumsum(boundaries)])[counts]


def _find_longest_overlaps(segments: Sequence[Turn], spans: np.ndarray) -> list[str | None]:
    """Return the speaker who overlaps each of the (span_count, 2) `spans` longest, or None."""
    segments_by_speaker = defaultdict(list)
    for segment in sorted(segments, key=lambda segment: segment.start):
        segments_by_speaker[segment.speaker].append(segment)
    best_index = np.full(len(spans), -1)
    best_overlap = np.zeros(len(spans), np.int64)
    best_onset = np.full(len(spans), -1)
    for index, speaker_segments in enumerate(segments_by_speaker.values()):
        starts = _to_milliseconds([segment.start for segment in speaker_segments])
        ends = _to_milliseconds([segment.end for segment in speaker_segments])
        cumulative_speech = _sum_elapsed(starts, spans) - _sum_elapsed(ends, spans)
        overlap = cumulative_speech[:, 1] - cumulative_speech[:, 0]
        # A tie goes to the speaker whose first overlapping segment starts earlier.
        first_index = np.searchsorted(np.maximum.accumulate(ends), spans[:, 0], side="right")
        onset = starts[np.minimum(first_index, len(starts) - 1)]
        is_better = (overlap > best_overlap) | ((overlap == best_overlap) & (onset < best_onset))
        best_index[is_better] = index
        best_overlap[is_better] = overlap[is_better]
        best_onset[is_better] = onset[is_better]
    speakers = list(segments_by_speaker)
    return [None if index < 0 else speakers[index] for index in best_index.tolist()]


def find_speakers(
    segments: Sequence[Turn], spans: Sequence[tuple[Seconds, Seconds | None]]
) -> list[str | None]:
    """Return the speaker who overlaps each (start, end) of `spans` longest, or None.

    A span that overlaps no segment is extended by COLLAR_SECONDS on each side.
    """
    bounds = _to_milliseconds([time for span in spans for time in span]).reshape(-1, 2)
    collar_ms = round(1000 * COLLAR_SECONDS)
    speakers = _find_longest_overlaps(segments, bounds)
    fallbacks = _find_longest_overlaps(segments, bounds + np.array([-collar_ms, collar_ms]))
    return [speaker or fallback for speaker, fallback in zip(speakers, fallbacks, strict=True)]
