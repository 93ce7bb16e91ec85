"""The node encoder of MATCH, MM-DFN and M3Net. Equation numbers are MATCH's."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from merc.models.interface import AuxiliaryLossFunction, Dialogues
from merc.models.layers.calibration import EntityCalibration
from merc.models.layers.nodes import ModalityProjection
from merc.models.layers.sequences import SequenceGRU
from merc.models.settings import CalibrationSettings
from merc.settings import Modality

TEXT_GRU_LAYER_COUNT = 2


class EntityEncoder(nn.Module):
    """Encoder that adds an utterance stream c and a speaker stream s: X_0 = c + eta s (Eq. 9).

    Args:
        feature_dims: The input dimension of each modality.
        hidden_size: The size d of each node.
        dropout: The dropout probability between GRU layers.
        speaker_weights: eta for each modality. If all are 0, there is no speaker stream.
        calibration: The settings for calibrating both streams, or None to skip calibration.
        speaker_layer_count: The number of layers of the speaker GRU.
        speaker_reads_context: Whether the speaker GRU's text input is the text GRU's output,
            instead of the projected text.
        text_skip: Whether to add a skip connection around the text GRU.
    """

    speaker_weights: Tensor

    def __init__(
        self,
        feature_dims: dict[Modality, int],
        hidden_size: int,
        dropout: float,
        speaker_weights: Sequence[float],
        calibration: CalibrationSettings | None,
        speaker_layer_count: int = 1,
        speaker_reads_context: bool = True,
        text_skip: bool = False,
    ) -> None:
        super().__init__()
        self.speaker_reads_context = speaker_reads_context
        self.text_skip = text_skip
        self.project = ModalityProjection(feature_dims, hidden_size)
        self.text_gru = None
        if "text" in feature_dims:
            self.text_gru = SequenceGRU(hidden_size, hidden_size, TEXT_GRU_LAYER_COUNT, dropout)
        self.speaker_gru = None
        if any(speaker_weights):
            self.speaker_gru = SequenceGRU(hidden_size, hidden_size, speaker_layer_count, dropout)
        self.register_buffer(
            "speaker_weights", torch.tensor(speaker_weights)[:, None], persistent=False
        )

        self.loss_weight = calibration.weight if calibration else 0.0
        self.calibrations = nn.ModuleList()
        if calibration:
            self.calibrations.append(
                EntityCalibration(hidden_size, calibration, is_speaker_stream=False)
            )
            if self.speaker_gru:
                self.calibrations.append(
                    EntityCalibration(hidden_size, calibration, is_speaker_stream=True)
                )

    def _encode_utterance_stream(self, projected: Tensor, batch: Dialogues) -> Tensor:
        """Return c, (N, K, d): W u + b for audio and face, BiGRU(W u + b) for text (Eqs. 1-2)."""
        modality_nodes = list(projected.unbind(dim=1))
        if self.text_gru:
            text_index = batch.modalities.index("text")
            text_nodes = modality_nodes[text_index]
            text_context = self.text_gru(text_nodes, batch.dialogue, batch.present[:, text_index])
            if self.text_skip:
                text_context = text_context + text_nodes
            modality_nodes[text_index] = text_context
        return torch.stack(modality_nodes, dim=1)

    def _encode_speaker_stream(self, nodes: Tensor, batch: Dialogues) -> Tensor:
        """Return s, (N, K, d): a BiGRU over the nodes of each speaker and modality (Eq. 3)."""
        assert self.speaker_gru
        modality_count = len(batch.modalities)
        modality_indices = torch.arange(modality_count, device=nodes.device)
        sequence_ids = batch.global_speaker_id[:, None] * modality_count + modality_indices
        states = self.speaker_gru(
            nodes.flatten(0, 1), sequence_ids.flatten(), batch.present.flatten()
        )
        return states.view_as(nodes)

    def forward(self, batch: Dialogues) -> tuple[Tensor, AuxiliaryLossFunction]:
        """Return the (N, K, d) nodes X_0, and a function from labels to the calibration loss."""
        projected = self.project(batch)
        streams = [self._encode_utterance_stream(projected, batch)]
        if self.speaker_gru:
            speaker_input = streams[0] if self.speaker_reads_context else projected
            streams.append(self._encode_speaker_stream(speaker_input, batch))

        loss_functions = []
        for index, calibration in enumerate(self.calibrations):
            streams[index], loss_function = calibration(streams[index], batch)
            loss_functions.append(loss_function)

        def compute_losses(labels: Tensor) -> dict[str, Tensor]:
            if not self.loss_weight:
                return {}
            stream_losses = [loss_function(labels) for loss_function in loss_functions]
            return {"calibration": self.loss_weight * torch.stack(stream_losses).sum()}  # Eq. 10

        nodes = streams[0]
        if self.speaker_gru:
            nodes = nodes + self.speaker_weights * streams[1]  # Eq. 9
        return nodes, compute_losses
