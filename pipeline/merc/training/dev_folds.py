"""Assign the dev rows that stacking is fitted on to folds, and recognize them when scoring.

Each of those rows is scored with the weights fitted on the other folds. Every other row gets
`NO_FOLD`, which selects the weights fitted on all of dev.
"""

import hashlib
import zlib
from collections import Counter

import numpy as np
import torch
from torch import Tensor

from merc.models.stacking import DEV_FOLD_COUNT, NO_FOLD
from merc.training.dataset import Dataset

# Keys in a bundle's scaling.safetensors.
FINGERPRINTS_KEY = "dev_fingerprints"
FOLDS_KEY = "dev_folds"
NAME_CHECKSUMS_KEY = "dev_dialogues"  # only in bundles of merc 0.4.0


def _find_labelled_dev_rows(data: Dataset) -> np.ndarray:
    """Return the indices of the labelled dev rows, which excludes copied context rows."""
    return np.flatnonzero((data.split == "dev") & (data.target >= 0))


def _compute_fingerprints(data: Dataset, rows: np.ndarray) -> list[int]:
    """Return a 64-bit hash of each row's vectors. Duplicates differ by their occurrence count."""
    fingerprints = []
    occurrence_counts = Counter[bytes]()
    for row in rows:
        hasher = hashlib.blake2b(digest_size=8)
        for _, vectors in sorted(data.vectors.items()):
            if vectors.present[row]:
                hasher.update(vectors.values[row].tobytes())
        content_hash = hasher.digest()
        occurrence_counts[content_hash] += 1
        hasher.update(str(occurrence_counts[content_hash]).encode())
        fingerprints.append(int.from_bytes(hasher.digest(), signed=True))
    return fingerprints


def assign_dev_folds(data: Dataset) -> dict[str, Tensor]:
    """Return the fingerprint and the fold of each labelled dev row, to store in the bundle.

    Each dialogue in turn joins the smallest fold. A dialogue longer than a fold is first cut into
    consecutive segments, so that a dev split with one dialogue also fills every fold.
    """
    rows = _find_labelled_dev_rows(data)
    max_segment_length = max(1, len(rows) // DEV_FOLD_COUNT)
    fold_sizes = np.zeros(DEV_FOLD_COUNT, int)
    folds: list[int] = []
    for dialogue_length in Counter(data.dialogue[rows]).values():
        for start in range(0, dialogue_length, max_segment_length):
            segment_length = min(max_segment_length, dialogue_length - start)
            fold = int(fold_sizes.argmin())
            fold_sizes[fold] += segment_length
            folds += [fold] * segment_length
    return {
        FINGERPRINTS_KEY: torch.tensor(_compute_fingerprints(data, rows)),
        FOLDS_KEY: torch.tensor(folds),
    }


def find_dev_folds(data: Dataset, stored: dict[str, Tensor]) -> Tensor:
    """Return the (row_count,) fold of each row of `data`, on the CPU.

    Args:
        data: The rows to score, with the modalities that the model was trained on.
        stored: The tensors of the bundle's scaling.safetensors.
    """
    folds = np.full(len(data.table), NO_FOLD, np.int64)
    if FINGERPRINTS_KEY in stored:
        fold_by_fingerprint = dict(
            zip(stored[FINGERPRINTS_KEY].tolist(), stored[FOLDS_KEY].tolist(), strict=True)
        )
        rows = _find_labelled_dev_rows(data)
        for row, fingerprint in zip(rows, _compute_fingerprints(data, rows), strict=True):
            folds[row] = fold_by_fingerprint.get(fingerprint, NO_FOLD)
    elif NAME_CHECKSUMS_KEY in stored:
        # These weights were fitted on folds that only the dialogue names identify.
        names = data.table["dialogue"].to_pylist()
        checksums = np.array([zlib.crc32(name.encode()) for name in names], np.int64)
        is_fitted = (data.split == "dev") & np.isin(checksums, stored[NAME_CHECKSUMS_KEY].numpy())
        folds[is_fitted] = checksums[is_fitted] % DEV_FOLD_COUNT
    return torch.from_numpy(folds)
