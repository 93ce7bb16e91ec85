"""Runs a speech encoder up to one layer, on one utterance at a time and without padding."""

import math
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import AutoFeatureExtractor, AutoModel

from merc.errors import UserError
from merc.io.pretrained import suppress_transformers_logging
from merc.media.audio import SAMPLE_RATE

WINDOW_SAMPLES = 30 * SAMPLE_RATE  # the length of Whisper's positional embedding
UNUSED_WEIGHT_PREFIXES = ("masked_spec_embed", "decoder.")


class _EarlyExit(Exception):
    """Aborts a forward pass. Its argument is the hidden state, (1, frame_count, hidden_size)."""


def _raise_early_exit(layer: nn.Module, inputs: tuple) -> None:
    raise _EarlyExit(inputs[0])


def _run_whisper_encoder(encoder: Any, mel: Tensor) -> Tensor:
    """Encode a spectrogram of any length. transformers requires 30 s, ten times a typical turn."""
    hidden_states = F.gelu(encoder.conv1(mel))
    hidden_states = F.gelu(encoder.conv2(hidden_states)).mT
    hidden_states = hidden_states + encoder.embed_positions.weight[: hidden_states.shape[1]]
    for layer in encoder.layers:
        hidden_states = layer(hidden_states, None)
    return encoder.layer_norm(hidden_states)


class TruncatedEncoder:
    """A speech encoder that stops at one layer and averages its output over time.

    Args:
        directory: The directory of a transformers model.
        layer_index: An index into transformers' `hidden_states`: 0 is the first layer's input.
        device: The torch device to run on.
    """

    def __init__(self, directory: Path, layer_index: int, device: str) -> None:
        self.preprocessor = AutoFeatureExtractor.from_pretrained(directory)
        self.device = device
        model, loading_info = AutoModel.from_pretrained(
            directory, dtype=torch.float32, output_loading_info=True
        )
        for name in loading_info["missing_keys"]:
            if not name.startswith(UNUSED_WEIGHT_PREFIXES):
                raise ValueError("its checkpoint lacks weights that its config.json requires")
        self.is_whisper = model.config.model_type == "whisper"
        self.model = model.encoder if self.is_whisper else model
        layers = model.encoder.layers
        if layer_index < len(layers):
            del layers[layer_index + 1 :]
            # An exception also skips whatever the model applies after its last layer.
            layers[layer_index].register_forward_pre_hook(_raise_early_exit)
        self.model.to(device)

    def _encode_window(self, samples: np.ndarray) -> Tensor:
        """Return the (frame_count, hidden_size) hidden states of at most 30 s of `samples`."""
        inputs = self.preprocessor(
            samples, sampling_rate=SAMPLE_RATE, padding=False, return_tensors="pt"
        )
        input_values = inputs[self.preprocessor.model_input_names[0]].to(self.device)
        try:
            if self.is_whisper:
                hidden_states = _run_whisper_encoder(self.model, input_values)
            else:
                hidden_states = self.model(input_values)[0]
        except _EarlyExit as early_exit:
            hidden_states = early_exit.args[0]
        return hidden_states[0]

    @torch.no_grad()
    def __call__(self, samples: np.ndarray) -> np.ndarray:
        """Return the (hidden_size,) mean hidden state of mono `samples` at 16 kHz."""
        windows = np.array_split(samples, math.ceil(len(samples) / WINDOW_SAMPLES))
        hidden_states = torch.cat([self._encode_window(window) for window in windows])
        return hidden_states.mean(0).cpu().numpy()


@lru_cache(maxsize=1)
@suppress_transformers_logging()
def load_truncated_encoder(
    directory: Path, layer_index: int, device: str, cache_key: str
) -> TruncatedEncoder:
    """Load an encoder and test it on silence. A new `cache_key` reloads a changed `directory`."""
    try:
        encoder = TruncatedEncoder(directory, layer_index, device)
        encoder(np.zeros(SAMPLE_RATE, np.float32))
    except Exception as error:  # transformers and safetensors share no exception type
        raise UserError(
            f"audio.model: {directory} does not run as a speech encoder at 16 kHz ({error}). Use a "
            "model such as Whisper, wav2vec2, HuBERT or WavLM."
        ) from error
    return encoder
