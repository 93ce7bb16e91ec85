"""Formats a table as one booktabs table in LaTeX."""

import re
import textwrap
import unicodedata

import pandas as pd

from merc.reporting.table import NumericCell, Table

# In characters.
MAX_CELL_WIDTH = 28
MIN_HEADER_WIDTH = 7
MAX_SINGLE_COLUMN_WIDTH = 45  # a wider table spans both columns of a two-column document

# A longtable breaks across pages but cannot be scaled, so only a narrow table can be one.
MAX_FLOAT_ROW_COUNT = 60
MAX_LONGTABLE_COLUMN_COUNT = 7

# pandas' escape="latex" omits captions, ligatures, and the characters that OT1 fonts lack.
ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    # Braces keep these from being parsed as the arguments of \\ or \caption.
    | {character: f"{{{character}}}" for character in "[]*"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": "$<$", ">": "$>$", "|": "$|$", '"': r"\texttt{\char34}"}
    | {"±": r"$\pm$", "−": "$-$", "×": r"$\times$", "→": r"$\to$", "≤": r"$\le$", "≥": r"$\ge$"}
)
LIGATURE = re.compile(r"([-'`,])(?=\1)|[!?](?=`)")  # the first character of a TeX ligature
GREEK_LETTER = re.compile("[\u0370-\u03ff\u1f00-\u1fff]")

FLOAT_TEMPLATE = r"""\begin{%(environment)s}
\centering
\caption[%(title)s]{%(caption)s}
\label{%(label)s}
\smallskip\small\setlength{\tabcolsep}{3pt}
%% Scale the table down only if it exceeds the page's height or the line's width.
\resizebox*{!}{\ifdim\totalheight>0.7\textheight 0.7\textheight\else\totalheight\fi}{%%
\resizebox{\ifdim\width>\linewidth 0.999\linewidth\else\width\fi}{!}{%%
%(tabular)s}}
\end{%(environment)s}
"""
LONGTABLE_TEMPLATE = r"""{\scriptsize\setlength{\tabcolsep}{3pt}
%% Centre the table even if it is wider than the line.
\setlength{\LTleft}{0pt plus 1fill minus 1fill}\setlength{\LTright}{\LTleft}
%s}
"""


def _escape_text(text: str) -> str:
    """Escape `text`. Non-ASCII letters stay UTF-8, which every current engine reads."""
    normalized = " ".join(unicodedata.normalize("NFC", text).split())
    escaped = "".join(filter(str.isprintable, normalized)).translate(ESCAPES)
    escaped = LIGATURE.sub(r"\g<0>\\/", escaped)
    return re.sub(r"\bΔ\b", r"$\\Delta$", escaped)  # the column name needs no Greek font


def _wrap_cell(text: str, width: int) -> list[str]:
    """Return the lines of `text`, broken only at spaces. A number is one line."""
    if isinstance(text, NumericCell):
        return [text]
    return textwrap.wrap(text, width, break_long_words=False, break_on_hyphens=False) or [""]


def _format_lines(lines: list[str], alignment: str, position: str) -> str:
    """Stack `lines`, aligned with the row at the top (`position` "t") or the bottom ("b")."""
    # A hanging indent shows where a row ends.
    separator = r"\\\quad " if position == "t" else r"\\"
    body = separator.join(map(_escape_text, lines))
    if len(lines) == 1:
        return body
    return rf"\begin{{tabular}}[{position}]{{@{{}}{alignment}@{{}}}}{body}\end{{tabular}}"


def _format_cell(cell: str, alignment: str, is_best: bool) -> str:
    text = _format_lines(_wrap_cell(cell, MAX_CELL_WIDTH), alignment, "t")
    if isinstance(cell, NumericCell):
        text = text.replace("-", "$-$")
    return rf"\textbf{{{text}}}" if is_best else text


def format_latex(table: Table, notice: str | None) -> str:
    """Return the content of `table`'s .tex file. Its first line names the required packages."""
    best_cells = table.find_best_cells()
    numeric_columns = table.numeric_columns
    header = []
    columns = []
    column_format = ""
    total_width = 0
    for column_index, name in enumerate(table.header):
        alignment = "r" if column_index in numeric_columns else "l"
        cells = [row[column_index] for row in table.rows]
        width = max([MIN_HEADER_WIDTH, *(min(len(cell), MAX_CELL_WIDTH) for cell in cells)])
        header.append(_format_lines(_wrap_cell(name, width), alignment, "b"))
        columns.append(
            [
                _format_cell(cell, alignment, (row_index, column_index) in best_cells)
                for row_index, cell in enumerate(cells)
            ]
        )
        column_format += alignment
        total_width += width
    styler = pd.DataFrame(zip(*columns, strict=True), columns=header).style.hide(axis="index")

    title = _escape_text(table.title)
    caption = _escape_text(table.format_caption(notice))
    if table.ranking and best_cells:
        caption += f" Bold marks the best score per {table.ranking.scope}."
    label = f"tab:{table.name}"
    if len(table.rows) > MAX_FLOAT_ROW_COUNT and len(header) <= MAX_LONGTABLE_COLUMN_COUNT:
        packages = ["booktabs", "longtable"]
        longtable = styler.to_latex(
            column_format=column_format,
            hrules=True,
            environment="longtable",
            caption=(caption, title),
            label=label,
        )
        body = LONGTABLE_TEMPLATE % longtable
    else:
        packages = ["booktabs", "graphicx"]
        body = FLOAT_TEMPLATE % {
            "environment": "table*" if total_width > MAX_SINGLE_COLUMN_WIDTH else "table",
            "title": title,
            "caption": caption,
            "label": label,
            "tabular": styler.to_latex(column_format=column_format, hrules=True).strip(),
        }
    if GREEK_LETTER.search(body):
        packages.append("textalpha")
    return f"% Requires \\usepackage{{{','.join(packages)}}}\n{body}"
