"""Reads a user's file of vectors: text with any separator, a spreadsheet, Parquet or npz."""

import csv
import io
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import pandas as pd

from merc.corpora import name_columns, number_formats
from merc.corpora.labels import NUMBER
from merc.corpora.vector_arrays import read_npz_vectors, read_parquet_vectors
from merc.errors import UserError
from merc.io import r_tables, tabular

SEPARATORS = "\t;|, "  # by priority: with any of the first three, a comma is a decimal mark
MISSING_VALUES = ["", "-", "?", "na", "n/a", "#n/a", "nan", "null", "none", "--undefined--"]


def _list_text_columns(cells: pd.DataFrame) -> pd.Index:
    return cells.select_dtypes(exclude=["number", "bool"]).columns


def _find_table_decimal_marks(cells: pd.DataFrame) -> set[str]:
    """Return the decimal marks that the numbers in `cells` require."""
    marks = set()
    for _, column in cells.items():
        if pd.api.types.is_float_dtype(column):
            # pandas has parsed these with a decimal point, which may be wrong only for 1.250.
            magnitudes = column[column % 1 > 0].abs()
            if (~magnitudes.between(1, 1000) | (magnitudes.round(3) != magnitudes)).any():
                marks.add(".")
        elif not pd.api.types.is_numeric_dtype(column):
            marks |= number_formats.find_decimal_marks(number_formats.normalize_cells(column))
    return marks


@dataclass(frozen=True)
class VectorFile:
    """A table of vectors whose numbers are parsed on demand."""

    path: Path
    names: list[str]  # the utterance that each row names
    cells: pd.DataFrame  # the other columns, indexed by row number
    default_decimal_mark: str | None  # for a table in which no cell shows its decimal mark

    def create_error(self, row_number: int, message: str) -> UserError:
        """Return a UserError that prefixes `message` with the file and the row number."""
        return UserError(f"{self.path}, row {row_number}: {message}")

    @cached_property
    def decimal_marks(self) -> set[str]:
        return _find_table_decimal_marks(self.cells) or set(self.default_decimal_mark or "")

    def _parse_column(self, name: str, rows: list[int]) -> pd.Series | float:
        """Return the values of `rows` in the text column `name`, or NaN for a column of words."""
        all_cells = number_formats.normalize_cells(self.cells[name])
        text = all_cells.loc[rows]
        if number_formats.has_only_decimal_commas(all_cells):
            return number_formats.parse_decimal_commas(text)
        column_marks = number_formats.find_decimal_marks(all_cells)
        values = number_formats.parse_numbers(text, min(column_marks, default="."))
        is_word = values.isna() & ~text.str.lower().isin(MISSING_VALUES)
        has_unit = text.str.fullmatch(number_formats.NUMBER_WITH_UNIT)
        if (is_word & ~has_unit).sum() > values.count() + has_unit.sum():
            return np.nan
        if is_word.any():
            row = is_word.idxmax()
            raise self.create_error(row, f"{name} is {text[row]!r}, not a number.")
        has_comma = text.str.contains(",", regex=False)
        if len(column_marks) > 1 and has_comma.any():
            row = has_comma.idxmax()
            raise self.create_error(row, f"{name} is {text[row]!r}, beside numbers with a point.")
        if number_formats.has_thousands_separator(text, column_marks):
            return values
        marks = column_marks or self.decimal_marks
        is_ambiguous = number_formats.find_ambiguous_cells(text, marks)
        if is_ambiguous.any():
            row = is_ambiguous.idxmax()
            raise self.create_error(
                row,
                f"{name} is {text[row]!r}, beside numbers that do not confirm its decimal mark. "
                "Save the table without thousands separators and with decimal points.",
            )
        return number_formats.parse_numbers(text, min(marks, default="."))

    def parse_rows(self, rows: list[int]) -> pd.DataFrame:
        """Parse the rows with these row numbers. Blank cells and columns of words become NaN."""
        cells = self.cells.loc[rows]
        parsed = {name: self._parse_column(name, rows) for name in _list_text_columns(cells)}
        for name, values in parsed.items():
            cells[name] = values
        return cells.astype(float)


def _is_vector_row(cells: tabular.Cells) -> bool:
    """Return whether a row has numbers, other than the header 0, 1, 2, ... or 1, 2, 3, ..."""
    numbers = list(filter(NUMBER.fullmatch, map(str.strip, cells[1:])))
    index_headers = [[str(start + index) for index in range(len(numbers))] for start in (0, 1)]
    is_index_header = len(numbers) > 1 and numbers in index_headers
    return bool(numbers) and not is_index_header


def _find_header_index(leading_rows: list[tabular.Cells]) -> int | None:
    """Return the index of the row with the most non-empty cells above the first vector, if any."""
    filled_counts = [sum(map(bool, cells)) for cells in leading_rows]
    column_count = max(filled_counts)
    first_vector_index = 1
    for index, cells in enumerate(leading_rows):
        if _is_vector_row(cells) and len(cells) >= column_count:
            first_vector_index = index
            break
    return max(range(first_vector_index), key=lambda index: filled_counts[index], default=None)


