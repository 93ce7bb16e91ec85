"""`merc predict` and `merc transcribe` on a directory of recordings."""

import os
import shutil

import pandas as pd
import pytest
from playwright.sync_api import expect

import merc
from tests.support.commands import call_cli, replace_in_file
from tests.support.corrections import (
    TURNS,
    kill_at_operation,
    read_labels,
    save_corrections,
    write_recording,
    write_transcript,
)
from tests.support.media import write_talking_clip

pytestmark = pytest.mark.xdist_group("results")


def write_calls(directory, names):
    for sample, name in enumerate(names):
        write_transcript(write_recording(directory / name, sample).with_suffix(".csv"))
    return directory


def read_joint_table(out):
    return pd.read_csv(out / "predictions.csv")


@pytest.mark.parametrize("output_name", ["result", "result/may/b.wav"])
def test_one_recordings_corrections_update_the_index(text_model, page, tmp_path, output_name):
    calls, out = write_calls(tmp_path / "calls", ["a.wav", "may/b.wav"]), tmp_path / "result"
    (calls / "bad.mp4").write_text("not a video")
    with pytest.raises(merc.UserError, match="2 recordings are done, and 1 is not"):
        text_model.predict(calls, out=out)
    before = read_joint_table(out)
    corrections = {0: {"label": "x", "speaker": "Eve"}}
    saved = save_corrections(page, out / "may/b.wav", tmp_path / "saved.csv", corrections)
    text_model.predict(saved, out=tmp_path / output_name)
    replace_in_file(out / "may/b.wav/transcript.vtt", "We will fix it.", "Fixed.")
    text_model.predict(calls / "may/b.wav", out=tmp_path / output_name)

    after = read_joint_table(out)
    assert after.corrected_label.dropna().to_dict() == {5: "x"}
    assert after.text[9] == "Fixed."
    pd.testing.assert_frame_equal(after[:5], before[:5], check_dtype=False)
    assert after.id.equals(before.id)
    page.reload()
    expect(page.locator(".emotion.corrected")).to_have_count(1)
    page.get_by_role("link", name="All recordings").click()
    expect(page.locator("#recordings tbody td:nth-child(2)")).to_have_text(["3", "4"])
    expect(page.locator("#failed")).to_contain_text("bad.mp4")
    page.get_by_role("link", name="may/b.wav").click()
    expect(page.locator(".turn")).to_have_count(len(TURNS))


def test_joined_manifests_update_each_recording(text_model, page, tmp_path):
    calls, out = write_calls(tmp_path / "calls", ["a.wav", "b.wav", "c.wav"]), tmp_path / "result"
    text_model.predict(calls, out=out)
    joined = b""
    for name, label in (("a.wav", "x"), ("c.wav", "y")):
        saved = save_corrections(page, out / name, tmp_path / "saved.csv", {1: {"label": label}})
        joined += saved.read_bytes()
    saved.write_bytes(joined)
    text_model.predict(saved, out=out)
    assert read_joint_table(out).corrected_label.dropna().to_dict() == {1: "x", 11: "y"}
    with pytest.raises(merc.UserError, match=r"is the result for a\.wav in the index"):
        text_model.predict(calls / "b.wav", out=out / "a.wav")


def test_index_is_recognized_after_a_kill(text_model, page, tmp_path):
    calls, out = write_calls(tmp_path / "calls", ["a.wav", "b.wav"]), tmp_path / "result"
    text_model.predict(calls, out=out)
    saved = save_corrections(page, out / "a.wav", tmp_path / "saved.csv", {1: {"label": "x"}})
    with kill_at_operation(out, 10**6) as operations:
        text_model.predict(saved, out=out)
    for operation_count in range(len(operations) - 9, len(operations)):
        with kill_at_operation(out, operation_count):
            text_model.predict(saved, out=out)
        text_model.predict(saved, out=out)
        assert len(read_joint_table(out)) == 2 * len(TURNS)


def test_subdirectories_are_read_and_other_files_are_reported(text_model, tmp_path):
    calls = write_calls(
        tmp_path / "calls", ["a.wav", "may/a.wav", "may/week 1/a.wav", ".git/a.wav"]
    )
    (calls / "may/loop").symlink_to(calls)
    (calls / "may/interview.xyz").touch()
    text_model.predict(calls / "a.wav", out=calls / "earlier result")
    for _ in range(2):
        table = text_model.predict(calls, out=calls / "result")
    assert table.recording.unique().tolist() == ["a.wav", "may/a.wav", "may/week 1/a.wav"]
    assert table.id.is_unique
    assert "Skipped 1 file without a recording's suffix: may/interview.xyz." in table.attrs["notes"]
    call_cli("transcribe", calls, "--out", tmp_path / "manifest.csv")
    assert pd.read_csv(tmp_path / "manifest.csv").id.equals(table.id)


def test_recordings_with_one_stem_have_distinct_ids_and_corrections(text_model, page, tmp_path):
    calls, out = write_calls(tmp_path / "calls", ["call.wav", "other.wav"]), tmp_path / "result"
    shutil.copy(calls / "call.wav", calls / "call.mp3")  # the same content, too
    table = text_model.predict(calls, out=out)
    assert table.id[::5].tolist() == ["call.mp3_0", "call.wav_0", "other_0"]
    saved = save_corrections(page, out / "call.wav", tmp_path / "saved.csv", {0: {"label": "x"}})
    page.goto((out / "call.mp3/report.html").as_uri())
    expect(page.locator(".turn")).to_have_count(len(TURNS))
    expect(page.locator(".emotion.corrected")).to_have_count(0)
    text_model.predict(saved, out=out)
    assert (read_labels(out / "call.mp3"), read_labels(out / "call.wav")) == ({}, {0: "x"})
    assert read_joint_table(out).id.equals(table.id)


def test_names_that_are_not_utf8_are_predicted(model, page, tmp_path):
    calls, out = tmp_path / os.fsdecode(b"entrevues \xe9t\xe9"), tmp_path / "result"
    recording = calls / os.fsdecode(b"caf\xe9.mp4")
    calls.mkdir()
    write_talking_clip(tmp_path / "clip.mp4", 0).rename(recording)
    recording.with_suffix(".srt").write_text("1\n00:00:00,000 --> 00:00:00,900\nANN: Hello.\n")
    (calls / os.fsdecode(b"d\xe9fect.wav")).write_text("not a recording")
    with pytest.raises(merc.UserError, match=r"1 recording is done.*d%E9fect\.wav"):
        model.predict(calls, out=out)
    row = read_joint_table(out).iloc[0]
    assert (row.recording, row.audio_status, row.face_status) == ("caf%E9.mp4", "ok", "ok")
    saved = save_corrections(page, out / row.recording, tmp_path / "s.csv", {0: {"label": "x"}})
    model.predict(saved, out=out)
    assert read_labels(out) == {0: "x"}
    with pytest.raises(merc.UserError, match=r"caf%E9\.mp4 is not UTF-8"):
        call_cli("transcribe", calls, "--out", tmp_path / "manifest.csv")
