"""Face cropping, and the DenseNet extractor with its included weights."""

import re
import tarfile

import av
import cv2
import numpy as np
import pytest
import torch
import torchvision
from safetensors.torch import load_file
from torch.nn import functional as F

from benchmarks.framing import compute_landmark_statistics, extract_face_crops
from merc.corpora.ferplus import (
    EXPRESSIONS,
    VALIDATION_COUNTS,
    FerPlusSplit,
    read_ferplus,
    remove_class_prior,
)
from merc.errors import UserError
from merc.features.face.crops import RotatedSquare, crop_face
from merc.features.face.densenet import DEFAULT_FACE_WEIGHTS_PATH
from merc.features.face.network import ExpressionNet
from merc.io.digests import compute_file_digest
from merc.training.face import compute_correct_mask
from tests.support.extraction import compute_cosine_similarity, extract_feature_table
from tests.support.media import (
    CASES_DIRECTORY,
    make_numbered_frame,
    read_demo_frames,
    remux,
    synthesize_voice,
    write_media,
    write_talking_clip,
)

LOSSLESS_OPTIONS = {"crf": "0"}


def run_torchvision_reference(crops):
    """Return the mean feature vector and the mean expression probabilities of `crops`."""
    network = torchvision.models.densenet121(num_classes=8)
    network.features.conv0 = torch.nn.Conv2d(1, 64, 7, 2, 3, bias=False)
    network.load_state_dict(load_file(DEFAULT_FACE_WEIGHTS_PATH))
    network.eval()
    resized_crops = [
        cv2.resize((crop.astype(np.float32) / 255 - 0.45) / 0.225, (96, 96)) for crop in crops
    ]
    images = torch.from_numpy(np.stack(resized_crops))[:, None]
    with torch.no_grad():
        vector = F.relu(network.features(images)).mean((0, 2, 3))
        probabilities = network(images).softmax(1).mean(0)
    return vector.numpy(), probabilities.numpy()


def test_densenet_matches_torchvision_on_every_second_frame(params, tmp_path):
    clips = [write_talking_clip(tmp_path / "z.mp4", 0), write_talking_clip(tmp_path / "a.mp4", 3)]
    table = extract_feature_table(
        [{"media": clip} for clip in clips], "face", params("precision=float32")
    )
    assert np.stack(table.vector).shape == (2, 1024)
    assert table.vector[0].dtype == np.float32
    cascade = cv2.CascadeClassifier(cv2.data.haarcascades + "haarcascade_frontalface_default.xml")
    for clip, row in zip(clips, table.itertuples(), strict=True):
        with av.open(str(clip)) as container:
            frames = list(container.decode(video=0))[::2]
        boxes = []
        crops = []
        for frame in frames:
            gray_frame = frame.to_ndarray(format="gray")
            box = cascade.detectMultiScale(gray_frame, 1.2, 4, minSize=(24, 24))[0]
            x, y, width, height = box
            square = RotatedSquare(x + width / 2, y + height / 2, width / 1.025)
            boxes.append(box)
            crops.append(crop_face(frame.to_ndarray()[:240], square))
        expected_vector, expected_expression = run_torchvision_reference(crops)
        np.testing.assert_allclose(row.vector, expected_vector, atol=1e-3)
        np.testing.assert_allclose(row.expression, expected_expression, atol=1e-4)
        np.testing.assert_allclose(row.box, np.mean(boxes, 0) / [320, 240, 320, 240], atol=1e-5)


def test_face_crop_stretches_contrast_replicates_border_and_undoes_roll():
    gray_frame = np.random.default_rng(0).integers(50, 101, (100, 120), np.uint8)
    crop = crop_face(gray_frame, RotatedSquare(60, 40, 48))
    np.testing.assert_allclose(crop, (gray_frame[16:64, 36:84] - 50.0) * 255 / 50, atol=0.51)
    border_crop = crop_face(gray_frame, RotatedSquare(0, 40, 48))
    assert (border_crop[:, :24] == border_crop[:, 24:25]).all()
    rotated_frame = np.rot90(gray_frame, -1).copy()
    upright_crop = crop_face(rotated_frame, RotatedSquare(60, 60, 48, np.pi / 2))
    np.testing.assert_array_equal(upright_crop, crop)


