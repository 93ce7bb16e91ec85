"""Tests device selection with unusable GPUs and drivers. torch's CUDA functions are mocked."""

import ctypes
import warnings

import pytest
import torch

from merc import hardware
from merc.errors import UserError
from merc.hardware import resolve_runtime

NO_KERNELS = "CUDA error: no kernel image is available for execution on the device\nMore."
OLD_DRIVER = (
    "CUDA initialization: The NVIDIA driver on your system is too old (found version 12020)."
)


@pytest.fixture
def mock_cuda(monkeypatch):
    def clear_caches():
        for value in vars(hardware).values():
            if hasattr(value, "cache_clear"):
                value.cache_clear()

    def apply_mocks(warning=None, gpu=None, capability=None, error=None):
        original_ones = torch.ones

        def is_available():
            if warning:
                warnings.warn(warning, stacklevel=1)
            return gpu is not None

        def create_ones(*shape, device):
            if error:
                raise RuntimeError(error)
            return original_ones(*shape)

        monkeypatch.setattr(ctypes, "CDLL", lambda name: None)
        monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: True)
        monkeypatch.setattr(torch.cuda, "is_available", is_available)
        monkeypatch.setattr(torch.cuda, "get_device_name", lambda: gpu)
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: capability)
        monkeypatch.setattr(torch, "ones", create_ones)
        clear_caches()

    yield apply_mocks
    clear_caches()


@pytest.mark.parametrize(("cuda_state", "message"), [
    ({"gpu": "V100", "capability": (7, 0), "error": NO_KERNELS}, "no kernels for V100.*CUDA 12.6"),
    ({"gpu": "X", "capability": (14, 0), "error": NO_KERNELS}, "no kernels for X.*newest torch"),
    ({"gpu": "A100", "error": "CUDA error: out of memory"}, "first kernel.*out of memory"),
    ({"warning": OLD_DRIVER}, "driver is too old.*580.*CUDA 12.6"),
])  # fmt: skip
def test_unusable_gpu_is_reported_with_its_fix(mock_cuda, params, caplog, cuda_state, message):
    mock_cuda(**cuda_state)
    assert resolve_runtime(params("device=auto").machine).device == "cpu"
    with pytest.raises(UserError, match=message) as error_info:
        resolve_runtime(params("device=cuda").machine)
    assert caplog.messages[0].removeprefix("Using the CPU.").strip() in str(error_info.value)


def test_auto_selects_usable_gpu_and_does_not_warn_without_one(mock_cuda, params, caplog):
    mock_cuda(gpu="H100")
    assert resolve_runtime(params("device=auto").machine).device == "cuda"
    mock_cuda()
    assert resolve_runtime(params("device=auto").machine).device == "cpu"
    assert not caplog.messages
    with pytest.raises(UserError, match="no CUDA device"):
        resolve_runtime(params("device=cuda").machine)
