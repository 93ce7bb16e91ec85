"""Isolates merc's float32 arithmetic from the host program's torch settings."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

# (backend, operation). A setting precedes those that inherit from it.
FP32_PRECISION_KEYS = (
    ("generic", "all"),
    ("cuda", "all"),
    ("cuda", "matmul"),
    ("cuda", "conv"),
    ("cuda", "rnn"),
    ("mkldnn", "all"),
    ("mkldnn", "matmul"),
    ("mkldnn", "conv"),
    ("mkldnn", "rnn"),
)
CUDNN_FLAGS = {"enabled": True, "benchmark": False, "deterministic": True}


@contextmanager
def use_ieee_float32() -> Iterator[None]:
    """Compute float32 without TF32 or bfloat16 kernels, and with deterministic cuDNN.

    `torch.backends.cudnn.flags` is no alternative: it reads `allow_tf32`, which raises once the
    host program has set any `fp32_precision`.
    """
    import torch

    # The public `torch.backends.mkldnn.fp32_precision` writes the generic setting instead.
    get_precision = torch._C._get_fp32_precision_getter
    set_precision = torch._C._set_fp32_precision_setter
    with ExitStack() as stack:
        for backend, operation in FP32_PRECISION_KEYS:
            # Its parents are "ieee" by now, so any other value is explicit and restores exactly.
            previous = get_precision(backend, operation)
            if previous != "ieee":
                stack.callback(set_precision, backend, operation, previous)
                set_precision(backend, operation, "ieee")
        cudnn = torch.backends.cudnn
        for flag, value in CUDNN_FLAGS.items():
            stack.callback(setattr, cudnn, flag, getattr(cudnn, flag))
            setattr(cudnn, flag, value)
        yield
