"""Removes absolute paths, which reveal the user's name, from output that may be shared."""

import os
import re
from collections.abc import Iterable
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any

# The directory part of a path that starts at the root, a drive, "~" or "..".
DIRECTORY_PREFIX = re.compile(r"(?<![\w/:])(?:\.\.|~|[A-Z]:)?[/\\](?:[^\s/\\]+[/\\])+")


def _redact_value(value: Any) -> Any:
    """Return the last component of a path outside the workspace, and other values unchanged."""
    if not isinstance(value, str):
        return value
    path = PureWindowsPath(value)  # accepts both kinds of separator
    is_absolute = path.is_absolute() or PurePosixPath(value).is_absolute()
    if is_absolute or value.startswith(("~", "..")):
        return path.name or value
    return value


def redact_setting_paths(settings: dict[str, Any] | None) -> dict[str, Any] | None:
    """Return `settings` with each path outside the workspace reduced to its last component."""
    if not settings:
        return settings
    return {key: _redact_value(value) for key, value in settings.items()}


def get_shareable_path(path: Path, start: Path) -> str | None:
    """Return `path` relative to the directory `start`, or None if that could reveal private names.

    That is the case if their common ancestor is the root, or lies above the home directory.
    """
    path = Path(os.path.normpath(path.absolute()))
    start = Path(os.path.normpath(start.absolute()))
    if start in (path, path.parent):
        return path.relative_to(start).as_posix()
    ancestor = next(filter(path.is_relative_to, (start, *start.parents)), None)
    if not ancestor or ancestor == ancestor.parent or ancestor in Path.home().parents:
        return None
    return Path(os.path.relpath(path, start)).as_posix()


def redact_directories(message: str, directories: Iterable[Path]) -> str:
    """Remove the directory part of each path in `message`, and keep the file names.

    Args:
        message: The text to redact.
        directories: Directories that may occur in `message`. Only these are recognized if their
            names contain spaces.
    """
    prefixes = set()
    for directory in directories:
        prefixes |= {str(directory.absolute()), str(directory.resolve())}
    for prefix in sorted(prefixes - {os.sep}, key=len, reverse=True):
        message = message.replace(prefix + os.sep, "")
    return DIRECTORY_PREFIX.sub("", message)
