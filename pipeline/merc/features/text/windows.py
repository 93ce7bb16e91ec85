"""Splits a dialogue into overlapping windows, so that each turn is encoded with its context."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from merc.corpora.corpus import Utterance
from merc.features.extractor import Request
from merc.settings import PRECEDING_SPLITS, Split

TARGET_FRACTION = 0.6  # of a window; the rest is context, two thirds of which precedes the targets
# Counted in turns, not tokens, so that editing a line leaves the other windows' cache keys valid.
CONTEXT_TURNS = 40


@dataclass(frozen=True)
class Window:
    """Two ranges of turn indices."""

    context: range  # the turns that are encoded together
    targets: range  # the turns whose vectors come from this window


def _extend_forward(span: range, lengths: Sequence[int], max_length: float) -> range:
    """Append turns to `span` while its total length stays within `max_length`."""
    stop = span.stop
    while stop < len(lengths) and sum(lengths[span.start : stop + 1]) <= max_length:
        stop += 1
    return range(span.start, stop)


def _extend_backward(span: range, lengths: Sequence[int], max_length: float) -> range:
    """Prepend turns to `span` while its total length stays within `max_length`."""
    start = span.start
    while start > 0 and sum(lengths[start - 1 : span.stop]) <= max_length:
        start -= 1
    return range(start, span.stop)


def split_into_windows(lengths: Sequence[int], max_length: int) -> list[Window]:
    """Split turns into overlapping windows, so that each turn is a target of exactly one.

    Args:
        lengths: The length of each turn.
        max_length: The maximum total length of a window. Only a single turn can exceed it.
    """
    turn_count = len(lengths)
    if sum(lengths) <= max_length:
        return [Window(range(turn_count), range(turn_count))]

    following_length = (1 - TARGET_FRACTION) * max_length / 3
    result = []
    start = 0
    while start < turn_count:
        targets = _extend_forward(range(start, start + 1), lengths, TARGET_FRACTION * max_length)
        context = _extend_backward(targets, lengths, max_length - following_length)
        context = _extend_forward(context, lengths, max_length)
        context = _extend_backward(context, lengths, max_length)
        result.append(Window(context, targets))
        start = targets.stop
    return result


def _format_turn(utterance: Utterance, use_context: bool, use_prompt: bool) -> str | list[str]:
    """Return the line of `utterance`, or a [line, prompt] pair."""
    speaker = utterance.speaker if use_context else None
    line = ": ".join(filter(None, [speaker, utterance.text]))
    return [line, f"{speaker or 'Speaker'} feels"] if use_prompt else line


def _build_context_requests(
    turns: Sequence[Utterance], split: Split | None, use_context: bool, use_prompt: bool
) -> dict[str, Request]:
    """Return the requests for the rows of `split` among one dialogue's `turns`, by id.

    A split's context is its own rows and those of the splits that are used before it, so no test
    text reaches a train or dev vector.
    """
    readable_splits = (split, *PRECEDING_SPLITS.get(split, ()))
    turns = [turn for turn in turns if turn.split in readable_splits]
    requests = {}
    for window in split_into_windows([1] * len(turns), CONTEXT_TURNS):
        lines = [_format_turn(turns[index], use_context, use_prompt) for index in window.context]
        context = json.dumps(lines, ensure_ascii=False)
        for index in window.targets:
            if turns[index].split == split:
                position = index - window.context.start
                requests[turns[index].id] = Request(context=context, context_index=position)
    return requests


def build_text_requests(
    utterances: Sequence[Utterance], use_context: bool = False, use_prompt: bool = False
) -> dict[str, Request]:
    """Return the request of each utterance that has text, by id.

    Args:
        utterances: The utterances, in dialogue order.
        use_context: Whether to include the neighbouring turns and the speakers' names.
        use_prompt: Whether to follow each line with a prompt.
    """
    text_utterances = [utterance for utterance in utterances if utterance.text]
    if not use_context and not use_prompt:
        return {utterance.id: Request(text=utterance.text) for utterance in text_utterances}
    groups: dict[str, list[Utterance]] = defaultdict(list)
    for utterance in text_utterances:
        groups[utterance.dialogue if use_context else utterance.id].append(utterance)
    requests: dict[str, Request] = {}
    for turns in groups.values():
        for split in dict.fromkeys(turn.split for turn in turns):
            requests |= _build_context_requests(turns, split, use_context, use_prompt)
    return requests
