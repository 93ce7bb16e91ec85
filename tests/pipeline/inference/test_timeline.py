"""The timeline page in a real browser, for an hour with a thousand turns and six speakers."""

import re
import shutil
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
import soundfile
from playwright.sync_api import expect

import merc
from merc.config.resolved import load_params
from tests.support.extraction import write_extract_directory, write_manifest
from tests.support.pages import (
    HALF_LAPTOP_VIEWPORT,
    LAPTOP_VIEWPORT,
    PHONE_VIEWPORT,
    download_corrections,
    edit_turn,
    has_horizontal_overflow,
    measure_brightness,
)

pytestmark = pytest.mark.xdist_group("timeline")
SPEAKERS = ["Ann", "Bob", "<b>Cy</b>", "Dörte", "花子", "constructor"]
WORDS = {"joy": "yay yay", "anger": "grr grr", "sadness": "sob sob", "neutral": "hmm hmm"}
TYPED = '=1+1, "he said" </script>\nand more'


@pytest.fixture(scope="module")
def four_class_model(tmp_path_factory, tiny_roberta):
    """A model of four emotions, which is unsure of most."""
    directory = tmp_path_factory.mktemp("four")
    rows = [
        {"dialogue": f"{split}{n}", "text": f"{text} {split[:n]}", "label": label, "split": split}
        for split in ("train", "dev")
        for n in range(1, 4)
        for label, text in WORDS.items()
    ]
    settings = [f"text.model={tiny_roberta}", "data.modalities=[text]", "precision=float32"]
    root = f"data.root={write_manifest(directory / 'm.csv', rows)}"
    write_extract_directory(params := load_params([root, *settings], None), directory / "features")
    merc.train(
        directory / "features", directory / "runs", models="late_fusion", seeds=1, settings=params
    )
    return merc.load(directory / "runs", [*settings, "speech.language=en"])


@pytest.fixture(scope="module")
def hour_result(tmp_path_factory, four_class_model):
    directory, random = tmp_path_factory.mktemp("an hour #1"), np.random.default_rng(0)
    turns = [
        {
            "speaker": random.choice(SPEAKERS, p=[0.35, 0.25, 0.15, 0.1, 0.1, 0.05]),
            "start": round(3.6 * n, 1),
            "end": round(3.6 * n + random.uniform(0.4, 3.5), 1),
            "text": f"{random.choice(list(WORDS.values()))} {'Café’s' if n % 100 == 7 else n}",
        }
        for n in range(1000)
    ]
    write_manifest(directory / "talk.csv", turns)
    soundfile.write(directory / "talk.wav", np.zeros(3600 * 8000, np.int16), 8000)
    four_class_model.predict(directory / "talk.wav", out=directory / "result")
    return directory / "result"


@pytest.fixture
def timeline_page(hour_result, page):
    page.set_viewport_size(LAPTOP_VIEWPORT)
    page.goto((hour_result / "report.html").as_uri())
    page.locator("audio").evaluate("a => a.readyState || new Promise(go => a.oncanplay = go)")
    return page


def evaluate_on_player(page, expression):
    return page.locator("#player").evaluate(f"player => player.{expression}")


def get_selected_text(page):
    return page.locator(".turn[aria-current] .text")


def assert_shows_speakers_csv(page, directory):
    table = pd.read_csv(directory / "speakers.csv").sort_values("seconds", ascending=False)
    rows = page.locator("#speakers tbody tr")
    assert rows.locator("th").all_inner_texts() == table.speaker.tolist()
    for row, (_, entry) in zip(rows.all(), table.iterrows(), strict=True):
        talk_time, turns, distribution = row.locator("td").all_inner_texts()
        minutes, seconds = talk_time.split()[0].split(":")
        assert 60 * int(minutes) + int(seconds) == pytest.approx(entry.seconds, abs=0.51)
        assert int(turns) == entry.turns
        for label, percentage in map(str.split, distribution.split(", ")):
            assert int(percentage[:-1]) == pytest.approx(100 * entry[f"share_{label}"], abs=0.51)


def test_speaker_table_matches_speakers_csv(timeline_page, hour_result):
    assert_shows_speakers_csv(timeline_page, hour_result)
    expect(timeline_page.locator("#speakers tbody tr").nth(5)).to_be_in_viewport()


