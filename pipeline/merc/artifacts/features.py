"""The extract directory: manifest.parquet, and one feature table per modality, row for row."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from enum import StrEnum
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike

from merc.artifacts.table_metadata import FeatureTableMetadata, ManifestMetadata
from merc.errors import UserError
from merc.io.digests import compute_digest, compute_file_digest
from merc.io.parquet import VECTOR_TYPE
from merc.io.tables import read_header, read_table, write_table
from merc.settings import MODALITIES, Modality

MANIFEST_TABLE_FILE = "manifest.parquet"
FOLDS_COLUMN = "folds"  # in a manifest: each utterance's split in each fold
GAIN_DIMENSIONS_KEY = (
    "levels"  # in an extractor's description: the dimensions that depend on microphone gain
)
PRIVATE_COLUMNS = ("thumbnail", "candidates")
EXTRACT_TABLE_FILES = [*(f"{modality}.parquet" for modality in MODALITIES), MANIFEST_TABLE_FILE]


class Status(StrEnum):
    """Whether an utterance has a feature vector for a modality, and if not, why."""

    OK = "ok"
    NOT_EXTRACTED = "not_extracted"
    NOT_IN_SOURCE = "not_in_source"
    NO_TEXT = "no_text"
    NO_MEDIA = "no_media"
    NO_AUDIO = "no_audio"
    NO_VIDEO = "no_video"
    NO_FACE = "no_face"
    OUT_OF_VIEW = "out_of_view"
    TOO_SHORT = "too_short"
    SILENT = "silent"
    PAST_END = "past_end"
    FILE_MISSING = "file_missing"
    UNREADABLE = "unreadable"
    DAMAGED = "damaged"
    FRAME_TOO_LARGE = "frame_too_large"
    NOT_FINITE = "not_finite"
    CRASHED = "crashed"


# These may be transient, so they are never cached.
FAILURE_STATUSES = {
    Status.FILE_MISSING,
    Status.UNREADABLE,
    Status.DAMAGED,
    Status.FRAME_TOO_LARGE,
    Status.NOT_FINITE,
    Status.CRASHED,
}


class VectorShapeError(UserError):
    """An extractor returned an array that is not one vector."""


def _to_vector(array: ArrayLike) -> np.ndarray:
    """Return `array` as one dimension. All of its other dimensions must have the size 1."""
    try:
        vector = np.asarray(array)
    except ValueError:
        raise VectorShapeError("Expected one vector, but got rows of unequal length.") from None
    if vector.squeeze().ndim > 1:
        raise VectorShapeError(
            f"Expected one vector, but got an array of shape {vector.shape}. Pool over frames, for "
            "example with mean(axis=0), or call ravel() if the shape is the same for every input."
        )
    return vector.ravel()


@contextmanager
def add_extractor_to_errors(modality: Modality, name: str) -> Iterator[None]:
    """Convert a VectorShapeError to a UserError that names the extractor."""
    try:
        yield
    except VectorShapeError as error:
        raise UserError(f"{modality}.extractor={name}: {error}") from None


@dataclass(frozen=True)
class Feature:
    """The extraction result for one utterance and modality. The field names are column names."""

    status: Status
    note: str | None = None  # details of the status, or a limit that was applied
    vector: np.ndarray | None = None
    box: np.ndarray | None = None
    expression: np.ndarray | None = None
    confidence: np.ndarray | None = None  # a scalar: the probability that the face is the speaker
    thumbnail: bytes | None = None
    candidates: np.ndarray | None = None  # the position, odds and colours of each visible face

    @staticmethod
    def from_vector(
        vector: ArrayLike | None,
        note: str | None = None,
        thumbnail: bytes | None = None,
        **extras: np.ndarray,
    ) -> "Feature":
        """Create a feature with float32 arrays, and the status that their values imply.

        All `ok` features are created here, so that no NaN or infinity is ever stored.

        Args:
            vector: The (feature_dim,) vector, or None if the source has none.
            note: A limit that was applied, such as a truncation.
            thumbnail: An encoded image of the face.
            **extras: The other array fields, such as `box`.
        """
        if vector is None:
            return Feature(Status.NOT_IN_SOURCE)
        with np.errstate(over="ignore"):
            arrays = {"vector": _to_vector(vector)} | extras
            arrays = {name: array.astype(np.float32) for name, array in arrays.items()}
        if not all(np.isfinite(array).all() for array in arrays.values()):
            return Feature(Status.NOT_FINITE)
        return Feature(Status.OK, note, thumbnail=thumbnail, **arrays)


def build_feature_table(features: Sequence[Feature], modality: Modality) -> pa.Table:
    """Convert `features` to a table with the columns of `modality`."""
    column_types = {"status": pa.string(), "note": pa.string(), "vector": VECTOR_TYPE}
    if modality == "face":
        column_types |= {
            "box": VECTOR_TYPE,
            "expression": VECTOR_TYPE,
            "thumbnail": pa.binary(),
            "candidates": VECTOR_TYPE,
        }
    columns = {
        name: pa.array([getattr(feature, name) for feature in features], column_type)
        for name, column_type in column_types.items()
    }
    if modality == "face":
        confidences = [
            None if feature.confidence is None else float(feature.confidence)
            for feature in features
        ]
        columns["confidence"] = pa.array(confidences, pa.float32())
    return pa.table(columns)


def get_features_path(directory: Path, modality: Modality) -> Path:
    """Return the path of the table of `modality` in the extract directory `directory`."""
    return directory / f"{modality}.parquet"


def write_features(
    directory: Path,
    modality: Modality,
    ids: Sequence[str],
    table: pa.Table,
    metadata: FeatureTableMetadata,
) -> None:
    """Write the feature table of `modality`, with the utterance `ids` as its first column."""
    # Extract directories may be shared, so images of people stay in the user's cache.
    table = table.select([name for name in table.column_names if name not in PRIVATE_COLUMNS])
    table = table.add_column(0, "id", pa.array(ids, pa.string()))
    write_table(get_features_path(directory, modality), table, metadata.to_header())


def read_manifest_metadata(directory: Path) -> ManifestMetadata:
    """Read the metadata of an extract directory's manifest, without its rows."""
    _, header = read_table(directory / MANIFEST_TABLE_FILE, [])
    return ManifestMetadata.from_header(header)


