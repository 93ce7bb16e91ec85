"""Links faces to existing tracks by position and appearance, across frames or utterances."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

MIN_IOU = 0.25
HISTOGRAM_BINS = [6, 8, 8]
HISTOGRAM_RANGES = [0, 256, 96, 176, 88, 168]  # Y, Cr and Cb; the chroma ranges cover clothing
BODY_BANDS = ((-0.3, 0.3), (0.3, 1.0), (1.0, 1.8))  # hair, face, clothes; in box heights
APPEARANCE_SHAPE = (len(BODY_BANDS), math.prod(HISTOGRAM_BINS))


class Observation(NamedTuple):
    """The position and appearance of one face."""

    box: np.ndarray  # (x, y, width, height)
    appearance: np.ndarray  # APPEARANCE_SHAPE


def compute_appearance(bgr_image: np.ndarray, box: np.ndarray) -> np.ndarray:
    """Return the square root of the normalized color histogram of each of BODY_BANDS.

    Args:
        bgr_image: (height, width, 3).
        box: The face's (x, y, width, height) in pixels.

    Returns:
        An array of APPEARANCE_SHAPE. The row of a band outside the image is zero.
    """
    x, y, width, height = box
    columns = slice(max(0, round(x)), max(0, round(x + width)))
    histograms = []
    for top, bottom in BODY_BANDS:
        rows = slice(max(0, round(y + top * height)), max(0, round(y + bottom * height)))
        band = bgr_image[rows, columns]
        counts: np.ndarray = np.zeros(APPEARANCE_SHAPE[1], np.float32)
        if band.size:
            band = cv2.cvtColor(np.ascontiguousarray(band), cv2.COLOR_BGR2YCrCb)
            band = band.clip(HISTOGRAM_RANGES[::2], np.array(HISTOGRAM_RANGES[1::2]) - 1)
            counts = cv2.calcHist(
                [band.astype(np.uint8)], [0, 1, 2], None, HISTOGRAM_BINS, HISTOGRAM_RANGES
            )
        histograms.append(np.sqrt(counts.ravel() / max(1, counts.sum())))
    return np.stack(histograms)


def _compute_appearance_distance(first: np.ndarray, second: np.ndarray) -> float:
    """Return the Hellinger distance in [0, 1], over the bands that are visible in both."""
    is_visible = first.any(1) & second.any(1)
    return float(np.sqrt(max(0, 1 - (first * second).sum() / max(1, is_visible.sum()))))


def _compute_iou(first: np.ndarray, second: np.ndarray) -> float:
    """Return the intersection over union of two (x, y, width, height) boxes."""
    top_left = np.maximum(first[:2], second[:2])
    # As arguments of np.minimum, these sums take mypy minutes to match against its overloads.
    first_corner: np.ndarray = first[:2] + first[2:]
    second_corner: np.ndarray = second[:2] + second[2:]
    bottom_right = np.minimum(first_corner, second_corner)
    intersection = (bottom_right - top_left).clip(min=0).prod()
    return float(intersection / (first[2:].prod() + second[2:].prod() - intersection))


@dataclass(frozen=True)
class TrackLinker:
    """Greedy one-to-one matching of faces to tracks.

    Pairs whose boxes overlap are matched first, and then the others by appearance distance.

    Attributes:
        max_overlapping_distance: The appearance distance below which overlapping boxes are linked.
        max_distance: The appearance distance below which any boxes are linked.
        overlap_cost_uses_appearance: Whether overlapping pairs are ordered by appearance distance
            minus IoU. Otherwise they are ordered by IoU only.
    """

    max_overlapping_distance: float
    max_distance: float
    overlap_cost_uses_appearance: bool

    def _compute_cost(self, track: Observation, face: Observation) -> float | None:
        """Return a cost that is negative for overlapping boxes, or None for different people."""
        distance = _compute_appearance_distance(track.appearance, face.appearance)
        iou = _compute_iou(track.box, face.box)
        if iou >= MIN_IOU and distance < self.max_overlapping_distance:
            return distance - iou - 1 if self.overlap_cost_uses_appearance else -iou
        return distance if distance < self.max_distance else None

    def link_faces(
        self, tracks: Mapping[int, Observation], faces: Sequence[Observation]
    ) -> dict[int, int]:
        """Return the track id for the index of each face that continues a track.

        Args:
            tracks: The latest observation of each track, by id.
            faces: Faces that appear together, so that no two can share a track.
        """
        links = []
        for track_id, track in tracks.items():
            for face_index, face in enumerate(faces):
                cost = self._compute_cost(track, face)
                if cost is not None:
                    links.append((cost, track_id, face_index))
        track_ids: dict[int, int] = {}
        for _, track_id, face_index in sorted(links):
            if face_index not in track_ids and track_id not in track_ids.values():
                track_ids[face_index] = track_id
        return track_ids
