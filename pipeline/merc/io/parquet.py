"""Validates what the page checksums of a Parquet file do not cover: its footer and its layout."""

import base64
from collections.abc import Mapping
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from merc.settings import MODALITIES

VECTOR_TYPE = pa.list_(pa.float32())
# The column types and header keys that every released version wrote to an extract directory.
MANIFEST_COLUMNS = {
    **dict.fromkeys(["id", "dialogue", "speaker", "text", "label", "split"], pa.string()),
    **dict.fromkeys(["media", "audio", "face_region"], pa.string()),
    **dict.fromkeys(["start", "end", "audio_start", "audio_end"], pa.float64()),
}
MANIFEST_KEYS = ("corpus", "labels", "notice", "task")
FEATURE_COLUMNS = dict.fromkeys(["id", "status", "note"], pa.string()) | {"vector": VECTOR_TYPE}
FEATURE_KEYS = ("extractor",)


def validate_footer(file: pq.ParquetFile) -> None:
    """Raise ValueError unless the footer's two copies of the header, and its counts, agree."""
    metadata = file.metadata.metadata
    arrow_schema = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(metadata[b"ARROW:schema"])))
    if arrow_schema.names != file.schema_arrow.names:
        raise ValueError("its two lists of columns differ")
    if (arrow_schema.metadata or {}).get(b"merc") != metadata.get(b"merc"):
        raise ValueError("its two copies of the header differ")
    row_groups = map(file.metadata.row_group, range(file.num_row_groups))
    if sum(row_group.num_rows for row_group in row_groups) != file.metadata.num_rows:
        raise ValueError("its two row counts differ")


def _validate_value_count(metadata: pq.FileMetaData, name: str, lists: pa.ChunkedArray) -> None:
    """Raise ValueError if a page header, which has no checksum, has cut the last list short."""
    expected_count = 0
    for row_group in map(metadata.row_group, range(metadata.num_row_groups)):
        for chunk in map(row_group.column, range(row_group.num_columns)):
            if chunk.path_in_schema.rsplit(".", 2)[0] == name:  # as in vector.list.element
                expected_count += chunk.num_values
    # Parquet counts a null or empty list as one value.
    actual_count = pc.list_value_length(lists).fill_null(1).to_numpy().clip(min=1).sum()
    if actual_count != expected_count:
        raise ValueError(f"column {name!r} has {actual_count} values instead of {expected_count}")


def read_columns(file: pq.ParquetFile, columns: list[str] | None = None) -> pa.Table:
    """Read `columns`, or all of them, and raise ValueError if the result is inconsistent."""
    table = file.read(columns, use_threads=False)
    table.validate(full=True)
    if table.num_columns and table.num_rows != file.metadata.num_rows:
        raise ValueError(f"it has {table.num_rows} rows instead of {file.metadata.num_rows}")
    for name, column in zip(table.column_names, table.columns, strict=True):
        if pa.types.is_list(column.type) and pa.types.is_floating(column.type.value_type):
            _validate_value_count(file.metadata, name, column)
    return table


def _is_compatible(actual: pa.DataType, expected: pa.DataType) -> bool:
    """Return whether `actual` is `expected`, or what a round trip through pandas makes of it."""
    if pa.types.is_list(expected):
        is_list = pa.types.is_list(actual) or pa.types.is_large_list(actual)
        return is_list and _is_compatible(actual.value_type, expected.value_type)
    if pa.types.is_floating(expected):
        return pa.types.is_floating(actual)
    return actual == expected or (expected == pa.string() and actual == pa.large_string())


def validate_extract_table(name: str, schema: pa.Schema, header: Mapping[str, Any]) -> None:
    """Raise ValueError if the table `name` of an extract directory lacks a column or a key."""
    keys: tuple[str, ...]
    if name == "manifest":
        columns = dict(MANIFEST_COLUMNS)
        keys = MANIFEST_KEYS
    elif name in MODALITIES:
        columns = dict(FEATURE_COLUMNS)
        keys = FEATURE_KEYS
    else:
        return
    for fold in range(2, len(header.get("by_fold", [])) + 1):
        columns[f"vector_fold_{fold}"] = VECTOR_TYPE
    if name == "face":
        columns |= dict.fromkeys(["box", "expression"], VECTOR_TYPE)
    if "audio_channel" in schema.names:  # absent from older manifests
        columns["audio_channel"] = pa.string()
    if header.get("folds"):
        columns["folds"] = pa.list_(pa.string())
    for column, expected_type in columns.items():
        if column not in schema.names:
            raise ValueError(f"it has no column {column!r}")
        actual_type = schema.field(column).type
        if not _is_compatible(actual_type, expected_type):
            raise ValueError(f"column {column!r} has the type {actual_type}, not {expected_type}")
    for key in keys:
        if key not in header:
            raise ValueError(f"its header has no key {key!r}")
