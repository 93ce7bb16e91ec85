"""CSV output that is escaped against formula injection in spreadsheet programs."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from typing import Any

# This also matches text that looks escaped already, so that unescaping is an exact inverse.
FORMULA_PREFIX = re.compile(r"'*(?:\s*[=+\-@]|[\t\r])")


def _escape_formula(cell: Any) -> Any:
    if isinstance(cell, str) and FORMULA_PREFIX.match(cell):
        return f"'{cell}"
    return cell


def unescape_formula(cell: str) -> str:
    """Remove the apostrophe that `to_csv` puts before a formula."""
    if cell.startswith("'") and FORMULA_PREFIX.match(cell):
        return cell[1:]
    return cell


def to_csv(rows: Iterable[Sequence[Any]]) -> str:
    """Format `rows` as CSV, with an apostrophe before text that a spreadsheet would evaluate."""
    buffer = io.StringIO()
    csv.writer(buffer).writerows(map(_escape_formula, row) for row in rows)
    return buffer.getvalue()
