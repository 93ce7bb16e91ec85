"""Train every model, seed and fold. Completed runs are cached, and interrupted runs resume."""

import shutil
from dataclasses import asdict, replace
from pathlib import Path

from merc.artifacts.bundle import Bundle, get_bundle_directory
from merc.artifacts.encoders import get_encoder_directory, install_encoder
from merc.artifacts.features import list_folds
from merc.errors import log
from merc.hardware import MachineSettings, Runtime, count_cpu_cores, resolve_runtime
from merc.io.digests import compute_digest
from merc.io.outputs import OutputDirectory, create_directory_lock
from merc.leakage.fingerprints import TrainingFingerprints
from merc.training.bundle_writer import BundleWriter
from merc.training.config import TrainingConfig
from merc.training.dataset import Dataset, load_training_data
from merc.training.fingerprints import fingerprint_dataset
from merc.training.metrics import SELECTION_METRIC, STACKED_PREFIX

MAX_THREADS = 16  # the batches are too small to benefit from more


def compute_run_cache_key(
    config: TrainingConfig, data_identity: str, seed: int, runtime: Runtime
) -> str:
    """Return the cache key of one training run."""
    return compute_digest([config.identity, data_identity, seed, asdict(runtime)])


def complete_run(
    config: TrainingConfig, data: Dataset, seed: int, runtime: Runtime, run_directory: Path
) -> OutputDirectory:
    """Return the cache entry in `run_directory`, after training or resuming if it is incomplete.

    A cache hit does not import torch.
    """
    cache_entry = OutputDirectory(run_directory, "train")
    if not cache_entry.is_intact():
        from merc.training.determinism import isolate_torch_state
        from merc.training.loop import TrainingRun

        if cache_entry.manifest:  # the run had completed, so its files are damaged
            shutil.rmtree(run_directory)
        with isolate_torch_state(runtime):
            TrainingRun(config, data, runtime).fit(seed, run_directory)
        cache_entry.record_checksums()
    return cache_entry


def _format_dev_scores(bundle: Bundle) -> str:
    summary = f"dev weighted F1 {bundle.best_epoch_metrics[SELECTION_METRIC]:.1f}"
    if "mix_network" in bundle.best_epoch_metrics:
        summary += (
            f", with stacking {bundle.best_epoch_metrics[STACKED_PREFIX + SELECTION_METRIC]:.1f}"
        )
    return summary


def _train_fold(
    features: Path,
    fold: int | None,
    output_directory: Path,
    configs: list[TrainingConfig],
    machine: MachineSettings,
) -> list[Path]:
    first_config = configs[0]  # all configurations have the same train section
    data = load_training_data(
        features, first_config.modalities, first_config.requires_all_modalities, fold
    )
    fingerprints = TrainingFingerprints.from_dialogues(fingerprint_dataset(data))
    runtime = resolve_runtime(machine)
    if runtime.device == "cpu":
        runtime = replace(runtime, threads=min(count_cpu_cores(), MAX_THREADS))

    # Create all writers first, so that a conflicting output directory fails before any training.
    tasks = []
    for config in configs:
        for seed in range(config.train.seeds):
            directory = get_bundle_directory(output_directory, config.name, seed, fold)
            tasks.append((config, seed, BundleWriter(directory, features, data, fingerprints)))

    fold_suffix = f" fold {fold}" if fold else ""
    log.info(f"Training{fold_suffix} on {', '.join(data.vectors)}, on the {runtime.device}")
    for config, seed, writer in tasks:
        run_directory = (
            machine.cache / "runs" / compute_run_cache_key(config, data.identity, seed, runtime)
        )
        with create_directory_lock(run_directory):
            cache_entry = complete_run(config, data, seed, runtime, run_directory)
            bundle = writer.copy_from_cache(cache_entry, fold)
        summary = _format_dev_scores(bundle)
        log.info(f"{config.name} seed {seed}, kept epoch {bundle.best_epoch}: {summary}")
    return [writer.directory for _, _, writer in tasks]


def _list_encoder_names(bundle_directories: list[Path]) -> set[str]:
    names = set()
    for directory in bundle_directories:
        text_metadata = Bundle.read(directory).extractors.get("text") or {}
        if text_metadata.get("encoder"):
            names.add(text_metadata["encoder"])
    return names


def train_models(
    features: Path,
    output_directory: Path,
    configs: list[TrainingConfig],
    machine: MachineSettings,
    copy_encoder: bool,
) -> list[Path]:
    """Train one bundle per model, seed and fold, and return their directories.

    Args:
        features: The extract directory.
        output_directory: Receives one subdirectory per model.
        configs: One configuration per model.
        machine: The device, precision and cache directory.
        copy_encoder: Whether to copy the fine-tuned text encoders to `output_directory/encoders`.
    """
    bundle_directories = []
    for fold in list_folds(features):
        bundle_directories += _train_fold(features, fold, output_directory, configs, machine)
    if copy_encoder:
        for encoder_name in _list_encoder_names(bundle_directories):
            encoder_directory = get_encoder_directory(features, encoder_name)
            if encoder_directory.is_dir():
                install_encoder(encoder_directory, output_directory, machine.cache)
    return bundle_directories
