"""Unifies names that differ only in case, Unicode normalization or a trailing ".0"."""

import os
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path

# pandas saves 7 as 7.0 in a column with a missing value. 1,000 and 1.000 may mean a thousand.
INTEGER_WITH_ZERO_FRACTION = re.compile(r"(?!-?[1-9]\d{0,2}[.,]000$)(-?\d+)[.,]0+")


def normalize_unicode(name: str) -> str:
    """Return `name` in Unicode NFC. macOS file names store é as two code points."""
    return unicodedata.normalize("NFC", name)


def casefold_name(name: str) -> str:
    """Return the key under which `name` is compared: its case-folded NFC form."""
    return normalize_unicode(name).casefold()


def strip_zero_fraction(name: str) -> str:
    """Convert an integer that is written as a float, such as "7.0", to "7". Keep other names."""
    match = INTEGER_WITH_ZERO_FRACTION.fullmatch(name)
    return match[1] if match else name


def build_spelling_map(
    names: Iterable[str | None], normalize: Callable[[str], str] = casefold_name
) -> dict[str | None, str | None]:
    """Map each name to the most frequent of its equivalent spellings, and None to None.

    Args:
        names: All occurrences of the names. Empty strings are ignored.
        normalize: Returns equal keys for equivalent names. "7.0" is always equivalent to "7",
            which is preferred at any frequency.
    """
    counts = Counter(filter(None, names))
    keys = {name: normalize(strip_zero_fraction(name)) for name in counts}

    def get_priority(name: str) -> tuple[bool, int, str]:
        return not INTEGER_WITH_ZERO_FRACTION.fullmatch(name), counts[name], name

    # The spelling with the highest priority comes last and overwrites the others.
    spellings_by_key = {
        keys[name]: normalize_unicode(name) for name in sorted(counts, key=get_priority)
    }
    return {None: None} | {name: spellings_by_key[keys[name]] for name in counts}


def resolve_unicode_path(path: str) -> str:
    """Return `path` with each component in the Unicode form, NFC or NFD, that exists on disk."""
    if path.isascii() or os.path.lexists(path):
        return path
    resolved_path = Path()
    for name in Path(path).parts:
        variants = [name, unicodedata.normalize("NFC", name), unicodedata.normalize("NFD", name)]
        existing = (variant for variant in variants if os.path.lexists(resolved_path / variant))
        resolved_path /= next(existing, name)
    return str(resolved_path)
