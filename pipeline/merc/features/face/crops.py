"""Crops faces from a frame as FER+ does: grayscale, square, upright and at full contrast."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from merc.corpora.ferplus import CROP_SIZE

MAX_SUPERSAMPLING = 4


@dataclass(frozen=True)
class RotatedSquare:
    """A square in a frame, in pixels."""

    center_x: float
    center_y: float
    side: float
    roll: float = 0.0  # radians, clockwise


def crop_square(gray_frame: np.ndarray, square: RotatedSquare, size: int) -> np.ndarray:
    """Resample `square` to a (size, size) image. Outside the frame, the border is replicated."""
    # warpAffine does not antialias, so warp at about the face's own resolution and then downscale.
    warp_size = size * min(MAX_SUPERSAMPLING, max(1, round(square.side / size)))
    cos = math.cos(square.roll) * square.side / warp_size
    sin = math.sin(square.roll) * square.side / warp_size
    center = (warp_size - 1) / 2
    matrix = np.array(
        [
            [cos, -sin, square.center_x - 0.5 - center * (cos - sin)],
            [sin, cos, square.center_y - 0.5 - center * (sin + cos)],
        ]
    )
    warped = cv2.warpAffine(
        gray_frame,
        matrix,
        (warp_size, warp_size),
        flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
        borderMode=cv2.BORDER_REPLICATE,
    )
    return cv2.resize(warped, (size, size), interpolation=cv2.INTER_AREA)


def crop_face(gray_frame: np.ndarray, square: RotatedSquare) -> np.ndarray:
    """Return the (48, 48) uint8 crop of `square`, with its contrast stretched to 0..255."""
    crop = crop_square(gray_frame, square, CROP_SIZE)
    # FER+ images span nearly the full intensity range, and faces in videos about half of it.
    return cv2.normalize(crop, crop, 0, 255, cv2.NORM_MINMAX)
