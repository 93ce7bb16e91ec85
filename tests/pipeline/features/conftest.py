import pytest


@pytest.fixture
def force_bfloat16(monkeypatch):
    """Make precision=auto select bfloat16 on any CPU.

    oneDNN's packed bfloat16 kernels need AVX-512 or newer. Without them, torch's generic kernel
    computes the same product in the same dtype.
    """
    import torch

    from merc import hardware

    monkeypatch.setattr(hardware, "has_native_bfloat16", lambda: True)
    if torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_bf16_supported():
        return

    def run_linear(inputs, weight, bias, *activation_options):
        return torch.nn.functional.linear(inputs, weight, bias)

    mkldnn = torch.ops.mkldnn
    monkeypatch.setattr(mkldnn, "_reorder_linear_weight", lambda weight, _: weight, raising=False)
    monkeypatch.setattr(mkldnn, "_linear_pointwise", run_linear, raising=False)


@pytest.fixture
def record_output_dtypes():
    """Return a function that lists the output dtype of each later call of a module class."""
    from torch.nn.modules.module import register_module_forward_hook

    handles = []

    def record_dtypes(module_class):
        dtypes = []

        def append_dtype(module, inputs, output):
            if isinstance(module, module_class):
                dtypes.append(output.dtype)

        handles.append(register_module_forward_hook(append_dtype))
        return dtypes

    yield record_dtypes
    for handle in handles:
        handle.remove()
