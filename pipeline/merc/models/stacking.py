"""Stacking: a weighted sum of log odds. It is merc's addition to the published models.

The terms are the network's logits, one logistic regression per modality, the predictions for the
speaker's previous and next turn, and the class prior. Their weights are fitted on the dev split,
because a text encoder is so overconfident on the train split that no other term would get weight.
"""

import torch
from torch import Tensor, nn

from merc.models.interface import Dialogues, Output
from merc.models.settings import Blueprint, ClassifierSettings, ContextView, ModelSettings
from merc.settings import Modality

# A probe is linear, so an outlier, such as a very long turn, would give unbounded logits.
MAX_PROBE_Z_SCORE = 4
DEV_FOLD_COUNT = 5
NO_FOLD = -1  # indexes the last row of the stacking weights, which is fitted on all of dev


def _average_over_view(
    view: ContextView, values: Tensor, present: Tensor, batch: Dialogues
) -> Tensor:
    """Return, for each utterance, the mean of `values` over the turns that `view` selects.

    Args:
        view: The turns to average over.
        values: (N, C), zero where the modality is missing.
        present: (N, 1), 1 where the modality is present and 0 elsewhere.
        batch: The batch that `values` belongs to.
    """
    if view == "other_turns":
        group_indices = batch.dialogue
    else:
        _, group_indices = batch.global_speaker_id.unique(return_inverse=True)
    sums = torch.zeros_like(values).index_add(0, group_indices, values)
    sums = sums.index_select(0, group_indices)
    counts = torch.zeros_like(present).index_add(0, group_indices, present)
    counts = counts.index_select(0, group_indices)
    if view == "speaker":
        return sums / counts.clamp(min=1)
    # The pseudocount shrinks the mean of few turns towards zero.
    return (sums - values) / (counts - present + 1)


class LinearProbe(nn.Module):
    """Logistic regression on one modality's vector and on its mean over each context view."""

    def __init__(
        self, modality: Modality, feature_dim: int, class_count: int, views: list[ContextView]
    ) -> None:
        super().__init__()
        self.modality = modality
        self.context_views = views
        self.weight = nn.Parameter(torch.zeros(feature_dim, (1 + len(views)) * class_count))
        self.bias = nn.Parameter(torch.zeros(class_count))

    def prepare_inputs(self, batch: Dialogues) -> tuple[Tensor, Tensor]:
        """Return the clipped (N, feature_dim) vectors and their (N, 1) floating-point mask."""
        present = batch.present[:, batch.modalities.index(self.modality), None]
        vectors = batch.features[self.modality].clamp(-MAX_PROBE_Z_SCORE, MAX_PROBE_Z_SCORE)
        return vectors * present, present.to(vectors.dtype)

    def forward(self, vectors: Tensor, present: Tensor, batch: Dialogues) -> Tensor:
        """Return (N, C) logits for (N, feature_dim) `vectors` with the (N, 1) mask `present`."""
        # Averaging commutes with the linear map, and is cheaper on C columns than on feature_dim.
        utterance_logits, *view_logits = (vectors @ self.weight).split(len(self.bias), dim=1)
        logits = utterance_logits + self.bias
        for view, values in zip(self.context_views, view_logits, strict=True):
            logits = logits + _average_over_view(view, values, present, batch)
        return logits


def find_consecutive_speaker_turns(batch: Dialogues) -> tuple[Tensor, Tensor]:
    """Return the row indices (previous, next) of each pair of one speaker's consecutive turns."""
    speaker_ids, row_indices = batch.global_speaker_id.sort(stable=True)
    is_same_speaker = speaker_ids[:-1] == speaker_ids[1:]
    return row_indices[:-1][is_same_speaker], row_indices[1:][is_same_speaker]


