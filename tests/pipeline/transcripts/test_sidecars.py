"""Selecting the sidecar file that is a recording's transcript."""

import io

import openpyxl
import pytest

from merc.errors import UserError
from tests.support.media import CASES_DIRECTORY

ZOOM = "GMT20260105-090000_Recording"
ZOOM_VTT = (CASES_DIRECTORY / f"{ZOOM}.transcript.vtt").read_bytes()
OPENFACE = "frame, face_id, timestamp, confidence, success, AU01_r\n1, 0, 0.000, 0.98, 1, 0.2\n"
JSON = '[{"start": 1, "end": 2, "text": "Hi"}]'


@pytest.mark.parametrize(("media_suffix", "transcript_suffix"), [
    (".m4a", ".transcript.vtt"),
    ("_640x360.mp4", ".transcript.vtt"),
    ("_gallery_1920x1080.mp4", ".transcript.vtt"),
    ("_gvo_1280x720.mp4", ".cc.vtt"),
    ("_avo_640x360.mp4", ".vtt"),
    ("_as_1600x900 (1).mp4", ".transcript (1).vtt"),
    (".cutfile.20260106101010123_640x360.mp4", ".cutfile.20260106101010123.transcript.vtt"),
    (".mp3", "_otter_ai.txt"),
])  # fmt: skip
def test_exported_names_are_found(load_transcript, media_suffix, transcript_suffix):
    transcript = load_transcript({ZOOM + transcript_suffix: ZOOM_VTT}, ZOOM + media_suffix)
    assert transcript.source == ZOOM + transcript_suffix
    assert [turn.speaker for turn in transcript.turns] == ["Nora Lind", "Owen Lind"] * 3


def test_zooms_transcript_is_preferred_to_its_captions(load_transcript):
    files = {f"{ZOOM}.cc.vtt": ZOOM_VTT, f"{ZOOM}.transcript.vtt": ZOOM_VTT}
    assert load_transcript(files, f"{ZOOM}.m4a").source == f"{ZOOM}.transcript.vtt"


@pytest.mark.parametrize("suffix", [" (1).m4a", ".cutfile.20260106101010123_640x360.mp4"])
def test_a_transcript_of_another_part_or_cut_is_not_used(load_transcript, suffix):
    with pytest.raises(UserError, match="no_whisper"):
        load_transcript({f"{ZOOM}.transcript.vtt": ZOOM_VTT}, ZOOM + suffix)


def build_workbook(rows):
    workbook = openpyxl.Workbook()
    content = io.BytesIO()
    for row in rows:
        workbook.active.append(row)
    workbook.save(content)
    return content.getvalue()


@pytest.mark.parametrize(("name", "content"), [
    ("talk.csv", OPENFACE),
    ("talk.csv", OPENFACE + "1" * 20_000_000),
    ("talk.csv", "file,start,end,F0_mean\ntalk.wav,0,1,120\n"),
    ("talk.csv", "Größe;Alter\n1;2\n".encode("cp1252")),
    ("talk.tsv", ""),
    ("talk.xlsx", build_workbook([["participant", "age"], [1, 30]])),
], ids=["openface", "large", "opensmile", "cp1252", "empty", "workbook"])  # fmt: skip
def test_a_table_that_is_not_a_transcript_is_skipped(load_transcript, name, content):
    transcript = load_transcript({name: content, "talk.json": JSON})
    assert transcript.source == "talk.json"
    assert transcript.warnings[0].startswith(f"Skipped: {name} is not a transcript")


def test_whisper_is_the_fallback_after_a_skipped_table(load_transcript, caplog):
    with pytest.raises(UserError, match="no_whisper"):
        load_transcript({"talk.csv": OPENFACE})
    assert "talk.csv is not a transcript" in caplog.text


@pytest.mark.parametrize(("name", "content", "message"), [
    ("talk.csv", "start,end,text\nsoon,2,Hi\n", "row 2: start is 'soon'"),
    ("talk.csv", "Begin Time,End Time,Text\n1,2,Hi\n", "has the column start"),
    ("talk.csv", "start;text\n1;Café\n".encode("cp1252"), "row 2: this is not UTF-8"),
    ("talk.xlsx", build_workbook([["speaker", "text"], ["Ann", "Hi"]]), "has the column start"),
], ids=["time", "column", "encoding", "workbook"])  # fmt: skip
def test_a_transcript_table_with_an_error_fails(load_transcript, name, content, message):
    with pytest.raises(UserError, match=f"{name}.*{message}"):
        load_transcript({name: content, "talk.json": JSON})
