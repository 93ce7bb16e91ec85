"""A small recording, and the ways in which a user corrects its result."""

import csv
import os
import wave
from contextlib import contextmanager, suppress

import pandas as pd
import pytest

from tests.support.pages import download_corrections, edit_turn

TURNS = [
    ("Ann", 0, 2, "Good morning."),
    ("Bob", 2, 4, "Yes."),
    ("Ann", 4, 8, "It broke again. I am so tired of it."),
    ("Bob", 8, 10, "Yes."),
    ("Cy", 10, 12, "We will fix it."),
]


def write_recording(path, sample=0):
    """Write 12 s of one sample value, so that the file's hash is the same on every machine."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with wave.open(os.fspath(path), "wb") as file:
        file.setparams((1, 2, 8000, 0, "NONE", ""))
        file.writeframes(bytes([sample, 0]) * 12 * 8000)
    return path


def write_transcript(path, turns=TURNS):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([("speaker", "start", "end", "text"), *turns])
    return path


def read_result(directory):
    """Return (speaker, text, corrected_label) for each row of predictions.csv."""
    table = pd.read_csv(directory / "predictions.csv", keep_default_na=False, dtype=str)
    return list(zip(table.speaker, table.text, table.corrected_label, strict=True))


def read_labels(directory):
    """Return the corrected labels in predictions.csv, by start time."""
    table = pd.read_csv(directory / "predictions.csv").dropna(subset="corrected_label")
    return dict(zip(table.start, table.corrected_label, strict=True))


def open_page(page, directory):
    page.goto((directory / "report.html").as_uri())


def read_page(page):
    """Return (speaker, text, corrected_label) for each turn that the page shows."""
    rows = page.locator(".turn").evaluate_all(
        """rows => rows.map(row => [".speaker > :first-child", ".text", ".emotion.corrected b"]
            .map(selector => row.querySelector(selector)?.textContent ?? ""))"""
    )
    return [tuple(row) for row in rows]


def save_corrections(page, directory, path, corrections):
    """Open a result's page, apply `corrections` by turn index, and save the manifest."""
    open_page(page, directory)
    for index, fields in corrections.items():
        edit_turn(page, index, **fields)
    return download_corrections(page, path)


class Killed(BaseException):
    pass


@contextmanager
def kill_at_operation(directory, operation_count):
    """Fail every rename and deletion in `directory` after the first `operation_count`.

    No cleanup succeeds either, so the files are as a killed process leaves them. Yields a list
    that has an entry for each attempted operation.
    """
    operations = []

    def wrap(function):
        def call(path, *args, **kwargs):
            if os.fspath(path).startswith(os.fspath(directory)):
                operations.append(path)
                if len(operations) > operation_count:
                    raise Killed
            return function(path, *args, **kwargs)

        return call

    with pytest.MonkeyPatch.context() as patch, suppress(Killed):
        for name in ("rename", "replace", "unlink", "rmdir"):
            patch.setattr(os, name, wrap(getattr(os, name)))
        yield operations
