"""Load splits of an extract directory as arrays. This module does not import torch."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from merc.artifacts.features import (
    GAIN_DIMENSIONS_KEY,
    MANIFEST_TABLE_FILE,
    Vectors,
    read_manifest,
    read_vectors,
)
from merc.corpora.corpus import list_training_errors
from merc.errors import UserError
from merc.io.digests import compute_digest
from merc.settings import PRECEDING_SPLITS, Modality, Split


@dataclass(frozen=True)
class Dataset:
    """Hold whole dialogues, each with contiguous rows in spoken order.

    If `data.split_by` assigns a dialogue's rows to several splits, each split has a copy of the
    dialogue. The copy includes the rows of earlier splits (train for dev; train and dev for test)
    as unlabelled context.

    Attributes:
        table: The manifest rows.
        labels: The class names, in the order of the logits.
        vectors: The feature vectors of each modality, aligned with `table`.
        is_copied: A (row_count,) mask of the context rows copied from an earlier split.
    """

    table: pa.Table
    labels: list[str]
    vectors: dict[Modality, Vectors]
    is_copied: np.ndarray | None = None

    @cached_property
    def dialogue(self) -> np.ndarray:
        """Return each row's dialogue index. Each split's copy of a dialogue has its own index."""
        index_by_key: dict[tuple[str, str], int] = {}
        keys = zip(self.table["dialogue"].to_pylist(), self.split, strict=True)
        return np.array([index_by_key.setdefault(key, len(index_by_key)) for key in keys], np.int64)

    @cached_property
    def speaker(self) -> np.ndarray:
        """Return each row's speaker index, in order of first appearance in its dialogue.

        The index is independent of the speaker's name. All unknown speakers share one index.
        """
        speakers_by_dialogue: dict[int, dict[str | None, int]] = defaultdict(dict)
        indices = []
        for dialogue, name in zip(self.dialogue, self.table["speaker"].to_pylist(), strict=True):
            index_by_name = speakers_by_dialogue[dialogue]
            indices.append(index_by_name.setdefault(name, len(index_by_name)))
        return np.array(indices, np.int64)

    @cached_property
    def target(self) -> np.ndarray:
        """Return each row's index into `labels`, or -1 for an unlabelled row."""
        index_by_label = {None: -1} | {label: index for index, label in enumerate(self.labels)}
        row_labels = self.table["label"].to_pylist()
        return np.array([index_by_label[label] for label in row_labels], np.int64)

    @cached_property
    def split(self) -> np.ndarray:
        """Return each row's split name."""
        return np.array(self.table["split"].to_pylist(), str)

    @cached_property
    def digest(self) -> str:
        """Return the SHA-256 of the labels, dialogue structure and vectors, which bundles store."""
        header = [self.labels, list(self.vectors), self.split.tolist()]
        hasher = hashlib.sha256(json.dumps(header).encode())
        if self.has_fine_tuned_text:
            hasher.update(b"fine-tuned")
        for indices in (self.dialogue, self.speaker, self.target):
            hasher.update(indices.data)
        for vectors in self.vectors.values():
            hasher.update(vectors.values.data)
            hasher.update(vectors.present.data)
        return hasher.hexdigest()

    @cached_property
    def identity(self) -> str:
        """Return a hash of all data that a training run depends on, for its cache key."""
        level_columns = [self.get_level_columns(modality) for modality in self.vectors]
        return compute_digest([self.digest, level_columns])

    def get_level_columns(self, modality: Modality) -> list[int]:
        """Return the indices of the feature columns that shift with the recording gain."""
        extractor_metadata = self.vectors[modality].extractor_metadata or {}
        return extractor_metadata.get(GAIN_DIMENSIONS_KEY, [])

    @cached_property
    def probe_cache(self) -> dict[Any, Any]:
        """Return the cache of stacking probe weights, which all seeds and models share."""
        return {}

    @property
    def has_fine_tuned_text(self) -> bool:
        text_metadata = self.extractors.get("text") or {}
        return bool(text_metadata.get("finetune"))

    @property
    def extractors(self) -> dict[Modality, Any]:
        """Return the extractor metadata of each modality."""
        return {modality: vectors.extractor_metadata for modality, vectors in self.vectors.items()}

    def drop_untrained_modalities(self) -> "Dataset":
        """Return a copy without the modalities that have no vector in the train split."""
        trainable_vectors = {
            modality: vectors
            for modality, vectors in self.vectors.items()
            if vectors.present[self.split == "train"].any()
        }
        return replace(self, vectors=trainable_vectors)

    @property
    def original_row_indices(self) -> np.ndarray:
        """Return the indices of the rows that are not copies from an earlier split."""
        if self.is_copied is None:
            return np.arange(len(self.table))
        return np.flatnonzero(~self.is_copied)


