"""Reads a user's manifest, which is a table with one row per utterance."""

import difflib
import os
import re
from collections import Counter
from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from pathlib import Path

from merc.corpora.columns import apply_column_map, list_source_columns
from merc.corpora.corpus import MANIFEST_COLUMNS, TIME_COLUMNS, Corpus, DataSettings, Utterance
from merc.corpora.labels import read_labels
from merc.corpora.name_normalization import (
    build_spelling_map,
    normalize_unicode,
    resolve_unicode_path,
)
from merc.corpora.regions import parse_region
from merc.corpora.spans import compute_chronological_order, fill_missing_times, validate_time_unit
from merc.corpora.split_files import SPLIT_ALIASES
from merc.corpora.times import TimeReader
from merc.errors import UserError
from merc.io.tables import read_header
from merc.io.tabular import TABLE_SUFFIXES, Row, normalize_column_name, read_text
from merc.media.channel import Channel
from merc.settings import Split

NOTICE_FILE = "NOTICE.txt"
PAGE_STATE_COLUMN = "page_state"
# The additional columns of a manifest that was saved from the timeline page.
TIMELINE_PAGE_COLUMNS = ("language", "model_label", PAGE_STATE_COLUMN)
TOTAL_CAPTION = re.compile(
    r"(?:grand |sub-?)?(?:totals?|sum|summe|gesamt|totale?|average)\b.{0,20}", re.IGNORECASE
)


def read_split(row: Row, column: str) -> Split | None:
    """Return the split that `column` names under any of its aliases, or None if it is empty."""
    text = row.get(column)
    if text is None:
        return None
    if text.lower() not in SPLIT_ALIASES:
        raise row.create_error(f"{column} is {text!r}: expected train, dev or test.")
    return SPLIT_ALIASES[text.lower()]


def is_saved_by_timeline_page(rows: list[Row]) -> bool:
    """Return whether the timeline page saved `rows`, so that their labels are corrections."""
    return any("model_label" in row.cells for row in rows)


def list_manifest_candidates(directory: Path) -> list[Path]:
    """Return the tables in `directory` that may be the user's manifest, without merc's outputs."""
    tables = []
    for path in sorted(directory.iterdir()):
        if path.name.startswith((".", "~")) or path.suffix.lower() not in TABLE_SUFFIXES:
            continue
        is_written_by_merc = path.suffix == ".parquet" and read_header(path)
        if not is_written_by_merc:
            tables.append(path)
    manifests = [path for path in tables if path.stem.lower() == "manifest"]
    return manifests or [path for path in tables if not path.stem.startswith("predictions")]


def find_manifest(root: Path) -> Path:
    """Return the only manifest in the directory `root`, or `root` if it is not a directory."""
    if not root.is_dir():
        return root
    candidates = list_manifest_candidates(root)
    if len(candidates) != 1:
        names = ", ".join(path.name for path in candidates)
        contents = f"several tables ({names})" if candidates else "no manifest.csv"
        raise UserError(
            f"{root} contains {contents}. Specify the manifest file, with {{split}} in its path if "
            "there is one file per split."
        )
    return candidates[0]


def read_notice(manifest_path: Path) -> str | None:
    """Return the NOTICE.txt in the manifest's directory as one line, or None if there is none."""
    path = manifest_path.with_name(NOTICE_FILE)
    if not path.is_file():
        return None
    return " ".join(read_text(path).split())


def resolve_media_path(row: Row, column: str) -> str | None:
    """Return the path in `column`, resolved against the table's directory, or None if empty."""
    text = row.get(column)
    if text is None:
        return None
    if "\0" in text:
        raise row.create_error(f"{column} is {text!r}, but a path cannot contain a NUL character.")
    if "\\" in text and not (row.path.parent / text).exists():
        text = text.replace("\\", "/")  # a Windows path
    path = os.path.join(row.path.parent, os.path.expanduser(text))  # noqa: PTH111, PTH118
    return resolve_unicode_path(os.path.normpath(path))


def _reject_summary_row(row: Row, is_last_row: bool) -> None:
    """Reject a comment or a row of totals, which has a caption and numbers instead of text."""
    cells = {column: cell.strip() for column, cell in row.cells.items() if cell.strip()}
    word_columns = [column for column, cell in cells.items() if any(map(str.isalpha, cell))]
    captions = [
        cells[column]
        for column in word_columns
        if column != "text" and TOTAL_CAPTION.fullmatch(cells[column])
    ]
    has_path = "media" in word_columns or "audio" in word_columns
    hint = "Delete comments and totals below the header."
    if captions and not has_path and (is_last_row or "text" not in word_columns):
        raise row.create_error(f"{captions[0]!r} is not an utterance. {hint}")
    if cells.keys() & MANIFEST_COLUMNS == {"dialogue"} and len(set(cells.values())) == 1:
        raise row.create_error(f"it contains only {cells['dialogue']!r}. {hint}")


