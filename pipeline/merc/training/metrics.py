"""Compute classification metrics from confusion matrices."""

import numpy as np

SELECTION_METRIC = "dev_weighted_f1"
TIE_BREAK_METRIC = (
    "dev_log_loss"  # on a small dev split, an early epoch can reach the best F1 by chance
)
STACKED_PREFIX = "stacked_"  # of the dev metrics after stacking, in the selected epoch's record


def compute_confusion_matrix(
    target: np.ndarray, prediction: np.ndarray, class_count: int
) -> np.ndarray:
    """Return the confusion matrix, indexed [true, predicted]. Rows with target -1 are ignored."""
    flat_indices = (target * class_count + prediction)[target >= 0]
    counts = np.bincount(flat_indices, minlength=class_count * class_count)
    return counts.reshape(class_count, class_count)


def compute_class_f1(matrix: np.ndarray) -> np.ndarray:
    """Return each class's F1 in percent, for (..., class_count, class_count) confusion matrices."""
    true_positives = matrix.diagonal(axis1=-2, axis2=-1)
    denominator = matrix.sum(-1) + matrix.sum(-2)
    return 200 * true_positives / np.maximum(denominator, 1)


def compute_classification_metrics(matrix: np.ndarray) -> dict[str, np.ndarray]:
    """Return the accuracy, the weighted F1 and the macro F1, in percent.

    Args:
        matrix: Confusion matrices, (..., class_count, class_count), indexed [true, predicted].
            Each metric has the shape of the leading dimensions.
    """
    support = matrix.sum(-1)
    f1 = compute_class_f1(matrix)
    row_count = np.maximum(support.sum(-1), 1)
    # Macro F1 averages over the classes with labelled rows, regardless of the predictions.
    labelled_class_count = np.maximum((support > 0).sum(-1), 1)
    return {
        "accuracy": 100 * matrix.trace(axis1=-2, axis2=-1) / row_count,
        "weighted_f1": (f1 * support).sum(-1) / row_count,
        "macro_f1": f1.sum(-1) / labelled_class_count,
    }
