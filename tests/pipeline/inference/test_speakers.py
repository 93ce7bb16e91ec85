"""A result's speakers and languages, and its export formats."""

import shutil

import numpy as np
import pandas as pd
import pytest

import merc
from merc.transcripts.formats import read_transcript
from tests.support.commands import call_cli, replace_in_file
from tests.support.extraction import write_extract_directory
from tests.support.media import CASES_DIRECTORY, read_demo_frames, synthesize_voice, write_media

pytestmark = pytest.mark.xdist_group("results")
LINES = "start,end,text\n0.25,1.5,Good morning.\n1.6,3.5,How was it?\n4,7,Terrible.\n"
GERMAN = ["Der Kessel ist an, und der Tee ist gleich fertig.", "Gibt es noch Milch im Haus?"]


@pytest.fixture
def talk(tmp_path):
    (tmp_path / "talk.csv").write_text(LINES)
    return shutil.copy(CASES_DIRECTORY / "two_tracks.mkv", tmp_path / "talk.mkv")


def test_pitch_is_measured_per_channel(model, params, tmp_path):
    result = model.predict(CASES_DIRECTORY / "two_channels.flac")
    assert result.speaker.tolist() == ["Ida", "Olaf"]
    assert result.pitch_hz.tolist() == pytest.approx([157, 75], abs=3)
    call_cli(
        "transcribe", CASES_DIRECTORY / "two_channels.flac", "--out", out := tmp_path / "corpus.csv"
    )
    write_extract_directory(
        params(f"data.root={out}", "data.modalities=[audio]"), tmp_path / "features"
    )
    stored = pd.read_parquet(tmp_path / "features/manifest.parquet")
    assert stored.audio_channel.tolist() == ["1", "2"]


def test_output_files_have_the_same_turns(model, talk, tmp_path):
    result = model.predict(talk, out=(out := tmp_path / "out"))
    assert result.speaker.tolist() == ["Speaker 1", "Speaker 1", "Speaker 2"]
    table = pd.read_csv(out / "speakers.csv", index_col="speaker")
    assert table[["turns", "seconds"]].to_numpy().tolist() == [[2, 3.15], [1, 3]]
    assert table.loc["Speaker 2", f"share_{result.prediction[2]}"] == 1
    expected = result[["start", "end", "speaker", "text"]].to_numpy().tolist()
    for name in ("emotions.eaf", "emotions.TextGrid", "transcript.vtt"):
        turns = read_transcript(out / name, talk).turns
        assert [[turn.start, turn.end, turn.speaker, turn.text] for turn in turns] == expected
    assert "talk 1 4.000 3.000 <NA> <NA> Speaker_2" in (out / "speakers.rttm").read_text()


@pytest.mark.parametrize("is_named", [True, False], ids=["--transcript", "beside it"])
def test_speaker_rename_persists_through_corrections(model, talk, tmp_path, is_named):
    out, transcript = tmp_path / "out", talk.with_suffix(".csv") if is_named else None

    def predict_speakers():
        for _ in range(2):
            result = model.predict(talk, transcript=transcript, out=out)
        assert result.pitch_hz.notna().all()
        return result.speaker.tolist()

    predict_speakers()
    replace_in_file(out / "speakers.csv", "Speaker 2,,", "Speaker 2,Olaf,")
    assert predict_speakers() == ["Speaker 1", "Speaker 1", "Olaf"]
    replace_in_file(out / "speakers.csv", "Speaker 1,", "=Ida,")
    replace_in_file(out / "transcript.vtt", "Terrible.", "Awful.")
    assert predict_speakers() == ["=Ida", "=Ida", "Olaf"]
    replace_in_file(out / "speakers.csv", "Olaf,,", "Olaf,Dahl,")
    assert predict_speakers() == ["=Ida", "=Ida", "Dahl"]
    assert (
        "'=Ida" in (out / "speakers.csv").read_text(),
        "Awful." in (out / "emotions.eaf").read_text(),
    ) == (True, True)


def test_rename_is_suspended_after_new_diarization(model, talk, tmp_path, caplog):
    model.predict(talk, out=(out := tmp_path / "out"))
    replace_in_file(out / "speakers.csv", "Speaker 1,,", "Speaker 1,Ida,")
    talk.with_suffix(".csv").write_text("start,end,text\n4,7,Terrible.\n")
    assert "Ida" not in model.predict(talk, out=out).speaker.tolist()
    assert "name them again" in caplog.text
    assert "Ida" in (out / "speakers-kept-1.csv").read_text()


def test_faces_identify_speakers_without_embedding_model(model, tmp_path):
    frames = [frame for person in (0, 7, 0, 7) for frame in read_demo_frames(person, 14)[2:]]
    talk = write_media(tmp_path / "talk.mp4", frames, synthesize_voice(4.8), fps=10)
    rows = "".join(f"{1.2 * n:.1f},{1.2 * n + 1.1:.1f},Hi\n" for n in range(4))
    talk.with_suffix(".csv").write_text(f"start,end,text\n{rows}")
    result = model.predict(talk)
    assert result.speaker.tolist() == ["Speaker 1", "Speaker 2"] * 2
    assert "after the face" in " ".join(result.attrs["notes"])


def test_page_marks_turn_without_text(model, talk, tmp_path, page):
    talk.with_suffix(".csv").write_text(LINES.replace("Terrible.", ""))
    model.predict(talk, out=(out := tmp_path / "out"))
    replace_in_file(out / "transcript.vtt", "Speaker 2", "Olaf")
    result = model.predict(talk, out=out)
    assert (result.speaker[2], result.prediction.isna().tolist()) == ("Olaf", [False, False, True])
    page.goto((out / "report.html").as_uri())
    assert page.locator(".turn", has_text="Speech without words").locator("b").count() == 0


def test_english_model_predicts_german_only_with_any_language(talk, tmp_path, roberta_base):
    starter = merc.load(None, {"data.modalities": ["text"]})
    talk.with_suffix(".csv").write_text("start;end;text\n0;3;{}\n4;7;{}\n".format(*GERMAN))
    result = starter.predict(talk, out=tmp_path / "out")
    assert (set(result.language), result.p_joy.isna().all()) == ({"de"}, True)
    assert "Language: de" in (tmp_path / "out/report.html").read_text()
    assert "speech.any_language" in result.attrs["notes"][0]
    mixed = pd.DataFrame({"dialogue": [1, 1, 2], "text": [*GERMAN, "I love it!"]})
    assert starter.predict(mixed).prediction.notna().tolist() == [False, False, True]
    unmasked = merc.load(None, {"speech.any_language": True}).predict(GERMAN)
    assert np.allclose(unmasked.filter(regex="^p_").sum(axis=1), 1)
