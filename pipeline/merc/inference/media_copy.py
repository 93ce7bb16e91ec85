"""The copy of a recording that its page plays, which the user may replace with a blurred one."""

import shutil
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PurePosixPath

from merc.errors import UserError
from merc.inference.corrections.record import CorrectionRecord, MediaCopy, read_record
from merc.inference.run_record import read_run_record
from merc.io.atomic import create_file_atomically
from merc.io.digests import (
    FileMetadataCache,
    compute_file_digest,
    read_checksummed_json,
    write_checksummed_json,
)
from merc.media.channel import Channel
from merc.media.container import MediaError
from merc.media.playable import write_playable_copy
from merc.media.recording import Recording
from merc.transcripts.turns import Turn


def get_copy_stem(recording_hash: str) -> str:
    return f"recording-{recording_hash[:12]}"


def _hash_file(path: Path, cache: Path) -> str:
    with FileMetadataCache(cache, str(path)) as hashes:
        return str(hashes.get(path))


def is_copy_replaced(copy: MediaCopy | None, directory: Path, cache: Path) -> bool:
    if copy is None or not (directory / copy.name).is_file():
        return False
    return _hash_file(directory / copy.name, cache) != copy.content_hash


def identify_existing_copy(recording: Recording, directory: Path) -> MediaCopy | None:
    """Return the copy in a result that has no record of it.

    One with the recording's suffix counts as replaced if it differs from the recording.
    """
    run = read_run_record(directory)
    if run is None or run.media is None:
        return None
    path = (directory / get_copy_stem(recording.content_hash)).with_suffix(Path(run.media).suffix)
    if not path.is_file():
        return None
    is_preview = path.suffix != Path(recording.name).suffix.lower()
    content_hash = compute_file_digest(path) if is_preview else recording.content_hash
    return MediaCopy(name=path.name, content_hash=content_hash)


def _get_location_path(recording_hash: str, cache: Path) -> Path:
    return cache / "recordings" / f"{recording_hash}.json"


def write_media_copy(
    record: CorrectionRecord,
    recording: Recording,
    turns: Sequence[Turn],
    directory: Path,
    cache: Path,
) -> MediaCopy | None:
    """Write the copy unless it exists. Return None for a file that is too damaged to copy."""
    copy = record.media_copy
    if copy and (directory / copy.name).is_file():
        path = directory / copy.name
        if path.stat().st_nlink > 1:  # saving over a hard link would change the original too
            with create_file_atomically(path) as temp_path:
                shutil.copyfile(path, temp_path)
        if path.samefile(recording.path) or is_copy_replaced(copy, directory, cache):
            return copy
    # A result is shared and holds no absolute path, so the cache remembers the original's.
    write_checksummed_json(_get_location_path(recording.content_hash, cache), str(recording.path))
    channels = {Channel.from_name(turn.audio_channel) for turn in turns}
    tracks = sorted(channel for channel in channels if channel.track is not None)
    stem = get_copy_stem(recording.content_hash)
    try:
        path = write_playable_copy(recording.path, directory, stem, tracks)
    except MediaError:
        return None
    return MediaCopy(name=path.name, content_hash=_hash_file(path, cache))


def is_read_from_substitute(recording: Recording, cache: Path) -> bool:
    """Return whether a preview or a replaced copy is read in place of the original."""
    return Recording.open(recording.path, cache).content_hash != recording.content_hash


def _find_original(recording_hash: str, cache: Path) -> Recording | None:
    location = read_checksummed_json(_get_location_path(recording_hash, cache))
    if location:
        with suppress(UserError):
            original = Recording.open(Path(location), cache)
            if original.content_hash == recording_hash:
                return original
    return None


def open_recording(
    path: Path, output_directory: Path | None, cache: Path, dialogue: str | None = None
) -> tuple[Recording, bool]:
    """Open a recording, and return it with whether `path` is a page's copy.

    A page's copy stands for its original: it has the original's name and hash, and the original
    is read where the cache knows its location. A copy that the user has replaced is a recording
    of its own for any other `output_directory`, so that the original does not get there.
    """
    directory = path.expanduser().absolute().parent
    record, run = None, None
    if path.name.startswith("recording-"):
        record, run = read_record(directory), read_run_record(directory)
    if record and record.media_copy and record.media_copy.name == path.name:
        name, original_hash = record.recording_name, record.recording_hash
        is_replaced = is_copy_replaced(record.media_copy, directory, cache)
    elif run and run.recording and run.media == path.name:  # a result of 0.4.0
        name, original_hash = f"{dialogue or path.stem}{path.suffix}", run.recording
        is_replaced = path.is_file() and _hash_file(path, cache) != original_hash
    else:
        return Recording.open(path, cache), False

    is_same_result = output_directory and directory.resolve().is_relative_to(
        output_directory.resolve()
    )
    if is_replaced and not is_same_result:
        name = PurePosixPath(name).with_suffix(path.suffix).as_posix()
        return replace(Recording.open(path, cache), name=name), True
    recording = _find_original(original_hash, cache) or Recording.open(path, cache)
    return replace(recording, name=name, content_hash=original_hash), True
