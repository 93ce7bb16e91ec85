"""The base class of corpus readers, and the reader of a user's manifest."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from merc.artifacts.encoders import ENCODERS_DIRECTORY
from merc.artifacts.features import EXTRACT_TABLE_FILES
from merc.corpora.columns import list_source_columns
from merc.corpora.corpus import Corpus, DataSettings
from merc.corpora.manifest import build_corpus, find_manifest, list_manifest_candidates
from merc.corpora.split_files import expand_split_placeholder
from merc.errors import UserError
from merc.io.tabular import Row, convert_to_rows, has_header, read_rows


def resolve_root(root: Path) -> Path:
    """Return `root` as an absolute path, without following it if it is a link to a file.

    The relative media paths of a linked manifest are based on the link's directory.
    """
    if root.is_dir():
        return root.resolve()
    return root.parent.resolve() / root.name


class CorpusReader(DataSettings):
    """Base class of corpus readers. The fields of a subclass become keys of the `data` section.

    Override `rows`, or override `read` for a corpus whose labels and splits are fixed.
    """

    def rows(self, root: Path) -> Iterable[Mapping[str, Any]]:
        """Yield one mapping per utterance, from manifest column names to values.

        Args:
            root: The absolute path of `data.root`. Relative media paths are based on it.
        """
        raise NotImplementedError(f"{type(self).__name__} needs a method rows(self, root).")

    def _read_table(self, root: Path, required_columns: list[str]) -> list[Row]:
        records = list(self.rows(root))
        columns = list(dict.fromkeys(column for record in records for column in record))
        # Errors cite this path, and its parent is the base of relative media paths.
        table_path = root / type(self).__name__ if root.is_dir() else root
        values = ([record.get(column) for column in columns] for record in records)
        table = convert_to_rows(table_path, columns, values)
        if not table:
            raise UserError(f"{table_path} has no rows.")
        return table

    def read(self, root: Path, cache: Path) -> Corpus:
        """Read the corpus, without drawing its missing splits.

        Args:
            root: The path of `data.root`, which may contain `{split}`.
            cache: The cache directory, for unpacked archives and file metadata.
        """
        required_columns = list_source_columns(self.columns or {})
        paths = expand_split_placeholder(root, "data.root")
        if None not in paths:  # the file names supply the split
            required_columns = [column for column in required_columns if column != "split"]
        tables = {
            split: self._read_table(resolve_root(path), required_columns)
            for split, path in paths.items()
        }
        return build_corpus(tables, self)

    @classmethod
    def recognises(cls, root: Path) -> bool:
        """Return whether the directory `root` contains the corpus's source files."""
        return any(
            path.name not in (*EXTRACT_TABLE_FILES, ENCODERS_DIRECTORY)
            for path in root.glob("[!.]*")
        )


class Manifest(CorpusReader):
    """Reads a manifest from a CSV, spreadsheet or Parquet file."""

    unread_keys = ("task", "official_splits")

    def _read_table(self, root: Path, required_columns: list[str]) -> list[Row]:
        hint = "Map your column names in data.columns."
        return read_rows(find_manifest(root), required_columns, hint=hint)

    @classmethod
    def recognises(cls, root: Path) -> bool:
        return any(
            path.stem.lower() == "manifest" or has_header(path, ["dialogue"])
            for path in list_manifest_candidates(root)
        )
