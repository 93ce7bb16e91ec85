"""Audio and face extraction on real recordings."""

import av
import numpy as np
import pytest

from merc.config.resolved import load_params
from tests.support.extraction import compute_cosine_similarity, extract_feature_table
from tests.support.media import remux, write_media

pytestmark = pytest.mark.xdist_group("real_media")


@pytest.fixture(scope="module")
def yunet_params(yunet, tmp_path_factory):
    """Settings with one cache for the module, since two tests extract MELD's clips."""
    cache_directory = tmp_path_factory.mktemp("real_media")
    detector_overrides = ["face.detector=yunet", f"face.detector_path={yunet}"]
    return load_params([f"cache_dir={cache_directory}", "device=cpu", *detector_overrides], None)


def test_real_videos_have_audio_and_face_vectors(real_data, yunet_params):
    paths = sorted(
        path for suffix in ("mp4", "flv", "mpg") for path in real_data.rglob(f"*.{suffix}")
    )
    rows = [{"id": path.name, "media": path} for path in paths]
    assert len(rows) == 35
    assert set(extract_feature_table(rows, "audio", yunet_params).status) == {"ok"}
    assert set(extract_feature_table(rows, "face", yunet_params).status) == {"ok"}


def test_real_audio_files_have_only_audio_vectors(real_data, yunet_params):
    paths = [real_data / "phone_call/sample.wav", *sorted(real_data.rglob("*.opus"))[::400]]
    rows = [{"media": path} for path in paths]
    assert set(extract_feature_table(rows, "audio", yunet_params).status) == {"ok"}
    assert set(extract_feature_table(rows, "face", yunet_params).status) == {"no_video"}


def reencode_clip(source_path, target_path):
    """Encode a clip again, as H.264 at the default quality and mono AAC at 44.1 kHz."""
    with av.open(str(source_path)) as container:
        frame_rate = container.streams.video[0].average_rate
        frames = [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]
    resampler = av.AudioResampler("s16", "mono", 44_100)
    chunks = []
    with av.open(str(source_path)) as container:
        for frame in container.decode(audio=0):
            chunks += [resampled.to_ndarray() for resampled in resampler.resample(frame)]
    return write_media(
        target_path,
        frames,
        np.hstack(chunks) / 32768,
        fps=frame_rate,
        options={"preset": "veryfast", "crf": "23"},
        sample_rate=44_100,
    )


def test_vectors_are_equal_after_remuxing_and_similar_after_reencoding(
    real_data, yunet_params, tmp_path
):
    clips = sorted((real_data / "meld/dev_splits_complete").glob("*.mp4"))
    selection = slice(11, 17)
    remuxed_clips = [remux(clip, tmp_path / f"{clip.stem}.mkv") for clip in clips[selection]]
    reencoded_clips = [reencode_clip(clip, tmp_path / clip.name) for clip in clips[selection]]
    rows = [{"media": path} for path in clips + remuxed_clips + reencoded_clips]
    for modality, min_similarity in (("face", 0.95), ("audio", 0.9)):
        vectors = np.stack(extract_feature_table(rows, modality, yunet_params).vector)
        original, remuxed, reencoded = np.split(vectors, [22, 28])
        np.testing.assert_array_equal(remuxed, original[selection])
        mean = original.mean(0)
        scale = original.std(0) + 1e-9 if modality == "audio" else 1
        similarities = compute_cosine_similarity(
            (reencoded - mean) / scale, (original[selection] - mean) / scale
        )
        assert similarities.min() > min_similarity
