"""Parses times in seconds or as h:mm:ss timestamps, with a decimal point or a decimal comma."""

import re

from merc.io.tabular import Row
from merc.settings import Seconds

TIMESTAMP = re.compile(r"(?:(\d+):(?=[0-5]?\d:))?(\d+):([0-5]?\d(?:[.,]\d+)?)")
PLAIN_SECONDS = re.compile(r"\+?((?:\d+[.,]?\d*|[.,]\d+)(?:e[-+]?\d+)?)\s*(?:s|secs?|seconds?)?")
GROUPED_NUMBER = re.compile(r"\d{1,3}(?:([,.\s'])\d{3})+(?!\1)[.,]\d+")  # 1,234.5 or 1.234,5
AMBIGUOUS_NUMBER = re.compile(r"[1-9]\d{0,2}([.,])\d{3}")  # 1,234 is either 1234 or 1.234
MAX_TIME_SECONDS: Seconds = 7 * 24 * 3600
MAX_TIME_LENGTH = 100  # more digits overflow a float, and make PLAIN_SECONDS backtrack


def parse_time(text: str) -> Seconds:
    """Convert a time such as "62.5", "62,5 s" or "0:01:02.5" to seconds, or raise a ValueError."""
    text = text.strip().lower()
    if len(text) > MAX_TIME_LENGTH:
        raise ValueError(f"a time has at most {MAX_TIME_LENGTH} characters")
    if match := GROUPED_NUMBER.fullmatch(text):
        text = text.replace(match[1], "")
    if match := TIMESTAMP.fullmatch(text):
        hours, minutes, seconds = match.groups("0")
        total_seconds = int(hours) * 3600 + int(minutes) * 60 + float(seconds.replace(",", "."))
    elif match := PLAIN_SECONDS.fullmatch(text):
        total_seconds = float(match[1].replace(",", "."))
    else:
        raise ValueError("expected seconds (62.5), a timestamp (0:01:02.5) or an empty cell")
    if total_seconds > MAX_TIME_SECONDS:
        raise ValueError("that is more than a week; times are in seconds")
    return round(total_seconds, 6)  # so that 1:02.3 equals 62.3


class TimeReader:
    """Parses a table's times, and rejects a value such as 1,234 if the table makes it ambiguous.

    Args:
        rows: All rows of the table, from which its decimal marks are inferred.
        columns: The columns that contain times.
    """

    def __init__(self, rows: list[Row], columns: tuple[str, ...]) -> None:
        cells = (row.get(column) for row in rows for column in columns)
        numbers = {cell for cell in cells if cell and ":" not in cell}
        self.decimal_marks: set[str] = set()
        for number in numbers:
            separators = re.findall("[.,]", number)
            if separators and not AMBIGUOUS_NUMBER.fullmatch(number):
                self.decimal_marks.add(separators[-1])
        # If no other cell has a decimal mark, 980 next to 1,250 suggests integers.
        has_hundreds = any(re.fullmatch(r"[1-9]\d\d", number) for number in numbers)
        self.may_be_integers = has_hundreds and not self.decimal_marks

    def read(self, row: Row, column: str) -> Seconds | None:
        """Return the time in `column` in seconds, or None if the cell is blank."""
        text = row.get(column)
        if text is None:
            return None
        try:
            self._reject_ambiguous_number(text)
            return parse_time(text)
        except ValueError as error:
            raise row.create_error(f"{column} is {text!r}: {error}.") from None

    def _reject_ambiguous_number(self, text: str) -> None:
        match = AMBIGUOUS_NUMBER.fullmatch(text)
        if not match:
            return
        separator = match[1]
        if self.may_be_integers:
            raise ValueError(
                f"other times are integers, so {separator!r} is ambiguous. Remove thousands "
                f"separators, or write a decimal with four places, as in {text}0"
            )
        if self.decimal_marks - {separator}:
            raise ValueError(f"other times use another decimal mark, so {separator!r} is ambiguous")
