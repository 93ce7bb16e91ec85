"""Hyperparameters of DMHG-LEDS. Equation and ablation numbers are the paper's."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, field_validator

from merc.models.settings import ModelSettings
from merc.settings import define_setting

UNSEGMENTED = -1  # the value of `segment` that makes each dialogue a single segment

EdgeRule = Literal["window", "similarity", "adjacent", "next", "full"]
TransformName = Literal["chebyshev_kan", "mlp", "transformer_ffn", "fourier_kan"]
WindowSize = Annotated[int, Field(ge=0, le=10_000)]


class DmhgLedsSettings(ModelSettings):
    network = "merc.models.dmhg_leds.network:DmhgLeds"

    depth: PositiveInt = define_setting(2, "Number of graph layers.")
    graph_rate_share: PositiveFloat = define_setting(
        0.1, "Multiplier of learning_rate for the graph layers."
    )
    text_edges: EdgeRule = define_setting(
        "window",
        "Rule that connects text nodes: window (equation 2), similarity (equation 4), adjacent "
        "(both neighbours), next (the following utterance only) or full (all pairs).",
    )
    audio_edges: EdgeRule = define_setting(
        "adjacent",
        "Rule that connects audio nodes, with the choices of text_edges; next is the one-way "
        "form that equation 5 prints.",
    )
    face_edges: EdgeRule = define_setting(
        "similarity", "Rule that connects face nodes, with the choices of text_edges."
    )
    cross_modal_edges: bool = define_setting(
        True, "Whether nodes of different modalities are connected (equation 6)."
    )
    text_window: WindowSize = define_setting(
        4, "Number of utterances on each side that a window edge reaches (equation 2)."
    )
    similarity_threshold: float = define_setting(
        0.3,
        "Cosine similarity above which the similarity rule connects two nodes (equation 4).",
        ge=-1,
        le=1,
    )
    past_window: WindowSize = define_setting(
        3, "Number of earlier utterances that a cross-modal edge reaches (equation 6)."
    )
    future_window: WindowSize = define_setting(
        3, "Number of later utterances that a cross-modal edge reaches (equation 6)."
    )
    learn_edge_weights: bool = define_setting(
        True, "Whether edge weights are learned instead of fixed at 1."
    )
    double_text_loop: bool = define_setting(
        False,
        "Whether the self-loop of a text node has weight 2, as in a literal reading of equations "
        "2 and 8.",
    )
    transform: TransformName = define_setting(
        "chebyshev_kan",
        "Nonlinear transform of each graph layer: chebyshev_kan (equation 12), or mlp, "
        "transformer_ffn or fourier_kan (ablations A4 to A6).",
    )
    order: int = define_setting(
        7, "Highest order of the Chebyshev polynomials (equation 11).", ge=1, le=32
    )
    coefficient_scale: Literal["width", "root_width"] = define_setting(
        "width",
        "Initial standard deviation of the KAN coefficients: width gives 0.1 / width, and "
        "root_width gives 0.1 / sqrt(width).",
    )
    difference_weight: NonNegativeFloat = define_setting(
        0.4, "Weight of the emotion difference loss (lambda in equation 25); 0 disables it."
    )
    segment: int = define_setting(
        3,
        "Number of consecutive utterances within which the emotion difference loss forms pairs "
        "(omega), or -1 for the whole dialogue.",
    )
    gate: Literal["entropy", "normalised_entropy", "none"] = define_setting(
        "entropy",
        "Gate on each utterance pair: entropy (equation 17), normalised_entropy (entropy divided "
        "by log(width)) or none.",
    )
    pair_head: Literal["linear", "interaction"] = define_setting(
        "linear",
        "Input of the pair classifier: linear concatenates both utterances (equation 19), and "
        "interaction concatenates their absolute difference and their product.",
    )
    share_fusion: bool = define_setting(
        False, "Whether the fusion layers of equations 14 and 22 share their weights."
    )

    @field_validator("segment")
    @classmethod
    def _validate_segment(cls, segment: int) -> int:
        if segment < 1 and segment != UNSEGMENTED:
            raise ValueError(
                f"segment must be at least 1, or {UNSEGMENTED} for the whole dialogue, "
                f"but is {segment}"
            )
        return segment

    def get_lr_multiplier(self, parameter_name: str) -> float:
        """Return `graph_rate_share` for the parameters of `DmhgLeds.layers`, and 1 for the rest."""
        # Adam's step size is similar for all weights, and a Chebyshev-KAN sums 8 d inputs. At the
        # full learning rate, the neighbours' messages outgrow the residual and the model overfits.
        if parameter_name.startswith("layers."):
            return self.graph_rate_share
        return 1.0