def _parse_utterance(row: Row, time_reader: TimeReader) -> Utterance:
    start, end, audio_start, audio_end = (time_reader.read(row, column) for column in TIME_COLUMNS)
    for span_start, span_end in ((start, end), (audio_start, audio_end)):
        if span_start is not None and span_end is not None and span_end < span_start:
            raise row.create_error(
                f"it ends at {span_end:g} s, before its start at {span_start:g} s."
            )
    for column, parse in (("face_region", parse_region), ("audio_channel", Channel.from_name)):
        try:
            parse(row.get(column))
        except ValueError as error:
            raise row.create_error(f"{column} is {row.get(column)!r}: {error}.") from None
    return Utterance(
        id=row.get_raw("id") or "",
        dialogue=row.require("dialogue"),
        speaker=row.get("speaker"),
        start=start,
        end=end,
        text=row.get_raw("text"),
        media=resolve_media_path(row, "media"),
        audio=resolve_media_path(row, "audio"),
        audio_start=audio_start,
        audio_end=audio_end,
        face_region=row.get("face_region"),
        split=read_split(row, "split"),
        audio_channel=Channel.from_name(row.get("audio_channel")).name,
    )


def _canonicalize_names(utterances: list[Utterance]) -> list[Utterance]:
    """Unify the spellings of each speaker and each dialogue. Dialogue names are case-sensitive."""
    speakers = build_spelling_map(row.speaker for row in utterances)
    dialogues = build_spelling_map((row.dialogue for row in utterances), normalize_unicode)
    return [
        replace(row, speaker=speakers[row.speaker], dialogue=str(dialogues[row.dialogue]))
        for row in utterances
    ]


def _fill_missing_ids(utterances: list[Utterance]) -> list[Utterance]:
    """Give each utterance without an id the id DIALOGUE_INDEX, with its index in the dialogue."""
    next_indices: Counter[str] = Counter()
    result = []
    for utterance in utterances:
        dialogue = utterance.dialogue
        if not utterance.id:
            utterance = replace(utterance, id=f"{dialogue}_{next_indices[dialogue]}")
        next_indices[dialogue] += 1
        result.append(utterance)
    return result


def read_utterances(
    rows: list[Row], recording: Path | None = None
) -> tuple[list[Row], list[Utterance]]:
    """Parse `rows` into utterances without labels.

    Args:
        rows: The rows of one table, with a manifest's columns.
        recording: The media file, if the table is its transcript. It overrides the columns
            `dialogue` and `media`, so that all rows form one dialogue.

    Returns:
        The rows in chronological order, and the utterance of each.
    """
    time_reader = TimeReader(rows, TIME_COLUMNS)
    utterances = []
    for row in rows:
        _reject_summary_row(row, is_last_row=row is rows[-1])
        if recording:
            overrides = {"dialogue": recording.name, "media": str(recording)}
            row = replace(row, cells=row.cells | overrides)
        utterances.append(_parse_utterance(row, time_reader))
    utterances = fill_missing_times(_canonicalize_names(utterances))
    validate_time_unit(rows, utterances)
    order = compute_chronological_order(rows, utterances)
    sorted_rows = [rows[index] for index in order]
    sorted_utterances = [utterances[index] for index in order]
    return sorted_rows, _fill_missing_ids(sorted_utterances)


def validate_ids_and_splits(
    rows: list[Row], utterances: list[Utterance], require_single_split: bool = True
) -> dict[str, Split]:
    """Reject duplicate ids, and return the first split of each dialogue that has one.

    Args:
        rows: The source row of each utterance, for error messages.
        utterances: The utterances to check.
        require_single_split: Whether to reject a dialogue that has rows in two splits.
    """
    rows_by_id: dict[str, Row] = {}
    splits_by_dialogue: dict[str, Split] = {}
    for row, utterance in zip(rows, utterances, strict=True):
        first_row = rows_by_id.setdefault(utterance.id, row)
        if first_row is not row:
            location = f"row {first_row.number}"
            if first_row.path != row.path:
                location += f" of {first_row.path}"
            raise row.create_error(f"the id {utterance.id!r} is also in {location}.")
        if not utterance.split:
            continue
        first_split = splits_by_dialogue.setdefault(utterance.dialogue, utterance.split)
        if require_single_split and first_split != utterance.split:
            raise row.create_error(
                f"dialogue {utterance.dialogue!r} is in both {first_split} and {utterance.split}. "
                "A dialogue belongs to one split; give different dialogues different names."
            )
    return splits_by_dialogue


