"""Reads and writes Praat's TextGrid format."""

import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from merc.errors import UserError
from merc.io.tabular import Row
from merc.settings import Seconds
from merc.transcripts.tiers import DEFAULT_TIER_NAME, Annotation, Tier
from merc.transcripts.turns import collapse_whitespace

# Praat ignores everything except strings and free-standing numbers, so one pattern reads both the
# long and the short text format.
TOKEN_PATTERN = re.compile(r'"((?:[^"]|"")*+)"|(?<![^\s=])(-?\d[\d.]*(?:[eE][-+]?\d+)?)(?!\S)|!.*')
STRING_GROUP = 1
NUMBER_GROUP = 2


class _TokenReader:
    """Reads the strings and numbers of a TextGrid in order."""

    def __init__(self, path: Path, text: str) -> None:
        self._path = path
        self._text = text
        self._tokens = (match for match in TOKEN_PATTERN.finditer(text) if match.lastindex)

    def _build_error(self, token: re.Match[str] | None, reason: str) -> UserError:
        position = token.start() if token else len(self._text)
        line_number = self._text.count("\n", 0, position) + 1
        return Row(self._path, line_number, {}).create_error(
            f"{reason}. Save the TextGrid from Praat."
        )

    def _read_token(self, group: int, description: str) -> re.Match[str]:
        token = next(self._tokens, None)
        if not token or token[group] is None:
            raise self._build_error(token, f"{description} is missing")
        return token

    def read_string(self) -> str:
        token = self._read_token(STRING_GROUP, "a text in quotation marks")
        return collapse_whitespace(token[STRING_GROUP].replace('""', '"'))

    def read_number(self) -> float:
        token = self._read_token(NUMBER_GROUP, "a number")
        literal = token[NUMBER_GROUP]
        if literal.count(".") > 1 or not math.isfinite(float(literal)):
            raise self._build_error(token, f"{literal[:40]!r} is not a finite number")
        return float(literal)


def _read_tier(reader: _TokenReader) -> Tier:
    is_interval_tier = reader.read_string() == "IntervalTier"
    tier = Tier(reader.read_string())
    reader.read_number()  # xmin
    reader.read_number()  # xmax
    item_count = int(reader.read_number())
    for _ in range(item_count):
        start = reader.read_number()
        end = reader.read_number() if is_interval_tier else None
        text = reader.read_string()
        if text and end is not None:
            tier.annotations.append((max(0, start), max(0, start, end), text))
    return tier


def read_textgrid(path: Path, text: str) -> list[Tier]:
    """Parse `text`, the content of `path`. Point tiers and empty intervals give no annotation."""
    reader = _TokenReader(path, text)
    reader.read_string()  # the file type
    reader.read_string()  # the object class
    reader.read_number()  # xmin
    reader.read_number()  # xmax
    tier_count = int(reader.read_number())
    return [_read_tier(reader) for _ in range(tier_count)]


def _quote_string(text: str) -> str:
    return '"' + text.replace('"', '""').replace("\0", " ") + '"'


def _iter_intervals(tier: Tier, duration: Seconds) -> Iterator[Annotation]:
    """Yield the annotations and empty intervals between them, since Praat allows no gaps."""
    previous_end = 0.0
    for start, end, text in tier.annotations:
        if previous_end < start:
            yield previous_end, start, ""
        if start < end:
            yield start, end, text
        previous_end = end
    if previous_end < duration:
        yield previous_end, duration, ""


def _format_tier(tier: Tier, duration: Seconds) -> list[str]:
    intervals = list(_iter_intervals(tier, duration))
    lines = [
        'class = "IntervalTier"',
        f"name = {_quote_string(tier.name)}",
        "xmin = 0",
        f"xmax = {duration}",
        f"intervals: size = {len(intervals)}",
    ]
    for number, (start, end, text) in enumerate(intervals, 1):
        lines += [
            f"intervals [{number}]:",
            f"    xmin = {start}",
            f"    xmax = {end}",
            f"    text = {_quote_string(text)}",
        ]
    return lines


def to_textgrid(tiers: Sequence[Tier], duration: Seconds) -> str:
    """Return `tiers` in the long text format, extending `duration` to the last annotation."""
    tiers = tiers or [Tier(DEFAULT_TIER_NAME)]
    tier_ends = [tier.annotations[-1][1] for tier in tiers if tier.annotations]
    duration = max(round(duration, 3), 0.001, *tier_ends)
    lines = [
        'File type = "ooTextFile"',
        'Object class = "TextGrid"',
        "",
        "xmin = 0",
        f"xmax = {duration}",
        "tiers? <exists>",
        f"size = {len(tiers)}",
        "item []:",
    ]
    for number, tier in enumerate(tiers, 1):
        lines.append(f"    item [{number}]:")
        lines += [f"        {line}" for line in _format_tier(tier, duration)]
    return "\n".join(lines) + "\n"
