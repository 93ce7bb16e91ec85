"""Output ownership: merc replaces or deletes only files that it wrote and that are unmodified.

Each command keeps an output manifest in its directory, with the checksum of every file that it
wrote. A conflicting file that is not in the manifest is an error before the work starts. A file
that was modified since it was written is kept as a backup next to the new version.
"""

import json
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from filelock import FileLock

from merc.errors import UserError, log
from merc.io.atomic import sync_file, write_bytes, write_text
from merc.io.digests import compute_file_digest

OUTPUT_MANIFEST_GLOB = ".merc-*.json"  # * is the command's name
# Matches staging directories, and the temporary files of an output manifest.
TEMPORARY_NAME = re.compile(r"(\.\.merc-\w+\.json)?\.\w{8}\.partial")
# Checksums by relative path. None means that the checksum is unknown.
OutputManifest = dict[str, str | None]


def read_output_manifest(path: Path) -> OutputManifest | None:
    """Read the output manifest `path`. Return None if it is absent or malformed."""
    try:
        entries = dict(json.loads(path.read_bytes()))
    except (FileNotFoundError, NotADirectoryError, TypeError, ValueError):
        return None
    # The directory may come from someone else, so entries that point outside it are ignored.
    return {
        name: checksum
        for name, checksum in entries.items()
        if not Path(name).anchor and ".." not in Path(name).parts
    }


def is_internal_file(path: Path) -> bool:
    """Return whether `path` is an output manifest, or a temporary file of a killed command."""
    if path.match(OUTPUT_MANIFEST_GLOB):
        return True
    return any(part.startswith(".") and part.endswith(".partial") for part in path.parts)


def _compute_checksums(directory: Path) -> OutputManifest:
    """Return the checksum of every file below `directory`, except for internal files."""
    paths = (path.relative_to(directory) for path in directory.rglob("*") if path.is_file())
    return {
        path.as_posix(): compute_file_digest(directory / path)
        for path in paths
        if not is_internal_file(path)
    }


def find_unused_path(path: Path, label: str = "kept", reserved: Collection[Path] = ()) -> Path:
    """Return `path` with the first stem STEM-LABEL-N that neither exists nor is `reserved`."""
    candidates = (path.with_stem(f"{path.stem}-{label}-{number}") for number in count(1))
    return next(
        candidate
        for candidate in candidates
        if not os.path.lexists(candidate) and candidate not in reserved
    )


def check_directory_writable(directory: Path) -> None:
    """Raise UserError unless `directory` is writable or can be created."""
    ancestor = next(path for path in (directory, *directory.parents) if os.path.lexists(path))
    if not ancestor.is_dir():
        raise UserError(f"{ancestor} is a file, but must be a directory. Choose another --out.")
    if not os.access(ancestor, os.W_OK):
        raise UserError(f"{ancestor} is not writable. Choose another --out.")


def create_directory_lock(directory: Path) -> FileLock:
    """Return the inter-process lock of a cache entry, so that only one process computes it."""
    directory.parent.mkdir(parents=True, exist_ok=True)
    return FileLock(directory.with_suffix(".lock"))


@contextmanager
def create_new_file(path: Path, reason: str) -> Iterator[Path]:
    """Yield a temporary path whose contents become the new file `path` if the block succeeds.

    A single file has no output manifest, so an existing `path` is always an error.

    Args:
        path: The file to create.
        reason: Why an existing file is not overwritten, as a clause for the error message.
    """
    if os.path.lexists(path):
        raise UserError(f"{path} exists, and {reason}. Name a new file.")
    check_directory_writable(path.parent)
    with tempfile.TemporaryDirectory(prefix="merc-") as temp_directory:
        temp_path = Path(temp_directory, path.name)
        yield temp_path
        if os.path.lexists(path):
            backup_path = path.rename(find_unused_path(path))
            log.warning(f"{path} was created during the run, and is kept as {backup_path}.")
        write_bytes(path, temp_path.read_bytes())


