"""Segments timed words into turns, at sentence ends, pauses and speaker changes.

A phrase ends at a sentence end or a pause. It consists of clauses, between which the speaker may
change. A turn is a run of one phrase's clauses that have the same speaker.
"""

import re
from collections.abc import Sequence
from itertools import groupby, pairwise

from merc.transcripts.turns import NON_SPEECH_PATTERN, Turn, Word

MIN_PAUSE_SECONDS = 0.6
SOFT_MAX_PHRASE_SECONDS = 10  # a longer phrase ends at a comma
MAX_PHRASE_SECONDS = 20
MIN_COMMA_CLAUSE_SECONDS = 0.6  # on each side of a split at a comma
MIN_PAUSE_CLAUSE_SECONDS = 1.0  # on each side of a split at a pause
MAX_CLAUSE_SECONDS = 3.5
SECONDS_PER_CHARACTER = 0.06
SENTENCE_TERMINATORS = ".?!…。？！।॥؟۔։።။"
# A period after an initial or an abbreviation does not end a sentence.
SENTENCE_END_PATTERN = re.compile(
    rf"(?<!\b[A-HJ-Z])(?<!\b(?:Mr|Ms|Dr|St|vs))(?<!\bMrs)[{SENTENCE_TERMINATORS}][\"'”’)」』]*$"
)
CLAUSE_SEPARATORS = tuple(",，、،;；")

Phrase = list[Word]
Clause = list[Word]


def _is_phrase_boundary(phrase: Phrase, next_word: Word) -> bool:
    last_word = phrase[-1]
    if last_word.is_sentence_end or SENTENCE_END_PATTERN.search(last_word.text):
        return True
    if not last_word.text or not next_word.text or last_word.language != next_word.language:
        return True
    if next_word.start - last_word.end >= MIN_PAUSE_SECONDS:
        return True
    has_separator = last_word.text.endswith(CLAUSE_SEPARATORS)
    max_duration = SOFT_MAX_PHRASE_SECONDS if has_separator else MAX_PHRASE_SECONDS
    return next_word.end - phrase[0].start > max_duration


def split_into_phrases(words: Sequence[Word]) -> list[Phrase]:
    """Split `words`, which are in time order, at sentence ends, pauses and language changes."""
    phrases: list[Phrase] = []
    for word in words:
        if not phrases or _is_phrase_boundary(phrases[-1], word):
            phrases.append([])
        phrases[-1].append(word)
    return phrases


def _split_at_pauses(clause: Clause) -> list[Clause]:
    """Split a long clause recursively at its longest estimated pause.

    Whisper's word times absorb a short pause, so the estimate is the time by which two adjacent
    words exceed the duration that their character count predicts.
    """
    start = clause[0].start
    end = clause[-1].end
    if end - start <= MAX_CLAUSE_SECONDS:
        return [clause]
    pauses_by_index = {}
    for index, (word, next_word) in enumerate(pairwise(clause), 1):
        if min(word.end - start, end - next_word.start) >= MIN_PAUSE_CLAUSE_SECONDS:
            expected_duration = SECONDS_PER_CHARACTER * len(word.text + next_word.text)
            pauses_by_index[index] = next_word.end - word.start - expected_duration
    if not pauses_by_index:
        return [clause]
    split_index = max(pauses_by_index, key=pauses_by_index.__getitem__)
    return [*_split_at_pauses(clause[:split_index]), *_split_at_pauses(clause[split_index:])]


def split_into_clauses(phrase: Phrase) -> list[Clause]:
    """Split `phrase` where the speaker may change: at commas and at short pauses.

    Word times are too imprecise to allow a speaker change after every word.
    """
    clauses: list[Clause] = [[]]
    for word in phrase:
        clauses[-1].append(word)
        clause_duration = word.end - clauses[-1][0].start
        remaining_duration = phrase[-1].end - word.end
        can_split = min(clause_duration, remaining_duration) >= MIN_COMMA_CLAUSE_SECONDS
        if can_split and word.text.endswith(CLAUSE_SEPARATORS):
            clauses.append([])
    return [part for clause in clauses for part in _split_at_pauses(clause)]


def merge_clauses(clauses: Sequence[Clause], speakers: Sequence[str | None]) -> list[Turn]:
    """Merge one phrase's consecutive `clauses` that have the same speaker into turns.

    A turn that only describes a sound, such as "[Music]", is dropped.
    """
    turns = []
    for speaker, pairs in groupby(zip(speakers, clauses, strict=True), lambda pair: pair[0]):
        words = [word for _, clause in pairs for word in clause]
        text = "".join(word.text for word in words).strip()
        if text and NON_SPEECH_PATTERN.fullmatch(text):
            continue
        turns.append(
            Turn(words[0].start, words[-1].end, text or None, speaker, language=words[0].language)
        )
    return turns