@pytest.mark.usefixtures("force_bfloat16")
def test_densenet_in_bfloat16_matches_float32(params, tmp_path, record_output_dtypes):
    # Twelve crops fit in one batch, which matters where bfloat16 is emulated.
    rows = [
        {"media": write_talking_clip(tmp_path / f"{variant}.mp4", variant), "end": 0.4}
        for variant in range(6)
    ]
    convolution_dtypes = record_output_dtypes(torch.nn.Conv2d)
    expected = np.stack(extract_feature_table(rows, "face", params("precision=float32")).vector)
    assert set(convolution_dtypes) == {torch.float32}
    convolution_dtypes.clear()
    actual = np.stack(extract_feature_table(rows, "face", params("precision=auto")).vector)
    assert set(convolution_dtypes) == {torch.bfloat16}
    mean = expected.mean(0)
    assert compute_cosine_similarity(actual - mean, expected - mean).min() > 0.995


def test_face_region_overrides_the_larger_face(params, tmp_path):
    left_frames = [
        cv2.copyMakeBorder(cv2.resize(frame, (200, 150)), 45, 45, 60, 60, cv2.BORDER_REPLICATE)
        for frame in read_demo_frames(1, 6)
    ]
    frames = [np.hstack(pair) for pair in zip(left_frames, read_demo_frames(2, 6), strict=True)]
    path = write_media(tmp_path / "pair.mp4", frames, fps=10)
    rows = [{"media": path, "face_region": region} for region in ("Left", "right", "", "0 0 0,5 1")]
    centers_x = [box[0] + box[2] / 2 for box in extract_feature_table(rows, "face", params()).box]
    assert centers_x == pytest.approx([0.25, 0.75, 0.75, 0.25], abs=0.06)


def test_rotated_video_matches_upright_video(params, tmp_path):
    frames = read_demo_frames(0, 6)
    upright_path = write_media(tmp_path / "upright.mp4", frames, fps=10, options=LOSSLESS_OPTIONS)
    rotated_path = write_media(
        tmp_path / "rotated.mp4",
        [np.rot90(frame) for frame in frames],
        fps=10,
        rotation=-90,
        options=LOSSLESS_OPTIONS,
    )
    table = extract_feature_table(
        [{"media": upright_path}, {"media": rotated_path}], "face", params()
    )
    np.testing.assert_allclose(table.box[1], table.box[0], atol=0.01)
    assert compute_cosine_similarity(*table.vector) > 0.99


def test_face_vector_is_independent_of_other_rows_and_container(params, tmp_path):
    frames = [frame for variant in range(3) for frame in read_demo_frames(variant, 120)]
    path = write_media(
        tmp_path / "long.mp4", frames, synthesize_voice(36), fps=10, options={"g": "25"}
    )
    spans = [{"start": start, "end": start + 1} for start in (0.5, 14, 14.4, 30)]
    expected = extract_feature_table([span | {"media": path} for span in spans], "face", params())
    for suffix, index in (("mkv", 3), ("ts", 2)):
        remuxed_path = remux(path, tmp_path / f"long.{suffix}")
        actual = extract_feature_table([spans[index] | {"media": remuxed_path}], "face", params())
        np.testing.assert_array_equal(actual.vector[0], expected.vector[index])


def test_face_status_is_stored_per_row(params, tmp_path):
    valid_path = write_talking_clip(tmp_path / "valid.mp4")
    cases = [
        ("ok", {"media": valid_path, "start": 0.3, "end": 0.3}),
        ("past_end", {"media": valid_path, "start": 9}),
        (
            "no_face",
            {"media": write_media(tmp_path / "black.mp4", [make_numbered_frame(0) * 0] * 5)},
        ),
        ("no_video", {"media": write_media(tmp_path / "call.m4a", waveform=synthesize_voice(1))}),
        ("no_media", {"audio": valid_path}),
    ]
    table = extract_feature_table([row for _, row in cases], "face", params())
    assert table.status.tolist() == [status for status, _ in cases]
    assert table[["vector", "box", "expression"]].notna().sum().tolist() == [1, 1, 1]