def test_marks_keep_min_width_and_do_not_overlap_at_any_zoom(timeline_page):
    edges = """lanes => lanes.map(lane => [...lane.children].map(mark => {
        const {left, right} = mark.getBoundingClientRect();
        return [left, right, Number(/^(\\d+) turns/.exec(mark.title)?.[1] ?? 1)]}))"""
    for zoom in range(8):
        lanes = timeline_page.locator(".speaker-lane").evaluate_all(edges)
        marks = [mark for lane in lanes for mark in lane]
        assert min(right - left for left, right, _ in marks) > 20
        assert all(one[1] <= other[0] + 0.1 for lane in lanes for one, other in pairwise(lane))
        assert sum(count for *_, count in marks) == pytest.approx(1000 / 2**zoom, abs=1)
        timeline_page.locator("#tracks").get_by_role("button", name="Zoom in").click()
    timeline_page.get_by_label("Move along the recording").press("End")
    expect(timeline_page.locator("#in-view")).to_have_text("59:45 to 1:00:00")
    timeline_page.locator(".speaker-lane i[title$=' 999']").click()
    expect(timeline_page.locator(".turn.now")).to_contain_text("999")
    expect(get_selected_text(timeline_page)).to_be_in_viewport()


def test_filters_and_search_find_the_rows_of_predictions_csv(timeline_page, hour_result):
    table, visible = (
        pd.read_csv(hour_result / "predictions.csv"),
        timeline_page.locator(".turn:visible .text"),
    )
    timeline_page.get_by_label("Speaker", exact=True).first.select_option("花子")
    timeline_page.get_by_label("Emotion", exact=True).first.select_option("anger")
    expected = table.query("speaker == '花子' and prediction == 'anger'")
    assert 5 < len(expected) < 100
    assert visible.all_text_contents() == expected.text.tolist()
    timeline_page.locator("#speaker-filter").select_option("")
    timeline_page.locator("#emotion-filter").select_option("")
    timeline_page.locator("#search").blur()
    timeline_page.keyboard.press("/")
    timeline_page.keyboard.type("CAFE'S")
    expect(timeline_page.locator("#matches")).to_have_text("10 of 1,000 turns match")
    assert timeline_page.locator("mark").all_text_contents() == ["Café’s"] * 10
    for key, turn in [("Enter", 7), ("Enter", 107), ("Shift+Enter", 7), ("Shift+Enter", 907)]:
        timeline_page.keyboard.press(key)
        assert evaluate_on_player(timeline_page, "currentTime") == pytest.approx(
            3.6 * turn, abs=0.01
        )
    expect(timeline_page.locator("#matches")).to_have_text("Match 10 of 10")
    timeline_page.get_by_label("Show the other turns too").check()
    expect(visible).to_have_count(1000)
    expect(get_selected_text(timeline_page)).to_be_in_viewport()


def test_low_probability_prediction_is_marked_in_text(timeline_page, hour_result):
    max_probabilities = pd.read_csv(hour_result / "predictions.csv").filter(regex="^p_").max(axis=1)
    is_marked = [
        "perhaps" in entry for entry in timeline_page.locator(".emotion").all_text_contents()
    ]
    assert is_marked == (max_probabilities < 0.5).tolist()
    assert 0 < sum(is_marked) < 1000
    timeline_page.get_by_label("Kind of turn").select_option("unsure")
    expect(timeline_page.locator(".turn:visible")).to_have_count(sum(is_marked))


