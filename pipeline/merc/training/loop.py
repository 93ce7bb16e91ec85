"""Train a conversation model on the train split, and select its epoch on the dev split."""

import time
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from merc.artifacts.bundle import (
    BUNDLE_SCALING_FILE,
    BUNDLE_WEIGHTS_FILE,
    Bundle,
    get_epoch_weights_path,
)
from merc.errors import UserError, log
from merc.hardware import Runtime
from merc.models.interface import UNLABELLED
from merc.models.settings import Blueprint, ModelSettings
from merc.models.stacking import NO_FOLD, StackedClassifier
from merc.training.batches import DialogueLoader
from merc.training.calibration import fit_calibration
from merc.training.checkpoint import CheckpointManager, History, select_best_record, write_tensors
from merc.training.config import TrainingConfig
from merc.training.dataset import Dataset
from merc.training.determinism import seed_epoch, use_deterministic_algorithms
from merc.training.dev_folds import assign_dev_folds, find_dev_folds
from merc.training.device_table import DeviceTable, fit_scaling
from merc.training.losses import compute_class_weights
from merc.training.metrics import (
    SELECTION_METRIC,
    STACKED_PREFIX,
    TIE_BREAK_METRIC,
    compute_classification_metrics,
    compute_confusion_matrix,
)
from merc.training.outputs import compute_outputs
from merc.training.stacking import fit_label_statistics, fit_probes, fit_stacking_weights
from merc.training.text_swap import TextSwap, estimate_swap_probability
from merc.training.trainer import Trainer, get_memory_bytes

CHECKPOINT_FILENAME = "checkpoint.safetensors"
# In a smaller network, casting to bfloat16 costs more time than the matrix products save.
MIN_BFLOAT16_HIDDEN_SIZE = 256


