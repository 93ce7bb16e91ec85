"""The only code that contacts the Hugging Face hub. It sends no telemetry and fails fast."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from merc.errors import UserError

# hf_xet fixes its telemetry setting in one session per process, which merc would share with the
# host program. Plain HTTP downloads neither use nor create that session.
DISABLED_FEATURES = ("HF_HUB_DISABLE_TELEMETRY", "HF_HUB_DISABLE_XET")

_settings_lock = threading.RLock()  # overlapping threads would restore each other's values


class HubError(UserError):
    """A failed hub request. The message describes the cause."""


@dataclass(frozen=True)
class HubReference:
    """The name and commit of a hub model, as results record them."""

    name: str  # OWNER/REPOSITORY, or OWNER/REPOSITORY/FILE
    revision: str

    def __str__(self) -> str:
        return f"{self.name}@{self.revision}"


@dataclass(frozen=True)
class ModelFile:
    """A single-file model on disk."""

    path: Path
    reference: HubReference | None = None  # None for a local file


@dataclass(frozen=True)
class RepositoryListing:
    """The top-level files of one commit of a hub repository."""

    revision: str
    checksums: dict[str, str | None]  # by top-level file name; the SHA-256 of LFS files only


def _describe_error(error: BaseException) -> str:
    from huggingface_hub.errors import LocalEntryNotFoundError

    if isinstance(error, LocalEntryNotFoundError) and error.__cause__:
        error = error.__cause__  # the wrapper has one message for all causes
    return f"{type(error).__name__}: {' '.join(str(error).split())}".rstrip(".: ")


@contextmanager
def _access_hub() -> Iterator[None]:
    """Disable telemetry for the block only, and convert its errors to `HubError`."""
    from huggingface_hub import constants

    with _settings_lock, ExitStack() as stack:
        for name in DISABLED_FEATURES:
            stack.callback(setattr, constants, name, getattr(constants, name))
            setattr(constants, name, True)
        try:
            yield
        except Exception as error:  # the hub's errors share no base class
            raise HubError(_describe_error(error)) from error


def fetch_listing(repository: str, revision: str | None) -> RepositoryListing:
    """List the files of `revision`, or of the main branch if it is None, without retries."""
    from huggingface_hub import HfApi, constants

    with _access_hub():
        info = HfApi().model_info(
            repository,
            revision=revision,
            files_metadata=True,
            timeout=constants.HF_HUB_ETAG_TIMEOUT,
        )
        if not info.sha:
            raise ValueError(f"the response for {repository} names no commit")
    files = [file for file in info.siblings or [] if "/" not in file.rfilename]
    checksums = {file.rfilename: file.lfs.sha256 if file.lfs else None for file in files}
    return RepositoryListing(info.sha, checksums)


def find_cached_file(repository: str, filename: str, revision: str | None) -> Path | None:
    """Return the file's path in the hub's local cache, or None if it is not there."""
    from huggingface_hub import try_to_load_from_cache

    with suppress(ValueError):  # `repository` is not a valid name
        cached = try_to_load_from_cache(repository, filename, revision=revision)
        if isinstance(cached, str):
            return Path(cached)
    return None


def download_file(repository: str, filename: str, revision: str | None) -> Path:
    """Return the file's path in the hub's local cache. A cached file costs no request."""
    from huggingface_hub import constants, get_hf_file_metadata, hf_hub_download, hf_hub_url

    if cached := find_cached_file(repository, filename, revision):
        return cached
    with _access_hub():
        # This fails at once, whereas `hf_hub_download` retries an unreachable hub for 25 s.
        url = hf_hub_url(repository, filename, revision=revision)
        get_hf_file_metadata(url, timeout=constants.HF_HUB_ETAG_TIMEOUT)
        return Path(hf_hub_download(repository, filename, revision=revision))


def download_model_file(name: str) -> ModelFile:
    """Download the single-file model `name`, which is OWNER/REPOSITORY/FILE."""
    owner, repository, filename = name.split("/", 2)
    path = download_file(f"{owner}/{repository}", filename, None)
    snapshot_directory = path.parents[filename.count("/")]
    return ModelFile(path, HubReference(name, snapshot_directory.name))
