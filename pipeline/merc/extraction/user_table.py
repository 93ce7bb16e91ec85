"""Builds a modality's feature table from the user's precomputed vectors."""

from collections.abc import Sequence

import pyarrow as pa

from merc.artifacts.features import Status, build_feature_table
from merc.artifacts.table_metadata import FeatureTableMetadata
from merc.corpora.corpus import Utterance
from merc.errors import UserError
from merc.extraction.audit import MIN_CHECKED_SPLIT_SIZE
from merc.features.table import Table
from merc.io.digests import compute_digest
from merc.settings import SPLITS


def read_user_table(
    extractor: Table, utterances: Sequence[Utterance], max_missing_fraction: float
) -> tuple[pa.Table, FeatureTableMetadata]:
    """Return the feature table, with one row per utterance, and its metadata.

    Raises:
        UserError: If more than `max_missing_fraction` of the labelled utterances of the corpus, or
            of one split, have no vector. That indicates a wrong file.
    """
    features, description = extractor.read_features(utterances)
    for split in (None, *SPLITS):
        indices = [
            index
            for index, utterance in enumerate(utterances)
            if utterance.label and split in (None, utterance.split)
        ]
        if split is not None and len(indices) < MIN_CHECKED_SPLIT_SIZE:
            continue
        missing_indices = [index for index in indices if features[index].status != Status.OK]
        if len(missing_indices) > max_missing_fraction * len(indices):
            example_id = utterances[missing_indices[0]].id
            example = features[missing_indices[0]]
            scope = f" of {split}" if split else ""
            raise UserError(
                f"{extractor.table} gives no vector for {len(missing_indices):,} of "
                f"{len(indices):,} labelled utterances{scope}, such as {example_id!r} "
                f"({example.note or example.status}). Fix the table, or raise "
                "data.max_unreadable_share."
            )
    metadata = FeatureTableMetadata(description, fingerprint=compute_digest(extractor.description))
    return build_feature_table(features, extractor.modality), metadata
