"""Finds which stored turn each turn of an edited or replaced transcript is, in O(n log n)."""

import math
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

from merc.settings import Seconds
from merc.transcripts.turns import Turn, collapse_whitespace

NEIGHBOR_COUNT = 12  # turns on each side, by start time, that are tested for overlap
MIN_OVERLAP_FRACTION = 0.5
MIN_DURATION_SECONDS = 0.001  # so that a turn of no length still overlaps
MAX_MOVE_SECONDS = 5.0  # of a turn that is recognized by a short or repeated text
MIN_DISTINCTIVE_TEXT_LENGTH = 12  # characters; a shorter text may be part of another turn


class TurnMatcher:
    """Pairs `new_turns` one to one with `old_turns`, which are keyed by turn key.

    Args:
        old_turns: The stored turns.
        new_turns: The turns of a document or a new source.
        claimed_keys: For each new turn, the key that its document gives it, or None.
        duration: The recording's length in seconds, which is the end of a turn without one.
        deleted_keys: Old turns that match only by their key, or by exact times and text.
    """

    def __init__(
        self,
        old_turns: Mapping[str, Turn],
        new_turns: Sequence[Turn],
        claimed_keys: Sequence[str | None],
        duration: Seconds,
        deleted_keys: Collection[str] = (),
    ) -> None:
        self.keys: dict[int, str] = {}  # by index of the new turn
        self._indices: dict[str, int] = {}
        self._old = {key: _normalize_turn(turn, duration) for key, turn in old_turns.items()}
        self._new = [_normalize_turn(turn, duration) for turn in new_turns]
        existing_keys = [key for key in self._old if key not in deleted_keys]
        self._sorted_keys = sorted(existing_keys, key=lambda key: self._old[key].start)
        self._sorted_starts = [self._old[key].start for key in self._sorted_keys]

        all_keys = [*existing_keys, *deleted_keys]
        unshifted_turns = self._new
        self._match_unchanged_claims(claimed_keys)
        self._new = self._undo_shifts(claimed_keys)
        self._match_equal_turns(self._new, all_keys)
        self._match_equal_turns(unshifted_turns, all_keys)
        self._match_claims(claimed_keys)
        self._match_unique_texts()
        self._match_overlaps()
        self._match_moved_texts()

    def _add_pair(self, index: int, key: str) -> None:
        if index not in self.keys and key not in self._indices:
            self.keys[index] = key
            self._indices[key] = index

    def _list_unmatched_indices(self) -> list[int]:
        return [index for index in range(len(self._new)) if index not in self.keys]

    def _list_neighbors(self, turn: Turn) -> list[str]:
        position = bisect_left(self._sorted_starts, turn.start)
        return self._sorted_keys[max(0, position - NEIGHBOR_COUNT) : position + NEIGHBOR_COUNT]

    def _match_unchanged_claims(self, claimed_keys: Sequence[str | None]) -> None:
        for index, key in enumerate(claimed_keys):
            if key in self._old and self._old[key] == self._new[index]:
                self._add_pair(index, key)

    def _match_equal_turns(self, turns: Sequence[Turn], keys: list[str]) -> None:
        """Equal times and text outrank a key, which a deleted line can move to the next cue."""
        candidates = defaultdict(list)
        for key in reversed(keys):
            if key not in self._indices:
                candidates[self._old[key]].append(key)
        for index in self._list_unmatched_indices():
            if candidates[turns[index]]:
                self._add_pair(index, candidates[turns[index]].pop())

    @cached_property
    def _keys_by_unique_text(self) -> dict[str | None, str]:
        """The keys of the old turns whose text occurs exactly once in each transcript."""
        old_counts = Counter(turn.text for turn in self._old.values())
        new_counts = Counter(turn.text for turn in self._new)
        return {
            turn.text: key
            for key, turn in self._old.items()
            if old_counts[turn.text] == new_counts[turn.text] == 1
        }

    def _undo_shifts(self, claimed_keys: Sequence[str | None]) -> list[Turn]:
        """Return the new turns on the old clock, where neighbors have moved by the same offset."""
        anchor_indices, offsets = [], []
        for index, turn in enumerate(self._new):
            key = self._keys_by_unique_text.get(turn.text) or claimed_keys[index]
            if key in self._old:
                anchor_indices.append(index)
                offsets.append(turn.start - self._old[key].start)
        if len(offsets) < 2:
            return self._new
        turns = []
        for index, turn in enumerate(self._new):
            position = min(max(bisect_left(anchor_indices, index), 1), len(offsets) - 1)
            is_shifted = math.isclose(offsets[position - 1], offsets[position], abs_tol=0.05)
            turns.append(_shift_turn(turn, -offsets[position]) if is_shifted else turn)
        return turns

    def _match_unique_texts(self) -> None:
        for index in self._list_unmatched_indices():
            text = self._new[index].text or ""
            if len(text) >= MIN_DISTINCTIVE_TEXT_LENGTH and text in self._keys_by_unique_text:
                self._add_pair(index, self._keys_by_unique_text[text])

    def _match_claims(self, claimed_keys: Sequence[str | None]) -> None:
        """Of the cues that were copied with one key, the longest overlap keeps it."""
        claims = []
        for index, key in enumerate(claimed_keys):
            if key in self._old:
                claims.append((-_compute_overlap(self._new[index], self._old[key]), index, key))
        for _, index, key in sorted(claims):
            self._add_pair(index, key)

    def _match_overlaps(self) -> None:
        candidates = []
        for index in self._list_unmatched_indices():
            turn = self._new[index]
            for key in self._list_neighbors(turn):
                old_turn = self._old[key]
                if _is_covering(turn, old_turn) or _is_covering(old_turn, turn):
                    union = _compute_duration(turn) + _compute_duration(old_turn)
                    overlap_ratio = _compute_overlap(turn, old_turn) / union
                    candidates.append((turn.text != old_turn.text, -overlap_ratio, index, key))
        for _, _, index, key in sorted(candidates):
            self._add_pair(index, key)

    def _match_moved_texts(self) -> None:
        candidates = []
        for index in self._list_unmatched_indices():
            turn = self._new[index]
            if self.find_split_parent(index):
                continue
            for key in self._list_neighbors(turn):
                distance = abs(turn.start - self._old[key].start)
                if turn.text == self._old[key].text and distance <= MAX_MOVE_SECONDS:
                    candidates.append((distance, index, key))
        for _, index, key in sorted(candidates):
            self._add_pair(index, key)

    def find_split_parent(self, index: int) -> str | None:
        """Return the key of the old turn that the unmatched new turn `index` was split from."""
        turn = self._new[index]
        for key in self._list_neighbors(turn):
            if key in self._indices and _is_covering(self._old[key], turn):
                remainder = self._new[self._indices[key]]
                if not _is_covering(remainder, turn):
                    return key
        return None

    def list_merged_keys(self, index: int) -> list[str]:
        """Return the keys of the unmatched old turns that new turn `index` has grown to cover."""
        turn, previous = self._new[index], self._old[self.keys[index]]
        if (turn.start, turn.end) == (previous.start, previous.end):
            return []
        return [
            key
            for key in self._list_neighbors(turn)
            if key not in self._indices
            and _is_covering(turn, self._old[key])
            and not _is_covering(previous, self._old[key])
        ]

    def find_nearest_key(self, index: int) -> str | None:
        start = self._new[index].start
        neighbors = self._list_neighbors(self._new[index])
        return min(neighbors, key=lambda key: abs(self._old[key].start - start), default=None)


def _normalize_turn(turn: Turn, duration: Seconds) -> Turn:
    """Return the times and text as WebVTT holds them."""
    start = round(1000 * turn.start) / 1000
    end = round(1000 * turn.resolve_end(duration)) / 1000
    return Turn(
        start, max(end, round(start + MIN_DURATION_SECONDS, 3)), collapse_whitespace(turn.text)
    )


def _shift_turn(turn: Turn, offset: Seconds) -> Turn:
    start, end = turn.start + offset, turn.resolve_end(0) + offset
    return replace(turn, start=round(start, 3), end=round(end, 3))


def _compute_duration(turn: Turn) -> Seconds:
    return max(turn.resolve_end(0) - turn.start, MIN_DURATION_SECONDS)


def _compute_overlap(first: Turn, second: Turn) -> Seconds:
    return min(first.resolve_end(0), second.resolve_end(0)) - max(first.start, second.start)


def _is_covering(outer: Turn, inner: Turn) -> bool:
    return _compute_overlap(outer, inner) >= MIN_OVERLAP_FRACTION * _compute_duration(inner)
