"""Audio extractor that mean-pools one layer of a transformers speech encoder over time."""

import json
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
from pydantic import NonNegativeInt, model_validator

from merc.artifacts.bundle import Bundle
from merc.artifacts.descriptions import REVISION_KEY, Description, replace_hashes
from merc.artifacts.features import Feature
from merc.artifacts.model_copies import export_model, find_model_settings
from merc.errors import UserError
from merc.features.audio.extractor import SoundExtractor
from merc.hardware import Runtime
from merc.io.hub import HubReference
from merc.io.pretrained import REVISION_HELP, PretrainedModel, resolve_model, validate_revision
from merc.settings import define_setting


class SpeechEncoder(SoundExtractor):
    """Embeds audio with Whisper's encoder, wav2vec2, HuBERT or WavLM."""

    libraries = (*SoundExtractor.libraries, "torch", "transformers")
    # Its prefetched shards hold waveforms, which are much larger than vectors.
    max_shard_seconds = 1800
    prefetch_shard_count = 3

    model: str = define_setting(
        "openai/whisper-base", "Hub name or directory of the speech encoder for extractor=encoder."
    )
    revision: str | None = define_setting(None, REVISION_HELP)
    layer: NonNegativeInt | None = define_setting(
        None, "Index of the encoder layer whose output is averaged; if unset, the middle layer."
    )

    @model_validator(mode="after")
    def _validate_revision(self) -> Self:
        validate_revision("audio", self.model, self.revision)
        return self

    @cached_property
    def base_model(self) -> PretrainedModel:
        return resolve_model("audio", self.model, self.revision, self.cache)

    @property
    def hub_reference(self) -> HubReference | None:
        return self.base_model.reference

    @cached_property
    def layer_index(self) -> int:
        """`layer`, validated against the model's depth, or the middle layer if it is unset."""
        directory = self.base_model.directory
        if not (directory / "preprocessor_config.json").is_file():
            raise UserError(
                f"audio.model: {self.model} has no preprocessor_config.json. Name a speech "
                "encoder, such as Whisper, wav2vec2, HuBERT or WavLM."
            )
        config_path = directory / "config.json"
        try:
            config = json.loads(config_path.read_bytes())
            layer_count = config.get("encoder_layers") or config["num_hidden_layers"]
        except (ValueError, KeyError):
            raise UserError(
                f"audio.model: {config_path} does not describe a speech encoder."
            ) from None
        if self.layer is None:
            return layer_count // 2
        if self.layer > layer_count:
            raise UserError(
                f"audio.layer is {self.layer}, but audio.model ({self.model}) has {layer_count} "
                "layers."
            )
        return self.layer

    def describe(self) -> dict[str, Any]:
        return {
            "extractor": "encoder",
            "model": self.model,
            "layer": self.layer_index,
            "weights": self.base_model.content_hash,
        }

    def rebuild_from_bundle(self, bundle_directory: Path, bundle: Bundle) -> Self:
        description = bundle.extractors["audio"]
        settings = self._select_stored_settings(description)
        settings |= find_model_settings(
            bundle_directory, "audio", description, self.model, self.revision, self.cache
        )
        return self.copy_with(**settings)

    def export_to_bundle(self, output_directory: Path, description: Description) -> Description:
        if self.hub_reference:  # not copied, since every machine can download it
            return description | {REVISION_KEY: self.hub_reference.revision}
        weights_hash = export_model(self.base_model, output_directory)
        return replace_hashes(description, {"weights": weights_hash})

    def _encode_waveform(self, samples: np.ndarray, device: str) -> np.ndarray:
        from merc.features.audio.speech_encoder.network import load_truncated_encoder

        encoder = load_truncated_encoder(
            self.base_model.directory, self.layer_index, device, str(self.description)
        )
        return encoder(samples)

    def vector(self, samples: np.ndarray) -> np.ndarray:
        return self._encode_waveform(samples, "cpu")

    def process_waveform(
        self, samples: np.ndarray, note: str | None
    ) -> tuple[np.ndarray, str | None]:
        """Defer the network to `embed`, which runs on the configured device."""
        return samples, note

    def embed(self, inputs: Sequence[Any], runtime: Runtime) -> list[Feature]:
        return [
            Feature.from_vector(self._encode_waveform(samples, runtime.device), note)
            for samples, note in inputs
        ]
