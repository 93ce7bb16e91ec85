"""Corrections over several rounds, made in a real browser and in the result's files."""

import re
import shutil

import pandas as pd
import pytest
from playwright.sync_api import expect

import merc
from tests.support.commands import read_directory_files, replace_in_file
from tests.support.corrections import (
    TURNS,
    kill_at_operation,
    open_page,
    read_labels,
    read_page,
    read_result,
    save_corrections,
    write_recording,
    write_transcript,
)
from tests.support.media import CASES_DIRECTORY, read_demo_frames, synthesize_voice, write_media
from tests.support.pages import download_corrections, edit_turn

pytestmark = pytest.mark.xdist_group("results")
UNCORRECTED = [(speaker, text, "") for speaker, _, _, text in TURNS]
LONG_CUE = "00:00:04.000 --> 00:00:08.000\n<v Ann>It broke again. I am so tired of it."
FIRST_YES_CUE = "00:00:02.000 --> 00:00:04.000\n<v Bob>Yes.\n\n"


class Result:
    """A predicted recording, with the commands that a user repeats."""

    def __init__(self, model, page, directory):
        self.model, self.page, self.directory = model, page, directory
        self.recording = write_recording(directory / "talk.wav")
        self.transcript = write_transcript(directory / "turns.csv")
        self.out = directory / "result"
        self.vtt, self.speakers = self.out / "transcript.vtt", self.out / "speakers.csv"
        self.rerun()

    def rerun(self):
        return self.model.predict(self.recording, transcript=self.transcript, out=self.out)

    def save(self, corrections, name="saved.csv"):
        return save_corrections(self.page, self.out, self.directory / name, corrections)

    def apply(self, corrections):
        return self.model.predict(self.save(corrections), out=self.out)

    def drop_cue_identifiers(self):
        """As subtitle editors do."""
        text = re.sub(r"(?m)^(turn-\w+|NOTE .*\n)\n", "", self.vtt.read_text())
        self.vtt.write_text(text)


@pytest.fixture
def result(text_model, page, tmp_path):
    return Result(text_model, page, tmp_path)


def test_first_command_keeps_page_corrections(result):
    result.apply({0: {"text": "Good evening.", "speaker": "Eve"}, 2: {"label": "x"}})
    expected = [("Eve", "Good evening.", ""), *UNCORRECTED[1:]]
    expected[2] = ("Ann", TURNS[2][3], "x")
    result.rerun()
    assert read_result(result.out) == expected
    result.model.predict(result.recording, out=result.out)
    assert read_result(result.out) == expected


@pytest.mark.parametrize("source", ["recording", "manifest"])
def test_edit_after_saving_stays_pending(text_model, page, tmp_path, source):
    result = Result(text_model, page, tmp_path)
    if source == "manifest":
        text_model.predict(result.transcript, out=result.out)
    saved = result.save({1: {"text": "First.", "label": "x"}})
    edit_turn(page, 1, text="Second.", label="")
    text_model.predict(saved, out=result.out)
    page.reload()
    assert read_result(result.out)[1] == ("Bob", "First.", "x")
    assert read_page(page)[1] == ("Bob", "Second.", "")
    expect(page.locator("#unsaved")).to_have_text("2 corrections, not saved")


def test_withdrawn_correction_does_not_return(result):
    first = result.save({1: {"label": "x", "text": "No."}}, "first.csv")
    result.model.predict(first, out=result.out)
    result.apply({1: {"label": "", "text": "Yes."}})
    result.page.reload()
    assert read_page(result.page) == UNCORRECTED
    assert (
        pd.read_csv(download_corrections(result.page, result.directory / "last.csv"))
        .label.isna()
        .all()
    )
    result.model.predict(first, out=result.out)
    assert read_result(result.out) == UNCORRECTED