@pytest.mark.parametrize("content", [None, b"another network"])
def test_missing_or_wrong_yunet_error_names_both_remedies(params, tmp_path, monkeypatch, content):
    monkeypatch.setenv("MERC_FACE_DETECTOR_PATH", str(tmp_path / "yunet.onnx"))
    if content:
        (tmp_path / "yunet.onnx").write_bytes(content)
    rows = [{"media": write_talking_clip(tmp_path / "clip.mp4")}]
    with pytest.raises(UserError, match=r"face\.detector_path.*face\.detector=cascade"):
        extract_feature_table(rows, "face", params("face.detector=yunet"))


def test_expression_of_yunet_crops_matches_acted_emotion(params, real_data, yunet):
    rows = [{"media": real_data / f"cremad/1001_DFA_{code}_XX.flv"} for code in ("HAP", "NEU")]
    table = extract_feature_table(
        rows, "face", params("face.detector=yunet", f"face.detector_path={yunet}")
    )
    expressions = [EXPRESSIONS[probabilities.argmax()] for probabilities in table.expression]
    assert expressions == ["happiness", "neutral"]


@pytest.fixture(scope="module")
def ferplus_directory(real_data, tmp_path_factory):
    """FER+ without its training images."""
    directory = tmp_path_factory.mktemp("ferplus")
    with tarfile.open(real_data / "ferplus/ferplus.tar.xz") as archive:
        members = (member for member in archive if "FER2013Train" not in member.name)
        archive.extractall(directory, members, filter="data")
    return directory


@pytest.mark.xdist_group("ferplus")
@pytest.mark.parametrize("detector", ["yunet", "cascade"])
def test_crop_landmarks_match_ferplus(ferplus_directory, real_data, yunet, detector):
    overrides = [f"face.detector={detector}", f"face.detector_path={yunet}"]
    crops = extract_face_crops((real_data / "cremad").glob("*.flv"), overrides)
    expected = compute_landmark_statistics(
        read_ferplus(ferplus_directory, "PublicTest").images[::16], yunet
    )
    np.testing.assert_allclose(compute_landmark_statistics(crops, yunet), expected, atol=2.5)


@pytest.mark.xdist_group("ferplus")
def test_included_weights_match_size_limit_and_model_card_accuracy(ferplus_directory):
    """Scoring all images takes a minute, so known weights are checked on every eighth image.

    For new weights, copy the two lines that this test prints into ferplus_hits.txt.
    """
    faces = read_ferplus(ferplus_directory, "PrivateTest")
    network = ExpressionNet.load(DEFAULT_FACE_WEIGHTS_PATH).to_device("cpu")
    recorded_hash, recorded_hex = (CASES_DIRECTORY / "ferplus_hits.txt").read_text().split()
    if recorded_hash == compute_file_digest(DEFAULT_FACE_WEIGHTS_PATH):
        packed_bits = np.frombuffer(bytes.fromhex(recorded_hex), np.uint8)
        is_correct = np.unpackbits(packed_bits, count=len(faces.images))
        is_sample_correct = compute_correct_mask(
            network, FerPlusSplit(faces.images[::8], faces.votes[::8]), "cpu"
        )
        # Another CPU may round a near tie differently.
        assert (is_sample_correct != is_correct[::8]).sum() <= 1
    else:
        is_correct = compute_correct_mask(network, faces, "cpu")
        print(
            compute_file_digest(DEFAULT_FACE_WEIGHTS_PATH),
            np.packbits(is_correct).tobytes().hex(),
            sep="\n",
        )
    model_card = DEFAULT_FACE_WEIGHTS_PATH.with_name("MODEL_CARD.md").read_text()
    card_accuracy = float(
        re.search(rf"\| All \| {len(is_correct):,} \| ([\d.]+) \|", model_card)[1]
    )
    assert DEFAULT_FACE_WEIGHTS_PATH.stat().st_size <= 15_000_000
    assert 100 * is_correct.mean() == pytest.approx(card_accuracy, abs=0.25)
    assert card_accuracy >= 85


@pytest.mark.xdist_group("ferplus")
def test_prior_correction_maps_ferplus_class_prior_to_uniform(ferplus_directory):
    counts = np.bincount(read_ferplus(ferplus_directory, "PublicTest").majority_labels)
    assert counts.tolist() == list(VALIDATION_COUNTS)
    np.testing.assert_allclose(remove_class_prior(counts / counts.sum()), [1 / 8] * 8)
