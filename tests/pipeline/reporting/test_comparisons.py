"""The report's summary, for predictions with known errors."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from merc.evaluation.results import EvaluationResults, SeedResult
from merc.reporting.comparisons import ModelComparison
from merc.training.dataset import Dataset

# For each seed, the indices of the misclassified rows, which are the same in dev and test.
FEW_ERRORS = [range(0), range(1), range(2)]
MANY_ERRORS = [range(start, 400, 3) for start in range(3)]


def summarize_models(errors_of_a, errors_of_b, dialogue_count):
    target = np.arange(10 * dialogue_count) % 2
    rows = [
        {"dialogue": f"{split}{index // 10}", "split": split, "label": "xy"[class_index]}
        for split in ("dev", "test")
        for index, class_index in enumerate(target)
    ]

    def build_seed_result(error_indices):
        predictions = target ^ np.isin(np.arange(len(target)), error_indices)
        return SeedResult([], np.eye(2)[np.tile(predictions, 2)], None)

    runs = {
        "b": [build_seed_result(indices) for indices in errors_of_b],
        "a": [build_seed_result(indices) for indices in errors_of_a],
    }
    data = Dataset(pa.Table.from_pylist(rows), ["x", "y"], {})
    results = EvaluationResults(Path(), None, data, runs, {}, [])
    return " ".join(ModelComparison.from_results(results, sample_count=500).summarize())


@pytest.mark.parametrize(("errors_of_a", "errors_of_b", "dialogue_count", "expected"), [
    (FEW_ERRORS, MANY_ERRORS, 40, "is significant: it is beyond noise"),
    (FEW_ERRORS, [range(8), range(9), range(10)], 40, "within the noise from sampling dialogues"),
    (FEW_ERRORS, [range(0), range(0), range(0, 400, 2)], 40, "within seed noise"),
    (FEW_ERRORS[:1], MANY_ERRORS, 40, "cannot be tested without several seeds"),
    (FEW_ERRORS, MANY_ERRORS, 4, "cannot be tested with fewer than 10 dialogues"),
])  # fmt: skip
def test_significance_requires_both_the_t_test_and_the_bootstrap(
    errors_of_a, errors_of_b, dialogue_count, expected
):
    summary = summarize_models(errors_of_a, errors_of_b, dialogue_count)
    assert summary.startswith("a leads on dev")
    assert expected in summary
