"""Computes the word error rate of a transcript, ignoring case and punctuation.

python benchmarks/words.py REFERENCE HYPOTHESIS [UNTIL_SECONDS]
"""

import math
import re
import sys
from pathlib import Path

from merc.transcripts.formats import read_transcript


def _split_words(text: str) -> list[str]:
    return re.findall(r"[\w']+", text.lower().replace("’", "'"))


def compute_word_error_rate(reference: str, hypothesis: str) -> float:
    """Return the word-level Levenshtein distance, in percent of the words in `reference`."""
    reference_words = _split_words(reference)
    hypothesis_words = _split_words(hypothesis)
    distances = list(range(len(hypothesis_words) + 1))
    for row, reference_word in enumerate(reference_words, 1):
        previous_distances = distances
        distances = [row]
        for column, hypothesis_word in enumerate(hypothesis_words):
            substitution = previous_distances[column] + (reference_word != hypothesis_word)
            deletion = previous_distances[column + 1] + 1
            insertion = distances[-1] + 1
            distances.append(min(substitution, deletion, insertion))
    return 100 * distances[-1] / len(reference_words)


def read_transcript_text(path: Path, until_seconds: float = math.inf) -> str:
    """Return the joined text of the turns that start before `until_seconds`."""
    turns = read_transcript(path, path).turns
    return " ".join(turn.text or "" for turn in turns if turn.start < until_seconds)


def main() -> None:
    until_seconds = float(sys.argv[3]) if len(sys.argv) > 3 else math.inf
    reference = read_transcript_text(Path(sys.argv[1]), until_seconds)
    hypothesis = read_transcript_text(Path(sys.argv[2]), until_seconds)
    error_rate = compute_word_error_rate(reference, hypothesis)
    print(f"Word error rate: {error_rate:.1f}% of {len(reference.split())} words")


if __name__ == "__main__":
    main()
