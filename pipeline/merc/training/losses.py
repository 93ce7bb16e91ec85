"""Compute class weights and classification losses."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from merc.models.interface import UNLABELLED
from merc.models.settings import ClassWeights, ModelSettings

CLASS_WEIGHT_EXPONENTS = {"none": 0.0, "root_balanced": 0.5, "balanced": 1.0}


def compute_class_weights(target: np.ndarray, class_count: int, weighting: ClassWeights) -> Tensor:
    """Return (class_count,) weights, proportional to a power of the inverse class frequency.

    Args:
        target: Class indices, (row_count,), with -1 for unlabelled rows.
        class_count: The number of classes.
        weighting: The exponent, or its name in `CLASS_WEIGHT_EXPONENTS`.
    """
    counts = np.maximum(np.bincount(target[target >= 0], minlength=class_count), 1)
    exponent = CLASS_WEIGHT_EXPONENTS[weighting] if isinstance(weighting, str) else weighting
    return torch.tensor((counts.mean() / counts) ** exponent, dtype=torch.float32)


def compute_classification_loss(
    logits: Tensor, labels: Tensor, class_weights: Tensor, settings: ModelSettings
) -> Tensor:
    """Return the class-weighted mean of `settings.loss` over the labelled rows.

    With p the probability of the true class and gamma = `settings.focus`:

    - `cross_entropy` is -log p.
    - `focal` is -(1 - p)^gamma log p, with no gradient through the modulating factor, as in MM-DFN
      and DialogueCRN.
    - `all_classes` is -((1 - log p)^gamma log p + the sum of the other classes' log probabilities)
      / class_count. The code of MMGCN and M3Net calls this a focal loss.

    Args:
        logits: (row_count, class_count).
        labels: Class indices or `UNLABELLED`, (row_count,).
        class_weights: (class_count,).
        settings: The model's settings.
    """
    if settings.loss == "cross_entropy":
        return F.cross_entropy(logits, labels, class_weights, ignore_index=UNLABELLED)
    gamma = settings.focus
    log_probabilities = logits.log_softmax(1)
    class_indices = labels.clamp(min=0)
    log_p = log_probabilities.gather(1, class_indices[:, None])[:, 0]
    if settings.loss == "focal":
        losses = -((1 - log_p.detach().exp()) ** gamma) * log_p
    else:
        other_class_sum = log_probabilities.sum(1) - log_p
        losses = -((1 - log_p) ** gamma * log_p + other_class_sum) / logits.shape[1]
    row_weights = class_weights[class_indices] * (labels != UNLABELLED)
    return (losses * row_weights).sum() / row_weights.sum()
