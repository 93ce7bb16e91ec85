"""Renders figures as SVG and PDF, with fallback fonts and styles that work in greyscale."""

import io
import textwrap
import unicodedata
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import matplotlib
from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.textpath import text_to_path

from merc.errors import log

STYLE: Any = {
    "text.parse_math": False,
    "font.size": 9,
    "legend.frameon": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "pdf.fonttype": 42,  # TrueType, because publishers reject Type 3 fonts
    "svg.fonttype": "none",
    "svg.hashsalt": "merc",
}
# Omitting the creation date makes the files reproducible.
METADATA_BY_FORMAT = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}
MARKERS = "os^vDP*X<>h"
LINE_STYLES = ("-", "--", ":", "-.")
COLOR_COUNT = 10  # in Matplotlib's default cycle
MAX_LINE_LENGTH = 44  # in characters
LINE_HEIGHT_INCHES = 0.165  # at STYLE's font size
POINTS_PER_INCH = 72

_warn_once = cache(log.warning)


@dataclass
class ReportFigure:
    """A figure of the report. One without files is the page's interactive confusion matrix."""

    name: str  # the stem of its file names
    title: str
    description: str  # the caption's text after the title
    files: dict[str, bytes] = field(default_factory=dict)  # the rendered content, by file format


def get_series_style(index: int) -> dict[str, str]:
    """Return the colour and marker of a data series. The first 110 combinations are distinct."""
    return {"color": f"C{index % COLOR_COUNT}", "marker": MARKERS[index % len(MARKERS)]}


def wrap_text(text: str, max_length: int = MAX_LINE_LENGTH) -> str:
    """Break `text` into lines of at most `max_length` characters, or half as many wide ones."""
    if any(unicodedata.east_asian_width(character) in "WF" for character in text):
        max_length //= 2
    return textwrap.fill(" ".join(text.split()), max_length)


def _find_missing_characters(font_path: str, characters: set[str]) -> set[str]:
    """Return the `characters` for which the font has no glyph."""
    font = font_manager.get_font(font_path)
    return {character for character in characters if not font.get_char_index(ord(character))}


@cache
def _find_fallback_fonts(characters: frozenset[str]) -> list[str]:
    """Register and return the installed fonts for the `characters` that DejaVu Sans lacks."""
    missing = _find_missing_characters(font_manager.findfont("DejaVu Sans"), set(characters))
    if not missing:
        return []
    family_names = []
    for font_path in sorted(font_manager.findSystemFonts()):
        with suppress(OSError, RuntimeError):  # Matplotlib cannot load bitmap fonts, for example
            still_missing = _find_missing_characters(font_path, missing)
            if still_missing < missing:
                font_manager.fontManager.addfont(font_path)
                family_names.append(font_manager.get_font(font_path).family_name)
                missing = still_missing
    if missing:
        _warn_once(
            f"No installed font has a glyph for {min(missing)!r}, so the PDF figures show a box "
            "instead. Install a font that has it, such as Noto Sans CJK, and evaluate again."
        )
    return family_names


@contextmanager
def _apply_style(texts: Iterable[str]) -> Iterator[None]:
    """Apply STYLE, with fallback fonts for the characters of `texts`."""
    characters = frozenset(
        character
        for character in "".join(texts)
        if not (character.isascii() or character.isspace())
    )
    style = STYLE | {"font.family": ["sans-serif", *_find_fallback_fonts(characters)]}
    with matplotlib.rc_context(style), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield


def measure_texts(texts: Sequence[str]) -> tuple[float, float]:
    """Return the maximum width and height of `texts` in inches, at STYLE's font size."""
    lines = [line for text in texts for line in text.splitlines()]
    with _apply_style(texts):
        font = font_manager.FontProperties()
        widths = [
            text_to_path.get_text_width_height_descent(line, font, False)[0] for line in lines
        ]
    line_count = max((text.count("\n") + 1 for text in texts), default=0)
    return max(widths, default=0) / POINTS_PER_INCH, line_count * LINE_HEIGHT_INCHES


@contextmanager
def render_figure(
    output: ReportFigure, size_inches: tuple[float, float], texts: Iterable[str]
) -> Iterator[Figure]:
    """Yield a Matplotlib figure, and render it in each file format on exit.

    Args:
        output: Receives the rendered files.
        size_inches: The figure's width and height.
        texts: The user-supplied text in the figure, which may need fallback fonts.
    """
    with _apply_style(texts):
        figure = Figure(figsize=size_inches, layout="constrained")
        yield figure
        for file_format, metadata in METADATA_BY_FORMAT.items():
            buffer = io.BytesIO()
            figure.savefig(buffer, format=file_format, metadata=metadata)
            figure.set_layout_engine(None)  # the next format reuses this layout
            output.files[file_format] = buffer.getvalue()
