"""The feature cache of an extraction job, and its handling of failures."""

import os
import resource
import shutil

import numpy as np
import pytest

from merc.artifacts.features import Feature, Status
from merc.errors import UserError
from merc.io import digests
from tests.support.extraction import (
    extract_feature_table,
    prepare_extraction_job,
    run_extraction_job,
)
from tests.support.media import synthesize_voice, write_media, write_talking_clip


def write_wav(path, pitch=140):
    return write_media(path, waveform=synthesize_voice(0.2, pitch=pitch), audio_codec="pcm_s16le")


def test_only_a_file_with_new_content_is_pending(params, tmp_path):
    rows = [{"media": write_wav(tmp_path / f"{index}.wav", 100 + index)} for index in range(40)]
    expected = extract_feature_table(rows, "audio", params())
    new_path = write_wav(tmp_path / "new.wav", 333)
    copied_path = shutil.copy(rows[3]["media"], tmp_path / "copy.wav")
    edited_rows = [{"media": new_path}, {"media": copied_path}, *reversed(rows)]
    job = prepare_extraction_job(edited_rows, "audio", params())
    assert [request.path for request in job.list_pending_requests()] == [str(new_path)]
    np.testing.assert_array_equal(
        np.stack(run_extraction_job(job).vector[:1:-1]), np.stack(expected.vector)
    )


def test_new_content_with_same_size_and_mtime_invalidates_cache(params, tmp_path, monkeypatch):
    monkeypatch.setattr(digests, "MIN_CACHEABLE_AGE_NS", 0)
    path = write_wav(tmp_path / "clip.wav", 100)
    old_vector = extract_feature_table([{"media": path}], "audio", params()).vector[0]
    old_stat = path.stat()
    write_wav(path, 250)
    os.utime(path, ns=(old_stat.st_atime_ns, old_stat.st_mtime_ns))
    assert path.stat().st_size == old_stat.st_size
    new_vector = extract_feature_table([{"media": path}], "audio", params()).vector[0]
    assert not np.allclose(new_vector, old_vector)


def test_file_replaced_during_run_is_not_cached_under_old_hash(params, tmp_path):
    job = prepare_extraction_job(
        [{"media": write_wav(tmp_path / "clip.wav", 100)}], "audio", params()
    )
    write_wav(tmp_path / "clip.wav", 250)
    with pytest.raises(UserError, match="changed after it was listed"):
        run_extraction_job(job)
    assert len(job.list_pending_requests()) == 1


def test_fingerprint_covers_settings_and_weights_but_not_workers(params, tiny_roberta, tmp_path):
    model_directory = shutil.copytree(tiny_roberta, tmp_path / "model")
    model_override = f"text.model={model_directory}"
    rows = [{"text": "Hello", "media": write_talking_clip(tmp_path / "clip.mp4")}]

    def count_pending(modality, *overrides):
        job = prepare_extraction_job(rows, modality, params(model_override, *overrides))
        return len(job.list_pending_requests())

    for modality in ("text", "face"):
        extract_feature_table(rows, modality, params(model_override))
    assert count_pending("text", "workers=7") == 0
    assert count_pending("face", "text.max_tokens=9") == 0
    assert count_pending("text", "text.max_tokens=9") == 1
    assert count_pending("face", "face.frames_per_second=2") == 1
    weights_path = model_directory / "model.safetensors"
    weights_path.write_bytes(weights_path.read_bytes()[:-4] + b"\0\0\1\0")
    assert count_pending("text") == 1


def test_unreadable_row_is_retried_and_too_short_row_is_cached(params, tmp_path):
    valid_path = write_wav(tmp_path / "valid.wav")
    junk_path = tmp_path / "junk.wav"
    junk_path.write_bytes(b"junk" * 50)
    rows = [{"media": valid_path}, {"media": valid_path, "end": 0.01}, {"media": junk_path}]
    assert extract_feature_table(rows, "audio", params()).status.tolist() == [
        "ok",
        "too_short",
        "unreadable",
    ]
    job = prepare_extraction_job(rows, "audio", params())
    assert [request.path for request in job.list_pending_requests()] == [str(junk_path)]


def test_corrupt_cache_file_is_recomputed(params, tmp_path):
    rows = [{"media": write_wav(tmp_path / "clip.wav")}]
    expected = extract_feature_table(rows, "audio", params()).vector[0]
    (cache_path,) = (tmp_path / "cache/features").glob("*/*.parquet")
    content = bytearray(cache_path.read_bytes())
    content[2000] ^= 0xFF
    cache_path.write_bytes(content)
    np.testing.assert_array_equal(
        extract_feature_table(rows, "audio", params()).vector[0], expected
    )


def test_corrupt_cache_file_with_unchanged_signature_fails_one_run(params, tmp_path, monkeypatch):
    monkeypatch.setattr(digests, "get_file_signature", lambda path: (0, 0, 0))
    rows = [{"media": write_wav(tmp_path / "clip.wav")}]
    expected = extract_feature_table(rows, "audio", params()).vector[0]
    (cache_path,) = (tmp_path / "cache/features").glob("*/*.parquet")
    cache_path.write_bytes(cache_path.read_bytes()[:2000])
    with pytest.raises(UserError, match="Run again"):
        extract_feature_table(rows, "audio", params())
    np.testing.assert_array_equal(
        extract_feature_table(rows, "audio", params()).vector[0], expected
    )


def test_write_error_leaves_no_partial_cache_file(params, tmp_path):
    job = prepare_extraction_job([{"media": write_wav(tmp_path / "clip.wav")}], "audio", params())
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (3000, hard_limit))
    try:
        with pytest.raises(OSError, match="too large"):
            run_extraction_job(job)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, (soft_limit, hard_limit))
    assert not list((tmp_path / "cache/features").glob("*/*"))
    assert run_extraction_job(job).status.tolist() == ["ok"]


def test_too_many_missing_files_fail_before_extraction(params, tmp_path):
    rows = [{"media": write_wav(tmp_path / "valid.wav")}]
    rows += [{"media": tmp_path / f"missing{index}.wav"} for index in range(3)]
    with pytest.raises(UserError, match=r"3 of 4 audio files .*missing0\.wav"):
        prepare_extraction_job(rows, "audio", params())
    assert len(extract_feature_table(rows, "audio", params("data.max_unreadable_share=0.8"))) == 4


def test_missing_directory_of_one_split_fails_before_extraction(params, tmp_path):
    train_rows = [
        {"media": write_wav(tmp_path / f"{index}.wav"), "split": "train"} for index in range(20)
    ]
    test_rows = [
        {"dialogue": "t", "media": tmp_path / f"test/{index}.wav", "split": "test"}
        for index in range(10)
    ]
    with pytest.raises(UserError, match="10 of 10 audio files of test"):
        prepare_extraction_job(train_rows + test_rows, "audio", params())


def test_too_many_undecodable_files_fail_the_job(params, tmp_path):
    paths = [tmp_path / f"{index}.mp4" for index in range(3)]
    for path in paths:
        path.write_text(f"<html>Download failed {path.stem}</html>")
    job = prepare_extraction_job([{"media": path} for path in paths], "audio", params())
    run_extraction_job(job)
    with pytest.raises(UserError, match=r"3 of 3 audio files .*Invalid data"):
        job.build_validated_table(0.5)


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e300])
def test_vector_that_is_not_finite_in_float32_is_masked(value):
    assert Feature.from_vector(np.array([1.0, value])) == Feature(Status.NOT_FINITE)