@pytest.mark.parametrize("swap", [
    {"\nAnn,,": "\nAnn,Bob,", "\nBob,,": "\nBob,Ann,"},
    {"\nAnn,": "\nTemp,", "\nBob,": "\nAnn,", "\nTemp,": "\nBob,"},
], ids=["rename_to", "typed over"])  # fmt: skip
def test_swapped_names_are_applied_once(result, swap):
    for old, new in swap.items():
        replace_in_file(result.speakers, old, new)
    edited_table = result.speakers.read_bytes()
    expected = ["Bob", "Ann", "Bob", "Ann", "Cy"]
    assert result.rerun().speaker.tolist() == expected
    assert result.apply({0: {"label": "x"}}).speaker.tolist() == expected
    result.speakers.write_bytes(edited_table)  # the spreadsheet is still open, and saves again
    assert result.rerun().speaker.tolist() == expected


@pytest.mark.parametrize("has_identifiers", [True, False])
@pytest.mark.parametrize(("old", "new", "expected"), [
    (
        LONG_CUE,
        "00:00:04.000 --> 00:00:05.000\n<v Ann>It broke again.\n\n"
        "00:00:05.000 --> 00:00:08.000\n<v Ann>I am so tired of it.",
        {2: "y", 4: "x", 5: "x"},
    ),
    (
        LONG_CUE,
        "00:00:04.000 --> 00:00:05.000\n<v Bob>Yes.\n\n"
        "00:00:05.000 --> 00:00:08.000\n<v Ann>I am so tired of it.",
        {2: "y", 5: "x"},
    ),
    (FIRST_YES_CUE, "", {4: "x"}),
    ("00:00:02.000 --> 00:00:04.000", "00:00:02.500 --> 00:00:03.500", {2.5: "y", 4: "x"}),
    (LONG_CUE, f"00:00:03.000 --> 00:00:03.500\n<v Cy>Hm.\n\n{LONG_CUE}", {2: "y", 4: "x"}),
], ids=["split", "split between speakers", "deleted", "retimed", "inserted"])  # fmt: skip
def test_label_follows_its_speech(result, has_identifiers, old, new, expected):
    result.apply({1: {"label": "y"}, 2: {"label": "x"}})
    if not has_identifiers:
        result.drop_cue_identifiers()
    replace_in_file(result.vtt, old, new)
    for _ in range(2):
        table = result.rerun()
        assert read_labels(result.out) == expected
    assert table.id.is_unique
    assert table.id.tolist()[-2:] == ["talk_3", "talk_4"]
    assert not table.text.str.contains("turn-").any()


def test_label_follows_joined_and_shifted_turns(result):
    result.apply({3: {"label": "y"}})
    result.drop_cue_identifiers()
    shift = lambda match: f"00:00:{int(match[1]) + 6:02}"  # noqa: E731
    result.vtt.write_text(re.sub(r"00:00:(\d\d)", shift, result.vtt.read_text()))
    result.rerun()
    assert read_labels(result.out) == {14: "y"}
    replace_in_file(
        result.vtt, "14.000\n<v Ann>It broke again. I am so tired of it.", "16.000\n<v Bob>All."
    )
    replace_in_file(result.vtt, "00:00:14.000 --> 00:00:16.000\n<v Bob>Yes.\n\n", "")
    result.rerun()
    assert read_labels(result.out) == {10: "y"}


def test_turn_that_looks_like_a_speaker_label_survives_an_edit(text_model, tmp_path):
    result = Result(text_model, None, tmp_path)
    write_transcript(
        result.transcript, [("Ann", 0, 1, "Agenda:"), ("Bob", 0, 2, "Yes."), *TURNS[2:]]
    )
    result.rerun()
    replace_in_file(result.vtt, "We will fix it.", "Fixed.")
    assert result.rerun().text[[0, 4]].tolist() == ["Agenda:", "Fixed."]


