"""Hyperparameters of M3Net."""

from typing import Any, ClassVar

from pydantic import NonNegativeFloat, PositiveInt

from merc.models.settings import MAX_WIDTH, Dropout, ModelSettings, OptimizerName, override_default
from merc.settings import define_setting


class M3NetSettings(ModelSettings):
    network = "merc.models.baselines.m3net.network:M3Net"
    legacy_defaults: ClassVar[dict[str, Any]] = {"hypergraph_bias": False}

    dropout: Dropout = override_default("dropout", 0.4)
    optimizer: OptimizerName = override_default("optimizer", "adam")
    weight_decay: NonNegativeFloat = override_default("weight_decay", 0.00003)
    encoder_width: int | None = define_setting(
        None,
        "Hidden size of the encoder before the graphs, or null to use width.",
        gt=0,
        le=MAX_WIDTH,
        multiple_of=2,
    )
    hypergraph_layers: PositiveInt = define_setting(3, "Number of hypergraph convolution layers.")
    hypergraph_bias: bool = define_setting(
        True, "Whether each hypergraph layer has a learned bias."
    )
    frequency_layers: PositiveInt = define_setting(3, "Number of multi-frequency graph layers.")
    calibrate: bool = define_setting(
        False,
        "Whether to apply MATCH's entity calibration, which the calibration section configures.",
    )
