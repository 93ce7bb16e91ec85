"""Measures mouth motion between two consecutive patches of a face."""

from typing import NamedTuple

import cv2
import numpy as np

PATCH_SIZE = 40
# (rows, columns) within the patch.
EYES_AND_NOSE = np.s_[8:25, 7:33]
MOUTH = np.s_[26:38, 12:28]
LOWER_LIP = np.s_[31:38, 14:26]
MAX_SHIFT_PIXELS = 3  # of the head between two patches
MIN_CORRELATION = 0.85  # of the upper face; lower values mean a cut, an occlusion or a fast turn


class MouthMotion(NamedTuple):
    """Mouth motion after compensating for head motion.

    Attributes:
        activity: The mean absolute change of the mouth minus that of the eyes and nose, in units
            of the face's contrast.
        opening: The downward displacement of the lower lip, in pixels of the patch.
        change: The mean absolute change of the mouth, with or without the compensation, whichever
            is smaller, in units of the face's contrast.
    """

    activity: float
    opening: float
    change: float


def _interpolate_peak(scores: np.ndarray, index: int) -> float:
    """Return the subpixel position of the maximum at `index`, by parabolic interpolation."""
    if not 0 < index < len(scores) - 1:
        return index
    left, middle, right = scores[index - 1 : index + 2]
    return index + (left - right) / min(2 * (left - 2 * middle + right), -1e-9)


def _align_patch(previous: np.ndarray, current: np.ndarray) -> np.ndarray | None:
    """Return `current` as float32, shifted to match the upper face of `previous`, or None."""
    rows, columns = EYES_AND_NOSE
    search_area = current[
        rows.start - MAX_SHIFT_PIXELS : rows.stop + MAX_SHIFT_PIXELS,
        columns.start - MAX_SHIFT_PIXELS : columns.stop + MAX_SHIFT_PIXELS,
    ]
    correlations = cv2.matchTemplate(search_area, previous[EYES_AND_NOSE], cv2.TM_CCOEFF_NORMED)
    _, max_correlation, _, (x, y) = cv2.minMaxLoc(correlations)
    if max_correlation < MIN_CORRELATION:
        return None
    size = len(current)
    origin = (size - 1) / 2 - MAX_SHIFT_PIXELS
    center_x = origin + _interpolate_peak(correlations[y], x)
    center_y = origin + _interpolate_peak(correlations[:, x], y)
    return cv2.getRectSubPix(current, (size, size), [center_x, center_y], None, cv2.CV_32F)


def measure_mouth_motion(previous: np.ndarray, current: np.ndarray) -> MouthMotion | None:
    """Compare two (40, 40) uint8 face patches. Return None if they cannot be aligned."""
    aligned = _align_patch(previous, current)
    if aligned is None:
        return None
    blurred_previous = cv2.GaussianBlur(previous.astype(np.float32), (3, 3), 0)
    blurred_current = cv2.GaussianBlur(aligned, (3, 3), 0)
    difference = blurred_current - blurred_previous
    contrast = blurred_previous[EYES_AND_NOSE].std() + 2
    mouth_change = abs(difference[MOUTH]).mean()
    activity = mouth_change - abs(difference[EYES_AND_NOSE]).mean()
    # Lucas-Kanade optical flow, restricted to the vertical motion of the lower lip.
    gradient = cv2.Sobel(blurred_current + blurred_previous, -1, 0, 1, ksize=1)[LOWER_LIP] / 4
    gradient_energy = np.square(gradient).sum() + gradient.size
    opening = -(gradient * difference[LOWER_LIP]).sum() / gradient_energy
    min_change = min(mouth_change, cv2.absdiff(previous, current)[MOUTH].mean())
    return MouthMotion(float(activity / contrast), float(opening), float(min_change / contrast))
