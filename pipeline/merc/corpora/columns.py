"""Applies `data.columns`, which maps the columns of a user's table to the manifest's columns."""

import re
from collections.abc import Mapping
from dataclasses import replace

from merc.corpora.name_normalization import strip_zero_fraction
from merc.io.tabular import Row, normalize_column_name

# A source column, a list of columns to join, a template with {column} fields, or None for no value.
ColumnSource = str | list[str] | None
ColumnMap = Mapping[str, ColumnSource]  # by the name of the manifest column
TEMPLATE_FIELD = re.compile(r"\{([^{}]+)\}")


def _list_referenced_columns(source: ColumnSource) -> list[str]:
    if source is None:
        return []
    if isinstance(source, str):
        source = TEMPLATE_FIELD.findall(source) or [source]
    return [normalize_column_name(name) for name in source]


def list_source_columns(column_map: ColumnMap) -> list[str]:
    """Return the normalized names of the columns that a table needs under `column_map`."""
    sources = {"dialogue": "dialogue", **column_map}.values()
    names = (name for source in sources for name in _list_referenced_columns(source))
    return list(dict.fromkeys(names))


def _build_cell(row: Row, target_column: str, source: ColumnSource) -> str:
    def read_component(column: str) -> str:
        return strip_zero_fraction(row.require(normalize_column_name(column)))

    columns = _list_referenced_columns(source)
    if target_column == "text" and isinstance(source, list):
        return " ".join(filter(None, map(row.get, columns)))
    if not any(row.get(column) for column in columns):
        return ""
    if isinstance(source, list):
        return "_".join(read_component(column) for column in columns)
    if source and TEMPLATE_FIELD.search(source):
        return TEMPLATE_FIELD.sub(lambda match: read_component(match[1]), source)
    return row.cells[columns[0]]


def apply_column_map(rows: list[Row], column_map: ColumnMap, split: str | None = None) -> list[Row]:
    """Return `rows` with the mapped columns added. These replace columns of the same name.

    Args:
        rows: The rows of one table.
        column_map: The value of `data.columns`.
        split: The split of the table's file, which a template can refer to as `{split}`.
    """
    if split and "split" in list_source_columns(column_map):
        rows = [replace(row, cells={"split": split} | row.cells) for row in rows]
    mapped_rows = []
    for row in rows:
        mapped_cells = {name: _build_cell(row, name, source) for name, source in column_map.items()}
        mapped_rows.append(replace(row, cells=row.cells | mapped_cells))
    return mapped_rows
