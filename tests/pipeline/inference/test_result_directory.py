"""A rerun preserves the user's files in a result directory, and each turn's attributes."""

import shutil

import numpy as np
import pandas as pd
import pytest

import merc
from tests.support.commands import call_cli, read_directory_files, replace_in_file
from tests.support.media import (
    DEMO_DIRECTORY,
    REPOSITORY_ROOT,
    read_demo_frames,
    synthesize_voice,
    write_media,
    write_talking_clip,
)

pytestmark = pytest.mark.xdist_group("results")

TURNS = """id,speaker,start,end,text,face_region
q1,Ann,0,0.9,How are you?,left
a1,Bob,1,1.9,Fine.,right
"""


@pytest.fixture
def talk(tmp_path):
    """Two people side by side."""
    frames = [
        np.hstack(pair)
        for pair in zip(read_demo_frames(0, 20), read_demo_frames(7, 20), strict=True)
    ]
    (tmp_path / "talk.csv").write_text(TURNS)
    return write_media(tmp_path / "talk.mp4", frames, synthesize_voice(2), fps=10)


def test_rerun_backs_up_edited_predictions(model, talk, tmp_path, caplog):
    model.predict(talk, out=(out := tmp_path / "out"))
    pd.read_csv(out / "predictions.csv").assign(mine=[1, 2]).to_csv(out / "predictions.csv")
    model.predict(talk, out=out)
    assert "predictions-kept-1.csv" in caplog.text
    assert pd.read_csv(out / "predictions-kept-1.csv").mine.tolist() == [1, 2]


def test_other_recording_moves_previous_result_to_backup(model, talk, tmp_path):
    model.predict(talk, out=(out := tmp_path / "out"))
    replace_in_file(out / "transcript.vtt", "Fine.", "Awful.")
    before = read_directory_files(out)
    assert talk.read_bytes() in before.values()
    result = model.predict(write_talking_clip(talk, 3, seconds=2), out=out)
    assert result.text.tolist() == ["How are you?", "Fine."]
    assert read_directory_files(out / "result-earlier-1") == before


@pytest.mark.parametrize("is_linked", [False, True], ids=["new", "as released"])
def test_overwriting_media_copy_preserves_original(model, talk, tmp_path, is_linked):
    original = talk.read_bytes()
    model.predict(talk, out=(out := tmp_path / "out"))
    (copy,) = out.glob("recording-*")
    if is_linked:
        copy.unlink()
        copy.hardlink_to(talk)
        model.predict(talk, out=out)
    copy.write_bytes(b"blurred")
    assert talk.read_bytes() == original
    model.predict(talk, out=out)
    assert copy.read_bytes() == b"blurred"


@pytest.mark.parametrize("is_named", [True, False], ids=["--transcript", "beside it"])
def test_rerun_applies_correction_and_preserves_ids_and_faces(model, talk, tmp_path, is_named):
    options = {
        "out": tmp_path / "out",
        "transcript": talk.with_suffix(".csv") if is_named else None,
    }
    first = model.predict(talk, **options)
    assert first.face_neutral[0] != first.face_neutral[1]
    replace_in_file(tmp_path / "out/transcript.vtt", "Fine.", "Awful.")
    for _ in range(2):
        result = model.predict(talk, **options)
        assert result.text.tolist() == ["How are you?", "Awful."]
        same = ["id", "speaker", "start", "end", "face_confidence", "face_neutral"]
        pd.testing.assert_frame_equal(result[same], first[same])


def test_reassigned_turn_takes_new_speakers_face_region(model, talk, tmp_path):
    model.predict(talk, out=tmp_path / "out")
    replace_in_file(tmp_path / "out/transcript.vtt", "<v Bob>", "<v Ann>")
    corrected = model.predict(talk, out=tmp_path / "out")
    replace_in_file(talk.with_suffix(".csv"), "Bob,1,1.9,Fine.,right", "Ann,1,1.9,Fine.,left")
    pd.testing.assert_frame_equal(corrected, model.predict(talk))


