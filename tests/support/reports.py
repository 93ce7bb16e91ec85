"""Compiles a report's LaTeX tables and inspects its figures."""

import re
import shutil
import subprocess
import unicodedata
from itertools import combinations

import pytest


def run_command(*command, cwd=None):
    if not shutil.which(command[0]):
        pytest.skip(f"needs {command[0]}")
    result = subprocess.run(command, cwd=cwd, capture_output=True, text=True, errors="replace")
    assert result.returncode == 0, result.stdout[-2000:]
    return result.stdout


def compile_tables(sources, directory, packages="booktabs,graphicx", class_options="", passes=1):
    """Return the PDF's text, and assert that nothing exceeds the page."""
    for filename in [*(f"{name}.sty" for name in packages.split(",")), "lgrenc.def"]:
        if not run_command("sh", "-c", f"kpsewhich {filename} || true"):
            pytest.skip(f"needs LaTeX's {filename}")
    body = "\\clearpage\n".join(sources)
    preamble = rf"\documentclass[{class_options}]{{article}}\usepackage{{{packages}}}"
    (directory / "paper.tex").write_text(rf"{preamble}\begin{{document}}{body}\end{{document}}")
    for _ in range(passes):
        command = "pdflatex", "-halt-on-error", "-no-shell-escape", "paper.tex"
        log = run_command(*command, cwd=directory)
    assert not re.findall("Overfull.*|Float too large.*", log)
    text = run_command("pdftotext", "-layout", "paper.pdf", "-", cwd=directory)
    return re.sub(" +", " ", unicodedata.normalize("NFKC", text))


def read_figure_text(page, path):
    """Return an SVG's lines joined by spaces, and assert that none overlaps or is clipped."""
    page.goto(path.as_uri())
    lines = page.locator("text").evaluate_all(
        "nodes => nodes.map(node => [node.textContent, node.getBoundingClientRect().toJSON()])"
    )
    frame = page.locator("svg").bounding_box()
    for (first_text, a), (second_text, b) in combinations(lines, 2):
        overlap_width = min(a["right"], b["right"]) - max(a["left"], b["left"])
        overlap_height = min(a["bottom"], b["bottom"]) - max(a["top"], b["top"])
        assert min(overlap_width, overlap_height) < 1, (first_text, second_text)
    for text, box in lines:
        assert 0 <= box["left"] < box["right"] <= frame["width"], text
        assert -1 <= box["top"] < box["bottom"] <= frame["height"] + 1, text
    return " ".join(text for text, _ in lines)