def test_label_follows_a_shift_of_some_turns(result):
    result.apply({4: {"label": "y"}})
    result.drop_cue_identifiers()
    replace_in_file(result.vtt, "00:00:10.000 --> 00:00:12.000", "00:00:08.000 --> 00:00:10.000")
    replace_in_file(
        result.vtt,
        "00:00:08.000 --> 00:00:10.000\n<v Bob>",
        "00:00:07.000 --> 00:00:08.000\n<v Bob>",
    )
    result.rerun()
    assert read_result(result.out)[3:] == [("Bob", "Yes.", ""), ("Cy", "We will fix it.", "y")]


@pytest.mark.parametrize("document", ["page", "transcript.vtt", "speakers.csv"])
def test_respelled_name_renames_the_speaker(text_model, page, tmp_path, document):
    result = Result(text_model, page, tmp_path)
    write_transcript(result.transcript, [("RACHEL", *turn[1:]) for turn in TURNS])
    result.rerun()
    if document == "page":
        result.apply({1: {"speaker": "Rachel"}})
    else:
        replace_in_file(result.out / document, "RACHEL", "Rachel")
    assert set(result.rerun().speaker) == {"Rachel"}


def test_each_save_names_its_own_file(result):
    names = []
    for label in "xy":
        open_page(result.page, result.out)
        edit_turn(result.page, 0, label=label)
        with result.page.expect_download() as download:
            result.page.get_by_role("button", name="Save corrections").click()
        names.append(download.value.suggested_filename)
        expect(result.page.locator("#after-saving")).to_contain_text(f"downloaded {names[-1]}.")
    assert names[0] == "talk-corrected.csv" != names[1]


@pytest.mark.parametrize("is_original_deleted", [False, True])
def test_moved_result_saves_an_existing_path(model, page, tmp_path, is_original_deleted):
    recording = shutil.copy(CASES_DIRECTORY / "two_tracks.mkv", tmp_path / "talk.mkv")
    (tmp_path / "talk.csv").write_text("start,end,text\n0.25,3.5,Good morning.\n4,7,Terrible.\n")
    before = model.predict(recording, out=tmp_path / "result")
    (tmp_path / "archive").mkdir()
    moved = (tmp_path / "result").rename(tmp_path / "archive/moved")
    if is_original_deleted:
        recording.unlink()
    saved = save_corrections(page, moved, tmp_path / "saved.csv", {1: {"label": "x"}})
    assert set(pd.read_csv(saved).media) == {str(next(moved.glob("recording-*")))}
    after = model.predict(saved, out=moved)
    assert read_labels(moved) == {4: "x"}
    assert after.id.equals(before.id)
    assert after.pitch_hz.notna().all()
    assert (
        "original recording was not found" in " ".join(after.attrs["notes"])
    ) == is_original_deleted
    assert is_original_deleted or after.pitch_hz.equals(before.pitch_hz)
    assert not list(moved.glob("result-earlier-*"))


def test_blurred_copy_stays_and_shows_no_face(model, page, tmp_path):
    frames = read_demo_frames(0, 20)
    recording = write_media(tmp_path / "talk.mp4", frames, synthesize_voice(2), fps=10)
    (tmp_path / "talk.csv").write_text("speaker,start,end,text\nAnn,0,1.9,Hello.\n")
    out = tmp_path / "result"
    model.predict(recording, out=out)
    assert "data:image/jpeg" in (out / "report.html").read_text()
    (copy,) = out.glob("recording-*")
    blurred = write_media(
        copy, [frame * 0 for frame in frames], synthesize_voice(2), fps=10
    ).read_bytes()
    saved = save_corrections(page, out, tmp_path / "saved.csv", {0: {"label": "x"}})
    for source, directory in [(saved, out), (recording, out), (copy, out), (saved, tmp_path / "2")]:
        model.predict(source, out=directory)
        assert [path.read_bytes() for path in directory.rglob("recording-*")] == [blurred]
        assert read_labels(directory) == {0: "x"}
        assert "data:image/jpeg" not in (directory / "report.html").read_text()


