"""What the timeline page and the index display: layout on a phone, notes and percentages."""

import logging
import re
from decimal import ROUND_HALF_UP, Decimal
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import soundfile
from playwright.sync_api import expect

import merc
from merc.artifacts.features import Status
from merc.config.resolved import load_params
from merc.training.trained import TrainedModel
from tests.support.extraction import write_extract_directory, write_manifest
from tests.support.media import synthesize_voice, write_talking_clip
from tests.support.pages import PHONE_VIEWPORT, has_horizontal_overflow

pytestmark = pytest.mark.xdist_group("timeline_display")
LABELS = ["anger", "fear", "joy", "neutral", "sadness"]
# 0.504960 and 0.124951 round up only if rounded twice. 100 * 0.145 is below 14.5 in binary.
PROBABILITIES = [0.50496, 0.145, 0.124951, 0.120089, 0.105]
PREDICTED_INDICES = [0, 0, 0, 0, 1, 1, 2, 3, 4, 4]
EXPECTED_MIX = "anger 40%, fear 20%, sadness 20%, joy 10%, neutral 10%"
SAMPLE_RATE = 16_000


@pytest.fixture(scope="module")
def model(tmp_path_factory, tiny_roberta):
    """A model of five emotions that reads text and prosody."""
    directory = tmp_path_factory.mktemp("five_emotions")
    rows = []
    for index, label in enumerate(2 * LABELS):
        split, path = "train" if index < len(LABELS) else "dev", directory / f"{index}.wav"
        soundfile.write(path, synthesize_voice(0.5, pitch=110 + 9 * index), SAMPLE_RATE)
        row = {"dialogue": split, "text": f"{label} {split}", "label": label, "split": split}
        rows.append(row | {"media": path})
    settings = [f"text.model={tiny_roberta}", "audio.extractor=prosody", "face.detector=cascade"]
    corpus = [f"data.root={write_manifest(directory / 'm.csv', rows)}", "train.epochs=1"]
    params = load_params([*settings, *corpus, "data.modalities=[text,audio]"], None)
    write_extract_directory(params, directory / "features")
    merc.train(directory / "features", directory / "runs", models="mlp", seeds=1, settings=params)
    return merc.load(directory / "runs", [*settings, "speech.language=en"])


@pytest.fixture(scope="module")
def result_directory(tmp_path_factory, model):
    """The result for a video and an audio file, each with ten turns of known probabilities."""
    directory = tmp_path_factory.mktemp("recordings")
    write_talking_clip(directory / "video.mp4", seconds=3)
    soundfile.write(directory / "audio.wav", synthesize_voice(3), SAMPLE_RATE)
    turns = [
        {"speaker": "Ann", "start": n / 4, "end": (n + 1) / 4, "text": f"This is line {n}."}
        for n in range(len(PREDICTED_INDICES))
    ]
    for name in ("video", "audio"):
        pd.DataFrame(turns).to_csv(directory / f"{name}.csv", index=False)
    probabilities = np.stack([np.roll(PROBABILITIES, index) for index in PREDICTED_INDICES])
    output_directory = tmp_path_factory.mktemp("result")
    with mock.patch.object(TrainedModel, "predict_probabilities", return_value=probabilities):
        model.predict(directory, out=output_directory)
    return output_directory


def open_on_phone(page, directory):
    page.set_viewport_size(PHONE_VIEWPORT)
    page.goto((directory / "report.html").as_uri())


def tap(page, locator):
    box = locator.bounding_box()
    point = {"x": box["x"] + box["width"] / 2, "y": box["y"] + box["height"] / 2}
    session = page.context.new_cdp_session(page)
    session.send("Input.dispatchTouchEvent", {"type": "touchStart", "touchPoints": [point]})
    session.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})


def parse_percentages(text):
    return {label: int(value) for label, value in re.findall(r"(\w+) (\d+)%", text)}


def read_expected_percentages(directory, row_index):
    row = pd.read_csv(directory / "predictions.csv", dtype=str).iloc[row_index]
    return {
        label: int((100 * Decimal(row[f"p_{label}"])).quantize(1, ROUND_HALF_UP))
        for label in LABELS
    }


@pytest.mark.parametrize(("name", "turn_count"), [("video.mp4", 3), ("audio.wav", 5)])
def test_phone_shows_several_whole_turns(page, result_directory, name, turn_count):
    open_on_phone(page, result_directory / name)
    expect(page.locator("#player")).to_be_in_viewport(ratio=1)
    for index in range(turn_count):
        expect(page.locator(".turn").nth(index)).to_be_in_viewport(ratio=0.99)
    assert not has_horizontal_overflow(page)


@pytest.mark.parametrize("name", ["video.mp4", "audio.wav"])
def test_phone_shows_the_editor_with_its_turn_and_the_next(page, result_directory, name):
    open_on_phone(page, result_directory / name)
    page.get_by_role("button", name="Correct", exact=True).first.click()
    expect(page.locator("#editor")).to_be_in_viewport(ratio=0.99)
    for index in range(2):
        expect(page.locator(".turn").nth(index)).to_be_in_viewport(ratio=0.99)


def test_phone_shows_the_overview_on_request_until_the_editor_opens(page, result_directory):
    open_on_phone(page, result_directory / "video.mp4")
    expect(page.locator("#speakers")).to_be_hidden()
    tap(page, page.get_by_label("Overview"))
    expect(page.locator("#speakers")).to_be_in_viewport(ratio=0.99)
    page.locator(".speaker-lane i").last.click()
    expect(page.locator(".turn").first).not_to_be_in_viewport()
    page.locator(".turn[aria-current] .correct").click()
    expect(page.get_by_label("Overview")).not_to_be_checked()
    expect(page.locator(".turn.editing")).to_be_in_viewport(ratio=0.99)


