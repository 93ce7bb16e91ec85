"""Parses columns of numbers with either decimal mark and with thousands separators."""

import re
from collections.abc import Set

import pandas as pd

# 1,250 and 1.250 are 1250 in one locale and 1.25 in another.
AMBIGUOUS_NUMBER = r"[-+]?[1-9]\d{0,2}[.,]\d{3}"
GROUPING_CHARACTERS = " '’\xa0\u202f\u2009"
# Without a space, only common units count, so that an id such as 3a is none.
NUMBER_WITH_UNIT = r"(?i)[-+]?\d[\d.,]*(?:\s*(?:%|°|ms|s|sec|min|k?hz|db|px|mm|cm)|\s[a-zµ/]{1,5})"
OTHER_MARK = {".": ",", ",": "."}


def _build_number_pattern(decimal_mark: str) -> str:
    separators = f"[{OTHER_MARK[decimal_mark]}{GROUPING_CHARACTERS}]"
    # Groups of two digits before the last group are the Indian convention: 1,25,000.
    grouped = rf"[1-9]\d{{0,2}}(?:{separators}\d{{2,3}})*{separators}\d{{3}}"
    return rf"[-+]?(?:{grouped}|\d*)(?:{re.escape(decimal_mark)}\d*)?(?:[eE][-+]?\d+)?"


NUMBER_PATTERNS = {mark: _build_number_pattern(mark) for mark in OTHER_MARK}


def normalize_cells(column: pd.Series) -> pd.Series:
    """Return the cells as stripped strings with an ASCII minus sign."""
    return column.astype("string").fillna("").str.strip().str.replace("−", "-")


def _match_number(cells: pd.Series, decimal_mark: str) -> pd.Series:
    return cells.str.fullmatch(NUMBER_PATTERNS[decimal_mark]) & cells.str.contains(r"\d")


def has_only_decimal_commas(cells: pd.Series) -> bool:
    """Return whether every cell is blank or like 12 or 0,5, and some cell proves the comma.

    This is the usual case in tables with a decimal comma, and is much faster to check and parse.
    """
    proves_comma = cells.head(100).str.fullmatch(r"-?(?:0,\d+|\d+,(?:\d{1,2}|\d{4,}))").any()
    return bool(proves_comma and cells.str.fullmatch(r"(?:-?\d+(?:,\d+)?(?:[eE][-+]?\d+)?)?").all())


def find_decimal_marks(cells: pd.Series) -> set[str]:
    """Return each decimal mark that some cell requires: "," for 0,5 and for 1.250.000."""
    if has_only_decimal_commas(cells):
        return {","}
    with_point = _match_number(cells, ".")
    with_comma = _match_number(cells, ",")
    is_required = {".": with_point & ~with_comma, ",": with_comma & ~with_point}
    return {mark for mark, mask in is_required.items() if mask.any()}


def parse_decimal_commas(cells: pd.Series) -> pd.Series:
    """Return the values of a column that `has_only_decimal_commas`."""
    return cells.str.replace(",", ".").mask(cells == "").astype("float64[pyarrow]").astype(float)


def has_thousands_separator(cells: pd.Series, decimal_marks: Set[str]) -> bool:
    """Return whether a cell such as 1,250.5 or 1,250,000 settles what 1,250 means in its column."""
    if len(decimal_marks) != 1:
        return False
    (decimal_mark,) = decimal_marks
    is_grouped = cells.str.contains(OTHER_MARK[decimal_mark], regex=False)
    return bool((is_grouped & ~cells.str.fullmatch(AMBIGUOUS_NUMBER)).any())


def parse_numbers(cells: pd.Series, decimal_mark: str) -> pd.Series:
    """Return the value of each cell, and NaN for a cell that is no number in either locale."""
    digits = cells.str.replace(",", ".")
    for mark in (OTHER_MARK[decimal_mark], decimal_mark):
        ungrouped = cells.str.replace(f"[{OTHER_MARK[mark]}{GROUPING_CHARACTERS}]", "", regex=True)
        digits = digits.mask(_match_number(cells, mark), ungrouped.str.replace(",", "."))
    return pd.to_numeric(digits, errors="coerce").astype(float)


def find_ambiguous_cells(cells: pd.Series, decimal_marks: Set[str]) -> pd.Series:
    """Return the mask of cells such as 1,250 whose mark is not the only one in `decimal_marks`."""
    is_ambiguous = cells.str.fullmatch(AMBIGUOUS_NUMBER)
    if len(decimal_marks) == 1:
        (decimal_mark,) = decimal_marks
        is_ambiguous &= ~cells.str.contains(decimal_mark, regex=False)
    return is_ambiguous