def test_kill_at_any_file_operation_loses_nothing(result):
    result.apply({0: {"label": "x"}})
    saved = result.save({1: {"label": "y"}})
    replace_in_file(result.vtt, "We will fix it.", "Fixed.")
    replace_in_file(result.speakers, "\nAnn,,", "\nAnn,Bob,")
    replace_in_file(result.speakers, "\nBob,,", "\nBob,Ann,")
    backup = shutil.copytree(result.out, result.directory / "backup")
    with kill_at_operation(result.out, 10**6) as operations:
        result.model.predict(saved, out=result.out)
    expected = read_result(result.out)
    assert [expected[index] for index in (0, 1, 4)] == [
        ("Bob", "Good morning.", "x"), ("Ann", "Yes.", "y"), ("Cy", "Fixed.", ""),
    ]  # fmt: skip
    # Operations inside the staging directory all leave the result in the same state.
    kill_points = [index for index, path in enumerate(operations) if ".partial/." not in str(path)]
    assert len(kill_points) > 19
    for operation_count in kill_points:
        shutil.rmtree(result.out)
        shutil.copytree(backup, result.out)
        with kill_at_operation(result.out, operation_count):
            result.model.predict(saved, out=result.out)
        result.model.predict(saved, out=result.out)
        assert read_result(result.out) == expected, operations[operation_count]


def test_changed_source_keeps_corrections_of_unchanged_speech(result, caplog):
    result.apply({0: {"text": "Hello."}, 2: {"label": "x"}, 4: {"text": "Mine."}})
    replace_in_file(result.speakers, "\nBob,,", "\nBob,Robert,")
    changed_turns = [*TURNS[:2], ("Bob", 3.9, 4, "Oh."), ("Ann", 4.1, 8, "Broken."), *TURNS[3:]]
    changed_turns[-1] = ("Cy", 10, 12, "Theirs.")
    write_transcript(result.transcript, changed_turns)
    result.rerun()
    assert read_result(result.out) == [
        ("Ann", "Hello.", ""), ("Robert", "Yes.", ""), ("Robert", "Oh.", ""),
        ("Ann", "Broken.", "x"), ("Robert", "Yes.", ""), ("Cy", "Theirs.", ""),
    ]  # fmt: skip
    assert "text 'Mine.' at 10 s" in caplog.text
    write_transcript(result.transcript, [("Dee", 0, 12, "Something else entirely.")])
    result.rerun()
    write_transcript(result.transcript)
    assert result.rerun().text[[0, 4]].tolist() == ["Hello.", "Mine."]
    assert read_labels(result.out) == {4: "x"}


def test_manifest_in_a_new_directory_survives_the_first_command(result):
    saved = result.save({0: {"text": "Hello.", "speaker": "Eve"}, 2: {"label": "x"}})
    result.out = result.directory / "new"
    result.model.predict(saved, out=result.out)
    expected = read_result(result.out)
    assert (expected[0], expected[2][2]) == (("Eve", "Hello.", ""), "x")
    result.rerun()
    assert read_result(result.out) == expected


def test_manifest_from_another_copy_of_the_result_withdraws_nothing(result):
    other = shutil.copytree(result.out, result.directory / "colleague")
    result.apply({0: {"label": "x"}})
    result.page.evaluate("localStorage.clear()")
    for index in (1, 2):
        saved = save_corrections(result.page, other, other / "s.csv", {index: {"label": "y"}})
        result.model.predict(saved, out=other)
    result.model.predict(saved, out=result.out)
    assert read_labels(result.out) == {0: "x", 2: "y", 4: "y"}


def test_manifest_edited_in_a_spreadsheet_is_applied(result):
    saved = result.save({0: {"label": "x"}})
    result.model.predict(saved, out=result.out)
    table = pd.read_csv(saved).assign(label=["Y", "", "", "", "x"])
    table.iloc[::-1].to_csv(saved, sep=";", index=False)
    result.model.predict(result.recording, transcript=saved, out=result.out)
    assert read_labels(result.out) == {0: "y", 10: "x"}


