"""Compensate for a fine-tuned text encoder that has overfitted the train split.

Its training vectors reveal the label, so a model would learn to ignore face and audio. Replacing
some of them with those of random utterances makes text as unreliable in training as it is on dev.
"""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from merc.models.interface import Dialogues
from merc.training.batches import DialogueLoader

RIDGE_PENALTY_PER_ROW = 0.1  # for standardized vectors
INTERCEPT_SCALING = 3  # the value of the constant feature; a larger one is penalized less
MAX_SWAP_PROBABILITY = 0.6


def _select_rows_with_text(loader: DialogueLoader) -> Tensor:
    has_text = loader.table.get_presence_mask("text")
    return loader.rows[has_text[loader.rows]]


def _load_probe_inputs(loader: DialogueLoader) -> tuple[Tensor, Tensor, Tensor]:
    """Return the features, labels and dialogue indices of the labelled rows that have text."""
    table = loader.table
    rows = _select_rows_with_text(loader)
    rows = rows[table.labels[rows] >= 0]
    features = F.pad(
        table.standardize_rows("text", rows).cpu().double(), (0, 1), value=INTERCEPT_SCALING
    )
    _, dialogue_indices = torch.from_numpy(table.dialogue)[rows.cpu()].unique(return_inverse=True)
    return features, table.labels[rows].cpu(), dialogue_indices


def _fit_ridge(features: Tensor, targets: Tensor) -> Tensor:
    penalty = RIDGE_PENALTY_PER_ROW * len(features) * torch.eye(features.shape[1])
    return torch.linalg.solve(features.T @ features + penalty, features.T @ targets)


def _compute_accuracy(weights: Tensor, features: Tensor, labels: Tensor) -> float:
    predictions = (features @ weights).argmax(1)
    return (predictions == labels).double().mean().item()


def estimate_swap_probability(train_loader: DialogueLoader, dev_loader: DialogueLoader) -> float:
    """Return the swap probability that lowers a linear probe's train accuracy to its dev accuracy.

    The train accuracy is cross-validated in two folds, to exclude the probe's own overfitting.
    """
    features, labels, dialogue_indices = _load_probe_inputs(train_loader)
    dev_features, dev_labels, _ = _load_probe_inputs(dev_loader)
    fold_masks = [dialogue_indices % 2 == fold for fold in (0, 1)]
    if len(dev_labels) == 0 or not all(mask.any() for mask in fold_masks):
        return 0.0
    targets = F.one_hot(labels).double()
    train_accuracy = 0.0
    dev_accuracy = 0.0
    for mask in fold_masks:
        weights = _fit_ridge(features[mask], targets[mask])
        train_accuracy += _compute_accuracy(weights, features[~mask], labels[~mask]) / 2
        dev_accuracy += _compute_accuracy(weights, dev_features, dev_labels) / 2
    chance_accuracy = targets.mean(0).square().sum().item()
    probability = (train_accuracy - dev_accuracy) / max(train_accuracy - chance_accuracy, 1e-9)
    return float(np.clip(probability, 0, MAX_SWAP_PROBABILITY))


class TextSwap:
    """Replace each text vector of a batch, with `probability`, by a random one from train."""

    def __init__(self, train_loader: DialogueLoader, probability: float) -> None:
        self.probability = probability
        self.table = train_loader.table
        if probability:
            self.candidate_rows = _select_rows_with_text(train_loader)

    def __call__(self, batch: Dialogues) -> Dialogues:
        if not self.probability:
            return batch
        text = batch.features["text"]
        indices = torch.randint(len(self.candidate_rows), (len(text),), device=text.device)
        replacements = self.table.standardize_rows("text", self.candidate_rows[indices])
        is_swapped = torch.rand(len(text), 1, device=text.device) < self.probability
        swapped_text = torch.where(is_swapped, replacements, text)
        return replace(batch, features=batch.features | {"text": swapped_text})
