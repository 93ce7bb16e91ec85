"""Finds the columns of a vector table that encode the label.

A code takes one value per class. Measurements do not, however well they separate the classes, so
the tests count exact matches and ignore the order of values.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from merc.corpora.corpus import Utterance
from merc.settings import SPLITS, Split

# Error ratios are relative to the errors of always predicting the most frequent class.
MAX_ERROR_RATIO = 0.15  # for one value per class, over the whole corpus
MAX_STRICT_ERROR_RATIO = 0.02  # for several values per class, or within one split
MAX_CANDIDATE_ERROR_RATIO = 0.5  # for one column of a set, which is then tested as a whole
MAX_P_VALUE = 0.001  # after the correction for the number of columns
MAX_LOOKUP_VALUES = 64
MIN_ROWS_PER_LOOKUP_VALUE = 10


@dataclass(frozen=True)
class LabelLeak:
    column_indices: list[int]
    correct_count: int  # rows whose label the columns give
    row_count: int
    split: Split | None  # None for the whole corpus


@dataclass(frozen=True)
class _Candidate:
    """A column whose value follows from the class."""

    error_ratio: float
    column_index: int
    class_values: np.ndarray  # (class_count,): the most frequent value of each class


def _compute_log_permutations(counts: Sequence[int]) -> float:
    """Return the logarithm of the multinomial coefficient of `counts`."""
    return math.lgamma(sum(counts) + 1) - sum(math.lgamma(count + 1) for count in counts)


class _LeakSearch:
    def __init__(self, values: np.ndarray, classes: np.ndarray, max_error_ratio: float) -> None:
        """`values` is (row_count, column_count), and `classes` has indices from 0 without gaps."""
        self.values = np.asfortranarray(values)
        self.classes = classes
        self.class_sizes = np.bincount(classes)
        self.max_error_ratio = max_error_ratio

    def _compute_error_ratio(self, correct_counts: np.ndarray) -> float:
        """Return the lower of the plain and the class-balanced ratio, plus one standard error."""
        sizes = self.class_sizes
        errors = sizes - correct_counts
        if not errors.any():
            return 0.0
        plain_ratio = errors.sum() / (sizes.sum() - sizes.max())
        balanced_ratio = (errors / sizes).sum() / (len(sizes) - 1)
        return min(plain_ratio, balanced_ratio) * (1 + 1 / math.sqrt(errors.sum()))

    def _is_significant(self, correct_count: int, value_count: int, column_count: int) -> bool:
        """Bound the probability that shuffled labels fit as well, over all columns and mappings."""
        class_count = len(self.class_sizes)
        error_count = len(self.classes) - correct_count
        log_hypotheses = column_count * math.log(self.values.shape[1])
        log_hypotheses += value_count * math.log(class_count)
        log_fitting = _compute_log_permutations([correct_count, error_count])
        log_fitting += error_count * math.log(class_count - 1) + math.log(error_count + 1)
        log_total = _compute_log_permutations(self.class_sizes.tolist())
        return log_hypotheses + log_fitting - log_total < math.log(MAX_P_VALUE)

    def _count_lookup_matches(self, counts: np.ndarray) -> int | None:
        """Test a finer code, such as emotion ids for sentiment labels. None if it is not one."""
        value_count = len(counts)
        if value_count > min(MAX_LOOKUP_VALUES, len(self.classes) / MIN_ROWS_PER_LOOKUP_VALUE):
            return None
        correct_counts = np.bincount(counts.argmax(axis=1), counts.max(axis=1), counts.shape[1])
        correct_count = int(correct_counts.sum())
        if self._compute_error_ratio(correct_counts) > MAX_STRICT_ERROR_RATIO:
            return None
        return correct_count if self._is_significant(correct_count, value_count, 1) else None

    def _combine_candidates(self, candidates: list[_Candidate]) -> tuple[list[int], int] | None:
        """Add each column that separates more classes, until the set determines the label."""
        class_count = len(self.class_sizes)
        codewords: list[tuple[float, ...]] = [()] * class_count
        is_match = np.ones(len(self.classes), bool)
        column_indices = []
        for candidate in sorted(candidates, key=lambda candidate: candidate.error_ratio):
            pairs = zip(codewords, candidate.class_values, strict=True)
            extended_codewords = [(*codeword, value) for codeword, value in pairs]
            if len(set(extended_codewords)) == len(set(codewords)):
                continue
            codewords = extended_codewords
            column_indices.append(candidate.column_index)
            expected_values = candidate.class_values[self.classes]
            is_match &= self.values[:, candidate.column_index] == expected_values
            match_counts = np.bincount(self.classes[is_match], minlength=class_count)
            # Of the classes that share a codeword, only the most frequent one is predicted.
            predictions = {codewords[index]: index for index in match_counts.argsort()}
            is_predicted = np.isin(np.arange(class_count), list(predictions.values()))
            correct_counts = match_counts * is_predicted
            correct_count = int(correct_counts.sum())
            is_accurate = self._compute_error_ratio(correct_counts) <= self.max_error_ratio
            if is_accurate and self._is_significant(
                correct_count, len(predictions), len(column_indices)
            ):
                return sorted(column_indices), correct_count
        return None

    def find_columns(self) -> tuple[list[int], int] | None:
        """Return the indices of columns that determine the class, and how many rows they fit."""
        row_count = len(self.classes)
        class_count = len(self.class_sizes)
        candidates = []
        for column_index, column in enumerate(self.values.T):
            distinct_values = np.unique(column)
            if not 2 <= len(distinct_values) <= row_count / 2:
                continue
            cell_indices = np.searchsorted(distinct_values, column) * class_count + self.classes
            flat_counts = np.bincount(cell_indices, minlength=len(distinct_values) * class_count)
            counts = flat_counts.reshape(-1, class_count)  # (value_count, class_count)
            correct_count = self._count_lookup_matches(counts)
            if correct_count is not None:
                return [column_index], correct_count
            mismatch_count = row_count - counts.max(axis=0).sum()
            error_ratio = mismatch_count / (row_count - counts.sum(axis=1).max())
            if error_ratio <= MAX_CANDIDATE_ERROR_RATIO:
                class_values = distinct_values[counts.argmax(axis=0)]
                candidates.append(_Candidate(error_ratio, column_index, class_values))
        return self._combine_candidates(candidates)


def _select_independent_rows(utterances: Sequence[Utterance], is_complete: np.ndarray) -> list[int]:
    """Return the labelled rows, counting a dialogue with a single label once.

    Otherwise any property of a dialogue, such as its speaker's age, would determine that label.
    """
    rows_by_dialogue = defaultdict(list)
    for row, utterance in enumerate(utterances):
        if utterance.label is not None and is_complete[row]:
            rows_by_dialogue[utterance.dialogue].append(row)
    selected_rows = []
    for rows in rows_by_dialogue.values():
        has_one_label = len({utterances[row].label for row in rows}) == 1
        selected_rows += rows[:1] if has_one_label else rows
    return selected_rows


def find_label_leak(values: np.ndarray, utterances: Sequence[Utterance]) -> LabelLeak | None:
    """Return a column, or a set of columns, that determines the label, or None.

    Args:
        values: (row_count, column_count), with NaN for a blank cell.
        utterances: The utterance of each row.
    """
    all_rows = _select_independent_rows(utterances, np.isfinite(values).all(axis=1))
    # Each split's file may have its own codes, and test rows may have a placeholder.
    for split in (None, *SPLITS):
        rows = [row for row in all_rows if split in (None, utterances[row].split)]
        row_labels = [str(utterances[row].label) for row in rows]
        labels, classes = np.unique(row_labels, return_inverse=True)
        if len(labels) < 2:
            continue
        max_error_ratio = MAX_STRICT_ERROR_RATIO if split else MAX_ERROR_RATIO
        result = _LeakSearch(values[rows], classes, max_error_ratio).find_columns()
        if result is not None:
            column_indices, correct_count = result
            return LabelLeak(column_indices, correct_count, len(rows), split)
    return None
