"""Selects the extractors that a bundle names, and rebuilds them from its stored settings."""

from pathlib import Path
from typing import Any

from merc.artifacts.bundle import Bundle
from merc.components import find_trusted_plug_in
from merc.errors import UserError
from merc.features.extractor import Extractor
from merc.plugins import BUILT_IN_COMPONENTS, load_component_class


def get_builtin_extractor(configured: Extractor, name: str | None = None) -> Any:
    """Return the built-in extractor `name` or the default one, as `configured` if it is one."""
    extractor_class = load_component_class(configured.modality, name)
    if type(configured) is extractor_class:
        return configured
    return extractor_class(cache=configured.cache)


def _select_extractor(
    bundle_directory: Path, description: dict[str, Any], configured: Extractor
) -> Extractor:
    """Return the extractor that `description` names. A plug-in must be the `configured` one."""
    name = description.get("extractor")
    if name in (None, *BUILT_IN_COMPONENTS[configured.modality]):
        return get_builtin_extractor(configured, name)
    source_hash = description.get("source", "")
    setting_key = f"{configured.modality}.extractor"
    find_trusted_plug_in(str(name), source_hash, [type(configured)], bundle_directory, setting_key)
    return configured


def rebuild_extractor(bundle_directory: Path, bundle: Bundle, configured: Extractor) -> Extractor:
    """Return an extractor that reproduces the vectors on which `bundle` was trained."""
    description = bundle.extractors[configured.modality] or {}
    names_an_extractor = description.keys() & {"extractor", "weights", "set"}
    if not names_an_extractor or description.get("extractor") == "table":
        raise UserError(
            f"{bundle_directory} was trained on {configured.modality} features that merc did not "
            f"extract ({description}), so it cannot read a recording. Train on merc's own "
            "extractors."
        )
    extractor = _select_extractor(bundle_directory, description, configured)
    return extractor.rebuild_from_bundle(bundle_directory, bundle)