def read_feature_metadata(directory: Path, modality: Modality) -> FeatureTableMetadata:
    """Read the metadata of a modality's feature table, without its rows."""
    _, header = read_table(get_features_path(directory, modality), [])
    return FeatureTableMetadata.from_header(header)


def list_folds(directory: Path) -> list[int | None]:
    """Return the 1-based fold numbers of an extract directory, or [None] if it has no folds."""
    fold_count = read_manifest_metadata(directory).fold_count
    return [*range(1, fold_count + 1)] or [None]


def read_manifest(directory: Path, fold: int | None) -> tuple[pa.Table, ManifestMetadata]:
    """Read the manifest and its metadata, with the splits of `fold` in the column `split`."""
    folds = list_folds(directory)
    if fold not in folds:
        available = f"the folds 1 to {folds[-1]}, so name one" if folds[-1] else "no folds"
        raise UserError(f"fold is {fold}, but {directory} has {available}.")
    table, header = read_table(directory / MANIFEST_TABLE_FILE)
    if fold:
        splits = pc.list_element(table[FOLDS_COLUMN], fold - 1)
        table = table.drop_columns(["split", FOLDS_COLUMN]).append_column("split", splits)
    return table, ManifestMetadata.from_header(header)


def _get_vector_column_name(fold: int) -> str:
    return "vector" if fold == 1 else f"vector_fold_{fold}"


def merge_fold_tables(
    tables: Sequence[tuple[pa.Table, FeatureTableMetadata]],
) -> tuple[pa.Table, FeatureTableMetadata]:
    """Merge per-fold feature tables into one table with a vector column for each fold.

    Args:
        tables: A (table, metadata) pair for each fold, or a single pair that all folds share.
    """
    table, metadata = tables[0]
    for fold, (fold_table, _) in enumerate(tables[1:], start=2):
        table = table.append_column(_get_vector_column_name(fold), fold_table["vector"])
    if len(tables) > 1:
        fold_extractors = [fold_metadata.extractor for _, fold_metadata in tables]
        metadata = replace(metadata, fold_extractors=fold_extractors)
    return table, metadata


