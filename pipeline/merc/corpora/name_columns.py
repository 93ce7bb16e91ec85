"""Finds the column of a vector table that names the utterances, which may follow row numbers."""

import re
from collections.abc import Callable

import pandas as pd

from merc.corpora.name_normalization import strip_zero_fraction
from merc.corpora.number_formats import parse_numbers
from merc.io.spreadsheets import unescape_formula
from merc.io.tabular import format_cell, normalize_column_name

# What pandas and R call a column of row numbers, also after they have read and saved it again.
ROW_NUMBER_HEADER = re.compile(r"|Unnamed: \d+(?:\.\d+)?|index|level_0|X(?:\.\d+)?|\.\.\.\d+|#")
NAME_HEADER = re.compile(r"id|(?:utt|utterance|clip|file|segment|turn)(?:_?id|_?name)?|name|path")


def is_name_header(header_cell: str) -> bool:
    return NAME_HEADER.fullmatch(normalize_column_name(header_cell)) is not None


def list_name_candidates(header: list[str]) -> list[int]:
    """Return the indices of the columns that may hold the names if the first holds row numbers."""
    if not header or is_name_header(header[0]):
        return []
    normalized_header = list(map(normalize_column_name, header))
    if "id" in normalized_header:
        return [normalized_header.index("id")]
    candidates = []
    for index, previous_cell in enumerate(header[:-1], start=1):
        if not ROW_NUMBER_HEADER.fullmatch(previous_cell):
            break
        candidates.append(index)
    return candidates


def read_names(cells: pd.DataFrame, column_index: int) -> list[str]:
    return [unescape_formula(format_cell(name).strip()) for name in cells.iloc[:, column_index]]


def find_name_column(cells: pd.DataFrame, is_utterance_name: Callable[[str], bool]) -> int:
    """Return the index of the column of names."""
    first_names = list(filter(None, read_names(cells, 0)))
    integer_count = sum(strip_zero_fraction(name).isdecimal() for name in first_names)
    if first_names and integer_count <= len(first_names) / 2:
        return 0
    name_index = 0
    for index in list_name_candidates(list(cells.columns)):
        names = list(filter(None, read_names(cells, index)))
        match_count = sum(map(is_utterance_name, set(names)))
        is_text = bool(parse_numbers(pd.Series(names, dtype="string"), ".").isna().all())
        is_unnamed = cells.columns[0] in ("", "Unnamed: 0")
        if is_name_header(cells.columns[index]):
            return index
        if names and is_text and (match_count or is_unnamed):
            return index
        # Row numbers also match numeric ids, so a later column of distinct ids takes precedence.
        is_distinct = len(set(names)) == len(names)
        if is_distinct and match_count > sum(map(is_utterance_name, first_names)) / 2:
            name_index = index
    return name_index
