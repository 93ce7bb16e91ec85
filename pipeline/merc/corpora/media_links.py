"""Media paths that are the same on every machine, for a manifest that DVC hashes and pushes.

The manifest refers to its media through one symbolic link per path column. The links lie beside
the extract directory, so they are never part of it.
"""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from merc.corpora.corpus import PATH_COLUMNS, Utterance

LINK_DIRECTORY = "../links"  # relative to the extract directory


def _find_common_directory(utterances: Sequence[Utterance], column: str) -> str | None:
    paths = filter(None, (getattr(utterance, column) for utterance in utterances))
    directories = {os.path.dirname(path) for path in paths}  # noqa: PTH120 - once per utterance
    return os.path.commonpath(directories) if directories else None


def _replace_prefix(
    utterances: Sequence[Utterance], column: str, old_directory: str, new_directory: str
) -> list[Utterance]:
    prefix = old_directory.rstrip("/") + "/"
    result = []
    for utterance in utterances:
        path = getattr(utterance, column)
        if path and path.startswith(prefix):
            changes: dict[str, Any] = {column: f"{new_directory}/{path.removeprefix(prefix)}"}
            utterance = replace(utterance, **changes)
        result.append(utterance)
    return result


def strip_common_directories(utterances: Sequence[Utterance]) -> list[Utterance]:
    """Return `utterances` with each path relative to the common directory of its column."""
    for column in PATH_COLUMNS:
        if directory := _find_common_directory(utterances, column):
            utterances = _replace_prefix(utterances, column, directory, ".")
    return list(utterances)


def link_media(utterances: Sequence[Utterance], extract_directory: Path) -> list[Utterance]:
    """Create the links, and return `utterances` with paths relative to `extract_directory`."""
    extract_directory = extract_directory.resolve()
    for column in PATH_COLUMNS:
        relative_link = f"{LINK_DIRECTORY}/{column}"
        link = Path(os.path.normpath(extract_directory / relative_link))
        if link.is_symlink():
            link.unlink()
        directory = _find_common_directory(utterances, column)
        if directory is None:
            continue
        if extract_directory.is_relative_to(directory):  # a link to an ancestor would be a cycle
            new_directory = os.path.relpath(directory, extract_directory)
        else:
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(directory, target_is_directory=True)
            new_directory = relative_link
        utterances = _replace_prefix(utterances, column, directory, new_directory)
    return list(utterances)


def resolve_media_links(
    utterances: Sequence[Utterance], extract_directory: Path
) -> list[Utterance]:
    """Return `utterances`, whose paths are absolute, with each link replaced by its target."""
    for column in PATH_COLUMNS:
        link = Path(os.path.normpath(extract_directory.resolve() / LINK_DIRECTORY / column))
        if link.is_symlink():
            utterances = _replace_prefix(utterances, column, str(link), str(link.resolve()))
    return list(utterances)