def _detect_separator(lines: list[str]) -> str:
    """Return the first of SEPARATORS that most lines have."""
    min_count = len([*filter(None, lines)]) / 2
    return max(SEPARATORS, key=lambda mark: sum(mark in line for line in lines) > min_count)


def _align_header(path: Path, line: str, header: list[str], body: list[tabular.Cells]) -> list[str]:
    """Return `header`, with an empty first cell if R wrote none for its row names."""
    rows = list(filter(None, body))
    if not header or not rows or any(len(cells) != len(header) + 1 for cells in rows):
        return header
    if not any(cells[-1].strip() for cells in rows):
        return header  # a separator at the end of each line
    has_row_numbers = all(cells[0].isdecimal() for cells in rows)
    is_quoted = line.startswith('"')
    if name_columns.is_name_header(header[0]) and not (is_quoted or has_row_numbers):
        raise UserError(
            f"{path}: its rows have {len(header) + 1} cells under {len(header)} columns. Name "
            "every column, and quote each cell that contains the separator."
        )
    return ["", *header]


def _read_text_vectors(path: Path) -> tuple[pd.DataFrame, str]:
    """Return the cells of a text file or a spreadsheet, by row number, and the separator."""
    text = tabular.read_as_delimited_text(path)
    lines = text[: 2**24].splitlines()[: tabular.HEADER_SEARCH_ROW_COUNT] or [""]
    separator = _detect_separator(lines)
    if r_tables.is_quoted_header(lines[0], separator):
        text = r_tables.convert_escaped_quotes(text, separator)
        lines = [r_tables.convert_escaped_quotes(line, separator) for line in lines]
    try:
        leading_rows: list[tabular.Cells] = list(
            csv.reader(lines, delimiter=separator, skipinitialspace=True)
        )
        header_index = _find_header_index(leading_rows)
        header = []
        skipped_row_count = 0
        if header_index is not None:
            skipped_row_count = header_index + 1
            header = [name.strip() for name in leading_rows[header_index]]
            header = _align_header(
                path, lines[header_index], header, leading_rows[skipped_row_count:]
            )
        column_count = max(map(len, leading_rows))
        header += map(str, range(len(header), column_count))
        # A column that may hold the names stays text, so that 007 does not become 7.
        name_indices = [0, *name_columns.list_name_candidates(header)]
        read_cells = partial(
            pd.read_csv,
            sep=separator,
            names=range(column_count),
            skiprows=skipped_row_count,
            converters=dict.fromkeys(name_indices, str),
            skip_blank_lines=False,
            skipinitialspace=True,
            low_memory=False,
        )
        cells = read_cells(io.StringIO(text, newline=None))
        marks = _find_table_decimal_marks(cells.iloc[:, 1:])
        float_columns = cells.select_dtypes("float").columns
        if len(float_columns) and ("," in marks or (separator == ";" and not marks)):
            # In such a table 1.250 may be a thousand and more, which only its text can show.
            text_types = dict.fromkeys(float_columns, str)
            cells = read_cells(io.StringIO(text, newline=None), dtype=text_types)
    except (csv.Error, ValueError) as error:
        raise UserError(f"{path} is not a table of vectors: {str(error).strip()}") from None
    cells.columns = header
    return cells.set_axis(cells.index + skipped_row_count + 1), separator


def read_vector_file(path: Path, is_utterance_name: Callable[[str], bool]) -> VectorFile:
    """Read `path`. `is_utterance_name` distinguishes numeric ids from a feature column."""
    suffix = path.suffix.lower()
    separator = None
    if suffix in (".parquet", ".npz"):
        cells = read_npz_vectors(path) if suffix == ".npz" else read_parquet_vectors(path)
        cells = cells.set_axis(range(1, len(cells) + 1))
    else:
        cells, separator = _read_text_vectors(path)
    if cells.empty:
        raise UserError(f"{path} has no rows of vectors.")
    cells.columns = list(map(str, cells.columns))
    name_index = name_columns.find_name_column(cells, is_utterance_name)
    names = name_columns.read_names(cells, name_index)
    is_feature = cells.columns != ""
    for index, column in enumerate(cells.columns[: name_index + 1]):
        is_row_number = index == 0 or name_columns.ROW_NUMBER_HEADER.fullmatch(column)
        is_feature[index] = index != name_index and not is_row_number
    columns = cells.columns[cells.columns != ""]
    if columns.has_duplicates:
        raise UserError(f"{path}: the column {columns[columns.duplicated()][0]!r} occurs twice.")
    return VectorFile(path, names, cells.loc[:, is_feature], None if separator == ";" else ".")
