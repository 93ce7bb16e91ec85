"""Computes the corrected turns from a sequence of revisions."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from merc.inference.corrections.record import (
    ID_LENGTH,
    Revision,
    Source,
    SpeakerEdit,
    TurnEdit,
    TurnField,
)
from merc.io.digests import compute_digest
from merc.transcripts.turns import Turn

NO_ANCHOR = ""  # the anchor key of a turn that was inserted into an empty source


@dataclass(frozen=True)
class CorrectedTurn(Turn):
    key: str = ""
    speaker_id: str = ""
    corrected_label: str | None = None
    is_deleted: bool = False


def make_speaker_id(scope: str, name: str | None) -> str:
    """Return an id that also holds the speaker's name before any rename."""
    return f"{scope}:{name or ''}"


def compute_text_fingerprint(turn: Turn) -> str:
    return compute_digest(turn.text)[:ID_LENGTH]


def compute_span_fingerprint(turn: Turn) -> str:
    """Return a hash of the turn's times and text."""
    end = None if turn.end is None else round(1000 * turn.end)
    return compute_digest([round(1000 * turn.start), end, turn.text])[:ID_LENGTH]


class TranscriptState:
    """The last source of `revisions`, with the edits that apply to it."""

    def __init__(self, revisions: Sequence[Revision]) -> None:
        sources = [revision.source for revision in revisions if revision.source]
        self.source = sources[-1] if sources else Source()
        self.max_timestamp_ms = 0
        self._speaker_edits: dict[str, SpeakerEdit] = {}
        self.turn_edits: dict[str, dict[TurnField, TurnEdit]] = defaultdict(dict)
        # The sort is stable, so the later revision decides between equal timestamps.
        speaker_edits = [edit for revision in revisions for edit in revision.speaker_edits]
        for speaker_edit in sorted(speaker_edits, key=lambda edit: edit.timestamp_ms):
            self._speaker_edits[speaker_edit.speaker_id] = speaker_edit
            self.max_timestamp_ms = speaker_edit.timestamp_ms
        turn_edits = [edit for revision in revisions for edit in revision.turn_edits]
        for edit in sorted(turn_edits, key=lambda edit: edit.timestamp_ms):
            self.max_timestamp_ms = max(self.max_timestamp_ms, edit.timestamp_ms)
            if self._is_applicable(edit):
                self.turn_edits[edit.turn_key][edit.field] = edit

    def _is_applicable(self, edit: TurnEdit) -> bool:
        if edit.field == "anchor_key" and edit.value == NO_ANCHOR:
            return not self.source.turns
        if edit.source_fingerprint is None:
            return True
        key = str(edit.value) if edit.field == "anchor_key" else edit.turn_key
        turn = self.source.turns.get(key)
        return turn is not None and edit.source_fingerprint in (
            compute_text_fingerprint(turn),
            compute_span_fingerprint(turn),
            self.get_source_speaker_id(key),
        )

    def get_source_speaker_id(self, key: str) -> str | None:
        """Return the speaker id that the source gives a turn, or None for an inserted turn."""
        turn = self.source.turns.get(key)
        return None if turn is None else make_speaker_id(self.source.speaker_scope, turn.speaker)

    def get_speaker_name(self, speaker_id: str) -> str | None:
        edit = self._speaker_edits.get(speaker_id)
        name = edit.name if edit else speaker_id.partition(":")[2]
        return name or None

    def collect_speaker_names(self) -> dict[str, str | None]:
        """Return the names by speaker id. Speakers who have a turn come first."""
        speaker_ids = [turn.speaker_id for turn in [*self.turns, *self.turns_by_key.values()]]
        scope = self.source.speaker_scope
        speaker_ids += [make_speaker_id(scope, turn.speaker) for turn in self.source.turns.values()]
        return {key: self.get_speaker_name(key) for key in dict.fromkeys(speaker_ids)}

    def get_edit(self, key: str, field: TurnField) -> TurnEdit | None:
        return self.turn_edits.get(key, {}).get(field)

    def list_renamed_speaker_ids(self) -> list[str]:
        """Return the ids of the renamed speakers that have a turn."""
        speaker_ids = dict.fromkeys(turn.speaker_id for turn in self.turns)
        return [speaker_id for speaker_id in speaker_ids if speaker_id in self._speaker_edits]

    def _build_turn(self, key: str) -> CorrectedTurn:
        values: dict[str, Any] = dict(vars(self.source.turns.get(key) or Turn(0.0, None, None)))
        values["speaker_id"] = make_speaker_id(self.source.speaker_scope, values["speaker"])
        for field, edit in self.turn_edits.get(key, {}).items():
            if field != "anchor_key":
                values[field] = edit.value
        values["speaker"] = self.get_speaker_name(values["speaker_id"])
        return CorrectedTurn(key=key, **values)

    @cached_property
    def turns_by_key(self) -> dict[str, CorrectedTurn]:
        """The source's turns and then the inserted ones, deleted turns included."""
        inserted_keys = [key for key, edits in self.turn_edits.items() if "anchor_key" in edits]
        return {key: self._build_turn(key) for key in [*self.source.turns, *inserted_keys]}

    @cached_property
    def turns(self) -> list[CorrectedTurn]:
        """The turns that are not deleted, in time order."""
        return _sort_existing_turns(self.turns_by_key.values())

    def assign_utterance_ids(self, dialogue: str) -> list[CorrectedTurn]:
        """Return `turns`, each with the source's id or a number that no correction changes."""
        used_ids = {turn.id for turn in self.turns_by_key.values()}
        turns = []
        for index, turn in enumerate(self.turns_by_key.values()):
            utterance_id = turn.id
            if utterance_id is None:
                utterance_id = f"{dialogue}_{index}"
                while utterance_id in used_ids:
                    utterance_id += "+"
            turns.append(replace(turn, id=utterance_id))
        return _sort_existing_turns(turns)


def _sort_existing_turns(turns: Iterable[CorrectedTurn]) -> list[CorrectedTurn]:
    return sorted((turn for turn in turns if not turn.is_deleted), key=lambda turn: turn.start)