def test_edited_transcript_of_version_1_result_is_applied(model, tmp_path):
    stored = REPOSITORY_ROOT / "tests/pipeline/artifacts/version_1/result"
    out = shutil.copytree(stored, tmp_path / "out")
    result = model.predict(DEMO_DIRECTORY / "videos/bakery.mp4", out=out)
    assert result.text.tolist() == ["Good morning.", "This line is corrected."]
    assert (out / "transcript.vtt").read_bytes() == (stored / "transcript.vtt").read_bytes()


@pytest.mark.parametrize(("name", "content"), [
    ("one.csv", TURNS),
    ("one.csv", "start,end,text,media\n0,1,Hello,calls/a.mp4\n"),
    ("one.stm", "a 1 Ann 0 1 Hello\n"),
])  # fmt: skip
def test_single_recording_transcript_is_rejected_for_directory(model, tmp_path, name, content):
    for variant, stem in enumerate("ab"):
        write_talking_clip(tmp_path / f"calls/{stem}.mp4", variant)
    (transcript := tmp_path / name).write_text(content)
    with pytest.raises(merc.UserError, match=rf"{name} .*(b\.mp4|a\.mp4|no line for b)"):
        model.predict(tmp_path / "calls", transcript=transcript, out=tmp_path / "out")
    assert not (tmp_path / "out/b.mp4/predictions.csv").exists()
    with pytest.raises(merc.UserError, match=name):
        call_cli(
            "transcribe", tmp_path / "calls", "--transcript", transcript, "--out", tmp_path / "c"
        )


@pytest.mark.parametrize(("dialogues", "has_player"), [
    (["talk part 1", "talk part 2"], True), (["one scene", "another"], False),
])  # fmt: skip
def test_saved_manifest_has_player_only_for_one_conversation(model, talk, dialogues, has_player):
    rows = pd.read_csv(talk.with_suffix(".csv"))
    rows = rows.assign(dialogue=dialogues, media=talk, label=["X", ""], model_label="y")
    rows.to_csv(saved := talk.with_name("saved.csv"), index=False)
    result = model.predict(saved, out=(out := talk.parent / "out"))
    assert result.corrected_label.dropna().tolist() == ["x"]
    assert any(out.glob("recording-*")) == has_player


def test_result_files_contain_no_absolute_path(model, talk, tmp_path):
    (tmp_path / "bad.mp4").write_text("not a video")
    with pytest.raises(merc.UserError, match=r"bad\.mp4"):
        model.predict(tmp_path, out=tmp_path / "out")
    files = read_directory_files(tmp_path / "out")
    assert b"bad.mp4" in files["report.html"]
    assert [name for name, content in files.items() if bytes(tmp_path.parent) in content] == []


@pytest.mark.parametrize("invalid_call", [
    lambda model: model.predict(None),
    lambda model: model.predict(3),
    lambda model: model.predict(["a.mp4", "b.mp4"]),
    lambda model: model.predict(["Hi", 3]),
    lambda model: merc.load(None, 3),
    lambda model: model.predict(pd.DataFrame({"media": ["a\0"]})),
    lambda model: model.predict({"text": ["Hi"]}),
    lambda model: model.predict("a.mp4", transcript=pd.DataFrame()),
    lambda model: model.predict(pd.DataFrame({"text": ["Hi"]}), out=True),
    lambda model: model.predict(DEMO_DIRECTORY / "videos/bakery.mp4", speakers="nowhere.rttm"),
    lambda model: merc.load({"device": "cpu"}),
    lambda model: merc.load(None, ["device"]),
    lambda model: merc.load(None, {"workers": {(1, 2): 3}}),
    lambda model: merc.load(None, {"data.corpus": ["meld"], "device": 3}),
])  # fmt: skip
def test_invalid_api_argument_raises_user_error(model, invalid_call):
    with pytest.raises(merc.UserError):
        invalid_call(model)
