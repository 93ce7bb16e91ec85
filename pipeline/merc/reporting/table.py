"""The report's table type, its numeric cells, and its CSV, Markdown and plain text formats."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
from tabulate import tabulate

from merc.evaluation.metrics import compute_sample_std
from merc.io.spreadsheets import to_csv

MAIN_VALUE_SUFFIX = ""  # a cell's main value goes in the CSV column with the unchanged name
MARKDOWN_SYNTAX = re.compile(r"[\\`*\[\]<>|&~$]|(?<!\w)_|_(?!\w)")


class NumericCell(str):
    """A cell's displayed text, with the unformatted values that each get a CSV column."""

    values: dict[str, float]  # by the suffix of the CSV column's name; NaN if undefined

    def __new__(cls, text: str, value: float | None = None, **extra_values: float) -> Self:
        cell = super().__new__(cls, text)
        cell.values = {} if value is None else {MAIN_VALUE_SUFFIX: value}
        cell.values |= extra_values
        return cell


def format_number(value: float, format_spec: str = ".2f") -> NumericCell:
    """Return `value` in the format `format_spec`, or "n/a" if it is NaN."""
    return NumericCell("n/a" if math.isnan(value) else format(value, format_spec), value)


def format_mean_std(values: np.ndarray, decimals: int = 2) -> NumericCell:
    """Return the mean ± standard deviation of `values`, or only the mean of a single value."""
    std = compute_sample_std(values)
    text = f"{values.mean():.{decimals}f}"
    if len(values) > 1:
        text += f" ± {std:.{decimals}f}"
    return NumericCell(text, values.mean(), std=std)


def format_optional_scores(values: np.ndarray | None) -> NumericCell:
    """Return the mean ± standard deviation of `values`, or "n/a" if they are None."""
    return format_number(math.nan) if values is None else format_mean_std(values)


def format_difference(value: float) -> NumericCell:
    """Return `value` with an explicit sign."""
    # Rounding removes floating-point error, and adding 0.0 turns -0.0 into 0.0.
    return format_number(round(value, 8) + 0.0, "+.2f")


def format_p_value(value: float) -> NumericCell:
    """Return `value` with three decimals, or "<0.001"."""
    return NumericCell("<0.001", value) if value < 0.001 else format_number(value, ".3f")


def format_interval(low: float, high: float) -> NumericCell:
    """Return "(low, high)", or "n/a" if the interval is NaN."""
    text = "n/a" if math.isnan(low) else f"({low:.2f}, {high:.2f})"
    return NumericCell(text, low=low, high=high)


def _get_csv_value(cell: str, suffix: str) -> str | float | None:
    """Return the value of `cell` for the CSV column with `suffix`, or None for an empty field."""
    if not isinstance(cell, NumericCell):
        return cell if suffix == MAIN_VALUE_SUFFIX else None
    value = cell.values.get(suffix, math.nan)
    if math.isnan(value):
        return None
    return int(value) if float(value).is_integer() else float(f"{value:.6g}")


def _escape_markdown(text: str) -> str:
    return MARKDOWN_SYNTAX.sub(r"\\\g<0>", " ".join(text.split()))


@dataclass(frozen=True)
class Ranking:
    """Specifies which of a table's scores are compared to find the best."""

    columns: Sequence[int]  # the indices of the columns that hold scores
    # "column and model" compares the rows of a column whose first cells are equal.
    scope: Literal["column", "row", "column and model"] = "column"
    lower_is_better: bool = False


@dataclass(frozen=True)
class Table:
    """A table of the report. Every output format escapes the text of its cells."""

    name: str  # the stem of its file names
    title: str
    description: str  # the caption's text after the title
    header: list[str]
    rows: list[list[str]]
    ranking: Ranking | None = None

    @property
    def numeric_columns(self) -> set[int]:
        """The indices of the columns that have a numeric cell."""
        return {
            index
            for row in self.rows
            for index, cell in enumerate(row)
            if isinstance(cell, NumericCell)
        }

    def find_best_cells(self) -> set[tuple[int, int]]:
        """Return the (row, column) indices of the best score in each group of two or more.

        Scores are compared as displayed, so two that are equal after rounding are both the best.
        """
        if self.ranking is None:
            return set()
        groups: dict[object, dict[tuple[int, int], float]] = {}
        for row_index, row in enumerate(self.rows):
            for column_index in self.ranking.columns:
                cell = row[column_index]
                if not isinstance(cell, NumericCell) or math.isnan(cell.values[MAIN_VALUE_SUFFIX]):
                    continue
                group_key = {
                    "column": column_index,
                    "row": row_index,
                    "column and model": (column_index, row[0]),
                }[self.ranking.scope]
                groups.setdefault(group_key, {})[row_index, column_index] = float(cell.split()[0])
        select_best = min if self.ranking.lower_is_better else max
        best_cells: set[tuple[int, int]] = set()
        for scores in groups.values():
            if len(scores) > 1:
                best_score = select_best(scores.values())
                best_cells.update(index for index, score in scores.items() if score == best_score)
        return best_cells

    def format_caption(self, notice: str | None) -> str:
        """Join the title, the description and the corpus's `notice`."""
        return " ".join(filter(None, [f"{self.title}.", self.description, notice]))

    def to_csv(self, notice: str | None) -> str:
        """Return CSV with one column per number, and a last column for the corpus's `notice`."""
        columns = []
        for index in range(len(self.header)):
            suffixes: list[str] = []
            for row in self.rows:
                cell = row[index]
                if isinstance(cell, NumericCell):
                    suffixes.extend(cell.values)
            for suffix in dict.fromkeys(suffixes or [MAIN_VALUE_SUFFIX]):
                columns.append((index, suffix))
        header = [f"{self.header[index]} {suffix}".strip() for index, suffix in columns]
        rows = [
            [_get_csv_value(row[index], suffix) for index, suffix in columns] for row in self.rows
        ]
        if notice:
            header.append("notice")
            rows = [[*row, notice] for row in rows]
        return to_csv([header, *rows])

    def to_markdown(self, notice: str | None) -> str:
        """Return a GitHub Markdown table, followed by its caption with the corpus's `notice`."""
        header = [_escape_markdown(name) for name in self.header]
        rows = [[_escape_markdown(cell) for cell in row] for row in self.rows]
        body = tabulate(rows, header, "github", disable_numparse=True)
        return f"{body}\n\n{_escape_markdown(self.format_caption(notice))}\n"

    def to_plain_text(self) -> str:
        """Return the header and rows in aligned columns, for a terminal."""
        rows = [[str(cell) for cell in row] for row in self.rows]
        return tabulate(rows, self.header, "plain", disable_numparse=True)
