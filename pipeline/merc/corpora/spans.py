"""Fills in a table's missing times, orders its rows chronologically and checks the time unit."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from operator import attrgetter
from statistics import median_low
from typing import Any, NamedTuple

from merc.corpora.corpus import Utterance
from merc.io.tabular import Row
from merc.settings import Seconds

# Speech takes about 0.07 seconds per character. Far higher values indicate another unit.
MIN_SECONDS_PER_CHARACTER_IF_MILLISECONDS = 10
MIN_SECONDS_PER_CHARACTER_IF_MINUTES = 1
MIN_UTTERANCE_MILLISECONDS = 200

Span = tuple[Seconds | None, Seconds | None]


class _SpeechRate(NamedTuple):
    row: Row
    duration: Seconds
    character_count: int

    @property
    def seconds_per_character(self) -> float:
        return self.duration / self.character_count


def _group_indices(
    utterances: Sequence[Utterance], get_key: Callable[[Utterance], Hashable]
) -> dict[Hashable, list[int]]:
    groups = defaultdict(list)
    for index, utterance in enumerate(utterances):
        groups[get_key(utterance)].append(index)
    return groups


def _complete_spans(spans: list[Span]) -> list[Span]:
    """Set each missing end to the next start, and each missing start to the previous end."""
    starts = sorted(start for start, _ in spans if start is not None)
    ends = sorted(end for _, end in spans if end is not None)
    completed_spans = []
    for start, end in spans:
        if start is not None and end is None:
            next_index = bisect_right(starts, start)
            if next_index < len(starts):
                end = starts[next_index]
        elif start is None and end is not None:
            previous_index = bisect_left(ends, end) - 1
            if previous_index >= 0:
                start = ends[previous_index]
        completed_spans.append((start, end))
    return completed_spans


def fill_missing_times(utterances: Sequence[Utterance]) -> list[Utterance]:
    """Extend each utterance that has only a start or only an end to its neighbour in the file."""
    result = list(utterances)
    path_getters: dict[tuple[str, str], Callable[[Utterance], str | None]] = {
        ("start", "end"): lambda utterance: utterance.media or utterance.audio,
        ("audio_start", "audio_end"): lambda utterance: utterance.audio or utterance.media,
    }
    for columns, get_path in path_getters.items():
        get_span = attrgetter(*columns)
        for path, indices in _group_indices(utterances, get_path).items():
            if not path or len(indices) < 2:
                continue
            spans = [get_span(result[index]) for index in indices]
            for index, span, completed in zip(indices, spans, _complete_spans(spans), strict=True):
                if completed != span:
                    changes: dict[str, Any] = dict(zip(columns, completed, strict=True))
                    result[index] = replace(result[index], **changes)
    return result


def _validate_single_timeline(
    rows: Sequence[Row], utterances: Sequence[Utterance], sorted_indices: Sequence[int]
) -> None:
    """Reject reordered turns of one speaker that overlap, since their times are not comparable."""
    last_index_by_speaker: dict[str | None, int] = {}
    for index in sorted_indices:
        utterance = utterances[index]
        previous_index = last_index_by_speaker.get(utterance.speaker)
        if previous_index is not None and previous_index > index:
            previous = utterances[previous_index]
            if (utterance.start or 0) < (previous.end or previous.start or 0):
                raise rows[previous_index].create_error(
                    f"it starts before row {rows[index].number} and overlaps it, so the order of "
                    "the turns is ambiguous. Use one timeline per dialogue, or omit the times."
                )
        last_index_by_speaker[utterance.speaker] = index


def compute_chronological_order(rows: Sequence[Row], utterances: Sequence[Utterance]) -> list[int]:
    """Return the permutation that sorts the rows of each dialogue and recording by start time.

    A row without times keeps its position.
    """
    order = list(range(len(utterances)))
    groups = _group_indices(utterances, lambda row: (row.dialogue, row.media or row.audio))
    for indices in groups.values():
        timed_indices = [
            index
            for index in indices
            if utterances[index].start is not None or utterances[index].end is not None
        ]
        sorted_indices = sorted(timed_indices, key=lambda index: utterances[index].start or 0)
        first = utterances[indices[0]]
        if sorted_indices != timed_indices and not (first.media or first.audio):
            _validate_single_timeline(rows, utterances, sorted_indices)
        for position, index in zip(timed_indices, sorted_indices, strict=True):
            order[position] = index
    return order


def validate_time_unit(rows: Sequence[Row], utterances: Sequence[Utterance]) -> None:
    """Raise a UserError if the median speech rate shows that the times are not in seconds."""
    rates = []
    times: set[Seconds] = set()
    for row, utterance in zip(rows, utterances, strict=True):
        if utterance.text and utterance.end and (utterance.media or utterance.audio):
            duration = utterance.end - (utterance.start or 0)
            rates.append(_SpeechRate(row, duration, len(utterance.text)))
            times.update(filter(None, (utterance.start, utterance.end)))
    if not rates:
        return
    median_rate = median_low(rate.seconds_per_character for rate in rates)
    example = next(rate for rate in rates if rate.seconds_per_character >= median_rate)
    reason = f"its {example.character_count} characters would last {example.duration:,g} s."
    if (
        median_rate > MIN_SECONDS_PER_CHARACTER_IF_MILLISECONDS
        and example.duration > MIN_UTTERANCE_MILLISECONDS
    ):
        raise example.row.create_error(
            f"{reason} Times are in seconds: divide milliseconds by 1000."
        )
    are_multiples_of_a_minute = len(times) > 2 and all(time % 60 == 0 for time in times)
    if median_rate > MIN_SECONDS_PER_CHARACTER_IF_MINUTES and are_multiples_of_a_minute:
        raise example.row.create_error(
            f"{reason} A spreadsheet parses a typed 1:02 as an hour and two minutes: type 0:01:02."
        )
