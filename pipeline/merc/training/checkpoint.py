"""Save and restore the state of a training run as one safetensors file."""

import errno
import json
import zlib
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor, nn

from merc.errors import UserError
from merc.io.atomic import create_file_atomically
from merc.training.metrics import TIE_BREAK_METRIC

CHECKSUM_KEY = "crc32"

History = list[dict[str, float]]  # one record of metrics per epoch


def _compute_checksum(tensors: dict[str, Tensor], metadata: dict[str, str]) -> str:
    checksum = zlib.crc32(json.dumps([sorted(tensors), metadata]).encode())
    for name in sorted(tensors):
        tensor_bytes = tensors[name].detach().reshape(-1).view(torch.uint8).numpy().data
        checksum = zlib.crc32(tensor_bytes, checksum)
    return str(checksum)


def read_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
    """Return the tensors and the metadata of a safetensors file.

    Raises:
        UserError: If the file is unreadable, has a non-finite value, or fails its checksum.
            A file without a checksum is accepted.
    """
    try:
        with safe_open(path, "pt") as file:
            names = file.keys()
            tensors = {name: file.get_tensor(name) for name in names}
            metadata = file.metadata() or {}
    except (FileNotFoundError, SafetensorError) as error:
        raise UserError(f"{path} is missing or damaged ({error}). Train again.") from None
    stored_checksum = metadata.pop(CHECKSUM_KEY, None)
    is_finite = all(tensor.isfinite().all() for tensor in tensors.values())
    if not is_finite or stored_checksum not in (None, _compute_checksum(tensors, metadata)):
        reason = "its checksum does not match" if is_finite else "it has non-finite values"
        raise UserError(f"{path} is damaged: {reason}. Copy it again, or train again.")
    return tensors, metadata


def write_tensors(
    path: Path, tensors: dict[str, Tensor], metadata: dict[str, str] | None = None
) -> None:
    """Write a safetensors file atomically, with a checksum in its metadata."""
    cpu_tensors = {name: tensor.cpu().contiguous() for name, tensor in tensors.items()}
    metadata = metadata or {}
    metadata = metadata | {CHECKSUM_KEY: _compute_checksum(cpu_tensors, metadata)}
    with create_file_atomically(path) as temp_path:
        temp_path.touch()
        file_mode = temp_path.stat().st_mode
        try:
            save_file(cpu_tensors, temp_path, metadata)  # unlike `save`, makes no copy in memory
        except SafetensorError as error:
            raise OSError(errno.EIO, str(error), str(path)) from None
        temp_path.chmod(file_mode)  # safetensors ignores the umask and restricts it to the owner


def select_best_record(history: History, metric: str) -> dict[str, float]:
    """Return the record with the highest `metric`.

    Ties are broken by the lowest dev log loss, and then by the earliest epoch.
    """
    return max(history, key=lambda record: (record[metric], -record.get(TIE_BREAK_METRIC, 0)))


@dataclass
class CheckpointManager:
    """Track a run's history and best weights, and write a checkpoint after each epoch.

    Attributes:
        model: The module that `optimizer` updates.
        optimizer: Its per-parameter state is saved, and its hyperparameters are not.
        path: The checkpoint file.
        evaluation_model: The module that is scored on dev: `model`, or its EMA.
        history: One record per completed epoch.
        best_weights: The state dict of `evaluation_model` in the best epoch so far.
    """

    model: nn.Module
    optimizer: torch.optim.Optimizer
    path: Path
    evaluation_model: nn.Module
    history: History = field(default_factory=list)
    best_weights: dict[str, Tensor] = field(default_factory=dict)

    def get_best_record(self, metric: str) -> dict[str, float]:
        return select_best_record(self.history, metric)

    def save_epoch(self, record: dict[str, float], metric: str) -> None:
        """Append `record`, update the best weights by `metric`, and write the checkpoint."""
        self.history.append(record)
        weights = self.evaluation_model.state_dict()
        if self.get_best_record(metric) is record:
            self.best_weights = {name: tensor.clone() for name, tensor in weights.items()}
        state_dicts = {"scored": weights, "best": self.best_weights}
        if self.model is not self.evaluation_model:
            state_dicts["model"] = self.model.state_dict()
        for parameter_index, state in self.optimizer.state_dict()["state"].items():
            state_dicts[str(parameter_index)] = state
        tensors = {
            f"{prefix}/{name}": tensor
            for prefix, state_dict in state_dicts.items()
            for name, tensor in state_dict.items()
        }
        write_tensors(self.path, tensors, {"history": json.dumps(self.history)})

    def load_checkpoint(self) -> None:
        """Restore the last completed epoch. A missing or damaged checkpoint restarts the run."""
        try:
            tensors, metadata = read_tensors(self.path)
        except UserError:
            return
        self.history = json.loads(metadata["history"])
        state_dicts: dict[str, dict[str, Tensor]] = defaultdict(dict)
        for key, tensor in tensors.items():
            prefix, name = key.split("/", 1)
            state_dicts[prefix][name] = tensor
        if self.model is not self.evaluation_model:
            self.model.load_state_dict(state_dicts.pop("model"))
        self.evaluation_model.load_state_dict(state_dicts.pop("scored"))
        self.best_weights = state_dicts.pop("best")
        self._load_optimizer_state({int(index): state for index, state in state_dicts.items()})

    def _load_optimizer_state(self, states: dict[int, dict[str, Tensor]]) -> None:
        parameters = [
            parameter for group in self.optimizer.param_groups for parameter in group["params"]
        ]
        for parameter_index, state in states.items():
            for name, tensor in state.items():
                # A fused optimizer requires each moment to have its parameter's memory format.
                if tensor.ndim > 0:
                    state[name] = torch.empty_like(parameters[parameter_index]).copy_(tensor)
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": states})
