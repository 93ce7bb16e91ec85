"""Hyperparameters of the MLP baseline."""

from pydantic import NonNegativeFloat

from merc.models.settings import Dropout, ModelSettings, override_default


class MlpSettings(ModelSettings):
    network = "merc.models.baselines.mlp.network:Mlp"

    dropout: Dropout = override_default("dropout", 0.4)
    weight_decay: NonNegativeFloat = override_default("weight_decay", 0.01)
