"""Content hashes of values and files, from which all cache keys are built."""

import hashlib
import json
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

from merc.io.atomic import write_text

# A file that is rewritten within one tick of the file system's clock keeps its signature, so the
# metadata of younger files is not cached.
MIN_CACHEABLE_AGE_NS = 2_000_000_000


def compute_digest(value: Any) -> str:
    """Return the hexadecimal SHA-256 of the JSON form of `value`, with sorted keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def compute_file_digest(path: Path) -> str:
    """Return the hexadecimal SHA-256 of the contents of `path`."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def write_checksummed_json(path: Path, value: Any) -> None:
    """Write `value` to the cache file `path` as JSON, together with its checksum."""
    write_text(path, json.dumps([compute_digest(value), value]))


def read_checksummed_json(path: Path) -> Any:
    """Return the value in the cache file `path`, or None if the file is absent or damaged."""
    try:
        checksum, value = json.loads(path.read_bytes())
    except (FileNotFoundError, TypeError, ValueError):
        return None
    return value if checksum == compute_digest(value) else None


def get_file_signature(path: Path | str) -> tuple[int, int, int]:
    """Return the size in bytes, and the mtime and ctime in nanoseconds, of `path`.

    The ctime detects a write that restores both the size and the mtime.
    """
    stat = os.stat(path)  # noqa: PTH116 - faster than pathlib, and called for every media file
    return stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns


class FileMetadataCache:
    """Caches an expensive value per file, such as its hash, until the file changes.

    Use it as a context manager, which saves new entries on exit.

    Args:
        cache_directory: merc's cache directory.
        scope: The name of a group of files whose entries are stored together.
        compute: Returns the JSON-serializable value for a path. Its name is part of the cache key.
    """

    def __init__(
        self,
        cache_directory: Path,
        scope: str,
        compute: Callable[[Path], Any] = compute_file_digest,
    ) -> None:
        self._path = cache_directory / "files" / f"{compute_digest([scope, compute.__name__])}.json"
        self._compute = compute
        self._is_dirty = False
        try:
            self._entries = json.loads(self._path.read_bytes())
        except (FileNotFoundError, ValueError):
            self._entries = {}

    def get(self, path: Path | str) -> Any:
        """Return the value for `path`, and compute it if the file is new or has changed."""
        current_signature = list(get_file_signature(path))
        cached_signature, value = self._entries.get(str(path), (None, None))
        if cached_signature == current_signature:
            return value
        age_ns = time.time_ns() - current_signature[-1]
        value = self._compute(Path(path))
        if age_ns > MIN_CACHEABLE_AGE_NS:
            self._entries[str(path)] = (current_signature, value)
            self._is_dirty = True
        return value

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._is_dirty:
            write_text(self._path, json.dumps(self._entries))
