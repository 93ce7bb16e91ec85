"""Settings that all models share. This module must be importable without torch."""

import pkgutil
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from merc.components import Component
from merc.settings import Modality, Settings, define_setting

if TYPE_CHECKING:
    from torch import nn

MAX_WIDTH = 8192

Dropout = Annotated[float, Field(ge=0, lt=1)]
OptimizerName = Literal["adam", "adamw"]
LossName = Literal["cross_entropy", "focal", "all_classes"]
ClassWeights = Literal["none", "balanced", "root_balanced"] | Annotated[float, Field(ge=0, le=1)]
# The turns whose mean audio or face vector is an extra input of a stacking probe.
ContextView = Literal["speaker", "speakers_other_turns", "other_turns"]


class CalibrationSettings(Settings):
    """Hyperparameters of MATCH's entity calibration (Eqs. 4-10)."""

    weight: NonNegativeFloat = define_setting(
        0.05, "Weight of the calibration loss in the total loss (gamma_1 in equation 22)."
    )
    speaker_weight: NonNegativeFloat = define_setting(
        0.5, "Weight of the speaker stream in each node's input (eta in equation 9)."
    )
    text_temperature: PositiveFloat = define_setting(
        0.1, "Softmax temperature of the text-guided enhancement (tau_1 in equation 4)."
    )
    residual: bool = define_setting(
        True, "Whether the text-guided enhancement has a residual connection (equation 4)."
    )
    noise: NonNegativeFloat = define_setting(
        0.1, "Norm of the Gaussian noise added to each unit vector in training (rho in equation 5)."
    )
    modality_temperature: PositiveFloat = define_setting(
        0.5, "Temperature of the modality contrastive loss (tau_mod in equation 6)."
    )
    context_temperature: PositiveFloat = define_setting(
        0.5, "Temperature of the context contrastive loss (tau_ctx in equation 7)."
    )
    positives: Literal["structure", "label", "speaker"] = define_setting(
        "structure",
        "Positive pairs of the contrastive losses (equations 6 and 7): structure pairs the nodes "
        "of one modality or one utterance, label also requires equal labels within a modality, "
        "and speaker extends the utterance to all turns of its speaker in the speaker stream.",
    )
    combine: Literal["sum", "concatenate"] = define_setting(
        "sum", "How a node is combined with its two projections: sum or concatenate (equation 8)."
    )


@dataclass(frozen=True)
class Blueprint:
    """The inputs of a network's constructor that are not in its section of params.yaml.

    Attributes:
        widths: The feature dimension of each training modality, in the order of the K dimension.
        classes: The number of classes.
        calibration: The entity calibration settings, or None if the model does not use them.
    """

    widths: dict[Modality, int]
    classes: int
    calibration: CalibrationSettings | None


class ClassifierSettings(Component):
    """Base class of every model's settings, with or without a neural network."""

    libraries: ClassVar[tuple[str, ...]] = ("torch",)
    # Values for the keys that older bundles lack, where they differ from the current defaults.
    legacy_defaults: ClassVar[dict[str, Any]] = {}
    context_views: ClassVar[tuple[ContextView, ...]] = ("speakers_other_turns", "other_turns")

    class_weights: ClassWeights = define_setting(
        "none",
        "Class weights of the loss: none, balanced (1 / count), root_balanced (1 / sqrt(count)), "
        "or an exponent of 1 / count between 0 and 1.",
    )

    @property
    def needs_calibration_settings(self) -> bool:
        """Whether the model reads the `calibration` section."""
        return getattr(self, "calibrate", False)


class ModelSettings(ClassifierSettings):
    """A neural network's section of params.yaml. Subclasses override `build` or set `network`."""

    # A "module:class" string, so that checking for a finished run does not import torch.
    network: ClassVar[str | None] = None

    width: int = define_setting(
        128, "Hidden size of the network.", gt=0, le=MAX_WIDTH, multiple_of=2
    )
    dropout: Dropout = define_setting(0.3, "Dropout probability during training.")
    epochs: PositiveInt = define_setting(30, "Number of training epochs.")
    batch_size: PositiveInt = define_setting(8, "Maximum number of dialogues in a training batch.")
    optimizer: OptimizerName = define_setting("adamw", "Optimizer to train with: adam or adamw.")
    learning_rate: PositiveFloat = define_setting(0.0005, "Learning rate of the optimizer.")
    weight_decay: NonNegativeFloat = define_setting(0.0001, "Weight decay of the optimizer.")
    loss: LossName = define_setting(
        "cross_entropy",
        "Classification loss: cross_entropy, focal, or all_classes, which is the focal loss "
        "variant of MMGCN and M3Net.",
    )
    focus: NonNegativeFloat = define_setting(
        2.5, "Exponent gamma of the focal and all_classes losses."
    )
    mix: bool = define_setting(
        True,
        "Whether to stack the network with one logistic regression per modality, with weights "
        "fitted on the dev split.",
    )

    @classmethod
    def list_source_modules(cls) -> list[str]:
        """Return the names of the modules that define these settings and their `network`."""
        module_names = super().list_source_modules()
        if cls.network:
            return [*module_names, cls.network.partition(":")[0]]
        return module_names

    def get_lr_multiplier(self, parameter_name: str) -> float:
        """Return the multiplier of `learning_rate` for the parameter named `parameter_name`."""
        return 1.0

    def build(self, blueprint: Blueprint) -> "nn.Module":
        """Build an untrained module that maps `Dialogues` to an `Output`."""
        if not self.network:
            raise NotImplementedError(
                f"{type(self).__name__} needs a method build(self, blueprint)."
            )
        network_class = pkgutil.resolve_name(self.network)
        return network_class(self, blueprint)


def override_default(field_name: str, default: Any) -> Any:
    """Return a field with a new `default` and the help text of `ModelSettings.<field_name>`."""
    return define_setting(default, ModelSettings.model_fields[field_name].description or "")
