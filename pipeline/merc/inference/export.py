"""`merc export`: copies a bundle with its dependencies, and without local paths."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from merc.artifacts.bundle import BUNDLE_SCALING_FILE, BUNDLE_WEIGHTS_FILE, Bundle, find_bundle
from merc.features.extractor import Extractor
from merc.inference.extractors import rebuild_extractor
from merc.io.atomic import copy_files
from merc.io.digests import compute_digest
from merc.io.outputs import OutputDirectory, create_directory_lock
from merc.io.private_paths import redact_setting_paths
from merc.leakage.fingerprints import FINGERPRINTS_FILE
from merc.settings import Modality


def export_bundle(
    bundle_directory: Path,
    output_directory: Path,
    configured_extractors: Mapping[Modality, Extractor],
) -> None:
    """Export the bundle at or under `bundle_directory`, with the user's extractor settings."""
    bundle_directory = find_bundle(bundle_directory)
    cache = configured_extractors["text"].cache
    with create_directory_lock(cache / "exports" / compute_digest(str(output_directory.resolve()))):
        output = OutputDirectory(output_directory, "export").prepare_new_directory()
        _write_export(bundle_directory, output, configured_extractors)


def _write_export(
    bundle_directory: Path,
    output: OutputDirectory,
    configured_extractors: Mapping[Modality, Extractor],
) -> None:
    bundle = Bundle.read(bundle_directory)
    extractors = {
        modality: rebuild_extractor(bundle_directory, bundle, configured_extractors[modality])
        for modality in bundle.widths
    }
    descriptions = {
        modality: redact_setting_paths(description)
        for modality, description in bundle.extractors.items()
    }
    with output.stage_files() as staging_directory:
        copy_files(bundle_directory, [BUNDLE_WEIGHTS_FILE, BUNDLE_SCALING_FILE], staging_directory)
        if (bundle_directory / FINGERPRINTS_FILE).exists():
            copy_files(bundle_directory, [FINGERPRINTS_FILE], staging_directory)
        for modality, extractor in extractors.items():
            descriptions[modality] = extractor.export_to_bundle(
                staging_directory, descriptions[modality] or {}
            )
        replace(bundle, features=None, extractors=descriptions).write(staging_directory)
