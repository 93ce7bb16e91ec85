"""Calibrate probabilities on held-out labels by temperature scaling."""

import numpy as np
import torch
from torch.nn import functional as F


def fit_calibration(
    logits: np.ndarray, target: np.ndarray, with_bias: bool = True
) -> tuple[float, np.ndarray]:
    """Fit the scale and the per-class bias that minimize cross-entropy (Guo et al. 2017).

    A standard normal prior keeps both finite if every prediction is correct or a class is absent.

    Args:
        logits: Uncalibrated logits, (row_count, class_count).
        target: Class indices, (row_count,).
        with_bias: If False, the bias is fixed at zero.

    Returns:
        The scale, which is the inverse temperature, and the (class_count,) bias.
    """
    inputs = torch.from_numpy(logits).double()
    labels = torch.from_numpy(target)
    log_scale = inputs.new_zeros(1, requires_grad=True)
    bias = inputs.new_zeros(inputs.shape[1], requires_grad=with_bias)
    optimizer = torch.optim.LBFGS([log_scale, bias], max_iter=100, line_search_fn="strong_wolfe")

    def closure() -> torch.Tensor:
        optimizer.zero_grad()
        loss = F.cross_entropy(inputs * log_scale.exp() + bias, labels, reduction="sum")
        loss = loss + (log_scale.square().sum() + bias.square().sum()) / 2
        loss.backward()
        return loss

    optimizer.step(closure)
    return log_scale.exp().item(), bias.detach().float().numpy()