@pytest.mark.parametrize(
    "size", [LAPTOP_VIEWPORT, HALF_LAPTOP_VIEWPORT, PHONE_VIEWPORT], ids=["wide", "half", "phone"]
)
def test_transcript_follows_player_until_user_scrolls(timeline_page, size):
    timeline_page.set_viewport_size(size)
    evaluate_on_player(timeline_page, "currentTime = 1800.1")
    expect(timeline_page.locator(".turn.now", has_text="500")).to_be_in_viewport()
    expect(timeline_page.locator("#player")).to_be_in_viewport(ratio=1)
    assert not has_horizontal_overflow(timeline_page)
    assert timeline_page.locator("#transcript").bounding_box()["height"] > 0.35 * size["height"]
    timeline_page.locator(".turn.now").click()
    evaluate_on_player(timeline_page, "playbackRate = 8")
    timeline_page.keyboard.press("Space")
    expect(get_selected_text(timeline_page)).to_contain_text(re.compile("50[2-9]|5[1-9]"))
    timeline_page.mouse.wheel(0, -4000)
    expect(get_selected_text(timeline_page)).not_to_be_in_viewport()
    later = evaluate_on_player(timeline_page, "currentTime") + 8
    timeline_page.locator("#player").evaluate(
        "(a, later) => new Promise(go => a.addEventListener('timeupdate', () => "
        "a.currentTime > later && go()))",
        later,
    )
    expect(get_selected_text(timeline_page)).not_to_be_in_viewport()
    timeline_page.locator("#tools").get_by_role("button", name="Follow the recording").click()
    expect(get_selected_text(timeline_page)).to_be_in_viewport()


def test_keyboard_selects_plays_and_edits_turn(timeline_page, hour_result):
    third = pd.read_csv(hour_result / "predictions.csv").iloc[2]
    timeline_page.locator("#save").focus()
    for key in ("Tab", "ArrowDown", "ArrowDown", "Enter"):
        timeline_page.keyboard.press(key)
    expect(timeline_page.locator("#player")).to_have_js_property("paused", False)
    expect(timeline_page.locator("#player")).to_have_js_property("paused", True)
    assert third.end <= evaluate_on_player(timeline_page, "currentTime") < third.end + 1
    for key in ("e", "End", "!", "Enter"):
        timeline_page.keyboard.press(key)
    expect(get_selected_text(timeline_page)).to_have_text(f"{third.text}!")
    expect(timeline_page.locator(".turn").nth(2)).to_be_focused()


def test_corrections_survive_reload_and_rerun(four_class_model, hour_result, page, tmp_path):
    out = shutil.copytree(hour_result, tmp_path / "moved 100% #2")
    before = pd.read_csv(out / "predictions.csv")
    other = next(label for label in WORDS if label != before.prediction[3])
    page.goto((out / "report.html").as_uri())
    edit_turn(page, 3, label=other, speaker="Eve")
    edit_turn(page, 998, text=TYPED)
    page.reload()
    expect(page.locator("#unsaved")).to_have_text("3 corrections, not saved")
    expect(page.locator(".turn").nth(3)).to_contain_text(
        f"corrected model: {before.prediction[3]}", use_inner_text=True
    )
    saved = download_corrections(page, tmp_path / "elsewhere/saved.csv")
    expect(page.locator("#unsaved")).to_have_text("3 corrections, saved")
    table = pd.read_csv(saved)
    assert table.label.dropna().to_dict() == {3: other}
    assert table.model_label.equals(before.prediction)
    assert table.text[998] == f"'{TYPED}"
    for source in (
        saved,
        hour_result.parent / "talk.wav",
    ):  # the first command keeps the corrections too
        result = four_class_model.predict(source, out=out)
        assert (result.speaker[3], result.text[998]) == ("Eve", TYPED)
        assert result.corrected_label.dropna().to_dict() == {3: other}
        same = ["id", "dialogue", "start", "end"]
        pd.testing.assert_frame_equal(result[same], before[same])
    assert f"[{other} (corrected)]" in (out / "emotions.srt").read_text()
    page.reload()
    assert page.title() == "talk.wav: emotions"
    expect(page.locator("#unsaved")).to_be_empty()
    expect(page.locator(".emotion.corrected")).to_have_count(1)
    assert_shows_speakers_csv(page, out)
    assert pd.read_csv(
        download_corrections(page, tmp_path / "again.csv")
    ).label.dropna().to_dict() == {3: other}


def test_saved_manifest_trains_only_on_user_labels(timeline_page, params, tiny_roberta, tmp_path):
    for number in range(12):
        edit_turn(timeline_page, number, label=["joy", "anger"][number % 2])
    settings = params(f"text.model={tiny_roberta}", "data.modalities=[text]", "train.epochs=1")
    merc.extract(
        download_corrections(timeline_page, tmp_path / "saved.csv"),
        tmp_path / "features",
        settings=settings,
    )
    rows = pd.read_parquet(tmp_path / "features/manifest.parquet")
    assert (len(rows), rows.label.count()) == (1000, 12)
    assert set(rows.dropna(subset="label").split) == {"train", "dev", "test"}
    merc.train(tmp_path / "features", tmp_path / "runs", models="mlp", seeds=1, settings=settings)
    assert merc.load(tmp_path / "runs", settings).labels == ["anger", "joy"]


