"""Drawn faces, shaded enough for a face detector to find them.

Coordinates are pixels from the middle of the face, with y pointing down. Colours are RGB.
"""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

WIDTH, HEIGHT = 320, 240
CENTRE = (160, 112)
OVERSAMPLING = 2

Colour = tuple[float, float, float]
Points = NDArray[np.float64]
Image = NDArray[np.uint8]


@dataclass(frozen=True)
class Look:
    skin: Colour
    hair: Colour
    shirt: Colour
    half_width: float
    hair_length: float


@dataclass(frozen=True)
class Expression:
    inner_brow: float = 0  # how far it drops
    outer_brow: float = 0
    eye_height: float = 5
    smile: float = 0  # how far the corners of the mouth rise
    mouth_width: float = 17
    teeth: float = 0  # the gap between the lips in silence
    frown: float = 0  # the depth of the creases between the brows


# In the order of voices.VOICES, so a look always has the same voice.
LOOKS = (
    Look((232, 188, 158), (70, 48, 34), (58, 96, 150), 55, 0),
    Look((172, 122, 88), (30, 26, 26), (196, 150, 60), 56, 0),
    Look((222, 178, 140), (112, 108, 106), (70, 120, 90), 57, 10),
    Look((242, 204, 182), (132, 66, 36), (50, 126, 132), 52, 78),
    Look((190, 138, 102), (38, 28, 28), (168, 66, 76), 53, 50),
    Look((232, 196, 156), (36, 34, 44), (120, 88, 156), 53, 66),
)
EXPRESSIONS = {
    "neutral": Expression(),
    "joy": Expression(-3, -2, 3.8, smile=9, mouth_width=24, teeth=9),
    "sadness": Expression(-8, 5, 3.6, smile=-8, mouth_width=17, frown=0.1),
    "anger": Expression(9, -5, 4.2, smile=-4, mouth_width=19, teeth=7, frown=0.5),
}
DARK: Colour = (40, 24, 22)
WHITE: Colour = (238, 234, 228)


class Canvas:
    def __init__(self, wall: Colour) -> None:
        self.pixels = np.full((HEIGHT, WIDTH, 3), wall, np.float32)

    def fill(self, outline: Points, colour: Colour, blur: float = 0, opacity: float = 1) -> None:
        fine = np.zeros((HEIGHT * OVERSAMPLING, WIDTH * OVERSAMPLING), np.uint8)
        cv2.fillPoly(fine, [np.rint((outline + CENTRE) * OVERSAMPLING).astype(np.int32)], (255,))
        mask = cv2.resize(fine, (WIDTH, HEIGHT), interpolation=cv2.INTER_AREA)
        if blur:
            mask = cv2.GaussianBlur(mask, (0, 0), blur)
        x, y, width, height = cv2.boundingRect(mask)
        area = np.s_[y : y + height, x : x + width]
        alpha = mask[area][..., None] * np.float32(opacity / 255)
        self.pixels[area] += alpha * (np.array(colour, np.float32) - self.pixels[area])


def oval(x: float, y: float, half_width: float, half_height: float, taper: float = 0) -> Points:
    angle = np.linspace(0, 2 * np.pi, 64)
    narrowing = 1 - taper * np.maximum(np.sin(angle), 0) ** 2
    return np.column_stack(
        [x + half_width * narrowing * np.cos(angle), y + half_height * np.sin(angle)]
    )


def lens(start: tuple[float, float], end: tuple[float, float], top: float, bottom: float) -> Points:
    """Two arcs that share their ends, bowed downwards by `top` and by `bottom`."""
    chord = np.linspace(start, end, 24)
    bow = np.outer(1 - np.linspace(-1, 1, 24) ** 2, (0, 1))
    return np.vstack([chord + top * bow, (chord + bottom * bow)[::-1]])


def shade(colour: Colour, factor: float) -> Colour:
    red, green, blue = (min(channel * factor, 255) for channel in colour)
    return red, green, blue


def portrait(look: Look, expression: Expression, wall: Colour, mouth_gap: float) -> Image:
    canvas = Canvas(wall)
    _head(canvas, look)
    for side in (-1, 1):
        _eye(canvas, look, expression, side)
    _nose(canvas, look)
    _mouth(canvas, look, expression, mouth_gap)
    return canvas.pixels.astype(np.uint8)


