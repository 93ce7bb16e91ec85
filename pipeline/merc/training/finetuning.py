"""Cache fine-tuned text encoders. A cache hit does not import torch."""

import shutil
from dataclasses import replace
from pathlib import Path

from merc.artifacts.encoders import Encoder
from merc.errors import log
from merc.hardware import MachineSettings, count_cpu_cores, resolve_runtime
from merc.io.digests import compute_digest
from merc.io.outputs import OutputDirectory, create_directory_lock
from merc.training.finetuning_config import FinetuningConfig

# Fine-tuning is slow, so a source change outside these packages does not invalidate the cache.
CACHE_KEY_PACKAGES = ("merc.training", "merc.features.text")


def compute_finetuning_identity(config: FinetuningConfig) -> list:
    """Return the data hash, base model, settings and source hash that determine the encoder."""
    code = type(config.base_extractor).get_code_identity(
        "merc.training.text", module_prefixes=CACHE_KEY_PACKAGES
    )
    data_hash = compute_digest([repr(config.utterances), config.labels])
    return [data_hash, config.base_extractor.description, config.settings.model_dump(), code]


def ensure_finetuned_encoder(config: FinetuningConfig, machine: MachineSettings) -> Path:
    """Return the encoder's directory in the cache, after fine-tuning it on a cache miss."""
    runtime = resolve_runtime(machine)
    cache_key = compute_digest(
        [compute_finetuning_identity(config), runtime.device, runtime.bfloat16]
    )
    run_directory = machine.cache / "encoders" / cache_key
    encoder_directory = run_directory / "encoder"
    with create_directory_lock(run_directory):
        cache_entry = OutputDirectory(run_directory, "finetune")
        if not cache_entry.is_intact():
            from merc.training.determinism import isolate_torch_state
            from merc.training.text import fine_tune_encoder

            shutil.rmtree(encoder_directory, ignore_errors=True)  # if it exists, it is damaged
            with isolate_torch_state(replace(runtime, threads=count_cpu_cores())):
                fine_tune_encoder(config, runtime, run_directory)
            shutil.rmtree(run_directory / "unfinished", ignore_errors=True)
            cache_entry.record_checksums()
    best_record = Encoder.read(encoder_directory).kept
    log.info(
        f"Encoder: kept epoch {best_record['epoch']:g}, "
        f"dev weighted F1 {best_record['dev_weighted_f1']:.1f}"
    )
    return encoder_directory
