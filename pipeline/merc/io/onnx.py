"""The only module that imports ONNX Runtime, whose telemetry must be disabled before it loads."""

import os
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime

onnxruntime.disable_telemetry_events()  # in case the host program imported it first


def create_onnx_session(model: Path | bytes) -> onnxruntime.InferenceSession:
    """Create a single-threaded CPU session for `model`. Callers parallelize across inputs."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.inter_op_num_threads = 1
    options.log_severity_level = 3  # errors only
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
