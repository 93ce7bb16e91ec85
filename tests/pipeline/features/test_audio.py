"""The IS10 extractor, and the decoding that all audio extractors share."""

import av
import numpy as np
import opensmile
import pytest

from merc.features import extractor
from merc.features.audio import extractor as audio_extractor
from tests.support.extraction import (
    extract_feature_table,
    prepare_extraction_job,
    run_extraction_job,
)
from tests.support.media import make_numbered_frame, synthesize_voice, write_media


@pytest.fixture(scope="module")
def is10_reference():
    return opensmile.Smile(opensmile.FeatureSet.IS10, opensmile.FeatureLevel.Functionals)


def write_wav(path, samples):
    return write_media(path, waveform=samples, audio_codec="pcm_s16le")


def decode_mono_mix(path):
    """Return FFmpeg's mono mix as float32 at 16 kHz, without the encoder delay."""
    with av.open(str(path)) as container:
        # This also keeps the padding of the last frame.
        container.streams.audio[0].codec_context.options = {"flags2": "+skip_manual"}
        frames = [frame for frame in container.decode(audio=0) if frame.pts >= 0]
    resampler = av.AudioResampler("s16", "mono", 16_000)
    chunks = []
    for frame in [*frames, None]:
        chunks += [resampled.to_ndarray()[0] for resampled in resampler.resample(frame)]
    return np.concatenate(chunks).astype(np.float32) / 32768


def test_is10_matches_opensmile_process_file(params, tmp_path, is10_reference):
    samples = np.concatenate([synthesize_voice(1, pitch=120), synthesize_voice(1.5, pitch=220)])
    path = write_wav(tmp_path / "two.wav", samples)
    rows = [
        {"dialogue": "later", "media": path, "start": 1, "end": 2.25},
        {"media": path},
        {"media": path, "start": 0, "end": 1},
    ]
    vectors = np.stack(extract_feature_table(rows, "audio", params()).vector)
    expected = [
        is10_reference.process_file(str(path), start=start, end=end).to_numpy()[0]
        for start, end in [("1s", "2.25s"), (None, None), ("0s", "1s")]
    ]
    assert vectors.shape == (3, 1582)
    assert vectors.dtype == np.float32
    np.testing.assert_array_equal(vectors, expected)


def test_sharding_a_recording_does_not_change_vectors(params, tmp_path, monkeypatch):
    path = write_media(
        tmp_path / "talk.m4a", waveform=synthesize_voice(8, 44_100), sample_rate=44_100
    )
    rows = [{"media": path, "start": start, "end": start + 1} for start in range(8)]
    expected = extract_feature_table(rows, "audio", params(f"cache_dir={tmp_path / 'unsharded'}"))
    monkeypatch.setattr(audio_extractor, "SHARD_SECONDS", 1)
    monkeypatch.setattr(audio_extractor, "count_cpu_cores", lambda: 16)
    job = prepare_extraction_job(rows, "audio", params())
    assert [len(shard) for shard in job.create_shards()] == [2, 2, 2, 2]
    np.testing.assert_array_equal(
        np.stack(run_extraction_job(job).vector), np.stack(expected.vector)
    )


def test_is10_of_surround_clips_matches_opensmile_on_mono_mix(params, real_data, is10_reference):
    clips = sorted((real_data / "meld/dev_splits_complete").glob("*.mp4"))
    table = extract_feature_table([{"media": clip} for clip in clips], "audio", params())
    assert len(table) == 22
    for clip, vector in zip(clips, table.vector, strict=True):
        expected = is10_reference.process_signal(decode_mono_mix(clip), 16_000).to_numpy()[0]
        np.testing.assert_array_equal(vector, expected)


def test_audio_status_is_stored_per_row(params, tmp_path):
    valid_path = write_wav(tmp_path / "valid.wav", synthesize_voice(1))
    (tmp_path / "junk.mp4").write_bytes(b"not a video" * 99)
    cases = [
        ("ok", {"media": valid_path}),
        ("ok", {"media": valid_path, "start": 0.2, "end": 0.27}),
        ("too_short", {"media": valid_path, "start": 0.2, "end": 0.26}),
        ("too_short", {"media": valid_path, "start": 0.5, "end": 0.5}),
        ("past_end", {"media": valid_path, "start": 5, "end": 6}),
        ("silent", {"media": write_wav(tmp_path / "muted.wav", np.zeros(8000))}),
        ("no_audio", {"media": write_media(tmp_path / "mute.mp4", [make_numbered_frame(0)])}),
        ("ok", {"media": tmp_path / "mute.mp4", "audio": valid_path, "end": 0.5}),
        ("unreadable", {"media": tmp_path / "junk.mp4"}),
        ("unreadable", {"media": tmp_path}),
        ("file_missing", {"media": tmp_path / "missing.mp4"}),
        ("no_media", {"text": "Only words"}),
    ]
    table = extract_feature_table([row for _, row in cases], "audio", params())
    assert table.status.tolist() == [status for status, _ in cases]
    assert table.vector.notna().tolist() == (table.status == "ok").tolist()
    assert np.isfinite(np.stack(table.vector.dropna())).all()


def test_corrupt_segment_does_not_affect_other_utterances(params, tmp_path):
    intact_path = write_media(tmp_path / "intact.m4a", waveform=synthesize_voice(9))
    content = bytearray(intact_path.read_bytes())
    start = len(content) * 2 // 5
    stop = len(content) * 3 // 5
    content[start:stop] = b"\xff" * (stop - start)
    corrupt_path = tmp_path / "corrupt.m4a"
    corrupt_path.write_bytes(content)
    spans = [{"start": 0.5, "end": 2}, {"start": 4, "end": 5}, {"start": 7, "end": 8}]
    intact = extract_feature_table(
        [span | {"media": intact_path} for span in spans], "audio", params()
    )
    corrupt = extract_feature_table(
        [span | {"media": corrupt_path} for span in spans], "audio", params()
    )
    assert corrupt.status.tolist() == ["ok", "damaged", "ok"]
    np.testing.assert_array_equal(corrupt.vector[0], intact.vector[0])


def test_long_utterance_is_truncated_with_a_note(params, tmp_path, monkeypatch):
    monkeypatch.setattr(extractor, "MAX_UTTERANCE_SECONDS", 1)
    path = write_wav(tmp_path / "long.wav", synthesize_voice(3))
    rows = [{"media": path}, {"media": path, "end": 1}, {"media": path, "start": 2.5}]
    table = extract_feature_table(rows, "audio", params())
    assert table.note.dropna().to_dict() == {0: extractor.TRUNCATION_NOTE}
    np.testing.assert_array_equal(table.vector[0], table.vector[1])
