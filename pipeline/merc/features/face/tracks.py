"""Face tracks within an utterance, linked by position in a shot and by appearance across cuts."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from merc.corpora.regions import Region
from merc.features.face.crops import RotatedSquare, crop_face, crop_square
from merc.features.face.detectors import Detector
from merc.features.face.linking import Observation, TrackLinker, compute_appearance
from merc.features.face.mouth_motion import PATCH_SIZE, MouthMotion, measure_mouth_motion
from merc.media.frames import DisplayFrame, Milliseconds

# An overlapping face at a greater distance means that a cut has replaced the person.
FRAME_LINKER = TrackLinker(
    max_overlapping_distance=0.6, max_distance=0.4, overlap_cost_uses_appearance=False
)
MIN_REGION_PIXELS = 16
# The mouth in a still image changes only by codec noise, and only at keyframes.
STILL_MAX_UPPER_QUARTILE_CHANGE = 0.012
STILL_MAX_CHANGE = 0.08
STILL_MIN_MOTION_COUNT = 4


@dataclass(frozen=True)
class Face:
    """A face in one frame.

    Attributes:
        box: (x, y, width, height), as fractions of the upright frame.
        square: The cropped area, in pixels of the full-size frame.
        crop: The (48, 48) grayscale crop.
        quality: The detector's confidence times the face's frontality, in [0, 1].
        appearance: The color histograms of the hair, the face and the clothes.
    """

    box: np.ndarray
    square: RotatedSquare
    crop: np.ndarray
    quality: float
    appearance: np.ndarray

    def to_observation(self) -> Observation:
        return Observation(self.box, self.appearance)


@dataclass
class Track:
    """The detections and mouth motion of one person in one utterance."""

    faces: list[Face] = field(default_factory=list)
    motions: list[tuple[Milliseconds, MouthMotion]] = field(default_factory=list)
    last_patch: np.ndarray | None = None  # None while the face is not visible

    @property
    def prominence(self) -> float:
        """Screen time, weighted by the face's size and quality."""
        return sum(face.quality * np.sqrt(face.box[2:].prod()) for face in self.faces)

    @property
    def box(self) -> np.ndarray:
        """The mean (x, y, width, height), as fractions of the frame."""
        return np.mean([face.box for face in self.faces], 0)

    @property
    def appearance(self) -> np.ndarray:
        """The square root of the mean color histograms."""
        return np.sqrt(np.mean([np.square(face.appearance) for face in self.faces], 0))

    @property
    def is_still_image(self) -> bool:
        """Whether the mouth never moves, as in a photo on a slide."""
        changes = sorted(motion.change for _, motion in self.motions)
        return (
            len(changes) >= STILL_MIN_MOTION_COUNT
            and changes[len(changes) * 3 // 4] < STILL_MAX_UPPER_QUARTILE_CHANGE
            and changes[-1] < STILL_MAX_CHANGE
        )

    def record_mouth_motion(self, time_ms: Milliseconds, frame: DisplayFrame) -> None:
        """Measure the mouth motion since the previous frame, if the face is visible."""
        if self.last_patch is None:
            return
        patch = crop_square(frame.luma, self.faces[-1].square, PATCH_SIZE)
        motion = measure_mouth_motion(self.last_patch, patch)
        if motion is not None:
            self.motions.append((time_ms, motion))
        self.last_patch = patch


def find_faces(
    frame: DisplayFrame, region: Region, detector: Detector, max_size: int
) -> list[Face]:
    """Detect faces in a downscaled `frame`, and crop them from the full-size one.

    Args:
        frame: The video frame.
        region: The (x, y, width, height) to search, as fractions of the frame.
        detector: The face detector.
        max_size: The maximum length in pixels of the region's longer side, after downscaling.
    """
    x, y, width, height = region
    scale = min(1.0, max_size / max(width * frame.width, height * frame.height))
    image = frame.to_image(detector.pixel_format, scale)
    image_extent = np.array(image.shape[1::-1] * 2)  # (width, height, width, height)
    corners = np.array([x, y, x + width, y + height]) * image_extent
    left, top, right, bottom = corners.round().astype(int)
    if min(right - left, bottom - top) < MIN_REGION_PIXELS:
        return []
    faces = []
    for detection in detector.detect(np.ascontiguousarray(image[top:bottom, left:right])):
        pixel_box = detection[:4] + np.array([left, top, 0, 0])
        quality, roll = detection[4:]
        box = pixel_box / image_extent
        gray_frame = frame.luma
        square = detector.compute_crop_square(box * (gray_frame.shape[::-1] * 2), roll)
        top_left = box[:2].clip(0, 1)
        bottom_right = (box[:2] + box[2:]).clip(0, 1)
        if (bottom_right > top_left).all():
            clipped_box = np.concatenate([top_left, bottom_right - top_left])
            appearance = compute_appearance(frame.to_image("bgr24", scale), pixel_box)
            crop = crop_face(gray_frame, square)
            faces.append(Face(clipped_box, square, crop, quality, appearance))
    return faces


def update_tracks(tracks: list[Track], faces: Sequence[Face], frame: DisplayFrame) -> None:
    """Append each of the `faces` in `frame` to the track that it continues, or to a new track."""
    track_indices = FRAME_LINKER.link_faces(
        {index: track.faces[-1].to_observation() for index, track in enumerate(tracks)},
        [face.to_observation() for face in faces],
    )
    for track in tracks:
        track.last_patch = None
    for face_index, face in enumerate(faces):
        if face_index in track_indices:
            track = tracks[track_indices[face_index]]
        else:
            track = Track()
            tracks.append(track)
        track.faces.append(face)
        track.last_patch = crop_square(frame.luma, face.square, PATCH_SIZE)
