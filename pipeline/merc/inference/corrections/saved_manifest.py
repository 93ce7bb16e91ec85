"""The manifest that the timeline page saves, as a document of edits."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel, Field, PositiveInt, ValidationError

from merc.corpora.corpus import MAX_DIALOGUE_UTTERANCES
from merc.corpora.labels import normalize_labels
from merc.corpora.manifest import (
    PAGE_STATE_COLUMN,
    read_utterances,
    resolve_media_path,
    validate_ids_and_splits,
)
from merc.corpora.name_normalization import normalize_unicode
from merc.errors import UserError
from merc.inference.corrections.documents import (
    DocumentEditor,
    DocumentTurn,
    get_modification_time_ms,
)
from merc.inference.corrections.record import (
    ID_LENGTH,
    CorrectionRecord,
    Revision,
    SourceMetadata,
    TurnField,
)
from merc.inference.corrections.sources import update_source
from merc.inference.corrections.state import CorrectedTurn
from merc.io.digests import compute_digest
from merc.io.tabular import Row
from merc.media.directories import escape_undecodable
from merc.transcripts.turns import Transcript, Turn

PART_SUFFIX = re.compile(r" part \d+$")  # of a recording that is too long for one dialogue
REQUIRED_COLUMNS = ("speaker", "end", "text", "label")  # without one, its values would be erased
OPTIONAL_FIELDS: tuple[TurnField, ...] = ("language", "face_region")


class PageState(BaseModel):
    """The JSON in a row's `page_state` cell. saving.js writes it."""

    turn: str = Field(pattern=f"^[0-9a-f]{{{ID_LENGTH}}}$")
    storage: str  # the page's storage id
    revision: str  # that the page was written from; empty for a manifest's page
    saved: PositiveInt  # milliseconds since the epoch; identifies the saved file
    edited: dict[str, PositiveInt] = {}  # timestamps in milliseconds, by field
    source_label: str | None = None  # the `label` cell, where that is not a correction


def parse_page_state(row: Row) -> PageState | None:
    cell = row.get(PAGE_STATE_COLUMN)
    if cell is None:
        return None
    try:
        return PageState.model_validate_json(cell)
    except ValidationError:
        raise row.create_error(
            f"{PAGE_STATE_COLUMN} is {cell!r}, which the page did not write. Save from the page "
            "again, or empty the cell."
        ) from None


@dataclass(frozen=True)
class SavedManifest:
    """The rows of one recording in a saved manifest."""

    rows: list[Row]
    media: Path
    dialogue: str

    @property
    def path(self) -> Path:
        return self.rows[0].path

    def get_page_state(self) -> PageState | None:
        return next(filter(None, map(parse_page_state, self.rows)), None)

    def parse_turns(self) -> list[DocumentTurn]:
        rows, utterances = read_utterances(self.rows, self.media)
        typed_ids = [(row, u) for row, u in zip(rows, utterances, strict=True) if row.get_raw("id")]
        validate_ids_and_splits([row for row, _ in typed_ids], [u for _, u in typed_ids], False)
        document_turns = []
        for row, utterance, label in zip(rows, utterances, normalize_labels(rows), strict=True):
            state = parse_page_state(row)
            source_label = state.source_label if state else None
            turn = CorrectedTurn(
                start=utterance.start or 0.0,
                end=utterance.end,
                text=utterance.text,
                speaker=row.get("speaker"),  # as typed: the usual spelling would undo a respelling
                id=row.get_raw("id"),
                face_region=utterance.face_region,
                audio_channel=utterance.audio_channel,
                language=row.get("language"),
                label=source_label,
                key=state.turn if state else "",
                corrected_label=None if label == source_label else label,
            )
            document_turns.append(DocumentTurn(turn, state.edited if state else {}))
        return document_turns


