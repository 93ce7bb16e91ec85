"""Create learning rate schedulers with linear warmup.

The warmup factor multiplies the decay, and the first step already has a nonzero learning rate.
The schedulers of transformers differ in both respects.
"""

import math

from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR


def create_linear_scheduler(
    optimizer: Optimizer, total_steps: int, warmup_fraction: float, completed_steps: int = 0
) -> LambdaLR:
    """Return a scheduler with linear warmup and linear decay, to step after each optimizer step.

    Args:
        optimizer: Its parameter groups hold the base learning rates.
        total_steps: The number of optimizer steps in the whole run.
        warmup_fraction: The fraction of `total_steps` over which the warmup factor rises to 1.
        completed_steps: The number of steps that a resumed run has already taken.
    """

    def compute_multiplier(step_index: int) -> float:
        step = completed_steps + step_index
        warmup = min((step + 1) / (warmup_fraction * total_steps), 1)
        return warmup * (1 - step / total_steps)

    return LambdaLR(optimizer, compute_multiplier)


def create_cosine_scheduler(
    optimizer: Optimizer, total_steps: int, warmup_fraction: float, completed_steps: int = 0
) -> LambdaLR:
    """Return a scheduler with linear warmup and cosine decay, to step after each optimizer step.

    The arguments are those of `create_linear_scheduler`.
    """

    def compute_multiplier(step_index: int) -> float:
        progress = (completed_steps + step_index + 1) / (total_steps + 1)
        warmup = min(1, progress / warmup_fraction)
        return warmup * (1 + math.cos(math.pi * progress)) / 2

    return LambdaLR(optimizer, compute_multiplier)
