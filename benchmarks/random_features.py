"""Writes extract directories of random vectors, for the timing benchmarks."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from merc.artifacts.features import Feature, build_feature_table, write_features
from merc.artifacts.table_metadata import FeatureTableMetadata
from merc.corpora.corpus import Corpus, Utterance
from merc.settings import MODALITIES, Split

# The published model and batch sizes, where the IEMOCAP preset has smaller ones.
PUBLISHED_SIZE_OVERRIDES = {
    "presets.iemocap.dmhg_leds": {"batch_size": 16},
    "presets.iemocap.match": {
        "width": 512,
        "batch_size": 16,
        "hypergraph_layers": 2,
        "line_graph_layers": 2,
    },
}


def write_random_features(
    directory: Path,
    corpus: str,
    dialogues: Sequence[tuple[int, Split]],
    feature_dims: Sequence[int],
) -> None:
    """Write an extract directory with random speakers, labels and vectors.

    Args:
        directory: The output directory.
        corpus: The corpus name, which selects the preset.
        dialogues: Each dialogue's length and split.
        feature_dims: The dimensions of the text, audio and face vectors.
    """
    rng = np.random.default_rng(0)
    speaker_count = 3 if corpus == "meld" else 2
    utterances = [
        Utterance(
            f"{dialogue_index}_{turn_index}",
            str(dialogue_index),
            str(rng.integers(speaker_count)),
            label=str(rng.integers(6)),
            split=split,
        )
        for dialogue_index, (length, split) in enumerate(dialogues)
        for turn_index in range(length)
    ]
    utterance_ids = [utterance.id for utterance in utterances]
    for modality, feature_dim in zip(MODALITIES, feature_dims, strict=True):
        features = [Feature.from_vector(rng.normal(size=feature_dim)) for _ in utterances]
        table = build_feature_table(features, modality)
        write_features(directory, modality, utterance_ids, table, FeatureTableMetadata())
    Corpus(corpus, utterances, list("012345")).write(directory)
