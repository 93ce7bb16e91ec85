"""Clusters speaker embeddings, with a known or an estimated number of speakers."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from merc.settings import Seconds

HALF_RELIABILITY_SECONDS = 1.0  # the duration at which an embedding's weight is 0.5
# Thresholds on the duration-corrected cosine similarity of two clusters.
MERGE_THRESHOLD = 0.59
MERGE_THRESHOLD_AT_SPEAKER_COUNT = 0.8  # such clusters merge even below the requested count
FORCED_MERGE_THRESHOLD = -2.0  # while there are more speakers than requested
# Added in proportion to the imbalance of two clusters, since a short outlier such as a shout is
# dissimilar to its speaker's other speech.
MAX_IMBALANCE_BONUS = 0.2
MIN_SEED_SECONDS = 0.7  # a shorter segment is only assigned to a centroid
MAX_SEED_COUNT = 1000
# A cluster is a speaker if it has this fraction of all speech, clipped to the range in seconds.
MIN_SPEAKER_FRACTION = 0.02
MIN_SPEAKER_SECONDS_RANGE = (1.5, 15)


@dataclass(frozen=True)
class SegmentEmbeddings:
    """The speaker embeddings of speech segments.

    Attributes:
        embeddings: Unit-norm rows, (segment_count, embedding_dim).
        durations: The seconds of each segment, (segment_count,).
        clean_durations: The seconds of non-overlapped speech in each embedding, (segment_count,).
    """

    embeddings: np.ndarray
    durations: np.ndarray
    clean_durations: np.ndarray

    @property
    def reliabilities(self) -> np.ndarray:
        """The expected cosine between each embedding and that of an unlimited duration."""
        durations = self.clean_durations
        return np.sqrt((durations + 0.01) / (durations + HALF_RELIABILITY_SECONDS))

    def select_seeds(self, min_count: int) -> "SegmentEmbeddings":
        """Return the segments that are long enough to cluster, or the `min_count` longest."""
        count = max(min_count, int((self.clean_durations >= MIN_SEED_SECONDS).sum()))
        indices = np.argsort(-self.clean_durations, kind="stable")[: min(count, MAX_SEED_COUNT)]
        return SegmentEmbeddings(
            self.embeddings[indices], self.durations[indices], self.clean_durations[indices]
        )


def _compute_merge_scores(similarities: np.ndarray, durations: np.ndarray) -> np.ndarray:
    """Return `similarities`, plus the imbalance bonus once no pair reaches MERGE_THRESHOLD."""
    if similarities.max() < MERGE_THRESHOLD:
        imbalances = abs(durations - durations[:, None]) / (durations + durations[:, None] + 1e-9)
        return similarities + MAX_IMBALANCE_BONUS * imbalances
    return similarities


def _compute_min_speaker_duration(total_duration: Seconds) -> Seconds:
    lower_bound, upper_bound = MIN_SPEAKER_SECONDS_RANGE
    return max(lower_bound, min(MIN_SPEAKER_FRACTION * total_duration, upper_bound))


def _compute_centroids(segments: SegmentEmbeddings, speaker_count: int | None) -> np.ndarray:
    """Cluster `segments`, and return unit-norm centroids, (speaker_count, embedding_dim).

    This is agglomerative clustering with average linkage. SciPy's `linkage` gives other clusters:
    it cannot weight each segment by its reliability, or reorder merges by the clusters' durations.
    """
    reliabilities = segments.reliabilities
    embedding_sums = segments.embeddings * reliabilities[:, None]
    weights = reliabilities**2
    # Dividing each cosine by both reliabilities estimates the cosine of long segments.
    similarities = embedding_sums @ embedding_sums.T / np.outer(weights, weights)
    np.fill_diagonal(similarities, -np.inf)
    durations = segments.durations.copy()
    min_speaker_duration = _compute_min_speaker_duration(durations.sum())

    for cluster_count in range(len(embedding_sums), 1, -1):
        scores = _compute_merge_scores(similarities, durations)
        target, source = np.unravel_index(scores.argmax(), scores.shape)
        # Only large clusters count as speakers. Otherwise a cough would keep its own cluster, and
        # two speakers would be merged to reach `speaker_count`.
        is_large = durations >= min_speaker_duration
        large_count = is_large.sum()
        merges_two_speakers = is_large[target] and is_large[source]
        if cluster_count == speaker_count or (large_count == speaker_count and merges_two_speakers):
            threshold = MERGE_THRESHOLD_AT_SPEAKER_COUNT
        elif speaker_count and large_count > speaker_count:
            threshold = FORCED_MERGE_THRESHOLD
        else:
            threshold = MERGE_THRESHOLD
        if scores[target, source] < threshold:
            break

        pair = [target, source]
        merged_similarities = np.average(similarities[pair], axis=0, weights=weights[pair])
        similarities[target] = merged_similarities
        similarities[:, target] = merged_similarities
        similarities[source] = -np.inf
        similarities[:, source] = -np.inf
        for totals in (embedding_sums, weights, durations):
            totals[target] += totals[source]
            totals[source] = 0

    centroid_count = speaker_count or max(1, (durations >= min_speaker_duration).sum())
    indices = np.argsort(-durations, kind="stable")[:centroid_count]
    centroids = embedding_sums[indices[durations[indices] > 0]]
    return centroids / np.linalg.norm(centroids, axis=1, keepdims=True)


def compute_speaker_similarities(
    segments: SegmentEmbeddings, speaker_count: int | None
) -> np.ndarray:
    """Cluster `segments`, and return their (segment_count, cluster_count) cosines to centroids."""
    seeds = segments.select_seeds(speaker_count or 1)
    return segments.embeddings @ _compute_centroids(seeds, speaker_count).T


def enforce_speaker_count(
    labels: list[int], similarities: np.ndarray, speaker_count: int | None
) -> list[int]:
    """Give new labels to the worst-fitting segments until there are `speaker_count` labels."""
    labels = list(labels)
    for index in np.argsort(similarities.max(axis=1)).tolist():
        if len(set(labels)) >= (speaker_count or 0):
            break
        if labels.count(labels[index]) > 1:
            labels[index] = max(labels) + 1
    return labels


def assign_speakers(
    segments: SegmentEmbeddings, overlaps: Sequence[Collection[int]], speaker_count: int | None
) -> list[int]:
    """Assign each segment to the most similar centroid that no overlapping segment uses.

    If the overlapping segments use every centroid, the segment gets an additional speaker, who
    has no clean speech. This is greedy graph coloring, most reliable segment first. It is not a
    linear assignment, because segments that do not overlap may have the same speaker.

    Args:
        segments: The embeddings to cluster.
        overlaps: For each segment, the indices of the segments that overlap it.
        speaker_count: The number of speakers, or None to estimate it.

    Returns:
        A zero-based speaker label for each segment.
    """
    similarities = compute_speaker_similarities(segments, speaker_count)
    centroid_count = similarities.shape[1]
    max_speaker_count = speaker_count or centroid_count + max(map(len, overlaps))
    extra_labels = range(centroid_count, max_speaker_count)
    labels_by_index: dict[int, int] = {}
    for index in np.argsort(-segments.clean_durations, kind="stable").tolist():
        ranked_labels = [*np.argsort(-similarities[index]).tolist(), *extra_labels]
        used_labels = {labels_by_index.get(other_index) for other_index in overlaps[index]}
        free_labels = (label for label in ranked_labels if label not in used_labels)
        labels_by_index[index] = next(free_labels, ranked_labels[0])
    labels = [labels_by_index[index] for index in range(len(overlaps))]
    return enforce_speaker_count(labels, similarities, speaker_count)
