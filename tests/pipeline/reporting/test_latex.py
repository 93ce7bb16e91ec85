"""Compiles LaTeX tables with pdfLaTeX and reads the PDF's text."""

import re
import string

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from merc.reporting.latex import format_latex
from merc.reporting.table import Table, format_mean_std
from tests.support.reports import compile_tables

SCORE = format_mean_std(np.array([-61.0, -83]))


def compile_with_declared_packages(table, directory):
    source = format_latex(table, None)
    declaration = re.match(r"% Requires \\usepackage\{(.*)\}", source)
    return compile_tables([source], directory, declaration[1] if declaration else "booktabs")


def test_accented_greek_and_latin_print_as_letters(tmp_path):
    names = ["θυμός", "Χαρά", "έκπληξη", "Ärger", "colère"]
    table = Table("θυμός", "λύπη", "", ["label", "F1"], [[name, SCORE] for name in names])
    text = compile_with_declared_packages(table, tmp_path).replace(" ", "")
    assert [name for name in [*names, "λύπη"] if name not in text] == []


def test_markup_prints_as_text(tmp_path):
    names = ["[a]", "*b", r"\input{c}", "d--e", "<f>|", "50% & #1 $g$", '"h"', "i-j"]
    table = Table("t", r"\bad] {x", "100% sure", ["[label]"], [[name] for name in names])
    text = compile_with_declared_packages(table, tmp_path)
    expected = [*names, r"\bad] {x", "100% sure", "[label]"]
    assert [name for name in expected if name not in text] == []


def test_table_without_greek_names_requires_no_greek_package():
    source = format_latex(Table("t", "Title", "Δ is a difference.", ["dev Δ"], [[SCORE]]), None)
    assert source.splitlines()[0] == r"% Requires \usepackage{booktabs,graphicx}"


@pytest.mark.parametrize(("row_count", "column_count"), [(60, 14), (100, 12), (1000, 3)])
def test_large_table_is_one_table_with_every_row(tmp_path, row_count, column_count):
    rows = [[f"row{index}", *[SCORE] * column_count] for index in range(row_count)]
    header = ["name", *["dev weighted F1"] * column_count]
    table = Table("t", "Title", "Method.", header, rows)
    text = compile_with_declared_packages(table, tmp_path)
    assert re.findall(r"row\d+", text) == [row[0] for row in rows]
    assert text.count("72.00") == row_count * column_count
    source = format_latex(table, None)
    assert len(re.findall(r"\\begin\{(long)?table", source)) == 1
    assert source.count(r"\label{tab:t}") == 1


ALPHABET = string.printable + "\0\u200b\u00a0éñßøŁčőΐώΩΔ±−×→≤≥…–—‘’“”°"


@settings(max_examples=8)
@given(st.lists(st.text(ALPHABET, max_size=60), min_size=1, max_size=30), st.integers(1, 12))
def test_arbitrary_text_compiles_and_fits(tmp_path_factory, names, column_count):
    rows = [[name, *[SCORE] * column_count, name] for name in names]
    header = ["name", *(names[index % len(names)] for index in range(column_count)), "note"]
    table = Table("t", "Title", " ".join(names[-1]), header, rows)
    text = compile_with_declared_packages(table, tmp_path_factory.mktemp("latex"))
    assert text.count("72.00") == len(names) * column_count
