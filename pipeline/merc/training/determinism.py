"""Control torch's global state: random seeds, deterministic algorithms and the thread count."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from merc.hardware import Runtime
from merc.precision import use_ieee_float32


def seed_epoch(seed: int, epoch: int) -> None:
    """Seed torch for one epoch, so that a resumed run reproduces an uninterrupted one."""
    epoch_seed = np.random.SeedSequence([seed, epoch]).generate_state(1)[0]
    torch.manual_seed(int(epoch_seed))


@contextmanager
def use_deterministic_algorithms() -> Iterator[None]:
    """Fix the order of reductions, so that a seed also determines the result on a GPU."""
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    deterministic: Any = torch.utils.deterministic
    previous_debug_mode = torch.get_deterministic_debug_mode()
    previous_fill_memory = deterministic.fill_uninitialized_memory
    torch.set_deterministic_debug_mode("error")
    deterministic.fill_uninitialized_memory = False
    try:
        with use_ieee_float32():
            yield
    finally:
        torch.set_deterministic_debug_mode(previous_debug_mode)
        deterministic.fill_uninitialized_memory = previous_fill_memory


@contextmanager
def isolate_torch_state(runtime: Runtime) -> Iterator[None]:
    """Apply `runtime`, and restore the thread count, random state and float32 precision on exit."""
    previous_thread_count = torch.get_num_threads()
    torch.set_num_threads(runtime.threads)
    cuda_devices = [0] if runtime.device == "cuda" else []
    try:
        with torch.random.fork_rng(cuda_devices), use_ieee_float32():
            yield
    finally:
        torch.set_num_threads(previous_thread_count)
