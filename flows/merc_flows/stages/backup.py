"""Backs up user-modified files among the stage outputs, which DVC deletes before a stage runs."""

import filecmp
import hashlib
import shutil
from functools import cache
from pathlib import Path
from typing import Any

from merc.errors import log
from merc.io.digests import FileMetadataCache, compute_file_digest
from merc.io.outputs import (
    OUTPUT_MANIFEST_GLOB,
    find_unused_path,
    is_internal_file,
    read_output_manifest,
)
from merc_flows.stages import (
    FEATURES_DIRECTORY,
    REPORT_DIRECTORY,
    RUNS_DIRECTORY,
    STUDIES_DIRECTORY,
)

BACKUP_DIRECTORY = Path("outputs/kept")
DVC_LOCK_PATH = Path("dvc.lock")


@cache
def _get_dvc_cache() -> Any:
    from dvc.repo import Repo

    return Repo().cache.local


def _matches_output_manifest(path: Path) -> bool:
    """Return whether the nearest output manifest that lists `path` has its current checksum."""
    for directory in path.parents:
        for manifest_path in directory.glob(OUTPUT_MANIFEST_GLOB):
            checksums = read_output_manifest(manifest_path) or {}
            checksum = checksums.get(path.relative_to(directory).as_posix())
            if checksum:
                return checksum == compute_file_digest(path)
    return False


def can_be_restored(path: Path) -> bool:
    """Return whether merc can regenerate the contents of `path`, or DVC has recorded them."""
    if _matches_output_manifest(path):  # DVC does not record the files of a failed stage
        return True
    with path.open("rb") as file:
        md5 = hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()
    if DVC_LOCK_PATH.exists() and md5 in DVC_LOCK_PATH.read_text("utf-8"):
        return True
    return _get_dvc_cache().exists(md5)


def _back_up_file(path: Path) -> None:
    """Copy `path` to the backup directory, unless an identical backup exists."""
    backup_path = BACKUP_DIRECTORY / path.relative_to(BACKUP_DIRECTORY.parent)
    for candidate in backup_path.parent.glob("*"):
        may_be_backup = candidate.name.startswith(path.stem) and candidate.is_file()
        if may_be_backup and filecmp.cmp(path, candidate, shallow=False):
            return
    backup_path.parent.mkdir(parents=True, exist_ok=True)
    if backup_path.exists():
        backup_path = find_unused_path(backup_path)
    shutil.copyfile(path, backup_path)
    log.warning(
        f"{path} was added or modified outside merc, and DVC may replace it. A copy is kept as "
        f"{backup_path}."
    )


def back_up_user_files(cache_directory: Path, new_output: Path | None = None) -> None:
    """Copy each output that neither merc nor DVC can restore to `outputs/kept`.

    Args:
        cache_directory: merc's cache, which memoizes the check for each unchanged file.
        new_output: A file or directory that the running stage wrote and DVC has not cached yet.
    """
    paths = sorted(
        path
        for directory in (FEATURES_DIRECTORY, RUNS_DIRECTORY, STUDIES_DIRECTORY, REPORT_DIRECTORY)
        for path in directory.rglob("*")
        if path.is_file() and not is_internal_file(path)
    )
    if new_output:
        paths = [path for path in paths if not path.is_relative_to(new_output)]
    with FileMetadataCache(cache_directory, str(Path.cwd()), can_be_restored) as is_restorable:
        user_paths = [path for path in paths if not is_restorable.get(path)]
    for path in user_paths:
        _back_up_file(path)
