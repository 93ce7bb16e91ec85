import csv
import shutil

import numpy as np
import pandas as pd
import pytest
import yaml
from playwright.sync_api import expect

import merc
from benchmarks.prosody import list_meld_clips, write_clips_with_gain
from merc.config.resolved import load_params
from merc.extraction.job import Worker
from merc.features.face import detectors
from tests.support.commands import call_cli
from tests.support.extraction import write_extract_directory, write_manifest
from tests.support.media import REPOSITORY_ROOT, read_demo_frames, synthesize_voice, write_media
from tests.support.pages import download_corrections, edit_turn

pytestmark = pytest.mark.xdist_group("predict")
MARKUP = (
    "<img src=x onerror=\"document.title='run'\"></script><script>document.title='run'</script>"
)
SRT = f"""1
00:00:00,000 --> 00:00:00,800
ANN: {MARKUP}

2
00:00:01,000 --> 00:00:01,800
=1+1

3
00:00:09,000 --> 00:00:10,000
ANN: Too late.
"""


def write_talk(path, variant=0, **options):
    return write_media(
        path,
        read_demo_frames(variant, 20),
        synthesize_voice(2, pitch=120 + 20 * variant),
        fps=10,
        **options,
    )


@pytest.fixture(scope="module")
def trained(tmp_path_factory, tiny_roberta):
    """A three-modality bundle on a fine-tuned encoder, with what it was trained on."""
    directory = tmp_path_factory.mktemp("trained")
    rows = []
    for n, split in enumerate(["train", "train", "dev", "test"]):
        media = write_talk(directory / f"{n}.mp4", n)
        for turn in range(3):
            cells = {"speaker": "AB"[turn % 2], "text": f"Line {n} {turn}", "label": "xy"[turn % 2]}
            span = {"start": 0.6 * turn, "end": 0.6 * turn + 0.5}
            rows.append({"dialogue": n, "media": media, "split": split} | cells | span)
    settings = [
        f"data.root={write_manifest(directory / 'manifest.csv', rows)}",
        f"text.model={shutil.copytree(tiny_roberta, directory / 'roberta')}",
        f"cache_dir={directory / 'cache'}",
        *("text.finetune=true", "finetune.epochs=1", "face.frames_per_second=4", "device=cpu"),
        *("train.seeds=1", "train.epochs=2", "precision=float32"),
    ]
    params = load_params(settings, None)
    write_extract_directory(params, directory / "features")
    merc.train(directory / "features", directory / "runs", models="dmhg_leds", settings=params)
    return directory


@pytest.fixture
def load(tmp_path):
    settings = {"cache_dir": tmp_path / "cache", "device": "cpu", "precision": "float32"}
    return lambda bundle, **more: merc.load(bundle, settings | more)


@pytest.fixture
def model(trained, load):
    return load(trained / "runs")


@pytest.fixture
def talk(tmp_path):
    (tmp_path / "talk.srt").write_text(SRT)
    return write_talk(tmp_path / "talk.mp4")


def test_exported_bundle_reproduces_evaluation_probabilities(trained, load, params, tmp_path):
    merc.evaluate(trained / "runs", tmp_path / "report", settings=params())
    expected = pd.read_parquet(tmp_path / "report/predictions.parquet")[["p_x", "p_y"]].to_numpy()
    assert expected.std(0).min() > 1e-3
    call_cli("export", trained / "runs", "--out", tmp_path / "exported")
    isolated_bundle = shutil.copytree(trained / "runs/dmhg_leds/seed-0", tmp_path / "a/b/lone")
    moved_directory = trained.rename(tmp_path / "away")
    try:
        with pytest.raises(merc.UserError, match="merc export"):
            load(isolated_bundle)
        result = load(tmp_path / "exported").predict(
            moved_directory / "3.mp4", transcript=moved_directory / "manifest.csv"
        )
    finally:
        moved_directory.rename(trained)
    assert result.modalities.tolist() == ["text audio face"] * 3
    np.testing.assert_allclose(result[["p_x", "p_y"]], expected[3:], atol=1e-4)
    table = pd.read_csv(trained / "manifest.csv").iloc[[6, 9, 7, 10, 8, 11]]
    result = load(tmp_path / "exported").predict(table)
    assert result.index.equals(table.index)
    # Evaluation scores dev out of fold, so only the test rows are comparable.
    np.testing.assert_allclose(result.sort_index()[["p_x", "p_y"]][3:], expected[3:], atol=1e-4)