class TrainingRun:
    """Fit one model to one dataset.

    Args:
        config: The model and its hyperparameters.
        data: The train and dev splits, which are moved to the device.
        runtime: The device, precision and thread count.
    """

    def __init__(self, config: TrainingConfig, data: Dataset, runtime: Runtime) -> None:
        self.config = config
        self.data = data
        self.class_count = len(data.labels)
        benefits_from_bfloat16 = (
            isinstance(config.model, ModelSettings)
            and config.model.width >= MIN_BFLOAT16_HIDDEN_SIZE
        )
        self.runtime = replace(runtime, bfloat16=runtime.bfloat16 and benefits_from_bfloat16)

        is_train = data.split == "train"
        is_dev = data.split == "dev"
        self.scaling = fit_scaling(data, is_train) | assign_dev_folds(data)
        labelled_dialogues = data.dialogue[is_train & (data.target >= 0)]
        is_in_labelled_dialogue = np.isin(data.dialogue, labelled_dialogues)
        table = DeviceTable(data, self.scaling, runtime.device)
        self.train_loader = DialogueLoader(table, is_train & is_in_labelled_dialogue)
        self.dev_loader = DialogueLoader(table, is_dev)
        self.dev_target = data.target[is_dev]
        self.dev_folds = find_dev_folds(data, self.scaling)[self.dev_loader.rows.cpu()]

        feature_dims = {
            modality: vectors.values.shape[1] for modality, vectors in data.vectors.items()
        }
        self.blueprint = Blueprint(feature_dims, self.class_count, config.calibration)
        self.class_weights = compute_class_weights(
            data.target[is_train], self.class_count, config.model.class_weights
        ).to(runtime.device)

    def _resolve_swap_probability(self) -> float:
        if "text" not in self.data.vectors:
            return 0.0
        if self.config.train.text_swap != "auto":
            return self.config.train.text_swap
        if self.data.has_fine_tuned_text and len(self.data.vectors) > 1:
            return estimate_swap_probability(self.train_loader, self.dev_loader)
        return 0.0

    @cached_property
    def text_swap(self) -> TextSwap:
        return TextSwap(self.train_loader, self._resolve_swap_probability())

    def _build_stacked_model(self, network: nn.Module | None) -> StackedClassifier:
        """Return a stacked model with fitted probes and label statistics, but default weights."""
        settings = self.config.model
        stacked_model = StackedClassifier(settings, self.blueprint, network).to(self.runtime.device)
        probe_cache = self.data.probe_cache
        cache_key = (settings.context_views, self.runtime.device, self.runtime.threads)
        if cache_key not in probe_cache:
            probe_cache[cache_key] = fit_probes(
                stacked_model.probes, self.train_loader, self.dev_loader
            )
        stacked_model.probes.load_state_dict(probe_cache[cache_key])
        fit_label_statistics(stacked_model, self.train_loader, self.class_weights)
        return stacked_model

    def _train_epoch(self, trainer: Trainer) -> dict[str, float]:
        """Train for one epoch, and return its mean losses, duration and peak memory."""
        trainer.model.train()
        text_swap = self.text_swap  # the first access is slow, so it precedes the timer
        start_time = time.perf_counter()
        step_metrics = []
        for dialogue_indices in self.train_loader.sample_epoch(trainer.settings.batch_size):
            batch, labels = self.train_loader.collate(dialogue_indices)
            step_metrics.append(trainer.train_step(text_swap(batch), labels, self.class_weights))
        mean_metrics = {
            name: torch.stack([metrics[name] for metrics in step_metrics]).mean().item()
            for name in step_metrics[0]
        }
        return mean_metrics | {
            "steps": trainer.step_count,
            "text_swap": text_swap.probability,
            "seconds": time.perf_counter() - start_time,
            "megabytes": trainer.peak_memory_bytes / 2**20,
        }

    def _score_dev(self, logits: Tensor, prefix: str = "") -> dict[str, float]:
        """Return the metrics of dev's `logits`, with `prefix` before each key."""
        predictions = logits.argmax(1).numpy()
        metrics = compute_classification_metrics(
            compute_confusion_matrix(self.dev_target, predictions, self.class_count)
        )
        record = {f"{prefix}dev_{name}": float(value) for name, value in metrics.items()}
        log_loss = F.cross_entropy(
            logits, torch.from_numpy(self.dev_target), ignore_index=UNLABELLED
        )
        return record | {prefix + TIE_BREAK_METRIC: log_loss.item()}

    def _save_epoch_weights(self, model: nn.Module, epoch: int, output_directory: Path) -> None:
        if self.config.train.keep_epochs:
            write_tensors(get_epoch_weights_path(output_directory, epoch), model.state_dict())

    def _fit_network(self, seed: int, output_directory: Path) -> tuple[nn.Module, History]:
        """Train the network, and select the epoch on its dev score without stacking."""
        trainer = Trainer(self.config, self.blueprint, self.runtime)
        model_name = self.config.name
        epoch_count = trainer.settings.epochs
        network = trainer.evaluation_model
        checkpoints = CheckpointManager(
            trainer.model, trainer.optimizer, output_directory / CHECKPOINT_FILENAME, network
        )
        checkpoints.load_checkpoint()
        if checkpoints.history:
            trainer.step_count = int(checkpoints.history[-1]["steps"])

        for epoch in range(len(checkpoints.history) + 1, epoch_count + 1):
            seed_epoch(seed, epoch)
            record = {"epoch": epoch} | self._train_epoch(trainer)
            record |= self._score_dev(compute_outputs(network, self.dev_loader).logits)
            self._save_epoch_weights(network, epoch, output_directory)
            if not np.isfinite([record["loss"], record[TIE_BREAK_METRIC]]).all():
                raise UserError(
                    f"{model_name} diverged in epoch {epoch}. Lower {model_name}.learning_rate, "
                    f"which is {trainer.settings.learning_rate:g}."
                )
            checkpoints.save_epoch(record, SELECTION_METRIC)
            log.info(
                f"{model_name} seed {seed}, epoch {epoch}/{epoch_count}: "
                f"loss {record['loss']:.3f}, dev weighted F1 {record[SELECTION_METRIC]:.1f}"
            )
        network.load_state_dict(checkpoints.best_weights)
        return network, checkpoints.history

    def _fit_stacking(
        self, network: nn.Module | None
    ) -> tuple[StackedClassifier, Tensor, dict[str, float]]:
        """Return the stacked model, its out-of-fold dev logits, and its weights and dev metrics."""
        stacked_model = self._build_stacked_model(network)
        dev_logits = fit_stacking_weights(stacked_model, self.dev_loader, self.dev_folds)
        weights = zip(
            stacked_model.term_names, stacked_model.weights[NO_FOLD].tolist(), strict=True
        )
        record = {f"mix_{term}": weight for term, weight in weights}
        return stacked_model, dev_logits, record | self._score_dev(dev_logits, STACKED_PREFIX)

    def _fit_without_network(self, output_directory: Path) -> tuple[nn.Module, Tensor, History]:
        """Return the stacked model, its dev logits, and a history with a single record."""
        start_time = time.perf_counter()
        stacked_model, dev_logits, stacking_record = self._fit_stacking(None)
        self._save_epoch_weights(stacked_model, 1, output_directory)
        labels = self.train_loader.table.labels[self.train_loader.rows].cpu()
        train_logits = compute_outputs(stacked_model, self.train_loader).logits
        record = {
            "epoch": 1,
            "loss": F.cross_entropy(train_logits, labels, ignore_index=UNLABELLED).item(),
            "seconds": time.perf_counter() - start_time,
            "megabytes": get_memory_bytes(self.runtime) / 2**20,
        }
        return stacked_model, dev_logits, [record | self._score_dev(dev_logits) | stacking_record]

    @use_deterministic_algorithms()
    def fit(self, seed: int, output_directory: Path) -> None:
        """Train with `seed` and write the bundle, resuming any checkpoint in `output_directory`."""
        seed_epoch(seed, 0)
        settings = self.config.model
        if isinstance(settings, ModelSettings):
            model, history = self._fit_network(seed, output_directory)
            if settings.mix:
                model, dev_logits, stacking_record = self._fit_stacking(model)
                select_best_record(history, SELECTION_METRIC).update(stacking_record)
            else:
                dev_logits = compute_outputs(model, self.dev_loader).logits
        else:
            model, dev_logits, history = self._fit_without_network(output_directory)
        self._write_bundle(seed, model, dev_logits.numpy(), history, output_directory)
        (output_directory / CHECKPOINT_FILENAME).unlink(missing_ok=True)

    def _describe_hardware(self) -> str:
        precision = "bfloat16" if self.runtime.bfloat16 else "float32"
        if self.runtime.device == "cpu":
            return f"CPU, {self.runtime.threads} threads, {precision}"
        return f"{torch.cuda.get_device_name()}, {precision}"

    def _write_bundle(
        self,
        seed: int,
        model: nn.Module,
        dev_logits: np.ndarray,
        history: History,
        output_directory: Path,
    ) -> None:
        is_labelled = self.dev_target >= 0
        logit_scale, _ = fit_calibration(
            dev_logits[is_labelled], self.dev_target[is_labelled], with_bias=False
        )
        write_tensors(output_directory / BUNDLE_WEIGHTS_FILE, model.state_dict())
        write_tensors(output_directory / BUNDLE_SCALING_FILE, self.scaling)
        bundle = Bundle(
            model=self.config.name,
            seed=seed,
            labels=self.data.labels,
            widths=self.blueprint.widths,
            settings=self.config.settings,
            extractors=self.data.extractors,
            code=self.config.code,
            hardware=self._describe_hardware(),
            data_digest=self.data.digest,
            best_epoch=int(select_best_record(history, SELECTION_METRIC)["epoch"]),
            history=history,
            temperature=1 / logit_scale,
            implementation=self.config.implementation,
        )
        bundle.write(output_directory)
