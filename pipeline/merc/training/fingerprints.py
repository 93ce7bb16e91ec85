"""Fingerprint a bundle's training data to detect data leakage. This module needs no torch."""

from pathlib import Path

import numpy as np

from merc.artifacts.bundle import Bundle
from merc.artifacts.features import MANIFEST_TABLE_FILE, Vectors
from merc.artifacts.table_metadata import ManifestMetadata
from merc.corpora.corpus import Utterance
from merc.errors import UserError
from merc.io.tables import StoredPathConverter, read_table
from merc.leakage.fingerprints import (
    FingerprintedDialogue,
    TrainingFingerprints,
    compute_fingerprint,
    fingerprint_dialogues,
)
from merc.training.dataset import Dataset, load_dataset

MIN_UNROUNDED_VALUES = 4


def _compute_distinctive_mask(vectors: Vectors) -> np.ndarray:
    """Return a (row_count,) mask of the vectors that identify their utterance.

    A user's feature table may hold only a few rounded values, which can collide by chance.
    """
    extractor_metadata = vectors.extractor_metadata or {}
    if extractor_metadata.get("extractor") != "table":
        return vectors.present
    is_unrounded = ~np.isclose(vectors.values, vectors.values.round(2))
    return is_unrounded.sum(1) >= MIN_UNROUNDED_VALUES


def fingerprint_dataset(data: Dataset) -> list[FingerprintedDialogue]:
    """Return the dialogues of `data` with their fingerprints, without copied context rows.

    An utterance's vector fingerprint comes from its first distinctive vector, in the order audio,
    face, text. The text vector is skipped if the text is known, since it adds no information.
    """
    utterances = [Utterance(**row) for row in data.table.to_pylist()]
    fingerprint_by_id: dict[str, int] = {}
    for modality in ("audio", "face", "text"):
        vectors = data.vectors.get(modality)
        if vectors is None:
            continue
        for row in np.flatnonzero(_compute_distinctive_mask(vectors)):
            utterance = utterances[row]
            is_redundant = modality == "text" and utterance.text
            if utterance.id not in fingerprint_by_id and not is_redundant:
                fingerprint_by_id[utterance.id] = compute_fingerprint(vectors.values[row])
    return fingerprint_dialogues(
        [utterances[row] for row in data.original_row_indices], fingerprint_by_id
    )


def get_training_features_directory(bundle_directory: Path, bundle: Bundle) -> Path:
    """Return the absolute path of the extract directory that `bundle` was trained on."""
    return Path(StoredPathConverter(bundle_directory).to_absolute(bundle.features or ""))


def describe_corpus(features: Path) -> str:
    """Return the name, task and size of the corpus in the extract directory `features`."""
    table, header = read_table(features / MANIFEST_TABLE_FILE, ["dialogue"])
    metadata = ManifestMetadata.from_header(header)
    name = ", ".join(filter(None, [metadata.corpus, metadata.task]))
    dialogue_count = len(table["dialogue"].unique())
    return f"the corpus {name} ({len(table):,} utterances in {dialogue_count:,} dialogues)"


def find_training_data(features: Path, bundle: Bundle) -> Dataset | None:
    """Return the train and dev rows of `features` if `bundle` was trained on them, or else None."""
    try:
        data = load_dataset(features, ["train", "dev"], list(bundle.widths), fold=bundle.fold)
    except UserError:
        return None
    return data if data.digest == bundle.data_digest else None


def recompute_training_fingerprints(features: Path, bundle: Bundle) -> TrainingFingerprints | None:
    """Recompute the training fingerprints of a bundle that stores none.

    Returns:
        None if `bundle` was not trained on the extract directory `features`.
    """
    data = find_training_data(features, bundle)
    if data is None:
        return None
    return TrainingFingerprints.from_dialogues(fingerprint_dataset(data))
