"""Welch's t-test, Holm's correction and the dialogue bootstrap."""

import math

import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import f1_score

from merc.evaluation.significance import (
    apply_holm_correction,
    bootstrap_weighted_f1,
    compute_welch_p_value,
)


def test_welch_p_value_matches_the_formula_for_unequal_seed_counts():
    first = np.array([61.0, 63, 62, 66])
    second = np.array([60.0, 61, 62.5])
    first_variance = first.var(ddof=1) / 4  # of the mean
    second_variance = second.var(ddof=1) / 3
    total_variance = first_variance + second_variance
    t_statistic = (first.mean() - second.mean()) / total_variance**0.5
    degrees_of_freedom = total_variance**2 / (first_variance**2 / 3 + second_variance**2 / 2)
    expected = 2 * stats.t.sf(t_statistic, degrees_of_freedom)
    assert compute_welch_p_value(first, second) == pytest.approx(expected)
    assert compute_welch_p_value(first, first) == 1
    assert math.isnan(compute_welch_p_value(first, second[:1]))


def test_welch_p_value_against_a_constant_sample_equals_the_one_sample_test():
    varying = np.array([61.0, 63, 62, 66])
    constant = np.full(10, 60.0)
    expected = stats.ttest_1samp(varying, 60).pvalue
    assert compute_welch_p_value(varying, constant) == pytest.approx(expected)
    assert math.isnan(compute_welch_p_value(constant + 1, constant))


def test_holm_correction_matches_a_worked_example():
    adjusted = apply_holm_correction([0.01, 0.04, math.nan, 0.03, 0.005, 0.9])
    np.testing.assert_allclose(adjusted, [0.04, 0.09, math.nan, 0.09, 0.025, 0.9])


def test_bootstrap_resamples_whole_dialogues():
    dialogue_ids = np.repeat([0, 1], [4, 2])
    target = np.array([0, 0, 1, 1, 0, 1])
    prediction = np.array([0, 0, 1, 0, 1, 1])
    expected_scores = [
        100 * f1_score(target[rows], prediction[rows], average="weighted")
        for rows in (slice(4, 6), slice(0, 6), slice(0, 4))
    ]
    samples = bootstrap_weighted_f1(
        dialogue_ids, target, [prediction], class_count=2, sample_count=4000
    )
    scores, counts = np.unique(samples.round(6), return_counts=True)
    assert scores == pytest.approx(expected_scores)
    assert counts / 4000 == pytest.approx([0.25, 0.5, 0.25], abs=0.03)
