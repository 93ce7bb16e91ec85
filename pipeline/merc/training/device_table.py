"""Standardize features, and hold a dataset on the training device."""

import math

import numpy as np
import torch
from torch import Tensor

from merc.artifacts.features import GAIN_DIMENSIONS_KEY
from merc.settings import Modality
from merc.training.dataset import Dataset

# Some IS10 functionals are almost constant, so their rare other values have extreme z-scores.
MAX_Z_SCORE = 10
# An outlier is further outside its column's 5% to 95% quantile range than 4 times that range.
OUTLIER_QUANTILE = 0.05
OUTLIER_RANGE_MULTIPLIER = 4
MIN_ROWS_FOR_OUTLIER_DETECTION = 10

Scaling = dict[str, Tensor]  # the content of a bundle's scaling.safetensors


def _compute_inlier_mask(features: np.ndarray) -> np.ndarray:
    """Return a (row_count, feature_dim) mask that is False for outliers."""
    if len(features) < MIN_ROWS_FOR_OUTLIER_DETECTION:
        return np.ones_like(features, bool)
    tail_count = math.ceil(OUTLIER_QUANTILE * len(features))
    low, high = np.sort(features, axis=0)[[tail_count, -1 - tail_count]].astype(float)
    margin = np.where(high > low, OUTLIER_RANGE_MULTIPLIER * (high - low), np.inf)
    return (features >= low - margin) & (features <= high + margin)


def _normalize_gain(data: Dataset, modality: Modality, level_columns: list[int]) -> np.ndarray:
    """Return the features with each dialogue's mean subtracted from `level_columns`."""
    vectors = data.vectors[modality]
    if not level_columns or not vectors.present.any():
        return vectors.values
    features = vectors.values.copy()
    present_counts = np.bincount(data.dialogue, vectors.present).clip(min=1)
    for column in level_columns:
        dialogue_sums = np.bincount(data.dialogue, features[:, column] * vectors.present)
        dialogue_means = dialogue_sums / present_counts
        features[:, column] -= dialogue_means[data.dialogue]
    return features


def fit_scaling(data: Dataset, is_train: np.ndarray) -> Scaling:
    """Compute the mean and the standard deviation of each feature column.

    Outliers are excluded, since they would inflate the standard deviation.

    Args:
        data: The features.
        is_train: A (row_count,) mask of the rows to fit on.

    Returns:
        The (feature_dim,) tensors `MODALITY.mean` and `MODALITY.deviation`, and the indices of
        each modality's gain-dependent columns, if it has any.
    """
    scaling: Scaling = {}
    for modality, vectors in data.vectors.items():
        level_columns = data.get_level_columns(modality)
        if level_columns:
            scaling[f"{modality}.{GAIN_DIMENSIONS_KEY}"] = torch.tensor(level_columns)
        features = _normalize_gain(data, modality, level_columns)[vectors.present & is_train]
        is_inlier = _compute_inlier_mask(features)
        mean = torch.from_numpy(features.mean(axis=0, dtype=np.float64, where=is_inlier)).float()
        std = torch.from_numpy(features.std(axis=0, dtype=np.float64, where=is_inlier)).float()
        is_constant = std <= 1e-6 * mean.abs().clamp(min=1e-6)
        scaling[f"{modality}.mean"] = mean
        scaling[f"{modality}.deviation"] = std.masked_fill(is_constant, 1)
    return scaling


class DeviceTable:
    """Hold a dataset as tensors on `device`.

    Features are standardized per batch, so that on a CPU the tensors share the dataset's memory.
    """

    def __init__(self, data: Dataset, scaling: Scaling, device: str) -> None:
        self.device = device
        self.dialogue = data.dialogue
        self.scaling = {name: tensor.to(device) for name, tensor in scaling.items()}
        self.unscaled: dict[Modality, Tensor] = {}
        for modality in data.vectors:
            level_columns = scaling.get(
                f"{modality}.{GAIN_DIMENSIONS_KEY}", torch.empty(0)
            ).tolist()
            features = _normalize_gain(data, modality, level_columns)
            self.unscaled[modality] = torch.from_numpy(features).to(device)
        present = np.stack([vectors.present for vectors in data.vectors.values()], axis=1)
        self.present = torch.from_numpy(present).to(device)
        self.speaker = torch.from_numpy(data.speaker).to(device)
        self.labels = torch.from_numpy(data.target).to(device)

    def get_presence_mask(self, modality: Modality) -> Tensor:
        """Return a (row_count,) mask of the rows that have a vector of `modality`."""
        return self.present[:, list(self.unscaled).index(modality)]

    def standardize_rows(self, modality: Modality, rows: Tensor) -> Tensor:
        """Return the standardized (len(rows), feature_dim) features, with zeros where missing."""
        mean = self.scaling[f"{modality}.mean"]
        std = self.scaling[f"{modality}.deviation"]
        if self.unscaled[modality].numel() == 0:
            return mean.new_zeros(len(rows), len(mean))
        features = self.unscaled[modality].index_select(0, rows)
        features.sub_(mean).div_(std).clamp_(-MAX_Z_SCORE, MAX_Z_SCORE)
        return features.mul_(self.get_presence_mask(modality)[rows, None].float())
