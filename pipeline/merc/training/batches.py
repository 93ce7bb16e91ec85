"""Group dialogues into batches."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from merc.models.interface import Dialogues
from merc.settings import Split
from merc.training.dataset import Dataset
from merc.training.device_table import DeviceTable, fit_scaling

# Memory use grows with a batch's utterances and padded utterance pairs. A dialogue that exceeds
# either limit forms a batch of its own.
MAX_BATCH_UTTERANCES = 2000
MAX_BATCH_PAIRS = 1_000_000
EVALUATION_BATCH_SIZE = 64  # dialogues


class DialogueLoader:
    """Sample and collate batches of whole dialogues.

    Args:
        table: The dataset on the device.
        row_mask: A (row_count,) mask of the dialogues to load. None selects all of them.
    """

    def __init__(self, table: DeviceTable, row_mask: np.ndarray | None = None) -> None:
        rows = np.arange(len(table.dialogue)) if row_mask is None else np.flatnonzero(row_mask)
        self.table = table
        self.rows = torch.from_numpy(rows).to(table.device)
        _, row_counts = np.unique(table.dialogue[rows], return_counts=True)
        self.dialogue_lengths = row_counts.tolist()
        self.dialogue_rows = self.rows.split(self.dialogue_lengths)

    def collate(self, dialogue_indices: Sequence[int]) -> tuple[Dialogues, Tensor]:
        """Return the batch of these dialogues and its (utterance_count,) labels."""
        table = self.table
        rows = torch.cat([self.dialogue_rows[index] for index in dialogue_indices])
        lengths = [self.dialogue_lengths[index] for index in dialogue_indices]
        batch = Dialogues(
            {modality: table.standardize_rows(modality, rows) for modality in table.unscaled},
            table.present[rows],
            table.speaker[rows],
            torch.repeat_interleave(torch.tensor(lengths)).to(table.device),
            len(dialogue_indices),
            max(lengths),
        )
        return batch, table.labels[rows]

    def collate_all(self) -> tuple[Dialogues, Tensor]:
        """Return all dialogues as one batch, and its labels."""
        return self.collate(range(len(self.dialogue_lengths)))

    def _exceeds_size_limit(self, dialogue_indices: Sequence[int]) -> bool:
        lengths = [self.dialogue_lengths[index] for index in dialogue_indices]
        pair_count = len(lengths) * max(lengths) ** 2
        return sum(lengths) > MAX_BATCH_UTTERANCES or pair_count > MAX_BATCH_PAIRS

    def split_into_batches(
        self, dialogue_indices: Sequence[int], batch_size: int
    ) -> Iterator[list[int]]:
        """Yield consecutive groups of at most `batch_size` indices that fit the size limits."""
        batch: list[int] = []
        for index in dialogue_indices:
            if batch and (len(batch) == batch_size or self._exceeds_size_limit([*batch, index])):
                yield batch
                batch = []
            batch.append(index)
        if batch:
            yield batch

    def iter_evaluation_batches(self) -> Iterator[Dialogues]:
        """Yield batches without labels, in the order of `rows`."""
        all_indices = range(len(self.dialogue_lengths))
        for dialogue_indices in self.split_into_batches(all_indices, EVALUATION_BATCH_SIZE):
            batch, _ = self.collate(dialogue_indices)
            yield batch

    def _bucket_by_length(
        self, dialogue_indices: Sequence[int], batch_size: int
    ) -> list[list[int]]:
        """Return at most `batch_size` buckets of similar length, with one dialogue per batch."""
        by_length = sorted(dialogue_indices, key=self.dialogue_lengths.__getitem__, reverse=True)
        batch_count = math.ceil(len(by_length) / batch_size)
        starts = range(0, len(by_length), batch_count)
        return [by_length[start : start + batch_count] for start in starts]

    def sample_epoch(self, batch_size: int) -> list[list[int]]:
        """Return the dialogue indices of each batch of one shuffled epoch.

        Each batch takes one dialogue from every length bucket, so all have a similar row count.
        """
        shuffled_indices = torch.randperm(len(self.dialogue_lengths)).tolist()
        buckets = self._bucket_by_length(shuffled_indices, batch_size)
        batches: list[list[int]] = [[] for _ in buckets[0]]
        for bucket in buckets:
            batch_indices = torch.randperm(len(batches)).tolist()
            for dialogue_index, batch_index in zip(bucket, batch_indices, strict=False):
                batches[batch_index].append(dialogue_index)
        return [part for batch in batches for part in self.split_into_batches(batch, batch_size)]


def build_dialogue_graphs(data: Dataset, split: Split) -> list:
    """Return one PyTorch Geometric `Data` per dialogue of `split`, with standardized vectors.

    `data` must include the train split, on which the standardization is fitted.
    """
    from torch_geometric.data import Data

    table = DeviceTable(data, fit_scaling(data, data.split == "train"), "cpu")
    loader = DialogueLoader(table, data.split == split)
    return [
        Data(
            **{
                f"{modality}_vector": table.standardize_rows(modality, rows)
                for modality in table.unscaled
            },
            present=table.present[rows],
            speaker=table.speaker[rows],
            y=table.labels[rows],
            id=data.table["id"].take(rows.numpy()).to_pylist(),
            num_nodes=len(rows),
        )
        for rows in loader.dialogue_rows
        if len(rows)
    ]
