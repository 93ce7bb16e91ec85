"""A cell far outside a spreadsheet's table must not make the reader allocate the whole sheet."""

import zipfile
from pathlib import Path

import openpyxl
import pytest
from openpyxl.styles import Font

from merc.config.resolved import load_params
from merc.errors import UserError

CASES = Path(__file__).parents[2] / "cases"
NAMESPACE = "urn:oasis:names:tc:opendocument:xmlns"


def read_texts(path):
    corpus = load_params([f"data.root={path}", "data.corpus=custom"], None).extraction.corpus
    return [utterance.text for utterance in corpus.utterances]


def write_ods(path, last_row):
    """Write two rows, 999,997 empty rows as LibreOffice abbreviates them, and `last_row`."""

    def format_row(cells):
        cell = '<table:table-cell office:value-type="string"><text:p>{}</text:p></table:table-cell>'
        return f"<table:table-row>{''.join(map(cell.format, cells))}</table:table-row>"

    empty_rows = (
        '<table:table-row table:number-rows-repeated="999997">'
        '<table:table-cell table:number-columns-repeated="1024"/></table:table-row>'
    )
    rows = format_row(["dialogue", "text"]) + format_row(["d", "Hi"]) + empty_rows
    prefixes = ["office", "table", "text"]
    namespaces = " ".join(f'xmlns:{prefix}="{NAMESPACE}:{prefix}:1.0"' for prefix in prefixes)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr(
            "content.xml",
            f"<office:document-content {namespaces}><office:body><office:spreadsheet>"
            f'<table:table table:name="a">{rows}{format_row(last_row)}</table:table>'
            "</office:spreadsheet></office:body></office:document-content>",
        )
    return path


def test_stray_cell_in_xlsx_is_rejected_with_its_position():
    with pytest.raises(UserError, match=r"stray_cell\.xlsx, row 1048576: .*column 26.*stray cell"):
        read_texts(CASES / "stray_cell.xlsx")


def test_stray_cell_in_ods_is_rejected_and_empty_rows_are_not(tmp_path):
    assert read_texts(write_ods(tmp_path / "clean.ods", [])) == ["Hi"]
    with pytest.raises(UserError, match=r"stray\.ods, row 1000000: .*stray cell"):
        read_texts(write_ods(tmp_path / "stray.ods", [" ", " "]))


def test_distant_formatting_and_nearby_whitespace_are_ignored(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["dialogue", "text"])
    workbook.active.append(["d", "Hi"])
    workbook.active["Z500"] = " "
    workbook.active["XFD1048576"].font = Font(bold=True)
    workbook.save(tmp_path / "manifest.xlsx")
    assert read_texts(tmp_path / "manifest.xlsx") == ["Hi"]
