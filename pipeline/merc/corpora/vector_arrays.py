"""Reads a vector table from a binary file, npz or Parquet, into a frame with the names first."""

import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from merc.errors import UserError
from merc.io.parquet import read_columns
from merc.io.tables import convert_read_errors

NUMERIC_KINDS = "fiub"


def _build_frame(path: Path, names: list[Any], vectors: list[Any]) -> pd.DataFrame:
    """Return one row per name. `vectors` has an array, or None, for each."""
    pairs = zip(names, vectors, strict=True)
    arrays = [(name, np.asarray(vector)) for name, vector in pairs if vector is not None]
    feature_dim = arrays[0][1].size if arrays else 0
    for name, array in arrays:
        is_nested = array.dtype == object and any(np.ndim(item) for item in array.flat)
        if is_nested or array.squeeze().ndim > 1 or array.size != feature_dim:
            shape = "nested lists" if is_nested else f"the shape {array.shape}"
            raise UserError(
                f"{path}: {name!r} has {shape}. Each must be one vector, and all of one size: "
                "average over frames first."
            )
        if array.dtype.kind not in NUMERIC_KINDS:
            raise UserError(f"{path}: {name!r} has the dtype {array.dtype}, which is not numeric.")
    blank = np.full(feature_dim, np.nan)
    rows = [blank if vector is None else np.ravel(vector) for vector in vectors]
    cells = pd.DataFrame(np.array(rows, float).reshape(len(rows), feature_dim))
    cells.insert(0, "id", names)
    return cells


def read_parquet_vectors(path: Path) -> pd.DataFrame:
    """Read a Parquet file with one column per feature, or with a column of vectors."""
    with (
        convert_read_errors(path, "is not a Parquet file, or is damaged"),
        pq.ParquetFile(path, page_checksum_verification=True) as file,
    ):
        table = read_columns(file)
        cells = table.to_pandas()
        if cells.index.name or not pd.api.types.is_integer_dtype(cells.index):
            cells = cells.reset_index()
        list_columns = [field.name for field in table.schema if pa.types.is_nested(field.type)]
        if not list_columns:
            return cells
        column = "vector" if "vector" in list_columns else list_columns[0]
        if column == cells.columns[0]:
            raise UserError(f"{path} has no column of names before its column {column!r}.")
        return _build_frame(path, list(cells.iloc[:, 0]), list(cells[column]))


def read_npz_vectors(path: Path) -> pd.DataFrame:
    """Read an npz file with one array per utterance, or with a matrix and an array of names."""
    hint = "merc reads no pickles, so save names with dtype=str."
    with (
        convert_read_errors(path, "is not an npz file, or is damaged"),
        zipfile.ZipFile(path) as zip_file,
    ):
        # np.load would trust a damaged shape, and allocate it before it reaches the checksum.
        damaged_member = zip_file.testzip()
        if damaged_member:
            raise ValueError(f"{damaged_member} has a wrong checksum")
    with convert_read_errors(path, "is not an npz file of plain arrays", hint):
        with np.load(path) as archive:
            arrays = {name: np.asarray(archive[name]) for name in archive.files}
        matrices = [
            array
            for array in arrays.values()
            if array.ndim == 2 and array.dtype.kind in NUMERIC_KINDS
        ]
        name_arrays = [
            array for array in arrays.values() if array.ndim == 1 and array.dtype.kind in "USiu"
        ]
        if len(matrices) == 1 and name_arrays and len(name_arrays[0]) == len(matrices[0]):
            return _build_frame(path, name_arrays[0].astype(str).tolist(), list(matrices[0]))
    return _build_frame(path, list(arrays), list(arrays.values()))
