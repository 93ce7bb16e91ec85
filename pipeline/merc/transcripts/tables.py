"""Distinguishes a transcript table from a feature table, such as OpenFace's or openSMILE's."""

import json
import re
from pathlib import Path

from merc.corpora.corpus import MANIFEST_COLUMNS
from merc.io.tabular import (
    HEADER_SEARCH_ROW_COUNT,
    SEPARATORS,
    SPREADSHEET_SUFFIXES,
    normalize_column_name,
    read_leading_rows,
)
from merc.transcripts.errors import NotATranscriptError

HEADER_BYTES = 100_000
TEXT_COLUMN = re.compile(r"text|transcript(?:ion)?|utterance|sentence|content|words?")
TIME_COLUMN = re.compile(r"(?:start|begin|onset|from|end|time)\w{0,20}(?:\W.{0,10})?")


def _read_header_candidates(path: Path) -> list[list[str]]:
    if path.suffix.lower() in SPREADSHEET_SUFFIXES:
        return read_leading_rows(path)
    with path.open("rb") as file:
        content = file.read(HEADER_BYTES)
    # A transcript in a wrong encoding must still be recognized, so that it fails with that cause.
    text = content.decode(json.detect_encoding(content), errors="replace")
    lines = text.splitlines()[:HEADER_SEARCH_ROW_COUNT]
    return [re.split(f'[{SEPARATORS}]|" "', line) for line in lines]


def _is_transcript_header(cells: list[str]) -> bool:
    columns = {normalize_column_name(cell.replace('"', "")) for cell in cells} - {""}
    has_text = any(map(TEXT_COLUMN.fullmatch, columns))
    has_time = any(map(TIME_COLUMN.fullmatch, columns))
    has_speaker = "speaker" in columns
    if has_text:
        return has_time or has_speaker
    return "start" in columns and (has_speaker or columns <= set(MANIFEST_COLUMNS))


def validate_transcript_header(path: Path) -> None:
    """Raise `NotATranscriptError` unless the table's columns are those of a transcript."""
    if not any(map(_is_transcript_header, _read_header_candidates(path))):
        raise NotATranscriptError(
            f"{path} is not a transcript: it has no header with start and text or speaker."
        )
