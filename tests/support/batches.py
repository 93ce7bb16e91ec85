"""Random batches and small float64 models, for comparison with dense reference implementations."""

from dataclasses import replace

import torch

from merc.config.resolved import load_params
from merc.models.interface import UNLABELLED, Dialogues
from merc.models.settings import Blueprint, ModelSettings
from merc.plugins import BUILT_IN_COMPONENTS, load_component_class

BATCH_FEATURE_DIMS = {"text": 7, "audio": 5, "face": 4}
CLASS_COUNT = 3
DEFAULT_PARAMS = load_params(file=None)
NETWORK_NAMES = [
    name
    for name in BUILT_IN_COMPONENTS["model"]
    if issubclass(load_component_class("model", name), ModelSettings)
]


def make_random_batch(
    lengths, seed=0, missing_rate=0.25, speaker_count=3, modalities=tuple(BATCH_FEATURE_DIMS)
):
    """Return a float64 batch with the dialogue `lengths`, and its partly UNLABELLED labels.

    Missing nodes keep their random features, so a model that reads them gives a different result.
    """
    generator = torch.Generator().manual_seed(seed)
    row_count = sum(lengths)
    features = {
        modality: torch.randn(
            row_count, BATCH_FEATURE_DIMS[modality], generator=generator, dtype=torch.float64
        )
        for modality in modalities
    }
    present = torch.rand(row_count, len(modalities), generator=generator) >= missing_rate
    speaker = torch.randint(speaker_count, (row_count,), generator=generator)
    dialogue = torch.arange(len(lengths)).repeat_interleave(torch.tensor(lengths))
    labels = torch.randint(UNLABELLED, CLASS_COUNT, (row_count,), generator=generator)
    return Dialogues(features, present, speaker, dialogue, len(lengths), max(lengths)), labels


def select_dialogue(batch, dialogue_index):
    """Return a batch that contains only the dialogue at `dialogue_index`."""
    row_mask = batch.dialogue == dialogue_index
    return replace(
        batch,
        features={modality: values[row_mask] for modality, values in batch.features.items()},
        present=batch.present[row_mask],
        speaker=batch.speaker[row_mask],
        dialogue=torch.zeros_like(batch.dialogue[row_mask]),
        dialogue_count=1,
        max_length=int(row_mask.sum()),
    )


def build_small_model(name, *overrides, modalities=tuple(BATCH_FEATURE_DIMS)):
    """Build the network `name` with a hidden size of 8, in float64 and in evaluation mode.

    All parameters are perturbed, because an initial value of 0 or 1 can hide a wrong formula.
    """
    config = DEFAULT_PARAMS.merge_values([f"{name}.width=8", *overrides]).resolve_training_config(
        name
    )
    feature_dims = {modality: BATCH_FEATURE_DIMS[modality] for modality in modalities}
    torch.manual_seed(0)
    model = config.model.build(Blueprint(feature_dims, CLASS_COUNT, config.calibration)).double()
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.1 * torch.randn_like(parameter)
    return model.eval()


def list_present_nodes(batch):
    """Return (utterance index, modality index) for each present node, in row-major order."""
    return [tuple(node) for node in batch.present.nonzero().tolist()]


def build_incidence_matrix(batch):
    """Return the (present nodes, non-empty hyperedges) incidence matrix of a single dialogue.

    The utterance hyperedges precede the modality hyperedges.
    """
    nodes = list_present_nodes(batch)
    hyperedges = sorted({(axis, node[axis]) for node in nodes for axis in (0, 1)})
    return torch.tensor(
        [[float(node[axis] == index) for axis, index in hyperedges] for node in nodes],
        dtype=torch.float64,
    )
