"""Replaces the uncorrected turns of a record, and keeps each correction with its speech."""

from collections.abc import Sequence
from dataclasses import replace

from merc.inference.corrections.conflicts import describe_suspended_edits
from merc.inference.corrections.documents import DocumentEditor, DocumentTurn, make_turn_key
from merc.inference.corrections.matching import TurnMatcher
from merc.inference.corrections.record import ID_LENGTH, CorrectionRecord, Source
from merc.inference.corrections.state import (
    CorrectedTurn,
    TranscriptState,
    compute_span_fingerprint,
    make_speaker_id,
)
from merc.io.digests import compute_digest
from merc.transcripts.turns import Transcript, Turn

EARLIEST_TIMESTAMP_MS = 1  # for corrections of unknown age, which any typed edit outranks


def _assign_keys(
    record: CorrectionRecord, turns: Sequence[Turn], claimed_keys: Sequence[str | None]
) -> dict[str, Turn]:
    """Give each turn the key of the same speech in an earlier source, or a new key."""
    sources = record.list_sources()
    keys_by_fingerprint: dict[str, str] = {}
    for source in sources:
        keys_by_fingerprint |= {compute_span_fingerprint(t): k for k, t in source.turns.items()}
    claims = [
        key or keys_by_fingerprint.get(compute_span_fingerprint(turn))
        for turn, key in zip(turns, claimed_keys, strict=True)
    ]
    # A turn of an older source takes its key back, and with it its corrections.
    old_turns = dict(sources[-1].turns) if sources else {}
    for turn, key in zip(turns, claims, strict=True):
        if key:
            old_turns.setdefault(key, turn)
    matcher = TurnMatcher(old_turns, turns, claims, record.duration)

    used_keys = {*old_turns, *record.collect_turn_keys()}
    turns_by_key = {}
    for index, turn in enumerate(turns):
        key = matcher.keys.get(index) or make_turn_key(compute_span_fingerprint(turn), used_keys)
        used_keys.add(key)
        turns_by_key[key] = turn
    return turns_by_key


def _choose_speaker_scope(previous: TranscriptState, turns: dict[str, Turn]) -> str:
    """Return the previous scope if estimated speakers divide the common turns as before."""
    scope = previous.source.speaker_scope

    def get_name(turn: Turn) -> str | None:
        return previous.get_speaker_name(make_speaker_id(scope, turn.speaker))

    common_keys = turns.keys() & previous.source.turns.keys()
    if common_keys and all(
        get_name(turns[key]) == get_name(previous.source.turns[key]) for key in common_keys
    ):
        return scope
    return compute_digest([(turn.start, turn.speaker) for turn in turns.values()])[:ID_LENGTH]


def _is_original_of(snapshot: Source, source: Source) -> bool:
    """Return whether most turns have the snapshot's times, which the page cannot change."""
    starts = {round(1000 * turn.start) for turn in snapshot.turns.values()}
    common_count = sum(round(1000 * turn.start) in starts for turn in source.turns.values())
    return 2 * common_count > max(len(source.turns), len(snapshot.turns))


def apply_snapshot(record: CorrectionRecord, turns: Sequence[CorrectedTurn]) -> None:
    """Append the edits that turn the current state into `turns`."""
    document_id = f"snapshot@{record.revision_id}"
    editor = DocumentEditor(record, document_id, record.revisions, EARLIEST_TIMESTAMP_MS)
    editor.compare_turns([DocumentTurn(turn) for turn in turns], ["corrected_label"])
    editor.commit(document_id)


def update_source(
    record: CorrectionRecord,
    transcript: Transcript,
    claimed_keys: Sequence[str | None] | None = None,
) -> list[str]:
    """Make `transcript` the record's source, and return warnings about suspended corrections.

    Args:
        record: The record to append to. An unchanged source appends nothing.
        transcript: The turns. If they come from a page, their labels become corrections.
        claimed_keys: For each turn, the key that a saved manifest gives it, or None.
    """
    previous = TranscriptState(record.revisions)
    turns = _assign_keys(record, transcript.turns, claimed_keys or [None] * len(transcript.turns))
    source = Source(turns=turns, is_snapshot=transcript.is_saved_by_page)
    if transcript.has_estimated_speakers:
        source.speaker_scope = _choose_speaker_scope(previous, turns)
    if source.is_snapshot and claimed_keys is None:
        source.turns = {key: replace(turn, label=None) for key, turn in turns.items()}
    if record.revisions and source == previous.source:
        return []
    record.append_revision(source=source)

    if source.is_snapshot and claimed_keys is None:
        state = TranscriptState(record.revisions)
        labels = {key: turn.label for key, turn in turns.items() if turn.label}
        apply_snapshot(
            record,
            [replace(t, corrected_label=labels.get(t.key, t.corrected_label)) for t in state.turns],
        )
    elif previous.source.is_snapshot and _is_original_of(previous.source, source):
        apply_snapshot(record, previous.turns)
    return describe_suspended_edits(previous, TranscriptState(record.revisions))
