"""Resolves `device` and `precision` for this machine. Without a GPU, it does not import torch."""

import ctypes
import os
import platform
import sys
import warnings
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Literal

from pydantic import PositiveInt

from merc.errors import UserError, log
from merc.settings import Settings, define_setting

CUDA_12_BUILD = "torch 2.14's build for CUDA 12.6, from pytorch.org"  # the last for older GPUs
CUDA_13_MIN_COMPUTE_CAPABILITY = (7, 5)


class MachineSettings(Settings):
    """The top-level keys that select the hardware and the cache directory."""

    device: Literal["auto", "cpu", "cuda"] = define_setting(
        "auto", "Device that runs the networks: cpu, cuda, or auto for a GPU if one is usable."
    )
    precision: Literal["auto", "float32"] = define_setting(
        "auto", "Floating-point precision: auto allows bfloat16, and float32 disables it."
    )
    workers: PositiveInt | None = define_setting(
        None, "Number of worker processes; if unset, as many as cores and memory allow."
    )
    cluster: str | None = define_setting(
        None, "Dask cluster that runs the workers: local, or the address of a scheduler."
    )
    cache_dir: Path | None = define_setting(
        None, "Directory for cached features and training runs; if unset, ~/.cache/merc."
    )

    @property
    def cache(self) -> Path:
        """The absolute path of the cache directory."""
        default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "merc"
        return (self.cache_dir or default).expanduser().absolute()


@dataclass(frozen=True)
class Runtime:
    """The resolved device and precision."""

    device: Literal["cpu", "cuda"]
    bfloat16: bool  # for matrix products only; sums and normalization stay in float32
    threads: int = 1  # for training, where the thread count affects the rounding of sums


@cache
def count_cpu_cores() -> int:
    """Return the number of usable physical cores, within a container's or scheduler's limits."""
    import joblib

    return joblib.cpu_count(only_physical_cores=True)


@dataclass(frozen=True)
class GpuStatus:
    """The result of probing for a CUDA device."""

    is_usable: bool
    error_message: str | None = None  # why an installed GPU is unusable, and how to fix that


def _has_nvidia_driver() -> bool:
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    return True


def _run_test_kernel() -> GpuStatus:
    """Run a small matrix product, because torch also lists GPUs that it has no kernels for."""
    import torch

    try:
        ones = torch.ones(2, 2, device="cuda")
        (ones @ ones).sum().item()
    except RuntimeError as error:
        reason = str(error).partition("\n")[0]
        if "no kernel image" not in reason:
            message = f"The GPU could not run a first kernel ({reason}). See nvidia-smi."
            return GpuStatus(is_usable=False, error_message=message)
        is_old_gpu = torch.cuda.get_device_capability() < CUDA_13_MIN_COMPUTE_CAPABILITY
        build = CUDA_12_BUILD if is_old_gpu else "the newest torch for CUDA, from pytorch.org"
        gpu_name = torch.cuda.get_device_name()
        message = f"torch {torch.__version__} has no kernels for {gpu_name}. Install {build}."
        return GpuStatus(is_usable=False, error_message=message)
    return GpuStatus(is_usable=True)


@cache
def probe_gpu() -> GpuStatus:
    """Probe for a usable CUDA device, once per process."""
    if not _has_nvidia_driver():
        return GpuStatus(is_usable=False)
    import torch

    if not torch.backends.cuda.is_built():
        message = (
            f"There is an NVIDIA driver, but torch {torch.__version__} is built without CUDA. "
            "Install a build for CUDA from pytorch.org."
        )
        return GpuStatus(is_usable=False, error_message=message)
    # torch reports why CUDA is unavailable only in warnings.
    with warnings.catch_warnings(record=True) as caught_warnings:
        warnings.simplefilter("always")
        if torch.cuda.is_available():
            return _run_test_kernel()
    reason = " ".join(str(warning.message) for warning in caught_warnings)
    if not reason:
        return GpuStatus(is_usable=False)
    if "too old" in reason:
        message = (
            f"The NVIDIA driver is too old for torch {torch.__version__}. Update it to 580 or "
            f"later, or with a driver from 525 on, install {CUDA_12_BUILD}."
        )
        return GpuStatus(is_usable=False, error_message=message)
    return GpuStatus(is_usable=False, error_message=f"torch cannot open the GPU. {reason}")


@cache
def has_native_bfloat16() -> bool:
    """Return whether the CPU has the AVX-512 BF16 instructions. It is False outside Linux."""
    cpuinfo_path = Path("/proc/cpuinfo")
    return cpuinfo_path.exists() and "avx512_bf16" in cpuinfo_path.read_text()


def release_freed_memory() -> None:
    """Return freed heap memory to the operating system.

    glibc keeps it in the arenas of finished threads, where the next network cannot reuse it.
    """
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


_warn_once = cache(log.warning)


def resolve_runtime(machine: MachineSettings) -> Runtime:
    """Choose the device and the precision.

    Raises:
        UserError: If `machine.device` is "cuda" and no GPU is usable.
    """
    gpu = GpuStatus(is_usable=False) if machine.device == "cpu" else probe_gpu()
    if gpu.is_usable:
        return Runtime("cuda", bfloat16=False)
    if machine.device == "cuda":
        reason = gpu.error_message or "There is no CUDA device."
        raise UserError(f"device is 'cuda'. {reason} To run without a GPU, set device=cpu.")
    if gpu.error_message:
        _warn_once(f"Using the CPU. {gpu.error_message}")
    return Runtime("cpu", bfloat16=machine.precision == "auto" and has_native_bfloat16())
