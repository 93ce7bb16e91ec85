"""Warnings for corrections that are in the record but do not show in the result."""

from collections.abc import Sequence

from merc.inference.corrections.record import RECORD_FILE, TurnEdit, TurnField
from merc.inference.corrections.state import TranscriptState
from merc.plurals import format_count

TYPED_FIELDS: dict[TurnField, str] = {
    "text": "text",
    "speaker_id": "speaker",
    "corrected_label": "emotion",
    "start": "start",
    "end": "end",
}
MAX_EXAMPLE_COUNT = 5


def _describe_edit(edit: TurnEdit, state: TranscriptState) -> str:
    value = edit.value
    if edit.field == "speaker_id":
        value = state.get_speaker_name(str(value))
    turn = state.turns_by_key.get(edit.turn_key)
    position = f" at {turn.start:g} s" if turn else ""
    return f"{TYPED_FIELDS[edit.field]} {value or ''!r}{position}"


def _summarize(descriptions: Sequence[str], reason: str) -> list[str]:
    if not descriptions:
        return []
    examples = ", ".join(descriptions[:MAX_EXAMPLE_COUNT])
    if len(descriptions) > MAX_EXAMPLE_COUNT:
        examples += " and more"
    corrections = format_count(len(descriptions), "correction")
    return [f"{reason}. {corrections} remained only in {RECORD_FILE}: {examples}."]


def _is_shown(edit: TurnEdit, state: TranscriptState) -> bool:
    turn = state.turns_by_key.get(edit.turn_key)
    if turn is None or turn.is_deleted:
        return False
    if edit.field == "speaker_id":
        return turn.speaker == state.get_speaker_name(str(edit.value))
    return bool(getattr(turn, edit.field) == edit.value)


def describe_conflicts(
    document_name: str,
    edits: Sequence[TurnEdit],
    baseline: TranscriptState,
    before: TranscriptState,
    after: TranscriptState,
) -> list[str]:
    """Return warnings for the `edits` of a document that met another change of the same field.

    Args:
        document_name: The file that the edits were read from.
        edits: The new edits.
        baseline: What the document's author saw.
        before: The state without the edits.
        after: The state with them.
    """
    descriptions = []
    for edit in edits:
        if edit.field not in TYPED_FIELDS:
            continue
        other_edit = before.get_edit(edit.turn_key, edit.field)
        is_concurrent = other_edit != baseline.get_edit(edit.turn_key, edit.field)
        if not _is_shown(edit, after):
            if edit.turn_key in baseline.turns_by_key:
                descriptions.append(_describe_edit(edit, baseline))
        elif other_edit and is_concurrent and not _is_shown(other_edit, after):
            descriptions.append(_describe_edit(other_edit, before))
    reason = f"{document_name} and another file change the same turn, and the later change counts"
    return _summarize(descriptions, reason)


def describe_suspended_edits(before: TranscriptState, after: TranscriptState) -> list[str]:
    """Return warnings for the corrections of `before` that do not apply to the new source."""
    descriptions = []
    for turn in before.turns:
        for edit in before.turn_edits.get(turn.key, {}).values():
            if edit.field in TYPED_FIELDS and edit.value and not _is_shown(edit, after):
                descriptions.append(_describe_edit(edit, before))
    reason = "The source transcript has changed in corrected turns, until you use the earlier one"
    warnings = _summarize(descriptions, reason)
    is_rediarized = before.source.speaker_scope != after.source.speaker_scope
    if is_rediarized and set(before.list_renamed_speaker_ids()) - set(
        after.list_renamed_speaker_ids()
    ):
        warnings.append("The speakers have changed, so name them again in speakers.csv.")
    return warnings