def _fill_missing_splits(
    rows: list[Row], utterances: list[Utterance], settings: DataSettings
) -> tuple[list[Utterance], tuple[Split, ...]]:
    """Give each row its dialogue's split or train, and also return the splits to be drawn."""
    splits_by_dialogue = validate_ids_and_splits(rows, utterances, settings.split_by == "dialogue")
    for row, utterance in zip(rows, utterances, strict=True):
        if splits_by_dialogue and utterance.label and utterance.dialogue not in splits_by_dialogue:
            raise row.create_error(
                f"dialogue {utterance.dialogue!r} has no split, but other dialogues have one. Set "
                "the split of all dialogues or of none."
            )
    utterances = [
        replace(row, split=row.split or splits_by_dialogue.get(row.dialogue, "train"))
        for row in utterances
    ]
    if any(utterance.split == "dev" for utterance in utterances):
        return utterances, ()
    if splits_by_dialogue:
        return utterances, ("dev",)
    return utterances, ("dev", "test")


def _list_unused_column_warnings(rows: list[Row], settings: DataSettings) -> list[str]:
    table_columns = list(rows[0].cells)
    used_columns = [
        *MANIFEST_COLUMNS,
        *list_source_columns(settings.columns or {}),
        normalize_column_name(settings.split_by),
    ]
    if is_saved_by_timeline_page(rows):
        used_columns += TIMELINE_PAGE_COLUMNS
    absent_columns = [column for column in MANIFEST_COLUMNS if column not in table_columns]
    warnings = []
    for column in table_columns:
        if column and column not in used_columns:
            warning = f"The column {column!r} is not used."
            suggestions = difflib.get_close_matches(column, absent_columns, n=1, cutoff=0.6)
            if suggestions:
                warning += f" Is it {suggestions[0]!r}?"
            warnings.append(warning)
    return warnings


def _prefix_reused_dialogue_names(utterances: list[Utterance]) -> tuple[list[Utterance], list[str]]:
    """Prefix dialogue names with the split if the numbering restarts in each split's file.

    Dialogues with the same name and the same recording are one dialogue, so nothing is renamed.

    Returns:
        The utterances, and a warning if they were renamed.
    """

    def is_reused_across_splits(get_key: Callable[[Utterance], Hashable]) -> bool:
        key_split_pairs = {(get_key(row), row.split) for row in utterances}
        return len(key_split_pairs) > len({get_key(row) for row in utterances})

    if not is_reused_across_splits(lambda row: row.dialogue):
        return utterances, []
    if is_reused_across_splits(lambda row: (row.dialogue, row.media or row.audio or row)):
        return utterances, []
    are_ids_reused = is_reused_across_splits(lambda row: row.id)
    renamed_utterances = [
        replace(
            row,
            dialogue=f"{row.split}_{row.dialogue}",
            id=f"{row.split}_{row.id}" if are_ids_reused else row.id,
        )
        for row in utterances
    ]
    warning = "The files reuse dialogue names, so each name gets a prefix, as in train_NAME."
    return renamed_utterances, [warning]


def _concatenate_tables(
    tables: Mapping[Split | None, list[Row]], settings: DataSettings
) -> tuple[list[Row], list[Utterance]]:
    rows = []
    utterances = []
    for file_split, table in tables.items():
        mapped_rows = apply_column_map(table, settings.columns or {}, file_split)
        table_rows, table_utterances = read_utterances(mapped_rows)
        for row, utterance in zip(table_rows, table_utterances, strict=True):
            if file_split:
                if utterance.split not in (None, file_split):
                    raise row.create_error(
                        f"split is {utterance.split}, but this file is the {file_split} split."
                    )
                utterance = replace(utterance, split=file_split)
            rows.append(row)
            utterances.append(utterance)
    return rows, utterances


def build_corpus(tables: Mapping[Split | None, list[Row]], settings: DataSettings) -> Corpus:
    """Validate a manifest's rows and build the corpus, without drawing its missing splits.

    Args:
        tables: The rows of each split's file, or of a single file under the key None.
        settings: The `data` section.
    """
    rows, utterances = _concatenate_tables(tables, settings)
    naming_warnings: list[str] = []
    if len(tables) > 1:
        utterances, naming_warnings = _prefix_reused_dialogue_names(utterances)
    if not settings.tabled and not any(row.text or row.media or row.audio for row in utterances):
        raise UserError(
            f"{rows[0].path} has neither text nor media. Its columns are: "
            f"{', '.join(rows[0].cells)}. Map your column names in data.columns."
        )
    labels, label_warnings = read_labels(rows)
    speakers = build_spelling_map(utterance.speaker for utterance in utterances)
    utterances = [
        replace(utterance, label=label, speaker=speakers[utterance.speaker])
        for utterance, label in zip(utterances, labels, strict=True)
    ]
    utterances, splits_to_draw = _fill_missing_splits(rows, utterances, settings)
    return Corpus(
        settings.corpus,
        utterances,
        sorted(set(filter(None, labels)), key=str.casefold),
        notice=read_notice(rows[0].path),
        warnings=naming_warnings + label_warnings + _list_unused_column_warnings(rows, settings),
        cells={utterance.id: row.cells for utterance, row in zip(utterances, rows, strict=True)},
        splits_to_draw=splits_to_draw,
    )
