"""Converts the output of R's `write.table` and `write.csv` to standard CSV."""

import re

QUOTED_CELL = r'"[^"]*(?:""[^"]*)*"'


def is_quoted_header(line: str, separator: str) -> bool:
    """Return whether every cell of `line` is quoted, as in a header that R wrote."""
    pattern = f"{QUOTED_CELL}(?:{re.escape(separator)}{QUOTED_CELL})*"
    return re.fullmatch(pattern, line.rstrip("\r\n")) is not None


def convert_escaped_quotes(text: str, separator: str) -> str:
    """Double each quotation mark that `write.table` escaped with a backslash."""
    # In standard CSV, a backslash and one quotation mark can only end a cell.
    inside_cell = rf'\\"(?!["\r\n{re.escape(separator)}]|$)'
    if separator == " " or re.search(inside_cell, text):
        return text.replace('\\"', '""')
    return text


def clear_missing_values(text: str, separator: str) -> str:
    """Empty each unquoted NA cell. R quotes the string "NA", so that one stays."""
    boundary = rf"\r\n{re.escape(separator)}"
    pattern = f"({QUOTED_CELL})|(?<![^{boundary}])NA(?![^{boundary}])"
    return re.sub(pattern, lambda match: match[1] or '""', text)
