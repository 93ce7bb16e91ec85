"""Reads subtitle files, and writes SRT and WebVTT."""

import html
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any

from merc.corpora.times import MAX_TIME_SECONDS, parse_time
from merc.errors import UserError
from merc.io.tabular import Row, read_text
from merc.media.subtitles import Cue
from merc.settings import Seconds
from merc.transcripts.cues import convert_cues
from merc.transcripts.errors import NotATranscriptError
from merc.transcripts.turns import NO_TEXT_PLACEHOLDER, Transcript, Turn, collapse_whitespace

EXAMPLE_TIMING = "00:01:02,500 --> 00:01:04,000"
SBV_COMMA = r"(?<=:\d\d\.\d{3}),(?=\d+:\d\d:)"
TIMING_LINE = re.compile(
    rf"([^\s\d]*+\d\S*?)(?:\s*+(?:(?<!-)-++|[–—])>\s*+|{SBV_COMMA})(\S++)(?:\s.*)?"
)
CUE_FILE_SIGNATURE = re.compile(
    rf"\A\W*WEBVTT|^\d+:[\d:.,]+(?:\s*-->|{SBV_COMMA}[\d:.]+\s*$)", re.MULTILINE
)
LINE_END = re.compile(r"(?<!\r)\r*+\n|\r")
WEBVTT_METADATA = re.compile(r"(?:WEBVTT|NOTE|STYLE|REGION)(?:\s|$)")
MALFORMED_TIMING_LINE = re.compile(r"\d++:\d++[:.,]\d[\d.,]*?(?<![.,])\W++(?:\d++:\d|$)")
# Of pysubs2's formats, TMP has no end times, JSON is its own dump, and merc reads TTML itself.
UNSUPPORTED_FORMATS = ("tmp", "json", "ttml")
DETECTION_CHARACTERS = 10_000
MAX_LINE_LENGTH = 2000  # pysubs2's tag patterns take quadratic time within a line
ASS_EVENT = re.compile(r"^Dialogue: *+(?:Marked=)?\d++,", re.MULTILINE)
ASS_OVERRIDE = re.compile(r"\{[^{}]*\}")
ASS_DRAWING = re.compile(r"\{[^{}]*?\\p[1-9]")
SURROGATE = re.compile("[\ud800-\udfff]")
MIN_CUE_SECONDS = 0.5
CHARACTERS_PER_SECOND = 15


@dataclass(frozen=True)
class _CueBlock:
    """The unparsed lines of one cue. `row` is the location of its timing line."""

    row: Row
    identifier: str | None
    timing: re.Match[str]
    lines: list[str] = field(default_factory=list)


def has_cues(text: str) -> bool:
    """Return whether `text` has a WebVTT header, or a timing line of SRT, WebVTT or SBV."""
    return bool(CUE_FILE_SIGNATURE.search(text))


def _has_unpadded_milliseconds(times: Sequence[str]) -> bool:
    """Return whether `times` are in the format of Teams, in which 0:0:2.40 is 2 s and 40 ms."""
    fractions = [time.rpartition(".")[2] for time in times]
    return (
        any(re.fullmatch(r"\d+:\d:\d+\.\d+", time) for time in times)
        and all(re.fullmatch(r"0|[1-9]\d{0,2}", fraction) for fraction in fractions)
        and any(len(fraction) == 3 for fraction in fractions)
    )


def _pad_milliseconds(time: str) -> str:
    return re.sub(r"(?<!\d)\d++$", lambda match: match[0].zfill(3), time)


def _parse_block(block: _CueBlock, has_unpadded_milliseconds: bool) -> Cue:
    start, end = block.timing.groups()
    if has_unpadded_milliseconds:
        start = _pad_milliseconds(start)
        end = _pad_milliseconds(end)
    text = "\n".join(block.lines)
    try:
        return Cue(parse_time(start), parse_time(end), text, identifier=block.identifier)
    except ValueError:
        raise block.row.create_error(
            f"write the times as {EXAMPLE_TIMING}, not {block.timing[0]!r}."
        ) from None


def estimate_duration(text: str) -> Seconds:
    """Return the reading time of a cue whose end the file does not state."""
    return MIN_CUE_SECONDS + len(text) / CHARACTERS_PER_SECOND


