"""t-SNE projections of held-out utterances' input features and learned embeddings."""

from dataclasses import dataclass, replace

import numpy as np

from merc.training.dataset import Dataset

MIN_POINT_COUNT = 5
MAX_POINT_COUNT = 1000
MAX_PCA_COMPONENTS = 50
MAX_PERPLEXITY = 30
INPUT_PROJECTION_NAME = "inputs"


@dataclass(frozen=True)
class Projection:
    """A two-dimensional t-SNE projection. Its fields are stored in studies.json."""

    split: str
    points: list[list[float]]  # (point_count, 2)
    target: list[int]  # each point's true class index


def project_embeddings(data: Dataset, embeddings: np.ndarray) -> Projection | None:
    """Project a sample of the labelled test rows, or of the dev rows if test has no labels.

    Args:
        data: The held-out rows.
        embeddings: (row_count, embedding_dim), in the order of `data`.

    Returns:
        None if the sample has fewer than MIN_POINT_COUNT rows, or its embeddings are all equal.
    """
    split = "test" if (data.target[data.split == "test"] >= 0).any() else "dev"
    labelled_indices = np.flatnonzero((data.split == split) & (data.target >= 0))
    indices = np.random.default_rng(0).permutation(labelled_indices)[:MAX_POINT_COUNT]
    if len(indices) < MIN_POINT_COUNT:
        return None
    sample = embeddings[indices]
    if not np.ptp(sample, axis=0).any():
        return None

    from sklearn.decomposition import PCA
    from sklearn.manifold import TSNE

    sample = np.pad(sample, ((0, 0), (0, 1)))  # t-SNE's initialization needs two components
    reduced = PCA(min(MAX_PCA_COMPONENTS, *sample.shape), random_state=0).fit_transform(sample)
    tsne = TSNE(perplexity=min(MAX_PERPLEXITY, len(indices) / 4), max_iter=500, random_state=0)
    points = tsne.fit_transform(reduced).astype(float).round(2)
    return Projection(split, points.tolist(), data.target[indices].tolist())


def project_inputs(data: Dataset) -> Projection | None:
    """Project the concatenated, standardized features, or return None if there are too few."""
    from merc.training.device_table import DeviceTable, fit_scaling

    present_vectors = {
        modality: vectors for modality, vectors in data.vectors.items() if vectors.present.any()
    }
    if not present_vectors:
        return None
    present_data = replace(data, vectors=present_vectors)
    scaling = fit_scaling(present_data, np.ones(len(data.table), bool))
    table = DeviceTable(present_data, scaling, "cpu")
    row_indices = table.labels.new_tensor(range(len(data.table)))
    standardized = [table.standardize_rows(modality, row_indices) for modality in present_vectors]
    return project_embeddings(data, np.hstack(standardized))
