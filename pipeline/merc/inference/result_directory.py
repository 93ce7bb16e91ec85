"""Reads the corrections in a result directory, and replaces its files without losing any.

corrections.json is written first, in one atomic step. Every other file is derived from it, so a
process that is killed later has lost nothing.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from merc.errors import log
from merc.inference.corrections.migrations import migrate_record, read_legacy_run
from merc.inference.corrections.record import (
    RECORD_FILE,
    CorrectionRecord,
    create_record,
    read_record,
    write_record,
)
from merc.inference.corrections.speakers import SPEAKERS_FILE, apply_speaker_edits
from merc.inference.corrections.webvtt import (
    TRANSCRIPT_FILE,
    apply_transcript_edits,
    is_transcript_current,
)
from merc.inference.media_copy import get_copy_stem, identify_existing_copy
from merc.inference.result_files import PAGE_FILE, PREDICTIONS_FILE, SRT_FILE, WEBVTT_FILE
from merc.inference.run_record import RUN_FILE, RunRecord, read_run_record
from merc.io.atomic import write_text
from merc.io.digests import compute_digest, compute_file_digest
from merc.io.outputs import OutputDirectory, OutputManifest, create_directory_lock
from merc.media.recording import Recording


def _list_files_without_ledger(directory: Path) -> OutputManifest:
    """Return the files of a result that is from 0.3.0, or was copied without hidden files."""
    run = read_run_record(directory)
    if run is None:
        return {}
    files: OutputManifest = {RUN_FILE: compute_file_digest(directory / RUN_FILE)}
    files |= {PREDICTIONS_FILE: None, PAGE_FILE: None}
    if run.recording:
        legacy_run = read_legacy_run(directory / RUN_FILE)
        transcript_hash = legacy_run.transcript if legacy_run else None
        files |= {TRANSCRIPT_FILE: transcript_hash, SRT_FILE: None, WEBVTT_FILE: None}
    return files


def claim_output(path: Path) -> OutputDirectory:
    """Raise a UserError if a result in `path` would overwrite another program's files."""
    output = OutputDirectory(path, "predict", _list_files_without_ledger)
    return output.check_writable([PREDICTIONS_FILE, PAGE_FILE, RUN_FILE, SRT_FILE, WEBVTT_FILE])


def read_recording_hash(directory: Path) -> str | None:
    """Return the content hash of the recording whose result is in `directory`, if there is one."""
    record = read_record(directory)
    if record:
        return record.recording_hash
    run = read_run_record(directory)
    return run.recording if run else None


class ResultDirectory:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._output = claim_output(path)
        self._recording_hash = read_recording_hash(path)
        self._hashes_when_read: dict[str, str | None] = {}  # of the files that the user edits

    def is_transcript_file(self, path: Path) -> bool:
        transcript_path = self.path / TRANSCRIPT_FILE
        return path.exists() and transcript_path.exists() and transcript_path.samefile(path)

    def _hash_file(self, name: str) -> str | None:
        return compute_file_digest(self.path / name) if (self.path / name).is_file() else None

    def _load_record(self, recording: Recording) -> CorrectionRecord:
        record = read_record(self.path)
        if record is None:
            record = create_record(recording)
            record.media_copy = identify_existing_copy(recording, self.path)
            legacy_run = read_legacy_run(self.path / RUN_FILE)
            if legacy_run:
                migrate_record(record, legacy_run, self.path, recording)
        record.recording_name = recording.name
        return record

    def read_corrections(self, recording: Recording) -> tuple[CorrectionRecord, list[str]]:
        """Return the record, with the edits of transcript.vtt and speakers.csv, and warnings."""
        if self._recording_hash != recording.content_hash:
            return create_record(recording), []
        record, warnings = self._load_record(recording), []
        for name in (TRANSCRIPT_FILE, SPEAKERS_FILE):
            self._hashes_when_read[name] = self._hash_file(name)
        if self._hashes_when_read[TRANSCRIPT_FILE]:
            warnings += apply_transcript_edits(record, self.path / TRANSCRIPT_FILE)
        elif record.transcript_revision_id:
            if record.has_corrections:
                warnings.append(f"{TRANSCRIPT_FILE} was deleted, so all corrections are withdrawn.")
            record.discard_revisions()
        if self._hashes_when_read[SPEAKERS_FILE]:
            warnings += apply_speaker_edits(record, self.path / SPEAKERS_FILE)
        return record, warnings

    def _move_other_result(self, recording_hash: str | None) -> None:
        """The result for another recording may hold the last copy of that recording."""
        if self._recording_hash is None or self._recording_hash == recording_hash:
            return
        pattern = f"{get_copy_stem(self._recording_hash)}.*"
        media_names = [path.name for path in self.path.glob(pattern)]
        destination = self._output.move_to_backup(RECORD_FILE, *media_names)
        log.warning(f"The result for another recording is now in {destination}.")

    def _list_files_to_leave(self, record: CorrectionRecord) -> list[str]:
        """Return the user's files that must not be replaced."""
        names = []
        for name, hash_when_read in self._hashes_when_read.items():
            current_hash = self._hash_file(name)
            if (
                current_hash in (None, self._output.manifest.get(name))
                or not record.transcript_revision_id
            ):
                continue
            if current_hash != hash_when_read:
                log.warning(f"{self.path / name} was saved during this run. Run it again.")
                names.append(name)
            elif name == TRANSCRIPT_FILE and is_transcript_current(record, self.path / name):
                names.append(name)
        return names

    def _replace_files(self, files: Mapping[str, str], run: RunRecord, staying: list[str]) -> None:
        # Without transcript.vtt the next run would start over, and without run.json an index
        # would not be recognized.
        with self._output.stage_files(staying, [TRANSCRIPT_FILE, RUN_FILE]) as staging_directory:
            for name, content in files.items():
                write_text(staging_directory / name, content)
            write_text(
                staging_directory / RUN_FILE, run.model_dump_json(indent=1, exclude_unset=True)
            )

    def write_table(self, files: Mapping[str, str], run: RunRecord) -> None:
        """Write the result of a manifest, or the index of a directory."""
        self._move_other_result(None)
        self._replace_files(files, run, [])

    def write_recording(
        self, files: Mapping[str, str], run: RunRecord, record: CorrectionRecord
    ) -> None:
        self._move_other_result(record.recording_hash)
        write_record(self.path, record)
        staying = self._list_files_to_leave(record)
        self._replace_files(files, run, staying)
        if TRANSCRIPT_FILE not in staying:
            record.transcript_revision_id = record.revision_id
        if SPEAKERS_FILE not in staying:
            record.speakers_revision_id = record.revision_id
        write_record(self.path, record)


@contextmanager
def open_result_directory(path: Path, cache: Path) -> Iterator[ResultDirectory]:
    """Yield the directory under a lock, so that concurrent runs do not drop each other's edits."""
    with create_directory_lock(cache / "results" / compute_digest(str(path.resolve()))):
        yield ResultDirectory(path)
