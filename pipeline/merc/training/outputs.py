"""Run a model over a dataset once, and return its outputs with and without stacking."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from merc.models.stacking import StackedClassifier
from merc.training.batches import DialogueLoader
from merc.training.determinism import use_deterministic_algorithms


@dataclass(frozen=True)
class ModelOutputs:
    """Hold one row per utterance, in float32 on the CPU."""

    logits: Tensor  # after stacking, if the model is stacked
    network_logits: Tensor | None  # None if the model has no network
    embeddings: Tensor


@torch.no_grad()
@use_deterministic_algorithms()
def compute_outputs(
    model: nn.Module, loader: DialogueLoader, dev_folds: Tensor | None = None
) -> ModelOutputs:
    """Run `model` in evaluation mode.

    Args:
        model: A network, or a stacked model.
        loader: The dialogues to score.
        dev_folds: The result of `find_dev_folds` for the rows of `loader`. If None, stacking
            uses the weights fitted on all of dev for every row.
    """
    model.eval()
    logits = []
    network_logits = []
    embeddings = []
    start = 0
    for batch in loader.iter_evaluation_batches():
        if isinstance(model, StackedClassifier):
            terms, network_output = model.compute_terms(batch)
            end = start + len(terms)
            batch_folds = None if dev_folds is None else dev_folds[start:end]
            output = model.build_output(terms, network_output, batch_folds)
            start = end
        else:
            output = model(batch)
            network_output = output
        logits.append(output.logits)
        embeddings.append(output.embedding)
        if network_output is not None:
            network_logits.append(network_output.logits)
    return ModelOutputs(
        torch.cat(logits).cpu(),
        torch.cat(network_logits).cpu() if network_logits else None,
        torch.cat(embeddings).cpu(),
    )