def test_edited_transcript_recomputes_only_changed_turns(model, talk, tmp_path, monkeypatch):
    out, recomputed, gather = tmp_path / "out", [], Worker.gather
    first = model.predict(talk, out=out)
    assert first.modalities.tolist() == ["text audio face"] * 2 + ["text"]
    assert first.speaker.fillna("?").tolist() == ["ANN", "?", "ANN"]
    assert first.pitch_hz[:2].tolist() == pytest.approx([120, 120], abs=10)
    with (out / "predictions.csv").open() as file:
        assert [row["text"] for row in csv.DictReader(file)][:2] == [MARKUP, "'=1+1"]
    assert f"[{first.prediction[1]}] =1+1" in (out / "emotions.srt").read_text()

    def record_modalities(worker, shard):
        recomputed.extend([worker.extractor.modality] * len(shard))
        return gather(worker, shard)

    monkeypatch.setattr(Worker, "gather", record_modalities)
    corrected = (out / "transcript.vtt").read_text().replace("01.800\n=1+1", "01.600\nTwo.")
    (out / "transcript.vtt").write_text(corrected)
    for _ in range(2):
        assert model.predict(talk, out=out).text[1] == "Two."
    assert [recomputed.count(modality) for modality in ("audio", "face")] == [1, 1]
    assert (out / "transcript.vtt").read_text() == corrected
    (other := tmp_path / "other.srt").write_text(SRT.replace("=1+1", "Three."))
    assert model.predict(talk, transcript=other, out=out).text[1] == "Three."
    assert (out / "transcript-kept-1.vtt").read_text() == corrected


@pytest.mark.parametrize(("name", "options"), [
    ("talk.mp4", {}), ("talk.ts", {}), ("talk.avi", {"video_codec": "mpeg4", "audio_codec": "mp2"}),
])  # fmt: skip
def test_page_plays_media_and_escapes_markup(model, talk, tmp_path, page, name, options):
    model.predict(write_talk(tmp_path / name, **options), out=tmp_path / "out")
    moved, requests = (tmp_path / "out").rename(tmp_path / "moved #1"), []
    page.on("request", lambda request: requests.append(request.url))
    page.goto((moved / "report.html").as_uri())
    assert page.locator(".text").all_text_contents() == [MARKUP, "=1+1", "Too late."]
    assert page.locator(".who").all_inner_texts() == ["ANN", "unknown speaker"]
    assert page.locator(".turn").nth(2).locator(".missing").all_text_contents() == [
        "no voice",
        "no face",
    ]
    assert page.evaluate("[...document.images].map(image => image.naturalWidth)") == [48, 48]
    page.locator(".turn").nth(1).click()
    page.locator(".turn.now", has_text="=1+1").wait_for()
    player_state = page.locator("video").evaluate("v => [v.currentTime, v.videoWidth, v.duration]")
    assert player_state == pytest.approx([1, 320, 2], abs=0.2)
    page.locator(".speaker-lane i").first.click()
    page.locator(".turn.now", has_text="onerror").wait_for()
    assert page.title() == f"{name}: emotions"
    assert page.get_by_role("link", name="All recordings").count() == 0
    assert all(url.startswith((moved.as_uri(), "data:")) for url in requests)


def test_page_marks_low_confidence_face(model, tmp_path, page):
    frames = [np.hstack([frame, frame]) for frame in read_demo_frames(0, 20)]
    (tmp_path / "talk.csv").write_text(
        "speaker,start,end,text,face_region\nAnn,0,0.9,Hi,left\n,1,1.9,Ho,\nBob,1,1.9,Ha,right\n"
    )
    video = write_media(
        tmp_path / "talk.avi", frames, synthesize_voice(2), fps=10, audio_codec="mp2"
    )
    result = model.predict(video, out=tmp_path / "out")
    assert (result.face_confidence < 0.7).tolist() == [False, True, False]
    page.goto((tmp_path / "out/report.html").as_uri())
    assert page.locator(".face").all_text_contents() == ["", "?", ""]
    edit_turn(page, 0, speaker="Bob")
    table = pd.read_csv(download_corrections(page, tmp_path / "downloads/saved.csv"))
    assert table.face_region[0] == "right"
    assert set(table.media) == {str(video)}  # and not the page's preview


def test_directory_run_continues_after_invalid_recording(model, talk, tmp_path, page):
    shutil.copy(talk, tmp_path / "again.mov")
    (tmp_path / "again.srt").write_text(SRT.split("\n\n")[0])
    (tmp_path / "bad.mp4").write_text("not a video")
    with pytest.raises(merc.UserError, match=r"2 recordings are done.*bad\.mp4"):
        model.predict(tmp_path, out=tmp_path / "out")
    result = pd.read_csv(tmp_path / "out/predictions.csv")
    assert result.recording.tolist() == ["again.mov"] + ["talk.mp4"] * 3
    model.predict(talk, out=tmp_path / "out/talk.mp4")  # alone, it is still one of them
    page.goto((tmp_path / "out/report.html").as_uri())
    assert "bad.mp4 is not a recording" in page.locator("#failed td").inner_text()
    for name, turns in (("talk.mp4", 3), ("again.mov", 1)):
        page.get_by_role("link", name=name).click()
        expect(page.locator(".turn")).to_have_count(turns)
        page.get_by_role("link", name="All recordings").click()


