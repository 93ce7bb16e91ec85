"""Finds and reads the transcript files that are stored next to a recording."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from merc.corpora.name_normalization import casefold_name
from merc.errors import UserError
from merc.io.tabular import TABLE_SUFFIXES, read_text
from merc.transcripts.errors import NotATranscriptError
from merc.transcripts.formats import UNSUPPORTED_SUFFIXES, read_transcript, validate_size
from merc.transcripts.tables import validate_transcript_header
from merc.transcripts.turns import Transcript

# In order of preference.
TRANSCRIPT_SUFFIXES = (
    *(".vtt", ".srt", ".stm", ".csv", ".tsv", ".xlsx", ".eaf", ".textgrid"),
    *(".ass", ".ssa", ".sbv", ".ttml", ".dfxp", ".smi", ".sami"),
)
# A file with one of these suffixes is not necessarily a transcript.
AMBIGUOUS_SUFFIXES = (
    *(".json", ".txt", ".xml", ".sub", ".lrc", ".scc", ".cha", ".trs", ".xls", ".ods"),
)
ENGLISH_TAGS = ("en", "eng", "en-us", "en-gb")
EXPORT_TAGS = (".transcript", "_transcript", "-transcript", "_otter_ai", "_otter.ai", ".cc")
ZOOM_LAYOUT = re.compile(r"(?:_(?:gallery|gvo|avo|as))?_\d{3,4}x\d{3,4}$")
DOWNLOAD_NUMBER = re.compile(r" ?\(\d+\)$")  # a browser adds it to a name that is taken


def _list_stems(media_path: Path) -> list[str]:
    """Return the stems that a sidecar of `media_path` may have, in order of preference."""
    stems = [media_path.stem, media_path.name]
    stems += [f"{media_path.stem}{mark}{tag}" for mark in ".-_" for tag in ENGLISH_TAGS]
    without_number = DOWNLOAD_NUMBER.sub("", media_path.stem)
    number = media_path.stem.removeprefix(without_number)
    for base in (without_number, ZOOM_LAYOUT.sub("", without_number)):
        stems += [f"{base}{tag}{number}" for tag in (*EXPORT_TAGS, "")]
    return stems


def find_sidecars(media_path: Path, suffixes: Sequence[str]) -> list[Path]:
    """Return talk.srt, talk.en.srt, talk.transcript.vtt and similar, then other languages."""
    stems = [casefold_name(stem) for stem in _list_stems(media_path)]
    # Listed as strings, since each recording of a large directory does this several times.
    all_names = os.listdir(media_path.parent)  # noqa: PTH208
    prefixes = tuple(stems)
    similar_names = sorted(name for name in all_names if casefold_name(name).startswith(prefixes))
    files = {casefold_name(name): media_path.with_name(name) for name in similar_names}
    names = [f"{stem}{suffix}" for stem in stems for suffix in suffixes]
    language_pattern = re.compile(rf"{re.escape(stems[0])}\.[a-z]{{2,3}}(?:-\w{{2,4}})?(\.\w+)")
    for name in files:
        match = language_pattern.fullmatch(name)
        if match and match[1] in suffixes:
            names.append(name)
    return [files[name] for name in dict.fromkeys(names) if name in files and files[name].is_file()]


def _read_candidate(file: Path, media_path: Path, tier_names: Sequence[str]) -> Transcript:
    """Read `file`, or raise `NotATranscriptError` if nothing shows that it is a transcript."""
    suffix = file.suffix.lower()
    if suffix in TABLE_SUFFIXES:
        validate_transcript_header(file)
    elif suffix in AMBIGUOUS_SUFFIXES:
        try:
            validate_size(file)
            read_text(file)
        except UserError as error:
            raise NotATranscriptError(str(error)) from None
    return read_transcript(file, media_path, tier_names=tier_names)


def read_sidecar(
    media_path: Path, tier_names: Sequence[str] = ()
) -> tuple[Transcript | None, list[str]]:
    """Return the first sidecar transcript, and a warning for each file skipped before it."""
    warnings: list[str] = []
    for suffixes in (TRANSCRIPT_SUFFIXES, AMBIGUOUS_SUFFIXES, UNSUPPORTED_SUFFIXES):
        for file in find_sidecars(media_path, suffixes):
            try:
                return _read_candidate(file, media_path, tier_names), warnings
            except NotATranscriptError as error:
                if suffixes is TRANSCRIPT_SUFFIXES and file.suffix.lower() not in TABLE_SUFFIXES:
                    raise
                warnings.append(f"Skipped: {str(error).replace(str(file), file.name)}")
    return None, warnings
