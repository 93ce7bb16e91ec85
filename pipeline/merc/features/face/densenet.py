"""Face extractor that averages the features of a DenseNet, trained on FER+, over the crops."""

import shutil
from collections.abc import Sequence
from functools import cached_property, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from merc.artifacts.bundle import Bundle
from merc.artifacts.descriptions import Description
from merc.artifacts.features import Feature
from merc.errors import UserError
from merc.features.face.extractor import FaceExtractor, SelectedFace
from merc.hardware import Runtime
from merc.io.digests import compute_file_digest
from merc.settings import define_setting

if TYPE_CHECKING:
    from merc.features.face.network import ExpressionNet

DEFAULT_FACE_WEIGHTS_PATH = Path(__file__).with_name("densenet_ferplus.safetensors")
EXPORTED_FACE_WEIGHTS_FILE = "face.safetensors"  # custom weights in an exported bundle
BATCH_SIZES = {"cpu": 16, "cuda": 256}


@lru_cache(maxsize=1)
def _load_network(path: Path, weights_hash: str, device: str) -> "ExpressionNet":
    """Load the network at `path`. A new `weights_hash` reloads a changed file."""
    from merc.features.face.network import ExpressionNet

    try:
        return ExpressionNet.load(path).to_device(device)
    except Exception as error:  # safetensors and torch share no exception type
        raise UserError(f"face.weights: {path} is not from `merc train-face` ({error}).") from error


class DenseNet(FaceExtractor):
    """Computes a 1,024-dimensional vector and FER+ expression probabilities per utterance."""

    libraries = (*FaceExtractor.libraries, "torch", "torchvision")

    weights: Path | None = define_setting(
        None, "Path of a weights file from `merc train-face`; if unset, the included weights."
    )

    @cached_property
    def weights_file(self) -> Path:
        return (self.weights or DEFAULT_FACE_WEIGHTS_PATH).absolute()

    @property
    def supports_bfloat16(self) -> bool:
        return True

    def describe(self) -> dict[str, Any]:
        return super().describe() | {"weights": self.hash_path("weights", self.weights_file)}

    def rebuild_from_bundle(self, bundle_directory: Path, bundle: Bundle) -> Self:
        description = bundle.extractors["face"]
        exported_path = bundle_directory / EXPORTED_FACE_WEIGHTS_FILE
        for path in (DEFAULT_FACE_WEIGHTS_PATH, exported_path, self.weights_file):
            if path.is_file() and compute_file_digest(path) == description["weights"]:
                return self.copy_with(**self._select_stored_settings(description), weights=path)
        raise UserError(
            f"{bundle_directory} was trained with another face network. Name it in face.weights."
        )

    def export_to_bundle(self, output_directory: Path, description: Description) -> Description:
        if self.weights_file != DEFAULT_FACE_WEIGHTS_PATH:
            shutil.copyfile(self.weights_file, output_directory / EXPORTED_FACE_WEIGHTS_FILE)
        return description

    def embed(self, inputs: Sequence[SelectedFace], runtime: Runtime) -> list[Feature]:
        import torch

        network = _load_network(self.weights_file, self.description["weights"], runtime.device)
        crops = np.concatenate([face.crops for face in inputs])
        # With a fixed batch shape, kernels are selected once and no vector depends on its batch.
        batch_size = BATCH_SIZES[runtime.device]
        padded_crops = np.pad(crops, ((0, -len(crops) % batch_size), (0, 0), (0, 0)))
        batches = torch.from_numpy(padded_crops).to(runtime.device).split(batch_size)
        with torch.no_grad():
            with torch.autocast(runtime.device, torch.bfloat16, runtime.bfloat16):
                embeddings = torch.cat([network.embed(batch) for batch in batches])
            probabilities = network.classifier(embeddings).softmax(1)

        crop_embeddings = embeddings.cpu().numpy()
        crop_probabilities = probabilities.cpu().numpy()
        features = []
        start = 0
        for face in inputs:
            stop = start + len(face.crops)
            vector = crop_embeddings[start:stop].mean(0)
            features.append(face.feature(vector, expression=crop_probabilities[start:stop].mean(0)))
            start = stop
        return features
