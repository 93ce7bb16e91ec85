"""Hyperparameters of MATCH. Equation numbers are those in docs/models.md."""

from typing import Literal

from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt

from merc.models.settings import ModelSettings, OptimizerName, override_default
from merc.settings import define_setting


class MatchSettings(ModelSettings):
    network = "merc.models.match.network:Match"

    optimizer: OptimizerName = override_default("optimizer", "adam")
    weight_decay: NonNegativeFloat = override_default("weight_decay", 0.00003)
    calibrate: bool = define_setting(
        True, "Whether to apply entity calibration, which the calibration section configures."
    )
    text_skip: bool = define_setting(
        False,
        "Whether the text GRU (equation 2) has a skip connection, which is not in the paper.",
    )
    hypergraph_fusion: bool = define_setting(
        True, "Whether to use the graph branches; false removes the hypergraph and the line graph."
    )
    line_graph: bool = define_setting(
        True, "Whether to use the line graph branch (equations 12 to 14)."
    )
    hypergraph_layers: PositiveInt = define_setting(
        1, "Number of hypergraph layers (L in equation 11)."
    )
    line_graph_layers: PositiveInt = define_setting(
        1, "Number of line graph layers (K in equation 13)."
    )
    line_graph_source: Literal["input", "hypergraph"] = define_setting(
        "input",
        "Input of the line graph branch (equation 12): input runs it in parallel with the "
        "hypergraph branch, and hypergraph runs it on that branch's output.",
    )
    hyperedge_alignment: NonNegativeFloat = define_setting(
        0.1, "Weight gamma_2 of the hyperedge alignment loss (equation 17); 0 disables it."
    )
    graph_alignment: NonNegativeFloat = define_setting(
        0.1, "Weight gamma_3 of the graph alignment loss (equation 18); 0 disables it."
    )
    alignment_temperature: PositiveFloat = define_setting(
        2.0, "Softmax temperature of both alignment losses (tau_e in equation 16)."
    )
    classify_input: bool = define_setting(
        True, "Whether the classifier also receives the input of the graph branches (equation 19)."
    )

    @property
    def needs_calibration_settings(self) -> bool:
        """Always True, because `calibration.speaker_weight` also applies if `calibrate` is off."""
        return True
