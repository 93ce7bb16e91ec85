"""Divides one dialogue into segments of consecutive turns, which are then split like dialogues."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import groupby

from merc.corpora.corpus import Utterance
from merc.corpora.split_record import HashedAssignment, hash_key

SEGMENT_COUNT = 10


def compute_row_keys(rows: Sequence[Utterance]) -> list[str]:
    """Return a key for each row of one dialogue that inserting another row does not change."""
    occurrences: Counter[object] = Counter()
    keys = []
    for row in rows:
        content: object = row.id
        if re.fullmatch(rf"{re.escape(row.dialogue)}_\d+", row.id):  # a row number
            content = (row.text or row.id) if row.start is None else row.start
        keys.append(hash_key(row.dialogue, content, occurrences[content]))
        occurrences[content] += 1
    return keys


def _cut_evenly(rows: Sequence[Utterance], segment_count: int) -> list[int]:
    """Return each row's segment index, with equally many labels in each segment."""
    label_count = sum(bool(row.label) for row in rows)
    labels_before = 0
    indices = []
    for row in rows:
        indices.append(segment_count * min(labels_before, label_count - 1) // label_count)
        labels_before += bool(row.label)
    return indices


def assign_segments(
    rows: Sequence[Utterance], row_keys: Sequence[str], recorded: HashedAssignment
) -> list[str]:
    """Return the name of each row's segment. Neighbouring turns predict each other's labels.

    A run of rows with one `recorded` split is one segment. A run of new rows joins the segment
    before it, unless it has enough labels for segments of its own.
    """
    label_count = max(sum(bool(row.label) for row in rows), 1)
    names: list[str] = []
    next_index = 0
    runs = groupby(zip(rows, row_keys, strict=True), lambda pair: recorded.get(pair[1]))
    for split, pairs in runs:
        run = [row for row, _ in pairs]
        run_label_count = sum(bool(row.label) for row in run)
        segment_count = SEGMENT_COUNT * run_label_count // label_count
        if split is None and segment_count > 0:
            indices = [next_index + index for index in _cut_evenly(run, segment_count)]
        elif split is None and names:
            indices = [next_index - 1] * len(run)
        else:
            indices = [next_index] * len(run)
        # These names seed the draw.
        names += [f"{run[0].dialogue}, stretch {index}" for index in indices]
        next_index = indices[-1] + 1
    return names
