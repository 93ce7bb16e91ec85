"""Fit a stacked model: its probes and label statistics on train, and its weights on dev."""

import math
from collections.abc import Callable
from copy import deepcopy

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from merc.models.interface import UNLABELLED, Dialogues
from merc.models.stacking import (
    DEV_FOLD_COUNT,
    LinearProbe,
    StackedClassifier,
    find_consecutive_speaker_turns,
)
from merc.training.batches import DialogueLoader

L2_PENALTIES = (1, 0.3, 0.1, 0.03, 0.01, 0.003, 0.001, 0.0003)  # a probe's regularization path
MAX_LBFGS_ITERATIONS = 30  # per penalty, warm-started from the previous penalty's solution
# On a small dev split, a normal prior keeps the stacking weights near their defaults.
WEIGHT_PRIOR_STD = 0.5
MAX_NEWTON_ITERATIONS = 20
NEWTON_TOLERANCE = 1e-8  # on the squared Newton decrement

LabelledBatch = tuple[Dialogues, Tensor]


def _build_probe_loss(probe: LinearProbe, batch: Dialogues, labels: Tensor) -> Callable[[], Tensor]:
    """Return a function that computes the mean cross-entropy of `probe` with its current weights.

    Rows without a label or without the probe's modality are ignored.
    """
    vectors, present = probe.prepare_inputs(batch)
    labels = labels.masked_fill(present[:, 0] == 0, UNLABELLED)
    labelled_count = (labels != UNLABELLED).sum().clamp(min=1)

    def compute_loss() -> Tensor:
        logits = probe(vectors, present, batch)
        loss_sum = F.cross_entropy(logits, labels, ignore_index=UNLABELLED, reduction="sum")
        return loss_sum / labelled_count

    return compute_loss


def _minimize_probe_loss(
    probe: LinearProbe, compute_loss: Callable[[], Tensor], l2_penalty: float
) -> None:
    optimizer = torch.optim.LBFGS(
        probe.parameters(), max_iter=MAX_LBFGS_ITERATIONS, line_search_fn="strong_wolfe"
    )

    def closure() -> Tensor:
        optimizer.zero_grad()
        loss = compute_loss() + l2_penalty * probe.weight.square().sum()
        loss.backward()
        return loss

    optimizer.step(closure)


def _fit_probe(probe: LinearProbe, train_batch: LabelledBatch, dev_batch: LabelledBatch) -> None:
    """Fit `probe` in place, decreasing the L2 penalty until the dev loss stops improving."""
    candidate = deepcopy(probe).requires_grad_(True)
    compute_train_loss = _build_probe_loss(candidate, *train_batch)
    compute_dev_loss = _build_probe_loss(candidate, *dev_batch)
    best_dev_loss = math.inf
    for l2_penalty in L2_PENALTIES:
        _minimize_probe_loss(candidate, compute_train_loss, l2_penalty)
        dev_loss = compute_dev_loss().item()
        if dev_loss >= best_dev_loss:
            break
        best_dev_loss = dev_loss
        probe.load_state_dict(candidate.state_dict())


def fit_probes(
    probes: nn.ModuleList, train_loader: DialogueLoader, dev_loader: DialogueLoader
) -> dict[str, Tensor]:
    """Fit each logistic regression on train, and return the state dict of `probes`.

    The dev split only selects the L2 penalty.
    """
    train_batch = train_loader.collate_all()
    dev_batch = dev_loader.collate_all()
    for probe in probes:
        assert isinstance(probe, LinearProbe)
        _fit_probe(probe, train_batch, dev_batch)
    return probes.state_dict()


def fit_label_statistics(
    model: StackedClassifier, train_loader: DialogueLoader, class_weights: Tensor
) -> None:
    """Set the label transition ratios, the log prior and the log class weights of `model`."""
    batch, labels = train_loader.collate_all()
    class_count = len(class_weights)
    label_counts = labels[labels != UNLABELLED].bincount(minlength=class_count) + 1
    prior = label_counts / label_counts.sum()
    label_pairs = torch.stack([labels[rows] for rows in find_consecutive_speaker_turns(batch)])
    previous_labels, next_labels = label_pairs[:, (label_pairs != UNLABELLED).all(0)]
    pair_indices = previous_labels * class_count + next_labels
    pair_counts = pair_indices.bincount(minlength=class_count**2).view(class_count, class_count)
    # Smooth towards independence, so that an unseen pair has a nonzero ratio.
    pair_counts = pair_counts + class_count**2 * prior.outer(prior)
    marginal_products = pair_counts.sum(1).outer(pair_counts.sum(0))
    model.lift.copy_(pair_counts * pair_counts.sum() / marginal_products)
    model.prior.copy_(prior.log())
    model.tilt.copy_(class_weights.log())


def compute_map_weights(terms: Tensor, labels: Tensor, prior_mean: Tensor) -> Tensor:
    """Return the maximum a posteriori stacking weights, (term_count,), by Newton's method.

    Args:
        terms: The log odds to combine, (row_count, class_count, term_count).
        labels: Class indices, (row_count,).
        prior_mean: The mean of the normal prior, and the initial weights, (term_count,).
    """
    terms = terms.double()
    prior_mean = prior_mean.double()
    prior_precision = WEIGHT_PRIOR_STD**-2
    true_class_sum = terms[range(len(labels)), labels].sum(0)

    def compute_loss(weights: Tensor) -> Tensor:
        penalty = prior_precision * (weights - prior_mean).square().sum() / 2
        return (terms @ weights).logsumexp(1).sum() - true_class_sum @ weights + penalty

    weights = prior_mean
    for _ in range(MAX_NEWTON_ITERATIONS):
        probabilities = (terms @ weights).softmax(1)
        weighted_terms = terms * probabilities[:, :, None]
        expected_terms = weighted_terms.sum(1)
        gradient = expected_terms.sum(0) - true_class_sum + prior_precision * (weights - prior_mean)
        second_moment = weighted_terms.flatten(0, 1).T @ terms.flatten(0, 1)
        hessian = second_moment - expected_terms.T @ expected_terms
        hessian = hessian + prior_precision * torch.eye(len(prior_mean))
        step = torch.linalg.solve(hessian, gradient)
        if gradient @ step < NEWTON_TOLERANCE:
            break
        # Backtrack, because a full step overshoots if the logits are large.
        while compute_loss(weights - step) > compute_loss(weights):
            step /= 2
        weights = weights - step
    return weights


@torch.no_grad()
def fit_stacking_weights(
    model: StackedClassifier, dev_loader: DialogueLoader, dev_folds: Tensor
) -> Tensor:
    """Fit `model.weights`, and return dev's out-of-fold logits on the CPU.

    Args:
        model: A stacked model whose network, probes and label statistics are already fitted.
        dev_loader: The dev dialogues.
        dev_folds: The fold of each dev row, (row_count,), on the CPU.
    """
    model.eval()
    batches = dev_loader.iter_evaluation_batches()
    terms = torch.cat([model.compute_terms(batch)[0] for batch in batches])
    cpu_terms = terms.cpu()
    labels = dev_loader.table.labels[dev_loader.rows].cpu()
    # No row has the fold DEV_FOLD_COUNT, so the last iteration fits on all of dev.
    for held_out_fold in range(DEV_FOLD_COUNT + 1):
        is_fitted = (labels != UNLABELLED) & (dev_folds != held_out_fold)
        weights = compute_map_weights(
            cpu_terms[is_fitted], labels[is_fitted], model.get_initial_weights()
        )
        model.weights[held_out_fold].copy_(weights)
    return model.combine_terms(terms, dev_folds).cpu()
