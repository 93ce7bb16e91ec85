"""Parses the manifest's `face_region`, which is the speaker's area in the upright frame."""

import re
from contextlib import suppress
from functools import cache

Region = tuple[float, float, float, float]  # x, y, width, height as fractions of the frame

NAMED_REGIONS: dict[str, Region] = {
    "left": (0, 0, 0.5, 1),
    "right": (0.5, 0, 0.5, 1),
    "top": (0, 0, 1, 0.5),
    "bottom": (0, 0.5, 1, 0.5),
}
MAX_COORDINATE = 1.001  # allows for rounded fractions, such as 0.667 + 0.334


@cache
def parse_region(text: str | None) -> Region:
    """Parse a name in `NAMED_REGIONS` or four fractions. An empty `text` is the entire frame."""
    if not text:
        return 0, 0, 1, 1
    if text.lower() in NAMED_REGIONS:
        return NAMED_REGIONS[text.lower()]
    text = text.strip("[]() ")
    # If spaces or semicolons separate the four numbers, a remaining comma is a decimal mark.
    numbers = [part.replace(",", ".") for part in re.split(r",?[\s;]+", text)]
    if len(numbers) != 4:
        numbers = text.split(",")
    with suppress(ValueError):
        x, y, width, height = map(float, numbers)
        is_inside_frame = x + width <= MAX_COORDINATE and y + height <= MAX_COORDINATE
        if min(x, y) >= 0 and min(width, height) > 0 and is_inside_frame:
            return x, y, width, height
    raise ValueError(
        f"expected {', '.join(NAMED_REGIONS)}, or `x y width height` as fractions of the frame"
    )