def _validate_cue(cue: Cue, location: str) -> None:
    if not (0 <= cue.start <= MAX_TIME_SECONDS and 0 <= cue.end <= MAX_TIME_SECONDS):
        raise UserError(
            f"{location}: its times must be between 0 and {MAX_TIME_SECONDS} s, a week."
        )
    surrogate = SURROGATE.search(f"{cue.speaker} {cue.text}")
    if surrogate:
        raise UserError(
            f"{location}: {surrogate[0]!a} is half of a UTF-16 surrogate pair, as from a cut "
            "emoji. Delete it."
        )


def convert_valid_cues(
    path: Path, cues: Mapping[int, Cue], is_escaped: bool = False, unit: str = "row"
) -> Transcript:
    """Validate the cues of the file `path`, and convert them to a transcript.

    Cues that end before they start are skipped with a warning. If at least half of them do,
    `UserError` is raised.

    Args:
        path: The file, for messages.
        cues: The cues by their number in the file.
        is_escaped: Whether their text has HTML character references, as in WebVTT.
        unit: What the keys of `cues` count, for messages.
    """
    for number, cue in cues.items():
        _validate_cue(cue, f"{path}, {unit} {number}")
    reversed_cues = {number: cue for number, cue in cues.items() if cue.end < cue.start}
    reasons = [
        f"{path.name}, {unit} {number}: the cue ends at {cue.end:g} s, before its start at "
        f"{cue.start:g} s."
        for number, cue in list(reversed_cues.items())[:3]
    ]
    if reversed_cues and 2 * len(reversed_cues) >= len(cues):
        raise UserError(reasons[0])
    valid_cues = [cue for number, cue in cues.items() if number not in reversed_cues]
    transcript = convert_cues(valid_cues, is_escaped, path.name)
    if not reversed_cues:
        return transcript
    return transcript.add_warnings(
        f"Skipped {len(reversed_cues)} of {len(cues)} cues. {' '.join(reasons)}"
    )


def _convert_event(event: Any) -> Cue:
    """Convert a pysubs2 event. Its own `plaintext` takes quadratic time on unclosed braces."""
    text = ASS_OVERRIDE.sub("", event.text).replace(r"\h", " ")
    start = max(0, event.start) / 1000
    end = max(0, event.end) / 1000
    return Cue(start, end, re.sub(r"\\[nN]", "\n", text), event.name)


def read_other_subtitles(path: Path, text: str) -> Transcript | None:
    """Read ASS, MicroDVD or another format of pysubs2. Return None for an unknown one."""
    import pysubs2
    from pysubs2.formats import autodetect_format

    try:
        # With a damaged header, pysubs2 would take ASS for SRT and find no text.
        is_ass = bool(ASS_EVENT.search(text))
        format_name = "ass" if is_ass else autodetect_format(text[:DETECTION_CHARACTERS])
        if format_name in UNSUPPORTED_FORMATS:
            return None
        if format_name not in ("ass", "ssa") and max(map(len, text.split("\n"))) > MAX_LINE_LENGTH:
            raise ValueError(f"a line has more than {MAX_LINE_LENGTH} characters")
        events = pysubs2.SSAFile.from_string(text, format_name)
        cues = {
            number: _convert_event(event)
            for number, event in enumerate(events, 1)
            if not event.is_comment and not ASS_DRAWING.search(event.text)
        }
    except pysubs2.FormatAutodetectionError:
        return None
    except Exception as error:  # pysubs2's parsers have no common exception class
        raise NotATranscriptError(f"{path} cannot be read as subtitles ({error}).") from None
    return convert_valid_cues(path, cues, unit="cue") if cues else None


def read_subtitles(path: Path) -> Transcript:
    """Read the turns of an SRT, WebVTT or SBV file."""
    cues, is_webvtt = read_cues(path)
    return convert_valid_cues(path, cues, is_webvtt)


