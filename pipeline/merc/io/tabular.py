"""Reads tables from delimited text with any separator, from spreadsheets and from Parquet."""

import csv
import datetime
import io
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from numbers import Real
from pathlib import Path
from textwrap import shorten
from typing import Any

import pyarrow.parquet as pq

from merc.errors import UserError
from merc.io import r_tables
from merc.io.parquet import read_columns
from merc.io.sheet_extents import validate_loaded_sheet, validate_zipped_sheets
from merc.io.spreadsheets import unescape_formula
from merc.io.tables import convert_read_errors

SPREADSHEET_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
TABLE_SUFFIXES = (".csv", ".tsv", ".parquet", *SPREADSHEET_SUFFIXES)
SEPARATORS = ",;\t|"
HEADER_SEARCH_ROW_COUNT = 50  # the number of leading rows that are searched for the header
MAX_TABLE_BYTES = 500_000_000
IDENTIFIER = re.compile(r"[^\W\d]\w{0,30}")

Cells = Sequence[str]
NumberedRows = Iterable[tuple[int, Cells]]


@dataclass(frozen=True, slots=True)
class Row:
    """One row of a table, with its location for error messages.

    Attributes:
        path: The file that the row is from.
        number: The row number that an editor or a spreadsheet displays, counted from 1.
        cells: The unmodified text of each cell, by normalized column name.
    """

    path: Path
    number: int
    cells: dict[str, str]

    def get_raw(self, column: str) -> str | None:
        """Return the cell with its surrounding whitespace, or None if it is blank or absent."""
        value = self.cells.get(column, "")
        return value if value.strip() else None

    def get(self, column: str) -> str | None:
        """Return the stripped cell, or None if it is blank or absent."""
        return self.cells.get(column, "").strip() or None

    def require(self, column: str) -> str:
        """Return the stripped cell, and raise a UserError if it is blank or absent."""
        value = self.get(column)
        if value is None:
            raise self.create_error(f"{column} is empty.")
        return value

    def parse_integer(self, column: str) -> int:
        """Return the cell as a non-negative integer, and raise a UserError if it is not one."""
        text = self.require(column)
        if not text.isdecimal():
            raise self.create_error(f"{column} is {text!r}, not a non-negative integer.")
        return int(text)

    def create_error(self, message: str) -> UserError:
        """Return a UserError that prefixes `message` with the file and the row number."""
        return UserError(f"{self.path}, row {self.number}: {message}")


def normalize_column_name(header_cell: str) -> str:
    """Convert a header cell to snake case, such as "Face Region" to "face_region"."""
    return re.sub(r"[\s_-]+", "_", header_cell.strip().lower())


def format_cell(value: Any) -> str:
    """Convert a typed cell value to text. None and NaN become an empty string."""
    if value is None or (isinstance(value, Real) and value != value):
        return ""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))  # spreadsheets store 7 as 7.0
    if isinstance(value, datetime.timedelta):
        return str(value.total_seconds())
    return str(value)


def read_text(path: Path) -> str:
    """Read a text file as UTF-8, or in the encoding that its byte-order mark indicates."""
    content = path.read_bytes()
    try:
        return content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        row_number = content.count(b"\n", 0, error.start) + 1
        raise UserError(
            f"{path}, row {row_number}: this is not UTF-8 text. Save it as UTF-8, or 'CSV UTF-8'."
        ) from None


def _parse_csv(path: Path, text: str, **dialect: Any) -> Iterator[tuple[int, Cells]]:
    """Yield each row of `text` with the number of its first line."""
    reader = csv.reader(io.StringIO(text, newline=""), **dialect)
    row_number = 1
    try:
        for cells in reader:
            yield row_number, list(map(unescape_formula, cells))
            row_number = reader.line_num + 1
    except csv.Error as error:
        raise UserError(
            f"{path}, row {row_number}: a quotation mark is misplaced, or a cell is too long "
            f'({error}). Quote each cell that contains ", and double the inner ".'
        ) from None


def _is_header(cells: Cells, required_columns: Sequence[str]) -> bool:
    return len(cells) > 1 and set(required_columns) <= set(map(normalize_column_name, cells))


def _list_separators(line: str) -> str:
    """Return the separators that a header may have. A space needs quoted cells, unlike a title."""
    return f"{SEPARATORS} " if r_tables.is_quoted_header(line, " ") else SEPARATORS


def _has_row_names(rows: list[Cells], is_quoted: bool, separator: str) -> bool:
    """Return whether the header, `rows[0]`, has no cell for a first column of R's row names."""
    header, *body = filter(None, rows)
    if not body or any(len(cells) != len(header) + 1 for cells in body):
        return False
    if not any(cells[-1] for cells in body):
        return False  # a separator at the end of each line
    # Otherwise the surplus cell may come from an unquoted comma in the text.
    return is_quoted or (separator == "\t" and all(cells[0].isdecimal() for cells in body))


