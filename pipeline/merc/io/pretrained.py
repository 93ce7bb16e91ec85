"""Resolves pretrained models: in a directory, in the hub's local cache, or on the hub."""

import re
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from pathlib import Path

from merc.errors import UserError
from merc.io.atomic import write_text
from merc.io.digests import (
    FileMetadataCache,
    compute_digest,
    compute_file_digest,
    get_file_signature,
    read_checksummed_json,
    write_checksummed_json,
)
from merc.io.hub import HubError, HubReference, download_file, fetch_listing, find_cached_file
from merc.io.model_files import (
    MODEL_CONFIG_FILE,
    Section,
    list_filenames,
    select_files,
    select_legacy_files,
    select_local_files,
)
from merc.settings import resolve_workspace_path

COMMIT_HASH = re.compile(r"[0-9a-f]{40}")
REVISION_HELP = "Hub commit hash of the model; if unset, the commit that was first downloaded."


@lru_cache(maxsize=64)
def _hash_file(path: Path, file_signature: object) -> str:
    """Hash `path`. `file_signature` only invalidates the memoized result."""
    return compute_file_digest(path)


@dataclass(frozen=True)
class PretrainedModel:
    """A pretrained model whose files are in a local directory."""

    section: Section
    directory: Path
    cache: Path | None  # None keeps file hashes in memory only
    reference: HubReference | None = None  # None for a local directory

    def _hash_files(self, filenames: Iterable[str]) -> dict[str, str]:
        paths = [self.directory / name for name in filenames]
        if not self.cache:
            return {path.name: _hash_file(path, get_file_signature(path)) for path in paths}
        with FileMetadataCache(self.cache, "weights") as hashes:
            return {path.name: hashes.get(path) for path in paths}

    @cached_property
    def content_hash(self) -> str:
        """The hash of the files that the loader reads."""
        return compute_digest(self._hash_files(select_local_files(self.section, self.directory)))

    def matches_hash(self, stored_hash: str) -> bool:
        """Return whether `stored_hash` is this model's, as computed now or by merc 0.4.0."""
        if stored_hash == self.content_hash:
            return True
        local_filenames = select_legacy_files(list_filenames(self.directory))
        if stored_hash == compute_digest(self._hash_files(local_filenames)):
            return True
        if not self.reference:
            return False
        try:
            return stored_hash == self._compute_remote_legacy_hash(self.reference)
        except HubError as error:
            raise UserError(
                f"{self.section}.model: the downloaded files of {self.reference} do not have the "
                f"stored hash, and the hub did not supply its other files ({error})."
            ) from error

    def _compute_remote_legacy_hash(self, reference: HubReference) -> str:
        """Compute 0.4.0's hash of the repository. The hub lists the checksums of large files."""
        cache_path = None
        if self.cache:
            cache_path = self.cache / "models" / f"{compute_digest(str(reference))}.legacy.json"
            cached_hash = read_checksummed_json(cache_path)
            if cached_hash:
                return cached_hash
        checksums = fetch_listing(reference.name, reference.revision).checksums
        for filename in select_legacy_files(checksums):
            if not checksums[filename]:
                path = download_file(reference.name, filename, reference.revision)
                checksums[filename] = compute_file_digest(path)
        legacy_hash = compute_digest(
            {name: checksums[name] for name in select_legacy_files(checksums)}
        )
        if cache_path:
            write_checksummed_json(cache_path, legacy_hash)
        return legacy_hash


def is_local_model(name: str) -> bool:
    """Return whether `name` is a directory, as opposed to a repository on the hub."""
    return resolve_workspace_path(Path(name)).is_dir()


def validate_revision(section: Section, name: str, revision: str | None) -> None:
    """Raise ValueError unless `revision` is None, or a commit hash for the hub model `name`."""
    if revision is None:
        return
    if not COMMIT_HASH.fullmatch(revision):
        raise ValueError(
            f"{section}.revision is {revision!r}, and must be a full commit hash of 40 lowercase "
            "hexadecimal digits"
        )
    if is_local_model(name):
        raise ValueError(
            f"{section}.revision is {revision}, but {section}.model ({name}) is a local directory, "
            f"which has no revisions. Unset {section}.revision"
        )


