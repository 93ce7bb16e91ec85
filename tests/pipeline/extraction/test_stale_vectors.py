"""No vector outlives an edit of what it was computed from, or depends on a later split."""

import numpy as np
import pandas as pd
import pytest

import merc
from merc.errors import UserError
from tests.support.extraction import write_extract_directory, write_manifest
from tests.support.media import synthesize_voice, write_media, write_talking_clip


def write_audio(path, pitch):
    return write_media(path, waveform=synthesize_voice(1, pitch=pitch), audio_codec="pcm_s16le")


@pytest.fixture
def extract(params, tiny_roberta, tmp_path):
    settings = params(f"text.model={tiny_roberta}", "face.detector=cascade")

    def extract_rows(rows, modalities):
        manifest = write_manifest(tmp_path / "m.csv", rows)
        return merc.extract(manifest, tmp_path / "out", modalities=modalities, settings=settings)

    return extract_rows


@pytest.mark.parametrize(("kept_modality", "column", "value"), [
    ("audio", "audio_channel", "left"),
    ("face", "audio_channel", "left"),
    ("face", "speaker", "B"),
    ("face", "dialogue", "other"),
])  # fmt: skip
def test_edited_column_rejects_kept_vectors(extract, tmp_path, kept_modality, column, value):
    clip = write_talking_clip(tmp_path / "clip.mp4", 1)
    rows = [{"id": "a", "text": "Hi", "media": clip}, {"id": "b", "text": "Ho", "media": clip}]
    extract(rows, [kept_modality])
    edited = [rows[0], rows[1] | {"text": "Hello", "label": "joy"}]
    assert extract(edited, ["text"]).table()[f"{kept_modality}_status"].tolist() == ["ok", "ok"]
    with pytest.raises(UserError, match=rf"{kept_modality}\.parquet .* '{column}' differs"):
        extract([rows[0], rows[1] | {column: value}], ["text"])


def test_replaced_audio_file_rejects_kept_face_vectors(extract, tmp_path):
    audio = write_audio(tmp_path / "voice.wav", 100)
    rows = [
        {"text": "Hi", "media": write_talking_clip(tmp_path / "clip.mp4", 1), "audio": audio},
        {"text": "Ho", "media": write_audio(tmp_path / "no_video.wav", 150)},
    ]
    extract(rows, ["face"])
    assert extract(rows, ["text"]).table().face_status.tolist() == ["ok", "no_video"]
    write_audio(audio, 200)
    with pytest.raises(UserError, match=r"face\.parquet holds vectors of other media"):
        extract(rows, ["text"])


def test_audio_only_corpus_needs_no_face_detector(params, tmp_path):
    manifest = write_manifest(tmp_path / "m.csv", [{"media": write_audio(tmp_path / "a.wav", 99)}])
    settings = params(f"face.detector_path={tmp_path / 'absent.onnx'}")
    table = merc.extract(manifest, tmp_path / "out", settings=settings).table()
    assert (table.audio_status[0], table.face_status[0]) == ("ok", "no_video")


@pytest.fixture(scope="module")
def context_encoder(tiny_roberta, tmp_path_factory):
    directory = tmp_path_factory.mktemp("encoder")
    rows = [{"dialogue": row // 4, "text": f"Line {row}", "label": row % 2} for row in range(40)]
    settings = {
        "data": {"root": write_manifest(directory / "m.csv", rows), "modalities": ["text"]},
        "text": {"model": str(tiny_roberta), "finetune": True},
        "finetune.epochs": 1,
        "device": "cpu",
    }
    return write_extract_directory(settings, directory / "features")


@pytest.mark.parametrize("uses_folds", [False, True])
@pytest.mark.parametrize("retrains_encoder", [False, True])
def test_test_text_never_changes_train_or_dev_vectors(
    params, tiny_roberta, context_encoder, tmp_path, uses_folds, retrains_encoder
):
    rows = [
        {"id": f"u{row}", "speaker": f"s{row // 2 % 4}", "text": f"T{row}", "label": row % 2}
        for row in range(40)
    ]
    overrides = [f"text.model={tiny_roberta}", f"text.encoder={context_encoder}"]
    if retrains_encoder:
        overrides[1:] = ["text.finetune=true", "finetune.epochs=1"]
    if uses_folds:
        overrides.append("data={folds: 2, split_by: speaker}")

    def extract_last_fold(name):
        manifest = write_manifest(tmp_path / name / "m.csv", rows)
        out = tmp_path / name / "features"
        table = merc.extract(manifest, out, modalities="text", settings=params(*overrides)).table()
        text = pd.read_parquet(out / "text.parquet")
        splits = table.folds.str[-1] if uses_folds else table.split
        return np.stack(text.get("vector_fold_2", text.vector)), (splits == "test").to_numpy()

    vectors, is_test = extract_last_fold("original")
    for index in np.flatnonzero(is_test):
        rows[index]["text"] = f"Else {index}"
    edited_vectors, _ = extract_last_fold("edited")
    is_changed = abs(edited_vectors - vectors).max(1) > 1e-4
    assert is_changed.tolist() == is_test.tolist()