def _parse_table(path: Path, text: str, header_line: str, **dialect: Any) -> NumberedRows:
    """Parse `text`, whose first non-empty line is `header_line`, as standard CSV or as R's."""
    separator = dialect["delimiter"]
    is_quoted = r_tables.is_quoted_header(header_line, separator)
    if is_quoted:
        text = r_tables.convert_escaped_quotes(text, separator)
    first_rows = islice(_parse_csv(path, text, **dialect), 2 * HEADER_SEARCH_ROW_COUNT)
    if _has_row_names([cells for _, cells in first_rows], is_quoted, separator):
        text = text.replace(header_line, f'""{separator}{header_line}')
    if is_quoted:
        text = r_tables.clear_missing_values(text, separator)
    yield from _parse_csv(path, text, **dialect)


def _iter_text_tables(path: Path, required_columns: Sequence[str]) -> Iterator[NumberedRows]:
    """Yield at most one table: the rows from the first line that any separator makes a header."""
    lines = list(io.StringIO(read_text(path), newline=""))
    for line_index, line in enumerate(lines[:HEADER_SEARCH_ROW_COUNT]):
        for separator in _list_separators(line):
            dialect = {"delimiter": separator, "skipinitialspace": f"{separator} " in line}
            _, cells = next(_parse_csv(path, line, **dialect))
            if _is_header(cells, required_columns):
                # Empty lines replace those above the header, which preserves the row numbers.
                text = "\n" * line_index + "".join(lines[line_index:])
                yield _parse_table(path, text, line, strict=True, **dialect)
                return


def _read_sheet_cells(sheet: Any, has_merged_cells: bool) -> list[list[str]]:
    values = sheet.to_python(skip_empty_area=False)
    rows = [[unescape_formula(format_cell(value)) for value in row] for row in values]
    if has_merged_cells:
        # A dialogue's name is often entered once, in a cell that is merged across its rows.
        for (first_row, column), (last_row, _) in sheet.merged_cell_ranges:
            for row in rows[first_row + 1 : last_row + 1]:
                if column < len(row):
                    row[column] = rows[first_row][column]
    return rows


def _load_sheets(path: Path) -> list[Any]:
    from python_calamine import CalamineWorkbook

    suffix = path.suffix.lower()
    with convert_read_errors(path, "is not a readable spreadsheet"):
        validate_zipped_sheets(path)
        workbook = CalamineWorkbook.from_path(path)
        sheets = [
            workbook.get_sheet_by_name(name, load_merged_cells=suffix != ".ods")
            for name in workbook.sheet_names
        ]
    if suffix == ".xls":
        for sheet in sheets:
            validate_loaded_sheet(path, sheet)
    return sheets


def _iter_tables(path: Path, required_columns: Sequence[str]) -> Iterator[NumberedRows]:
    """Yield the rows of each table in a file. A spreadsheet has one table per sheet."""
    suffix = path.suffix.lower()
    if suffix == ".parquet":
        with (
            convert_read_errors(path, "is not a Parquet file, or is damaged"),
            pq.ParquetFile(path, page_checksum_verification=True) as file,
        ):
            table = read_columns(file)
            columns = [map(format_cell, column.to_pylist()) for column in table.columns]
            rows = [table.column_names, *zip(*columns, strict=True)]
        yield enumerate(rows)
    elif suffix in SPREADSHEET_SUFFIXES:
        for sheet in _load_sheets(path):
            yield enumerate(_read_sheet_cells(sheet, has_merged_cells=suffix != ".ods"), start=1)
    else:
        yield from _iter_text_tables(path, required_columns)


def _iter_leading_rows(path: Path, required_columns: Sequence[str] = ()) -> Iterator[Cells]:
    """Yield the rows of each table in a file that are searched for its header."""
    for table in _iter_tables(path, required_columns):
        for _, cells in islice(table, HEADER_SEARCH_ROW_COUNT):
            yield cells


def _parse_body(path: Path, header: Cells, body: NumberedRows) -> list[Row]:
    columns = [normalize_column_name(cell) for cell in header]
    for column, count in Counter(columns).items():
        if column and count > 1:
            raise UserError(f"{path}: the column {column!r} occurs twice.")
    rows = []
    for row_number, cells in body:
        if cells == header or not "".join(cells).strip():
            continue  # concatenated files repeat their header
        row = Row(path, row_number, dict(zip(columns, cells, strict=False)))
        if "".join(cells[len(columns) :]).strip():
            raise row.create_error(
                f"it has {len(cells)} cells under {len(columns)} columns. Quote each cell that "
                "contains the separator."
            )
        rows.append(row)
    return rows