def find_local_model(
    section: Section, name: str, revision: str | None, cache: Path | None
) -> PretrainedModel | None:
    """Return the directory `name` or a cached snapshot of it, without a request to the hub."""
    if is_local_model(name):
        return PretrainedModel(section, resolve_workspace_path(Path(name)).absolute(), cache)
    config_path = find_cached_file(name, MODEL_CONFIG_FILE, revision)
    if not config_path:
        return None
    snapshot_directory = config_path.parent
    reference = HubReference(name, snapshot_directory.name)
    return PretrainedModel(section, snapshot_directory, cache, reference)


def _get_listing_path(name: str, revision: str, cache: Path) -> Path:
    return cache / "models" / f"{compute_digest([name, revision])}.json"


def _get_pin_path(name: str, cache: Path) -> Path:
    return cache / "models" / compute_digest(name)


def _read_pinned_revision(name: str, cache: Path) -> str | None:
    pin_path = _get_pin_path(name, cache)
    if not pin_path.is_file():
        return None
    # merc 0.4.0 stored the snapshot's absolute path, which ends in the commit hash.
    revision = Path(pin_path.read_text("utf-8", "replace")).name
    return revision if COMMIT_HASH.fullmatch(revision) else None


def _list_repository(
    section: Section, name: str, revision: str | None, cache: Path
) -> tuple[str, list[str]]:
    """Return the commit hash that `revision` resolves to, and that commit's file names."""
    # The stored listing distinguishes a complete snapshot from a partial one without a request.
    if revision:
        filenames = read_checksummed_json(_get_listing_path(name, revision, cache))
        if filenames:
            return revision, filenames
    try:
        listing = fetch_listing(name, revision)
    except HubError:
        # Another program or another machine may have filled the hub's local cache.
        model = find_local_model(section, name, revision, cache)
        if not model or not select_local_files(section, model.directory):
            raise
        revision = model.directory.name
        filenames = read_checksummed_json(_get_listing_path(name, revision, cache))
        return revision, filenames or list_filenames(model.directory)
    filenames = sorted(listing.checksums)
    write_checksummed_json(_get_listing_path(name, listing.revision, cache), filenames)
    if not revision and MODEL_CONFIG_FILE in filenames:
        download_file(
            name, MODEL_CONFIG_FILE, None
        )  # records the main branch's commit, for offline use
    return listing.revision, filenames


def _resolve_hub_model(
    section: Section, name: str, revision: str | None, cache: Path
) -> PretrainedModel:
    """Download the files that the loader reads and the hub's local cache lacks."""
    try:
        revision, filenames = _list_repository(section, name, revision, cache)
        download = partial(download_file, name, revision=revision)
        paths = [download(filename) for filename in select_files(section, filenames, download)]
    except HubError as error:
        requested = f"revision {revision}" if revision else "it"
        raise UserError(
            f"{section}.model {name!r} is not a directory, and the Hugging Face hub did not supply "
            f"{requested} ({error}). Check the name, {section}.revision and the network, or name a "
            "directory that holds the model."
        ) from error
    reference = HubReference(name, revision)
    if not paths:
        raise UserError(f"{section}.model: {reference} lacks {MODEL_CONFIG_FILE} or its weights.")
    return PretrainedModel(section, paths[0].parent, cache, reference)


def resolve_model(
    section: Section, name: str, revision: str | None, cache: Path
) -> PretrainedModel:
    """Return the model, and download what is missing. A downloaded one needs no network.

    Args:
        section: The section whose `model` key is `name`.
        name: A directory, or a repository on the hub.
        revision: A commit hash. None takes the one that `cache` first resolved `name` to.
        cache: merc's cache directory.
    """
    if is_local_model(name):
        directory = resolve_workspace_path(Path(name)).absolute()
        if not select_local_files(section, directory):
            raise UserError(
                f"{section}.model: {directory} lacks {MODEL_CONFIG_FILE} or its weights."
            )
        return PretrainedModel(section, directory, cache)
    if revision:
        return _resolve_hub_model(section, name, revision, cache)
    pinned_revision = _read_pinned_revision(name, cache)
    model = _resolve_hub_model(section, name, pinned_revision, cache)
    if not pinned_revision:
        write_text(_get_pin_path(name, cache), model.directory.name)
    return model


@contextmanager
def suppress_transformers_logging() -> Iterator[None]:
    """Suppress transformers' progress bars and warnings, such as those about unused heads.

    The host program's logging settings are restored on exit.
    """
    from transformers.utils import logging

    with ExitStack() as stack:
        stack.callback(logging.set_verbosity, logging.get_verbosity())
        if logging.is_progress_bar_enabled():
            stack.callback(logging.enable_progress_bar)
        logging.set_verbosity_error()
        logging.disable_progress_bar()
        yield
