"""Metric helpers that import without torch."""

import math

import numpy as np

from merc.settings import Split
from merc.training.dataset import Dataset
from merc.training.metrics import compute_confusion_matrix


def compute_sample_std(values: np.ndarray) -> float:
    """Return the sample standard deviation of `values`, or NaN if there is only one value."""
    if len(values) < 2:
        return math.nan
    return round(float(values.std(ddof=1)), 12)


def compute_split_confusion(data: Dataset, probabilities: np.ndarray, split: Split) -> np.ndarray:
    """Return the (true, predicted) confusion matrix of the labelled rows in `split`.

    Args:
        data: The rows, with their splits and labels.
        probabilities: (row_count, class_count), in the order of `data`.
        split: The split to count.
    """
    mask = data.split == split
    return compute_confusion_matrix(
        data.target[mask], probabilities[mask].argmax(1), len(data.labels)
    )