def convert_to_rows(path: Path, columns: Sequence[Any], body: Iterable[Sequence[Any]]) -> list[Row]:
    """Convert an in-memory table to rows, as if it had been read from `path`."""
    text_rows = ([format_cell(value) for value in row] for row in body)
    return _parse_body(path, list(map(str, columns)), enumerate(text_rows, start=1))


def _validate_table_file(path: Path) -> None:
    if not path.is_file():
        raise UserError(f"There is no file {path}.")
    if path.stat().st_size > MAX_TABLE_BYTES:
        raise UserError(
            f"{path} is larger than {MAX_TABLE_BYTES // 10**6} MB, the limit for a table."
        )


def read_as_delimited_text(path: Path) -> str:
    """Return a text file's content, or a spreadsheet's longest sheet as CSV."""
    _validate_table_file(path)
    if path.suffix.lower() not in SPREADSHEET_SUFFIXES:
        return read_text(path)
    sheets = ([cells for _, cells in table] for table in _iter_tables(path, ()))
    longest_sheet = max(sheets, key=len)
    buffer = io.StringIO()
    csv.writer(buffer).writerows(longest_sheet)
    return buffer.getvalue()


def read_leading_rows(path: Path) -> list[list[str]]:
    """Return the rows of each sheet of a spreadsheet that may be its header."""
    _validate_table_file(path)
    return [list(cells) for cells in _iter_leading_rows(path)]


def has_header(path: Path, required_columns: Sequence[str]) -> bool:
    """Return whether a table in the file has a header with all of `required_columns`."""
    leading_rows = _iter_leading_rows(path, required_columns)
    return any(_is_header(cells, required_columns) for cells in leading_rows)


def _guess_header(path: Path, required_columns: Sequence[str]) -> Cells:
    """Return the leading row with the most required columns, then with the most identifiers."""
    candidates: list[Cells] = []
    if path.suffix.lower() in (".parquet", *SPREADSHEET_SUFFIXES):
        candidates += _iter_leading_rows(path)
    else:
        for line in filter(None, read_text(path).splitlines()[:HEADER_SEARCH_ROW_COUNT]):
            for separator in _list_separators(line):
                _, cells = next(_parse_csv(path, line, delimiter=separator))
                candidates.append(cells)

    def score_candidate(cells: Cells) -> tuple[int, int]:
        names = set(map(normalize_column_name, cells))
        identifier_count = sum(IDENTIFIER.fullmatch(name) is not None for name in names)
        return len(names.intersection(required_columns)), identifier_count

    return max(candidates, key=score_candidate, default=[])


def _create_missing_header_error(
    path: Path, required_columns: Sequence[str], hint: str
) -> UserError:
    header = _guess_header(path, required_columns)
    columns = set(map(normalize_column_name, header))
    missing_columns = [name for name in required_columns if name not in columns] or required_columns
    header_text = shorten(", ".join(filter(None, map(str.strip, header))), 500, placeholder=" ...")
    message = (
        f"{path}: no header in its first {HEADER_SEARCH_ROW_COUNT} rows has the column "
        f"{', '.join(missing_columns)}. The columns found are: {header_text or 'none'}. {hint}"
    )
    return UserError(message.strip())


def read_rows(
    path: Path,
    required_columns: Sequence[str],
    fallback_columns: Sequence[str] = (),
    hint: str = "",
) -> list[Row]:
    """Read the non-blank rows below a table's header.

    Args:
        path: A delimited text file, a spreadsheet or a Parquet file.
        required_columns: Normalized column names. The header is the first row that has them all.
        fallback_columns: The columns to require instead, if no row has `required_columns`.
        hint: A sentence that is appended to the error for a missing header.
    """
    _validate_table_file(path)
    matching_tables = []
    for table in _iter_tables(path, required_columns):
        remaining_rows = iter(table)
        for _, cells in islice(remaining_rows, HEADER_SEARCH_ROW_COUNT):
            if _is_header(cells, required_columns):
                matching_tables.append(_parse_body(path, cells, remaining_rows))
                break
    if not matching_tables:
        if fallback_columns:
            return read_rows(path, fallback_columns)
        raise _create_missing_header_error(path, required_columns, hint)
    if len(matching_tables) > 1:
        raise UserError(
            f"{path}: {len(matching_tables)} sheets have the required columns. Keep only one."
        )
    rows = matching_tables[0]
    if not rows:
        raise UserError(f"{path} has no rows below its header.")
    return rows
