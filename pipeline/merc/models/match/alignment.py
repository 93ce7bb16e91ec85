"""MATCH's emotion-aligned learning (Eqs. 15-18)."""

from torch import Tensor

from merc.models.interface import Dialogues, compute_masked_mean
from merc.models.layers.hyperedges import Hyperedges


def _compute_log_distribution(vectors: Tensor, temperature: float) -> Tensor:
    """Return log pi(x) = log softmax(x / tau_e), over the last dimension (Eq. 16)."""
    return (vectors / temperature).log_softmax(dim=-1)


def _compute_kl_divergence(log_p: Tensor, log_q: Tensor) -> Tensor:
    """Return KL(p || q), over the last dimension."""
    return (log_p.exp() * (log_p - log_q)).sum(dim=-1)


def compute_hyperedge_loss(nodes: Tensor, hyperedges: Hyperedges, temperature: float) -> Tensor:
    """Compute the loss that aligns audio and face with text, averaged over dialogues with text.

        B[m] = mean_j X[j, m]                                                (Eq. 15)
        L_edge = sum_{m != text} KL(stop_gradient(pi(B[text])) || pi(B[m]))  (Eq. 17)

    Args:
        nodes: X, the (N, K, d) input of the last hypergraph layer.
        hyperedges: The hypergraph of the batch.
        temperature: tau_e in Eq. 16.
    """
    modalities = hyperedges.batch.modalities
    if "text" not in modalities:
        return nodes.new_zeros(())
    text_index = modalities.index("text")
    modality_means = hyperedges.compute_modality_means(nodes)  # (B, K, d)
    log_distributions = _compute_log_distribution(modality_means, temperature)
    log_teacher = log_distributions[:, text_index, None].detach()
    divergences = _compute_kl_divergence(log_teacher, log_distributions)

    has_modality = hyperedges.modality_node_count[:, :, 0] > 0
    student_mask = has_modality.clone()
    student_mask[:, text_index].zero_()
    dialogue_losses = (divergences * student_mask).sum(dim=1)
    return compute_masked_mean(dialogue_losses, has_modality[:, text_index])


def compute_graph_loss(
    hypergraph_nodes: Tensor, line_graph_nodes: Tensor, batch: Dialogues, temperature: float
) -> Tensor:
    """Compute the loss that aligns the two branches, averaged over the present nodes.

        L_graph = (KL(pi(X_H) || pi(X_L)) + KL(pi(X_L) || pi(X_H))) / 2    (Eq. 18)

    Args:
        hypergraph_nodes: X_H, (N, K, d).
        line_graph_nodes: X_L, (N, K, d).
        batch: The batch that both belong to.
        temperature: tau_e in Eq. 16.
    """
    log_p = _compute_log_distribution(hypergraph_nodes, temperature)
    log_q = _compute_log_distribution(line_graph_nodes, temperature)
    symmetric_divergences = ((log_p.exp() - log_q.exp()) * (log_p - log_q)).sum(dim=-1)
    return compute_masked_mean(symmetric_divergences / 2, batch.present)
