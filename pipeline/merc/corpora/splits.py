"""Assigns utterances to splits or folds by a stratified group split on `data.split_by`."""

import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path, PurePath

import numpy as np

from merc.corpora.corpus import (
    PATH_COLUMNS,
    PUBLIC_CORPORA,
    Corpus,
    DataSettings,
    Utterance,
)
from merc.corpora.group_splits import Assignment, Group, LabelCounts, SplitDraw, draw_test_folds
from merc.corpora.name_normalization import build_spelling_map
from merc.corpora.segments import assign_segments, compute_row_keys
from merc.corpora.split_record import HashedAssignment, RecordedDraw, find_draw, hash_key
from merc.errors import UserError
from merc.io.tabular import normalize_column_name
from merc.settings import Split


def _read_column(corpus: Corpus, settings: DataSettings) -> list[str | None]:
    """Return each utterance's value in the column `data.split_by`."""
    rows = corpus.utterances
    column = normalize_column_name(settings.split_by)
    if column in PATH_COLUMNS:  # a group's name seeds the draw, so it must not be an absolute path
        paths = (getattr(row, column) for row in rows)
        return [path and os.path.relpath(path, settings.directory) for path in paths]
    if column in ("dialogue", "speaker", "id"):
        return [getattr(row, column) for row in rows]
    table_columns = dict.fromkeys(name for cells in corpus.cells.values() for name in cells)
    if column not in table_columns:
        names = ", ".join(filter(None, dict.fromkeys(["dialogue", "speaker", *table_columns])))
        raise UserError(
            f"data.split_by is {settings.split_by!r}, which is not a column. The columns are: "
            f"{names}."
        )
    values = [corpus.cells[row.id].get(column, "").strip() for row in rows]
    canonical_spellings = build_spelling_map(values)
    return [canonical_spellings.get(value) for value in values]


def _assign_groups(corpus: Corpus, settings: DataSettings) -> list[Group]:
    """Return each utterance's group.

    An unlabelled row without a value joins the group of its dialogue's first labelled row.
    """
    values = _read_column(corpus, settings)
    pairs = list(zip(corpus.utterances, values, strict=True))
    groups_by_dialogue: dict[str, Group] = {}
    for row, value in pairs:
        if not row.label:
            continue
        if not value:
            raise UserError(
                f"{settings.root}: {row.id!r} has a label but no {settings.split_by}, which "
                "data.split_by needs."
            )
        groups_by_dialogue.setdefault(row.dialogue, value)
    return [value or groups_by_dialogue.get(row.dialogue) for row, value in pairs]


def _count_labels(
    rows: Sequence[Utterance], groups: Sequence[Group], labels: list[str]
) -> LabelCounts:
    """Return the number of rows with each of `labels`, for each group that has a label."""
    counts: dict[Group, np.ndarray] = defaultdict(lambda: np.zeros(len(labels)))
    for row, group in zip(rows, groups, strict=True):
        if row.label:
            counts[group][labels.index(row.label)] += 1
    return dict(counts)


def _compute_fingerprints(rows: Sequence[Utterance]) -> set[str]:
    """Hash each row's text and clip separately, so that an edit of one leaves the other's hash."""
    fingerprints = set()
    for row in rows:
        path = row.media or row.audio
        if path:
            fingerprints.add(hash_key(row.dialogue, PurePath(path).stem, row.start))
        if row.text or not path:
            fingerprints.add(hash_key(row.dialogue, row.text or row.id))
    return fingerprints


def list_draw_keys(corpus: Corpus, settings: DataSettings) -> list[str]:
    """Return the `data` keys that decide the draw. There are none if nothing is drawn."""
    if settings.folds:
        return ["split_by", "split_seed", "folds", "dev_share"]
    if corpus.splits_to_draw:
        return ["split_by", "split_seed", *(f"{split}_share" for split in corpus.splits_to_draw)]
    return []


def _look_up_groups(recorded: HashedAssignment, groups: Sequence[Group]) -> Assignment:
    keys = {group: hash_key(group) for group in set(groups)}
    return {group: recorded[key] for group, key in keys.items() if key in recorded}


def _hash_groups(assignment: Assignment) -> HashedAssignment:
    return {hash_key(group): split for group, split in assignment.items()}


