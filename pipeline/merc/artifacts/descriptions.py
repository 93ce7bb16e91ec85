"""Compares the extractor descriptions that feature tables and bundles store."""

from typing import Any

from merc.io.pretrained import find_local_model
from merc.io.sources import migrate_plug_in_hash
from merc.settings import Modality

EXPORTED_FROM_KEY = "exported_from"  # the hashes before `merc export` copied the files
# Hub commits. They locate a model for download, and are not part of its identity.
REVISION_KEY = "revision"
DETECTOR_REVISION_KEY = "detector_revision"

Description = dict[str, Any]


def _get_identity(description: Description) -> Description:
    """Return the entries of `description` that determine the extractor's output."""
    ignored_keys = {EXPORTED_FROM_KEY, DETECTOR_REVISION_KEY}
    if {"model", "weights"} <= description.keys():
        ignored_keys |= {"model", REVISION_KEY}
    return {key: value for key, value in description.items() if key not in ignored_keys}


def _is_same_model(modality: Modality, first: Description, second: Description) -> bool:
    """Return whether the hashes identify one model, in the current and the 0.4.0 format."""
    have_models = {"model", "weights"} <= first.keys() & second.keys()
    if modality == "face" or not have_models:
        return False
    for description in (first, second):
        model = find_local_model(
            modality, description["model"], description.get(REVISION_KEY), None
        )
        if not model:
            continue
        for current, legacy in ((first, second), (second, first)):
            if current["weights"] == model.content_hash and model.matches_hash(legacy["weights"]):
                return True
    return False


def _migrate_source_hash(description: Description) -> Description:
    module = description["extractor"].partition(":")[0]
    return description | {"source": migrate_plug_in_hash(description["source"], [module])}


def is_same_extractor(
    modality: Modality, first: Description | None, second: Description | None
) -> bool:
    """Return whether both describe one extractor, whatever the model's name and revision."""
    first = first or {}
    second = second or {}
    is_plug_in = {"extractor", "source"} <= first.keys() & second.keys()
    if is_plug_in and first["source"] != second["source"]:
        first = _migrate_source_hash(first)
        second = _migrate_source_hash(second)
    variants = (first, first | first.get(EXPORTED_FROM_KEY, {}))
    expected = _get_identity(second)
    if any(_get_identity(variant) == expected for variant in variants):
        return True
    return any(
        _get_identity(variant) | {"weights": second.get("weights")} == expected
        and _is_same_model(modality, variant, second)
        for variant in variants
    )


def replace_hashes(description: Description, copy_hashes: dict[str, str]) -> Description:
    """Return `description` with `copy_hashes`, and with the original hashes that they replace."""
    original_hashes = {
        key: description[key] for key, value in copy_hashes.items() if value != description[key]
    }
    if not original_hashes:
        return description
    return {EXPORTED_FROM_KEY: original_hashes} | description | copy_hashes
