"""Lists the recordings under a directory, and gives each a unique dialogue name."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from merc.errors import UserError
from merc.media.recording import is_recording_name
from merc.plurals import format_count

RESULT_FILES = ("run.json", "predictions.csv")  # a directory with both holds copies of recordings
MAX_RECORDING_COUNT = 10_000
MAX_LISTED_FILE_COUNT = 10
UNDECODED_BYTE = re.compile("[\udc80-\udcff]")


@dataclass(frozen=True)
class DirectoryListing:
    recordings: dict[str, Path]  # by name: the relative path, as valid Unicode
    skipped_names: list[str]  # of files that are not recordings, and are not named after one

    def describe_skipped_files(self, used_files: Sequence[Path | None]) -> list[str]:
        """Return a warning that names the skipped files other than `used_files`, if any."""
        used_names = {path.name for path in used_files if path}
        names = [name for name in self.skipped_names if name not in used_names]
        if not names:
            return []
        listed = ", ".join(names[:MAX_LISTED_FILE_COUNT])
        if len(names) > MAX_LISTED_FILE_COUNT:
            listed += " and more"
        return [
            f"Skipped {format_count(len(names), 'file')} without a recording's suffix: {listed}."
        ]


def escape_undecodable(text: str) -> str:
    """Replace each byte of a file name that is not UTF-8 with its percent encoding."""
    return UNDECODED_BYTE.sub(lambda match: f"%{ord(match[0]) - 0xDC00:02X}", text)


def _list_files(directory: Path, excluded_directory: Path | None) -> list[Path]:
    """Return the visible files, outside result directories. A linked directory is read once."""
    files = []
    visited = {directory.resolve()}
    if excluded_directory:
        visited.add(excluded_directory.resolve())

    def raise_error(error: OSError) -> None:
        raise error

    for parent, subdirectories, file_names in os.walk(
        directory, onerror=raise_error, followlinks=True
    ):
        for name in sorted(subdirectories):
            path = Path(parent, name)
            is_hidden = name.startswith(".") or name in ("__MACOSX", "lost+found")
            is_result = all((path / file_name).exists() for file_name in RESULT_FILES)
            if is_hidden or is_result or path.resolve() in visited:
                subdirectories.remove(name)
            visited.add(path.resolve())
        files += [Path(parent, name) for name in file_names if not name.startswith(".")]
    return sorted(files)


def list_recordings(directory: Path, excluded_directory: Path | None = None) -> DirectoryListing:
    """Return the recordings in `directory` and its subdirectories, in order of their paths."""
    recordings = {}
    other_names = []
    for path in _list_files(directory, excluded_directory):
        name = escape_undecodable(path.relative_to(directory).as_posix())
        if not is_recording_name(name):
            other_names.append(name)
        elif name in recordings:
            raise UserError(f"{directory} has two files that are shown as {name}. Rename one.")
        else:
            recordings[name] = path
    if not recordings:
        raise UserError(f"{directory} holds no recording, such as an .mp4, .wav or .mp3 file.")
    if len(recordings) > MAX_RECORDING_COUNT:
        raise UserError(
            f"{directory} holds {len(recordings):,} recordings, and the limit is "
            f"{MAX_RECORDING_COUNT:,}. Name a subdirectory."
        )
    prefixes = {_get_name_prefix(name) for name in recordings}
    skipped_names = [name for name in other_names if _get_name_prefix(name) not in prefixes]
    return DirectoryListing(recordings, skipped_names)


def _get_name_prefix(name: str) -> PurePosixPath:
    """Return `calls/talk` for both `calls/talk.mp4` and `calls/talk.en.srt`."""
    path = PurePosixPath(name.casefold())
    return path.with_name(path.name.partition(".")[0])


def assign_dialogue_names(recording_names: Sequence[str]) -> dict[str, str]:
    """Return each recording's name without its suffix, or with it where that is not unique."""
    stems = {name: PurePosixPath(name).with_suffix("").as_posix() for name in recording_names}
    counts = Counter(name.casefold() for name in [*stems.values(), *stems])
    return {name: stem if counts[stem.casefold()] == 1 else name for name, stem in stems.items()}
