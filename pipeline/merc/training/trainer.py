"""Optimize one network, and maintain an exponential moving average (EMA) of its weights."""

from collections import defaultdict
from dataclasses import replace
from typing import Any

import psutil
import torch
from torch import Tensor, nn
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from merc.hardware import Runtime
from merc.models.interface import Dialogues
from merc.models.settings import Blueprint, ModelSettings
from merc.training.config import TrainingConfig
from merc.training.losses import compute_classification_loss

OPTIMIZERS = {"adam": torch.optim.Adam, "adamw": torch.optim.AdamW}
MAX_EMA_WINDOW_STEPS = 100


def drop_modalities(batch: Dialogues, probability: float) -> Dialogues:
    """Mask each modality of each utterance with `probability`.

    An utterance whose modalities would all be masked keeps all of them.
    """
    if not probability:
        return batch
    samples = torch.rand(batch.present.shape, device=batch.present.device)
    is_kept = batch.present & (samples >= probability)
    has_modality = is_kept.any(1, keepdim=True)
    return replace(batch, present=torch.where(has_modality, is_kept, batch.present))


def _update_ema(ema_parameters: Any, parameters: Any, step_count: Tensor | int) -> None:
    """Update the EMA, whose window is a fifth of `step_count`, up to `MAX_EMA_WINDOW_STEPS`."""
    update_weight = max(1 / MAX_EMA_WINDOW_STEPS, 5 / (int(step_count) + 5))
    update = get_ema_multi_avg_fn(decay=1 - update_weight)
    update(ema_parameters, parameters, step_count)


def _build_optimizer(model: nn.Module, settings: ModelSettings) -> torch.optim.Optimizer:
    """Build an optimizer with one parameter group per learning rate multiplier."""
    parameters_by_multiplier: dict[float, list[nn.Parameter]] = defaultdict(list)
    for name, parameter in model.named_parameters():
        parameters_by_multiplier[settings.get_lr_multiplier(name)].append(parameter)
    parameter_groups = [
        {"params": parameters, "lr": lr_multiplier * settings.learning_rate}
        for lr_multiplier, parameters in parameters_by_multiplier.items()
    ]
    optimizer_class = OPTIMIZERS[settings.optimizer]
    return optimizer_class(parameter_groups, weight_decay=settings.weight_decay, fused=True)


def get_memory_bytes(runtime: Runtime) -> int:
    """Return the process's resident set size on a CPU, or its reserved memory on a GPU."""
    if runtime.device == "cpu":
        return psutil.Process().memory_info().rss
    return torch.cuda.memory_reserved()


class Trainer:
    """Build a network and its optimizer, and run optimization steps.

    Attributes:
        model: The network that the optimizer updates.
        evaluation_model: Its EMA if `train.average_weights` is set, and otherwise `model`.
        step_count: The number of optimizer steps so far.
        peak_memory_bytes: The highest memory use measured after a forward pass.
    """

    def __init__(self, config: TrainingConfig, blueprint: Blueprint, runtime: Runtime) -> None:
        assert isinstance(config.model, ModelSettings)
        self.config = config
        self.runtime = runtime
        self.settings = config.model
        self.model = self.settings.build(blueprint).to(runtime.device)
        self.evaluation_model = self.model
        self.ema = None
        if config.train.average_weights:
            # Passing the device compacts the copied RNN weights, as cuDNN requires.
            device = torch.device(runtime.device)
            self.ema = AveragedModel(self.model, device, multi_avg_fn=_update_ema)
            self.evaluation_model = self.ema.module
        self.optimizer = _build_optimizer(self.model, self.settings)
        self.step_count = 0
        self.peak_memory_bytes = 0

    def train_step(
        self, batch: Dialogues, labels: Tensor, class_weights: Tensor
    ) -> dict[str, Tensor]:
        """Train on one batch, and return the losses and the model's diagnostics by name."""
        with torch.autocast(self.runtime.device, torch.bfloat16, enabled=self.runtime.bfloat16):
            output = self.model(drop_modalities(batch, self.config.train.modality_dropout))
            losses = output.auxiliary_losses(labels)
        losses["task"] = compute_classification_loss(
            output.logits.float(), labels, class_weights, self.settings
        )
        total_loss = torch.stack(list(losses.values())).sum()
        # Measure before the backward pass frees the activations.
        self.peak_memory_bytes = max(self.peak_memory_bytes, get_memory_bytes(self.runtime))
        self.update_weights(total_loss)
        metrics = {"loss": total_loss}
        metrics |= {f"{name}_loss": loss for name, loss in losses.items()}
        metrics |= output.diagnostics
        return {name: value.detach().float() for name, value in metrics.items()}

    def update_weights(self, loss: Tensor) -> None:
        """Backpropagate `loss`, take an optimizer step, and update the EMA."""
        loss.backward()
        self.optimizer.step()
        self.optimizer.zero_grad()
        if self.ema is not None:
            self.ema.n_averaged.fill_(self.step_count)  # a checkpoint restores only `step_count`
            self.ema.update_parameters(self.model)
        self.step_count += 1
