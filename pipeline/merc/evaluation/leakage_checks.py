"""Checks held-out rows for data leakage from the training data of a model or its text encoder."""

from collections.abc import Sequence
from pathlib import Path

from merc.artifacts.bundle import Bundle
from merc.artifacts.encoders import get_encoder_directory, list_encoder_candidates
from merc.artifacts.features import list_folds, read_manifest_metadata
from merc.corpora.corpus import PUBLIC_CORPORA
from merc.corpora.data_warning import DataWarning
from merc.leakage.fingerprints import TrainingFingerprints
from merc.leakage.split_overlap import check_overlap_fraction
from merc.settings import HELD_OUT_SPLITS, MODALITIES, Modality
from merc.training.dataset import Dataset, load_dataset
from merc.training.fingerprints import (
    fingerprint_dataset,
    get_training_features_directory,
    recompute_training_fingerprints,
)

LEAKAGE_ADVICE = (
    "To avoid this data leakage, score the model on unseen rows, or train it on this corpus's "
    "train split. To keep splits that others have published, raise data.max_repeated_share."
)
NO_FINGERPRINTS_REASON = "is from merc 0.3.0 or earlier and does not remember its training rows"


def _fingerprint_training_rows(
    features_directory: Path, fold: int | None, modalities: Sequence[Modality]
) -> TrainingFingerprints:
    """Return the fingerprints of the train and dev rows in `features_directory`."""
    data = load_dataset(features_directory, ["train", "dev"], modalities, fold=fold)
    return TrainingFingerprints.from_dialogues(fingerprint_dataset(data))


def _check_overlap(
    fingerprints_by_source: dict[str, TrainingFingerprints],
    held_out: Dataset,
    features_directory: Path,
    fold: int | None,
    max_overlap_fraction: float,
) -> list[DataWarning]:
    """Compare `held_out` with each source's training fingerprints, and return warnings.

    The keys of `fingerprints_by_source`, such as "the model", appear in the messages.
    """
    dialogues = fingerprint_dataset(held_out)
    rows = [row for dialogue in dialogues for row in dialogue.rows]
    is_public_corpus = read_manifest_metadata(features_directory).corpus in PUBLIC_CORPORA
    warnings = []
    for source, fingerprints in fingerprints_by_source.items():
        overlap = fingerprints.find_overlapping_rows(dialogues)
        reason = f"repeat what {source} was trained or selected on"
        if overlap and is_public_corpus:
            # Overlap between the official splits is part of the benchmark, so only the rest counts.
            official_fingerprints = _fingerprint_training_rows(
                features_directory, fold, list(held_out.vectors)
            )
            extra_overlap = (fingerprints - official_fingerprints).find_overlapping_rows(dialogues)
            check_overlap_fraction(
                extra_overlap, rows, max_overlap_fraction, reason, LEAKAGE_ADVICE
            )
        allowed_fraction = 1 if is_public_corpus else max_overlap_fraction
        warnings += check_overlap_fraction(overlap, rows, allowed_fraction, reason, LEAKAGE_ADVICE)
    return warnings


def _read_encoder_fingerprints(
    candidate_directories: Sequence[Path],
) -> tuple[dict[str, TrainingFingerprints], list[DataWarning]]:
    """Return the first stored fingerprints by their source, and a warning if there are none."""
    if not candidate_directories:
        return {}, []
    name = candidate_directories[0].name
    for directory in candidate_directories:
        fingerprints = TrainingFingerprints.read(directory)
        if fingerprints:
            return {f"the encoder {name}": fingerprints}, []
    encoder_exists = any(directory.is_dir() for directory in candidate_directories)
    reason = NO_FINGERPRINTS_REASON if encoder_exists else "was not found"
    return {}, [DataWarning(f"The encoder {name} {reason}, so it was not checked for data leakage")]


def check_bundle_leakage(
    bundle_directory: Path,
    bundle: Bundle,
    held_out: Dataset,
    features_directory: Path,
    fold: int | None,
    max_overlap_fraction: float,
) -> list[DataWarning]:
    """Check that neither a bundle nor its text encoder was trained or selected on `held_out`.

    Args:
        bundle_directory: The directory that `bundle` was read from.
        bundle: The trained model's metadata.
        held_out: The dev and test rows to be scored.
        features_directory: The extract directory that `held_out` was loaded from.
        fold: The fold of `held_out`, or None without cross-validation.
        max_overlap_fraction: The fraction of a split that may overlap the training data.

    Returns:
        Warnings about tolerated overlap, and about checks that could not run.

    Raises:
        UserError: If the overlap exceeds `max_overlap_fraction`.
    """
    encoder_directories = []
    for extractor in (bundle.extractors.get("text"), held_out.extractors.get("text")):
        if extractor and extractor.get("encoder"):
            encoder_directories += list_encoder_candidates(
                extractor["encoder"], bundle_directory, features_directory
            )
    encoder_fingerprints, warnings = _read_encoder_fingerprints(encoder_directories)

    fingerprints = TrainingFingerprints.read(bundle_directory)
    if not fingerprints:
        training_directory = get_training_features_directory(bundle_directory, bundle)
        fingerprints = recompute_training_fingerprints(features_directory, bundle)
        if not fingerprints:
            fingerprints = recompute_training_fingerprints(training_directory, bundle)
        if fingerprints:
            consequence = "The data leakage check read them from its extract directory"
        else:
            consequence = "It was not checked for data leakage. Train it again to enable the check"
        warnings.append(
            DataWarning(f"The model {bundle.model} {NO_FINGERPRINTS_REASON}. {consequence}")
        )
    if not fingerprints:
        fingerprints = _fingerprint_training_rows(features_directory, fold, list(held_out.vectors))

    fingerprints_by_source = {"the model": fingerprints} | encoder_fingerprints
    return warnings + _check_overlap(
        fingerprints_by_source, held_out, features_directory, fold, max_overlap_fraction
    )


def check_feature_leakage(
    features_directory: Path, max_overlap_fraction: float
) -> list[DataWarning]:
    """Check each fold of an extract directory for data leakage, before any model is trained.

    Returns:
        Warnings about tolerated overlap, and about checks that could not run.

    Raises:
        UserError: If more than `max_overlap_fraction` of a held-out split overlaps the training
            rows or the text encoder's training data.
    """
    warnings = []
    for fold in list_folds(features_directory):
        held_out = load_dataset(features_directory, HELD_OUT_SPLITS, MODALITIES, fold=fold)
        encoder_name = (held_out.extractors["text"] or {}).get("encoder")
        encoder_directories = (
            [get_encoder_directory(features_directory, encoder_name)] if encoder_name else []
        )
        encoder_fingerprints, encoder_warnings = _read_encoder_fingerprints(encoder_directories)
        fingerprints = _fingerprint_training_rows(features_directory, fold, list(held_out.vectors))
        fingerprints_by_source = {"the model": fingerprints} | encoder_fingerprints
        warnings += encoder_warnings
        warnings += _check_overlap(
            fingerprints_by_source, held_out, features_directory, fold, max_overlap_fraction
        )
    return list(dict.fromkeys(warnings))
