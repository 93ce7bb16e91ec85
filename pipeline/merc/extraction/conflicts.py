"""Compares the user's extractor settings with the stored description of existing vectors."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

from merc.artifacts.descriptions import EXPORTED_FROM_KEY
from merc.artifacts.encoders import compute_encoder_digest
from merc.artifacts.table_metadata import FeatureTableMetadata
from merc.errors import UserError
from merc.features.extractor import Extractor
from merc.features.table import Table
from merc.io.digests import compute_digest
from merc.io.pretrained import is_local_model, resolve_model
from merc.plugins import BUILT_IN_COMPONENTS


def _get_stored_name(extractor: Extractor, description: dict[str, Any]) -> str | None:
    """Return the name of the stored extractor. The default one's description omits it."""
    if "extractor" in description:
        return description["extractor"]
    if description.keys() & {"weights", "set"}:
        return next(iter(BUILT_IN_COMPONENTS[extractor.modality]))
    return None


def _is_same_extractor(extractor: Extractor, description: dict[str, Any]) -> bool:
    name = _get_stored_name(extractor, description)
    if not extractor.get_plug_in_name():
        import_string = f"{type(extractor).__module__}:{type(extractor).__name__}"
        return BUILT_IN_COMPONENTS[extractor.modality].get(str(name)) == import_string
    return name == extractor.get_plug_in_name() and extractor.has_source_hash(description["source"])


def _has_hash(description: dict[str, Any], key: str, content_hash: str) -> bool:
    return content_hash in (description.get(key), description.get(EXPORTED_FROM_KEY, {}).get(key))


def _is_same_model(extractor: Any, key: str, description: dict[str, Any]) -> bool:
    """Compare `model` or `revision`. A hub model is not downloaded only to be rejected."""
    value = getattr(extractor, key)
    if key == "model" and not is_local_model(value):
        return value == description.get("model")
    if key == "revision" and value == description.get("revision"):
        return True
    model = resolve_model(extractor.modality, extractor.model, extractor.revision, extractor.cache)
    if _has_hash(description, "weights", model.content_hash):
        return True
    return "weights" in description and model.matches_hash(description["weights"])


def _is_key_recorded(extractor: Extractor, key: str, metadata: FeatureTableMetadata) -> bool:
    """Return whether the vectors of `metadata` were made with `extractor`'s value of `key`."""
    description = metadata.extractor or {}
    if isinstance(extractor, Table):
        if metadata.extractor is None:
            return False
        if metadata.fingerprint is not None:
            return metadata.fingerprint == compute_digest(extractor.description)
        return getattr(extractor, "measured_as", "table") == description.get("extractor")
    if key == "extractor":
        return _is_same_extractor(extractor, description)
    value = getattr(extractor, key)
    if key == "detector_path":  # its checksum is fixed, so the path changes no vector
        return description.get("detector") == "yunet"
    if not extractor.get_plug_in_name():
        if key in ("model", "revision"):
            return _is_same_model(extractor, key, description)
        if key == "encoder":
            return _has_hash(
                description, key, compute_encoder_digest(value.absolute(), extractor.cache)
            )
        if key == "finetune" and getattr(extractor, "encoder", None):
            return True
    if isinstance(value, Path):
        return _has_hash(description, key, extractor.hash_path(key, value))
    return key in description and description[key] == extractor.model_dump(mode="json")[key]


def validate_extractor_settings(
    extractor: Extractor,
    user_keys: Collection[str],
    metadata: FeatureTableMetadata,
    source: Path,
    remedy: str,
) -> None:
    """Reject a setting that cannot take effect, because the vectors were made with another value.

    Args:
        extractor: The extractor that the settings configure.
        user_keys: The keys of its section that the user set.
        metadata: The `extractor` description of the vectors, and their `fingerprint` if known.
        source: The file or bundle that `metadata` belongs to.
        remedy: The sentence that ends the error message.
    """
    for key in ("extractor", *type(extractor).model_fields):
        if key in user_keys and not _is_key_recorded(extractor, key, metadata):
            raise UserError(
                f"{source} is not from the extractor that {extractor.modality}.{key} names, but "
                f"from {metadata.extractor}, so that key has no effect. {remedy}"
            )
