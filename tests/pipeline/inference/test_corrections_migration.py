"""Results, saved manifests and browser storage that merc 0.4.0 wrote."""

import json
import shutil
from pathlib import Path

import pytest

from tests.support.corrections import (
    TURNS,
    open_page,
    read_labels,
    read_page,
    read_result,
    write_recording,
    write_transcript,
)

pytestmark = pytest.mark.xdist_group("results")
STORED = Path(__file__).with_name("results_0_4_0")
# 0.4.0's own output for `all_three`, which has corrections from the page and both files.
ALL_THREE_ROWS = [
    ("Ann", "Good evening.", "neutral"),
    ("Robert", "Yes.", ""),
    ("Ann", TURNS[2][3], "anger"),
    ("Robert", "Yes, sure.", "joy"),
    ("Cy", "We will fix it.", ""),
]


def restore_result(name, directory):
    out = shutil.copytree(STORED / name, directory / "result")
    write_recording(out / json.loads((out / "run.json").read_text())["media"])
    return write_recording(directory / "talk.wav"), write_transcript(directory / "turns.csv"), out


@pytest.mark.parametrize("is_transcript_named", [True, False])
def test_result_opens_with_all_corrections(text_model, tmp_path, is_transcript_named):
    recording, transcript, out = restore_result("all_three", tmp_path)
    for named_transcript in (transcript if is_transcript_named else None, transcript, None):
        text_model.predict(recording, transcript=named_transcript, out=out)
        assert read_result(out) == ALL_THREE_ROWS


@pytest.mark.parametrize("is_transcript_named", [True, False])
def test_swap_stays_and_unread_edits_are_applied(text_model, tmp_path, is_transcript_named):
    recording, transcript, out = restore_result("swapped", tmp_path)
    for named_transcript in (transcript if is_transcript_named else None, transcript):
        table = text_model.predict(recording, transcript=named_transcript, out=out)
        assert table.speaker.tolist() == ["Bob", "Ann", "Bob", "Ann", "Cyrus"]
        assert table.text[4] == "We will fix it today."


@pytest.mark.parametrize("output_name", ["result", "new"])
def test_saved_manifest_is_applied(text_model, tmp_path, output_name):
    recording, transcript, _ = restore_result("all_three", tmp_path)
    out = tmp_path / output_name
    text_model.predict(shutil.copy(STORED / "talk-corrected.csv", tmp_path), out=out)
    assert read_labels(out) == {4: "anger", 8: "joy", 10: "sadness"}
    text_model.predict(recording, transcript=transcript, out=out)
    assert read_labels(out) == {4: "anger", 8: "joy", 10: "sadness"}
    assert [row[:2] for row in read_result(out)] == [row[:2] for row in ALL_THREE_ROWS]
    assert not list(out.glob("result-earlier-*"))


def test_unsaved_edits_in_the_browser_stay_pending(text_model, page, tmp_path):
    recording, _, out = restore_result("all_three", tmp_path)
    text_model.predict(recording, out=out)
    open_page(page, out)
    items = json.loads((STORED / "local_storage.json").read_text())
    page.evaluate("items => Object.assign(localStorage, items)", items)
    for _ in range(2):
        page.reload()
        assert read_page(page)[:2] == [
            ("Ann", "Good evening.", ""),
            ("Robert", "Typed, never saved.", ""),
        ]
