"""Detects data leakage: dev and test rows whose clips or text also occur in an earlier split."""

import math
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import accumulate
from operator import attrgetter
from typing import NamedTuple

from merc.corpora.corpus import PUBLIC_CORPORA, Corpus, DataSettings, Utterance
from merc.corpora.data_warning import DataWarning
from merc.errors import UserError
from merc.leakage.fingerprints import (
    FingerprintedDialogue,
    TrainingFingerprints,
    fingerprint_dialogues,
)
from merc.settings import PRECEDING_SPLITS, Seconds


class _Clip(NamedTuple):
    start: Seconds
    end: Seconds  # infinite if the clip lasts until the end of its file
    utterance: Utterance


def check_overlap_fraction(
    overlapping_rows: Sequence[Utterance],
    rows: Sequence[Utterance],
    max_fraction: float,
    reason: str,
    hint: str,
) -> list[DataWarning]:
    """Return a warning for each held-out split that has overlapping rows.

    Args:
        overlapping_rows: The dev and test rows that duplicate training data.
        rows: All rows of the corpus.
        max_fraction: The maximum fraction of a split's labelled rows that may overlap.
        reason: The predicate that follows "N of M test utterances" in each message. It must
            contain no name or text from the corpus.
        hint: How to remove the overlap, for the error message.

    Raises:
        UserError: If a split exceeds `max_fraction`.
    """
    labelled_counts = Counter(row.split for row in rows if row.label)
    warnings = []
    for split in ("test", "dev"):
        split_rows = [row for row in overlapping_rows if row.split == split]
        if not split_rows:
            continue
        warning = DataWarning(
            f"{len(split_rows):,} of {labelled_counts[split]:,} {split} utterances {reason}",
            examples=tuple(dict.fromkeys(row.dialogue for row in split_rows)),
        )
        if len(split_rows) > max_fraction * labelled_counts[split]:
            text = warning.format_text(include_examples=True)
            raise UserError(f"{text} Their scores would be too high. {hint}")
        warnings.append(warning)
    return warnings


def _iter_spans(
    utterance: Utterance, file_hashes: Mapping[str, str]
) -> Iterator[tuple[str, Seconds, Seconds]]:
    """Yield the file hash, start and end of the utterance's audio and of its video."""
    for modality in ("audio", "face"):
        file_hash = file_hashes.get(utterance.get_path(modality) or "")
        if file_hash:
            start, end = utterance.get_span(modality)
            yield file_hash, start, math.inf if end is None else end


def _find_overlaps_in_file(clips: Sequence[_Clip]) -> Iterator[tuple[Utterance, Utterance]]:
    """Yield each labelled row whose midpoint is in a clip of an earlier split, with that row."""
    get_start = attrgetter("start")
    for split, earlier_splits in PRECEDING_SPLITS.items():
        earlier_clips = [clip for clip in clips if clip.utterance.split in earlier_splits]
        earlier_clips.sort(key=get_start)
        # Entry i is the clip that ends last among earlier_clips[: i + 1].
        last_ending: list[_Clip] = list(
            accumulate(earlier_clips, partial(max, key=attrgetter("end")))
        )
        for start, end, utterance in clips:
            if utterance.split != split or not utterance.label:
                continue
            midpoint = start if end == math.inf else (start + end) / 2
            started_count = bisect_right(earlier_clips, midpoint, key=get_start)
            if started_count == 0:
                continue
            candidate = last_ending[started_count - 1]
            # Within one dialogue, an overlap is simultaneous speech and not a duplicate.
            if candidate.end > midpoint and candidate.utterance.dialogue != utterance.dialogue:
                yield utterance, candidate.utterance


def _find_clip_overlaps(
    utterances: Sequence[Utterance], file_hashes: Mapping[str, str]
) -> dict[Utterance, Utterance]:
    """Map each row whose clip also occurs in an earlier split to the row that it duplicates."""
    clips_by_file: dict[str, list[_Clip]] = defaultdict(list)
    for utterance in utterances:
        for file_hash, start, end in set(_iter_spans(utterance, file_hashes)):
            clips_by_file[file_hash].append(_Clip(start, end, utterance))
    originals: dict[Utterance, Utterance] = {}
    for clips in clips_by_file.values():
        if len(clips) > 1:
            originals.update(_find_overlaps_in_file(clips))
    return originals


def _find_most_similar_dialogue(
    row: Utterance, dialogues: Sequence[FingerprintedDialogue]
) -> FingerprintedDialogue:
    """Return the dialogue of an earlier split that has most fingerprints of `row`'s dialogue."""
    fingerprints = next(dialogue.fingerprints for dialogue in dialogues if row in dialogue.rows)
    earlier_splits = PRECEDING_SPLITS[str(row.split)]
    candidates = (dialogue for dialogue in dialogues if dialogue.split in earlier_splits)
    return max(candidates, key=lambda dialogue: len(dialogue.fingerprints & fingerprints))


def check_split_overlap(
    corpus: Corpus, settings: DataSettings, file_hashes: Mapping[str, str]
) -> list[DataWarning]:
    """Check the splits of `corpus` for duplicated clips and text, and return warnings.

    Args:
        corpus: The corpus, or one fold of it.
        settings: The `data` section.
        file_hashes: The content hash of each readable media file, by path.

    Raises:
        UserError: If the overlap exceeds `data.max_repeated_share`.
    """
    dialogues = fingerprint_dialogues(corpus.utterances)
    originals = _find_clip_overlaps(corpus.utterances, file_hashes)
    text_overlaps = TrainingFingerprints.from_dialogues(dialogues).find_overlapping_rows(dialogues)
    overlapping_rows = list(dict.fromkeys([*originals, *text_overlaps]))
    if not overlapping_rows:
        return []

    example = next((row for row in overlapping_rows if row.split == "test"), overlapping_rows[0])
    original = originals.get(example) or _find_most_similar_dialogue(example, dialogues).rows[0]
    # A public corpus only gets a warning, because published scores use the same splits.
    max_fraction = 1 if corpus.name in PUBLIC_CORPORA else settings.max_repeated_share
    hint = (
        f"In {settings.root}, {example.id!r} repeats dialogue {original.dialogue!r} of "
        f"{original.split}. Keep one copy, or keep all copies in one split with data.split_by. To "
        "keep published splits, raise data.max_repeated_share."
    )
    reason = "have the clips or words of another split"
    return check_overlap_fraction(overlapping_rows, corpus.utterances, max_fraction, reason, hint)
