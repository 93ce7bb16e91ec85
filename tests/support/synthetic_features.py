"""Writes extract directories of synthetic features, without any media library."""

import numpy as np

from merc.artifacts.features import Feature, Status, build_feature_table, write_features
from merc.artifacts.table_metadata import FeatureTableMetadata
from merc.corpora.corpus import Corpus, Utterance

SYNTHETIC_FEATURE_DIMS = {"text": 24, "audio": 16, "face": 12}
LABELS = ["calm", "cross", "glad"]
NOTICE = "Synthetic features."


def write_synthetic_features(
    directory,
    lengths=None,
    missing_rate=0.15,
    labels=LABELS,
    feature_dims=SYNTHETIC_FEATURE_DIMS,
    edit=None,
):
    """Write an extract directory whose vectors are a per-label centroid plus Gaussian noise.

    The vectors have mean 50 and scale 7, so that models depend on standardization.

    Args:
        directory: The extract directory to write, which is returned.
        lengths: The utterance count of each dialogue. By default, there are 40 dialogues.
        missing_rate: The probability that a vector is missing.
        labels: The class names.
        feature_dims: The feature dimension of each modality.
        edit: Takes the utterances and the vectors by modality, and modifies them in place.
    """
    rng = np.random.default_rng(0)
    lengths = lengths or [1, *rng.integers(2, 12, 39)]
    splits = ["train", "train", "train", "dev", "test"]
    utterances = [
        Utterance(
            f"d{dialogue}_{position}", f"d{dialogue}", f"S{rng.integers(3)}",
            text=f"Line {position}",
            label=labels[rng.integers(len(labels))] if rng.random() > 0.05 else None,
            split=splits[dialogue % 5],
        )
        for dialogue, length in enumerate(lengths)
        for position in range(length)
    ]  # fmt: skip
    vectors = {}
    for modality, feature_dim in feature_dims.items():
        centroids = 0.6 * rng.normal(size=(len(labels) + 1, feature_dim))
        centroid_by_label = dict(zip([None, *labels], centroids, strict=True))
        vectors[modality] = [
            50 + 7 * (centroid_by_label[utterance.label] + rng.normal(size=feature_dim))
            if rng.random() >= missing_rate
            else None
            for utterance in utterances
        ]
    if edit:
        edit(utterances, vectors)
    for modality, modality_vectors in vectors.items():
        features = [
            Feature(Status.NO_MEDIA) if vector is None else Feature.from_vector(vector)
            for vector in modality_vectors
        ]
        metadata = FeatureTableMetadata({"synthetic": modality}, fingerprint=modality)
        write_features(
            directory,
            modality,
            [utterance.id for utterance in utterances],
            build_feature_table(features, modality),
            metadata,
        )
    Corpus("demo", utterances, list(labels), notice=NOTICE).write(directory)
    return directory


def remove_manifests_and_fingerprints(directory):
    """Delete the output manifests and training fingerprints, which merc 0.3.0 did not write."""
    for path in [*directory.rglob(".merc-*.json"), *directory.rglob("seen.safetensors")]:
        path.unlink()
    return directory