def _head(canvas: Canvas, look: Look) -> None:
    skin, width = look.skin, look.half_width
    canvas.fill(oval(0, look.hair_length / 2 - 28, width + 9, 58 + look.hair_length / 2), look.hair)
    canvas.fill(oval(0, 142, 105, 58), look.shirt)
    canvas.fill(oval(0, 72, 25, 32), shade(skin, 0.68))
    for side in (-1, 1):
        canvas.fill(oval(side * width, 0, 6, 13), shade(skin, 0.78))
    canvas.fill(oval(0, 0, width, 74, taper=0.1), shade(skin, 0.76))
    canvas.fill(oval(0, -2, width - 9, 66, taper=0.1), skin, blur=5)
    for side in (-1, 1):
        canvas.fill(oval(side * 27, 10, 13, 9), shade(skin, 1.1), blur=5)
    canvas.fill(lens((-width - 2, -36), (width + 2, -40), -46, -21), look.hair, blur=0.7)


def _eye(canvas: Canvas, look: Look, expression: Expression, side: int) -> None:
    x, y, height = side * 23, -13.0, expression.eye_height
    # The cascade looks for eye sockets that are darker than the cheeks and the nose.
    canvas.fill(oval(x, y - 2, 16, 10), shade(look.skin, 0.55), blur=4, opacity=0.85)
    inner, outer = (side * 12, y + 1), (side * 34, y + expression.outer_brow / 3)
    canvas.fill(lens(inner, outer, -height, height * 0.8), shade(WHITE, 0.9))
    canvas.fill(oval(x, y, 4.6, height * 0.9), (72, 52, 40))
    canvas.fill(oval(x, y, 2.2, 2.2), DARK)
    canvas.fill(oval(x - 1.5, y - 1.5, 0.7, 0.7), WHITE)
    canvas.fill(lens(inner, outer, -height - 2, -height + 0.5), DARK, blur=0.6)
    inner, outer = (side * 7, -27 + expression.inner_brow), (side * 40, -25 + expression.outer_brow)
    arch = -4 + abs(expression.inner_brow) / 2
    canvas.fill(lens(inner, outer, arch - 3, arch + 2.5), shade(look.hair, 0.6), blur=0.8)
    canvas.fill(oval(side * 4, -27, 0.8, 8), DARK, blur=1, opacity=expression.frown)


def _nose(canvas: Canvas, look: Look) -> None:
    for side in (-1, 1):
        canvas.fill(oval(side * 9, 9, 2.5, 11), shade(look.skin, 0.75), blur=3)
    canvas.fill(oval(0, 0, 3.5, 16), shade(look.skin, 1.12), blur=2.5)
    canvas.fill(oval(0, 20, 12, 3.5), shade(look.skin, 0.6), blur=2)
    for side in (-1, 1):
        canvas.fill(oval(side * 6, 19, 2.8, 1.5), DARK, blur=0.9, opacity=0.7)


def _mouth(canvas: Canvas, look: Look, expression: Expression, gap: float) -> None:
    smile, width = expression.smile, expression.mouth_width - gap / 4
    left, right = (-width, 41 - smile * 0.8), (width, 41 - smile * 0.8)
    opening = expression.teeth + gap
    top, bottom = smile * 0.8 - opening * 0.5, smile * 0.8 + opening * 0.6
    for side in (-1, 1):
        fold = lens((side * 13, 17), (side * (width + 7), 39), -5, -2)
        canvas.fill(fold, shade(look.skin, 0.55), blur=1.6, opacity=abs(smile) / 12)
    canvas.fill(oval(0, 41 + bottom - smile * 0.8 + 9, 11, 2), shade(look.skin, 0.75), blur=2.5)
    red, green, blue = look.skin
    lips = (red * 0.76, green * 0.52, blue * 0.58)
    canvas.fill(lens(left, right, top - 4, bottom + 5), lips, blur=0.9)
    canvas.fill(lens(left, right, top - 0.4, bottom + 0.4), DARK, blur=0.5)
    if expression.teeth:
        canvas.fill(lens(left, right, top + 0.5, top + expression.teeth * 0.8), WHITE, blur=0.5)


def pose(image: Image, seconds: float, phase: float) -> Image:
    """A slow sway. Whole pixels keep the frames sharp and cheap to encode."""
    x, y = 5 * np.sin(1.3 * seconds + phase), 2 * np.sin(2.1 * seconds + 2 * phase)
    shift = np.array([[1, 0, round(x)], [0, 1, round(y)]], np.float32)
    moved = cv2.warpAffine(image, shift, (WIDTH, HEIGHT), borderMode=cv2.BORDER_REPLICATE)
    return np.asarray(moved, np.uint8)
