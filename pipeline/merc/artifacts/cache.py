"""The feature cache: one directory per extractor fingerprint, and one Parquet file per shard.

Shards are written atomically and never modified, so concurrent runs need no locks.
"""

from collections.abc import Iterator, Mapping, Set
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from merc.artifacts.features import Feature, build_feature_table
from merc.errors import UserError
from merc.io.atomic import create_file_atomically
from merc.io.digests import FileMetadataCache, compute_digest
from merc.io.parquet import read_columns
from merc.io.tables import convert_read_errors, get_write_options
from merc.settings import Modality


def build_keyed_table(features: Mapping[str, Feature], modality: Modality) -> pa.Table:
    """Convert `features` to a table, with their cache keys in the column `key`."""
    table = build_feature_table(list(features.values()), modality)
    return table.append_column("key", pa.array(list(features), pa.string()))


@dataclass(frozen=True)
class FeatureCache:
    """The cached per-utterance features of one extractor."""

    root: Path  # merc's cache directory
    fingerprint: str  # the hash of the extractor's settings, weights and code
    modality: Modality

    @property
    def directory(self) -> Path:
        return self.root / "features" / self.fingerprint

    def add(self, features: Mapping[str, Feature]) -> None:
        """Write `features`, by cache key, as a new shard."""
        if not features:
            return
        with create_file_atomically(
            self.directory / f"{compute_digest(list(features))}.parquet"
        ) as temp_path:
            table = build_keyed_table(features, self.modality)
            pq.write_table(table, temp_path, **get_write_options(table))

    def _read_shard(self, path: Path) -> pa.Table | None:
        """Read a shard. Return None if it is damaged, so that its features are computed again."""
        try:
            with (
                convert_read_errors(path, "is damaged"),
                pq.ParquetFile(path, page_checksum_verification=True) as file,
            ):
                table = read_columns(file)
                has_schema = table.schema == build_keyed_table({}, self.modality).schema
                is_intact = has_schema and compute_digest(table["key"].to_pylist()) == path.stem
        except UserError:
            return None
        return table if is_intact else None

    def _read_keys(self, path: Path) -> list[str]:
        table = self._read_shard(path)
        return [] if table is None else table["key"].to_pylist()

    def _load_index(self) -> dict[Path, list[str]]:
        """Return the keys of each shard, by the shard's path."""
        with FileMetadataCache(self.root, self.fingerprint, self._read_keys) as shard_keys:
            return {path: shard_keys.get(path) for path in sorted(self.directory.glob("*.parquet"))}

    def list_keys(self) -> set[str]:
        """Return the keys of all cached features."""
        return {key for shard_keys in self._load_index().values() for key in shard_keys}

    def find(self, keys: Set[str]) -> Iterator[pa.Table]:
        """Yield tables that together contain one row for each of `keys` that is cached."""
        remaining_keys = set(keys)
        for path, shard_keys in self._load_index().items():
            row_indices = [index for index, key in enumerate(shard_keys) if key in remaining_keys]
            if not row_indices:
                continue
            table = self._read_shard(path)
            if table is None:
                path.unlink(missing_ok=True)  # otherwise the index would keep listing its keys
                continue
            remaining_keys.difference_update(shard_keys)
            yield table if len(row_indices) == len(shard_keys) else table.take(row_indices)