def _draw_folds(
    corpus: Corpus, groups: list[Group], settings: DataSettings, draw: RecordedDraw
) -> Corpus:
    label_counts = _count_labels(corpus.utterances, groups, corpus.labels)
    fold_count = settings.folds or 0
    seed = settings.split_seed
    column = settings.split_by
    largest_fold_size = -(-len(label_counts) // fold_count)
    if len(label_counts) < fold_count or len(label_counts) - largest_fold_size < 2:
        raise UserError(
            f"data.folds is {fold_count}, and {settings.root} has labels for {len(label_counts)} "
            f"values of {column}. Each fold needs one to test, and two others for train and dev."
        )
    recorded = draw.assignments or [{} for _ in range(fold_count)]
    fixed = [_look_up_groups(assignment, groups) for assignment in recorded]
    fixed_folds: dict[Group, int] = {}
    for fold, assignment in enumerate(fixed):
        fixed_folds |= {group: fold for group in assignment if assignment[group] == "test"}
    test_folds = draw_test_folds(label_counts, fold_count, fixed_folds, seed)
    folds = []
    assignments = []
    for fold in range(fold_count):
        untested = {group: row for group, row in label_counts.items() if test_folds[group] != fold}
        fractions: dict[Split, float] = {"dev": settings.dev_share}
        assignment = dict.fromkeys(label_counts, "test")
        assignment |= fixed[fold]
        assignment |= SplitDraw(untested, fractions, fixed[fold], [seed, fold], False).draw()
        folds.append([assignment.get(group, "train") for group in groups])
        assignments.append(recorded[fold] | _hash_groups(assignment))
    warning = (
        f"Drew {fold_count} folds by {column}, each with its own dev, with {_describe_draw(draw)}."
    )
    if any(row.split != "train" for row in corpus.utterances):
        warning += " The corpus's own splits are not used."
    draw = draw.model_copy(update={"assignments": assignments})
    return replace(corpus, folds=folds, warnings=[*corpus.warnings, warning], draw=draw)


def _describe_draw(draw: RecordedDraw) -> str:
    seed = f"data.split_seed={draw.settings['split_seed']}"
    return f"{seed}, keeping those in {draw.path}" if draw.path else seed


def _validate_disjoint_groups(
    rows: Sequence[Utterance], groups: Sequence[Group], settings: DataSettings
) -> None:
    """Reject a group that has labelled rows in two of the corpus's predefined splits."""
    first_rows: dict[Group, Utterance] = {}
    for row, group in zip(rows, groups, strict=True):
        if not row.label:
            continue
        first_row = first_rows.setdefault(group, row)
        if first_row.split != row.split:
            raise UserError(
                f"{settings.root}: the {settings.split_by} {group!r} is in both {first_row.split} "
                f"and {row.split}, as in {first_row.id!r} and {row.id!r}. Correct the splits, or "
                "set data.folds to draw new ones."
            )


def _find_segmented_rows(
    corpus: Corpus, settings: DataSettings, recorded: HashedAssignment
) -> dict[int, str]:
    """Return the key of each row, by index, of the dialogue that is divided into segments.

    That is the only labelled dialogue of a corpus without splits, even after others are added.
    """
    if settings.split_by != "dialogue" or "test" not in corpus.splits_to_draw:
        return {}
    indices_by_dialogue = defaultdict(list)
    for index, row in enumerate(corpus.utterances):
        indices_by_dialogue[row.dialogue].append(index)
    labelled_dialogues = {row.dialogue for row in corpus.utterances if row.label}
    for dialogue, indices in indices_by_dialogue.items():
        if dialogue in labelled_dialogues and hash_key(dialogue) not in recorded:
            keys = compute_row_keys([corpus.utterances[index] for index in indices])
            if len(labelled_dialogues) == 1 or recorded.keys() & keys:
                return dict(zip(indices, keys, strict=True))
    return {}


def _draw_splits(
    corpus: Corpus, groups: list[Group], settings: DataSettings, draw: RecordedDraw
) -> Corpus:
    rows = list(corpus.utterances)
    recorded = draw.assignments[0] if draw.assignments else {}
    fixed = _look_up_groups(recorded, groups)
    row_keys = _find_segmented_rows(corpus, settings, recorded)
    segments = assign_segments([rows[index] for index in row_keys], [*row_keys.values()], recorded)
    for (index, key), segment in zip(row_keys.items(), segments, strict=True):
        groups[index] = segment
        if key in recorded:
            fixed[segment] = recorded[key]

    indices = [index for index, row in enumerate(rows) if row.split == "train"]
    label_counts = _count_labels(
        [rows[index] for index in indices], [groups[index] for index in indices], corpus.labels
    )
    fractions = {split: getattr(settings, f"{split}_share") for split in corpus.splits_to_draw}
    requires_every_label = corpus.name not in PUBLIC_CORPORA
    seed = [settings.split_seed]
    assignment = (
        fixed | SplitDraw(label_counts, fractions, fixed, seed, requires_every_label).draw()
    )
    for index in indices:
        rows[index] = replace(rows[index], split=assignment.get(groups[index], "train"))

    unsegmented_groups = assignment.keys() - set(segments)
    recorded = recorded | _hash_groups({group: assignment[group] for group in unsegmented_groups})
    # The turns after the last label stay unrecorded, so that their labels spread over the splits.
    last_labelled = max((index for index in row_keys if rows[index].label), default=0)
    for index, key in row_keys.items():
        if index <= last_labelled:
            recorded[key] = assignment.get(groups[index], "train")

    unit = settings.split_by
    if segments:
        unit = "segments of one dialogue, so its scores will be too high for others"
    warnings = list(corpus.warnings)
    if rows != corpus.utterances:
        warnings.append(f"Drew {' and '.join(fractions)} by {unit}, with {_describe_draw(draw)}.")
    draw = draw.model_copy(update={"assignments": [recorded]})
    return replace(corpus, utterances=rows, warnings=warnings, draw=draw)


def assign_splits(
    corpus: Corpus, settings: DataSettings, record_paths: Sequence[Path] = ()
) -> Corpus:
    """Return `corpus` with its folds, or with the splits that its reader left to be drawn.

    Args:
        corpus: The corpus as its reader returned it.
        settings: The `data` section.
        record_paths: The records of earlier draws. A recorded group keeps its split.
    """
    groups = _assign_groups(corpus, settings)
    if settings.split_by != "dialogue" and not (settings.folds or corpus.folds):
        _validate_disjoint_groups(corpus.utterances, groups, settings)
    draw_settings = settings.model_dump(include=set(list_draw_keys(corpus, settings)))
    if not draw_settings:
        return corpus
    draw = find_draw(record_paths, draw_settings, _compute_fingerprints(corpus.utterances))
    if settings.folds:
        return _draw_folds(corpus, groups, settings, draw)
    return _draw_splits(corpus, groups, settings, draw)