def test_damaged_manifest_is_an_error_and_changes_no_file(result):
    saved = result.save({0: {"label": "x"}})
    table, before = pd.read_csv(saved), read_directory_files(result.out)
    for damaged_table, message in [
        (table.assign(start=[0, None, 4, 8, 10]), r"saved\.csv, row 3: start is empty"),
        (table.drop(columns="text"), r"saved\.csv lacks the column text"),
        (table.assign(page_state=table.page_state.str[:-1]), r"saved\.csv, row 2: page_state is"),
    ]:
        damaged_table.to_csv(saved, index=False)
        with pytest.raises(merc.UserError, match=message):
            result.model.predict(saved, out=result.out)
    assert read_directory_files(result.out) == before


def test_later_edit_wins_and_the_earlier_is_reported(result, caplog):
    saved = result.save({0: {"text": "From the page."}})
    edit_turn(result.page, 1, text="Never saved.")
    edit_turn(result.page, 4, label="x")
    result.page.wait_for_timeout(20)
    replace_in_file(result.vtt, "Good morning.", "From the file.")
    replace_in_file(result.vtt, FIRST_YES_CUE, FIRST_YES_CUE.replace("Yes.", "[laughs]"))
    replace_in_file(result.vtt, "00:00:10.000 --> 00:00:12.000\n<v Cy>We will fix it.", "")
    table = result.model.predict(saved, out=result.out)
    assert table.text.tolist()[:2] == ["From the file.", "[laughs]"]
    assert "text 'From the page.' at 0 s" in caplog.text
    result.page.reload()
    for description in ("text “Never saved.” at 0:02", "label “x” at 0:10"):
        expect(result.page.locator("#orphaned-edits")).to_contain_text(description)


def test_deleted_transcript_starts_over(result):
    saved = result.save({0: {"label": "x", "text": "Hello."}})
    result.model.predict(saved, out=result.out)
    result.vtt.unlink()
    result.rerun()
    result.page.reload()
    assert read_page(result.page) == read_result(result.out) == UNCORRECTED
    result.model.predict(saved, out=result.out)
    assert read_result(result.out)[0] == ("Ann", "Hello.", "x")


def test_transcript_saved_during_a_run_is_applied_by_the_next(result, monkeypatch):
    saved, predictor = result.save({0: {"label": "x"}}), result.model._predictor
    predict = predictor.predict

    def edit_and_predict(*arguments):
        replace_in_file(result.vtt, "We will fix it.", "Fixed.")
        return predict(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(predictor, "predict", edit_and_predict)
        result.model.predict(saved, out=result.out)
    assert result.rerun().text[4] == "Fixed."
    assert read_labels(result.out) == {0: "x"}


def test_configured_names_apply_once_to_corrected_turns(result):
    saved = result.save({0: {"label": "x"}})
    settings = {"data.modalities": ["text"], "speakers.names": {"Ann": "Bob", "Bob": "Ann"}}
    swapping_model = merc.load(result.model._predictor.bundle_directory, settings)
    for source in (saved, saved, result.recording):
        table = swapping_model.predict(source, out=result.out)
        assert table.speaker.tolist() == ["Bob", "Ann", "Bob", "Ann", "Cy"]


@pytest.mark.parametrize(("name", "old", "new", "message"), [
    ("transcript.vtt", "--> 00:00:04.000", "--> 00:00:01.000", r"vtt, row 10: the cue ends at 1 s"),
    ("speakers.csv", "\nCy,", "\nAnn,,1\r\nCy,", r"csv, row 4: the speaker 'Ann' has two rows"),
    ("corrections.json", '"start": 2.0', '"start": "two"', r"json is damaged.*start"),
])  # fmt: skip
def test_invalid_edit_is_an_error_and_changes_no_file(
    text_model, tmp_path, name, old, new, message
):
    result = Result(text_model, None, tmp_path)
    replace_in_file(result.out / name, old, new)
    before = read_directory_files(result.out)
    with pytest.raises(merc.UserError, match=message):
        result.rerun()
    assert read_directory_files(result.out) == before
