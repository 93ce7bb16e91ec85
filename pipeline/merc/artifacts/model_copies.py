"""Copies pretrained models into an exported bundle, and finds a bundle's models by their hash."""

import json
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

from merc.artifacts.descriptions import REVISION_KEY, Description
from merc.errors import UserError
from merc.io.atomic import copy_files, write_text
from merc.io.model_files import Section, select_local_files
from merc.io.pretrained import PretrainedModel, is_local_model, resolve_model
from merc.io.private_paths import redact_setting_paths

# The subdirectories of an exported bundle for the models that were loaded from local files.
EXPORTED_MODEL_DIRECTORIES = {"text": "text_model", "audio": "audio_model"}


def redact_json_file(path: Path, **changes: str) -> None:
    """Remove paths from a JSON file and apply `changes`. An unaffected file is not rewritten."""
    stored = json.loads(path.read_bytes())
    edited = (redact_setting_paths(stored) or {}) | changes
    if edited != stored:
        write_text(path, json.dumps(edited, indent=1))


def copy_redacted_files(source: Path, filenames: Collection[str], target: Path) -> None:
    """Copy `filenames` from `source` to `target`, and remove paths from the copied config files."""
    copy_files(source, filenames, target)
    for path in target.glob("*config.json"):
        redact_json_file(path)


def export_model(model: PretrainedModel, output_directory: Path) -> str:
    """Copy the files that the loader reads into the bundle `output_directory`.

    Returns:
        The content hash of the copy, which differs from that of `model` if a path was removed.
    """
    target = output_directory / EXPORTED_MODEL_DIRECTORIES[model.section]
    filenames = set(select_local_files(model.section, model.directory))
    copy_redacted_files(model.directory, filenames, target)
    return replace(model, directory=target).content_hash


def find_model_settings(
    bundle_directory: Path,
    section: Section,
    description: Description,
    configured_model: str,
    configured_revision: str | None,
    cache_directory: Path,
) -> dict[str, Any]:
    """Return the `model` and `revision` settings whose files have the hash in `description`.

    Args:
        bundle_directory: The bundle, which contains a copy of a local model if it was exported.
        section: The settings section of the model.
        description: The extractor description that the bundle stores.
        configured_model: The user's `model` setting, which is tried if it is a directory.
        configured_revision: The user's `revision` setting, which is tried after the stored one.
        cache_directory: The machine's cache directory.

    Raises:
        UserError: If no candidate has that hash.
    """
    stored_name = description["model"]
    exported_directory = (bundle_directory / EXPORTED_MODEL_DIRECTORIES[section]).absolute()
    candidates: list[tuple[str, str | None]] = [
        (name, None) for name in (str(exported_directory), configured_model) if is_local_model(name)
    ]
    if not is_local_model(stored_name):
        revisions = filter(None, (description.get(REVISION_KEY), configured_revision))
        candidates += [(stored_name, revision) for revision in revisions]
    # A mirror may lack the stored revision, and have the same files on its main branch.
    candidates.append((stored_name, None))
    errors = []
    for name, revision in dict.fromkeys(candidates):
        try:
            model = resolve_model(section, name, revision, cache_directory)
            if model.matches_hash(description["weights"]):
                return {"model": name, "revision": model.reference and model.reference.revision}
        except UserError as error:
            errors.append(error)
    if errors:
        raise errors[0]
    raise UserError(
        f"{bundle_directory} was trained on {stored_name}, whose files have changed since. Name a "
        f"directory with the original in {section}.model, or its hub commit in {section}.revision."
    )
