"""Compares facial landmark positions in FER+'s images and in merc's crops from videos.

    python benchmarks/framing.py FERPLUS_DIR VIDEOS

YuNet detects the landmarks in each 48 x 48 crop. Values are medians, in percent of the crop's size
or, for the roll angle, in degrees.
"""

import sys
from collections.abc import Iterable
from pathlib import Path

import cv2
import numpy as np

from merc.config.resolved import load_params
from merc.corpora.ferplus import read_ferplus
from merc.features.extractor import Request
from merc.features.face.detectors import MIN_SCORE, find_yunet

IMAGE_SIZE_PIXELS = 96
PADDING_PIXELS = 32
STATISTIC_NAMES = ("eye x", "eye y", "eye distance", "mouth y", "roll")
VIDEO_SUFFIXES = (".flv", ".mp4", ".mpg")


def compute_landmark_statistics(crops: Iterable[np.ndarray], yunet_path: Path) -> np.ndarray:
    """Return the median of each of STATISTIC_NAMES over the greyscale `crops` that show a face."""
    input_size = IMAGE_SIZE_PIXELS + 2 * PADDING_PIXELS
    detector = cv2.FaceDetectorYN.create(str(yunet_path), "", (input_size, input_size), MIN_SCORE)
    rows = []
    for crop in crops:
        resized = cv2.resize(crop, (IMAGE_SIZE_PIXELS, IMAGE_SIZE_PIXELS))
        image = np.pad(resized, PADDING_PIXELS, "edge")
        _, faces = detector.detect(cv2.cvtColor(image, cv2.COLOR_GRAY2BGR))
        if faces is None:
            continue
        # The landmarks are the two eyes, the nose and the two corners of the mouth.
        landmarks = (faces[0, 4:14].reshape(5, 2) - PADDING_PIXELS) * 100 / IMAGE_SIZE_PIXELS
        eye_x, eye_y = landmarks[:2].mean(0)
        dx, dy = landmarks[1] - landmarks[0]
        mouth_y = landmarks[3:, 1].mean()
        roll_degrees = abs(np.degrees(np.arctan2(dy, dx)))
        rows.append([eye_x, eye_y, np.hypot(dx, dy), mouth_y, roll_degrees])
    return np.median(rows, 0)


def extract_face_crops(paths: Iterable[Path], overrides: list[str]) -> np.ndarray:
    """Return the face crops of all videos, extracted with the KEY=VALUE `overrides`."""
    extractor = load_params(overrides, None).resolve_extractor("face")
    faces = extractor.gather([Request(content=path.name, path=str(path)) for path in paths])
    return np.concatenate([face.crops for face in faces.values()])


def main() -> None:
    ferplus_directory, video_directory = map(Path, sys.argv[1:3])
    videos = [path for path in sorted(video_directory.iterdir()) if path.suffix in VIDEO_SUFFIXES]
    crops_by_source = {"FER+ validation": read_ferplus(ferplus_directory, "PublicTest").images[::4]}
    for detector in ("yunet", "cascade"):
        crops_by_source[detector] = extract_face_crops(videos, [f"face.detector={detector}"])
    print("| crops | count |", " | ".join(STATISTIC_NAMES), "|")
    for source, crops in crops_by_source.items():
        medians = [
            f"{value:.1f}" for value in compute_landmark_statistics(crops, find_yunet(None).path)
        ]
        print(f"| {source} | {len(crops)} |", " | ".join(medians), "|")


if __name__ == "__main__":
    main()
