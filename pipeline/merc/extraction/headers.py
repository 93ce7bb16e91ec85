"""Reads the metadata of media files without decoding them."""

import random
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from merc.artifacts.features import Status
from merc.extraction.requests import ContentHashes, hash_files
from merc.io.digests import FileMetadataCache
from merc.media.container import MediaError, open_media
from merc.settings import Seconds

TIME_BUDGET_SECONDS = 6
EXTREME_FILE_COUNT = 50  # this many of the smallest and of the largest files are always opened


@dataclass(frozen=True)
class MediaHeader:
    """The metadata of a media file. The defaults describe a file that was not opened."""

    error: str | None = None
    duration: Seconds | None = None
    has_audio: bool = True
    pixel_count: int | None = None  # per frame, or 0 without a video stream


def _read_header(path: str) -> MediaHeader:
    try:
        with open_media(path) as media:
            codec = media.video and media.video.codec_context
            return MediaHeader(
                duration=media.duration,
                has_audio=media.audio is not None,
                pixel_count=codec.width * codec.height if codec else 0,
            )
    except MediaError as error:
        return MediaHeader(error=f"{error.status} ({error.detail})")


def get_file_sizes(paths: set[str]) -> dict[str, int]:
    """Return the size in bytes of each existing file in `paths`."""
    return {path: Path(path).stat().st_size for path in sorted(paths) if Path(path).exists()}


def read_headers(paths: set[str], file_sizes: dict[str, int]) -> dict[str, MediaHeader]:
    """Return the headers of as many of `paths` as TIME_BUDGET_SECONDS allows, sampled at random.

    Every path that is not in `file_sizes` gets a header with the error FILE_MISSING.
    """
    headers = dict.fromkeys(paths - file_sizes.keys(), MediaHeader(error=Status.FILE_MISSING))
    paths_by_size = sorted(file_sizes, key=file_sizes.__getitem__)
    deadline = time.monotonic() + TIME_BUDGET_SECONDS
    for path in {*paths_by_size[:EXTREME_FILE_COUNT], *paths_by_size[-EXTREME_FILE_COUNT:]}:
        headers[path] = _read_header(path)
    remaining_paths = paths_by_size[EXTREME_FILE_COUNT:-EXTREME_FILE_COUNT]
    for path in random.Random(0).sample(remaining_paths, len(remaining_paths)):
        if time.monotonic() >= deadline:
            break
        headers[path] = _read_header(path)
    return headers


def identify_contents(file_sizes: dict[str, int], hash_cache: FileMetadataCache) -> ContentHashes:
    """Return an id per path that is equal for files with equal content.

    Only files of equal size are hashed. The id of any other file is its path.
    """
    size_counts = Counter(file_sizes.values())
    same_size_paths = [path for path, size in file_sizes.items() if size_counts[size] > 1]
    return {**{path: path for path in file_sizes}, **hash_files(same_size_paths, hash_cache)}
