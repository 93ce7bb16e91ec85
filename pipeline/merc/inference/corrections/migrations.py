"""Builds the record of a result directory that merc 0.4.0 or earlier wrote."""

from pathlib import Path

from pydantic import BaseModel, ValidationError

from merc.corpora.name_normalization import casefold_name
from merc.inference.corrections.documents import DocumentEditor, DocumentTurn
from merc.inference.corrections.record import CorrectionRecord
from merc.inference.corrections.sources import EARLIEST_TIMESTAMP_MS, update_source
from merc.inference.corrections.state import make_speaker_id
from merc.inference.corrections.webvtt import TRANSCRIPT_FILE, read_transcript_turns
from merc.io.digests import compute_digest, compute_file_digest
from merc.io.hub import HubReference
from merc.media.recording import Recording
from merc.speech.discovery import read_sidecar_transcript
from merc.transcripts.turns import Transcript, Turn

MIGRATED_DOCUMENT_ID = "migration"
# The value of `naming` after a run that took its turns from the user's transcript.vtt.
USER_TRANSCRIPT_NAMING = compute_digest([True, False])


class LegacyRun(BaseModel):
    """The run.json of 0.4.0. Earlier releases have only the first two keys."""

    recording: str
    transcript: str | None = None  # the hash of transcript.vtt as it was written
    turns: list[Turn] | None = None
    from_a_page: bool = False
    transcript_models: dict[str, HubReference] = {}
    naming: str | None = None
    names: dict[str, str] = {}  # the renames of speakers.csv


def read_legacy_run(path: Path) -> LegacyRun | None:
    """Return the content of a recording's run.json, if an earlier release wrote it."""
    try:
        run = LegacyRun.model_validate_json(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError, ValidationError):
        return None
    return run if run.transcript or run.naming else None


def _find_source(run: LegacyRun, path: Path, recording: Recording) -> Transcript | None:
    """Return the uncorrected turns, or None if they need not be kept."""
    if run.turns is not None:
        return Transcript(run.turns, TRANSCRIPT_FILE, is_saved_by_page=run.from_a_page)
    if not path.is_file() or compute_file_digest(path) == run.transcript:
        return None
    transcript = read_sidecar_transcript(recording.path)
    if transcript:
        return transcript
    turns = [Turn(t.start, t.end, t.text, t.speaker) for t in read_transcript_turns(path, [])]
    return Transcript(turns, TRANSCRIPT_FILE, is_saved_by_page=True)


def _create_editor(record: CorrectionRecord, document_id: str) -> DocumentEditor:
    return DocumentEditor(record, document_id, record.revisions, EARLIEST_TIMESTAMP_MS)


def _migrate_renames(record: CorrectionRecord, names: dict[str, str]) -> None:
    editor = _create_editor(record, MIGRATED_DOCUMENT_ID)
    editor.rename_speakers({casefold_name(old_name): name for old_name, name in names.items()})
    # Of speakers that were joined, only one has turns until the source is read again.
    for old_name, name in names.items():
        editor.rename_speaker(make_speaker_id("", old_name), name)
    editor.commit(MIGRATED_DOCUMENT_ID)


def migrate_record(
    record: CorrectionRecord, run: LegacyRun, directory: Path, recording: Recording
) -> None:
    """Fill an empty record with the state after the earlier release's last run.

    What the user has typed since then is read afterwards, as for any other record.
    """
    record.source_metadata.hub_models = run.transcript_models
    path = directory / TRANSCRIPT_FILE
    transcript = _find_source(run, path, recording)
    if transcript is None:
        return
    was_transcript_applied = run.naming == USER_TRANSCRIPT_NAMING
    if not was_transcript_applied:  # the stored turns have the new names
        transcript = transcript.rename_speakers(
            {name: old for old, name in reversed(run.names.items())}
        )
    update_source(record, transcript)
    if was_transcript_applied and path.is_file():
        editor = _create_editor(record, f"{MIGRATED_DOCUMENT_ID} of {TRANSCRIPT_FILE}")
        turns = read_transcript_turns(path, transcript.turns)
        editor.compare_turns(list(map(DocumentTurn, turns)))
        editor.commit(TRANSCRIPT_FILE)
    unrenamed_revision_id = record.revision_id
    _migrate_renames(record, run.names)
    record.speakers_revision_id = record.revision_id
    record.transcript_revision_id = (
        unrenamed_revision_id if was_transcript_applied else record.revision_id
    )
    record.migrated_revision_id = record.revision_id
