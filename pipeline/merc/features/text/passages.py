"""Tokenizes text requests into passages, the sequences that the encoder processes in one pass."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from merc.features.extractor import Shard
from merc.features.text.windows import split_into_windows

MAX_CHARACTERS_PER_TOKEN = 50


@dataclass(frozen=True)
class Passage:
    """One input sequence of the encoder. Its length is its number of tokens.

    Attributes:
        turns: The token ids of each turn, from its CLS token to its separator.
        turn_by_request: The index into `turns` for each request index.
    """

    turns: list[list[int]]
    turn_by_request: dict[int, int]

    def __len__(self) -> int:
        return sum(map(len, self.turns))


def _tokenize_turns(
    turns: list[str | list[str]], tokenizer: Any, max_tokens: int
) -> Iterator[tuple[list[int], bool]]:
    """Yield the token ids of each turn, and whether its line was truncated.

    `turns` are all lines or all [line, prompt] pairs. A prompt is followed by the mask token, and
    the line is truncated to keep both.
    """
    import ftfy

    def tokenize_texts(texts: list[str], max_length: int, prefix: str = "") -> list[list[int]]:
        # Copies of MELD encode punctuation differently, and all must give the same tokens.
        max_characters = max_tokens * MAX_CHARACTERS_PER_TOKEN
        fixed_texts = [prefix + ftfy.fix_text(text[:max_characters]).strip() for text in texts]
        # split_special_tokens treats a literal "</s>" as ordinary text.
        encoding = tokenizer(
            fixed_texts, truncation=True, max_length=max_length, split_special_tokens=True
        )
        return encoding.input_ids

    # One extra token reveals whether a line exceeds max_tokens.
    if isinstance(turns[0], str):
        lines = tokenize_texts(list(map(str, turns)), max_tokens + 1)
        suffixes: list[list[int]] = [[] for _ in turns]
    else:
        lines = tokenize_texts([turn[0] for turn in turns], max_tokens + 1)
        prompts = tokenize_texts([turn[1] for turn in turns], max_tokens // 2, prefix=" ")
        suffixes = [[*prompt[1:-1], tokenizer.mask_token_id] for prompt in prompts]
    for line, suffix in zip(lines, suffixes, strict=True):
        max_line_tokens = max_tokens - len(suffix)
        body = line[:-1][: max_line_tokens - 1]
        separator = line[-1:]
        yield body + suffix + separator, len(line) > max_line_tokens


def make_passages(
    requests: Shard, tokenizer: Any, max_tokens: int
) -> tuple[list[Passage], dict[int, str]]:
    """Tokenize `requests`, and split each context into passages of at most `max_tokens`.

    Returns:
        The passages, and a note for the index of each request whose line was truncated.
    """
    max_tokens = min(max_tokens, tokenizer.model_max_length)
    turn_maps: dict[str, dict[int, int]] = defaultdict(dict)  # context -> request index -> turn
    for request_index, request in enumerate(requests):
        turn_maps[request.context or json.dumps([request.text])][request_index] = (
            request.context_index
        )
    contexts = [json.loads(context) for context in turn_maps]
    all_turns = [turn for context in contexts for turn in context]
    tokenized_turns = _tokenize_turns(all_turns, tokenizer, max_tokens)

    passages = []
    notes: dict[int, str] = {}
    for context, turn_by_request in zip(contexts, turn_maps.values(), strict=True):
        turns, is_truncated = zip(*islice(tokenized_turns, len(context)), strict=True)
        for request_index, turn_index in turn_by_request.items():
            if is_truncated[turn_index]:
                notes[request_index] = f"only the first {max_tokens} tokens"
        for window in split_into_windows([len(turn) for turn in turns], max_tokens):
            start = window.context.start
            window_turn_by_request = {
                request_index: turn_index - start
                for request_index, turn_index in turn_by_request.items()
                if turn_index in window.targets
            }
            if window_turn_by_request:
                window_turns = list(turns[start : window.context.stop])
                passages.append(Passage(window_turns, window_turn_by_request))
    return passages, notes


def batch_by_length(lengths: Sequence[float], max_tokens: int) -> list[list[int]]:
    """Return batches of indices, sorted by length, of at most `max_tokens` after padding."""
    batches: list[list[int]] = []
    for index in sorted(range(len(lengths)), key=lengths.__getitem__):
        if not batches or (len(batches[-1]) + 1) * lengths[index] > max_tokens:
            batches.append([])
        batches[-1].append(index)
    return batches
