"""Turns an edited document into a revision, by a three-way comparison.

A document is one copy of transcript.vtt, speakers.csv or a saved manifest. It names the revision
that it was written from. Its baseline is that revision plus the edits already read from the same
document, so only what was typed since then differs, and each edit is applied exactly once.
"""

from collections import defaultdict
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import count
from pathlib import Path

from merc.corpora.name_normalization import casefold_name
from merc.inference.corrections.conflicts import describe_conflicts
from merc.inference.corrections.matching import TurnMatcher
from merc.inference.corrections.record import (
    ID_LENGTH,
    CorrectionRecord,
    FieldValue,
    Revision,
    SpeakerEdit,
    TurnEdit,
    TurnField,
)
from merc.inference.corrections.state import (
    NO_ANCHOR,
    CorrectedTurn,
    TranscriptState,
    compute_span_fingerprint,
    compute_text_fingerprint,
    make_speaker_id,
)
from merc.io.digests import compute_digest
from merc.transcripts.turns import collapse_whitespace

SPEAKER_FIELDS: tuple[TurnField, ...] = ("face_region", "audio_channel")
INHERITED_FIELDS: tuple[TurnField, ...] = ("label", "language", *SPEAKER_FIELDS)


@dataclass(frozen=True)
class DocumentTurn:
    """One turn as a document has it."""

    turn: CorrectedTurn  # its key is the one that the document claims, or empty
    timestamps_ms: Mapping[str, int] = field(default_factory=dict)  # by field, from the page


def get_modification_time_ms(path: Path) -> int:
    return path.stat().st_mtime_ns // 10**6


def make_turn_key(content: object, used_keys: Container[str]) -> str:
    """Return an unused key that is a hash of `content`, so equal sources get equal keys."""
    keys = (compute_digest([content, attempt])[:ID_LENGTH] for attempt in count())
    return next(key for key in keys if key not in used_keys)


def _fold_name(name: str | None) -> str:
    return casefold_name(collapse_whitespace(name))


