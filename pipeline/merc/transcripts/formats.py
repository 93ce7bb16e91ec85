"""Detects the format of a transcript file, and calls its reader."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from merc.corpora.labels import normalize_labels
from merc.corpora.manifest import is_saved_by_timeline_page, read_utterances, resolve_media_path
from merc.corpora.name_normalization import casefold_name
from merc.errors import UserError
from merc.io.tabular import TABLE_SUFFIXES, Row, read_rows, read_text
from merc.transcripts.asr_output import read_json, read_whisper_table
from merc.transcripts.elan import read_eaf
from merc.transcripts.errors import NotATranscriptError
from merc.transcripts.nist import list_recording_ids, read_stm
from merc.transcripts.praat import read_textgrid
from merc.transcripts.sami import is_sami, read_sami
from merc.transcripts.subtitles import has_cues, read_other_subtitles, read_subtitles
from merc.transcripts.tiers import convert_tiers
from merc.transcripts.timestamped_text import read_timestamped_text
from merc.transcripts.ttml import is_ttml, read_ttml
from merc.transcripts.turns import Transcript, Turn

MAX_TRANSCRIPT_BYTES = 20_000_000
SUPPORTED_FORMATS = (
    "SRT, WebVTT, SBV, ASS, TTML, SAMI, STM, ELAN's .eaf, TextGrid, Whisper's JSON, text with "
    "timestamps, or a table"
)
UNSUPPORTED_SUFFIXES = (".doc", ".docx", ".odt", ".rtf", ".pdf", ".sup", ".idx", ".stl")
ELAN_EXPORT_ROW = re.compile(r"[^\t\n]+\t[^\t\n]*(?:\t[\d:.]+){2,}\t")


def _build_format_error(path: Path, hint: str = f"merc reads {SUPPORTED_FORMATS}.") -> UserError:
    return NotATranscriptError(f"{path} is in an unknown format. {hint}")


def validate_size(path: Path) -> None:
    """Raise `UserError` if the file is too large for a transcript."""
    if path.stat().st_size > MAX_TRANSCRIPT_BYTES:
        raise UserError(
            f"{path} is larger than {MAX_TRANSCRIPT_BYTES // 10**6} MB, a transcript's limit."
        )


def _select_recording_rows(rows: list[Row], recording_path: Path, is_shared: bool) -> list[Row]:
    """Return the rows of one recording: by their media file if they have one, or by dialogue."""
    table_path = rows[0].path
    row_files = [
        resolve_media_path(row, "media") or resolve_media_path(row, "audio") for row in rows
    ]
    files = set(filter(None, row_files))
    if len(files) == 1 and not is_shared:
        return rows
    if files:
        matches = [file for file in files if Path(file).resolve() == recording_path.resolve()]
        if not matches:
            name = casefold_name(recording_path.name)
            matches = [file for file in files if casefold_name(Path(file).name) == name]
        if len(matches) != 1:
            raise UserError(
                f"{table_path} lists {len(files)} recordings, {len(matches)} named "
                f"{recording_path.name}."
            )
        return [row for row, file in zip(rows, row_files, strict=True) if file == matches[0]]
    recording_ids = list_recording_ids(recording_path)
    dialogue_rows = [
        row for row in rows if casefold_name(row.get("dialogue") or "") in recording_ids
    ]
    if is_shared and not dialogue_rows:
        raise UserError(
            f"{table_path} does not say which rows belong to {recording_path.name}. Give it a "
            "media column, or put each recording's transcript beside it, with its name."
        )
    return dialogue_rows or rows


def _read_table(path: Path, recording_path: Path, is_shared: bool) -> Transcript:
    rows = _select_recording_rows(read_rows(path, ["start"]), recording_path, is_shared)
    rows, utterances = read_utterances(rows, recording_path)
    is_saved_by_page = is_saved_by_timeline_page(rows)
    turns = []
    for row, utterance, label in zip(rows, utterances, normalize_labels(rows), strict=True):
        if len(rows) > 1 and row.get("start") is None:
            raise row.create_error("start is empty. Each turn of a recording needs its time.")
        turn = Turn(
            start=utterance.start or 0.0,
            end=utterance.end,
            text=utterance.text,
            speaker=utterance.speaker,
            id=row.get_raw("id"),
            face_region=utterance.face_region,
            audio_channel=utterance.audio_channel,
            language=row.get("language") if is_saved_by_page else None,
            label=label,
        )
        turns.append(turn)
    for turn_id, count in Counter(turn.id for turn in turns).items():
        if turn_id and count > 1:
            raise UserError(f"{path}: the id {turn_id!r} occurs twice.")
    return Transcript(turns, path.name, is_saved_by_page=is_saved_by_page)


def _read_by_content(path: Path, text: str) -> Transcript | None:
    """Detect the format of `text` and parse it. Return None for an unknown format."""
    suffix = path.suffix.lower()
    if suffix == ".json":
        return read_json(path, text)
    if has_cues(text):
        return read_subtitles(path)
    if is_ttml(text):
        return read_ttml(path, text)
    if is_sami(text):
        return read_sami(path, text)
    if ELAN_EXPORT_ROW.match(text):
        raise _build_format_error(path, "If it is ELAN's export, give the .eaf itself.")
    transcript = read_other_subtitles(path, text) or read_timestamped_text(path, text)
    if transcript is None and suffix in (".srt", ".vtt"):
        return read_subtitles(path)  # its errors name the malformed line
    return transcript


def read_transcript(
    path: Path, recording_path: Path, is_shared: bool = False, tier_names: Sequence[str] = ()
) -> Transcript:
    """Read the turns of one recording from a transcript file in any supported format.

    Args:
        path: The transcript file.
        recording_path: The recording. It selects the lines of a file that describes several.
        is_shared: Whether the file was given for several recordings, and so must name this one.
        tier_names: The ELAN or Praat tiers to read. If empty, the speech tiers are detected.

    Raises:
        UserError: If the file is missing, too large, malformed or in an unknown format.
    """
    if not path.is_file():
        raise UserError(f"There is no transcript {path}.")
    suffix = path.suffix.lower()
    if suffix in UNSUPPORTED_SUFFIXES:
        raise _build_format_error(path)
    validate_size(path)
    if suffix == ".tsv" and not is_shared:
        whisper_transcript = read_whisper_table(path, read_text(path))
        if whisper_transcript:
            return whisper_transcript
    if suffix in TABLE_SUFFIXES:
        return _read_table(path, recording_path, is_shared)
    if suffix == ".stm":
        return read_stm(path, recording_path, is_shared)
    if suffix == ".eaf":
        return convert_tiers(path, read_eaf(path, recording_path), tier_names)
    if suffix == ".textgrid":
        return convert_tiers(path, read_textgrid(path, read_text(path)), tier_names)
    transcript = _read_by_content(path, read_text(path))
    if transcript is None:
        raise _build_format_error(path)
    return transcript
