"""Reads and writes JSON records, and Parquet tables with a JSON header. Both are versioned."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from merc.errors import UserError, is_resource_exhaustion
from merc.io.atomic import create_file_atomically, write_text
from merc.io.parquet import read_columns, validate_extract_table, validate_footer

FORMAT_VERSION = 1
ROW_GROUP_SIZE = 4096
Header = dict[str, Any]


def check_version(header: Header, path: Path) -> None:
    """Raise UserError if `path`, whose header is `header`, has a newer format than merc's."""
    if header["format_version"] > FORMAT_VERSION:
        raise UserError(
            f"{path} has format version {header['format_version']}, and this merc reads up to "
            f"{FORMAT_VERSION}. Upgrade merc."
        )


def write_record(path: Path, record: Header) -> None:
    """Write `record` to `path` atomically, as JSON with the format version."""
    write_text(path, json.dumps({"format_version": FORMAT_VERSION} | record, indent=1))


def read_record(path: Path) -> Header:
    """Read the JSON record `path`, and return it without its format version."""
    record = json.loads(path.read_bytes())
    check_version(record, path)
    del record["format_version"]
    return record


def get_write_options(table: pa.Table) -> dict[str, Any]:
    """Return the keyword arguments of `pq.write_table` for `table`."""
    # Compression shrinks vectors by only 3%, and more than doubles the time to read them.
    compression = "none" if "vector" in table.column_names else "snappy"
    return {"use_dictionary": False, "compression": compression, "write_page_checksum": True}


def write_table(path: Path, table: pa.Table, header: Header) -> None:
    """Write `table` to `path` atomically, with `header` as JSON in the schema's metadata."""
    header = {"format_version": FORMAT_VERSION} | header
    table = table.replace_schema_metadata({"merc": json.dumps(header, sort_keys=True)})
    with create_file_atomically(path) as temp_path:
        pq.write_table(table, temp_path, row_group_size=ROW_GROUP_SIZE, **get_write_options(table))


@contextmanager
def convert_read_errors(path: Path, problem: str, fix: str = "") -> Iterator[None]:
    """Raise a UserError that names `path` for any failure to decode it.

    Decoders raise arbitrary exception types for damaged bytes, so no list of types is complete.

    Args:
        path: The file that the block decodes.
        problem: The predicate of the error message, such as "is damaged".
        fix: A sentence that tells the user what to do.
    """
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        if is_resource_exhaustion(error):
            raise
        reason = " ".join(str(error).split()) or type(error).__name__
        raise UserError(f"{path} {problem} ({reason}). {fix}".strip()) from None


def read_header(path: Path) -> Header | None:
    """Return the header of `path`, or None for a file that is absent, damaged or not merc's."""
    try:
        with convert_read_errors(path, "has no header"), pq.ParquetFile(path) as file:
            header = json.loads(file.schema_arrow.metadata[b"merc"])
            validate_footer(file)
            header["format_version"] = int(header["format_version"])
    except UserError:
        return None
    check_version(header, path)
    return header


def read_table(path: Path, columns: list[str] | None = None) -> tuple[pa.Table, Header]:
    """Read and validate a table, and return its `columns` (by default, all) and its header."""
    header = read_header(path)
    if header is None:
        reason = "is damaged, or was not written by merc" if path.exists() else "is missing"
        raise UserError(f"{path} {reason}. Name a directory that merc wrote, or regenerate it.")
    with (
        convert_read_errors(path, "is damaged", "Regenerate it."),
        pq.ParquetFile(path, page_checksum_verification=True) as file,
    ):
        validate_extract_table(path.stem, file.schema_arrow, header)
        return read_columns(file, columns), header


_get_relative_path = lru_cache(os.path.relpath)  # a corpus has many files in few directories


class StoredPathConverter:
    """Converts paths to and from the form in which a file in `directory` stores them.

    Within the workspace, stored paths are relative, so that a clone or a DVC experiment writes the
    same bytes. All other stored paths are absolute.
    """

    def __init__(self, directory: Path) -> None:
        self._workspace_prefix = f"{Path.cwd()}{os.sep}"
        self._directory = directory.resolve()
        self._is_in_workspace = f"{self._directory}{os.sep}".startswith(self._workspace_prefix)

    def to_stored(self, path: str | None) -> str | None:
        """Convert the absolute `path` to its stored form."""
        if path and self._is_in_workspace and path.startswith(self._workspace_prefix):
            parent, name = os.path.split(path)
            return os.path.normpath(f"{_get_relative_path(parent, self._directory)}{os.sep}{name}")
        return path

    def to_absolute(self, stored_path: str) -> str:
        """Convert `stored_path` to an absolute path."""
        path = os.path.join(self._directory, stored_path)  # noqa: PTH118 - 5x as fast as pathlib
        return os.path.normpath(path)
