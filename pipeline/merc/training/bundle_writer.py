"""Write a bundle to the user's runs directory, without overwriting another corpus's model."""

from collections.abc import Set
from dataclasses import replace
from pathlib import Path

from merc.artifacts.bundle import (
    BUNDLE_METADATA_FILE,
    BUNDLE_SCALING_FILE,
    BUNDLE_WEIGHTS_FILE,
    EPOCHS_DIRECTORY,
    Bundle,
)
from merc.artifacts.features import read_manifest_metadata
from merc.errors import UserError
from merc.io.atomic import copy_files
from merc.io.outputs import OutputDirectory, OutputManifest
from merc.io.tables import StoredPathConverter
from merc.leakage.fingerprints import FINGERPRINTS_FILE, TrainingFingerprints
from merc.training.dataset import Dataset
from merc.training.fingerprints import (
    describe_corpus,
    get_training_features_directory,
    recompute_training_fingerprints,
)

BUNDLE_FILENAMES = (
    BUNDLE_METADATA_FILE,
    BUNDLE_WEIGHTS_FILE,
    BUNDLE_SCALING_FILE,
    FINGERPRINTS_FILE,
)
# Two datasets count as one corpus above these overlaps. Resplitting a corpus or changing its
# extractors preserves only some of its fingerprints.
LABEL_OVERLAP_THRESHOLD = 0.5
FINGERPRINT_OVERLAP_THRESHOLD = 0.1


def _try_read_bundle(directory: Path) -> Bundle | None:
    """Return the bundle in `directory`, or None if it is missing or damaged."""
    if not (directory / BUNDLE_METADATA_FILE).is_file():
        return None
    try:
        return Bundle.read(directory)
    except UserError:
        return None


def _list_bundle_files(directory: Path) -> OutputManifest:
    """Return an output manifest without checksums, for a bundle that has no stored manifest."""
    if _try_read_bundle(directory) is None:
        return {}
    epoch_paths = directory.glob(f"{EPOCHS_DIRECTORY}/epoch-*.safetensors")
    epoch_filenames = [f"{EPOCHS_DIRECTORY}/{path.name}" for path in epoch_paths]
    return dict.fromkeys([*BUNDLE_FILENAMES, *epoch_filenames])


def _compute_overlap(first: Set, second: Set) -> float:
    """Return the size of the intersection as a fraction of the smaller set, or 0 if it is empty."""
    return len(first & second) / max(1, min(len(first), len(second)))


class BundleWriter:
    """Check a bundle's output directory before training, and write the bundle afterwards.

    Args:
        directory: The bundle's output directory.
        features: The extract directory.
        data: The train and dev rows of `features`.
        fingerprints: The fingerprints of `data`.

    Raises:
        UserError: If writing would overwrite the user's files or a model of another corpus.
    """

    def __init__(
        self, directory: Path, features: Path, data: Dataset, fingerprints: TrainingFingerprints
    ) -> None:
        self.directory = directory
        self.features = features.resolve()
        self.data = data
        self.fingerprints = fingerprints
        self.output = OutputDirectory(directory, "train", _list_bundle_files).check_writable(
            BUNDLE_FILENAMES
        )
        existing_bundle = _try_read_bundle(directory)
        if existing_bundle is not None and not self._has_same_corpus(existing_bundle):
            raise UserError(
                f"{directory} holds a model of another corpus than {features}, and would be "
                "replaced. Choose another --out, or delete it."
            )

    def _has_same_corpus(self, bundle: Bundle) -> bool:
        if bundle.data_digest == self.data.digest:
            return True
        if _compute_overlap(set(bundle.labels), set(self.data.labels)) <= LABEL_OVERLAP_THRESHOLD:
            return False
        bundle_features = get_training_features_directory(self.directory, bundle)
        bundle_fingerprints = TrainingFingerprints.read(
            self.directory
        ) or recompute_training_fingerprints(bundle_features, bundle)
        if not (
            bundle_fingerprints
            and bundle_fingerprints.all_fingerprints
            and self.fingerprints.all_fingerprints
        ):
            return bundle_features == self.features
        overlap = _compute_overlap(
            bundle_fingerprints.all_fingerprints, self.fingerprints.all_fingerprints
        )
        return overlap > FINGERPRINT_OVERLAP_THRESHOLD

    def copy_from_cache(self, cache_entry: OutputDirectory, fold: int | None) -> Bundle:
        """Copy a completed run, adding the metadata and fingerprints of the extract directory."""
        bundle = replace(
            Bundle.read(cache_entry.path),
            features=StoredPathConverter(self.directory).to_stored(str(self.features)),
            fold=fold,
            corpus=describe_corpus(self.features),
            extractors=self.data.extractors,
            notice=read_manifest_metadata(self.features).notice,
        )
        with self.output.stage_files() as temp_directory:
            copy_files(cache_entry.path, cache_entry.manifest, temp_directory)
            self.fingerprints.write(temp_directory)
            bundle.write(temp_directory)
        return bundle