def read_text_extractor_metadata(directory: Path) -> list[dict[str, Any]]:
    """Return the text extractor's description: one per fold if the folds differ, or else one.

    The description is empty if the directory has no text vectors.
    """
    metadata = read_feature_metadata(directory, "text")
    return metadata.fold_extractors or [metadata.extractor or {}]


def is_extract_directory(directory: Path) -> bool:
    """Return whether `directory` has a feature table from merc for every modality."""
    return all(read_header(get_features_path(directory, modality)) for modality in MODALITIES)


def compute_media_digest(content_hashes: Iterable[str | None]) -> str:
    """Combine the hashes of a table's media files, ignoring order, duplicates and None."""
    return compute_digest(sorted(set(filter(None, content_hashes))))


def compute_table_digests(directory: Path) -> dict[str, str]:
    """Return the hash of each table of an extract directory, by file name."""
    return {name: compute_file_digest(directory / name) for name in EXTRACT_TABLE_FILES}


@dataclass(frozen=True)
class Vectors:
    """The feature vectors of one modality, as a dense matrix with a mask."""

    values: np.ndarray  # (utterance_count, feature_dim) float32; zero in missing rows
    present: np.ndarray  # (utterance_count,) bool
    extractor_metadata: dict[str, Any] | None  # None if the modality was not extracted

    @staticmethod
    def from_column(
        column: pa.ChunkedArray, extractor_metadata: dict[str, Any] | None
    ) -> "Vectors":
        """Convert a column of equal-length lists, in which null is a missing vector."""
        present = column.is_valid().to_numpy()
        feature_dim = len(column[present.argmax()]) if present.any() else 0
        values = np.zeros((len(column), feature_dim), np.float32)
        values[present] = pc.list_flatten(column).to_numpy().reshape(present.sum(), feature_dim)
        return Vectors(values, present, extractor_metadata)


def _create_row_mismatch_error(path: Path) -> UserError:
    return UserError(
        f"{path} does not have the rows of the {MANIFEST_TABLE_FILE} beside it. Extract again."
    )


def _read_ids(path: Path) -> list[str]:
    table, _ = read_table(path, ["id"])
    return table["id"].to_pylist()


def read_features(
    directory: Path, modality: Modality, columns: list[str] | None = None
) -> tuple[pa.Table, FeatureTableMetadata]:
    """Read `columns` of a modality's table, which must have the rows of the manifest."""
    path = get_features_path(directory, modality)
    if _read_ids(path) != _read_ids(directory / MANIFEST_TABLE_FILE):
        raise _create_row_mismatch_error(path)
    table, header = read_table(path, columns)
    return table, FeatureTableMetadata.from_header(header)


def read_vectors(
    directory: Path,
    modality: Modality,
    ids: Sequence[str],
    row_indices: np.ndarray,
    fold: int | None,
) -> Vectors:
    """Read the vectors of some rows of an extract directory.

    Args:
        directory: The extract directory.
        modality: The modality whose table is read.
        ids: All utterance ids of the manifest. The table must have the same ones, in order.
        row_indices: The rows to return.
        fold: The 1-based fold, which selects the column if each fold has a different encoder.
    """
    path = get_features_path(directory, modality)
    id_table, header = read_table(path, ["id"])
    if id_table["id"].to_pylist() != list(ids):
        raise _create_row_mismatch_error(path)
    metadata = FeatureTableMetadata.from_header(header)
    fold_extractors = metadata.fold_extractors
    if fold_extractors and len(fold_extractors) != list_folds(directory)[-1]:
        raise _create_row_mismatch_error(path)

    column_name = "vector"
    extractor_metadata = metadata.extractor
    if fold_extractors and fold:
        column_name = _get_vector_column_name(fold)
        extractor_metadata = fold_extractors[fold - 1]
    table, _ = read_table(path, [column_name])
    vectors = table[column_name]
    if len(pc.unique(pc.list_value_length(vectors).drop_null())) > 1:
        raise UserError(f"{path} is damaged (its vectors differ in length). Regenerate it.")
    return Vectors.from_column(vectors.take(row_indices), extractor_metadata)
