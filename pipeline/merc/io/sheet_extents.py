"""Rejects a spreadsheet with a stray cell far outside its table.

calamine allocates the whole rectangle up to the last cell: 900 MB for one space in Z1048576, and
more than any machine has for one in XFD1048576. So xlsx and ods files are measured before loading.
"""

import re
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any
from xml.etree import ElementTree

from merc.errors import UserError

MAX_UNCHECKED_AREA = 1_000_000  # cells; a rectangle of this size loads in under a second
MAX_AREA_PER_FILLED_CELL = 50
CHUNK_BYTES = 2**22
# A cell with a child element. Cells that only have a style are not loaded.
XLSX_FILLED_CELL = re.compile(rb'<(?:\w+:)?c\s[^>]*?\br="([A-Z]{1,3})(\d+)"[^>]*(?<!/)>\s*<(?!/)')
ODS_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
ODS_VALUE_TYPE = "{urn:oasis:names:tc:opendocument:xmlns:office:1.0}value-type"


@dataclass
class SheetExtent:
    last_row: int = 0  # counted from 1, like last_column
    last_column: int = 0
    filled_cell_count: int = 0

    def add_cells(self, last_row: int, last_column: int, cell_count: int) -> None:
        self.last_row = max(self.last_row, last_row)
        self.last_column = max(self.last_column, last_column)
        self.filled_cell_count += cell_count


def _parse_column_letters(letters: bytes) -> int:
    column = 0
    for letter in letters:
        column = 26 * column + letter - ord("A") + 1
    return column


def _measure_xlsx_sheet(stream: IO[bytes]) -> SheetExtent:
    extent = SheetExtent()
    remainder = b""
    while chunk := stream.read(CHUNK_BYTES):
        complete_rows, _, remainder = (remainder + chunk).rpartition(b"row>")
        cells = XLSX_FILLED_CELL.findall(complete_rows)
        if cells:
            letters, rows = map(set, zip(*cells, strict=True))
            last_column = max(map(_parse_column_letters, letters))
            extent.add_cells(max(map(int, rows)), last_column, len(cells))
    return extent


def _measure_ods_sheets(stream: IO[bytes]) -> Iterator[SheetExtent]:
    extent = SheetExtent()
    row = 0
    for _, element in ElementTree.iterparse(stream):
        if element.tag == f"{ODS_TABLE}table-row":
            row_count = int(element.get(f"{ODS_TABLE}number-rows-repeated", 1))
            row += row_count
            column = 0
            for cell in element:
                column_count = int(cell.get(f"{ODS_TABLE}number-columns-repeated", 1))
                column += column_count
                if cell.get(ODS_VALUE_TYPE):
                    extent.add_cells(row, column, row_count * column_count)
            element.clear()
        elif element.tag == f"{ODS_TABLE}table":
            yield extent
            extent = SheetExtent()
            row = 0


def _validate_extent(path: Path, extent: SheetExtent) -> None:
    max_area = max(MAX_UNCHECKED_AREA, MAX_AREA_PER_FILLED_CELL * extent.filled_cell_count)
    if extent.last_row * extent.last_column > max_area:
        raise UserError(
            f"{path}, row {extent.last_row}: a sheet extends to this row and to column "
            f"{extent.last_column}, but has only {extent.filled_cell_count:,} non-empty cells. "
            "Delete the stray cell outside the table, which may hold only a space. Ctrl+End "
            "selects the sheet's last cell."
        )


def validate_zipped_sheets(path: Path) -> None:
    """Check each sheet of an xlsx or ods file without loading it. Other formats pass."""
    if not zipfile.is_zipfile(path):
        return
    with zipfile.ZipFile(path) as archive:
        for name in archive.namelist():
            if name == "content.xml":
                with archive.open(name) as stream:
                    for extent in _measure_ods_sheets(stream):
                        _validate_extent(path, extent)
            elif name.startswith("xl/worksheets/") and name.endswith(".xml"):
                with archive.open(name) as stream:
                    _validate_extent(path, _measure_xlsx_sheet(stream))


def validate_loaded_sheet(path: Path, sheet: Any) -> None:
    """Check a calamine sheet. An xls sheet has at most 65,536 x 256 cells, so loading is safe."""
    if sheet.end is not None:
        cell_count = sum(len(row) - row.count("") for row in sheet.iter_rows())
        _validate_extent(path, SheetExtent(sheet.end[0] + 1, sheet.end[1] + 1, cell_count))
