"""Text extractor for RoBERTa or another transformers encoder, frozen or fine-tuned."""

import json
from collections.abc import Sequence
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, Self

from pydantic import model_validator

from merc.artifacts.bundle import Bundle
from merc.artifacts.descriptions import REVISION_KEY, Description, replace_hashes
from merc.artifacts.encoders import (
    Encoder,
    compute_encoder_digest,
    export_encoder,
    find_encoder,
    read_base_revision,
)
from merc.artifacts.features import Feature
from merc.artifacts.model_copies import export_model, find_model_settings
from merc.errors import UserError
from merc.features.extractor import Request, TextExtractor
from merc.features.text.passages import make_passages
from merc.hardware import Runtime
from merc.io.hub import HubReference
from merc.io.pretrained import REVISION_HELP, PretrainedModel, resolve_model, validate_revision
from merc.settings import define_setting

# bfloat16 in the first layers changes the vector of about 1 utterance in 500 substantially.
FLOAT32_LAYER_COUNT = 5


@lru_cache(maxsize=1)
def _load_model(
    model_directory: Path,
    adapter_directory: Path | None,
    float32_layer_count: int,
    runtime: Runtime,
    cache_key: str,
) -> tuple[Any, Any]:
    """Return the tokenizer and the frozen model. A new `cache_key` reloads a changed directory."""
    import torch

    from merc.features.text.encoder import BATCH_TOKENS, get_encoder_layers, load_pretrained
    from merc.features.text.packed_linear import pack_linears

    tokenizer, model = load_pretrained(model_directory)
    if adapter_directory:
        from peft import PeftModel

        adapted_model = PeftModel.from_pretrained(model, adapter_directory, torch_device="cpu")
        model = adapted_model.merge_and_unload()
    model.requires_grad_(False)
    if runtime.bfloat16:
        layers = get_encoder_layers(model)
        for layer in layers[:float32_layer_count]:
            layer.forward = torch.autocast(runtime.device, enabled=False)(layer.forward)
        pack_linears(layers[:float32_layer_count], torch.float32, BATCH_TOKENS["cpu"])
        pack_linears(layers[float32_layer_count:], torch.bfloat16, BATCH_TOKENS["cpu"])
        # Copy the remaining weights, so that the memory-mapped checkpoint can be released.
        for weight in model.parameters():
            weight.data = weight.clone()
    return tokenizer, model.to(runtime.device)