def _select_split_rows(
    manifest: pa.Table, splits: Collection[Split | None]
) -> tuple[np.ndarray, list[Split | None]]:
    """Select the rows of `splits` and their context rows, grouped by dialogue.

    Returns:
        The indices into `manifest`, and for each index the split that it was selected for.
    """
    dialogue_names = manifest["dialogue"].to_pylist()
    row_splits = manifest["split"].to_pylist()
    rows_by_dialogue: dict[str, list[int]] = defaultdict(list)
    for row, dialogue_name in enumerate(dialogue_names):
        rows_by_dialogue[dialogue_name].append(row)

    selected_rows = []
    selected_splits = []
    for dialogue_name, split in dict.fromkeys(zip(dialogue_names, row_splits, strict=True)):
        if split not in splits:
            continue
        visible_splits = (split, *PRECEDING_SPLITS.get(split, ()))
        for row in rows_by_dialogue[dialogue_name]:
            if row_splits[row] in visible_splits:
                selected_rows.append(row)
                selected_splits.append(split)
    return np.array(selected_rows, np.int64), selected_splits


def group_rows_by_dialogue(manifest: pa.Table) -> np.ndarray:
    """Return the row indices of a manifest without splits, grouped by dialogue."""
    rows, _ = _select_split_rows(manifest, [None])
    return rows


def load_dataset(
    directory: Path,
    splits: Sequence[Split],
    modalities: Sequence[Modality],
    labels: list[str] | None = None,
    fold: int | None = None,
) -> Dataset:
    """Load the rows of `splits` from an extract directory.

    Args:
        directory: The extract directory.
        splits: The splits to load.
        modalities: The modalities whose vectors are loaded.
        labels: A trained model's class names. None selects those of the manifest.
        fold: The cross-validation fold, counted from 1, if the directory has folds.

    Raises:
        UserError: If a loaded row has a label that is not in `labels`.
    """
    manifest, metadata = read_manifest(directory, fold)
    labels = labels or metadata.labels
    rows, row_splits = _select_split_rows(manifest, splits)
    table = manifest.take(rows)
    split_column = pa.array(row_splits, pa.string())
    is_copied = pc.not_equal(table["split"], split_column)
    label_column = pc.if_else(is_copied, None, table["label"])
    table = table.drop_columns(["split", "label"])
    table = table.append_column("split", split_column).append_column("label", label_column)
    unknown_labels = set(table["label"].drop_null().to_pylist()) - set(labels)
    if unknown_labels:
        raise UserError(
            f"{directory / MANIFEST_TABLE_FILE} has the labels {sorted(unknown_labels)}, which "
            f"are not among the model's labels {labels}."
        )
    ids = manifest["id"].to_pylist()
    vectors = {
        modality: read_vectors(directory, modality, ids, rows, fold) for modality in modalities
    }
    # Arrow's allocator would otherwise retain several times the size of the vectors.
    pa.default_memory_pool().release_unused()
    return Dataset(table, labels, vectors, is_copied.to_numpy())


def load_training_data(
    directory: Path,
    modalities: Sequence[Modality],
    require_all_modalities: bool = False,
    fold: int | None = None,
) -> Dataset:
    """Load the train and dev splits, and never the test split.

    Args:
        directory: The extract directory.
        modalities: The requested modalities. One without a vector in the train split is dropped.
        require_all_modalities: If True, raise an error instead of dropping a modality.
        fold: The cross-validation fold, counted from 1, if the directory has folds.
    """
    manifest, metadata = read_manifest(directory, fold)
    split_labels = zip(manifest["split"].to_pylist(), manifest["label"].to_pylist(), strict=True)
    errors = list_training_errors(metadata.corpus, split_labels, fold)
    if errors:
        raise UserError(
            f"{directory / MANIFEST_TABLE_FILE} cannot train a model. {' '.join(errors)}"
        )
    data = load_dataset(directory, ["train", "dev"], modalities, fold=fold)
    data = data.drop_untrained_modalities()
    missing_modalities = [modality for modality in modalities if modality not in data.vectors]
    if not data.vectors or (missing_modalities and require_all_modalities):
        raise UserError(
            f"{directory} has no {' or '.join(missing_modalities)} vector in the train split. "
            "Check train.modalities, data.modalities and the tables' status column."
        )
    return data
