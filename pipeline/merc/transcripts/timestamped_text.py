"""Reads plain text with a start time for each paragraph, as Otter and aTrain export it."""

import re
from dataclasses import dataclass, field, replace
from itertools import groupby, pairwise
from pathlib import Path

from merc.corpora.times import parse_time
from merc.media.subtitles import Cue
from merc.settings import Seconds
from merc.transcripts.errors import NotATranscriptError
from merc.transcripts.speaker_labels import is_capitalized
from merc.transcripts.subtitles import convert_valid_cues, estimate_duration
from merc.transcripts.turns import Transcript

LONG_CLOCK = r"\d{1,2}:[0-5]\d:[0-5]\d(?:[.,]\d{1,3})?"
CLOCK = rf"(?:{LONG_CLOCK}|\d{{1,3}}:[0-5]\d)"
# "Ann  0:03" or "0:03". One space would also match a sentence that ends in a time.
HEADER = re.compile(rf"(?:(\S.{{0,79}}?)(?:\s\s|\t)\s*+)?({CLOCK})")
# "Ann 0:03" or "Ann (00:03):", at the start of a paragraph.
LOOSE_HEADER = re.compile(rf"(?:([^\s•][^•?!]{{0,59}}?)\s++)?[(\[]?({CLOCK})[)\]]?:?")
INLINE_TIME = re.compile(rf"\[({CLOCK})\](?:\s++-(?!\S))?")
FOOTER = re.compile(r"Transcribed by (?:https://)?otter\.ai", re.IGNORECASE)
TITLE_PREFIX = "Transcription for "
UNKNOWN_SPEAKERS = ("unknown speaker", "speaker undefined")
MAX_NAME_LENGTH = 60


@dataclass
class _Paragraph:
    row: int
    start: Seconds
    speaker: str | None
    lines: list[str] = field(default_factory=list)

    @property
    def text(self) -> str:
        return " ".join(self.lines).strip()


def _is_paragraph_start(lines: list[str], index: int) -> bool:
    return index == 0 or not lines[index - 1]


def _parse_headed_paragraphs(lines: list[str], pattern: re.Pattern[str]) -> list[_Paragraph]:
    """Parse Otter's layout: a line with the speaker and the time, then the text."""
    paragraphs: list[_Paragraph] = []
    for index, line in enumerate(lines):
        header = pattern.fullmatch(line)
        if header and pattern is LOOSE_HEADER:
            is_name = not header[1] or is_capitalized(header[1])
            header = header if is_name and _is_paragraph_start(lines, index) else None
        if header:
            paragraphs.append(_Paragraph(index + 1, parse_time(header[2]), header[1]))
        elif paragraphs:
            paragraphs[-1].lines.append(line)
    return paragraphs


def _is_speaker_line(lines: list[str], index: int) -> bool:
    line = lines[index]
    following = next(filter(None, lines[index + 1 : index + 4]), "")
    return (
        _is_paragraph_start(lines, index)
        and bool(INLINE_TIME.match(following))
        and len(line) <= MAX_NAME_LENGTH
        and not line.startswith(TITLE_PREFIX)
    )


def _parse_inline_times(lines: list[str]) -> list[_Paragraph]:
    """Parse aTrain's layout: a line with the speaker, then text with a time before each segment."""
    paragraphs: list[_Paragraph] = []
    speaker = None
    for index, line in enumerate(lines):
        if INLINE_TIME.match(line):
            parts = INLINE_TIME.split(line)
            for time, text in zip(parts[1::2], parts[2::2], strict=True):
                paragraphs.append(_Paragraph(index + 1, parse_time(time), speaker, [text]))
        elif line and _is_speaker_line(lines, index):
            speaker = line.removesuffix(":")
        elif paragraphs:
            paragraphs[-1].lines.append(line)
    return paragraphs


def _build_cues(paragraphs: list[_Paragraph]) -> list[Cue]:
    """End each paragraph at the next time. Those with the same time share it by text length."""
    groups = [list(group) for _, group in groupby(paragraphs, lambda paragraph: paragraph.start)]
    cues = []
    for index, group in enumerate(groups):
        start = group[0].start
        durations = [estimate_duration(paragraph.text) for paragraph in group]
        is_last = index + 1 == len(groups)
        scale = 1.0 if is_last else (groups[index + 1][0].start - start) / sum(durations)
        for paragraph, duration in zip(group, durations, strict=True):
            is_unknown = (paragraph.speaker or "").lower() in UNKNOWN_SPEAKERS
            speaker = None if is_unknown else paragraph.speaker
            cues.append(Cue(start, start + scale * duration, paragraph.text, speaker))
            start = cues[-1].end
    return cues


def read_timestamped_text(path: Path, text: str) -> Transcript | None:
    """Return the turns of `text`, or None if it has neither layout."""
    lines = [line.strip().strip("\ufeff") for line in text.splitlines()]
    lines = ["" if FOOTER.fullmatch(line) else line for line in lines]
    layouts = [
        _parse_inline_times(lines),
        _parse_headed_paragraphs(lines, HEADER),
        _parse_headed_paragraphs(lines, LOOSE_HEADER),
    ]
    paragraphs = max(layouts, key=len)
    if 2 * sum(bool(paragraph.text) for paragraph in paragraphs) <= len(paragraphs):
        return None  # no times, or a list of chapters
    for previous, paragraph in pairwise(paragraphs):
        if paragraph.start < previous.start:
            raise NotATranscriptError(
                f"{path}, row {paragraph.row}: the time {paragraph.start:g} s is before the "
                f"{previous.start:g} s of row {previous.row}. Times must not decrease."
            )
    cues = _build_cues(paragraphs)
    transcript = convert_valid_cues(path, dict(enumerate(cues, 1)), unit="paragraph")
    turns = list(transcript.turns)
    if turns and turns[-1].end == round(cues[-1].end, 3):
        turns[-1] = replace(turns[-1], end=None)  # it lasts until the recording ends
    return replace(transcript, turns=turns)
