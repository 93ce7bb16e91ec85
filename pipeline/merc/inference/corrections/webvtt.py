"""transcript.vtt: writes the corrected turns with their keys, and reads the user's edits."""

import html
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from merc.errors import UserError
from merc.inference.corrections.documents import (
    DocumentEditor,
    DocumentTurn,
    get_modification_time_ms,
)
from merc.inference.corrections.record import ID_LENGTH, CorrectionRecord
from merc.inference.corrections.state import CorrectedTurn, TranscriptState
from merc.io.tabular import Row, read_text
from merc.settings import Seconds
from merc.speech.discovery import MAX_TURNS
from merc.transcripts.cues import convert_cues
from merc.transcripts.formats import validate_size
from merc.transcripts.subtitles import read_cues, to_webvtt
from merc.transcripts.turns import (
    NO_TEXT_PLACEHOLDER,
    NON_SPEECH_PATTERN,
    Turn,
    collapse_whitespace,
)

TRANSCRIPT_FILE = "transcript.vtt"
REVISION_NOTE = re.compile(rf"^NOTE merc revision ([0-9a-f]{{{ID_LENGTH}}})\b", re.MULTILINE)
CUE_IDENTIFIER = re.compile(rf"^turn-([0-9a-f]{{{ID_LENGTH}}})$", re.MULTILINE)
PLAIN_CUE = re.compile(r"(?:<v ([^<>]+)>)?([^<]*)")


def format_transcript(turns: Sequence[CorrectedTurn], duration: Seconds, revision_id: str) -> str:
    identifiers = [f"turn-{turn.key}" for turn in turns]
    return to_webvtt(turns, duration, identifiers, f"NOTE merc revision {revision_id}")


def _parse_plain_cue(text: str, written_texts: set[str]) -> Turn | None:
    """Return the speaker and text of a cue that subtitle conventions must not reinterpret."""
    match = PLAIN_CUE.fullmatch(text)
    if match is None:
        return None
    speaker, words = (collapse_whitespace(html.unescape(part or "")) for part in match.groups())
    if not speaker and words not in written_texts and not NON_SPEECH_PATTERN.fullmatch(words):
        return None
    return Turn(0.0, None, None if words in ("", NO_TEXT_PLACEHOLDER) else words, speaker or None)


def read_transcript_turns(path: Path, written_turns: Sequence[Turn]) -> list[CorrectedTurn]:
    """Return the turns of an edited transcript.vtt, with the keys that their cues have."""
    validate_size(path)
    cues_by_row, is_webvtt = read_cues(path)
    if len(cues_by_row) > MAX_TURNS:
        raise UserError(f"{path} has {len(cues_by_row):,} cues; the limit is {MAX_TURNS:,}.")
    written_texts = {collapse_whitespace(turn.text) for turn in written_turns}
    cues, plain_turns = [], {}
    keys_by_start = defaultdict(list)
    for row_number, cue in cues_by_row.items():
        if cue.end < cue.start:
            raise Row(path, row_number, {}).create_error(
                f"the cue ends at {cue.end:g} s, before its start at {cue.start:g} s."
            )
        # The identifier of a partly deleted cue is parsed as text of the cue above it.
        cues.append(replace(cue, text=CUE_IDENTIFIER.sub("", cue.text).strip()))
        plain_turn = _parse_plain_cue(cues[-1].text, written_texts)
        if plain_turn:
            plain_turns[cues[-1].text] = plain_turn
        identifier = CUE_IDENTIFIER.fullmatch(cue.identifier or "")
        keys_by_start[round(1000 * cue.start)].append(identifier[1] if identifier else "")
    remaining_keys = {start: iter(keys) for start, keys in keys_by_start.items()}
    turns = []
    for turn in convert_cues(cues, is_webvtt, path.name, plain_turns).turns:
        key = next(remaining_keys.get(round(1000 * turn.start), iter(())), "")
        turns.append(CorrectedTurn(turn.start, turn.end, turn.text, turn.speaker, key=key))
    return turns


def _create_editor(record: CorrectionRecord, path: Path, content: str) -> DocumentEditor | None:
    """A subtitle editor may drop the note with the revision id, so the record has one too."""
    note = REVISION_NOTE.search(content)
    history = record.find_history(note[1]) if note else None
    history = history or record.find_history(record.transcript_revision_id)
    if history is None:
        return None
    document_id = f"{TRANSCRIPT_FILE}@{history[-1].id}"
    return DocumentEditor(record, document_id, history, get_modification_time_ms(path))


def apply_transcript_edits(record: CorrectionRecord, path: Path) -> list[str]:
    """Append what was typed in transcript.vtt since it was last read, and return warnings."""
    content = read_text(path)
    editor = _create_editor(record, path, content)
    if editor is None:
        return []
    written_turns = editor.baseline.turns
    if content != format_transcript(written_turns, record.duration, editor.base_revision_id):
        editor.compare_turns(list(map(DocumentTurn, read_transcript_turns(path, written_turns))))
    return editor.commit(TRANSCRIPT_FILE)


def is_transcript_current(record: CorrectionRecord, path: Path) -> bool:
    """Return whether an applied transcript.vtt already has the record's turns."""
    editor = _create_editor(record, path, read_text(path))
    if editor is None:
        return False
    current_turns = TranscriptState(record.revisions).turns
    return to_webvtt(editor.baseline.turns, record.duration) == to_webvtt(
        current_turns, record.duration
    )
