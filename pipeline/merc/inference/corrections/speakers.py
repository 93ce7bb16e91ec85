"""speakers.csv: writes each speaker's talk time and emotions, and reads the user's renames."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

from merc.inference.corrections.documents import DocumentEditor, get_modification_time_ms
from merc.inference.corrections.record import CorrectionRecord
from merc.inference.corrections.state import TranscriptState
from merc.inference.predictor import Predictions
from merc.io.spreadsheets import to_csv
from merc.io.tabular import Row, read_rows
from merc.settings import Seconds
from merc.transcripts.turns import Turn, collapse_whitespace

SPEAKERS_FILE = "speakers.csv"
RENAME_COLUMN = "rename_to"
ROW_ID_COLUMN = "row_id"  # as in speaker-2-1a2b3c4d: the row number and the revision id


def _list_speaker_names(turns: Sequence[Turn]) -> list[str]:
    return list(dict.fromkeys(turn.speaker or "" for turn in turns))


def _make_row_id(index: int, revision_id: str) -> str:
    return f"speaker-{index + 1}-{revision_id}"


def format_speakers(
    turns: Sequence[Turn], predictions: Predictions, duration: Seconds, revision_id: str
) -> str:
    """Return one row per speaker, in order of first turn. Fractions are of time."""
    labels = predictions.all_labels
    turn_counts = Counter(turn.speaker or "" for turn in turns)
    corrected_counts = Counter(r["speaker"] or "" for r in predictions.rows if r["corrected_label"])
    seconds: dict[str, dict[str | None, Seconds]] = defaultdict(lambda: defaultdict(float))
    for turn, emotion in zip(turns, predictions.final_labels, strict=True):
        seconds[turn.speaker or ""][emotion] += turn.resolve_end(duration) - turn.start
    total_seconds = sum(sum(by_emotion.values()) for by_emotion in seconds.values())

    def divide(part: Seconds, total: Seconds) -> float | None:
        return round(part / total, 4) if total else None

    header = ["speaker", RENAME_COLUMN, "turns", "seconds", "share"]
    header += [f"share_{label}" for label in labels]
    rows: list[list[object]] = [[*header, "corrected_turns", ROW_ID_COLUMN]]
    for index, name in enumerate(_list_speaker_names(turns)):
        speaker_seconds = sum(seconds[name].values())
        labelled_seconds = sum(seconds[name][label] for label in labels)
        row: list[object] = [name, None, turn_counts[name], round(speaker_seconds, 3)]
        row.append(divide(speaker_seconds, total_seconds))
        row += [divide(seconds[name][label], labelled_seconds) for label in labels]
        rows.append([*row, corrected_counts[name], _make_row_id(index, revision_id)])
    return to_csv(rows)


def _identify_rows(rows: Sequence[Row], written_names: list[str], revision_id: str) -> list[str]:
    """Return the name that each row was written with: by its row id, name or position."""
    names_by_id = {_make_row_id(i, revision_id): name for i, name in enumerate(written_names)}
    typed_names = [row.get("speaker") or "" for row in rows]
    names = []
    for index, row in enumerate(rows):
        row_id = (row.get(ROW_ID_COLUMN) or "").lower()
        if row_id in names_by_id:
            name = names_by_id[row_id]
        elif typed_names[index] in written_names:
            name = typed_names[index]
        elif len(rows) == len(written_names) and written_names[index] not in typed_names:
            name = written_names[index]
        else:
            raise row.create_error(
                f"there is no speaker {typed_names[index]!r}. Put a new name in {RENAME_COLUMN}."
            )
        if name in names:
            raise row.create_error(f"the speaker {name!r} has two rows. Delete one of them.")
        names.append(name)
    return names


def apply_speaker_edits(record: CorrectionRecord, path: Path) -> list[str]:
    """Append the renames typed in speakers.csv since it was last read, and return warnings."""
    fallback_history = record.find_history(record.speakers_revision_id)
    if fallback_history is None or not TranscriptState(fallback_history).turns:
        return []
    rows = read_rows(path, ["speaker"])
    revision_id = (rows[0].get(ROW_ID_COLUMN) or "").rpartition("-")[2].lower()
    history = record.find_history(revision_id) or fallback_history
    document_id = f"{SPEAKERS_FILE}@{history[-1].id}"
    editor = DocumentEditor(record, document_id, history, get_modification_time_ms(path))

    written_turns = TranscriptState(history).turns
    speaker_ids: dict[str, dict[str, None]] = defaultdict(dict)
    for turn in written_turns:
        speaker_ids[turn.speaker or ""][turn.speaker_id] = None
    written_names = _identify_rows(rows, _list_speaker_names(written_turns), history[-1].id)
    for row, written_name in zip(rows, written_names, strict=True):
        name = collapse_whitespace(row.get(RENAME_COLUMN) or row.get("speaker") or written_name)
        for speaker_id in speaker_ids[written_name]:
            if name != collapse_whitespace(editor.baseline.get_speaker_name(speaker_id)):
                editor.rename_speaker(speaker_id, name)
    return editor.commit(SPEAKERS_FILE)
