"""The stored form of a recording's source transcript and corrections: corrections.json."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from merc.errors import UserError
from merc.io.atomic import write_text
from merc.io.digests import compute_digest
from merc.io.hub import HubReference
from merc.media.recording import Recording
from merc.settings import Seconds
from merc.transcripts.turns import Turn

RECORD_FILE = "corrections.json"
ID_LENGTH = 8  # hexadecimal digits of a turn key or a revision id

TurnField = Literal[
    "start",
    "end",
    "text",
    "speaker_id",
    "corrected_label",
    "id",
    "label",
    "language",
    "face_region",
    "audio_channel",
    "is_deleted",
    "anchor_key",  # creates a turn, which exists as long as this source turn is unchanged
]
FieldValue = str | float | bool | None
VALUE_TYPES: dict[TurnField, tuple[type, ...]] = {
    "start": (float,),
    "end": (float, type(None)),
    "is_deleted": (bool,),
    "speaker_id": (str,),
    "anchor_key": (str,),
}


class StoredModel(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class TurnEdit(StoredModel):
    """Sets one field of one turn. Of a field's edits, the highest timestamp takes effect."""

    turn_key: str
    field: TurnField
    value: FieldValue
    timestamp_ms: int
    # The edit applies only while the source turn has this fingerprint. None means always.
    source_fingerprint: str | None = None

    @model_validator(mode="after")
    def _validate_value_type(self) -> Self:
        if not isinstance(self.value, VALUE_TYPES.get(self.field, (str, type(None)))):
            raise ValueError(f"{self.value!r} is not a value of {self.field}")
        return self


class SpeakerEdit(StoredModel):
    """Renames a speaker in all turns."""

    speaker_id: str
    name: str
    timestamp_ms: int


class Source(StoredModel):
    """The uncorrected turns, by turn key. A turn keeps its key when the source changes."""

    turns: dict[str, Turn] = {}
    # Prefix of speaker ids. An estimated "Speaker 2" is another person in another diarization.
    speaker_scope: str = ""
    is_snapshot: bool = False  # the turns already include corrections; the original is unknown


class Revision(StoredModel):
    """A new source, or the edits that were read from one document in one run."""

    id: str
    document_id: str | None = None
    source: Source | None = None
    turn_edits: list[TurnEdit] = []
    speaker_edits: list[SpeakerEdit] = []


class SourceMetadata(StoredModel):
    """Where the current source came from."""

    description: str = "an earlier result"
    warnings: list[str] = []
    is_transcribed: bool = False
    hub_models: dict[str, HubReference] = {}
    speaker_names: dict[str, str] | None = None  # the applied `speakers.names`; None if unknown
    input_hashes: dict[str, str] | None = None  # of files and settings; None if unknown


class MediaCopy(StoredModel):
    """The file that the page plays, as merc wrote it."""

    name: str = Field(pattern=r"^recording-[0-9a-f]+\.\w+$")
    content_hash: str


class CorrectionRecord(StoredModel):
    merc_corrections: Literal[1]  # the format version
    recording_hash: str
    recording_name: str
    duration: Seconds
    storage_id: str  # under which a browser keeps the page's unsaved edits
    media_copy: MediaCopy | None = None
    source_metadata: SourceMetadata = SourceMetadata()
    # The revisions that transcript.vtt and speakers.csv were last written from.
    transcript_revision_id: str | None = None
    speakers_revision_id: str | None = None
    migrated_revision_id: str | None = None  # the state that a page of 0.4.0 showed
    revisions: list[Revision] = []
    discarded_revisions: list[Revision] = []  # from before the user started over

    @property
    def revision_id(self) -> str:
        return self.revisions[-1].id if self.revisions else ""

    @property
    def has_corrections(self) -> bool:
        sources = self.list_sources()
        if sources and sources[-1].is_snapshot:
            return True
        return any(revision.turn_edits or revision.speaker_edits for revision in self.revisions)

    def list_sources(self) -> list[Source]:
        return [revision.source for revision in self.revisions if revision.source]

    def append_revision(
        self,
        document_id: str | None = None,
        source: Source | None = None,
        turn_edits: Sequence[TurnEdit] = (),
        speaker_edits: Sequence[SpeakerEdit] = (),
    ) -> None:
        """Append a revision whose id is a hash of the whole history, unless it is empty."""
        if source is None and not turn_edits and not speaker_edits:
            return
        revision = Revision(
            id="",
            document_id=document_id,
            source=source,
            turn_edits=list(turn_edits),
            speaker_edits=list(speaker_edits),
        )
        parent_id = self.revision_id or self.recording_hash
        revision.id = compute_digest([parent_id, revision.model_dump_json()])[:ID_LENGTH]
        self.revisions.append(revision)

    def find_history(self, revision_id: str | None) -> list[Revision] | None:
        """Return the revisions up to and including `revision_id`, or None if it is unknown."""
        for index, revision in enumerate(self.revisions):
            if revision.id == revision_id:
                return self.revisions[: index + 1]
        return None

    def list_document_revisions(self, document_id: str) -> list[Revision]:
        return [revision for revision in self.revisions if revision.document_id == document_id]

    def discard_revisions(self) -> None:
        self.discarded_revisions += self.revisions
        self.revisions = []
        self.transcript_revision_id = None
        self.speakers_revision_id = None

    def collect_turn_keys(self) -> set[str]:
        """Return the keys of all sources' turns and all edited turns, which must not be reused."""
        keys = set(self.collect_timestamps())
        for source in self.list_sources():
            keys.update(source.turns)
        return keys

    def collect_timestamps(self) -> dict[str, dict[str, int]]:
        """Return the highest timestamp ever applied, by turn key and field."""
        timestamps: dict[str, dict[str, int]] = {}
        for revision in [*self.discarded_revisions, *self.revisions]:
            for edit in revision.turn_edits:
                by_field = timestamps.setdefault(edit.turn_key, {})
                by_field[edit.field] = max(by_field.get(edit.field, 0), edit.timestamp_ms)
        return timestamps


def create_record(recording: Recording) -> CorrectionRecord:
    return CorrectionRecord(
        merc_corrections=1,
        recording_hash=recording.content_hash,
        recording_name=recording.name,
        duration=recording.duration or 0,
        storage_id=compute_digest([recording.content_hash, recording.name])[:ID_LENGTH],
    )


def read_record(directory: Path) -> CorrectionRecord | None:
    path = directory / RECORD_FILE
    if not path.is_file():
        return None
    try:
        return CorrectionRecord.model_validate_json(path.read_bytes())
    except ValidationError as error:
        first_error = error.errors()[0]
        location = ".".join(map(str, first_error["loc"])) or "the file"
        raise UserError(
            f"{path} is damaged, or is not from this version of `merc predict` ({location}: "
            f"{first_error['msg']}). Restore it, or move it away to start without corrections."
        ) from None


def write_record(directory: Path, record: CorrectionRecord) -> None:
    """Replace the stored record atomically, unless it is equal to `record`."""
    if read_record(directory) != record:
        content = record.model_dump_json(indent=1, exclude_defaults=True)
        write_text(directory / RECORD_FILE, content)
