"""Decides whether a path in a vector table can name a clip that has the same file name."""

from collections.abc import Iterable

Directory = tuple[str, ...]  # the components of a path, without the file name


def _collect_components(directories: set[Directory]) -> set[str]:
    """Return the components from the common root's own name on; its parents are arbitrary."""
    root_depth = 0
    for names_at_depth in zip(*directories, strict=False):
        if len(set(names_at_depth)) > 1:
            break
        root_depth += 1
    first_index = max(root_depth - 1, 0)
    components = {name for directory in directories for name in directory[first_index:]}
    return components - {"", ".", ".."}


class DirectoryMatcher:
    """Accepts `wav/1.wav` for `video/1.mp4`, but not `bo/1.wav` for `ann/1.wav`.

    The difference is that `ann` or `bo` occurs both among the table's directories and among the
    corpus's. Such a name identifies clips, so a row's path and a clip's must agree on it.
    """

    def __init__(
        self, table_directories: Iterable[Directory], clip_directories: Iterable[Directory]
    ) -> None:
        table_components = _collect_components(set(filter(None, table_directories)))
        self.shared_components = table_components & _collect_components(set(clip_directories))

    def is_compatible(self, table_directory: Directory, clip_directory: Directory) -> bool:
        depth = min(len(table_directory), len(clip_directory))
        if depth == 0 or table_directory[-depth:] == clip_directory[-depth:]:
            return True
        return self.shared_components.isdisjoint(set(table_directory) ^ set(clip_directory))
