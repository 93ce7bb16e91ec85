"""Face detection, active speaker detection and contact sheets."""

from dataclasses import replace
from itertools import islice

import av
import cv2
import numpy as np
import pytest
from PIL import Image

from benchmarks.speaking_face import (
    GridClip,
    generate_speaker_pairs,
    predict_speaker_sides,
    write_grid_conversation,
)
from merc.errors import UserError
from merc.extraction.contact_sheets import (
    CROP_PIXELS,
    GAP_PIXELS,
    select_sheet_rows,
    write_contact_sheets,
)
from merc.features.extractor import Request
from merc.features.face.yunet import detect_faces
from merc.media.audio import read_audio_segments
from merc.media.container import Span
from tests.support.extraction import extract_feature_table, write_extract_directory, write_manifest
from tests.support.media import (
    CASES_DIRECTORY,
    read_demo_frames,
    synthesize_voice,
    write_media,
    write_talking_clip,
)


@pytest.fixture
def yunet_params(params, yunet):
    return params("face.detector=yunet", f"face.detector_path={yunet}")


def read_grid_clip(real_data, name):
    """Return the 75 RGB frames and the audio samples of a 3-second GRID clip."""
    path = real_data / f"grid/{name}.mpg"
    with av.open(str(path)) as container:
        frames = [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]
    return frames, dict(read_audio_segments(path, [Span(0, 3)]))[0].to_waveform()


def test_speaking_face_is_selected_over_resting_face(real_data, yunet_params, tmp_path):
    extractor = yunet_params.resolve_extractor("face")
    for state, request, is_on_left in islice(
        generate_speaker_pairs(real_data / "grid", 7, tmp_path), 10
    ):
        face = extractor.gather([request])[request]
        assert state == "at rest"
        assert (face.box[0] + face.box[2] / 2 < 0.5) == is_on_left
        assert face.confidence > 0.6


def test_audio_selects_among_two_moving_mouths_unless_region_is_set(
    real_data, yunet_params, tmp_path
):
    left_frames, left_audio = read_grid_clip(real_data, "bbaf2n")
    right_frames, right_audio = read_grid_clip(real_data, "lwbsza")
    # The left person speaks first, and then the right one.
    left_frames = left_frames + left_frames[-1:] * 75
    right_frames = right_frames[:1] * 75 + right_frames
    frames = [np.hstack(pair) for pair in zip(left_frames, right_frames, strict=True)]
    silence = np.zeros_like(left_audio)
    video_path = write_media(tmp_path / "pair.mp4", frames, np.hstack([left_audio, silence]))
    delayed_audio = np.hstack([silence, silence, right_audio])
    audio_path = write_media(tmp_path / "delayed.m4a", waveform=delayed_audio)
    rows = [
        {"media": video_path},
        {"media": video_path, "audio": audio_path, "audio_start": 3},
        {"media": video_path, "face_region": "right"},
    ]
    table = extract_feature_table(rows, "face", yunet_params)
    assert [box[0] < 0.5 for box in table.box] == [True, False, False]
    assert table.confidence[2] == 1


def test_track_continues_across_cut_and_still_image_is_rejected(real_data, yunet_params, tmp_path):
    speaker_frames, audio = read_grid_clip(real_data, "bbaf2n")
    other_frames, _ = read_grid_clip(real_data, "brbk7n")
    shifted_frames = [np.roll(frame, 90, axis=1) for frame in speaker_frames]
    frames = speaker_frames[:35] + other_frames[-1:] * 10 + shifted_frames[45:]
    cut_path = write_media(tmp_path / "cuts.mp4", frames, audio)
    still_path = write_media(tmp_path / "still.mp4", other_frames[-1:] * 75, audio)
    cut_request = Request(content=str(cut_path), path=str(cut_path))
    still_request = Request(content=str(still_path), path=str(still_path))
    results = yunet_params.resolve_extractor("face").gather([cut_request, still_request])
    assert len(results[cut_request].crops) == 7 + 6  # without the other person's two crops
    assert results[cut_request].confidence > 0.75
    assert results[still_request].status == "no_face"
    assert results[still_request].note == "only a still picture"


def test_contact_sheet_shows_network_input_without_stored_images(params, tmp_path):
    video_path = write_talking_clip(tmp_path / "clip.mp4")
    audio_path = write_media(tmp_path / "call.m4a", waveform=synthesize_voice(1))
    rows = [
        {"id": "video", "media": video_path, "text": "<b>Hi"},
        {"id": "audio", "media": audio_path},
    ]
    manifest = write_manifest(tmp_path / "m.csv", rows)
    settings = params(f"data.root={manifest}", "data.modalities=[face]")
    features_directory = tmp_path / "features"
    write_extract_directory(settings, features_directory)

    def render_first_crops():
        sheet_rows = select_sheet_rows(features_directory, [], 100, False)
        assert "thumbnail" not in sheet_rows[0].record
        write_contact_sheets(
            features_directory, sheet_rows, tmp_path / "sheets", params().resolve_extractor("face")
        )
        (sheet_path,) = (tmp_path / "sheets").glob("*.png")
        pixels = np.array(Image.open(sheet_path).convert("L"))
        first_column = pixels[:, GAP_PIXELS : GAP_PIXELS + CROP_PIXELS]
        tops = (GAP_PIXELS, 2 * GAP_PIXELS + CROP_PIXELS)
        return [first_column[top : top + CROP_PIXELS] for top in tops]

    video_crop, audio_crop = render_first_crops()
    (face,) = settings.resolve_extractor("face").gather([Request(path=str(video_path))]).values()
    assert abs(cv2.resize(video_crop, (48, 48)).astype(int) - face.crops[0]).mean() < 5
    assert audio_crop.min() == 255
    # After the video is replaced, the sheet must not show a face that the vector is not from.
    write_talking_clip(video_path, 5)
    assert render_first_crops()[0].min() == 255
    with pytest.raises(UserError, match="no utterance or dialogue 'x'"):
        select_sheet_rows(features_directory, ["x"], 100, False)