def test_predict_rejects_invalid_input(model, load, talk, tmp_path):
    (tmp_path / "predictions.csv").write_text("mine")
    with pytest.raises(merc.UserError, match="would be overwritten"):
        model.predict(talk, out=tmp_path)
    with pytest.raises(merc.UserError, match="DataFrame, row 2: start is 'soon'"):
        model.predict(pd.DataFrame({"text": ["a", "b"], "start": [1, "soon"]}))
    with pytest.raises(merc.UserError, match="1 of 1 audio files are missing"):
        model.predict(pd.DataFrame({"text": ["a"], "media": ["nowhere.mp4"]}))
    with pytest.raises(merc.UserError, match="features that merc did not extract"):
        load(REPOSITORY_ROOT / "tests/pipeline/artifacts/version_1/mlp")


def test_transcribe_writes_extractable_manifest_without_overwriting(talk, params, tmp_path):
    out = tmp_path / "corpus/manifest.csv"
    call_cli("transcribe", talk, "--out", out)
    write_extract_directory(
        params(f"data.root={out}", "data.modalities=[audio]"), tmp_path / "features"
    )
    assert pd.read_parquet(tmp_path / "features/audio.parquet").status.tolist() == [
        "ok",
        "ok",
        "past_end",
    ]
    with pytest.raises(merc.UserError, match="fits one recording"):
        call_cli(
            "transcribe", tmp_path, "--out", "all.csv", "--transcript", talk.with_suffix(".srt")
        )
    with pytest.raises(merc.UserError, match="may hold labels"):
        call_cli("transcribe", talk, "--out", out)


def test_starter_uses_text_and_audio_without_yunet(load, talk, roberta_base, monkeypatch):
    monkeypatch.delenv(detectors.PATH_VARIABLE, raising=False)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr(detectors, "YUNET_FILE", "not-downloaded.onnx")
    starter = load(None, precision="auto")
    result = starter.predict(talk)
    assert result.modalities.tolist() == ["text audio"] * 2 + ["text"]
    assert result.expression.notna().tolist() == [True, True, False]
    assert all(words in " ".join(result.attrs["notes"]) for words in ("English words", "cascade"))
    lines = {
        "joy": "I love it, this is wonderful!",
        "anger": "Get out of my house, you liar!",
        "sadness": "I'm so sorry. I miss her so much.",
        "surprise": "What?! You got married?",
        "neutral": "The bus leaves at nine.",
    }
    table = pd.DataFrame({"dialogue": range(len(lines)), "text": lines.values()})
    assert starter.predict(table).prediction.tolist() == list(lines)
    assert starter.predict(table.assign(media="nowhere.mp4")).prediction.tolist() == list(lines)
    talk.with_suffix(".csv").write_text("start,end,words\n0,1,Hello\n")
    with pytest.raises(merc.UserError, match="no turn has any"):
        starter.predict(talk, transcript=talk.with_suffix(".csv"))
    files = (REPOSITORY_ROOT / "pipeline/merc/inference/starter").rglob("*")
    assert sum(file.stat().st_size for file in files) <= 15_000_000


def test_starter_is_invariant_to_20_db_attenuation(real_data, roberta_base, tmp_path):
    starter = merc.load(None, {"data.modalities": ["text", "audio"]})
    clips = list_meld_clips(real_data / "meld")
    tables = [write_clips_with_gain(clips, gain, tmp_path) for gain in (0, -20)] + [
        clips.drop(columns="media")
    ]
    loud, quiet, text_only = (starter.predict(table).filter(regex="^p_") for table in tables)
    assert quiet.idxmax(axis=1).equals(loud.idxmax(axis=1))
    assert (quiet - loud).abs().max().max() < 0.02 < 0.1 < (text_only - loud).abs().max().max()


def test_predict_accepts_custom_columns_and_table_extractors(model, tmp_path):
    (tmp_path / "theirs.csv").write_text("Scene,Line\n1,x train\n")
    (tmp_path / "usual.csv").write_text("dialogue,text\n1,x train\n")
    settings = {"data": {"columns": {"dialogue": "Scene", "text": "Line"}}}
    settings |= {m: {"extractor": "table", "table": "none.csv"} for m in ("text", "audio", "face")}
    (tmp_path / "params.yaml").write_text(yaml.safe_dump(settings))
    loaded = merc.load(model._predictor.bundle_directory, tmp_path / "params.yaml")
    for name in ("theirs.csv", "usual.csv"):
        assert loaded.predict(tmp_path / name).p_x[0] == model.predict(["x train"]).p_x[0]