class StackedClassifier(nn.Module):
    """Stacked classifier over an optional network and one probe per modality.

    Attributes:
        prior: (C,) log frequency of each class in the train split.
        tilt: (C,) log class weights.
        lift: (C, C) label transition ratio P(previous, next) / (P(previous) P(next)), over one
            speaker's consecutive turns.
        weights: (DEV_FOLD_COUNT + 1, term_count) stacking weights. Row k is fitted without dev
            fold k, and the last row on all of dev.
    """

    prior: Tensor
    tilt: Tensor
    lift: Tensor
    weights: Tensor

    def __init__(
        self, settings: ClassifierSettings, blueprint: Blueprint, network: nn.Module | None
    ) -> None:
        super().__init__()
        class_count = blueprint.classes
        self.network = network
        self.probes = nn.ModuleList()
        for modality, feature_dim in blueprint.widths.items():
            views = [] if modality == "text" else list(settings.context_views)
            self.probes.append(LinearProbe(modality, feature_dim, class_count, views))
        self.probes.requires_grad_(False)
        network_terms = ["network", "before", "after"] if network else []
        self.term_names = [*network_terms, *blueprint.widths, "prior"]
        self.register_buffer("prior", torch.zeros(class_count))
        self.register_buffer("tilt", torch.zeros(class_count))
        self.register_buffer("lift", torch.ones(class_count, class_count))
        self.register_buffer("weights", self.get_initial_weights().repeat(DEV_FOLD_COUNT + 1, 1))

    def get_initial_weights(self) -> Tensor:
        """Return (term_count,) weights that reproduce the network, or ones if there is none."""
        active_terms = ("network", "prior") if self.network else self.term_names
        return torch.tensor([float(name in active_terms) for name in self.term_names])

    def _compute_transition_terms(self, probabilities: Tensor, batch: Dialogues) -> list[Tensor]:
        """Return the (N, C) terms "before" and "after" for the network's `probabilities`.

        Each is one step of belief propagation along the chain of one speaker's labels.
        """
        previous_rows, next_rows = find_consecutive_speaker_turns(batch)
        from_previous = (probabilities[previous_rows] @ self.lift).log()
        from_next = (probabilities[next_rows] @ self.lift.T).log()
        return [
            torch.zeros_like(probabilities).index_copy_(0, next_rows, from_previous),
            torch.zeros_like(probabilities).index_copy_(0, previous_rows, from_next),
        ]

    def compute_terms(self, batch: Dialogues) -> tuple[Tensor, Output | None]:
        """Return the (N, C, term_count) log odds and the network's output.

        The term of a missing modality is 0.
        """
        terms = []
        network_output = None
        if self.network:
            network_output = self.network(batch)
            log_probabilities = (network_output.logits - self.tilt).log_softmax(dim=1)
            terms.append(log_probabilities - self.prior)
            terms += self._compute_transition_terms(log_probabilities.exp(), batch)
        for probe in self.probes:
            assert isinstance(probe, LinearProbe)
            vectors, present = probe.prepare_inputs(batch)
            log_probabilities = probe(vectors, present, batch).log_softmax(dim=1)
            terms.append((log_probabilities - self.prior) * present)
        terms.append(self.prior.expand_as(terms[0]))
        return torch.stack(terms, dim=2), network_output

    def combine_terms(self, terms: Tensor, dev_folds: Tensor | None) -> Tensor:
        """Return (N, C) logits. A row with a fold in the (N,) `dev_folds` is scored out of fold."""
        if dev_folds is None:
            weights = self.weights[NO_FOLD]
        else:
            weights = self.weights[dev_folds.to(self.weights.device), None]
        return (terms * weights).sum(dim=2) + self.tilt

    def build_output(
        self, terms: Tensor, network_output: Output | None, dev_folds: Tensor | None
    ) -> Output:
        """Combine the results of `compute_terms`. Without a network, `terms` are the embedding."""
        embedding = terms.flatten(1) if network_output is None else network_output.embedding
        return Output(self.combine_terms(terms, dev_folds), embedding)

    def forward(self, batch: Dialogues) -> Output:
        terms, network_output = self.compute_terms(batch)
        return self.build_output(terms, network_output, dev_folds=None)


def build_classifier(settings: ClassifierSettings, blueprint: Blueprint) -> nn.Module:
    """Build the module that a bundle's weights load into: a network, stacked or not."""
    if not isinstance(settings, ModelSettings):
        return StackedClassifier(settings, blueprint, None)
    network = settings.build(blueprint)
    if settings.mix:
        return StackedClassifier(settings, blueprint, network)
    return network
