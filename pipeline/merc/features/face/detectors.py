"""Face detectors, and the conversion of their boxes to the framing of FER+."""

import os
from abc import ABC, abstractmethod
from pathlib import Path

import cv2
import numpy as np

from merc.errors import UserError
from merc.features.face import yunet
from merc.features.face.crops import RotatedSquare
from merc.io.digests import compute_file_digest
from merc.io.hub import HubError, ModelFile, download_model_file

YUNET_REPOSITORY = "opencv/face_detection_yunet"
YUNET_FILE = "face_detection_yunet_2023mar.onnx"
YUNET_SHA256 = "8f2383e4dd3cfbb4553ea8718107fc0423210dc964f9f4280604804ed2552fa4"
PATH_VARIABLE = "MERC_FACE_DETECTOR_PATH"
MIN_SCORE = 0.7
CASCADE_MIN_FACE_PIXELS = 32  # the minimum face size never exceeds this, however large the image
FRONTAL_EYE_DISTANCE = 0.4  # as a fraction of the box's width
YUNET_REMEDY = (
    f"Either download {YUNET_FILE} from huggingface.co/{YUNET_REPOSITORY} and set "
    f"face.detector_path or {PATH_VARIABLE} to its path, or set face.detector=cascade, which needs "
    "no download and detects fewer faces."
)


class YuNetDownloadError(UserError):
    """YuNet is neither cached nor downloadable."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)  # as the only argument, so that the error survives pickling
        self.reason = reason

    def __str__(self) -> str:
        return f"The YuNet face detector could not be downloaded ({self.reason}). {YUNET_REMEDY}"


def find_yunet(configured_path: Path | None) -> ModelFile:
    """Return YuNet's verified file: from `configured_path`, the environment, or else the hub."""
    local_path = configured_path or os.environ.get(PATH_VARIABLE)
    if local_path:
        model_file = ModelFile(Path(local_path).expanduser().absolute())
    else:
        try:
            model_file = download_model_file(f"{YUNET_REPOSITORY}/{YUNET_FILE}")
        except HubError as error:
            raise YuNetDownloadError(str(error)) from error
    path = model_file.path
    if not path.is_file():
        raise UserError(f"The YuNet face detector is not at {path}. {YUNET_REMEDY}")
    if compute_file_digest(path) != YUNET_SHA256:
        raise UserError(f"{path} does not have YuNet's checksum. {YUNET_REMEDY}")
    return model_file


class Detector(ABC):
    """Base class of face detectors.

    `box_scale` and `box_offset` are in units of the crop's side. They are calibrated to align the
    eyes and the mouth with those of FER+.

    Attributes:
        pixel_format: The FFmpeg pixel format of the image that `detect` expects.
        box_scale: The square root of a detected box's area.
        box_offset: The distance of a detected box's center below the crop's center.
    """

    pixel_format: str
    box_scale: float
    box_offset: float

    @abstractmethod
    def detect(self, image: np.ndarray) -> np.ndarray:
        """Detect the faces in `image`.

        Returns:
            (face_count, 6): x, y, width and height in pixels, quality in [0, 1], roll in radians.
        """

    def compute_crop_square(self, box: np.ndarray, roll: float) -> RotatedSquare:
        """Return the square to crop for a detected (x, y, width, height) `box`, in pixels."""
        x, y, width, height = box
        side = np.sqrt(width * height) / self.box_scale
        return RotatedSquare(x + width / 2, y + height / 2 - self.box_offset * side, side, roll)


class YuNet(Detector):
    """The YuNet detector, whose eye landmarks give each face's roll and frontality."""

    pixel_format = "bgr24"
    box_scale = 0.895
    box_offset = 0.022

    def __init__(self, path: Path) -> None:
        self.path = path

    def detect(self, image: np.ndarray) -> np.ndarray:
        faces = yunet.detect_faces(self.path, image, MIN_SCORE)
        # The largest head is often seen from behind, and then its eye landmarks coincide.
        eye_dx, eye_dy = (faces[:, 6:8] - faces[:, 4:6]).T
        frontality = (np.hypot(eye_dx, eye_dy) / (FRONTAL_EYE_DISTANCE * faces[:, 2])).clip(max=1)
        roll = np.arctan2(eye_dy, abs(eye_dx)) * frontality**2  # unreliable in profile
        confidence = (faces[:, -1] - MIN_SCORE) / (1 - MIN_SCORE)
        return np.column_stack([faces[:, :4], frontality * confidence, roll]).astype(float)


class HaarCascade(Detector):
    """OpenCV's frontal Haar cascade. Every face has a quality of 1 and a roll of 0."""

    pixel_format = "gray"
    box_scale = 1.025
    box_offset = 0.0

    def __init__(self) -> None:
        path = Path(cv2.__file__).with_name("data") / "haarcascade_frontalface_default.xml"
        self.classifier = cv2.CascadeClassifier(str(path))

    def detect(self, image: np.ndarray) -> np.ndarray:
        min_side = min(min(image.shape) // 10, CASCADE_MIN_FACE_PIXELS)
        boxes = self.classifier.detectMultiScale(
            image, scaleFactor=1.2, minNeighbors=4, minSize=(min_side, min_side)
        )
        return np.array(sorted((*box, 1, 0) for box in boxes), float).reshape(-1, 6)
