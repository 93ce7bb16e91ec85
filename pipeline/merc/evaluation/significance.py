"""Significance tests over seeds, and bootstrap confidence intervals over dialogues."""

import math
from collections.abc import Sequence

import numpy as np
from scipy import stats

from merc.training.metrics import compute_classification_metrics, compute_confusion_matrix

SCORE_TOLERANCE = 1e-9  # scores that differ by less are equal


def compute_welch_p_value(first: np.ndarray, second: np.ndarray) -> float:
    """Return the two-sided p-value of Welch's t-test on two models' scores per seed.

    The test is unpaired, because equal seeds do not correlate the runs of different models.

    Returns:
        NaN if either sample has one seed. If neither sample has any variance, 1 if their scores
        are equal and NaN otherwise.
    """
    if min(len(first), len(second)) < 2:
        return math.nan
    if max(np.ptp(first), np.ptp(second)) < SCORE_TOLERANCE:
        return 1.0 if abs(first[0] - second[0]) < SCORE_TOLERANCE else math.nan
    result = stats.ttest_ind_from_stats(
        mean1=first.mean(),
        std1=first.std(ddof=1),
        nobs1=len(first),
        mean2=second.mean(),
        std2=second.std(ddof=1),
        nobs2=len(second),
        equal_var=False,
    )
    return float(result.pvalue)


def apply_holm_correction(p_values: Sequence[float]) -> np.ndarray:
    """Return Holm's adjusted p-values. A NaN stays NaN and does not count as a test."""
    adjusted = np.array(p_values, float)
    test_count = np.isfinite(adjusted).sum()
    order = np.argsort(adjusted)[:test_count]
    multipliers = np.arange(test_count, 0, -1)
    adjusted[order] = np.maximum.accumulate(adjusted[order] * multipliers).clip(max=1)
    return adjusted


def bootstrap_weighted_f1(
    dialogue_ids: np.ndarray,
    target: np.ndarray,
    predictions: Sequence[np.ndarray],
    class_count: int,
    sample_count: int,
) -> np.ndarray:
    """Compute weighted F1 on resamples of whole dialogues, drawn with replacement.

    The resamples depend only on the dialogues, so the results of two models are paired.

    Args:
        dialogue_ids: Each row's dialogue, (row_count,).
        target: Each row's class index, or a negative value if it has no label, (row_count,).
        predictions: For each seed, the predicted class indices, (row_count,).
        class_count: The number of classes.
        sample_count: The number of resamples.

    Returns:
        Percentages, (sample_count, seed_count). They are NaN if there is only one dialogue,
        since all its resamples would be identical.
    """
    dialogue_masks = [dialogue_ids == value for value in np.unique(dialogue_ids[target >= 0])]
    dialogue_count = len(dialogue_masks)
    if dialogue_count < 2:
        return np.full((sample_count, len(predictions)), math.nan)
    uniform = np.full(dialogue_count, 1 / dialogue_count)
    dialogue_weights = np.random.default_rng(0).multinomial(dialogue_count, uniform, sample_count)
    f1_by_seed = []
    for prediction in predictions:
        matrices = np.stack(
            [
                compute_confusion_matrix(target[mask], prediction[mask], class_count)
                for mask in dialogue_masks
            ]
        )
        resampled = np.tensordot(dialogue_weights.astype(float), matrices.astype(float), 1)
        f1_by_seed.append(compute_classification_metrics(resampled)["weighted_f1"])
    return np.stack(f1_by_seed, 1)


def compute_confidence_interval(bootstrap_scores: np.ndarray) -> tuple[float, float]:
    """Return the bounds of the 95% percentile interval of `bootstrap_scores`."""
    low, high = np.percentile(bootstrap_scores, [2.5, 97.5])
    return float(low), float(high)