def test_speaker_names_resolve_faces_when_both_mouths_move(real_data, yunet_params, tmp_path):
    talkers = [GridClip.read(real_data / f"grid/{name}.mpg") for name in ("lbax4n", "lrwp9a")]
    turns = write_grid_conversation(*talkers, np.random.default_rng(3), tmp_path / "talk.mp4")
    expected_sides = [turn.speaker for turn in turns]
    unnamed_turns = [replace(turn, speaker=None) for turn in turns]
    assert predict_speaker_sides(unnamed_turns, yunet_params) != expected_sides
    assert predict_speaker_sides(turns, yunet_params) == expected_sides


def test_speaker_names_resolve_profile_faces_in_wide_shot(real_data, yunet_params):
    """Thom is on the left. In isolation, two of these turns get the wrong face."""
    path = real_data / "tears_of_steel/tears_0-64s.mp4"
    spans = [(19.4, 21.9), (22.4, 24.9), (25.5, 29.3), (29.6, 30.8), (32.5, 33.3), (34.5, 37.4)]
    speakers = ["Thom", "Thom", "Celia", "Thom", "Thom", "Thom"]
    rows = [
        {"media": path, "start": start, "end": end, "speaker": speaker}
        for (start, end), speaker in zip(spans, speakers, strict=True)
    ]
    boxes = extract_feature_table(rows, "face", yunet_params).box
    assert ["Thom" if box[0] < 0.45 else "Celia" for box in boxes] == speakers


def test_off_screen_speaker_is_marked_out_of_view(real_data, yunet_params, tmp_path):
    answer_frames, answer_audio = read_grid_clip(real_data, "bbaf2n")
    _, question_audio = read_grid_clip(real_data, "lwbsza")
    resting_frames = ((answer_frames[-10:] + answer_frames[:-11:-1]) * 4)[:75]
    frames = (resting_frames + answer_frames) * 2
    audio = np.hstack([np.resize(question_audio, 48_000), np.resize(answer_audio, 48_000)] * 2)
    path = write_media(tmp_path / "talk.mp4", frames, audio, options={"crf": "12"})
    rows = [{"media": path, "start": start, "end": start + 2.9} for start in (0, 3, 6, 9)]
    named_rows = [row | {"speaker": speaker} for row, speaker in zip(rows, "QAQA", strict=True)]
    assert (
        extract_feature_table(named_rows, "face", yunet_params).status.tolist()
        == ["out_of_view", "ok"] * 2
    )
    unnamed_rows = [row | {"speaker": ""} for row in rows]
    assert set(extract_feature_table(unnamed_rows, "face", yunet_params).status) == {"ok"}


@pytest.mark.parametrize("detector", ["yunet", "cascade"])
@pytest.mark.parametrize("filename", ["screen_share.mp4", "screen_share_photo.mp4"])
def test_small_camera_tile_is_selected_over_photo(yunet_params, detector, filename):
    settings = yunet_params
    if detector == "cascade":
        settings = yunet_params.merge_values(
            {"face.detector": detector, "face.detector_path": None}
        )
    (box,) = extract_feature_table([{"media": CASES_DIRECTORY / filename}], "face", settings).box
    assert box[:2] + box[2:] / 2 == pytest.approx([0.96, 0.05], abs=0.01)


def test_small_speaking_face_is_detected(real_data, yunet_params, tmp_path):
    frames, audio = read_grid_clip(real_data, "bbaf2n")
    padding = ((100, 548), (400, 790), (0, 0))
    wide_frames = [np.pad(cv2.resize(frame, (90, 72)), padding) for frame in frames]
    path = write_media(tmp_path / "wide.mp4", wide_frames, audio)
    (box,) = extract_feature_table([{"media": path}], "face", yunet_params).box
    assert box[:2] + box[2:] / 2 == pytest.approx([445 / 1280, 140 / 720], abs=0.015)


@pytest.mark.parametrize("size", [(320, 240), (333, 190), (1280, 720)])
def test_yunet_matches_opencv_implementation(yunet, size):
    halves = [read_demo_frames(variant, 1)[0][:, 50:-50, ::-1] for variant in (0, 7)]
    image = cv2.resize(np.hstack(halves), size)
    _, expected = cv2.FaceDetectorYN.create(str(yunet), "", size, 0.7).detect(image)
    assert len(expected) == 2
    actual = detect_faces(yunet, image, 0.7)
    np.testing.assert_allclose(actual, expected[:, [*range(8), 14]], atol=0.01)