def _split_into_blocks(path: Path, lines: list[str], is_webvtt: bool) -> list[_CueBlock]:
    """Group `lines` by cue, and drop WebVTT's header, notes and styles."""
    blocks: list[_CueBlock] = []
    is_in_metadata = False
    identifier = None
    for index, (line, next_line) in enumerate(pairwise([*lines, ""])):
        row = Row(path, index + 1, {})
        is_block_start = index == 0 or not lines[index - 1]
        is_cue_number = is_block_start and line.isdigit()
        if is_block_start:
            is_in_metadata = bool(is_webvtt and WEBVTT_METADATA.match(line))
        timing = TIMING_LINE.fullmatch(line)
        if timing and ":" in timing[1] + timing[2]:
            blocks.append(_CueBlock(row, identifier, timing))
            is_in_metadata = False
            identifier = None
        elif is_in_metadata or not line:
            continue
        elif MALFORMED_TIMING_LINE.match(line):
            raise row.create_error(f"write the times as {EXAMPLE_TIMING}, not {line!r}.")
        elif TIMING_LINE.fullmatch(next_line) and (is_block_start or line.isdigit()):
            identifier = line
        elif blocks and is_cue_number and next_line:
            raise row.create_error(f"cue {line} has no line of times, as in {EXAMPLE_TIMING}.")
        elif blocks and not is_cue_number:
            blocks[-1].lines.append(line)
    return blocks


def read_cues(path: Path) -> tuple[dict[int, Cue], bool]:
    """Return the cues of an SRT, WebVTT or SBV file by row number, and whether it is WebVTT.

    pysubs2 drops voice tags and cue identifiers, and ignores a cue with a mistyped time.
    """
    lines = [line.strip("\ufeff \t\xa0") for line in LINE_END.split(read_text(path))]
    is_webvtt = any(line.startswith("WEBVTT") for line in lines[:5])
    blocks = _split_into_blocks(path, lines, is_webvtt)
    if not blocks and not is_webvtt:
        raise UserError(f"{path} has no cue. Each needs a line like {EXAMPLE_TIMING}.")
    times = [time for block in blocks for time in block.timing.groups()]
    is_unpadded = _has_unpadded_milliseconds(times)
    cues = {block.row.number: _parse_block(block, is_unpadded) for block in blocks}
    return cues, is_webvtt


def _format_timestamp(seconds: Seconds, decimal_mark: str) -> str:
    total_seconds, milliseconds = divmod(round(1000 * seconds), 1000)
    total_minutes, second = divmod(total_seconds, 60)
    hour, minute = divmod(total_minutes, 60)
    return f"{hour:02}:{minute:02}:{second:02}{decimal_mark}{milliseconds:03}"


def _format_timing(turn: Turn, duration: Seconds, decimal_mark: str) -> str:
    start = _format_timestamp(turn.start, decimal_mark)
    end = _format_timestamp(turn.resolve_end(duration), decimal_mark)
    return f"{start} --> {end}"


def _format_webvtt_text(turn: Turn) -> str:
    speaker = html.escape(collapse_whitespace(turn.speaker), quote=False)
    text = html.escape(collapse_whitespace(turn.text or NO_TEXT_PLACEHOLDER), quote=False)
    return f"<v {speaker}>{text}" if speaker else text


def to_webvtt(
    turns: Sequence[Turn], duration: Seconds, identifiers: Sequence[str] = (), note: str = ""
) -> str:
    """Return WebVTT text, with an identifier for each cue and a NOTE block if they are given."""
    cues = [f"{_format_timing(turn, duration, '.')}\n{_format_webvtt_text(turn)}" for turn in turns]
    if identifiers:
        cues = [f"{identifier}\n{cue}" for identifier, cue in zip(identifiers, cues, strict=True)]
    return "\n\n".join(filter(None, ["WEBVTT", note, *cues])) + "\n"


def to_srt(turns: Sequence[Turn], duration: Seconds) -> str:
    """Return SRT text, with each speaker as a prefix. An open-ended turn ends at `duration`."""
    cues = []
    for number, turn in enumerate(turns, 1):
        text = turn.text or NO_TEXT_PLACEHOLDER
        if turn.speaker:
            text = f"{turn.speaker}: {text}"
        cues.append(
            f"{number}\n{_format_timing(turn, duration, ',')}\n{collapse_whitespace(text)}\n\n"
        )
    return "".join(cues)