class DocumentEditor:
    """Collects the edits of one document, and appends them to `record`.

    Args:
        record: The record to append to.
        document_id: Identifies the document across runs.
        history: The revisions that the document was written from.
        modified_at_ms: The timestamp of edits that have none of their own.
    """

    def __init__(
        self,
        record: CorrectionRecord,
        document_id: str,
        history: Sequence[Revision],
        modified_at_ms: int,
    ) -> None:
        self._record = record
        self._document_id = document_id
        self.base_revision_id = history[-1].id
        self.baseline = TranscriptState([*history, *record.list_document_revisions(document_id)])
        self._current = TranscriptState(record.revisions)
        self._timestamp_ms = max(modified_at_ms, self.baseline.max_timestamp_ms + 1)
        self._turn_edits: list[TurnEdit] = []
        self._speaker_edits: list[SpeakerEdit] = []

    def commit(self, document_name: str) -> list[str]:
        """Append the collected edits as a revision, and return warnings about conflicts."""
        if not self._turn_edits and not self._speaker_edits:
            return []
        self._record.append_revision(
            self._document_id, turn_edits=self._turn_edits, speaker_edits=self._speaker_edits
        )
        result = TranscriptState(self._record.revisions)
        return describe_conflicts(
            document_name, self._turn_edits, self.baseline, self._current, result
        )

    def rename_speaker(self, speaker_id: str, name: str, timestamp_ms: int | None = None) -> None:
        timestamp_ms = timestamp_ms or self._timestamp_ms
        edit = SpeakerEdit(speaker_id=speaker_id, name=name, timestamp_ms=timestamp_ms)
        self._speaker_edits.append(edit)

    def rename_speakers(self, new_names: Mapping[str, str]) -> None:
        """Rename the baseline's speakers whose case-folded names are keys of `new_names`."""
        names = {turn.speaker_id: turn.speaker or "" for turn in self.baseline.turns}
        for speaker_id, name in names.items():
            if casefold_name(name) in new_names:
                self.rename_speaker(speaker_id, new_names[casefold_name(name)])

    def compare_turns(
        self, document_turns: Sequence[DocumentTurn], fields: Sequence[TurnField] = ()
    ) -> None:
        """Collect the differences between `document_turns` and the baseline.

        Args:
            document_turns: All turns of the document. A baseline turn that is absent is deleted.
            fields: What the document holds besides times, text and speaker.
        """
        old_turns = self.baseline.turns_by_key
        matcher = TurnMatcher(
            old_turns,
            [entry.turn for entry in document_turns],
            [entry.turn.key or None for entry in document_turns],
            self._record.duration,
            dict.fromkeys(key for key, turn in old_turns.items() if turn.is_deleted),
        )
        used_keys = {*old_turns, *self._record.collect_turn_keys()}
        document_keys = set(old_turns)
        matched_turns = {key: document_turns[index].turn for index, key in matcher.keys.items()}
        for index, entry in enumerate(document_turns):
            if index in matcher.keys:
                old_turn = old_turns[matcher.keys[index]]
                self._compare_turn(old_turn, entry, fields)
                if "corrected_label" not in fields:
                    self._inherit_label(old_turn.key, matcher.list_merged_keys(index))
                continue
            key = entry.turn.key
            if not key or key in document_keys:
                key = make_turn_key(compute_span_fingerprint(entry.turn), used_keys)
            used_keys.add(key)
            document_keys.add(key)
            parent_key = matcher.find_split_parent(index)
            self._insert_turn(key, entry, fields, parent_key, matcher.find_nearest_key(index))
            if parent_key and "corrected_label" not in fields:
                self._divide_label(parent_key, matched_turns[parent_key], key, entry.turn)
        for turn in self.baseline.turns:
            if turn.key not in matched_turns:
                self._add_edit(turn.key, "is_deleted", True)

    def _add_edit(
        self,
        key: str,
        field_name: TurnField,
        value: FieldValue,
        timestamp_ms: int | None = None,
        is_retimed: bool = False,
    ) -> None:
        """Add an edit that yields to a later change of the same thing in the source."""
        source_turn = self.baseline.source.turns.get(key)
        if field_name == "anchor_key" and value != NO_ANCHOR:
            fingerprint = compute_span_fingerprint(self.baseline.source.turns[str(value)])
        elif source_turn is None or field_name == "corrected_label":
            fingerprint = None
        elif field_name in ("speaker_id", *SPEAKER_FIELDS):
            fingerprint = self.baseline.get_source_speaker_id(key)
        elif field_name == "text" and not is_retimed:
            fingerprint = compute_text_fingerprint(source_turn)
        else:
            fingerprint = compute_span_fingerprint(source_turn)
        edit = TurnEdit(
            turn_key=key,
            field=field_name,
            value=value,
            timestamp_ms=timestamp_ms or self._timestamp_ms,
            source_fingerprint=fingerprint,
        )
        self._turn_edits.append(edit)

    def _get_new_page_timestamp(self, key: str, entry: DocumentTurn, name: TurnField) -> int | None:
        """Return the timestamp of the page's edit of a field, unless the baseline has that edit."""
        timestamp_ms = entry.timestamps_ms.get(name)
        known_edit = self.baseline.get_edit(key, name)
        if timestamp_ms and known_edit and timestamp_ms <= known_edit.timestamp_ms:
            return None
        return timestamp_ms

    def _compare_turn(
        self, old_turn: CorrectedTurn, entry: DocumentTurn, fields: Sequence[TurnField]
    ) -> None:
        key, turn, duration = old_turn.key, entry.turn, self._record.duration
        if old_turn.is_deleted:
            self._add_edit(key, "is_deleted", False)
        is_start_changed = round(1000 * turn.start) != round(1000 * old_turn.start)
        if is_start_changed:
            self._add_edit(key, "start", float(turn.start))
        old_end, new_end = old_turn.resolve_end(duration), turn.resolve_end(duration)
        is_end_changed = round(1000 * new_end) != round(1000 * old_end)
        if is_end_changed:
            self._add_edit(key, "end", None if turn.end is None else float(turn.end))
        is_retimed = is_start_changed or is_end_changed or bool(self.baseline.get_edit(key, "end"))

        is_reassigned = self._compare_speaker(old_turn, entry)
        compared_fields: list[TurnField] = ["text", *fields]
        for name in compared_fields:
            if is_reassigned and name in SPEAKER_FIELDS:
                continue
            old_value, value = getattr(old_turn, name), getattr(turn, name)
            is_changed = collapse_whitespace(old_value) != collapse_whitespace(value)
            if name == "corrected_label":  # the page shows the model's spelling
                is_changed = casefold_name(old_value or "") != casefold_name(value or "")
            timestamp_ms = self._get_new_page_timestamp(key, entry, name)
            if is_changed or timestamp_ms:
                self._add_edit(key, name, value, timestamp_ms, is_retimed)

    @cached_property
    def _speaker_ids(self) -> dict[str, str]:
        """The baseline's speaker ids, by case-folded name."""
        speaker_ids: dict[str, str] = {}
        for speaker_id, name in self.baseline.collect_speaker_names().items():
            speaker_ids.setdefault(_fold_name(name), speaker_id)
        return speaker_ids

    @cached_property
    def _speaker_values(self) -> dict[str, dict[TurnField, FieldValue]]:
        """The face region and channel on which a speaker's turns agree, by case-folded name."""
        turns_by_speaker = defaultdict(list)
        for turn in self.baseline.turns_by_key.values():
            turns_by_speaker[_fold_name(turn.speaker)].append(turn)
        speaker_values: dict[str, dict[TurnField, FieldValue]] = defaultdict(dict)
        for name, turns in turns_by_speaker.items():
            for field_name in SPEAKER_FIELDS:
                values = {getattr(turn, field_name) for turn in turns}
                speaker_values[name][field_name] = values.pop() if len(values) == 1 else None
        return speaker_values

    def _compare_speaker(self, old_turn: CorrectedTurn, entry: DocumentTurn) -> bool:
        """Collect a change of the turn's speaker, and return whether there is one."""
        key, name = old_turn.key, collapse_whitespace(entry.turn.speaker)
        timestamp_ms = self._get_new_page_timestamp(key, entry, "speaker_id")
        if name == collapse_whitespace(old_turn.speaker) and not timestamp_ms:
            return False
        source_id = self.baseline.get_source_speaker_id(key)
        source_name = source_id and self.baseline.get_speaker_name(source_id)
        if old_turn.speaker_id and casefold_name(name) == _fold_name(old_turn.speaker):
            speaker_id = old_turn.speaker_id
            values = {field_name: getattr(old_turn, field_name) for field_name in SPEAKER_FIELDS}
            self._respell_speaker(speaker_id, name, timestamp_ms)
        elif source_id and casefold_name(name) == _fold_name(source_name):
            speaker_id = source_id
            source_turn = self.baseline.source.turns[key]
            values = {field_name: getattr(source_turn, field_name) for field_name in SPEAKER_FIELDS}
        else:
            new_id = make_speaker_id(self.base_revision_id, name)
            speaker_id = self._speaker_ids.setdefault(casefold_name(name), new_id)
            values = self._speaker_values.get(casefold_name(name), {})
        self._add_edit(key, "speaker_id", speaker_id, timestamp_ms)
        for field_name, value in values.items():
            if value != getattr(old_turn, field_name) or self._current.get_edit(key, field_name):
                self._add_edit(key, field_name, value, timestamp_ms)
        return True

    def _respell_speaker(self, speaker_id: str, name: str, timestamp_ms: int | None) -> None:
        """Names that differ only in case are one speaker, so a new spelling is a rename."""
        current_name = collapse_whitespace(self._current.get_speaker_name(speaker_id))
        if name != current_name and casefold_name(name) == casefold_name(current_name):
            self.rename_speaker(speaker_id, name, timestamp_ms)

    def _insert_turn(
        self,
        key: str,
        entry: DocumentTurn,
        fields: Sequence[TurnField],
        parent_key: str | None,
        nearest_key: str | None,
    ) -> None:
        """Create turn `key`. A part of a split turn inherits from `parent_key`."""
        old_turns, turn = self.baseline.turns_by_key, entry.turn
        anchor_key = parent_key or nearest_key or next(iter(old_turns), NO_ANCHOR)
        anchor_edit = self.baseline.get_edit(anchor_key, "anchor_key")
        if anchor_edit and anchor_key not in self.baseline.source.turns:
            anchor_key = str(anchor_edit.value)
        self._add_edit(key, "anchor_key", anchor_key)
        self._add_edit(key, "start", float(turn.start))
        self._add_edit(key, "end", None if turn.end is None else float(turn.end))

        template = CorrectedTurn(turn.start, turn.end, None, key=key)
        if parent_key:
            parent = old_turns[parent_key]
            template = replace(parent, key=key, start=turn.start, end=turn.end, text=None, id=None)
            template = replace(template, corrected_label=None)
            self._add_edit(key, "speaker_id", parent.speaker_id)
            if _fold_name(parent.speaker) != _fold_name(turn.speaker):
                template = replace(template, label=None)
        elif nearest_key:
            template = replace(template, language=old_turns[nearest_key].language)
        for name in INHERITED_FIELDS:
            if getattr(template, name) is not None:
                self._add_edit(key, name, getattr(template, name))
        self._compare_turn(template, entry, fields)

    def _divide_label(
        self, parent_key: str, remainder: CorrectedTurn, key: str, part: CorrectedTurn
    ) -> None:
        """A label is about one person's speech, so it goes to the parts that keep the speaker."""
        speaker = _fold_name(self.baseline.turns_by_key[parent_key].speaker)
        if _fold_name(part.speaker) != speaker:
            return
        self._inherit_label(key, [parent_key])
        is_reassigned = _fold_name(remainder.speaker) != speaker
        if is_reassigned and self._current.get_edit(parent_key, "corrected_label"):
            self._add_edit(parent_key, "corrected_label", None)

    def _inherit_label(self, key: str, donor_keys: Sequence[str]) -> None:
        """Give turn `key` the first corrected label among `donor_keys`, unless it has one."""
        if not donor_keys:
            return
        for candidate_key in [key, *donor_keys]:
            edit = self._current.get_edit(candidate_key, "corrected_label")
            if edit and edit.value:
                if candidate_key != key:
                    self._add_edit(key, "corrected_label", edit.value)
                return
