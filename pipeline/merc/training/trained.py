"""Load a bundle, and predict the labels of dialogues with it."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from merc.artifacts.bundle import (
    BUNDLE_METADATA_FILE,
    BUNDLE_SCALING_FILE,
    BUNDLE_WEIGHTS_FILE,
    Bundle,
    get_epoch_weights_path,
)
from merc.components import find_trusted_plug_in
from merc.errors import UserError
from merc.models.settings import Blueprint, CalibrationSettings, ClassifierSettings
from merc.models.stacking import StackedClassifier, build_classifier
from merc.plugins import BUILT_IN_COMPONENTS, load_component_class
from merc.training.batches import DialogueLoader
from merc.training.checkpoint import read_tensors
from merc.training.dataset import Dataset
from merc.training.dev_folds import find_dev_folds
from merc.training.device_table import DeviceTable
from merc.training.metrics import SELECTION_METRIC, STACKED_PREFIX
from merc.training.outputs import compute_outputs

ModelClasses = Collection[type[ClassifierSettings]]


def _find_settings_class(
    directory: Path, bundle: Bundle, plug_ins: ModelClasses
) -> type[ClassifierSettings]:
    """Return the bundle's model class, from the built-in models or the trusted `plug_ins`."""
    name = bundle.implementation or bundle.model
    if name in BUILT_IN_COMPONENTS["model"]:
        return load_component_class("model", name)
    source_hash = bundle.code.get("plug_in", "")
    return find_trusted_plug_in(name, source_hash, plug_ins, directory, f"{bundle.model}.model")


def is_selected_after_stacking(bundle: Bundle) -> bool:
    """Return whether the network's epoch was selected on the stacked score, as in merc 0.4.0."""
    return (
        "mix_network" in bundle.best_epoch_metrics
        and STACKED_PREFIX + SELECTION_METRIC not in bundle.best_epoch_metrics
    )


@dataclass(frozen=True)
class Prediction:
    """Hold a model's outputs, with one row per utterance."""

    probabilities: np.ndarray  # calibrated; after stacking, if the model is stacked
    network_probabilities: np.ndarray | None  # without stacking; None if there is no network
    embeddings: np.ndarray


class TrainedModel:
    """Load a bundle for inference.

    Args:
        directory: The bundle's directory.
        device: "cpu" or "cuda".
        plug_ins: The plug-in model classes that the user's settings name.
    """

    def __init__(self, directory: Path, device: str, plug_ins: ModelClasses = ()) -> None:
        self.directory = directory
        self.device = device
        self.bundle = Bundle.read(directory)
        self.network = self._build_network(_find_settings_class(directory, self.bundle, plug_ins))
        self._load_weights(self.network, directory / BUNDLE_WEIGHTS_FILE)
        self.network.to(device)
        self.scaling, _ = read_tensors(directory / BUNDLE_SCALING_FILE)

    def _build_network(self, settings_class: type[ClassifierSettings]) -> torch.nn.Module:
        stored_settings = self.bundle.settings
        # Bundles without the key `mix` predate stacking.
        defaults = {"mix": False} if "mix" in settings_class.model_fields else {}
        try:
            calibration = None
            if stored_settings["calibration"]:
                calibration = CalibrationSettings(**stored_settings["calibration"])
            values = defaults | settings_class.legacy_defaults | stored_settings["model"]
            settings = settings_class(**values)
        except (KeyError, TypeError, ValueError) as error:
            path = self.directory / BUNDLE_METADATA_FILE
            raise UserError(f"{path} has damaged settings ({error}).") from None
        blueprint = Blueprint(self.bundle.widths, len(self.bundle.labels), calibration)
        with torch.random.fork_rng([]):  # weight initialization must not advance the caller's RNG
            return build_classifier(settings, blueprint)

    def _load_weights(self, module: torch.nn.Module, path: Path) -> None:
        try:
            state_dict, _ = read_tensors(path)
            module.load_state_dict(state_dict)
        except RuntimeError:
            raise UserError(
                f"{path} does not fit the {BUNDLE_METADATA_FILE} of its bundle."
            ) from None

    def load_epoch_weights(self, epoch: int) -> None:
        """Load the network's weights of `epoch`. Stacking is not refitted to them."""
        module = self.network
        # If stacking was fitted in every epoch, each file holds the whole stacked model.
        if (
            isinstance(module, StackedClassifier)
            and module.network
            and not is_selected_after_stacking(self.bundle)
        ):
            module = module.network
        self._load_weights(module, get_epoch_weights_path(self.directory, epoch))

    def predict(self, data: Dataset) -> Prediction:
        """Score `data` with and without stacking, in one pass of the network."""
        loader = DialogueLoader(DeviceTable(data, self.scaling, self.device))
        outputs = compute_outputs(self.network, loader, find_dev_folds(data, self.scaling))
        probabilities = (outputs.logits / (self.bundle.temperature or 1)).softmax(1)
        if not probabilities.isfinite().all():
            raise UserError(
                f"{self.directory} returned non-finite probabilities, so the bundle or the "
                "features are damaged. Copy or create them again."
            )
        if not isinstance(self.network, StackedClassifier):
            network_probabilities = probabilities.numpy()
        elif outputs.network_logits is None:
            network_probabilities = None
        else:
            network_probabilities = outputs.network_logits.softmax(1).numpy()
        return Prediction(probabilities.numpy(), network_probabilities, outputs.embeddings.numpy())

    def predict_probabilities(self, data: Dataset) -> np.ndarray:
        """Return the calibrated (row_count, class_count) probabilities of `data`."""
        return self.predict(data).probabilities
