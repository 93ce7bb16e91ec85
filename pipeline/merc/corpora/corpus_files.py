"""Locates the files of a downloaded corpus in any directory layout, and unpacks its archives."""

import os
import shutil
import tarfile
import zlib
from pathlib import Path, PurePosixPath
from typing import IO

from merc.errors import UserError, log
from merc.io.atomic import create_directory_atomically
from merc.io.digests import FileMetadataCache
from merc.io.outputs import create_directory_lock
from merc.settings import Seconds

MAX_SEARCH_DEPTH = 3


def find_paths(root: Path, *names: str) -> dict[str, Path]:
    """Search `root` breadth-first, and return the shallowest file or directory of each name.

    The search skips directories that match a name, and those that start with "." or "_".
    """
    paths: dict[str, Path] = {}
    directories = [root] if root.is_dir() else []
    for _ in range(MAX_SEARCH_DEPTH):
        entries = []
        for directory in directories:
            entries += sorted(os.scandir(directory), key=lambda entry: entry.name)
        for entry in entries:
            if entry.name in names:
                paths.setdefault(entry.name, Path(entry.path))
        if len(paths) == len(names):
            break
        directories = [
            Path(entry.path)
            for entry in entries
            if entry.name not in names and not entry.name.startswith((".", "_")) and entry.is_dir()
        ]
    return paths


def read_clip_duration(path: Path) -> Seconds | None:
    """Return the duration in a media file's header, or None if it is unavailable."""
    from merc.media.container import read_header_duration  # training must import without PyAV

    return read_header_duration(path)


def _unpack_stream(stream: IO[bytes], output_directory: Path) -> None:
    with tarfile.open(fileobj=stream, mode="r|*") as archive:
        for member in archive:
            parts = PurePosixPath(member.name.lstrip("/")).parts
            # Skip links, paths outside `output_directory` and macOS's AppleDouble files.
            if not member.isfile() or ".." in parts or parts[-1].startswith("._"):
                continue
            content = archive.extractfile(member)
            assert content
            if member.name.endswith(".tar.gz"):
                _unpack_stream(content, output_directory)
            else:
                path = output_directory.joinpath(*parts)
                path.parent.mkdir(parents=True, exist_ok=True)
                with path.open("wb") as file:
                    shutil.copyfileobj(content, file)


def unpack_archive(archive_path: Path, cache_directory: Path) -> Path:
    """Unpack a tar archive and its nested archives into the cache once, and return the result."""
    with FileMetadataCache(cache_directory, "archives") as file_hashes:
        directory = cache_directory / "unpacked" / file_hashes.get(archive_path)[:16]
    with create_directory_lock(directory):
        if not directory.exists():
            log.info(f"Unpacking {archive_path} to {directory}")
            # A process that was killed while unpacking leaves its temporary directory behind.
            for stale_directory in directory.parent.glob(f".{directory.name}.*.partial"):
                shutil.rmtree(stale_directory)
            try:
                with (
                    create_directory_atomically(directory) as temp_directory,
                    archive_path.open("rb") as stream,
                ):
                    _unpack_stream(stream, temp_directory)
            except (tarfile.TarError, EOFError, zlib.error) as error:
                raise UserError(
                    f"{archive_path} is damaged or incomplete ({error}). Download it again."
                ) from None
    return directory
