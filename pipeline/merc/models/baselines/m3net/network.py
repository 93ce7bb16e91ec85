"""M3Net (Chen et al. 2023): a weighted hypergraph in parallel with a multi-frequency graph."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from merc.models.baselines.m3net.settings import M3NetSettings
from merc.models.interface import Dialogues, Output
from merc.models.layers.entities import EntityEncoder
from merc.models.layers.hyperedges import Hyperedges
from merc.models.layers.nodes import ClassificationHead, SpeakerEmbedding
from merc.models.settings import Blueprint


class WeightedHypergraphConvolution(nn.Module):
    """LeakyReLU(D^-1 H W B^-1 H'^T X + b), where H' is the weighted incidence matrix.

    The weights are indexed by hyperedge type (utterance, modality) and by modality. The authors'
    code indexes them by position in the batch, which makes logits depend on the batching.
    """

    def __init__(self, modality_count: int) -> None:
        super().__init__()
        self.node_weights = nn.Parameter(torch.ones(2, modality_count, 1))
        self.edge_logits = nn.Parameter(torch.zeros(2, modality_count, 1))

    def forward(self, nodes: Tensor, hyperedges: Hyperedges, bias: Tensor) -> Tensor:
        """Update the (N, K, d) `nodes` X, with the layer's (d,) `bias` b."""
        utterance_sums = hyperedges.sum_over_utterance(self.node_weights[0] * nodes)
        utterance_means = utterance_sums / hyperedges.utterance_size
        modality_sums = hyperedges.sum_over_modality(self.node_weights[1] * nodes)
        modality_means = modality_sums / hyperedges.modality_size
        edge_weights = self.edge_logits.softmax(dim=0)  # D^-1 W; the softmax keeps it positive
        aggregated = edge_weights[0] * utterance_means + edge_weights[1] * modality_means
        return F.leaky_relu(aggregated + bias)


def _aggregate_gated_messages(
    target_scores: Tensor, source_scores: Tensor, messages: Tensor
) -> Tensor:
    """Return sum_{j != i} tanh(target_scores[i] + source_scores[j]) messages[j] for each node i.

    Both scores are (..., node_count, 1). `messages` and the result are (..., node_count, d).
    """
    off_diagonal = ~torch.eye(messages.shape[-2], dtype=torch.bool, device=messages.device)
    gates = (target_scores + source_scores.mT).tanh() * off_diagonal
    return gates @ messages


class FrequencyFilter(nn.Module):
    """Multi-frequency layer: x_i + sum_j tanh(w [x_i; x_j]) x_j / sqrt(degree_i degree_j).

    The neighbours j of node i are the other nodes of its two hyperedges.
    """

    def __init__(self, hidden_size: int) -> None:
        super().__init__()
        self.as_target = nn.Linear(hidden_size, 1)
        self.as_source = nn.Linear(hidden_size, 1, bias=False)

    def forward(self, nodes: Tensor, hyperedges: Hyperedges) -> Tensor:
        """Update the (N, K, d) `nodes`."""
        batch = hyperedges.batch
        degrees = hyperedges.utterance_size + hyperedges.modality_size - 2
        inverse_sqrt_degree = degrees.clamp(min=1).rsqrt()
        messages = batch.masked(nodes * inverse_sqrt_degree)
        target_scores = self.as_target(nodes)
        source_scores = self.as_source(nodes)

        utterance_messages = _aggregate_gated_messages(target_scores, source_scores, messages)
        padded_modality_messages = _aggregate_gated_messages(  # (B, K, M, d)
            batch.pad(target_scores).transpose(1, 2),
            batch.pad(source_scores).transpose(1, 2),
            batch.pad(messages).transpose(1, 2),
        )
        modality_messages = batch.unpad(padded_modality_messages.transpose(1, 2))
        return nodes + inverse_sqrt_degree * (utterance_messages + modality_messages)


class M3Net(nn.Module):
    """A node encoder, followed by a multivariate branch and a multi-frequency branch."""

    is_text: Tensor

    def __init__(self, settings: M3NetSettings, blueprint: Blueprint) -> None:
        super().__init__()
        hidden_size = settings.width
        encoder_size = settings.encoder_width or hidden_size
        modality_count = len(blueprint.widths)
        calibration = blueprint.calibration
        speaker_weight = calibration.speaker_weight if calibration else 0.0
        self.entities = EntityEncoder(
            blueprint.widths,
            encoder_size,
            settings.dropout,
            speaker_weights=[speaker_weight] * modality_count,
            calibration=calibration,
        )
        self.speakers = SpeakerEmbedding(encoder_size)
        is_text = torch.tensor([[float(modality == "text")] for modality in blueprint.widths])
        self.register_buffer("is_text", is_text, persistent=False)
        self.shared_map = nn.Linear(encoder_size, hidden_size)
        self.hypergraph = WeightedHypergraphConvolution(modality_count)
        biases = torch.zeros(settings.hypergraph_layers, hidden_size)
        if settings.hypergraph_bias:
            self.biases = nn.Parameter(biases)
        else:
            self.register_buffer("biases", biases, persistent=False)
        self.filters = nn.ModuleList(
            FrequencyFilter(hidden_size) for _ in range(settings.frequency_layers)
        )
        self.head = ClassificationHead(
            modality_count, 2 * hidden_size, blueprint.classes, settings.dropout
        )

    def forward(self, batch: Dialogues) -> Output:
        nodes, compute_losses = self.entities(batch)
        nodes = nodes + self.is_text * self.speakers(batch.speaker)[:, None]
        nodes = self.shared_map(nodes).to(nodes.dtype)
        hyperedges = Hyperedges(batch, nodes.dtype)
        multivariate_nodes = nodes
        for bias in self.biases:
            multivariate_nodes = self.hypergraph(multivariate_nodes, hyperedges, bias)
        multifrequency_nodes = nodes
        for frequency_filter in self.filters:
            multifrequency_nodes = frequency_filter(multifrequency_nodes, hyperedges)
        return self.head([multivariate_nodes, multifrequency_nodes], batch, compute_losses)
