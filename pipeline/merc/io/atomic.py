"""Atomic writes: the destination is complete or unchanged, even if the process is killed."""

import os
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path


def _make_temp_path(path: Path) -> Path:
    """Return a unique hidden path in the directory of `path`, and create that directory."""
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")


def sync_file(path: Path) -> None:
    """Flush the contents of `path` to disk."""
    with path.open("rb+") as file:
        os.fsync(file.fileno())


@contextmanager
def create_file_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` if the block succeeds."""
    temp_path = _make_temp_path(path)
    try:
        yield temp_path
        sync_file(temp_path)
        temp_path.replace(path)
    finally:
        temp_path.unlink(missing_ok=True)


@contextmanager
def create_directory_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary directory that is renamed to `path` if the block succeeds."""
    temp_directory = _make_temp_path(path)
    temp_directory.mkdir()
    try:
        yield temp_directory
        for file in filter(Path.is_file, temp_directory.rglob("*")):
            sync_file(file)
        temp_directory.rename(path)
    finally:
        shutil.rmtree(temp_directory, ignore_errors=True)


def copy_files(source: Path, names: Iterable[str], target: Path) -> None:
    """Copy the files `names`, which are relative paths, from directory `source` to `target`."""
    for name in names:
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        # A link would share later edits, and `shutil.copy` would keep DVC's read-only mode.
        shutil.copyfile(source / name, target / name)


def write_bytes(path: Path, content: bytes) -> None:
    """Write `content` to `path` atomically."""
    with create_file_atomically(path) as temp_path:
        temp_path.write_bytes(content)


def write_text(path: Path, text: str) -> None:
    """Write `text` to `path` atomically, as UTF-8."""
    write_bytes(path, text.encode())