def _group_by_page(rows: Sequence[Row], states: Sequence[PageState | None]) -> list[SavedManifest]:
    """Return one manifest per page. A row that the user added belongs with the row above it."""
    columns = {name for row in rows for name in row.cells}
    for name in REQUIRED_COLUMNS:
        if name not in columns:
            raise UserError(f"{rows[0].path} lacks the column {name}. Save it from the page again.")
    rows_by_page = defaultdict(list)
    storage_id = next(state.storage for state in states if state)
    for row, state in zip(rows, states, strict=True):
        row.require("start")
        storage_id = state.storage if state else storage_id
        rows_by_page[storage_id].append(row)
    manifests = []
    for page_rows in rows_by_page.values():
        first_row = next(row for row in page_rows if row.get(PAGE_STATE_COLUMN))
        first_row.require("media")
        media = Path(str(resolve_media_path(first_row, "media")))
        dialogue = normalize_unicode(first_row.require("dialogue"))
        if len(page_rows) > MAX_DIALOGUE_UTTERANCES:
            dialogue = PART_SUFFIX.sub("", dialogue)
        manifests.append(SavedManifest(page_rows, media, dialogue))
    return manifests


def split_by_recording(rows: Sequence[Row]) -> list[SavedManifest] | None:
    """Return one manifest per recording, or None unless each file is one timed conversation."""
    states = [parse_page_state(row) for row in rows]
    if any(states) and all(state.revision for state in states if state):
        return _group_by_page(rows, states)
    # The page of a manifest, or a page of 0.4.0, saved these rows.
    rows_by_file = defaultdict(list)
    for row in rows:
        file = resolve_media_path(row, "media")
        if not file or not row.get("start") or not row.get("dialogue") or row.get("audio"):
            return None
        rows_by_file[file].append(row)
    manifests = []
    for file, file_rows in rows_by_file.items():
        dialogues = {normalize_unicode(row.require("dialogue")) for row in file_rows}
        if len(dialogues) > 1:
            dialogues = {PART_SUFFIX.sub("", dialogue) for dialogue in dialogues}
        if len(dialogues) > 1:
            return None
        manifests.append(SavedManifest(file_rows, Path(file), dialogues.pop()))
    return manifests


def _find_history(record: CorrectionRecord, state: PageState | None) -> list[Revision]:
    """Return the revisions that the page showed, or only the source if they are unknown.

    Against the source alone, a manifest adds its corrections and withdraws no others.
    """
    history = record.find_history(state.revision if state else record.migrated_revision_id)
    return history or [revision for revision in record.revisions if revision.source]


def apply_saved_manifest(record: CorrectionRecord, manifest: SavedManifest) -> list[str]:
    """Append the manifest's edits that the record does not have yet, and return warnings."""
    document_turns = manifest.parse_turns()
    if not record.revisions:
        _create_snapshot_source(record, manifest, [entry.turn for entry in document_turns])
    state = manifest.get_page_state()
    # A manifest of 0.4.0 has no page state, so its content identifies it.
    identity = (
        state.saved if state else compute_digest([vars(entry.turn) for entry in document_turns])
    )
    modified_at_ms = get_modification_time_ms(manifest.path)
    editor = DocumentEditor(
        record, f"manifest@{identity}", _find_history(record, state), modified_at_ms
    )
    optional_fields = [name for name in OPTIONAL_FIELDS if name in manifest.rows[0].cells]
    editor.compare_turns(document_turns, ["corrected_label", *optional_fields])
    return editor.commit(escape_undecodable(manifest.path.name))


def _create_snapshot_source(
    record: CorrectionRecord, manifest: SavedManifest, turns: Sequence[CorrectedTurn]
) -> None:
    field_names = vars(Turn(0.0, None, None))
    source_turns = [Turn(**{name: getattr(turn, name) for name in field_names}) for turn in turns]
    transcript = Transcript(source_turns, manifest.path.name, is_saved_by_page=True)
    update_source(record, transcript, [turn.key or None for turn in turns])
    record.source_metadata = SourceMetadata(description=escape_undecodable(manifest.path.name))
    state = manifest.get_page_state()
    if state:
        record.storage_id = state.storage