def test_phone_in_landscape_shows_two_whole_turns(page, result_directory):
    page.set_viewport_size({"width": 844, "height": 390})
    page.goto((result_directory / "video.mp4/report.html").as_uri())
    expect(page.locator(".turn").nth(1)).to_be_in_viewport(ratio=0.99)
    assert not has_horizontal_overflow(page)


def test_percentages_are_the_csv_values_rounded_once(page, result_directory):
    page.goto((result_directory / "audio.wav/report.html").as_uri())
    expected = read_expected_percentages(result_directory / "audio.wav", 0)
    assert list(expected.values()) == [50, 15, 12, 12, 11]
    displayed = parse_percentages(page.locator(".emotion").first.inner_text())
    assert displayed == {label: expected[label] for label in LABELS[:3]}


@pytest.mark.parametrize(
    ("path", "selector"), [("audio.wav", "#speakers tbody td"), ("", "#recordings tbody td")]
)
def test_every_emotion_of_a_speaker_or_recording_is_text(page, result_directory, path, selector):
    page.goto((result_directory / path / "report.html").as_uri())
    assert page.locator(selector).last.inner_text().strip() == EXPECTED_MIX


def test_index_fits_a_phone(page, result_directory):
    open_on_phone(page, result_directory)
    expect(page.get_by_text(EXPECTED_MIX).last).to_be_in_viewport(ratio=0.99)
    assert not has_horizontal_overflow(page)


def test_all_probabilities_of_a_turn_are_reachable_by_keyboard(page, result_directory):
    page.goto((result_directory / "audio.wav/report.html").as_uri())
    page.locator(".turn").first.focus()
    for key in ("End", "Tab", "Tab", "Tab", "Enter"):
        page.keyboard.press(key)
    emotion = page.locator(".emotion").last
    expected = read_expected_percentages(result_directory / "audio.wav", -1)
    assert parse_percentages(emotion.inner_text()) == expected
    expect(emotion.get_by_role("button", expanded=True)).to_be_focused()
    page.keyboard.press("Space")
    assert len(parse_percentages(emotion.inner_text())) == 3


def test_all_probabilities_are_reachable_by_touch_and_after_a_correction(page, result_directory):
    open_on_phone(page, result_directory / "audio.wav")
    turn = page.locator(".turn").nth(1)
    expected = read_expected_percentages(result_directory / "audio.wav", 1)
    expect(turn).to_contain_text("2 more")
    tap(page, turn.get_by_text("2 more"))
    expect(turn).to_contain_text("sadness")
    assert parse_percentages(turn.locator(".emotion").inner_text()) == expected
    turn.get_by_role("button", name="Correct").click()
    page.locator("#editor [name=label]").select_option("joy")
    assert parse_percentages(turn.locator(".emotion.corrected").inner_text()) == expected


def test_notes_and_log_describe_a_status_and_count_one_turn(page, model, tmp_path, caplog):
    noise = np.random.default_rng(0).normal(scale=0.1, size=SAMPLE_RATE)
    soundfile.write(tmp_path / "noise.wav", noise, SAMPLE_RATE)
    (tmp_path / "noise.csv").write_text("speaker,start,end,text\nAnn,0,1,Hello\n")
    with caplog.at_level(logging.INFO, "merc"):
        model.predict(tmp_path / "noise.wav", out=tmp_path / "result")
    page.goto((tmp_path / "result/report.html").as_uri())
    for text in (page.locator("#notes").inner_text(), caplog.text):
        assert "No audio for 1 of 1 turn: nothing to measure." in text
        assert "1 turn, from" in text
    expect(page.locator(".evidence")).to_contain_text("nothing to measure")
    statuses = pd.read_csv(tmp_path / "result/predictions.csv").audio_status
    assert statuses.tolist() == ["not_in_source"]


def test_each_turn_states_the_cause_that_the_notes_count(page, model, tmp_path):
    soundfile.write(tmp_path / "a.wav", synthesize_voice(1), SAMPLE_RATE)
    rows = [
        {"text": "", "media": "a.wav", "start": 0, "end": 1},
        {"text": "Short", "media": "a.wav", "start": 0.5, "end": 0.51},
        {"text": "Late", "media": "a.wav", "start": 5, "end": 6},
        {"text": "Typed", "media": "", "start": 7, "end": 8},
    ]
    model.predict(write_manifest(tmp_path / "m.csv", rows), out=tmp_path / "result")
    page.goto((tmp_path / "result/report.html").as_uri())
    causes = re.findall(r"1 of 4 turns: (.+?)\.", page.locator("#notes").inner_text())
    assert causes == [
        "empty text",
        "too short to measure",
        "after the recording's end",
        "no media file given",
    ]
    for evidence, cause in zip(page.locator(".evidence").all(), causes, strict=True):
        expect(evidence).to_contain_text(cause)
    descriptions = page.evaluate("JSON.parse(data.textContent).status_descriptions")
    assert descriptions.keys() == set(Status) - {Status.OK}


def test_error_for_no_usable_turn_describes_the_statuses(model):
    with pytest.raises(merc.UserError, match=r"\(no media file given, empty text\)"):
        model.predict(
            pd.DataFrame({"dialogue": ["d"], "speaker": ["Ann"], "start": [0], "text": [""]})
        )


def test_note_on_a_truncated_text_counts_one_turn(model):
    result = model.predict(pd.DataFrame({"text": ["word " * 200]}))
    assert "The text of 1 turn: only the first 128 tokens." in result.attrs["notes"]