def test_undo_and_discard_restore_original_values(timeline_page):
    before = timeline_page.locator(".turn").first.inner_text()
    edit_turn(timeline_page, 0, text="Other words", label="joy")
    timeline_page.locator("#editor").get_by_role("button", name="Undo this turn's changes").click()
    assert timeline_page.locator(".turn").first.inner_text() == before
    edit_turn(timeline_page, 0, speaker="")
    expect(timeline_page.locator(".turn").first).to_contain_text("unknown speaker")
    timeline_page.once("dialog", lambda dialog: dialog.accept())
    timeline_page.locator("#tools").get_by_role("button", name="Discard").click()
    timeline_page.reload()
    expect(timeline_page.locator(".turn")).to_have_count(1000)
    expect(timeline_page.locator(".edited")).to_have_count(0)


def test_dark_mode_and_forced_colours(timeline_page):
    assert measure_brightness(timeline_page) > 0.8
    timeline_page.emulate_media(color_scheme="dark")
    assert measure_brightness(timeline_page) < 0.25
    timeline_page.emulate_media(forced_colors="active")
    colours = "all => new Set(all.map(own => getComputedStyle(own).backgroundColor)).size"
    assert timeline_page.locator("#legend .swatch").evaluate_all(colours) == len(WORDS)
    codes = {text[:2] for text in timeline_page.locator(".speaker-lane i").all_inner_texts()}
    assert codes == {label[:2] for label in WORDS}


def test_manifest_page_preserves_dialogues_labels_and_paths(four_class_model, page, tmp_path):
    (tmp_path / "corpus").mkdir()
    (tmp_path / "corpus/m.csv").write_text(
        "dialogue,start,end,text,label,split,media,email\n"
        f"one,65,67,yay,glad,valid,{tmp_path}/corpus/clips/a.mp4,x@y\n"
        "<i>two,0,1,grr,,train,clips/b.mp4,\n"
        "one,61,63,sob,sad,valid,clips/a.mp4,\n"
    )
    result = four_class_model.predict(tmp_path / "corpus/m.csv", out=tmp_path / "out")
    assert result.corrected_label.isna().all()
    source = (tmp_path / "out/report.html").read_text()
    assert [private for private in (str(tmp_path), "x@y") if private in source] == []
    page.goto((tmp_path / "out/report.html").as_uri())
    headings = ["one 2 turns, 1:01 to 1:07", "<i>two 1 turn, 0:00 to 0:01"]
    assert page.locator("h2").all_text_contents() == headings
    assert page.locator(".time").all_text_contents() == ["1:01", "1:05", "0:00"]
    edit_turn(page, 2, label="anger")
    table = pd.read_csv(saved := download_corrections(page, tmp_path / "saved.csv"))
    assert table.label.tolist() == ["sad", "glad", "anger"]
    assert table.split.tolist() == ["dev", "dev", "train"]
    assert table.media.tolist() == [f"{tmp_path}/corpus/clips/{name}.mp4" for name in "aab"]
    table.assign(label=["sad", "glad", "ANGER"]).to_csv(saved, sep=";", index=False)
    assert four_class_model.predict(saved).corrected_label.tolist() == ["sad", "glad", "anger"]


def test_page_prompts_for_private_media_directory(four_class_model, page, tmp_path):
    private_directory = "/home/somebody else/clips"
    rows = [
        {"text": "yay", "media": f"{private_directory}/{name}/a.mp4"} for name in ("one", "two")
    ]
    four_class_model.predict(write_manifest(tmp_path / "m.csv", rows), out=tmp_path / "out")
    assert "somebody" not in (tmp_path / "out/report.html").read_text()
    page.goto((tmp_path / "out/report.html").as_uri())
    page.once("dialog", lambda dialog: dialog.accept(private_directory))
    saved = pd.read_csv(download_corrections(page, tmp_path / "saved.csv"))
    assert saved.media.tolist() == [row["media"] for row in rows]
