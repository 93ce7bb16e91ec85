"""Hyperparameters of MM-DFN."""

from typing import Any, ClassVar

from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt

from merc.models.settings import Dropout, LossName, ModelSettings, OptimizerName, override_default
from merc.settings import UnitFraction, define_setting


class MmDfnSettings(ModelSettings):
    network = "merc.models.baselines.mm_dfn.network:MmDfn"
    legacy_defaults: ClassVar[dict[str, Any]] = {
        "joined_map": False,
        "speaker_layers": 1,
        "speaker_reads_context": True,
    }

    dropout: Dropout = override_default("dropout", 0.4)
    optimizer: OptimizerName = override_default("optimizer", "adam")
    weight_decay: NonNegativeFloat = override_default("weight_decay", 0.0005)
    loss: LossName = override_default("loss", "focal")
    focus: NonNegativeFloat = override_default("focus", 0.5)
    depth: PositiveInt = define_setting(
        4, "Number of GCNII layers, whose hidden size is half of width."
    )
    initial_share: UnitFraction = define_setting(
        0.2, "Weight of the initial residual connection in each GCNII layer (alpha)."
    )
    identity_decay: PositiveFloat = define_setting(
        0.5, "GCNII's lambda: layer k gives its linear transform the weight log(lambda / k + 1)."
    )
    joined_map: bool = define_setting(
        True,
        "Whether a GCNII layer transforms the concatenation of the aggregated and the initial "
        "nodes instead of their weighted sum.",
    )
    speaker_layers: PositiveInt = define_setting(2, "Number of layers of the speaker GRU.")
    speaker_reads_context: bool = define_setting(
        False,
        "Whether the speaker GRU receives the output of the text GRU instead of the projected "
        "text.",
    )
    text_speaker_weight: NonNegativeFloat = define_setting(
        1.0, "Weight of the speaker stream in text nodes."
    )
    audio_speaker_weight: NonNegativeFloat = define_setting(
        0.5, "Weight of the speaker stream in audio nodes."
    )
    face_speaker_weight: NonNegativeFloat = define_setting(
        0.5, "Weight of the speaker stream in face nodes."
    )
    calibrate: bool = define_setting(
        False,
        "Whether to apply MATCH's entity calibration, which the calibration section configures.",
    )
