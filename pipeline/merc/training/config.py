"""Define the configuration of one model's training. This module does not import torch."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from merc.models.settings import CalibrationSettings, ClassifierSettings
from merc.settings import MODALITIES, Modality
from merc.training.settings import MODEL_OVERRIDE_KEYS, TrainSettings


@dataclass(frozen=True)
class TrainingConfig:
    """Hold all settings that determine how one model is trained.

    Attributes:
        name: The name of the model's section in params.yaml.
        implementation: A built-in model's name, or a plug-in's import string.
        model: The model's settings.
        calibration: The entity calibration settings, or None if the model does not use them.
        train: The settings that all models share.
        requires_all_modalities: Whether a missing modality is an error. It is True if the user set
            `train.modalities`, and False if the value comes from a preset or the default.
    """

    name: str
    implementation: str
    model: ClassifierSettings
    calibration: CalibrationSettings | None
    train: TrainSettings
    requires_all_modalities: bool

    @property
    def modalities(self) -> list[Modality]:
        """Return `train.modalities` in canonical order."""
        return [modality for modality in MODALITIES if modality in self.train.modalities]

    @property
    def settings(self) -> dict[str, Any]:
        """Return the settings that affect one seed's result, as a bundle stores them."""
        return {
            "model": self.model.model_dump(mode="json"),
            "calibration": self.calibration.model_dump() if self.calibration else None,
            "train": self.train.model_dump(exclude={"seeds", "modalities", *MODEL_OVERRIDE_KEYS}),
        }

    @cached_property
    def code(self) -> dict[str, str]:
        """Return the source hashes and library versions of the model and the training loop."""
        return self.model.get_code_identity("merc.training.loop")

    @property
    def identity(self) -> list:
        """Return this configuration's part of a run's cache key."""
        return [self.name, self.implementation, self.settings, self.code]