class Transformer(TextExtractor):
    """Embeds text as the last layer's CLS vector, or with a fine-tuned encoder's own pooling."""

    libraries = ("torch", "transformers", "tokenizers", "ftfy", "peft")

    model: str = define_setting(
        "FacebookAI/roberta-base", "Hub name or directory of the text encoder."
    )
    revision: str | None = define_setting(None, REVISION_HELP)
    finetune: bool = define_setting(
        False, "If true, fine-tune the encoder on the train split with the `finetune` settings."
    )
    encoder: Path | None = define_setting(
        None, "Directory of an already fine-tuned encoder, from an extract directory."
    )
    max_tokens: int = define_setting(
        512, "Maximum number of tokens in one input of the encoder.", ge=8
    )

    @model_validator(mode="after")
    def _validate_encoder_source(self) -> Self:
        if self.finetune and self.encoder:
            raise ValueError(
                f"finetune=true trains a new encoder, but encoder={self.encoder} names an existing "
                "one; choose either"
            )
        return self

    @model_validator(mode="after")
    def _validate_revision(self) -> Self:
        validate_revision("text", self.model, self.revision)
        return self

    @cached_property
    def encoder_metadata(self) -> Encoder | None:
        """The metadata of the fine-tuned `encoder`, or None for a frozen base model."""
        return Encoder.read(self.encoder) if self.encoder else None

    @property
    def is_fully_tuned(self) -> bool:
        """Whether `encoder` holds all weights, so that the base model is not loaded."""
        metadata = self.encoder_metadata
        return bool(metadata and metadata.is_fully_tuned)

    @cached_property
    def _encoder_base(self) -> HubReference | None:
        """The hub model that `encoder` was trained from, if it records one."""
        revision = read_base_revision(self.encoder) if self.encoder else None
        metadata = self.encoder_metadata
        return HubReference(metadata.base, revision) if metadata and revision else None

    @cached_property
    def base_model(self) -> PretrainedModel:
        """The pretrained model, validated against the base weights that `encoder` records."""
        revision = self.revision
        if not revision and self._encoder_base and self._encoder_base.name == self.model:
            revision = self._encoder_base.revision
        model = resolve_model("text", self.model, revision, self.cache)
        metadata = self.encoder_metadata
        if metadata and not model.matches_hash(metadata.base_weights):
            raise UserError(
                f"{self.encoder} adapts {self._encoder_base or metadata.base}, and text.model "
                f"({model.reference or self.model}) has other weights. Set text.model and "
                "text.revision to the model that it was trained from."
            )
        return model

    @property
    def hub_reference(self) -> HubReference | None:
        if self.is_fully_tuned and not self.revision:
            return self._encoder_base
        return self.base_model.reference

    @cached_property
    def model_directories(self) -> tuple[Path, Path | None]:
        """The directory of the model, and that of its LoRA adapter or None."""
        encoder_directory = self.encoder.absolute() if self.encoder else None
        if encoder_directory and self.is_fully_tuned:
            return encoder_directory, None
        return self.base_model.directory, encoder_directory

    @property
    def pooling(self) -> str:
        return self.encoder_metadata.settings["pooling"] if self.encoder_metadata else "cls"

    @property
    def uses_context(self) -> bool:
        metadata = self.encoder_metadata
        return bool(metadata and metadata.settings["form"] == "context")

    @property
    def uses_prompt(self) -> bool:
        return self.pooling == "prompt"

    @property
    def supports_bfloat16(self) -> bool:
        if self.encoder_metadata:
            return self.encoder_metadata.bfloat16  # True if it was trained with the same rounding
        model_directory, _ = self.model_directories
        config_path = model_directory / "config.json"
        try:
            config = json.loads(config_path.read_bytes())
        except ValueError as error:
            raise UserError(f"text.model: {config_path} is not JSON: {error}") from None
        # Parity with float32 was measured only for the architecture of roberta-base.
        return config.get("model_type") == "roberta" and config.get("num_hidden_layers") == 12

    def describe(self) -> dict[str, Any]:
        settings = self.model_dump(mode="json", exclude={"encoder", "revision"})
        model_directory, adapter_directory = self.model_directories
        metadata = self.encoder_metadata
        if not metadata:
            return settings | {"weights": self.base_model.content_hash}
        return settings | {
            "model": metadata.base,
            "weights": metadata.base_weights,
            "finetune": True,
            "encoder": compute_encoder_digest(adapter_directory or model_directory, self.cache),
            "preset": metadata.settings["preset"],
        }

    def rebuild_from_bundle(self, bundle_directory: Path, bundle: Bundle) -> Self:
        description = bundle.extractors["text"]
        encoder_directory = None
        if "encoder" in description:
            encoder_directory = find_encoder(
                description["encoder"], bundle_directory, bundle, self.encoder, self.cache
            )
        settings = self._select_stored_settings(description)
        settings |= {"finetune": False, "encoder": encoder_directory}
        if encoder_directory and Encoder.read(encoder_directory).is_fully_tuned:
            settings |= {"model": description["model"], "revision": None}
        else:
            settings |= find_model_settings(
                bundle_directory, "text", description, self.model, self.revision, self.cache
            )
        return self.copy_with(**settings)

    def export_to_bundle(self, output_directory: Path, description: Description) -> Description:
        copy_hashes: dict[str, str] = {}
        if self.hub_reference:  # not copied, since every machine can download it
            description = description | {REVISION_KEY: self.hub_reference.revision}
        elif not self.is_fully_tuned:
            copy_hashes["weights"] = export_model(self.base_model, output_directory)
        if self.encoder:
            base_weights = (description | copy_hashes)["weights"]
            copy_hashes["encoder"] = export_encoder(
                self.encoder, output_directory, base_weights, self.cache
            )
        return replace_hashes(description, copy_hashes)

    def embed(self, inputs: Sequence[Request], runtime: Runtime) -> list[Feature]:
        from merc.features.text.encoder import encode_passages

        float32_layer_count = 0 if self.encoder_metadata else FLOAT32_LAYER_COUNT
        tokenizer, model = _load_model(
            *self.model_directories, float32_layer_count, runtime, str(self.description)
        )
        passages, notes = make_passages(inputs, tokenizer, self.max_tokens)
        vectors = encode_passages(model, passages, self.pooling, runtime).cpu().numpy()
        return [
            Feature.from_vector(vector, notes.get(index)) for index, vector in enumerate(vectors)
        ]