class OutputDirectory:
    """The files that one command owns in one directory.

    Args:
        directory: The output directory, which need not exist.
        command: The name of the `merc` subcommand.
        infer_manifest: Lists the command's files in a directory that has no output manifest.
    """

    def __init__(
        self,
        directory: Path,
        command: str,
        infer_manifest: Callable[[Path], OutputManifest] = lambda _: {},
    ) -> None:
        self.path = directory
        self.command = command
        self.manifest_path = directory / OUTPUT_MANIFEST_GLOB.replace("*", command)
        stored_manifest = read_output_manifest(self.manifest_path)
        self.manifest = infer_manifest(directory) if stored_manifest is None else stored_manifest

    def check_writable(self, names: Iterable[str]) -> "OutputDirectory":
        """Check that the command may write the files `names`, and return `self`.

        Call this before the work starts, so that a conflict wastes none.
        """
        check_directory_writable(self.path)
        for name in names:
            path = self.path / name
            check_directory_writable(path.parent)
            if name not in self.manifest and os.path.lexists(path):
                raise UserError(
                    f"{path} is not from `merc {self.command}`, and would be overwritten. Choose "
                    "another directory."
                )
        return self

    def prepare_new_directory(self) -> "OutputDirectory":
        """Accept a directory that is absent, empty or left by an interrupted run of the command.

        This deletes that run's temporary files, so the caller must exclude concurrent runs.
        """
        check_directory_writable(self.path)
        entries = set(self.path.iterdir()) if self.path.exists() else set()
        temp_paths = {path for path in entries if TEMPORARY_NAME.fullmatch(path.name)}
        recorded_paths = {self.path / Path(name).parts[0] for name in self.manifest}
        has_other_files = bool(entries - temp_paths - recorded_paths - {self.manifest_path})
        has_all_files = all((self.path / name).exists() for name in self.manifest)
        is_finished = bool(self.manifest) and has_all_files and not temp_paths
        if has_other_files or is_finished:
            raise UserError(f"{self.path} already exists and is not empty. Name a new directory.")
        for path in temp_paths:
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink()
        return self

    def is_intact(self) -> bool:
        """Return whether the manifest lists files, and all of them match their checksums."""
        return (
            bool(self.manifest) and self.manifest.items() <= _compute_checksums(self.path).items()
        )

    def record_checksums(self) -> None:
        """Record every file in the directory. Use it only in the cache, where only merc writes."""
        self._write_manifest(_compute_checksums(self.path))

    def _write_manifest(self, checksums: OutputManifest) -> None:
        self.manifest = checksums
        write_text(self.manifest_path, json.dumps(checksums, indent=1, sort_keys=True))

    def move_to_backup(self, *extra_names: str) -> Path:
        """Move `extra_names` and then the command's files to a new subdirectory, and return it."""
        backup_directory = find_unused_path(self.path / "result", "earlier")
        backup_directory.mkdir()
        for name in [*extra_names, *self.manifest, self.manifest_path.name]:
            if os.path.lexists(self.path / name):
                os.renames(self.path / name, backup_directory / name)
        self.manifest = {}
        return backup_directory

    def _remove_or_back_up(
        self, name: str, new_checksums: OutputManifest, atomic_names: Collection[str]
    ) -> Path | None:
        """Remove the old file `name`. If it was modified, back it up and return the backup path."""
        path = self.path / name
        if not os.path.lexists(path):
            return None
        is_overwritten = name in atomic_names and name in new_checksums and path.is_file()
        if path.is_file() and compute_file_digest(path) in (
            self.manifest.get(name),
            new_checksums.get(name),
        ):
            if not is_overwritten:
                path.unlink()
            return None
        new_paths = [self.path / new_name for new_name in new_checksums]
        backup_path = find_unused_path(path, reserved=new_paths)
        if is_overwritten:
            write_bytes(backup_path, path.read_bytes())
            return backup_path
        return path.rename(backup_path)

    def _commit(
        self,
        staging_directory: Path,
        preserved_names: Collection[str],
        atomic_names: Collection[str],
    ) -> list[Path]:
        """Replace the command's files with the staged ones, and return the paths of backups."""
        new_checksums = {
            name: checksum
            for name, checksum in _compute_checksums(staging_directory).items()
            if name not in preserved_names
        }
        for name in new_checksums:
            sync_file(staging_directory / name)

        # All old files are removed first, so that a killed process leaves no mix of old and new.
        backup_paths = []
        for name in sorted({*self.manifest, *new_checksums} - {*preserved_names}):
            backup_path = self._remove_or_back_up(name, new_checksums, atomic_names)
            if backup_path:
                backup_paths.append(backup_path)

        preserved_checksums = {name: self.manifest.get(name) for name in preserved_names}
        self._write_manifest(preserved_checksums | new_checksums)
        for name in new_checksums:
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            (staging_directory / name).replace(self.path / name)
        return backup_paths

    @contextmanager
    def stage_files(
        self, preserved_names: Collection[str] = (), atomic_names: Collection[str] = ()
    ) -> Iterator[Path]:
        """Yield a staging directory, whose files replace the command's previous ones.

        Args:
            preserved_names: The files that are left as they are.
            atomic_names: The files that are replaced atomically, and not deleted first.
        """
        self.path.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(suffix=".partial", prefix=".", dir=self.path) as staging:
            yield Path(staging)
            backup_paths = self._commit(Path(staging), preserved_names, atomic_names)
        if backup_paths:
            names = ", ".join(path.relative_to(self.path).as_posix() for path in backup_paths)
            log.warning(f"In {self.path}, what you may have changed is kept as {names}.")
