"""Identifies the language of a text, and of each turn in a conversation."""

import math
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any

import numpy as np

ENGLISH = "en"
NO_LANGUAGE = "zxx"  # the ISO 639-2 code for text without linguistic content
MIN_LETTER_BYTES = 30
MAX_TEXT_CHARACTERS = 5000
MIN_PROBABILITY = 0.2
MIN_ODDS_OVER_ENGLISH = 1000
MAX_TURN_CHARACTERS = 500
MIN_OTHER_SCRIPT_BYTES = 12  # four Chinese characters are as distinct as a sentence in Latin script
# The log odds that a turn needs to add a language to a transcript. A language switch costs half
# of it, since a single turn in another language makes two switches.
MIN_LOG_ODDS = math.log(MIN_ODDS_OVER_ENGLISH)
SWITCH_PENALTY = MIN_LOG_ODDS / 2
AMBIGUOUS_LOG_ODDS = 2.0  # "Okay." and names are within this of English
CONTEXT_TURNS = 6  # on each side of an ambiguous turn


@cache
def _load_identifier() -> Any:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)


def _count_letter_bytes(text: str) -> int:
    return len("".join(filter(str.isalpha, text)).encode())


def detect_language(texts: Iterable[str | None]) -> str | None:
    """Return the language code of `texts` as a whole, or None if it cannot be identified."""
    text = " ".join(dict.fromkeys(filter(None, texts)))[:MAX_TEXT_CHARACTERS]
    if _count_letter_bytes(text) < MIN_LETTER_BYTES:
        return None
    probabilities = dict(_load_identifier().rank(text))
    best_code, best_probability = next(iter(probabilities.items()))
    if best_code == ENGLISH:
        return ENGLISH
    threshold = max(MIN_PROBABILITY, MIN_ODDS_OVER_ENGLISH * probabilities[ENGLISH])
    return best_code if best_probability > threshold and best_code != NO_LANGUAGE else None


def _compute_log_probabilities(texts: Sequence[str], codes: Sequence[str]) -> np.ndarray:
    """Return the (text_count, code_count) log probabilities of the languages `codes`."""
    rows = {}
    for text in set(texts):
        probabilities = dict(_load_identifier().rank(text))
        rows[text] = np.array([probabilities[code] for code in codes])
    return np.log(np.stack([rows[text] for text in texts]) + 1e-30)


def _select_languages(scores: np.ndarray, codes: Sequence[str], initial: list[int]) -> list[int]:
    """Return `initial`, and the column of each language that some row clearly prefers to those."""
    selected = list(initial)
    for row in scores[np.argsort(-scores.max(axis=1), kind="stable")]:
        best = int(row.argmax())
        is_probable = codes[best] != NO_LANGUAGE and row[best] > math.log(MIN_PROBABILITY)
        if is_probable and row[best] - row[selected].max() > MIN_LOG_ODDS:
            selected.append(best)
    return selected


def _decode_viterbi(scores: np.ndarray) -> list[int]:
    """Return a column per row that maximizes the total score minus SWITCH_PENALTY per switch."""
    totals = scores.copy()
    for index in range(1, len(totals)):
        previous = totals[index - 1]
        totals[index] += np.maximum(previous, previous.max() - SWITCH_PENALTY)
    path = [int(totals[-1].argmax())]
    for previous in totals[-2::-1]:
        keeps_language = previous[path[-1]] >= previous.max() - SWITCH_PENALTY
        path.append(path[-1] if keeps_language else int(previous.argmax()))
    return path[::-1]


def _resolve_mixed_passages(path: list[int], scores: np.ndarray) -> list[int]:
    """Return `path` with each turn relabeled by its scores alone where both languages occur nearby.

    Column 0 is English. Ambiguous turns get it, since a false foreign label costs a turn its
    emotion.
    """
    foreign_log_odds = scores[:, 1:].max(axis=1) - scores[:, 0]
    best_foreign = scores[:, 1:].argmax(axis=1) + 1
    is_english = (foreign_log_odds < -AMBIGUOUS_LOG_ODDS) | (np.array(path) == 0)
    is_foreign = (foreign_log_odds > MIN_LOG_ODDS) | (np.array(path) != 0)
    resolved = list(path)
    for index, log_odds in enumerate(foreign_log_odds.tolist()):
        context = slice(max(0, index - CONTEXT_TURNS), index + CONTEXT_TURNS + 1)
        if log_odds < AMBIGUOUS_LOG_ODDS and is_english[context].any():
            resolved[index] = 0
        elif log_odds > SWITCH_PENALTY and path[index] == 0 and is_foreign[context].any():
            resolved[index] = int(best_foreign[index])
    return resolved


def detect_turn_languages(texts: Sequence[str | None]) -> list[str | None]:
    """Return a language code for each of one conversation's `texts`, which are in spoken order.

    A turn that is too short to identify takes the language of its neighbors. All codes are None
    if neither the whole text nor any turn can be identified.
    """
    main_language = detect_language(texts)
    excerpts = [(text or "")[:MAX_TURN_CHARACTERS] for text in texts]
    byte_counts = np.array([_count_letter_bytes(excerpt) for excerpt in excerpts])
    if byte_counts.sum() < MIN_LETTER_BYTES:
        return [main_language] * len(texts)
    codes = list(dict.fromkeys([ENGLISH, main_language or ENGLISH, *_load_identifier().labels]))
    scores = _compute_log_probabilities(excerpts, codes)
    initial = [0] if main_language in (None, ENGLISH) else [0, 1]
    is_other_script = scores.max(axis=1) - scores[:, 0] > 2 * MIN_LOG_ODDS
    is_evidence = byte_counts >= np.where(is_other_script, MIN_OTHER_SCRIPT_BYTES, MIN_LETTER_BYTES)
    columns = _select_languages(scores[is_evidence], codes, initial)
    if len(columns) == 1:
        return [main_language] * len(texts)
    scores = scores[:, columns]
    path = _resolve_mixed_passages(_decode_viterbi(scores), scores)
    return [codes[columns[state]] for state in path]
