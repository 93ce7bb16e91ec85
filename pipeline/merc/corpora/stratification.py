"""Partitions groups of rows so that each partition has the label distribution of the corpus."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

# With no larger improvement left, each label's count is within about 1% or one row of its target.
MIN_CHI_SQUARED_GAIN = 0.02
MAX_SWAP_CANDIDATES = 200  # per partition
# Values are rounded before they are compared, so that every machine breaks ties in the same way.
TIE_DECIMALS = 9


def _select_swap_candidates(group_indices: np.ndarray, costs: np.ndarray) -> np.ndarray:
    """Return the entries of `group_indices` with the lowest `costs`."""
    order = costs[group_indices].round(TIE_DECIMALS).argsort(kind="stable")
    return group_indices[order[:MAX_SWAP_CANDIDATES]]


def _find_best_swap(
    label_counts: np.ndarray, partitions: np.ndarray, expected_counts: np.ndarray, pair: list[int]
) -> list[int] | None:
    """Return one group from each partition in `pair`, whose swap lowers chi-squared the most."""
    members = [np.flatnonzero(partitions == partition) for partition in pair]
    observed_counts = np.stack([label_counts[indices].sum(0) for indices in members])
    relative_excess = observed_counts / expected_counts[pair] - 1
    slopes = 2 * label_counts @ (relative_excess[0] - relative_excess[1])
    label_weights = (1 / expected_counts[pair]).sum(0)
    outgoing = _select_swap_candidates(members[0], -slopes)
    incoming = _select_swap_candidates(members[1], slopes)

    count_differences = label_counts[incoming] - label_counts[outgoing, None]
    changes = slopes[incoming] - slopes[outgoing, None] + count_differences**2 @ label_weights
    row, column = np.unravel_index(changes.round(TIE_DECIMALS).argmin(), changes.shape)
    if changes[row, column] < -MIN_CHI_SQUARED_GAIN:
        return [outgoing[row], incoming[column]]
    return None


def stratify_groups(label_counts: np.ndarray, partition_sizes: Sequence[int]) -> np.ndarray:
    """Assign groups to partitions in order, then swap pairs of groups while chi-squared falls.

    Args:
        label_counts: The number of rows with each label, (group_count, label_count).
        partition_sizes: The number of groups in each partition. Their sum is `group_count`.

    Returns:
        The partition index of each group, (group_count,).
    """
    label_counts = label_counts[:, label_counts.any(0)]
    partitions = np.repeat(np.arange(len(partition_sizes)), partition_sizes)
    expected_counts = np.outer(partition_sizes, label_counts.mean(0))
    non_empty_partitions = np.flatnonzero(partition_sizes).tolist()
    pairs = [list(pair) for pair in combinations(non_empty_partitions, 2)]
    has_converged = False
    while not has_converged:
        has_converged = True
        for pair in pairs:
            swap = _find_best_swap(label_counts, partitions, expected_counts, pair)
            if swap:
                partitions[swap] = pair[::-1]
                has_converged = False
    return partitions
